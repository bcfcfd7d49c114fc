"""Raising the opset keeps what a model computes, or refuses by name."""

# ruff: noqa: B008

import numpy as np
import onnx
import pytest
from little_models import Little, given, left_of, op, weight
from onnx.reference import ReferenceEvaluator
from random_graphs import campaign, judge
from support import assert_same, model, normal, outputs

import eqsat
from eqsat.formats.onnx import revisions

X = given("m", 2, "n")
# Operators whose attributes became inputs, or whose defaults or meaning changed, and the opset before that.
CHANGED = {
    "Softmax": (11, lambda x=X: op.Softmax(x)),
    "LogSoftmax": (11, lambda x=X: op.LogSoftmax(x, axis=0)),
    "Hardmax": (11, lambda x=X: op.Hardmax(x)),
    "Squeeze": (11, lambda x=X: op.Squeeze(op.Unsqueeze(x, axes=[0, 2]), axes=[2])),
    "Split": (11, lambda x=X: op.Split(x, axis=1, results=2) + op.Split(x, axis=1, split=[2, 0], results=2)),
    "Slice": (9, lambda x=X: op.Slice(x, starts=[1], ends=[2], axes=[1])),
    "Pad": (9, lambda x=X: op.Pad(x, pads=[0, 1, 0, 0, 0, 2], value=1.5)),
    "Clip": (9, lambda x=X: op.Clip(x, max=0.5)),
    "TopK": (9, lambda x=X: op.TopK(x, k=1, axis=1, results=2)),
    "Dropout": (10, lambda x=X: op.Dropout(x, ratio=0.3)),
    "ReduceL2": (13, lambda x=X: op.ReduceL2(x, axes=[1], keepdims=0)),
    "BatchNormalization": (7, lambda x=X, c=weight(2, low=1): op.BatchNormalization(x, c, c, c, c, spatial=1)),
}


@pytest.mark.parametrize("name", CHANGED)
@pytest.mark.parametrize("opset", [14, 18, 23])
def test_operator_is_carried(name, opset):
    written_in, function = CHANGED[name]
    assert left_of(function, written_in, opset=opset, rules=())


def test_random_graphs_are_carried():
    carried = 0
    for seed in range(1000, 1030):
        model, feeds, _ = campaign.drawn(seed)
        if model.graph.output and model.opset_import[0].version < 22 and (runs := judge.traces(model, feeds)):
            result = eqsat.optimize(model, opset=22, verify=False, rules=()).model
            assert result.opset_import[0].version == 22
            assert judge.difference(model, result, runs, exact=True) is None, seed
            carried += 1
    assert carried >= 15


def test_operator_whose_meaning_changed_is_refused_by_name():
    model = Little(lambda x=given(1, 1, 2, 2): op.Resize(x, np.float32([1, 1, 2, 2])), 10).model
    with pytest.raises(eqsat.EqsatError, match=r"Resize .* from opset 10 to 18"):
        eqsat.optimize(model, opset=18)


def test_flattening_softmax_needs_opset_14_where_an_inner_axis_may_be_empty():
    assert left_of(lambda x=given("m", 2, 3): op.Softmax(x), 11, opset=13)
    with pytest.raises(eqsat.EqsatError, match=r"Softmax .* from opset 11 to 13"):
        left_of(lambda x=X: op.Softmax(x), 11, opset=13)


@pytest.mark.parametrize("opset", [9, onnx.defs.onnx_opset_version() + 1])
def test_opset_can_only_be_raised_to_one_that_exists(opset):
    with pytest.raises(eqsat.EqsatError, match="can only be raised"):
        eqsat.optimize(Little(lambda x=X: op.Relu(x), 13).model, opset=opset)


@pytest.mark.parametrize(
    ("written_in", "body", "arrays"),
    [
        (10, "y = RoiAlign<output_height=2, output_width=2>(x, b, i)", {"b": [[0.5, 1, 3, 3.5]], "i": np.int64([0])}),
        (16, "y = GridSample(x, g)", {"g": normal(1, 2, 2, 2)}),
        (16, 'y = GridSample<mode="bicubic">(x, g)', {"g": normal(1, 2, 2, 2)}),
        (12, "y = MaxPool<ceil_mode=1, kernel_shape=[3,3], strides=[2,2]>(x)", {}),
    ],
)
def test_a_renamed_mode_or_a_new_default_is_carried(written_in, body, arrays):
    arrays = {name: np.float32(value) if isinstance(value, list) else value for name, value in arrays.items()}
    before = model(f"(float[1,2,4,4] x) => (float[1,2,2,2] y) {{ {body} }}", written_in, **arrays)
    after = eqsat.optimize(before, opset=22 if "Pool" in body else 21, verify=False).model
    assert_same(before, after, x=normal(1, 2, 4, 4))


def test_upsample_keeps_fractions_in_its_scales():
    before = model("(float[1,1,2,2] x) => (float[1,1,3,5] y) { y = Upsample<scales=[1.0,1.0,1.5,2.5]>(x) }", 8)
    assert_same(before, eqsat.optimize(before, opset=9, verify=False).model, x=normal(1, 1, 2, 2))


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs opset 29")
def test_a_hamming_window_keeps_its_coefficients():
    before = model("(int64 n) => (float[?] y) { y = HammingWindow(n) }")
    (window,) = ReferenceEvaluator(eqsat.optimize(before, opset=29, verify=False).model).run(None, {"n": np.array(4)})
    np.testing.assert_allclose(window, np.array([4, 25, 46, 25]) / 46, rtol=1e-5)


@pytest.mark.parametrize(
    ("written_in", "opset", "text", "cause"),
    [
        (18, 28, "(int64[2,2] x) => (int64[1,1] y) { y = ReduceLogSumExp(x) }", "no longer takes int64"),
        (9, 13, "(int32[2] x) => (int32[2] y) { y = Erf(x) }", "no longer takes int32"),
        (9, 11, "(int64[2] x, int64 d, float[2] v) => (float[2,?] y) { y = OneHot(x, d, v) }", "may be negative"),
        (19, 24, "(float[2] x) => (float8e4m3fnuz[2] y) { y = Cast<to=18>(x) }", "an infinity"),
        (6, 13, "(float[2] x) => (float[2] y) { y = Dropout(x) }", "training mode"),
        (6, 13, "(float[1,3,3,3] x, float[3] s) => (float[1,3,3,3] y) { y = PRelu(x, s) }", "each channel"),
        (9, 10, "(float[2] x, float[1] s) => (float[?] y) { y = Upsample(x, s) }", "opset 10 has no such operator"),
        (
            12,
            22,
            "(float[1,1,n] x) => (float[1,1,?] y) { y = MaxPool<ceil_mode=1, kernel_shape=[1], strides=[2]>(x) }",
            "start in the padding",
        ),
    ],
)
def test_a_refusal_gives_its_cause(written_in, opset, text, cause):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs opset {opset}")
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(model(text, written_in), opset=opset)


def test_a_revision_that_nobody_has_read_is_refused_unless_it_only_adds_types(monkeypatch):
    monkeypatch.setattr(revisions, "REVIEWED", 13)
    assert eqsat.optimize(model("(float[2] x) => (float[2] y) { y = Relu(x) }", 13), opset=14).report.verified
    with pytest.raises(eqsat.EqsatError, match=r"Reshape .* opset 14 has changed it"):
        eqsat.optimize(model("(float[2] x, int64[1] s) => (float[2] y) { y = Reshape(x, s) }", 13), opset=14)


def test_every_adapter_belongs_to_a_revision():
    known = [(op, version) for op, version in revisions._ADAPTERS if version <= onnx.defs.onnx_opset_version()]
    assert [(op, onnx.defs.get_schema(op, version).since_version) for op, version in known] == known


@pytest.mark.parametrize("opset", [7, 13])
def test_a_model_from_before_opset_7_is_carried(opset):
    body = """a = Add<broadcast=1, axis=1, consumed_inputs=[0,0]>(x, c) b = Dropout<is_test=1>(a)
        n = BatchNormalization<is_test=1, consumed_inputs=[0,0,0,1,1]>(b, c, c, c, c) y = Relu(n)"""
    x, c = normal(2, 3, 3), np.float32([1, 2, 3])
    before = model(f"(float[2,3,3] x) => (float[2,3,3] y) {{ {body} }}", 4, c=c)
    (y,) = outputs(eqsat.optimize(before, opset=opset, verify=False).model, x=x)
    np.testing.assert_allclose(y, np.maximum(x * np.sqrt(c)[:, None] + c[:, None], 0), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("node", "opsets"),
    [
        ("Clip<min = 0.0>(x)", (9, 18)),
        ("Clip(x, zero)", (11, 13)),
        ("Clip(x, zero)", (11, 11)),
        ("Softplus(x)", (13, 18)),
    ],
)
def test_large_float16_numbers_come_out_as_before(node, opsets):
    original = model(f"(float16[3] x) => (float16[3] y) {{ y = {node} }}", opset=opsets[0], zero=np.float16(0))
    x, result = np.float16([np.inf, 100, -1]), eqsat.optimize(original, opset=opsets[1]).model
    np.testing.assert_array_equal(outputs(result, x=x)[0], outputs(original, x=x)[0], strict=True)
