"""What a researcher writes: graphs, rules, rule sets and operators."""

import re

import numpy as np
import onnx
import pytest
from support import command, normal, operators, outputs

import eqsat
from eqsat import LIBRARY, EqsatError, tensor
from eqsat.api.options import library_with
from eqsat.ops import Abs, Concat, Exp, Relu, Reshape, Transpose
from eqsat.rules import CONSTANT, FINITE, ROUNDING, RuleError, each, rule, variable, variables
from eqsat.workbench.rule_check.verdict import Counterexample

x = tensor("x", ["n", 3])
a, b, p = variables("a b p")


def test_a_graph_from_operators():
    w, data, y = normal(3, 4), normal(5, 3), tensor("y", ["n", 3])
    graph = eqsat.graph_of(Reshape(Relu((x - y) @ w + 1), (x.shape[0] * 2, 2)))
    (got,) = outputs(graph.format.model(graph), x=data, y=data / 2)
    np.testing.assert_allclose(got, np.maximum(data / 2 @ w + 1, 0).reshape(10, 2), atol=1e-6)
    assert graph.outputs == ("out",) and eqsat.graph_of([x * 1, -x]).outputs == ("y0", "y1")


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: tensor("x", 3), "a tensor takes a name and a list of sizes"),
        (lambda: tensor("x", [3], "flot"), "'flot' is no element type"),
        (lambda: eqsat.graph_of(x + tensor("z", [4])), "Add of float32[n, 3] and float32[4]"),
        (lambda: eqsat.graph_of(x + tensor("x", [3])), "two inputs of different types are named 'x'"),
        (lambda: eqsat.graph_of(x + a), "'a' belongs in a rule's pattern"),
        (lambda: eqsat.graph_of({"x": -x}), "'x' names both an input and an output"),
        (lambda: eqsat.graph_of(3), "must be terms"),
    ],
)
def test_a_malformed_graph_is_refused(make, message):
    with pytest.raises(EqsatError, match=re.escape(message)):
        make()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: rule("r", Relu(a), b), "rule 'r': 'b' does not occur in the pattern Relu(a)"),
        (lambda: rule("r", Relu(a), lambda c: c), "'c' does not occur in the pattern"),
        (lambda: rule("r", Relu(a), a, when=lambda b: True), "'b' does not occur in the pattern"),
        (lambda: rule("r", [a + b, Relu(a)], b), "'b' does not occur in the pattern Relu(a)"),
        (lambda: rule("r", a, Relu(a)), "the pattern 'a' would match every value"),
        (lambda: rule("r", "(Relu a)", a), "the pattern must be a term"),
        (lambda: rule("r", a - a, 0), "the result must be a term"),
        (lambda: rule("r", Relu(x), x), "'x' is a graph's input; a rule's variables come from variables(...)"),
        (lambda: rule("r", Relu(a), a, when=True), "`when` takes functions"),
        (lambda: rule("r", Relu(a), a, tags="finite"), "`tags` takes FINITE"),
        (lambda: rule("r", Relu(a), a, dtypes="float32"), "`dtypes` takes a list of element types"),
        (lambda: rule("r", Relu(a), a, dtypes=["flot"]), "`dtypes` takes a list of element types"),
        (lambda: rule("r", Transpose(a, p), p), "'p' stands for an operand in one place and for an attribute"),
        (lambda: rule("r", a + variable("a", CONSTANT), a), "two variables of different kinds are named 'a'"),
        (lambda: rule("r", a + np.ones(3), a), "a pattern can hold numbers, but no other constant"),
        (lambda: rule("r", Relu(variable("root")), a), "does not occur"),
        (lambda: rule("r", Concat(each(a), 0), Concat(each(a), 1)), "each(...) can stand once in a pattern"),
    ],
)
def test_a_malformed_rule_is_refused_when_it_is_defined(make, message):
    with pytest.raises(RuleError, match=re.escape(message)):
        make()


@pytest.mark.parametrize(
    "result, message",
    [
        (lambda a: 0, "the rule 'r' gives 0, which is no term"),
        (lambda a: "a", "the rule 'r' gives 'a', which is no term"),
        (lambda a: a.nothing, "the rule 'r' raised AttributeError"),
        (lambda a: Concat([a, a], 1), "the rule 'r' turns a value of float32[n, 3] into one of float32[n, 6]"),
    ],
)
def test_a_result_that_cannot_be_right_names_its_rule(result, message):
    with pytest.raises(RuleError, match=re.escape(message)):
        eqsat.optimize(Relu(x), rules=[rule("r", Relu(a), result)])


def test_a_rule_joins_the_library():
    mine = rule("exp-product", Exp(a) * Exp(b), Exp(a + b), tags=FINITE | ROUNDING)
    graph = Exp(x) * Exp(Relu(x)) * 1
    assert eqsat.optimize(graph, rules=LIBRARY + mine).report.nodes_after == 3
    assert eqsat.optimize(graph, rules=["constants", mine]).report.nodes_after == 3
    assert eqsat.optimize(graph, rules=LIBRARY + mine, exact=True).report.nodes_after == 4


def test_rule_sets_add_and_subtract():
    layout, finite = LIBRARY.only("layout"), LIBRARY.only(FINITE)
    assert LIBRARY["merge-transposes"] in layout and LIBRARY["sub-self"] in finite
    assert set(LIBRARY - ["layout", FINITE, "add-zero"]) == set(LIBRARY) - {*layout, *finite, LIBRARY["add-zero"]}
    assert set(LIBRARY - layout + layout) == set(LIBRARY)
    with pytest.raises(RuleError, match="two rules are named 'add-zero'"):
        LIBRARY + rule("add-zero", a + 0, a)


def test_rules_from_a_file(tmp_path):
    head = "from eqsat.ops import *\nfrom eqsat.rules import *\n(a,) = variables('a')\n"
    (path := tmp_path / "mine.py").write_text(head + "mine = rule('r', Abs(Exp(a)) - a, Exp(a) - a)")
    assert library_with([path]).only("mine")["r"].family == "mine"
    eqsat.graph_of(Abs(Exp(x)) - x).save(model := tmp_path / "in.onnx")
    assert "r: Abs(Exp(a)) - a" in command("explain", model, "--rules", path, "--why-not", "r")
    for text, message in [
        ("rule('r', Abs(a), Relu(variable('b')))", "mine.py: line 4: rule 'r': 'b' does not occur"),
        ("rule('r', Abs(a, a), a)", "mine.py: line 4: TypeError: Abs takes 1 operands"),
        ("RULES = [rule('add-zero', a + 0, a)]", "mine.py: two rules are named 'add-zero'"),
        ("rule(", "mine.py: SyntaxError"),
        ("", "mine.py: defines no rules"),
    ]:
        path.write_text(head + text)
        with pytest.raises(EqsatError, match=re.escape(message)):
            library_with([path])


def test_an_operator_of_ones_own(tmp_path):
    @eqsat.operator(type=lambda a, *, axis: (a.dtype, (*a.shape[:axis], *a.shape[axis + 1 :])), cost=2)
    def SumOfSquares(a, *, axis):
        return (a * a).sum(axis)

    right = rule("sign", SumOfSquares(-a, p), SumOfSquares(a, p))
    result = eqsat.optimize(SumOfSquares(-x, 1), rules=[right])
    assert result.report.verified and operators(result) == {"eqsat.user::SumOfSquares": 1}
    result.save(path := tmp_path / "own.onnx")
    onnx.checker.check_model(path)
    assert eqsat.equivalent(path, SumOfSquares(-x, 1), rules=[right])
    wrong = rule("relu", SumOfSquares(Relu(a), 1), SumOfSquares(a, 1))
    assert eqsat.check(right, [SumOfSquares(-x, 1)]) and eqsat.check(wrong).counterexample


def test_a_malformed_operator_is_refused():
    def Relu(a):
        return a

    with pytest.raises(EqsatError, match="an operator cannot be named 'Relu'"):
        eqsat.operator()(Relu)


def test_a_counterexample_shows_its_constants():
    x = eqsat.tensor("x", [9, 1])
    found = Counterexample(x * np.float32([[-1.5], [2], [3], [4], [5], [6], [7], [8], [9]]), x, "it differs", {}, {})
    assert "<float32[9, 1]> = [[-1.5], [2.0], [3.0]," in repr(found)
