"""Rules that match several values at once."""

import pytest
from support import model, operators

import eqsat
from eqsat.egraph.saturate import _Saturation
from eqsat.ops import Abs, Concat, Cos, Exp, Pick, Sin, Split, Sqrt, Tan
from eqsat.rules import ROUNDING, RuleError, multi_rule, rule, variables

x, a, b = variables("x a b")
h, u, v = eqsat.tensor("h", [2, 3]), eqsat.tensor("u", [3, 4]), eqsat.tensor("v", [3, 5])


def side_by_side(x, a, b):
    both = Split(x @ Concat([a, b], 1), -1, (a.shape[1], b.shape[1]))
    return Pick(both, 0), Pick(both, 1)


def test_two_products_become_one():
    merge = multi_rule("merge", [x @ a, x @ b], side_by_side, when=lambda a, b: a.rank == b.rank == 2)
    assert eqsat.check(merge, trials=20) and repr(merge) == "merge: x @ a, x @ b -> side_by_side(x, a, b)"
    options = {
        "rules": [merge],
        "cost": lambda node: 10 if node.op == "MatMul" else 1,
        "budget": eqsat.Budget(rounds=2),
    }
    result = eqsat.optimize([h @ u, h @ v, Exp(h) @ u], **options)
    assert result.report.verified and operators(result) == {"MatMul": 2, "Concat": 1, "Split": 1, "Exp": 1}
    assert {step.rule for step in result.explain("y1").steps} == {"merge"}


def test_every_pattern_must_match():
    tangent = multi_rule("tangent", [Tan(x), Sin(x), Cos(x)], [Sin(x) / Cos(x), Sin(x), Cos(x)], tags=ROUNDING)
    assert operators(eqsat.optimize([Tan(h), Cos(h), Sin(h)], rules=[tangent])) == {"Sin": 1, "Cos": 1, "Div": 1}
    assert not eqsat.lower([Tan(h), Cos(h), Sin(-h)]).saturate([tangent]).search(a / b).rows
    assert eqsat.check(tangent, trials=20)
    assert eqsat.check(multi_rule("swapped", [Sin(x), Cos(x)], [Cos(x), Sin(x)])).counterexample


@pytest.mark.parametrize(
    ("patterns", "results", "words"),
    [([-x], [x], "two or more"), ([-a, -b], [a, b], "some in all"), ([x + a, -x], [b, x], "'b' does not occur")],
)
def test_a_malformed_one_is_refused(patterns, results, words):
    with pytest.raises(RuleError, match=words):
        multi_rule("r", patterns, results)


def test_forms_of_many_operands_are_not_all_combined(monkeypatch):
    """Twelve operands with two forms each have 4,096 combinations, and real e-graphs have more forms."""
    found, search = [], _Saturation.search
    monkeypatch.setattr(_Saturation, "search", lambda self: found.append(matches := search(self)) or matches)
    inputs, absolutes = ", ".join(f"float[2] x{i}" for i in range(12)), [f"a{i}" for i in range(12)]
    body = " ".join(f"a{i} = Abs(x{i})" for i in range(12)) + f" y = Concat<axis=0>({', '.join(absolutes)})"
    unsigned = rule("unsigned", Abs(x), Sqrt(x * x))
    result = eqsat.optimize(model(f"({inputs}) => (float[24] y) {{ {body} }}"), rules=[unsigned, "unary-after-concat"])
    assert operators(result) == {"Concat": 1, "Abs": 1} and max(map(len, found)) < 1000
