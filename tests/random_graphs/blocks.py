"""The blocks of real networks, with mutations."""

import contextlib
import math

import numpy as np

from eqsat.formats.onnx.tensors import code_of
from eqsat.graph import Mismatch
from eqsat.graph.constants import literal
from eqsat.graph.types import BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT64
from eqsat.ops.draws import SIZES
from eqsat.ops.facts import concrete
from eqsat.ops.windows import END

from . import steps

M, N = SIZES.values()


def mutated(b, x, odds=0.06):
    """Now and then something comes between two operators of a block."""
    return b.pick(steps.binary, steps.binary, steps.unary)(b, x) if b.chance(odds) else x


def apply(b, op, *operands, **attrs):
    swaps = op in ("Add", "Mul") and b.chance(0.3)
    return mutated(b, b.op(op, *operands[:: -1 if swaps else 1], **attrs))


def activations(b, width):
    return b.input(b.pick(*[FLOAT32] * 6, FLOAT16, FLOAT64), (b.pick(M, M, 1, 2), b.pick(N, N, 3), width))


def linear(b, x, width):
    y = apply(b, "MatMul", x, b.const(b.weight(x.dtype, (x.shape[-1], width)).array / 4, x.dtype))
    return apply(b, "Add", y, b.weight(x.dtype, (width,))) if b.chance(0.7) else y


def normalized(b, x):
    count = b.pick(1, 1, 1, 2) if isinstance(x.shape[-2], int) else 1
    scale, shift = (b.weight(x.dtype, x.shape[-count:]) for _ in range(2))
    epsilon, axes = b.pick(1e-5, 1e-3, 1e-12), {"axes": [b.signed(a, x.rank) for a in range(x.rank - count, x.rank)]}
    if b.opset >= 17 and b.chance(0.3):
        return apply(b, "LayerNormalization", x, scale, *[shift] * b.pick(0, 1), axis=-count, epsilon=epsilon)
    if b.chance(0.6):
        x = apply(b, "Sub", x, b.listed("ReduceMean", x, axes))
    squares = apply(b, "Pow", x, 2) if b.chance(0.6) else apply(b, "Mul", x, x)
    root = apply(b, "Sqrt", apply(b, "Add", b.listed("ReduceMean", squares, axes), epsilon))
    x = apply(b, "Div", x, root) if b.chance(0.6) else apply(b, "Mul", x, apply(b, "Div", 1, root))
    x = apply(b, "Mul", x, scale) if b.chance(0.8) else x
    return apply(b, "Add", x, shift) if b.chance(0.6) else x


def activated(b, x):
    kind = b.pick("gelu", "tanh", "swish", "hard", "relu")
    if kind == "gelu":
        gate = apply(b, "Erf", apply(b, "Div", x, math.sqrt(2)))
    elif kind == "tanh":
        cubic = apply(b, "Add", x, apply(b, "Mul", apply(b, "Pow", x, 3), 0.044715))
        gate = apply(b, "Tanh", apply(b, "Mul", cubic, math.sqrt(2 / math.pi)))
    elif kind == "hard":
        return apply(b, "Div", apply(b, "Mul", x, b.op("Clip", apply(b, "Add", x, 3), 0, 6)), 6)
    else:
        return apply(b, "Mul", x, apply(b, "Sigmoid", x)) if kind == "swish" else apply(b, "Relu", x)
    return apply(b, "Mul", apply(b, "Mul", x, apply(b, "Add", gate, 1)), 0.5)


def feed_forward(b, _):
    x = activations(b, b.pick(4, 4, 16))
    hidden = activated(b, linear(b, normalized(b, x) if b.chance(0.6) else x, width := b.pick(4, 24)))
    hidden = apply(b, "Mul", hidden, linear(b, x, width)) if b.chance(0.3) else hidden
    y = apply(b, "Add", linear(b, hidden, x.shape[-1]), x)
    return normalized(b, y) if b.chance(0.4) else y


def rotated(b, x, tables):
    half = concrete(x.shape[3:4])[0] // 2
    first, second = (
        b.listed("Slice", x, {"starts": [i], "ends": [j], "axes": [3]}) for i, j in ((0, half), (half, END))
    )
    turned = b.op("Concat", b.op("Neg", second), first, axis=3)
    return apply(b, "Add", apply(b, "Mul", x, tables[0]), apply(b, "Mul", turned, tables[1]))


def masked(b, scores):
    batch, _, queries, keys = scores.shape
    low = b.pick(float(np.finfo(scores.dtype).min), float(np.finfo(scores.dtype).min), -1e4, -math.inf)
    shape = b.pick((batch, 1, 1, keys), (batch, 1, queries, keys), (queries, keys))
    kind = b.pick("arithmetic", "where", "select", "given", "ones")
    if kind == "given":
        return apply(b, "Add", scores, b.input(scores.dtype, shape))
    keep = b.op("ConstantOfShape", b.vector(shape), value=literal([True])) if kind == "ones" else b.input(BOOL, shape)
    if kind == "select":
        return b.op("Where", keep, scores, low)
    if kind == "where":
        return apply(b, "Add", scores, b.op("Where", keep, 0, b.const(low, scores.dtype)))
    hidden = b.op("Sub", 1, b.op("Cast", keep, to=code_of(scores.dtype)))
    return apply(b, "Add", scores, b.op("Mul", hidden, low))


def attention(b, _):
    heads, width = b.pick(1, 2, 2, 4), b.pick(2, 4)
    fewer = b.pick(heads, heads, max(heads // 2, 1))
    x = activations(b, 4)
    other = x if b.chance(0.8) else b.input(x.dtype, (x.shape[0], b.pick(M, 2), 4))

    def by_head(source, count):
        flat = linear(b, source, count * width)
        return b.op("Transpose", b.reshape(flat, (*source.shape[:2], count, width)), perm=(0, 2, 1, 3))

    def repeated(y):
        shape = (y.shape[0], fewer, heads // fewer, *y.shape[2:])
        wide = b.op("Expand", b.listed("Unsqueeze", y, {"axes": [2]}), b.vector(shape))
        return b.reshape(wide, (y.shape[0], heads, *y.shape[2:]))

    q, k, v = by_head(x, heads), by_head(other, fewer), by_head(other, fewer)
    if other is x and b.chance(0.3):
        angles = b.input(x.dtype, (*b.pick((), (x.shape[0], 1)), x.shape[1], width // 2))
        tables = [b.op(f, b.op("Concat", angles, angles, axis=angles.rank - 1)) for f in ("Cos", "Sin")]
        q, k = rotated(b, q, tables), rotated(b, k, tables)
    if b.chance(0.25):
        past = (k.shape[0], fewer, b.pick(M, 0, 2), width)
        k, v = (b.op("Concat", b.input(x.dtype, past), y, axis=2) for y in (k, v))
    k, v = (repeated(y) if fewer != heads else y for y in (k, v))
    scores = b.op("MatMul", apply(b, "Mul", q, 0.5) if b.chance(0.3) else q, b.op("Transpose", k, perm=(0, 1, 3, 2)))
    scores = apply(b, b.pick("Mul", "Div"), scores, b.pick(2, 0.3, -1)) if b.chance(0.7) else scores
    weights = apply(b, "Softmax", masked(b, scores) if b.chance(0.7) else scores, axis=b.pick(3, 3, 3, 3, 3, 2))
    mixed = b.op("Transpose", apply(b, "MatMul", weights, v), perm=(0, 2, 1, 3))
    return linear(b, b.reshape(mixed, (*x.shape[:2], heads * width)), 4)


def convolutions(b, _):
    spatial = b.pick((5,), (4, 4), (N, 5), (N,), (3, M))
    x = b.input(b.pick(*[FLOAT32] * 6, FLOAT16), (b.pick(1, 2, M), b.pick(1, 2, 4, 6), *spatial))

    def per_channel(b, y):
        shape = b.pick((), (y.shape[1], *[1] * (y.rank - 2)))
        return b.op(b.pick("Add", "Mul", "Mul", "Sub", "Div"), y, b.weight(y.dtype, shape))

    def parallel(b, y):
        (channels,) = concrete(y.shape[1:2])
        count, groups = y.rank - 2, b.pick(1, 1, channels or 1)
        for size in b.rng.choices((1, 3), k=2):
            w = b.weight(y.dtype, (channels, channels // groups, *[size] * count))
            one = b.op("Conv", y, w, pads=[size // 2] * 2 * count, group=groups)
            total = b.op("Add", b.values[-2 if size == 1 else -1], steps.batch_norm(b, one) if b.chance(0.5) else one)
        return b.op("Add", total, y)

    layers = (steps.conv, steps.conv, steps.conv, steps.batch_norm, steps.pad, steps.pool, per_channel, per_channel)
    for _ in range(b.pick(3, 5, 7)):
        with contextlib.suppress(Mismatch):
            x = b.pick(*layers, parallel, activated)(b, x)


def positions(b, _):
    """The shape arithmetic with which exporters make masks and look up positions."""
    ids = b.input(INT64, (M, N))
    past, dtype = b.pick(0, 0, 2, M), b.pick(*sorted(FLOATS, key=str), FLOAT32)
    length = b.op("Add", b.scalar(N), b.scalar(past))
    places = b.op("Range", b.scalar(past), length, 1)
    table = b.weight(dtype, (12, 2))
    b.op("Gather", table, places) if b.chance(0.5) else b.listed("Slice", table, {"starts": [past], "ends": [past + N]})
    rows = b.listed("Unsqueeze", places, {"axes": [1]})
    causal = b.op(b.pick("Less", "Greater", "LessOrEqual"), b.op("Range", 0, length, 1), mutated(b, rows, 0.3))
    wanted = b.vector((M, b.pick(1, -1), b.pick(N, -1), N + past))
    ones = b.op("ConstantOfShape", b.op("Shape", wanted), value=literal([1], INT64))
    wide = b.op("Expand", causal, b.op("Where", b.op("Equal", wanted, b.op("Mul", ones, -1)), ones, wanted))
    given = b.listed("Unsqueeze", b.op("Cast", ids, to=code_of(BOOL)), {"axes": [1, 3]})
    return b.op("Where", b.op("And", wide, given), 0, b.const(np.finfo(dtype).min, dtype))


BLOCKS = (attention, attention, feed_forward, convolutions, convolutions, positions)
