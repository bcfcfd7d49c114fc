"""Reading and writing ONNX: what stays as it was, and weights in files of their own."""

import resource
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import assert_same, model, normal, operators, outputs, python

import eqsat
from eqsat.formats.onnx import write
from eqsat.graph import limits
from eqsat.graph.constants import Stored

X = normal(2, 100)


def layers():
    body = "a = MatMul(x, v) b = Mul(a, s) c = Relu(b) y = MatMul(c, w)"
    return model(f"(float[n,100] x) => (float[n,90] y) {{ {body} }}", v=normal(100, 80), s=normal(80), w=normal(80, 90))


def external(folder, **options):
    onnx.save(layers(), folder / "in.onnx", save_as_external_data=True, **options)
    return folder / "in.onnx"


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


def test_the_interface_and_untouched_nodes_stay():
    before = model(
        """(float[batch,3] x, int64[?] unused, float[3] bias) => (float[batch,3] z, float[batch,3] y) {
            [first] a = Elu<alpha=0.25>(x) b = Identity(a) [second] y = Add(b, bias) [third] z = my.Op<k=3>(y) }""",
        opset=13,
        ir_version=7,
        bias=np.zeros(3, np.float32),
    )
    before.doc_string, before.graph.node[0].doc_string = "a model", "a node"
    before.metadata_props.add(key="author", value="\u00e9")
    original = before.SerializeToString()
    after = eqsat.optimize(before).model
    assert before.SerializeToString() == original
    for field in ("input", "output", "initializer", "name"):
        assert getattr(after.graph, field) == getattr(before.graph, field)
    assert [node.name for node in after.graph.node] == ["first", "second", "third"]
    assert (after.graph.node[0], after.graph.node[2]) == (before.graph.node[0], before.graph.node[3])
    for proto in (before, after):
        proto.ClearField("graph")
    assert after == before


def test_inner_values_are_typed_without_the_names_of_their_sizes():
    notes = eqsat.optimize(layers(), verify=False).model.graph.value_info
    assert {helper.printable_type(note.type) for note in notes} == {"FLOAT, ?x80"}


def test_initializers_of_an_old_file_are_inputs_and_yet_constants():
    text = "(float[2] x, float[2] a, float[2] b) => (float[2] y) { c = Add(a, b) y = Mul(x, c) }"
    before = model(text, opset=7, ir_version=3, a=normal(2), b=normal(2, seed=1))
    result = eqsat.optimize(before)
    assert operators(result) == {"Mul": 1}
    assert_same(before, result.model, x=normal(2))


def test_nodes_out_of_order_are_read_and_a_cycle_is_refused():
    assert operators(eqsat.optimize(model("(float[2] x) => (float[2] y) { y = Neg(a) a = Neg(x) }"))) == {"Identity": 1}
    with pytest.raises(eqsat.EqsatError, match="depends on itself"):
        eqsat.optimize(model("(float[2] x) => (float[2] y) { y = Neg(a) a = Neg(y) }"))


def test_names_stay_text():
    before = model("(float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) y = Relu(b) }")
    before.graph.input[0].name = before.graph.node[0].input[0] = '") (panic "\n\t\\'
    assert eqsat.optimize(before).model.graph.node[0].input == ['") (panic "\n\t\\']


def test_an_untouched_weight_is_never_loaded(tmp_path, monkeypatch):
    loaded, array = [], Stored.array
    monkeypatch.setattr(Stored, "array", lambda self: loaded.append(self.shape) or array(self))
    onnx.save(layers(), tmp_path / "in.onnx")
    eqsat.optimize(tmp_path / "in.onnx", verify=False).save(tmp_path / "out.onnx")
    assert loaded == [(100, 80)]
    assert_same(tmp_path / "in.onnx", tmp_path / "out.onnx", x=X)


@pytest.mark.parametrize("options", [{"location": "weights"}, {"all_tensors_to_one_file": False}], ids=str)
def test_external_data_stays_external(tmp_path, options):
    source, folder = external(tmp_path, **options), tmp_path / "out"
    before = contents(tmp_path)
    folder.mkdir()
    result = eqsat.optimize(source)
    result.save(folder / "small.onnx")
    assert result.report.verified
    assert sorted(path.name for path in folder.iterdir()) == ["small.onnx", "small.onnx.data"]
    assert (folder / "small.onnx").stat().st_size < 1000
    assert all(path.read_bytes() == data for path, data in before.items())
    assert_same(source, folder / "small.onnx", x=X)


def test_more_data_files_than_may_be_open(tmp_path):
    body = " ".join(f"x{i + 1} = Max(x{i}, w{i})" for i in range(300))
    before = model(
        f"(float[5000] x0) => (float[5000] x300) {{ {body} }}", **{f"w{i}": normal(5000, seed=i) for i in range(300)}
    )
    onnx.save(before, tmp_path / "in.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    few = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
    done = python(
        "-m", "eqsat", "optimize", "in.onnx", "-o", "out.onnx", "--skip", "logic", cwd=tmp_path, preexec_fn=few
    )
    assert "verified: error" in done.stdout


def test_an_output_without_a_name():
    before = layers()
    before.graph.output[0].name = ""
    with pytest.raises(eqsat.EqsatError, match="an output has no name"):
        eqsat.optimize(before)


def test_a_data_file_that_another_model_may_share_is_left_alone(tmp_path):
    source = external(tmp_path, location="in.onnx.data")
    wanted, data = outputs(source, x=X), (tmp_path / "in.onnx.data").read_bytes()
    eqsat.optimize(source).save(source)
    assert (tmp_path / "in.onnx.data").read_bytes() == data
    np.testing.assert_allclose(outputs(source, x=X), wanted, atol=1e-3)


def test_the_same_result_twice_makes_one_data_file(tmp_path):
    result = eqsat.optimize(external(tmp_path, location="weights"), verify=False)
    result.save(tmp_path / "out.onnx")
    once = contents(tmp_path)
    result.save(tmp_path / "out.onnx")
    assert contents(tmp_path) == once


def test_a_model_too_large_for_one_message_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "MAX_MESSAGE", 1000)
    eqsat.optimize(layers()).save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").exists()
    assert_same(layers(), tmp_path / "out.onnx", x=X)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../weights", "outside the model's folder"),
        ("location", "{outside}", "outside the model's folder"),
        ("location", "link", "outside the model's folder"),
        ("location", "absent", "no such file"),
        ("offset", "999999", "past the end"),
        ("offset", "-4", "past the end"),
        ("length", "8", "has 8 bytes"),
        ("length", "many", "no number"),
    ],
)
def test_bad_external_data(tmp_path, key, value, cause):
    (folder := tmp_path / "model").mkdir()
    source = external(folder, location="weights")
    (outside := tmp_path / "weights").write_bytes((folder / "weights").read_bytes())
    (folder / "link").symlink_to(outside)
    proto = onnx.load(source, load_external_data=False)
    next(e for e in proto.graph.initializer[0].external_data if e.key == key).value = value.format(outside=outside)
    source.write_bytes(proto.SerializeToString())
    with pytest.raises(eqsat.EqsatError, match=rf"in\.onnx: .*{cause}"):
        eqsat.optimize(source)


def test_a_message_without_its_data(tmp_path):
    with pytest.raises(eqsat.EqsatError, match="pass the model's path"):
        eqsat.optimize(onnx.load(external(tmp_path), load_external_data=False))


def test_the_limits(monkeypatch):
    with pytest.raises(eqsat.EqsatError, match="has rank 33"):
        eqsat.load(model(f"(float[{','.join('1' * 33)}] x) => (float[1] y) {{ y = ReduceSum(x) }}"))
    nested = model("(bool c) => (bool y) { y = Not(c) }")
    for _ in range(limits.MAX_NESTING + 1):
        inner = helper.make_graph(nested.graph.node, "body", [], nested.graph.output)
        nested.graph.node[0].CopyFrom(helper.make_node("If", ["c"], ["y"], then_branch=inner))
    with pytest.raises(eqsat.EqsatError, match="nested more than"):
        eqsat.load(nested)
    monkeypatch.setattr(limits, "MAX_NODES", 3)
    with pytest.raises(eqsat.EqsatError, match="more than 3 nodes"):
        eqsat.load(layers())


def test_a_node_with_thousands_of_operands():
    names = [f"x{i}" for i in range(4000)]
    inputs = ", ".join(f"float[2] {name}" for name in names)
    before = model(f"({inputs}) => (float[2] y) {{ m = Max({', '.join(names)}) y = Identity(m) }}")
    assert operators(eqsat.optimize(before, verify=False)) == {"Max": 1}


def test_a_long_chain_needs_no_recursion():
    nodes = [helper.make_node(("Sin", "Neg", "Neg")[i % 3], [f"v{i}"], [f"v{i + 1}"]) for i in range(4500)]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])] for name in ("v0", "v4500"))
    before = helper.make_model(helper.make_graph(nodes, "chain", *ends), opset_imports=[helper.make_opsetid("", 17)])
    assert operators(eqsat.optimize(before, verify=False)) == {"Sin": 1500}


@pytest.mark.parametrize("word", ["unk", "dynamic", "Unknown", "None"])
def test_a_placeholder_is_not_the_name_of_one_size(word):
    text = f"(float[{word},{word}] x) => (float[?,?] y) {{ s = Shape(x) t = Gather(s, p) y = Reshape(x, t) }}"
    before = model(text, p=np.int64([1, 0]))
    after = eqsat.optimize(before, verify=False).model
    assert after.graph.input == before.graph.input
    assert outputs(after, x=normal(2, 3))[0].shape == (3, 2)


def test_reading_a_weight_leaves_the_files_position_alone(tmp_path):
    """Forked processes share that position, and would read each other's weights."""
    onnx.save(layers(), tmp_path / "in.onnx")
    weight = eqsat.load(tmp_path / "in.onnx").constants["w"]
    position = weight.blob.file.raw.seek(0)
    np.testing.assert_array_equal(weight.array(), normal(80, 90))
    assert weight.blob.file.raw.tell() == position
