"""What ATen's operators mean in the core vocabulary.

A meaning takes a Call, then the operator's arguments in the order of its schema, with terms for tensors.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch.fx.node import map_aggregate

from eqsat import ops
from eqsat.formats.torch import effects
from eqsat.formats.torch.records import Operand
from eqsat.formats.vocabulary import axes_of
from eqsat.graph import Dim, DType, Mismatch, Shape, Sym, dims
from eqsat.graph.constants import Rounded, literal, rounded
from eqsat.graph.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOATS,
    HALVES,
    INT64,
    NUMBERS,
    aligned,
    broadcast_shapes,
    finfo,
    replaced,
)
from eqsat.ops import Op, Term, const, statistics
from eqsat.ops.bounds import widest
from eqsat.ops.composites import SIXTH
from eqsat.ops.facts import concrete
from eqsat.ops.indexing import rows_at
from eqsat.ops.windows import END, WHOLE, window


class Call(NamedTuple):
    dtype: DType  # of the result
    shape: Shape | None  # of the result, where PyTorch has told it
    trainable: bool

    def cast(self, *operands: Any) -> list[Term]:
        """Tensors and numbers, promoted to the result's element type."""
        return [promoted(operand, self.dtype) for operand in operands]


Meaning = Callable[..., Term | None]
M = TypeVar("M", bound=Meaning)
MEANINGS: dict[str, Meaning] = {}  # by the operator's name with its overload, such as add.Tensor


def means(names: str) -> Callable[[M], M]:
    def register(function: M) -> M:
        MEANINGS.update((name if "." in name else f"{name}.default", function) for name in names.split())
        return function

    return register


def meaning(call: Call, target: Any, args: Any, kwargs: Any, operands: Sequence[Term | None]) -> Term | None:
    if not effects.is_aten(target) or target.__name__ not in MEANINGS:
        return None
    if call.dtype not in NUMBERS or any(x is not None and x.dtype not in NUMBERS for x in operands):
        return None
    given = tuple(effects.bound(target, args, kwargs).values())
    term = MEANINGS[target.__name__](
        call, *map_aggregate(given, lambda item: operands[item.index] if isinstance(item, Operand) else item)
    )
    if term is not None and call.shape is not None:
        first = (term.facts.parts or [term.facts])[0].type
        if first.conflicts_with(first._replace(dtype=call.dtype, shape=call.shape)):
            raise Mismatch(f"PyTorch's result is not {first}")
    return term


def promoted(x: Any, dtype: DType) -> Term:
    """Beside a tensor of 16-bit floats, PyTorch may keep one of rank 0 in single precision."""
    if isinstance(x, Sym):
        x = ops.Dims((x,), ())
    if isinstance(x, Term):
        if x.dtype not in (dtype, BOOL) and dtype in HALVES:
            raise Mismatch(f"an operand is wider than {dtype}")
        if isinstance(x.facts.value, Rounded) and x.value.size == 1:  # or it would be written as a `number`
            x = const(x.array)
        return x if x.dtype == dtype else ops.Cast(x, dtype)
    if not isinstance(x, int | float) or not _can_hold(dtype, x):
        raise Mismatch(f"{dtype} cannot hold {x}")
    return const(x, dtype)


def number(x: Any, dtype: DType) -> Term:
    """The second operand of a sum, a product or a quotient. Beside 16-bit floats, a number keeps single precision."""
    term = promoted(x, dtype)
    if isinstance(x, Term) or dtype not in HALVES:
        return term
    if abs(term.bounds.low) == 1 != abs(x):
        raise Mismatch(f"{x} would be taken for 1")
    return ops.Const(rounded(np.array(x, FLOAT32), dtype))


def _can_hold(dtype: DType, number: float) -> bool:
    if dtype not in FLOATS:
        return math.isfinite(number) and number == int(number) and widest(dtype).has(number)
    limits = finfo(dtype)
    return not 0 < abs(number) < math.inf or float(limits.smallest_normal) <= abs(number) <= float(limits.max)


def axis_of(axis: Dim, rank: int) -> int:
    return axes_of(concrete((axis,)), rank)[0]


def reshaped(x: Term, shape: Sequence[Dim]) -> Term:
    return x if tuple(shape) == x.shape else ops.Reshape(x, tuple(shape))


def expanded(x: Term, shape: Sequence[Dim]) -> Term:
    return x if tuple(shape) == x.shape else ops.Expand(x, broadcast_shapes(x.shape, tuple(shape)))


def swapped(x: Term, a: int, b: int) -> Term:
    a, b = axis_of(a, x.rank), axis_of(b, x.rank)
    return ops.Transpose(x, tuple({a: b, b: a}.get(axis, axis) for axis in range(x.rank)))


def own(term: Term) -> Term:
    """A node's meaning needs an operator, even where it changes nothing."""
    return term if term.args else ops.Identity(term)


# Copies and conversions.

means("alias clone contiguous lift_fresh lift_fresh_copy")(lambda n, x, *_: ops.Identity(x))
means("detach")(lambda n, x: None if n.trainable else ops.Identity(x))
means("dropout feature_dropout alpha_dropout feature_alpha_dropout")(
    lambda n, x, rate, train: None if train and rate else ops.Identity(x)
)


@means("to.dtype to.device to.dtype_layout to.other _to_copy type_as")
def _to(n: Call, x: Term, *_: Any) -> Term:
    return ops.Identity(x) if x.dtype == n.dtype else ops.Cast(x, n.dtype)


means("copy fill.Tensor")(lambda n, x, source, *_: own(expanded(promoted(source, n.dtype), x.shape)))


# Values made from numbers.


def _full(n: Call, shape: Sequence[Dim], value: Any, *_: Any) -> Term:
    return ops.Expand(promoted(value, n.dtype), tuple(shape))


for _name, _value in (("zeros", 0), ("ones", 1)):
    means(_name)(lambda n, shape, *_, value=_value: _full(n, shape, value))
    means(f"new_{_name}")(lambda n, x, shape, *_, value=_value: _full(n, shape, value))
    means(f"{_name}_like")(lambda n, x, *_, value=_value: _full(n, x.shape, value))
means("full")(_full)
means("new_full")(lambda n, x, shape, value, *_: _full(n, shape, value))
means("full_like fill.Scalar")(lambda n, x, value, *_: _full(n, x.shape, value))
means("scalar_tensor")(lambda n, value, *_: _full(n, (), value))


@means("arange.start_step")
def _range(n: Call, start: Any, stop: Any, step: Any, *_: Any) -> Term | None:
    if not isinstance(start, int | Sym) or not isinstance(stop, int | Sym) or not isinstance(step, int):
        return None
    return promoted(ops.Range(start, stop, step, INT64), n.dtype)


means("arange")(lambda n, stop, *_: _range(n, 0, stop, 1))
means("arange.start")(lambda n, start, stop, *_: _range(n, start, stop, 1))


# Elementwise operators.

# Those that have the core's operands and no other argument. The first name is the one that is written.
UNARY = {
    "abs": ops.Abs,
    "atan": ops.Atan,
    "ceil": ops.Ceil,
    "cos": ops.Cos,
    "erf": ops.Erf,
    "exp": ops.Exp,
    "floor": ops.Floor,
    "hardswish": ops.HardSwish,
    "log": ops.Log,
    "mish": ops.Mish,
    "neg": ops.Neg,
    "reciprocal": ops.Reciprocal,
    "relu": ops.Relu,
    "round": ops.Round,
    "sigmoid": ops.Sigmoid,
    "silu": ops.Swish,
    "sin": ops.Sin,
    "sqrt": ops.Sqrt,
    "tan": ops.Tan,
    "tanh": ops.Tanh,
}
ARITHMETIC = {
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": ops.Pow,
    "remainder.Tensor remainder.Scalar": ops.Mod,
    "fmod.Tensor fmod.Scalar": ops.FMod,
    "minimum min.other": ops.Min,
    "maximum max.other": ops.Max,
}
COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "eq": ops.Equal,
    "ne": lambda x, y: ~ops.Equal(x, y),
    "lt": ops.Less,
    "le": ops.LessOrEqual,
    "gt": lambda x, y: y < x,
    "ge": lambda x, y: y <= x,
}
LOGIC = {
    "logical_and __and__.Tensor bitwise_and.Tensor": ops.And,
    "logical_or __or__.Tensor bitwise_or.Tensor": ops.Or,
    "logical_xor __xor__.Tensor bitwise_xor.Tensor": ops.Xor,
    "logical_not bitwise_not": ops.Not,
}


def _arithmetic(op: Callable[..., Term], n: Call, *operands: Any) -> Term | None:
    return None if n.dtype == BOOL else op(*n.cast(*operands))


def _logic(op: Op, n: Call, *operands: Any) -> Term | None:
    return op(*n.cast(*operands)) if n.dtype == BOOL else None


def _combined(op: Op, n: Call, x: Any, y: Any, alpha: Any = 1) -> Term | None:
    """The kernel scales `y` in float32, so in float16 it overflows later than a product by itself would."""
    if n.dtype == BOOL or (n.dtype == FLOAT16 and alpha != 1):
        return None
    a, b = promoted(x, n.dtype), number(y, n.dtype)
    return op(a, b if alpha == 1 else b * number(alpha, n.dtype))


def _comparison(compare: Callable[[Term, Term], Term], n: Call, x: Term, y: Any) -> Term | None:
    """Integers are compared with a float in float32, which tells them apart only up to 2**24."""
    if isinstance(y, Term) and y.dtype != x.dtype:
        return None
    if isinstance(y, float) and x.dtype not in FLOATS and not abs(y) < 2**24:
        return None
    return None if isinstance(y, Sym) and x.dtype != INT64 else compare(x, promoted(y, x.dtype))


for _name, _op in (UNARY | ARITHMETIC).items():
    means(_name)(partial(_arithmetic, _op))
for _name, _op in LOGIC.items():
    means(_name)(partial(_logic, _op))
for _name, _compare in COMPARISONS.items():
    means(f"{_name}.Tensor {_name}.Scalar")(partial(_comparison, _compare))
means("add.Tensor add.Scalar")(partial(_combined, ops.Add))
means("sub.Tensor sub.Scalar")(partial(_combined, ops.Sub))
means("mul.Tensor mul.Scalar")(partial(_combined, ops.Mul))
means("div.Tensor div.Scalar true_divide.Tensor")(partial(_combined, ops.Div))
means("rsub.Tensor rsub.Scalar")(lambda n, x, y, alpha: _combined(ops.Sub, n, y, x, alpha))
means("rsqrt")(partial(_arithmetic, lambda x: ops.Reciprocal(ops.Sqrt(x))))
means("square")(partial(_arithmetic, lambda x: x**2))
means("isnan")(lambda n, x: ops.IsNaN(x) if x.dtype in FLOATS else None)
means("gelu")(lambda n, x, approximate: (ops.TanhGelu if approximate == "tanh" else ops.Gelu)(x))
means("leaky_relu")(lambda n, x, slope: ops.LeakyRelu(x, slope))
means("hardsigmoid")(lambda n, x: ops.HardSigmoid(x, SIXTH, 0.5))
means("elu")(lambda n, x, alpha, scale, input_scale: ops.Elu(x, alpha) if scale == input_scale == 1 else None)
means("softplus")(lambda n, x, beta, threshold: ops.Softplus(x) if beta == 1 and threshold >= 20 else None)
means("where.self where.ScalarSelf where.ScalarOther where.Scalar")(lambda n, c, x, y: ops.Where(c, *n.cast(x, y)))
means("masked_fill.Scalar masked_fill.Tensor")(lambda n, x, mask, value: ops.Where(mask, *n.cast(value, x)))


@means("clamp")
def _clamp(n: Call, x: Term, low: Any, high: Any) -> Term | None:
    low = -math.inf if low is None else promoted(low, n.dtype).array.item()
    high = math.inf if high is None else promoted(high, n.dtype).array.item()
    return ops.Clip(*n.cast(x), low, high) if low <= high and n.dtype != BOOL else None


@means("hardtanh")
def _hardtanh(n: Call, x: Term, low: Any, high: Any) -> Term | None:
    """At either end its gradient is 0, where that of `clamp` is 1."""
    return None if n.trainable else _clamp(n, x, low, high)


means("relu6")(lambda n, x: _hardtanh(n, x, 0, 6))
means("clamp_min")(lambda n, x, low: _clamp(n, x, low, None))
means("clamp_max")(lambda n, x, high: _clamp(n, x, None, high))


@means("div.Tensor_mode div.Scalar_mode")
def _rounded_quotient(n: Call, x: Term, y: Any, mode: str | None) -> Term | None:
    """The core's quotient of integers is rounded towards zero."""
    if n.dtype in FLOATS:
        return None if mode else _combined(ops.Div, n, x, y)
    a, b = n.cast(x, y)
    return a / b if mode == "trunc" or (a.bounds.low >= 0 and b.bounds.low > 0) else None


means("floor_divide floor_divide.Scalar")(lambda n, x, y: _rounded_quotient(n, x, y, "floor"))


# Layout.


def _inferred(shape: Sequence[Dim], count: Dim) -> Shape:
    """With the size that a -1 stands for."""
    if not all(dim == -1 or dims.span(dim)[0] >= 0 or dims.exact_quotient(count, dim) is not None for dim in shape):
        raise Mismatch("a computed size could be -1")
    if -1 not in shape:
        return tuple(shape)
    if (rest := dims.product(dim for dim in shape if dim != -1)) == 0:
        raise Mismatch("-1 stands beside an empty axis")
    return tuple(dims.floordiv(count, rest) if dim == -1 else dim for dim in shape)


@means("view reshape _unsafe_view view_copy")
def _reshape(n: Call, x: Term, shape: Sequence[Dim]) -> Term:
    # PyTorch has checked that sizes such as `n - 3` are not negative, so its own shape can be trusted.
    is_as_told = n.shape is not None and dims.product(n.shape) == dims.product(x.shape)
    return ops.Reshape(x, n.shape if is_as_told else _inferred(shape, dims.product(x.shape)))


means("view_as reshape_as")(lambda n, x, other: ops.Reshape(x, other.shape))


@means("squeeze.dims")
def _squeeze(n: Call, x: Term, given: Sequence[int]) -> Term | None:
    axes = axes_of(given, x.rank)
    if any(isinstance(dim := x.shape[axis], Sym) and dim.span[0] <= 1 for axis in axes):
        return None  # the rank would depend on the size
    return ops.Reshape(x, tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes or dim != 1))


means("squeeze")(lambda n, x: _squeeze(n, x, range(x.rank)))
means("squeeze.dim")(lambda n, x, axis: _squeeze(n, x, [axis]))


@means("unsqueeze")
def _unsqueeze(n: Call, x: Term, axis: int) -> Term:
    axis = axis_of(axis, x.rank + 1)
    return ops.Reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@means("flatten.using_ints")
def _flatten(n: Call, x: Term, first: int, last: int) -> Term:
    first, last = axis_of(first, x.rank), axis_of(last, x.rank)
    return ops.Reshape(x, (*x.shape[:first], dims.product(x.shape[first : last + 1]), *x.shape[last + 1 :]))


@means("unflatten.int")
def _unflatten(n: Call, x: Term, axis: int, sizes: Sequence[Dim]) -> Term:
    axis = axis_of(axis, x.rank)
    return ops.Reshape(x, (*x.shape[:axis], *_inferred(sizes, x.shape[axis]), *x.shape[axis + 1 :]))


means("transpose.int swapaxes swapdims")(lambda n, x, a, b: swapped(x, a, b))
means("t numpy_T")(lambda n, x: ops.Transpose(x, tuple(reversed(range(x.rank)))))
means("mT")(lambda n, x: swapped(x, -2, -1))
means("permute")(lambda n, x, order: ops.Transpose(x, axes_of(order, x.rank)))
means("expand_as")(lambda n, x, other: own(expanded(x, other.shape)))


@means("movedim.intlist")
def _move(n: Call, x: Term, sources: Sequence[int], destinations: Sequence[int]) -> Term:
    moved = dict(zip(axes_of(destinations, x.rank), axes_of(sources, x.rank)))
    rest = (axis for axis in range(x.rank) if axis not in moved.values())
    return ops.Transpose(x, tuple(moved[axis] if axis in moved else next(rest) for axis in range(x.rank)))


means("movedim.int")(lambda n, x, source, destination: _move(n, x, [source], [destination]))


@means("expand broadcast_to")
def _expand(n: Call, x: Term, shape: Sequence[Dim], *_: Any) -> Term:
    return own(expanded(x, [had if dim == -1 else dim for dim, had in zip(shape, aligned(x.shape, len(shape)))]))


@means("repeat tile")
def _repeat(n: Call, x: Term, repeats: Sequence[Dim]) -> Term:
    rank = max(x.rank, len(repeats))
    return ops.Tile(reshaped(x, aligned(x.shape, rank)), aligned(tuple(repeats), rank))


def repeated(x: Term, times: Dim, axis: int) -> Term:
    """Each item along the axis, so many times in a row."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = ops.Expand(ops.Reshape(x, (*before, size, 1, *after)), (*before, size, times, *after))
    return ops.Reshape(copies, (*before, size * times, *after))


means("repeat_interleave.self_int")(
    lambda n, x, times, axis, _: None if axis is None else repeated(x, times, axis_of(axis, x.rank))
)


@means("pixel_shuffle")
def _pixel_shuffle(n: Call, x: Term, block: int) -> Term:
    *batch, channels, rows, columns = x.shape
    lead, fewer = len(batch), dims.floordiv(channels, block * block)
    blocks = ops.Reshape(x, (*batch, fewer, block, block, rows, columns))
    spread = ops.Transpose(blocks, (*range(lead), *(lead + axis for axis in (0, 3, 1, 4, 2))))
    return ops.Reshape(spread, (*batch, fewer, rows * block, columns * block))


# Selecting and joining.


@means("slice.Tensor")
def _slice(n: Call, x: Term, axis: int, start: Dim | None, stop: Dim | None, step: Dim = 1) -> Term:
    axis = axis_of(axis, x.rank)
    taken = window(start or 0, END if stop is None else stop, concrete((step,))[0], x.shape[axis])
    return ops.Identity(x) if taken == WHOLE else ops.Slice(x, replaced((WHOLE,) * x.rank, axis, taken))


@means("narrow")
def _narrow(n: Call, x: Term, axis: int, start: Dim, length: Dim) -> Term | None:
    start = start + x.shape[axis] if dims.span(start)[1] < 0 else start
    return _slice(n, x, axis, start, start + length) if dims.never_negative(start, x.shape) else None


means("select.int")(lambda n, x, axis, index: ops.Gather(x, promoted(index, INT64), axis_of(axis, x.rank)))
means("gather")(
    lambda n, x, axis, indices, sparse: (
        None if n.trainable and sparse else ops.GatherElements(x, indices, axis_of(axis, x.rank))
    )
)


@means("index_select")
def _index_select(n: Call, x: Term, axis: int, indices: Term) -> Term:
    return ops.Gather(x, reshaped(indices, indices.shape or (1,)), axis_of(axis, x.rank))


@means("embedding")
def _embedding(n: Call, table: Term, indices: Term, padding: int, by_frequency: bool, sparse: bool) -> Term | None:
    changes_gradient = padding != -1 or by_frequency or sparse
    return None if n.trainable and changes_gradient else ops.Gather(table, indices, 0)


@means("index.Tensor")
def _index(n: Call, x: Term, given: Sequence[Any]) -> Term | None:
    """Modelled where the indexed axes are neighbours, and either come first or all but one have size 1."""
    indices: dict[int, Term] = {axis: index for axis, index in enumerate(given) if index is not None}
    first, last = min(indices), max(indices)
    long = [axis for axis in indices if x.shape[axis] != 1] or [last]
    if last - first >= len(indices) or any(index.dtype.kind != "i" for index in indices.values()):
        return None
    if len(long) > 1:
        return None if first or any(i.dtype != INT64 for i in indices.values()) else rows_at(x, [*indices.values()])
    chosen = expanded(indices[long[0]], broadcast_shapes(*(index.shape for index in indices.values())))
    return ops.Gather(reshaped(x, (*x.shape[:first], x.shape[long[0]], *x.shape[last + 1 :])), chosen, first)


@means("cat concat concatenate")
def _cat(n: Call, parts: Sequence[Term], axis: int) -> Term:
    """An empty vector may stand beside tensors of any rank."""
    first, *rest = n.cast(*([part for part in parts if part.shape != (0,)] or parts))
    return ops.Concat([first, *rest], axis_of(axis, first.rank)) if rest else own(first)


means("stack")(lambda n, parts, axis: _cat(n, [_unsqueeze(n, part, axis) for part in parts], axis))


@means("slice_scatter")
def _slice_scatter(n: Call, x: Term, part: Term, axis: int, start: Any, stop: Any, step: Dim) -> Term | None:
    length = x.shape[axis]
    first = dims.position(start or 0, length)
    last = first + part.shape[axis]
    if step != 1:
        return None
    before = [_slice(n, x, axis, 0, first)] if first != 0 else []
    after = [_slice(n, x, axis, last, None)] if last != length else []
    joined = _cat(n, [*before, part, *after], axis)
    return joined if joined.shape == x.shape else None


@means("select_scatter")
def _select_scatter(n: Call, x: Term, part: Term, axis: int, index: Dim) -> Term | None:
    return _slice_scatter(n, x, _unsqueeze(n, part, axis), axis, index, None, 1)


@means("split_with_sizes split.sizes")
def _split(n: Call, x: Term, sizes: Sequence[Dim], axis: int) -> Term:
    return ops.Split(x, axis_of(axis, x.rank), concrete(tuple(sizes))) if len(sizes) > 1 else ops.Identity(x)


@means("split.Tensor")
def _split_evenly(n: Call, x: Term, size: Dim, axis: int) -> Term | None:
    length, step = concrete((x.shape[axis], size))
    return _split(n, x, [min(step, length - start) for start in range(0, length, step)], axis) if length else None


means("chunk")(lambda n, x, count, axis: _split_evenly(n, x, -(-concrete((x.shape[axis],))[0] // count), axis))
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


@means("pad")
def _pad(n: Call, x: Term, amounts: Sequence[Dim], mode: str, value: Any) -> Term | None:
    """The amounts come in pairs, from the last axis backwards."""
    if mode not in PAD_MODES or (mode != "constant" and any(dims.span(amount)[0] < 0 for amount in amounts)):
        return None
    pads = [*zip(amounts[::2], amounts[1::2]), *[(0, 0)] * x.rank][: x.rank]
    return ops.Pad(x, tuple(reversed(pads)), PAD_MODES[mode], literal(promoted(value or 0, x.dtype).array))


means("constant_pad_nd")(lambda n, x, amounts, value: _pad(n, x, amounts, "constant", value))


# Reductions.


def _reduce(op: Op, n: Call, x: Term, axes: Any = None, keep: bool = False, *_: Any) -> Term | None:
    if n.dtype == BOOL or not x.rank:
        return None
    return op(*n.cast(x), tuple(sorted(axes_of(axes or range(x.rank), x.rank))), keep)


for _name, _op in {"sum.dim_IntList": ops.ReduceSum, "mean.dim": ops.ReduceMean}.items():
    means(_name)(partial(_reduce, _op))
    means(_name.partition(".")[0])(lambda n, x, _, op=_op: _reduce(op, n, x))
means("amax")(partial(_reduce, ops.ReduceMax))
means("amin")(partial(_reduce, ops.ReduceMin))
means("prod.dim_int")(lambda n, x, axis, keep, _: _reduce(ops.ReduceProd, n, x, [axis], keep))
means("softmax.int _softmax")(lambda n, x, axis, _: ops.Softmax(*n.cast(x), axis_of(axis, x.rank)))
means("log_softmax.int _log_softmax")(lambda n, x, axis, _: ops.LogSoftmax(*n.cast(x), axis_of(axis, x.rank)))
means("logsumexp")(partial(_reduce, statistics.ReduceLogSumExp))
means("cumsum")(lambda n, x, axis, _: statistics.CumSum(*n.cast(x), axis_of(axis, x.rank), False, False))
for _name, _op in {"argmax": statistics.ArgMax, "argmin": statistics.ArgMin}.items():
    means(_name)(lambda n, x, axis, keep, op=_op: None if axis is None else op(x, axis_of(axis, x.rank), keep, False))
NORMS = {1: statistics.ReduceL1, 2: statistics.ReduceL2}
means("linalg_vector_norm")(
    lambda n, x, order, axes, keep, _: _reduce(NORMS[order], n, x, axes, keep) if order in NORMS else None
)


@means("diff")
def _differences(n: Call, x: Term, order: int, axis: int, before: Term | None, after: Term | None) -> Term | None:
    if order != 1 or n.dtype == BOOL:
        return None
    parts = [part for part in (before, x, after) if part is not None]
    whole = _cat(n, parts, axis) if len(parts) > 1 else x
    return _slice(n, whole, axis, 1, None) - _slice(n, whole, axis, 0, -1)
