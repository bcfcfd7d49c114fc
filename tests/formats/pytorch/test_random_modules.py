"""Seeded random modules with views, in-place operators, draws and a dynamic size, against eager PyTorch.

A third of the results are for inference, a third give their inputs' gradients, and a third are trainable.
EQSAT_RANDOM_MODULES=1000:1500 runs those of other seeds.
"""

import copy
import os
import random

import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_same, dynamic, normal, optimized
from torch import nn

WIDTH = 4
# Each takes the module and two values of the shape [n, WIDTH, WIDTH], and gives a third.
VIEWS = [
    lambda net, a, b: a.transpose(1, 2),
    lambda net, a, b: a.unflatten(1, (2, 2)).flatten(1, 2),
    lambda net, a, b: a.permute(2, 0, 1).permute(1, 2, 0),
    lambda net, a, b: a[:, None][:, 0],
]
IN_PLACE = [
    lambda net, a, b: a.relu_(),
    lambda net, a, b: a.add_(b * 0.5),
    lambda net, a, b: a.mul_(-1),
    lambda net, a, b: (a[:, 1].zero_(), a)[1],
    lambda net, a, b: (a[..., :2].copy_(b[..., 2:] * 2), a)[1],
    lambda net, a, b: (a[1:].sub_(1), a)[1],
    lambda net, a, b: (net.total.add_(a.mean(0)), b + net.total)[1],
]
PURE = [
    lambda net, a, b: a + b,
    lambda net, a, b: a * 1 + 0,
    lambda net, a, b: a.clone(),
    lambda net, a, b: (a - b) * 0.5,
    lambda net, a, b: a.tanh() @ b,
    lambda net, a, b: net.linear(a),
    lambda net, a, b: a @ net.w + b @ net.w,
    lambda net, a, b: net.norm(net.conv(a)),
    lambda net, a, b: F.layer_norm(a + net.w, (WIDTH,)),
    lambda net, a, b: a.softmax(1),
    lambda net, a, b: F.scaled_dot_product_attention(a, b, a, is_causal=True),
    lambda net, a, b: F.scaled_dot_product_attention(a, b, b, net.w > 0.5),
    lambda net, a, b: a.transpose(1, 2).contiguous().view(-1, WIDTH).sin().view(a.shape),
    lambda net, a, b: torch.cat([a[:, :1], b[:, 1:]], 1),
    lambda net, a, b: torch.cat(a.chunk(2, 2)[::-1], 2),
    lambda net, a, b: a[-1] + b,
    lambda net, a, b: a[:, :1].expand_as(b) * b,
    lambda net, a, b: a + torch.zeros_like(b) * torch.arange(a.shape[0])[:, None, None],
    lambda net, a, b: a.sum(0, keepdim=True) / a.shape[0] - b,
    lambda net, a, b: a[:, [3, 0, 0, 1]],
    lambda net, a, b: a.cumsum(0),
    lambda net, a, b: a + torch.rand(WIDTH),
]
# Spellings that have one value, and at zero or at a tie different gradients.
KINKS = [
    lambda net, a, b: torch.maximum(a, torch.zeros(())),
    lambda net, a, b: torch.minimum(a, b),
    lambda net, a, b: torch.where(a >= 0, a, a * 0.1),
    lambda net, a, b: torch.where(a < 0, -a, a),
    lambda net, a, b: torch.where(a > b, a, b),
    lambda net, a, b: a.clamp(min=0).clamp(max=1),
    lambda net, a, b: a.relu() - (-a).relu(),
    lambda net, a, b: a.abs() * a.abs(),
    lambda net, a, b: a.relu().amax(2, keepdim=True) + b,
    lambda net, a, b: F.max_pool1d(a.relu(), 3, 1, 1),
    lambda net, a, b: a.abs()[:, [1, 1, 1, 1]].add(0.5).log(),
]
STOPS = [
    lambda net, a, b: a + (b - a).detach(),
    lambda net, a, b: a * a.detach(),
]


def random_module(seed):
    rng = random.Random(seed)
    writes = rng.random() < 0.5  # a stop of the gradient is refused beside an in-place operator
    kinds = rng.choices(
        [VIEWS, IN_PLACE if writes else STOPS, PURE, KINKS], [2, 1 + writes, 5, 3], k=rng.randint(4, 10)
    )
    steps = [(rng.choice(kind), -rng.randint(1, 2), rng.randrange(2 + i)) for i, kind in enumerate(kinds)]
    other = rng.randrange(2, 2 + len(steps))

    def function(net, *values):
        for step, a, b in steps:
            values += (step(net, values[a], values[b]),)
        return values[-1] + values[-2], values[other] * 2

    torch.manual_seed(seed)
    layers = {"linear": nn.Linear(WIDTH, WIDTH), "conv": nn.Conv1d(WIDTH, WIDTH, 3, padding=1)}
    total = nn.Buffer(torch.zeros(WIDTH, WIDTH))
    return Net(function, w=normal(WIDTH, WIDTH, seed=seed), norm=nn.BatchNorm1d(WIDTH), total=total, **layers)


def inputs(n):
    """With exact zeros: single ones, and a whole item as in padding."""
    pair = normal(n, WIDTH, WIDTH), normal(n, WIDTH, WIDTH, seed=100)
    return [x * (x.flip(2) < 0.5) * (torch.arange(n) != 1)[:, None, None] + 0.0 for x in pair]


def gradients(module, args, parameters):
    """The module gets copies, which it may change."""
    torch.manual_seed(1)
    leaves = [x.clone().requires_grad_() for x in args]
    loss = sum((y * normal(*y.shape, seed=7)).sum() for y in module(*(x.clone() for x in leaves)))
    wanted = [*leaves, *parameters]
    return torch.autograd.grad(loss + 0 * leaves[0].sum(), wanted, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("EQSAT_RANDOM_MODULES", "12").split(":"))))
def test_it_does_what_the_module_does(seed):
    net, is_differentiated, trainable = random_module(seed), seed % 3 > 0, seed % 3 > 1
    if trainable:
        nn.init.zeros_(net.linear.bias), nn.init.zeros_(net.conv.bias)
    example = [x.requires_grad_(is_differentiated).clone() for x in inputs(5)]
    result = optimized(net, *example, dynamic_shapes=dynamic([0], [0]), trainable=trainable, verify=False)
    exec(result.source, pasted := {})
    twins = copy.deepcopy(net), copy.deepcopy(result.model)
    assert_same(twins[0], lambda *args: pasted["forward"](twins[1], *args), *inputs(4))
    for n in (5, 3, 8):
        assert_same(net, result.model, *inputs(n))
    if is_differentiated:
        parameters = [*net.parameters()] if trainable else []
        try:
            wanted = gradients(net, inputs(6), parameters)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
        else:
            scale = max(float(x.abs().max()) for x in wanted)
            got = gradients(result.model, inputs(6), parameters)
            torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4 * max(scale, 1))
