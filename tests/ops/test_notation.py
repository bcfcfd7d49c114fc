import operator
import random

import numpy as np
from support import model

from eqsat import load, ops
from eqsat.listing.formulas import Writer
from eqsat.listing.lookup import Index
from eqsat.ops.facts import of_type
from eqsat.ops.interpreter import evaluate
from eqsat.ops.notation import written
from eqsat.ops.op import ref

GRAPH = load(model("(double[2,2] a, double[2,2] b) => (double[2,2] y) { y = Add(a, b) }"))
VALUES = {"a": np.array([[1.5, 2], [0.5, 3]]), "b": np.array([[2.0, 0.25], [1, 4]])}
A, B = (ref(name, of_type(type)) for name, type in GRAPH.inputs.items())
STEPS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul]
STEPS += [
    lambda x, y: -x,
    lambda x, y: x**2 * -3,
    lambda x, y: ops.Pow(-2, ops.Floor(ops.Tanh(x))),
    lambda x, y: ops.Gemm([x, y, A], True, False),
    lambda x, y: ops.Reshape(ops.Gather(x, ops.const(1), 1), (2, 1)) + y,
    lambda x, y: ops.Slice(x, ((1, 2, 1), (0, 2, 1))) * y,
    lambda x, y: ops.Reshape(ops.Slice(x, ((0, 2, 1), (1, 2, 1))), (2,)) * y,
    lambda x, y: ops.Cast(x < y, x.dtype) + x,
]


def test_python_reads_a_formula_as_the_term_that_it_was():
    for seed in range(200):
        generator, terms = random.Random(seed), [A, B]
        for _ in range(7):
            terms.append(generator.choice(STEPS)(*generator.choices(terms[-3:], k=2)))
        before, text = Writer(Index(GRAPH)).statements(terms[-1])
        scope = {**VALUES, "Floor": np.floor, "Tanh": np.tanh, "float64": np.float64}
        with np.errstate(all="ignore"):
            exec("\n".join(f"{name} = {formula}" for name, formula in [*before, ("y", text)]), scope)
        np.testing.assert_allclose(scope["y"], evaluate(terms[-1], VALUES, {}), rtol=1e-9, err_msg=text)


def test_only_needed_parentheses_are_written():
    assert written((A + B) * A - (B - A) + A * B) == "(a + b) * a - (b - a) + a * b"


def test_a_repeated_part_is_written_once_however_deep():
    term = A
    for _ in range(2000):
        term = term + term
        assert term.facts.shape == (2, 2)
    before, text = Writer(Index(GRAPH)).statements(term)
    assert (len(before), before[0], text) == (1999, ("t", "a + a"), "t_1998 + t_1998")
