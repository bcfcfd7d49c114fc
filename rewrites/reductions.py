"""Reductions that merge, vanish or take a reshape in."""

from eqsat import ops
from eqsat.graph import Shape, dims
from eqsat.graph.layouts import blocks
from eqsat.graph.types import FLOATS, aligned
from eqsat.ops import GlobalMaxPool, ReduceMax, ReduceMean, ReduceSum, Reshape, Term
from eqsat.ops.reductions import spatial_axes
from eqsat.ops.statistics import ArgMax
from eqsat.rules import FINITE, ROUNDING, Head, any_of, shaped
from eqsat.rules.guards import are_distinct, same_shapes
from eqsat.rules.moves import is_steady, reshaped
from eqsat.rules.ranges import WIDE, holds_numbers, is_short, is_well_scaled, never_shrinks

from .common import a, axes, b, c, k, keep, s, softmax, x
from .families import LAYOUT, REDUCTIONS

reduce, outer = any_of("reduce", ops.REDUCTIONS), any_of("outer", ops.REDUCTIONS)
linear, position = any_of("linear", (ReduceSum, ReduceMean)), any_of("position", (ArgMax,))


def is_count(root: Term, x: Term, axes: tuple[int, ...], keep: bool, k: Term) -> bool:
    return (
        0 != k.bounds.only == dims.product(x.shape[axis] for axis in axes) and k.rank <= ReduceSum(x, axes, keep).rank
    )


def is_flat(linear: Head, x: Term, c: Term) -> bool:
    """The scale is the same for all that is summed. Where axes are dropped, it is a scalar."""
    axes, keep = linear.attrs
    is_same = not c.rank or (keep and (x * c).shape == x.shape and all(aligned(c.shape, x.rank)[i] == 1 for i in axes))
    return is_same and is_short(x, linear(x))


def reduced_once(root: Term, outer: Head, reduce: Head, x: Term) -> Term:
    inner_axes, kept = reduce.attrs
    left = [axis for axis in range(x.rank) if kept or axis not in inner_axes]
    axes = tuple(sorted({*inner_axes, *(left[axis] for axis in outer.attrs[0])}))
    return reshaped(reduce.op(x, axes, kept), root.shape)


def with_other_keepdims(reduce: Head, x: Term, s: Shape) -> Term | None:
    other = reduce.op(x, reduce.attrs[0], not reduce.attrs[1])
    return other if other.shape == s else None


def reduce_before_reshape(root: Term, reduce: Head, x: Term, s: Shape) -> Term | None:
    """Possible where each group of axes that the reshape forms is reduced as a whole, or not at all."""
    axes, keep = reduce.attrs
    touched = [(before, after) for before, after in blocks(x.shape, s) if set(after) & set(axes)]
    if not touched or any(set(after) - set(axes) for _, after in touched):
        return None
    return reshaped(reduce.op(x, tuple(axis for before, _ in touched for axis in before), keep), root.shape)


simplify, real = REDUCTIONS.simplify, REDUCTIONS.real

simplify("reduce-ones", reduce(x), shaped(x), when=lambda reduce, x: all(x.shape[i] == 1 for i in reduce.attrs[0]))
simplify(
    "global-pool-is-max",
    GlobalMaxPool(x),
    lambda x: ReduceMax(x, spatial_axes(x.facts), True),
    "ReduceMax(x) over the spatial axes",
    when=holds_numbers,
)
simplify(
    "merge-reductions",
    outer(reduce(x)),
    reduced_once,
    "reduce(x) over the axes of both",
    keeps_gradients=lambda outer: outer.op not in (ReduceMax, ops.ReduceMin),  # items that tie share the gradient
    when=lambda outer, reduce, x: (
        outer.op is reduce.op and (x.dtype in FLOATS or outer.op is not ReduceMean) and is_steady(reduce(x))
    ),
    tags=ROUNDING,
)
REDUCTIONS.rounds("sum-is-mean", ReduceSum(x, axes, keep) / k, ReduceMean(x, axes, keep), when=is_count, dtypes=WIDE)
real(
    "scale-out-of-sum",
    linear(x * c),
    linear(x) * c,
    when=[is_flat, is_well_scaled, lambda linear, c: linear.op is ReduceMean or never_shrinks(c)],
    bounded=[x],
)
real("scale-into-sum", linear(x) * c, linear(x * c), when=[is_flat, is_well_scaled], bounded=[x])
real("add-sums", linear(a) + linear(b), linear(a + b), when=[same_shapes, are_distinct], bounded=[a, b])
simplify("keep-dims", Reshape(reduce(x), s), with_other_keepdims, "reduce(x) with the other keepdims")
LAYOUT.explore(
    "reshape-after-reduce",
    reduce(Reshape(x, s)),
    reduce_before_reshape,
    "Reshape(reduce(x))",
    when=lambda reduce, x, s: is_steady(reduce(Reshape(x, s))),
)
# Only where two scores are equal up to rounding could the other one win.
REDUCTIONS.simplify(
    "position-before-softmax",
    position(softmax(x)),
    position(x),
    when=lambda position, softmax: position.attrs[0] == softmax.attrs[0],
    tags=ROUNDING | FINITE,
    bounded=[x],
)
