"""Rules that are found by enumeration."""

import numpy as np
import pytest
from support import command

import eqsat
from eqsat import LIBRARY, EqsatError, tensor
from eqsat.api.options import rules_in
from eqsat.ops import Abs, Cos, Less, Max, Min, Softmax, Tanh
from eqsat.rules import Tag

pytest.importorskip("z3")
a, b = tensor("a", [3, 4]), tensor("b", [3, 4])
# Both sides of each rule of the family `signs` that has at most two operators.
SIGNS = {
    "neg-neg": (-(-a), a),  # noqa: B002
    "zero-minus": (0 - a, -a),
    "add-neg": (a + -b, a - b),
    "sub-neg": (a - -b, a + b),
    "neg-sub": (-(a - b), b - a),
    "neg-out-of-mul": (-a * b, -(a * b)),
    "neg-out-of-div": (-a / b, -(a / b)),
    "neg-out-of-sub": (-a - b, -(a + b)),
    "neg-is-scale": (-a, a * -1),
    "abs-of-neg": (Abs(-a), Abs(a)),
    "scale-is-neg": (a * -1, -a),
    "neg-out-of-odd": (Tanh(-a), -Tanh(a)),
    "cos-is-even": (Cos(-a), Cos(a)),
    "square-is-even": ((-a) ** 2, a**2),
}


def derives(rules, old, new):
    return eqsat.lower([old, new]).saturate(rules, eqsat.Budget(rounds=4)).equal(old, new)


def test_most_of_a_family_that_is_left_out_is_found_again():
    rest = LIBRARY - "signs"
    found = eqsat.discover(["Neg", "Add", "Sub", "Mul", Abs, Cos, Tanh], 2, rest)
    regained = [name for name, sides in SIGNS.items() if not derives(rest, *sides) and derives(rest + found, *sides)]
    assert len(regained) > len(SIGNS) / 2, regained
    assert set(SIGNS) < {rule.name for rule in LIBRARY.only("signs")}


def test_what_the_library_derives_is_not_returned():
    assert not eqsat.discover(["Neg", "Abs"], 3)
    assert [rule.equation for rule in eqsat.discover(["Neg"], 2, rules=[])] == ["-(-x) -> x"]


def test_an_operator_of_ones_own():
    @eqsat.operator()
    def Squared(x):
        return x * x

    (even,) = eqsat.discover([Squared, "Neg"], 2)
    assert even.equation == "Squared(-x) -> Squared(x)" and even.tags is Tag.EXACT
    assert eqsat.optimize(Squared(-a), rules=LIBRARY + even).report.nodes_after == 1


def test_what_holds_only_on_the_samples_is_not_returned():
    found = eqsat.discover([lambda x: Min(x, 100), lambda x: Max(x, 100), Less], 1, rules=[])
    assert [rule.equation for rule in found] == []


def test_the_command_prints_a_file_of_rules(tmp_path):
    (path := tmp_path / "found.py").write_text(command("rules", "--discover", "Neg", "Max", "--skip", "signs"))
    result = eqsat.optimize(Max(-(-a), b), rules=rules_in(path))  # noqa: B002
    assert result.report.verified and result.report.operators_after == {"Max": 1}


@pytest.mark.parametrize(
    ("operators", "size", "message"),
    [
        ([], 2, "name the operators"),
        (["Nag"], 2, "no operator is named 'Nag'"),
        (["Neg"], 0, "at least 1"),
        ([np.float32(1)], 2, "takes operators"),
        ([lambda x: 3], 1, "must return a term"),
        (["Not", "And"], 2, "none of these operators applies"),
        (["Reshape"], 1, "sets its attributes"),
        (["Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", lambda x: Softmax(x, 1)], 4, "the limit is 200,000"),
    ],
)
def test_mistakes(operators, size, message):
    with pytest.raises(EqsatError, match=message):
        eqsat.discover(operators, size)
