"""How to draw each operator's operands and attributes, so that its result has about the wanted shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from eqsat import ops
from eqsat.graph import Dim, DType, Mismatch, Shape, dims
from eqsat.graph.constants import literal
from eqsat.graph.types import BOOL, FLOAT32, INT32, INT64, aligned, replaced
from eqsat.ops import Op, Sliding, Trait, statistics
from eqsat.ops.blocks import DepthToSpace, SpaceToDepth
from eqsat.ops.bounds import INF, Bounds
from eqsat.ops.composites import SIXTH
from eqsat.ops.declared import Declared
from eqsat.ops.facts import concrete
from eqsat.ops.layout import END, WHOLE, Window, window
from eqsat.ops.quantization import Dequantize, Quantize
from eqsat.ops.resize import ROUNDINGS, SPACINGS
from eqsat.workbench.rule_check.draws import DTYPES, SIZES

if TYPE_CHECKING:
    from eqsat.workbench.rule_check.instances import Place

Drawer = Callable[["Place"], Any]
DRAWERS: dict[Op, Drawer] = {}
EPSILONS = (2**-10, 2**-3)

_KINDS = {
    name: kinds
    for names, kinds in {
        "And Or Xor Not": "b",
        "Neg Relu": "fi",
        "Mod": "iu",
        "MatMulInteger OneHot": "i",
        "Add Sub Mul Div FMod Abs Sign Min Max Less LessOrEqual Clip MatMul": "fiu",
        "ReduceSum ReduceProd ReduceMax ReduceMin": "fiu",
        "Equal Where Cast Fill Pick Shape Resize": "fiub",
    }.items()
    for name in names.split()
}


@cache
def dtypes_of(op: Op) -> tuple[DType, ...]:
    """Those that the operator works on."""
    kinds = "fiub" if Trait.MOVES in op.traits else _KINDS.get(op.name, "f")
    return tuple(dtype for dtype in DTYPES if dtype.kind in kinds)


def draws(*drawn: Op) -> Callable[[Drawer], Drawer]:
    def register(drawer: Drawer) -> Drawer:
        DRAWERS.update(dict.fromkeys(drawn, drawer))
        return drawer

    return register


def elementwise(p: Place) -> None:
    """Also the guess for an operator that a user has declared."""
    shape, widest = p.shape, p.draw.pick((0, 0, *range(p.count)))
    for i in range(p.count):
        own = shape if i == widest or Trait.ELEMENTWISE not in p.op.traits else p.draw.narrowed(shape)
        found = p.operand(i, own, BOOL if p.op is ops.Where and i == 0 else None).shape
        shape = shape if found == own else found
    for name in p.op.attrs:
        axes = (0, 1, -1, (0,), (1, 0)) if isinstance(p.op, Declared) else ()
        p.attr(name, p.draw.pick((0.5, SIXTH, 2.0, -1.0, *axes)))


@draws(ops.Cast)
def _cast(p: Place) -> None:
    p.operand(0, p.shape, p.draw.pick((*DTYPES, BOOL, BOOL, BOOL)))
    p.attr("to", p.want.dtype)


@draws(ops.Clip)
def _clip(p: Place) -> None:
    signed = p.operand(0, p.shape).dtype.kind != "u"
    p.attr("low", p.draw.pick((0, 1, -INF, -2 * signed, 3)))
    p.attr("high", p.draw.pick((INF, 1, 2, 6, -1 * signed)))


@draws(ops.Reshape)
def _reshape(p: Place) -> None:
    shape = p.fixed("shape", p.shape)
    x = p.operand(0, p.draw.regrouped(shape))
    fits = dims.product(x.shape) == dims.product(shape)
    if dims.product(p.attr("shape", shape if fits else p.draw.regrouped(x.shape))) != dims.product(x.shape):
        raise Mismatch("the sizes differ")


@draws(ops.Transpose)
def _transpose(p: Place) -> None:
    perm = p.fixed("perm", p.draw.permutation(len(p.shape)))
    shape = p.shape if len(perm) == len(p.shape) else p.draw.shape(len(perm))
    x = p.operand(0, tuple(shape[perm.index(axis)] for axis in range(len(perm))))
    p.attr("perm", perm if len(perm) == x.rank else p.draw.permutation(x.rank))


@draws(ops.Expand)
def _expand(p: Place) -> None:
    x = p.operand(0, p.draw.narrowed(p.shape))
    p.attr("shape", ops.Expand(x, p.shape).shape)


@draws(ops.Tile)
def _tile(p: Place) -> None:
    x = p.operand(0, aligned(p.draw.narrowed(p.shape), len(p.shape)))
    p.attr("repeats", tuple(p.draw.pick((1, 2, 1, 1, 3, SIZES["m"], 0)) for _ in x.shape))


def _window(p: Place, length: Dim) -> Window:
    start, stop = p.draw.among(0, 0, 0, 1, 1, 2, -1, -2, SIZES["n"]), p.draw.among(END, END, END, 1, 2, 3, -1, length)
    if p.draw.chance(0.1):
        return window(p.draw.among(-1, start), p.draw.among(-END, start), p.draw.pick((-1, -2)), length)
    return window(start, stop, p.draw.pick((*[1] * 14, 2, 3)), length)


@draws(ops.Slice)
def _slice(p: Place) -> None:
    shape = p.shape or (2,)
    axis, before, after = p.draw.axis(len(shape)), p.draw.below(3), p.draw.below(3)
    x = p.operand(0, longer := replaced(shape, axis, before + shape[axis] + after))
    windows = [_window(p, dim) if i == axis or p.draw.chance(0.1) else WHOLE for i, dim in enumerate(x.shape)]
    if x.shape == longer and p.draw.chance(0.5):
        windows[axis] = window(before, -after or END, 1, longer[axis])
    if len(p.attr("windows", tuple(windows))) != x.rank:
        raise Mismatch("the ranks differ")


@draws(ops.Concat)
def _concat(p: Place) -> None:
    shape = p.shape or (2,)
    axis = p.attr("axis", p.draw.axis(len(shape)))
    shape = shape if axis < len(shape) else p.draw.shape(axis + 1)
    left = shape[axis]
    for i in range(p.count):
        rest = [left] if i == p.count - 1 else [dims.floordiv(left, 2)] if isinstance(left, int) else []
        length = rest[0] if rest and dims.never_negative(rest[0]) and p.draw.chance(0.6) else p.draw.dim()
        shape = p.operand(i, replaced(shape, axis, length)).shape
        left -= shape[axis]


@draws(ops.Split)
def _split(p: Place) -> None:
    shape = p.shape or (2,)
    axis = p.attr("axis", p.draw.axis(len(shape)))
    first = length if isinstance(length := shape[axis], int) else 2
    sizes = p.attr("sizes", (first, *(p.draw.pick((first, first, 1, 2, 0)) for _ in range(p.draw.pick((1, 2))))))
    p.operand(0, replaced(shape, axis, sum(sizes)))


@draws(ops.Pick)
def _pick(p: Place) -> None:
    p.attr("index", p.draw.below(len(p.operand(0, p.shape).facts.parts)))


@draws(ops.Gather, ops.GatherElements)
def _gather(p: Place) -> None:
    count = 1 if p.op is ops.GatherElements else p.draw.pick((1, 1, 0, 2))
    axis = p.attr("axis", p.draw.below(max(len(p.shape) - count, 0) + 1))
    x = p.operand(0, (*p.shape[:axis], p.draw.among(2, 3, 4, 1, SIZES["m"]), *p.shape[axis + count :]))
    length = known if isinstance(known := x.shape[axis], int) else 2
    shape = p.shape if p.op is ops.GatherElements else p.shape[axis : axis + count]
    p.operand(1, shape, INT64, Bounds(-length, length - 1))


@draws(ops.Pad)
def _pad(p: Place) -> None:
    spatial = p.draw.chance(0.6)
    amounts: Shape = (0, 0, 0, 1, 1, 2) if spatial else (0, 0, 0, 0, 1, 1, 2, -1, SIZES["n"])
    pads = [(p.draw.pick(amounts), p.draw.pick(amounts)) for _ in range(6)]
    pads[:2] = [(0, 0)] * 2 if spatial and len(p.shape) > 2 else pads[:2]
    inner = (dim - a - b if dims.span(dim - a - b)[0] > 0 else dim for dim, (a, b) in zip(p.shape, pads))
    x = p.operand(0, tuple(inner))
    p.attr("pads", tuple(pads[: x.rank]))
    p.attr("mode", p.draw.pick(("constant", "constant", "edge", "reflect", "wrap")))
    if (
        p.attr("value", literal(p.draw.pick((0, 0, 0, 0, 1, -1 if x.dtype.kind in "fi" else 1)), x.dtype)).dtype
        != x.dtype
    ):
        raise Mismatch("the element types differ")


@draws(*ops.REDUCTIONS, *statistics.NORMS)
def _reduce(p: Place) -> None:
    keep, axes = p.attr("keepdims", p.draw.chance(0.5)), {p.draw.axis(len(p.shape) or 1)}
    shape = p.shape or (2,)
    if not keep:
        shape = (*p.shape[: max(axes)], p.draw.dim(), *p.shape[max(axes) :])
    elif ones := [i for i, dim in enumerate(shape) if dim == 1]:
        shape = replaced(shape, ones[-1], p.draw.dim())
        axes = {ones[-1]}
    rank = p.operand(0, shape).rank
    axes = p.draw.pick((axes, {rank - 1}, axes, {*axes, p.draw.below(rank)}, {rank - 2, rank - 1}))
    if min(p.attr("axes", tuple(sorted(axes)))) < 0:
        raise Mismatch("there is no such axis")


@draws(ops.Softmax, ops.LogSoftmax)
def _softmax(p: Place) -> None:
    rank = p.operand(0, p.shape or (2,)).rank
    p.attr("axis", p.draw.axis(rank) % (rank or 1) if p.draw.chance(0.4) else max(rank - 1, 0))


@draws(ops.MatMul)
def _matmul(p: Place) -> None:
    *batch, rows, columns = (*p.draw.shape(max(2 - len(p.shape), 0)), *p.shape)
    left = tuple(batch) if p.draw.chance(0.8) else p.draw.narrowed(tuple(batch))
    is_vector = len(p.shape) < 2 and p.draw.chance(0.7)
    a = p.operand(0, (p.draw.dim(),) if is_vector else (*left, rows, p.draw.dim()))
    right = p.draw.pick(((), a.shape[:-2], a.shape[:-2], (), tuple(batch), p.draw.narrowed(tuple(batch))))
    p.operand(1, a.shape[-1:] if p.draw.chance(0.07) else (*right, a.shape[-1], columns))


@draws(ops.Diagonal, ops.DiagonalMatrix, ops.Triangle, ops.Inverse, ops.Solve)
def _square_matrix(p: Place) -> None:
    shape = (*p.draw.shape(max(2 - len(p.shape), 0)), *p.shape)
    if p.op in (ops.Inverse, ops.Solve) and shape[-2] in (4, 6):  # a determinant has a term for each permutation
        shape = replaced(shape, len(shape) - 2, 2)
    own = {ops.Diagonal: (*shape, shape[-1]), ops.DiagonalMatrix: shape[:-1], ops.Triangle: shape}
    a = p.operand(0, own.get(p.op, (*shape[:-1], shape[-2])))
    if p.count > 1:
        p.operand(1, (*p.draw.narrowed(shape[:-2]), a.shape[-1], shape[-1]))
    p.attr("upper", p.draw.chance(0.5))
    p.attr("offset", p.draw.pick((0, 0, 1, -1)))


@draws(ops.OneHot)
def _one_hot(p: Place) -> None:
    p.operand(0, p.shape[:-1], INT64, Bounds(0, p.attr("classes", p.draw.size()) - 1))


@draws(ops.ScatterAdd)
def _scatter_add(p: Place) -> None:
    x = p.operand(0, p.shape or (2,))
    axis = p.attr("axis", p.draw.below(x.rank))
    (length,), shape = concrete(x.shape[axis : axis + 1]), p.operand(2, replaced(x.shape, axis, p.draw.dim())).shape
    p.operand(1, p.draw.pick((shape[axis : axis + 1], shape)), INT64, Bounds(0, max(length - 1, 0)))


@draws(ops.MatMulInteger)
def _integer_matmul(p: Place) -> None:
    *rows, columns = (*p.draw.shape(max(2 - len(p.shape), 0)), *p.shape)
    left, right = map(np.dtype, p.draw.pick((("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8"))))
    a = p.operand(0, (*rows, p.draw.size()), left)
    b = p.operand(1, (a.shape[-1], columns if p.draw.chance(0.6) else p.draw.size()), right)
    p.operand(2, p.draw.pick(((), (), (1,))), a.dtype)
    p.operand(3, p.draw.pick(((), b.shape[-1:], (1,))), b.dtype)


@draws(ops.Gemm, ops.ScaledGemm)
def _gemm(p: Place) -> None:
    rows, columns = (*p.draw.shape(2), *p.shape)[-2:]
    flip_a, flip_b = p.attr("flip_a", p.draw.chance(0.3)), p.attr("flip_b", p.draw.chance(0.3))
    p.attr("alpha", p.draw.pick((0.5, -2.0)))
    a = p.operand(0, (rows, p.draw.dim())[:: -1 if flip_a else 1])
    b = p.operand(1, (a.shape[not flip_a], columns)[:: -1 if flip_b else 1])
    if p.count > 2:
        p.operand(2, p.draw.narrowed(ops.Gemm([a, b], flip_a, flip_b).shape))


def _sliding(p: Place, kernel: tuple[int, ...]) -> Sliding:
    strides, dilations = (tuple(p.draw.pick((*[1] * 16, 2, 2, 2, 3)) for _ in kernel) for _ in range(2))
    most = 2 if "kernel" in p.op.attrs else 3  # runtimes want a pool's pads to be smaller than its kernel
    reaches = [(size - 1) * min(dilation, most) for size, dilation in zip(kernel, dilations)]
    same = tuple((reach // 2, reach - reach // 2) for reach in reaches)
    uneven = tuple((p.draw.below(size), p.draw.below(size)) for size in kernel)
    return p.attr("sliding", Sliding(strides, dilations, p.draw.pick((same, ((0, 0),) * len(kernel), same, uneven))))


def _image(p: Place) -> Shape:
    shape = p.shape if len(p.shape) > 2 else p.draw.shape(p.draw.pick((3, 4)))
    return replaced(shape, 1, shape[1] if isinstance(shape[1], int) and shape[1] else 2)


@draws(ops.Conv, ops.BiasedConv, ops.ConvTranspose, ops.BiasedConvTranspose)
def _conv(p: Place) -> None:
    shape = _image(p)
    (outputs,) = concrete(shape[1:2])
    groups = p.attr("groups", p.draw.pick((1, 1, outputs, math.gcd(outputs, 2))))
    x = p.operand(0, replaced(shape, 1, outputs if p.draw.chance(0.5) else groups * p.draw.size()))
    (inputs,), kernel = concrete(x.shape[1:2]), tuple(p.draw.pick((1, 1, 3, 2)) for _ in x.shape[2:])
    sliding = _sliding(p, kernel)
    if "output_padding" in p.op.attrs:
        p.attr("output_padding", tuple(map(p.draw.below, sliding.strides)))
        w = p.operand(1, (inputs, outputs // groups, *kernel))
    else:
        w = p.operand(1, (outputs, inputs // groups, *kernel))
    if min(concrete(w.shape)) < 1 or concrete(w.shape)[0] % groups:
        raise Mismatch("the weight is empty, or does not divide into the groups")
    if p.count > 2:
        p.operand(2, (outputs,))


@draws(ops.MaxPool, ops.AveragePool)
def _pool(p: Place) -> None:
    x = p.operand(0, _image(p))
    _sliding(p, p.attr("kernel", tuple(p.draw.pick((2, 3, 1)) for _ in x.shape[2:])))
    p.attr("count_pads", p.draw.chance(0.5))


@draws(ops.Resize)
def _resize(p: Place) -> None:
    rank = len(shape := p.shape or (2,))
    axes = p.draw.pick(({rank - 1}, {rank - 1, rank - 2}, {p.draw.axis(rank)}))
    x = p.operand(0, tuple(p.draw.size() if axis in axes else dim for axis, dim in enumerate(shape)))
    lengths = (p.draw.among(2 * dim, wanted) for dim, wanted in zip(x.shape, (*shape, *x.shape)))
    p.attr("lengths", tuple(length if axis in axes else None for axis, length in enumerate(lengths)))
    mode = p.draw.pick(("nearest", "linear", "nearest", "cubic")) if x.dtype.kind == "f" else "nearest"
    p.attr("method", ops.Interpolation(mode, p.draw.pick([*SPACINGS]), p.draw.pick([*ROUNDINGS])))


@draws(ops.GlobalMaxPool)
def _global_pool(p: Place) -> None:
    p.operand(0, _image(p))


@draws(ops.BatchNorm)
def _batch_norm(p: Place) -> None:
    channels = p.operand(0, p.shape).shape[1:2]
    for i in range(1, 5):
        p.operand(i, channels, bounds=Bounds(0.25, 4) if i == 4 else None)
    p.attr("epsilon", p.draw.pick(EPSILONS))


@draws(ops.LayerNorm, ops.RMSNorm)
def _norm(p: Place) -> None:
    x, count = p.operand(0, p.shape or (2,)), p.attr("count", p.draw.pick((1, 1, 1, 2)))
    for i in range(1, p.count):
        p.operand(i, x.shape[-count:])
    p.attr("epsilon", p.draw.pick(EPSILONS))


def _by_head(p: Place) -> Shape:
    batch, heads, length, width = p.shape if len(p.shape) == 4 else p.draw.shape(4)
    return batch, heads if heads in (1, 2, 3, 4) else 2, length, width if width in (2, 4) else 2


@draws(ops.Attention)
def _attention(p: Place) -> None:
    batch, heads, length, width = p.operand(0, _by_head(p)).shape
    fewer, keys = p.draw.pick((heads, heads, 1)), p.draw.pick((length, p.draw.size()))
    for i in (1, 2):
        if p.operand(i, (batch, fewer, keys, width)).shape != (batch, fewer, keys, width):
            raise Mismatch("the key or the value does not fit the query")
    if p.count > 3:
        p.operand(3, (p.draw.pick((1, batch)), p.draw.pick((1, heads)), length, keys))
    p.attr("scale", p.draw.pick((1.0, 0.5)))
    p.attr("heads", None)


@draws(ops.FusedAttention)
def _fused_attention(p: Place) -> None:
    _attention(p)
    p.attr("causal", p.count == 3 and p.draw.chance(0.5))


@draws(ops.MaskedSoftmax)
def _masked_softmax(p: Place) -> None:
    x = p.operand(0, p.shape)
    p.operand(
        1,
        (*p.draw.narrowed(x.shape[:-1]), x.shape[-1]) if p.draw.chance(0.5) else x.shape,
        p.draw.pick((BOOL, x.dtype)),
    )


@draws(ops.Causal)
def _causal(p: Place) -> None:
    p.attr("rows", p.shape[-2])
    p.attr("columns", p.shape[-1])


@draws(ops.Rotary)
def _rotary(p: Place) -> None:
    batch, _, length, width = p.operand(0, _by_head(p)).shape
    for i in (1, 2):
        p.operand(i, (batch, length, dims.floordiv(width, 2)))
    p.attr("heads", 0)


@draws(statistics.ArgMax, statistics.ArgMin, statistics.CumSum)
def _along_one_axis(p: Place) -> None:
    rank = p.operand(0, p.shape or (2,)).rank
    p.attr("axis", p.draw.below(rank))
    for name in p.op.attrs[1:]:
        p.attr(name, p.draw.chance(0.5))


@draws(statistics.InstanceNorm)
def _instance_norm(p: Place) -> None:
    channels = p.operand(0, p.shape if len(p.shape) > 2 else p.draw.shape(3)).shape[1:2]
    for i in (1, 2):
        p.operand(i, channels)
    p.attr("epsilon", p.draw.pick(EPSILONS))


@draws(Quantize, Dequantize)
def _quantization(p: Place) -> None:
    integer = p.want.dtype if p.want.dtype.itemsize == 1 and p.want.dtype != BOOL else np.dtype(np.uint8)
    x = p.operand(0, p.shape, FLOAT32 if p.op is Quantize else integer)
    shape = p.draw.pick(((), tuple(dim if isinstance(dim, int) else 1 for dim in x.shape[-1:])))
    p.operand(1, shape, FLOAT32, Bounds(0.25, 4))
    p.operand(2, shape, integer if p.op is Quantize else x.dtype)


@draws(DepthToSpace, SpaceToDepth)
def _blocks(p: Place) -> None:
    n, c, h, w = p.draw.among(1, SIZES["n"]), *(p.draw.pick((1, 2)) for _ in range(3))
    p.operand(0, (n, 4 * c, h, w) if p.op is DepthToSpace else (n, c, 2 * h, 2 * w))
    p.attr("size", 2)
    if p.op is DepthToSpace:
        p.attr("channel_first", p.draw.chance(0.5))


@draws(ops.ShapeOf)
def _shape(p: Place) -> None:
    rank = p.operand(0, p.draw.shape(), FLOAT32).rank
    p.attr("end", max(p.attr("start", p.draw.below(rank)), rank - p.draw.below(2)))


@draws(ops.Fill)
def _fill(p: Place) -> None:
    p.attr("value", literal(p.draw.pick((0, 1, 2)), p.want.dtype))
    p.attr("shape", p.shape)


@draws(ops.Range)
def _range(p: Place) -> None:
    start, step = p.attr("start", p.draw.among(0, 0, 1, SIZES["n"])), p.attr("step", p.draw.pick((1, 1, 2, -1)))
    p.attr("stop", start + (p.shape[-1] if p.shape else p.draw.dim()) * step)
    p.attr("dtype", INT32 if p.want.dtype == INT32 else INT64)


@draws(ops.Dims)
def _dims(p: Place) -> None:
    m, n = SIZES.values()
    formulas = (m, n, 2, m + 1, m - 2, 3 * n, m * n, dims.floordiv(m + 1, 2), dims.minimum(m, n), dims.maximum(n, 2))
    shape = p.attr("shape", p.draw.pick(((), (1,), (2,), (3,), (1, 2))))
    p.attr("contents", tuple(p.draw.pick(formulas) for _ in range(int(np.prod(shape)))))
