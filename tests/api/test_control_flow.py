"""Bodies and local functions are optimized with what is known outside them."""

import numpy as np
import onnx.parser
import pytest
from support import assert_same, model, normal, operators

import eqsat

X = normal(2, 3)
BRANCHES = """y = If(c) <
    then_branch = a () => (float[n,3] t) { m = Mul(x, one) t = Relu(m) },
    else_branch = b () => (float[n,3] e) { m = Neg(hidden) k = Neg(m) e = Add(k, x) }>"""


@pytest.mark.parametrize("condition", [False, True])
def test_both_branches_shrink_and_what_they_capture_stays(condition):
    text = f"(float[n,3] x, bool c) => (float[n,3] y) <float one = {{1}}> {{ hidden = Sin(x) {BRANCHES} }}"
    result = eqsat.optimize(model(text))
    assert operators(result) == {"If": 1, "Sin": 1, "Relu": 1, "Add": 1}
    assert_same(model(text), result.model, x=X, c=np.array(condition))


@pytest.mark.parametrize(("width", "left"), [(3, {"Relu": 1}), (4, {"Sin": 1, "Add": 1})])
def test_a_condition_that_the_shapes_decide(width, left):
    before = model(f"""(float[n,3] x) => (float[n,3] y) <float one = {{1}}, int64 i = {{1}}, int64 w = {{{width}}}> {{
        hidden = Sin(x) s = Shape(x) size = Gather(s, i) c = Equal(size, w) {BRANCHES} }}""")
    result = eqsat.optimize(before)
    assert operators(result) == left
    assert_same(before, result.model, x=X)


@pytest.mark.parametrize("trips", [0, 3])
def test_a_loop_knows_outer_constants_but_not_its_carried_values(trips):
    before = model("""(float[2,3] x, int64 n) => (float[2,3] y) <float[2,3] zero = {0, 0, 0, 0, 0, 0}> {
        y = Loop(n, "", zero) <body = b (int64 i, bool c, float[2,3] sum) => (bool go, float[2,3] next) {
            go = Identity(c) same = Add(x, zero) next = Add(sum, same) }> }""")
    result = eqsat.optimize(before)
    assert operators(result) == {"Loop": 1, "Identity": 1, "Add": 1}
    assert_same(before, result.model, x=X, n=np.array(trips))


def test_a_scan():
    before = model("""(float[3] start, float[n,3] x) => (float[3] last, float[n,3] all) {
        last, all = Scan(start, x) <num_scan_inputs = 1,
            body = b (float[3] sum, float[3] row) => (float[3] next, float[3] out) {
                minus = Neg(row) next = Sub(sum, minus) out = Relu(next) }> }""")
    result = eqsat.optimize(before)
    assert operators(result) == {"Scan": 1, "Add": 1, "Relu": 1}
    assert_same(before, result.model, start=normal(3), x=X)


def test_a_local_function_is_optimized_at_each_call():
    before = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[n,3] x) => (float[n,3] y) <float one = {1}> { a = local.scaled(x, one) y = local.scaled(a, x) }
        <domain: "local", opset_import: ["" : 17]>
        scaled (v, k) => (r) { m = Mul(v, k) r = Tanh(m) }""")
    result = eqsat.optimize(before)
    assert operators(result) == {"Tanh": 2, "Mul": 1}
    assert_same(before, result.model, x=X)


def test_work_goes_on_around_unknown_operators_and_they_are_never_merged():
    before = model("""(float[3] x) => (float[3] y) {
        a = Neg(x) b = Neg(a) p = my.Op(b) q = my.Op(b) same = Identity(q) y = Sub(p, same) }""")
    assert operators(eqsat.optimize(before)) == {"my::Op": 2, "Sub": 1}


def test_sequences_pass_through():
    before = model("""(float[2,3] x) => (float[2,3] y) <int64 i = {1}> {
        a = Neg(x) b = Neg(a) both = SequenceConstruct(a, b) y = SequenceAt(both, i) }""")
    result = eqsat.optimize(before)
    assert operators(result)["Neg"] <= 1
    assert_same(before, result.model, x=X)


def test_no_body_is_searched_once_the_time_is_up():
    def branch(op, i):
        return f"b () => (float[2,3] out) {{ once = Neg(v{i}) twice = Neg(once) out = {op}(twice) }}"

    steps = (
        f"v{i + 1} = If(c) <then_branch = {branch('Sin', i)}, else_branch = {branch('Cos', i)}>" for i in range(20)
    )
    before = model(f"(float[2,3] v0, bool c) => (float[2,3] v20) {{ {' '.join(steps)} }}")
    result = eqsat.optimize(before, time_limit=0)
    assert result.report.rounds < 10
    assert any("time limit" in remark for remark in result.report.remarks)
    assert_same(before, result.model, v0=X, c=np.array(True))


def test_a_body_that_no_rule_applies_to_takes_no_round():
    def rounds(count):
        branches = """then_branch = a () => (float[2,3] t) {{ t = Sin(v{0}) }},
            else_branch = b () => (float[2,3] e) {{ e = Cos(v{0}) }}"""
        steps = (f"v{i + 1} = If(c) <{branches.format(i)}>" for i in range(count))
        before = model(f"(float[2,3] v0, bool c) => (float[2,3] v{count}) {{ {' '.join(steps)} }}")
        return eqsat.optimize(before, verify=False).report.rounds

    assert rounds(10) == rounds(1)


SQUEEZED = """s = Shape<start=2>(x) c = Equal(s, one) p = If(c) <
    then_branch = a () => (float[] t) { t = Squeeze(x, last) },
    else_branch = b () => (float[] e) { e = Identity(x) }>"""


def squeezing(rest):
    constants = "<float[1,2,1] w = {2, -1}, int64[1] one = {1}, int64[1] last = {-1}>"
    return model(f"(float[n,2,t] x) => (float[n,?,?] y) {constants} {{ {SQUEEZED} {rest} }}")


def test_a_branch_goes_whose_rank_a_later_node_refuses():
    before = squeezing("u = Unsqueeze(p, last) y = Conv(u, w)")
    result = eqsat.optimize(before, verify=False)
    assert "If" not in operators(result)
    assert_same(before, result.model, x=normal(3, 2, 1))


def test_both_branches_stay_where_both_ranks_do():
    before = squeezing("f = Flatten(p) y = Unsqueeze(f, last)")
    result = eqsat.optimize(before, verify=False)
    for length in (1, 4):
        assert_same(before, result.model, x=normal(3, 2, length))


def test_a_sequence_from_a_known_branch_needs_no_identity():
    """Before opset 14, Identity takes no sequence."""
    side = "() => (seq(float[2]) {0}) {{ {0} = SequenceConstruct(x) }}".format
    text = f"{{ y = If(c) <then_branch = a {side('t')}, else_branch = b {side('e')}> }}"
    result = eqsat.optimize(model(f"(float[2] x) => (seq(float[2]) y) <bool c = {{1}}> {text}", 13), verify=False)
    assert operators(result) == {"SequenceConstruct": 1}
