"""A short run of the random graphs, and proof that their judge can fail. `python -m tests.random_graphs` runs more."""

import functools

import numpy as np
from little_models import Little, given, op
from random_graphs import campaign

import eqsat
from eqsat.ops import Tanh
from eqsat.rules import rule, variable


def test_short_run():
    findings = [campaign.tested(seed) for seed in range(40)]
    assert not [finding.problem for finding in findings if finding.status == "failed"]
    assert sum(finding.status == "changed" for finding in findings) >= 25


def test_wrong_rule_is_found_and_shrunk(monkeypatch):
    x = variable("x")
    monkeypatch.setattr(eqsat, "optimize", functools.partial(eqsat.optimize, rules=[rule("wrong", Tanh(x), x)]))
    model = Little(lambda x=given(3): op.Abs(op.Tanh(op.Sin(x) + 1)) * 2, 18).model  # noqa: B008
    trial = model, [{"x": np.float32([1, 2, 3])}], {"exact": False}
    finding = campaign.examined(*trial)
    assert finding.status == "failed" and finding.problem.startswith("wrong value")
    shrunk = campaign.shrunk(*trial, finding).problem
    assert "Tanh" in shrunk and "Sin" not in shrunk and "Abs" not in shrunk
