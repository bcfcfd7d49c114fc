"""Where the rules must hold back: the floating-point table, empty tensors, and what the runtime cannot run."""

# ruff: noqa: B008

import math

import numpy as np
import pytest
from little_models import SIZES, Little, given, left_of, op, weight

import eqsat

X, HALF, DOUBLE = given(4), given(4, dtype="float16"), given(4, dtype="float64")
INF, NAN = math.inf, math.nan
MASK = np.float32([0, -INF, 0, -INF])

# A graph, values of x that would show a wrong rewrite, and operators that must stay.
TRAPS = {
    "a stored infinity times zero": (lambda x=X: (x + MASK) * 0, [1, 2, 3, 4], "Mul"),
    "a stored infinity minus itself": (lambda x=X: (y := x + MASK) - y, [1, 2, 3, 4], "Sub"),
    "a stored infinity times a zero matrix": (lambda x=X: (x + MASK) @ np.zeros((4, 2), "f"), [1, 2, 3, 4], "MatMul"),
    "a stored infinity times the identity": (lambda x=X: (x + MASK) @ np.eye(4, dtype="f"), [1, 2, 3, 4], "MatMul"),
    "a logarithm minus itself": (lambda x=X: (y := op.Log(x)) - y, [-1, 0, 1, 2], "Log"),
    "an exponential times zero": (lambda x=X: op.Exp(x) * 0, [200, 0, 1, 2], "Exp"),
    "a quotient times zero": (lambda x=X: (1 / x) * 0, [0, 1, 2, 3], "Div"),
    "a power minus itself": (lambda x=X: (y := x**0.3) - y, [-1, 1, 2, 3], "Pow"),
    "an absorbed addend": (lambda x=X: (1 - x) + 1e-12, [1, 1, 0, 2], "Add"),
    "an absorbed addend past a sum": (lambda x=X: ((x + 1) + x * x * -2) + 1e-12, [1, 1, 0, 2], "Add"),
    "an absorbed addend in a difference": (lambda x=X: (x * x + 1e-12) - (x + 1), [-1, 0, 1, 2], "Sub"),
    "rounding by a large addend": (lambda x=X: (x + 1.5 * 2**23) - 1.5 * 2**23, [0.3, 1.6, 2.5, -0.7], "Add"),
    "factors that overflow together": (lambda x=X: x * 1e30 * 1e30, [1e-30, 0, 1e-35, -1e-30], "Mul"),
    "factors that vanish together": (lambda x=X: x * 1e-30 * 1e-30, [1e30, 0, 1e35, -1e30], "Mul"),
    "factors that keep a square finite": (lambda x=X: (x * 1e-15) * (op.Abs(x) * 1e-15), [1e30, 0, 1, 2], "Mul"),
    "a factor that keeps a sum finite": (lambda x=X: op.ReduceSum(x * 1e-10) * 2, [3e38] * 4, "ReduceSum"),
    "half-precision factors": (lambda x=HALF: x * 1000 * 1000, [1e-3, 0, 0.01, -0.02], "Mul"),
    "a narrowing cast": (lambda x=X: x.to("float16").to("float32"), [1.0001, 7e4, 1e-9, 3], "Cast"),
    "a negated comparison of NaN": (lambda x=X: ~(x < 1), [NAN, 0, 1, 2], "Not"),
    "NaN equals nothing": (lambda x=X: op.Equal(x, x), [NAN, 0, 1, 2], "Equal"),
    "a choice that drops NaN": (lambda x=X: op.Where(x > 0, x, 0), [NAN, -1, 1, 2], "Where"),
    "a shift that absorbs the scores": (lambda x=X: op.Softmax(x + -1e9), [1, 2, 3, 4], "Add"),
    "a softmax of nothing but a mask": (lambda x=X: op.ReduceSum(op.Softmax(x - INF)), [1, 2, 3, 4], "Softmax"),
    "integer division": (lambda x=given(4, dtype="int64"): x / 2 * 2, [1, -3, 4, 5], "Div"),
    "the lowest integer": (lambda x=given(4, dtype="int32"): -x < -op.Abs(x), [-(2**31), 0, 1, -1], "Neg"),
    "a hard sigmoid in float64": (lambda x=DOUBLE: op.Clip(x + 3, 0, 6) / 6, [0.1, 1, 2, -1], "Clip"),
    "a hard swish in float64": (lambda x=DOUBLE: x * op.Clip(x + 3, 0, 6) / 6, [0.1, 1, 2, -1], "Clip"),
    "a layer norm in float64": (
        lambda x=DOUBLE: (y := x - op.ReduceMean(x, [-1])) / op.Sqrt(op.ReduceMean(y * y, [-1]) + 0.1),
        [0.1, 1, 2, -1],
        "Sqrt",
    ),
    "a fill of NaN that is moved": (
        lambda x=X: x + op.Expand(np.float32(NAN), [2, 1000]).t(1, 0).reshape(-1, 4),
        [1, 2, 3, 4],
        "Add",
    ),
    "an infinite scale": (
        lambda x=X: x.reshape(1, 2, 2) * np.float32([[-INF], [2]]) + np.float32([[1], [3]]),
        [1, 2, 3, 4],
        "Mul",
    ),
    "a step after two scales": (lambda x=X: op.Floor(x / 49 * 49), [1, 2, 3, 4], "Div"),
}


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name):
    function, items, kept = TRAPS[name]
    assert kept in left_of(function, feeds=[{"x": items}], cost="nodes").split()


@pytest.mark.parametrize(
    ("function", "default", "exact"),
    [
        (lambda x=X: op.Relu(x + 0), "Relu", "Relu"),
        (lambda x=X, y=X: op.Relu(y + (x - x)), "Relu", "Add Relu Sub"),
        (lambda x=X, y=X: op.Relu(y + x * 0), "Relu", "Add Mul Relu"),
        (lambda x=X: x * 3 * 5, "Mul", "Mul Mul"),
        (lambda x=X, w=weight(4, 4): x @ w * 3, "MatMul", "MatMul Mul"),
        (lambda x=given(4, dtype="int64"): op.Abs(x + 3 - 3), "Abs", "Abs"),
    ],
)
def test_exact_turns_off_the_tagged_rules(function, default, exact):
    assert (left_of(function), left_of(function, exact=True)) == (default, exact)


def attention(q=given("m", 2, "n", 4), k=given("m", 2, 5, 4), v=given("m", 2, 5, 4)):
    return op.Softmax(q @ k.t(0, 1, 3, 2) / 2) @ v


def test_attention_that_may_be_empty_is_fused_only_on_request():
    assert "Attention" not in left_of(attention, 23, cost="nodes")
    assert left_of(attention, sizes=SIZES[:3], opset=23, cost="nodes") == "Attention"


def test_attention_of_static_sizes_is_fused():
    heads = given(1, 2, 3, 4)
    assert left_of(lambda q=heads, k=heads, v=heads: attention(q, k, v), 23) == "Attention"


def test_fused_attention_has_the_same_price_when_it_is_read_again():
    heads = given(1, 2, 30, 4)
    first = eqsat.optimize(Little(lambda q=heads, k=heads, v=heads: attention(q, k, v), 23).model)
    assert first.report.operators_after == {"Attention": 1}
    assert eqsat.optimize(first.model).report.cost_before == pytest.approx(first.report.cost_after)


def test_normalization_of_an_axis_that_may_be_empty_stays_written_out():
    left = left_of(lambda x=given(2, "n"): x / op.Sqrt(op.ReduceMean(x**2, [-1]) + 1e-5), 23, cost="nodes")
    assert "RMSNormalization" not in left


def test_no_clip_is_written_where_its_kernel_came_later():
    def relu_is_dear(node):
        return 9 if node.op == "Relu" else 1

    assert left_of(lambda x=DOUBLE: op.Relu(x), 11, cost=relu_is_dear) == "Relu"
    assert left_of(lambda x=DOUBLE: op.Relu(x), 13, cost=relu_is_dear) == "Clip"


def test_size_of_a_backward_slice_on_which_runtimes_disagree_is_not_assumed():
    assert left_of(lambda x=X: op.Shape(x.cut(2, 2**31 - 1, 0, -1))) == "Shape Slice"


def test_size_of_the_nonzeros_of_a_scalar_is_not_assumed():
    assert left_of(lambda x=given(): op.Shape(op.NonZero(x), end=1)) == "NonZero Shape"


def test_exponent_of_a_higher_rank_shifts_the_axes_of_a_mean():
    def projected(x=given(2, 2), c=weight(2), w=weight(2, 2)):
        return (x / op.Sqrt(op.ReduceMean(x ** np.float32([[[2]]]), [1]) + 0.1) * c) @ w

    assert "ReduceMean" in left_of(projected, cost="nodes")


def test_size_after_a_slope_that_widens_is_not_assumed():
    assert left_of(lambda x=X, s=weight(2, 4): op.Size(op.PRelu(x, s))) == "PRelu Size"
