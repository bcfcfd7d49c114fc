"""Pools and reductions: what they pass on their way upstream, and one pool as a pool of another."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from eqsat import ops
from eqsat.graph import Mismatch, dims
from eqsat.graph.constants import Literal
from eqsat.graph.types import aligned, replaced
from eqsat.ops import Add, AveragePool, Concat, Conv, ConvTranspose, MaxPool, Pad, ReduceSum, Reshape, Sliding, Term
from eqsat.ops.facts import concrete
from eqsat.ops.windows import WHOLE, window
from eqsat.rules import FINITE, ROUNDING, WIDE, Head, any_of
from eqsat.rules.family import regrouping
from eqsat.rules.moves import reshaped, sliced
from eqsat.rules.ranges import holds_numbers, is_well_scaled
from eqsat.rules.windows import is_pointwise, never_empty, with_pads

from .common import a, axes, b, conv, counts, groups, k, keep, kernel, other, pads, product, sliding, value, x, y
from .convolutions import smeared
from .families import CONVOLUTIONS, REDUCTIONS

MOST_TAPS = 7  # along one axis; each takes a slice and a sum of its own
total = any_of("total", (ReduceSum, ops.ReduceMean))
extreme = any_of("extreme", (ops.ReduceMax, ops.ReduceMin))
pool, inner = any_of("pool", (MaxPool, AveragePool)), any_of("inner", (AveragePool,))

# Functions that never fall. A runtime applies the first few as a convolution writes its result, for nothing.
PIECEWISE = (ops.Relu, ops.Clip, ops.LeakyRelu, ops.HardSigmoid)
SMOOTH = (ops.Sigmoid, ops.Tanh, ops.Exp, ops.Softplus, ops.Erf, ops.Atan, ops.Elu, ops.Sqrt, ops.Log)
rising, costly = any_of("rising", (*PIECEWISE, *SMOOTH)), any_of("rising", SMOOTH)
scaling = any_of("scaling", (Add, ops.Sub, ops.Mul, ops.Div))


def rises(rising: Head, x: Term) -> bool:
    """Throughout the range of `x`."""
    if rising.op in (ops.Sqrt, ops.Log):
        return x.bounds.low >= 0
    return rising.op not in (ops.LeakyRelu, ops.HardSigmoid, ops.Elu) or rising.attrs[0] > 0


def has_items(extreme: Head, x: Term) -> bool:
    return dims.all_positive(x.shape[axis] for axis in extreme.attrs[0])


def has_no_empty_window(x: Term, kernel: tuple[int, ...], sliding: Sliding) -> bool:
    is_dense = set(sliding.dilations) == {1} and all(max(pads) < size for pads, size in zip(sliding.pads, kernel))
    return not sliding.padded or (is_dense and dims.all_positive(x.shape[2:]))


def keeps_order(scaling: Head, k: Term) -> bool:
    is_shift = scaling.op in (Add, ops.Sub)
    return not k.rank and k.bounds.finite and (is_shift or (k.bounds.low > 0 and is_well_scaled(k)))


# Sums through convolutions.


def summed(x: Term, axis: int, places: range | None = None) -> Term:
    if places is not None:
        x = sliced(x, replaced((WHOLE,) * x.rank, axis, window(places.start, places.stop, places.step, x.shape[axis])))
    return x if x.shape[axis] == 1 else ReduceSum(x, (axis,), True)


def inside(places: range, length: int) -> range:
    """The steps of an ascending range that land on an axis of this length."""
    steps = range(max(-(places.start // places.step), 0), min(-((places.start - length) // places.step), len(places)))
    if not steps:
        raise Mismatch("a tap of the kernel meets only padding")
    return steps


def tap_sums(conv: Head, x: Term, w: Term, axis: int, length: int) -> tuple[Term, Term]:
    """The operands for a result that is summed along an axis of this length: each tap takes the sum of what it met."""
    sliding, groups, *_ = conv.attrs
    stride, dilation, (before, _) = (own[axis - 2] for own in sliding)
    had, taps = concrete((x.shape[axis], w.shape[axis]))
    count = length if conv.op is Conv else had
    reach = [range(start := tap * dilation - before, start + count * stride, stride) for tap in range(taps)]
    if conv.op is Conv:
        met = [own[(steps := inside(own, had)).start : steps.stop] for own in reach]
        return joined([summed(x, axis, places) for places in met], axis), w
    # What a transposed convolution crops is left out. Taps that keep the same items of `x` are summed first.
    alike: dict[range, list[int]] = defaultdict(list)
    for tap, own in enumerate(reach):
        alike[inside(own, length)].append(tap)
    if len(alike) > 1 and groups > 1:
        raise Mismatch("the channels of the groups would be mixed up")
    weights = [summed(w, axis, range(own[0], own[-1] + 1)) for own in alike.values()]
    return joined([summed(x, axis, places) for places in alike], 1), joined(weights, 0)


def joined(parts: Sequence[Term], axis: int) -> Term:
    return Concat(parts, axis) if len(parts) > 1 else parts[0]


def summed_first(root: Term, total: Head, conv: Head, x: Term, y: Term) -> Term | None:
    """Over spatial axes and output channels. The law for linear maps moves a sum over the batch."""
    shape, (axes, _), (sliding, groups, *extra) = conv(x, y).shape, total.attrs, conv.attrs
    sizes = dict(zip(axes, concrete(tuple(shape[axis] for axis in axes))))
    spatial = [axis for axis in axes if axis > 1 and sizes[axis] > 1]
    mixes_channels = groups == 1 and sizes.get(1, 1) > 1
    taps = concrete(tuple(term.shape[axis] for axis in spatial for term in (x, y)))[1::2]
    if not (spatial or mixes_channels) or max(taps, default=0) > MOST_TAPS or 0 in (*shape, *x.shape):
        return None
    y = summed(y, int(conv.op is ConvTranspose)) if mixes_channels else y
    for axis in spatial:
        x, y = tap_sums(conv, x, y, axis, sizes[axis])
        sliding = Sliding(*(replaced(own, axis - 2, idle) for own, idle in zip(sliding, (1, 1, (0, 0)))))
        extra = [replaced(own, axis - 2, 0) for own in extra]
    result = conv.op(x, y, sliding, groups, *extra)
    if groups == 1 and len(spatial) == x.rank - 2:  # one place is left, so it is a matrix product
        rows, weight = (Reshape(term, (term.shape[0], dims.product(term.shape[1:]))) for term in (x, y))
        result = Reshape(rows @ (weight.T if conv.op is Conv else weight), result.shape)
    if rest := tuple(axis for axis in axes if result.shape[axis] != 1):
        result = ReduceSum(result, rest, True)
    return reshaped(result if total.op is ReduceSum else result / math.prod(sizes.values()), root.shape)


def summed_without_bias(root: Term, product: Head, a: Term, b: Term, y: Term, axes: tuple[int, ...]) -> Term | None:
    whole, shape = product(a, b), aligned(y.shape, (product(a, b) + y).rank)
    if (whole + y).shape != whole.shape or any(shape[axis] != 1 for axis in axes):
        return None
    count = math.prod(concrete(tuple(whole.shape[axis] for axis in axes)))
    return reshaped(ReduceSum(whole, axes, True) + y * count, root.shape) if count > 1 else None


def pooled_kernel(x: Term, y: Term, other: Sliding, groups: int, kernel: tuple[int, ...], sliding: Sliding) -> Term:
    """The mean of the kernel's shifts. Where they would leave gaps, those zeros would meet items that no tap did."""
    taps = concrete(y.shape[2:])
    if sliding.padded or {*sliding.dilations, *other.dilations} != {1} or not 1 < max(kernel) <= MOST_TAPS:
        raise Mismatch("the pool is not plain")
    if any(size > 1 and stride > own for size, stride, own in zip(kernel, other.strides, taps)):
        raise Mismatch("the shifted kernels leave gaps")
    wider = math.prod(own + (size - 1) * stride for own, size, stride in zip(taps, kernel, other.strides))
    if wider >= math.prod(taps) * math.prod(sliding.strides):
        raise Mismatch("the wider kernel saves no work")
    concrete(x.shape[2:])  # a runtime may pool a dynamic axis that is shorter than the kernel, but not convolve it
    y = smeared(y / math.prod(kernel), kernel, other.strides)
    return Conv(x, y, other._replace(strides=tuple(a * b for a, b in zip(other.strides, sliding.strides))), groups)


# Pools of pools.


def is_tiling(pool: Head) -> bool:
    kernel, sliding, *_ = pool.attrs
    return bool(kernel == sliding.strides and not sliding.padded and set(sliding.dilations) == {1})


def as_one(inner: Head, x: Term, kernel: tuple[int, ...], sliding: Sliding) -> Term | None:
    tile = inner.attrs[0]
    if not is_tiling(inner) or sliding.padded or set(sliding.dilations) != {1}:
        return None
    concrete(x.shape[2:])
    kernel, strides = (tuple(a * b for a, b in zip(own, tile)) for own in (kernel, sliding.strides))
    return AveragePool(x, kernel, sliding._replace(strides=strides), False)


def remainder(large: Head, small: Head) -> Head | None:
    """The pool that gives the large one's result from the small one's."""
    (kernel, sliding, *rest), (part, own, *_) = large.attrs, small.attrs
    if large.op is not small.op or {*sliding.dilations, *own.dilations} != {1}:
        return None
    if is_tiling(small) and not sliding.padded:
        if any(n % size for each in (kernel, sliding.strides) for n, size in zip(each, part)):
            return None
        kernel, strides = (tuple(n // size for n, size in zip(each, part)) for each in (kernel, sliding.strides))
        return Head(large.op, (kernel, sliding._replace(strides=strides), *rest))
    # Windows may overlap under a maximum.
    kernel = tuple(n - size + 1 for n, size in zip(kernel, part))
    pads = tuple((a - c, b - d) for (a, b), (c, d) in zip(sliding.pads, own.pads))
    fits = all(0 <= pad < size for pair, size in zip((*pads, *own.pads), (*kernel, *part)) for pad in pair)
    is_cascade = large.op is MaxPool and set(own.strides) == {1} and fits
    return Head(MaxPool, (kernel, sliding._replace(pads=pads))) if is_cascade else None


def cascaded(root: Sequence[Term], pool: Sequence[Head], x: Term) -> Iterator[tuple[Term, Term]]:
    """Each pool from the largest smaller one that it can use."""
    members = sorted(zip(root, pool), key=lambda pair: math.prod(pair[1].attrs[0]))
    for place, (result, large) in enumerate(members):
        for source, small in reversed(members[:place]):
            is_smaller = 1 < math.prod(small.attrs[0]) < math.prod(large.attrs[0])
            if is_smaller and (rest := remainder(large, small)) and always_fits(x, large):
                yield result, rest(source)
                break


def always_fits(x: Term, pool: Head) -> bool:
    """Runtimes differ on an image that is smaller than the kernel."""
    return all(dims.span(room)[0] >= 0 for room in pool.attrs[1].rooms(x.shape[2:], pool.attrs[0]))


def padded_maximum(x: Term, pads: Any, value: Literal, kernel: tuple[int, ...], sliding: Sliding) -> Term | None:
    """Pads of -inf never win, nor do zeros beside items that are never negative."""
    is_positive = value.array() == 0 and x.bounds.low >= 0 and not x.bounds.nan
    sliding = with_pads(sliding, pads, value, 0 if is_positive else -math.inf)
    return MaxPool(x, kernel, sliding) if never_empty(x) and has_no_empty_window(x, kernel, sliding) else None


real = CONVOLUTIONS.real

CONVOLUTIONS.simplify(
    "pool-of-one",
    pool(x),
    x,
    when=[lambda pool: is_pointwise(*pool.attrs[:2]), lambda pool, x: pool.op is AveragePool or holds_numbers(x)],
)
CONVOLUTIONS.simplify(
    "pad-into-average-pool",
    AveragePool(Pad(x, pads, "constant", value), kernel, sliding, counts),
    lambda x, pads, value, kernel, sliding: AveragePool(x, kernel, with_pads(sliding, pads, value), True),
    "AveragePool(x) with more pads, which count",
    when=[never_empty, lambda sliding, counts: counts or not sliding.padded],
)
CONVOLUTIONS.simplify(
    "pad-into-max-pool",
    MaxPool(Pad(x, pads, "constant", value), kernel, sliding),
    padded_maximum,
    "MaxPool(x) with more pads",
    keeps_gradients=lambda x, value: x.bounds.low > 0 or value.array() < 0,  # a pad that ties can take the gradient
)
# Near a tie, a function that saturates makes several items equal, which then share the gradient.
AT_EXTREMES: dict[str, Any] = {"tags": ROUNDING, "dtypes": WIDE, "keeps_gradients": False}
REDUCTIONS.explore(
    "extreme-before-rising", extreme(rising(x)), rising(extreme(x)), when=[rises, has_items], **AT_EXTREMES
)
REDUCTIONS.explore(
    "extreme-before-scalar",
    extreme(scaling(x, k)),
    scaling(extreme(x), k),
    when=[keeps_order, has_items],
    **AT_EXTREMES,
)
CONVOLUTIONS.explore(
    "max-pool-before-rising",
    MaxPool(costly(x), kernel, sliding),
    costly(MaxPool(x, kernel, sliding)),
    when=[rises, has_no_empty_window, holds_numbers, lambda sliding: max(sliding.strides) > 1],
    **AT_EXTREMES,
)
real("sum-before-conv", total(conv(x, y)), summed_first, "conv(sums of x, y), at one place", **regrouping(x, y))
REDUCTIONS.real(
    "sum-before-bias",
    ReduceSum(product(a, b) + y, axes, keep),
    summed_without_bias,
    "ReduceSum(product(a, b)) + y * the count",
    bounded=[a, b, y],
)
real(
    "pool-into-conv",
    AveragePool(Conv(x, y, other, groups), kernel, sliding, counts),
    pooled_kernel,
    "Conv(x, the mean of y's shifts) with longer strides",
    **regrouping(x, y),
)
real("merge-pools", AveragePool(inner(x), kernel, sliding, counts), as_one, "one AveragePool of x", bounded=[x])
real(
    "cascade-pools",
    pool(x),
    cascaded,
    "a pool of a smaller pool of x",
    shared=[x],
    tags=ROUNDING | FINITE,
    bounded=[x],
    keeps_gradients=False,
)
