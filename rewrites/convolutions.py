"""Convolutions and pools: what goes into their weights and pads, and parallel ones as one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from eqsat.graph import Mismatch, Shape, dims
from eqsat.graph.constants import SMALL, Literal, literal
from eqsat.graph.types import FLOAT32, FLOATS, replaced
from eqsat.ops import (
    Add,
    AveragePool,
    BatchNorm,
    BiasedConv,
    BiasedConvTranspose,
    Concat,
    Conv,
    ConvTranspose,
    Interpolation,
    MaxPool,
    Pad,
    Pick,
    ReduceSum,
    Reshape,
    Resize,
    Slice,
    Sliding,
    Split,
    Term,
    Transpose,
    const,
)
from eqsat.ops.facts import concrete
from eqsat.ops.layout import END, WHOLE, Window, window
from eqsat.ops.products import subsampling
from eqsat.rules import CONSTANT, ROUNDING, Head, any_of, each, same_type, variables, widened, zeros
from eqsat.rules.moves import distributed, reshaped
from eqsat.rules.patterns import Call, calls

from .common import (
    EXPLORE,
    MERGE,
    WIDE,
    along,
    are_distinct,
    b,
    c,
    d,
    differenced,
    epsilon,
    holds_numbers,
    is_finite,
    is_moderate,
    is_scale,
    laid,
    one_row,
    p,
    pads,
    s,
    v,
    value,
    w,
    windows,
    x,
    y,
)
from .families import CONVOLUTIONS

conv = any_of("conv", (Conv, ConvTranspose))
pool = any_of("pool", (MaxPool, AveragePool))
biased = any_of("biased", (BiasedConv, BiasedConvTranspose))
sliding, other, groups, kernel, counts = variables("sliding other groups kernel counts")
lengths, method = variables("lengths method")
mean, variance = variables("mean variance", CONSTANT)
CHANNEL_BLOCK = 8


def fits(root: Term, conv: Head, x: Term, w: Term) -> bool:
    return root.shape == conv(x, w).shape


def scaled(w: Term, vector: Term, groups: int, axis: int) -> Term:
    """The weight's axis 0 runs over all groups, and its axis 1 within one."""
    if axis == 0 or groups == 1 or not vector.rank:
        return w * laid(vector, w.rank - 1 - axis)
    rows, columns, *kernel = concrete(w.shape)
    factors = reshaped(vector, (groups, 1, columns, *(1,) * len(kernel)))
    return reshaped(reshaped(w, (groups, rows // groups, columns, *kernel)) * factors, w.shape)


def scale_after(root: Term, conv: Head, x: Term, w: Term, c: Term) -> Term:
    return conv(x, scaled(w, along(c, root, 1), conv.attrs[1], conv.op is ConvTranspose))


def scale_before(conv: Head, x: Term, c: Term, w: Term) -> Term:
    return conv(x, scaled(w, along(c, x, 1), conv.attrs[1], conv.op is Conv))


def shift_before(x: Term, c: Term, w: Term, sliding: Sliding, groups: int) -> Term:
    bias = ReduceSum(scaled(w, along(c, x, 1), groups, 1), tuple(range(1, w.rank)), False)
    return Conv(x, w, sliding, groups) + laid(bias, w.rank - 2)


def is_not_widened(x: Term, c: Term) -> bool:
    return (x * c).shape == x.shape and is_scale(c)


def with_bias(root: Term, conv: Head, x: Term, y: Term, c: Term) -> Term:
    bias = widened(along(c, root, 1), root.shape[1:2])
    return (BiasedConv if conv.op is Conv else BiasedConvTranspose)(x, y, bias, *conv.attrs)


def with_pads(sliding: Sliding, pads: Any, value: Literal) -> Sliding:
    amounts = concrete(tuple(amount for pair in pads for amount in pair))
    if value.array() != 0 or any(amounts[:4]) or min(amounts) < 0:
        raise Mismatch("not zeros added to the spatial axes")
    return sliding._replace(pads=tuple((a + c, b + d) for (a, b), (c, d) in zip(sliding.pads, pads[2:])))


def enlarged(v: Term, other: Sliding, w: Term, sliding: Sliding, axes: int = 0) -> Term:
    """The kernel that gives under `sliding` what `v` gives under `other`, as large as `w` from axis `axes` on."""
    margins = [(a - c, b - d) for (a, b), (c, d) in zip(sliding.pads, other.pads)]
    if other.strides != sliding.strides or {*other.dilations, *sliding.dilations} != {1} or min(map(min, margins)) < 0:
        raise Mismatch("the kernels do not move alike")
    padded = Pad(v, ((0, 0), (0, 0), *margins), "constant", literal(0, v.dtype)) if any(map(any, margins)) else v
    if padded.shape[axes:] != w.shape[axes:]:
        raise Mismatch("the one kernel does not lie within the other")
    return padded


def unit_steps(count: int) -> Sliding:
    return Sliding((1,) * count, (1,) * count, ((0, 0),) * count)


def plus_input(x: Term, w: Term, sliding: Sliding, groups: int, c: Term | None = None) -> Term | None:
    """The input, scaled by `c` if that is given, is a pointwise convolution with a diagonal weight."""
    rows, columns = concrete(w.shape[:2])
    if rows != columns * groups or rows * columns > 1024 * SMALL:
        return None
    same = const(np.tile(np.eye(columns), (groups, 1)).reshape(rows, columns, *(1,) * (w.rank - 2)), w.dtype)
    diagonal = same if c is None else scaled(same, along(c, x, 1), groups, 0)
    return Conv(x, w + enlarged(diagonal, unit_steps(w.rank - 2), w, sliding), sliding, groups)


def enlarged_to_siblings(
    root: Sequence[Term], x: Term, w: Sequence[Term], sliding: Sequence[Sliding]
) -> Iterator[tuple[Term, Term]]:
    """Each kernel takes the size of the largest, so that the convolutions can merge."""
    largest, moves = max(zip(w, sliding), key=lambda pair: concrete((dims.product(pair[0].shape[2:]),)))
    for part, weight, own in zip(root, w, sliding):
        with suppress(Mismatch):
            if weight.shape[2:] != largest.shape[2:]:
                yield part, Conv(x, enlarged(weight, own, largest, moves, axes=2), moves, 1)


def summands_as_one(x: Term, w: Term, y: Term, v: Term, sliding: Sliding) -> Term | None:
    fits = replaced(x.shape, 1, 1) == replaced(y.shape, 1, 1) and replaced(w.shape, 1, 1) == replaced(v.shape, 1, 1)
    return Conv(Concat([x, y], 1), Concat([w, v], 1), sliding, 1) if fits and are_distinct(x, y) else None


def as_groups(x: Sequence[Term], w: Sequence[Term], sliding: Sliding) -> Term | None:
    fits = len(x) > 1 and len({part.shape for part in x}) == len({weight.shape for weight in w}) == 1
    return Conv(Concat(x, 1), Concat(w, 0), sliding, len(x)) if fits else None


def stride_as_slice(x: Term, y: Term, sliding: Sliding, groups: int) -> Term | None:
    skips = subsampling(x.shape, y.shape[2:], sliding)
    strides = tuple(step if skip == WHOLE else 1 for step, skip in zip(sliding.strides, skips[2:]))
    return None if strides == sliding.strides else Conv(Slice(x, skips), y, sliding._replace(strides=strides), groups)


def steps_of(windows: Sequence[Window], shape: Shape) -> tuple[int, ...]:
    """Of a slice that takes every n-th place along the spatial axes, from the first on."""
    steps = tuple(step for _, _, step in windows)
    is_plain = all(step > 0 and own == window(0, END, step, n) for own, step, n in zip(windows, steps, shape))
    if not is_plain or len(shape) < 3 or steps[:2] != (1, 1) or set(steps) == {1}:
        raise Mismatch("the slice is no stride")
    return steps[2:]


def slice_as_stride(x: Term, y: Term, sliding: Sliding, groups: int, windows: Sequence[Window]) -> Term:
    steps = steps_of(windows, Conv(x, y, sliding, groups).shape)
    return Conv(x, y, sliding._replace(strides=tuple(a * b for a, b in zip(sliding.strides, steps))), groups)


def slice_as_pool(x: Term, windows: Sequence[Window]) -> Term:
    """Between convolutions, ONNX Runtime keeps channels in blocks. It can pool them so, and not slice them."""
    sliding = unit_steps(x.rank - 2)._replace(strides=steps_of(windows, x.shape))
    return AveragePool(x, (1,) * (x.rank - 2), sliding, False)


def as_product(root: Term, h: Call) -> Term | None:
    """The channels go last for it, where the layouts that led to the image cancel."""
    (x, w), (sliding, groups) = h.operands, h.head.attrs
    if groups > 1 or h.position or not is_pointwise(w.shape[2:], sliding):
        return None
    tokens = Transpose(Reshape(x, (*x.shape[:2], dims.product(x.shape[2:]))), (0, 2, 1))
    return Reshape(Transpose(tokens @ Transpose(Reshape(w, w.shape[:2]), (1, 0)), (0, 2, 1)), root.shape)


def upsampled_kernel(x: Term, lengths: Any, method: Interpolation, w: Term, sliding: Sliding) -> Term | None:
    """Repeating each place n times is a transposed convolution with n ones, and two convolutions compose."""
    factors = concrete(
        tuple(1 if new is None else dims.exact_quotient(new, old) or 0 for old, new in zip(x.shape, lengths))
    )
    repeats = (method.spacing, method.rounding) in (("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))
    kernel, moves = concrete(w.shape[2:]), {*sliding.strides, *sliding.dilations}
    pads = tuple((size - 1 - before, size - 1 - after) for size, (before, after) in zip(kernel, sliding.pads))
    if (
        method.mode != "nearest"
        or not repeats
        or factors[:2] != (1, 1)
        or 0 in factors
        or moves != {1}
        or min(map(min, pads)) < 0
    ):
        return None
    flipped = Slice(Transpose(w, (1, 0, *range(2, w.rank))), (WHOLE, WHOLE, *(window(-1, -END, -1, n) for n in kernel)))
    for axis, times in enumerate(factors):
        shifts = (replaced(((0, 0),) * w.rank, axis, (i, times - 1 - i)) for i in range(times))
        flipped = (
            reduce(Add, [Pad(flipped, shift, "constant", literal(0, w.dtype)) for shift in shifts])
            if times > 1
            else flipped
        )
    return ConvTranspose(x, flipped, sliding._replace(strides=factors[2:], pads=pads), 1, (0,) * len(kernel))


def is_pointwise(kernel: Shape, sliding: Sliding) -> bool:
    return {*kernel, *sliding.strides} == {1} and not sliding.padded


def then_pointwise(x: Term, w: Term, sliding: Sliding, v: Term, other: Sliding) -> Term | None:
    if not is_pointwise(v.shape[2:], other):
        return None
    product = reshaped(v, v.shape[:2]) @ reshaped(w, (w.shape[0], dims.product(w.shape[1:])))
    return Conv(x, reshaped(product, (v.shape[0], *w.shape[1:])), sliding, 1)


def after_pointwise(x: Term, v: Term, other: Sliding, w: Term, sliding: Sliding) -> Term | None:
    if not is_pointwise(v.shape[2:], other):
        return None
    product = Transpose(reshaped(v, v.shape[:2]), (1, 0)) @ reshaped(w, (*w.shape[:2], dims.product(w.shape[2:])))
    return Conv(x, reshaped(product, (w.shape[0], v.shape[1], *w.shape[2:])), sliding, 1)


def side_by_side(
    root: Sequence[Term], x: Term, w: Sequence[Term], sliding: Sliding, groups: Sequence[int]
) -> Iterator[tuple[Term, Term]]:
    for kernel in dict.fromkeys(weight.shape[1:] for weight in w):
        members = [(part, weight) for part, weight, n in zip(root, w, groups) if weight.shape[1:] == kernel and n == 1]
        if len(members) > 1:
            whole = Conv(x, Concat([weight for _, weight in members], 0), sliding, 1)
            split = Split(whole, 1, concrete(tuple(weight.shape[0] for _, weight in members)))
            yield from ((part, Pick(split, i)) for i, (part, _) in enumerate(members))


def as_batch_norm(x: Term, c: Term, d: Term) -> Term | None:
    if x.rank < 3 or not isinstance(channels := x.shape[1], int) or not along(c, x, 1).rank:
        return None
    scale, shift = (widened(along(constant, x, 1), (channels,)) for constant in (c, d))
    return BatchNorm(x, scale, shift, np.zeros(channels), np.ones(channels), 0.0)


def has_blocks_of_channels(root: Term, conv: Head, x: Term) -> bool:
    """For these, ONNX Runtime has a faster kernel on images than on sequences."""
    inputs, outputs = concrete((x.shape[1], root.shape[1]))
    is_depthwise = conv.attrs[1] == inputs == outputs
    return not inputs % CHANNEL_BLOCK and not outputs % CHANNEL_BLOCK and (conv.attrs[1] == 1 or is_depthwise)


def as_image(root: Term, conv: Head, x: Term, w: Term) -> Term:
    sliding, groups, *extra = conv.attrs
    image, kernel = (Reshape(term, one_row(term.shape)) for term in (x, w))
    in_a_row = Sliding((1, *sliding.strides), (1, *sliding.dilations), ((0, 0), *sliding.pads))
    return Reshape(conv.op(image, kernel, in_a_row, groups, *((0, *more) for more in extra)), root.shape)


def can_pad_itself(x: Term) -> bool:
    """ONNX Runtime aborts on a convolution over an empty image of more than three axes."""
    return x.rank <= 5 or never_empty(x)


def never_empty(x: Term) -> bool:
    """Runtimes refuse to pool an empty image, whatever its pads."""
    return dims.all_positive(x.shape[2:])


simplify, explore, merge, both, real = (
    CONVOLUTIONS.simplify,
    CONVOLUTIONS.explore,
    CONVOLUTIONS.merge,
    CONVOLUTIONS.both,
    CONVOLUTIONS.real,
)

explore(
    "expand-batch-norm",
    BatchNorm(x, c, d, mean, variance, epsilon),
    lambda x, c, d, mean, variance, epsilon: BatchNorm.expanded([x, c, d, mean, variance], (epsilon,)),
    "x * a scale + a shift",
    tags=ROUNDING,
)
real("fuse-batch-norm", x * c + d, as_batch_norm, "BatchNorm(x, c, d, 0, 1)", when=[same_type(x), is_finite])
both(
    "expand-bias",
    biased(x, y, b),
    lambda biased, x, y, b: biased.op.expanded([x, y, b], biased.attrs),
    "conv(x, y) + b",
    tags=ROUNDING,
)
simplify(
    "drop-zero-bias",
    biased(x, y, zeros),
    lambda biased, x, y: (Conv if biased.op is BiasedConv else ConvTranspose)(x, y, *biased.attrs),
    "conv(x, y)",
)
both(
    "fuse-bias",
    conv(x, y) + c,
    with_bias,
    "biased(x, y, c)",
    when=lambda root, conv, x, y: fits(root, conv, x, y),
    tags=ROUNDING,
)
explore("scale-after-conv", conv(x, w) * c, scale_after, "conv(x, w * c)", when=[fits, is_scale], tags=ROUNDING)
explore("scale-before-conv", conv(x * c, w), scale_before, "conv(x, w * c)", when=is_not_widened, tags=ROUNDING)
real(
    "shift-before-conv",
    Conv(x + c, w, sliding, groups),
    shift_before,
    "Conv(x, w) + the sums of w * c",
    when=[lambda sliding: not sliding.padded, is_not_widened, is_moderate],
    rounded=[x],
)
simplify(
    "pad-into-conv",
    Conv(Pad(x, pads, "constant", value), y, sliding, groups),
    lambda x, pads, value, y, sliding, groups: Conv(x, y, with_pads(sliding, pads, value), groups),
    "Conv(x, y) with more pads",
    when=can_pad_itself,
)
simplify(
    "pad-into-biased-conv",
    BiasedConv(Pad(x, pads, "constant", value), y, b, sliding, groups),
    lambda x, pads, value, y, b, sliding, groups: BiasedConv(x, y, b, with_pads(sliding, pads, value), groups),
    "BiasedConv(x, y, b) with more pads",
    when=can_pad_itself,
)
simplify(
    "pool-of-one",
    pool(x),
    x,
    when=[lambda pool: is_pointwise(*pool.attrs[:2]), lambda pool, x: pool.op is AveragePool or holds_numbers(x)],
)
simplify(
    "pad-into-average-pool",
    AveragePool(Pad(x, pads, "constant", value), kernel, sliding, counts),
    lambda x, pads, value, kernel, sliding: AveragePool(x, kernel, with_pads(sliding, pads, value), True),
    "AveragePool(x) with more pads, which count",
    when=[never_empty, lambda sliding, counts: counts or not sliding.padded],
)
simplify(
    "pad-into-max-pool",
    MaxPool(Pad(x, pads, "constant", value), kernel, sliding),
    lambda x, pads, value, kernel, sliding: MaxPool(x, kernel, with_pads(sliding, pads, value)),
    "MaxPool(x) with more pads, where x is never negative",
    when=[
        never_empty,
        lambda x: x.bounds.low >= 0 and not x.bounds.nan,
        lambda sliding, pads, value, kernel: (
            set(sliding.dilations) == {1}
            and all(max(p) < n for p, n in zip(with_pads(sliding, pads, value).pads, kernel))
        ),
    ],
    keeps_gradients=lambda x: x.bounds.low > 0,  # a pad that ties with an item can take its gradient
)
real("subtract-convs", conv(x, w) - conv(x, v), conv(x, w - v), when=lambda w, v: w.shape == v.shape, bounded=[x])
real(
    "factor-conv",
    conv(x, w) + conv(y, w),
    conv(x + y, w),
    when=lambda x, y: x.shape == y.shape and are_distinct(x, y),
    bounded=[x, y],
)
real("bias-past-skip", (conv(x, w) + c) + x, (conv(x, w) + x) + c, when=is_moderate)
real(
    "bias-past-conv",
    (conv(x, w) + c) + Conv(x, v, other, groups),
    (conv(x, w) + Conv(x, v, other, groups)) + c,
    when=is_moderate,
)
real(
    "compose-convs",
    Conv(Conv(x, w, sliding, 1), v, other, 1),
    then_pointwise,
    "Conv(x, v @ w), where v is pointwise",
    rounded=lambda x, w: differenced(x, w),
    bounded=[x],
)
real(
    "pointwise-into-conv",
    Conv(Conv(x, v, other, 1), w, sliding, 1),
    after_pointwise,
    "Conv(x, w @ v), where v is pointwise",
    rounded=lambda x, v: differenced(x, v),
    bounded=[x],
)
explore(
    "concat-of-convs",
    Concat(each(Conv(x, w, sliding, 1), same=[x, sliding]), 1),
    lambda x, w, sliding: Conv(x, Concat(w, 0), sliding, 1),
    "Conv(x, Concat(each(w)))",
)
merge(
    "conv-as-image",
    conv(x, w),
    as_image,
    "Reshape(conv(x as an image of one row, w likewise))",
    when=[lambda w: w.rank == 3 and w.shape[2] != 1, has_blocks_of_channels],
    tags=ROUNDING,
    dtypes=[FLOAT32],
)
merge(
    "merge-convs", Conv(x, w, sliding, groups), side_by_side, "parts of Conv(x, Concat(all the w))", shared=[x, sliding]
)
real(
    "add-convs",
    Conv(x, w, sliding, groups) + Conv(x, v, other, groups),
    lambda x, w, sliding, v, other, groups: Conv(x, w + enlarged(v, other, w, sliding), sliding, groups),
    "Conv(x, w + v enlarged)",
    dtypes=FLOATS,
    bounded=[x],
)
real("add-skip-to-conv", Conv(x, w, sliding, groups) + x, plus_input, "Conv(x, w + the identity)", bounded=[x])
real(
    "add-scaled-skip-to-conv",
    Conv(x, w, sliding, groups) + x * c,
    lambda x, w, sliding, groups, c: plus_input(x, w, sliding, groups, c),
    "Conv(x, w + a diagonal of c)",
    when=is_not_widened,
    bounded=[x],
)
real(
    "bias-past-scaled-skip",
    conv(x, w) + (x * c + d),
    (conv(x, w) + x * c) + d,
    when=lambda d: is_moderate(d),
    bounded=[x],
)
real(
    "biases-of-branches",
    (conv(x, w) + c) + (y + d),
    (conv(x, w) + y) + (c + d),
    when=[is_moderate, lambda y, d: is_moderate(d) and not y.facts.value],
    bounded=[y],
    stage=EXPLORE | MERGE,
)
real(
    "conv-over-concat",
    Conv(Concat(each(x), 1), w, sliding, 1),
    lambda x, w, sliding: distributed(Head(Conv, (sliding, 1)), [Concat(x, 1), w], 0),
    "the sum of each Conv(x, its channels of w)",
)
real(
    "upsample-into-conv",
    Conv(Resize(x, lengths, method), w, sliding, 1),
    upsampled_kernel,
    "ConvTranspose(x, sums of w shifted)",
    bounded=[x],
)
explore(
    "stride-is-slice",
    Conv(x, y, sliding, groups),
    stride_as_slice,
    "Conv(every n-th place of x, y), where y is pointwise",
    on_demand=True,
)
explore(
    "slice-into-stride", Slice(Conv(x, y, sliding, groups), windows), slice_as_stride, "Conv(x, y) with longer strides"
)
merge(
    "slice-is-pool",
    Slice(x, windows),
    slice_as_pool,
    "AveragePool(x) over single places",
    when=lambda x, windows: x.rank == 4 and never_empty(x) and min(step for _, _, step in windows[2:]) > 1,
    dtypes=[FLOAT32],
)
explore(
    "convs-as-groups",
    Concat(each(Conv(x, w, sliding, 1), same=[sliding]), 1),
    as_groups,
    "Conv(Concat(each(x)), Concat(each(w))) in groups",
)
merge(
    "summands-as-one-conv",
    Conv(x, w, sliding, 1) + Conv(y, v, sliding, 1),
    summands_as_one,
    "Conv(Concat(x, y), Concat(w, v))",
    tags=ROUNDING,
    dtypes=WIDE,
)
merge(
    "enlarge-kernel",
    Conv(x, w, sliding, 1),
    enlarged_to_siblings,
    "Conv(x, w padded to its largest sibling)",
    shared=[x],
    when=holds_numbers,
    tags=ROUNDING,
)
# Only behind a product, with which it can then merge.
layers = [Transpose(x @ v, p), Transpose(x @ v + c, p)]
images = [*layers, *(Reshape(layer, s) for layer in layers)]
real(
    "pointwise-is-product",
    [calls("h", {2: (Conv,)}, image)[0] for image in images],
    as_product,
    "Reshape(Transpose(Transpose(the image) @ the weight transposed))",
)
