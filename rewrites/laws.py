"""The laws: each moves one kind of operator through every other, by what that says about its axes.

A law is listed as one rule for each group of operators, so that an explanation reads "slice-before-product".
The rule that ends in "-other" takes every operator that is in none of the law's groups, a user's own included.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from eqsat import ops
from eqsat.graph import Mismatch, Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.types import FLOATS
from eqsat.ops import Concat, Expand, Gather, Op, Pick, Reshape, Resize, Slice, Split, Term, Tile, Transpose
from eqsat.ops.declared import known_operators
from eqsat.ops.windows import WHOLE, Window
from eqsat.rules import ROUNDING, WIDE, Head, any_of, each, moves, widened
from eqsat.rules.family import Definer
from eqsat.rules.guards import same_shapes
from eqsat.rules.patterns import Call, calls, names_in
from eqsat.rules.ranges import (
    differenced,
    has_finite_slope,
    is_moderate,
    is_scale,
    is_short,
    never_grows,
    never_shrinks,
)
from eqsat.rules.rule import Function, instance

from .common import a, affine, axis, b, c, f, g, index, lengths, method, p, s, sizes, t, windows, x, y
from .families import BROADCASTS, GATHERS, INDEXING, LAYOUT, PRODUCTS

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
    **{op.name.lower(): [op] for op in (Slice, ops.Pad, Tile, Gather, Transpose, Reshape, Expand, Concat)},
}
NORMS, MOVERS = "softmax layer-norm rms-norm", "slice pad tile gather transpose"
MOST_OPERANDS = 5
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
        return filter(self.__contains__, known_operators())

    def __len__(self) -> int:
        return sum(1 for _ in self)


def named(groups: str) -> list[Op]:
    return [op for group in groups.split() for op in GROUPS[group]]


def law(
    define: Definer,
    name: str,
    result: Callable[..., Term | None] | Function,
    says: str,
    groups: str,
    around: Callable[[Term], Term] | None = None,
    operand: Term | None = None,
    but: str | None = None,
    only: Callable[[Op], object] = bool,
    **more: Any,
) -> None:
    """Defines a rule for each group. With `but`, also one for the operators in neither those groups nor these.

    The pattern is the operator `h`, with `operand` in any position, and with what `around` puts on top of it.
    """
    members: dict[str, dict[int | None, Collection[Op]]] = {
        g: {named(g)[0].arity: tuple(filter(only, named(g)))} for g in groups.split()
    }
    if but is not None:
        excluded = frozenset([*named(groups), *named(but), ops.Identity, Split])
        members["other"] = {arity: Others(arity, excluded, only) for arity in range(1, 1 + MOST_OPERANDS)}
    for group, by_arity in members.items():
        patterns = [around(h) if around else h for h in calls("h", by_arity, operand)]
        define(f"{name}-{group}", patterns, result, says, **more)


# A layout moves either way.


def transposed_last(h: Call, x: Term, p: tuple[int, ...]) -> Term | None:
    """Not where that would take a Transpose of another value."""
    result = moves.transposed_last(*h.having(Transpose(x, p)))
    inner = result.args[0] if result.op in (Transpose, Reshape) else result
    return None if any(arg.op is Transpose and not arg.facts.value for arg in inner.args) else result


def transposed_first(h: Call, p: tuple[int, ...]) -> Term:
    return moves.transposed_first(h.head, h.operands, p)


def reshaped_first(h: Call, s: Shape) -> Term:
    return moves.reshaped_first(h.head, h.operands, s)


def reshaped_product(h: Call, s: Shape) -> Term:
    """A reshape that splits the columns splits that axis of the right factor, and its first part joins the batch."""
    a, w = h.operands
    if w.rank != 2 or not w.facts.value or len(s) < 3 or {0, 1} & {*s[-2:]} or s[-2] * s[-1] != w.shape[1]:
        if s.count(1) > 1:
            raise Mismatch("the rank could grow without end")
        return reshaped_first(h, s)
    *batch, rows, parts, width = s
    right = Transpose(Reshape(w, (w.shape[0], parts, width)), (1, 0, 2))
    product = moves.reshaped(a, (*batch, 1, rows, w.shape[0])) @ right
    return moves.transposed(product, (*range(len(batch)), len(s) - 2, len(s) - 3, len(s) - 1))


before = partial(law, LAYOUT.explore, "transpose-before", transposed_first, "h(the operands transposed)")
after = partial(
    law, LAYOUT.explore, "transpose-after", transposed_last, "Transpose(h(x, ...))", operand=Transpose(x, p)
)
AT_ONCE = f"unary binary where {NORMS} slice pad tile concat"
before(AT_ONCE, lambda h: Transpose(h, p))
after(f"unary {NORMS} pad tile gather")
# Along another axis, a runtime sums in another order.
before("reduce", lambda h: Transpose(h, p), but=f"{AT_ONCE} {MOVERS} product conv", tags=ROUNDING)
after("reduce", but=f"{AT_ONCE} {MOVERS} product conv", tags=ROUNDING)
LAYOUT.explore(
    "transpose-after-constant",
    g(Transpose(x, p), c),
    lambda g, x, p, c: moves.transposed_last(g, [Transpose(x, p), c], 0),
    "Transpose(g(x, c laid out anew), p)",
)

reshaping = ("reshape-before", reshaped_first, "h(the operands reshaped)")
law(LAYOUT.both, *reshaping, f"unary binary {NORMS}", lambda h: Reshape(h, s))
law(
    LAYOUT.explore, *reshaping, "where tile", lambda h: Reshape(h, s), but=f"unary binary {NORMS} {MOVERS} product conv"
)
law(LAYOUT.explore, *reshaping, "slice pad", lambda h: Reshape(h, s), Reshape(x, t))  # only where it meets another
law(LAYOUT.explore, reshaping[0], reshaped_product, reshaping[2], "product", lambda h: Reshape(h, s), on_demand=True)
LAYOUT.both(
    "reshape-after-constant",
    affine(Reshape(x, s), c),
    lambda affine, x, s, c: Reshape(moves.reshaped_first(affine, [Reshape(x, s), c], x.shape), s),
    "Reshape(affine(x, c laid out anew), s)",
    when=lambda root, s: root.shape == s,
)


# What was done to both operands alike is done once, to the result.


def shared(define: Definer, name: str, op: Op, move: Callable[[Term], Term], **more: Any) -> None:
    define(f"{name}-after-binary", op(move(a), move(b)), move(op(a, b)), **more)


# These take any operands, so they may run on items that are dropped.
total = any_of("total", (ops.Add, ops.Sub, ops.Mul))
selected = partial(shared, op=total, when=same_shapes, spills=[a, b])
shared(LAYOUT.explore, "transpose", g, lambda x: Transpose(x, p))
shared(LAYOUT.both, "reshape", g, lambda x: Reshape(x, s), when=same_shapes)
selected(INDEXING.merge, "slice", move=lambda x: Slice(x, windows))
selected(INDEXING.explore, "split", move=lambda x: Pick(Split(x, axis, sizes), index))
selected(GATHERS.explore, "gather", move=lambda x: Gather(x, y, axis))


# A selection moves upstream.


def sliced_first(h: Call, windows: tuple[Window, ...]) -> Term:
    return moves.selected_first(h.head, h.operands, {axis: own for axis, own in enumerate(windows) if own != WHOLE})


def gathered_first(h: Call, y: Term, axis: int) -> Term | None:
    return moves.selected_first(h.head, h.operands, {axis: y}) if y.rank == 1 else None


slicing = partial(law, INDEXING.explore, "slice-before", sliced_first, "h(the operands sliced)")
gathering = partial(law, GATHERS.explore, "gather-before", gathered_first, "h(the operands gathered)")
COSTLY = f"where {NORMS} reduce product conv transpose reshape concat"
# Through an elementwise operator, two slices may each meet a part of a Concat, so these go on regardless of demand.
slicing("unary binary expand", lambda h: Slice(h, windows))
slicing(COSTLY, lambda h: Slice(h, windows), but="unary binary slice", on_demand=True)
gathering(f"unary binary expand {COSTLY}", lambda h: Gather(h, y, axis), but="", on_demand=True)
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


def cannot_newly_fail(root: Term, h: Call, x: Term) -> bool:
    """An integer division by zero is an error, unless the result is empty."""
    divisor = h.having(x)[1][-1]
    may_fail = h.head.op in (ops.Div, ops.Mod, ops.FMod) and root.dtype not in FLOATS and divisor.bounds.has(0)
    return not may_fail or dims.all_positive(root.shape)


def broadcast_last(root: Term, h: Call, x: Term) -> Term:
    return widened(h.head(*h.having(x)[1]), root.shape)


def expanded_last(h: Call, x: Term, s: Shape) -> Term:
    return moves.expanded_last(*h.having(Expand(x, s)))


def repetition(define: Definer, move: Term, groups: str = "product conv", **more: Any) -> None:
    def result(h: Call, *values: Any) -> Term:
        return moves.repeated_last(*h.having(instance(move, dict(zip(names_in(move), values)))))

    moved = Function(result, ("h", *names_in(move)), "")
    name, says = f"{move.op.name.lower()}-after", f"{move.op}(h(x, ...))"
    law(define, name, moved, says, groups, operand=move, but=MOVERS, **more)


expanding = partial(law, name="expand-after", says="Expand(h(x, ...))", operand=Expand(x, s))
expanding(BROADCASTS.simplify, result=broadcast_last, groups="unary binary where", when=cannot_newly_fail)
OTHERWISE = f"unary binary where {MOVERS}"
expanding(
    BROADCASTS.explore, result=expanded_last, groups=f"{NORMS} reduce product conv", but=OTHERWISE, when=cannot_fail
)
repetition(BROADCASTS.explore, Tile(x, t), when=cannot_fail)
repetition(GATHERS.explore, Gather(x, y, axis), when=[may_repeat, cannot_fail], keeps_gradients=is_smooth, spills=[x])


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


repetition(
    PRODUCTS.explore,
    Resize(x, lengths, method),
    "unary binary product conv",
    when=commutes_with_resize,
    keeps_gradients=is_smooth,
    spills=[x],
    tags=ROUNDING,
    bounded=scaled_values,
)
law(
    PRODUCTS.explore,
    "average-before",
    averaged_first,
    "h(average(an operand), ...)",
    "binary product conv",
    average,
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
JOINING: dict[str, dict[int | None, Collection[Op]]] = {
    "unary": {1: f.members},
    "operand": {2: affine.members},
    "other": {arity: Others(arity, APART) for arity in (1, 2, 3)},
}
for group, members in JOINING.items():
    INDEXING.explore(
        f"{group}-after-concat",
        [Concat(each(h, same=[h.op, *h.args[1:]]), axis) for h in calls("h", members)],  # type: ignore[list-item]
        lambda h, x0, axis: moves.joined_first(h.head, x0, h.operands[1:], axis),
        "h(Concat(each(x0)), ...)",
    )
