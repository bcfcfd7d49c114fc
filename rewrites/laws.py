"""The laws: each moves one kind of operator through every other, by what that says about its axes.

A law is listed as one rule for each group of operators, so that an explanation reads "slice-before-product".
The rule that ends in "-other" takes every operator that is in none of the law's groups, a user's own included.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from eqsat import ops
from eqsat.graph import Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.layouts import same_axis
from eqsat.graph.types import FLOATS
from eqsat.ops import Concat, Expand, Gather, Op, Pick, Reshape, Resize, Slice, Split, Term, Tile, Transpose
from eqsat.ops.declared import DECLARED
from eqsat.ops.layout import WHOLE
from eqsat.ops.op import OPS
from eqsat.rules import ROUNDING, Head, any_of, each, moves, variables, widened
from eqsat.rules.patterns import Call, calls

from .common import (
    WIDE,
    axis,
    differenced,
    f,
    has_finite_slope,
    index,
    is_moderate,
    is_scale,
    is_short,
    never_grows,
    never_shrinks,
    p,
    s,
    sizes,
    t,
    windows,
    x,
    y,
)
from .families import BROADCASTS, GATHERS, INDEXING, LAYOUT, PRODUCTS, Definer

GROUPS: dict[str, Collection[Op]] = {
    "unary": f.members,
    "binary": ops.BINARY,
    "where": [ops.Where],
    "softmax": [ops.Softmax, ops.LogSoftmax],
    "reduce": ops.REDUCTIONS,
    "layer-norm": [ops.LayerNorm],
    "rms-norm": [ops.RMSNorm],
    "product": [ops.MatMul],
    "conv": [ops.Conv, ops.ConvTranspose],
    **{op.name.lower(): [op] for op in (Slice, ops.Pad, Tile, Gather, Transpose)},
}
NORMS, MOVERS = "softmax layer-norm rms-norm", "slice pad tile gather transpose"
MOST_OPERANDS = 5
lengths, method = variables("lengths method")
average = any_of("average", (ops.ReduceMean, ops.ReduceSum, ops.AveragePool, Resize))


@dataclass(frozen=True)
class Others(Collection[Op]):
    """The operators of one arity that describe their axes, but for some. One that is declared later is among them."""

    arity: int
    excluded: frozenset[Op]
    only: Callable[[Op], object] = bool

    def __contains__(self, op: Any) -> bool:
        return op.axes is not None and op.arity == self.arity and op not in self.excluded and bool(self.only(op))

    def __iter__(self) -> Iterator[Op]:
        return filter(self.__contains__, [*OPS.values(), *DECLARED.values()])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def named(groups: str) -> list[Op]:
    return [op for group in groups.split() for op in GROUPS[group]]


def law(
    define: Definer,
    name: str,
    pattern: Callable[[Term], Term] | Term,
    *result: Any,
    groups: str,
    but: str | None = None,
    only: Callable[[Op], object] = bool,
    **more: Any,
) -> None:
    """Defines a rule for each group. With `but`, also one for the operators in neither those groups nor these.

    `pattern` is a function of the pattern of the operator `h`, or else the pattern of one of its operands.
    """
    members: dict[str, dict[int, Collection[Op]]] = {
        g: {named(g)[0].arity or 0: tuple(filter(only, named(g)))} for g in groups.split()
    }
    if but is not None:
        excluded = frozenset([*named(groups), *named(but), ops.Identity, Split])
        members["other"] = {arity: Others(arity, excluded, only) for arity in range(1, 1 + MOST_OPERANDS)}
    for group, by_arity in members.items():
        patterns = calls("h", by_arity, pattern) if isinstance(pattern, Term) else [*map(pattern, calls("h", by_arity))]
        define(f"{name}-{group}", patterns, *result, **more)


# A layout moves either way.


def transposed_last(h: Call, x: Term, p: tuple[int, ...]) -> Term | None:
    """Not where that would take a Transpose of another value."""
    result = moves.transposed_last(*h.having(Transpose(x, p)))
    inner = result.args[0] if result.op in (Transpose, Reshape) else result
    return None if any(arg.op is Transpose and not arg.facts.value for arg in inner.args) else result


transpose_before = (
    lambda h: Transpose(h, p),
    lambda h, p: moves.transposed_first(h.head, h.operands, p),
    "h(the operands transposed)",
)
transpose_after = (Transpose(x, p), transposed_last, "Transpose(h(x, ...))")
reshape_before = (
    lambda h: Reshape(h, s),
    lambda h, s: moves.reshaped_first(h.head, h.operands, s),
    "h(the operands reshaped)",
)
AT_ONCE = f"unary binary where {NORMS} slice pad tile"
law(LAYOUT.explore, "transpose-before", *transpose_before, groups=AT_ONCE)
law(LAYOUT.explore, "transpose-after", *transpose_after, groups=f"unary {NORMS} pad tile gather")
# Along another axis, a runtime sums in another order.
law(
    LAYOUT.explore,
    "transpose-before",
    *transpose_before,
    groups="reduce",
    but=f"{AT_ONCE} {MOVERS} product conv",
    tags=ROUNDING,
)
law(
    LAYOUT.explore,
    "transpose-after",
    *transpose_after,
    groups="reduce",
    but=f"{AT_ONCE} {MOVERS} product conv",
    tags=ROUNDING,
)
law(LAYOUT.both, "reshape-before", *reshape_before, groups=f"unary binary {NORMS}")
law(
    LAYOUT.explore,
    "reshape-before",
    *reshape_before,
    groups="where tile",
    but=f"unary binary {NORMS} {MOVERS} product conv",
)
law(LAYOUT.explore, "reshape-before", *reshape_before, groups="product", when=lambda s: s.count(1) < 2, on_demand=True)


# A selection moves upstream.


def cuts_of(windows: tuple[Any, ...]) -> dict[int, moves.Cut]:
    return {axis: window for axis, window in enumerate(windows) if window != WHOLE}


def is_vector(y: Term) -> bool:
    return y.rank == 1


def through_reshape(x: Term, s: Shape, cuts: dict[int, moves.Cut]) -> Term:
    """Possible along axes that the reshape leaves alone."""
    inner = moves.select(x, {same_axis(s, x.shape, axis): cut for axis, cut in cuts.items()})
    return Reshape(inner, moves.select(Reshape(x, s), cuts).shape)


def through_expand(x: Term, s: Shape, cuts: dict[int, moves.Cut]) -> Term:
    """To a selection, an Expand is a sum with a tensor of that shape."""
    whole = Expand(x, s)
    total = moves.selected_first(Head(ops.Add, ()), [x, whole], cuts)
    return widened(total.args[0], total.shape)


slice_before = (
    lambda h: Slice(h, windows),
    lambda h, windows: moves.selected_first(h.head, h.operands, cuts_of(windows)),
    "h(the operands sliced)",
)
gather_before = (
    lambda h: Gather(h, y, axis),
    lambda h, y, axis: moves.selected_first(h.head, h.operands, {axis: y}),
    "h(the operands gathered)",
)
COSTLY = f"where {NORMS} reduce product conv transpose"
# Through an elementwise operator, two slices may each meet a part of a Concat, so these two go on regardless of demand.
law(INDEXING.explore, "slice-before", *slice_before, groups="unary binary")
law(INDEXING.explore, "slice-before", *slice_before, groups=COSTLY, but="unary binary slice", on_demand=True)
law(
    GATHERS.explore,
    "gather-before",
    *gather_before,
    groups=f"unary binary {COSTLY}",
    but="",
    when=is_vector,
    on_demand=True,
)
INDEXING.explore(
    "slice-before-expand",
    Slice(Expand(x, s), windows),
    lambda x, s, windows: through_expand(x, s, cuts_of(windows)),
    "Expand(x[windows])",
)
INDEXING.explore(
    "slice-before-reshape",
    Slice(Reshape(x, s), windows),
    lambda x, s, windows: through_reshape(x, s, cuts_of(windows)),
    "Reshape(x sliced)",
    on_demand=True,
)
INDEXING.explore(
    "slice-before-concat",
    Slice(Concat(each(x), t), windows),
    lambda x, t, windows: moves.selected_first(Head(Concat, (t,)), x, cuts_of(windows)),
    "Concat(the operands sliced)",
    on_demand=True,
)
GATHERS.explore(
    "gather-before-expand",
    Gather(Expand(x, s), y, axis),
    lambda x, s, y, axis: through_expand(x, s, {axis: y}),
    "Expand(x gathered)",
    when=is_vector,
    on_demand=True,
)
GATHERS.explore(
    "gather-before-reshape",
    Gather(Reshape(x, s), y, axis),
    lambda x, s, y, axis: through_reshape(x, s, {axis: y}),
    "Reshape(Gather(x, y))",
    when=is_vector,
    on_demand=True,
)
GATHERS.explore(
    "gather-before-concat",
    Gather(Concat(each(x), t), y, axis),
    lambda x, t, y, axis: moves.selected_first(Head(Concat, (t,)), x, {axis: y}),
    "Concat(the operands gathered)",
    when=is_vector,
    on_demand=True,
)
# These two bring the other selections into the form that the law moves.
GATHERS.explore(
    "gather-keeps-rank",
    Gather(x, y, axis),
    lambda root, x, y, axis: Reshape(Gather(x, Reshape(y, (dims.product(y.shape),)), axis), root.shape),
    "Reshape(Gather(x, y as a vector))",
    when=lambda x, y: y.rank != 1 and x.rank > 1 and not x.facts.value and sum(dim != 1 for dim in y.shape) < 2,
    on_demand=True,
)
INDEXING.explore(
    "part-is-slice",
    Pick(Split(x, axis, sizes), index),
    lambda x, axis, sizes, index: moves.between(x, axis, sum(sizes[:index]), sum(sizes[: index + 1])),
    "a Slice of x",
    on_demand=True,
)


# A repetition moves downstream.


def may_repeat(x: Term, y: Term, axis: int) -> bool:
    """The indices are not known to be fewer than the items. A table is left alone: it would be computed whole.

    Indices with an axis of size 1 are too: other rules reshape them, and the ranks would grow without end.
    """
    count, length = dims.product(y.shape), x.shape[axis]
    return not x.facts.value and 1 not in y.shape and not (isinstance(count, int) and count <= dims.span(length)[1])


def cannot_fail(root: Term, h: Call) -> bool:
    """It will also run on items that the repetition leaves out, where an integer might be divided by zero."""
    return root.dtype in FLOATS or (h.head.op.finite is None and h.head.op is not ops.Cast)


def is_smooth(h: Call) -> bool:
    """An item that the repetition leaves out gets the gradient 0, times the operator's slope there."""
    return has_finite_slope(h.head.op, h.operands, h.head.attrs)


law(
    BROADCASTS.explore,
    "expand-after",
    Expand(x, s),
    lambda h, x, s: moves.expanded_last(*h.having(Expand(x, s))),
    "Expand(h(x, ...))",
    groups=f"{NORMS} reduce conv",
    but=f"unary binary where product {MOVERS}",
    when=cannot_fail,
)
law(
    BROADCASTS.explore,
    "tile-after",
    Tile(x, t),
    lambda h, x, t: moves.repeated_last(*h.having(Tile(x, t))),
    "Tile(h(x, ...))",
    groups="product conv",
    but=MOVERS,
    when=cannot_fail,
)
law(
    GATHERS.explore,
    "gather-after",
    Gather(x, y, axis),
    lambda h, x, y, axis: moves.repeated_last(*h.having(Gather(x, y, axis))),
    "Gather(h(x, ...), y)",
    groups="product conv",
    but=MOVERS,
    when=[may_repeat, cannot_fail],
    keeps_gradients=is_smooth,
    spills=[x],
)


# Linear maps on different axes commute.


def averaged_first(root: Term, average: Head, h: Call) -> Term:
    keeping = Head(average.op, (average.attrs[0], True)) if average.op in ops.REDUCTIONS else average
    return moves.reshaped(moves.mapped_first(keeping, h.head, h.operands), root.shape)


def shifted_values(h: Call) -> list[Term]:
    """An average of values with a large common part is far less accurate than one of their differences."""
    return [*h.operands] if moves.axes_of(h.head.op).affine else []


def is_shifted_by_a_bias(h: Call) -> bool:
    """Any other shift may be there to take that common part away."""
    constants = [x for x in h.operands if x.facts.value]
    return not shifted_values(h) or (len(constants) == len(h.operands) - 1 and all(map(is_moderate, constants)))


def scales_alike(root: Term, average: Head, h: Call) -> bool:
    """A constant that makes the terms of a sum smaller stays in front of it, in case the result is run in float16."""
    constants = [x for x in h.operands if x.facts.value]
    if h.head.op not in ops.BINARY or not constants:
        return True
    keeps_range = {ops.Mul: never_shrinks, ops.Div: never_grows}.get(h.head.op, is_moderate)
    return is_short(h.head(*h.operands), root) and (average.op is not ops.ReduceSum or all(map(keeps_range, constants)))


def is_linear(op: Op) -> bool:
    return bool(op.axes and (op.axes.linear or op.axes.affine))


def scaled_values(h: Call) -> list[Term]:
    """A quotient of moderate operands can be infinite, so the result of a linear operator counts too."""
    return [*h.operands, h.head(*h.operands)] if is_linear(h.head.op) else [*h.operands]


def has_moderate_constants(h: Call) -> bool:
    return all(is_scale(x) for x in h.operands if x.facts.value and x.value.size <= SMALL)


def commutes_with_resize(root: Term, h: Call, lengths: Any, method: ops.Interpolation) -> bool:
    """The nearest item is a copy, which passes any operator."""
    is_linear = root.dtype in WIDE and moves.is_linear_for(Head(Resize, (lengths, method)), h.head.op, h.position)
    return cannot_fail(root, h) if method.mode == "nearest" else is_linear and has_moderate_constants(h)


law(
    PRODUCTS.explore,
    "resize-after",
    Resize(x, lengths, method),
    lambda h, x, lengths, method: moves.repeated_last(*h.having(Resize(x, lengths, method))),
    "Resize(h(x, ...))",
    groups="unary binary product conv",
    but=MOVERS,
    when=commutes_with_resize,
    keeps_gradients=is_smooth,
    spills=[x],
    tags=ROUNDING,
    bounded=scaled_values,
)
law(
    PRODUCTS.explore,
    "average-before",
    average,
    averaged_first,
    "h(average(an operand), ...)",
    groups="binary product conv",
    but=MOVERS,
    only=is_linear,
    when=[has_moderate_constants, is_shifted_by_a_bias, scales_alike],
    rounded=lambda h: shifted_values(h) or differenced(*h.operands),
    tags=ROUNDING,
    dtypes=WIDE,
    bounded=scaled_values,
)


# An operator that treats all parts alike moves behind their Concat.


APART = frozenset([*named(f"unary binary {MOVERS}"), ops.Identity, Split])
alike = calls("h", {arity: Others(arity, APART) for arity in (1, 2, 3)})
INDEXING.explore(
    "other-after-concat",
    [Concat(each(h, same=[h.op, *h.args[1:]]), axis) for h in alike],  # type: ignore[list-item]
    lambda h, x0, axis: moves.joined_first(h.head, x0, h.operands[1:], axis),
    "h(Concat(each(x0)), ...)",
)
