import numpy as np
import onnx
import pytest
from graphs import graph, run
from support import command, model, normal, python

from eqsat import EqsatError, edit, load, ops

CHAIN = """(float[n,3] x) => (float[n,3] y) <float half = {0.5}, float two = {2}> {
    [shift] a = Add(x, half)
    [scale] y = Mul(a, two) }"""
MLP = """(float[n,3] x) => (float[n,2] y) {
    [fc1] h = MatMul(x, w1)
    [bias] b = Add(b1, h)
    [act] r = Relu(b)
    [fc2] y = MatMul(r, w2) }"""
RESIDUAL = "(float[n,3] x) => (float[n,3] y) { t = Tanh(x) [join] s = Add(x, t) y = Neg(s) }"
WEIGHTS = {"w1": normal(3, 4), "b1": normal(4), "w2": normal(4, 2)}
X = normal(5, 3)


def operators(graph):
    return [node.op for node in graph.nodes]


def test_nodes_are_found_by_name_value_number_and_operator():
    g = graph(MLP, **WEIGHTS)
    assert {edit.find(g, key) for key in ("act", "r", 2, "2", "#2", "Relu")} == {g.nodes[2]}
    assert edit.find_all(g, "MatMul") == edit.find_all(g, ops.MatMul) == [g.nodes[0], g.nodes[3]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fc_1", "the nearest: fc1"),
        ("MatMul", "2 nodes; choose one of #0, #3"),
        ("9", "has 4 nodes"),
        ("x", "an input"),
    ],
)
def test_a_name_that_fits_no_one_node(name, message):
    with pytest.raises(EqsatError, match=message):
        edit.find(graph(MLP, **WEIGHTS), name)


def test_remove_leaves_the_original_and_drops_what_only_the_node_used():
    g = graph(CHAIN)
    edited = edit.remove(g, "shift")
    assert (operators(edited), list(edited.constants), operators(g)) == (["Mul"], ["two"], ["Add", "Mul"])
    np.testing.assert_array_equal(run(edited, x=X)[0], X * 2)


def test_the_output_keeps_its_name():
    g = edit.remove(graph(CHAIN), "scale")
    assert (operators(g), g.outputs) == (["Add"], ("y",))
    np.testing.assert_array_equal(run(g, x=X)[0], X + 0.5)
    g = edit.remove(g, "shift")
    assert (operators(g), list(g.inputs), g.outputs) == (["Identity"], ["x"], ("y",))
    np.testing.assert_array_equal(run(g, x=X)[0], X)


def test_two_outputs_that_become_one_value_keep_both_names():
    g = edit.remove(graph("(float[5,3] x) => (float[5,3] a, float[5,3] b) { a = Relu(x) b = Neg(a) }"), "b")
    assert g.outputs == ("a", "b")
    np.testing.assert_array_equal(*run(g, x=X))


@pytest.mark.parametrize("stripped", [False, True])
def test_remove_passes_on_the_operand_that_is_no_weight(stripped):
    g = graph(MLP, **WEIGHTS)
    g = edit.remove(edit.strip(g)[0] if stripped else g, "bias")
    assert edit.find(g, "act").inputs == ("h",)
    assert ("b1" in g.missing) == stripped


def test_remove_asks_which_of_two_activations_to_keep():
    with pytest.raises(EqsatError, match="either x or t"):
        edit.remove(graph(RESIDUAL), "join")
    assert operators(edit.remove(graph(RESIDUAL), "join", keep="x")) == ["Neg"]
    with pytest.raises(EqsatError, match="y is not one of its operands"):
        edit.remove(graph(RESIDUAL), "join", keep="y")


def test_what_was_unused_stays():
    g = graph("(float[3] x) => (float[3] y) <float spare = {7}> { idle = Abs(x) a = Relu(x) y = Neg(a) }")
    edited = edit.remove(g, "a")
    assert (operators(edited), list(edited.constants)) == (["Abs", "Neg"], ["spare"])


def test_a_mismatch_is_named():
    with pytest.raises(EqsatError, match=r"'fc1'.*'bias'\) would get float32\[4\] and float32\[n, 3\].*broadcast"):
        edit.remove(graph(MLP, **WEIGHTS), "fc1")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("c = Cast<to=1>(x) y = Sigmoid(c)", "Sigmoid.* would get int64"),
        ("c = Cast<to=1>(x) y = Selu(c)", "Selu.* would get int64"),
        ("c = Cast<to=1>(x) y = my.Secret(c)", "Secret.* nothing says"),
    ],
)
def test_an_element_type_that_an_operator_does_not_take(nodes, message):
    with pytest.raises(EqsatError, match=message):
        edit.remove(graph(f"(int64[3] x) => (float[3] y) {{ {nodes} }}"), "c", retype=True)


def test_a_mismatch_inside_a_branch():
    text = """(float[5,3] x, bool c) => (float[5,2] y) { h = MatMul(x, w1)
        y = If<then_branch = a () => (float[5,2] p) { p = MatMul(h, w2) },
               else_branch = b () => (float[5,2] q) { q = MatMul(h, w2) }>(c) }"""
    with pytest.raises(EqsatError, match="sizes 3 and 4 must be equal"):
        edit.remove(graph(text, **WEIGHTS), "h")
    edited = edit.insert(graph(text, **WEIGHTS), "h", ops.Relu)
    want = np.maximum(X @ WEIGHTS["w1"], 0) @ WEIGHTS["w2"]
    np.testing.assert_allclose(run(edited, x=X, c=np.array(True))[0], want, rtol=1e-5)


def test_an_output_changes_its_type_only_on_request():
    with pytest.raises(EqsatError, match=r"output y would be float32\[n, 4\] instead of float32\[n, 2\]"):
        edit.remove(graph(MLP, **WEIGHTS), "fc2")
    assert run(edit.remove(graph(MLP, **WEIGHTS), "fc2", retype=True), x=X)[0].shape == (5, 4)


@pytest.mark.parametrize(
    ("after", "layer", "want"),
    [
        ("shift", ops.Relu, np.maximum(X + 0.5, 0) * 2),
        ("x", lambda v: -v, (0.5 - X) * 2),
        ("y", ops.Abs, abs(X + 0.5) * 2),
        ("a", lambda v: v @ normal(3, 3) + 1, ((X + 0.5) @ normal(3, 3) + 1) * 2),
        ("a", ops.Swish, (X + 0.5) / (1 + np.exp(-X - 0.5)) * 2),
        ("a", lambda v: v + ops.Expand(ops.const(1, v.dtype), v.shape), (X + 1.5) * 2),
        ("a", lambda v: v, (X + 0.5) * 2),
    ],
)
def test_insert(after, layer, want):
    edited = edit.insert(graph(CHAIN), after, layer)
    assert (list(edited.inputs), edited.outputs) == (["x"], ("y",))
    np.testing.assert_allclose(run(edited, x=X)[0], want, rtol=1e-4, atol=1e-6)


def test_insert_before_one_user():
    edited = edit.insert(graph(RESIDUAL), "x", ops.Abs, before="join")
    np.testing.assert_allclose(run(edited, x=X)[0], -abs(X) - np.tanh(X), atol=1e-6)


def test_an_inserted_layer_is_checked():
    with pytest.raises(EqsatError, match=r"MatMul would get float32\[n, 3\] and float32\[4, 4\]: sizes 3 and 4"):
        edit.insert(graph(CHAIN), "a", lambda v: v @ normal(4, 4))
    with pytest.raises(EqsatError, match=r"'scale'.* would get float16\[n, 3\] and float32"):
        edit.insert(graph(CHAIN), "a", lambda v: ops.Cast(v, np.dtype("float16")))
    with pytest.raises(EqsatError, match="ONNX cannot write Not"):
        edit.insert(graph(CHAIN), "a", ops.Not)


def test_replace_with_a_value_a_term_or_a_constant():
    g = graph(RESIDUAL)
    for new, want in [("x", -2 * X), (edit.value(g, "x") * 3, -4 * X), (np.ones(3, np.float32), -X - 1), (1, -X - 1)]:
        edited = edit.replace(g, "t", new)
        assert "Tanh" not in operators(edited)
        np.testing.assert_allclose(run(edited, x=X)[0], want, rtol=1e-6)


def test_replace_orders_the_nodes_anew_and_refuses_a_cycle():
    g = graph("(float[5,3] x) => (float[5,3] y) { a = Relu(x) b = Neg(a) c = Abs(x) y = Add(b, c) }")
    np.testing.assert_array_equal(run(edit.replace(g, "a", "c"), x=X)[0], 0 * X)
    with pytest.raises(EqsatError, match="computed from it"):
        edit.replace(g, "a", "b")


def test_a_replaced_shape_is_checked():
    g = graph("(float[6] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }")
    with pytest.raises(EqsatError, match="sizes 6 and 16"):
        edit.replace(g, "s", [4, 4])


def test_cut():
    part = edit.cut(graph(MLP, **WEIGHTS), inputs=["fc1"], outputs=["r"])
    assert (str(part.inputs["h"]), list(part.inputs), list(part.constants)) == ("float32[n, 4]", ["h"], ["b1"])
    np.testing.assert_array_equal(run(part, h=normal(5, 4))[0], np.maximum(normal(5, 4) + WEIGHTS["b1"], 0))
    assert list(edit.cut(graph(RESIDUAL), "t").inputs) == ["t", "x"]
    with pytest.raises(EqsatError, match="do not depend on it"):
        edit.cut(graph(MLP, **WEIGHTS), ["r"], ["h"])


def test_cut_at_one_of_two_results():
    g = edit.cut(graph("(float[4] x) => (float[2] y) { a, b = Split(x) y = Add(a, b) }"), ["a"])
    assert run(g, a=np.float32([10, 20]), x=np.float32([1, 2, 3, 4]))[0].tolist() == [13, 24]


def test_the_command_takes_numbers_from_the_original(tmp_path):
    onnx.save(model(MLP, **WEIGHTS), tmp_path / "in.onnx")
    said = command("edit", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--remove", "2,1", "--insert", "0=tanh")
    assert "not equivalent" in said
    want = np.tanh(X @ WEIGHTS["w1"]) @ WEIGHTS["w2"]
    np.testing.assert_allclose(run(load(tmp_path / "out.onnx"), x=X)[0], want, rtol=1e-4)


def test_a_refused_command_names_the_file_and_writes_nothing(tmp_path):
    onnx.save(model(MLP, **WEIGHTS), tmp_path / "in.onnx")
    with pytest.raises(EqsatError, match=r"in\.onnx: .*the nearest: act"):
        command("edit", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--remove", "akt")
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


def test_showing_and_editing_do_not_load_the_engine():
    code = "import sys, eqsat.show, eqsat.edit; print('eqsat.egraph.matcher' in sys.modules)"
    assert python("-c", code).stdout == "False\n"
