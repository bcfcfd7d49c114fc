"""Rewrites that hold but for special values or shapes. Each result must keep what ONNX Runtime gave."""

import numpy as np
import pytest
from random_graphs.campaign import Whimsical
from support import model, outputs

import eqsat

COSTS = ("latency", *map(Whimsical, range(8)))
STRETCH = 'Resize<mode="linear", coordinate_transformation_mode="asymmetric">'

# The shape of x, the nodes, their constants, x and y. Each graph itself makes an infinity or a huge value.
CASES = {
    "an inverse root of -inf": ("2", "l = Log(x) y = Pow(l, k)", {"k": np.float32(-0.5)}, [0, np.e], [0, 1]),
    "a huge scale after a mean": (
        "1,1,2",
        "p = AveragePool<kernel_shape=[2]>(x) y = Mul(p, k)",
        {"k": np.float32(3e38)},
        [[[2, -2]]],
        [[[0]]],
    ),
    "a resized row beside an infinite one": (
        "1,1,1,2",
        f"l = Log(x) a = {STRETCH}(x, , s) b = {STRETCH}(l, , s) c = Concat<axis=2>(a, b) "
        "n = IsNaN(c) f = Cast<to=1>(n) y = ReduceProd<axes=[2]>(f)",
        {"s": np.float32([1, 1, 1, 2])},
        [[[[0, 0]]]],
        [[[[0, 0, 0, 0]]]],
    ),
}


@pytest.mark.parametrize(("shape", "nodes", "constants", "x", "y"), CASES.values(), ids=CASES)
def test_a_number_stays_a_number(shape, nodes, constants, x, y):
    before = model(f"(float[{shape}] x) => (float{list(np.shape(y))} y) {{ {nodes} }}", **constants)
    for cost in COSTS:
        after = eqsat.optimize(before, cost=cost, verify=False).model
        np.testing.assert_allclose(outputs(after, x=np.float32(x))[0], y, rtol=1e-6)


def test_an_exact_result_keeps_the_layout_of_a_minimum_among_nans():
    text = "(float[1,2,1,2] x) => (float[1] y) { r = Reshape(x, s) y = ReduceMin<axes=[1, 2], keepdims=0>(r) }"
    before, x = model(text, s=np.int64([1, 2, 2])), np.float32([[[[2, np.nan]], [[3, 1]]]])
    for cost in COSTS:
        after = eqsat.optimize(before, cost=cost, exact=True, verify=False).model
        np.testing.assert_array_equal(outputs(after, x=x), outputs(before, x=x))


def test_no_scalar_is_padded():
    text = "(float[1] x) => (float y) { r = Reshape(x, s) p = Pad(r, pads) y = Reshape(p, scalar) }"
    before = model(text, s=np.int64([1, 1]), pads=np.int64([0] * 4), scalar=np.int64([]))
    for cost in COSTS:
        after = eqsat.optimize(before, cost=cost, rules="reshape-before-pad", verify=False).model
        assert outputs(after, x=np.float32([3])) == [3]


def test_the_scale_of_one_channel_is_not_broadcast():
    norms = "p = InstanceNormalization(a, s, s) q = InstanceNormalization(b, s, s) y = Concat<axis=1>(p, q)"
    before = model(f"(float[1,1,2] a, float[1,n,2] b, float[1] s) => (float[1,?,2] y) {{ {norms} }}")
    x = np.float32([[[-3, 3]]])
    for cost in ("nodes", *COSTS):
        after = eqsat.optimize(before, cost=cost, verify=False).model
        np.testing.assert_allclose(outputs(after, a=x, b=x, s=np.float32([1]))[0], [[[0, 2], [0, 2]]], atol=1e-5)


@pytest.mark.parametrize("strategy", ["saturation", "backtracking"])
def test_a_test_for_nan_holds_for_what_has_moved_in_front_of_it(strategy):
    product = eqsat.tensor("x", [2, 3, 6]) @ np.zeros((6, 6), "f")
    result = eqsat.optimize((product <= product)[:, :, -2:], verify=False, strategy=strategy)
    x = np.ones((2, 3, 6), "f")
    x[1, 0] = np.nan
    (y,) = result.graph.format.runner(result.graph)[1]({"x": x})
    assert y.tolist() == (~np.isnan(x[:, :, -2:])).tolist()
