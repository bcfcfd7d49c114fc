"""What each operator computes, for `help(Conv)` and for docs/operators.md."""

import textwrap
from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules

from eqsat import ops
from eqsat.ops.attributes import ANYTHING, attribute, with_default
from eqsat.ops.op import OPS, Op

PREAMBLE = """# Operators

`eqsat rules --operators` writes this page, and `help(Conv)` gives the same text. The operators are in `eqsat.ops`.
Each takes its operands, and then its attributes by position or by keyword. A number or an array becomes a constant
with the element type of the term beside it. `+ - * / @ ** < <= > >= & | ~`, `x.T` and numpy's indexing work on terms.

```python
import eqsat
from eqsat.ops import Conv, MaxPool, Relu, Reshape

image, kernel = eqsat.tensor("image", ["n", 3, 8, 8]), eqsat.tensor("kernel", [4, 3, 3, 3])
features = MaxPool(Relu(Conv(image, kernel, pads=1)), kernel=2, strides=2)
assert Reshape(features, ("n", -1)).shape[1:] == (64,) and features[:, 0].T.shape[:2] == (4, 4)
```

A term holds each attribute in one form, which is what a rule's variables are bound to: axes are sorted and never
negative, a shape has no -1, and `sliding` is a `Sliding` of three tuples with an item for each spatial axis."""


# The order of the page. An operator that has a `doc` and is not named here comes under "Others".
SECTIONS = {
    "Arithmetic and logic": (
        "Add Sub Mul Div Pow Mod FMod Min Max Neg Abs Sign Reciprocal Floor Ceil Round Clip Equal Less "
        "LessOrEqual IsNaN Not And Or Xor Where Cast Identity"
    ),
    "Functions and activations": (
        "Sqrt Exp Log Sin Cos Tan Atan Tanh Erf Relu LeakyRelu PRelu Elu Selu Sigmoid HardSigmoid Softplus "
        "Softsign Mish Swish HardSwish Gelu TanhGelu"
    ),
    "Layout": "Reshape Transpose Expand Tile Slice Concat Split Pick Gather GatherElements Scatter Compress Pad Shape",
    "Reductions": "ReduceSum ReduceProd ReduceMean ReduceMax ReduceMin Softmax LogSoftmax",
    "Products, convolutions and pools": (
        "MatMul TransposedMatMul Gemm ScaledGemm MatMulInteger Conv BiasedConv ConvTranspose BiasedConvTranspose "
        "MaxPool AveragePool GlobalMaxPool"
    ),
    "Special matrices": "Diagonal DiagonalMatrix Triangle OneHot ScatterAdd Inverse Solve",
    "Normalization and attention": "BatchNorm LayerNorm RMSNorm Attention Rotary",
    "Values without operands": "Fill Range Dims",
}


def vocabulary() -> list[Op]:
    """The operators that this package defines, by name. Unlike OPS, it does not depend on what has been imported."""
    modules = [import_module(f"{ops.__name__}.{module.name}") for module in iter_modules(ops.__path__)]
    return sorted({item for module in modules for item in vars(module).values() if type(item) is Op}, key=str)


def entry(op: Op) -> tuple[str, str]:
    """The names of the operands, and what the operator computes."""
    operands, colon, text = op.doc.partition(": ")
    unnamed = "[x, ...]" if op.arity is None else ", ".join(f"x{i}" for i in range(op.arity))
    return (operands, text) if colon else (unnamed, op.doc)


def signature(op: Op) -> str:
    """How to call the operator, with the defaults."""
    return f"{op.name}({', '.join(filter(None, [entry(op)[0], *(with_default(op, name) for name in op.attrs)]))})"


def _sentences(op: Op) -> list[str]:
    kinds = {name: kind for name in op.attrs if (kind := attribute(op, name)) is not ANYTHING}
    return [entry(op)[1], *(f"`{name}` is {kind.takes}." for name, kind in kinds.items())]


def described(op: Op) -> str:
    return "\n".join([signature(op), "", *(textwrap.fill(sentence, 100) for sentence in _sentences(op))])


def markdown() -> Iterator[str]:
    yield PREAMBLE
    sections = {heading: [OPS[name] for name in names.split()] for heading, names in SECTIONS.items()}
    placed = {op for listed in sections.values() for op in listed}
    sections["Others"] = [op for _, op in sorted(OPS.items()) if op.doc and op not in placed]
    for heading, listed in filter(lambda item: item[1], sections.items()):
        yield f"\n## {heading}\n\n| Operator | Result |\n| --- | --- |"
        for op in listed:
            yield "| `{}` | {} |".format(signature(op), " ".join(_sentences(op)).replace("|", "\\|"))
