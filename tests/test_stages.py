"""The stages one at a time, the figures of rounds, and exports."""

import json
import re

import networkx
import pytest
from support import command, operators
from workbench_graphs import transposed_product

import eqsat
from eqsat import Budget, EqsatError, demo, tensor
from eqsat.ops import Relu


def test_lower_saturate_extract():
    egraph = eqsat.lower(transposed_product())
    assert repr(egraph) == "<e-graph of 6 nodes in 6 classes>" and egraph.extract().report.nodes_after == 4
    assert egraph.saturate("products").extract().report.nodes_after == 4
    result = egraph.saturate("layout").extract("optimal")
    assert result.report.verified and operators(result) == {"MatMul": 1}
    assert result.explain("y").steps[0].rule == "transpose-before-product"


def test_a_budget_stops_saturation():
    egraph = eqsat.lower(transposed_product()).saturate(budget=Budget(rounds=1))
    assert len(egraph.rounds) == 1 and egraph.extract().report.stop == "round limit"


def test_a_weight_that_would_overflow_is_not_folded():
    x, w = tensor("x", [2, 40]), [[3e37] * 40] * 40
    result = eqsat.lower(Relu(x @ w * 100)).saturate().extract(verify=False)
    assert all(value.summary.high < 1e38 for value in result.graph.constants.values())


def test_the_figures_of_rounds():
    bert = demo.tiny_bert(layers=1, width=16, heads=2)
    result = eqsat.optimize(bert, trace=True, verify=False)
    rounds, by_rule = result.egraph.rounds, result.egraph.rounds_by_rule
    assert rounds["round"] == list(range(1, result.report.rounds + 1))
    assert rounds["best_cost"] == sorted(rounds["best_cost"], reverse=True)
    assert rounds["best_cost"][-1] == pytest.approx(result.report.cost_after, rel=0.01)
    assert all(0 < row["classes"] <= row["enodes"] for row in rounds)
    assert sum(rounds["matches"]) == sum(by_rule["matches"]) and set(result.report.rules) <= set(by_rule["rule"])
    assert result.model == eqsat.optimize(bert, verify=False).model


def test_the_export_is_what_an_extractor_needs(tmp_path):
    egraph = eqsat.lower(transposed_product()).saturate()
    egraph.save(path := tmp_path / "egraph.json")
    command("extract", path, "-o", tmp_path / "choice.json")
    nodes, choices = (
        json.loads(path.read_text())["nodes"],
        json.loads((tmp_path / "choice.json").read_text())["choices"],
    )
    assert all(child in nodes for node in nodes.values() for child in node["children"])
    assert sorted(nodes[node]["op"] for node in choices.values()) == ["MatMul", "a", "b"]
    assert sum(nodes[node]["cost"] for node in choices.values()) == pytest.approx(egraph.extract().report.cost_after)


def test_networkx():
    result = eqsat.optimize(graph := transposed_product())
    before = graph.to_networkx()
    assert networkx.is_directed_acyclic_graph(before) and networkx.dag_longest_path_length(before) == 3
    assert sorted(result.graph.to_networkx().edges(data="index")) == [("a", "y", 0), ("b", "y", 1)]
    network = result.egraph.to_networkx()
    assert sorted(data["text"] for _, data in network.nodes(data=True) if data.get("chosen")) == ["a", "a @ b", "b"]
    assert networkx.is_bipartite(network)


def test_a_class_without_a_name_goes_by_its_number():
    result = eqsat.optimize((tensor("x", [3]) + 1) * 2 + 3)
    place = re.search(r"%\d+", result.egraph.draw(limit=99).svg)[0]
    assert place in result.egraph.draw(place).svg
    with pytest.raises(EqsatError, match="no value of the input"):
        result.explain(place)
