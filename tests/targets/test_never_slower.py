"""Forms that look cheaper and that ONNX Runtime runs more slowly. Each test asserts the form, not the time."""

import numpy as np
import pytest
from support import assert_same, model, normal

import eqsat

QUANTIZATION = {"s": np.float32(0.05), "z": np.int8(3), "w": np.int8(20 * normal(8, 8, 3, 3))}


def ints(*items):
    return np.int64(items)


def operators(proto, **options):
    return [node.op_type for node in eqsat.optimize(proto, **options).model.graph.node]


def requantized(value, name):
    return f" {name}_q = QuantizeLinear({value}, s, z) {name} = DequantizeLinear({name}_q, s, z) "


def quantized_conv(source, result, attrs=""):
    return f"{requantized(source, 'a')} k = DequantizeLinear(w, s, z) c = Conv{attrs}(a, k) {requantized('c', result)}"


def test_nothing_moves_between_the_pair_in_front_of_a_convolution():
    nodes = "t = Transpose<perm=[0,3,1,2]>(x)" + quantized_conv("t", "y")
    result = eqsat.optimize(model(f"(float[1,56,56,8] x) => (float[1,8,54,54] y) {{ {nodes} }}", **QUANTIZATION))
    assert [node.op for node in result.graph.nodes if "x" in node.inputs] == ["Transpose"]
    assert result.report.multiply_adds_after == result.report.multiply_adds_before == 8 * 8 * 9 * 54 * 54


def test_no_shape_is_read_inside_a_quantized_group():
    nodes = quantized_conv("x", "f", "<strides=[2,2]>") + "h = Shape(f) y = Expand(s, h) r = Neg(f)"
    before = model(f"(float[n,8,H,W] x) => (float[?,?,?,?] y, float[?,?,?,?] r) {{ {nodes} }}", **QUANTIZATION)
    assert [node.op for node in eqsat.optimize(before).graph.nodes if "c" in node.inputs] == ["QuantizeLinear"]


def test_two_fast_moves_do_not_become_one_slow_transpose():
    nodes = "t = Transpose<perm=[0,3,1,2]>(x) y = SpaceToDepth<blocksize=2>(t)"
    before = model(f"(float[1,128,128,16] x) => (float[1,64,64,64] y) {{ {nodes} }}")
    assert operators(before) == ["Transpose", "SpaceToDepth"]


@pytest.mark.parametrize("order", ["00 01 10 11", "00 10 01 11"])
def test_slices_of_every_other_pixel_are_one_shuffle(order):
    parts = " ".join(f"p{at} = Slice(x, at{at}, end, axes, two)" for at in order.split())
    joined = f"y = Concat<axis=1>({', '.join('p' + at for at in order.split())})"
    starts = {f"at{at}": ints(*map(int, at)) for at in order.split()}
    constants = {"end": ints(999, 999), "axes": ints(2, 3), "two": ints(2, 2), **starts}
    before = model(f"(float[1,3,128,128] x) => (float[1,12,64,64] y) {{ {parts} {joined} }}", **constants)
    result = eqsat.optimize(before)
    assert result.report.operators_after["SpaceToDepth"] == 1
    assert_same(before, result.model, x=normal(1, 3, 128, 128))


def test_upsampling_stays_in_front_of_a_narrow_convolution():
    resize = 'Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
    nodes = f"u = {resize}(x, , s) y = Conv<pads=[1,1,1,1]>(u, w)"
    constants = {"s": np.float32([1, 1, 2, 2]), "w": normal(16, 16, 3, 3)}
    before = model(f"(float[n,16,128,128] x) => (float[n,16,256,256] y) {{ {nodes} }}", **constants)
    assert operators(before) == ["Resize", "Conv"]


def test_a_gather_of_any_number_of_rows_stays_behind_the_layers():
    text = "(float[6890,64] x, int64[e] i) => (float[e,8] y) { h = MatMul(x, w) t = Tanh(h) g = MatMul(t, v) "
    before = model(text + "y = Gather(g, i) }", w=normal(64, 64), v=normal(64, 8))
    assert operators(before)[-1] == "Gather"
    assert operators(before, typical_sizes={"e": (1, 100)})[0] == "Gather"


def test_points_are_not_broadcast_three_numbers_at_a_time():
    nodes = "t = Tile(a, across) u = Tile(b, down) y = Sub(t, u)"
    repeats = {"across": ints(1, 300, 1), "down": ints(300, 1, 1)}
    before = model(f"(float[300,1,3] a, float[1,300,3] b) => (float[300,300,3] y) {{ {nodes} }}", **repeats)
    assert "Tile" in operators(before)


@pytest.mark.parametrize("product", ["MatMul(x, g)", "MatMul(g, x)"])
def test_no_weight_is_copied_for_each_token(product):
    shape = "n,1,1024" if product == "MatMul(x, g)" else "n,1024,1"
    text = f"(float[{shape}] x, int64[n] i) => (float[{shape}] y) {{ g = Gather(w, i) y = {product} }}"
    result = eqsat.optimize(before := model(text, w=normal(4, 1024, 1024) / 32))
    assert not any(node.op == "Gather" and node.inputs[0] in result.graph.constants for node in result.graph.nodes)
    assert_same(before, result.model, x=normal(5, *map(int, shape.split(",")[1:])), i=ints(3, -1, 0, 0, 2))


def test_a_softmax_of_a_short_inner_axis_is_written_out():
    before = model("(float[1,16,4,2100] x) => (float[1,16,4,2100] y) { y = Softmax<axis=1>(x) }")
    result = eqsat.optimize(before)
    assert "Softmax" not in result.report.operators_after
    assert_same(before, result.model, x=30 * normal(1, 16, 4, 2100))


@pytest.mark.parametrize(("batch", "conservative", "op"), [(1, False, "Sum"), (1, True, "Add"), ("n", False, "Add")])
def test_a_residual_sum_is_not_fused_into_the_slow_normalization(batch, conservative, op):
    shape = f"float[{batch},32,384]"
    text = f"({shape} x, {shape} z) => ({shape} y) {{ s = Add(x, z) y = LayerNormalization(s, w, w) }}"
    assert operators(model(text, w=normal(384)), conservative=conservative) == [op, "LayerNormalization"]


def test_a_vector_is_multiplied_as_a_column():
    text = "(float[128,768] x, float[128,768] z) => (float[128] y) { t = Transpose(z) p = MatMul(x, t) "
    before = model(text + "y = ReduceSum<keepdims=0>(p, last) }", last=ints(1))
    result = eqsat.optimize(before)
    (product,) = (node for node in result.graph.nodes if node.op == "MatMul")
    assert all(len(result.graph.types[name].shape) == 2 for name in product.inputs if name != "x")
    assert result.report.multiply_adds_after == 128 * 768 and result.report.verified
