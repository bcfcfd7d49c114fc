"""What an ONNX file holds or names outside its plain nodes: functions, sparse tensors, annotations and training."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_same, model, normal, operators, outputs

import eqsat
from eqsat.edit import strip

X = normal(4)


def with_functions(body, functions, opset=14):
    head = f'<ir_version: 8, opset_import: ["" : {opset}, "local" : 1]> g (float[4] x) => (float[?] y) {{ {body} }}'
    texts = (f'<domain: "local", opset_import: ["" : {own}, "local" : 1]> {text}' for own, text in functions)
    return onnx.parser.parse_model(" ".join([head, *texts]))


def sparse(name):
    values, indices = numpy_helper.from_array(np.float32([1, 2]), name), numpy_helper.from_array(np.int64([0, 2]), "i")
    return helper.make_sparse_tensor(values, indices, [4])


def moved_out(tensor, file, length=True):
    """Appends the tensor's bytes to an open file, and points the tensor at them."""
    onnx.external_data_helper.set_external_data(tensor, "data", file.tell(), len(tensor.raw_data) if length else None)
    file.write(tensor.raw_data)
    tensor.ClearField("raw_data")


def optimized_elsewhere(proto, folder):
    """The path of the result, in a folder without the input's data."""
    (folder / "in.onnx").write_bytes(proto.SerializeToString())
    (folder / "out").mkdir()
    eqsat.optimize(folder / "in.onnx", verify=False).save(folder / "out/m.onnx")
    return folder / "out/m.onnx"


@pytest.mark.parametrize("opset", [None, 18])
def test_a_function_that_imports_an_older_opset_with_the_same_operators_is_written_out(opset):
    functions = [
        (13, "f (a) => (b) { c = ReduceMean<axes=[0]>(a) b = local.h(c) }"),
        (14, "h (a) => (b) { b = Neg(a) }"),
    ]
    before = with_functions("y = local.f(x)", functions)
    result = eqsat.optimize(before, opset=opset)
    assert operators(result) == {"ReduceMean": 1, "Neg": 1}
    assert_same(before, result.model, x=X)


def test_a_function_whose_operators_differ_stays_with_those_that_it_calls():
    functions = [
        (11, "f (a) => (b) { c = ReduceSum<axes=[0]>(a) b = local.h(c) }"),
        (14, "h (a) => (b) { b = Neg(a) }"),
        (14, "k (a) => (b) { b = Abs(a) }"),
    ]
    before = with_functions("t = local.k(x) y = local.f(t)", functions)
    assert [function.name for function in eqsat.optimize(before, verify=False).model.functions] == ["f", "h"]
    with pytest.raises(eqsat.EqsatError, match="local function 'f'"):
        eqsat.optimize(before, opset=18)


@pytest.mark.parametrize("own", [14, 11], ids=["written out", "kept"])
def test_external_data_in_a_function(tmp_path, own):
    text = "f (a) => (b) { c = Constant<value = float[4] {0, 0, 0, 0}>() b = Max(a, c) }"
    before = with_functions("y = local.f(x)", [(own, text)])
    (tensor := before.functions[0].node[0].attribute[0].t).CopyFrom(numpy_helper.from_array(X))
    with (tmp_path / "data").open("wb") as file:
        moved_out(tensor, file)
    after = onnx.load(optimized_elsewhere(before, tmp_path))
    stored = after.functions[0].node[0].attribute[0].t if after.functions else after.graph.initializer[0]
    np.testing.assert_array_equal(numpy_helper.to_array(stored), X)


@pytest.mark.parametrize("is_input", [False, True])
def test_a_sparse_initializer_with_external_data(tmp_path, is_input):
    before = model(f"(float[4] x{', float[4] w' * is_input}) => (float[4] y) {{ y = Add(x, w) }}")
    before.graph.sparse_initializer.append(sparse("w"))
    with (tmp_path / "data").open("wb") as file:
        moved_out(before.graph.sparse_initializer[0].values, file)
    after = onnx.load(optimized_elsewhere(before, tmp_path))
    assert after.graph.input == before.graph.input
    (stored,) = after.graph.sparse_initializer or [after.graph.node[0].attribute[0].sparse_tensor]
    assert numpy_helper.to_array(stored.values).tolist() == [1, 2]


def test_a_sparse_default_is_a_default_like_any_other():
    before = model("(float[4] x, float[4] w) => (float[4] y) { u = Neg(w) y = Mul(x, u) }")
    before.graph.sparse_initializer.append(sparse("w"))
    result = eqsat.optimize(before, constant_initializers=True, verify=False)
    np.testing.assert_array_equal(outputs(result.model, x=X)[0], X * [-1, 0, -2, 0])
    stripped, weights = strip(before)
    assert list(weights) == ["w"] and not stripped.format.model(stripped).graph.sparse_initializer


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_external_data_without_a_length_ends_where_its_shape_does(tmp_path, dtype):
    weight = (np.arange(2051) % 7).astype(dtype)
    before = model("(float[2051] x) => (float[2051] y) { y = my.Op(x, w) }", 21, 10, w=weight)
    with (tmp_path / "data").open("wb") as file:
        moved_out(before.graph.initializer[0], file, length=False)
        file.write(bytes(100))
    (stored,) = onnx.load(optimized_elsewhere(before, tmp_path)).graph.initializer
    assert stored.raw_data == numpy_helper.from_array(weight).raw_data


def test_an_annotation_keeps_the_tensors_that_it_names():
    text = "(float[4] x) => (float[4] y) { a = Identity(x) y = Mul(a, c) }"
    before = model(text, c=np.float32(0.5), scale=np.float32(0.5), zero=np.uint8(3))
    note = before.graph.quantization_annotation.add(tensor_name="y")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    note.quant_parameter_tensor_names.add(key="ZERO_POINT_TENSOR", value="zero")
    after = eqsat.optimize(before).model
    assert after.graph.quantization_annotation == before.graph.quantization_annotation
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in after.graph.initializer}
    assert (stored["scale"], stored["zero"]) == (0.5, 3)
    assert_same(before, after, x=X)


def test_a_trained_initializer_is_not_folded_and_what_training_reads_stays():
    text = "(float[4] x) => (float[4] y) { u = Mul(w, k) hidden = Neg(x) v = Neg(hidden) y = Add(v, u) }"
    before = model(text, w=np.zeros(4, np.float32), k=np.float32(3))
    step = onnx.parser.parse_graph("step () => (float[4] next) { next = Sub(w, hidden) }")
    before.training_info.add(algorithm=step).update_binding.add(key="w", value="next")
    after = eqsat.optimize(before).model
    assert (after.graph.input, after.training_info) == (before.graph.input, before.training_info)
    assert "hidden" in [node.output[0] for node in after.graph.node]
    next(tensor for tensor in after.graph.initializer if tensor.name == "w").CopyFrom(numpy_helper.from_array(X, "w"))
    np.testing.assert_allclose(outputs(after, x=X)[0], 4 * X, rtol=1e-6)


def test_the_report_says_when_overridable_initializers_kept_it_from_folding():
    before = model("(float[4] x, float[4] w) => (float[4] y) { u = Neg(w) y = Mul(x, u) }", w=X)
    (remark,) = eqsat.optimize(before, verify=False).report.remarks
    assert "'w'" in remark and "--constant-initializers" in remark
    assert not eqsat.optimize(before, verify=False, constant_initializers=True).report.remarks


def test_the_report_says_when_the_opset_is_too_old_and_its_advice_helps():
    before = model("(float[4] x) => (float[4] y) { a = Relu(x) y = Relu(a) }", 6)
    (remark,) = eqsat.optimize(before, verify=False).report.remarks
    assert "the opset is 6" in remark and "--opset 13" in remark
    report = eqsat.optimize(before, verify=False, opset=13).report
    assert report.nodes_after == 1 and not report.remarks
