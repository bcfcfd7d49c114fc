"""What the layers of Relay, MXNet and NNabla have in common, as core terms and back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eqsat import ops
from eqsat.formats.vocabulary import Call, Ints, Meaning, Speller, Vocabulary, axes_of, is_plain
from eqsat.graph import Dim, Mismatch, Shape, dims
from eqsat.graph.constants import Literal, literal
from eqsat.graph.types import FLOATS, INT64, INTEGERS, aligned, replaced
from eqsat.ops import Op, Sliding, Term, const
from eqsat.ops.facts import concrete
from eqsat.ops.format import Spelling
from eqsat.ops.reductions import spatial_axes
from eqsat.ops.windows import END, WHOLE, window
from eqsat.rules import filled

MAX_STEP = 2**20  # of a kernel's size, stride, dilation or padding
Pads = tuple[tuple[int, int], ...]


def reshaped(x: Term, shape: Shape) -> Term:
    return x if x.shape == shape else ops.Reshape(x, shape)


def flattened(x: Term, axis: int = 1) -> Term:
    """A matrix whose columns are the axes from `axis` on."""
    return reshaped(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


def along(vector: Term, x: Term, axis: int) -> Term:
    """A vector laid along an axis of `x`."""
    if vector.rank != 1 or (vector.shape != (x.shape[axis],) and dims.is_static((*vector.shape, x.shape[axis]))):
        raise Mismatch(f"{vector.facts.type} does not fit axis {axis} of {x.facts.type}")
    return reshaped(vector, (*vector.shape, *(1,) * (x.rank - 1 - axis)))


def uniform(like: Term, number: float) -> Term:
    """Stands in for a parameter that a layer ignores. It is a constant where the parameter is."""
    if like.facts.value is None:
        return filled(like, number)
    return const(np.full(concrete(like.shape), number, like.dtype))


def floating(x: Term) -> Term:
    if x.dtype not in FLOATS:
        raise Mismatch(f"it is modelled for floats only, not for {x.dtype}")
    return x


def gemm(x: Term, w: Term, bias: Sequence[Term], flipped: bool) -> Term:
    """A dense layer on the last axis. The weight is `flipped` if it has a row for each output."""
    if w.rank != 2 or not x.rank:
        raise Mismatch(f"a dense layer on {x.facts.type} with {w.facts.type}")
    product = x @ last_two_swapped(w, flipped)
    addends = [along(vector, product, x.rank - 1) for vector in bias]
    return ops.Gemm([x, w, *addends], False, flipped) if x.rank == 2 else sum(addends, product)


def batch_norm(x: Term, axis: int, parameters: Sequence[Term], epsilon: float) -> Term:
    """The parameters are the scale, the shift, the mean and the variance."""
    if axis == 1:
        return ops.BatchNorm(floating(x), *parameters, epsilon)
    scale, shift, mean, variance = (along(parameter, floating(x), axis) for parameter in parameters)
    factor = scale / ops.Sqrt(variance + epsilon)
    return x * factor + (shift - mean * factor)


def instance_norm(x: Term, scale: Term, shift: Term, epsilon: float) -> Term:
    centred = x - global_pool(ops.ReduceMean, x)
    return centred / ops.Sqrt(global_pool(ops.ReduceMean, centred**2) + epsilon) * along(scale, x, 1) + along(
        shift, x, 1
    )


def local_response_norm(x: Term, size: int, bias: float, alpha: float, beta: float) -> Term:
    """The mean square of neighbouring channels is a pool along them."""
    if x.rank != 4 or size % 2 == 0:
        raise Mismatch("it is modelled for images and an odd size only")
    squares = ops.Reshape(floating(x) ** 2, (x.shape[0], 1, x.shape[1], x.shape[2] * x.shape[3]))
    mean = pool(squares, (size, 1), sliding((size, 1), (1, 1), (1, 1), both_sides((size // 2, 0))), True, False)
    return x * (ops.Reshape(mean, x.shape) * alpha + bias) ** -beta


def prelu(x: Term, slope: Term) -> Term:
    return ops.Where(floating(x) < 0, x * slope, x)


# Windows


def sliding(kernel: Ints, strides: Ints, dilations: Ints, pads: Pads) -> Sliding:
    steps, amounts = (*kernel, *strides, *dilations), [amount for pair in pads for amount in pair]
    if not 0 < len(kernel) == len(strides) == len(dilations) == len(pads):
        raise Mismatch(f"the attributes do not fit a kernel of {len(kernel)} axes")
    if min(steps) < 1 or min(amounts) < 0 or max(*steps, *amounts) > MAX_STEP:
        raise Mismatch("the kernel, its steps or its pads are out of range")
    return Sliding(strides, dilations, pads)


def both_sides(amounts: Ints) -> Pads:
    return tuple(zip(amounts, amounts))


def symmetric(moves: Sliding) -> Ints:
    if any(before != after for before, after in moves.pads):
        raise Mismatch("the pads differ between the sides")
    return tuple(before for before, _ in moves.pads)


def convolution(operands: Sequence[Term], moves: Sliding, groups: int, extra: Ints | None = None) -> Term:
    """With `extra`, the padding of the result, it is transposed."""
    x, w, *bias = operands
    if groups < 1 or not w.rank or concrete(w.shape[:1])[0] % groups or 0 in w.shape:
        raise Mismatch(f"{w.facts.type} is no weight for {groups} groups")
    if extra is None:
        return (ops.BiasedConv if bias else ops.Conv)(floating(x), w, *bias, moves, groups)
    if len(extra) != len(moves.strides) or w.rank != len(extra) + 2 or not all(map(_below, extra, moves.strides)):
        raise Mismatch("the padding of the result is out of range")
    return (ops.BiasedConvTranspose if bias else ops.ConvTranspose)(floating(x), w, *bias, moves, groups, extra)


def _below(amount: int, limit: int) -> bool:
    return 0 <= amount < limit


def pool(x: Term, kernel: Ints, moves: Sliding, count_pads: bool | None, rounds_up: bool) -> Term:
    """A maximum where `count_pads` is None. Rounding the extent up is more padding at the end, which never counts."""
    moves.extent(floating(x).shape[2:], (1,) * len(kernel))
    more = [0] * len(kernel)
    for i, (length, size, stride) in enumerate(zip(x.shape[2:], kernel, moves.strides) if rounds_up else ()):
        more[i] = (size - length - sum(moves.pads[i])) % stride if isinstance(length, int) else stride - 1
    pads = tuple((before, after + extra) for (before, after), extra in zip(moves.pads, more))
    if any(max(pair) >= size for pair, size in zip(pads, kernel)) or max(moves.dilations) > 1:
        raise Mismatch("a window may lie wholly in the padding")
    if count_pads is None:
        return ops.MaxPool(x, kernel, moves._replace(pads=pads))
    if count_pads and moves.padded and any(more):
        x = ops.Pad(x, ((0, 0), (0, 0), *moves.pads), "constant", literal(0, x.dtype))
        pads = tuple((0, extra) for extra in more)
    return ops.AveragePool(x, kernel, moves._replace(pads=pads), count_pads and not any(more))


def global_pool(op: Op, x: Term) -> Term:
    axes = spatial_axes(x.facts)
    return op(floating(x), axes, True)


def is_global(x: Term, axes: Ints, keep: bool) -> bool:
    return keep and x.rank == 4 and axes == (2, 3) and x.dtype in FLOATS


def repeated(x: Term, times: Ints) -> Term:
    """Each element several times along each of the last axes: upsampling to the nearest neighbour."""
    if not 0 < len(times) <= x.rank or min(times) < 1:
        raise Mismatch(f"{list(times)} are no scales for {x.facts.type}")
    lead, axes = x.shape[: -len(times)], list(zip(x.shape[-len(times) :], times))
    spread = ops.Reshape(x, (*lead, *(dim for length, _ in axes for dim in (length, 1))))
    wide = ops.Expand(spread, (*lead, *(dim for pair in axes for dim in pair)))
    return ops.Reshape(wide, (*lead, *(length * count for length, count in axes)))


# Layout


def with_rest(x: Term, shape: Sequence[Dim]) -> Term:
    """A reshape in which one -1 may stand for what is left."""
    rest = dims.product(dim for dim in shape if dim != -1)
    if list(shape).count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in shape) or rest == 0:
        raise Mismatch(f"{list(shape)} is no shape for {x.facts.type}")
    left = dims.floordiv(dims.product(x.shape), rest) if -1 in shape else 1
    return ops.Reshape(x, tuple(left if dim == -1 else dim for dim in shape))


def coded_reshape(x: Term, codes: Ints) -> Term:
    """MXNet's codes, which Relay took over: 0 copies a size, -2 all the rest, -3 merges two, -4 splits one."""
    old, todo = list(x.shape), list(codes)
    shape: list[Dim] = []
    while todo:
        code = todo.pop(0)
        count = len(old) if code == -2 else 2 if code == -3 else 1
        taken, old = old[:count], old[count:]
        if code in (0, -3, -4) and (len(taken) < count or (code == -4 and (len(todo) < 2 or 0 in todo[:2]))):
            raise Mismatch(f"{list(codes)} is no shape for {x.facts.type}")
        if code == -4:
            a, b = todo.pop(0), todo.pop(0)
            shape += [dims.floordiv(taken[0], abs(b)) if a == -1 else a, dims.floordiv(taken[0], a) if b == -1 else b]
        else:
            shape += taken if code in (0, -2) else [dims.product(taken)] if code == -3 else [code]
    return with_rest(x, shape)


def reshape_codes(old: Shape, new: Shape) -> Ints:
    """The inverse of `coded_reshape`."""
    codes = [dim if isinstance(dim, int) else 0 if old[i : i + 1] == (dim,) else -1 for i, dim in enumerate(new)]
    if 0 in new or codes.count(-1) > 1 or (-1 in codes and 0 in codes):  # beside an empty axis, -1 is undetermined
        raise Mismatch(f"{list(new)} cannot be written")
    return tuple(codes)


def is_flattening(x: Term, shape: Shape) -> bool:
    return x.rank > 0 and shape == (x.shape[0], dims.product(x.shape[1:]))


def squeezed(x: Term, axes: Ints | None) -> Term:
    ones = [i for i, dim in enumerate(concrete(x.shape)) if dim == 1] if axes is None else axes_of(axes, x.rank)
    return ops.Reshape(x, tuple(dim for i, dim in enumerate(x.shape) if i not in ones))


def unsqueezed(x: Term, axis: int, count: int = 1) -> Term:
    return ops.Reshape(x, (*x.shape[:axis], *(1,) * count, *x.shape[axis:]))


def transposed(x: Term, axes: Ints) -> Term:
    return ops.Transpose(x, axes_of(axes, x.rank) or tuple(reversed(range(x.rank))))


def last_two_swapped(x: Term, swap: bool) -> Term:
    return ops.Transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if swap else x


def joined(operands: Sequence[Term], axis: int) -> Term:
    if len({x.rank for x in operands}) > 1:
        raise Mismatch("the operands differ in rank")
    return ops.Concat(list(operands), axis)


def stacked(operands: Sequence[Term], axis: int) -> Term:
    return joined([unsqueezed(x, axis) for x in operands], axis)


def tiled(x: Term, repeats: Ints) -> Term:
    rank = max(x.rank, len(repeats))
    if min(repeats, default=0) < 1:
        raise Mismatch(f"{list(repeats)} are no numbers of repeats")
    return ops.Tile(reshaped(x, aligned(x.shape, rank)), aligned(repeats, rank))


def padded(x: Term, pads: Pads, mode: str, value: Any) -> Term:
    if mode not in ("constant", "edge", "reflect") or min(map(min, pads), default=-1) < 0:
        raise Mismatch("only constant, edge and reflect padding by amounts from 0 up is modelled")
    if mode == "reflect" and any(max(pair) >= max(dims.span(dim)[1], 1) for dim, pair in zip(x.shape, pads)):
        raise Mismatch("it reflects by more than the axis holds, which each framework does its own way")
    return ops.Pad(x, pads, mode, literal(const(value if mode == "constant" else 0, x.dtype).array))


def clipped(n: Call) -> Term:
    """The `clip` of Relay and MXNet."""
    if (low := n.single("a_min")) > (high := n.single("a_max")):
        raise Mismatch("its limits are reversed, which each framework reads its own way")
    return ops.Clip(floating(n.x), low, high)


def spell_clip(term: Term, x: Term, low: float, high: float) -> Spelling | None:
    return Spelling("clip", [floating(x)], {"a_min": single(low), "a_max": single(high)}) if low <= high else None


def clamped(indices: Term, length: Dim) -> Term:
    """Indices that are moved into an axis, as int64 unless they are integers within it already."""
    last = concrete((length,))[0] - 1
    if indices.dtype in INTEGERS and 0 <= indices.bounds.low <= indices.bounds.high <= last:
        return indices
    return ops.Min(ops.Max(indices if indices.dtype == INT64 else ops.Cast(indices, INT64), 0), last)


def sliced(x: Term, bounds: Mapping[int, tuple[int | None, int | None, int]]) -> Term:
    """Forward slices as Python has them, by axis."""
    windows = [WHOLE] * x.rank
    for axis, (start, stop, step) in zip(axes_of(list(bounds), x.rank), bounds.values()):
        if step < 1:
            raise Mismatch("a backward slice is not modelled")
        windows[axis] = window(start or 0, END if stop is None else stop, step, x.shape[axis])
    return ops.Slice(x, tuple(windows))


def slice_bounds(term: Term, windows: Sequence[tuple[Dim, Dim, int]]) -> tuple[Ints, Ints, Ints]:
    """The starts, stops and steps of a forward slice that is not empty, within the operand's static sizes."""
    if not is_plain(term.shape) or not term.rank or any(step < 1 for *_, step in windows):
        raise Mismatch("this slice cannot be written")
    ranges = [range(n)[slice(*concrete(part))] for n, part in zip(concrete(term.args[0].shape), windows)]
    return tuple(r.start for r in ranges), tuple(r.stop for r in ranges), tuple(r.step for r in ranges)


def split(x: Term, axis: int, sizes: Ints) -> Term:
    if not sizes or min(sizes) < 1:
        raise Mismatch(f"{list(sizes)} are no sizes of parts")
    return ops.Split(x, axis, sizes) if len(sizes) > 1 else ops.Reshape(x, replaced(x.shape, axis, sizes[0]))


def equal_parts(n: Call, axis: int, count: int) -> Ints:
    if count != len(n.node.outputs):
        raise Mismatch(f"it has {len(n.node.outputs)} results, not {count}")
    return (concrete((n[0].shape[axis],))[0] // count,) * count


def reduced(op: Op, x: Term, axes: Ints, keep: bool, exclude: bool = False) -> Term:
    """An empty `axes` means all axes. With `exclude`, it lists those that are not reduced."""
    given = axes_of(axes, x.rank)
    chosen = tuple(axis for axis in range(x.rank) if not given or (axis in given) != exclude)
    if not chosen:
        raise Mismatch("it reduces no axis")
    return op(floating(x) if op is ops.ReduceMean else x, chosen, keep)


# Operators with a number as an attribute


def with_scalars(vocabulary: Vocabulary, attr: str, ignored: str, table: Mapping[Op, tuple[str, str]]) -> None:
    """`table` has each operator's names with the number on the right, and with it on the left."""
    for op, (right, left) in table.items():
        for names, side in ((right, 1), (left, 0)):
            if names and not (side == 0 and left == right):
                vocabulary.means(names, f"{attr} {ignored}")(_scalar_meaning(op, attr, side))
            if names:
                vocabulary.spells(op)(_scalar_speller(names.split()[0], attr, side))


def _scalar_meaning(op: Op, attr: str, side: int) -> Meaning:
    def meaning(n: Call) -> Term:
        x, number = floating(n.x), n.number(attr, 0)
        return op(x, number) if side else op(number, x)

    return meaning


def _scalar_speller(name: str, attr: str, side: int) -> Speller:
    def speller(term: Term, *operands: Term) -> Spelling | None:
        x, scalar = operands[1 - side], operands[side]
        value = scalar.facts.value
        if not isinstance(value, Literal) or value.size != 1 or (scalar.rank and scalar.rank > x.rank):
            return None
        number = short(value.array().reshape(())[()])
        return Spelling(name, [floating(x)], {attr: number}) if math.isfinite(number) else None

    return speller


def short(number: Any) -> float:
    """The number with the fewest digits that rounds to this one in its own precision."""
    brief = float(str(number))
    return brief if type(number)(brief) == number else float(number)


def single(number: float) -> float:
    """An attribute that the framework holds in single precision."""
    if not abs(number) < np.finfo(np.float32).max:
        raise Mismatch(f"{number} cannot be written")
    return short(np.float32(number))
