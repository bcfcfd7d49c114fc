"""A large graph is saturated by segments, and the steps of one are taken again in the like ones."""

import numpy as np
import pytest
from support import assert_same, model, normal, operators

import eqsat
from eqsat.demo import tiny_bert
from eqsat.search import schedule, segments


@pytest.fixture
def derivations(monkeypatch):
    """Makes small graphs large, and collects the segments that are saturated."""
    saturated, derive = [], schedule._derivation
    monkeypatch.setattr(schedule, "_derivation", lambda *arguments: saturated.append(arguments) or derive(*arguments))
    monkeypatch.setattr(schedule, "LARGE", 100)
    return saturated


def segments_of(monkeypatch, length, period, overlap):
    for name, value in {"LENGTH": length, "PERIOD": period, "OVERLAP": overlap}.items():
        monkeypatch.setattr(segments, name, value)


def test_an_encoder_comes_out_nearly_as_from_one_saturation(monkeypatch, derivations):
    segments_of(monkeypatch, 100, 70, 70)
    result = eqsat.optimize(tiny_bert(layers=18, width=8, heads=2))
    assert len(derivations) == 3  # the first, the last, and one for all between
    assert result.report.verified
    assert (operators(result)["Split"], operators(result)["Sub"]) == (18, 0)
    assert result.report.nodes_after <= 0.4 * result.report.nodes_before
    assert "add-zero" in str(
        result.explain(next(node for node in result.graph.nodes[::-1] if node.op == "Softmax").outputs[0])
    )


def test_each_segment_is_guarded_with_its_own_constants(monkeypatch, derivations):
    """In one block the two shifts round, and must stay apart."""
    segments_of(monkeypatch, 12, 6, 6)
    body = " ".join(f"a{i} = Add(x{i}, c{i}) b{i} = Add(a{i}, d{i}) x{i + 1} = Sin(b{i})" for i in range(60))
    shifts = {f"{name}{i}": normal(4, seed=2 * i + k) for i in range(60) for k, name in enumerate("cd")}
    shifts |= {"c50": np.float32([1, 2, 3, 4]) + 1.5 * 2**23, "d50": np.float32([4, 3, 2, 1]) - 1.5 * 2**23}
    before = model(f"(float[4] x0) => (float[4] x60) {{ {body} }}", **shifts)
    result = eqsat.optimize(before, verify=False)
    assert len(derivations) == 3  # the first, the one with that block, and the last
    assert operators(result)["Add"] == 61
    assert {"c50", "d50"} <= set(result.graph.constants)
    assert_same(before, result.model, x0=normal(4))


def test_a_graph_that_does_not_repeat_is_saturated_whole(monkeypatch, derivations):
    segments_of(monkeypatch, 12, 6, 6)
    ops = np.random.default_rng(0).choice(["Sin", "Tan", "Erf", "Identity"], 150)
    body = " ".join(f"x{i + 1} = {op}(x{i})" for i, op in enumerate(ops))
    result = eqsat.optimize(model(f"(float[4] x0) => (float[4] x150) {{ {body} }}"), verify=False)
    assert (derivations, operators(result)["Identity"]) == ([], 0)
