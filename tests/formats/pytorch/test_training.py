"""A result that is differentiated is priced by the whole step."""

import pytest
import torch
from modules import Net, assert_close, normal, optimized
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode


def flops_of_a_step(module, x):
    with FlopCounterMode(display=False) as counter:
        module(x).square().mean().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize("is_frozen", [True, False])
def test_an_adapter_is_merged_only_into_a_layer_that_is_trained_too(is_frozen):
    """Merged, it needs the gradient of the whole weight."""
    parts = {"a": nn.Linear(256, 8, False), "b": nn.Linear(8, 256, False)}
    base = nn.Linear(256, 256).requires_grad_(not is_frozen)
    net, x = Net(lambda net, x: (net.base(x) + net.b(net.a(x))).tanh(), base=base, **parts), normal(2048, 256)
    before, after = (flops_of_a_step(each, x) for each in (net, optimized(net, x, trainable=True, verify=False).model))
    assert after == before if is_frozen else after < before


def test_a_joint_graph_of_both_passes():
    def step(w, x):
        return torch.func.grad(lambda w: (x @ w)[-1].square().sum())(w)

    args = normal(64, 64), normal(200, 64)
    result = optimized(make_fx(step)(*args), *args)
    assert result.report.verified and result.report.cost_after < result.report.cost_before
    assert_close(result.model(*args), step(*args))
