"""Convolutions: what goes into their weights and pads, and parallel ones as one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from eqsat.graph import Mismatch, Shape, dims
from eqsat.graph.constants import SMALL, Literal, literal
from eqsat.graph.layouts import Perm, blocks, permuted
from eqsat.graph.types import FLOATS, replaced
from eqsat.ops import Add, BiasedConv, Conv, ConvTranspose, Interpolation, Pick, ReduceSum, Resize, Sliding, Term, const
from eqsat.ops.blocks import SpaceToDepth, phases_of
from eqsat.ops.facts import concrete
from eqsat.ops.layout import Concat, Gather, Pad, Reshape, Slice, Split, Transpose
from eqsat.ops.products import subsampling
from eqsat.ops.windows import END, WHOLE, Window, window
from eqsat.rules import ROUNDING, WIDE, Head, Stage, each, variable
from eqsat.rules.family import regrouping
from eqsat.rules.guards import along, are_distinct, laid, same_shapes
from eqsat.rules.moves import distributed, reshaped, transposed
from eqsat.rules.patterns import Call, calls
from eqsat.rules.ranges import holds_numbers, is_moderate, is_scale
from eqsat.rules.windows import is_pointwise, never_empty, steps_of, unit_steps, with_pads

from .common import a, b, c, conv, d, groups, lengths, method, other, p, pads, s, sliding, v, value, w, windows, x, y
from .families import CONVOLUTIONS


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


def enlarged(v: Term, other: Sliding, w: Term, sliding: Sliding, axes: int = 0) -> Term:
    """The kernel that gives under `sliding` what `v` gives under `other`, as large as `w` from axis `axes` on."""
    margins = [(a - c, b - d) for (a, b), (c, d) in zip(sliding.pads, other.pads)]
    if other.strides != sliding.strides or {*other.dilations, *sliding.dilations} != {1} or min(map(min, margins)) < 0:
        raise Mismatch("the kernels do not move alike")
    padded = Pad(v, ((0, 0), (0, 0), *margins), "constant", literal(0, v.dtype)) if any(map(any, margins)) else v
    if padded.shape[axes:] != w.shape[axes:]:
        raise Mismatch("the one kernel does not lie within the other")
    return padded


def plus_input(x: Term, w: Term, sliding: Sliding, groups: int) -> Term | None:
    return plus_scaled(x, w, sliding, groups, const(1, x.dtype))


def plus_scaled(x: Term, w: Term, sliding: Sliding, groups: int, c: Term) -> Term | None:
    """A scale is a pointwise convolution with a diagonal weight."""
    rows, columns = concrete(w.shape[:2])
    if rows != columns * groups or rows * columns > 1024 * SMALL or not is_not_widened(x, c):
        return None
    same = const(np.tile(np.eye(columns), (groups, 1)).reshape(rows, columns, *(1,) * (w.rank - 2)), w.dtype)
    diagonal = scaled(same, along(c, x, 1), groups, 0)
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


def slice_as_stride(x: Term, y: Term, sliding: Sliding, groups: int, windows: Sequence[Window]) -> Term:
    steps = steps_of(windows, Conv(x, y, sliding, groups).shape)
    return Conv(x, y, sliding._replace(strides=tuple(a * b for a, b in zip(sliding.strides, steps))), groups)


def as_product(root: Term, h: Call) -> Term | None:
    """The channels go last for it, where the layouts that led to the image cancel."""
    (x, w), (sliding, groups) = h.operands, h.head.attrs
    if groups > 1 or h.position or not is_pointwise(w.shape[2:], sliding):
        return None
    tokens = Transpose(Reshape(x, (*x.shape[:2], dims.product(x.shape[2:]))), (0, 2, 1))
    return Reshape(Transpose(tokens @ Transpose(Reshape(w, w.shape[:2]), (1, 0)), (0, 2, 1)), root.shape)


def smeared(w: Term, counts: Sequence[int], steps: Sequence[int]) -> Term:
    """The sum of a kernel's shifts: along each spatial axis, so many of them by such a step."""
    for axis, (count, step) in enumerate(zip(counts, steps), 2):
        shifts = (replaced(((0, 0),) * w.rank, axis, (i * step, (count - 1 - i) * step)) for i in range(count))
        w = reduce(Add, [Pad(w, shift, "constant", literal(0, w.dtype)) for shift in shifts]) if count > 1 else w
    return w


def upsampled_kernel(x: Term, lengths: Any, method: Interpolation, w: Term, sliding: Sliding) -> Term | None:
    """Repeating each place n times is a transposed convolution with n ones, and two convolutions compose."""
    ratios = (1 if new is None else dims.exact_quotient(new, old) or 0 for old, new in zip(x.shape, lengths))
    repeats = (method.spacing, method.rounding) in (("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))
    factors, kernel = concrete(tuple(ratios)), concrete(w.shape[2:])
    if method.mode != "nearest" or not repeats or factors[:2] != (1, 1) or 0 in factors:
        return None
    pads = tuple((size - 1 - before, size - 1 - after) for size, (before, after) in zip(kernel, sliding.pads))
    if {*sliding.strides, *sliding.dilations} != {1} or min(map(min, pads)) < 0:
        return None
    flipped = Slice(Transpose(w, (1, 0, *range(2, w.rank))), (WHOLE, WHOLE, *(window(-1, -END, -1, n) for n in kernel)))
    wider = smeared(flipped, factors[2:], sliding.strides)
    return ConvTranspose(x, wider, sliding._replace(strides=factors[2:], pads=pads), 1, (0,) * len(kernel))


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


def padded_conv(h: Call, x: Term, pads: Any, value: Literal) -> Term | None:
    """Runtimes abort on a convolution over an empty image of more than three axes."""
    sliding, groups = h.head.attrs
    is_safe = x.rank <= 5 or never_empty(x)
    return h.head.op(x, *h.operands[1:], with_pads(sliding, pads, value), groups) if is_safe else None


def as_larger_kernel(x: Term, size: int, w: Term, sliding: Sliding) -> Term | None:
    """The channels that came from the places of a block are taps of the kernel."""
    if set(sliding.dilations) != {1}:
        return None
    outputs, _, height, width = w.shape
    taps = Transpose(Reshape(w, (outputs, size, size, x.shape[1], height, width)), (0, 3, 4, 1, 5, 2))
    strides, pads = (tuple(n * size for n in sliding.strides), tuple((a * size, b * size) for a, b in sliding.pads))
    return Conv(x, Reshape(taps, (outputs, x.shape[1], height * size, width * size)), Sliding(strides, (1, 1), pads), 1)


def slices_into_kernel(x: Term, windows: Sequence[Sequence[Window]], w: Term, sliding: Sliding) -> Term | None:
    size, order = phases_of(x.shape, windows)
    by_place = Gather(Reshape(w, (w.shape[0], len(order), x.shape[1], *w.shape[2:])), const(np.argsort(order)), 1)
    return as_larger_kernel(x, size, Reshape(by_place, w.shape), sliding)


def as_dilation(root: Term, x: Term, p: Perm, s: Shape, w: Term, sliding: Sliding, groups: int) -> Term | None:
    """Pixels that were moved into the batch lie between the others again, and the kernel steps over them."""
    sources = {after: permuted(p, before) for before, after in blocks(permuted(x.shape, p), s)}
    batch, channels, *spatial = (sources.get((axis,), ()) for axis in range(len(s)))
    phases = [tuple(axis for axis in batch if axis - 1 in own[-1:]) for own in spatial]
    if not any(phases) or set(sliding.strides) != {1} or any(len(after) > 1 for after in sources):
        return None
    rest = tuple(axis for axis in batch if (axis,) not in phases)
    runs = [rest, channels, *(own + phase for own, phase in zip(spatial, phases))]
    order = (*(axis for axis in p if x.shape[axis] == 1), *(axis for run in runs for axis in run))
    image = Reshape(transposed(x, order), tuple(dims.product(permuted(x.shape, run)) for run in runs))
    steps = concrete(tuple(dims.product(permuted(x.shape, phase)) for phase in phases))
    pads = tuple((a * n, b * n) for (a, b), n in zip(sliding.pads, steps))
    wide = Conv(image, w, Sliding(sliding.strides, tuple(map(mul, sliding.dilations, steps)), pads), groups)
    # The axes of `x` that formed the batch keep their numbers. The result's others count down from -1.
    sizes = dict(enumerate(x.shape)) | {-axis: dim for axis, dim in enumerate(root.shape) if axis}
    found = [*rest, -1, *(axis for i, phase in enumerate(phases, 2) for axis in (-i, *phase))]
    back = tuple(map(found.index, (*batch, *range(-1, -root.rank, -1))))
    return Reshape(Transpose(Reshape(wide, tuple(sizes[axis] for axis in found)), back), root.shape)


size = variable("size")
simplify, explore, merge, real = CONVOLUTIONS.simplify, CONVOLUTIONS.explore, CONVOLUTIONS.merge, CONVOLUTIONS.real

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
padded = calls("h", {2: (Conv,), 3: (BiasedConv,)}, Pad(x, pads, "constant", value))
simplify("pad-into-conv", [h for h in padded if h.args[0].op is Pad], padded_conv, "h(x, ...) with more pads")
real("subtract-convs", conv(x, w) - conv(x, v), conv(x, w - v), when=lambda w, v: w.shape == v.shape, bounded=[x])
real("factor-conv", conv(a, w) + conv(b, w), conv(a + b, w), when=[same_shapes, are_distinct], bounded=[a, b])
real("bias-past-skip", (conv(x, w) + c) + x, (conv(x, w) + x) + c, when=is_moderate)
beside = Conv(x, v, other, groups)
real("bias-past-conv", (conv(x, w) + c) + beside, (conv(x, w) + beside) + c, when=is_moderate)
# In both, v is pointwise.
real("compose-convs", Conv(Conv(x, w, sliding, 1), v, other, 1), then_pointwise, "Conv(x, v @ w)", **regrouping(x, w))
real(
    "pointwise-into-conv",
    Conv(Conv(x, v, other, 1), w, sliding, 1),
    after_pointwise,
    "Conv(x, w @ v)",
    **regrouping(x, v),
)
explore(
    "concat-of-convs",
    Concat(each(Conv(x, w, sliding, 1), same=[x, sliding]), 1),
    lambda x, w, sliding: Conv(x, Concat(w, 0), sliding, 1),
    "Conv(x, Concat(each(w)))",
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
    plus_scaled,
    "Conv(x, w + a diagonal of c)",
    bounded=[x],
)
real("bias-past-scaled-skip", conv(x, w) + (x * d + c), (conv(x, w) + x * d) + c, when=is_moderate, bounded=[x])
real(
    "biases-of-branches",
    (conv(x, w) + c) + (y + d),
    (conv(x, w) + y) + (c + d),
    when=[is_moderate, lambda y, d: is_moderate(d) and not y.facts.value],
    bounded=[y],
    stage=Stage.EXPLORE | Stage.MERGE,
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
real("blocks-into-kernel", Conv(SpaceToDepth(x, size), w, sliding, 1), as_larger_kernel, "Conv(x, a larger kernel)")
pixels = Concat(each(Slice(x, windows), same=[x]), 1)
CONVOLUTIONS.rounds("slices-into-kernel", Conv(pixels, w, sliding, 1), slices_into_kernel, "Conv(x, a larger kernel)")
batched = Reshape(Transpose(x, p), s)
real("batch-is-dilation", Conv(batched, w, sliding, groups), as_dilation, "a dilated Conv of the whole image, laid out")
