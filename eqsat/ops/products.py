"""Matrix products, convolutions and pooling."""

import math
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.dims import Dim, Shape
from eqsat.graph.types import INT32, Array, DType, Mismatch, broadcast_shapes, replaced, same_size
from eqsat.ops.axes import Axes, beyond_batch, capitals
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.draws import Place, image_shape
from eqsat.ops.facts import Facts, Trait, concrete
from eqsat.ops.formulas import cast, mapped, reduce_to
from eqsat.ops.layout import Reshape, Transpose
from eqsat.ops.op import Op, Term
from eqsat.ops.reductions import pooling, pools_agree
from eqsat.ops.sliding import Ints, Sliding, draw_sliding, trailing
from eqsat.ops.windows import END, WHOLE, Window, window

# A product does this many multiply-adds in the time of one elementwise operation.
DENSE = 6


def _matmul_type(a: Facts, b: Facts) -> Facts:
    if not a.dims or not b.dims:
        raise Mismatch("a matrix product of a scalar")
    same_size(a.dims[-1], b.dims[-2 if len(b.dims) > 1 else 0])
    columns = b.dims[-1:] if len(b.dims) > 1 else ()
    return Facts(common_dtype(a, b), broadcast_shapes(a.dims[:-2], b.dims[:-2]) + a.dims[-2:-1] + columns)


def _integer_matmul_type(a: Facts, b: Facts, a_zero: Facts, b_zero: Facts) -> Facts:
    if not {common_dtype(a, a_zero).name, common_dtype(b, b_zero).name} <= {"int8", "uint8"}:
        raise Mismatch("an integer product takes 8-bit operands")
    if (
        len(a.dims) < 2
        or len(b.dims) != 2
        or a_zero.dims not in ((), (1,))
        or b_zero.dims not in ((), (1,), b.dims[1:])
    ):
        raise Mismatch("an integer product takes a matrix on the right, and a zero point for all or for each column")
    return _matmul_type(Facts(INT32, a.shape), Facts(INT32, b.shape))


def _gemm_type(operands: list[Facts], flip_a: bool, flip_b: bool) -> Facts:
    a, b, *addend = operands
    if len(a.dims) != 2 or len(b.dims) != 2 or any(len(c.dims) > 2 for c in addend):
        raise Mismatch("Gemm takes matrices")
    same_size(a.dims[not flip_a], b.dims[flip_b])
    return Facts(common_dtype(*operands), (a.dims[flip_a], b.dims[not flip_b]))


def _gemm(operands: list[Array], flip_a: bool, flip_b: bool) -> Any:
    a, b, *addend = operands
    return sum(addend, (a.T if flip_a else a) @ (b.T if flip_b else b))


def _gemm_expansion(operands: list[Term], flip_a: bool, flip_b: bool) -> Term:
    a, b, *addend = operands
    product = (Transpose(a, (1, 0)) if flip_a else a) @ (Transpose(b, (1, 0)) if flip_b else b)
    return product + addend[0] if addend else product


def _conv_type(x: Facts, w: Facts, sliding: Sliding, groups: int) -> Facts:
    if len(x.dims) < 3 or len(w.dims) != len(x.dims):
        raise Mismatch(f"a convolution of {x.type} with {w.type}")
    if dims.is_static((x.dims[1], w.dims[1])) and x.dims[1] != w.dims[1] * groups:
        raise Mismatch(f"a convolution of {x.type} with {w.type} and groups={groups}: the channels do not fit")
    same_size(x.dims[1], w.dims[1] * groups)
    return Facts(common_dtype(x, w), (x.dims[0], w.dims[0], *sliding.extent(x.dims[2:], concrete(w.dims[2:]))))


def _conv(x: Array, w: Array, sliding: Sliding, groups: int) -> Array:
    counts = concrete(sliding.extent(x.shape[2:], w.shape[2:]))
    grouped = w.reshape(groups, len(w) // groups, *w.shape[1:])
    total = sum(
        grouped[trailing(place)] @ window.reshape(len(x), groups, w.shape[1], math.prod(counts))
        for place, window in sliding.windows(x, w.shape[2:])
    )
    return np.reshape(total, (len(x), len(w), *counts))


def _conv_axes(x: Shape, w: Shape, sliding: Sliding, groups: int) -> str:
    """Along an axis where the kernel is one element that moves by one, each place is on its own."""
    moves = zip(capitals(len(x) - 2, "P"), w[2:], sliding.strides, sliding.pads)
    space = "".join(
        name.lower() if (size, stride, pads) == (1, 1, (0, 0)) else name for name, size, stride, pads in moves
    )
    kernel = capitals(len(x) - 2, "E")
    if 1 < groups == w[0] == x[1]:
        return f"bc{space},cB{kernel}->bc{space}"
    return f"bC{space},aC{kernel}->ba{space}" if groups == 1 else f"bC{space},AB{kernel}->bC{space}"


def subsampling(x: Shape, kernel: Shape, sliding: Sliding) -> tuple[Window, ...]:
    """The part of `x` that is read: along an axis where the kernel is one element, a stride skips the rest."""
    moves = zip(x[2:], kernel, sliding.strides, sliding.pads)
    skips = (
        window(0, END, step, n) if size == 1 and step > 1 and pads == (0, 0) else WHOLE for n, size, step, pads in moves
    )
    return (WHOLE, WHOLE, *skips)


def _spread(lengths: Shape, kernel: Ints, sliding: Sliding, extra: Ints) -> list[Dim]:
    axes = zip(lengths, kernel, sliding.strides, sliding.dilations, extra, strict=True)
    return [(n - 1) * stride + (k - 1) * dilation + 1 + more for n, k, stride, dilation, more in axes]


def _deconv_type(x: Facts, w: Facts, sliding: Sliding, groups: int, extra: Ints) -> Facts:
    if len(w.dims) != len(x.dims) or len(x.dims) != len(extra) + 2:
        raise Mismatch(f"a transposed convolution of {x.type} with {w.type}")
    same_size(x.dims[1], w.dims[0])
    full = _spread(x.dims[2:], concrete(w.dims[2:]), sliding, extra)
    return Facts(common_dtype(x, w), (x.dims[0], w.dims[1] * groups, *(n - sum(p) for n, p in zip(full, sliding.pads))))


def _deconv(x: Array, w: Array, sliding: Sliding, groups: int, extra: Ints) -> Array:
    full = concrete(tuple(_spread(x.shape[2:], w.shape[2:], sliding, extra)))
    if any(n < sum(pads) for n, pads in zip(full, sliding.pads)):
        raise Mismatch("more is cut off than there is")
    result = np.zeros((len(x), w.shape[1] * groups, *full), x.dtype)
    grouped = w.reshape(groups, len(w) // groups, *w.shape[1:]).swapaxes(1, 2)
    columns = x.reshape(len(x), groups, len(w) // groups, math.prod(x.shape[2:]))
    for place, index in sliding.taps(w.shape[2:], x.shape[2:]):
        result[index] += (grouped[trailing(place)] @ columns).reshape(*result.shape[:2], *x.shape[2:])
    return np.asarray(result[trailing(slice(a, n - b) for n, (a, b) in zip(full, sliding.pads))])


def _deconv_axes(x: Shape, w: Shape, sliding: Sliding, groups: int, extra: Ints) -> str:
    space, kernel = capitals(len(x) - 2, "P"), capitals(len(x) - 2, "E")
    return f"bC{space},Ca{kernel}->ba{space}" if groups == 1 else f"bC{space},AB{kernel}->bC{space}"


def per_channel(vector: Term, rank: int) -> Term:
    """A vector laid along axis 1 of a tensor of this rank."""
    return Reshape(vector, (*vector.shape, *(1,) * (rank - 2)))


def _with_bias(plain: Op, doc: str) -> Op:
    def type(x: Facts, w: Facts, bias: Facts, *attrs: Any) -> Facts:
        result = plain.type(x, w, *attrs)
        if len(bias.dims) != 1:
            raise Mismatch(f"a bias of {bias.type}")
        same_size(result.dims[1], bias.dims[0])
        return result

    return Op(
        f"Biased{plain.name}",
        3,
        plain.attrs,
        type,
        lambda x, w, bias, *attrs: plain.run([x, w], attrs) + bias.reshape(-1, *(1,) * (x.ndim - 2)),
        Trait.CONTRACTS,
        flops=lambda x, w, bias, *attrs: plain.flops(x, w, *attrs) if plain.flops else 1,
        expansion=lambda x, w, bias, *attrs: plain(x, w, *attrs) + per_channel(bias, x.rank),
        draw=plain.draw,
        doc=doc,
    )


def _pool_type(x: Facts, kernel: Ints, sliding: Sliding, *rest: Any) -> Facts:
    return Facts(x.dtype, (*x.dims[:2], *map(_pooled, sliding.rooms(x.dims[2:], kernel), sliding.strides)))


def _pooled(room: Dim, stride: int) -> Dim:
    """ONNX Runtime rounds towards zero, and so pools an axis that is a little shorter than the kernel."""
    if stride == 1:
        return room + 1
    return dims.floordiv(dims.maximum(room, 0), stride) - dims.floordiv(dims.maximum(-room, 0), stride) + 1


def _max_pool(x: Array, kernel: Ints, sliding: Sliding) -> Array:
    lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.asarray(np.maximum.reduce([window for _, window in sliding.windows(x, kernel, lowest)]))


def _average_pool(x: Array, kernel: Ints, sliding: Sliding, count_pads: bool) -> Any:
    ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
    counts = sum(window for _, window in sliding.windows(ones, kernel, count_pads))
    return sum(window for _, window in sliding.windows(x, kernel)) / counts


def _draw_matmul(p: Place) -> None:
    *batch, rows, columns = (*p.draw.shape(max(2 - len(p.shape), 0)), *p.shape)
    left = tuple(batch) if p.draw.chance(0.8) else p.draw.narrowed(tuple(batch))
    is_vector = len(p.shape) < 2 and p.draw.chance(0.7)
    a = p.operand(0, (p.draw.dim(),) if is_vector else (*left, rows, p.draw.dim()))
    right = p.draw.pick(((), a.shape[:-2], a.shape[:-2], (), tuple(batch), p.draw.narrowed(tuple(batch))))
    p.operand(1, a.shape[-1:] if p.draw.chance(0.07) else (*right, a.shape[-1], columns))


def _draw_integer_matmul(p: Place) -> None:
    *rows, columns = (*p.draw.shape(max(2 - len(p.shape), 0)), *p.shape)
    left, right = map(np.dtype, p.draw.pick((("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8"))))
    a = p.operand(0, (*rows, p.draw.size()), left)
    b = p.operand(1, (a.shape[-1], columns if p.draw.chance(0.6) else p.draw.size()), right)
    p.operand(2, p.draw.pick(((), (), (1,))), a.dtype)
    p.operand(3, p.draw.pick(((), b.shape[-1:], (1,))), b.dtype)


def draw_gemm(p: Place) -> None:
    rows, columns = (*p.draw.shape(2), *p.shape)[-2:]
    flip_a, flip_b = p.attr("flip_a", p.draw.chance(0.3)), p.attr("flip_b", p.draw.chance(0.3))
    p.attr("alpha", p.draw.pick((0.5, -2.0)))
    a = p.operand(0, (rows, p.draw.dim())[:: -1 if flip_a else 1])
    b = p.operand(1, (a.shape[not flip_a], columns)[:: -1 if flip_b else 1])
    if p.count > 2:
        p.operand(2, p.draw.narrowed(Gemm([a, b], flip_a, flip_b).shape))


def _draw_conv(p: Place) -> None:
    shape = image_shape(p)
    (outputs,) = concrete(shape[1:2])
    groups = p.attr("groups", p.draw.pick((1, 1, outputs, math.gcd(outputs, 2))))
    x = p.operand(0, replaced(shape, 1, outputs if p.draw.chance(0.5) else groups * p.draw.size()))
    (inputs,), kernel = concrete(x.shape[1:2]), tuple(p.draw.pick((1, 1, 3, 2)) for _ in x.shape[2:])
    sliding = draw_sliding(p, kernel)
    if "output_padding" in p.op.attrs:
        p.attr("output_padding", tuple(map(p.draw.below, sliding.strides)))
        w = p.operand(1, (inputs, outputs // groups, *kernel))
    else:
        w = p.operand(1, (outputs, inputs // groups, *kernel))
    if min(concrete(w.shape)) < 1 or concrete(w.shape)[0] % groups:
        raise Mismatch("the weight is empty, or does not divide into the groups")
    if p.count > 2:
        p.operand(2, (outputs,))


def _draw_pool(p: Place) -> None:
    x = p.operand(0, image_shape(p))
    draw_sliding(p, p.attr("kernel", tuple(p.draw.pick((2, 3, 1)) for _ in x.shape[2:])))
    p.attr("count_pads", p.draw.chance(0.5))


def _max_pool_formula(dtype: DType, x: Array, kernel: tuple[int, ...], sliding: Sliding) -> Any:
    return reduce_to("Max")(dtype, np.stack([window for _, window in sliding.windows(x, kernel)]), (0,), False)


def _integer_product_formula(dtype: DType, *operands: Array) -> Any:
    a, b, a_zero, b_zero = (mapped(lambda element: cast(element, INT32), array) for array in operands)
    return (a - a_zero) @ (b - b_zero)


MatMul = Op(
    "MatMul",
    2,
    (),
    _matmul_type,
    np.matmul,
    Trait.MULTIPLIES | Trait.CONTRACTS,
    flops=lambda a, b: a[-1] / DENSE,
    axes=Axes("...mk,...kn->...mn", linear=(0, 1)),
    kinds="fiu",
    draw=_draw_matmul,
    doc="a, b: `a @ b`, as in numpy.",
)
MatMulInteger = Op(
    "MatMulInteger",
    4,
    (),
    _integer_matmul_type,
    lambda a, b, a_zero, b_zero: (a.astype(INT32) - a_zero) @ (b.astype(INT32) - b_zero),
    flops=lambda a, *_: a[-1] / (2 * DENSE),
    kinds="i",
    draw=_draw_integer_matmul,
    formula=_integer_product_formula,
    doc="a, b, a_zero, b_zero: `(a - a_zero) @ (b - b_zero)` of 8-bit operands, in int32.",
)
Gemm = Op(
    "Gemm",
    None,
    ("flip_a", "flip_b"),
    _gemm_type,
    _gemm,
    Trait.CONTRACTS,
    flops=lambda shapes, flip_a, flip_b: shapes[0][not flip_a] / DENSE,
    expansion=_gemm_expansion,
    counts=(2, 3),
    draw=draw_gemm,
    doc="[a, b] or [a, b, c]: `a @ b + c` of matrices. `flip_a` and `flip_b` transpose an operand first.",
)
Conv = Op(
    "Conv",
    2,
    ("sliding", "groups"),
    _conv_type,
    _conv,
    Trait.CONTRACTS,
    flops=lambda x, w, *_: math.prod(w[1:]) / DENSE,
    axes=Axes(_conv_axes, linear=(0, 1), filled=beyond_batch),
    draw=_draw_conv,
    doc="x, w: The convolution of `x` [batch, channels, *lengths] with `w` [outputs, channels / groups, *kernel].",
)
ConvTranspose = Op(
    "ConvTranspose",
    2,
    ("sliding", "groups", "output_padding"),
    _deconv_type,
    _deconv,
    Trait.CONTRACTS,
    flops=lambda x, w, sliding, groups, _: w[0] / groups * math.prod(w[2:]) / math.prod(sliding.strides) / DENSE,
    axes=Axes(_deconv_axes, linear=(0, 1), filled=beyond_batch),
    draw=_draw_conv,
    doc="x, w: The transposed convolution, with `w` [channels, outputs / groups, *kernel].",
)
BiasedConv = _with_bias(Conv, doc="x, w, bias: Conv, plus a bias for each output channel.")
BiasedConvTranspose = _with_bias(ConvTranspose, doc="x, w, bias: ConvTranspose, plus a bias for each output channel.")
MaxPool = Op(
    "MaxPool",
    1,
    ("kernel", "sliding"),
    _pool_type,
    _max_pool,
    folds=pools_agree,
    axes=Axes(pooling, filled=beyond_batch),
    flops=lambda x, kernel, _: math.prod(kernel),
    traits=Trait.SKIPS_NANS,
    draw=_draw_pool,
    formula=_max_pool_formula,
    doc="x: The greatest element in each window of `x` [batch, channels, *lengths].",
)
AveragePool = Op(
    "AveragePool",
    1,
    ("kernel", "sliding", "count_pads"),
    _pool_type,
    _average_pool,
    flops=lambda x, kernel, *_: math.prod(kernel),
    axes=Axes(
        pooling,
        linear=(0,),
        averages=lambda kernel, sliding, count_pads: not (count_pads and sliding.padded),
        filled=beyond_batch,
    ),
    draw=_draw_pool,
    doc="x: The mean of each window. With `count_pads`, the padding counts as zeros.",
)
