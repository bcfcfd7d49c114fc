"""Guards on the sizes of numbers: which constants may move without an overflow or a loss of digits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import SMALL, Literal
from eqsat.graph.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INTEGERS
from eqsat.ops import Op, Sqrt, Term

# In float16, the order of scaling and summing is often what keeps a value from overflowing. These have the range.
WIDE = frozenset({BFLOAT16, FLOAT32, FLOAT64})
RING = WIDE | INTEGERS
SIGNED = RING - {dtype for dtype in INTEGERS if dtype.kind == "u"}
# A shift up to this size costs a value of order one no more than its last few digits.
MODERATE = 256
COARSE = 4  # the same for bfloat16, which has only 8 bits
LONG_SUM = 2**14  # items


def magnitude(constant: Term) -> float:
    """The largest of a constant's elements; infinite if one is NaN, or if it is a weight not worth reading."""
    if constant.bounds.finite:
        return constant.bounds.magnitude
    if constant.value.size > 16 * SMALL:
        return np.inf
    low, high, nan = constant.value.summary
    return np.inf if nan else max(-low, high, 0)


def is_moderate(c: Term) -> bool:
    return c.dtype in INTEGERS or magnitude(c) <= (COARSE if c.dtype == BFLOAT16 else MODERATE)


def is_finite(c: Term) -> bool:
    return magnitude(c) < np.inf


def holds_numbers(x: Term) -> bool:
    """A maximum pool of ONNX Runtime passes over NaN and -inf, and a product with zero spreads them."""
    return x.bounds.finite


def is_scale(c: Term) -> bool:
    """A weight that takes it in stays far from overflowing, and so do the terms of its products."""
    return magnitude(c) <= MODERATE**4


def is_bias(c: Term) -> bool:
    """Not a constant that is added and taken away again in order to round."""
    return magnitude(c) <= {BFLOAT16: COARSE**2 * 2, FLOAT16: MODERATE}.get(c.dtype, MODERATE**2)


def is_well_scaled(c: Term) -> bool:
    """Whether a scale can move past a product or a sum without making that overflow or vanish."""
    return c.dtype in INTEGERS or (magnitude(c) <= MODERATE**2 and bool((abs(c.array) >= MODERATE**-2).all()))


def is_discrete(root: Term) -> bool:
    """Integers and truth values have no gradient."""
    return root.dtype.kind in "biu"


def has_finite_slope(op: Op, operands: Sequence[Term], attrs: tuple[Any, ...]) -> bool:
    """Whether, as far as their ranges show, finite operands give a finite result and finite derivatives."""
    if op is Sqrt:
        return operands[0].bounds.low > 0
    return op.finite is None or bool(op.apply(op.finite, [operand.facts for operand in operands], attrs))


# A result may later be run in float16, where the order of scaling and multiplying keeps values from overflowing.
# So a scale moves in front of a product only if it never grows a value, and behind it only if it never shrinks one.


def never_grows(c: Term) -> bool:
    return c.dtype in INTEGERS or magnitude(c) <= 1


def never_shrinks(c: Term) -> bool:
    return c.dtype in INTEGERS or (is_finite(c) and bool((abs(c.array) >= 1).all()))


def takes_differences(w: Term) -> bool:
    """Whether it is a small weight each of whose rows, columns or filters sums to zero, as [1, -1] does."""
    if not isinstance(w.facts.value, Literal) or not w.rank or not w.array.any():
        return False
    lines = (-1, max(w.rank - 2, 0), tuple(range(1, w.rank)))
    return any(not w.array.astype(FLOAT64).sum(axes).any() for axes in lines)


def differenced(*factors: Term) -> list[Term]:
    """The factors of a product, if one of them takes a common offset out of the others."""
    return [*factors] if any(map(takes_differences, factors)) else []


def is_short(x: Term, total: Term) -> bool:
    """Whether `total` sums few items of `x`. A longer float32 total drifts, and differently once scaled."""
    count = dims.exact_quotient(dims.product(x.shape), dims.product(total.shape))
    return x.dtype != FLOAT32 or not isinstance(count, int) or count <= LONG_SUM
