"""ONNX's text forms go in and out, and other files get a message that says what they are."""

import bz2
import gzip
import json
import lzma

import numpy as np
import onnx
import pytest
from support import assert_same, command, model, normal

import eqsat

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
PLAIN = model("(float[n,8] x) => (float[n,8] y) { a = MatMul(x, w) y = Mul(a, s) }", s=np.float32(3), w=normal(8, 8))
FORMS = {".onnxtxt": "onnxtxt", ".pbtxt": "textproto", ".json": "json"}
RELAY = '#[version = "0.0.5"]\ndef @main(%x: Tensor[(2), float32]) {\n  nn.relu(%x)\n}\n'


def text_of(proto, suffix):
    return onnx.serialization.registry.get(FORMS[suffix]).serialize_proto(proto).decode()


@pytest.mark.parametrize("suffix", FORMS)
def test_a_text_form_goes_in_and_out(tmp_path, suffix):
    source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    onnx.save(PLAIN, source)
    command("optimize", source, "-o", target)
    assert len(onnx.load(target).graph.node) == 1
    assert_same(PLAIN, onnx.load(target), x=normal(2, 8))


@pytest.mark.parametrize("suffix", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_content_tells_the_form_however_it_was_saved(tmp_path, suffix, encoding):
    text = text_of(PLAIN, suffix)
    text = json.dumps(json.loads(text), sort_keys=True) if suffix == ".json" else f"# a comment\n{text}"
    (tmp_path / "model.txt").write_text(text, encoding, newline="\r\n")
    np.testing.assert_array_equal(eqsat.load(tmp_path / "model.txt").constants["w"].array(), normal(8, 8))


@pytest.mark.parametrize("suffix", FORMS)
def test_half_a_text_gets_one_line(tmp_path, suffix):
    (tmp_path / "m").write_text(text_of(PLAIN, suffix)[:150])
    with pytest.raises(eqsat.EqsatError, match=rf"\A.*is not valid as ONNX's {FORMS[suffix]} form: .+\Z"):
        eqsat.load(tmp_path / "m")


def test_deep_nesting_does_not_reach_the_parser(tmp_path):
    (tmp_path / "m").write_text("<ir_version: 8> g (" + "seq(" * 100_000)
    with pytest.raises(eqsat.EqsatError, match="nested more than"):
        eqsat.load(tmp_path / "m")


def test_what_the_text_syntax_would_lose_is_not_written(tmp_path):
    before = onnx.ModelProto.FromString(PLAIN.SerializeToString())
    before.graph.quantization_annotation.add(tensor_name="y")
    with pytest.raises(eqsat.EqsatError, match="cannot hold this model whole"):
        eqsat.load(before).save(tmp_path / "out.onnxtxt")
    assert not list(tmp_path.iterdir())


def test_another_format_converts_to_a_text_form(tmp_path):
    (tmp_path / "in.relay").write_text(RELAY)
    command("optimize", tmp_path / "in.relay", "-o", tmp_path / "out.onnxtxt")
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnxtxt").graph.node] == ["Relu"]


@pytest.mark.parametrize("name", ["out.nnp", "out.json", "out.ort", "out.onnx.gz", "out.TFLITE"])
def test_an_output_named_for_another_format_is_refused(tmp_path, name):
    (source := tmp_path / "in.relay").write_text(RELAY)
    with pytest.raises(eqsat.EqsatError, match="the graph is Relay, not "):
        command("optimize", source, "-o", tmp_path / name)
    with pytest.raises(eqsat.EqsatError, match="the graph is Relay, not "):
        eqsat.load(source).save(tmp_path / name)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (gzip.compress, "compressed with gzip"),
        (bz2.compress, "compressed with bzip2"),
        (lzma.compress, "compressed with xz"),
        (lambda data: b"\x14\0\0\0ORTM" + data, r"\.ort format"),
    ],
)
def test_a_packed_model_is_called_what_it_is(tmp_path, pack, cause):
    (tmp_path / "m.onnx").write_bytes(pack(PLAIN.SerializeToString()))
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.load(tmp_path / "m.onnx")
