"""Rewrites that hold for all sizes but zero. Each result must run on an empty input, whatever the prices prefer."""

import numpy as np
import pytest
from random_graphs.campaign import Whimsical
from support import model, normal, outputs

import eqsat

POOL = "AveragePool<kernel_shape=[3], pads=[1, 1]>"
SWAP = "Transpose<perm=[1, 0, 2]>"
EMPTIED = "Reshape<allowzero=1>"

# The declared shape of x, the nodes, their constants, the shape that is fed, and that of the zeros that result.
CASES = {
    "a pool of an empty batch, transposed": ("m,4,6", f"p = {POOL}(x) y = {SWAP}(p)", {}, (0, 4, 6), (4, 0, 6)),
    "a pool after a transpose": ("4,m,6", f"t = {SWAP}(x) y = {POOL}(t)", {}, (4, 0, 6), (0, 4, 6)),
    "a pool of an empty batch, reshaped": (
        "m,4,6",
        f"p = {POOL}(x) y = Reshape(p, s)",
        {"s": np.int64([2, -1, 6])},
        (0, 4, 6),
        (2, 0, 6),
    ),
    "a pool of a product of no terms": (
        "3,m,2",
        f"t = Transpose<perm=[0, 2, 1]>(x) p = MatMul(t, x) y = {POOL}(p)",
        {},
        (3, 0, 2),
        (3, 2, 2),
    ),
    "a sum of no shares": (
        "2,1,m",
        "t = ReduceSum(x, a) q = Div(x, t) y = ReduceSum(q, a)",
        {"a": np.int64([2])},
        (2, 1, 0),
        (2, 1, 1),
    ),
    "heads of no width": (
        "m,3,6",
        f"p = MatMul(x, w) y = {EMPTIED}(p, s)",
        {"w": normal(6, 0), "s": np.int64([5, 4, 0])},
        (2, 3, 6),
        (5, 4, 0),
    ),
    "positions in no rows, expanded to no columns": (
        "m,1,1",
        "s = Shape<end=1>(x) t = Concat<axis=0>(s, s, two) e = Expand(x, t) a = ArgMin<axis=0>(e) y = Cast<to=1>(a)",
        {"two": np.int64([2])},
        (0, 1, 1),
        (1, 0, 2),
    ),
    "a pool of no pixels, tiled to no images": (
        "1,2,m",
        f"s = Shape<start=2>(x) r = Concat<axis=0>(s, once) t = Tile(x, r) y = {POOL}(t)",
        {"once": np.int64([1, 1])},
        (1, 2, 0),
        (0, 2, 0),
    ),
    "a sum over no images of a pool of no pixels": (
        "m,2,m",
        f"p = {POOL}(x) y = ReduceSum(p, a)",
        {"a": np.int64([0])},
        (0, 2, 0),
        (1, 2, 0),
    ),
    "a pool that leaves nothing of a convolution": (
        "1,2,m",
        "c = Conv(x, w) y = AveragePool<kernel_shape=[2]>(c)",
        {"w": normal(8, 2, 1)},
        (1, 2, 1),
        (1, 8, 0),
    ),
    "a pool scaled to no channels": (
        "m,1,6",
        "p = MaxPool<kernel_shape=[3]>(x) y = Mul(p, k)",
        {"k": normal(0, 1)},
        (2, 1, 6),
        (2, 0, 4),
    ),
    "another number of empty matrices": (
        "m,3,0",
        f"t = Transpose<perm=[0, 2, 1]>(x) a = {EMPTIED}(x, s) b = {EMPTIED}(t, r) y = MatMul(a, b)",
        {"s": np.int64([5, 3, 0]), "r": np.int64([5, 0, 3])},
        (2, 3, 0),
        (5, 3, 3),
    ),
}


@pytest.mark.parametrize(("declared", "nodes", "constants", "fed", "shape"), CASES.values(), ids=CASES)
def test_an_empty_input_gives_zeros(declared, nodes, constants, fed, shape):
    before = model(f"(float[{declared}] x) => (float[?,?,?] y) {{ {nodes} }}", **constants)
    for cost in ("latency", *map(Whimsical, range(12))):
        after = eqsat.optimize(before, cost=cost, verify=False).model
        (y,) = outputs(after, x=np.ones(fed, np.float32))
        np.testing.assert_array_equal(y, np.zeros(shape, np.float32), strict=True)


@pytest.mark.parametrize("nodes", ["e = Expand(k, none) y = MatMul(x, e)", "p = MatMul(z, v) y = MatMul(x, p)"])
def test_a_missing_factor_stays_inside_a_sum_of_no_items(nodes):
    text = f"(float[2,0] x, float k, float[0,3] z, float[3] v) => (float[2] y) {{ {nodes} }}"
    after = eqsat.optimize(model(text, none=np.int64([0])), cost="nodes", verify=False).model
    feeds = {"x": np.zeros((2, 0), "f"), "k": np.array(np.nan, "f"), "z": np.zeros((0, 3), "f")}
    assert outputs(after, **feeds, v=np.full(3, np.nan, "f"))[0].tolist() == [0, 0]
