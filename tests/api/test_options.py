"""Each option, as a keyword and as a flag."""

import numpy as np
import onnx
import pytest
from support import assert_same, command, model, normal, operators

import eqsat
from eqsat.demo import default_mask, tiny_bert

SIZED = "(float[n,m] x) => (float[n,m] y) { s = Shape(x) p = ReduceProd(s) f = Cast<to=1>(p) y = Pow(x, f) }"
TWINS = "(float[n] x, float[n] z) => (float[n] y) { s = Shape(z) e = Expand(x, s) y = Sin(e) }"
CHAIN = "(float[3] x) => (float[3] y) { a = Neg(x) b = Neg(a) c = Exp(b) y = Tan(c) }"
DEFAULT = "(float[3] x, float[3] b) => (float[3] y) { s = Add(x, b) y = Sin(s) }"
FOLDED = "(float[8,8] x) => (float[8,8] y) { t = Exp(w) y = Max(x, t) }"
CANCELLED = "(float[3] x) => (float[3] y) { d = Sub(x, x) s = Sin(x) y = Add(s, d) }"


@pytest.mark.parametrize(
    ("proto", "keywords", "flags", "left"),
    [
        (model(SIZED), {"input_shapes": {"x": [2, 3]}}, "--input-shapes x:2,3", "Pow"),
        (model(SIZED), {"dims": {"n": 2, "m": 3}}, "--dims n=2,m=3", "Pow"),
        (model(TWINS), {"distinct_dims": True}, "--distinct-dims", "Shape Expand Sin"),
        (model(CHAIN), {"outputs": ["c"]}, "--outputs c", "Exp"),
        (model(CHAIN), {"protect": ["a"]}, "--protect a", "Neg Neg Exp Tan"),
        (model(CHAIN.replace("Neg", "Cast<to=1>")), {"skip": ["casts"]}, "--skip casts", "Cast Cast Exp Tan"),
        (model(CHAIN), {"time_limit": 0}, "--time-limit 0", "Neg Neg Exp Tan"),
        (model(DEFAULT, b=np.zeros(3, "f")), {"constant_initializers": True}, "--constant-initializers", "Sin"),
        (model(FOLDED, w=normal(8, 8)), {"max_constant_bytes": 100}, "--max-constant-bytes 100", "Exp Max"),
        (model(CANCELLED), {"exact": True}, "--exact", "Sub Sin Add"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_changes_the_result(tmp_path, proto, keywords, flags, left):
    result = eqsat.optimize(proto, **keywords)
    assert sorted(operators(result).elements()) == sorted(left.split())
    assert operators(result) != operators(eqsat.optimize(proto, verify=False))
    onnx.checker.check_model(result.model, full_check=True)
    onnx.save(proto, tmp_path / "in.onnx")
    command("optimize", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *flags.split())
    assert onnx.load(tmp_path / "out.onnx") == result.model


def test_fixed_sizes_reach_the_outputs():
    after = eqsat.optimize(model(SIZED), input_shapes={"x": [2, -1]}).model
    assert [str(dim).strip() for dim in after.graph.output[0].type.tensor_type.shape.dim] == [
        "dim_value: 2",
        'dim_param: "m"',
    ]


def test_dimensions_of_one_name_may_differ():
    after = eqsat.optimize(model(TWINS), distinct_dims=True).model
    assert_same(model(TWINS), after, x=normal(1), z=normal(4))


def test_no_rules_change_nothing():
    assert operators(eqsat.optimize(model(CHAIN), rules=[])).total() == 4


def test_the_report_tells_of_the_time_limit():
    assert "time limit was hit" in str(eqsat.optimize(model(CHAIN), time_limit=0).report)


def test_a_budget_stops_the_search_and_the_result_is_still_right():
    result = eqsat.optimize(tiny_bert(layers=1), budget=eqsat.Budget(rounds=1))
    assert (result.report.stop, result.report.verified) == ("round limit", True)
    assert result.report.cost_after < result.report.cost_before


def test_exact_uses_no_tagged_rule():
    assert eqsat.optimize(tiny_bert(layers=1), verify=False).report.tags
    report = eqsat.optimize(tiny_bert(layers=1), exact=True).report
    assert not report.tags
    assert report.verification.error < 1e-5


def test_exact_keeps_the_order_of_a_sum():
    text = "(float[300,4] x) => (float[4] y) { t = Transpose(x) y = ReduceMean<axes=[1], keepdims=0>(t) }"
    assert "Transpose" not in operators(eqsat.optimize(model(text)))
    assert eqsat.optimize(model(text), exact=True).report.verification.error == 0


def test_conservative_keeps_the_spelling_of_attention():
    left = operators(eqsat.optimize(tiny_bert(layers=1), conservative=True))
    assert (left["MatMul"], left["Div"], left["Split"], left["Gemm"]) == (8, 2, 0, 0)


def test_a_higher_opset_brings_its_composites():
    result = eqsat.optimize(tiny_bert(layers=1), opset=23, cost="nodes")
    assert (operators(result)["Attention"], operators(result)["Gelu"]) == (1, 1)
    assert result.model.opset_import[0].version == 23
    assert result.report.verified


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"skip": ["add-zeros"]}, "add-zero"),
        ({"outputs": ["bais"]}, "the nearest: bias"),
        ({"protect": ["bais"]}, "the nearest: bias"),
        ({"input_shapes": {"x": [1, 2]}}, r"which \[1, 2\] does not fit"),
        ({"dims": {"n": 1}}, "no dimension is named 'n'"),
        ({"cost": "speed"}, "no cost model is named 'speed'"),
        ({"extractor": "best"}, "no extractor is named 'best'"),
        ({"opset": 9}, "opset"),
        ({"format": "keras"}, "keras"),
        ({"input_shapes": {"x": ["1.5"]}}, "cannot have the size '1.5'"),
        ({"input_shapes": {"x": [10**20]}}, "cannot have the size"),
        ({"tolerance": float("nan")}, "tolerance must be a number from 0 up"),
        ({"budget": 5}, "a budget is an eqsat.Budget"),
        ({"feeds": {"x": [[1], [1, 2]]}}, "rows of different lengths"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_wrong_option_is_named(tmp_path, keywords, message):
    onnx.save(default_mask(), tmp_path / "in.onnx")
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.optimize(tmp_path / "in.onnx", **keywords)


@pytest.mark.parametrize("keyword", ["dims", "typical_sizes"])
@pytest.mark.parametrize("size", [-1, 2.5, "2", 10**20])
def test_a_size_is_a_whole_number(keyword, size):
    with pytest.raises(eqsat.EqsatError, match="'n' cannot have the size"):
        eqsat.optimize(model(SIZED), **{keyword: {"n": size}})


def test_none_leaves_an_axis_dynamic():
    assert str(eqsat.optimize(model(SIZED), input_shapes={"x": [None, 4]}).graph.inputs["x"]) == "float32[n, 4]"


def test_a_budget_is_finite():
    with pytest.raises(eqsat.EqsatError, match="finite"):
        eqsat.Budget(growth=float("inf"))


def test_a_size_fixed_at_zero_is_remarked():
    before = model("(float[n,2] x) => (float[n,2] y) { y = Relu(x) }")
    for size, is_remarked in ((0, True), (1, False)):
        assert any("empty" in text for text in eqsat.optimize(before, dims={"n": size}).report.remarks) == is_remarked
