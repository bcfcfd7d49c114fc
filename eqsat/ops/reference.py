"""What each operator computes, for `help(Conv)` and for docs/operators.md."""

import textwrap
from collections.abc import Iterator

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

# For each heading: an operator's name, its operands, and what it computes.
SECTIONS = {
    "Arithmetic and logic": """
        Add x, y: `x + y`. Like every operator in this section, it broadcasts as numpy does.
        Sub x, y: `x - y`.
        Mul x, y: `x * y`.
        Div x, y: `x / y`. A quotient of integers is rounded towards zero.
        Pow x, y: `x ** y`, with the element type of `x`.
        Mod x, y: The remainder, with the sign of `y`.
        FMod x, y: The remainder, with the sign of `x`.
        Min x, y: The lesser of the two, or NaN if one is.
        Max x, y: The greater of the two, or NaN if one is.
        Neg x: `-x`.
        Abs x: The absolute value.
        Sign x: -1, 0 or 1.
        Reciprocal x: `1 / x`.
        Floor x: Rounds down.
        Ceil x: Rounds up.
        Round x: Rounds to the nearest whole number, and a half to the even one.
        Clip x: `Min(Max(x, low), high)`.
        Equal x, y: Whether the two are equal.
        Less x, y: `x < y`. `x > y` is `Less(y, x)`.
        LessOrEqual x, y: `x <= y`. `x >= y` is `LessOrEqual(y, x)`.
        IsNaN x: Whether `x` is NaN.
        Not x: `~x`, of booleans.
        And x, y: `x & y`, of booleans.
        Or x, y: `x | y`, of booleans.
        Xor x, y: Whether exactly one of two booleans is true.
        Where condition, x, y: `x` where the condition holds, and `y` elsewhere.
        Cast x: `x` in another element type. A float becomes an integer by rounding towards zero.
        Identity x: `x` itself.
    """,
    "Functions and activations": """
        Sqrt x: The square root.
        Exp x: The exponential.
        Log x: The natural logarithm.
        Sin x: The sine.
        Cos x: The cosine.
        Tan x: The tangent.
        Atan x: The inverse tangent.
        Tanh x: The hyperbolic tangent.
        Erf x: The error function.
        Relu x: `Max(x, 0)`.
        LeakyRelu x: `alpha * x` below zero, and `x` above.
        PRelu x, slope: `slope * x` below zero, and `x` above. The slope broadcasts to `x`.
        Elu x: `alpha * (Exp(x) - 1)` below zero, and `x` above.
        Selu x: `gamma * Elu(x, alpha)`.
        Sigmoid x: `1 / (1 + Exp(-x))`.
        HardSigmoid x: `Clip(alpha * x + beta, 0, 1)`.
        Softplus x: `Log(1 + Exp(x))`.
        Softsign x: `x / (1 + Abs(x))`.
        Mish x: `x * Tanh(Softplus(x))`.
        Swish x: `x * Sigmoid(x)`.
        HardSwish x: `x * HardSigmoid(x, 1/6, 0.5)`.
        Gelu x: `x * (Erf(x / sqrt(2)) + 1) / 2`.
        TanhGelu x: Gelu, approximated with Tanh.
    """,
    "Layout": """
        Reshape x: The same elements in another shape. It also stands for Squeeze, Unsqueeze and Flatten.
        Transpose x: Axis `i` of the result is axis `perm[i]` of `x`. `x.T` reverses the axes.
        Expand x: `x` broadcast with `shape`.
        Tile x: `x` repeated along each axis.
        Slice x: A part of each axis. `x[1:, ::2]` is the short way to write one.
        Concat [x, ...]: The operands joined along `axis`.
        Split x: `x` cut along `axis`. `Pick` takes one of the parts.
        Pick parts: One result of an operator that has several.
        Gather x, indices: The entries of `x` at `indices` along `axis`, as `numpy.take` gives them.
        GatherElements x, indices: As `numpy.take_along_axis`; the result has the shape of `indices`.
        Pad x: `x` with elements added at both ends of each axis. A negative amount cuts some off.
        Shape x: `x.shape[start:end]` as an int64 vector. It is imported as `ShapeOf`.
    """,
    "Reductions": """
        ReduceSum x: The sum over `axes`, which stay as axes of size 1 with `keepdims`.
        ReduceProd x: The product over `axes`.
        ReduceMean x: The mean over `axes`.
        ReduceMax x: The greatest element over `axes`.
        ReduceMin x: The least element over `axes`.
        Softmax x: `Exp(x)`, divided by its sum along `axis`.
        LogSoftmax x: `Log(Softmax(x, axis))`.
    """,
    "Products, convolutions and pools": """
        MatMul a, b: `a @ b`, as in numpy.
        TransposedMatMul a, b: `a @ b`, with the last two axes of `b` swapped.
        Gemm [a, b] or [a, b, c]: `a @ b + c` of matrices. `flip_a` and `flip_b` transpose an operand first.
        ScaledGemm [a, b] or [a, b, c]: As Gemm, with the product multiplied by `alpha`.
        MatMulInteger a, b, a_zero, b_zero: `(a - a_zero) @ (b - b_zero)` of 8-bit operands, in int32.
        Conv x, w: The convolution of `x` [batch, channels, *lengths] with `w` [outputs, channels / groups, *kernel].
        BiasedConv x, w, bias: Conv, plus a bias for each output channel.
        ConvTranspose x, w: The transposed convolution, with `w` [channels, outputs / groups, *kernel].
        BiasedConvTranspose x, w, bias: ConvTranspose, plus a bias for each output channel.
        MaxPool x: The greatest element in each window of `x` [batch, channels, *lengths].
        AveragePool x: The mean of each window. With `count_pads`, the padding counts as zeros.
        GlobalMaxPool x: The greatest element of each channel. The spatial axes stay, with size 1.
    """,
    "Special matrices": """
        Diagonal x: The diagonal of each square matrix in the last two axes.
        DiagonalMatrix x: For each vector in the last axis, the square matrix with that diagonal and zeros elsewhere.
        Triangle x: As `numpy.tril`, or with `upper` as `numpy.triu`: zeros beyond the diagonal at `offset`.
        OneHot indices: For each index, `classes` int64 items with a 1 at that place. It must be in range.
        ScatterAdd x, indices, updates: `x` plus each update at its index along `axis`. A vector indexes whole slices.
        Inverse a: The inverse of each square matrix.
        Solve a, b: `Inverse(a) @ b`, of matrices, without the inverse.
    """,
    "Normalization and attention": """
        BatchNorm x, scale, shift, mean, variance: `(x - mean) / Sqrt(variance + epsilon) * scale + shift` by channel.
        LayerNorm x, scale, shift: `x` standardized over its last `count` axes, then scaled and shifted.
        RMSNorm x, scale: `x` divided by its root mean square over the last `count` axes, then scaled.
        Attention [q, k, v] or [q, k, v, mask]: `Softmax(q @ k' * scale + mask) @ v`, of [batch, heads, length, width].
        Rotary x, cos, sin: Turns the two halves of each head. With `heads` above 0, they are packed in the last axis.
    """,
    "Values without operands": """
        Fill : A tensor that holds one value throughout.
        Range : The integers from `start` up to `stop`, which may be dynamic sizes.
        Dims : An int64 tensor whose flattened `contents` are sizes, dynamic ones among them.
    """,
}


def _entries(section: str) -> dict[str, tuple[str, str]]:
    lines = (line.strip().partition(": ") for line in section.strip().splitlines())
    return {head.partition(" ")[0]: (head.partition(" ")[2], text) for head, _, text in lines}


ENTRIES = {name: entry for section in SECTIONS.values() for name, entry in _entries(section).items()}


def entry(op: Op) -> tuple[str, str]:
    """The names of the operands, and what the operator computes."""
    operands, colon, text = op.doc.partition(": ")
    unnamed = "[x, ...]" if op.arity is None else ", ".join(f"x{i}" for i in range(op.arity))
    return (operands, text) if colon else ENTRIES.get(op.name, (unnamed, op.doc))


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
    sections = {heading: [OPS[name] for name in _entries(section)] for heading, section in SECTIONS.items()}
    sections["Others"] = [op for name, op in sorted(OPS.items()) if op.doc and name not in ENTRIES]
    for heading, listed in filter(lambda item: item[1], sections.items()):
        yield f"\n## {heading}\n\n| Operator | Result |\n| --- | --- |"
        for op in listed:
            yield "| `{}` | {} |".format(signature(op), " ".join(_sentences(op)).replace("|", "\\|"))
