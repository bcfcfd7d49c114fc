import json
import random
import struct

import numpy as np
import pytest
from graphs import assert_computes, bits, reread, written
from networks import MXNET_DTYPES, MXNET_VERSIONS, mxnet_params
from support import normal, shared

import eqsat
from eqsat import EqsatError, edit, load
from eqsat.formats.mxnet import params
from eqsat.graph.interface import with_input_shapes


def symbol(*lines, key="attrs"):
    """Each line is a name, an operator, the names of its inputs, and attributes. Other names are variables."""
    nodes, places = [], {}
    for name, op, inputs, attrs in lines:
        for variable in (each for each in inputs.split() if each not in places):
            places[variable] = len(nodes)
            nodes.append({"op": "null", "name": variable, "inputs": []})
        places[name] = len(nodes)
        nodes.append({"op": op, "name": name, key: attrs, "inputs": [[places[each], 0] for each in inputs.split()]})
    rows = ",\n".join(map(json.dumps, nodes))
    return f'{{"nodes": [\n{rows}\n],\n"heads": [[{len(nodes) - 1}, 0]]}}'


CONV = ("conv", "Convolution", "data w b", {"kernel": "(3, 3)", "num_filter": "4"})
DENSE = ("fc", "FullyConnected", "conv fc_w fc_b", {"num_hidden": "2"})
LOSS = ("softmax", "SoftmaxOutput", "fc softmax_label", {})


@pytest.mark.parametrize("seed", range(30))
def test_arrays_of_every_version_keep_their_bits(seed, tmp_path):
    rng, arrays = random.Random(seed), {}
    for index in range(rng.randrange(4)):
        shape = [rng.choice([1, 2, 70]) for _ in range(rng.randint(1, 3))]
        arrays[f"arg:é{index}"] = np.random.default_rng(seed).uniform(0, 9, shape).astype(rng.choice(MXNET_DTYPES))
    read = params.read(written(tmp_path, "a", mxnet_params(arrays, rng.choice(MXNET_VERSIONS))))
    assert {n: bits(v) for n, v in read.items()} == {n: (a.dtype, a.shape, a.tobytes()) for n, a in arrays.items()}
    assert b"".join(params.chunks(read)) == mxnet_params(arrays)


def test_the_oldest_arrays_are_read():
    arrays = params.read(shared("samples/mxnet/legacy_ndarray.v0"))
    assert [value.array().tolist() for value in arrays.values()] == [list(range(128))] * 6


def test_the_data_gets_its_rank_and_channels_from_the_first_convolution(tmp_path):
    written(tmp_path, "m.params", mxnet_params({"w": normal(4, 3, 3, 3).astype("f2"), "b": normal(4).astype("f2")}))
    graph = load(written(tmp_path, "m.json", symbol(CONV)))
    (data,) = graph.inputs.values()
    assert (data.dtype, len(data.shape), data.shape[1]) == (np.float16, 4, 3)
    graph.save(tmp_path / "out.json")
    assert params.read(tmp_path / "out.params").keys() == {"w", "b"}


def test_missing_weights_get_their_shapes_from_the_input(tmp_path):
    path = written(tmp_path, "m-symbol.json", symbol(CONV, DENSE, LOSS))
    result = eqsat.optimize(path, input_shapes={"data": [1, 3, 5, 5]})
    graph = reread(result.graph, tmp_path / "out-symbol.json")
    shapes = {name: graph.inputs[name].shape for name in graph.missing}
    assert shapes == {"w": (4, 3, 3, 3), "b": (4,), "fc_w": (2, 36), "fc_b": (2,)}
    assert result.report.verification.status == "verified"


def test_a_loss_keeps_its_label_except_in_onnx(tmp_path):
    path = written(tmp_path, "m.json", symbol(("conv", "relu", "data", {}), DENSE, LOSS))
    with pytest.raises(EqsatError, match="what shape 'data' has; give it with --input-shapes"):
        eqsat.optimize(path, to="onnx")
    *_, label, loss = json.loads(eqsat.optimize(path, input_shapes={"data": [1, 3]}).model[0])["nodes"]
    assert (label["name"], loss["op"], loss["name"]) == ("softmax_label", "SoftmaxOutput", "softmax")
    converted = eqsat.optimize(path, input_shapes={"data": [1, 3]}, to="onnx").graph
    assert list(converted.inputs) == ["data", "fc_w", "fc_b"]


def test_only_onnx_is_written_under_its_suffix(tmp_path):
    path = written(tmp_path, "m.json", symbol(("conv", "relu", "data", {}), DENSE))
    with pytest.raises(EqsatError, match="the graph is MXNet, not ONNX"):
        eqsat.load(path).save(tmp_path / "m.onnx")


@pytest.mark.parametrize("opset", [0, 99])
def test_a_conversion_needs_an_opset_that_exists(tmp_path, opset):
    path = written(tmp_path, "m.json", symbol(("conv", "relu", "data", {}), DENSE))
    with pytest.raises(EqsatError, match="the opset must be from 7 to"):
        eqsat.optimize(path, input_shapes={"data": [1, 3]}, to="onnx", opset=opset)


def test_the_oldest_dialect_implies_statistics_and_rounds_pools_up(tmp_path):
    pool = ("pool", "Pooling", "bn", {"kernel": "(2, 2)", "stride": "(2, 2)", "pool_type": "max"})
    path = written(tmp_path, "m-symbol.json", symbol(("bn", "BatchNorm", "x g b", {"eps": "0"}), pool, key="param"))
    stored = {"arg:g": 7, "arg:b": 1, "aux:bn_moving_mean": 2, "aux:bn_moving_var": 4}
    written(tmp_path, "m-0000.params", mxnet_params({name: np.float32([n]) for name, n in stored.items()}))
    graph = with_input_shapes(load(path), {"x": [1, 1, 2, 3]})
    x = np.float32([[[[0, 4, 8], [2, 2, 2]]]])
    assert_computes(reread(graph, tmp_path / "out-symbol.json"), {"x": x}, [np.float32([[[[2, 4]]]])])
    assert params.read(tmp_path / "out-0000.params").keys() == stored.keys()


def test_optimization_goes_on_after_an_unknown_shape(tmp_path):
    second = ("last", "Convolution", "half v", {"kernel": "(1, 1)", "num_filter": "2", "no_bias": "True"})
    lines = [("data", "Custom", "x", {}), CONV, ("half", "_mul_scalar", "conv", {"scalar": "0.5"}), second]
    written(tmp_path, "m.params", mxnet_params({"w": normal(4, 3, 3, 3), "b": normal(4), "v": normal(2, 4, 1, 1)}))
    graph = eqsat.optimize(written(tmp_path, "m.json", symbol(*lines))).graph
    assert [node.op for node in graph.nodes] == ["Custom", "Convolution", "Convolution"]
    np.testing.assert_array_equal(graph.constants[graph.nodes[2].inputs[1]].array(), normal(2, 4, 1, 1) / 2)


def test_one_of_several_epochs_must_be_named(tmp_path):
    path = written(tmp_path, "m[1]-symbol.json", symbol(("y", "elemwise_add", "x w", {})))
    first = written(tmp_path, "m[1]-0003.params", mxnet_params({"arg:w": np.float32([3])}))
    assert load(path).constants["w"].array() == 3
    last = written(tmp_path, "m[1]-0012.params", mxnet_params({"arg:w": np.float32([12])}))
    with pytest.raises(EqsatError, match=r"2 epochs, m\[1\]-0003.params to m\[1\]-0012.params; pass one"):
        load(path)
    assert [load(each).constants["w"].array() for each in (first, last)] == [3, 12]
    with pytest.raises(EqsatError, match=r"0003\.params would no longer fit"):
        load(last).save(path)


def test_existing_weights_are_overwritten_only_in_place(tmp_path):
    written(tmp_path, "m-0007.params", mxnet_params({"arg:w": normal(2)}))
    written(tmp_path, "other.params", mxnet_params({"w": normal(3)}))
    graph = load(path := written(tmp_path, "m-symbol.json", symbol(("y", "elemwise_add", "x w", {}))))
    for _ in range(2):  # the second time, nothing changes
        graph.save(tmp_path / "out-symbol.json")
    bare, before = edit.strip(graph)[0], {each: each.read_bytes() for each in tmp_path.iterdir()}
    for output, weights in (("other.json", "other.params"), ("out-symbol.json", "out-0000.params")):
        with pytest.raises(EqsatError, match=f"would overwrite {weights}"):
            bare.save(tmp_path / output)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before
    assert reread(bare, path).missing.keys() == {"w"} and set(tmp_path.iterdir()) == before.keys()


def test_the_table_of_an_initializer_is_stripped_with_its_weight(tmp_path):
    net = json.loads(symbol(("y", "elemwise_add", "x w", {})))
    net["nodes"][1]["attrs"] = {"__init__": json.dumps(["constant", {"value": [[0.7310586, 0.25]]}])}
    path = written(tmp_path, "m.json", json.dumps(net))
    with pytest.raises(EqsatError, match=r"the __init__ of 'w'.*keep 'w'"):  # its only copy
        edit.strip(path)
    assert "7310586" in eqsat.optimize(path, verify=False).model[0]
    written(tmp_path, "m.params", mxnet_params({"w": np.float32([[0.7310586, 0.25]])}))
    edit.strip(path)[0].save(tmp_path / "bare.json")
    assert "7310586" not in (tmp_path / "bare.json").read_text()


def test_unknown_and_random_operators_pass_through(tmp_path):
    noise = {"mode": "always", "p": "0.50", "__lr_mult__": "2"}
    lines = [("a", "Dropout", "x", noise), ("b", "Dropout", "x", noise), ("c", "Dropout", "a", {})]
    path = written(tmp_path, "m.json", symbol(*lines, ("y", "Custom", "c b", {"op_type": "mine"})))
    nodes = json.loads(eqsat.optimize(path).model[0])["nodes"]
    assert [(node["name"], node.get("attrs")) for node in nodes[1:]] == [
        ("a", noise),
        ("b", noise),
        ("y", {"op_type": "mine"}),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[2, 0]]", "[9, 0]]", "line 5: node 3: node 9 does not come before it"),
        ("[2, 0]]", "[2, 1]]", "line 5: node 3: 'b' has no result 1"),
        ('"4"', "4", "line 5: node 3: its attributes are not all strings"),
        ('"name": "w", ', "", 'line 3: node 1: it needs an "op" and a "name"'),
        ('"w", ', '"w" ', "line 3: invalid JSON: expecting ','"),
        ('"w", ', '"\\ud800", ', "line 3: .* half a character"),
        ('"w", ', '"w", "attrs": {"__shape__": "(9999999999, 9999999999)"}, ', "line 3: node 1: .* impossibly large"),
        ("[[3, 0]]", "[]", "line 7: the heads"),
        ("[[3, 0]]", "[" * 99999, "line 1: the JSON is nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_damage_is_located(old, new, message, tmp_path):
    with pytest.raises(EqsatError, match=f"m.json: {message}"):
        load(written(tmp_path, "m.json", symbol(CONV).replace(old, new)))


@pytest.mark.parametrize(
    ("offset", "layout", "number", "message"),
    [
        (16, "Q", 2**60, "byte 16: 1152921504606846976 arrays do not fit"),
        (28, "i", 1, "byte 28: a sparse array"),
        (32, "i", 2**30, "byte 32: an array has rank 1073741824"),
        (36, "q", 2**40, "byte 56: 4398046511104 bytes are needed, and 37 are left"),
        (52, "i", 99, "byte 44: an array has the element type 99"),
    ],
)
def test_a_size_is_checked_against_the_file(offset, layout, number, message, tmp_path):
    struct.pack_into(f"<{layout}", data := bytearray(mxnet_params({"arg:b": normal(4)})), offset, number)
    written(tmp_path, "m.params", bytes(data))
    with pytest.raises(EqsatError, match=f"m.params: {message}"):
        load(written(tmp_path, "m.json", symbol(CONV)))
