"""Activations and normalizations, recognised in their usual spellings."""

import math

from eqsat.graph.types import FLOAT32, FLOATS, HALVES
from eqsat.ops import Gelu, HardSwish, LayerNorm, RMSNorm, Swish, TanhGelu, Term
from eqsat.ops.composites import GELU_CUBE, GELU_SLOPE, SIXTH
from eqsat.ops.elementwise import Clip, Erf, Exp, HardSigmoid, Log, Sigmoid, Softplus, Sqrt, Tanh
from eqsat.ops.reductions import LogSoftmax, ReduceMax, ReduceMean, ReduceSum, Softmax
from eqsat.rules import FINITE, ROUNDING, SCALAR, filled, same_type, variables
from eqsat.rules.family import Family
from eqsat.rules.guards import parameter
from eqsat.rules.ranges import WIDE

x, y, a, b, axis, axes, count, epsilon = variables("x y a b axis axes count epsilon")
k, offset = variables("k offset", SCALAR)
NARROW = HALVES | {FLOAT32}  # an attribute is a float32, which would cost a float64 half its digits


def halved(steps: list[Term]) -> list[Term]:
    """`x * (step + 1) / 2`, in each order."""
    return [
        form
        for f in steps
        for form in (x * (f + 1) * 0.5, x * 0.5 * (f + 1), x * ((f + 1) * 0.5), x * (f * 0.5 + 0.5), x * (f + 1) / 2)
    ]


def are_last(x: Term, axes: tuple[int, ...]) -> bool:
    return axes == tuple(range(x.rank - len(axes), x.rank))


def rms_norm(x: Term, y: Term, axes: tuple[int, ...], k: Term) -> Term:
    return RMSNorm(x, parameter(y, len(axes)), len(axes), float(k.array.item()))


root_mean_square = Sqrt(ReduceMean(x**2, axes, True) + k)
normalized = x / root_mean_square
centred = x - ReduceMean(x, axes, True)
factor = a / Sqrt(ReduceMean(centred**2, axes, True) + k)
cubics = [(x + cube) * GELU_SLOPE for cube in (x**3 * GELU_CUBE, x * GELU_CUBE * x * x)]
nested = x * GELU_SLOPE * (x * GELU_CUBE * x + 1)

COMPOSITES = Family("composites")
simplify, merge = COMPOSITES.simplify, COMPOSITES.merge

simplify(
    "gelu",
    halved([Erf(x / math.sqrt(2)), Erf(x * math.sqrt(0.5))]),
    Gelu(x),
    when=same_type(x),
    tags=ROUNDING,
    dtypes=FLOATS,
)
simplify(
    "tanh-gelu",
    halved([Tanh(inner) for inner in (*cubics, nested)]),
    TanhGelu(x),
    when=same_type(x),
    tags=ROUNDING,
    dtypes=FLOATS,
)
simplify("swish", x * Sigmoid(x), Swish(x))
simplify(
    "hard-sigmoid",
    [Clip(x + 3, 0, 6) / 6, Clip(x + 3, 0, 6) * (1 / 6)],
    HardSigmoid(x, SIXTH, 0.5),
    when=same_type(x),
    tags=ROUNDING,
    dtypes=NARROW,
    keeps_gradients=False,
)
merge(
    "clipped-line",
    Clip(x * k + offset, 0, 1),
    lambda x, k, offset: HardSigmoid(x, k.bounds.low, offset.bounds.low),
    "HardSigmoid(x, k, offset)",
    when=[same_type(x), lambda k, offset: k.bounds.finite and offset.bounds.finite],
    tags=ROUNDING,
    dtypes=[FLOAT32],
    keeps_gradients=False,
)
simplify("softplus", Log(Exp(x) + 1), Softplus(x), when=same_type(x), tags=ROUNDING | FINITE, dtypes=WIDE)
simplify(
    "softmax",
    Exp(x) / ReduceSum(Exp(x), axes, True),
    lambda x, axes: Softmax(x, *axes),
    "Softmax(x)",
    when=lambda axes: len(axes) == 1,
    tags=ROUNDING | FINITE,  # where all exponentials vanish, the quotient is NaN
    dtypes=WIDE,
    bounded=[x],  # beside an infinite score, the quotient is 0 and a Softmax is NaN
)
simplify(
    "stable-softmax",
    Exp(x - ReduceMax(x, axes, True)) / ReduceSum(Exp(x - ReduceMax(x, axes, True)), axes, True),
    lambda x, axes: Softmax(x, *axes),
    "Softmax(x)",
    when=lambda axes: len(axes) == 1,
    tags=ROUNDING,
    dtypes=WIDE,
)
simplify("log-softmax", Log(Softmax(x, axis)), LogSoftmax(x, axis), tags=ROUNDING | FINITE, dtypes=WIDE)
simplify(
    "hard-swish",
    [x * HardSigmoid(x, SIXTH, 0.5), x * Clip(x + 3, 0, 6) / 6, x * Clip(x + 3, 0, 6) * (1 / 6)],
    HardSwish(x),
    when=same_type(x),
    tags=ROUNDING,
    dtypes=NARROW,
    keeps_gradients=False,
)
simplify(
    "rms-norm",
    [normalized * y, x * y / root_mean_square, x * (y / root_mean_square)],
    rms_norm,
    "RMSNorm(x, y)",
    when=[same_type(x), are_last],
    tags=ROUNDING,
    dtypes=FLOATS,
)
# Late, so that it meets only those that really have no scale.
merge(
    "rms-norm-unscaled",
    normalized,
    lambda x, axes, k: rms_norm(x, filled(x, 1, x.shape[axes[0] :]), axes, k),
    "RMSNorm(x, ones)",
    when=[same_type(x), are_last],
    tags=ROUNDING,
    dtypes=FLOATS,
)
simplify(
    "layer-norm",
    RMSNorm(centred, a, count, epsilon) + b,
    lambda x, a, b, count, epsilon: LayerNorm(x, a, parameter(b, count), count, epsilon),
    "LayerNorm(x, a, b)",
    when=[same_type(x), are_last, lambda axes, count: len(axes) == count],
    tags=ROUNDING,
)
simplify(
    "distributed-layer-norm",
    x * factor + (b - ReduceMean(x, axes, True) * factor),
    lambda x, a, b, axes, k: LayerNorm(x, *(parameter(u, len(axes)) for u in (a, b)), len(axes), float(k.array.item())),
    "LayerNorm(x, a, b)",
    when=[same_type(x), are_last],
    tags=ROUNDING,
    dtypes=WIDE,
)
merge(
    "layer-norm-unshifted",
    RMSNorm(centred, a, count, epsilon),
    lambda x, a, count, epsilon: LayerNorm(x, a, filled(a, 0), count, epsilon),
    "LayerNorm(x, a, zeros)",
    when=[are_last, lambda axes, count: len(axes) == count],
    tags=ROUNDING,
)
