"""Slices, splits, concatenations, gathers and pads that merge or cancel."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.graph import Array, Dim, DType, Mismatch, Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.types import FLOATS, aligned, replaced
from eqsat.ops import Add, Concat, Mul, Pad, Pick, Relu, Reshape, Slice, Split, Term, const
from eqsat.ops.facts import concrete
from eqsat.ops.layout import END, WHOLE, Window, window, window_length
from eqsat.rules import Head, each, variable
from eqsat.rules.moves import between, sliced

from .common import (
    SIGNED,
    a,
    affine,
    along,
    axis,
    b,
    c,
    f,
    has_finite_slope,
    index,
    laid,
    mode,
    pads,
    s,
    same_shapes,
    sizes,
    t,
    total,
    value,
    windows,
    x,
    y,
)
from .families import INDEXING

Windows = tuple[Window, ...]
Sizes = tuple[int, ...]
outer = variable("outer")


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


def operand_after_concat(affine: Head, x: Sequence[Term], y: Term, axis: int) -> Term | None:
    if any(affine(part, y).shape != part.shape for part in x) or aligned(y.shape, x[0].rank)[axis] != 1:
        return None
    return affine(Concat(x, axis), y)


def joined(pieces: Sequence[Array], dtype: DType, sources: Sequence[Term]) -> Term:
    """A long vector made of scalars is no weight of the model, so each layer may take in a copy of it."""
    vector = const(np.concatenate(pieces), dtype)
    holds = frozenset().union(*(source.facts.holds for source in sources))
    return Term(vector.op, vector.attrs, (), vector.facts._replace(holds=holds))


def before_split(
    root: Sequence[Term],
    affine: Head,
    x: Term,
    axis: int,
    sizes: Sizes,
    index: Sequence[int],
    c: Sequence[Term],
) -> Iterator[tuple[Term, Term]]:
    """One constant for the whole, neutral where a part has none."""
    split, chosen = Split(x, axis, sizes), dict[int, tuple[Term, Term]]()
    for part, i, constant in zip(root, index, c):
        others = replaced(aligned(constant.shape, x.rank), axis, 1)
        if part.shape == Pick(split, i).shape and set(others) == {1} and sizes[i]:
            chosen.setdefault(i, (part, along(constant, part, axis)))
    if chosen and sum(sizes) <= 4 * SMALL:
        neutral = affine.op is Mul
        pieces = [np.broadcast_to(chosen[i][1].array if i in chosen else neutral, n) for i, n in enumerate(sizes)]
        vector = joined(pieces, x.dtype, [constant for _, constant in chosen.values()])
        whole = Split(affine(x, laid(vector, x.rank - 1 - axis)), axis, sizes)
        yield from ((chosen[i][0] if i in chosen else Pick(split, i), Pick(whole, i)) for i in range(len(sizes)))


def after_concat(root: Term, affine: Head, x: Sequence[Term], c: Sequence[Term | int], axis: int) -> Term | None:
    lengths = concrete(tuple(part.shape[axis] for part in x if part.rank == root.rank))
    if len(lengths) < len(x) or sum(lengths) > SMALL or Concat(x, axis).shape != root.shape:
        return None
    items = [along(item, root, axis).array if isinstance(item, Term) else np.array(item, root.dtype) for item in c]
    vector = np.concatenate([*map(np.broadcast_to, items, lengths)])
    return affine(Concat(x, axis), laid(const(vector), root.rank - 1 - axis))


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


def doubled_reshape(x: Term, axis: int, s: Shape) -> Term | None:
    last = x.shape[-1]
    fits = axis == x.rank - 1 and s[-1:] == (last * 2,) and last != 0
    return Concat([Reshape(x, (*s[:-1], last))] * 2, len(s) - 1) if fits else None


simplify, explore, merge, both = INDEXING.simplify, INDEXING.explore, INDEXING.merge, INDEXING.both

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
merge(
    "slice-after-binary",
    total(Slice(a, windows), Slice(b, windows)),
    Slice(total(a, b), windows),
    when=same_shapes,
    spills=[a, b],
)
explore(
    "split-after-binary",
    total(Pick(Split(a, axis, sizes), index), Pick(Split(b, axis, sizes), index)),
    Pick(Split(total(a, b), axis, sizes), index),
    when=same_shapes,
    spills=[a, b],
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
simplify(
    "flatten-concat-left",
    Concat([Concat(each(x), axis), y], axis),
    lambda x, y, axis: Concat([*x, y], axis),
    "Concat(*x, y, axis)",
)
simplify(
    "flatten-concat-right",
    Concat([y, Concat(each(x), axis)], axis),
    lambda x, y, axis: Concat([y, *x], axis),
    "Concat(y, *x, axis)",
)
simplify(
    "flatten-concat-first",
    Concat([Concat(each(x), axis), a, b], axis),
    lambda x, a, b, axis: Concat([*x, a, b], axis),
    "Concat(*x, a, b, axis)",
)
simplify(
    "flatten-concat-middle",
    Concat([a, Concat(each(x), axis), b], axis),
    lambda x, a, b, axis: Concat([a, *x, b], axis),
    "Concat(a, *x, b, axis)",
)
simplify(
    "flatten-concat-last",
    Concat([a, b, Concat(each(x), axis)], axis),
    lambda x, a, b, axis: Concat([a, b, *x], axis),
    "Concat(a, b, *x, axis)",
)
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
explore(
    "unary-after-concat",
    Concat(each(f(x), same=[f]), axis),
    lambda f, x, axis: f(Concat(x, axis)),
    "f(Concat(each(x), axis))",
)
explore(
    "constant-after-concat",
    Concat(each(affine(x, c), same=[affine]), axis),
    after_concat,
    "affine(Concat(each(x), axis), a vector)",
)
explore(
    "operand-after-concat",
    Concat(each(affine(x, y), same=[affine, y]), axis),
    operand_after_concat,
    "affine(Concat(each(x), axis), y)",
)
explore(
    "first-bias-after-concat",
    Concat([a + c, b], axis),
    lambda root, a, b, c, axis: after_concat(root, Head(Add, ()), [a, b], [c, 0], axis),
    "Concat(a, b, axis) + [c, ..., 0, ...]",
)
explore(
    "second-bias-after-concat",
    Concat([a, b + c], axis),
    lambda root, a, b, c, axis: after_concat(root, Head(Add, ()), [a, b], [0, c], axis),
    "Concat(a, b, axis) + [0, ..., c, ...]",
)
explore(
    "sign-after-concat",
    Concat([-a, b], axis),
    lambda root, a, b, axis: after_concat(root, Head(Mul, ()), [a, b], [-1, 1], axis),
    "Concat(a, b, axis) * [-1, ..., 1, ...]",
    dtypes=SIGNED,
)
explore("unary-of-doubled", f(Concat([x, x], axis)), Concat([f(x), f(x)], axis))
explore("reshape-of-doubled", Reshape(Concat([x, x], axis), s), doubled_reshape, "Concat(Reshape(x), Reshape(x))")
both(
    "constants-before-split",
    affine(Pick(Split(x, axis, sizes), index), c),
    before_split,
    "Split(affine(x, all the parts' constants)).index",
    shared=[affine, x, axis, sizes],
)
both("relu-before-split", Relu(Pick(Split(x, axis, sizes), index)), Pick(Split(Relu(x), axis, sizes), index))
simplify("pad-nothing", Pad(x, pads, mode, value), x, when=lambda pads: all(pair == (0, 0) for pair in pads))
simplify(
    "merge-pads",
    Pad(Pad(x, pads, "constant", value), outer, "constant", value),
    lambda x, pads, outer, value: Pad(x, summed(pads, outer), "constant", value),
    "one Pad",
    when=[are_additions, lambda pads, outer: are_additions(summed(pads, outer))],
)
explore(
    "unary-before-split",
    f(Pick(Split(x, axis, sizes), index)),
    Pick(Split(f(x), axis, sizes), index),
    when=lambda root, f: f.op is not Relu and root.dtype in FLOATS,
    keeps_gradients=lambda f, x: has_finite_slope(f.op, [x], f.attrs),
    spills=[x],
)
