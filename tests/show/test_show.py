import onnx
import pytest
from support import command, model, normal, shared

from eqsat import EqsatError, edit, load
from eqsat.demo import default_mask, tiny_bert
from eqsat.show import describe, listing

NET = """(float[n,3] x) => (float[n,4] y) <float half = {0.5}> {
    [fc] h = Gemm<transB=1>(x, w, b)
    [draw] noise = RandomUniformLike<high=2.0>(h)
    size = Shape(noise)
    zeros = ConstantOfShape(size)
    clean = Add(h, zeros)
    noisy = Mul(noise, half)
    y = Add(clean, noisy) }"""
WEIGHTS = {"w": normal(4, 3), "b": normal(4)}


def graph(text):
    return load(model(text))


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_listing():
    assert squeezed(listing(model(NET, **WEIGHTS))) == [
        "# ONNX: 7 nodes, 2 stored tensors (64 bytes)",
        "input x: float32[n, 3]",
        "const w: float32[4, 3]",
        f"const b: float32[4] = [{', '.join(map(str, WEIGHTS['b']))}]",
        "",
        "0 h = x @ w.T + b # float32[n, 4]; fc",
        "1 noise = RandomUniformLike(h, high=2) # float32[n, 4]; random draw; draw",
        "2 size = noise.shape # int64[2] = [n, 4]",
        "3 zeros = Expand(0.0, [n, 4]) # float32[n, 4]",
        "4 clean = h + zeros # float32[n, 4]",
        "5 noisy = noise * 0.5 # float32[n, 4]",
        "6 y = clean + noisy # float32[n, 4]",
        "return y",
    ]


def test_a_stripped_graph_shows_what_it_misses():
    assert "missing w: float32[4, 3]" in squeezed(listing(edit.strip(model(NET, **WEIGHTS))[0]))


def test_a_value_is_simplified_and_a_shape_is_no_dependence_on_the_draw():
    assert squeezed(describe(model(NET, **WEIGHTS), "clean")) == [
        "node 4: Add",
        "computes clean = h + zeros",
        "which is clean = x @ w.T + b",
        "type float32[n, 4]: a matrix, sized at run time along axis 0",
        "depends on the elements of x",
        "the stored w and b",
        "it does not depend on the random draw (node 1)",
        "used by node 6 (y)",
        "overwrites nothing",
    ]
    assert "the random draw of node 1" in describe(model(NET, **WEIGHTS), "y")
    assert "only the shape of x" in describe(model(NET, **WEIGHTS), "zeros")


def test_a_size_that_comes_from_the_data_is_a_dependence_on_it():
    g = graph("(float[5] x) => (int64[2] y) { where = NonZero(x) y = Shape(where) }")
    assert "the elements of x" in describe(g, "y")
    assert "int64[2] = [1, where.shape[1]]" in listing(g)


def test_the_default_mask_is_nothing():
    assert "which is y = x" in squeezed(describe(default_mask(), "y"))


def test_values_all_over_a_network_can_be_described():
    g = edit.cut(edit.strip(tiny_bert(layers=1))[0])
    for number in range(0, len(g.nodes), 11):
        assert describe(g, number).startswith(f"node {number}: {g.nodes[number].op}")


def test_awkward_names():
    g = graph("(float[2] x) => (float[2] y) { a = Relu(x) b = Neg(a) v0 = Abs(b) y = Exp(v0) }")
    g = g.renamed({"x": "in put\x1b[2J", "a": "/layer/Relu_output_0", "b": "3"})
    assert squeezed(listing(g))[3:6] == [
        "0 v0_1 = Relu(`in put\\x1b[2J`) # float32[2]; /layer/Relu_output_0",
        "1 v1 = -v0_1 # float32[2]; value 3",
        "2 v0 = Abs(v1) # float32[2]",
    ]
    assert [edit.find(g, name).op for name in ("v0_1", "v0", "3", "#3", 3)] == ["Relu", "Abs", "Neg", "Exp", "Exp"]
    assert "\x1b" not in describe(g, "y")


def test_bodies_are_indented():
    g = graph("""(float[2] x, bool c) => (float[2] y) {
        y = If<then_branch = a () => (float[2] p) { p = Neg(x) },
               else_branch = b () => (float[2] q) { q = RandomNormalLike(x) }>(c) }""")
    assert [line.partition("#")[0].rstrip() for line in listing(g).splitlines()[4:8]] == [
        "0  y = If(c)",
        "     then_branch:",
        "1      p = -x",
        "       return p",
    ]
    assert "the random draw of node 0" in describe(g, "y")
    with pytest.raises(EqsatError, match="inside a branch"):
        describe(g, "p")


def test_a_deep_chain():
    steps = " ".join(f"x{i + 1} = Tanh(x{i})" for i in range(3000))
    g = graph(f"(float[2] x0) => (float[2] x3000) {{ {steps} }}")
    assert len(listing(g).splitlines()) == 3004
    assert "Tanh(x2976)" in describe(g, "x3000")


def test_the_posted_debugprint_answers_its_author():
    path = shared("samples/theano/autoencoder_as_posted.txt")
    sixteen, nine, ten, eight = (squeezed(command("show", path, "--node", number)) for number in (16, 9, 10, 8))
    assert sixteen[0] == "node 16: Elemwise{mul,no_inplace} [id BA]"
    assert "which is v16 = (float32(x.shape[1]) * float32(x.shape[0]))[None, None]" in sixteen
    assert "it does not depend on the random draw (node 6)" in sixteen
    assert any(line.startswith("(True, True) means a 1 by 1 value that broadcasts") for line in sixteen)
    assert "which is v9 = float32(x.shape[0])" in nine
    assert "which is v10 = float32(x.shape[1])" in ten
    assert "overwrites v6, the random draw of node 6, in place; not x" in eight
    assert describe(path, "BA") == describe(path, 16)
    assert "8 x_tilde = v6 * x # float32[x.shape[0], x.shape[1]]; overwrites v6" in squeezed(listing(path))


def test_a_size_with_a_long_formula_is_named_after_its_first_value():
    g = graph("""(float[1,1,height_in_pixels,4] x) => (float[1,1,?,4] y) {
        both = Concat<axis=2>(x, x)
        a = MaxPool<kernel_shape=[3,1], strides=[3,1]>(both)
        b = Concat<axis=2>(a, x)
        y = Relu(b) }""")
    assert [line.partition("# ")[2] for line in listing(g).splitlines()[5:7]] == [
        "float32[1, 1, ?, 4]",
        "float32[1, 1, b.shape[2], 4]",
    ]


def test_many_weights_stand_after_the_program():
    lines = squeezed(listing(tiny_bert(layers=2)))
    end = next(place for place, line in enumerate(lines) if line.startswith("return"))
    assert {line.split()[0] for line in lines[end + 2 :]} == {"const"}
    assert not any(line.startswith("const") for line in lines[:end])


def test_the_command(tmp_path):
    onnx.save(model(NET, **WEIGHTS), path := tmp_path / "net.onnx")
    assert command("show", path) == listing(path) + "\n"
    command("show", path, "--node", "fc", "-o", tmp_path / "fc.txt")
    assert (tmp_path / "fc.txt").read_text() == describe(path, "h") + "\n"
    command("show", path, "--node", "1", "-o", tmp_path / "net.svg")
    assert "RandomUniformLike" in (tmp_path / "net.svg").read_text()
    with pytest.raises(EqsatError, match=r"net\.onnx: .*the nearest: noisy"):
        command("show", path, "--node", "noisey")
    with pytest.raises(EqsatError, match="overwrite the model"):
        command("show", path, "-o", path)
