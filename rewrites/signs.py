"""Negations. They move towards the outputs until they cancel, or a difference or a scale takes them in."""

from eqsat.graph.types import FLOATS
from eqsat.ops import (
    Abs,
    Atan,
    Cos,
    Erf,
    Max,
    Min,
    Reciprocal,
    ReduceMax,
    ReduceMin,
    Round,
    Sign,
    Sin,
    Softsign,
    Tanh,
    Term,
)
from eqsat.rules import FINITE, any_of, rule, same_type, variables, widened, zeros

from .common import EXPLORE, SIGNED, a, b, x

axes, keep = variables("axes keep")
odd = any_of("odd", (Atan, Erf, Reciprocal, Round, Sign, Sin, Softsign, Tanh))


def is_float(a: Term) -> bool:
    """The lowest integer is its own negation."""
    return a.dtype in FLOATS


RULES = [
    rule("neg-neg", -(-x), x),  # noqa: B002
    rule("zero-minus", zeros - x, lambda root, x: widened(-x, root.shape), dtypes=SIGNED | FLOATS, says="-x"),
    rule("add-neg", a + -b, a - b),
    rule("sub-neg", a - -b, a + b),
    rule("neg-sub", -(a - b), b - a, dtypes=SIGNED),
    rule("neg-out-of-mul", -a * b, -(a * b), stage=EXPLORE),
    rule("neg-out-of-div", [-a / b, a / -b], -(a / b), dtypes=FLOATS, stage=EXPLORE),
    rule("neg-out-of-sub", -a - b, -(a + b), stage=EXPLORE),
    rule("neg-is-scale", -x, lambda x: x * -1, dtypes=SIGNED, stage=EXPLORE, says="x * -1"),
    rule("abs-of-neg", Abs(-x), Abs(x)),
    rule("scale-is-neg", x * -1, -x, when=same_type(x), dtypes=SIGNED, stage=EXPLORE),
    rule("neg-out-of-odd", odd(-x), -odd(x), dtypes=FLOATS, stage=EXPLORE),
    rule("cos-is-even", [Cos(-x), Cos(Abs(x))], Cos(x)),
    rule("square-is-even", [(-x) ** 2, Abs(x) ** 2], x**2, when=same_type(x), dtypes=FLOATS),
    rule("max-of-negs", Max(-a, -b), -Min(a, b), dtypes=FLOATS),
    rule("min-of-negs", Min(-a, -b), -Max(a, b), dtypes=FLOATS),
    rule("less-of-negs", -a < -b, b < a, when=is_float),
    rule("at-most-of-negs", -a <= -b, b <= a, when=is_float),
    # Runtimes skip a NaN or keep it, as it happens.
    rule("largest-neg", ReduceMax(-x, axes, keep), -ReduceMin(x, axes, keep), tags=FINITE, dtypes=FLOATS),
    rule("smallest-neg", ReduceMin(-x, axes, keep), -ReduceMax(x, axes, keep), tags=FINITE, dtypes=FLOATS),
]
