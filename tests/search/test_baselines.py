"""What the baselines find beyond single steps that pay."""

import numpy as np
import pytest
from support import normal
from workbench_graphs import built

import eqsat
from eqsat import tensor
from eqsat.ops import Conv, Relu, Transpose

GRAPHS = built()


def ratio(graph, strategy, **options):
    report = eqsat.optimize(graph, strategy=strategy, **options).report
    assert report.verified
    return report.cost_after / report.cost_before


@pytest.mark.parametrize("last", [-1, slice(-1, None)])
def test_greedy_passes_push_a_selection_up_a_residual_stream(last):
    x = tensor("x", [1, 128, 64])
    stream = x + Relu(x @ normal(64, 512)) @ normal(512, 64)
    graph = (stream @ normal(64, 1024))[:, last]
    assert ratio(graph, "greedy") == pytest.approx(ratio(graph, "saturation"), rel=0.3)
    assert ratio(graph, "greedy") < 0.2


def test_backtracking_climbs_where_greedy_passes_stop():
    a, b, swap = tensor("a", ["n", 2, 3]), tensor("b", ["n", 3, 4]), (0, 2, 1)
    product = Transpose(Transpose(b, swap) @ Transpose(a, swap), swap)
    big = eqsat.graph_of([product, Relu(tensor("z", [4096, 256]))])  # so that a step is within 5%
    nodes = [eqsat.optimize(big, strategy=name).report.nodes_after for name in ("greedy", "backtracking")]
    assert nodes == [5, 2]
    stopped = eqsat.optimize(big, strategy="backtracking", budget=eqsat.Budget(graphs=0)).report
    assert (stopped.nodes_after, stopped.stop) == (5, "work limit")


@pytest.mark.parametrize("name", GRAPHS)
def test_backtracking_is_no_worse_than_greedy_passes(name):
    assert ratio(GRAPHS[name], "backtracking") <= ratio(GRAPHS[name], "greedy") + 1e-9


def test_an_identity_that_a_rule_brings_is_no_shared_weight():
    x = tensor("x", [1, 64, 16, 16])
    for seed in range(2):
        scale = np.abs(normal(64, 1, 1, seed=seed))
        x = Relu(Conv(x, normal(64, 64, 3, 3, seed=seed), pads=1) + x * scale)
    assert eqsat.optimize(x).report.operators_after == {"Conv": 2, "Relu": 2}
