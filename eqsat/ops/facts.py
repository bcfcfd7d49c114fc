"""What is known about a value, and about an operator, without running the graph."""

from __future__ import annotations

from enum import Flag, auto
from typing import Any, NamedTuple

from eqsat.graph import dims
from eqsat.graph.constants import Constant, Literal
from eqsat.graph.dims import Dim, Shape, Sym
from eqsat.graph.types import BOOL, INT32, INT64, NUMBERS, DType, Mismatch, TensorType
from eqsat.ops import bounds as intervals
from eqsat.ops.bounds import ANYTHING, Bounds

Attrs = tuple[Any, ...]
Contents = tuple[Dim | None, ...]

MAX_CONTENTS = 64  # elements; longer integer tensors are data, not shapes
SHAPE_DTYPES = frozenset({INT64, INT32, BOOL})


class Facts(NamedTuple):
    """What is known about a value without running the graph."""

    dtype: DType
    shape: Shape | None
    bounds: Bounds = ANYTHING
    contents: Contents | None = None  # of a small integer tensor, flattened; None for an element not known
    value: Constant | None = None
    parts: tuple[Facts, ...] = ()  # of an operator with several results
    holds: frozenset[Constant] = frozenset()  # the weights of which `value` is a copy, in whatever layout or scale
    element: Facts | None = None  # of a sequence or an optional: what holds for every value in it

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def dims(self) -> Shape:
        """The shape, for a caller that cannot do without it."""
        if self.shape is None:
            raise Mismatch("the rank of an operand is unknown")
        return self.shape

    @property
    def elements(self) -> Shape | None:
        """The contents, if every one is known."""
        if self.contents is None or None in self.contents:
            return None
        return tuple(item for item in self.contents if item is not None)


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()  # operands broadcast, and each element depends on theirs at its place
    COMMUTATIVE = auto()
    MOVES = auto()  # only copies elements, of any type
    VIEW = auto()  # touches no element at run time
    PARTIAL = auto()  # reads no more of its first operand than it writes
    FUSED = auto()  # runtimes make one kernel of its expansion
    MULTIPLIES = auto()  # its result can underflow to zero although no operand is zero
    CONTRACTS = auto()  # each element is a sum of products
    NORMALIZES = auto()  # its result is of moderate size or NaN, however large its first operand is
    JUMPS = auto()  # a last bit of an operand can change the result by far more
    SKIPS_NANS = auto()  # runtimes may pass over a NaN among the elements
    TAKES_SCORES = auto()  # an operand may hold attention scores, with -inf or the like where they are masked


def of_constant(value: Constant, holds: frozenset[Constant] = frozenset()) -> Facts:
    holds = holds or frozenset([value] if value.is_weight else [])
    if value.dtype not in NUMBERS:
        return Facts(value.dtype, value.shape)
    bounds, contents = intervals.widest(value.dtype), None
    if value.size and (isinstance(value, Literal) or value.uniform):
        low, high, nan = value.summary
        bounds = Bounds(low + 0, high + 0, nan) if low <= high else bounds
    if isinstance(value, Literal) and value.size <= MAX_CONTENTS and value.dtype in SHAPE_DTYPES:
        contents = tuple(map(int, value.array().ravel().tolist()))
    return Facts(value.dtype, value.shape, bounds, contents, value, holds=holds)


def of_type(type: TensorType) -> Facts:
    return Facts(type.dtype, type.shape, intervals.widest(type.dtype))


def has_symbols(attrs: Any) -> bool:
    return any(isinstance(a, Sym) or (isinstance(a, tuple) and has_symbols(a)) for a in attrs)


def concrete(shape: Shape) -> tuple[int, ...]:
    if not dims.is_static(shape):
        raise Mismatch(f"the shape {list(shape)} is not static")
    return shape  # type: ignore[return-value]
