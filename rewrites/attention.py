"""What is true of softmax: the shifts and biases that it ignores, and the tests for NaN that it does not need."""

from functools import partial

from eqsat.graph import dims
from eqsat.graph.types import aligned
from eqsat.ops import IsNaN, ReduceMax, ReduceSum, Softmax, Term, Where
from eqsat.rules import FINITE, ROUNDING, Head, full, same_type, variables
from eqsat.rules.ranges import MODERATE, WIDE, is_moderate

from .common import a, axes, axis, b, c, keep, plus, softmax, x, y
from .families import ATTENTION

mask, allowed = variables("mask allowed")


def is_flat_along_softmax(root: Term, softmax: Head, y: Term) -> bool:
    small = y.bounds.finite and y.bounds.magnitude <= MODERATE  # a larger shift could absorb the rest
    return small and aligned(y.shape, root.rank)[softmax.attrs[0]] == 1


def is_same_for_every_key(root: Term, softmax: Head, a: Term, b: Term, c: Term) -> bool:
    """`a @ (b + c)` is `a @ b` plus a column."""
    columns = a.rank >= 2 and b.rank >= 2 and softmax.attrs[0] == root.rank - 1
    return columns and c.shape[-1:] in ((), (1,)) and (b + c).shape == b.shape


def is_same_for_every_value(x: Term, axis: int, y: Term, c: Term) -> bool:
    """Over no values at all, the weights sum to 0."""
    if axis != x.rank - 1 or min(x.rank, y.rank) < 2 or (y + c).shape != y.shape or c.shape[-2:-1] not in ((), (1,)):
        return False
    return dims.span(x.shape[-1])[0] > 0 or x.shape[-1] in x.shape[:-1]


def is_wide(x: Term) -> bool:
    return x.dtype in WIDE


simplify, rounds, real = ATTENTION.simplify, ATTENTION.rounds, ATTENTION.real

rounds("softmax-ignores-shift", softmax(plus(x, y)), softmax(x), when=[same_type(x), is_flat_along_softmax])
rounds(
    "softmax-ignores-maximum",
    softmax(x - ReduceMax(x, axes, True)),
    softmax(x),
    when=lambda softmax, axes: axes == softmax.attrs,
)
simplify(
    "rows-sum-to-one",
    ReduceSum(Softmax(x, axis), axes, keep),
    full(1),
    when=lambda x, axis, axes: axes == (axis,) and dims.span(x.shape[axis])[0] > 0,
    tags=ROUNDING | FINITE,
)
unbiased = partial(ATTENTION.floats, when=[is_same_for_every_key, is_moderate], bounded=[a, b])
unbiased("drop-key-bias", softmax(a @ (b + c)), softmax(a @ b))
unbiased("drop-masked-key-bias", softmax(a @ (b + c) + mask), softmax(a @ b + mask))
real(
    "value-bias-out",
    Softmax(x, axis) @ (y + c),
    Softmax(x, axis) @ y + c,
    when=[is_same_for_every_value, is_moderate],
    bounded=[y],
)
simplify("softmax-is-a-number", IsNaN(Softmax(x, axis)), full(False), when=is_wide, tags=FINITE, bounded=[x])
# A moderate score vanishes beside the lowest float, so their sum does not overflow.
simplify(
    "masked-softmax-is-a-number",
    [IsNaN(Softmax(scores, axis)) for scores in (x + mask, Where(allowed, x, mask), Where(allowed, mask, x))],
    full(False),
    when=[is_wide, lambda mask: mask.bounds.finite],
    tags=FINITE,
    bounded=[x],
)
