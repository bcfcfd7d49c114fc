"""Index tensors that count along their axes, and the slices that they therefore select or assign.

Exporters write `x[:, 2:4] = y` as a scatter, whose indices are ranges that are reshaped, expanded and concatenated.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eqsat import ops
from eqsat.graph import Array, Dim, Mismatch, Shape, dims
from eqsat.graph.types import INT64, INTEGERS, aligned, replaced
from eqsat.ops import Term
from eqsat.ops.op import Ref
from eqsat.ops.windows import END, WHOLE, window

MAX_INDICES = 1 << 22  # elements of a constant that is worth reading
MAX_STEPS = 200  # of following definitions, for one index tensor


class Grid(NamedTuple):
    """The integer tensor whose element at (i, j, ...) is `offset + i*strides[0] + j*strides[1] + ...`."""

    offset: Dim
    strides: tuple[int, ...]


class Run(NamedTuple):
    """The positions that one coordinate takes. They advance along `axis` of the indices, if there are several."""

    start: Dim
    size: Dim
    step: int
    axis: int | None

    @property
    def stop(self) -> Dim:
        return self.start + (self.size - 1) * self.step + 1


class Grids:
    """Reads terms as grids. `definitions` has the term of each value that a Ref may name."""

    def __init__(self, definitions: Mapping[str, Term]) -> None:
        self._definitions, self._steps = definitions, 0

    def runs(self, indices: Term) -> list[Run]:
        """One for each coordinate, which the last axis of `indices` lists. Raises Mismatch if they are no box."""
        runs: list[Run] = []
        for offset, strides in self._coordinates(indices):
            axes = [axis for axis, stride in enumerate(strides[:-1]) if stride]
            if len(axes) > 1 or any(strides[axis] < 0 or axis in (run.axis for run in runs) for axis in axes):
                raise Mismatch("the indices do not select a box")
            advancing = (Run(offset, indices.shape[axis], strides[axis], axis) for axis in axes)
            runs.append(next(advancing, Run(offset, 1, 1, None)))
        return runs

    def _coordinates(self, indices: Term) -> list[Grid]:
        if indices.facts.value:
            array = _elements(indices)
            return [_fitted(array[..., [i]]) for i in range(array.shape[-1])]
        if indices.shape[-1] == 1:
            return [self.grid(indices)]
        term = self._defined(indices)
        if term.op is not ops.Concat or term.attrs != (term.rank - 1,):
            raise Mismatch("the coordinates are not listed one by one")
        return [grid for part in term.args for grid in self._coordinates(part)]

    def _defined(self, term: Term) -> Term:
        self._steps += 1
        while term.op in (Ref, ops.Identity) and self._steps < MAX_STEPS:
            if term.op is Ref and term.attrs[0] not in self._definitions:
                break
            term = term.args[0] if term.args else self._definitions[term.attrs[0]]
        if self._steps >= MAX_STEPS or term.dtype not in INTEGERS:
            raise Mismatch("the indices are too involved to follow")
        return term

    def grid(self, term: Term) -> Grid:
        if term.facts.value:
            return _fitted(_elements(term))
        if len(elements := term.facts.elements or ()) == 1:
            return Grid(elements[0], (0,) * term.rank)
        term = self._defined(term)
        if term.op is ops.Range:
            return Grid(term.attrs[0], (term.attrs[2],))
        if term.op is ops.Expand or (term.op is ops.Cast and term.dtype == INT64):
            return self._broadcast(term.args[0], term.shape)
        if term.op is ops.Where and (condition := term.args[0].bounds.only) is not None:
            return self._broadcast(term.args[1 if condition else 2], term.shape)
        if term.op is ops.Add and term.dtype == INT64:
            a, b = (self._broadcast(operand, term.shape) for operand in term.args)
            return Grid(a.offset + b.offset, tuple(map(sum, zip(a.strides, b.strides))))
        if term.op in (ops.Reshape, ops.Transpose, ops.Slice):
            return _moved(term, self.grid(term.args[0]))
        raise Mismatch("the indices do not count along their axes")

    def _broadcast(self, term: Term, shape: Shape) -> Grid:
        offset, strides = self.grid(term)
        axes = list(zip(aligned(term.shape, len(shape)), shape, (0,) * (len(shape) - term.rank) + strides))
        if any(stride and own not in (1, full) for own, full, stride in axes):
            raise Mismatch("the indices may or may not be broadcast")
        return Grid(offset, tuple(0 if own == 1 else stride for own, _, stride in axes))


def _elements(constant: Term) -> Array:
    if not 0 < constant.value.size <= MAX_INDICES:
        raise Mismatch("there are no indices, or too many to read")
    return constant.array.astype(np.int64)


def _fitted(array: Array) -> Grid:
    offset = int(array.flat[0])
    strides = [int(array.take(1, axis).flat[0]) - offset if size > 1 else 0 for axis, size in enumerate(array.shape)]
    places = np.indices(array.shape, sparse=True)
    if max(map(abs, (offset, *strides))) >= 2**31 or (array != offset + sum(map(np.multiply, places, strides))).any():
        raise Mismatch("the indices do not count along their axes")
    return Grid(offset, tuple(strides))


def _moved(term: Term, grid: Grid) -> Grid:
    """`grid` is that of the operand."""
    if term.op is ops.Transpose:
        return Grid(grid.offset, tuple(grid.strides[axis] for axis in term.attrs[0]))
    if term.op is ops.Slice:
        starts, _, steps = zip(*term.attrs[0])
        if not all(map(dims.never_negative, (*starts, *steps))):
            raise Mismatch("the slice of the indices counts from the end")
        skipped = dims.total(start * stride for start, stride in zip(starts, grid.strides))
        return Grid(grid.offset + skipped, tuple(step * stride for step, stride in zip(steps, grid.strides)))
    old = [(dim, stride) for dim, stride in zip(term.args[0].shape, grid.strides) if dim != 1]
    if [dim for dim, _ in old] != [dim for dim in term.shape if dim != 1]:
        raise Mismatch("the reshape of the indices merges or splits axes")
    return Grid(grid.offset, tuple(0 if dim == 1 else old.pop(0)[1] for dim in term.shape))


def selected(x: Term, runs: Sequence[Run], shape: Shape) -> Term:
    """What indices of this `shape`, less their last axis, take from the first axes of `x`."""
    runs, rest = _from_start(runs, x), x.shape[len(runs) :]
    moving = [run for run in runs if run.axis is not None]
    repeated = [dim for axis, dim in enumerate(shape) if all(run.axis != axis for run in moving)]
    # An index out of range is an error, unless the indices are repeated zero times.
    if not dims.all_positive(repeated) and not _lie_within(runs, x):
        raise Mismatch("the indices may be out of range")
    windows = [window(start, start + size * step, step, n) for (start, size, step, _), n in zip(runs, x.shape)]
    box = x if set(windows) <= {WHOLE} else ops.Slice(x, (*windows, *[WHOLE] * len(rest)))
    box = _reshaped(box, (*(run.size for run in moving), *rest))
    box = _transposed(box, sorted(range(len(moving)), key=lambda i: moving[i].axis or 0))
    laid = tuple(dim if any(run.axis == axis for run in moving) else 1 for axis, dim in enumerate(shape))
    box = _reshaped(box, laid + rest)
    return box if laid == shape else ops.Expand(box, shape + rest)


def assigned(x: Term, runs: Sequence[Run], shape: Shape, values: Term) -> Term:
    """`x` with `values` where indices of this `shape`, less their last axis, point."""
    runs, rest = _from_start(runs, x), x.shape[len(runs) :]
    axes = sorted(run.axis for run in runs if run.axis is not None)
    if any(dim != 1 and axis not in axes for axis, dim in enumerate(shape)) or any(run.step != 1 for run in runs):
        raise Mismatch("the indices repeat or leave gaps")
    if not _lie_within(runs, x):
        raise Mismatch("the indices may be out of range")
    box = _reshaped(values, (*(shape[axis] for axis in axes), *rest))
    box = _transposed(box, [axes.index(run.axis) for run in runs if run.axis is not None])
    result = _pasted(x, _reshaped(box, (*(run.size for run in runs), *rest)), runs, 0)
    if result.shape != x.shape:
        raise Mismatch("the parts cannot be shown to make the whole")
    return result


def _pasted(x: Term, box: Term, runs: Sequence[Run], axis: int) -> Term:
    if axis == len(runs):
        return box
    start, stop, length = runs[axis].start, runs[axis].stop, x.shape[axis]
    if (start, stop) == (0, length):
        return _pasted(x, box, runs, axis + 1)
    before, within, after = (
        ops.Slice(x, replaced((WHOLE,) * x.rank, axis, window(first, last, 1, length)))
        for first, last in ((0, start), (start, stop), (stop, END))
    )
    parts = [*[before] * (start != 0), _pasted(within, box, runs, axis + 1), *[after] * (stop != length)]
    return ops.Concat(parts, axis)


def _from_start(runs: Sequence[Run], x: Term) -> list[Run]:
    """A negative index counts from the end."""
    if len(runs) > x.rank:
        raise Mismatch(f"{len(runs)} coordinates in {x.facts.type}")
    shifted = [
        run._replace(start=run.start + length) if dims.span(run.stop)[1] <= 0 > dims.span(run.start)[1] else run
        for run, length in zip(runs, x.shape)
    ]
    if not all(dims.never_negative(run.start) for run in shifted):
        raise Mismatch("the indices may change their sign")
    return shifted


def _lie_within(runs: Sequence[Run], x: Term) -> bool:
    return all(dims.never_negative(length - run.stop) for run, length in zip(runs, x.shape))


def _reshaped(x: Term, shape: Shape) -> Term:
    return x if x.shape == shape else ops.Reshape(x, shape)


def _transposed(x: Term, first: Sequence[int]) -> Term:
    """With its first axes in this order."""
    return x if list(first) == sorted(first) else ops.Transpose(x, (*first, *range(len(first), x.rank)))
