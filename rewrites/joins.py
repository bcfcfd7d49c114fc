"""What moves behind a Concat or in front of a Split, so that it is done once for all the parts."""

from collections.abc import Iterator, Sequence

import numpy as np

from eqsat.graph import Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.layouts import axis_after, same_axis
from eqsat.graph.types import FLOATS, aligned, replaced
from eqsat.ops import Add, Concat, Mul, Pick, Reshape, Split, Term, Transpose, const
from eqsat.ops.facts import concrete
from eqsat.rules import Head, each
from eqsat.rules.guards import along, laid
from eqsat.rules.moves import joined, reshaped
from eqsat.rules.patterns import Call, calls
from eqsat.rules.ranges import SIGNED, has_finite_slope

from .common import a, affine, axis, b, c, f, index, p, s, sizes, t, x
from .families import INDEXING, LAYOUT

part = Pick(Split(x, axis, sizes), index)


def before_split(
    root: Sequence[Term],
    affine: Head,
    x: Term,
    axis: int,
    sizes: tuple[int, ...],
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


def doubled_reshape(x: Term, axis: int, s: Shape) -> Term | None:
    last = x.shape[-1]
    fits = axis == x.rank - 1 and s[-1:] == (last * 2,) and last != 0
    return Concat([Reshape(x, (*s[:-1], last))] * 2, len(s) - 1) if fits else None


def reshape_before_split(x: Term, axis: int, sizes: tuple[int, ...], index: int, s: Shape) -> Term | None:
    first, *rest = axis_after(replaced(x.shape, axis, sizes[index]), s, axis)
    inner = dims.product(s[axis] for axis in rest)
    if not isinstance(inner, int) or any(size % inner for size in sizes):
        return None
    whole = reshaped(x, replaced(s, first, sum(sizes) // inner))
    return Pick(Split(whole, first, tuple(size // inner for size in sizes)), index)


def reshape_before_concat(x: Sequence[Term], t: Sequence[Shape], axis: int, s: Shape) -> Term:
    place = same_axis(Concat([*map(Reshape, x, t)], axis).shape, s, axis)
    return Concat([reshaped(part, replaced(s, place, shape[axis])) for part, shape in zip(x, t)], place)


def bias_after_concat(root: Term, h: Call, a: Term, c: Term) -> Term | None:
    shifts = replaced((0, 0), h.position, c)
    return after_concat(root, Head(Add, ()), replaced(h.operands, h.position, a), shifts, *h.head.attrs)


explore, both = INDEXING.explore, INDEXING.both

explore(
    "constant-after-concat",
    Concat(each(affine(x, c), same=[affine]), axis),
    after_concat,
    "affine(Concat(each(x), axis), a vector)",
)
explore("bias-after-concat", calls("h", {2: (Concat,)}, a + c), bias_after_concat, "h(a, ...) + [c, ..., 0, ...]")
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
    affine(part, c),
    before_split,
    "Split(affine(x, all the parts' constants)).index",
    shared=[affine, x, axis, sizes],
)
both(
    "unary-before-split",
    f(part),
    Pick(Split(f(x), axis, sizes), index),
    dtypes=FLOATS,
    keeps_gradients=lambda f, x: has_finite_slope(f.op, [x], f.attrs),
    spills=[x],
)
LAYOUT.explore(
    "transpose-after-concat",
    Concat(each(Transpose(x, p), same=[p]), axis),
    lambda x, axis, p: Transpose(Concat(x, p[axis]), p),
    "Transpose(Concat(each(x)), p)",
)
LAYOUT.both(
    "transpose-before-split",
    Transpose(part, p),
    lambda x, axis, sizes, index, p: Pick(Split(Transpose(x, p), p.index(axis), sizes), index),
    "Split(Transpose(x, p)).index",
)
LAYOUT.explore(
    "reshape-before-concat",
    Reshape(Concat(each(Reshape(x, t)), axis), s),
    reshape_before_concat,
    "Concat(each(Reshape(x)))",
)
LAYOUT.merge("reshape-before-split", Reshape(part, s), reshape_before_split, "Split(Reshape(x)).index")
