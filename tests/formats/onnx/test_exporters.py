"""What is left of the spellings that exporters and quantizers write."""

# ruff: noqa: B008

import numpy as np
import pytest
from little_models import SIZES, given, left_of, op, weight

IMAGE, PLANE, SCORES = given("m", 4, 6, 6), given(2, 3, "m", "n"), given("m", 4)
STEP, STEPS, ZEROS = np.float32(0.05), np.float32([0.1, 0.2, 0.05, 0.3]), np.int8([0, 1, -2, 3])
LOWEST = float(np.finfo(np.float32).min)


def channels_last(function, x):
    return function(x.t(0, 2, 3, 1)).t(0, 3, 1, 2)


def quantized(x, scale=STEP, zero=np.int8(1), **axis):
    return op.DequantizeLinear(op.QuantizeLinear(x, scale, zero, **axis), scale, zero, **axis)


def guarded(scores):
    return op.Where(op.IsNaN(weights := op.Softmax(scores)), np.float32(0), weights)


def masking(keep, value):
    return op.Where(keep, np.float32(0), np.float32(value))


def padded_to_fours(x):
    """PyTorch lists the pads from the last axis on, and its exporter reorders them at run time."""
    h, w = (op.Mod(-op.Shape(x, start=axis, end=axis + 1), [4]) for axis in (2, 3))
    pairs = op.Concat([0], w, [0], h, [0, 0, 0, 0], axis=0).reshape(-1, 2)
    return op.Pad(x, pairs.cut(-1, -(2**63) + 1, 0, -1).t(1, 0).reshape(-1))


def pooled(x, value):
    return op.MaxPool(op.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], value), kernel_shape=[3, 3], strides=[2, 2])


def grouped(x, groups):
    ones = np.ones(groups, np.float32)
    return op.Reshape(op.InstanceNormalization(x.reshape(0, groups, -1), ones, 0 * ones), op.Shape(x))


KEEP = given("m", 4, dtype="bool")
LEFT = {
    "channels last around a norm": (
        lambda x=IMAGE: channels_last(lambda y: y / op.ReduceL2(y, [3]), x),
        "Div ReduceL2",
    ),
    "channels last around a LogSumExp": (
        lambda x=IMAGE._replace(dtype=np.dtype("int8")): channels_last(
            lambda y: op.ReduceLogSumExp(y, [3]), op.Cast(x, to=1)
        ),
        "Cast ReduceLogSumExp",
    ),
    "channels last before ArgMax": (lambda x=IMAGE: op.ArgMax(x.t(0, 2, 3, 1), axis=3, keepdims=0), "ArgMax"),
    "channels last around CumSum": (lambda x=IMAGE: channels_last(lambda y: op.CumSum(y, np.int64(3)), x), "CumSum"),
    "channels last around quantizers": (lambda x=IMAGE: channels_last(quantized, x), "DequantizeLinear QuantizeLinear"),
    "channels last around quantizers by channel": (
        lambda x=IMAGE: channels_last(lambda y: quantized(y, STEPS, ZEROS, axis=3), x),
        "DequantizeLinear QuantizeLinear",
    ),
    "transposes that are each quantized": (
        lambda x=IMAGE: quantized(channels_last(quantized, quantized(x))),
        "DequantizeLinear QuantizeLinear",
    ),
    "quantized with two scales": (
        lambda x=IMAGE: quantized(quantized(x), 2 * STEP),
        "DequantizeLinear DequantizeLinear QuantizeLinear QuantizeLinear",
    ),
    "quantized convolution": (
        lambda x=IMAGE, w=weight(4, 4, 1, 1): quantized(op.Conv(quantized(x), quantized(w))).cut(0, 1, 1),
        "Conv DequantizeLinear DequantizeLinear DequantizeLinear QuantizeLinear QuantizeLinear QuantizeLinear Slice",
    ),
    "guard after a finite mask": (
        lambda x=given("m", 4, dtype="int64"), keep=KEEP: guarded(op.Cast(x, to=1) + masking(keep, LOWEST)),
        "Add Cast Softmax Where",
    ),
    "guard of scores that may be missing": (
        lambda x=SCORES, keep=KEEP: guarded(x + masking(keep, LOWEST)),
        "Add IsNaN Softmax Where Where",
    ),
    "pads to a multiple": (lambda x=PLANE: padded_to_fours(x), "Concat Mod Neg Pad Shape"),
    "pad of -inf": (lambda x=IMAGE: pooled(x, -np.inf), "MaxPool"),
    "pad of a number": (lambda x=IMAGE: pooled(x, -1), "MaxPool Pad"),
    "blocks into channels": (
        lambda x=IMAGE: x.reshape(-1, 4, 3, 2, 3, 2).t(0, 3, 5, 1, 2, 4).reshape(-1, 16, 3, 3),
        "SpaceToDepth",
    ),
    "pixel shuffle": (
        lambda x=given("m", 8, 3, 3): x.reshape(-1, 2, 2, 2, 3, 3).t(0, 1, 4, 2, 5, 3).reshape(-1, 2, 6, 6),
        "DepthToSpace",
    ),
    "blocks there and back": (
        lambda x=IMAGE: op.Exp(op.DepthToSpace(op.SpaceToDepth(x, blocksize=2), blocksize=2)),
        "Exp",
    ),
    "groups of one channel": (
        lambda x=PLANE, a=weight(3, 1, 1), b=weight(3, 1, 1): grouped(x, 3) * a + b,
        "InstanceNormalization",
    ),
}


@pytest.mark.parametrize("name", LEFT)
def test_what_is_left(name):
    function, wanted = LEFT[name]
    assert left_of(function, sizes=SIZES[:3]) == wanted


@pytest.mark.parametrize(
    "mask",
    [lambda keep: masking(keep, -np.inf), lambda keep: masking(keep, LOWEST) + masking(keep, LOWEST / 2)],
    ids=["-inf", "two that overflow together"],
)
def test_guard_stays_where_a_row_can_be_masked_with_infinity(mask):
    feeds = [{"x": [[1, 2, 3, 4]], "keep": [[False] * 4]}]
    assert "IsNaN" in left_of(lambda x=SCORES, keep=KEEP: guarded(x + mask(keep)), feeds=feeds)


def test_a_late_reshape_gives_an_earlier_one_its_meaning():
    """A length of 0 would copy another size in the first, and fails in the second."""

    def function(x=given("m", 2, "n", 4)):
        batch, length = op.Shape(x, end=1), op.Shape(x, start=2, end=3)
        swapped = op.Reshape(x, op.Concat([-1], length, [4], axis=0)).t(0, 2, 1)
        return op.Reshape(swapped, op.Concat(batch, [2, 4], length, axis=0))

    assert left_of(function) == "Transpose"
