"""Attention as PyTorch has it: a mask may hold truth values or -inf, and a query that may see no key gives zeros."""

import math

import numpy as np

from eqsat.graph.dims import Dim
from eqsat.graph.types import BOOL, FLOAT32, INT64, Mismatch, broadcast_shapes, finfo
from eqsat.ops.axes import Axes
from eqsat.ops.bounds import Bounds
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.composites import Attention, attention_flops, composite, draw_attention, with_shared_heads
from eqsat.ops.draws import Place
from eqsat.ops.elementwise import SLACK, TRANSCENDENTAL, Cast, Equal, Where
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.layout import Reshape, Transpose
from eqsat.ops.leaves import Range
from eqsat.ops.op import Op, Term
from eqsat.ops.reductions import ReduceSum, Softmax


def up_to(rows: Term, columns: Term) -> Term:
    """The causal mask of the queries and the keys at these positions."""
    return columns <= Reshape(rows, (*rows.shape, 1))


def positions(count: Dim) -> Term:
    return Range(0, count, 1, INT64)


def sees_a_key(allowed: Term) -> Term:
    return ReduceSum(Cast(allowed, FLOAT32), (allowed.rank - 1,), True) > 0


def _masked_type(x: Facts, mask: Facts) -> Facts:
    if not x.dims or x.dims[-1:] != mask.dims[-1:]:
        raise Mismatch(f"a mask of {mask.type} does not have an item for each score of {x.type}")
    return Facts(x.dtype if mask.dtype == BOOL else common_dtype(x, mask), broadcast_shapes(x.dims, mask.dims))


def _masked_softmax(x: Term, mask: Term) -> Term:
    """No softmax is of -inf alone. That would be NaN, and so would its gradient."""
    last = max(x.rank, mask.rank) - 1
    if mask.dtype == BOOL:
        return Where(mask, Softmax(Where(mask, x, finfo(x.dtype).min), last), 0)
    if mask.bounds.low > -math.inf:
        return Softmax(x + mask, last)
    sees = sees_a_key(~Equal(mask, -math.inf))
    return Where(sees, Softmax(x + Where(sees, mask, 0), last), 0)


def _attention(operands: list[Term], scale: float, causal: bool) -> Term:
    q, k, v, *mask = operands
    k, v = with_shared_heads(q, k, v)
    scores = (q * scale) @ Transpose(k, (0, 1, 3, 2))
    mask = [Causal(*scores.shape[2:])] if causal else mask
    return (MaskedSoftmax(scores, *mask) if mask else Softmax(scores, 3)) @ v


def _draw_fused_attention(p: Place) -> None:
    draw_attention(p)
    p.attr("causal", p.count == 3 and p.draw.chance(0.5))


def _draw_masked_softmax(p: Place) -> None:
    x = p.operand(0, p.shape)
    p.operand(
        1,
        (*p.draw.narrowed(x.shape[:-1]), x.shape[-1]) if p.draw.chance(0.5) else x.shape,
        p.draw.pick((BOOL, x.dtype)),
    )


def _draw_causal(p: Place) -> None:
    p.attr("rows", p.shape[-2])
    p.attr("columns", p.shape[-1])


# It is never folded, so that it can be told from other masks at any size.
Causal = Op(
    "Causal",
    0,
    ("rows", "columns"),
    lambda rows, columns: Facts(BOOL, (rows, columns)),
    lambda rows, columns: np.tri(rows, columns, dtype=BOOL),
    Trait.FUSED,
    expansion=lambda rows, columns: up_to(positions(rows), positions(columns)),
    folds=lambda *_: False,
    doc=": A matrix that is true on its diagonal and below.",
    draw=_draw_causal,
)
MaskedSoftmax = composite(
    "MaskedSoftmax",
    2,
    (),
    _masked_type,
    _masked_softmax,
    traits=Trait.FUSED | Trait.TAKES_SCORES,
    bounds=lambda x, mask: Bounds(0, SLACK, not x.bounds.finite or mask.bounds.nan or mask.bounds.high == math.inf),
    axes=Axes("...K,...K->...K"),
    flops=lambda *_: TRANSCENDENTAL + 2,
    doc="x, mask: The Softmax of `x + mask` along the last axis. False counts as -inf, and a row of -inf gives zeros.",
    mask=1,
    draw=_draw_masked_softmax,
)
FusedAttention = composite(
    "FusedAttention",
    None,
    ("scale", "causal"),
    lambda operands, scale, causal: Attention.type(operands[:3], scale, None),
    _attention,
    traits=Trait.CONTRACTS,
    flops=lambda shapes, scale, causal: attention_flops(shapes, scale, None),
    doc="[q, k, v] or [q, k, v, mask]: As Attention, with a MaskedSoftmax. If it is `causal`, the mask is Causal.",
    mask=3,
    counts=(3, 4),
    draw=_draw_fused_attention,
)
