"""What holds for Relay, MXNet and NNabla alike."""

import json
import random
import re
import shutil
import textwrap

import numpy as np
import pytest
import zoo
from graphs import assert_computes, contents, reread, written
from networks import Network, zipped
from support import command, model, shared

import eqsat
from eqsat import EqsatError, edit, load, ops
from eqsat.ops.analysis import analyse

each_framework = pytest.mark.parametrize("framework", zoo.FILES)


def recorded_outputs(framework):
    return [zoo.recorded(framework)[str(index)] for index in range(len(zoo.whole(framework).outputs))]


@each_framework
@pytest.mark.parametrize("seed", range(40))
def test_a_random_network_is_read_and_written(framework, seed, tmp_path):
    network = Network(seed)
    graph = load(path := getattr(network, framework)(tmp_path))
    assert_computes(graph, {"x": network.x}, [network.y])
    again = reread(graph, first := tmp_path / f"first-{path.name}")
    assert_computes(again, {"x": network.x}, [network.y])
    assert contents(reread(again, second := tmp_path / f"second-{path.name}")) == contents(again)
    assert first.read_bytes() == second.read_bytes()
    if seed < 6:
        optimized = reread(eqsat.optimize(graph).graph, tmp_path / f"third-{path.name}")
        assert_computes(optimized, {"x": network.x}, [network.y])


@each_framework
def test_every_operator_computes_what_the_framework_did(framework, tmp_path):
    graph = zoo.whole(framework)
    assert_computes(graph, zoo.recorded(framework), recorded_outputs(framework))
    assert contents(reread(graph, tmp_path / zoo.FILES[framework]))[1:] == contents(graph)[1:]


@each_framework
@pytest.mark.parametrize("to", [None, "onnx"])
def test_every_operator_is_optimized_and_converted(framework, to, tmp_path):
    result = eqsat.optimize(zoo.whole(framework), to=to, verify=False, extractor="greedy")
    graph = reread(result.graph, tmp_path / ("zoo.onnx" if to else zoo.FILES[framework]))
    assert_computes(graph, zoo.recorded(framework), recorded_outputs(framework))


VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "indented": lambda text: ("\n\n  " + text.replace("\n", "\n\n\t")).encode(),
    "fenced": lambda text: f"```text\n{text}\n```\n".encode(),
    "no-break spaces": lambda text: text.replace("  ", "\xa0 ").encode(),
    "only no-break spaces": lambda text: re.sub(r'(".*?")| ', lambda found: found[1] or "\xa0", text).encode(),
    "prose": lambda text: f"Hi all,\n\ntype inference fails on this:\n\n{text}\nany idea why? (v2)\nThanks".encode(),
    "fenced prose": lambda text: f"# Slow\nSee:\n```python\n{text}\n```\nEDIT: it is float32.\n".encode(),
    "quoted": lambda text: textwrap.indent(text, "> ", lambda line: True).encode(),
    "a reply": lambda text: f"Ann wrote:\n> > Look:\n{textwrap.indent(text, '> > ')}\n> Why?\n\nNo idea.\n".encode(),
}


@each_framework
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_may_be_saved_in_other_ways(framework, variant, tmp_path):
    shutil.copy(zoo.FOLDER / "zoo-0000.params", tmp_path / "model.params")
    path = written(tmp_path, "model", VARIANTS[variant]((zoo.FOLDER / zoo.FILES[framework]).read_text()))
    assert contents(load(path)) == contents(zoo.whole(framework))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("net.wlnet", b"anything", "is no .wlnet"),
        ("post.txt", "Why is my model slow?\nIt has 12 layers.\n", "is text in no format that eqsat knows"),
        ("net.wl", "net = NetChain[{LinearLayer[3], Ramp}]", "code is not run"),
        ("net.params", b"\x12\x01" + bytes(30), "no net-symbol.json lies beside it"),
        ("listing.txt", "# Theano: 12 nodes", "as `eqsat show` prints it"),
        ("config.json", json.dumps({"layers": 2}), "no MXNet symbol"),
        ("net.zip", zipped({"notes.txt": b""}), "no NNabla model"),
        ("net.pt", b"anything", r"PyTorch pickle.*torch.load\('.*net.pt', weights_only=False\)"),
        ("net.bin", zipped({"archive/data.pkl": b""}), "PyTorch pickle"),
        ("net.old", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch pickle"),
        ("net.pt2", b"anything", r"PyTorch program.*torch.export.load\('.*net.pt2'\)"),
        ("net.zip", zipped({"net/archive_format": b"pt2"}), "PyTorch program"),
    ],
)
def test_what_is_no_model_is_named(name, content, message, tmp_path):
    with pytest.raises(EqsatError, match=f"{name}: .*{message}"):
        load(written(tmp_path, name, content))


@each_framework
def test_prose_hides_no_second_model(framework, tmp_path):
    text = (zoo.FOLDER / zoo.FILES[framework]).read_text()
    with pytest.raises(EqsatError, match=r"model: line \d+"):
        load(written(tmp_path, "model", f"Before:\n{text}\nAnd after the pass:\n{text}"))


def test_the_format_can_be_given(tmp_path):
    path = written(tmp_path, "bare", "add(1f, 2f)")
    assert_computes(load(path, "relay"), {}, [np.float32(3)])
    with pytest.raises(EqsatError, match="line 1: invalid JSON"):
        load(path, "mxnet")


@each_framework
def test_strip_and_restore(framework, tmp_path):
    original, bare, whole = (tmp_path / f"{stem}-{zoo.FILES[framework]}" for stem in "abc")
    graph = reread(zoo.whole(framework), original)
    command("strip", original, "-o", bare, "--weights", tmp_path / "weights")
    command("restore", bare, "-o", whole, "--weights", tmp_path / "weights")
    assert not any(value.shape for value in load(bare).constants.values())
    assert contents(load(whole)) == contents(graph)


@each_framework
def test_a_stripped_graph_is_optimized(framework, tmp_path):
    graph, feeds, wanted = zoo.part(framework, random.Random(0), 30)
    bare, weights = edit.strip(graph)
    faster = reread(eqsat.optimize(reread(bare, tmp_path / "bare")).graph, tmp_path / "faster")
    assert weights and faster.missing.keys() == weights.keys()
    assert_computes(edit.restore(faster, weights), feeds, wanted)


# The samples

RECORDED = {
    "relay/mask_as_posted.relay": ("mask", 0),
    "relay/mask.relay": ("mask", 0),
    "relay/mask_folded.relay": ("mask", 0),
    "relay/conv_bn.relay": ("conv_bn", 8),
    "relay/conv_bn_tvm_optimized.relay": ("conv_bn", 8),
    "relay/mlp.relay": ("mlp", 10),
    "mxnet/conv_bn-symbol.json": ("conv_bn", 10),
    "mxnet/cifar_resnet20_v1-symbol.json": ("cifar_resnet20_v1", 51),
    "nnabla/scalar_chain.nnp": ("scalar_chain", 2),
    "nnabla/scalar_chain.nntxt": ("scalar_chain", 2),
    "nnabla/scalar_chain_rank0.nntxt": ("scalar_chain_rank0", 2),
    "nnabla/conv_bn.nnp": ("conv_bn", 9),
    "nnabla/conv_bn_pb.nnp": ("conv_bn", 9),
    "nnabla/conv_bn_with_params.nntxt": ("conv_bn", 9),
}


def feeds_and_output(name):
    path = shared(f"samples/{name}")
    arrays = dict(np.load(path.with_name(f"{RECORDED[name][0]}.io.npz")))
    return arrays, [arrays["y" if "nnabla" in name else "output"]]


@each_framework
def test_every_sample_goes_through_unchanged(framework, tmp_path):
    paths = [p for p in shared(f"samples/{framework}").iterdir() if p.suffix in (".relay", ".json", ".nnp", ".nntxt")]
    assert len(paths) > 5
    for path in paths:
        graph = load(path)
        assert contents(reread(graph, tmp_path / path.name)) == contents(graph), path.name


@pytest.mark.parametrize("name", RECORDED)
def test_a_sample_gives_its_output_in_its_own_format_and_in_onnx(name, tmp_path):
    path = shared(f"samples/{name}")
    for output in (tmp_path / "model.onnx", tmp_path / path.name):
        assert "verified: error" in command("optimize", path, "-o", output)
        assert_computes(load(output), *feeds_and_output(name))
    assert len(load(output).nodes) <= RECORDED[name][1]


@pytest.mark.parametrize("name", ["mxnet/cifar_resnet20_v1-symbol.json", "nnabla/conv_bn.nnp", "relay/conv_bn.relay"])
def test_a_sample_is_stripped_optimized_and_restored(name, tmp_path):
    path, weights = shared(f"samples/{name}"), tmp_path / "weights"
    bare, whole = tmp_path / f"bare-{path.name}", tmp_path / path.name
    command("strip", path, "-o", bare, "--weights", weights)
    command("restore", bare, "-o", whole, "--weights", weights)
    assert not load(bare).constants and contents(load(whole)) == contents(load(path))
    command("optimize", bare, "-o", bare)
    command("restore", bare, "-o", whole, "--weights", weights)
    assert_computes(load(whole), *feeds_and_output(name))


@each_framework
def test_a_layer_is_removed_and_inserted(framework, tmp_path):
    graph, x = load(written(tmp_path, "chain", zoo.CHAINS[framework])), np.float32([[-2, 0, 1], [3, -0.25, -1]])
    (shift,) = edit.find_all(graph, ops.Add)
    shorter = reread(edit.remove(graph, shift), tmp_path / "shorter")
    longer = reread(edit.insert(graph, shift, ops.Relu), tmp_path / "longer")
    assert (len(shorter.nodes), len(longer.nodes)) == (1, 3)
    assert_computes(shorter, {"x": x}, [x * 2])
    assert_computes(longer, {"x": x}, [np.maximum(x + 0.5, 0) * 2])


@pytest.mark.parametrize("framework", ["mxnet", "nnabla"])
def test_a_dropout_is_inserted(framework, tmp_path):
    path = getattr(Network(0), framework)(tmp_path)
    graph, output = load(path), tmp_path / f"out-{path.name}"
    command("edit", path, "-o", output, "--insert", "x=Dropout:0.25")
    dropout, *others = load(output).nodes
    assert (dropout.op, dropout.inputs, dropout.attrs["p"]) == ("Dropout", ("x",), 0.25)
    assert [node.op for node in others] == [node.op for node in graph.nodes]
    assert not any("x" in node.inputs for node in others)
    assert analyse(load(output)).facts[graph.outputs[0]].type == analyse(graph).facts[graph.outputs[0]].type
    assert framework == "mxnet" or re.search(
        r"dropout_param {\s*p: 0.25\s*seed: -1\s*}", load(output).format.model(load(output))
    )


@pytest.mark.parametrize("opset", [11, 17])
def test_a_dropout_is_inserted_into_onnx(opset):
    graph = edit.insert(load(model("(float[2] x) => (float[2] y) { y = Relu(x) }", opset)), "x", edit.Dropout(0.25))
    assert graph.operators() == {"Dropout": 1, "Relu": 1}
    assert_computes(graph, {"x": np.float32([-1, 2])}, [np.float32([0, 2])])


def test_random_weights_take_their_shapes_from_the_input(tmp_path):
    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("data", "fc_weight", "fc_bias")]
    nodes.append(
        {"op": "FullyConnected", "name": "fc", "attrs": {"num_hidden": "3"}, "inputs": [[n, 0] for n in range(3)]}
    )
    path = written(tmp_path, "net-symbol.json", json.dumps({"nodes": nodes, "arg_nodes": [0, 1, 2], "heads": [[3, 0]]}))
    with pytest.raises(EqsatError, match="--input-shapes data:"):
        command("restore", path, "-o", tmp_path / "out-symbol.json", "--random", "0")
    command("restore", path, "-o", tmp_path / "out-symbol.json", "--random", "0", "--input-shapes", "data:1,2,4")
    assert load(tmp_path / "out-symbol.json").constants["fc_weight"].shape == (3, 8)
