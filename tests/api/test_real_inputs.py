"""With default settings, results are right on missing values, masks, large offsets, steps and unequal lengths."""

import numpy as np
import onnx
import pytest
from random_graphs.campaign import Whimsical
from support import model, normal, outputs

import eqsat

f32 = np.float32
COSTS = ("latency", "nodes", *map(Whimsical, range(2)))
GPS = f32([48.8584, 48.8585]) + f32(1e-4) * normal(3600, 2)
MILLISECONDS = 10 * np.arange(1, 2001, dtype=f32)[:, None]
FRAMES = {"k": f32(1000), "rate": f32(100)}


def ints(*items):
    return np.int64(items)


def with_nan(array, *place):
    array[place] = np.nan
    return array


def assert_kept(before, tolerance, **feeds):
    wanted = outputs(before, **feeds)
    for cost in COSTS:
        after = eqsat.optimize(before, cost=cost, verify=False).model
        for old, new in zip(wanted, outputs(after, **feeds)):
            np.testing.assert_allclose(new[np.isfinite(old)], old[np.isfinite(old)], tolerance, tolerance)


GUARD = "i = IsNaN(p) y = Where(i, zero, p)"
# The signature and the nodes, their constants, and the feeds.
SPECIAL = {
    "a row masked throughout": (
        f"(float[2,3] s, float[2,3] m) => (float[2,3] y) {{ a = Add(s, m) p = Softmax(a) {GUARD} }}",
        {"zero": f32(0)},
        {"s": normal(2, 3), "m": f32([[0, 0, 0], [-np.inf] * 3])},
    ),
    "exponentials that all vanish": (
        f"(int32[1,3] s) => (float[1,3] y) {{ a = Cast<to=1>(s) e = Exp(a)"
        f" t = ReduceSum(e, last) p = Div(e, t) {GUARD} }}",
        {"zero": f32(0), "last": ints(1)},
        {"s": np.int32([[-9999] * 3])},
    ),
    "imputation by x - x": (
        "(float[3] x) => (float[3] y) { d = Sub(x, x) known = Equal(d, zero) y = Where(known, x, zero) }",
        {"zero": f32(0)},
        {"x": f32([1, np.nan, -np.inf])},
    ),
    "imputation by x * 0, in a branch": (
        "(float[3] x, bool c) => (bool[3] y) { d = Mul(x, zero) y = If(c) <then_branch = t() => (bool[3] u)"
        " { u = IsNaN(d) }, else_branch = e() => (bool[3] v) { v = IsInf(d) }> }",
        {"zero": f32(0)},
        {"x": f32([1, np.nan, 2]), "c": np.array(True)},
    ),
    "a missing pixel beside a small kernel": (
        "(float[1,3,8,8] x) => (float[1,32,8,8] y) "
        "{ p = Conv(x, a) q = Conv<pads=[1,1,1,1]>(x, b) y = Concat<axis=1>(p, q) }",
        {"a": normal(16, 3, 1, 1), "b": normal(16, 3, 3, 3)},
        {"x": with_nan(normal(1, 3, 8, 8), 0, 0, 4, 4)},
    ),
    "two masks of the lowest float": (
        "(float[1,2] a, float[1,2] b) => (float[1,2] y) "
        "{ p = Mul(a, half) q = Mul(b, half) s = Add(p, q) y = Softmax(s) }",
        {"half": f32(0.5)},
        dict.fromkeys("ab", np.full((1, 2), np.finfo(f32).min)),
    ),
    "an inverse root of -inf": (
        "(float[2] x) => (float[2] y) { y = Pow(x, k) }",
        {"k": f32(-0.5)},
        {"x": f32([4, -np.inf])},
    ),
}


@pytest.mark.parametrize(("text", "constants", "feeds"), SPECIAL.values(), ids=SPECIAL)
def test_a_number_stays_that_number(text, constants, feeds):
    assert_kept(model(text, **constants), 1e-5, **feeds)


def test_a_nan_that_nothing_tests_may_still_become_a_number():
    result = eqsat.optimize(
        model("(float[3] x, float[3] z) => (float[3] y) { d = Sub(x, x) s = Add(z, d) y = Sin(s) }")
    )
    assert result.report.operators_after == {"Sin": 1}


def test_a_form_from_an_earlier_stage_is_still_known_to_be_tested():
    text = "(float[1,n,2] x) => (bool[1,n,4] y) { s = Softmax<axis=2>(x) p = MatMul(s, z) y = Less(p, k) }"
    before = model(text, 11, z=np.zeros((2, 4), f32), k=f32(100))
    assert not outputs(eqsat.optimize(before, verify=False).model, x=f32([[[np.nan, 1]]]))[0].any()


def test_why_not_names_the_test():
    text, constants, _ = SPECIAL["imputation by x - x"]
    assert "the graph tests for that" in str(eqsat.optimize(model(text, **constants)).why_not("sub-self"))


CENTRED = {
    "a mean from a fix": "o = Slice(x, zero, one) c = Sub(x, o) d = Mul(c, metres) y = ReduceMean<axes=[0]>(d)",
    "a mean from a constant": "c = Sub(x, origin) d = Mul(c, metres) y = ReduceMean<axes=[0]>(d)",
    "a layer": "c = Sub(x, origin) d = Mul(c, metres) p = MatMul(d, w) y = Add(p, origin)",
    "a layer whose result is scaled": "c = Sub(x, origin) p = MatMul(c, w) q = Add(p, small) y = Mul(q, metres)",
    "a mean of differences": "c = MatMul(x, minus) d = Mul(c, metres) y = ReduceMean<axes=[0]>(d)",
    "a layer on differences": "c = MatMul(x, minus) p = MatMul(c, w) y = Mul(p, metres)",
    "two shifts": "c = Sub(x, origin) d = Mul(c, three) e = Add(d, small) y = Mul(e, metres)",
}


@pytest.mark.parametrize("nodes", CENTRED.values(), ids=CENTRED)
def test_a_reference_is_subtracted_first(nodes):
    constants = {"zero": ints(0), "one": ints(1), "metres": f32(111000), "origin": GPS[0], "w": normal(2, 2)}
    constants |= {"three": f32(3), "small": f32(1e-3), "minus": f32([[1, -1], [-1, 1]])}
    assert_kept(model(f"(float[3600,2] x) => (float[?,2] y) {{ {nodes} }}", **constants), 1e-3, x=GPS)


def test_a_scale_stays_in_front_of_a_long_sum():
    text = "(float[721,1440] x) => (float y) { c = Sub(x, mean) d = Div(c, spread) y = ReduceMean<keepdims=0>(d) }"
    assert eqsat.optimize(model(text, mean=f32(101325), spread=f32(500))).report.verified


@pytest.mark.parametrize("total", ["MatMul(s, z)", "ReduceSum(s, last)"])
def test_a_scale_that_keeps_float16_in_range_stays_in_front(total):
    text = f"(float[2,8,64] x, float[2,64,8] z) => (float[2,8,?] y) {{ s = Mul(x, k) y = {total} }}"
    after = eqsat.optimize(model(text, k=f32(0.125), last=ints(2))).model
    assert after.graph.node[-1].op_type == total.partition("(")[0]


STEPS = {
    "a running sum": "t = CumSum(f, axis) y = Floor(t)",
    "a sum": "t = ReduceSum(f, last) y = Floor(t)",
    "a product with ones": "t = MatMul(f, ones) y = Floor(t)",
    "a resize": 't = Resize<mode="nearest">(f, , scales) y = Floor(t)',
    "a branch": "y = If(down) <then_branch = t() => (float[?,?] u) { u = Floor(f) },"
    " else_branch = e() => (float[?,?] v) { v = Ceil(f) }>",
    "an unknown operator": "y = ThresholdedRelu<alpha=7.0>(f)",
}


@pytest.mark.parametrize("nodes", STEPS.values(), ids=STEPS)
def test_whole_numbers_reach_a_step_unchanged(nodes):
    text = f"(float[n,1] x, bool down) => (float[?,?] y) {{ s = Div(x, k) f = Mul(s, rate) {nodes} }}"
    constants = {"axis": np.int64(1), "last": ints(1), "ones": np.ones((1, 2), f32), "scales": f32([1, 2])}
    assert_kept(model(text, **FRAMES, **constants), 0, x=MILLISECONDS, down=np.array(True))


def test_a_branch_keeps_the_last_bits_of_what_it_returns():
    body = "() => (float[n,1] u{0}) {{ s{0} = Div(x, k) u{0} = Mul(s{0}, rate) }}"
    branches = f"then_branch = t{body.format(1)}, else_branch = e{body.format(2)}"
    text = f"(float[n,1] x, bool down) => (float[n,1] y) {{ f = If(down) <{branches}> y = Floor(f) }}"
    assert_kept(model(text, **FRAMES), 0, x=MILLISECONDS, down=np.array(True))


@pytest.mark.parametrize("first", ["a = Identity(x)", "p = MatMul(x, w) a = MatMul(p, v)"])
def test_a_threshold_of_a_classical_model_sees_the_same_value(first):
    steps = f"{first} m = Div(a, k) c = Sub(m, mean) s = Div(c, spread)"
    constants = {"k": f32(12), "mean": f32(3.1), "spread": f32(1.7), "w": normal(4, 4), "v": normal(4, 4)}
    before = model(f"(float[n,4] x) => (float[n,4] y) {{ {steps} }}", **constants)
    before.opset_import.add(domain="ai.onnx.ml", version=3)
    before.graph.node.append(onnx.helper.make_node("Binarizer", ["s"], ["y"], domain="ai.onnx.ml"))
    kept = [node.op_type for node in eqsat.optimize(before).model.graph.node]
    assert kept[-4:] == ["Div", "Sub", "Div", "Binarizer"]


def test_a_learned_layer_takes_in_its_scale_before_an_unknown_operator():
    text = "(float[n,8] x) => (float[n,8] y) { p = MatMul(x, w) s = Mul(p, k) y = Hardmax(s) }"
    assert eqsat.optimize(model(text, w=normal(8, 8), k=f32(3))).report.operators_after == {"MatMul": 1, "Hardmax": 1}


LENGTHS = "s = Shape<start=1>(u) t = Shape<start=1>(v) y = Sub(s, t)"


def test_two_lengths_of_one_name_may_differ():
    before = model(
        f"(float[b,seq] u, float[b,seq] v) => (int64[1] y, float[b,?] z) {{ {LENGTHS} z = Concat<axis=1>(u, v) }}"
    )
    for result in (eqsat.optimize(before), eqsat.lower(before).saturate().extract()):
        assert outputs(result.model, u=normal(2, 5), v=normal(2, 9))[0] == [-4]
        assert result.model.graph.input == before.graph.input


def test_sums_of_lengths_that_meet_do_not_make_the_lengths_equal():
    nodes = f"{LENGTHS} a = Concat<axis=1>(u, v) c = Concat<axis=1>(v, u) z = Add(a, c)"
    before = model(f"(float[1,seq] u, float[1,seq] v) => (int64[1] y, float[1,?] z) {{ {nodes} }}")
    assert outputs(eqsat.optimize(before).model, u=normal(1, 5), v=normal(1, 9))[0] == [-4]


@pytest.mark.parametrize(
    "meeting", ["z = Add(u, v)", "w = Transpose(v) z = MatMul(u, w)", "a = Add(u, m) z = Add(v, m)"]
)
def test_lengths_of_one_name_that_meet_are_equal(meeting):
    inputs = "float[2,seq] u, float[2,seq] v, float[2,other] m"
    before = model(
        f"({inputs}) => (int64[1] y, float[?,?] z{', float[?,?] a' * ('a =' in meeting)}) {{ {LENGTHS} {meeting} }}"
    )
    assert "Shape" not in eqsat.optimize(before).report.operators_after


def test_a_typical_size_holds_for_every_dimension_of_its_name():
    before = model("(float[n,8] u, float[n,8] v) => (float[n,8] y, float[n,8] z) { y = Sin(u) z = Sin(v) }")
    one = model("(float[9999,8] u, float[9999,8] v) => (float[n,8] y, float[n,8] z) { y = Sin(u) z = Sin(v) }")
    assert (
        eqsat.optimize(before, typical_sizes={"n": 9999}).report.cost_before == eqsat.optimize(one).report.cost_before
    )
