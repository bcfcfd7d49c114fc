import io
import zipfile

import h5py
import numpy as np
import pytest
from graphs import assert_computes, bits, contents, reread, written
from networks import nnabla_hdf5, nnabla_protobuf, zipped
from support import normal
from zoo import CHAINS

import eqsat
from eqsat import EqsatError, edit, load

CHAIN = CHAINS["nnabla"]
DENSE = """network { name: "net" batch_size: 2
    variable { name: "x" type: "Buffer" shape { dim: -1 dim: 3 } }
    variable { name: "w" type: "Parameter" shape { dim: 3 dim: 2 } }
    variable { name: "h" type: "Buffer" shape { dim: -1 dim: 2 } }
    variable { name: "y" type: "Buffer" shape { dim: -1 dim: 2 } }
    function { name: "fc" type: "Affine" input: "x" input: "w" output: "h" affine_param { base_axis: 1 } }
    function { name: "scale" type: "MulScalar" input: "h" output: "y" mul_scalar_param { val: 2 } } }
"""
X, W = normal(4, 3), normal(3, 2)


def archive(text=DENSE, **members):
    return zipped({"network.nntxt": text, **{name.replace("_", "."): data for name, data in members.items()}})


def test_a_parameter_in_double_precision_keeps_its_bits_and_computes_in_single(tmp_path):
    weight = W.astype("f8") / 3
    graph = load(written(tmp_path, "m.nnp", archive(parameter_h5=nnabla_hdf5({"w": weight}))))
    bare, weights = edit.strip(graph)
    restored = reread(edit.restore(reread(bare, tmp_path / "bare.nnp"), weights), tmp_path / "whole.nnp")
    assert bits(restored.constants["w"]) == (weight.dtype, weight.shape, weight.tobytes())
    assert_computes(eqsat.optimize(graph).graph, {"x": X}, [X @ W / 3 * 2])


def test_a_name_may_begin_with_a_slash(tmp_path):
    path = written(tmp_path, "m.nnp", archive(DENSE.replace('"w"', '"/w"'), parameter_h5=nnabla_hdf5({"/w": W})))
    assert_computes(reread(load(path), tmp_path / "out.nnp"), {"x": X}, [X @ W * 2])


def test_the_suffix_chooses_the_container(tmp_path):
    graph = load(written(tmp_path, "m.nnp", archive(parameter_protobuf=nnabla_protobuf({"w": W}))))
    as_text = reread(graph, tmp_path / "m.nntxt")
    assert contents(reread(as_text, tmp_path / "again.nnp")) == contents(as_text) == contents(graph)
    assert zipfile.is_zipfile(tmp_path / "again.nnp") and not zipfile.is_zipfile(tmp_path / "m.nntxt")


def test_parameters_of_a_training_network_are_folded_only_on_request(tmp_path):
    text = DENSE.replace('"net"', '"training"') + DENSE + 'executor { network_name: "net" }'
    text += 'optimizer { network_name: "training" solver { type: "Adam" } }'
    path = written(tmp_path, "m.nnp", archive(text, parameter_protobuf=nnabla_protobuf({"w": W}), a_optimizer=b"1"))
    kept, frozen = eqsat.optimize(path), eqsat.optimize(path, constant_initializers=True)
    assert len(kept.graph.nodes) == 2 and "training" in kept.model and "Adam" in kept.model
    assert len(frozen.graph.nodes) == 1 and "training" not in frozen.model
    assert_computes(reread(frozen.graph, tmp_path / "frozen.nnp"), {"x": X}, [X @ W * 2])
    assert list(eqsat.optimize(path, to="onnx").graph.inputs) == ["x"]
    bare, weights = edit.strip(path)
    assert contents(edit.restore(reread(bare, tmp_path / "bare.nnp"), weights)) == contents(load(path))
    assert "a.optimizer" not in zipfile.ZipFile(tmp_path / "bare.nnp").namelist()


def test_strip_refuses_data_in_other_members_and_sections(tmp_path):
    numbers = " ".join(f"mean: {x}" for x in normal(32))
    stored = {"parameter_protobuf": nnabla_protobuf({"w": W})}
    for name, content in {
        "backup.bin": archive(**stored, backup_bin=normal(32).tobytes()),
        "dataset": archive(f"{DENSE} dataset {{ {numbers} }}", **stored),
    }.items():
        with pytest.raises(EqsatError, match=f"keep '{name}'"):
            edit.strip(path := written(tmp_path, "m.nnp", content))
        assert list(edit.strip(path, keep=name)[1]) == ["w"]


def test_an_unknown_function_passes_through(tmp_path):
    text = CHAIN.replace('"AddScalar"', '"Dropout"').replace("add_scalar_param { val", "dropout_param { seed: -1 p")
    path = written(tmp_path, "m.nntxt", text.replace("val: 2", "val: 1"))
    (node,) = reread(eqsat.optimize(path).graph, tmp_path / "out").nodes
    assert (node.name, node.op, node.outputs, node.attrs) == ("shift", "Dropout", ("y",), {"seed": -1, "p": 0.5})
    with pytest.raises(EqsatError, match="no ONNX meaning here: Dropout"):
        eqsat.optimize(path, to="onnx")


def test_an_attribute_that_is_left_out_is_zero(tmp_path):
    graph = load(written(tmp_path, "m", CHAIN.replace("val: 0.5", "")))
    assert_computes(graph, {"x": X}, [X * 2])


def test_an_output_is_always_a_functions(tmp_path):
    path = written(tmp_path, "m", CHAIN.replace("val: 0.5", "").replace("val: 2", "val: 1"))
    (node,) = reread(eqsat.optimize(path).graph, tmp_path / "out").nodes
    assert (node.op, node.inputs, node.outputs) == ("Identity", ("x",), ("y",))


def test_the_executor_and_the_batch_follow_the_interface(tmp_path):
    graph = load(written(tmp_path, "m", CHAIN))
    assert reread(edit.cut(graph, outputs=["a", "y"]), tmp_path / "out").outputs == ("a", "y")
    assert 'data_name: "a"' in (text := graph.format.model(edit.cut(graph, inputs=["a"]))) and '"x"' not in text
    assert "batch_size: 5" in eqsat.optimize(graph, dims={"batch": 5}).model


def oversized(**options):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.create_dataset("w", dtype="f4", **options)
    return archive(parameter_h5=buffer.getvalue())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DENSE.replace('input: "w"', 'input: "v"'), "line 6: 'v' is not declared"),
        (DENSE.replace('input: "x"', 'input: "y"'), "line 1: the value '.' depends on itself"),
        (DENSE.replace("dim: 2 }", "dim: two }", 1), "line 3: dim must be a whole number"),
        (DENSE.replace('"fc"', '"fc'), "line 6: expected"),
        (DENSE[:-3], "line 7: expected a field or '}', but found the end"),
        (DENSE + 'parameter { variable_name: "w" shape { dim: 99999999999 } data: 1 }', "line 8: 'w' has 1 elements"),
        (DENSE + "parameter {\n data: 1\n data: 1e-\n}", "line 10: '1e-' is no number"),
        ("network {" * 9999, "line 1: blocks are nested more than 64 deep"),
        (archive(DENSE[:-3]), "network.nntxt: line 7"),
        (archive()[:-30], r"byte \d+: the archive ends without a valid directory"),
        (zipped({"n.nntxt": DENSE}, zipfile.ZIP_STORED).replace(b"Affine", b"Affinx"), "byte 0: 'n.nntxt' is damaged"),
        (archive(parameter_h5=bytes(40 << 20)), "the archive expands to 41,9.* the limit"),
        (archive(parameter_protobuf=nnabla_protobuf({"w": W})[:-1]), "parameter.protobuf: byte 0: 37 bytes are needed"),
        (archive(parameter_protobuf=nnabla_protobuf({"w": W.T})), r"network.nntxt: line 3: .* stored as \[2, 3\]"),
        (oversized(shape=(2**20, 2**20)), "parameter.h5: 'w' has the shape .* too large for this file"),
        (oversized(shape=(3, 2), external=[("elsewhere", 0, 24)]), "parameter.h5: 'w' is no array of numbers in this"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "archive",
)
def test_damage_is_located(content, message, tmp_path):
    with pytest.raises(EqsatError, match=f"model: {message}"):
        load(written(tmp_path, "model", content))


def test_elements_in_text_keep_their_bits(tmp_path):
    weight = np.float32([[-0.0, np.inf], [1e-45, 3.4028235e38], [0.1, 16777216]])
    graph = load(written(tmp_path, "m.nnp", archive(parameter_protobuf=nnabla_protobuf({"w": weight}))))
    assert reread(graph, tmp_path / "m.nntxt").constants["w"].array().tobytes() == weight.tobytes()
