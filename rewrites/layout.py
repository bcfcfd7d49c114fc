"""Transposes and reshapes. They move towards the inputs until they meet, and then they merge or cancel."""

from collections.abc import Sequence
from typing import Any

from eqsat.graph import Mismatch, Shape, dims
from eqsat.graph.types import replaced
from eqsat.ops import (
    REDUCTIONS,
    Concat,
    Gather,
    LayerNorm,
    LogSoftmax,
    Pad,
    Pick,
    Reshape,
    RMSNorm,
    Slice,
    Softmax,
    Split,
    Term,
    Tile,
    Transpose,
    Where,
)
from eqsat.ops.layout import WHOLE
from eqsat.rules import ROUNDING, Head, any_of, each, rule, same_type, variables

from .common import (
    EXPLORE,
    MERGE,
    Perm,
    a,
    affine,
    axis,
    axis_after,
    b,
    blocks,
    c,
    compose,
    f,
    g,
    inverse,
    last_two_swapped,
    moves_only_ones,
    one_row,
    operands_reshaped,
    operands_transposed,
    p,
    permuted,
    q,
    reshaped,
    s,
    same_shapes,
    t,
    transposed,
    x,
    y,
)

softmax = any_of("softmax", (Softmax, LogSoftmax))
reduce = any_of("reduce", REDUCTIONS)
index, sizes, windows, pads, mode, value, count, epsilon = variables(
    "index sizes windows pads mode value count epsilon"
)


def reshape_first(x: Term, p: Perm, s: Shape) -> Term:
    """Possible where the axes that the reshape merges were neighbours before the transpose."""
    runs = []
    for before, after in blocks(permuted(x.shape, p), s):
        sources = [p[axis] for axis in before]
        if sources != [axis for axis in range(sources[0], sources[-1] + 1) if x.shape[axis] != 1]:
            raise Mismatch("the merged axes were not neighbours")
        runs.append((sources[0], after))
    order = [axis for _, after in sorted(runs) for axis in after]
    for axis in (axis for axis, dim in enumerate(s) if dim == 1):
        order.insert(axis, axis)
    return transposed(reshaped(x, permuted(s, tuple(order))), inverse(tuple(order)))


def reduce_first(reduce: Head, x: Term, p: Perm) -> Term:
    axes, keep = reduce.attrs
    kept = [source for axis, source in enumerate(p) if keep or axis not in axes]
    return transposed(reduce.op(x, tuple(sorted(p[axis] for axis in axes)), keep), tuple(map(sorted(kept).index, kept)))


def reshape_before_split(x: Term, axis: int, sizes: tuple[int, ...], index: int, s: Shape) -> Term | None:
    first, *rest = axis_after(replaced(x.shape, axis, sizes[index]), s, axis)
    inner = dims.product(s[axis] for axis in rest)
    if not isinstance(inner, int) or any(size % inner for size in sizes):
        return None
    whole = reshaped(x, replaced(s, first, sum(sizes) // inner))
    return Pick(Split(whole, first, tuple(size // inner for size in sizes)), index)


def reshape_before_softmax(softmax: Head, x: Term, s: Shape) -> Term:
    return softmax.op(Reshape(x, s), same_axis(x.shape, s, softmax.attrs[0]))


def reduce_before_reshape(root: Term, reduce: Head, x: Term, s: Shape) -> Term | None:
    """Possible where each group of axes that the reshape forms is reduced as a whole, or not at all."""
    axes, keep = reduce.attrs
    touched = [(before, after) for before, after in blocks(x.shape, s) if set(after) & set(axes)]
    if not touched or any(set(after) - set(axes) for _, after in touched):
        return None
    return reshaped(reduce.op(x, tuple(axis for before, _ in touched for axis in before), keep), root.shape)


def same_axis(old: Shape, new: Shape, axis: int) -> int:
    """Where an axis that a reshape leaves alone comes to stand."""
    first, *others = axis_after(old, new, axis)
    if others:
        raise Mismatch("the reshape splits this axis")
    return first


def per_axis_reshaped(x: Term, items: Sequence[Any], idle: Any, old: Shape, new: Shape) -> tuple[Term, tuple[Any, ...]]:
    """The operand and the attribute of a slice or a pad whose result is to have the shape `new` for `old`."""
    shape, moved = list(new), [idle] * len(new)
    for axis in (axis for axis, item in enumerate(items) if item != idle):
        place = same_axis(old, new, axis)
        shape[place], moved[place] = x.shape[axis], items[axis]
    return reshaped(x, tuple(shape)), tuple(moved)


def reshape_before_slice(x: Term, t: Shape, windows: Any, s: Shape) -> Term:
    inner = Reshape(x, t)
    return Slice(*per_axis_reshaped(inner, windows, WHOLE, Slice(inner, windows).shape, s))


def reshape_before_pad(x: Term, t: Shape, pads: Any, mode: str, value: Any, s: Shape) -> Term:
    inner = Reshape(x, t)
    return Pad(*per_axis_reshaped(inner, pads, (0, 0), Pad(inner, pads, mode, value).shape, s), mode, value)


def reshape_before_concat(x: Sequence[Term], t: Sequence[Shape], axis: int, s: Shape) -> Term:
    place = same_axis(Concat([*map(Reshape, x, t)], axis).shape, s, axis)
    return Concat([reshaped(part, replaced(s, place, shape[axis])) for part, shape in zip(x, t)], place)


def gather_first(x: Term, p: Perm, y: Term, axis: int) -> Term:
    source = p[axis]
    places = [range(i, i + y.rank) if i == source else [i + (y.rank - 1) * (i > source)] for i in p]
    return transposed(Gather(x, y, source), tuple(place for run in places for place in run))


def reshape_indices(x: Term, y: Term, s: Shape) -> Term | None:
    row = x.shape[1:]
    shape = s[: len(s) - len(row)]
    fits = s[len(shape) :] == row and 0 not in row and dims.product(shape) == dims.product(y.shape)
    return Gather(x, reshaped(y, shape), 0) if fits else None


def keeps_last_axes(x: Term, s: Shape, count: int) -> bool:
    return s[-count:] == x.shape[-count:]


def spares_last_axes(p: Perm, count: int) -> bool:
    return p[-count:] == tuple(range(len(p) - count, len(p)))


def constant_first(root: Term, affine: Head, x: Term, c: Term) -> Term:
    return Reshape(affine(x, operands_reshaped([root, c], root.shape, x.shape)[1]), root.shape)


RULES = [
    rule("reshape-to-same", Reshape(x, s), x, when=same_type(x)),
    rule(
        "merge-reshapes",
        Reshape(Reshape(x, s), t),
        lambda x, t: x if x.facts.shape == t else Reshape(x, t),
        any_rank=True,
        says="Reshape(x, t)",
    ),
    rule("transpose-to-same", Transpose(x, p), x, when=lambda p: list(p) == sorted(p), any_rank=True),
    rule(
        "merge-transposes",
        Transpose(Transpose(x, p), q),
        lambda x, p, q: x if q == inverse(p) else Transpose(x, compose(p, q)),
        any_rank=True,
        says="Transpose(x, p then q)",
    ),
    rule(
        "transpose-of-ones",
        Transpose(x, p),
        lambda root, x: reshaped(x, root.shape),
        when=lambda x, p: moves_only_ones(x.shape, p),
        says="Reshape(x)",
    ),
    rule(
        "reshape-before-transpose",
        Reshape(Transpose(x, p), s),
        reshape_first,
        stage=EXPLORE,
        says="Transpose(Reshape(x))",
    ),
    rule(
        "factor-last-swap",
        a @ Transpose(x, p),
        lambda a, x, p: a @ Transpose(transposed(x, (*p[:-2], p[-1], p[-2])), last_two_swapped(len(p))),
        when=lambda p: len(p) > 2 and p[-2] == len(p) - 1,
        stage=EXPLORE | MERGE,
        says="a @ Transpose(Transpose(x), the last two axes)",
    ),
    rule("transpose-before-unary", Transpose(f(x), p), f(Transpose(x, p)), stage=EXPLORE),
    rule(
        "transpose-before-binary",
        Transpose(g(a, b), p),
        lambda g, a, b, p: g(*operands_transposed([a, b], p)),
        stage=EXPLORE,
        says="g(Transpose(a, p), Transpose(b, p))",
    ),
    rule(
        "transpose-before-where",
        Transpose(Where(x, a, b), p),
        lambda x, a, b, p: Where(*operands_transposed([x, a, b], p)),
        stage=EXPLORE,
        says="Where of the transposed operands",
    ),
    rule("transpose-after-unary", f(Transpose(x, p)), Transpose(f(x), p), stage=EXPLORE),
    rule("transpose-after-binary", g(Transpose(a, p), Transpose(b, p)), Transpose(g(a, b), p), stage=EXPLORE),
    rule(
        "transpose-after-constant",
        affine(Transpose(x, p), c),
        lambda root, affine, x, p, c: Transpose(affine(x, operands_transposed([root, c], inverse(p))[1]), p),
        when=lambda root, x, p: root.shape == permuted(x.shape, p),
        stage=EXPLORE,
        says="Transpose(affine(x, c laid out anew), p)",
    ),
    rule(
        "transpose-before-softmax",
        Transpose(softmax(x), p),
        lambda softmax, x, p: softmax.op(Transpose(x, p), p.index(softmax.attrs[0])),
        stage=EXPLORE,
        says="softmax(Transpose(x, p)) along the moved axis",
    ),
    rule(
        "transpose-before-reduce",
        Transpose(reduce(x), p),
        lambda reduce, x, p: reduce.op(Transpose(x, p), tuple(sorted(map(p.index, reduce.attrs[0]))), True),
        when=lambda reduce: reduce.attrs[1],
        tags=ROUNDING,
        stage=EXPLORE,
        says="reduce(Transpose(x, p)) over the moved axes",
    ),
    # Along another axis, a runtime sums in another order.
    rule(
        "transpose-after-reduce",
        reduce(Transpose(x, p)),
        reduce_first,
        tags=ROUNDING,
        stage=EXPLORE,
        says="Transpose(reduce(x))",
    ),
    rule(
        "transpose-before-concat",
        Transpose(Concat(each(x), axis), p),
        lambda x, axis, p: Concat([transposed(part, p) for part in x], p.index(axis)),
        stage=EXPLORE,
        says="Concat(each(Transpose(x, p)))",
    ),
    rule(
        "transpose-after-concat",
        Concat(each(Transpose(x, p), same=[p]), axis),
        lambda x, axis, p: Transpose(Concat(x, p[axis]), p),
        stage=EXPLORE,
        says="Transpose(Concat(each(x)), p)",
    ),
    rule(
        "transpose-before-split",
        Transpose(Pick(Split(x, axis, sizes), index), p),
        lambda x, axis, sizes, index, p: Pick(Split(Transpose(x, p), p.index(axis), sizes), index),
        stage=EXPLORE | MERGE,
        says="Split(Transpose(x, p)).index",
    ),
    rule(
        "transpose-before-slice",
        Transpose(Slice(x, windows), p),
        lambda x, windows, p: Slice(Transpose(x, p), permuted(windows, p)),
        stage=EXPLORE,
        says="Slice(Transpose(x, p))",
    ),
    rule(
        "transpose-before-pad",
        Transpose(Pad(x, pads, mode, value), p),
        lambda x, pads, mode, value, p: Pad(Transpose(x, p), permuted(pads, p), mode, value),
        stage=EXPLORE,
        says="Pad(Transpose(x, p))",
    ),
    rule(
        "transpose-before-tile",
        Transpose(Tile(x, t), p),
        lambda x, t, p: Tile(Transpose(x, p), permuted(t, p)),
        stage=EXPLORE,
        says="Tile(Transpose(x, p))",
    ),
    rule(
        "transpose-after-gather",
        Gather(Transpose(x, p), y, axis),
        gather_first,
        stage=EXPLORE,
        says="Transpose(Gather(x, y))",
    ),
    rule(
        "transpose-after-layer-norm",
        LayerNorm(Transpose(x, p), a, b, count, epsilon),
        Transpose(LayerNorm(x, a, b, count, epsilon), p),
        when=spares_last_axes,
        stage=EXPLORE,
    ),
    rule(
        "transpose-after-rms-norm",
        RMSNorm(Transpose(x, p), a, count, epsilon),
        Transpose(RMSNorm(x, a, count, epsilon), p),
        when=spares_last_axes,
        stage=EXPLORE,
    ),
    # Without this, one user of a value's old shape would keep the whole network above it in that shape.
    rule(
        "unflatten",
        Reshape(x, s),
        lambda root, x: [(x, Reshape(root, x.shape))],
        when=lambda x, s: x.rank > 2 and s in ((dims.product(x.shape[:-1]), x.shape[-1]), one_row(x.shape)),
        stage=MERGE,
        says="root, where x = Reshape(root)",
    ),
    rule("reshape-before-unary", Reshape(f(x), s), f(Reshape(x, s)), stage=EXPLORE | MERGE),
    rule(
        "reshape-before-binary",
        Reshape(g(a, b), s),
        lambda g, a, b, s: g(*operands_reshaped([a, b], g(a, b).shape, s)),
        stage=EXPLORE | MERGE,
        says="g(Reshape(a, s), Reshape(b, s))",
    ),
    rule(
        "reshape-before-where",
        Reshape(Where(x, a, b), s),
        lambda x, a, b, s: Where(*operands_reshaped([x, a, b], Where(x, a, b).shape, s)),
        stage=EXPLORE,
        says="Where of the reshaped operands",
    ),
    rule(
        "reshape-before-concat",
        Reshape(Concat(each(Reshape(x, t)), axis), s),
        reshape_before_concat,
        stage=EXPLORE,
        says="Concat(each(Reshape(x)))",
    ),
    rule(
        "reshape-before-slice",
        Reshape(Slice(Reshape(x, t), windows), s),
        reshape_before_slice,
        stage=EXPLORE,
        says="Slice(Reshape(x))",
    ),
    rule(
        "reshape-before-pad",
        Reshape(Pad(Reshape(x, t), pads, mode, value), s),
        reshape_before_pad,
        stage=EXPLORE,
        says="Pad(Reshape(x))",
    ),
    rule(
        "reshape-after-reduce", reduce(Reshape(x, s)), reduce_before_reshape, stage=EXPLORE, says="Reshape(reduce(x))"
    ),
    rule(
        "reshape-after-binary",
        g(Reshape(a, s), Reshape(b, s)),
        Reshape(g(a, b), s),
        when=same_shapes,
        stage=EXPLORE | MERGE,
    ),
    rule(
        "reshape-after-constant",
        affine(Reshape(x, s), c),
        constant_first,
        when=lambda root, s: root.shape == s,
        stage=EXPLORE | MERGE,
        says="Reshape(affine(x, c laid out anew), s)",
    ),
    rule(
        "reshape-before-softmax",
        Reshape(softmax(x), s),
        reshape_before_softmax,
        stage=EXPLORE | MERGE,
        says="softmax(Reshape(x, s)) along the same axis",
    ),
    rule(
        "reshape-before-layer-norm",
        Reshape(LayerNorm(x, a, b, count, epsilon), s),
        LayerNorm(Reshape(x, s), a, b, count, epsilon),
        when=keeps_last_axes,
        stage=EXPLORE | MERGE,
    ),
    rule(
        "reshape-before-rms-norm",
        Reshape(RMSNorm(x, a, count, epsilon), s),
        RMSNorm(Reshape(x, s), a, count, epsilon),
        when=keeps_last_axes,
        stage=EXPLORE | MERGE,
    ),
    rule(
        "reshape-before-split",
        Reshape(Pick(Split(x, axis, sizes), index), s),
        reshape_before_split,
        stage=MERGE,
        says="Split(Reshape(x)).index",
    ),
    rule(
        "reshape-indices",
        Reshape(Gather(x, y, 0), s),
        reshape_indices,
        stage=EXPLORE | MERGE,
        says="Gather(x, Reshape(y), 0)",
    ),
]
