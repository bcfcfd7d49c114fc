"""debugprints/ holds what Theano 1.0.5 and PyTensor 3.4.1 print for graphs whose formulas are in RECORDED."""

import random
import re

import numpy as np
import pytest
from support import ROOT, command, normal, outputs, shared

import eqsat
from eqsat import EqsatError
from eqsat.show import describe, listing

PRINTS = ROOT / "tests" / "debugprints"
THEANO = """\
Elemwise{Composite{(i0 * tanh((i1 + i2)))}}[(0, 1)] [id A] <TensorType(float32, matrix)> 'h'   3
 |TensorConstant{(1, 1) of -2.0} [id B] <TensorType(float32, (True, True))>
 |Dot22 [id C] <TensorType(float32, matrix)> ''   2
 | |InplaceDimShuffle{1,0} [id D] <TensorType(float32, matrix)> 'x.T'   1
 | | |x [id E] <TensorType(float32, matrix)>
 | |x [id E] <TensorType(float32, matrix)>
 |InplaceDimShuffle{x,0} [id F] <TensorType(float32, row)> ''   0
   |b [id G] <TensorType(float32, vector)>
"""
PYTENSOR = """\
Composite{(-2.0 * tanh((i0 + i1)))} [id A] <Matrix(float32, shape=(?, ?))> 'h' d={0: [0]} 3
 ├─ Dot22 [id B] <Matrix(float32, shape=(?, ?))> 2
 │  ├─ Transpose{axes=[1, 0]} [id C] <Matrix(float32, shape=(?, ?))> 'x.T' 1
 │  │  └─ x [id D] <Matrix(float32, shape=(?, ?))>
 │  └─ x [id D] <Matrix(float32, shape=(?, ?))>
 └─ ExpandDims{axis=0} [id E] <Matrix(float32, shape=(1, ?))> 0
    └─ b [id F] <Vector(float32, shape=(?,))>
"""
dialects = pytest.mark.parametrize("text", [THEANO, PYTENSOR], ids=["theano", "pytensor"])
FEEDS = {"x": normal(5, 6), "y": normal(5, 6, seed=1), "W": normal(6, 4), "b": normal(4), "t": normal(3, 5, 6)}
FEEDS["k"] = np.array([0, 3, 1, 2, 2])


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "dump.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def run(graph, feeds):
    return graph.format.runner(graph)[1]({name: feeds[name].astype(t.dtype) for name, t in graph.inputs.items()})


def statements(graph):
    return [" ".join(line.partition("#")[0].split()) for line in listing(graph).splitlines() if " = " in line]


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


RECORDED = {
    "theano_sgd": lambda x, W, b, **_: [W - 0.2 * x.T @ (x @ W - b)],
    "theano_xent": lambda x, W, b, k, **_: [-np.log(softmax(x @ W + b))[np.arange(5), k].mean()],
    "theano_xentgrad": lambda x, W, b, k, **_: [x.T @ (d := (softmax(x @ W + b) - np.eye(4)[k]) / 5), d.sum(0)],
    "theano_sub": lambda x, t, **_: [x[1], x[:, 2], x[1:3], x[::2, 1:], x[::-1], x[-1, -2], t[:, 1, :-1], x[:4]],
    "theano_joingrad": lambda x, y, **_: [2 * x, 2 * y],
    "pytensor_softmax": lambda x, W, b, **_: [softmax(x @ W + b)],
}


@pytest.mark.parametrize("name", RECORDED)
def test_a_print_computes_its_formula_as_read_optimized_and_in_onnx(name):
    path = PRINTS / f"{name}.txt"
    for graph in (eqsat.load(path), *(eqsat.optimize(path, to=to).graph for to in (None, "onnx"))):
        for got, wanted in zip(run(graph, FEEDS), RECORDED[name](**FEEDS), strict=True):
            assert got.shape == np.shape(wanted)
            np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_what_pytensor_prints_computes_what_pytensor_does(seed, write):
    pytensor = pytest.importorskip("pytensor")
    from pytensor_graphs import FAST, assert_close, compiled, drawn, feeds, without_compilers

    with without_compilers():
        function = compiled(output := drawn(seed), FAST)
        wanted = function(**feeds())
    for printed in (output, function):
        text = pytensor.dprint(printed, file="str", print_type=True, print_destroy_map=True)
        assert_close(run(eqsat.load(write(text)), feeds())[0], wanted)


SAMPLES = [f"{tool}_dae_{kind}" for tool in ("theano", "pytensor") for kind in ("mask_fast_run", "mask_unoptimized")]
DRAWING = ["autoencoder_as_posted", "theano_dae_random_fast_run", "pytensor_dae_random_fast_run"]


@pytest.mark.parametrize("name", SAMPLES + DRAWING)
def test_a_sample_gives_the_recorded_gradient_in_onnx(name, tmp_path):
    tool = "pytensor" if name.startswith("pytensor") else "theano"
    recorded = dict(np.load(shared(f"samples/theano/{tool}_dae_mask.io.npz")))
    assert "verified: " in command("optimize", shared(f"samples/theano/{name}.txt"), "-o", tmp_path / "out.onnx")
    inputs = eqsat.load(tmp_path / "out.onnx").inputs
    assert len(inputs) == 5
    # In an ONNX file the draw is an input. The recorded mask takes its place.
    feeds = {name: recorded.get(name, recorded["mask"]).astype(type.dtype) for name, type in inputs.items()}
    np.testing.assert_allclose(outputs(tmp_path / "out.onnx", **feeds)[0], recorded["output"], atol=1e-6)


@pytest.mark.parametrize("name", ["autoencoder_as_posted", "theano_dae_mask_unoptimized", "pytensor_dae_mask_fast_run"])
def test_a_sample_without_its_types_gets_the_same_shapes(name, write):
    path = shared(f"samples/theano/{name}.txt")
    bare = eqsat.load(write(re.sub(r"(?<=\]) <.*>", "", path.read_text())))
    assert bare.inputs == eqsat.load(path).inputs
    assert "print_type=True" in bare.format.remarks(bare)[0]


@dialects
def test_both_dialects_read_alike(text, write):
    assert statements(write(text)) == ["0 v0 = b[None, :]", "1 v1 = x.T", "2 v2 = v1 @ x", "3 h = -2.0 * Tanh(v2 + v0)"]
    assert "input b: float32[x.shape[1]]" in listing(write(text))
    assert "v2, the result of node 2, in place" in describe(write(text), "h")


def indented(text, by):
    return "".join(by + line for line in text.splitlines(keepends=True))


PASTES = {
    "prompt": lambda text: f">>> theano.printing.debugprint(f, print_type=True)\n{text}>>> ",
    "notebook": lambda text: f"In [7]: dprint(f)\n{text}Out[7]: <ipykernel.iostream.OutStream at 0x7f>\n",
    "fence": lambda text: f"What is node 2?\n\n```\n{text}```\n",
    "indented": lambda text: indented(text, "    "),
    "indented but for the first line": lambda text: indented(text, "    ").lstrip(),
    "tabs": lambda text: indented(text, "\t"),
    "quoted": lambda text: indented(text, "> "),
    "blank lines": lambda text: "\n" + text.replace("\n", "  \n\n"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no-break spaces": lambda text: text.replace("  ", "\xa0\xa0"),
    "only no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "prose": lambda text: f"Hi, what does [id C] compute?\n\n{text}\nI mean [id C]\n(the product). Thanks!\n",
    "a reply": lambda text: f"Ann wrote:\n> My graph:\n{indented(text, '> ')}> Any idea?\n\nIt is a product.\n",
    "ids of Theano 0.7": lambda text: text.replace("[id ", "[@"),
}


@dialects
@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_reads_as_the_clean_print(text, paste, write):
    assert listing(write(text)) == listing(write(PASTES[paste](text)))


@dialects
@pytest.mark.parametrize("dedent", [False, True])
def test_a_subtree_is_read(text, dedent, write):
    subtree = "".join(text.splitlines(keepends=True)[2:6] if text is THEANO else text.splitlines(keepends=True)[1:5])
    graph = eqsat.load(write(subtree[subtree.index("Dot22") :] if dedent else subtree))
    np.testing.assert_allclose(graph.format.runner(graph)[1](FEEDS)[0], FEEDS["x"].T @ FEEDS["x"], 1e-5)


def test_what_a_subtree_only_repeats_is_an_input(write):
    subtree = """\
 | |Elemwise{tanh,no_inplace} [id K] <TensorType(float32, matrix)> ''   7
 |   |Dot22 [id C] <TensorType(float32, matrix)> ''   2
"""
    assert "v7 = Tanh(v2)" in listing(write(subtree)) and list(eqsat.load(write(subtree)).inputs) == ["v2"]
    with pytest.raises(EqsatError, match="cut short"):
        eqsat.load(write(subtree.replace("[id C]", "[id L]")))


@dialects
def test_names_stay_text(text, write, tmp_path):
    command("optimize", write(text.replace("x [id", "größe β [id").replace("'h'", "'出力\x1b'")), "-o", tmp_path / "o")
    written = (tmp_path / "o").read_text(encoding="utf-8")
    assert "`größe β`.T" in written and "return `出力\\x1b`" in written


def without(text, number):
    return "".join(line for place, line in enumerate(text.splitlines(keepends=True), 1) if place != number)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (THEANO.replace("\n", "\nwhich is odd\n", 1), "line 2: 'which is odd' has no id"),
        (without(THEANO, 4), "line 4: its indentation fits no line above it"),
        (without(THEANO, 6), "line 3: 'Dot22' has 1 of its 2 operands"),
        (without(THEANO, 8), r"line 7: 'InplaceDimShuffle\{x,0\}' has 0 of its 1 operands"),
        (without(THEANO, 2), "line 1: .* has 2 of its 3 operands"),
        (without(PYTENSOR, 5), "line 2: its last operand is missing"),
        (THEANO[:-9], "line 8: its type is cut off"),
        (THEANO.replace("Dot22 [id C]", "Dot22"), "line 3: 'Dot22 .* has no id"),
        (THEANO.replace("b [id G]", "b [id E]"), r"line 8: \[id E\] is 'b' here, and 'x' in line 5"),
        (THEANO.replace("b [id G]", "b [id F]"), r"line 8: \[id F\] depends on itself"),
        (THEANO.replace("i2)))}}", "i2)))}"), "line 1: .* is no operator or name"),
        (THEANO.replace("(1, 1) of", "(1, 1, 1) of"), "line 2: .* is not of the type"),
        (PYTENSOR.replace("(?,)", "(" + "?, " * 40 + ")"), "line 7: 'b' has rank 40, and the limit is 32"),
        (THEANO.encode().replace(b"|b", b"|\xe9"), "line 8: it is not UTF-8"),
    ],
)
def test_damage_gets_its_line_and_cause(text, message, write):
    with pytest.raises(EqsatError, match=rf"^\S*dump\.txt: {message}"):
        eqsat.load(write(text))


def test_any_damage_is_refused_in_one_line_or_read(write):
    texts, generator, read = [path.read_text() for path in sorted(PRINTS.iterdir())], random.Random(0), 0
    for _ in range(250):
        tokens = re.findall(r"\w+|\W", generator.choice(texts))
        for _ in range(generator.randint(1, 3)):
            place = generator.randrange(len(tokens))
            tokens[place : place + generator.choice([0, 1, 1, 9])] = [generator.choice([*tokens, "", "-1", "9" * 20])]
        try:
            read += "return" in listing(write("".join(tokens)))
        except EqsatError as error:
            assert re.fullmatch(r"\S*dump\.txt: .+", str(error))
    assert 25 < read < 225


def test_depth_takes_no_recursion(write):
    lines = [f"{'  ' * (level - 1)}{' |' * bool(level)}Elemwise{{neg}} [id {level}] ''" for level in range(1500)]
    graph = eqsat.load(write("\n".join([*lines, f"{'  ' * 1499} |x [id X]"])))
    assert len(graph.nodes) == 1500
    np.testing.assert_array_equal(run(graph, FEEDS)[0], FEEDS["x"])


@pytest.mark.parametrize(("depth", "is_modelled"), [(60, True), (70, False), (5000, False)])
def test_a_formula_beyond_the_nesting_limit_passes_through(depth, is_modelled, write):
    graph = eqsat.load(write(f"Composite{{{'abs(' * depth}i0{')' * depth}}} [id A]\n └─ x [id B]"))
    assert ("Abs(" in listing(graph)) == is_modelled


def test_an_unknown_operator_passes_through_and_is_named(write, tmp_path):
    path = PRINTS / "theano_scan.txt"
    result = eqsat.optimize(path)
    assert "for{cpu,scan_fn}(" in result.model
    assert "Mul" in result.report.operators_before and "Mul" not in result.report.operators_after
    assert result.report.verification.status == "not verified"
    with pytest.raises(EqsatError, match=r"no ONNX meaning here: .*for\{cpu,scan_fn\}"):
        command("optimize", path, "-o", tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_an_unknown_function_in_a_composite_is_still_shown(write):
    inner = "Inner graphs:\nComposite{...} [id A]\n ← psi [id C]\n    └─ i0 [id D]"
    assert statements(write(f"Composite{{...}} [id A]\n └─ x [id B]\n{inner}")) == ["0 v0 = Composite{psi(i0)}(x)"]


def test_two_draws_are_never_one(write):
    draw = 'normal_rv{"(),()->()"}.1 [id %s]\n │  ├─ RNG(Generator(PCG64)) [id R]\n │  └─ [2 3] [id S]\n'
    result = eqsat.optimize(write(f"Sub [id A]\n ├─ {draw % 'B'} └─ {draw % 'C'}"))
    assert result.model.count("float64[2, 3]; random draw") == 2
    assert result.report.verification.status == "verified"
    assert statements(PRINTS / "theano_mrg.txt")[3] == "3 v3 = mrg_uniform{TensorType(float64, matrix),inplace}(v2)"


@pytest.mark.parametrize("name", ["layer.0", "w.1", "W_{1}", "W{in}", "sum", "Q"])
def test_an_input_may_look_like_something_else(name, write):
    assert list(eqsat.load(write(PYTENSOR.replace("b [id", f"{name} [id"))).inputs) == ["x", name]


def test_a_shortened_constant_is_a_missing_weight(write):
    result = eqsat.optimize(write(THEANO.replace("(1, 1) of -2.0", "[[1. 1. .. 1. 1.]]")))
    assert list(result.graph.missing) == ["constant_B"]
    assert "constant_B * Tanh" in result.model and "constant_B" in result.report.remarks[0]


def test_a_constant_over_several_lines(write):
    graph = eqsat.load(write("dot [id A] ''\n |x [id B]\n |TensorConstant{[[1 2]\n [3 4]]} [id C]"))
    assert run(graph, {"x": np.eye(2)})[0].tolist() == [[1, 2], [3, 4]]


def test_log1p_and_expm1_stay_accurate_in_onnx(write):
    x = np.array([[-0.999, -1e-12, 0, 1e-20, 1e-5, 0.5, 3, 80, np.inf]], np.float32)
    for name in ("log1p", "expm1"):
        path = write(
            f"{name.title()} [id A] <Matrix(float32, shape=(?, ?))>\n └─ x [id B] <TensorType(float32, matrix)>"
        )
        got = outputs(eqsat.optimize(path, to="onnx").model, x=x)[0]
        np.testing.assert_allclose(got, getattr(np, name)(x), rtol=1e-5)
