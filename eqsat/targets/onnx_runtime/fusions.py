"""The composites that ONNX Runtime runs as one kernel, also where a graph has them in pieces."""

import math
from collections.abc import Mapping, Sequence

from eqsat import ops
from eqsat.ops import Erf, Op, ReduceMean, Sqrt, Term
from eqsat.rules import SCALAR, Rule, rule, same_type, variable, variables
from eqsat.targets.common.composites import are_last
from eqsat.targets.onnx_runtime.rules import flip_batched

x, a, b, axes = variables("x a b axes")
k = variable("k", SCALAR)
_centred = x - ReduceMean(x, axes, True)


def _scaled(x: Term) -> Term:
    return x / Sqrt(ReduceMean(x**2, axes, True) + k) * a


def _activation(op: Op, *others: Term) -> Rule:
    return rule(op.name, [op.expanded([x], ()), *others], op(x), when=same_type(x))


def _norm(op: Op, pattern: Term) -> Rule:
    """The shift costs next to nothing, so the scale stands in for it."""
    return rule(
        op.name,
        pattern,
        lambda x, a, axes: op(x, *[a] * ((op.arity or 0) - 1), len(axes), 0),
        when=[same_type(x), are_last],
    )


_step = Erf(x / math.sqrt(2)) + 1
# Of two that overlap, the larger comes first.
FUSIONS: Mapping[Op, Sequence[Rule]] = {
    Erf: [_activation(ops.Gelu, x * 0.5 * _step)],
    ops.Tanh: [_activation(ops.TanhGelu)],
    ops.Sigmoid: [_activation(ops.Swish)],
    ops.HardSigmoid: [_activation(ops.HardSwish)],
    Sqrt: [
        _norm(ops.LayerNorm, _scaled(_centred) + b),
        _norm(ops.LayerNorm, _scaled(_centred)),
        _norm(ops.RMSNorm, _scaled(x)),
    ],
    ops.Transpose: [flip_batched],
}
