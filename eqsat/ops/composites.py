"""Operators that are short for a term of simpler ones.

Each expansion is the spelling that ONNX Runtime fuses again, and is what we write where the target lacks the operator.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph.dims import Shape
from eqsat.graph.types import Array, Mismatch, TensorType, replaced, same_size
from eqsat.ops.axes import Axes, beyond_batch, capitals
from eqsat.ops.elementwise import TRANSCENDENTAL, Erf, HardSigmoid, Sigmoid, Sqrt, Tanh, common_dtype, unary
from eqsat.ops.facts import Facts, Trait, concrete, of_type
from eqsat.ops.interpreter import evaluate
from eqsat.ops.layout import END, WHOLE, Concat, Gather, Reshape, Slice, Transpose
from eqsat.ops.op import Op, Term, const, ref
from eqsat.ops.products import DENSE, Gemm, per_channel
from eqsat.ops.reductions import ReduceMean, Softmax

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


def _activation(name: str, expansion: Callable[[Term], Term], flops: float) -> Op:
    return unary(name, _kernel(expansion), flops=flops, traits=Trait.FUSED, expansion=expansion)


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


Gelu = _activation("Gelu", lambda x: x * (Erf(x / math.sqrt(2)) + 1) * 0.5, TRANSCENDENTAL + 2)
TanhGelu = _activation("TanhGelu", lambda x: x * 0.5 * (Tanh((x + x**3 * GELU_CUBE) * GELU_SLOPE) + 1), 12)
Swish = _activation("Swish", lambda x: x * Sigmoid(x), TRANSCENDENTAL + 1)
HardSwish = _activation("HardSwish", lambda x: x * HardSigmoid(x, SIXTH, 0.5), 3)

# A product whose right operand is read with its last two axes swapped.
TransposedMatMul = composite(
    "TransposedMatMul",
    2,
    (),
    lambda a, b: of_type(_transposed_product(ref(0, a), ref(1, b)).facts.type),
    _transposed_product,
    traits=Trait.FUSED | Trait.CONTRACTS,
    flops=lambda a, b: a[-1] / DENSE,
)
# As Gemm, with a factor on the product.
ScaledGemm = composite(
    "ScaledGemm",
    None,
    ("flip_a", "flip_b", "alpha"),
    lambda operands, flip_a, flip_b, alpha: Gemm.type(operands, flip_a, flip_b),
    _scaled_gemm,
    traits=Trait.CONTRACTS,
    flops=lambda shapes, flip_a, flip_b, alpha: shapes[0][not flip_a] / DENSE,
)
# Both normalize over the last `count` axes.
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
)
# Query, key, value and optionally a mask to add. With `heads` (the query's, the key's) all have their heads packed.
Attention = composite(
    "Attention", None, ("scale", "heads"), _attention_type, _attention, traits=Trait.CONTRACTS, flops=attention_flops
)
# Turns the two halves of each head by the angles in `cos` and `sin`. With `heads` above 0, they are packed.
Rotary = composite("Rotary", 3, ("heads",), lambda x, *rest: Facts(x.dtype, x.dims), _rotary, flops=lambda *_: 3)
