"""The cost models, and what the extractors make of them."""

import json
import math

import onnx
import pytest
from support import assert_same, command, model, normal, operators

import eqsat
from eqsat.demo import tiny_bert
from eqsat.formats.onnx import runtime
from eqsat.targets.onnx_runtime import measured

CHAIN = "(float[a,40] x, float[40,40] y, float[40,b] z) => (float[a,b] r) { p = MatMul(x, y) r = MatMul(p, z) }"


def parallel_products(layers):
    """In each layer, one product and a Split are cheaper than three products, but not than any two with one left."""
    lines, weights = [], {}
    for i in range(layers):
        weights |= {f"w{i}{part}": normal(8, 8, seed=3 * i + k) / 3 for k, part in enumerate("qkv")}
        lines += [f"{part}{i} = MatMul(x{i}, w{i}{part})" for part in "qkv"]
        lines += [f"m{i} = Max(q{i}, k{i})", f"d{i} = Min(m{i}, v{i})", f"x{i + 1} = Tanh(d{i})"]
    return model(f"(float[n,8] x0) => (float[n,8] x{layers}) {{ {' '.join(lines)} }}", **weights)


@pytest.mark.parametrize("layers", [1, 30])
def test_three_products_merge_only_together(layers):
    before = parallel_products(layers)
    greedy, default = (
        eqsat.optimize(before, extractor=name, verify=False, typical_sizes={"n": 1}) for name in ("greedy", "default")
    )
    assert (operators(greedy)["MatMul"], operators(greedy)["Split"]) == (3 * layers, 0)
    assert (operators(default)["MatMul"], operators(default)["Split"]) == (layers, layers)
    assert greedy.report.lower_bound <= default.report.cost_after < greedy.report.cost_after
    assert default.report.lower_bound == pytest.approx(default.report.cost_after)
    assert_same(before, default.model, x0=normal(2, 8))


@pytest.mark.parametrize("cost", ["latency", "flops", "nodes"])
def test_the_result_priced_afresh_costs_what_the_report_says(cost):
    first = eqsat.optimize(tiny_bert(layers=1), cost=cost, verify=False)
    again = eqsat.optimize(first.model, cost=cost, verify=False)
    assert again.report.cost_before == pytest.approx(first.report.cost_after, rel=0.01)
    assert first.report.cost_after < first.report.cost_before


def test_the_input_is_priced_as_it_is_spelled():
    body = "s = T(a) t = T(b) p = MatMul(t, s) y = T(p)".replace("T", "Transpose<perm=[0,2,1]>")
    before = model(f"(float[2,3,3] a, float[2,3,3] b) => (float[2,3,3] y) {{ {body} }}")
    assert eqsat.optimize(before, cost="nodes").report.cost_before == 4


def test_nodes_counts_nodes():
    report = eqsat.optimize(tiny_bert(layers=1), cost="nodes", verify=False).report
    assert report.cost_after == report.nodes_after


@pytest.mark.parametrize(("sizes", "first"), [({"a": 500, "b": 1}, ["y", "z"]), ({"a": 1, "b": 500}, ["x", "y"])])
@pytest.mark.parametrize("cost", ["latency", "flops"])
def test_typical_sizes_steer_the_choice(sizes, first, cost):
    result = eqsat.optimize(model(CHAIN), typical_sizes=sizes, cost=cost)
    assert result.model.graph.node[0].input == first
    assert result.model.graph.input == model(CHAIN).graph.input


def test_a_function_can_forbid_an_operator():
    before = model("(float[2,3] x) => (float[2,4] y) { y = Gemm(x, w, b) }", w=normal(3, 4), b=normal(4))
    seen = []

    def no_gemm(node):
        seen.append((node.op, [t.shape for t in node.inputs], node.outputs[0].shape))
        return math.inf if node.op == "Gemm" else 1

    assert operators(eqsat.optimize(before, cost=no_gemm)) == {"MatMul": 1, "Add": 1}
    assert ("MatMul", [(2, 3), (3, 4)], (2, 4)) in seen


def test_the_report_names_a_forbidden_operator_that_stays():
    report = eqsat.optimize(model("(float[2] x) => (float[2] y) { y = Sin(x) }"), cost=lambda node: math.inf).report
    assert "forbids Sin" in str(report)


@pytest.mark.parametrize("price", [-1, math.nan, "one", None])
def test_a_price_must_be_a_number_from_zero_up(price):
    with pytest.raises(eqsat.EqsatError, match="the cost function gave"):
        eqsat.optimize(model(CHAIN), cost=lambda node: price)


def test_every_operator_of_an_encoder_is_timed_once(tmp_path, monkeypatch):
    onnx.save(tiny_bert(layers=1), source := tmp_path / "in.onnx")
    monkeypatch.setattr(measured, "SECONDS", 0)
    said = []
    first = eqsat.optimize(source, cost="measured", profile=tmp_path / "p.json", progress=said.append)
    assert first.report.verified and "estimated" not in " ".join(first.report.remarks)
    timings = json.loads((tmp_path / "p.json").read_text())["microseconds"]
    assert sum(text.startswith("timing") for text in said) == len(timings)
    assert any(work.startswith("Div Erf Add Mul Mul: Gelu") for work in timings)
    monkeypatch.setattr(runtime, "has_onnxruntime", lambda: False)
    monkeypatch.setattr(runtime, "timed", None)
    arguments = ("-o", tmp_path / "out.onnx", "--no-verify", "--cost", "measured", "--profile", tmp_path / "p.json")
    assert "estimated" not in command("optimize", source, *arguments)
    assert onnx.load(tmp_path / "out.onnx") == first.model


def test_a_profile_of_version_1_from_another_machine_decides(tmp_path):
    """There, the order that is dearer in arithmetic is the faster one."""
    slow = "MatMul: MatMul(float32[1, 40], float32[40, 40])"
    text = json.dumps({"version": 1, "machine": "a phone", "microseconds": {slow: 1e6}})
    (path := tmp_path / "p.json").write_text(text)
    result = eqsat.optimize(model(CHAIN), cost="measured", profile=path, typical_sizes={"a": 1, "b": 32})
    assert result.model.graph.node[0].input == ["y", "z"]
    assert result.report.remarks[-1] == "2 operators are not in the profile of a phone, and were estimated"
    assert path.read_text() == text


def test_what_does_not_run_is_estimated():
    report = eqsat.optimize(model("(float[2] x) => (float[2] y) { y = my.Op(x) }"), cost="measured").report
    assert "could not be timed" in report.remarks[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a cost profile"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "machine": "", "microseconds": {"a": -1}}', "negative"),
    ],
)
def test_a_bad_profile(tmp_path, text, cause):
    (path := tmp_path / "p.json").write_text(text)
    with pytest.raises(eqsat.EqsatError, match=rf"p\.json: .*{cause}"):
        eqsat.optimize(model(CHAIN), cost="measured", profile=path)
    assert path.read_text() == text
