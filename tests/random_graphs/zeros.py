"""Blocks in which zeros make arithmetic needless: pruned layers, gated experts and fixed masks."""

import numpy as np

from eqsat.graph.types import FLOAT32, FLOAT64
from eqsat.ops.facts import concrete

from .blocks import M, N, activated, activations, apply, linear, mutated, normalized


def pruned(b, dtype, shape, block=1):
    """A weight with zero slices along its first two axes, in blocks."""
    array = b.weight(dtype, shape).array / 4
    for axis in range(min(len(shape), 2)):
        if b.chance(0.6):
            dead = np.repeat([b.chance(0.5) for _ in range(shape[axis])], block)[: shape[axis]]
            array[(*[slice(None)] * axis, dead)] = 0
    return b.const(array, dtype)


def pruned_layers(b, _):
    x = activations(b, 4)
    for width in (b.pick(4, 6), b.pick(4, 6), 4):
        y = apply(b, "MatMul", x, pruned(b, x.dtype, (x.shape[-1], width), b.pick(1, 2)))
        y = apply(b, "Add", y, b.weight(x.dtype, (width,))) if b.chance(0.7) else y
        y = apply(b, b.pick("Add", "Mul"), y, x) if y.shape == x.shape and b.chance(0.4) else y
        if b.chance(0.3):
            heads = b.op("Softmax", b.reshape(y, (*y.shape[:2], width // 2, 2)), axis=-1)
            y = b.reshape(heads, y.shape)
        x = b.pick(activated, activated, normalized, mutated)(b, y)
    return x


def pruned_convolutions(b, _):
    x = b.input(FLOAT32, (b.pick(M, 1), 2, 4, 3))
    for _ in range(3):
        (channels,), size = concrete(x.shape[1:2]), b.pick(1, 3)
        groups, width = b.pick((1, b.pick(4, 6, 20)), (1, 4), (channels, channels))
        weight, bias = pruned(b, FLOAT32, (width, channels // groups, size, size)), b.weight(FLOAT32, (width,))
        y = apply(b, "Conv", x, weight, *[bias] * b.pick(0, 1, 1), group=groups, pads=[size // 2] * 4)
        y = apply(b, "Mul", y, pruned(b, FLOAT32, (width, 1, 1))) if b.chance(0.3) else y
        y = b.op("Concat", y, x, axis=1) if y.shape[2:] == x.shape[2:] and b.chance(0.2) else y
        if b.chance(0.2):
            y = b.op(b.pick("MaxPool", "AveragePool"), y, kernel_shape=[3, 1], pads=[1, 0, 1, 0])
        x = activated(b, y)
    return linear(b, b.op("Flatten", x), 2) if b.chance(0.4) else x


def experts(b, _):
    x = b.input(b.pick(FLOAT32, FLOAT32, FLOAT64), (*b.pick((M, N), (N,), (2, 3)), 4))
    logits, count = linear(b, x, 4), b.pick(1, 2)
    scores, chosen = b.op("TopK", logits, b.vector((count,)), results=2, axis=-1)
    nothing = b.op("Expand", b.const(0, x.dtype), b.op("Shape", logits))
    gates = b.op("ScatterElements", nothing, chosen, mutated(b, b.op("Softmax", scores, axis=-1)), axis=-1)
    total = x
    for index in range(b.pick(1, 2, 4)):
        hidden = activated(b, linear(b, x, 6))
        hidden = apply(b, "Mul", hidden, linear(b, x, 6)) if b.chance(0.3) else hidden
        gate = b.listed("Slice", gates, {"starts": [index], "ends": [index + 1], "axes": [x.rank - 1]})
        total = apply(b, "Add", total, apply(b, "Mul", gate, linear(b, hidden, 4)))
    return total


def banded_attention(b, _):
    dtype, batch, rows, keys = b.pick(FLOAT32, FLOAT32, FLOAT64), b.pick((), (M,), (M, 2)), *b.pick((6, 6), (4, 7))
    q, k, v = (b.input(dtype, (*batch, *shape)) for shape in ((rows, 2), (2, keys), (keys, 3)))
    gap = np.arange(rows)[:, None] - np.arange(keys)
    seen = b.pick(gap >= 0, gap > 0, abs(gap) <= 1, np.arange(rows)[:, None] // 3 == np.arange(keys) // 3)
    low, scores = b.pick(-np.inf, np.finfo(dtype).min, -1e9, -50), apply(b, "MatMul", q, k)
    masked = b.pick(
        lambda: b.op("Add", scores, b.const(np.where(seen, 0, low), dtype)),
        lambda: b.op("Where", b.const(seen), scores, b.const(low, dtype)),
        lambda: b.op("Where", b.const(~seen), b.const(low, dtype), scores),
    )()
    weights = b.op("Softmax", masked, axis=-1)
    weights = b.op("Where", b.op("IsNaN", weights), 0, weights) if b.chance(0.5) else weights
    return apply(b, "MatMul", weights, v)


MOTIFS = (pruned_layers, pruned_convolutions, experts, banded_attention)
