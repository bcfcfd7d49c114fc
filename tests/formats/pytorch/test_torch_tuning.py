"""Timing PyTorch's results. No test depends on which is faster."""

import pytest
import torch
from modules import normal
from torch import nn
from torch.nn.utils import prune

import eqsat

X = normal(4, 8)


def pruned():
    net = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 8)).eval()
    prune.ln_structured(net[0], "weight", 0.5, 2, 0)
    return net


@pytest.mark.parametrize("is_program", [False, True])
def test_a_module_or_a_program_is_timed(is_program):
    net = pruned()
    model, options = (torch.export.export(net, (X,)), {}) if is_program else (net, {"example_inputs": (X,)})
    result = eqsat.optimize(model, tune=True, **options)
    assert result.report.timings["input"]["latency"] == 1 and "on the example" in result.report.remarks[-1]
    with torch.no_grad():
        torch.testing.assert_close((result.model.module() if is_program else result.model)(X), net(X))
    assert all(row["latency"] > 0 for row in eqsat.compare(model, ["saturation"], latency=True, **options))


def test_timing_leaves_the_generator_alone():
    before = torch.get_rng_state()
    eqsat.optimize(lambda x: x + torch.rand(8) * 1, example_inputs=(X,), tune=True)
    assert torch.equal(torch.get_rng_state(), before)
