"""Gathers that merge, or that are slices."""

from collections.abc import Sequence

import numpy as np

from eqsat.graph import Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.types import INT32, INT64, aligned, replaced
from eqsat.ops import Cast, Concat, Expand, Gather, GatherElements, Range, Reshape, Slice, Term, const
from eqsat.ops.windows import END, WHOLE
from eqsat.rules import each, shaped, widened
from eqsat.rules.moves import between, reshaped, sliced

from .common import axis, c, d, fill, q, s, t, windows, x, y
from .families import GATHERS, LAYOUT
from .indexing import Windows, indices_of


def gather_as_slice(root: Term, x: Term, c: Term, axis: int) -> Term | None:
    if not 0 < c.value.size <= SMALL:
        return None
    first, *_ = taken = c.array.ravel().tolist()
    if taken != list(range(first, first + len(taken))) or first < 0 <= taken[-1]:
        return None
    return (
        reshaped(between(x, axis, first, taken[-1] + 1 or END), root.shape) if isinstance(x.shape[axis], int) else None
    )


def gather_of_fill(root: Term, x: Term, fill: Term, axis: int) -> Term | None:
    """An index that is never used may be out of range."""
    length, index = x.shape[axis], fill.bounds.low
    if not isinstance(length, int) or not -length <= index < length or all(dim == 1 for dim in fill.shape):
        return None
    return widened(Gather(x, const(np.full((1,) * fill.rank, index, INT64)), axis), root.shape)


def gather_of_slice(x: Term, windows: Windows, c: Term, axis: int) -> Term | None:
    taken = indices_of(windows[axis], x.shape[axis])
    if windows[axis] == WHOLE or len(taken) > SMALL:
        return None
    return Gather(sliced(x, replaced(windows, axis, WHOLE)), Gather(const(taken, INT64), c, 0), axis)


def slice_as_gather(x: Term, windows: Windows, s: Shape) -> Term | None:
    """The slice takes one item of one axis, and the reshape drops that axis."""
    axes = [axis for axis, window in enumerate(windows) if window != WHOLE]
    if len(axes) != 1 or s != x.shape[: axes[0]] + x.shape[axes[0] + 1 :]:
        return None
    taken = indices_of(windows[axes[0]], x.shape[axes[0]])
    return Gather(x, const(taken[0], INT64), axes[0]) if len(taken) == 1 else None


def side_by_side(x: Term, c: Sequence[Term], axis: int, t: int) -> Term | None:
    return Gather(x, Concat(c, 0), axis) if t == axis and all(indices.rank == 1 for indices in c) else None


def reshape_indices(x: Term, y: Term, s: Shape) -> Term | None:
    row = x.shape[1:]
    shape = s[: len(s) - len(row)]
    fits = s[len(shape) :] == row and 0 not in row and dims.product(shape) == dims.product(y.shape)
    return Gather(x, reshaped(y, shape), 0) if fits else None


def whole_rows(root: Term, x: Term, y: Term, axis: int) -> Term | None:
    """The index is the same along every other axis."""
    length = dims.product(y.shape)
    is_vector = root.rank == x.rank and aligned(y.shape, x.rank) == replaced((1,) * x.rank, axis, length)
    is_whole = root.shape == replaced(x.shape, axis, length) and dims.all_positive(replaced(x.shape, axis, 1))
    return Gather(x, reshaped(y, (length,)), axis) if is_vector and is_whole else None


simplify, explore = GATHERS.simplify, GATHERS.explore

explore("gather-is-slice", Gather(x, c, axis), gather_as_slice, "a Slice, where c counts upwards")
simplify(
    "gather-of-range",
    Gather(x, Range(0, q, 1, t), axis),
    lambda x, q, axis: between(x, axis, 0, q),
    "x[:q] along axis",
    when=lambda x, q, axis: dims.never_negative(q) and dims.span(q - x.shape[axis])[0] <= 0,
)
explore(
    "gather-of-reshaped",
    Gather(x, Reshape(y, s), axis),
    shaped(Gather(x, y, axis)),
    when=lambda y, s: y.shape.count(1) <= max(s.count(1), 1),  # or the rank could grow without end
)
simplify("gather-of-fill", Gather(x, fill, axis), gather_of_fill, "one row of x, expanded")
explore(
    "merge-gathers", Gather(Gather(x, c, axis), d, axis), Gather(x, Gather(c, d, 0), axis), when=lambda c: c.rank == 1
)
explore("gather-of-slice", Gather(Slice(x, windows), c, axis), gather_of_slice, "Gather(x, c shifted)")
explore("slice-is-gather", Reshape(Slice(x, windows), s), slice_as_gather, "Gather(x, one index)")
explore(
    "concat-of-gathers", Concat(each(Gather(x, c, axis), same=[x, axis]), t), side_by_side, "Gather(x, Concat(each(c)))"
)
simplify(
    "narrow-indices", Gather(x, Cast(y, t), axis), Gather(x, y, axis), when=lambda y, t: (y.dtype, t) == (INT32, INT64)
)
LAYOUT.both("reshape-indices", Reshape(Gather(x, y, 0), s), reshape_indices, "Gather(x, Reshape(y), 0)")
simplify("elements-are-rows", GatherElements(x, Expand(y, s), axis), whole_rows, "Gather(x, y as a vector)")
