"""Raising the opset keeps what a model computes, or refuses by name."""

# ruff: noqa: B008

import numpy as np
import onnx
import pytest
from little_models import Little, given, left_of, op, weight
from random_graphs import campaign, judge

import eqsat

X = given("m", 2, "n")
# Operators whose attributes became inputs, or whose defaults or meaning changed, and the opset before that.
CHANGED = {
    "Softmax": (11, lambda x=X: op.Softmax(x)),
    "LogSoftmax": (11, lambda x=X: op.LogSoftmax(x, axis=0)),
    "Hardmax": (11, lambda x=X: op.Hardmax(x)),
    "Squeeze": (11, lambda x=X: op.Squeeze(op.Unsqueeze(x, axes=[0, 2]), axes=[2])),
    "Split": (11, lambda x=X: op.Split(x, axis=1, results=2) + op.Split(x, axis=1, split=[2, 0], results=2)),
    "Slice": (9, lambda x=X: op.Slice(x, starts=[1], ends=[2], axes=[1])),
    "Pad": (9, lambda x=X: op.Pad(x, pads=[0, 1, 0, 0, 0, 2], value=1.5)),
    "Clip": (9, lambda x=X: op.Clip(x, max=0.5)),
    "TopK": (9, lambda x=X: op.TopK(x, k=1, axis=1, results=2)),
    "Dropout": (10, lambda x=X: op.Dropout(x, ratio=0.3)),
    "ReduceL2": (13, lambda x=X: op.ReduceL2(x, axes=[1], keepdims=0)),
    "BatchNormalization": (7, lambda x=X, c=weight(2, low=1): op.BatchNormalization(x, c, c, c, c, spatial=1)),
}


@pytest.mark.parametrize("name", CHANGED)
@pytest.mark.parametrize("opset", [14, 18, 23])
def test_operator_is_carried(name, opset):
    written_in, function = CHANGED[name]
    assert left_of(function, written_in, opset=opset, rules=())


def test_random_graphs_are_carried():
    carried = 0
    for seed in range(1000, 1030):
        model, feeds, _ = campaign.drawn(seed)
        if model.graph.output and model.opset_import[0].version < 22 and (runs := judge.traces(model, feeds)):
            result = eqsat.optimize(model, opset=22, verify=False, rules=()).model
            assert result.opset_import[0].version == 22
            assert judge.difference(model, result, runs, exact=True) is None, seed
            carried += 1
    assert carried >= 15


def test_operator_whose_meaning_changed_is_refused_by_name():
    model = Little(lambda x=given(1, 1, 2, 2): op.Resize(x, np.float32([1, 1, 2, 2])), 10).model
    with pytest.raises(eqsat.EqsatError, match=r"Resize .* from opset 10 to 18"):
        eqsat.optimize(model, opset=18)


def test_flattening_softmax_needs_opset_14_where_an_inner_axis_may_be_empty():
    assert left_of(lambda x=given("m", 2, 3): op.Softmax(x), 11, opset=13)
    with pytest.raises(eqsat.EqsatError, match=r"Softmax .* from opset 11 to 13"):
        left_of(lambda x=X: op.Softmax(x), 11, opset=13)


@pytest.mark.parametrize("opset", [9, onnx.defs.onnx_opset_version() + 1])
def test_opset_can_only_be_raised_to_one_that_exists(opset):
    with pytest.raises(eqsat.EqsatError, match="can only be raised"):
        eqsat.optimize(Little(lambda x=X: op.Relu(x), 13).model, opset=opset)
