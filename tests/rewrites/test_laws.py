"""What the laws find, each on the smallest graph that needs it. Every result is verified."""

import numpy as np
import pytest
from support import model, normal

import eqsat
from eqsat import tensor
from eqsat.ops import (
    AveragePool,
    Concat,
    Conv,
    Exp,
    Expand,
    Gather,
    Interpolation,
    LayerNorm,
    Log,
    Relu,
    Reshape,
    Resize,
    Sigmoid,
    Softmax,
    Transpose,
)
from eqsat.ops.declared import DECLARED
from eqsat.rules import Repeat, Saturate, Stage

HEADS_FIRST = (0, 2, 1, 3)


def weight(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(shape[0]))


def optimized(term, **options):
    result = eqsat.optimize(term, **options)
    assert result.report.verified, result.report
    return result


def work_left(term, **options):
    report = optimized(term, **options).report
    return report.multiply_adds_after / report.multiply_adds_before


def ops_of(result):
    return [node.op for node in result.graph.nodes]


def heads(x, count):
    return Transpose(Reshape(x, (*x.shape[:2], count, x.shape[2] // count)), HEADS_FIRST)


def attention(q, k, v):
    return Softmax(q @ Transpose(k, (0, 1, 3, 2)), 3) @ v


@pytest.fixture
def declared():
    """An operator with wrong axes must not be left for other tests to find."""
    before = dict(DECLARED)
    yield
    DECLARED.clear()
    DECLARED.update(before)


def running_sum(axes):
    @eqsat.operator(axes=axes, cost=20)
    def RunningSum(a):
        return a.cumsum(-1)

    return RunningSum


def test_a_slice_and_a_transpose_pass_an_operator_that_only_declares_its_axes(declared):
    op, x = running_sum("...A->...A"), tensor("x", [8, 16, 32])
    result = optimized(Transpose(op(Transpose(x, (1, 0, 2))), (1, 0, 2))[:1])
    assert ops_of(result) == ["Slice", "eqsat.user::RunningSum"]
    assert ops_of(optimized(op(x)[:, :, 5:6])) == ["eqsat.user::RunningSum", "Slice"]


def test_a_wrong_description_of_axes_fails_the_check(declared):
    op = running_sum("...->...")
    assert eqsat.check(eqsat.LIBRARY["slice-before-other"].instances()[op]).counterexample


def test_a_bad_description_of_axes_is_refused():
    with pytest.raises(eqsat.EqsatError, match="a word for each operand"):
        running_sum("a,b->ab")


@pytest.mark.parametrize("index", [0, -1])
def test_a_block_is_computed_for_the_one_token_that_is_read(index):
    x = tensor("x", ["batch", "length", 64])
    block = LayerNorm(x + Relu(x @ weight(64, 256)) @ weight(256, 64), normal(64), normal(64, seed=1))
    assert work_left(block[:, index]) == 1 / 32


def test_a_position_that_is_computed_for_each_row_is_selected_first():
    text = """(float[b,n,64] x, int64[b,n] ids) => (float[b,256] y) {
        p = MatMul(x, w) h = Tanh(p) last = ArgMax<axis=1>(ids) s = Shape(ids) count = Gather(s, zero)
        r = Range(zero, count, one) rows = Unsqueeze(r, axis) at = Concat<axis=1>(rows, last) y = GatherND(h, at) }"""
    graph = model(text, w=weight(64, 256), zero=np.int64(0), one=np.int64(1), axis=np.int64([1]))
    assert work_left(graph, typical_sizes={"b": 4, "n": 64}) == 1 / 64


def test_a_value_that_is_needed_whole_is_not_computed_again_in_part():
    hidden = Relu(tensor("x", [64, 64]) @ weight(64, 64))
    assert work_left([hidden, hidden[:1]]) == 1


def test_a_stride_is_taken_before_the_convolution_that_feeds_it():
    x = tensor("x", [1, 16, 16, 16])
    hidden = Relu(Conv(x, weight(16, 16, 3, 3), pads=1))
    assert work_left(Conv(hidden, weight(16, 16, 1, 1), strides=2)) == (9 + 1) / (4 * 9 + 1)


def test_heads_that_share_a_key_do_not_repeat_it():
    def repeated(x):
        return Reshape(Expand(Reshape(x, (1, 2, 1, "n", 64)), (1, 2, 4, "n", 64)), (1, 8, "n", 64))

    k, v = (tensor(name, [1, 2, "n", 64]) for name in "kv")
    result = optimized(attention(tensor("q", [1, 8, 1, 64]), repeated(k), repeated(v)), typical_sizes={"n": 512})
    assert not {"Expand", "Gather"} & set(ops_of(result))


def cross_attention():
    frames = tensor("frames", [1, 600, 128])
    k, v = (heads(frames @ weight(128, 128, seed=seed), 2) for seed in (1, 2))
    return attention(tensor("q", [1, 2, "n", 64]) * 0.1, k, v)


def test_few_queries_are_projected_in_place_of_many_keys():
    report = optimized(cross_attention(), typical_sizes={"n": 4}).report
    assert report.multiply_adds_after < 0.1 * report.multiply_adds_before
    assert any("suits n=4" in remark and "up it is slower" in remark for remark in report.remarks)


@pytest.mark.parametrize(("sizes", "is_taken"), [(None, False), ({"n": (1, 1000)}, False), ({"n": (1, 16)}, True)])
def test_a_form_that_loses_within_the_range_of_sizes_is_left(sizes, is_taken):
    report = optimized(cross_attention(), typical_sizes=sizes).report
    assert (report.multiply_adds_after < report.multiply_adds_before) == is_taken
    assert any("--typical-sizes n=" in remark for remark in report.remarks) != is_taken


@pytest.mark.parametrize("strategy", ["saturation", "greedy"])
def test_linear_attention_stays_linear(strategy):
    q, k, v = (tensor(name, [8, "n", 64]) for name in "qkv")
    result = optimized(q @ (Transpose(k, (0, 2, 1)) @ v), strategy=strategy)
    assert "q" in result.graph.nodes[-1].inputs


def test_rows_are_projected_before_they_are_repeated():
    nodes, edges, ends = tensor("nodes", [64, 64]), tensor("edges", [512, 64]), tensor("ends", [512], "int64")
    assert work_left(Concat([edges, Gather(nodes, ends)], 1) @ weight(128, 64)) == (512 + 64) / 1024


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_channels_are_mixed_before_upsampling(mode):
    large = Resize(tensor("x", [1, 64, 8, 8]), (None, None, 16, 16), Interpolation(mode))
    assert work_left(Conv(large, weight(64, 64, 1, 1)) + normal(64, 1, 1)) == 1 / 4


def test_channels_are_mixed_after_pooling():
    mixed = Conv(tensor("x", [1, 64, 16, 16]), weight(64, 64, 1, 1)) + normal(64, 1, 1)
    assert work_left(AveragePool(mixed, kernel=2, strides=2)) == 1 / 4


def test_parallel_convolutions_and_a_scaled_skip_are_one():
    x = tensor("x", [1, 32, 16, 16])
    branches = Conv(x, weight(32, 32, 3, 3), pads=1) + Conv(x, weight(32, 32, 1, 3, seed=1), pads=(0, 1))
    assert ops_of(optimized(branches + (x * normal(32, 1, 1) + normal(32, 1, 1, seed=1)))) == ["Conv"]


def test_a_low_rank_adapter_goes_into_its_weight():
    x = tensor("x", [16, 256])
    assert ops_of(optimized(x @ weight(256, 256) + x @ weight(256, 4) @ weight(4, 256) * 2)) == ["MatMul"]


def test_the_file_grows_for_speed_only_if_it_may():
    large = Resize(tensor("x", [1, 128, 32, 32]), (None, None, 64, 64), Interpolation("nearest", "asymmetric", "floor"))
    layer = Conv(large, weight(128, 128, 3, 3), pads=1)
    assert ops_of(optimized(layer)) == ["Resize", "Conv"]
    assert ops_of(optimized(layer, max_growth=2)) == ["ConvTranspose"]
    with pytest.raises(eqsat.EqsatError, match="at least 1"):
        eqsat.optimize(layer, max_growth=0.5)


def test_products_are_not_regrouped_around_an_infinity():
    p, b, x = tensor("p", [1, 2]), tensor("b", [2, 4]), tensor("x", [4, 8])
    assert "associate-left" in eqsat.optimize(Exp(Sigmoid(p) @ (b @ x)), verify=False).report.rules
    assert "associate-left" not in eqsat.optimize(Exp(Log(p) @ (b @ x)), verify=False).report.rules


def test_the_stages_repeat_until_nothing_is_gained():
    x = tensor("x", [64, 256])
    term = (x @ weight(256, 256))[1:] + (x @ weight(256, 256, seed=1))[1:]
    assert sorted(ops_of(optimized(term))) == ["MatMul", "Slice"]


def test_a_budget_counts_the_rounds_of_all_stages():
    result = eqsat.optimize(cross_attention(), budget=eqsat.Budget(rounds=5), verify=False)
    assert (result.report.rounds, result.report.stop) == (5, "round limit")


def test_a_schedule_says_which_rules_run():
    term = Relu(tensor("x", [64, 64]) @ weight(64, 64))[:1]
    assert work_left(term, schedule=Saturate(Stage.SIMPLIFY)) == 1
    assert (
        work_left(term, schedule=Repeat([Saturate("slice-before-product"), Saturate("slice-before-unary")])) == 1 / 64
    )


def test_a_graph_has_one_price_whatever_the_rules_and_the_strategy():
    x = tensor("x", [64, 512])
    options = [{}, {"skip": "composites"}, {"rules": []}, {"strategy": "greedy"}]
    reports = [eqsat.optimize(x * Sigmoid(x), verify=False, **each).report for each in options]
    assert len({cost for report in reports for cost in (report.cost_before, report.cost_after)}) == 1


def test_the_size_of_a_static_tensor_is_folded():
    result = optimized(model("(float[2,3] x) => (int64 y) { y = Size(x) }"))
    assert not result.graph.nodes and result.graph.constants["y"].array() == 6


def test_weights_by_head_are_absorbed_at_any_batch_size():
    """As a plain batched product, the absorbed form would read the weight again for each item of a large batch."""
    latents = tensor("latents", ["batch", "past", 256])
    k, v = (heads(latents @ weight(256, 512, seed=seed), 8) for seed in (1, 2))
    mixed, sizes = attention(tensor("q", ["batch", 8, 1, 64]) * 0.1, k, v), {"batch": (1, 4096), "past": (4, 256)}
    assert (
        work_left(mixed, typical_sizes=sizes)
        < 0.1
        < work_left(mixed, typical_sizes=sizes, skip=["batch-into-rows", "contract"])
    )
