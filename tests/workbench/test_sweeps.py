"""Sweeps, on processes, threads and a Dask cluster."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import loky
import numpy as np
import pytest
from workbench_graphs import transposed_product

import eqsat
from eqsat import LIBRARY, Budget, EqsatError, demo, tensor
from eqsat.ops import Abs, Relu, Sin
from eqsat.rules import FINITE, rule, variables

x = tensor("x", [2, 3])
(a,) = variables("a")


@pytest.fixture(scope="module")
def thread():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def own_sweep(executor):
    """With an operator, a rule and a cost function that no other process could import."""

    @eqsat.operator(cost=0)
    def Ripple(a):
        return np.sin(a) * a

    ripple = rule("ripple", Sin(a) * a, Ripple(a), when=lambda a: a.rank == 2)
    over = {"rules": {"library": LIBRARY, "more": LIBRARY + ripple}}
    return eqsat.sweep({"spelled": Sin(x) * x, "given": Ripple(x) * 1}, over, executor=executor, cost=lambda node: 10)


def assert_own(table):
    assert list(zip(table["model"], table["rules"], table["cost_after"], table["status"])) == [
        ("spelled", "library", 20, "verified"),
        ("spelled", "more", 10, "verified"),
        ("given", "library", 10, "verified"),
        ("given", "more", 10, "verified"),
    ]


def test_on_processes_by_default():
    assert_own(own_sweep(None))


def test_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(processes=True, **options) as cluster, distributed.Client(cluster) as client:
        assert_own(own_sweep(client.get_executor()))
        assert all(client.run(lambda: "eqsat.api.optimizer" in __import__("sys").modules).values())


def test_grids_multiply_and_follow_each_other(thread, tmp_path):
    transposed_product().save(path := tmp_path / "product.onnx")
    grids = [{"budget": {0: Budget(rounds=0), 9: Budget(rounds=9)}, "extractor": ["greedy", "optimal"]}]
    table = eqsat.sweep(path, [*grids, {"strategy": ["greedy"], "order": range(2)}], executor=thread)
    assert table.columns[:5] == ["model", "budget", "extractor", "strategy", "order"]
    assert table["model"] == ["product"] * 6 and table["order"] == [None] * 4 + [0, 1]
    assert table["nodes_after"] == [4, 4, 1, 1, 4, 4]


def test_a_run_that_fails_is_a_row(thread):
    rules = {"wrong": [rule("no-relu", Relu(a), a)], "raises": [rule("r", Relu(a), lambda a: 1 / 0)], "none": []}
    table = eqsat.sweep(Relu(x) + x, {"rules": rules}, executor=thread)
    assert table["status"] == ["wrong", "failed", "verified"]
    assert "no-relu" in table["detail"][0] and "ZeroDivisionError" in table["detail"][1]


def test_a_worker_that_dies_is_a_row():
    with loky.ProcessPoolExecutor(1) as pool:
        table = eqsat.sweep(Abs(x), {"cost": {"fine": "nodes", "fatal": lambda node: os._exit(3)}}, executor=pool)
    assert table["status"] == ["verified", "failed"]


def test_a_sweep_runs_in_a_daemonic_process(monkeypatch):
    """Such a process, as the worker of a multiprocessing pool is, may have no children."""
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert eqsat.sweep(demo.default_mask(), verify=False)["nodes_after"] == [1]


def test_leaving_one_out(thread):
    table = eqsat.leave_one_out(transposed_product(), executor=thread, verify=False)
    increase = dict(zip(table["without"], table["increase"]))
    assert list(increase) == ["nothing", *LIBRARY.families]
    assert {family for family, more in increase.items() if more > 0} == {"layout", "products"}
    table = eqsat.leave_one_out([x - x + Relu(x), demo.default_mask()], [FINITE], executor=thread)
    assert (table["without"], table["nodes_after"]) == (["nothing", "finite"] * 2, [1, 3, 1, 1])


def test_mistakes_are_errors_before_any_work(tmp_path):
    for call, message in [
        (lambda: eqsat.sweep(x, {"extracter": ["greedy"]}), "no option is named 'extracter'; the nearest: extractor"),
        (lambda: eqsat.sweep(x, {"extractor": "greedy"}), "takes a list of values"),
        (lambda: eqsat.sweep([]), "no model was given"),
        (lambda: eqsat.sweep(tmp_path / "absent.onnx"), r"absent\.onnx: cannot be read"),
        (lambda: eqsat.leave_one_out(x, ["layuot"]), "the nearest: layout"),
    ]:
        with pytest.raises(EqsatError, match=message):
            call()


def test_latency_is_measured_against_the_input(monkeypatch):
    monkeypatch.setattr("eqsat.api.timing.SECONDS", 0)
    with ThreadPoolExecutor(1) as executor:
        table = eqsat.leave_one_out(Relu(x) * 1, ["constants"], latency=True, executor=executor)
    assert table["status"] == ["verified"] * 2 and all(row["latency"] > 0 < row["latency_ms"] for row in table)
