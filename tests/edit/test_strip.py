import base64
import json

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from graphs import graph, run
from support import command, model, normal

import eqsat
from eqsat import EqsatError, edit, load
from eqsat.demo import tiny_bert

NET = """(float[n,3] x, float[4] shift) => (float[n,"two","two"] y)
    <int64[3] shape = {-1, 2, 2}, float half = {0.5}> {
    h = Gemm(x, w, b)
    s = Add(h, shift)
    m = Mul(s, half)
    y = Reshape(m, shape) }"""
WEIGHTS = {"w": normal(3, 4), "b": normal(4), "shift": normal(4, seed=1), "unused": normal(2, 2)}
X = normal(5, 3)


def tensors(proto):
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def round_trip(proto, folder):
    """The stripped and the restored model, through the commands."""
    original, stripped, restored, weights = (folder / name for name in ("a.onnx", "b.onnx", "c.onnx", "w.safetensors"))
    onnx.save(proto, original)
    command("strip", original, "-o", stripped, "--weights", weights)
    command("restore", stripped, "-o", restored, "--weights", weights)
    return onnx.load(stripped), onnx.load(restored)


def test_a_round_trip_leaves_no_trace_and_gives_everything_back(tmp_path):
    original = model(NET, **WEIGHTS)
    stripped, restored = round_trip(original, tmp_path)
    onnx.checker.check_model(stripped)
    assert set(tensors(stripped)) == {"shape", "half"}
    data = (tmp_path / "b.onnx").read_bytes()
    assert not any(item.tobytes() in data for array in WEIGHTS.values() for item in array.ravel())
    assert tensors(restored) == tensors(original)
    for field in ("input", "output", "node"):
        assert getattr(restored.graph, field) == getattr(original.graph, field)
    assert not restored.metadata_props
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "w.safetensors"), WEIGHTS)


@pytest.mark.parametrize(
    ("nodes", "value", "is_weight"),
    [
        ("y = Add(x, c)", np.zeros(4, np.float32), True),
        ("y = Mul(x, c)", np.float32(0.7310586), False),
        ("y = Mul(x, c)", np.float32([0.125]), False),
        ("y = Mul(x, c)", np.float32([0.7310586]), True),
        ("p = MatMul(x, x) y = Add(p, c)", np.float32([0.5]), True),
        ("y = PRelu(x, c)", np.float32([0.25]), True),
        ("y = Resize(x, , c)", np.float32([1, 1, 2, 2]), False),
        ("s = Concat<axis=0>(c, c) y = Resize(x, , s)", np.float32([1, 2]), False),
        ("y = Gather<axis=3>(x, c)", np.int64([3, 1]), False),
        ("y = Gather<axis=3>(x, c)", np.arange(100) - 50, False),
        ("y = Gather<axis=3>(x, c)", np.arange(100) % 3, True),
        ("s = Cast<to=7>(c) y = Reshape(x, s)", np.int32([4, 4]), False),
        ("d = DequantizeLinear(c, k) y = Add(x, d)", np.int8([1, 2, 3, 4]), True),
        ("d = DequantizeLinear(c, k) y = Add(x, d)", np.int32([1, 2, 3, 4]), True),
        ("q = Cast<to=2>(x) p = MatMulInteger(q, q) r = Transpose(c) y = Add(p, r)", np.int32([1, 2, 3, 4]), True),
        ("f = Cast<to=1>(c) y = Mul(x, f)", np.float16([1, 2, 3, 4]), True),
    ],
)
def test_what_is_a_weight(nodes, value, is_weight):
    g = graph(f"(float[1,1,4,4] x) => (float y) <float k = {{0.1}}> {{ {nodes} }}", c=np.asarray(value))
    assert list(edit.strip(g)[1]) == ["c"] * is_weight


def test_keep():
    assert set(edit.strip(graph(NET, **WEIGHTS), keep=["b", "shift"])[1]) == {"w", "unused"}
    with pytest.raises(EqsatError, match="the nearest: shift"):
        edit.strip(graph(NET, **WEIGHTS), keep="shifd")


def test_weights_in_branches_and_constant_nodes(tmp_path):
    original = model("""(float[3] x, bool c) => (float[3] y) {
        y = If<then_branch = a () => (float[3] p) { k = Constant<value = float[3] {1.25, 2.25, 3.25}>() p = Add(x, k) },
               else_branch = b () => (float[3] k) { k = Constant<value = float[3] {4.25, 5.25, 6.25}>() }>(c) }""")
    stripped, restored = round_trip(original, tmp_path)
    onnx.checker.check_model(stripped, full_check=True)
    assert not any(np.float32(item).tobytes() in stripped.SerializeToString() for item in (2.25, 5.25))
    results = [run(load(restored), x=np.ones(3, np.float32), c=np.array(c))[0].tolist() for c in (True, False)]
    assert results == [[2.25, 3.25, 4.25], [4.25, 5.25, 6.25]]


def test_an_old_file_whose_weights_are_inputs(tmp_path):
    text = "(float[5,3] x, float[3,4] w) => (float[5,4] y) { y = MatMul(x, w) }"
    original = model(text, opset=8, ir_version=3, w=WEIGHTS["w"])
    stripped, restored = round_trip(original, tmp_path)
    assert (tensors(stripped), tensors(restored), restored.graph.input) == ({}, tensors(original), original.graph.input)


@pytest.mark.parametrize("count", [7, 9001])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float8_e4m3fnuz, np.complex64])
def test_types_that_numpy_or_safetensors_lack(tmp_path, dtype, count):
    array = (np.arange(count) % 15 - 7).astype(dtype)
    original = model("(float[1] x) => (float[1] y) { y = my.Layer(x, w) }", opset=21, ir_version=10, w=array)
    assert tensors(round_trip(original, tmp_path)[1]) == tensors(original)
    assert edit.Weights.load(tmp_path / "w.safetensors")["w"].tobytes() == array.tobytes()


def test_weights_in_an_attribute_are_not_left_in_silently():
    g = graph("(float[3] x) => (float[3] y) { [fc] y = my.Layer<w = float[2] {0.1, 0.2}>(x) }")
    with pytest.raises(EqsatError, match=r"attribute w.*keep 'fc'"):
        edit.strip(g)
    assert not edit.strip(g, keep=["fc"])[1]


SECRET = normal(8, 8)
SPELLINGS = {
    "bytes": SECRET.tobytes(),
    "base 64": base64.encodebytes(SECRET.tobytes()).decode(),
    "hexadecimal": SECRET.tobytes().hex(),
    "escapes": repr(SECRET.tobytes()),
    "JSON": json.dumps({"w": SECRET.tolist()}),
    "printed": str(SECRET),
    "quantized": str(list(SECRET.tobytes())),
}


@pytest.mark.parametrize(
    "value",
    [
        *SPELLINGS.values(),
        [SECRET.tobytes()] * 2,
        list(SECRET.tobytes()),
        [onnx.numpy_helper.from_array(normal(2))],
        base64.b85encode(normal(32, 32).tobytes()),
    ],
    ids=[*SPELLINGS, "strings", "integers", "tensors", "base 85"],
)
def test_data_of_any_kind_in_an_attribute_is_refused(value):
    proto = model("(float[3] x) => (float[3] y) { y = my.Engine(x) }")
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("cache", value))
    with pytest.raises(EqsatError, match=r"attribute cache.*keep 'y'"):
        edit.strip(proto)
    edit.strip(proto, keep="y")


@pytest.mark.parametrize("spelling", list(SPELLINGS)[1:])
def test_data_in_a_note_or_a_string_is_refused(spelling):
    text, protos = SPELLINGS[spelling], {name: model(NET, **WEIGHTS) for name in ("stats", "doc_string", "h", "blob")}
    protos["stats"].metadata_props.add(key="stats", value=text)
    protos["doc_string"].graph.doc_string = text
    protos["h"].graph.node[0].metadata_props.add(key="backup", value=text)
    protos["blob"].graph.initializer.append(onnx.numpy_helper.from_array(np.array(text, object), "blob"))
    for name, proto in protos.items():
        with pytest.raises(EqsatError, match=f"keep '{name}'"):
            edit.strip(proto)
        assert set(edit.strip(proto, keep=name)[1]) == set(WEIGHTS)


def test_prose_and_labels_are_no_data():
    proto = model(NET, **WEIGHTS, labels=np.array([str(n) for n in range(1000)], object))
    notes = {"names": str({n: f"class {n}" for n in range(80)}), "sha512": "0123456789abcdef" * 8}
    onnx.helper.set_model_props(proto, notes | {"trace": 'File "/lib/net.py", line 12, in forward\n' * 200})
    assert set(edit.strip(proto)[1]) == set(WEIGHTS)


def test_weights_in_a_local_function_are_taken_out_or_refused():
    """A function whose operators have changed since its opset cannot be written out into the graph."""
    body = "(a) => (b) { w = Constant<value = float[3] {0.1, 0.2, 0.3}>() s = Add(a, w) b = ReduceSum<axes = [0]>(s) }"
    inlined, kept = (model("(float[3] x) => (float[1] y) { y = my.Layer(x) }", opset=opset) for opset in (11, 17))
    for proto in (inlined, kept):
        proto.functions.append(onnx.parser.parse_function(f'<domain: "my", opset_import: ["" : 11]> Layer {body}'))
    assert len(edit.strip(inlined)[1]) == 1
    with pytest.raises(EqsatError, match=r"local function 'Layer'.*keep 'Layer'"):
        edit.strip(kept)


def test_optimizing_assumes_no_value_and_keeps_every_name():
    zeros = {name: np.zeros_like(array) for name, array in WEIGHTS.items()}
    stripped = edit.strip(graph(NET, **zeros))[0]
    optimized = load(eqsat.optimize(stripped).model)
    assert (optimized.missing, optimized.inputs) == (stripped.missing, stripped.inputs)
    want = run(graph(NET, **WEIGHTS), x=X)[0]
    np.testing.assert_allclose(run(edit.restore(optimized, WEIGHTS), x=X)[0], want, rtol=1e-5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({**WEIGHTS, "w": normal(4, 3)}, r"'w' is float32\[4, 3\], and the model needs float32\[3, 4\]"),
        ({**WEIGHTS, "b": np.zeros(4)}, r"'b' is float64\[4\]"),
        ({**WEIGHTS, "other": normal(1)}, "have 'other', which the model does not miss"),
        ({"w": WEIGHTS["w"]}, "lack '.*' and 2 more"),
    ],
)
def test_weights_that_do_not_fit(tmp_path, weights, message):
    safetensors.numpy.save_file(weights, tmp_path / "w.safetensors")
    with pytest.raises(EqsatError, match=rf"w\.safetensors: .*{message}"):
        edit.restore(edit.strip(graph(NET, **WEIGHTS))[0], tmp_path / "w.safetensors")


def test_damaged_and_newer_weight_files(tmp_path):
    stripped, weights = edit.strip(graph(NET, **WEIGHTS))
    weights.save(path := tmp_path / "w.safetensors")
    whole = path.read_bytes()
    for data in (b"", b"not weights at all", whole[:-1], whole[:20]):
        path.write_bytes(data)
        with pytest.raises(EqsatError, match="not a safetensors file, or is damaged"):
            edit.restore(stripped, path)
    safetensors.numpy.save_file(WEIGHTS, path, {"eqsat.weights": json.dumps({"version": 2})})
    with pytest.raises(EqsatError, match="newer eqsat"):
        edit.restore(stripped, path)


def test_random_weights_follow_the_seed_and_run():
    stripped = edit.strip(tiny_bert(layers=1))[0]
    a, b, c = (run(edit.restore(stripped, random=seed), input_ids=np.int64([[1, 2, 3]]))[0] for seed in (0, 0, 1))
    assert np.isfinite(a).all() and a.std() > 0.1 and (a == b).all() and (a != c).any()


def test_a_random_variance_is_positive():
    text = "(float[5,3] x) => (float[5,3] y) { y = BatchNormalization(x, a, b, c, d) }"
    stripped = edit.strip(graph(text, **dict.fromkeys("abcd", normal(3))))[0]
    assert np.isfinite(run(edit.restore(stripped, random=0), x=X)[0]).all()


def test_the_commands_never_lose_the_only_copy_of_the_weights(tmp_path):
    round_trip(model(NET, **WEIGHTS), tmp_path)
    original, stripped, weights = (tmp_path / name for name in ("a.onnx", "b.onnx", "w.safetensors"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments in [
        ("strip", original, "-o", original),
        ("strip", original, "-o", stripped, "--weights", original),
        ("strip", stripped, "-o", stripped, "--weights", weights),
        ("restore", stripped, "-o", weights, "--weights", weights),
    ]:
        with pytest.raises(EqsatError):
            command(*arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
