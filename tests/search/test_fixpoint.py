"""Neither a second run nor the greedy passes improve on a result, and restarts keep the promises made for the input."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node, make_tensor_value_info, tensor_dtype_to_np_dtype
from support import assert_same, model, normal, operators

import eqsat
from eqsat.rules import Saturate


def ints(*values):
    return np.array(values, np.int64)


# Trilu has no meaning here, and its operand turns out to be a constant only during the search.
LATE_CONSTANT = model(
    "(float[3,3] x) => (float[3,3] y) { z = Sub(x, x) o = Add(z, c) t = Trilu(o) y = Mul(x, t) }", c=normal(3, 3)
)
CASES = {
    "an opaque operator of a late constant": (LATE_CONSTANT, {"Mul": 1}),
    "both dimensions by one Split": (
        model(
            "(float[m,n] x) => (int64[1] y) { s = Shape(x) a = Gather(s, zero) b = Gather(s, one) y = Add(a, b) }",
            13,
            zero=ints(0),
            one=ints(1),
        ),
        {"Shape": 1, "Split": 1, "Add": 1},
    ),
    "the Size of an input, which the first extraction passes over": (
        model(
            """(float16[m] x) => (float16[m] y, int64 w, int64 n) {
                s = Shape(x) e = Expand(x, s) y = Neg(e) t = Shape(e) u = Add(t, none)
                r = ReduceMean<axes=[0], keepdims=0>(u) w = Where(yes, one, r) n = Size(e) }""",
            13,
            none=ints(0),
            yes=np.bool_(True),
            one=np.int64(1),
        ),
        {"Neg": 1, "Size": 1},
    ),
    "equal outputs of one Split": (
        model(
            """(float x, float[m] like) => (float[m,3] a, float[m,1] b, float[m,3] c) {
                m = Shape(like) s = Concat<axis=0>(m, seven) e = Expand(x, s) a, b, c = Split<axis=1>(e, sizes) }""",
            seven=ints(7),
            sizes=ints(3, 1, 3),
        ),
        {"Shape": 1, "Concat": 1, "Expand": 1, "Split": 1},
    ),
    "equal outputs of a Split whose operand no other node needs": (
        model(
            """(float x, float[m] like) => (float[m,2] a, float[m,2] b, float[m,2] c) {
                m = Shape(like) u = Unsqueeze(six, zero) s = Concat<axis=0>(m, u) e = Expand(x, s)
                a, b, c = Split<axis=1>(e, sizes) }""",
            six=np.int64(6),
            zero=ints(0),
            sizes=ints(2, 2, 2),
        ),
        {"Shape": 1, "Concat": 1, "Expand": 1, "Split": 1},
    ),
    "a Split that is cheaper than the aliases of its results": (
        model(
            "(float[4] x) => (float[0] a, float[4] b, float[0] c) { a, b, c = Split<axis=0>(x, sizes) }",
            sizes=ints(0, 4, 0),
        ),
        {"Split": 1},
    ),
    "a Split whose whole result is its own operand": (
        model(
            """(float[m,2] x) => (float[m,2] r, float[m,0] a, float[m,0] b, float[m,2] c) {
                r = Relu(x) s = Relu(r) a, b, c = Split<axis=1>(s, sizes) }""",
            sizes=ints(0, 0, 2),
        ),
        {"Relu": 1, "Split": 1},
    ),
    "two Splits into the same parts": (
        model(
            """(float[4] x) => (float[2] a, float[2] b, float[2] c, float[0] d, float[2] e) {
                a, b = Split<axis=0>(x, halves) c, d, e = Split<axis=0>(x, with_gap) }""",
            halves=ints(2, 2),
            with_gap=ints(2, 0, 2),
        ),
        {"Split": 2},
    ),
    "a repeated Split whose results are all outputs": (
        model(
            """(float[4] x) => (float[2] a, float[2] b, float[2] c, float[2] d) {
                a, b = Split<axis=0>(x, halves) c, d = Split<axis=0>(x, halves) }""",
            halves=ints(2, 2),
        ),
        {"Split": 2},
    ),
    "a scale that a Gemm takes": (
        model(
            """(float[1,1] x, float[3,2] w, float[2] b) => (float[4,2] y) {
                e = Expand(x, shape) t = Tanh(e) r = Relu(w) g = Gemm<alpha=0.5>(t, r) y = Add(g, b) }""",
            shape=ints(4, 3),
        ),
        {"Tanh": 1, "Expand": 1, "Relu": 1, "Gemm": 1},
    ),
}


def feeds_for(proto):
    types = {i.name: i.type.tensor_type for i in proto.graph.input}
    return {
        name: np.asarray(normal(*(d.dim_value or 2 for d in type.shape.dim)), tensor_dtype_to_np_dtype(type.elem_type))
        for name, type in types.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_no_rival_gains(name):
    before, wanted = CASES[name]
    result = eqsat.optimize(before, verify=False)
    assert operators(result) == wanted and result.report.cost_after <= result.report.cost_before
    assert_same(before, result.model, **feeds_for(before))
    rivals = eqsat.optimize(result.model, verify=False), eqsat.optimize(before, verify=False, strategy="greedy")
    assert result.report.cost_after <= 1.001 * min(rival.report.cost_after for rival in rivals)


def test_a_repeated_split_names_its_outputs():
    """The first one's output takes a second node: an Identity, or that Split at the same price."""
    before = model(
        """(float[m,4] x) => (float[m,0] d, float[m,4] e, float[m,0] f, float[m,4] b) {
            a, b, c = Split<axis=1>(x, sizes) d, e, f = Split<axis=1>(x, sizes) }""",
        sizes=ints(0, 4, 0),
    )
    result = eqsat.optimize(before, verify=False)
    assert result.report.nodes_after == 2 and result.report.cost_after <= result.report.cost_before
    assert_same(before, result.model, **feeds_for(before))


def padded(proto, operand=None):
    """With a chain of 200 nodes that no rule rewrites. It starts at an input of its own, or else at `operand`."""
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    graph, names = proto.graph, [operand or "pad", *(f"pad{i}" for i in range(200))]
    if not operand:
        graph.input.append(make_tensor_value_info("pad", onnx.TensorProto.FLOAT, [512, 512]))
    graph.node.extend(make_node(("Sin", "Cos")[i % 2], [names[i]], [names[i + 1]]) for i in range(200))
    graph.output.append(onnx.ValueInfoProto(name=names[-1]))
    return proto


@pytest.mark.parametrize("name", CASES)
def test_unrelated_nodes_change_nothing(name):
    before, wanted = CASES[name]
    assert operators(eqsat.optimize(padded(before), verify=False)) == {**wanted, "Sin": 100, "Cos": 100}


@pytest.mark.parametrize(("name", "output"), [(0, "y"), (1, "x"), (6, "r")])
def test_a_region_ends_where_no_rule_applies(name, output):
    before, wanted = list(CASES.values())[name]
    assert operators(eqsat.optimize(padded(before, output), verify=False)) == {**wanted, "Sin": 100, "Cos": 100}


def test_a_restart_runs_all_stages_where_its_probe_meets_a_limit():
    before = model(
        """(float[m,3,4] x) => (float[?,3,2] y) {
            t = Tile(x, twice) r = Relu(t) h = MatMul(r, up)
            d = Div(h, root) e = Erf(d) s = Add(e, one) p = Mul(h, s) g = Mul(p, half)
            o = MatMul(g, down) b = Add(o, bias) k = Add(r, b) l = MatMul(k, head) z = Add(l, shift)
            y = Slice(z, zero, last, zero) }""",
        twice=ints(2, 1, 1),
        zero=ints(0),
        last=ints(-1),
        root=np.float32(2**0.5),
        one=np.float32(1),
        half=np.float32(0.5),
        up=normal(4, 2),
        down=normal(2, 4, seed=1),
        bias=normal(4),
        head=normal(4, 2, seed=2),
        shift=normal(2),
    )
    result = eqsat.optimize(before)
    assert result.report.cost_after <= 1.001 * eqsat.optimize(result.model, verify=False).report.cost_after


def test_a_result_costs_what_it_does_when_read_again():
    """The search forms an RMS norm of the centred value. Written out, the nodes are a layer norm."""
    before = model(
        """(float[m,n,4] x) => (float[m,n,4] y) {
            m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, epsilon)
            s = Sqrt(e) r = Div(one, s) n = Mul(c, r) y = Mul(scale, n) }""",
        two=np.float32(2),
        one=np.float32(1),
        epsilon=np.float32(1e-3),
        scale=normal(4),
        opset=16,
    )
    result = eqsat.optimize(before, verify=False)
    assert result.report.cost_after == pytest.approx(eqsat.optimize(result.model, verify=False).report.cost_before)


def test_a_restart_is_reported_explained_drawn_and_verified():
    result = eqsat.optimize(LATE_CONSTANT)
    assert result._outcome.restarts and result.report.verification.status == "verified"
    assert result.report.rules["fold-constants"] == 2
    assert result.report.lower_bound <= result.report.cost_after < result.report.cost_before
    assert [step.rule for chain in result.explain("t").chains for step in chain.steps][-1] == "fold-constants"
    assert [chain.value for chain in result.explain().chains] == ["o", "t"]
    before, after = result.draw().dot.split("after")
    assert "Trilu" in before and "Trilu" not in after


def test_a_schedule_of_ones_own_is_not_restarted():
    assert "Trilu" in operators(eqsat.optimize(LATE_CONSTANT, schedule=Saturate(), verify=False))


def test_a_restart_counts_against_the_budget():
    rounds = eqsat.optimize(LATE_CONSTANT, verify=False).report.rounds
    assert "Trilu" in operators(eqsat.optimize(LATE_CONSTANT, budget=eqsat.Budget(rounds=rounds), verify=False))


def test_losses_at_other_sizes_do_not_add_up():
    """Each merge of three products saves a node, and copies their results. The allowed loss covers one such copy."""
    pairs = [(i, k) for i in range(4) for k in range(3)]
    inputs = ", ".join(f"float[m,4] x{i}" for i in range(4))
    results = ", ".join(f"float[m,8] y{i}{k}" for i, k in pairs)
    body = " ".join(f"y{i}{k} = MatMul(x{i}, w{i}{k})" for i, k in pairs)
    weights = {f"w{i}{k}": normal(4, 8, seed=3 * i + k) for i, k in pairs}
    before = model(f"({inputs}) => ({results}) {{ {body} }}", **weights)
    result = eqsat.optimize(before, verify=False, typical_sizes={"m": (1, 4096)})
    old, new = (
        eqsat.optimize(m, rules=(), typical_sizes={"m": 4096}).report.cost_before for m in (before, result.model)
    )
    assert "Split" in operators(result) and new <= 1.03 * old + 15


@pytest.mark.parametrize(
    ("width", "exponent", "sizes"), [(768, np.float32(2), {"m": 512}), ("n", np.float32([2]), {"m": 512, "n": 768})]
)
def test_a_layer_norm_without_a_shift_is_written_out_at_no_higher_cost(width, exponent, sizes):
    """It ends in an RMS norm, which covers fewer of its nodes. Its shift of zeros takes no node."""
    before = model(
        f"""(float[m,{width}] x, float[{width}] scale) => (float[m,{width}] y) {{
            m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, epsilon)
            s = Sqrt(e) q = Div(c, s) y = Mul(q, scale) }}""",
        13,
        two=exponent,
        epsilon=np.float32(1e-3),
    )
    report = eqsat.optimize(before, typical_sizes=sizes).report
    assert report.nodes_after == report.nodes_before and report.cost_after <= report.cost_before
