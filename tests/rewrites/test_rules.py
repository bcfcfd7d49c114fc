"""Every rule of the library is tested numerically, and the test itself is shown to catch wrong rules.

EQSAT_RULE_TRIALS=2000 makes it a long run.
"""

import os
import re

import numpy as np
import pytest

from eqsat import EqsatError, load, operator
from eqsat.demo import tiny_bert
from eqsat.graph import dims
from eqsat.graph.types import FLOAT32, FLOATS, INT64, INTEGERS
from eqsat.library import LIBRARY
from eqsat.ops import (
    Cast,
    Concat,
    Facts,
    Gather,
    Input,
    Less,
    LessOrEqual,
    Range,
    ReduceSum,
    Relu,
    Reshape,
    Softmax,
    Transpose,
)
from eqsat.ops.op import OPS
from eqsat.rules import FINITE, ROUNDING, filled, rule, same_type, variables, zeros, zeros_like
from eqsat.rules.patterns import names_in
from eqsat.workbench.rule_check import check, search
from eqsat.workbench.rule_check.matching import matches

TRIALS = int(os.environ.get("EQSAT_RULE_TRIALS", 12))
x, y, p, q, s, t, axis = variables("x y p q s t axis")


def tensor(name, *shape):
    return Input(name, Facts(FLOAT32, tuple(dims.size(dim) if isinstance(dim, str) else dim for dim in shape)))


@pytest.mark.parametrize("name", [rule.name for rule in LIBRARY])
def test_rule_of_the_library(name):
    verdict = check(LIBRARY[name], trials=TRIALS)
    assert verdict, verdict


# The laws of rewrites/laws.py call the operator that they move through `h`.
LAWS = [rule.instances() for rule in LIBRARY if "h" in names_in(rule.patterns[0])]


def law_instances(op):
    return [law[op] for law in LAWS if op in law]


DESCRIBED = [op for op in OPS.values() if op.axes and law_instances(op)]


@pytest.mark.parametrize("op", DESCRIBED, ids=repr)
def test_every_law_on_the_operator(op, monkeypatch):
    monkeypatch.setattr(search, "PATIENCE", 25 * TRIALS)  # some laws find no axis of an operator to move along
    verdicts = [check(instance, trials=max(TRIALS // 6, 1)) for instance in law_instances(op)]
    assert not [verdict for verdict in verdicts if verdict.counterexample]
    assert 2 * sum(map(bool, verdicts)) >= len(verdicts), [verdict for verdict in verdicts if not verdict]


def compose(p, q):
    return tuple(p[axis] for axis in q)


def is_filled(x):
    return dims.span(x.shape[0])[0] > 0


# A wrong rule, the same with its fault mended, and words from the counterexample.
PLANTED = {
    "a missing broadcast guard": (
        rule("r", x + zeros, x),
        rule("r", x + zeros, x, when=same_type(x)),
        "becomes|turns a value",
    ),
    "a swapped permutation": (
        rule("r", Transpose(Transpose(x, p), q), lambda x, p, q: Transpose(x, compose(q, p))),
        rule("r", Transpose(Transpose(x, p), q), lambda x, p, q: Transpose(x, compose(p, q))),
        "becomes",
    ),
    "a missing finite tag": (rule("r", x - x, zeros_like(x)), rule("r", x - x, zeros_like(x), tags=FINITE), "FINITE"),
    "a missing rounding tag": (
        rule("r", (x + y) + p, x + (y + p), dtypes=FLOATS),
        rule("r", (x + y) + p, x + (y + p), dtypes=FLOATS, tags=ROUNDING),
        "becomes",
    ),
    "a tag that excuses no mistake": (
        rule("r", x * p + x * q, x * (p - q), tags=ROUNDING | FINITE, dtypes=FLOATS),
        rule("r", x * p + x * q, x * (p + q), tags=ROUNDING | FINITE, dtypes=FLOATS),
        "becomes",
    ),
    "integer division": (
        rule("r", x / p + y / p, (x + y) / p, tags=ROUNDING),
        rule("r", x / p + y / p, (x + y) / p, tags=ROUNDING, dtypes=[FLOAT32]),
        "int",
    ),
    "NaN": (rule("r", ~Less(x, y), LessOrEqual(y, x)), LIBRARY["not-less"], "nan"),
    "a narrowing cast": (rule("r", Cast(Cast(x, s), t), Cast(x, t)), LIBRARY["merge-casts"], "becomes"),
    "integer wrap": (
        rule("r", Relu(x * x), x * x, dtypes=INTEGERS),
        rule("r", Relu(x * x), x * x, dtypes=FLOATS),
        "becomes -",
    ),
    "an empty axis": (
        rule("r", ReduceSum(Softmax(x, 0), (0,), s), lambda root: filled(root, 1), tags=ROUNDING),
        rule("r", ReduceSum(Softmax(x, 0), (0,), s), lambda root: filled(root, 1), tags=ROUNDING, when=is_filled),
        "is 0.0, and becomes 1.0",
    ),
    "a crash": (rule("r", -x, lambda x: x.shape[7]), rule("r", -(-x), x), "IndexError"),  # noqa: B002
}


@pytest.mark.parametrize("fault", PLANTED)
def test_planted_fault_is_caught(fault):
    wrong, mended, words = PLANTED[fault]
    verdict = check(wrong)
    assert not verdict
    assert re.search(words, repr(verdict.counterexample)), verdict
    assert sum(array.size for array in verdict.counterexample.inputs.values()) <= 16
    assert check(mended, trials=20)


def strassen(x, y, sign=1):
    (a, b, c, d), (e, f, g, h) = (
        [m[rows, columns] for rows in halves(m.shape[0]) for columns in halves(m.shape[1])] for m in (x, y)
    )
    m1, m2, m3, m4 = (a + d) @ (e + h), (c + d) @ e, a @ (f - h), d @ (g - e)
    m5, m6, m7 = (a + b) @ h, (c - a) @ (e + f), (b - d) @ (g + h)
    return Concat([Concat([m1 + m4 - m5 + m7, m3 + m5], 1), Concat([m2 + m4, m1 - m2 + m3 + m6 * sign], 1)], 0)


def halves(length):
    return slice(length // 2), slice(length // 2, None)


def test_a_product_need_be_accurate_only_beside_its_factors(monkeypatch):
    def product(result):
        even = lambda x, y: x.rank == y.rank == 2 and set(x.shape + y.shape) <= {2, 4}  # noqa: E731
        return check(rule("r", x @ y, result, when=even, tags=ROUNDING | FINITE, dtypes=[FLOAT32]), trials=40)

    monkeypatch.setattr(search, "SHRINKING", 0)
    assert product(strassen)
    assert product(lambda x, y: strassen(x, y, 1.001)).counterexample
    assert product(lambda x, y: x @ y + 10_000 - 10_000).counterexample


def test_counterexample_holds_the_numbers():
    found = check(rule("r", Relu(x), x, dtypes=[FLOAT32]), seed=1).counterexample
    np.testing.assert_array_equal(found.wanted, np.maximum(found.inputs["x"], 0))
    np.testing.assert_array_equal(found.got, found.inputs["x"])


def test_rule_that_never_fires_fails_until_an_example_is_given():
    narrow = rule("r", -(-x), x, when=lambda x: x.shape == (77,))  # noqa: B002
    verdict = check(narrow)
    assert not verdict and verdict.matched and "never fired (the guard f(x) fails)" in repr(verdict)
    assert check(narrow, [Relu(-(-tensor("v", 77)))], trials=2)  # noqa: B002


def test_rule_that_never_matches_fails():
    verdict = check(rule("r", Transpose(Transpose(x, (1, 0)), (0, 2, 1)), x))
    assert not verdict and "never matched" in repr(verdict)


def test_graph_supplies_matches():
    narrow = rule("r", Softmax(x, axis), x, when=lambda x: x.rank == 4 and x.shape[1] == 5)
    assert "becomes" in repr(check(narrow, [load(tiny_bert(layers=1, width=10, heads=5))], trials=2).counterexample)


def test_same_seed_gives_same_verdict():
    assert len({repr(check(rule("r", x - y, y - x), seed=3)) for _ in range(2)}) == 1


def test_only_a_rule_can_be_checked():
    with pytest.raises(EqsatError, match="one rule"):
        check(LIBRARY)


def test_range_longer_than_its_table_is_refused():
    gather = LIBRARY["gather-of-range"]
    (match,) = matches(gather.patterns[0], Gather(tensor("x", 2), Range(0, 3, 1, INT64), 0))
    assert gather.rewrite(match) == []


def test_attribute_of_a_declared_operator_is_guessed():
    @operator(type=lambda a, *, axis: (a.dtype, np.sum(np.empty([2] * len(a.shape)), axis).shape))
    def summed_squares(a, *, axis):
        return (a * a).sum(axis)

    assert check(rule("r", summed_squares(-x, p), summed_squares(x, p)), trials=10)
    assert check(rule("r", summed_squares(-x, p), -summed_squares(x, p)), trials=10).counterexample


def test_product_over_no_columns_keeps_its_reshape():
    unflatten = LIBRARY["unflatten-product"]
    product = Reshape(tensor("a", 0), (6, 0)) @ tensor("b", 0, 2)
    (match,) = matches(unflatten.patterns[0], Reshape(product, (3, 2, 2)))
    assert unflatten.rewrite(match) == []


def test_an_operator_is_checked_against_the_laws():
    @operator(axes="...i->...i")
    def running_sum(a):
        return a.cumsum(-1)

    @operator(axes="...i->...i")
    def cubed(a):
        return a * a * a

    assert check(running_sum, trials=20).counterexample
    assert "every law on cubed passed" in repr(check(cubed, trials=10))
