"""Roundabout spellings of one operator, with the nodes that are left of each."""

import numpy as np
import pytest
from support import model, normal, operators

import eqsat


def ints(*items):
    return np.array(items, np.int64)


PIXELS = " ".join(f"p{i} = Slice(x, at{i}, end, plane, two)" for i in range(4))
CASES = {
    "pixels in the batch are a dilation": (
        """(float[1,2,8,8] x) => (float[1,3,4,4] y) {
            t = Transpose<perm = [1, 0, 2, 3]>(x) d = SpaceToDepth<blocksize = 2>(t)
            n = Transpose<perm = [1, 0, 2, 3]>(d) c = Conv(n, w) u = Transpose<perm = [1, 0, 2, 3]>(c)
            e = DepthToSpace<blocksize = 2>(u) y = Transpose<perm = [1, 0, 2, 3]>(e) }""",
        {"w": normal(3, 2, 3, 3)},
        {"Conv": 1},
    ),
    "pixel slices are a larger kernel": (
        f"(float[n,2,8,8] x) => (float[n,3,2,2] y) {{ {PIXELS} c = Concat<axis = 1>(p0, p1, p2, p3) y = Conv(c, w) }}",
        {f"at{i}": ints(i % 2, i // 2) for i in range(4)}
        | {"end": ints(8, 8), "plane": ints(2, 3), "two": ints(2, 2), "w": normal(3, 8, 3, 3)},
        {"Conv": 1},
    ),
    "an expanded index takes whole rows": (
        "(float[9,64] x, int64[3,1] i) => (float[3,64] y) { e = Expand(i, shape) y = GatherElements(x, e) }",
        {"shape": ints(3, 64)},
        {"Reshape": 1, "Gather": 1},
    ),
    "one-hot rows are a lookup": (
        """(float[n,6] x) => (float[n,4] y) {
            p = Softmax(x) i = ArgMax<axis = 1, keepdims = 0>(p) h = OneHot(i, six, values) y = MatMul(h, table) }""",
        {"six": np.array(6), "values": np.float32([0, 1]), "table": normal(6, 4)},
        {"ArgMax": 1, "Gather": 1},
    ),
    "an identity pairs the rows of two inputs": (
        """(float[n,4] a, float[n,4] b) => (float[n] y) {
            p = Gemm<transB = 1>(a, b) e = EyeLike(p) m = Mul(p, e) y = ReduceSum<keepdims = 0>(m, one) }""",
        {"one": ints(1)},
        {"Mul": 1, "ReduceSum": 1},
    ),
    "a layout works on quantized integers": (
        "(int8[n,2,3] x) => (int8[n,6] y) { d = DequantizeLinear(x, s, z) f = Flatten(d) y = QuantizeLinear(f, s, z) }",
        {"s": np.float32(0.125), "z": np.int8(3)},
        {"Flatten": 1},
    ),
    "shuffled amounts are joined in their new order": (
        """(int64[1] n) => (int64[4] y) {
            c = Concat<axis = 0>(n, rest) r = Reshape(c, pairs) t = Transpose(r) y = Reshape(t, flat) }""",
        {"rest": ints(1, 2, 3), "pairs": ints(2, 2), "flat": ints(4)},
        {"Concat": 1},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_plain_spelling_is_found(name):
    text, constants, wanted = CASES[name]
    result = eqsat.optimize(model(text, **constants))
    assert result.report.verified
    assert sum(operators(result).values()) == sum(wanted.values())
    assert wanted.keys() - {"Reshape", "Flatten"} <= operators(result).keys()
