"""Types and constants, as each version of Theano and PyTensor prints them."""

import ast
import math
import re
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph import Array, DType
from eqsat.graph.constants import SMALL
from eqsat.graph.types import BOOL, NUMBERS, UNKNOWN

Sizes = tuple[int | None, ...]

DTYPES = {dtype.name: dtype for dtype in NUMBERS} | {name: np.dtype(name) for name in ("complex64", "complex128")}
TENSOR = re.compile(r"(?:Scalar|Vector|Matrix|Tensor\d+|(?:Tensor|CudaNdarray|GpuArray)Type(?:<\w+>)?)\((\w+), (.*)\)")
WORDS: dict[str, Sizes] = {
    "scalar": (),
    "vector": (None,),
    "matrix": (None, None),
    "row": (1, None),
    "col": (None, 1),
}
# PyTensor puts a constant's name before the braces. A variable may be called `W_{1}`.
BRACED = re.compile(r"(?:\w*Constant|[^{}]*[^{}_^](?=\{[-\[\d]))\{([^{}]*)\}")
UNIFORM = re.compile(r"\(([\d, L]{1,99})\) of (.*)")
NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf|nan)|True|False")
GENERATOR = re.compile(r"RNG\(|Random(State|Generator)(Type|SharedVariable)")


class Declared(NamedTuple):
    dtype: DType
    sizes: Sizes | None  # None for a size, or a rank, that the type leaves open


def declared(text: str) -> Declared:
    """Whatever is no dense tensor has the type UNKNOWN."""
    if (scalar := text.removeprefix("Scalar(").removesuffix(")")) in DTYPES:
        return Declared(DTYPES[scalar], ())
    if (found := TENSOR.fullmatch(text)) is None or found[1] not in DTYPES:
        return Declared(UNKNOWN, None)
    dtype, shape = DTYPES[found[1]], found[2].removeprefix("shape=")
    if rank := re.fullmatch(r"(\d\d?)D", shape):
        return Declared(dtype, (None,) * int(rank[1]))
    if not shape.startswith("("):
        return Declared(dtype, WORDS.get(shape))
    items = re.findall(r"[\w?]+", shape)
    return Declared(dtype, tuple(1 if item == "True" else _whole(item) for item in items))


def _whole(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None


def is_none(label: str) -> bool:
    return label in ("None", "NoneConst", "NoneConst{None}", "Constant{None}")


def elements_in(label: str) -> str | None:
    """The printed elements, if the label is a constant's."""
    if found := BRACED.fullmatch(label):
        return found[1].strip()
    return label if NUMBER.fullmatch(label) or (label[0] == "[" and label[-1] == "]") else None


def rank_of(elements: str) -> int:
    if found := UNIFORM.fullmatch(elements):
        return len(re.findall(r"\d+", found[1]))
    return len(elements) - len(elements.lstrip("["))


def array_of(elements: str) -> Array | None:
    """As bool, int64 or float64. None where the print leaves some out."""
    if found := UNIFORM.fullmatch(elements):
        shape, fill = tuple(map(int, re.findall(r"\d+", found[1]))), array_of(found[2].partition("(")[0])
        fits = fill is not None and not fill.ndim and len(shape) <= 32 and math.prod(filter(None, shape)) < 2**40
        return np.broadcast_to(fill, shape) if fits and fill is not None else None
    if ".." in elements or len(elements) > SMALL or NUMBER.sub("", elements).strip("[], "):
        return None
    numbers = [_number(text) for text in NUMBER.findall(elements)]
    try:
        layout = np.array(ast.literal_eval(NUMBER.sub("0,", elements.replace(",", " ")).replace("]", "],")))
        array = np.array(numbers).reshape(layout.shape)[0, ...]
    except (ValueError, SyntaxError, IndexError, TypeError, RecursionError, MemoryError):
        return None
    return array if array.dtype in NUMBERS and len(layout) == 1 else None


def _number(text: str) -> Any:
    if text in ("True", "False"):
        return text == "True"
    return int(text) if text.lstrip("+-").isdecimal() and len(text) < 21 else float(text)


def usual_dtype(array: Array, floats: DType) -> DType:
    """Of a constant whose type is not printed. Both frameworks give an integer the narrowest type that holds it."""
    if array.dtype == BOOL or array.dtype.kind == "f":
        return BOOL if array.dtype == BOOL else floats
    first = array[(slice(1),) * array.ndim] if 0 in array.strides else array
    widths = (np.dtype(f"int{bits}") for bits in (8, 16, 32))
    return next((dtype for dtype in widths if (first.astype(dtype) == first).all()), array.dtype)
