"""The check that both models compute the same, and the report that tells of it."""

import json
import pickle

import numpy as np
import pytest
from support import model, normal

import eqsat
from eqsat.demo import default_mask, tiny_bert
from eqsat.formats.onnx import runtime
from eqsat.ops import Erf, Relu, Softmax, Tanh
from eqsat.rules import rule, variables
from eqsat.verify.compare import difference

x, axis = variables("x axis")
DROP_RELU = rule("drop-relu", Relu(x), x)
RELU = "(float[n,3] x) => (float[n,3] y) { a = Sin(x) b = Relu(a) y = Exp(b) }"


@pytest.mark.parametrize("wrong", [rule("wrong", Softmax(x, axis), x), rule("wrong", Erf(x), Tanh(x))], ids=str)
def test_a_planted_rule_fails_on_an_encoder(wrong):
    def cost(node):
        return 9 if node.op in ("Erf", "Softmax") else 1

    with pytest.raises(eqsat.VerificationError, match="made by the rule 'wrong'") as caught:
        eqsat.optimize(tiny_bert(), rules=eqsat.LIBRARY + wrong, cost=cost)
    assert caught.value.report.verification.status == "failed"
    assert not pickle.loads(pickle.dumps(caught.value)).report.verified


def test_a_failure_names_the_first_value_the_rule_and_the_flag():
    with pytest.raises(eqsat.VerificationError, match=r"first value that differs is 'b'.*--skip drop-relu"):
        eqsat.optimize(model(RELU), rules=[DROP_RELU])


def test_the_tolerance_can_be_set():
    assert eqsat.optimize(model(RELU), rules=[DROP_RELU], tolerance=10).report.verification.tolerance == 10


def test_feeds_take_the_place_of_seeded_inputs(tmp_path):
    np.savez(tmp_path / "feeds.npz", x=np.ones((1, 3)))  # where the wrong rule does no harm
    check = eqsat.optimize(model(RELU), rules=[DROP_RELU], feeds=tmp_path / "feeds.npz").report.verification
    assert (check.status, check.runs) == ("not verified", 1)
    assert "'a' was never below 0 at the Relu that is gone" in check.detail


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [({"z": 1}, "lack the input 'x'"), ({"x": normal(2, 4)}, r"is float32\[2, 4\], not float32\[n, 3\]")],
)
def test_feeds_that_do_not_fit(feeds, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(model(RELU), feeds=feeds)


def test_feeds_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "feeds.npz", x=np.array([{}], object))
    with pytest.raises(eqsat.EqsatError, match=r"feeds\.npz: Object arrays"):
        eqsat.optimize(model(RELU), feeds=tmp_path / "feeds.npz")


def test_two_sizes_are_tried():
    check = eqsat.optimize(model(RELU)).report.verification
    assert (check.status, check.runs, check.runtime) == ("verified", 2, "onnxruntime")


def test_a_mask_as_long_as_the_cache_and_the_new_tokens():
    text = """(float[b,new] x, float[b,all] mask, float[b,old] cache) => (float[b,?] y) {
        both = Concat<axis=1>(cache, x) y = Mul(both, mask) }"""
    check = eqsat.optimize(model(text)).report.verification
    assert (check.status, check.runs) == ("verified", 2)


def test_the_reference_evaluator_stands_in(monkeypatch):
    monkeypatch.setattr(runtime, "has_onnxruntime", lambda: False)
    check = eqsat.optimize(tiny_bert(layers=1)).report.verification
    assert (check.status, check.runtime) == ("verified", "onnx.reference")
    with pytest.raises(eqsat.VerificationError):
        eqsat.optimize(model(RELU), rules=[DROP_RELU])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("n = RandomNormalLike(x) y = Add(x, n)", "another answer each time"),
        ("y = my.Op(x)", "does not load"),
        ("i = Constant<value_ints=[99]>() y = Gather(x, i)", "does not run on generated inputs"),
        ("e = Exp(x) m = Neg(e) y = Sqrt(m)", "only NaN"),
    ],
)
def test_what_cannot_be_checked_is_not_called_verified(body, reason):
    check = eqsat.optimize(model(f"(float[3] x) => (float[?] y) {{ {body} }}")).report.verification
    assert check.status == "not verified"
    assert reason in check.detail


def test_a_loop_that_never_ends(monkeypatch):
    monkeypatch.setattr(runtime, "PATIENCE", 0.1)
    endless = model("""(float[3] x) => (float[3] y) <bool yes = {1}> { y = Loop("", yes, x)
        <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] u) { d = Identity(c) u = Sin(v) }> }""")
    assert "not verified: a run with a Loop did not end" in str(eqsat.optimize(endless).report)


def test_no_check_is_no_verification():
    assert not eqsat.optimize(default_mask(), verify=False).report.verified


def amplifier(gain):
    body = "a = Mul(x, c) b = Mul(a, d) r = Relu(b) g = MatMul(r, gain) y = Sin(g)"
    arrays = {"c": normal(32), "d": normal(32, seed=1), "gain": normal(32, 32) * np.float32(gain)}
    return model(f"(float[8,32] x) => (float[8,32] y) {{ {body} }}", **arrays)


def test_amplified_rounding_is_told_from_a_wrong_rule():
    check = eqsat.optimize(amplifier(2e3)).report.verification
    assert check.status == "verified"
    assert check.error > 1e-3
    assert "amplifies rounding" in check.detail
    with pytest.raises(eqsat.VerificationError):
        eqsat.optimize(amplifier(2e3), rules=[DROP_RELU])


def test_chaos_verifies_nothing():
    assert eqsat.optimize(amplifier(1e7)).report.verification.status == "not verified"


@pytest.mark.parametrize(
    ("wanted", "got", "error"),
    [
        ([1.0, 2.0], [1.0, 2.0], 0),
        ([1.0, 2.0], [1.0, np.nan], np.inf),
        ([np.nan, 2.0], [1.0, 2.0], 0),
        ([np.inf, 2.0], [-np.inf, 2.0], np.inf),
        ([1, 2], [1, 3], np.inf),
        ([1.0, 2.0], [[1.0, 2.0]], np.inf),
        ([-1e30, 1.0, 1.0], [-1e30, 1.0, 9.0], 0.5),  # a mask hides no error beside it
    ],
)
def test_differences(wanted, got, error):
    assert difference(np.array(wanted), np.array(got)) == error


def test_a_report_of_version_1_opens(tmp_path):
    stored = {
        "version": 1,
        "operators_before": {"Add": 1},
        "operators_after": {"Identity": 1},
        "cost_model": "latency",
        "cost_before": 4.0,
        "cost_after": 3.0,
        "lower_bound": 3.0,
        "rules": {"sub-self": 1},
        "tags": {"sub-self": ["finite"]},
        "stop": "saturated",
        "rounds": 2,
        "enodes": 5,
        "seconds": 0.1,
        "verification": {"status": "verified", "detail": "d", "runtime": "r", "runs": 2, "error": 0, "tolerance": 1},
        "remarks": ["a note"],
        "nodes_before": 1,
        "nodes_after": 1,
    }
    (path := tmp_path / "report.json").write_text(json.dumps(stored))
    assert stored.items() <= eqsat.Report.load(path).to_dict().items()
    assert "optimal in this e-graph" in str(eqsat.Report.load(path))
    path.write_text(json.dumps({**stored, "version": 99}))
    with pytest.raises(eqsat.EqsatError, match="version 99"):
        eqsat.Report.load(path)


def test_a_truth_value_may_choose_a_row():
    text = "(bool[3] b) => (float[3,2] y) { i = Cast<to=7>(b) y = Gather(w, i) }"
    assert eqsat.optimize(model(text, w=normal(2, 2))).report.verified


def test_a_feed_does_not_wrap_around():
    with pytest.raises(eqsat.EqsatError, match="a number that int32 cannot hold"):
        eqsat.optimize(model("(int32[1] x) => (int32[1] y) { y = Abs(x) }"), feeds={"x": [2**40]})


def test_damaged_compressed_feeds(tmp_path):
    np.savez_compressed(path := tmp_path / "feeds.npz", x=normal(200, 3))
    path.write_bytes((data := path.read_bytes())[:60] + b"\xff" * 20 + data[80:])
    with pytest.raises(eqsat.EqsatError, match=r"feeds\.npz: "):
        eqsat.optimize(model(RELU), feeds=path)
