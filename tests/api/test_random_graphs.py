"""A short run of the random graphs, and proof that their judge can fail. `python -m tests.random_graphs` runs more."""

import functools

import numpy as np
import pytest
from little_models import Little, given, op
from random_graphs import campaign, equalities, judge
from support import model as parsed

import eqsat
from eqsat.ops import Expand, Tanh
from eqsat.ops.statistics import ArgMin
from eqsat.rules import rule, variable


def test_short_run():
    findings = [finding for _, finding in campaign.findings(range(40), jobs=1)]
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


@pytest.mark.parametrize("operator", ["ArgMin", "AveragePool", "InstanceNorm", "ReduceMin"])
def test_the_laws_hold_in_the_runtime(operator):
    laws = [law for name, law in equalities.CASES.items() if name.endswith(f" on {operator}")]
    counts, problems = zip(*(equalities.tried(law, 60, seed=0) for law in laws))
    assert sum(counts) > 50 and not any(problems), problems


def test_a_rule_that_only_the_runtime_refuses_is_found():
    x, s = variable("x"), variable("s")
    late = rule(
        "late",
        ArgMin(Expand(x, s), 0, True, False),
        lambda root, x: Expand(ArgMin(x, 0, True, False), root.shape),
        when=lambda x, s: x.rank == len(s) and x.shape[0] == s[0],
    )
    assert eqsat.check(late)
    assert equalities.tried(late, 400, seed=0)[1].startswith("does not run")


def judged(before, after, x, kind="float", opsets=(18, 18)):
    text = f"({kind}[2] x) => ({kind}[2] y) {{ %s }}"
    model, result = (parsed(text % body, opset, 9) for body, opset in zip((before, after), opsets))
    return judge.difference(model, result, judge.traces(model, [{"x": x}]), exact=opsets[0] != opsets[1])


@pytest.mark.parametrize(("after", "is_right"), [("y = Sin(x)", True), ("a = Abs(x) y = Sin(a)", False)])
def test_a_nan_does_not_excuse_the_number_that_a_guard_makes_of_it(after, is_right):
    before = (
        "r = Sqrt(x) s = Mul(r, r) n = IsNaN(s) t = Where(n, x, s) u = Abs(t) p = Neg(u) v = Where(n, p, u) y = Sin(v)"
    )
    assert (judged(before, after, np.float32([-1, 2])) is None) == is_right


def test_only_a_float16_softplus_may_stop_overflowing():
    assert judged("y = Softplus(x)", "y = Softplus(x)", np.float16([30, 1]), "float16", (18, 23)) is None
    before, after = "s = Softplus(x) y = Sqrt(x)", "a = Abs(x) y = Sqrt(a)"
    assert judged(before, after, np.float32([-1, 2]), opsets=(18, 23)).startswith("wrong value")


@pytest.mark.parametrize(("error", "is_right"), [(0, True), (1e-2, False)])
def test_an_instance_norm_of_a_constant_plane_cancels_inside_its_kernel(error, is_right):
    text = "(float[1,1,1] x) => (float[1,1,1] y) { %s }"
    scale, bias = np.float32([-2]), np.float32([-0.13887924])
    before = parsed(text % "y = InstanceNormalization<epsilon=0.001>(x, s, b)", s=scale, b=bias)
    after = parsed(text % "z = Sub(x, x) y = Add(z, b)", b=bias + np.float32(error))
    runs = judge.traces(before, [{"x": np.float32([[[-2]]])}])
    assert (judge.difference(before, after, runs, exact=False) is None) == is_right


@pytest.mark.parametrize(("error", "is_right"), [(0, True), (0.1, False)])
def test_rounding_in_the_runtime_excuses_a_range_only_where_it_reaches(error, is_right, monkeypatch):
    text = "() => (float[2,1,1] y) { y = InstanceNormalization<epsilon=0.001>(x, s, b) }"
    x, scale, bias = np.float32([[[12582912]], [[1]]]), np.float32([-1.09]), np.float32([-1.3])
    runs = judge.traces(model := parsed(text, x=x, s=scale, b=bias), [{}])
    analysed = eqsat.load(parsed(text, x=x, s=scale, b=bias + np.float32(error)))
    monkeypatch.setattr(eqsat, "load", lambda model: analysed)
    assert (judge.false_fact(model, runs) is None) == is_right


@pytest.mark.parametrize(("value", "is_right"), [("inf", True), ("7.0", False)])
def test_a_float16_overflow_may_take_effect_as_the_standard_says(value, is_right):
    before = "p = Mul(x, x) y = Sqrt(p)"
    after = f"k = Constant<value_floats=[{value}, 1.0]>() y = Cast<to=10>(k)"
    assert (judged(before, after, np.float16([300, 1]), "float16") is None) == is_right


@pytest.mark.parametrize(
    ("end", "sizes", "is_excused"),
    [(2**31 - 1, "(0) vs (1)", True), (-9, "(0) vs (1)", False), (2**31 - 1, "(2) vs (1)", False)],
)
def test_a_slice_on_which_the_runtime_leaves_the_standard_excuses_only_an_empty_axis(end, sizes, is_excused):
    constants = {name: np.int64([value]) for name, value in {"start": 9, "end": end, "axis": 0, "step": -1}.items()}
    model = parsed("(float[3] x) => (float[?] y) { y = Slice(x, start, end, axis, step) }", **constants)
    runs = judge.traces(model, [{"x": np.float32([1, 2, 3])}])
    assert judge.is_about_the_input(f"shapes differ in dimension 0: {sizes}", model, runs) == is_excused


@pytest.mark.parametrize(("shifts", "is_right"), [([[1], [0]], True), ([[0], [1]], False)])
def test_a_nan_in_a_float64_log_softmax_excuses_only_its_row(shifts, is_right):
    text = "(double[2,3] x) => (double[2,3] y) { %s }"
    before = parsed(text % "y = LogSoftmax(x)")
    after = parsed(text % "s = LogSoftmax(x) y = Add(s, shifts)", shifts=np.float64(shifts))
    runs = judge.traces(before, [{"x": np.float64([[1, 2, np.nan], [1, 2, 3]])}])
    assert (judge.difference(before, after, runs, exact=True) is None) == is_right


@pytest.mark.parametrize(("least", "is_right"), [(-3e38, True), (-np.inf, False)])
def test_a_mean_may_stop_being_infinite_only_if_its_terms_are_finite(least, is_right):
    text = "(float[2] x) => (float[1] y) { %s }"
    before, after = parsed(text % "y = ReduceMean(x)"), parsed(text % "y = Identity(k)", k=np.float32([-3e38]))
    runs = judge.traces(before, [{"x": np.float32([least, -3e38])}])
    assert (judge.difference(before, after, runs, exact=True) is None) == is_right


@pytest.mark.parametrize(("least", "is_right"), [(-3e38, True), (-np.inf, False)])
def test_a_nan_is_in_a_range_only_after_a_mean_whose_sum_overflows(least, is_right, monkeypatch):
    text = "() => (float[1] y) { m = ReduceMean(x) y = Div(m, m) }"
    runs = judge.traces(model := parsed(text, x=np.float32([least, -3e38])), [{}])
    analysed = eqsat.load(parsed(text, x=np.float32([-1, -1])))
    monkeypatch.setattr(eqsat, "load", lambda model: analysed)
    assert (judge.false_fact(model, runs) is None) == is_right


@pytest.mark.parametrize(("error", "is_right"), [(0, True), (1e-6, False)])
def test_an_elu_near_zero_cancels_inside_its_kernel(error, is_right):
    x = np.float32([-0.0017374048, -1e-4])
    after = f"y = Constant<value_floats={(np.expm1(x) + error).tolist()}>()"
    assert (judged("y = Elu(x)", after, x) is None) == is_right
