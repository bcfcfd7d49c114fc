"""Arithmetic. Constants move towards each other and towards weights; nothing here is general associativity."""

from typing import Any

import numpy as np

from eqsat.graph.types import FLOATS, INTEGERS, finfo
from eqsat.ops import AveragePool, Gather, MaxPool, Term
from eqsat.ops.elementwise import Abs, Ceil, Floor, LeakyRelu, Mul, Reciprocal, Relu, Round, Sign, Sqrt
from eqsat.rules import RING, ROUNDING, SCALAR, SIGNED, Head, any_of, broadcast, full, ones, same_type, variable, zeros
from eqsat.rules.guards import along, are_distinct, are_variables, is_smaller
from eqsat.rules.ranges import MODERATE, is_bias, is_finite, is_moderate, is_well_scaled, magnitude, never_shrinks

from .common import a, affine, b, c, d, k, plus, product, v, w, x, y, z
from .families import ALGEBRA

j = variable("j", SCALAR)
homogeneous = any_of("h", (Relu, LeakyRelu, Abs, MaxPool, AveragePool))
second = any_of("second", product.members)
rounding, whole = any_of("rounding", (Floor, Ceil, Round)), any_of("whole", (Floor, Ceil, Round, Sign))


def add_safely(c: Term, d: Term) -> bool:
    """Neither is lost in the sum, and they do not cancel something that would have rounded the other operand."""
    if c.dtype in INTEGERS:
        return True
    if not is_finite(c) or not is_finite(d):
        return False
    with np.errstate(over="ignore"):
        one, other, total = np.abs(c.array), np.abs(d.array), np.abs(c.array + d.array)
        lost = (np.minimum(one, other) > 0) & (np.minimum(one, other) * 2**16 < np.maximum(one, other))
        return not lost.any() and bool((np.maximum(one, other) <= MODERATE / 4 * np.maximum(total, 1)).all())


def multiply_safely(c: Term, d: Term) -> bool:
    """No element of the product vanishes."""
    if c.dtype in INTEGERS:
        return True
    if not is_finite(c) or not is_finite(d):
        return False
    with np.errstate(all="ignore"):
        tiny = np.abs(c.array * d.array) < finfo(c.dtype).smallest_normal
    return not (tiny & (c.array != 0) & (d.array != 0)).any()


def distributes_safely(c: Term, d: Term) -> bool:
    return c.dtype in INTEGERS or (is_moderate(c) and magnitude(c) * magnitude(d) <= MODERATE)


def are_well_scaled(c: Term, d: Term) -> bool:
    return is_well_scaled(c) and is_well_scaled(d)


def meet_safely(affine: Head, a: Term, b: Term) -> bool:
    """A constant among them neither overflows, nor absorbs the other, nor is absorbed. A mask may absorb."""
    c = a if a.facts.value else b
    if not c.facts.value or c.dtype in INTEGERS:
        return True
    if affine.op is Mul:
        return is_well_scaled(c)
    is_mask = c.value.summary.high == 0
    return is_mask or (is_moderate(c) and not ((c.array != 0) & (abs(c.array) < MODERATE**-2)).any())


def both_broadcast(root: Term, a: Term, b: Term) -> bool:
    return is_smaller(a, root) and is_smaller(b, root) and not (a.facts.value and b.facts.value)


def commutes_with_scale(h: Head, x: Term, c: Term) -> bool:
    if h.op in (MaxPool, AveragePool) and (
        0 in c.shape or c.rank > x.rank or x.rank != len(h.attrs[0]) + 2 or set(c.shape[2 - x.rank :]) - {1}
    ):
        return False
    return is_finite(c) and (is_well_scaled(c) if h.op is AveragePool else c.value.summary.low > 0)


simplify, explore, ring, real, floats = ALGEBRA.simplify, ALGEBRA.explore, ALGEBRA.ring, ALGEBRA.real, ALGEBRA.floats

explore("sub-constant", x - c, x + -c, dtypes=SIGNED | FLOATS)
explore("sub-from-constant", c - x, -x + c, dtypes=SIGNED)
floats("div-constant", x / c, x * (1 / c), when=is_finite)
simplify("one-over", ones / x, broadcast(Reciprocal(x)), dtypes=FLOATS)
simplify("mul-reciprocal", a * Reciprocal(b), a / b, tags=ROUNDING)
simplify("round-twice", rounding(whole(x)), whole(x))
simplify("sign-twice", Sign(Sign(x)), Sign(x))
simplify("power-of-zero", x**zeros, full(1), dtypes=FLOATS)
explore("double", x + x, x * 2, dtypes=RING)
simplify("square", x * x, x**2, dtypes=FLOATS)
simplify("cube", x**2 * x, x**3, when=same_type(x), tags=ROUNDING, dtypes=FLOATS)
# A power of -inf is a number, and its Sqrt is NaN.
AS_ROOT: dict[str, Any] = {"tags": ROUNDING, "dtypes": FLOATS, "when": [same_type(x), lambda x: x.bounds.low > -np.inf]}
simplify("root", x**0.5, Sqrt(x), **AS_ROOT)
simplify("inverse-root", x**-0.5, Reciprocal(Sqrt(x)), **AS_ROOT)
simplify("cancel-integers", [a + b - b, a - b + b], broadcast(a), dtypes=INTEGERS)
ring("regroup-shifts", (x + c) + d, x + (c + d), when=add_safely)
ring("regroup-scales", (x * c) * d, x * (c * d), when=multiply_safely)
ring("distribute-scale", (x + c) * d, x * d + c * d, when=distributes_safely, rounded=[x])
# The inner scale has rounded `x` as much as the new one does.
ring("distribute-over-scaled", (x * w + c) * d, (x * w) * d + c * d, when=distributes_safely)
ring("gather-shifts", (a + c) + (b + d), (a + b) + (c + d), when=[add_safely, is_moderate], rounded=[a, b])
# Only for scalars: a bias would travel along a whole chain of residual sums.
ring(
    "shift-past-sum",
    ((a + k) + b) + j,
    (a + b) + (k + j),
    when=[are_variables, lambda k, j: add_safely(k, j) and is_moderate(k)],
    rounded=[a],
)
explore(
    "subtract-shifts",
    (a + c) - (b + d),
    (a - b) + (c - d),
    when=[lambda c, d: add_safely(c, -d), is_moderate],
    rounded=[a, b],
    tags=ROUNDING,
    dtypes=SIGNED,
)
ring(
    "gather-scales",
    [(a * c) * (b * d), ((a * c) * b) * d],
    lambda a, b, c, d: (a * b) * (c * d) if never_shrinks(c * d) else (a * (c * d)) * b,
    "(a * b) * (c * d), or (a * (c * d)) * b where that is smaller",
    when=[are_variables, are_well_scaled],
    bounded=[a, b],
)
real(
    "divide-scales",
    (a * c) / (b * d),
    lambda a, b, c, d: (a / b) * (c / d) if never_shrinks(c / d) else (a * (c / d)) / b,
    "(a / b) * (c / d), or (a * (c / d)) / b where that is smaller",
    when=are_well_scaled,
    bounded=[a, b],
)
real("scale-numerator", (c / x) * d, (c * d) / x, when=are_well_scaled)
# A sum of many products has been rounded already, so a bias needs less care than another shift.
floats("regroup-biases", (product(a, b) + c) + d, product(a, b) + (c + d), when=[is_moderate, lambda d: is_bias(d)])
real("bias-into-one-product", (x @ y + a @ w) + c, x @ y + (a @ w + c), when=is_moderate)
real(
    "bias-past-sum",
    ((product(a, w) + c) + y) + d,
    (product(a, w) + (c + d)) + y,
    when=[add_safely, is_moderate, lambda y: not y.facts.value],
)
floats("scale-biased-product", (product(a, w) + c) * d, product(a, w) * d + c * d, when=is_moderate)
ring(
    "scale-two-products",
    (product(a, w) + second(b, v)) * c,
    product(a, w) * c + second(b, v) * c,
    when=[is_well_scaled, lambda a, b: are_distinct(a, b)],
    bounded=[a, b],
)
# Small operands meet first. A mask or a table that each layer applies in two steps is then built once.
ring(
    "group-broadcasts",
    affine(affine(x, a), b),
    affine(x, affine(a, b)),
    when=[both_broadcast, meet_safely],
    bounded=lambda affine, a, b: [a, b] if affine.op is Mul else [],
    rounded=lambda affine, x: [] if affine.op is Mul else [x],
)
ring(
    "scale-into-tables",
    (x * a + y * b) * k,
    x * (a * k) + y * (b * k),
    when=[both_broadcast, lambda k: is_moderate(k)],
    bounded=[x, y, a, b],
)
ring("factor", plus(x * a, x * b), x * plus(a, b), when=are_distinct, bounded=[x, a, b])
ring("factor-out-one", plus(x * c, x), x * plus(c, 1), bounded=[x])
ring("factor-from-one", x - x * c, x * (1 - c), bounded=[x])
ring("scales-past-sum", (x * c + y) + x * d, x * (c + d) + y, when=add_safely, bounded=[x])
real("common-denominator", plus(a / z, b / z), plus(a, b) / z, when=are_distinct, bounded=[a, b, z])
real("scale-before", homogeneous(x) * c, homogeneous(x * c), when=commutes_with_scale)
real("scale-after", homogeneous(x * c), homogeneous(x) * c, when=commutes_with_scale)
explore(
    "into-table",
    affine(Gather(w, x, 0), c),
    lambda root, affine, w, x, c: Gather(affine(w, along(c, root, -1)), x, 0),
    "Gather(affine(w, c), x, 0)",
    when=lambda root, w, x: w.rank == 2 and root.shape == (*x.shape, w.shape[1]),
)
