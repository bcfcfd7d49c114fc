"""Transposes and reshapes merge and cancel where they meet. The laws move them; these are the moves beyond those."""

from collections.abc import Sequence

from eqsat.graph import Mismatch, Shape, dims
from eqsat.graph.layouts import (
    Perm,
    axis_after,
    blocks,
    compose,
    inverse,
    last_two_swapped,
    moves_only_ones,
    permuted,
    same_axis,
)
from eqsat.graph.types import replaced
from eqsat.ops import (
    REDUCTIONS,
    Concat,
    Expand,
    Gather,
    LogSoftmax,
    Pad,
    Pick,
    Reshape,
    Slice,
    Softmax,
    Split,
    Term,
    Transpose,
)
from eqsat.rules import Head, any_of, each, same_type
from eqsat.rules.moves import is_steady, reshaped, reshaped_first, transposed, transposed_last

from .common import (
    a,
    affine,
    axis,
    b,
    c,
    g,
    index,
    mode,
    one_row,
    p,
    pads,
    q,
    s,
    same_shapes,
    sizes,
    t,
    value,
    windows,
    x,
    y,
)
from .families import LAYOUT

softmax = any_of("softmax", (Softmax, LogSoftmax))
reduce = any_of("reduce", REDUCTIONS)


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


def reshape_before_split(x: Term, axis: int, sizes: tuple[int, ...], index: int, s: Shape) -> Term | None:
    first, *rest = axis_after(replaced(x.shape, axis, sizes[index]), s, axis)
    inner = dims.product(s[axis] for axis in rest)
    if not isinstance(inner, int) or any(size % inner for size in sizes):
        return None
    whole = reshaped(x, replaced(s, first, sum(sizes) // inner))
    return Pick(Split(whole, first, tuple(size // inner for size in sizes)), index)


def reduce_before_reshape(root: Term, reduce: Head, x: Term, s: Shape) -> Term | None:
    """Possible where each group of axes that the reshape forms is reduced as a whole, or not at all."""
    axes, keep = reduce.attrs
    touched = [(before, after) for before, after in blocks(x.shape, s) if set(after) & set(axes)]
    if not touched or any(set(after) - set(axes) for _, after in touched):
        return None
    return reshaped(reduce.op(x, tuple(axis for before, _ in touched for axis in before), keep), root.shape)


def reshape_before_concat(x: Sequence[Term], t: Sequence[Shape], axis: int, s: Shape) -> Term:
    place = same_axis(Concat([*map(Reshape, x, t)], axis).shape, s, axis)
    return Concat([reshaped(part, replaced(s, place, shape[axis])) for part, shape in zip(x, t)], place)


def transposed_in_blocks(x: Term, s: Shape, p: Perm) -> Term:
    """Possible where the reshape splits no axis."""
    runs = {after: before for before, after in blocks(x.shape, s)}
    if any(len(after) > 1 for after in runs):
        raise Mismatch("the reshape splits an axis")
    order = [source for axis in p for source in runs.get((axis,), ())]
    for axis in (axis for axis, dim in enumerate(x.shape) if dim == 1):
        order.insert(axis, axis)
    return Reshape(transposed(x, tuple(order)), permuted(s, p))


def reshape_indices(x: Term, y: Term, s: Shape) -> Term | None:
    row = x.shape[1:]
    shape = s[: len(s) - len(row)]
    fits = s[len(shape) :] == row and 0 not in row and dims.product(shape) == dims.product(y.shape)
    return Gather(x, reshaped(y, shape), 0) if fits else None


simplify, explore, merge, both = LAYOUT.simplify, LAYOUT.explore, LAYOUT.merge, LAYOUT.both

simplify("reshape-to-same", Reshape(x, s), x, when=same_type(x))
simplify(
    "merge-reshapes",
    Reshape(Reshape(x, s), t),
    lambda x, t: x if x.facts.shape == t else Reshape(x, t),
    "Reshape(x, t)",
    any_rank=True,
)
simplify("transpose-to-same", Transpose(x, p), x, when=lambda p: list(p) == sorted(p), any_rank=True)
simplify(
    "merge-transposes",
    Transpose(Transpose(x, p), q),
    lambda x, p, q: x if q == inverse(p) else Transpose(x, compose(p, q)),
    "Transpose(x, p then q)",
    any_rank=True,
)
simplify(
    "transpose-of-ones",
    Transpose(x, p),
    lambda root, x: reshaped(x, root.shape),
    "Reshape(x)",
    when=lambda x, p: moves_only_ones(x.shape, p),
)
explore("reshape-before-transpose", Reshape(Transpose(x, p), s), reshape_first, "Transpose(Reshape(x))")
both(
    "factor-last-swap",
    a @ Transpose(x, p),
    lambda a, x, p: a @ Transpose(transposed(x, (*p[:-2], p[-1], p[-2])), last_two_swapped(len(p))),
    "a @ Transpose(Transpose(x), the last two axes)",
    when=lambda p: len(p) > 2 and p[-2] == len(p) - 1,
)
explore("transpose-after-binary", g(Transpose(a, p), Transpose(b, p)), Transpose(g(a, b), p))
explore(
    "transpose-before-concat",
    Transpose(Concat(each(x), axis), p),
    lambda x, axis, p: Concat([transposed(part, p) for part in x], p.index(axis)),
    "Concat(each(Transpose(x, p)))",
)
explore(
    "transpose-after-concat",
    Concat(each(Transpose(x, p), same=[p]), axis),
    lambda x, axis, p: Transpose(Concat(x, p[axis]), p),
    "Transpose(Concat(each(x)), p)",
)
both(
    "transpose-before-split",
    Transpose(Pick(Split(x, axis, sizes), index), p),
    lambda x, axis, sizes, index, p: Pick(Split(Transpose(x, p), p.index(axis), sizes), index),
    "Split(Transpose(x, p)).index",
)
# Without this, one user of a value's old shape would keep the whole network above it in that shape.
merge(
    "unflatten",
    Reshape(x, s),
    lambda root, x: [(x, Reshape(root, x.shape))],
    "root, where x = Reshape(root)",
    when=lambda x, s: x.rank > 2 and s in ((dims.product(x.shape[:-1]), x.shape[-1]), one_row(x.shape)),
)
explore(
    "reshape-before-concat",
    Reshape(Concat(each(Reshape(x, t)), axis), s),
    reshape_before_concat,
    "Concat(each(Reshape(x)))",
)
explore(
    "reshape-after-reduce",
    reduce(Reshape(x, s)),
    reduce_before_reshape,
    "Reshape(reduce(x))",
    when=lambda reduce, x, s: is_steady(reduce(Reshape(x, s))),
)
both("reshape-after-binary", g(Reshape(a, s), Reshape(b, s)), Reshape(g(a, b), s), when=same_shapes)
merge(
    "reshape-before-split",
    Reshape(Pick(Split(x, axis, sizes), index), s),
    reshape_before_split,
    "Split(Reshape(x)).index",
)
both("reshape-indices", Reshape(Gather(x, y, 0), s), reshape_indices, "Gather(x, Reshape(y), 0)")
explore(
    "transpose-after-constant",
    g(Transpose(x, p), c),
    lambda g, x, p, c: transposed_last(g, [Transpose(x, p), c], 0),
    "Transpose(g(x, c laid out anew), p)",
)
both(
    "reshape-after-constant",
    affine(Reshape(x, s), c),
    lambda affine, x, s, c: Reshape(reshaped_first(affine, [Reshape(x, s), c], x.shape), s),
    "Reshape(affine(x, c laid out anew), s)",
    when=lambda root, s: root.shape == s,
)
# These move a reshape only where it then meets another, or a broadcast that can go on.
explore(
    "reshape-before-slice",
    Reshape(Slice(Reshape(x, t), windows), s),
    lambda x, t, windows, s: reshaped_first(Head(Slice, (windows,)), [Reshape(x, t)], s),
    "Slice(Reshape(x))",
)
explore(
    "reshape-before-pad",
    Reshape(Pad(Reshape(x, t), pads, mode, value), s),
    lambda x, t, pads, mode, value, s: reshaped_first(Head(Pad, (pads, mode, value)), [Reshape(x, t)], s),
    "Pad(Reshape(x))",
)
explore(
    "transpose-before-repeat",
    Transpose(Reshape(Expand(x, t), s), p),
    lambda x, t, s, p: transposed_in_blocks(Expand(x, t), s, p),
    "Reshape(Transpose(Expand(x, t)))",
    on_demand=True,
)
