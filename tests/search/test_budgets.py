"""The work of a search is bounded, and its report claims no more than it has shown."""

import threading

import numpy as np
import pytest
from support import assert_same, model, normal

import eqsat
from eqsat import Budget, tensor
from eqsat.cli import terminal
from eqsat.egraph.matcher import _fair_share
from eqsat.extract import improved
from eqsat.ops import Relu, Sin, Transpose
from eqsat.rules import Saturate


def filled_row_by_row(rows):
    """Each Slice of the output so far is one of every earlier output too, so the matches grow with the cube."""
    steps = (f"h{t + 1} = Sin(h{t}) o{t + 1} = ScatterND(o{t}, at{t}, h{t + 1})" for t in range(rows))
    places = {f"at{t}": np.array([[t]], np.int64) for t in range(rows)}
    return model(f"(float[{rows},4] o0, float[1,4] h0) => (float[{rows},4] o{rows}) {{ {' '.join(steps)} }}", **places)


def test_a_stage_takes_in_no_more_matches_than_its_budget_has():
    before, budget = filled_row_by_row(24), Budget(growth=1, spare=200)
    egraphs = [eqsat.lower(before).saturate(budget=budget) for _ in range(2)]
    first, second = ([round.found for round in egraph._rounds.rounds] for egraph in egraphs)
    assert first == second and sum(first) <= 1.1 * budget.work(egraphs[0].rounds["enodes"][0])
    assert sum(first) > budget.work(0) / 2
    assert_same(before, egraphs[0].extract(verify=False).model, o0=normal(24, 4), h0=normal(1, 4))


def test_a_rule_with_too_many_matches_gives_a_sample_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(Budget, "work", lambda budget, start: 40)
    x, y = tensor("x", [3]), tensor("y", [3, 3])
    for _ in range(100):
        x = Sin(-(-x))  # noqa: B002
    term = x + Transpose(Transpose(y, (1, 0)), (1, 0))
    report = eqsat.lower(term).saturate(["neg-neg", "layout"]).extract().report
    assert report.stop == "work limit" and report.verified
    assert 100 < report.operators_after["Neg"] < 200 and "Transpose" not in report.operators_after


def test_patterns_with_few_matches_keep_them_all():
    assert _fair_share([1, 2, 50, 1000], 43) == 20 and _fair_share([5, 5], 0) == 0


def test_constants_that_do_not_fit_are_left_out_together():
    """Each value of each chain could be stored as a table, and the file has room for only some of the chains."""
    nodes, constants = [], {}
    for k in range(20):
        constants |= {f"a{k}": normal(32, 1, seed=k), f"b{k}": normal(1, 32, seed=k)}
        chain = (f"t{k}_{i + 1} = {('Sin', 'Cos')[i % 2]}(t{k}_{i})" for i in range(10))
        nodes += [f"t{k}_0 = Add(a{k}, b{k})", *chain, f"x{k + 1} = Max(x{k}, t{k}_10)"]
    problems = []
    result = eqsat.optimize(
        model(f"(float[32,32] x0) => (float[32,32] x20) {{ {' '.join(nodes)} }}", **constants),
        schedule=Saturate("fold-constants"),
        extractor=lambda problem, limit: problems.append(problem) or improved(problem, limit),
        verify=False,
    )
    assert 0 < result.report.operators_after["Add"] < 20 and 1 < len(problems) < 5


def test_weights_that_overflow_are_banned_together():
    x = tensor("x", [2, 80])
    for k in range(5):
        x = Sin(x @ (normal(80, 80, seed=k) * np.float32(3e37)) * 100)
    result = eqsat.optimize(x, rules="scale-into-columns", verify=False)
    assert result.report.operators_after["Mul"] == 5
    assert sum(round.number == 0 for round in result._rounds.rounds) == 2


def test_saturated_and_optimal_need_all_rules_on_the_whole_graph():
    x = Relu(Relu(tensor("x", [3])))
    small = eqsat.optimize(x, verify=False).report
    for _ in range(50):
        x = Sin(x)
    large = eqsat.optimize(x, verify=False).report
    assert small.stop == "saturated" and "optimal" in str(small)
    assert large.stop == "finished" and "optim" not in str(large) and large.operators_after["Relu"] == 1


def test_a_search_that_is_cut_short_claims_no_optimum():
    report = eqsat.optimize(Relu(Relu(tensor("x", [3]))), budget=Budget(rounds=1), verify=False).report
    assert report.stop == "round limit" and "optim" not in str(report)


@pytest.mark.parametrize("is_long", [False, True])
def test_only_a_long_run_logs_its_progress(is_long, monkeypatch):
    lines, logged = [], threading.Event()

    def echo(text, err):
        if err and "round" in text:
            lines.append(text)
            logged.set()

    monkeypatch.setattr(terminal, "LOG_SECONDS", 0.01 if is_long else 600)
    monkeypatch.setattr(terminal.click, "echo", echo)
    with terminal.progress() as say:
        say("round 3")
        logged.wait(60 * is_long)
    assert [line.partition(" s: ")[2] for line in lines[:1]] == ["round 3"] * is_long
