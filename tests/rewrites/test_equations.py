"""A rule with a computed result prints the text of its `says`. That text is held against what the rule gives."""

import contextlib
import random
import re

import pytest

from eqsat import LIBRARY
from eqsat.graph.constants import Derived
from eqsat.ops import Abs, Const, Op, Relu
from eqsat.ops.interpreter import parts_of
from eqsat.ops.op import OPS, Variable
from eqsat.rules import rule, variables, widened
from eqsat.rules.patterns import subterms
from eqsat.rules.rule import terms_in
from eqsat.workbench.proofs.cases import cases_at, explore
from eqsat.workbench.rule_check.examples import subjects
from eqsat.workbench.rule_check.matching import in_full


def named(rule):
    """The operators, and the variables for tensors that are no constants, that the text has."""
    words = set(re.findall(r"\w+", re.sub(r"\ba (?=[a-zA-Z])", "", rule.says)))  # without the article
    tensors = {
        p.attrs[0] for pattern in rule.patterns for p in subterms(pattern) if p.op is Variable and not p.attrs[1]
    }
    return {word for word in words if word in OPS and word != "each"} | (words & tensors)


def given(case):
    """The operators in a result, folded ones too, and the variables whose values it holds."""
    parts = parts_of(case.new)
    constants = [part.attrs[0] for part in parts if part.op is Const]
    for value in constants:
        constants += value.operands if isinstance(value, Derived) else ()
    folded = {value.key[0] for value in constants if isinstance(value, Derived)}
    operators = {op.name for op in (*(part.op for part in parts), *folded) if isinstance(op, Op)}
    return operators | {name for name, v in case.bindings.items() if set(map(in_full, terms_in({name: v}))) & {*parts}}


def unfounded(rule):
    """What the text names, and no result has."""
    missing = named(rule)

    class Done(Exception):
        pass

    def note(cases):
        missing.difference_update(*map(given, cases))
        if not missing:
            raise Done
        return bool(cases)

    with contextlib.suppress(Done):
        note(cases_at(rule, subjects(rule, ())))
        explore(rule, note, random.Random(0), 200, patient=True)
    return missing


@pytest.mark.parametrize("name", [rule.name for rule in LIBRARY if rule.says and named(rule)])
def test_what_an_equation_names_occurs_in_the_results(name):
    assert not unfounded(LIBRARY[name]), LIBRARY[name]


def test_a_wrong_equation_is_noticed():
    x, y = variables("x y")
    assert unfounded(
        rule("r", Relu(x) + y, lambda root, x: widened(Abs(x), root.shape), says="Relu(x) or a part of y")
    ) == {"Relu", "y"}
