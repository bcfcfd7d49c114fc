"""The stages one at a time, the figures of rounds, and exports."""

import json
import re

import networkx
import pytest
from support import command, operators
from workbench_graphs import transposed_product

import eqsat
from eqsat import Budget, EqsatError, demo, tensor
from eqsat.ops import Abs, Exp, Relu, Softmax, Transpose
from eqsat.rules import variables


def test_lower_saturate_extract():
    egraph = eqsat.lower(transposed_product())
    assert repr(egraph) == "<e-graph of 6 nodes in 6 classes>" and egraph.extract().report.nodes_after == 4
    assert egraph.saturate("products").extract().report.nodes_after == 4
    result = egraph.saturate("layout").extract("optimal")
    assert result.report.verified and operators(result) == {"MatMul": 1}
    assert result.explain("y").steps[0].rule == "transpose-before-product"


def test_a_budget_stops_saturation():
    egraph = eqsat.lower(transposed_product()).saturate(budget=Budget(rounds=1))
    assert egraph.rounds["round"] == [0, 1] and egraph.extract().report.stop == "round limit"


def test_a_weight_that_would_overflow_is_not_folded():
    x, w = tensor("x", [2, 40]), [[3e37] * 40] * 40
    result = eqsat.lower(Relu(x @ w * 100)).saturate().extract(verify=False)
    assert all(value.summary.high < 1e38 for value in result.graph.constants.values())


def test_the_figures_of_rounds():
    bert = demo.tiny_bert(layers=1, width=16, heads=2)
    result = eqsat.optimize(bert, trace=True, verify=False)
    rounds, by_rule = result.egraph.rounds, result.egraph.rounds_by_rule
    assert rounds["round"] == list(range(result.report.rounds + 1))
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


def test_the_export_keeps_attributes_and_every_enode(tmp_path):
    result = eqsat.optimize(transposed_product())
    result.egraph.save(path := tmp_path / "egraph.json")
    nodes = json.loads(path.read_text())["nodes"].values()
    assert {str(node["attrs"]) for node in nodes if node["operator"] == "Transpose"} == {"{'perm': [0, 2, 1]}"}
    enodes, classes = ({node[key] for node in nodes} for key in ("enode", "eclass"))
    assert repr(result.egraph) == f"<e-graph of {len(enodes)} nodes in {len(classes)} classes>"


def test_the_report_the_rounds_and_the_export_agree_on_the_size(tmp_path):
    result = eqsat.optimize(demo.tiny_bert(layers=1, width=16, heads=2), verify=False)
    result.egraph.save(path := tmp_path / "egraph.json")
    exported = {node["enode"] for node in json.loads(path.read_text())["nodes"].values()}
    assert result.report.enodes == result.egraph.rounds["enodes"][-1] == len(exported)


def test_a_pattern_finds_forms_that_the_input_lacks():
    x, y, p = variables("x y p")
    egraph = eqsat.lower(transposed_product())
    assert "y" not in egraph.search(x @ y)["root"] and set(egraph.search(Transpose(x, p))["p"]) == {(0, 2, 1)}
    assert {"root": "y", "x": "a", "y": "b"} in egraph.saturate().search(x @ y).rows


def test_an_asserted_equality_spreads_to_its_users():
    x = tensor("x", [3])
    egraph = eqsat.lower(Softmax(Abs(Exp(x))) + Softmax(Exp(x)))
    assert not egraph.equal(Softmax(Abs(Exp(x))), Softmax(Exp(x)))
    result = egraph.union(Abs(Exp(x)), "exp").extract()
    assert egraph.equal(Softmax(Abs(Exp(x))), Softmax(Exp(x)))
    assert operators(result) == {"Add": 1, "Exp": 1, "Softmax": 1} and result.report.verified
    assert {step.rule for step in result.explain().steps} == {"asserted"}
    with pytest.raises(EqsatError, match="cannot equal"):
        egraph.union("x", x[:2])
    with pytest.raises(eqsat.VerificationError):
        egraph.union("exp", "x").extract()


def test_the_egglog_program_runs_on_its_own(tmp_path):
    from egglog.bindings import EGraph

    x, z = tensor('x") (panic "', [2, 3]), tensor("z", [2, 3])
    egraph = eqsat.lower(Softmax(Abs(-x) + -(-(z * 2.5))))  # noqa: B002
    egraph.save(path := tmp_path / "graph.egg")
    text, engine = path.read_text(), EGraph()
    best = str(engine.run_program(*engine.parse_program(text))[-1])
    assert "Softmax" in best and "Abs" in best and "2.5" in best and "Neg" not in best
    assert "(rewrite (Neg (Neg ?x)) ?x)  ; neg-neg" in text and ";   merge-casts: it has a guard" in text


def test_networkx():
    result = eqsat.optimize(graph := transposed_product())
    before = graph.to_networkx()
    assert networkx.is_directed_acyclic_graph(before) and networkx.dag_longest_path_length(before) == 3
    assert sorted(result.graph.to_networkx().edges(data="index")) == [("a", "y", 0), ("b", "y", 1)]
    network = result.egraph.to_networkx()
    assert sorted(data["text"] for _, data in network.nodes(data=True) if data.get("chosen")) == ["a", "a @ b", "b"]
    assert networkx.is_bipartite(network)


def test_a_class_without_a_name_goes_by_its_number():
    result = eqsat.optimize((tensor("x", [3]) @ tensor("w", [3, 3]) + 1) * 2 + 3)
    place = re.search(r"%\d+", result.egraph.draw(limit=99).svg)[0]
    assert place in result.egraph.draw(place).svg
    with pytest.raises(EqsatError, match="no value of the input"):
        result.explain(place)
