"""Negations. They move towards the outputs until they cancel, or a difference or a scale takes them in."""

from eqsat.graph.types import FLOATS
from eqsat.ops import ReduceMax, ReduceMin, Term
from eqsat.ops.elementwise import Abs, Atan, Cos, Erf, Max, Min, Reciprocal, Round, Sign, Sin, Softsign, Tanh
from eqsat.rules import any_of, broadcast, same_type, zeros
from eqsat.rules.ranges import SIGNED

from .common import a, axes, b, keep, x
from .families import SIGNS

odd = any_of("odd", (Atan, Erf, Reciprocal, Round, Sign, Sin, Softsign, Tanh))


def is_float(a: Term) -> bool:
    """The lowest integer is its own negation."""
    return a.dtype in FLOATS


def has_no_nan(x: Term) -> bool:
    return not x.bounds.nan


simplify, explore = SIGNS.simplify, SIGNS.explore

simplify("neg-neg", -(-x), x)  # noqa: B002
simplify("zero-minus", zeros - x, broadcast(-x), dtypes=SIGNED | FLOATS)
simplify("add-neg", a + -b, a - b)
simplify("sub-neg", a - -b, a + b)
simplify("neg-sub", -(a - b), b - a, dtypes=SIGNED)
explore("neg-out-of-mul", -a * b, -(a * b))
explore("neg-out-of-div", [-a / b, a / -b], -(a / b), dtypes=FLOATS)
explore("neg-out-of-sub", -a - b, -(a + b))
explore("neg-is-scale", -x, x * -1, dtypes=SIGNED)
simplify("abs-of-neg", Abs(-x), Abs(x))
explore("scale-is-neg", x * -1, -x, when=same_type(x), dtypes=SIGNED)
explore("neg-out-of-odd", odd(-x), -odd(x), dtypes=FLOATS)
simplify("cos-is-even", [Cos(-x), Cos(Abs(x))], Cos(x))
simplify("square-is-even", [(-x) ** 2, Abs(x) ** 2], x**2, when=same_type(x), dtypes=FLOATS)
simplify("max-of-negs", Max(-a, -b), -Min(a, b), dtypes=FLOATS)
simplify("min-of-negs", Min(-a, -b), -Max(a, b), dtypes=FLOATS)
simplify("less-of-negs", -a < -b, b < a, when=is_float)
simplify("at-most-of-negs", -a <= -b, b <= a, when=is_float)
# Runtimes skip a NaN or keep it, as it happens.
simplify("largest-neg", ReduceMax(-x, axes, keep), -ReduceMin(x, axes, keep), when=has_no_nan, dtypes=FLOATS)
simplify("smallest-neg", ReduceMin(-x, axes, keep), -ReduceMax(x, axes, keep), when=has_no_nan, dtypes=FLOATS)
