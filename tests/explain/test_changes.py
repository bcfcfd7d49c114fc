"""The ranked list of changes, and forcing a rule's result."""

from dataclasses import replace
from fnmatch import fnmatch

import onnx
import pytest
from support import command, model, normal
from workbench_graphs import built

import eqsat
from eqsat import LIBRARY, EqsatError, demo, tensor
from eqsat.explain.sentences import SENTENCES
from eqsat.formats.places import line_in, module_in_name, module_in_scopes
from eqsat.ops import Conv, Relu, Sin

GRAPHS = {**built(), "bert": demo.tiny_bert(layers=2)}
TRACE = 'File "/src/net.py", line 7, in forward\n  File "/lib/torch/nn/modules/linear.py", line 125, in forward'


def last_row():
    """Three layers, of whose result one row is used."""
    text = """(float[128,64] x) => (float[1,2048] y) <int64[1] last = {127}, int64[1] end = {128}> {
        a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = Relu(c) e = MatMul(d, w) y = Slice(e, last, end) }"""
    proto = model(text, u=normal(64, 64), v=normal(64, 64, seed=1), w=normal(64, 2048))
    for index, name in ((0, "/net/layers.0/MatMul"), (2, "/net/layers.1/MatMul")):
        proto.graph.node[index].name = name
    notes = {"name_scopes": "['', 'net', 'net.head', 'linear_2']", "stack_trace": TRACE}
    onnx.helper.set_metadata_props(proto.graph.node[4], {f"pkg.torch.onnx.{k}": text for k, text in notes.items()})
    return proto


def test_the_largest_gain_comes_first_in_the_users_terms():
    result = eqsat.optimize(last_row())
    head, layers, *_ = result.report.changes
    assert (head.where, head.line, head.rule, head.value) == ("net.head", "net.py:7", "slice-before-product", "e")
    assert (head.before, head.after) == ("MatMul [128, 2048]", "MatMul [1, 2048]")
    assert (layers.where, layers.count) == ("net.layers.*", 2)
    for text in (repr(result), repr(result.explain()), result._repr_html_(), result.explain()._repr_html_()):
        assert "net.head: only the part that is used is computed" in text
    assert "<svg" in result._repr_html_() and " us<" in result.draw(1).svg
    assert "slice-before-product" in [step.rule for step in result.explain(1).steps]
    with pytest.raises(EqsatError, match="there is no change 9"):
        result.explain(9)


@pytest.mark.parametrize("strategy", ["saturation", "greedy"])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_savings_add_up_and_each_has_a_cause(name, strategy):
    report = eqsat.optimize(GRAPHS[name], verify=False, strategy=strategy).report
    total = report.cost_before - report.cost_after
    assert sum(change.saving for change in report.changes) == pytest.approx(total, rel=1e-3, abs=1e-6)
    assert all(change.count for change in report.changes)  # no entry only makes up the difference
    assert set(report.gains) <= set(report.rules)


def test_the_summary_begins_with_time_and_has_no_row_for_what_stays():
    report = eqsat.optimize(Relu(tensor("x", [4, 8]) * 1) @ normal(8, 8)).report
    assert [line.split()[0] for line in repr(report).splitlines()[:4]] == ["time", "work", "size", "check"]
    assert report.rows() == [("Mul", 1, 0)]


def test_changes_are_stored_and_are_only_text(tmp_path):
    report = eqsat.optimize(last_row(), verify=False).report
    report.save(tmp_path / "report.json")
    assert eqsat.Report.load(tmp_path / "report.json").changes == report.changes
    odd = replace(report, changes=[replace(report.changes[0], where="<script>\x1b", line="<script>\x1b")])
    assert "<script>" not in odd._repr_html_() and "\x1b" not in repr(odd)


def test_the_command(tmp_path):
    onnx.save(last_row(), path := tmp_path / "model.onnx")
    assert command("explain", path).splitlines()[2].startswith(" 1. ")
    assert command("explain", path, "--change", 1) == command("explain", path, "e")
    assert "slice-before-unary" in command("explain", path, "--steps")


def test_places():
    assert module_in_name("/net/encoder/layer/layer.2/conv/Conv") == "net.encoder.layer.2.conv"
    assert module_in_name("Conv_3") == module_in_scopes("") == line_in("") == ""
    assert line_in(TRACE.replace("/", "\\")) == "net.py:7"


def test_each_sentence_is_about_rules_that_exist():
    assert [x for names in SENTENCES for x in names.split() if not any(fnmatch(r.name, x) for r in LIBRARY)] == []


def test_a_rule_that_lost_says_by_how_much_and_can_be_forced():
    a, b, v = tensor("a", [64, 64]), tensor("b", [64, 64]), tensor("v", [64, 2])
    result = eqsat.optimize({"y": a @ (b @ v)}, rules=["associate-left", "associate-right"], cost="flops")
    forced = result.force("associate-left", "y")
    assert forced.report.verified and forced.report.multiply_adds_after == 64**3 + 64 * 64 * 2
    loss = forced.report.cost_after - result.report.cost_after
    assert loss > 0 and f"and costs {loss:.6g} less" in repr(result.why_not("associate-left", "y"))
    assert result.force("associate-left").report.cost_after == forced.report.cost_after
    with pytest.raises(EqsatError, match="has not fired"):
        result.force("neg-neg")


def test_a_transposed_convolution_of_few_channels_is_left_and_can_be_forced():
    text = """(float[1,32,128,128] x) => (float[1,16,256,256] y) <float[4] s = {1, 1, 2, 2}> {
        r = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", s)
        y = Conv<pads=[1, 1, 1, 1]>(r, w, b) }"""
    result = eqsat.optimize(model(text, w=normal(16, 32, 3, 3), b=normal(16)), verify=False)
    assert result.report.operators_after == {"Resize": 1, "Conv": 1}  # the other form measures a third slower
    forced = result.force("upsample-into-conv").report
    assert forced.verified and "ConvTranspose" in forced.operators_after


def test_the_reason_for_a_change_is_not_its_last_step():
    x, vectors = tensor("x", [1, 16, 32, 32]), {name: abs(normal(16, seed=i)) for i, name in enumerate("bstmv")}
    text = "(float[1,16,32,32] x) => (float[1,16,30,30] y) { c = Conv(x, w, b) y = BatchNormalization(c, s, t, m, v) }"
    wide, narrow = (Conv(x, normal(16, 16, n, n), pads=n // 2) + normal(16, 1, 1, seed=n) for n in (3, 1))
    best = model("(float[64,64] a) => (int64[64,1] y) { s = Softmax(a) y = ArgMax<axis=1>(s) }")
    twice = model("(float[64,64] a) => (float[64,64] y) { p = MatMul(a, a) q = MatMul(a, a) s = Sin(p) y = Add(s, q) }")
    expected = {
        "branches that are added are one layer": wide + narrow,
        "a constant goes into the weights": model(text, w=normal(16, 16, 3, 3), **vectors),
        "a softmax does not move the maximum": best,
        "MatMul repeats another node": twice,
    }
    for what, graph in expected.items():
        assert eqsat.optimize(graph, verify=False).report.changes[0].what == what


def test_the_chain_of_each_change_has_its_rule():
    result = eqsat.optimize(demo.tiny_bert(layers=1), verify=False)
    for number, change in enumerate(result.report.changes[:5], 1):
        assert not change.where or change.rule in [step.rule for step in result.explain(number).steps], change


def test_mistakes():
    result = eqsat.optimize(last_row(), verify=False)
    for call in (lambda: result.explain(1.0), lambda: result.why_not(None), lambda: result.why_not("layout", 1)):
        with pytest.raises(EqsatError, match=r"no change 1\.0|no rule is named"):
            call()


def test_a_small_picture_of_a_long_change_shows_the_new_product():
    x = tensor("x", [128, 64]) @ normal(64, 2048)
    for _ in range(12):
        x = Sin(x)
    result = eqsat.optimize(x[:1], verify=False)
    after = result.draw("matmul", 2).svg.partition("after:")[2]
    assert "MatMul" in after and "[1,2048]" in after
