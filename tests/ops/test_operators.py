"""What each core operator claims of its result (type, range, contents) holds for what its kernel computes."""

import random

import numpy as np
import pytest
from little_models import Little, given, op
from random_graphs.builder import session

import eqsat
from eqsat import ops
from eqsat.graph import Mismatch, dims
from eqsat.ops.analysis import analyse
from eqsat.ops.interpreter import evaluate
from eqsat.rules import each, variable
from eqsat.workbench.rule_check.draws import DTYPES, FRACTIONS, SPECIAL, Draw, elements
from eqsat.workbench.rule_check.instances import Instance
from eqsat.workbench.rule_check.matching import parts_of
from eqsat.workbench.rule_check.operators import DRAWERS

OPERATORS = [o for o in dict.fromkeys([*ops.UNARY, *ops.BINARY, ops.Where, *DRAWERS]) if o is not ops.Pick]


def instances(operator, rng):
    """Terms of one operator, each with sizes and with what its kernel gives."""
    operands = [each(variable("x"))] if operator.arity is None else map(variable, "abcde"[: operator.arity])
    pattern = operator(*operands, *map(variable, operator.attrs))
    for _ in range(100):
        draw, sizes = Draw(rng), {name: rng.choice((0, 1, 2, 3)) for name in "mn"}
        try:
            term = Instance(draw).term(pattern, ops.Facts(draw.pick(DTYPES), draw.shape()))
            inputs = {part.attrs[0]: part for part in parts_of(term) if part.op is ops.Input}
            shapes = {name: tuple(dims.evaluate(dim, sizes) for dim in x.shape) for name, x in inputs.items()}
            wildness = rng.choice((FRACTIONS, SPECIAL))
            arrays = {name: elements(rng, x.dtype, shapes[name], x.bounds, wildness) for name, x in inputs.items()}
            yield term, sizes, evaluate(term, arrays, sizes)
        except (ArithmeticError, IndexError, Mismatch, ValueError):  # the operator does not take these
            continue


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
