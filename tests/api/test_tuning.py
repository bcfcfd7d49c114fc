"""Tuning. The clock is replaced wherever a test asserts a choice, so that none depends on this machine's speed."""

import json

import numpy as np
import pytest
from support import assert_same, command, model, normal, outputs

import eqsat
from eqsat.api import trials, tuning
from eqsat.targets.onnx_runtime.winograd import TRIALS

RULES = {rule.name: rule for rule in TRIALS.rules}


def layers(side="H,W", channels=32):
    conv = "Conv<pads=[1,1,1,1]>"
    nodes = f"c = {conv}(x, v, b) r = Relu(c) d = {conv}(r, w, b) e = Add(d, x) y = Relu(e)"
    v, w = (normal(channels, channels, 3, 3, seed=seed) / 17 for seed in (0, 1))
    shape = f"float[n,{channels},{side}]"
    return model(f"({shape} x) => ({shape} y) {{ {nodes} }}", v=v, w=w, b=normal(channels))


@pytest.fixture
def clock(monkeypatch):
    """A layer takes `alone` for its trial's name. A whole model takes `whole`, by whether it still has a Conv."""

    def set_to(alone, whole, spread=0.01):
        def latencies(graphs, *_):
            ratios = {name: whole["Conv" in graph.operators()] for name, graph in graphs.items()}
            return {name: {"latency_ms": 10 * x, "latency": x, "spread": spread} for name, x in ratios.items()}

        monkeypatch.setattr(trials.Stopwatch, "microseconds", lambda self, name, *_: alone.get(name, 100))
        monkeypatch.setattr(tuning, "latencies", latencies)

    return set_to


def test_the_fastest_trial_is_taken_and_layouts_cancel_between_layers(clock):
    clock({"winograd-4": 50, "winograd-2": 70}, {True: 1.0, False: 0.6})
    result = eqsat.optimize(before := layers(), tune=True, typical_sizes={"H": 64, "W": 64})
    assert result.report.rules["winograd-4"] == 2 and result.report.verified
    of_images = [node for node in result.graph.nodes if node.op == "Transpose" and node.inputs[0] not in "vw"]
    assert len(of_images) == 2
    for shape in ((1, 32, 16, 16), (2, 32, 5, 11), (0, 32, 1, 1)):
        assert_same(before, result.model, x=normal(*shape))
    assert result.model.ByteSize() < 1.01 * before.ByteSize() + 65536
    assert result.report.multiply_adds_after < result.report.multiply_adds_before
    assert "10 -> 6 ms, 0.60 of the input's" in str(result.report) and "NaN" in result.report.remarks[-1]


@pytest.mark.parametrize(("whole", "spread"), [(1.2, 0.01), (0.95, 0.2)], ids=["slower", "within the noise"])
def test_a_trial_that_does_not_pay_in_the_whole_model_is_dropped(clock, whole, spread):
    clock({"winograd-4": 50}, {True: 1.0, False: whole}, spread)
    report = eqsat.optimize(layers("16,16"), tune=True, verify=False).report
    assert report.operators_after["Conv"] == 2 and "no gain beyond the noise" in str(report)


@pytest.mark.parametrize("option", ["exact", "conservative"])
def test_options_that_forbid_the_trials(clock, option):
    clock({"winograd-4": 50}, {True: 1.0, False: 0.5})
    assert (
        eqsat.optimize(layers("16,16"), tune=True, verify=False, **{option: True}).report.operators_after["Conv"] == 2
    )


def test_the_command_times_equal_layers_once_and_keeps_the_timings(tmp_path):
    source, profile, report = tmp_path / "in.onnx", tmp_path / "timings.json", tmp_path / "report.json"
    source.write_bytes(layers("8,8").SerializeToString())
    flags = "--tune", "--threads", 1, "--provider", "cpu", "--profile", profile, "--report", report
    text = command("optimize", source, "-o", tmp_path / "out.onnx", *flags)
    assert "time    " in text and "\nload " in text and "tuned for ONNX Runtime" in text
    stored = json.loads(profile.read_text())
    assert stored["version"] == 1
    assert sorted(key.split(",")[0] for key in stored["microseconds"]) == ["as it is", "winograd-2", "winograd-4"]
    assert eqsat.Report.load(report).timings["input"]["latency"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 2}, "ask for tune too"),
        ({"tune": True, "threads": 0}, "from 1 up"),
        ({"tune": True, "provider": "abacus"}, "abacus"),
        ({"tune": True, "cost": "nodes"}, "no other cost model"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.optimize(layers("8,8"), **options)


def test_the_report_says_where_tuning_would_pay():
    assert "--tune would probably save" in str(eqsat.optimize(layers("32,32", 128), verify=False).report)
    assert "--tune" not in str(eqsat.optimize(layers("32,32", 32), verify=False).report)


@pytest.mark.parametrize("rule", TRIALS.rules, ids=RULES)
def test_winograd_is_checked_and_proved(rule):
    assert eqsat.check(rule)
    assert eqsat.prove(rule)


@pytest.mark.parametrize("name", ["winograd-2-by-points", "winograd-4-in-bands"])
@pytest.mark.parametrize(
    ("lengths", "taps", "attrs"),
    [
        ((50, 47), (3, 3), "pads=[1,0,2,1]"),
        ((13, 17), (3, 3), "pads=[2,3,2,3], dilations=[2,3]"),
        ((9, 10), (1, 3), "pads=[0,1,0,1]"),
        ((700,), (3,), "pads=[5,5], dilations=[5]"),
    ],
)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_winograd_in_the_runtime(name, lengths, taps, attrs, is_dynamic):
    assert_tiled_alike(name, lengths, taps, attrs, is_dynamic)


def test_winograd_on_a_volume():
    assert_tiled_alike("winograd-2", (5, 6, 7), (3, 3, 3), "pads=[1,1,1,1,1,1]", True)


def assert_tiled_alike(name, lengths, taps, attrs, is_dynamic):
    axes = ",".join(f"d{i}" if is_dynamic else str(n) for i, n in enumerate(lengths))
    blank = ",?" * len(lengths)
    before = model(
        f"(float[n,3,{axes}] x) => (float[n,4{blank}] y) {{ y = Conv<{attrs}>(x, w) }}", w=normal(4, 3, *taps)
    )
    options = {"cost": lambda node: 1 + 1e6 * (node.op == "Conv"), "max_growth": 1000, "verify": False}
    after = eqsat.optimize(before, rules=[*eqsat.LIBRARY, RULES[name]], **options)
    assert "Conv" not in after.report.operators_after
    (wanted,), (got,) = (outputs(each, x=normal(2, 3, *lengths)) for each in (before, after.model))
    np.testing.assert_allclose(got, wanted, atol=3e-5 * np.abs(wanted).max(), strict=True)


def test_no_coarse_rounding_in_front_of_a_decision(clock):
    clock({"winograd-4": 50}, {True: 1.0, False: 0.5})
    nodes = "c = Conv(x, w) r = Sigmoid(c) v, y = TopK(r, k)"
    before = model(
        f"(float[1,32,66,66] x) => (int64[1,32,64,9] y) {{ {nodes} }}", w=normal(32, 32, 3, 3), k=np.int64([9])
    )
    assert eqsat.optimize(before, tune=True, verify=False).report.operators_after["Conv"] == 1
