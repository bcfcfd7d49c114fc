"""Operators that are short for a term of simpler ones.

Each expansion is the spelling that ONNX Runtime fuses again, and is what we write where the target lacks the operator.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.dims import Shape
from eqsat.graph.types import Array, Mismatch, TensorType, replaced, same_size
from eqsat.ops.attributes import ANYTHING, NEVER_NEGATIVE, real
from eqsat.ops.axes import Axes, beyond_batch, capitals
from eqsat.ops.bounds import Bounds
from eqsat.ops.broadcasting import common_dtype, unary
from eqsat.ops.draws import EPSILONS, Place
from eqsat.ops.elementwise import TRANSCENDENTAL, Erf, HardSigmoid, Sigmoid, Sqrt, Tanh
from eqsat.ops.facts import Facts, Trait, concrete, of_type
from eqsat.ops.interpreter import evaluate
from eqsat.ops.layout import Concat, Gather, Reshape, Slice, Transpose
from eqsat.ops.op import Op, Term, const, ref
from eqsat.ops.products import DENSE, Gemm, draw_gemm, per_channel
from eqsat.ops.reductions import ReduceMean, Softmax
from eqsat.ops.windows import END, WHOLE

GELU_CUBE, GELU_SLOPE = 0.044715, math.sqrt(2 / math.pi)
SIXTH = float(np.float32(1 / 6))  # as an attribute holds it


def _kernel(expansion: Callable[..., Term]) -> Callable[..., Array]:
    """A kernel that runs the expansion."""

    def kernel(*args: Any) -> Array:
        variadic = isinstance(args[0], list)
        arrays = args[0] if variadic else [arg for arg in args if isinstance(arg, np.ndarray)]
        refs = [ref(i, of_type(TensorType(array.dtype, array.shape))) for i, array in enumerate(arrays)]
        term = expansion(refs, *args[1:]) if variadic else expansion(*refs, *args[len(refs) :])
        return np.asarray(evaluate(term, dict(enumerate(arrays)), {}))

    return kernel


def _activation(name: str, expansion: Callable[[Term], Term], flops: float, doc: str) -> Op:
    return unary(name, _kernel(expansion), flops=flops, traits=Trait.FUSED, expansion=expansion, doc=doc)


def composite(name: str, arity: int | None, attrs: tuple[str, ...], type: Any, expansion: Any, **more: Any) -> Op:
    return Op(name, arity, attrs, type, _kernel(expansion), expansion=expansion, **more)


def _norm_type(x: Facts, *rest: Any) -> Facts:
    *parameters, count, _ = rest
    if not 0 < count <= len(x.dims) or any(p.dims != x.dims[-count:] for p in parameters):
        raise Mismatch(f"a normalization's parameters must have the shape of the last {count} axes of {x.type}")
    return Facts(common_dtype(x, *parameters), x.shape)


def _norm_axes(x: Shape, *rest: Any) -> str:
    *parameters, count, _ = rest
    mixed = capitals(count)
    return ",".join([f"...{mixed}", *[mixed] * len(parameters)]) + f"->...{mixed}"


def _root_mean_square(x: Term, count: int, epsilon: float) -> Term:
    return Sqrt(ReduceMean(x**2, tuple(range(x.rank - count, x.rank)), True) + epsilon)


def _layer_norm(x: Term, scale: Term, shift: Term, count: int, epsilon: float) -> Term:
    centred = x - ReduceMean(x, tuple(range(x.rank - count, x.rank)), True)
    scaled = centred / _root_mean_square(centred, count, epsilon) * scale
    return scaled if shift.bounds.only == 0 else scaled + shift


def _batch_norm_type(x: Facts, *rest: Any) -> Facts:
    for parameter in rest[:-1]:
        if len(parameter.dims) != 1 or len(x.dims) < 2:
            raise Mismatch(f"batch normalization of {x.type} with {parameter.type}")
        same_size(x.dims[1], parameter.dims[0])
    return Facts(common_dtype(x, *rest[:-1]), x.shape)


def _batch_norm(x: Term, scale: Term, shift: Term, mean: Term, variance: Term, epsilon: float) -> Term:
    factor = scale / Sqrt(variance + epsilon)
    return x * per_channel(factor, x.rank) + per_channel(shift - mean * factor, x.rank)


def _transposed_product(a: Term, b: Term) -> Term:
    return a @ Transpose(b, (*range(b.rank - 2), b.rank - 1, b.rank - 2))


def _scaled_gemm(operands: list[Term], flip_a: bool, flip_b: bool, alpha: float) -> Term:
    a, b, *addend = operands
    return sum(addend, Gemm([a, b], flip_a, flip_b) * alpha)


def _attention_type(operands: list[Facts], scale: float, heads: tuple[int, int] | None) -> Facts:
    q, k, v = (facts.dims for facts in operands[:3])
    if not len(q) == len(k) == len(v) == (3 if heads else 4):
        raise Mismatch("attention takes a query, a key and a value of rank 4, or of rank 3 with their numbers of heads")
    width = concrete(v[-1:])[0] // heads[1] * heads[0] if heads else v[-1]
    return Facts(common_dtype(*operands), (*q[:-1], width))


def split_heads(x: Term, heads: int) -> Term:
    return Transpose(Reshape(x, (*x.shape[:2], heads, concrete(x.shape[2:])[0] // heads)), (0, 2, 1, 3))


def with_shared_heads(q: Term, k: Term, v: Term) -> tuple[Term, Term]:
    """The keys and the values, with a head for each of the query's."""
    if q.shape[1] == k.shape[1]:
        return k, v
    query_heads, key_heads = concrete((q.shape[1], k.shape[1]))
    shared = const(np.repeat(np.arange(key_heads), query_heads // key_heads))
    return Gather(k, shared, 1), Gather(v, shared, 1)


def _attention(operands: list[Term], scale: float, heads: tuple[int, int] | None) -> Term:
    q, k, v, *mask = operands
    if heads:
        q, k, v = split_heads(q, heads[0]), split_heads(k, heads[1]), split_heads(v, heads[1])
    k, v = with_shared_heads(q, k, v)
    scores = (q * scale) @ Transpose(k, (0, 1, 3, 2))  # in front, where it keeps float16 scores in range
    mixed = Softmax(scores + mask[0] if mask else scores, 3) @ v
    if not heads:
        return mixed
    return Reshape(Transpose(mixed, (0, 2, 1, 3)), (q.shape[0], q.shape[2], q.shape[1] * v.shape[3]))


def attention_flops(shapes: list[tuple[int, ...]], scale: float, heads: tuple[int, int] | None) -> float:
    width = shapes[2][-1] / (heads[1] if heads else 1)
    return shapes[1][-2] * (2 / DENSE + (TRANSCENDENTAL + 4) / max(width, 1))


def _rotary(x: Term, cos: Term, sin: Term, heads: int) -> Term:
    whole = split_heads(x, heads) if heads else x
    half = concrete(whole.shape[3:])[0] // 2
    a, b = (Slice(whole, replaced((WHOLE,) * 4, 3, part)) for part in ((0, half, 1), (half, END, 1)))
    cos, sin = (Reshape(table, (table.shape[0], 1, *table.shape[1:])) for table in (cos, sin))
    turned = Concat([a * cos - b * sin, b * cos + a * sin], 3)
    return Reshape(Transpose(turned, (0, 2, 1, 3)), x.shape) if heads else turned


def _draw_batch_norm(p: Place) -> None:
    channels = p.operand(0, p.shape).shape[1:2]
    for i in range(1, 5):
        p.operand(i, channels, bounds=Bounds(0.25, 4) if i == 4 else None)
    p.attr("epsilon", p.draw.pick(EPSILONS))


def _draw_norm(p: Place) -> None:
    x, count = p.operand(0, p.shape or (2,)), p.attr("count", p.draw.pick((1, 1, 1, 2)))
    for i in range(1, p.count):
        p.operand(i, x.shape[-count:])
    p.attr("epsilon", p.draw.pick(EPSILONS))


def _shape_by_head(p: Place) -> Shape:
    batch, heads, length, width = p.shape if len(p.shape) == 4 else p.draw.shape(4)
    return batch, heads if heads in (1, 2, 3, 4) else 2, length, width if width in (2, 4) else 2


def draw_attention(p: Place) -> None:
    batch, heads, length, width = p.operand(0, _shape_by_head(p)).shape
    fewer, keys = p.draw.pick((heads, heads, 1)), p.draw.pick((length, p.draw.size()))
    for i in (1, 2):
        if p.operand(i, (batch, fewer, keys, width)).shape != (batch, fewer, keys, width):
            raise Mismatch("the key or the value does not fit the query")
    if p.count > 3:
        p.operand(3, (p.draw.pick((1, batch)), p.draw.pick((1, heads)), length, keys))
    p.attr("scale", p.draw.pick((1.0, 0.5)))
    p.attr("heads", None)


def _draw_rotary(p: Place) -> None:
    batch, _, length, width = p.operand(0, _shape_by_head(p)).shape
    for i in (1, 2):
        p.operand(i, (batch, length, dims.floordiv(width, 2)))
    p.attr("heads", 0)


Gelu = _activation(
    "Gelu",
    lambda x: x * (Erf(x / math.sqrt(2)) + 1) * 0.5,
    TRANSCENDENTAL + 2,
    doc="x: `x * (Erf(x / sqrt(2)) + 1) / 2`.",
)
TanhGelu = _activation(
    "TanhGelu",
    lambda x: x * 0.5 * (Tanh((x + x**3 * GELU_CUBE) * GELU_SLOPE) + 1),
    12,
    doc="x: Gelu, approximated with Tanh.",
)
Swish = _activation("Swish", lambda x: x * Sigmoid(x), TRANSCENDENTAL + 1, doc="x: `x * Sigmoid(x)`.")
HardSwish = _activation(
    "HardSwish", lambda x: x * HardSigmoid(x, SIXTH, 0.5), 3, doc="x: `x * HardSigmoid(x, 1/6, 0.5)`."
)

TransposedMatMul = composite(
    "TransposedMatMul",
    2,
    (),
    lambda a, b: of_type(_transposed_product(ref(0, a), ref(1, b)).facts.type),
    _transposed_product,
    traits=Trait.FUSED | Trait.CONTRACTS,
    flops=lambda a, b: a[-1] / DENSE,
    doc="a, b: `a @ b`, with the last two axes of `b` swapped.",
)
ScaledGemm = composite(
    "ScaledGemm",
    None,
    ("flip_a", "flip_b", "alpha"),
    lambda operands, flip_a, flip_b, alpha: Gemm.type(operands, flip_a, flip_b),
    _scaled_gemm,
    traits=Trait.CONTRACTS,
    flops=lambda shapes, flip_a, flip_b, alpha: shapes[0][not flip_a] / DENSE,
    counts=(2, 3),
    draw=draw_gemm,
    doc="[a, b] or [a, b, c]: As Gemm, with the product multiplied by `alpha`.",
)
LayerNorm = composite(
    "LayerNorm",
    3,
    ("count", "epsilon"),
    _norm_type,
    _layer_norm,
    traits=Trait.FUSED | Trait.NORMALIZES,
    axes=Axes(_norm_axes),
    finite=lambda *args: args[-1] > 0,
    flops=lambda *_: 6,
    draw=_draw_norm,
    doc="x, scale, shift: `x` standardized over its last `count` axes, then scaled and shifted.",
)
RMSNorm = composite(
    "RMSNorm",
    2,
    ("count", "epsilon"),
    _norm_type,
    lambda x, scale, count, epsilon: x / _root_mean_square(x, count, epsilon) * scale,
    traits=Trait.FUSED | Trait.NORMALIZES,
    axes=Axes(_norm_axes),
    finite=lambda *args: args[-1] > 0,
    flops=lambda *_: 4,
    draw=_draw_norm,
    doc="x, scale: `x` divided by its root mean square over the last `count` axes, then scaled.",
)
BatchNorm = composite(
    "BatchNorm",
    5,
    ("epsilon",),
    _batch_norm_type,
    _batch_norm,
    finite=lambda *args: args[4].bounds.low + args[5] > 0,
    flops=lambda *_: 2,
    axes=Axes("nc...,c,c,c,c->nc...", affine=(0,), filled=beyond_batch),
    draw=_draw_batch_norm,
    doc="x, scale, shift, mean, variance: `(x - mean) / Sqrt(variance + epsilon) * scale + shift` by channel.",
)
# Query, key, value and optionally a mask to add. With `heads` (the query's, the key's) all have their heads packed.
Attention = composite(
    "Attention",
    None,
    ("scale", "heads"),
    _attention_type,
    _attention,
    traits=Trait.CONTRACTS,
    flops=attention_flops,
    mask=3,
    attributes={
        "scale": real(1),
        "heads": ANYTHING._replace(takes="the query's and the key's numbers of heads, or None", default=None),
    },
    counts=(3, 4),
    draw=draw_attention,
    doc="[q, k, v] or [q, k, v, mask]: `Softmax(q @ k' * scale + mask) @ v`, of [batch, heads, length, width].",
)
Rotary = composite(
    "Rotary",
    3,
    ("heads",),
    lambda x, *rest: Facts(x.dtype, x.dims),
    _rotary,
    flops=lambda *_: 3,
    attributes={"heads": NEVER_NEGATIVE},
    draw=_draw_rotary,
    doc="x, cos, sin: Turns the two halves of each head. With `heads` above 0, they are packed in the last axis.",
)
