"""Numbers beside tensors, folded sums, and models in 16-bit floats."""

import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_close, normal, operators, optimized
from torch import nn

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
SCALED = {
    "product": lambda x: x * 0.1,
    "quotient": lambda x: x / 0.3,
    "sum": lambda x: x + 0.3,
    "nearly one": lambda x: x * 1.0004,
    "number first": lambda x: torch.mul(0.1, x),
    "product of tensors": lambda x: x * (torch.tensor(0.3, dtype=x.dtype) * torch.tensor(0.7, dtype=x.dtype)),
    "single precision": lambda x: x * torch.tensor(0.1),
}


def function_of(function, **buffers):
    net = Net(function)
    for name, buffer in buffers.items():
        net.register_buffer(name, buffer)
    return net


@HALVES
@pytest.mark.parametrize("form", SCALED)
def test_a_number_beside_16_bit_floats_keeps_its_precision(form, dtype):
    net, x = Net(lambda _, x: SCALED[form](x).sin()[:1]), (normal(400, 64) * 1000).to(dtype)
    assert torch.equal(optimized(net, x, exact=True).model(x), net(x))


@pytest.mark.parametrize("compare", [torch.lt, torch.le, torch.eq, torch.gt])
@pytest.mark.parametrize("limit", [1.7e9, 2.0**24, 1_700_000_000])
def test_integers_are_compared_with_a_float_in_float32(compare, limit):
    net, times = Net(lambda _, t: ~compare(t, limit)[1:]), torch.arange(-70, 70) + int(limit)
    assert torch.equal(optimized(net, torch.arange(140)).model(times), net(times))


@pytest.mark.parametrize("exponent", [-1, -2, 2])
def test_an_integer_exponent_may_be_negative(exponent):
    net, x = function_of(lambda net, x: (x**net.n)[:3], n=torch.tensor(exponent)), torch.tensor([1, 2, -1] * 9000)
    assert torch.equal(optimized(net, x).model(x), net(x))


@pytest.mark.parametrize("total", [torch.sum, torch.mean, lambda x, axis: x.cumsum(axis)[-1]])
def test_a_long_sum_of_constants_does_not_drift(total):
    net, x = function_of(lambda net, x: x * total(net.rows, 0), rows=torch.full((100_000, 4), 0.1)), normal(4)
    assert_close(optimized(net, x).model(x), net(x), 1e-5)


def test_products_regroup_in_bfloat16():
    net = Net(lambda _, a, b, v: a @ b @ v)
    inputs = [x.bfloat16() for x in (normal(128, 128), normal(128, 128, seed=1), normal(128, 2))]
    result = optimized(net, *inputs)
    assert result.report.verified and "associate-right" in result.report.rules
    assert_close(result.model(*inputs), net(*inputs), 2e-2)


def test_products_of_inputs_keep_their_order_in_float16():
    net, a, b = (
        Net(lambda _, a, b, v: a @ b @ v),
        torch.full((128, 128), 1e-4).half(),
        torch.full((128, 128), 99).half(),
    )
    assert optimized(net, a, b, b[:, :2].clone()).model(a, b, b[:, :2]).isfinite().all()


@HALVES
def test_layers_merge(dtype):
    torch.manual_seed(0)
    layers = (nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 512), nn.Linear(512, 8))
    net, x = nn.Sequential(*layers), normal(16, 3, 8, 8)
    net(x)
    net, x = net.eval().to(dtype), x.to(dtype)
    result = optimized(net, x)
    assert result.report.verified
    assert "batch_norm" not in operators(result.model)
    assert sum(name in ("linear", "addmm") for name in operators(result.model)) == 1
    assert_close(result.model(x), net(x), 4 * torch.finfo(dtype).eps)


def test_weights_whose_product_overflows_float16_stay_apart():
    net = Net(lambda net, x: x @ net.a @ net.b, a=torch.full((64, 256), 30.0), b=torch.full((256, 8), 30.0)).half()
    x = (normal(32, 64) / 1000).half()
    assert_close(optimized(net, x).model(x), net(x), 4e-3)


@HALVES
def test_a_chain_of_constants_is_rounded_once(dtype):
    w, a, b = (normal(64, 64, seed=seed).to(dtype) for seed in range(3))
    net, x = Net(lambda net, x: x @ (net.w * net.a + net.b), w=w, a=a, b=b), torch.eye(64, dtype=dtype)
    assert torch.equal(optimized(net, x).model(x), (w.float() * a.float() + b.float()).to(dtype))


def test_a_scale_within_a_kernel_keeps_float16_from_overflowing():
    def function(_, q, k):
        scores = torch.baddbmm(q[..., :1], q, k.mT, beta=0, alpha=1 / 64)
        return scores[:, :1], F.scaled_dot_product_attention(q, k, k)[:, :1]

    net, q = Net(function), torch.full((2, 64, 64), 40.0).half()
    assert_close(optimized(net, q / 40, q / 40).model(q, q.clone()), net(q, q), 2e-3)


def test_a_cast_between_the_two_16_bit_types_stays():
    net, x = Net(lambda _, x: x.bfloat16().half()), normal(64).half()
    assert torch.equal(optimized(net, x).model(x), net(x))
