"""What ATen's products, convolutions, normalizations and attention mean. See meanings.py for the form."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from eqsat import ops
from eqsat.formats.torch.meanings import Call, expanded, means, number, own, promoted, repeated, swapped
from eqsat.graph import Dim, Mismatch, Shape, dims
from eqsat.graph.constants import literal
from eqsat.graph.types import BOOL, FLOAT16, FLOAT32, FLOATS, HALVES, finfo
from eqsat.ops import Interpolation, Op, Sliding, Term
from eqsat.ops.einsum import einsum
from eqsat.ops.facts import concrete

means("matmul mm bmm mv dot")(lambda n, a, b: a @ b)
means("einsum")(lambda n, equation, operands, _: own(einsum(equation, n.cast(*operands))))


@means("linear")
def _linear(n: Call, x: Term, weight: Term, bias: Term | None) -> Term:
    product = x @ (swapped(weight, 0, 1) if weight.rank == 2 else weight)
    return product if bias is None else product + bias


@means("addmm baddbmm")
def _add_product(n: Call, addend: Term, a: Term, b: Term, beta: Any, alpha: Any) -> Term | None:
    if n.dtype == FLOAT16 and (alpha != 1 or beta not in (0, 1)):
        return None  # the kernel scales before it rounds, and so before it could overflow
    if a.rank == 2 and beta == alpha == 1:
        return ops.Gemm([a, b, addend], False, False)
    product = a @ b if alpha == 1 else (a @ b) * number(alpha, n.dtype)
    return product if beta == 0 else product + (addend if beta == 1 else addend * number(beta, n.dtype))


# Convolutions and pools.


def _each(given: int | Sequence[Dim], count: int) -> tuple[int, ...]:
    """One number may stand for all the spatial axes."""
    numbers = (given,) if isinstance(given, int) else concrete(tuple(given))
    return numbers * count if len(numbers) == 1 else numbers


def _sliding(kernel: Shape, stride: Any, padding: Any, dilation: Any) -> Sliding:
    count = len(kernel)
    dilations = _each(dilation, count)
    if isinstance(padding, str):
        totals = [step * (size - 1) * (padding == "same") for size, step in zip(concrete(kernel), dilations)]
        return Sliding(_each(stride, count), dilations, tuple((total // 2, total - total // 2) for total in totals))
    return Sliding(_each(stride, count), dilations, tuple((pad, pad) for pad in _each(padding, count)))


@means("convolution")
def _convolution(
    n: Call, x: Term, w: Term, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, *rest: Any
) -> Term:
    extra, groups = rest
    attrs = (_sliding(w.shape[2:], stride, padding, dilation), groups, *[_each(extra, w.rank - 2)] * transposed)
    if bias is None:
        return (ops.ConvTranspose if transposed else ops.Conv)(x, w, *attrs)
    return (ops.BiasedConvTranspose if transposed else ops.BiasedConv)(x, w, bias, *attrs)


means("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")(
    lambda n, x, w, bias, stride, padding, dilation, groups: _convolution(
        n, x, w, bias, stride, padding, dilation, False, 0, groups
    )
)
means("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")(
    lambda n, x, w, bias, stride, padding, extra, groups, dilation: _convolution(
        n, x, w, bias, stride, padding, dilation, True, extra, groups
    )
)


def _pool(op: Op, count: int, x: Term, kernel: Any, stride: Any, padding: Any, dilation: Any, *rest: Any) -> Term:
    rounds_up, *attrs = rest
    kernel = _each(kernel, count)
    sliding = _sliding(kernel, stride or kernel, padding, dilation)
    rooms = sliding.rooms(x.shape[2:], kernel)
    if rounds_up and any(dims.exact_quotient(room, step) is None for room, step in zip(rooms, sliding.strides)):
        raise Mismatch("ceil_mode is not modelled")
    return op(x, kernel, sliding, *attrs)


def _max_pool(count: int, n: Call, x: Term, *args: Any) -> Term:
    return _pool(ops.MaxPool, count, x, *args)


def _average_pool(count: int, n: Call, x: Term, kernel: Any, stride: Any, padding: Any, *rest: Any) -> Term | None:
    rounds_up, count_pads, *divisor = rest
    if any(divisor) or x.dtype not in FLOATS:
        return None
    return _pool(ops.AveragePool, count, x, kernel, stride, padding, 1, rounds_up, count_pads)


def _adaptive_pool(count: int, n: Call, x: Term, size: Any) -> Term | None:
    """Modelled where the windows are all of one size."""
    counts = _each(size, count)
    if set(counts) == {1}:
        return ops.ReduceMean(x, tuple(range(x.rank - count, x.rank)), True)
    lengths = concrete(x.shape[2:])
    if len(lengths) != count or not all(counts) or any(length % parts for length, parts in zip(lengths, counts)):
        return None
    kernel = tuple(length // parts for length, parts in zip(lengths, counts))
    return _pool(ops.AveragePool, count, x, kernel, kernel, 0, 1, False, True)


for _count in (1, 2, 3):
    means(f"max_pool{_count}d max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    means(f"avg_pool{_count}d")(partial(_average_pool, _count))
    means(f"adaptive_avg_pool{_count}d _adaptive_avg_pool{_count}d")(partial(_adaptive_pool, _count))


# Interpolation.

# By method, then by the number of spatial axes.
UPSAMPLERS = {
    "nearest": {1: "upsample_nearest1d", 2: "upsample_nearest2d", 3: "upsample_nearest3d"},
    "linear": {1: "upsample_linear1d", 2: "upsample_bilinear2d", 3: "upsample_trilinear3d"},
    "cubic": {2: "upsample_bicubic2d"},
}
NEAREST = Interpolation("nearest", "asymmetric", "floor")


def _upsample(mode: str, n: Call, x: Term, size: Any, *rest: Any) -> Term | None:
    """Modelled where each scale is the exact ratio of the two lengths. PyTorch places its samples by the scale."""
    *corners, scales = rest
    if x.dtype not in FLOATS:
        return None
    if size is None:
        ratios = [Fraction(scale) for scale in scales]
        size = [dims.exact_quotient(old * r.numerator, r.denominator) for old, r in zip(x.shape[2:], ratios)]
        if None in size:
            return None
    lengths = (None, None, *(None if new == old else new for old, new in zip(x.shape[2:], size)))
    if mode == "nearest" and not is_whole_ratio(x.shape[2:], size):
        return None
    method = NEAREST if mode == "nearest" else Interpolation(mode, "align_corners" if any(corners) else "half_pixel")
    return ops.Identity(x) if tuple(size) == x.shape[2:] else ops.Resize(x, lengths, method)


def is_whole_ratio(old: Sequence[Dim], new: Sequence[Dim]) -> bool:
    """Otherwise the nearest item depends on how float32 rounds."""
    return all(isinstance(dims.exact_quotient(a, b) or dims.exact_quotient(b, a), int) for a, b in zip(old, new))


for _mode, _names in UPSAMPLERS.items():
    means(" ".join(f"{name}.vec" for name in _names.values()))(partial(_upsample, _mode))


# Normalizations.


def _or_fill(given: Term | None, value: int, n: Call, shape: Sequence[Dim]) -> Term:
    return ops.Fill(literal(value, n.dtype), tuple(shape)) if given is None else given


@means("layer_norm native_layer_norm")
def _layer_norm(n: Call, x: Term, shape: Sequence[Dim], scale: Any, shift: Any, epsilon: float, *_: Any) -> Term:
    return ops.LayerNorm(x, _or_fill(scale, 1, n, shape), _or_fill(shift, 0, n, shape), len(shape), epsilon)


@means("rms_norm")
def _rms_norm(n: Call, x: Term, shape: Sequence[Dim], scale: Any, epsilon: float | None) -> Term:
    usual = float(finfo(FLOAT32 if x.dtype in HALVES else x.dtype).eps)
    return ops.RMSNorm(x, _or_fill(scale, 1, n, shape), len(shape), usual if epsilon is None else epsilon)


@means("_native_batch_norm_legit_no_training")
def _stored_norm(
    n: Call, x: Term, scale: Any, shift: Any, mean: Term, variance: Term, _: float, epsilon: float
) -> Term:
    scale, shift = _or_fill(scale, 1, n, mean.shape), _or_fill(shift, 0, n, mean.shape)
    return ops.BatchNorm(x, scale, shift, mean, variance, epsilon)


means("batch_norm")(
    lambda n, x, scale, shift, mean, variance, training, momentum, epsilon, _: (
        None if training else _stored_norm(n, x, scale, shift, mean, variance, momentum, epsilon)
    )
)


# Attention.


@means("scaled_dot_product_attention")
def _attention(n: Call, query: Term, key: Term, value: Term, mask: Term | None, *options: Any) -> Term | None:
    """Spelled out, so that the laws for products see it. The kernel's scores are float32, and may not fit float16."""
    dropout, is_causal, scale, is_grouped = options
    if dropout or (is_causal and mask is not None):
        return None
    dtype = FLOAT32 if n.dtype == FLOAT16 else n.dtype
    query, key, value = (promoted(x, dtype) for x in (query, key, value))
    if is_grouped:
        key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
    scale = 1 / math.sqrt(max(concrete(query.shape[-1:])[0], 1)) if scale is None else scale
    scores = query @ swapped(key, -2, -1)
    scores = scores if scale == 1 else scores * number(scale, dtype)
    if is_causal:
        weights = ops.MaskedSoftmax(scores, ops.Causal(*scores.shape[-2:]))
    elif mask is not None:
        mask = expanded(mask, (*mask.shape[:-1], scores.shape[-1]))
        weights = ops.MaskedSoftmax(scores, mask if mask.dtype == BOOL else promoted(mask, dtype))
    else:
        weights = ops.Softmax(scores, scores.rank - 1)
    return weights @ value if dtype == n.dtype else ops.Cast(weights @ value, n.dtype)


def _for_each_head(x: Term, heads: Dim) -> Term:
    return x if x.shape[-3] == heads else repeated(x, dims.floordiv(heads, x.shape[-3]), x.rank - 3)
