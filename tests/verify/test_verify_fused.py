"""A result is right with ONNX Runtime's optimizer on, as users run it."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from support import model, normal, outputs

import eqsat
from eqsat.formats.onnx.format import Onnx

X = normal(4, 4) / 100
NORM = """(float[4,4] x) => (float[4,4] y) {{ m = ReduceMean<axes = [-1], keepdims = {keep_mean}>(x) c = {centred}
    p = Pow(c, power) v = ReduceMean<axes = [-1], keepdims = {keep}>(p) e = {shifted} s = Sqrt(e) r = Reciprocal(s)
    n = Mul(c, r) u = Mul(n, gain) y = Add(u, gain) }}"""
FLAWS = {
    "a variance without keepdims": {"keep": 0, "centred": "Neg(x)"},
    "a mean without keepdims": {"keep_mean": 0},
    "a fourth power": {"power": 4},
    "the mean minus x": {"centred": "Sub(m, x)"},
    "the epsilon on the left": {"shifted": "Add(eps, v)"},
}


def norm(power=2, **flaws):
    text = NORM.format(**{"keep_mean": 1, "keep": 1, "centred": "Sub(x, m)", "shifted": "Add(v, eps)", **flaws})
    return model(text, opset=13, power=np.float32(power), eps=np.float32(1e-4), gain=normal(4))


def assert_right_when_fused(original, result):
    (got,) = onnxruntime.InferenceSession(result.model.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(got, outputs(original, x=X)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("flaw", FLAWS)
def test_what_only_looks_like_a_normalization_is_not_offered_for_fusion(flaw):
    result = eqsat.optimize(original := norm(**FLAWS[flaw]), verify=False)
    assert "Reciprocal" not in result.report.operators_after
    assert_right_when_fused(original, result)


def test_a_true_normalization_can_still_be_fused():
    for flaws in ({}, FLAWS["the epsilon on the left"]):
        assert "Sum" not in eqsat.optimize(norm(**flaws), verify=False).report.operators_after


def test_a_result_that_the_runtime_gets_wrong_is_made_again_without_the_rule(monkeypatch):
    """As for a faulty fusion that eqsat does not know."""
    monkeypatch.setattr(Onnx, "target", replace(Onnx.target, finished=lambda graph, original: graph))
    original = norm(keep=0, centred="Add(x, zero)")
    original.graph.initializer.extend(model("() => () {}", zero=np.float32(0)).graph.initializer)
    result = eqsat.optimize(original)
    assert result.report.verified and result.report.operators_after["Add"] == 2
    assert any("without mul-reciprocal" in remark for remark in result.report.remarks)
    assert_right_when_fused(original, result)


def test_a_result_is_not_held_to_what_the_runtime_gets_wrong_in_the_original():
    text = """(float[4,4] x) => (float[4,4] y) { p = Pow(x, two) v = ReduceMean<axes = [-1], keepdims = 0>(p)
        e = Add(v, eps) s = Sqrt(e) n = Div(x, s) u = Mul(n, gain) a = Neg(u) y = Neg(a) }"""
    report = eqsat.optimize(model(text, two=np.float32(2), eps=np.float32(1e-4), gain=normal(4))).report
    assert report.verified and report.nodes_after == 6 and not report.remarks
