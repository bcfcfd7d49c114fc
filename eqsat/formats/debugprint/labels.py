"""From an operator as it is printed, in any version's words, to one name and its attributes."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from eqsat.formats.debugprint import scalars
from eqsat.formats.debugprint.literals import DTYPES

Attrs = dict[str, Any]

LABEL = re.compile(r"(\w+)(\{.*\})?")
IN_PLACE = re.compile(r"(?:\[(\(\d+, \d+\)(?:, \(\d+, \d+\))*)\])?(?:<gpuarray>)?\Z")
RANDOM = re.compile(r"_rv\b|^RandomFunction|^(GPUA?_)?mrg_|MultinomialFromUniform|^ChoiceFromUniform")
COMBINERS = {"add": "Sum", "mul": "Prod", "maximum": "Max", "minimum": "Min", "and_": "All", "or_": "Any"}
SYNONYMS = {
    name: common
    for common, names in {
        "Identity": "DeepCopyOp ViewOp TensorFromScalar ScalarFromTensor HostFromGpu FromHost Contiguous",
        "Dot": "dot Dot22",
        "Matmul": "BatchedDot",
        "Gemv": "CGemv",
        "Ger": "CGer ScipyGer",
        "Rebroadcast": "Unbroadcast",
        "AdvancedSubtensor": "AdvancedSubtensor1",
        "Subtensor": "ScalarSubtensor",
        "DimShuffle": "InplaceDimShuffle InplaceGpuDimShuffle",
        "Squeeze": "DropDims",
        "Sum": "ScalarSum",
        "Max": "MaxAndArgmax",
        "CAReduce": "Reduce CAReduceCuda",
    }.items()
    for name in names.split()
}
# The operand that each of these overwrites, where its label says so.
OVERWRITERS = re.compile(r"(Gpu|C|Scipy)?(Gemm|Gemv|Ger)\{(inplace(=True)?|destructive)\}|(Gpu)?IncSubtensor\{Inplace")


class Operator(NamedTuple):
    name: str
    attrs: Attrs


def is_random(label: str) -> bool:
    return RANDOM.search(label) is not None


def is_made_up(name: str) -> bool:
    """The frameworks name some results `W.T` or `x[0:]`, which would read as formulas."""
    return name.endswith((".T", "]"))


def overwrites(label: str, destroy_map: str) -> dict[int, int]:
    """For each result that takes an operand's memory, that operand's place."""
    marks = IN_PLACE.search(label[-200:])
    pairs = re.findall(r"(\d{1,6})(?:, |: \[)(\d{1,6})", destroy_map or (marks and marks[1]) or "")
    return {0: 0} if OVERWRITERS.match(label) else {int(result): int(place) for result, place in pairs}


def operator(label: str) -> Operator | None:
    """None for a label that has no operator's form. The name may still be one that we do not model."""
    marks = IN_PLACE.search(label[-200:])
    label = label.removesuffix(marks[0] if marks else "").removeprefix("Gpu").removeprefix("Scalarized")
    if label.startswith("Elemwise{"):
        label = label[len("Elemwise{") : -1].removesuffix(",no_inplace").removesuffix(",inplace")
    if (found := LABEL.fullmatch(label)) is None:
        return None
    word, inside = found[1], (found[2] or "")[1:-1]
    if name := scalars.named(word):
        if name == "Cast":
            return Operator(name, {"to": inside}) if inside in DTYPES else None
        return Operator(name, {}) if inside in ("", "inplace") or inside.startswith("output_types") else None
    name = SYNONYMS.get(word, word)
    if name == "Blockwise" and inside.lower() == "dot, (m,k),(k,n)->(m,n)":
        name = "Matmul"
    if name == "Blockwise" and inside == "MatrixInverse, (m,m)->(m,m)":
        name = "MatrixInverse"
    if name == "CAReduce":
        name = COMBINERS.get(re.split(r"[},]", inside)[0], label)
    attrs = READERS[name](inside) if name in READERS else {}
    return None if attrs is None else Operator(name, attrs)


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"(?<![\w.])-?\d{1,18}\b", text)))


def _axes(text: str) -> Attrs:
    """None stands for all."""
    given = _integers(text.rpartition("axis")[2].rpartition("axes")[2])
    return {"axes": given if given or "()" in text or "[]" in text else None}


def _reduced_axes(text: str) -> Attrs | None:
    # The GPU's reductions print a mask of the axes, or apply a function first.
    return None if "pre=" in text or re.fullmatch(r"\w+\}\{[01](,[01])+", text) else _axes(text)


def _order(text: str) -> Attrs:
    """Each axis of the result: one of the operand's, or -1 for a new one."""
    return {"order": _integers(re.sub(r"\bx\b", "-1", text))}


def _index(text: str) -> Attrs | None:
    """For each axis, "i" for an index, or which of a slice's start, stop and step are given, as in "i::i"."""
    items = [re.sub(r"[^:]+", "i", item.strip()) for item in text.split(",") if item]
    fits = all(re.fullmatch(r"i|i?:i?(:i?)?", item) for item in items) and not re.search(r"\b\d|None", text)
    return {"index": tuple(items)} if fits else None


def _advanced_index(text: str) -> Attrs | None:
    """Only index arrays that stand side by side, after whole axes."""
    found = re.fullmatch(r"(?:idx_list=\(((?:slice\(None, None, None\), )*)0,?(?: 1)?\))?", text)
    return {"axis": (found[1] or "").count("slice")} if found else None


def _axis(text: str) -> Attrs:
    """Older versions take it as an operand."""
    return {"axis": _integers(text.rpartition("axis=")[2])[:1] or None} if "axis=" in text else {}


def _dtype(text: str) -> Attrs:
    return {"to": next((word for word in re.findall(r"\w+", text) if word in DTYPES), "int64")}


def _main_diagonal(text: str) -> Attrs | None:
    """Only that of the first two axes."""
    given = dict(re.findall(r"(offset|axis1|axis2)=(-?\d+)", text))
    return {} if given == {"offset": "0", "axis1": "0", "axis2": "1"} else None


def _subscripts(text: str) -> Attrs | None:
    found = re.search(r"subscripts='([^']*)'", text)
    return {"equation": found[1]} if found else None


READERS: dict[str, Callable[[str], Attrs | None]] = {
    **dict.fromkeys(COMBINERS.values(), _reduced_axes),
    **dict.fromkeys(("Mean", "ExpandDims", "Squeeze", "Transpose"), _axes),
    **dict.fromkeys(("Softmax", "LogSoftmax", "SoftmaxGrad", "Join", "Split"), _axis),
    **dict.fromkeys(("MakeVector", "ARange", "AllocEmpty", "Eye"), _dtype),
    **dict.fromkeys(("ExtractDiag", "AllocDiag"), _main_diagonal),
    "Einsum": _subscripts,
    "Solve": lambda text: None if text else {},  # the frameworks' own may read only a triangle of the matrix
    **dict.fromkeys(("Reshape", "Flatten"), lambda text: {"rank": _integers(text)[:1] or None}),
    "Shape_i": lambda text: {"axis": _integers(text)},
    "DimShuffle": _order,
    "Subtensor": _index,
    "AdvancedSubtensor": _advanced_index,
    "Composite": lambda text: {"text": text},
}
