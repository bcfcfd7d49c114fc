"""The greedy baseline: correct, as strong as a pass pipeline, and never better than saturation."""

import pytest
from support import operators
from workbench_graphs import built, case, case_names, conv_and_batch_norm, transposed_product

import eqsat
from eqsat import EqsatError, demo, tensor
from eqsat.ops import Abs, Relu, Sigmoid, Tanh, Transpose
from eqsat.rules import rule, variables

GRAPHS = built()
x = tensor("x", [2, 3])
a, b = variables("a b")


def greedy(model, **options):
    return eqsat.optimize(model, strategy="greedy", **options)


@pytest.mark.parametrize("name", GRAPHS)
def test_it_is_right_and_lies_between_the_input_and_saturation(name):
    best = eqsat.optimize(GRAPHS[name], verify=False).report
    report = greedy(GRAPHS[name], order=1).report
    assert report.verified and report.stop == "fixpoint"
    assert best.cost_after - 1e-6 <= report.cost_after <= report.cost_before + 1e-6


@pytest.mark.parametrize("name", case_names("win_*"))
def test_saturation_loses_no_shared_case(name):
    proto, _ = case(name)
    report = greedy(proto).report
    assert report.verified and eqsat.optimize(proto, verify=False).report.cost_after <= report.cost_after + 1e-6


def test_it_solves_the_founding_example():
    assert operators(greedy(demo.default_mask())) == {"Identity": 1}


@pytest.mark.parametrize("channels", [4, 512])
def test_it_folds_batch_normalization_although_the_first_step_costs(channels):
    assert operators(greedy(conv_and_batch_norm(channels))) == {"Conv": 1}


def test_it_takes_level_steps():
    result = greedy(Transpose(Tanh(Sigmoid(Transpose(x, (1, 0)))), (1, 0)))
    assert operators(result) == {"Tanh": 1, "Sigmoid": 1}


def test_level_rules_that_undo_each_other_come_to_an_end():
    rules = [rule("there", Relu(Abs(a)), Abs(Relu(Abs(a)))), rule("swap", a + b, b + a)]
    rules += [rule("left", Abs(-a), Abs(Abs(a))), rule("right", Abs(Abs(a)), Abs(-a))]
    report = greedy(Relu(Abs(-x)) + x, rules=rules).report
    assert (report.stop, report.nodes_after) == ("fixpoint", 4)


def test_every_order_stops_where_a_step_costs():
    assert {greedy(transposed_product(), order=seed, verify=False).report.nodes_after for seed in range(4)} == {4}
    assert eqsat.optimize(transposed_product()).report.nodes_after == 1


def test_the_order_decides():
    rules = [rule("small", Abs(Relu(a)), Relu(a)), rule("large", Abs(Relu(Abs(Sigmoid(a)))), Sigmoid(a))]

    def nodes(order):
        return greedy(Abs(Relu(Abs(Sigmoid(x)))), rules=rules, order=order).report.nodes_after

    assert (nodes(None), nodes(["large"])) == (3, 1)
    assert {nodes(seed) for seed in range(6)} == {1, 3}
    with pytest.raises(EqsatError, match="no rule or family is named 'lrge'; the nearest: large"):
        nodes(["lrge"])


def test_a_seed_gives_the_same_bytes():
    first, second = (greedy(GRAPHS["two layers"], order=3, verify=False).model for _ in range(2))
    assert first.SerializeToString() == second.SerializeToString()
