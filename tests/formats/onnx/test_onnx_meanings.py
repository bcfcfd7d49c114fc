"""The core meanings that are worked out from an operator's operands compute what ONNX Runtime does."""

# ruff: noqa: B008

import itertools
import random

import numpy as np
import pytest
from little_models import SIZES, Little, given, left_of, op, weight
from random_graphs.builder import session

import eqsat
from eqsat.ops.interpreter import run

X, CUBE, IMAGE = given("n", 4), given("m", "n", 4), given("m", 4, 2, 6)
ZERO, ONE = np.int64(0), np.int64(1)


def assert_means_the_same(function, sizes=SIZES[:3], opset=18):
    """Runs the meanings with eqsat's kernels, which fails for a node that has none."""
    little = Little(function, opset)
    graph, reference = eqsat.load(little.model), session(little.model)
    for feeds in map(little.feeds, sizes):
        for got, wanted in zip(run(graph, feeds), reference.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, strict=True)


def operand_of(letters, sizes):
    return given(*(sizes[letter] for letter in letters.replace("...", "yz")))


@pytest.mark.parametrize(
    "equation",
    [
        *("ab,cb->ac", "ab,bc", "abc,adc->dab", "abcd,ebcd->bcae", "abc,cde->abde", "a,b->ab", "ab,ab->b", "a,a->"),
        *("ab,cd->ad", "abc->ca", "ba", "...ab,...bc->...ac", "a...,ba->b...", "ab,bc,cd->da", "abcd,ecd->abe"),
    ],
)
def test_einsum(equation):
    sizes = {"a": "n", "b": 3, "c": 2, "d": 4, "e": "m", "y": 2, "z": 3}
    a, b, c = [*(operand_of(part, sizes) for part in equation.partition("->")[0].split(",")), X, X][:3]
    count = equation.count(",") + 1
    assert_means_the_same(lambda a=a, b=b, c=c: op.Einsum(*(a, b, c)[:count], equation=equation))


def test_einsum_that_may_broadcast_a_summed_axis_is_left_alone():
    def product(x=given(3, "m"), y=given("n", 2)):
        return op.Einsum(op.ReduceSum(x, [1]), y, equation="ab,bc->ac")

    assert left_of(product) == "Einsum ReduceSum"


def boxes():
    """Indices that select a box of a tensor of the shape (4, 5, 2), with its axes in any order."""
    rng = random.Random(0)
    for _ in range(12):
        starts = [rng.randrange(size - 1) for size in (4, 5)[: rng.randint(1, 2)]]
        runs = [np.arange(start, rng.randint(start + 1, size)) for start, size in zip(starts, (4, 5))]
        grid = np.stack(np.meshgrid(*runs, indexing=rng.choice(("ij", "xy"))), -1)
        yield grid - rng.choice((0, 1)) * np.array((4, 5)[: len(runs)])


@pytest.mark.parametrize("indices", [*boxes()], ids=lambda indices: str(indices.shape))
def test_constant_boxes(indices):
    taken = given(*indices.shape[:-1], *(4, 5, 2)[indices.shape[-1] :])
    assert_means_the_same(lambda x=given(4, 5, 2), y=taken: [op.GatherND(x, indices), op.ScatterND(x, indices, y)])


def counting(x, axis, step=ONE):
    return op.Range(ZERO, op.Gather(op.Shape(x), np.int64(axis)), step)


def listed(*coordinates):
    shape = op.Shape(coordinates[0] + coordinates[1])
    return op.Concat(*(op.Unsqueeze(op.Expand(part, shape), [-1]) for part in coordinates), axis=-1)


def columns(x, *which):
    return listed(op.Unsqueeze(counting(x, 0), [1]), np.array(which))


def test_computed_boxes():
    def function(x=X, y=given("n", 2)):
        every_other = listed(op.Unsqueeze(counting(x, 0, np.int64(2)), [1]), np.array([3, 3]))
        return [op.ScatterND(x, columns(x, 1, 2), y), op.GatherND(x, columns(x, 0, 2)), op.GatherND(x, every_other)]

    assert_means_the_same(function)
    assert "ND" not in left_of(lambda x=X, y=given("n", 2): function(x, y)[:2])


def test_assignment_with_gaps_is_left_alone():
    assert "ScatterND" in left_of(lambda x=X, y=given("n", 2): op.ScatterND(x, columns(x, 0, 2), y))


def test_gather_with_a_batch_axis():
    indices = np.broadcast_to(np.array([[1], [2]]), (3, 2, 1))
    assert_means_the_same(lambda x=given(3, 4, "n"): op.GatherND(x, indices, batch_dims=1))


@pytest.mark.parametrize(
    "attrs",
    [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [4, 12]}, {"output_shape": [5, 10]}],
    ids=str,
)
def test_automatic_pads_of_a_transposed_convolution(attrs):
    assert_means_the_same(lambda x=IMAGE, w=weight(4, 2, 3, 4): op.ConvTranspose(x, w, strides=[2, 2], **attrs))


STEPS, ZEROS = np.float32([0.1, 0.2, 0.05, 0.3]), np.int8([0, 1, -2, 3])
SINGLE = {
    "norms": lambda x=CUBE: [getattr(op, f"Reduce{name}")(x, [1]) for name in ("L1", "L2", "SumSquare", "LogSumExp")],
    "ReduceLogSum": lambda x=given("n", 4, low=0.5): op.ReduceLogSum(x, keepdims=0),
    "ties": lambda x=CUBE: [op.ArgMax(op.Round(x), axis=-1, select_last_index=1), op.ArgMin(op.Round(x), keepdims=0)],
    "CumSum": lambda x=CUBE: [op.CumSum(x, ONE, exclusive=a, reverse=b) for a, b in itertools.product((0, 1), (0, 1))],
    "InstanceNormalization": lambda x=IMAGE, a=weight(4), b=weight(4): op.InstanceNormalization(x, a, b),
    "pool that need not round up": lambda x=IMAGE: op.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    "blocks": lambda x=IMAGE: [
        *(op.DepthToSpace(x, blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
        op.SpaceToDepth(x, blocksize=2),
    ],
    "quantization": lambda x=IMAGE: [
        op.DequantizeLinear(op.QuantizeLinear(x, STEPS, ZEROS), STEPS, ZEROS),
        op.DequantizeLinear(op.QuantizeLinear(x, np.float32(0.005)), np.float32(0.5)),
    ],
}


@pytest.mark.parametrize("name", SINGLE)
def test_single_operator(name):
    assert_means_the_same(SINGLE[name])


def zeros_for(x):
    return op.ConstantOfShape(op.Concat([1], op.Shape(x, start=1, end=2), [2], axis=0))


def at(sequence, position):
    return op.SequenceAt(sequence, np.int64(position))


def edited(x, y):
    longer = op.SequenceInsert(op.SequenceInsert(op.SequenceEmpty(), x), y, ZERO)
    return op.SequenceErase(op.SequenceInsert(longer, op.Exp(x), np.int64(-1)), ONE)


LEFT = {
    "zero states of an LSTM": (
        lambda x=CUBE, w=weight(1, 8, 4), r=weight(1, 8, 2): op.LSTM(
            x, w, r, None, None, zeros_for(x), zeros_for(x), hidden_size=2, results=3
        )[1:],
        "LSTM",
    ),
    "zero state of a GRU": (
        lambda x=CUBE, w=weight(1, 6, 4), r=weight(1, 6, 2): op.GRU(
            x, w, r, None, None, zeros_for(x), hidden_size=2, linear_before_reset=1, activations=["Tanh", "Relu"]
        ),
        "GRU",
    ),
    "one state that is not zero": (
        lambda x=CUBE, c=given(1, "n", 2), w=weight(1, 8, 4), r=weight(1, 8, 2): op.LSTM(
            x, w, r, None, None, zeros_for(x), c, hidden_size=2
        ),
        "LSTM",
    ),
    "item of a list": (lambda x=X: op.Exp(at(op.SequenceConstruct(op.Relu(x), op.Tanh(x)), -1)), "Exp Tanh"),
    "edited list": (lambda x=X, y=X: op.ConcatFromSequence(edited(x, y), axis=1), "Concat"),
    "stacked list": (
        lambda x=X, y=X: op.ConcatFromSequence(op.SequenceConstruct(x, y), axis=-1, new_axis=1),
        "ConcatFromSequence SequenceConstruct",
    ),
    "short last part": (lambda x=X: op.Exp(at(op.SplitToSequence(x, np.int64(3), axis=1), 1)), "Exp Slice"),
    "length of a list": (lambda x=X: op.SequenceLength(op.SplitToSequence(x, axis=1)), ""),
    "rules behind a list of unknown length": (
        lambda x=X: op.ConcatFromSequence(op.SplitToSequence(x), axis=0).t(1, 0).t(1, 0) * 1,
        "ConcatFromSequence SplitToSequence",
    ),
    "Einsum as a layer": (
        lambda x=X, w=weight(3, 4), b=weight(3): op.Einsum(x, w, equation="bi,oi->bo") * 2 + b,
        "Gemm",
    ),
    "weights stay quantized": (
        lambda x=X, w=weight(4, 4, dtype="int8"): x + op.Gather(op.DequantizeLinear(w, STEPS, ZEROS), ONE) * x,
        "Add DequantizeLinear Mul",
    ),
}


@pytest.mark.parametrize("name", LEFT)
def test_what_is_left(name):
    function, wanted = LEFT[name]
    assert left_of(function, sizes=SIZES[:3]) == wanted
