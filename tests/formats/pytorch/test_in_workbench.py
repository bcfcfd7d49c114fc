"""The workbench on functions, modules and programs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from modules import Net, dynamic, normal
from torch import nn

import eqsat
from eqsat.formats.torch import from_torch


def test_compare():
    net = nn.Sequential(nn.Linear(30, 30), nn.Dropout(), nn.Linear(30, 30)).eval()
    table = eqsat.compare(net, ["saturation"], example_inputs=(normal(2, 30),), latency=True)
    assert table["tool"] == ["input", "saturation"]
    assert table["nodes"] == [3, 1] and table["bytes"] == [7440, 3720]
    assert table["status"][1] == "verified" and table["latency"][0] == 1 and table["latency_ms"][1] > 0


def test_equivalent():
    w, options = normal(4, 4), {"example_inputs": (normal(3, 4), normal(3, 4)), "dynamic_shapes": dynamic([0], [0])}
    apart = Net(lambda net, x, y: (x @ net.w + y @ net.w).cummax(0)[0], w=w)
    together = Net(lambda net, x, y: ((x + y) @ net.w).cummax(0)[0], w=w)
    assert eqsat.equivalent(apart, together, **options)
    assert eqsat.equivalent(apart, Net(lambda net, x, y: (x - y) @ net.w, w=w), **options).status == "different"
    program = torch.export.export(apart, options["example_inputs"])
    assert eqsat.equivalent(program, eqsat.optimize(program).model)


def chain(a, b, v):
    return a @ b @ v


def test_compare_takes_a_function_and_any_callable_as_a_tool():
    tools = {"eqsat": "eqsat", "compiled": lambda f: torch.compile(f, backend="eager")}
    tools |= {"negated": lambda f: lambda *args: -f(*args), "broken": lambda f: 1 / 0}
    table = eqsat.compare(chain, tools, example_inputs=(normal(9, 9), normal(9, 9), normal(9)))
    assert table["status"] == ["", "verified", "verified", "wrong", "crashed"] and table["model"][0] == "chain"


@pytest.mark.parametrize("kind", ["function", "module", "program", "graph"])
def test_sweeps(kind):
    net, x = nn.Sequential(nn.Linear(16, 64), nn.Linear(64, 16)).eval(), (normal(8, 16),)
    example = {"example_inputs": x, "dynamic_shapes": ({0: torch.export.Dim("n")},)}
    model, options = {
        "function": lambda: (lambda x: net(x), example),
        "module": lambda: (net, example),
        "program": lambda: (torch.export.export(net, x), {}),
        "graph": lambda: (from_torch(net, x), {}),
    }[kind]()
    table = eqsat.leave_one_out(model, ["products"], executor=ThreadPoolExecutor(2), **options)
    assert table["status"] == ["verified"] * 2, table["detail"]
    assert table["nodes_after"][0] == 1
