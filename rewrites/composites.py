"""Activations and normalizations, recognised in their usual spellings."""

import math

from eqsat.graph.types import FLOATS
from eqsat.ops import (
    Clip,
    Erf,
    Gelu,
    HardSigmoid,
    HardSwish,
    LayerNorm,
    ReduceMean,
    RMSNorm,
    Sigmoid,
    Sqrt,
    Swish,
    Tanh,
    TanhGelu,
    Term,
)
from eqsat.ops.composites import GELU_CUBE, GELU_SLOPE, SIXTH
from eqsat.rules import ROUNDING, filled, rule, same_type, variable

from .common import EXPLORE, MERGE, a, b, c, is_finite, k, reshaped, v, w, x, y
from .layout import count, epsilon

axes = variable("axes")


def halved(gates: list[Term]) -> list[Term]:
    """`x * gate / 2`, in each order."""
    return [form for gate in gates for form in (x * gate * 0.5, x * 0.5 * gate, x * (gate * 0.5))]


def are_last(x: Term, axes: tuple[int, ...]) -> bool:
    return axes == tuple(range(x.rank - len(axes), x.rank))


def parameter(y: Term, count: int) -> Term:
    """`y` without leading axes of size 1. The type of a normalization refuses any other shape."""
    return reshaped(y, y.shape[-count:]) if set(y.shape[:-count]) == {1} else y


def rms_norm(x: Term, y: Term, axes: tuple[int, ...], k: Term) -> Term:
    return RMSNorm(x, parameter(y, len(axes)), len(axes), float(k.array.item()))


normalized = x / Sqrt(ReduceMean(x**2, axes, True) + k)
centred = x - ReduceMean(x, axes, True)
cubic = (x + x**3 * GELU_CUBE) * GELU_SLOPE
nested = x * GELU_SLOPE * (x * GELU_CUBE * x + 1)

RULES = [
    rule(
        "gelu",
        halved([Erf(x / math.sqrt(2)) + 1, Erf(x * math.sqrt(0.5)) + 1]),
        Gelu(x),
        when=same_type(x),
        tags=ROUNDING,
        dtypes=FLOATS,
    ),
    rule(
        "tanh-gelu",
        halved([Tanh(cubic) + 1, Tanh(nested) + 1]),
        TanhGelu(x),
        when=same_type(x),
        tags=ROUNDING,
        dtypes=FLOATS,
    ),
    rule("swish", x * Sigmoid(x), Swish(x)),
    rule(
        "hard-sigmoid",
        [Clip(x + 3, 0, 6) / 6, Clip(x + 3, 0, 6) * (1 / 6)],
        HardSigmoid(x, SIXTH, 0.5),
        when=same_type(x),
        tags=ROUNDING,
        dtypes=FLOATS,
    ),
    rule(
        "hard-swish",
        [x * HardSigmoid(x, SIXTH, 0.5), x * Clip(x + 3, 0, 6) / 6, x * Clip(x + 3, 0, 6) * (1 / 6)],
        HardSwish(x),
        when=same_type(x),
        tags=ROUNDING,
        dtypes=FLOATS,
    ),
    rule(
        "rms-norm",
        [normalized * y, x * y / Sqrt(ReduceMean(x**2, axes, True) + k)],
        rms_norm,
        when=[same_type(x), are_last],
        tags=ROUNDING,
        dtypes=FLOATS,
        says="RMSNorm(x, y)",
    ),
    # Late, so that it meets only those that really have no scale.
    rule(
        "rms-norm-unscaled",
        normalized,
        lambda x, axes, k: rms_norm(x, filled(x, 1, x.shape[axes[0] :]), axes, k),
        when=[same_type(x), are_last],
        tags=ROUNDING,
        dtypes=FLOATS,
        stage=MERGE,
        says="RMSNorm(x, ones)",
    ),
    rule(
        "layer-norm",
        RMSNorm(centred, a, count, epsilon) + b,
        lambda x, a, b, count, epsilon: LayerNorm(x, a, parameter(b, count), count, epsilon),
        when=[same_type(x), are_last, lambda axes, count: len(axes) == count],
        tags=ROUNDING,
        says="LayerNorm(x, a, b)",
    ),
    rule(
        "layer-norm-unshifted",
        RMSNorm(centred, a, count, epsilon),
        lambda x, a, count, epsilon: LayerNorm(x, a, filled(a, 0), count, epsilon),
        when=[are_last, lambda axes, count: len(axes) == count],
        tags=ROUNDING,
        stage=MERGE,
        says="LayerNorm(x, a, zeros)",
    ),
    rule(
        "scale-into-rms-norm",
        RMSNorm(x, w, count, epsilon) * c,
        lambda x, w, c, count, epsilon: RMSNorm(x, w * parameter(c, count), count, epsilon),
        when=[same_type(x), is_finite],
        tags=ROUNDING,
        stage=EXPLORE,
        says="RMSNorm(x, w * c)",
    ),
    rule(
        "scale-into-layer-norm",
        LayerNorm(x, w, v, count, epsilon) * c,
        lambda x, w, v, c, count, epsilon: LayerNorm(x, *(u * parameter(c, count) for u in (w, v)), count, epsilon),
        when=[same_type(x), is_finite],
        tags=ROUNDING,
        stage=EXPLORE,
        says="LayerNorm(x, w * c, v * c)",
    ),
    rule(
        "shift-into-layer-norm",
        LayerNorm(x, a, v, count, epsilon) + c,
        lambda x, a, v, c, count, epsilon: LayerNorm(x, a, v + parameter(c, count), count, epsilon),
        when=same_type(x),
        tags=ROUNDING,
        stage=EXPLORE,
        says="LayerNorm(x, a, v + c)",
    ),
]
