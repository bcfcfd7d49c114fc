"""What each core operator claims of its result (type, range, contents) holds for what its kernel computes."""

import random

import numpy as np
import pytest
from little_models import Little, given, op
from operator_instances import OPERATORS, instances
from random_graphs.builder import session

import eqsat
from eqsat import ops
from eqsat.graph import dims
from eqsat.ops.analysis import analyse


@pytest.mark.parametrize("operator", OPERATORS, ids=str)
def test_facts_hold_for_the_kernel(operator):
    found = list(instances(operator, random.Random(0)))
    assert len(found) >= 10
    for term, sizes, result in found:
        for facts, array in zip(term.facts.parts or [term.facts], result if term.facts.parts else [result]):
            shape = tuple(dims.evaluate(dim, sizes) for dim in facts.shape)
            assert (array.dtype, array.shape) == (facts.dtype, shape), term
            low, high, nan = facts.bounds
            assert all(low <= item <= high if item == item else nan for item in array.ravel().tolist()), term
            for claimed, item in zip(facts.contents or (), array.ravel().tolist()):
                assert claimed is None or dims.evaluate(claimed, sizes) == item, term


def test_log_softmax_keeps_a_tiny_loss():
    np.testing.assert_allclose(ops.LogSoftmax.run([np.float64([0, -40])], (0,)), [-np.exp(-40), -40], 1e-12)


@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_size_of_a_pool_is_the_runtimes_even_below_the_kernels(length):
    little = Little(lambda x=given(1, 1, "n"): op.MaxPool(x, kernel_shape=[3], strides=[2]), 18)  # noqa: B008
    (pooled,) = session(little.model).run(None, little.feeds({"n": length}))
    graph = eqsat.load(little.model)
    assert dims.evaluate(analyse(graph).facts[graph.outputs[0]].shape[2], {"n": length}) == pooled.shape[2]
