"""Slices, splits, concatenations, gathers and pads that merge or cancel."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from eqsat.graph import Dim, Mismatch, dims
from eqsat.graph.types import replaced
from eqsat.ops import Concat, Op, Pad, Pick, Slice, Split, Term
from eqsat.ops.facts import concrete
from eqsat.ops.windows import END, WHOLE, Window, window, window_length
from eqsat.rules import each, variable
from eqsat.rules.moves import between, sliced
from eqsat.rules.patterns import Call, calls

from .common import axis, index, mode, pads, sizes, t, value, windows, x
from .families import INDEXING

Windows = tuple[Window, ...]
Sizes = tuple[int, ...]
outer = variable("outer")
JOINS: dict[int | None, tuple[Op, ...]] = {2: (Concat,), 3: (Concat,)}


def indices_of(window: Window, length: Dim) -> range:
    """What a window takes of a static axis."""
    start, stop, step, size = concrete((*window, length))
    return range(size)[start:stop:step]


def merged(inner: Window, outer: Window, length: Dim) -> Window:
    if WHOLE in (inner, outer):
        return inner if outer == WHOLE else outer
    if isinstance(length, int):
        start, stop, step = concrete(outer)
        taken = indices_of(inner, length)[start:stop:step]
        return window(taken.start, taken.stop if taken.stop >= 0 else -END, taken.step, length) if taken else (0, 0, 1)
    (start, stop, step), (skip, end, stride) = concrete(inner), concrete(outer)
    if step == stride == -1 and {start, skip} <= {-1, END} and max(stop, end) <= -(2**31):
        return WHOLE
    if min(start, skip) >= 0 and step == 1 and stride > 0 and end < 0 and (stop < 0 or stop == END):
        return min(start + skip, END), end if stop == END else max(stop + end, -END), stride
    if min(start, skip, end, step, stride) < 0 or (stop < 0 and end != END):
        raise Mismatch("the merged window would depend on the length")
    last = stop if stop < 0 else min(stop, start + end * step)
    return min(start + skip * step, END), last, min(step * stride, END)


def from_start(bound: Dim, length: Dim) -> Dim:
    """A slice's bound, counted from the start if it is sure to lie within the axis."""
    if dims.span(bound)[1] < 0 and dims.never_negative(length + bound):
        return length + bound
    return length if bound == END else bound


def slice_of_concat(x: Sequence[Term], axis: int, windows: Windows) -> Term | None:
    """The slice takes whole operands, or lies within one."""
    rest, (start, stop, step) = replaced(windows, axis, WHOLE), windows[axis]
    edges = list(itertools.accumulate((part.shape[axis] for part in x), initial=0))
    start, stop = (from_start(bound, edges[-1]) for bound in (start, stop))
    if step != 1 or windows[axis] == WHOLE:
        return None
    if start in edges and stop in edges and (parts := x[edges.index(start) : edges.index(stop)]):
        return sliced(Concat(parts, axis) if len(parts) > 1 else parts[0], rest)
    for part, (first, last) in zip(x, itertools.pairwise(edges)):
        if all(map(dims.never_negative, (start - first, stop - start, last - stop))):
            return sliced(between(part, axis, start - first, stop - first), rest)
    return None


def concat_of_slices(x: Term, windows: Sequence[Windows], axis: int) -> Term | None:
    runs, rest = [each[axis] for each in windows], {replaced(each, axis, WHOLE) for each in windows}
    if len(rest) > 1 or any(step != 1 for _, _, step in runs):
        return None
    if any(one[1] != other[0] for one, other in itertools.pairwise(runs)):
        return None
    start, stop = runs[0][0], runs[-1][1]
    in_order = all(dims.never_negative(a) and dims.never_negative(b - a) for a, b, _ in runs)
    halves = len(runs) == 2 and (start, stop) == (0, END)
    return sliced(x, replaced(rest.pop(), axis, window(start, stop, 1, x.shape[axis]))) if in_order or halves else None


def concat_of_parts(x: Term, axis: int, sizes: Sizes, index: Sequence[int], t: int) -> Term | None:
    if t != axis or list(index) != list(range(index[0], index[-1] + 1)):
        return None
    return between(x, axis, sum(sizes[: index[0]]), sum(sizes[: index[-1] + 1]))


def part_of_concat(x: Sequence[Term], t: int, axis: int, sizes: Sizes, index: int) -> Term | None:
    start = sum(sizes[:index])
    windows = replaced((WHOLE,) * x[0].rank, axis, (start, start + sizes[index], 1))
    return slice_of_concat(x, t, windows)


def slices_as_split(root: Sequence[Term], x: Term, windows: Sequence[Windows]) -> Iterator[tuple[Term, Term]]:
    """Slices that tile an axis."""
    for axis, length in enumerate(x.shape):
        runs = {
            each[axis][:2]: part
            for each, part in zip(windows, root)
            if replaced(each, axis, WHOLE) == (WHOLE,) * x.rank and each[axis][2] == 1 and dims.is_static(each[axis])
        }
        chain, start = [], 0
        while found := next((run for run in runs if run[0] == start and dims.span(run[1])[0] > start), None):
            chain.append(runs[found])
            start = int(dims.span(found[1])[0])
        if start == END and len(chain) > 1 and isinstance(length, int):
            split = Split(x, axis, concrete(tuple(part.shape[axis] for part in chain)))
            yield from ((part, Pick(split, i)) for i, part in enumerate(chain))


def split_once(x: Term, axis: int, sizes: Sizes, index: int, t: Sizes) -> Iterator[tuple[Term, Term]]:
    """Every part of two splits, where the second divides one part of the first."""
    coarse = Split(x, axis, sizes)
    fine, whole = Split(Pick(coarse, index), axis, t), Split(x, axis, sizes[:index] + t + sizes[index + 1 :])
    parts = [Pick(coarse, i) for i in range(len(sizes))]
    parts[index : index + 1] = [Pick(fine, i) for i in range(len(t))]
    return ((part, Pick(whole, i)) for i, part in enumerate(parts))


def flattened(h: Call, x: Sequence[Term], axis: int) -> Term | None:
    before, after = h.operands[: h.position], h.operands[h.position + 1 :]
    return Concat([*before, *x, *after], axis) if h.head.attrs == (axis,) else None


def are_additions(pads: Any) -> bool:
    return all(dims.never_negative(amount) for pair in pads for amount in pair)


def summed(pads: Any, outer: Any) -> Any:
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(pads, outer))


def unpadded(x: Term, pads: Any, windows: Windows) -> Term | None:
    """The slice lies within what was there before the padding."""
    inner = []
    for (start, stop, step), (before, after), length in zip(windows, pads, x.shape):
        if (before, after) != (0, 0):
            if stop == END or dims.span(stop)[1] < 0:
                stop = before + length + after + (0 if stop == END else stop)
            if step != 1 or not all(map(dims.never_negative, (start - before, stop - before, before + length - stop))):
                return None
            start, stop, step = window(start - before, stop - before, 1, length)
        inner.append((start, stop, step))
    return sliced(x, tuple(inner))


simplify, explore, merge = INDEXING.simplify, INDEXING.explore, INDEXING.merge

simplify(
    "slice-whole",
    Slice(x, windows),
    x,
    when=lambda x, windows: all(w[2] == 1 and window_length(w, n) == n for w, n in zip(windows, x.shape)),
)
simplify(
    "merge-slices",
    Slice(Slice(x, windows), outer),
    lambda x, windows, outer: sliced(x, tuple(map(merged, windows, outer, x.shape))),
    "one Slice",
)
simplify("slice-of-concat", Slice(Concat(each(x), axis), windows), slice_of_concat, "the operands that it takes")
simplify("slice-of-pad", Slice(Pad(x, pads, mode, value), windows), unpadded, "a Slice of x", when=are_additions)
explore(
    "merge-splits",
    Split(Pick(Split(x, axis, sizes), index), axis, t),
    split_once,
    "parts of one Split",
    when=lambda sizes, t: 0 not in sizes + t,
)
merge("slices-as-split", Slice(x, windows), slices_as_split, "parts of one Split", shared=[x])
simplify(
    "drop-empty-operands",
    Concat(each(x), axis),
    lambda x, axis: Concat([part for part in x if part.shape[axis] != 0] or x[:1], axis),
    "Concat of the others",
    when=lambda x, axis: any(part.shape[axis] == 0 for part in x),
)
simplify("concat-of-one", Concat([x], axis), x)
simplify("flatten-concat", calls("h", JOINS, Concat(each(x), axis)), flattened, "one Concat")
simplify("concat-of-slices", Concat(each(Slice(x, windows), same=[x]), axis), concat_of_slices, "one Slice")
simplify(
    "concat-of-split",
    Concat(each(Pick(Split(x, axis, sizes), index), same=[x, axis, sizes]), t),
    concat_of_parts,
    "x, or one Slice of it",
)
simplify(
    "split-of-concat", Pick(Split(Concat(each(x), t), axis, sizes), index), part_of_concat, "the operands that it takes"
)
simplify("pad-nothing", Pad(x, pads, mode, value), x, when=lambda pads: all(pair == (0, 0) for pair in pads))
simplify(
    "merge-pads",
    Pad(Pad(x, pads, "constant", value), outer, "constant", value),
    lambda x, pads, outer, value: Pad(x, summed(pads, outer), "constant", value),
    "one Pad",
    when=[are_additions, lambda pads, outer: are_additions(summed(pads, outer))],
)
