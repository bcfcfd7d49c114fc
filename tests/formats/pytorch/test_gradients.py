"""A result has the original's gradient or refuses to give one, and the check compares the two."""

import copy

import pytest
import torch
from modules import Net, assert_close, normal, optimized
from torch import nn
from torch.export import export

import eqsat
from eqsat.ops import Max, Relu
from eqsat.rules import rule, variable


def straight_through():
    return Net(lambda net, x: (x + (x.round() - x).detach()) @ net.w @ net.w + x, w=normal(16, 16))


def test_an_example_that_requires_a_gradient_gets_the_originals():
    net, x = straight_through(), normal(40, 16).requires_grad_()
    result = optimized(net, x)
    assert result.report.verified and "in the gradients" in result.report.verification.detail
    assert_close(*(torch.autograd.grad(module(x).sum(), x) for module in (result.model, net)))
    assert not any(parameter.requires_grad for parameter in result.model.parameters())


def test_a_module_for_inference_runs_and_refuses_a_gradient():
    net, x = straight_through(), normal(40, 16).requires_grad_()
    fast = optimized(net, x.detach()).model
    assert_close(fast(x), net(x))
    with pytest.raises(eqsat.EqsatError, match="is for inference"):
        (fast(x).relu_() + x).sum().backward()
    with pytest.raises(eqsat.EqsatError, match="is for inference"), torch.autograd.forward_ad.dual_level():
        fast(x.detach())


def test_a_program_for_inference_refuses_a_gradient_after_it_is_loaded_too(tmp_path):
    net, x = straight_through(), normal(40, 16).requires_grad_()
    eqsat.optimize(export(net, (x.detach(),))).save(tmp_path / "fast.pt2")
    fast = torch.export.load(tmp_path / "fast.pt2").module()
    with pytest.raises(RuntimeError, match="is for inference"):
        fast(x)
    with torch.no_grad():
        assert_close(fast(x), net(x))


def test_where_the_gradient_cannot_be_kept_the_result_is_for_inference():
    net, x = Net(lambda _, x: x.detach().sin().relu_() + x), normal(4).requires_grad_()
    with pytest.raises(eqsat.EqsatError, match="is for inference"):
        optimized(net, x).model(x).sum().backward()


def test_an_input_that_is_changed_in_place_keeps_its_gradient():
    net, x = Net(lambda _, x: x.mul_(2).sin()), normal(4).requires_grad_()
    result = optimized(net, x.clone())
    assert result.report.verified
    assert_close(*(torch.autograd.grad(module(x.clone()).sum(), x) for module in (result.model, net)))


def test_frozen_parameters_cannot_be_trained():
    fast = copy.deepcopy(optimized(nn.Linear(4, 4), normal(3, 4)).model).requires_grad_()
    with pytest.raises(eqsat.EqsatError, match="is for inference"):
        fast(normal(3, 4)).sum().backward()


def test_the_check_finds_a_rule_that_changes_a_gradient_only_at_zero():
    x = variable("x")
    careless = rule("careless", Max(x, x - x), Relu(x))
    net = Net(lambda _, x: torch.maximum(x, x - x))
    assert optimized(net, normal(5, 4), rules=[careless]).report.rules == {"careless": 1}
    with pytest.raises(eqsat.VerificationError, match="the gradient of 'args_0' differs"):
        optimized(net, normal(5, 4), rules=[careless], trainable=True)


def test_the_check_finds_a_gradient_that_export_has_lost():
    def function(net, x):
        hidden = x * net.w
        if hidden.grad_fn:
            hidden.grad_fn.register_prehook(lambda gradients: (-gradients[0],))
        return hidden.tanh()

    with pytest.raises(eqsat.VerificationError, match="the gradient of"):
        optimized(Net(function, w=normal(4)), normal(3, 4), trainable=True)


def test_a_gradient_that_is_zero_but_for_rounding_passes_and_the_original_gets_none():
    net = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 8), nn.Linear(8, 2))
    before = copy.deepcopy(net.state_dict())
    assert optimized(net, normal(300, 8), trainable=True).report.verified
    assert all(parameter.grad is None for parameter in net.parameters())
    assert_close(dict(net.state_dict()), dict(before), 0)


def test_a_function_trains_the_tensors_and_modules_that_it_refers_to():
    layer, w, scale = nn.Linear(4, 4), nn.Parameter(normal(4, 4)), normal(4).requires_grad_()

    def function(x):
        return layer(x @ w) * scale * 1

    fast, wanted = eqsat.optimize(function, example_inputs=normal(3, 4), trainable=True).model, [w, scale, layer.bias]
    assert_close(*(torch.autograd.grad(each(normal(3, 4)).sum(), wanted) for each in (fast, function)))
