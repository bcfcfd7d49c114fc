"""Tensor types."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from eqsat.graph import dims
from eqsat.graph.dims import Dim, Shape
from eqsat.support.errors import EqsatError, printable

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

# The element type of whatever is not known to be a tensor: sequences, maps, results of unknown operators.
UNKNOWN: DType = np.dtype("V1")
BOOL: DType = np.dtype(np.bool)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)  # its `kind` is not "f", so ask whether a type is in FLOATS
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INTEGERS: frozenset[DType] = frozenset(np.dtype(f"{kind}{width}") for kind in "iu" for width in (1, 2, 4, 8))
HALVES = frozenset({FLOAT16, BFLOAT16})  # kernels compute on these in float32, and round the result
FLOATS = HALVES | {FLOAT32, FLOAT64}
# The element types whose arithmetic we model. Tensors of any other are only moved.
NUMBERS = FLOATS | INTEGERS | {BOOL}
finfo: Callable[[DType], Any] = ml_dtypes.finfo  # numpy's own knows bfloat16 only in recent versions


class Mismatch(EqsatError):
    """An operator's operands do not fit it."""


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape | None  # None where even the rank is unknown

    def __str__(self) -> str:
        name = "unknown" if self.dtype == UNKNOWN else "string" if self.dtype.kind == "O" else self.dtype.name
        return name if self.shape is None else printable(f"{name}[{', '.join(map(str, self.shape))}]")

    def conflicts_with(self, other: "TensorType") -> bool:
        """Whether no value can have both types."""
        if self.dtype != other.dtype and UNKNOWN not in (self.dtype, other.dtype):
            return True
        if self.shape is None or other.shape is None or self.shape == other.shape:
            return False
        return len(self.shape) != len(other.shape) or any(map(_differ, self.shape, other.shape))


def _differ(a: Dim, b: Dim) -> bool:
    return a != b and isinstance(a, int) and isinstance(b, int)


def same_size(a: Dim, b: Dim) -> Dim:
    """The better known of two sizes that an operator requires to be equal."""
    if _differ(a, b):
        raise Mismatch(f"sizes {a} and {b} must be equal")
    return b if isinstance(b, int) else a


@lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if (joined := dims.broadcast(result[axis], dim)) is None:
                raise Mismatch(f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
            result[axis] = joined
    return tuple(result)


def aligned(shape: Shape, rank: int) -> Shape:
    """`shape` with the leading ones that broadcasting to `rank` implies."""
    return (1,) * (rank - len(shape)) + shape


def replaced(items: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
