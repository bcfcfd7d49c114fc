"""The check of changed parts: no wrong result is verified, and no right one fails."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import model, normal

import eqsat
from eqsat.api.verification import twins
from eqsat.formats.onnx.read import _Reader
from eqsat.ops import Clip, Min, Relu, Sigmoid, Tanh
from eqsat.rules import CONSTANT, SCALAR, rule, variable, variables
from eqsat.verify import inspection, verify

a, low, high = variables("a low high")
k, c = variable("k", SCALAR), variable("c", CONSTANT)
DROP_SCALE = rule("drop-scale", Tanh(a) * k, Tanh(a))
DROP_MIN = rule("drop-min", Min(a, k), a)
f32 = np.float32


def verdict(proto, wrong=None, **options):
    try:
        report = eqsat.optimize(proto, rules=None if wrong is None else [wrong], **options).report
    except eqsat.VerificationError as error:
        report = error.report
    assert wrong is None or wrong.name in report.rules
    return report.verification


def scaled(text, scale=-3, dtype=f32, **arrays):
    return model(text, s=np.array(scale, dtype), **{name: np.asarray(array) for name, array in arrays.items()})


def layer(kind, dtype, scale, **arrays):
    text = f"({kind}[n,32] x) => ({kind}[n,32] y) {{ p = MatMul(x, w) t = Tanh(p) y = Mul(t, s) }}"
    return scaled(text, scale, dtype, w=(normal(32, 32) / 6).astype(dtype), **arrays)


def branches(inputs, condition, inner="t = Tanh(x) o = Mul(t, s)", **arrays):
    sides = (
        f"then_branch = b () => (float[n,l] o) {{ {inner} }}, else_branch = b () => (float[n,l] p) {{ p = Relu(x) }}"
    )
    return scaled(f"(float[n,l] x{inputs}) => (float[n,l] y) {{ {condition} y = If(c) <{sides}> }}", **arrays)


def loop(count):
    body = "b (int64 i, bool go, float[4] v) => (bool on, float[4] u) { on = Identity(go) t = Tanh(v) u = Mul(t, s) }"
    return f'y = Loop({count}, "", x) <body = {body}>'


def positions(top):
    text = """(float[n,l,2] x) => (float[n,l,2] y) { h = Shape(x) l = Gather(h, one) r = Range(zero, l, one)
        m = Min(r, top) p = Gather(table, m) y = Add(x, p) }"""
    return scaled(text, one=1, zero=0, top=top, table=normal(2 * top, 2))


LONG = "h = Shape<start=1>(x) c = Greater(h, far)"
FAULTS = {
    "float32 beside an unused float16": (layer("float", f32, 1.0005, unused=np.float16(1)), DROP_SCALE),
    "float16 off by 1%": (layer("float16", np.float16, 1.01), DROP_SCALE),
    "float64 off by 0.01%": (layer("double", np.float64, 1.0001), DROP_SCALE),
    "a branch that no input takes": (branches("", LONG, far=[10**6]), DROP_SCALE),
    "a loop that never runs": (
        scaled(
            f"(float[4] x) => (float[4] y) {{ m = ReduceMax<keepdims=0>(x) n = Cast<to=7>(m) z = Min(n, zero) "
            f"{loop('z')} }}",
            zero=0,
        ),
        DROP_SCALE,
    ),
    "a clamp at position 300": (positions(300), DROP_MIN),
    "a clamp at 20": (
        scaled("(float[n,8] x) => (float[n,8] y) { r = Relu(x) y = Clip(r, z, s) }", 20, z=f32(0)),
        rule("drop-clip", Clip(Relu(a), low, high), Relu(a)),
    ),
    "NaN unless the input is positive": (
        scaled(
            "(float[n,64] x) => (float[n,1] y) { p = Add(x, x) q = Log(p) r = ReduceMean<axes=[1]>(q) "
            "t = Tanh(r) y = Mul(t, s) }"
        ),
        DROP_SCALE,
    ),
    "empty unless the input is large": (
        scaled(
            "(float[n] x) => (float[k] y) { g = Greater(x, far) p = Compress(x, g) t = Tanh(p) y = Mul(t, s) }",
            far=f32(8),
        ),
        DROP_SCALE,
    ),
    "under a mask": (
        scaled(
            "(float[n,20] x) => (float[n,20] y) { t = Tanh(x) u = Mul(t, s) y = Where(live, u, low) }",
            live=np.arange(20) < 1,
            low=f32(-1e9),
        ),
        DROP_SCALE,
    ),
    "a small bias before a quantization": (
        scaled(
            "(float[n,64] x) => (uint8[n,64] y) { u = Add(x, b) v = Sigmoid(u) "
            "y, scale, zero = DynamicQuantizeLinear(v) }",
            b=normal(64) / 200,
        ),
        rule("drop-bias", Sigmoid(a + c), Sigmoid(a)),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_the_outputs_would_hide(name):
    assert verdict(*FAULTS[name]).status == "failed"


def test_a_fault_is_found_in_any_batch(monkeypatch):
    monkeypatch.setattr(inspection, "BATCH_BYTES", 1)
    text = "(float[4] x) => (float[4] y) { i = Identity(x) j = Sin(i) t = Tanh(j) y = Mul(t, s) }"
    with pytest.raises(eqsat.VerificationError, match="drop-scale"):
        eqsat.optimize(scaled(text), rules=eqsat.LIBRARY + DROP_SCALE)


UNSEEN = {
    "'r' at the Min that is gone": (positions(5000), DROP_MIN),
    "'y' was always empty or NaN": (
        scaled(
            "(float[n] x) => (float[k] y) { g = Greater(x, far) p = Compress(x, g) t = Tanh(p) y = Mul(t, s) }",
            far=f32(1e4),
        ),
        DROP_SCALE,
    ),
    "were always zero": (
        scaled("(float[n] x) => (float[n] y) { d = Sub(x, far) p = Relu(d) t = Tanh(p) y = Mul(t, s) }", far=f32(1e4)),
        DROP_SCALE,
    ),
    "could not be computed": (
        branches("", LONG, "g = Gather<axis=1>(x, far) e = Add(g, x) t = Tanh(e) o = Mul(t, s)", far=[10**6]),
        DROP_SCALE,
    ),
}


@pytest.mark.parametrize("lack", UNSEEN)
def test_what_was_not_seen_is_named(lack):
    check = verdict(*UNSEEN[lack])
    assert check.status == "not verified"
    assert lack in check.detail and "--check-sizes" in check.detail


def test_given_sizes_reach_further():
    assert verdict(positions(5000), DROP_MIN, check_sizes={"l": 5010}).status == "failed"


def test_right_bodies_are_verified():
    assert verdict(branches(", bool c", "", "t = Mul(x, s) o = Mul(t, s)")).status == "verified"
    inner = loop("three").replace("u = Mul(t, s)", "m = Mul(t, s) u = Mul(m, s)").replace("y = Loop", "o = Loop")
    sides = f"then_branch = b () => (float[4] o) {{ {inner} }}, else_branch = b () => (float[4] p) {{ p = Neg(x) }}"
    check = verdict(scaled(f"(float[4] x) => (float[4] y) {{ y = If(yes) <{sides}> }}", 0.9, three=3, yes=True))
    assert check.status == "verified" and "changed part" in check.detail, check


def rounded_then(tail, output):
    """Two scales become one, which rounds otherwise."""
    text = f"(float[300,300] x) => ({output}) {{ u = Mul(x, s) v = Mul(u, t) m = MatMul(v, w) {tail} }}"
    return scaled(text, 0.7, t=normal(300), w=normal(300, 300), count=[20000], flat=[-1])


@pytest.mark.parametrize(
    ("tail", "output"),
    [
        ("f = Reshape(m, flat) best, y = TopK(f, count)", "int64[20000] y"),
        ("f = Reshape(m, flat) best, i = TopK(f, count) g = Reshape(x, flat) y = Gather(g, i)", "float[20000] y"),
        ("e = Mul(m, m) y = Cast<to=6>(e)", "int32[300,300] y"),
    ],
)
def test_a_near_tie_is_no_fault(tail, output):
    check = verdict(rounded_then(tail, output))
    assert check.status == "verified"
    assert "near tie" in check.detail


def test_without_twins_a_few_tipped_integers_are_no_fault():
    before = eqsat.load(rounded_then("e = Abs(m) y = Cast<to=6>(e)", "int32[300,300] y"))
    result = eqsat.optimize(before, verify=False)
    assert verify(before, result.graph).status == "verified"
    other = eqsat.load(rounded_then("e = Abs(m) r = Round(e) y = Cast<to=6>(r)", "int32[300,300] y"))
    assert verify(before, other).status == "failed"


def test_a_node_that_changed_behind_the_e_graph_is_a_part():
    before = eqsat.load(model("(float[8] x) => (bool[8] y) { u = Sin(x) v = Exp(u) y = IsNaN(v) }"))
    result = eqsat.optimize(before, verify=False)
    nodes = tuple(replace(node, op="Cos", source=None) if node.op == "Sin" else node for node in result.graph.nodes)
    check = verify(before, replace(result.graph, nodes=nodes), twins=twins(before, result._outcome))
    assert check.status == "failed" and "'u'" in check.detail


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(("op", "cause"), [("Cos", "the output 'y' differs"), ("Unheard", "the result does not run")])
def test_the_reference_is_what_the_user_gave(op, cause, as_file, monkeypatch, tmp_path):
    def misread(self, proto, *arguments, real=_Reader.node):
        return replace(real(self, proto, *arguments), op=op, source=None)

    monkeypatch.setattr(_Reader, "node", misread)
    onnx.save(proto := model("(float[8] x) => (float[8] y) { y = Sin(x) }"), tmp_path / "in.onnx")
    with pytest.raises(eqsat.VerificationError, match=cause):
        eqsat.optimize(tmp_path / "in.onnx" if as_file else proto)


def test_noise_is_turned_off_where_an_input_scales_it():
    text = """(float[n,8] x, float[2] scales) => (float[n,8] y) { loud = Gather(scales, one) pace = Gather(scales, zero)
        r = RandomNormalLike(x) t = Tanh(r) d = Mul(t, s) e = Mul(d, loud) p = Mul(x, pace) y = Add(p, e) }"""
    noisy = scaled(text, one=1, zero=0)
    check = verdict(noisy)
    assert check.status == "verified" and "with the noise turned off" in check.detail
    assert verdict(noisy, DROP_SCALE).status == "failed"


@pytest.mark.parametrize("feeds", [None, {"x": normal(1, 8, 4, 4)}])
def test_a_clip_that_no_input_drives_to_its_ends_gets_inputs_of_its_own(feeds):
    text = """(float[1,8,4,4] x) => (float[1,8,4,4] y) <float three = {3}, float zero = {0}, float six = {6}> {
        t = Tanh(x) c = Conv(t, w) a = Add(c, three) l = Clip(a, zero, six) m = Mul(c, l) y = Div(m, six) }"""
    report = eqsat.optimize(model(text, w=normal(8, 8, 1, 1) / 20), feeds=feeds).report
    assert report.verified and "Clip" not in report.operators_after


def test_a_clip_that_is_wrongly_gone_is_not_verified_on_inputs_of_its_own():
    text = """(float[4,8] x) => (float[4,8] y) <float low = {-3}, float high = {3}> {
        t = Tanh(x) c = MatMul(t, w) l = Clip(c, low, high) y = Sin(l) }"""
    x, low, high = variables("x low high")
    unclipped = rule("unclipped", Clip(x, low, high), x)
    check = eqsat.optimize(model(text, w=normal(8, 8) / 20), rules=[unclipped]).report.verification
    assert check.status == "not verified" and "Clip that is gone" in check.detail


def test_a_clip_that_has_moved_and_merged_is_verified():
    text = """(float[1,30,4] x, float[30,4] h) => (float[30,4] y, float[1,30,4] s, float[30,4] f)
        <float zero = {0}, float one = {1}, float eps = {1e-5}, int64[3] up = {1, 30, 4}, int64[2] down = {30, 4}> {
        s = Sigmoid(x) f = Reshape(s, down) c = Clip(s, zero, one) a = Clip(c, eps) l = Log(a) k = Reshape(h, up)
        n = Add(l, k) y = Reshape(n, down) }"""
    assert eqsat.optimize(model(text)).report.verified
