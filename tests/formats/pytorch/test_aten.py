"""Each ATen operator that we model means what PyTorch computes, and can be written anew."""

import math

import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_close, assert_same, dynamic, normal, operators

import eqsat
from eqsat.api.options import selected_rules, usable
from eqsat.cost import Sizes
from eqsat.extract import greedy
from eqsat.formats.torch import from_torch, meaning_of, meanings
from eqsat.formats.torch.format import Torch
from eqsat.ops import Clip
from eqsat.ops.interpreter import run
from eqsat.search.pipeline import optimized
from eqsat.search.schedule import Plan

aten = torch.ops.aten
attend = F.scaled_dot_product_attention
INTERPOLATIONS = [(mode, ends) for mode in ("bilinear", "bicubic") for ends in (False, True)]
WEIGHT, KERNEL, TAPS, FOUR = normal(5, 6), normal(4, 2, 3, 2), normal(3, 4, 3), normal(4)


def elementwise(x, y):
    counts = (x * 3).long()
    unary = (torch.abs, torch.atan, torch.ceil, torch.cos, torch.erf, torch.exp, torch.floor, torch.neg, torch.round)
    unary += (torch.reciprocal, torch.relu, torch.sigmoid, torch.sin, torch.tan, torch.tanh, torch.square, torch.isnan)
    unary += (F.silu, F.mish, F.hardswish, F.hardsigmoid, F.gelu, F.elu, F.softplus, F.relu6, F.hardtanh, F.leaky_relu)
    binary = (torch.add, torch.sub, torch.mul, torch.div, torch.remainder, torch.fmod, torch.minimum, torch.maximum)
    binary += (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)
    return [
        *(function(x) for function in unary),
        *(function(x.abs()) for function in (torch.log, torch.sqrt, torch.rsqrt)),
        *(function(x, y) for function in binary),
        *(2 - x, x / 3, x**2, 2**x, x % 2, x > 0.5, counts >= 1, F.gelu(x, approximate="tanh")),
        *(torch.add(x, y, alpha=2), torch.rsub(x, y, alpha=3), x.clamp(min=0.1), x.clamp(-1, 0.5), counts.clamp(max=1)),
        *(counts / 2, counts * 0.5, counts + x, counts % 3, counts.div(2, rounding_mode="trunc"), counts.sin()),
        *((x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), ~(x > 0), torch.logical_and(counts, y)),
        *(torch.where(x > 0, y, 2.0), torch.where(x > 0, 1, y), x.masked_fill(y > 0, -math.inf), x * x.shape[0]),
        *(x.double(), x.type_as(counts), (x > 0) * y, x + y.sum().double(), F.dropout(x, 0.5, False)),
    ]


def layout(x, y):
    n, picks = x.shape[0], torch.tensor([3, 0, 0, 2])
    return [
        *(x.view(-1, 2), x.reshape(n, 2, 2, 6), x.flatten(), x.flatten(1), x.unflatten(2, (-1, 2)), x[:, None]),
        *(x[:, :1].squeeze(1), x.squeeze(2), x.transpose(0, 2), x.permute(1, 2, 0), x.mT, x[0].t(), x.movedim(0, 2)),
        *(y.expand(n, 4, -1), y.expand_as(x), x.repeat(2, 1, 1, 2), x.tile(2), x.repeat_interleave(2, 1)),
        *(x[1:], x[:-1, ::2], x[:, 1:3, -4:], x[-1], x[:, 2], x[n - 1], x.narrow(2, -3, 2), x[:, picks - 2]),
        *(x.index_select(2, picks), F.embedding(picks, x[0]), x.gather(2, picks.expand(1, 4, 4))),
        *(x[:1][picks[1:2, None], picks], *x.split(4, 2), *x.split([1, 3], 1), *x.chunk(3, 1), *x.unbind(1)),
        *(torch.cat([x, x.long()], -1), torch.cat([x, torch.tensor([])], 1), torch.stack([x, -x], -1)),
        *(x.slice_scatter(-x[:, :2], 1, 1, 3), x.select_scatter(-x[:, 0], 1, -1), aten.copy(x, y)),
        *(F.pad(x, (1, 2, -1, 0), value=3), F.pad(x, (2, 1), "reflect"), F.pad(x, (0, 2), "replicate")),
        *(F.pixel_shuffle(x[..., None], 2), torch.zeros_like(x), x.new_ones(n, 2), torch.full((n,), 2.5)),
        *(torch.arange(n), torch.arange(1, 2 * n + 1, 3, dtype=torch.float32), torch.arange(n) // 2),
        *(x.sum(), x.sum((0, 2)), (x > 0).sum(1), x.mean(-1, True), x.amax(1), x.amin((1, 2)), x.prod(1)),
        *(x.softmax(1), x.log_softmax(-1), x.logsumexp(1), x.cumsum(1), (x > 0).cumsum(0), x.argmax(1), x.argmin(2)),
        *(torch.linalg.vector_norm(x, dim=1), x.diff(dim=1, prepend=-x[:, :1])),
    ]


def layers(x, y):
    image, w, kernel, four = x[..., None] * y, WEIGHT, KERNEL, FOUR
    return [
        *(F.linear(x, w), F.linear(x, w, w[:, 0]), x @ y, x @ x.mT, torch.bmm(x, x.mT), torch.addmm(y, w.T, w)),
        *(torch.addmm(y, x[0].T, x[1], beta=2, alpha=3), torch.baddbmm(four, x, x.mT, beta=0)),
        *(torch.einsum("nij,kj->kni", x, w), torch.einsum("nij,nkj->nik", x, -x)),
        *(F.conv2d(image, kernel, four, (2, 1), 1, (1, 2), 2), F.conv1d(x, TAPS, padding="same")),
        *(F.conv_transpose2d(image, kernel, four, 2, 1, (1, 0), 2), F.conv_transpose1d(x, kernel[..., 0])),
        *(F.max_pool2d(image, 3, 2, 1), F.max_pool1d(x, 2, ceil_mode=True), F.avg_pool2d(image, 3, 1, 1, False, False)),
        *(F.adaptive_avg_pool2d(image, 1), F.adaptive_avg_pool2d(image, (3, 2))),
        *(F.interpolate(image, (9, 4), mode=mode, align_corners=ends) for mode, ends in INTERPOLATIONS),
        *(F.interpolate(image, scale_factor=(3, 0.5)), F.interpolate(x, scale_factor=1.5, mode="linear")),
        *(F.layer_norm(x, (6,), y, -y), F.layer_norm(x, (4, 6)), F.rms_norm(x, (6,), y), F.rms_norm(x, (6,), eps=1)),
        *(F.batch_norm(x, four, four.abs()), F.batch_norm(image, four, four.abs(), -four, four, eps=0.1)),
    ]


def attention(x, y):
    query, key, value = x.unflatten(2, (3, 2)), x[:, :2].reshape(-1, 2, 3, 2).sin(), x[:, 2:].reshape(-1, 2, 3, 2)
    allowed = y[:3] > y[:3, None]  # one query may attend to no key
    masks = (allowed, torch.where(allowed, y[3:], -math.inf), torch.where(allowed, 0, -1e4))
    return [
        *(attend(query, query, -query, mask) for mask in (None, *masks)),
        attend(query[:, :, :2], query, -query, is_causal=True, scale=0.3),
        attend(query, key, value, enable_gqa=True),
        attend(x, x[:, :3], x[:, 1:]),
    ]


@pytest.fixture(scope="module", params=[elementwise, layout, layers, attention])
def case(request):
    """Outputs that are views of the input would be kept as they are, so each is copied."""
    net = Net(lambda _, x, y: [result.clone() for result in request.param(x, y)])
    return net, from_torch(net, (normal(3, 4, 6), normal(6)), None, dynamic([0], []))


def test_the_meanings_agree_with_pytorch(case):
    net, graph = case
    x, y = normal(5, 4, 6), normal(6, seed=1)
    got = run(graph, dict(zip(graph.inputs, (x.numpy(), y.numpy()))))
    assert_close([torch.tensor(array.copy()) for array in got], net(x, y))


def test_every_node_can_be_written_anew(case):
    net, graph = case
    target = Torch(graph.format.source)  # to which the nodes as read are foreign
    needed = ["fold-constants", "identity", "known-dims", "expand-gemm", "fuse-scaled-causal-attention"]
    rules = usable(selected_rules(needed), target)
    written = optimized(graph, Plan(rules, target.target.prices(target), Sizes(graph), greedy, target)).graph
    assert not any(node.source for node in written.nodes)
    x, y = normal(4, 4, 6), normal(6, seed=2)
    assert_same(net, target.model(written), x, y)
    got = run(written, dict(zip(graph.inputs, (x.numpy(), y.numpy()))))
    assert_close([torch.tensor(array.copy()) for array in got], net(x, y))


@pytest.fixture
def first_row(monkeypatch):
    """Optimizes a module that needs one row of a `softshrink`, with this meaning for it."""
    monkeypatch.setitem(meanings.MEANINGS, "softshrink.default", None)

    def run(meaning, **options):
        meaning_of(aten.softshrink.default)(meaning)
        net = Net(lambda _, x: F.softshrink(x.sin())[:1])
        return eqsat.optimize(net, example_inputs=(normal(512, 64),), **options)

    return run


def shrunk(x, threshold):
    return x - Clip(x, -threshold, threshold)


def test_rules_see_through_a_meaning_that_a_user_gives(first_row):
    result, x = first_row(shrunk), normal(512, 64, seed=1)
    assert result.report.verified and "softshrink" not in operators(result.model)
    assert_close(result.model(x), F.softshrink(x[:1].sin()))


def test_a_users_meaning_is_not_trusted_with_gradients(first_row):
    assert "softshrink" in operators(first_row(shrunk, trainable=True).model)


def test_a_wrong_meaning_is_not_verified(first_row):
    with pytest.raises(eqsat.EqsatError, match="differs"):
        first_row(lambda x, threshold: x + threshold, strict=True)


@pytest.mark.parametrize(
    ("meaning", "words"), [(lambda x: x, "raised TypeError"), (lambda x, threshold: threshold, "no term")]
)
def test_a_malformed_meaning_is_named(first_row, meaning, words):
    with pytest.raises(eqsat.EqsatError, match=f"aten.softshrink.default.*{words}"):
        first_row(meaning)


@pytest.mark.parametrize("operator", [aten.lerp, torch.lerp, aten.add_.Tensor, aten.sort.default])
def test_only_a_pure_overload_with_one_result_takes_a_meaning(operator):
    with pytest.raises(eqsat.EqsatError):
        meaning_of(operator)
