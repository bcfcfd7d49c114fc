"""`result.source`, and `result.model` as an ordinary module."""

import copy
import io
from collections import namedtuple
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_close, assert_same, dynamic, normal, optimized
from torch import nn
from torch.export import Dim

import eqsat

Pair = namedtuple("Pair", "first second")


def pasted(result):
    exec(result.source, names := {})
    return names["forward"]


def as_written(function, *args, **options):
    return optimized(function, *args, rules=[], **options)


def test_a_function_comes_out_under_its_own_names():
    args = normal(64), normal(64, 64), normal(64, 2)
    result = optimized(lambda d, a, x: d.reshape(-1, 1) * (a @ a @ x), *args)
    assert result.source == "def forward(d, a, x):\n    return d[:, None] * (a @ (a @ x))\n"
    assert torch.equal(pasted(result)(*args), result.model(*args[:2], x=args[2]))


def test_a_modules_source_can_take_the_place_of_its_forward():
    net, x = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Sequential(nn.LayerNorm(8))), normal(3, 4)
    result = optimized(net, x, trainable=True, verify=False)
    assert "F.linear(input, self[0].weight, self[0].bias)" in result.source
    assert_same(net, partial(pasted(result), net), x)


def test_a_program_has_a_source_too():
    result = eqsat.optimize(torch.export.export(Net(lambda _, x, *, y: x * 1 - y), (normal(3),), {"y": normal(3)}))
    assert result.source == "def forward(self, args_0, *, y):\n    return args_0 - y\n"


def many(x, y):
    n, picks = x.shape[0], torch.tensor([2, 0])
    first, _, last = x.split(2, 2)
    return [
        *(-(x + y), (-x) ** 2, (-2) ** x.round(), 2 - x, torch.div(2, x), x - (y - x), x / (y * x), (x > 0) == (y > 0)),
        *(~(x > 0) & (y < 1), x.masked_fill(x > 0, -torch.inf), torch.add(x, y, alpha=2), x * 1j, x ** y.abs() ** 2),
        *(x[1:, ::2], x[..., :-1], x[n - 1], x[:, picks], x[:, picks[0]], x[..., None], x[None, :, None], first * last),
        *(x.mT, x[0].T, x.transpose(0, 1), x.permute(2, 0, 1), x.unflatten(2, (2, 3)), x[0, 0, :1].reshape(())),
        *(x.sum(1, keepdim=True), x.mean((0, 2)), x.max(1)[1], x.sort(descending=True)[0], x.std(1, correction=0)),
        *(F.silu(x), F.elu(x, 2.0), F.pad(x, (1, 2)), F.pad(x, (1, 0), value=2), F.pad(x, (1, 1), "reflect")),
        *(F.layer_norm(x, (6,), y), F.group_norm(x, 2), F.max_pool1d(x, 2), F.interpolate(x, scale_factor=2)),
        *(torch.linalg.solve(x[0, :, :4], y[:4]), torch.fft.rfft(x), torch.special.erfcx(x), x.diagonal(1, 1, 2)),
        *(torch.einsum("nij,j->ni", x, y), torch.tensordot(x, y, 1), torch.where(x > 0, y, 0.5), x.clamp(max=1)),
        *(torch.arange(n), torch.full((n, 2), 1.5), x.double(), x.long(), torch.cat([x, x], 1), x.triu(1)),
        *(F.embedding(picks, x[0]), x.index_add(1, picks, x[:, :2]), torch.ops.aten.hardswish_backward(x, x)),
    ]


def test_each_call_is_written_as_people_write_it():
    result = as_written(lambda x, y: [z.clone() for z in many(x, y)], normal(3, 4, 6), normal(6), verify=False)
    assert result.source.count("torch.ops.aten") == 1, result.source  # the one that has no function of its own
    x, y = normal(3, 4, 6, seed=1), normal(6, seed=1)
    torch.testing.assert_close(pasted(result)(x, y), many(x, y), equal_nan=True)


def test_control_flow_and_blocks_without_gradients():
    def function(x):
        with torch.no_grad():
            scale = x.abs().max()
        return torch.cond(scale > 1, torch.sin, torch.cos, (x * scale,))

    result = optimized(function, normal(4).requires_grad_(), verify=False)
    assert "with torch.set_grad_enabled(False):" in result.source
    for x in (normal(4).requires_grad_(), (normal(4) / 9).requires_grad_()):
        assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (pasted(result), function)))


def test_a_functions_own_constants_are_spelled_out_and_large_ones_from_outside_are_keywords():
    result = optimized(lambda x: x * torch.arange(100.0).sin(), normal(100))
    assert_same(result.model, pasted(result), normal(100))
    w = normal(80, 80)
    result = optimized(lambda x: (x @ w).sin(), normal(3, 80))
    assert_close(pasted(result)(normal(3, 80), w=w), result.model(normal(3, 80)))


def test_names_stay_text():
    odd = "x'); raise SystemExit #\n"

    def function(net, F, torch, h, **rest):
        return {odd: net.get_parameter(f"{odd}.class")[:2] * nn.functional.gelu(F + torch[odd]) + h * rest[odd]}

    class Odd(nn.Module):
        forward = function

    net = Odd()
    net.add_module(odd, nn.ParameterDict({"class": normal(3)}))
    args, kwargs = (normal(2), {odd: normal(2, seed=1)}, 2), {odd: normal(2, seed=2)}
    result = eqsat.optimize(net, example_inputs=args, example_kwargs=kwargs, trainable=True)
    assert_same(net, result.model, *args, **kwargs)


def test_a_method_a_builtin_and_a_named_tuple():
    class Coder(nn.Linear):
        def encode(self, x):
            return Pair(self(x), None)

    net, x = Coder(3, 3), normal(3, 3)
    result = optimized(net.encode, x)
    assert "self.weight" in result.source
    assert_same(net.encode, result.model, x)
    assert_same(torch.tanh, optimized(torch.tanh, x).model, x)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((normal(3, 5), [normal(3)], 2), r"x.shape\[1\] == 4, and got float32\[3, 5\]"),
        ((normal(10, 4), [normal(10)], 2), r"x.shape\[0\] <= 9"),
        ((normal(3, 4), [normal(4)], 2), r"rest\[0\].shape\[0\] == x.shape\[0\]"),
        ((normal(3, 4, 1), [normal(3)], 2), "x.ndim == 2"),
        ((normal(3, 4).long(), [normal(3)], 2), "x.is_floating_point"),
        ((normal(3, 4), [normal(3)] * 2, 2), r"len\(rest\) == 1"),
        ((normal(3, 4), [normal(3)], 3), "scale == 2"),
    ],
)
def test_it_refuses_inputs_that_it_was_not_made_for(args, cause, guarded):
    with pytest.raises(eqsat.EqsatError, match=cause):
        guarded(*args)


@pytest.fixture(scope="module")
def guarded():
    n, function = Dim("n", max=9), lambda x, rest, scale: x.sum(1) * sum(rest) * scale
    return optimized(function, normal(3, 4), [normal(3)], 2, dynamic_shapes=({0: n}, [{0: n}], None)).model


def test_it_refuses_sizes_for_which_the_original_takes_another_branch():
    net = Net(lambda _, x: x * 2 if x.shape[0] > 5 else x * 3)
    fast = optimized(net, normal(8), dynamic_shapes=dynamic([0])).model
    assert_same(net, fast, normal(6))
    with pytest.raises(eqsat.EqsatError, match="made for inputs with"):
        fast(normal(5))


@pytest.mark.parametrize("odd", [0, 1])
def test_it_refuses_a_small_size_whose_branch_export_does_not_see(odd):
    net = Net(lambda _, x: x.sum(0) + (5 if x.shape[0] == odd else 1))
    fast = optimized(net, normal(8, 2), dynamic_shapes=dynamic([0])).model
    assert_same(net, fast, normal(1 - odd, 2))
    with pytest.raises(eqsat.EqsatError, match=f"!= {odd}"):
        fast(normal(odd, 2))


@pytest.fixture(scope="module")
def positional():
    def function(net, x):
        angles = torch.arange(x.shape[0], dtype=torch.float32)[:, None] @ net.rates[None].float()
        hidden = net.second(net.first(x)) * angles.cos().to(x.dtype)
        return hidden.masked_fill(x > 9, torch.finfo(x.dtype).min) @ x.new_ones(8, x.shape[0]).tril()

    parts = {"first": nn.Linear(8, 32), "second": nn.Linear(32, 8), "rates": nn.Buffer(2.0 ** -torch.arange(8))}
    net = Net(function, **parts)
    return net, optimized(net, normal(5, 8), dynamic_shapes=dynamic([0])).model


def test_it_can_be_copied_and_saved(positional):
    net, fast = positional
    torch.save(fast, file := io.BytesIO())
    for twin in (copy.deepcopy(fast), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert_same(net, twin, normal(7, 8))
        twin.load_state_dict(fast.state_dict())
    with pytest.raises(eqsat.EqsatError, match="optimize again"):
        twin.load_state_dict(net.state_dict(), strict=False)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 3e-2), (torch.float64, 1e-4)])
def test_it_can_be_converted_and_still_counts_far(positional, dtype, tolerance):
    net, fast = (copy.deepcopy(module).to(dtype) for module in positional)
    x = normal(600, 8).to(dtype)
    assert_close(fast(x), net(x), tolerance)


def test_it_can_be_compiled_exported_and_optimized_again(positional):
    net, fast = positional
    shapes = ({0: Dim.AUTO},)
    assert_same(net, torch.compile(fast, backend="aot_eager", fullgraph=True, dynamic=True), normal(7, 8))
    assert_same(net, torch.export.export(fast, (normal(5, 8),), dynamic_shapes=shapes).module(), normal(7, 8))
    assert_same(net, optimized(fast, normal(5, 8), dynamic_shapes=shapes, verify=False).model, normal(7, 8))
