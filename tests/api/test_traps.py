"""Valid models on which a plausible rewrite, or ONNX's own inference, goes wrong."""

import numpy as np
import onnx.parser
import pytest
from support import model, normal, operators, outputs

import eqsat

ROUNDER, LAST = np.float32(1.5 * 2**23), 2**63 - 1
SQUARE = "(float[64,64] x, float[64] a) => (float[64,64] y)"
TWICE = "(float[1,2] x) => (float[1,2] y) { a = MatMul(x, w) y = MatMul(a, w) }"
ROUNDED = "a = Add(v, big) y = Sub(a, big)"
TAKEN = """If(c) <then_branch = t () => (float[3] p) { [n] p = Cos(a) },
    else_branch = e () => (float[3] q) { q = Neg(x) }>"""


def floats(*values):
    return np.array(values, np.float32)


def halves(*values):
    return np.array(values, np.float16)


def ints(*values):
    return np.array(values, np.int64)


def calling(function, imports='"" : 18', own='"" : 18,'):
    text = f"""<ir_version: 10, opset_import: [{own} "my" : 1]> g (float[3] x) => (float[3] y) {{ y = my.f(x) }}
        <domain: "my", opset_import: [{imports}]> f {function}"""
    return onnx.parser.parse_model(text), {"x": floats(-1, -2, 3)}


TRAPS = {
    "a function's default": calling("<k: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }"),
    "a default behind an attribute that is handed on": calling(
        """(a) => (b) { c = my.g(a) b = my.g<k = 0.25>(c) }
        <domain: "my", opset_import: ["my" : 1]> g <k> (a) => (b) { b = my.h<k: float = @k>(a) }
        <domain: "my", opset_import: ["" : 18]> h <k: float = 0.5> (a) => (b)
        { b = LeakyRelu<alpha: float = @k>(a) }""",
        '"my" : 1',
    ),
    "a squeeze of no axes": (
        model("(float[2,1,3] x) => (int64[?] y) { a = Squeeze(x, e) y = Shape(a) }", e=ints()),
        {"x": normal(2, 1, 3)},
    ),
    "a long sum of halves": (
        model("() => (float16[3000] y) { y = CumSum(d, a) }", d=np.ones(3000, np.float16), a=np.int64(0)),
        {},
    ),
    "a norm of integers": (model("() => (int32[1] y) { y = ReduceL2(d) }", d=np.int32([100000, -2, 3])), {}),
    "a scattered NaN": (
        model(
            '() => (float[2] y) { y = ScatterElements<reduction="max">(d, i, u) }',
            18,
            d=floats(1, 2),
            i=ints(0),
            u=floats(np.nan),
        ),
        {},
    ),
    "a function's own domain": calling("(a) => (b) { b = ai.onnx.ml.Binarizer(a) }", '"ai.onnx.ml" : 1'),
    "the standard domain only in a function": calling("(a) => (b) { b = Sin(a) }", own=""),
    "a node's name again in a branch": (
        model(f"(float[3] x) => (float[3] y) <bool c = {{1}}> {{ [n] a = Sin(x) y = {TAKEN} }}"),
        {"x": normal(3)},
    ),
    "a size scaled in float32": (
        model("(float[1,1,10,10] x) => (int64[4] y) { r = Resize(x, , s) y = Shape(r) }", s=floats(1, 1, 0.7, 0.9)),
        {"x": normal(1, 1, 10, 10)},
    ),
    "a broadcast in Einsum": (
        model('(float[n,3] a, float[m,3] b) => (int64[2] y) { r = Einsum<equation="ij,ij->ij">(a, b) y = Shape(r) }'),
        {"a": normal(1, 3), "b": normal(2, 3)},
    ),
    "a tiny addend beside a broadcast": (
        model(SQUARE + " { s = Add(x, a) t = Add(s, e) y = Log(t) }", e=floats(1e-12)),
        {"x": -np.ones((64, 64), "f"), "a": np.ones(64, "f")},
    ),
    "a huge factor beside a broadcast": (
        model(SQUARE + " { s = Mul(x, a) y = Mul(s, c) }", c=floats(-3.4e38)),
        {"x": np.zeros((64, 64), "f"), "a": np.full(64, 2, "f")},
    ),
    "a mean of no rows, after a bias": (
        model(
            "(float[2,n,64] x) => (float[2,1,64] y) { p = MatMul(x, w) s = Add(p, b) y = ReduceMean<axes=[1]>(s) }",
            w=normal(64, 64),
            b=normal(64),
        ),
        {"x": normal(2, 0, 64)},
    ),
    "a slice that may leave nothing of a convolution": (
        model(
            "(float[1,64,n] x) => (float[1,64,?] y) { c = Conv(x, w) y = Slice(c, far, end, two) }",
            w=normal(64, 64, 1),
            far=ints(24),
            end=ints(LAST),
            two=ints(2),
        ),
        {"x": normal(1, 64, 3)},
    ),
    "a slice that leaves nothing of a wrapping pad": (
        model(
            '(float[2,3,8] x) => (float[2,4,0] y) { p = Pad<mode="wrap">(x, n) y = Slice(p, zero, zero, two) }',
            opset=19,
            n=ints(0, 0, 0, 0, 1, 0),
            zero=ints(0),
            two=ints(2),
        ),
        {"x": normal(2, 3, 8)},
    ),
    "NonZero of scaled terms that cancel": (
        model(
            "(float[1,3] x) => (int64[2,?] y) { p = MatMul(x, w) s = Mul(p, c) y = NonZero(s) }",
            w=floats([0.5, 1], [-0.75, 2], [0.25, 3]),
            c=floats(-0.073395215),
        ),
        {"x": floats([4, 3, 1])},
    ),
    "exponentials beside a zero": (
        model(
            "(float[64,64] x, float[64] a, float[64] b) => (float[64,64] y)"
            "{ e = Exp(a) f = Exp(b) s = Mul(x, e) y = Mul(s, f) }"
        ),
        {"x": np.zeros((64, 64), "f"), "a": np.full(64, 60, "f"), "b": np.full(64, 60, "f")},
    ),
    "a spelled softmax of a quotient by zero": (
        model(
            "(float[3] x) => (float[3] y) { r = Reciprocal(x) e = Exp(r) s = ReduceSum(e, zero) y = Div(e, s) }",
            zero=ints(0),
        ),
        {"x": floats(0, 1, 2)},
    ),
    "factors whose sum overflows": (
        model(
            "(float[2] x) => (float[2] y) { a = Mul(x, c) b = Mul(x, d) y = Add(a, b) }", c=floats(3e38), d=floats(2e38)
        ),
        {"x": floats(0, 1e-10)},
    ),
    "weights whose product overflows": (
        model(TWICE, w=floats([1e25, 2e25], [3e25, 1e25])),
        {"x": floats([1e-30, 2e-30])},
    ),
    "weights whose product vanishes": (
        model(TWICE, w=floats([1e-25, 2e-25], [3e-25, 1e-25])),
        {"x": floats([1e30, 2e30])},
    ),
    "rounding after a normalization": (
        model(
            f"(float[2,4] x) => (float[2,4] y) {{ v = LayerNormalization(x, w, b) {ROUNDED} }}",
            w=normal(4) * 5,
            b=normal(4),
            big=ROUNDER,
        ),
        {"x": normal(2, 4)},
    ),
    "rounding after a bias": (
        model(
            f"(float[2,3,4] x) => (float[2,3,4] y) {{ p = MatMul(x, w) v = Add(p, b) {ROUNDED} }}",
            w=normal(4, 4),
            b=floats(0.4, 0.4, -0.4, 0.3),
            big=ROUNDER,
        ),
        {"x": normal(2, 3, 4)},
    ),
    "one float16 column that vanishes": (
        model(
            "(float16[1,2] x) => (float16[1,2] y) { p = MatMul(x, w) y = Mul(p, c) }",
            w=halves([1, 1e-4], [1, 1e-4]),
            c=halves(1, 2e-4),
        ),
        {"x": halves([2e4, 2e4])},
    ),
    "equal sequences before Identity takes them": (
        model(
            "(float[3] x) => (seq(float[3]) a, seq(float[3]) b) { a = SequenceConstruct(x) b = SequenceConstruct(x) }",
            13,
        ),
        {"x": normal(3)},
    ),
    "four-bit integers that are moved": (
        model(
            "(float[1,4] x) => (float[4,1] y) { q = QuantizeLinear<output_dtype=22>(x, s)"
            " t = Transpose(q) y = DequantizeLinear(t, s) }",
            21,
            10,
            s=np.float32(0.5),
        ),
        {"x": normal(1, 4)},
    ),
    "Max before it could broadcast": (
        model("(float16[20,30] x) => (float16[20,30] y) { y = Max(x, c) }", 7, c=np.full((20, 30), 0.5, "e")),
        {"x": normal(20, 30).astype("e")},
    ),
    "a pool of nothing but pads": (
        model(
            "(float[1,2,n] x) => (float[1,2,m] y) { p = Pad(x, pads) y = AveragePool<kernel_shape=[3]>(p) }",
            pads=ints(0, 0, 2, 0, 0, 2),
        ),
        {"x": normal(1, 2, 0)},
    ),
    "the largest step": (
        model(
            "(float[n] x) => (float[m] y) { a = Slice(x, z, e, z, e) y = Slice(a, z, e, z, t) }",
            z=ints(0),
            e=ints(LAST),
            t=ints(2),
        ),
        {"x": normal(5)},
    ),
    "the lowest start": (
        model("(float[n] x) => (int64[1] y) { a = Slice(x, s, e) y = Shape(a) }", s=ints(-LAST - 1), e=ints(LAST)),
        {"x": normal(4)},
    ),
    "a size that wraps in int32": (
        model(
            "(float[n] x) => (int64[1] y) { s = Shape(x) c = Cast<to=6>(s) m = Mul(c, k) y = Cast<to=7>(m) }",
            k=np.int32([1103515245]),
        ),
        {"x": normal(5)},
    ),
    "float16 constants that overflow on the way": (
        model("() => (float16[1] y) { s = Mul(c, c) y = Sqrt(s) }", c=halves(1000)),
        {},
    ),
    "ArgMax of NaN": (model("() => (int64[1] y) { y = ArgMax(d) }", d=floats(1, np.nan, 3)), {}),
    **{
        f"{op} of a stored {last}": (
            model(f"() => (float[1,1,1] y) {{ y = {op}(d) }}", d=np.float32([[[x, last]]])),
            {},
        )
        for op in ("ReduceMax", "ReduceMin", "GlobalMaxPool", "MaxPool<kernel_shape=[2]>")
        for x, last in ((1, np.nan), (-np.inf, -np.inf))
    },
    "a global pool of a masked value": (
        model("(float[1,2,1] x) => (float[1,2,1] y) { a = Add(x, m) y = GlobalMaxPool(a) }", m=floats([0], [-np.inf])),
        {"x": floats([[1], [2]])},
    ),
    "a float16 overflow beside an infinity": (
        model(
            "() => (float16[2] y) { p = Mul(d, d) y = Sqrt(p) }",
            d=halves(-np.inf, 1000),
        ),
        {},
    ),
    **{
        f"an empty {op} by zero": (
            model(f"(int32 k, int32[n] x) => (int32[?] y) {{ s = Shape(x) e = Expand(k, s) y = {op}(e, e) }}"),
            {"k": np.array(0, np.int32), "x": np.zeros(0, np.int32)},
        )
        for op in ("Div", "Mod")
    },
    "a huge scale of terms that cancel": (
        model(
            "(float[1,2] x) => (float[1,2] y) { p = MatMul(x, w) y = Mul(p, c) }",
            w=floats([1, 1], [-1, 1]),
            c=floats(3e38, 1),
        ),
        {"x": floats([4, 3.5])},
    ),
    "a huge scale of a convolution": (
        model(
            "(float[1,2,1] x) => (float[1,1,1] y) { p = Conv(x, w) y = Mul(p, c) }",
            w=floats([[1], [-1]]),
            c=floats(3e38),
        ),
        {"x": floats([[4], [3.5]])},
    ),
    "NonZero of a scalar": (model("() => (int64[?,?] y) { y = NonZero(d) }", d=np.int64(0)), {}),
    "an infinite default": (
        model("(float[2] m) => (float[2] y) { y = Mul(m, z) }", m=floats(0, -np.inf), z=floats(0)),
        {},
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_the_result_is_the_same(name):
    before, feeds = TRAPS[name]
    after = eqsat.optimize(before, verify=False).model
    for wanted, got in zip(outputs(before, **feeds), outputs(after, **feeds), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-3, strict=True)


@pytest.mark.parametrize("copy", ["Trilu(w)", "Slice(w, one, end, one)"])
def test_most_of_a_weight_is_not_stored_twice(copy):
    text = f"(float[1,100] x) => (float[1,?] y, float[1,100] z) {{ a = {copy} y = MatMul(x, a) z = MatMul(x, w) }}"
    before = model(text, w=normal(100, 100), one=ints(1), end=ints(LAST))
    assert eqsat.optimize(before).model.ByteSize() < 1.1 * before.ByteSize()


def test_an_exact_result_pools_a_nan_with_its_pad():
    text = "(float[1,1,3] x) => (float[1,1,2] y) { r = Relu(x) p = Pad(r, n)"
    text += " y = MaxPool<kernel_shape=[2], strides=[2]>(p) }"
    before, x = model(text, n=ints(0, 0, 1, 0, 0, 0)), floats(np.nan, 1, 2).reshape(1, 1, 3)
    np.testing.assert_array_equal(outputs(eqsat.optimize(before, exact=True).model, x=x), outputs(before, x=x))


def test_a_window_of_missing_values_does_not_become_a_plausible_number():
    text = "(float[1,8,4096] x) => (float[1,8,1024] y) { t = Tanh(x) y = MaxPool<kernel_shape=[4], strides=[4]>(t) }"
    before, x = model(text), normal(1, 8, 4096)
    x[0, 0, :4] = np.nan
    np.testing.assert_allclose(outputs(eqsat.optimize(before).model, x=x), outputs(before, x=x), rtol=1e-5)


def test_a_scale_stays_in_front_of_scores_that_would_overflow():
    text = "(float[1,1,2,2] x, float[1,1,2,2] k, float[1,1,2,2] v) => (float[1,1,2,2] y) { q = MatMul(x, w)"
    text += " r = Relu(q) s = Mul(r, half) t = Transpose<perm=[0,1,3,2]>(k) p = MatMul(s, t) a = Softmax(p)"
    before = model(text + " y = MatMul(a, v) }", w=floats([1e38, 1], [1, 1e38]), half=np.float32(0.125))
    feeds = {"x": floats([[[1, 1], [1, 0]]]), "k": floats([[[4, 4], [1, 1]]]), "v": normal(1, 1, 2, 2)}
    after = eqsat.optimize(before, opset=23, cost="nodes", verify=False).model
    assert np.isfinite(outputs(before, **feeds)).all()
    np.testing.assert_allclose(outputs(after, **feeds), outputs(before, **feeds), rtol=1e-5)


def test_a_constant_output_of_undeclared_length_keeps_it_for_the_checker():
    text = "(float[n,3] x) => (int64[?] k, int64[?] s, float[?,?] y) { k = Abs(five) n = Shape<end=1>(x)"
    before = model(text + ' s = Concat<axis=0>(n, k) y = Resize(x, "", "", s) }', five=ints(5))
    after = eqsat.optimize(before).model
    onnx.checker.check_model(after, full_check=True)
    assert "Abs" not in [node.op_type for node in after.graph.node]
    assert outputs(after, x=normal(2, 3))[2].shape == (2, 5)


ZEROS = "s = Shape(x) z = ConstantOfShape(s)"
BESIDE_A_VANISHING_VALUE = {
    "zeros": f"a = Sub(x, x) {ZEROS} b = Identity(z)",
    "another that vanishes": "a = Sub(x, x) b = Sub(y, y)",
    "a function of zeros": f"m = Mul(x, zero) a = Cos(m) {ZEROS} b = Cos(z)",
    "zeros inside a value": f"m = Mul(x, zero) a = Concat<axis=1>(m, y) {ZEROS} b = Concat<axis=1>(z, y)",
    "zeros beside a product": f"a = MatMul(x, none) p = MatMul(x, w) {ZEROS} b = Concat<axis=1>(z, p)",
    "a repeated bias": "a = Gemm(x, none, c) s = Shape(x) b = Expand(c, s)",
}


@pytest.mark.parametrize("cost", ["latency", "nodes"])
@pytest.mark.parametrize("how", ["saturation", "greedy", "backtracking", "stepwise"])
@pytest.mark.parametrize("body", BESIDE_A_VANISHING_VALUE.values(), ids=BESIDE_A_VANISHING_VALUE)
def test_a_number_is_not_read_off_an_equal_value_that_may_be_nan(body, how, cost):
    text = f"(float[n,4] x, float[n,4] y) => (float[n,?] a, float[n,?] b) {{ {body} }}"
    before = model(text, zero=np.float32(0), none=np.zeros((4, 4), np.float32), w=normal(4, 4), c=normal(4))
    if how == "stepwise":
        result = eqsat.lower(before, cost=cost).saturate().extract(verify=False)
    else:
        result = eqsat.optimize(before, strategy=how, cost=cost, verify=False)
    feeds = {"x": floats([np.nan, 1, 2, 3], [4, 5, 6, 7]), "y": floats([1, 2, 3, 4], [5, np.nan, 6, 7])}
    for got, wanted in zip(outputs(result.model, **feeds), outputs(before, **feeds), strict=True):
        np.testing.assert_allclose(got[~np.isnan(wanted)], wanted[~np.isnan(wanted)], rtol=1e-5)


def test_an_exact_global_pool_passes_over_a_nan():
    before, x = model("(float[1,2,1] x) => (float[1,2,1] y) { y = GlobalMaxPool(x) }"), floats([[np.nan], [-np.inf]])
    np.testing.assert_array_equal(outputs(eqsat.optimize(before, exact=True).model, x=x), outputs(before, x=x))


def test_a_small_quantized_weight_stays_quantized():
    text = "(float[1,36] x) => (float[1,36] y) { c = Cast<to=1>(w) y = MatMul(x, c) }"
    assert operators(eqsat.optimize(model(text, w=(normal(36, 36) * 9).astype(np.int8))))["Cast"] == 1


def test_the_mask_of_an_old_dropout_is_not_carried_to_a_new_opset():
    with pytest.raises(eqsat.EqsatError, match="Dropout"):
        eqsat.optimize(model("(float[3] x) => (float[3] y, bool[3] m) { y, m = Dropout(x) }", 11), opset=13)


@pytest.mark.parametrize("node", ["ArgMax<axis=-1, keepdims=0>", "ArgMin<axis=-1, keepdims=0>"])
def test_an_axis_of_a_scalar_is_not_carried_to_a_new_opset(node):
    with pytest.raises(eqsat.EqsatError, match="cannot be carried"):
        eqsat.optimize(model(f"(float x) => (int64 y) {{ y = {node}(x) }}", 9), opset=13, verify=False)


def test_a_pool_larger_than_its_image_is_not_carried_to_a_new_opset():
    text = "(float[1,1,1] x) => (float[1,1,?] y)"
    text += " { y = AveragePool<count_include_pad=1, kernel_shape=[2], strides=[2]>(x) }"
    with pytest.raises(eqsat.EqsatError, match="AveragePool"):
        eqsat.optimize(model(text, 13), opset=19, verify=False)


def test_an_image_of_four_axes_that_may_be_empty_keeps_its_pad():
    text = "(float[1,1,n,2,2,2] x) => (float[1,1,?,2,2,2] y) { p = Pad(x, pads) y = Conv(p, w) }"
    before = model(text, pads=ints(0, 0, 1, *[0] * 9), w=normal(1, 1, 1, 1, 1, 1))
    assert operators(eqsat.optimize(before, verify=False))["Pad"] == 1


def test_a_kernel_is_not_padded_with_zeros_that_would_meet_an_overflow():
    text = "(float[1,1,3] x) => (float[1,1,3] y, float[1,1,3] z)"
    text += " { g = Conv(x, huge) h = Relu(g) y = Conv(h, narrow) z = Conv<pads=[1,1]>(h, wide) }"
    before = model(text, huge=floats([[3e38]]), narrow=floats([[0.5]]), wide=floats([[1, 1, 1]]))

    def dear_points(node):
        return 9 if node.op == "Conv" and node.inputs[1].shape[2] == 1 else 1

    after = eqsat.optimize(before, cost=dear_points, verify=False).model
    np.testing.assert_array_equal(outputs(after, x=floats([[2, 0, 0]]))[0], floats([[np.inf, 0, 0]]))


def test_scales_of_a_zero_convolution_do_not_breed():
    """It equals each multiple of itself. Matched like other nodes, those multiples make a join without end."""
    before = model(
        "(float[2,1,n] x) => (float[2,2,?] y) { z = ConvTranspose(x, w) p = Mul(z, a) y = Mul(p, b) }",
        w=np.zeros((1, 2, 3), np.float32),
        a=normal(2, 1),
        b=floats([2], [-2]),
    )
    result = eqsat.optimize(before)
    assert "Mul" not in operators(result) and result.report.enodes < 20


def test_a_reshape_that_adds_an_axis_stays_behind_a_tile_of_no_axes():
    text = "(float x) => (float[1] y) { t = Tile(x, none) y = Reshape(t, one) }"
    result = eqsat.optimize(model(text, none=np.int64([]), one=np.int64([1])), rules=["reshape-before-tile"])
    assert outputs(result.model, x=np.array(3, np.float32))[0].tolist() == [3]


def test_a_quotient_of_rounding_errors_does_not_make_one_equal_zero():
    """`n` normalizes a constant row without an epsilon. It is 0 by its range, and 1 when it is folded in float32."""
    before = model(
        """(float16[2,n,4] x) => (float16[2,n,4] z, float16[2,n,4] y, float16[2,n,4] n) {
            z = Sub(x, x) a = Add(z, ones) y = Sigmoid(a) m = ReduceMean<axes=[-1]>(y) d = Sub(y, m) s = Mul(d, d)
            v = ReduceMean<axes=[-1]>(s) r = Sqrt(v) i = Div(one, r) n = Mul(d, i) }""",
        ones=halves(1, 1, 1, 1),
        one=np.array(1, np.float16),
    )
    z, y, _ = outputs(eqsat.optimize(before, cost="nodes", verify=False).model, x=np.ones((2, 3, 4), np.float16))
    np.testing.assert_allclose([z.max(), y.min()], [0, 0.731], atol=1e-3)
