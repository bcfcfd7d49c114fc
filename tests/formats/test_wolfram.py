"""Wolfram nets. tests/wolfram_nets.py writes them, and computes their values, without eqsat."""

import re
import struct
import sys
from collections import Counter

import h5py
import numpy as np
import pytest
import wolfram_nets as nets
from graphs import assert_computes, contents, reread, written
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, command, normal, outputs, shared
from wolfram_nets import NONE, Sym, chain, saved, tensor

import eqsat
from eqsat import EqsatError, edit, load
from eqsat.formats.text import Text
from eqsat.formats.wolfram import compressed, input_form
from eqsat.formats.wolfram.expression import Digits, Symbol, compound, head_of, parts
from eqsat.formats.wolfram.operators import WOLFRAM
from eqsat.ops.analysis import analyse
from eqsat.show import listing

IMAGE = (2, 4, 4)
CONV = lambda shape: nets.convolution(shape, 3, 3, 1, 1)  # noqa: E731
DENSE = lambda shape: nets.linear(shape, 3)  # noqa: E731
CLASSIFIER = chain(IMAGE, body=lambda s: chain(s, CONV, nets.batch_norm), drop=nets.dropout, fc=DENSE, p=nets.softmax)


def check(graph, net):
    x = normal(3, *net.shapes[0])
    assert_computes(graph, {"Input": x}, [net.run(x).astype(np.float32)])


def expression(path):
    return load(path).source.document.net


def assert_consistent(net):
    """Both ends of each edge have one type, and every size that a layer records is that of its ports."""
    for part in parts(net):
        if isinstance(part, dict) and "Edges" in part:
            for edge in part["Edges"]:
                ends = [part for _ in edge.args]
                for side, path in enumerate(edge.args):
                    for key in path.args:
                        ends[side] = ends[side][key]
                assert len({end.args[-1] if "coder" in head_of(end) else end for end in ends}) == 1
        elif isinstance(part, dict) and part.get("Type") in ("Convolution", "Pooling", "Elementwise", "Linear"):
            x, y, fields = part["Inputs"]["Input"].args[0], part["Outputs"]["Output"].args[0], part["Parameters"]
            wanted = {"$Dimensions": x, "$InputDimensions": x, "$InputChannels": x[0], "OutputChannels": y[0]}
            wanted |= {"$InputSize": x[1:], "$OutputSize": y[1:]} if "KernelSize" in fields else {}
            assert all(fields[key] == wanted[key] for key in wanted.keys() & fields.keys())


# Expressions

symbols = st.from_regex(r"(Ctx`)?[$A-Za-z][A-Za-z0-9]{0,4}", fullmatch=True).map(Symbol)
strings = st.from_regex(r"([ -\[\]-~]|\\\\|\\n|\\:03b1){0,6}", fullmatch=True)
atoms = symbols | strings | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False, allow_infinity=False)
expressions = st.recursive(
    atoms | st.sampled_from([Digits("1.5`20"), Digits("-2.`30.*^-400")]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4).map(tuple),
        st.dictionaries(strings, inner, max_size=3),
        st.builds(compound, symbols | st.just(Symbol("Rule")) | inner, st.lists(inner, max_size=3)),
    ),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(expressions)
def test_an_expression_comes_back_from_both_forms(part):
    data = compressed.to_bytes(part)
    assert compressed.to_bytes(compressed.uncompress(compressed.compress(part))) == data
    assert compressed.to_bytes(input_form.parse_formula("".join(input_form.printed(part)))) == data


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("If[# > 0, #, 0.2 #] &", "Function[If[Greater[Slot[1], 0], Slot[1], Times[0.2, Slot[1]]]]"),
        ("a - b + c/d", "Plus[a, Times[-1, b], Times[c, Power[d, -1]]]"),
        ("-x^2^y", "Times[-1, Power[x, Power[2, y]]]"),
        ("(1/2)*#2", "Times[Rational[1, 2], Slot[2]]"),
        ("a -> b :> 2 ;; All", "Rule[a, RuleDelayed[b, Span[2, All]]]"),
        ("{1 <-> 2, _ -> 3, ;; 4, 2 ;;}", "List[TwoWayRule[1, 2], Rule[Blank[], 3], Span[1, 4], Span[2, All]]"),
        ("f[x[[1]]] (* a (* nested *) comment *)", "f[Part[x, 1]]"),
        ("{1.*^-7, 0.001`, -2.5*^3}", "List[0.0000001, 0.001, -2500.]"),
    ],
)
def test_operators_are_read_as_wolfram_reads_them(text, full):
    assert input_form.parse_formula(text) == input_form.parse_formula(full)


def test_an_array_may_be_compressed():
    data = b"f\2\0\0\0s\x08\0\0\0RawArrayS\6\0\0\0Real32l" + struct.pack("<3i2f", 2, 1, 2, 0.5, -3)
    text = f'f[CompressedData["\n{nets.compressed(data).decode()}\n"]]'
    assert input_form.parse(Text("", text))[0].args[0].array().tolist() == [[0.5, -3]]


# Whole nets


@pytest.mark.parametrize("seed", range(25))
def test_a_random_net_is_read_and_written(seed, tmp_path):
    net = nets.random_net(seed)
    graph = load(path := net.save(tmp_path / "net.wlnet"))
    check(graph, net)
    bare, weights = edit.strip(graph)
    weights.save(tmp_path / "weights")
    for form in ("wlnet", "wl"):
        stripped = reread(bare, tmp_path / f"bare.{form}")
        assert not stripped.constants
        edit.restore(stripped, tmp_path / "weights").save(tmp_path / "again.wlnet")
        assert saved(tmp_path / "again.wlnet") == saved(path)
    assert contents(reread(graph, tmp_path / "net.wl")) == contents(graph)


@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_a_random_net_is_optimized_and_converted(seed, tmp_path):
    net = nets.random_net(seed)
    path, x = net.save(tmp_path / "net.wlnet"), normal(3, *IMAGE)
    result = eqsat.optimize(path)
    assert result.report.verified
    check(reread(result.graph, tmp_path / "out.wlnet"), net)
    assert_consistent(expression(tmp_path / "out.wlnet"))
    if seed % 2:
        np.testing.assert_allclose(outputs(eqsat.optimize(path, to="onnx").model, Input=x)[0], net.run(x), 1e-3, 1e-5)
    else:  # the weight file fits the net that was optimized without it
        bare, weights = edit.strip(path)
        check(edit.restore(reread(eqsat.optimize(bare).graph, tmp_path / "bare.wlnet"), weights), net)


@pytest.mark.parametrize("first", [CONV, DENSE])
def test_a_batch_normalization_is_folded(first, tmp_path):
    net = chain((2, 4, 4) if first is CONV else (5,), first, nets.batch_norm)
    command("optimize", net.save(tmp_path / "net.wlnet"), "-o", tmp_path / "out.wlnet")
    (layer,), original = expression(tmp_path / "out.wlnet")["Nodes"].values(), expression(tmp_path / "net.wlnet")
    assert {**layer, "Arrays": None} == {**original["Nodes"]["1"], "Arrays": None}
    check(load(tmp_path / "out.wlnet"), net)


def test_a_new_layer_has_the_fields_of_the_files_version(tmp_path):
    net = chain(IMAGE, CONV, nets.batch_norm)
    conv, norm = net.expression["Nodes"].values()
    conv["Parameters"] |= {"PaddingSize": [1, 1], "$GroupNumber": conv["Parameters"].pop("ChannelGroups")}
    del conv["Parameters"]["$WeightsInputChannels"]
    norm["Arrays"] = dict(zip(("Gamma", "Beta", "MovingMean", "MovingVariance"), norm["Arrays"].values()))
    graph = edit.insert(eqsat.optimize(net.save(tmp_path / "net.wlnet", "11.3.5")).graph, "Output", edit.Dropout(0.25))
    check(reread(graph, tmp_path / "out.wlnet"), net)
    folded, dropout = expression(tmp_path / "out.wlnet")["Nodes"].values()
    assert folded["Parameters"] == expression(tmp_path / "net.wlnet")["Nodes"]["1"]["Parameters"]
    assert dropout["Parameters"] == {"DropoutProbability": 0.25, "Method": "Dropout"}


def test_a_net_like_inception_is_stripped_to_its_structure(tmp_path):
    whole, bare = nets.inception().save(tmp_path / "net.wlnet"), tmp_path / "bare.wlnet"
    command("strip", whole, "-o", bare, "--weights", tmp_path / "weights")
    assert whole.stat().st_size > 44e6 and bare.stat().st_size < 0.005 * whole.stat().st_size
    graph = load(bare)
    assert Counter(node.op for node in analyse(graph).meanings) == graph.operators()
    assert graph.operators()["Convolution"] == graph.operators()["BatchNormalization"] == 69
    command("restore", bare, "-o", tmp_path / "again.wlnet", "--weights", tmp_path / "weights")
    assert saved(tmp_path / "again.wlnet") == saved(whole)


def exotic():
    """With coders, an unknown layer, a net inside an operator, a shared array and a layer that was never trained."""
    table = np.arange(5, dtype=np.uint8)
    unknown = lambda s: nets.layer("Novel", [s], s, None, {"Mode": ("Odd", 1.5)}, Gain=nets.drawn(1), Wide=np.ones(2))  # noqa: E731
    mapped = lambda s: nets.layer("NetMap", [s], s, None, {"Net": chain(s[1:], lambda t: nets.linear(t, 4)).expression})  # noqa: E731
    net = chain((3, 4), unknown, mapped, lambda s: chain(s, nets.elementwise, nets.dropout, DENSE), DENSE, DENSE)
    layers = net.expression["Nodes"]
    layers["4"]["Arrays"]["Weights"] = ("NetSharedArray", "tied")
    layers["5"]["Arrays"] = {"Weights": tensor((3, 3)), "Biases": ("Nullable", tensor((3,)))}
    net.expression["Inputs"]["Input"] = ("NetEncoder", "Characters", {"Table": table}, tensor((3, 4)))
    net.expression["Outputs"]["Output"] = ("NetDecoder", "Class", {"Labels": ["a", 'b"', "c"]}, tensor((3,)))
    net.expression["SharedArrays"] = {"tied": nets.drawn(3, 3)}
    return net


@pytest.mark.parametrize("form", ["wlnet", "wl"])
def test_any_layer_is_stripped_and_restored(form, tmp_path):
    path, bare, weights = exotic().save(tmp_path / "net.wlnet"), tmp_path / f"bare.{form}", tmp_path / "weights"
    command("strip", path, "-o", bare, "--weights", weights)
    names = "1/Gain 1/Wide 2/Net/1/Weights 2/Net/1/Biases 3/3/Weights 3/3/Biases 4/Biases tied"
    assert set(edit.Weights.load(weights)) == set(names.split())
    assert [part.shape for part in parts(expression(bare)) if hasattr(part, "shape")] == [(5,)]  # the encoder's
    command("restore", bare, "-o", tmp_path / "again.wlnet", "--weights", weights)
    assert saved(tmp_path / "again.wlnet") == saved(path)


def test_strip_refuses_the_mean_image_of_an_encoder(tmp_path):
    net = chain((4,), DENSE)
    net.expression["Inputs"]["Input"] = ("NetEncoder", "Image", {"MeanImage": nets.drawn(2, 2)}, tensor((4,)))
    with pytest.raises(EqsatError, match="keep 'Inputs/Input'"):
        edit.strip(path := net.save(tmp_path / "net.wlnet"))
    assert len(edit.strip(path, keep="Inputs/Input")[1]) == 2


def test_what_is_not_understood_passes_through(tmp_path):
    path = exotic().save(tmp_path / "net.wlnet")
    eqsat.optimize(path).save(tmp_path / "out.wl")
    before, after = (
        re.sub(r"\s", "", "".join(input_form.printed((net["Nodes"]["2"], net["Inputs"], net["SharedArrays"]))))
        for net in (expression(path), expression(tmp_path / "out.wl"))
    )
    assert before == after and "Dropout" not in load(tmp_path / "out.wl").operators()
    assert "Novel(Input, " in listing(path)
    with pytest.raises(EqsatError, match="no ONNX meaning here: NetMap, Novel"):
        eqsat.optimize(path, to="onnx")


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda s: nets.pooling(s, "Max", 3, 1, 1), {}),
        (lambda s: nets.pooling(s, "Mean", 2, 2), {"$MXPoolingConvention": "full"}),
        (lambda s: nets.pooling(s, "Mean", 3, 1, 1), {"$IgnorePadding": Sym("True")}),
        (CONV, {"PaddingSize": "Same"}),
        (CONV, {"Stride": [2, 2]}),
        (CONV, {"$Novel": 1}),
        (nets.dropout, {"Method": "AlphaDropout"}),
        (nets.elementwise, {"Function": nets.validated("SELU")}),
    ],
)
def test_an_option_that_is_not_confirmed_has_no_meaning(make, change, tmp_path):
    net = make(IMAGE)
    net.expression["Parameters"] |= change
    assert not analyse(load(net.save(tmp_path / "net.wlnet"))).meanings


@pytest.mark.parametrize(
    ("type", "fields", "run"),
    [
        ("Flatten", {"Level": 1}, lambda x: x.reshape(3, 8, 4)),
        ("Flatten", {"Level": -1}, lambda x: x.reshape(3, 2, 16)),
        ("Softmax", {"Level": 1}, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("Transpose", {"Specification": nets.validated(("TwoWayRule", 1, 3))}, lambda x: x.swapaxes(1, 3)),
        ("Aggregation", {"Function": Sym("Mean"), "Levels": ("Span", 2, Sym("All"))}, lambda x: x.mean((2, 3))),
        ("Aggregation", {"Function": Sym("Max"), "Levels": nets.validated(-1)}, lambda x: x.max(3)),
    ],
)
def test_levels_leave_out_the_batch(type, fields, run, tmp_path):
    net = nets.layer(type, [IMAGE], run(normal(3, *IMAGE)).shape[1:], run, fields)
    check(load(net.save(tmp_path / "net.wlnet")), net)


def test_interleaved_channels_come_last(tmp_path):
    plain = CONV(IMAGE)
    run = lambda x: plain.run(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)  # noqa: E731
    fields = plain.expression["Parameters"] | {"Interleaving": Sym("True")}
    net = nets.layer("Convolution", [(4, 4, 2)], (4, 4, 3), run, fields, **plain.expression["Arrays"])
    check(load(net.save(tmp_path / "net.wlnet")), net)


# Edits


def test_an_edit_keeps_the_chains_that_it_does_not_touch(tmp_path):
    path = CLASSIFIER.save(tmp_path / "net.wlnet")
    command("edit", path, "-o", tmp_path / "out.wlnet", "--remove", "drop", "--insert", "fc=Tanh")
    net = expression(tmp_path / "out.wlnet")
    assert (net["Type"], list(net["Nodes"])) == ("Chain", ["body", "fc", "elementwise", "p"])
    assert net["Nodes"]["body"] == expression(path)["Nodes"]["body"]
    body = lambda s: chain(s, CONV, nets.batch_norm)  # noqa: E731
    check(load(tmp_path / "out.wlnet"), chain(IMAGE, body, DENSE, lambda s: nets.elementwise(s, "Tanh"), nets.softmax))


def test_the_layers_after_an_edit_get_their_new_sizes(tmp_path):
    net = chain(IMAGE, lambda s: nets.pooling(s, "Max", 2, 2), lambda s: chain(s, CONV, nets.elementwise))
    graph = edit.remove(load(net.save(tmp_path / "net.wlnet")), "1", retype=True)
    check(reread(graph, tmp_path / "out.wlnet"), chain(IMAGE, CONV, nets.elementwise))
    assert_consistent(expression(tmp_path / "out.wlnet"))


def test_an_edit_may_cost_a_layer_its_meaning(tmp_path):
    net = chain(IMAGE, nets.elementwise, lambda s: nets.pooling(s, "Max", 3, 1, 1))
    graph = reread(edit.remove(load(net.save(tmp_path / "net.wlnet")), "1"), tmp_path / "out.wlnet")
    assert graph.operators() == {"Pooling": 1} and not analyse(graph).meanings


def test_a_padded_maximum_runs_although_rewriting_hides_its_range(tmp_path):
    zeros = lambda s: nets.branches(s, "Subtract", nets.dropout, nets.dropout)  # noqa: E731
    net = chain(IMAGE, zeros, nets.elementwise, lambda s: nets.pooling(s, "Max", 3, 1, 1), CONV)
    x = eqsat.rules.variable("x")
    rules = eqsat.LIBRARY - "fill-is-expand"  # which would fold the pool
    rules += [eqsat.rules.rule("always-zero", x - x, lambda x: eqsat.rules.filled(x, 0))]
    result = eqsat.optimize(net.save(tmp_path / "net.wlnet"), rules=rules)
    assert "Pooling" in [node.op for node in analyse(result.graph).mismatches]
    check(result.graph, net)


def test_a_cut_makes_new_ports(tmp_path):
    graph = load(CLASSIFIER.save(tmp_path / "net.wlnet"))
    check(reread(edit.cut(graph, ["drop"], ["fc"]), tmp_path / "out.wlnet"), DENSE((3, 4, 4)))
    both = reread(edit.cut(graph, outputs=["Input", "body/1", "Output"]), tmp_path / "out.wl")
    x = normal(3, *IMAGE)
    assert_computes(both, {"Input": x}, [x, CONV(IMAGE).run(x), CLASSIFIER.run(x)])
    assert_consistent(expression(tmp_path / "out.wl"))


@pytest.mark.parametrize("form", ["wlnet", "wl"])
def test_the_weight_file_fits_after_an_edit(form, tmp_path):
    net = chain(IMAGE, nets.batch_norm, CONV, DENSE)
    bare, weights = edit.strip(net.save(tmp_path / "net.wlnet"))
    edited = reread(edit.remove(bare, "1"), tmp_path / f"bare.{form}")
    check(reread(edit.restore(edited, weights), tmp_path / "out.wlnet"), chain(IMAGE, CONV, DENSE))


def test_a_net_with_states_keeps_its_layers(tmp_path):
    net = chain(IMAGE, nets.dropout, CONV, nets.batch_norm)
    net.expression["InteriorStates"] = ("Association", ("Rule", [2, "State"], ("NetPath", "Nodes", "2", "States")))
    path = net.save(tmp_path / "net.wlnet")
    eqsat.optimize(path).save(tmp_path / "out.wlnet")
    assert saved(tmp_path / "out.wlnet") == saved(path)
    with pytest.raises(EqsatError, match="has 'InteriorStates'"):
        edit.remove(load(path), "1").save(tmp_path / "out.wlnet")


def test_sizes_are_fixed_only_for_onnx(tmp_path):
    path = CLASSIFIER.save(tmp_path / "net.wlnet")
    assert eqsat.optimize(path, to="onnx", dims={"batch": 1}).graph.inputs["Input"].shape == (1, *IMAGE)
    with pytest.raises(EqsatError, match="only for an ONNX result"):
        eqsat.optimize(path, dims={"batch": 1}).save(tmp_path / "out.wlnet")


# Text


def test_the_posted_layer_is_stripped_to_the_posted_uninitialized_one(tmp_path):
    whole, bare = (shared(f"samples/wolfram/convolution{name}_as_posted.wl") for name in ("", "_uninitialized"))
    command("strip", whole, "-o", tmp_path / "bare.wl", "--weights", tmp_path / "weights")
    command("restore", bare, "-o", tmp_path / "whole.wl", "--weights", tmp_path / "weights")
    for ours, theirs in ((tmp_path / "bare.wl", bare), (tmp_path / "whole.wl", whole)):
        assert "".join(ours.read_text().split()) == "".join(theirs.read_text().split())
    assert_computes(load(whole), {"Input": np.float32([[[1, 2, 0]]])}, [np.float32([[[-1.4173268, 0.8517479]]])])


PASTES = {
    "a notebook's output": lambda text: f"In[3]:= InputForm[net]\n\nOut[3]//InputForm=\n{text}",
    "an assignment": lambda text: f"net = {text.strip()};\n",
    "prose": lambda text: f"My NetChain[...] is:\n```mathematica\n{text}```\nHow do I share it?",
    "a reply": lambda text: "Ann wrote:\n" + "".join(f"> {line}\n" for line in text.splitlines()) + "\nNo idea.",
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "broken lines": lambda text: re.sub(r"(\.\d{5})", "\\1\\\\\n", text),
    "FullForm": lambda text: text.replace("<|", "Association[").replace("|>", "]"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_reads_as_the_clean_text(paste, tmp_path):
    graph = load(CLASSIFIER.save(tmp_path / "net.wlnet"))
    assert contents(load(written(tmp_path, "post", PASTES[paste](graph.format.model(graph))))) == contents(graph)


# Damage


def replaced(file, name, value):
    del file[name]
    file[name] = value


def with_network(data):
    return lambda file: replaced(file, "Network", nets.compressed(data))


def changed(change):
    net = chain(IMAGE, nets.dropout, nets.dropout).expression
    change(net)
    return with_network(nets.encoded(net, []))


LOOP = ("Rule", ("NetPath", "Nodes", "1", "Inputs", "Input"), ("NetPath", "Nodes", "2", "Outputs", "Output"))
DAMAGE = {
    "has no /Network": lambda file: file.pop("Network"),
    "/Network: its compressed text is cut off": lambda file: replaced(file, "Network", file["Network"][()][:202]),
    "/Network: it is no compressed expression": lambda file: replaced(file, "Network", "NetChain[]"),
    "inflates to more than 64 MiB": lambda file: with_network(bytes(65 << 20))(file),
    "nested more than 200 deep": with_network(b"f\0\0\0\0" * 300),
    "byte 9 .* 1000 bytes are needed": with_network(b"S" + struct.pack("<i", 1000)),
    "a name that no symbol can have": with_network(nets.encoded(Sym('Run["x"]'), [])),
    'the net is no association with a "Type"': with_network(nets.encoded(NONE, [])),
    "needs '/Arrays/2'": lambda file: file.pop("Arrays/2"),
    "needs '/Arrays/1'": lambda file: replaced(file, "Arrays/1", h5py.ExternalLink("other.h5", "/weights")),
    "over 100 times the file": lambda f: (
        f.pop("Arrays/1") and f.create_dataset("Arrays/1", (2**30,), "f4", chunks=True)
    ),
    "no edge leads to 'Outputs/Output'": changed(lambda net: net["Edges"].pop()),
    "no edge leads to 'Nodes/1/Inputs/Input'": changed(lambda net: net["Edges"].pop(0)),
    "comes from 'Nodes/1/Outputs/Output', which is no output": changed(lambda net: net["Nodes"].pop("1")),
    "depends on itself": changed(lambda net: net["Edges"].__setitem__(0, LOOP)),
    "a type has a negative size": changed(lambda net: net["Inputs"].update(Input=tensor([-1]))),
    "note is not of version 1": lambda file: file.attrs.create("eqsat", '{"version": 2}'),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_gets_its_cause(cause, tmp_path):
    with h5py.File(path := CLASSIFIER.save(tmp_path / "net.wlnet"), "r+") as file:
        DAMAGE[cause](file)
    with pytest.raises(EqsatError, match=rf"^\S*net\.wlnet: .*{cause}"):
        load(path)


def test_a_cut_off_file_gets_its_cause(tmp_path):
    with pytest.raises(EqsatError, match=r"cut: the HDF5 file is damaged: .*truncated"):
        load(written(tmp_path, "cut", CLASSIFIER.save(tmp_path / "net.wlnet").read_bytes()[:-100]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-30], r"line \d+: .*(no end|the end of the text)"),
        (lambda text: text.replace("{3, 3}", "{<<2>>}"), r"line \d+: a part is left out"),
        (lambda text: re.sub(r"NumericArray\[\{\{\{\{", r"\g<0>1., ", text), "NumericArray: its rows differ in length"),
        (lambda text: text.replace("{3, 3}", "{" * 500), "nested more than 200 deep"),
        (lambda text: text + text, "a second net starts here"),
    ],
)
def test_a_damaged_text_gets_its_line_and_cause(change, cause, tmp_path):
    graph = load(CLASSIFIER.save(tmp_path / "net.wlnet"))
    with pytest.raises(EqsatError, match=rf"^\S*net\.wl: .*{cause}"):
        load(written(tmp_path, "net.wl", change(graph.format.model(graph))))


def test_the_extra_is_named(tmp_path, monkeypatch):
    path = CLASSIFIER.save(tmp_path / "net.wlnet")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(EqsatError, match=r"install eqsat\[wolfram\]"):
        load(path)


def test_the_page_lists_the_layers():
    page = (ROOT / "docs" / "formats" / "wolfram.md").read_text()
    assert all(f"`{type}Layer`" in page for type in WOLFRAM.meanings.keys() - {"Identity"})
