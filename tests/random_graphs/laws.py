"""Graphs in which a selection, a repetition or a linear map can move far, and near misses in which it cannot."""

import contextlib

from eqsat.graph import Mismatch
from eqsat.graph.types import FLOAT16, FLOAT32, FLOAT64, INT64, replaced
from eqsat.ops.bounds import Bounds
from eqsat.ops.facts import concrete
from eqsat.ops.windows import END

from . import steps
from .blocks import M, N, activated, activations, apply, linear, masked, normalized

# The modes of Resize's coordinates and rounding.
COORDINATES = (None, None, "asymmetric", "align_corners", "pytorch_half_pixel")
NEAREST = (None, "floor", "ceil", "round_prefer_ceil")


def some_of(b, x, layers, counts=(1, 2, 3)):
    for _ in range(b.pick(*counts)):
        with contextlib.suppress(Mismatch, IndexError, ValueError):
            x = b.pick(*layers)(b, x)
    return x


def image(b, channels=None):
    spatial = b.pick((6,), (N,), (4, 4), (5, 6), (N, 4), (7, M))
    return b.input(b.pick(*[FLOAT32] * 8, FLOAT16), (b.pick(1, 2, M), channels or b.pick(2, 4, 8), *spatial))


def convolved(b, x, outputs=None, kernel=None, **attrs):
    """Pointwise, unless `kernel` says otherwise, and padded to keep the size."""
    (channels,), kernel = concrete(x.shape[1:2]), kernel or [1] * (x.rank - 2)
    outputs = outputs or b.pick(1, 2, channels, 8)
    w = b.weight(x.dtype, (outputs, channels // attrs.get("group", 1), *kernel))
    pads = [size // 2 for size in kernel] * 2
    return b.op("Conv", x, w, *[b.weight(x.dtype, (outputs,))] * b.pick(0, 1), pads=pads, **attrs)


def dense(b, x):
    return linear(b, x, b.pick(2, 4, 12))


def selection(b, x):
    """A part of one axis: a stretch, every second element, one index, or a few."""
    axis = b.rng.randrange(x.rank)
    signed, length = b.signed(axis, x.rank), x.shape[axis] if isinstance(x.shape[axis], int) else 1
    kind = b.pick("slice", "slice", "stride", "one", "one", "few", "given", "split")
    if kind == "slice" or (kind == "stride" and b.opset < 10):
        start, end = b.pick((0, 1), (-1, END), (1, END), (0, -1), (1, 3), (0, 2), (-2, END), (0, b.pick(M, N)))
        return b.listed("Slice", x, {"starts": [start], "ends": [end], "axes": [signed]})
    if kind == "stride":
        axes = list(range(2, x.rank)) if x.rank > 2 and b.chance(0.5) else [signed]
        start, end, step = b.pick((0, END, 2), (0, END, 2), (1, END, 2), (0, -1, 3), (-1, -END, -1), (-1, 0, -2))
        lists = {"starts": [start] * len(axes), "ends": [end] * len(axes), "axes": axes, "steps": [step] * len(axes)}
        return b.listed("Slice", x, lists)
    if kind == "split":
        return steps.split(b, x)
    low = -max(length, 1) * (b.opset >= 11)
    if kind == "given":
        return b.op("Gather", x, b.input(INT64, b.pick((), (2,), (M,), (9,)), Bounds(low, length - 1)), axis=signed)
    few = [b.rng.randrange(low, max(length, 1)) for _ in range(b.pick(1, 2, 9))]
    return b.op("Gather", x, b.const(b.pick(0, -(low < 0)) if kind == "one" else few, INT64), axis=signed)


def resized(b, x, like=None):
    """To the spatial sizes of `like`, or by some scale. Now and then the channels are resized too."""
    mode = b.pick("nearest", "linear", "linear", "cubic" if x.rank == 4 else "nearest")
    attrs = {"mode": mode, "coordinate_transformation_mode": b.pick(*COORDINATES)}
    attrs["nearest_mode"] = b.pick(*NEAREST) if mode == "nearest" else None
    attrs["exclude_outside"] = b.pick(None, 1) if mode == "cubic" else None
    attrs["antialias"] = 1 if mode != "nearest" and b.opset >= 18 and b.chance(0.1) else None
    if b.opset >= 13 and (like is not None or b.chance(0.3)):
        sizes = [b.pick(3, 8, N) for _ in x.shape[2:]] if like is None else like.shape[2:]
        return b.op("Resize", x, None, None, b.vector((*x.shape[:2], *sizes)), **attrs)
    channels = 2 if mode == "nearest" and b.chance(0.1) else 1
    scales = b.const([1, channels, *[b.pick(2, 2, 2, 3, 1.5, 0.5, 1)] * (x.rank - 2)], FLOAT32)
    if b.opset < 11:
        return b.op("Resize", x, scales, mode=b.pick("nearest", "linear"))
    if b.chance(0.05):  # outside the image it gives a constant, so its weights do not sum to one
        region = b.const([0, 0, *[-0.3] * (x.rank - 2), 1, 1, *[1.2] * (x.rank - 2)], FLOAT32)
        attrs.update(coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=b.pick(0.0, 2.0))
        return b.op("Resize", x, region, scales, **attrs)
    return b.op("Resize", x, None if b.opset >= 13 else b.const([], FLOAT32), scales, **attrs)


def repetition(b, x):
    """Elements repeated along one axis, in one of the ways in which models do that."""
    axis, times = b.rng.randrange(x.rank), b.pick(2, 3)
    kind = b.pick("interleave", "whole", "tile", "gather", "concat", "resize")
    if kind == "resize":
        return resized(b, x)
    if kind == "tile":
        return b.op("Tile", x, b.vector(replaced([1] * x.rank, axis, times)))
    if kind == "concat":
        return b.op("Concat", *[x] * times, axis=axis)
    if kind == "gather":
        (length,) = concrete((x.shape[axis],))
        return b.op("Gather", x, b.const([i // times for i in range(length * times)], INT64), axis=axis)
    return repeated(b, x, axis, times, interleaved=kind == "interleave")


def repeated(b, x, axis, times, interleaved=True):
    new = axis + interleaved
    wide = b.op("Expand", b.listed("Unsqueeze", x, {"axes": [new]}), b.vector((*x.shape[:new], times, *x.shape[new:])))
    return b.reshape(wide, replaced(x.shape, axis, x.shape[axis] * times))


def residual(b, x):
    return apply(b, "Add", x, linear(b, activated(b, dense(b, x)), x.shape[-1]))


def strided(b, x):
    return convolved(b, x, strides=[b.pick(2, 2, 3)] * (x.rank - 2))


def windowed(b, x):
    return convolved(b, x, kernel=[b.pick(1, 3, 3) for _ in x.shape[2:]])


def bottleneck(b, x):
    return apply(b, "Add", x, convolved(b, activated(b, windowed(b, x)), x.shape[1]))


def averaged(b, x):
    op = b.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax")
    return b.listed(op, x, {"axes": steps.some_axes(b, x.rank)}, keepdims=b.pick(0, 1))


ON_TOKENS = (dense, dense, residual, normalized, activated, steps.softmax, averaged, steps.binary, steps.transpose)
ON_IMAGES = (convolved, windowed, bottleneck, steps.conv, steps.batch_norm, steps.pool, steps.pad, activated, resized)


def selected(b, _):
    """Layers of which only a part is used. Sometimes another user needs an inner value whole."""
    is_image = b.chance(0.4)
    layers = ON_IMAGES if is_image else (*ON_TOKENS, steps.product, steps.reshape, steps.concat, steps.unmodelled)
    inner = some_of(b, image(b) if is_image else activations(b, 4), layers)
    x = some_of(b, inner, layers, (0, 1, 2))
    if b.chance(0.25):
        b.pick(selection, steps.unary)(b, inner)
    return some_of(b, x, (selection, strided, steps.pool) if is_image else (selection,), (1, 1, 2))


def upsampled(b, _):
    """A repetition before layers that might come first."""
    if b.chance(0.5):
        return some_of(b, repetition(b, activations(b, 4)), ON_TOKENS)
    x = resized(b, some_of(b, image(b), (convolved,), (0, 1)))
    return some_of(b, x, (convolved, convolved, steps.batch_norm, activated, windowed, steps.binary, averaged))


def pooled(b, _):
    """Channels are mixed, and then positions."""
    if b.chance(0.5):
        return averaged(b, dense(b, activations(b, 4)))
    return b.pick(steps.pool, averaged, resized)(b, convolved(b, image(b)))


def joined(b, _):
    """A Concat into a product or a convolution: of features and gathered rows, or of levels of a pyramid."""
    if b.chance(0.5):
        first = image(b)
        parts = [first, b.input(first.dtype, replaced(first.shape, 1, b.pick(1, 4)))]
        small = b.input(first.dtype, (first.shape[0], 4, *[2] * (first.rank - 2)))
        parts += [resized(b, some_of(b, small, (convolved,), (0, 1)), first)] * (b.opset >= 13)
        parts = [some_of(b, x, (convolved,), (0, 1)) for x in parts]
        whole = b.op("Concat", *b.rng.sample(parts, len(parts)), axis=1)
        return some_of(b, whole, (convolved, convolved, windowed, steps.conv, steps.batch_norm), (1, 2))
    dtype, rows, links = b.pick(FLOAT32, FLOAT32, FLOAT16, FLOAT64), b.pick(2, 3), b.pick(M, 12)
    points = b.input(dtype, (rows, 4))
    ends = [b.op("Gather", points, b.input(INT64, (links,), Bounds(0, rows - 1))) for _ in range(b.pick(1, 2))]
    whole = b.op("Concat", b.having(dtype, (links, 4)), *ends, axis=b.pick(1, 1, 1, 0))
    return b.pick(dense, dense, steps.product)(b, whole)


def heads(b, x, count, width):
    flat = linear(b, x, count * width)
    return b.op("Transpose", b.reshape(flat, (*x.shape[:2], count, width)), perm=(0, 2, 1, 3))


def attended(b, q, k, v):
    scores = b.op("MatMul", q, b.op("Transpose", k, perm=(0, 1, 3, 2)))
    scores = apply(b, "Mul", scores, 0.25) if b.chance(0.5) else scores
    if b.chance(0.8):
        scores = b.op("Softmax", masked(b, scores) if b.chance(0.3) else scores, axis=3)
    mixed = b.op("Transpose", b.op("MatMul", scores, v), perm=(0, 2, 1, 3))
    return some_of(b, b.reshape(mixed, (*mixed.shape[:2], mixed.shape[2] * mixed.shape[3])), (dense,), (0, 1))


def grouped_heads(b, _):
    """Few new queries against a cache whose heads are repeated."""
    batch, groups, times, length = b.pick(1, M), b.pick(1, 2), b.pick(2, 3), b.pick(N, 16)
    q = b.input(FLOAT32, (batch, groups * times, b.pick(1, 1, 2, N), 4))
    interleaved = b.chance(0.8)
    k, v = (repeated(b, b.input(FLOAT32, (batch, groups, length, 4)), 1, times, interleaved) for _ in range(2))
    return attended(b, q, k, v)


def latent_heads(b, _):
    """Few queries against many frames, whose keys and values need never be computed."""
    batch, count, width = b.pick(1, 2, M), b.pick(1, 2, 3), b.pick(2, 4)
    tokens, frames = (b.input(FLOAT32, (batch, length, 6)) for length in (b.pick(1, 1, 2, N), b.pick(40, 40, N)))
    q = heads(b, tokens, count, width)
    if b.chance(0.5):
        return attended(b, q, heads(b, frames, count, width), heads(b, frames, count, width))
    both = heads(b, frames, count, 2 * width)
    halves = ({"starts": [i], "ends": [i + width], "axes": [3]} for i in (0, width))
    return attended(b, q, *(b.listed("Slice", both, half) for half in halves))


def chained(b, _):
    """Products in a row, with reshapes and transposes between them."""

    def split_last(b, x):
        (width,) = concrete(x.shape[-1:])
        return b.reshape(x, (*x.shape[:-1], 2, width // 2))

    def merge_last(b, x):
        return b.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))

    x = activations(b, b.pick(4, 8))
    for _ in range(b.pick(2, 3, 4)):
        x = some_of(b, x, (dense, steps.product), (1,))
        x = some_of(b, x, (split_last, merge_last, steps.transpose), (0, 1, 2))
    return x


def branches(b, _):
    """Convolutions of one input with different kernels, and perhaps a normalized skip, summed or joined."""
    x = image(b, channels := b.pick(2, 4))
    count, stride, groups = x.rank - 2, b.pick(1, 1, 2), b.pick(1, 1, 2, channels)

    def branch():
        attrs = {"strides": [stride] * count, "group": groups if b.chance(0.85) else 1}
        y = convolved(b, x, channels, [b.pick(1, 3, 3, 5) for _ in range(count)], **attrs)
        return some_of(b, y, (*[steps.batch_norm] * 5, activated), (0, 1))

    parts = [branch() for _ in range(b.pick(2, 3, 4))]
    if stride == 1 and b.chance(0.6):
        parts.append(b.pick(steps.batch_norm, steps.batch_norm, lambda b, x: x)(b, x))
    b.rng.shuffle(parts)
    if b.chance(0.2):
        return b.op("Concat", *parts, axis=1)
    total = parts[0]
    for part in parts[1:]:
        total = apply(b, b.pick("Add", "Add", "Add", "Add", "Sub"), total, part)
    return total


MOTIFS = (selected, selected, selected, upsampled, pooled, joined, grouped_heads, latent_heads, chained, branches)
