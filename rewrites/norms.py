"""Normalizations: scales and shifts go into their parameters, or on into the next weight."""

from functools import partial

from eqsat.graph import Mismatch
from eqsat.graph.constants import SMALL
from eqsat.ops import BatchNorm, LayerNorm, ReduceMean, Reshape, RMSNorm, Sqrt, Term
from eqsat.ops.statistics import InstanceNorm
from eqsat.rules import CONSTANT, ROUNDING, variable, variables
from eqsat.rules.guards import along, parameter
from eqsat.rules.patterns import Call, calls
from eqsat.rules.ranges import WIDE, is_bias, is_finite, is_moderate

from .common import axes, c, d, k, s, v, w, x
from .families import COMPOSITES, CONVOLUTIONS, LAYOUT
from .products import feeds_weight, scaled_rows

epsilon = variable("epsilon")
mean, variance = variables("mean variance", CONSTANT)
normalized = x / Sqrt(ReduceMean(x**2, axes, True) + k)
norms = calls("h", {2: (RMSNorm,), 3: (LayerNorm, InstanceNorm)})


def as_parameter(c: Term, h: Call) -> Term:
    """A constant that is broadcast to the result, in the shape of the parameters. The type refuses a misfit."""
    x, *parameters = h.operands
    if (x + c).shape != x.shape or not all(each.facts.value for each in parameters):
        raise Mismatch("the constant widens the result, or a parameter is not constant")
    return along(c, x, 1) if h.head.op is InstanceNorm else parameter(c, h.head.attrs[0])


def scaled(h: Call, c: Term) -> Term:
    return h.head(h.operands[0], *(each * as_parameter(c, h) for each in h.operands[1:]))


def shifted(h: Call, c: Term) -> Term:
    return h.head(*h.operands[:2], h.operands[2] + as_parameter(c, h))


def scale_into_weight(x: Term, axes: tuple[int, ...], k: Term, c: Term, w: Term) -> Term:
    return scaled_rows(x / Sqrt(ReduceMean(x**2, axes, True) + k), c, w)


def is_narrow(root: Term, x: Term, w: Term) -> bool:
    """Before a wider product, a fused normalization is worth more than the nodes that could go."""
    return w.value.size <= 16 * SMALL and root.rank == x.rank


CONVOLUTIONS.explore(
    "expand-batch-norm",
    BatchNorm(x, c, d, mean, variance, epsilon),
    lambda x, c, d, mean, variance, epsilon: BatchNorm.expanded([x, c, d, mean, variance], (epsilon,)),
    "x * a scale + a shift",
    tags=ROUNDING,
)
COMPOSITES.explore(
    "scale-into-norm", [h * c for h in norms], scaled, "h(x, its parameters * c)", when=is_finite, tags=ROUNDING
)
COMPOSITES.explore(
    "shift-into-norm", norms[1] + c, shifted, "h(x, its scale, its shift + c)", when=is_bias, tags=ROUNDING
)
LAYOUT.simplify(
    "instance-norm-of-reshaped",
    InstanceNorm(Reshape(x, s), w, v, epsilon),
    Reshape(InstanceNorm(x, w, v, epsilon), s),
    when=lambda x, s: x.rank > 2 and x.shape[:2] == s[:2],
)
# These compete with the rules that form a normalization, which would hide the scale and the shift from the product.
into_weight = partial(COMPOSITES.simplify, when=[is_narrow, feeds_weight], tags=ROUNDING, dtypes=WIDE)
into_weight("norm-scale-into-weight", (normalized * c) @ w, scale_into_weight, "x normalized @ (w * c as a column)")
into_weight(
    "norm-shift-into-weight",
    (normalized * c + v) @ w,
    lambda x, axes, k, c, v, w: scale_into_weight(x, axes, k, c, w) + v @ w,
    "x normalized @ (w * c as a column) + v @ w",
    when=[is_narrow, feeds_weight, lambda v, w: v.shape == w.shape[:1] and is_moderate(v)],
)
