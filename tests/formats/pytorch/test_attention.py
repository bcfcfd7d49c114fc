"""Attention becomes scaled_dot_product_attention however it is masked, and a causal one gets no mask."""

import math

import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_close, dynamic, normal, operators, optimized

import eqsat

attend = F.scaled_dot_product_attention
LENGTH = 96
LOWEST = torch.finfo(torch.float32).min
QKV = [normal(2, 2, LENGTH, 16, seed=seed) for seed in range(3)]
TRIANGLE = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
PADDED = TRIANGLE & (torch.arange(LENGTH) >= 4)  # the first four queries may see no key


def calls(result):
    """The arguments of each call of the kernel, by name."""
    nodes = [node for node in result.graph.nodes if node.op == "aten.scaled_dot_product_attention"]
    return [{**node.attrs, "has_mask": len([*filter(None, node.inputs)]) > 3} for node in nodes]


def assert_same_numbers(got, wanted, tolerance=1e-4):
    assert wanted.isfinite().any()
    assert_close(got[wanted.isfinite()], wanted[wanted.isfinite()], tolerance)


MASKINGS = {
    "added -inf": (lambda scores, mask: scores + mask, torch.where(PADDED, 0, -math.inf)),
    "added lowest": (lambda scores, mask: mask + scores, torch.where(PADDED, 0, LOWEST)),
    "filled with -inf": (lambda scores, mask: scores.masked_fill(mask, -math.inf), ~PADDED),
    "filled with -1e9": (lambda scores, mask: scores.masked_fill(mask == 0, -1e9), PADDED.long()),
    "selected": (lambda scores, mask: torch.where(mask, scores, LOWEST), PADDED),
    "by key": (lambda scores, mask: scores.masked_fill(mask, -math.inf), ~PADDED[-1]),
}


def written_out(masking):
    return Net(lambda _, q, k, v, mask: masking(q @ k.mT / 4, mask).softmax(-1) @ v)


@pytest.mark.parametrize("name", MASKINGS)
def test_a_masked_attention_is_fused(name):
    net, mask = written_out(MASKINGS[name][0]), MASKINGS[name][1]
    result = optimized(net, *QKV, mask)
    assert result.report.verified and len(calls(result)) == 1
    assert_same_numbers(result.model(*QKV, mask), net(*QKV, mask))
    q, k, v = (x.clone() for x in QKV)
    for odd in (math.nan, -math.inf):
        k[:, :, 0, 0] = odd  # no query may see this key
        if net(q, k, v, mask).isfinite().any():
            assert_same_numbers(result.model(q, k, v, mask), net(q, k, v, mask))


@pytest.mark.parametrize("name", ["added lowest", "filled with -1e9"])
def test_a_row_that_is_masked_throughout_keeps_its_gradient(name):
    net, mask = written_out(MASKINGS[name][0]), MASKINGS[name][1]
    leaves = [x.clone().requires_grad_() for x in QKV]
    fast = optimized(net, *leaves, mask, trainable=True).model
    assert_close(*(torch.autograd.grad(f(*leaves, mask).square().sum(), leaves) for f in (fast, net)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_it_is_fused_in_16_bits(dtype):
    net = Net(lambda _, q, k, v, mask: (q @ k.mT * 0.3 + mask).softmax(-1, torch.float32).to(dtype) @ v)
    inputs = [x.to(dtype) for x in (*QKV, torch.where(TRIANGLE, 0, -math.inf))]
    result = optimized(net, *inputs)
    assert result.report.verified and [call["scale"] for call in calls(result)] == [pytest.approx(0.3)]
    assert_close(result.model(*inputs), net(*inputs), 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("fill", [-math.inf, -1e9])
def test_a_triangle_of_constants_becomes_the_flag(fill):
    net = Net(lambda net, q, k, v: (q @ k.mT / 4).masked_fill(net.seen == 0, fill).softmax(-1) @ v)
    net.register_buffer("seen", TRIANGLE.float())
    inputs = [x.flatten(0, 1) for x in QKV]
    result = optimized(net, *inputs)
    assert [(call["is_causal"], call["has_mask"]) for call in calls(result)] == [(True, False)]
    assert_close(result.model(*inputs), net(*inputs))


def causal(select):
    return Net(lambda _, q, k, v: select(attend(q * 2, k, v, is_causal=True)))


def of_length(length):
    return [normal(2, 2, length, 16, seed=seed) for seed in range(3)]


def largest_matrix(module, *inputs):
    """The shorter side of the largest matrix that any kernel reads."""
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        module(*inputs)
    return max(min(shape[-2:]) for event in profile.events() for shape in event.input_shapes if len(shape) > 1)


ANY_LENGTH = dynamic(*[{2: torch.export.Dim("length", min=4, max=4096)}] * 3)
SELECTIONS = {
    "all": lambda y: y,
    "all but one": lambda y: y[:, :, 1:],
    "one item": lambda y: y[:1],
    "last": lambda y: y[:, :, -1],
    "last two": lambda y: y[:, :, -2:],
    "first three": lambda y: y[:, :, :3],
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_causal_attention_never_gets_a_square_mask(name):
    net, long = causal(SELECTIONS[name]), of_length(512)
    result = optimized(net, *of_length(6), dynamic_shapes=ANY_LENGTH)
    assert largest_matrix(result.model, *long) <= 16
    assert_close(result.model(*long), net(*long))


@pytest.mark.parametrize("name", ["last", "last two"])
def test_a_few_causal_queries_are_computed_alone(name):
    result = optimized(causal(SELECTIONS[name]), *of_length(256), dynamic_shapes=ANY_LENGTH)
    assert result.report.cost_after < result.report.cost_before / 2


def test_keys_that_come_transposed_are_laid_out_for_the_kernel():
    net = Net(lambda _, q, k, v: attend(q * 2, k.mT, v, is_causal=True))
    inputs = (QKV[0], QKV[1].mT.contiguous(), QKV[2])
    assert largest_matrix(optimized(net, *inputs).model, *inputs) <= 16 < largest_matrix(net, *inputs)


def test_the_kernel_tells_minus_infinity_from_the_lowest_float():
    net = Net(lambda net, x, mask: attend(x, x, x @ net.w, mask) @ net.w.T, w=normal(16, 512) / 8)
    mask = torch.where(TRIANGLE, 0, -math.inf)
    padded = mask + torch.where(torch.arange(LENGTH) < 8, LOWEST, 0)
    padded[-1] = -math.inf
    result = optimized(net, QKV[0], mask)
    assert result.report.cost_after < result.report.cost_before
    assert_close(result.model(QKV[0], padded), net(QKV[0], padded), 1e-3)


@pytest.mark.parametrize("name", ["added -inf", "filled with -inf"])
def test_a_row_of_nan_that_the_graph_tests_for_stays(name):
    inner, mask = written_out(MASKINGS[name][0]), MASKINGS[name][1]
    net = Net(lambda _, *inputs: torch.where((y := inner(*inputs)).isnan(), 7, y))
    assert_close(optimized(net, *QKV, mask.roll(1, 1)).model(*QKV, mask), net(*QKV, mask))


def test_exact_leaves_attention_written_out():
    net, mask = written_out(MASKINGS["added -inf"][0]), torch.zeros(LENGTH, LENGTH)
    assert "softmax" in operators(optimized(net, *QKV, mask, exact=True).model)


def test_another_format_gets_the_causal_mask_written_out():
    result = optimized(Net(lambda _, q, k, v: attend(q, k, v, is_causal=True)), *QKV, to="onnx", verify=False)
    (got,) = eqsat.ops.interpreter.run(result.graph, dict(zip(result.graph.inputs, (x.numpy() for x in QKV))))
    assert_close(torch.tensor(got), attend(*QKV, is_causal=True))
