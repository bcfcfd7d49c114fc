"""How ONNX writes each core operator, in a given opset."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat import ops
from eqsat.formats.onnx.meanings import PLAIN, may_copy_another_size
from eqsat.formats.onnx.nodes import schema_of
from eqsat.formats.onnx.tensors import code_of
from eqsat.graph import Dim, Shape, dims
from eqsat.graph.constants import literal
from eqsat.graph.types import FLOAT32, FLOAT64, INT64, NUMBERS, aligned
from eqsat.ops import Op, Sliding, Term, const, statistics
from eqsat.ops.blocks import DepthToSpace, SpaceToDepth
from eqsat.ops.format import Scope, Spelling
from eqsat.ops.selecting import Compress, Scatter
from eqsat.ops.windows import WHOLE


@dataclass(frozen=True)
class Context:
    opset: int
    scope: Scope

    def lists(self, op: str, x: Term, since: int, attrs: dict[str, Any], **lists: Sequence[Dim]) -> Spelling | None:
        """A node whose `lists` are attributes before opset `since`, and inputs from then on."""
        if self.opset >= since:
            return Spelling(op, [x, *map(vector, lists.values())], attrs)
        static = all(map(dims.is_static, lists.values()))
        return Spelling(op, [x], {**attrs, **{name: tuple(items) for name, items in lists.items()}}) if static else None

    def zero_causes(self, dim: Dim) -> frozenset[Dim]:
        return self.scope.zero_causes(dim)


def vector(items: Sequence[Dim]) -> Term:
    return const(items, INT64) if dims.is_static(items) else ops.Dims(tuple(items), (len(items),))


Speller = Callable[..., Spelling | None]  # of the Context, the term, its operands and its attributes
SPELLERS: dict[Op, Speller] = {}
SINCE = {ops.LayerNorm: 17, ops.RMSNorm: 23, ops.Attention: 23, ops.Rotary: 23}


def spells(*spelled: Op) -> Callable[[Speller], Speller]:
    def register(function: Speller) -> Speller:
        SPELLERS.update(dict.fromkeys(spelled, function))
        return function

    return register


def spell(term: Term, opset: int, scope: Scope) -> Spelling | None:
    if (speller := SPELLERS.get(term.op)) is None:
        return None
    operands = [list(term.args)] if term.op.arity is None else term.args
    spelling = speller(Context(opset, scope), term, *operands, *term.attrs)
    return spelling if spelling and schema_of(spelling.op, opset) else None


# ONNX Runtime has no kernel for HardSwish or Swish, so those are written out.
spells(*(op for op in PLAIN.values() if op is not ops.HardSwish), ops.Identity, ops.Mod, ops.MatMulInteger)(
    lambda context, term, *operands: Spelling(term.op.name, operands)
)
spells(
    ops.LeakyRelu, ops.Elu, ops.Selu, ops.HardSigmoid, ops.Transpose, ops.Gather, ops.GatherElements, ops.GlobalMaxPool
)(lambda context, term, *_: Spelling(term.op.name, term.args, dict(zip(term.op.attrs, term.attrs))))
spells(ops.FMod)(lambda context, term, x, y: Spelling("Mod", [x, y], {"fmod": 1}))
spells(ops.Cast)(lambda context, term, x, dtype: Spelling("Cast", [x], {"to": code_of(dtype)}))
spells(ops.Concat)(lambda context, term, operands, axis: Spelling("Concat", operands, {"axis": axis}))
spells(ops.Tile)(lambda context, term, x, repeats: Spelling("Tile", [x, vector(repeats)]))
spells(ops.Split)(lambda context, term, x, axis, sizes: context.lists("Split", x, 13, {"axis": axis}, split=sizes))
spells(ops.BatchNorm)(lambda context, term, *args: Spelling("BatchNormalization", term.args, {"epsilon": args[-1]}))


@spells(ops.ScatterAdd)
def _scatter_add(context: Context, term: Term, x: Term, indices: Term, updates: Term, axis: int) -> Spelling | None:
    is_possible = context.opset >= 16 and indices.rank == x.rank
    return Spelling("ScatterElements", term.args, {"axis": axis, "reduction": "add"}) if is_possible else None


spells(Scatter)(lambda context, term, *args: Spelling("ScatterElements", term.args, {"axis": args[-1]}))
spells(Compress)(lambda context, term, x, mask, length: Spelling("Compress", [x, mask], {"axis": 0}))


@spells(ops.Triangle)
def _triangle(context: Context, term: Term, x: Term, upper: bool, offset: int) -> Spelling:
    return Spelling("Trilu", [x, const(offset, INT64)], {"upper": int(upper)})


@spells(ops.Diagonal)
def _diagonal(context: Context, term: Term, x: Term) -> Spelling | None:
    return Spelling("Einsum", [x], {"equation": "...ii->...i"}) if x.dtype in (FLOAT32, FLOAT64) else None


@spells(ops.Gelu, ops.TanhGelu)
def _gelu(context: Context, term: Term, x: Term) -> Spelling | None:
    return Spelling("Gelu", [x], {"approximate": "tanh"} if term.op is ops.TanhGelu else {})


@spells(ops.Min, ops.Max)
def _extreme(context: Context, term: Term, x: Term, y: Term) -> Spelling | None:
    """They broadcast from opset 8 on."""
    return Spelling(term.op.name, [x, y]) if context.opset >= 8 or x.shape == y.shape else None


@spells(ops.Clip)
def _clip(context: Context, term: Term, x: Term, low: float, high: float) -> Spelling | None:
    if context.opset < 11:
        return Spelling("Clip", [x], {"min": float(low), "max": float(high)}) if x.dtype == FLOAT32 else None
    if x.dtype not in NUMBERS:
        return None
    is_float = x.dtype.kind == "f"
    return Spelling(
        "Clip", [x, *(const(end, x.dtype) if is_float or abs(end) < math.inf else None for end in (low, high))]
    )


@spells(ops.Fill)
def _fill(context: Context, term: Term, value: Any, shape: Shape) -> Spelling:
    return Spelling("ConstantOfShape", [vector(shape)], {"value": literal(value.array().reshape(1))})


@spells(ops.Range)
def _range(context: Context, term: Term, start: Dim, stop: Dim, step: int, dtype: Any) -> Spelling | None:
    if dtype != INT64 and not dims.is_static((start, stop)):
        return None
    return Spelling(
        "Range", [const(d, dtype) if isinstance(d, int) else ops.Dims((d,), ()) for d in (start, stop, step)]
    )


@spells(ops.ShapeOf)
def _shape(context: Context, term: Term, x: Term, start: int, end: int) -> Spelling | None:
    if (start, end) == (0, x.rank):
        return Spelling("Shape", [x])
    return Spelling("Shape", [x], {"start": start, "end": end}) if context.opset >= 15 else None


@spells(ops.Reshape)
def _reshape(context: Context, term: Term, x: Term, shape: Shape) -> Spelling | None:
    old = x.facts.shape or ()
    if x.facts.shape is not None:
        if axes := _inserted_ones(old, shape):
            return context.lists("Unsqueeze", x, 13, {}, axes=axes)
        if axes := _inserted_ones(shape, old):
            return context.lists("Squeeze", x, 13, {}, axes=axes)
    # A 0 copies the operand's size at its place. A -1 is what is left, provided that no other size is 0.
    copied = [i < len(old) and old[i] == dim and (dim == 0 or not isinstance(dim, int)) for i, dim in enumerate(shape)]
    written = [0 if copy else dim for copy, dim in zip(copied, shape)]
    open_ = [i for i, dim in enumerate(written) if not isinstance(dim, int) or (dim == 0 and not copied[i])]
    if not open_ or (len(open_) == 1 and not any(context.zero_causes(d) for i, d in enumerate(shape) if i != open_[0])):
        return Spelling("Reshape", [x, vector([-1 if i in open_ else dim for i, dim in enumerate(written)])])
    for axis in range(len(old) + 1) if len(shape) == 2 else ():
        if shape == (dims.product(old[:axis]), dims.product(old[axis:])):
            return Spelling("Flatten", [x], {"axis": axis})
    causes = [*map(context.zero_causes, old), *[frozenset()] * len(shape)]
    # What tells us that a size is never 0 may be gone from the result, whose readers would then lose the shape.
    is_evident = context.opset < 14 or not may_copy_another_size(old, shape, Scope())
    if is_evident and all(context.zero_causes(dim) <= theirs for dim, theirs in zip(shape, causes)):
        return Spelling("Reshape", [x, vector(shape)])
    return Spelling("Reshape", [x, vector(shape)], {"allowzero": 1}) if context.opset >= 14 else None


def _inserted_ones(short: Shape, long: Shape) -> list[int]:
    """The axes of `long` that `short` lacks, if they are all of size 1 and nothing else differs."""
    axes: list[int] = []
    for axis, dim in enumerate(long if len(long) > len(short) else ()):
        if short[axis - len(axes) : axis - len(axes) + 1] != (dim,):
            if dim != 1:
                return []
            axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else []


@spells(ops.Expand)
def _expand(context: Context, term: Term, x: Term, shape: Shape) -> Spelling:
    needed = [1 if had == dim else dim for had, dim in zip(aligned(x.shape, term.rank), term.shape)]
    return Spelling("Expand", [x, vector(needed if dims.is_static(needed) else term.shape)])


@spells(ops.Slice)
def _slice(context: Context, term: Term, x: Term, windows: Any) -> Spelling | None:
    if not (axes := [axis for axis, window in enumerate(windows) if window != WHOLE]):
        return None
    starts, ends, steps = zip(*(windows[axis] for axis in axes))
    if set(steps) == {1}:
        return context.lists("Slice", x, 10, {}, starts=starts, ends=ends, axes=axes)
    return Spelling("Slice", [x, *map(vector, (starts, ends, axes, steps))]) if context.opset >= 10 else None


@spells(ops.Pad)
def _pad(context: Context, term: Term, x: Term, pads: Any, mode: str, value: Any) -> Spelling | None:
    amounts = [pair[side] for side in (0, 1) for pair in pads]
    if not pads or (mode == "wrap" and context.opset < 19):  # ONNX Runtime pads no scalar
        return None
    if context.opset < 11:
        return context.lists("Pad", x, 11, {"mode": mode, "value": float(value.array())}, pads=amounts)
    return Spelling("Pad", [x, vector(amounts), ops.Const(value)], {"mode": mode})


@spells(*ops.REDUCTIONS, *statistics.NORMS)
def _reduce(context: Context, term: Term, x: Term, axes: tuple[int, ...], keep: bool) -> Spelling | None:
    is_pool = term.op is ops.ReduceMean and keep and x.rank > 3 and axes == tuple(range(2, x.rank))
    if is_pool and x.dtype == FLOAT32 and dims.all_positive(x.shape[1:]):
        return Spelling("GlobalAveragePool", [x])
    since = 13 if term.op is ops.ReduceSum else 18
    # Counted from the end where they are the last, which is how runtimes know a normalization.
    if context.opset >= 11 and axes == tuple(range(x.rank - len(axes), x.rank)) and term.op is ops.ReduceMean:
        axes = tuple(axis - x.rank for axis in axes)
    return context.lists(term.op.name, x, since, {"keepdims": int(keep)}, axes=axes) if axes else None


@spells(statistics.ArgMax, statistics.ArgMin)
def _position(context: Context, term: Term, x: Term, axis: int, keep: bool, last: bool) -> Spelling | None:
    attrs = {"axis": axis, "keepdims": int(keep), **({"select_last_index": 1} if last else {})}
    return Spelling(term.op.name, [x], attrs) if context.opset >= 12 or not last else None


@spells(statistics.CumSum)
def _running_sum(context: Context, term: Term, x: Term, axis: int, exclusive: bool, reverse: bool) -> Spelling:
    return Spelling("CumSum", [x, const(axis, INT64)], {"exclusive": int(exclusive), "reverse": int(reverse)})


@spells(statistics.InstanceNorm)
def _instance_norm(context: Context, term: Term, x: Term, scale: Term, shift: Term, epsilon: float) -> Spelling:
    return Spelling("InstanceNormalization", term.args, {"epsilon": epsilon})


@spells(DepthToSpace, SpaceToDepth)
def _blocks(context: Context, term: Term, x: Term, size: int, channel_first: bool = False) -> Spelling | None:
    attrs = {"blocksize": size, **({"mode": "CRD"} if channel_first else {})}
    return Spelling(term.op.name, [x], attrs) if context.opset >= 11 or not channel_first else None


@spells(ops.Softmax, ops.LogSoftmax)
def _softmax(context: Context, term: Term, x: Term, axis: int) -> Spelling | None:
    return Spelling(term.op.name, [x], {"axis": axis}) if context.opset >= 13 or axis == x.rank - 1 else None


@spells(ops.Gemm, ops.ScaledGemm)
def _gemm(context: Context, term: Term, operands: list[Term], a: bool, b: bool, alpha: float = 1) -> Spelling | None:
    flips = {name: 1 for name, flip in (("transA", a), ("transB", b)) if flip}
    attrs = flips if alpha == 1 else {**flips, "alpha": float(alpha)}
    return Spelling("Gemm", operands, attrs) if len(operands) == 3 or context.opset >= 11 else None


def _sliding(kernel: Shape, sliding: Sliding) -> dict[str, Any]:
    pads = tuple(pair[side] for side in (0, 1) for pair in sliding.pads)
    dilations = {"dilations": sliding.dilations} if max(sliding.dilations) > 1 else {}
    return {"kernel_shape": kernel, "strides": sliding.strides, "pads": pads, **dilations}


@spells(ops.Conv, ops.BiasedConv, ops.ConvTranspose, ops.BiasedConvTranspose)
def _conv(context: Context, term: Term, x: Term, w: Term, *_: Any) -> Spelling:
    sliding, groups, *extra = term.attrs
    attrs = {**_sliding(w.shape[2:], sliding), "group": groups, **({"output_padding": extra[0]} if extra else {})}
    return Spelling(term.op.name.removeprefix("Biased"), term.args, attrs)


@spells(ops.MaxPool, ops.AveragePool)
def _pool(context: Context, term: Term, x: Term, kernel: Any, sliding: Sliding, *count_pads: bool) -> Spelling | None:
    if any(max(pads) >= size for pads, size in zip(sliding.pads, kernel)):
        return None  # ONNX Runtime refuses that
    if max(sliding.dilations) > 1 and context.opset < (19 if count_pads else 10):
        return None
    counts = {"count_include_pad": int(count_pads[0])} if count_pads else {}
    return Spelling(term.op.name, [x], _sliding(kernel, sliding) | counts)


@spells(ops.LayerNorm, ops.RMSNorm)
def _norm(context: Context, term: Term, x: Term, scale: Term, *rest: Any) -> Spelling | None:
    *shift, count, epsilon = rest
    if x.dtype == FLOAT64:
        return None  # its epsilon, and by the standard its statistics, would be float32
    if any(map(context.zero_causes, scale.shape)):
        return None  # ONNX Runtime refuses to normalize nothing
    operands = [x, scale, *(operand for operand in shift if operand.bounds.only != 0)]
    return Spelling(f"{term.op.name}alization", operands, {"axis": -count, "epsilon": float(np.float32(epsilon))})


@spells(ops.Attention)
def _attention(context: Context, term: Term, operands: list[Term], scale: float, heads: Any) -> Spelling | None:
    if any(context.zero_causes(dim) for operand in operands[:3] for dim in operand.shape):
        return None  # ONNX Runtime's kernel refuses an empty batch or sequence
    counts = {"q_num_heads": heads[0], "kv_num_heads": heads[1]} if heads else {}
    return Spelling("Attention", operands, {"scale": float(scale), **counts})


@spells(ops.Rotary)
def _rotary(context: Context, term: Term, x: Term, cos: Term, sin: Term, heads: int) -> Spelling:
    return Spelling("RotaryEmbedding", [x, cos, sin], {"num_heads": heads} if heads else {})
