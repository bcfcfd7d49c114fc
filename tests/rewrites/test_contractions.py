"""Sums of products in any spelling: the forms that they take, and that their values stay."""

import random

import numpy as np
import pytest
from support import assert_same, model, normal, operators, outputs

import eqsat
from eqsat import ops
from eqsat.graph import Mismatch
from eqsat.graph.types import FLOAT64, INT64
from eqsat.library import LIBRARY
from eqsat.ops.bounds import Bounds
from eqsat.ops.einsum import einsum
from eqsat.ops.interpreter import evaluate, parts_of
from eqsat.workbench.rule_check.matching import in_full, matches


def ints(*values):
    return np.array(values, np.int64)


def graph(shapes, result, body, **arrays):
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    feeds = {name: normal(*shape, seed=seed) / 8 for seed, (name, shape) in enumerate(shapes.items())}
    return model(f"({inputs}) => (float{list(result)} y) {{ {body} }}", **arrays), feeds


N = 128
AB, IMAGE = {"a": (N, N), "b": (N, N)}, {"x": (2, 16, 64, 64)}
KERNEL, ONE = normal(16, 16, 3, 3) / 8, np.float32(1)
# A graph with its inputs, the share of its cost that may be left, and operators that must be gone.
GAINS = {
    "a vector last": (graph({**AB, "v": (N,)}, [N], "p = MatMul(a, b) y = MatMul(p, v)"), 0.3, ""),
    "an einsum of three": (graph({**AB, "v": (N,)}, [N], 'y = Einsum<equation="ij,jk,k->i">(a, b, v)'), 0.3, "Einsum"),
    "a diagonal": (graph(AB, [N], 'p = MatMul(a, b) y = Einsum<equation="ii->i">(p)'), 0.5, "MatMul Einsum"),
    "a broadcast that is summed": (
        graph(
            AB,
            [N, N],
            "u = Unsqueeze(a, two) p = Mul(u, b) y = ReduceSum<keepdims=0>(p, one)",
            one=ints(1),
            two=ints(2),
        ),
        0.1,
        "Mul ReduceSum",
    ),
    "a stored diagonal matrix": (
        graph({"a": (N, N)}, [N, N], "y = MatMul(d, a)", d=np.diag(normal(N))),
        0.2,
        "MatMul",
    ),
    "a stored triangle": (
        graph({"a": (N, N)}, [N, N], "y = MatMul(t, a)", t=np.tri(N, k=-1, dtype=np.float32).T.copy()),
        0.5,
        "MatMul",
    ),
    "a triangle of ones": (
        graph({"a": (N, N)}, [N, N], "z = Expand(o, s) t = Trilu<upper=0>(z) y = MatMul(t, a)", o=ONE, s=ints(N, N)),
        0.5,
        "MatMul Trilu",
    ),
    "an identity that is scaled": (
        graph({"a": (N, N), "v": (N,)}, [N, N], "e = EyeLike(a) d = Mul(e, v) y = MatMul(d, a)"),
        0.2,
        "MatMul EyeLike",
    ),
    "messages": (
        graph(
            {"x": (512, N), "w": (N, 4)},
            [64, 4],
            "z = ConstantOfShape(s) u = Unsqueeze(j, one) e = Expand(u, t)"
            ' m = ScatterElements<reduction="add">(z, e, x) y = MatMul(m, w)',
            s=ints(64, N),
            t=ints(512, N),
            j=np.arange(512) % 61,
            one=ints(1),
        ),
        0.6,
        "",
    ),
    "the mean of a convolution": (
        graph(IMAGE, [2, 16, 1, 1], "c = Conv<pads=[1,1,1,1]>(x, w) y = GlobalAveragePool(c)", w=KERNEL),
        0.6,
        "Conv",
    ),
    "the sum of a transposed convolution": (
        graph(
            IMAGE,
            [2, 16],
            "c = ConvTranspose(x, w, b) y = ReduceSum<keepdims=0>(c, s)",
            w=KERNEL,
            b=normal(16),
            s=ints(2, 3),
        ),
        0.2,
        "ConvTranspose",
    ),
    "a pooled convolution": (
        graph(IMAGE, [2, 16, 31, 31], "c = Conv(x, w) y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(c)", w=KERNEL),
        0.6,
        "AveragePool",
    ),
    "a maximum of sigmoids": (
        graph({"a": (N, N)}, [N], "p = Sigmoid(a) y = ReduceMax<axes=[1], keepdims=0>(p)"),
        0.5,
        "",
    ),
    "parallel max pools": (
        graph(
            IMAGE,
            [2, 48, 64, 64],
            "".join(f"p{k} = MaxPool<kernel_shape=[{k},{k}],pads={[k // 2] * 4}>(x) " for k in (5, 9, 13))
            + "y = Concat<axis=1>(p5, p9, p13)",
        ),
        0.4,
        "",
    ),
}


@pytest.mark.parametrize("name", GAINS)
def test_gain(name):
    (before, feeds), share, gone = GAINS[name]
    result = eqsat.optimize(before, verify=False)
    assert result.report.cost_after < share * result.report.cost_before
    assert not operators(result).keys() & gone.split()
    assert_same(before, result.model, **feeds)


def test_a_sum_of_squares_does_not_go_through_a_gram_matrix():
    """The columns of `a` nearly cancel. Squared first, they would leave only noise."""
    body = "p = MatMul(a, b) q = Mul(p, p) y = ReduceSum(q)"
    before, _ = graph({"a": (512, 2), "b": (2, 512)}, [1, 1], body)
    a, b = (1000 + normal(512, 2)), np.float32([[1], [-1]]) * normal(1, 512)
    got, wanted = (outputs(each, a=a, b=b) for each in (eqsat.optimize(before, verify=False).model, before))
    np.testing.assert_allclose(got, wanted, rtol=1e-4)


def test_a_product_does_not_move_in_front_of_a_difference():
    a, u, rule = eqsat.tensor("a", [N, N]), eqsat.tensor("u", [N, 1]), LIBRARY["contract"]
    plus, minus = (next(matches(rule.patterns[0], op(a, u @ u.T) @ u)) for op in (ops.Add, ops.Sub))
    assert rule.rewrite(plus) and not rule.rewrite(minus)


def test_a_mask_is_not_regrouped():
    body = "m = Log(a) p = MatMul(m, b) y = MatMul(p, v)"
    assert not eqsat.optimize(
        graph({**AB, "v": (N,)}, [N], body)[0], verify=False, skip="vector-as-column"
    ).report.rules


def test_a_nan_that_the_graph_tests_for_is_still_spread():
    body = "e = EyeLike(a) p = MatMul(e, a) n = IsNaN(p) y = Cast<to=1>(n)"
    before, feeds = graph({"a": (N, N)}, [N, N], body)
    feeds["a"][0, 0] = np.nan
    assert_same(before, eqsat.optimize(before, verify=False).model, **feeds)


def test_an_argmax_keeps_the_ties_of_a_function_that_saturates():
    before = model("(float[2,3] x) => (int64[2,1] y) { p = Sigmoid(x) y = ArgMax<axis=1>(p) }")
    assert_same(before, eqsat.optimize(before).model, x=np.float32([[50, 60, 70], [0, 2, 1]]))


def test_a_regrouping_is_explained():
    result = eqsat.optimize(GAINS["a vector last"][0][0], verify=False, skip="vector-as-column")
    assert [step.rule for chain in result.explain().chains for step in chain.steps] == ["contract"]


class Drawn:
    """Random sums of products, over inputs of whole numbers, so that every order gives the same bits."""

    def __init__(self, seed):
        self.rng, self.arrays = random.Random(seed), {}

    def leaf(self, shape, bounds=None):
        name, numbers = f"x{len(self.arrays)}", np.random.default_rng(self.rng.getrandbits(32))
        low, high, dtype = (-2, 3, FLOAT64) if bounds is None else (bounds.low, bounds.high + 1, INT64)
        self.arrays[name] = numbers.integers(low, high, shape).astype(dtype)
        return ops.Input(name, ops.Facts(dtype, shape, *([bounds] if bounds else [])))

    def size(self):
        return self.rng.choice((1, 2, 4, 6, 6, 12))

    def term(self, shape, depth):
        rng, rank, axis = self.rng, len(shape), self.rng.randrange(max(len(shape), 1))

        def sub(*own):
            return self.term(own, depth - 1)

        def narrow():
            return sub(*(rng.choice((1, n)) for n in shape[rng.randrange(2) :]))

        def around(size):
            return (*shape[:axis], size, *shape[axis + 1 :])

        k, order = self.size(), rng.sample(range(rank), rank)
        options = [
            lambda: sub(*shape) * narrow(),
            lambda: ops.Expand(narrow() * narrow(), shape),
            lambda: sub(*shape) * rng.choice((2, -1, 0.5)),
            lambda: sub(*shape) ** 2,
            lambda: rng.choice((ops.Add, ops.Sub))(sub(*shape), sub(*shape)),
            lambda: ops.Reshape(sub(*(shape[i] for i in order)), shape),
            lambda: ops.Transpose(sub(*(shape[order.index(i)] for i in range(rank))), order),
            lambda: ops.ReduceSum(sub(*shape[:axis], k, *shape[axis:]), axis),
            lambda: ops.ReduceMean(sub(*shape, 4), rank),
            lambda: sub(*shape, k) @ sub(k),
        ]
        if rank:
            options += [
                lambda: ops.Diagonal(sub(*shape, shape[-1])),
                lambda: ops.Gather(sub(*around(k)), self.leaf(shape[axis : axis + 1], Bounds(-k, k - 1)), axis),
                lambda: ops.Cast(ops.OneHot(self.leaf(shape[:-1], Bounds(0, shape[-1] - 1)), shape[-1]), FLOAT64),
                lambda: ops.ScatterAdd(
                    ops.Fill(np.float64(0), shape), self.leaf((k,), Bounds(0, shape[axis] - 1)), sub(*around(k)), axis
                ),
            ]
        if rank > 1:
            k = rng.choice((k, *shape[-2:]))
            options += [lambda: sub(*shape[:-1], k) @ sub(*shape[rng.choice((0, -2)) : -2], k, shape[-1])] * 8
            options += [lambda: ops.ReduceSum(sub(*shape[:-1], 1, k) * sub(shape[-1], k), rank)] * 2
        if rank > 1 and shape[-1] == shape[-2]:
            source = rng.choice((lambda: ops.Fill(np.float64(1), shape), lambda: sub(*shape)))
            options += [lambda: ops.DiagonalMatrix(sub(*shape[:-1]))] * 4
            options += [lambda: ops.Triangle(source(), rng.random() < 0.5, rng.choice((0, 0, 1, -1)))] * 4
        return rng.choice(options)() if depth > 0 and rank < 4 and rng.random() < 0.85 else self.leaf(shape)


@pytest.mark.parametrize("name", ["sum-is-product", "contract", "skip-zeros", "contract-without-zeros"])
def test_random_contractions_keep_their_numbers_and_spread_no_nan(name):
    rule, fired = LIBRARY[name], 0
    for seed in range(150):
        drawn = Drawn(seed)
        whole = drawn.term(tuple(drawn.size() for _ in range(drawn.rng.choice((1, 2, 2, 3)))), 3)
        for array in drawn.arrays.values():
            if array.dtype == FLOAT64 and drawn.rng.random() < 0.2:
                array.flat[drawn.rng.randrange(array.size)] = -np.inf if rule.hides_nans else np.nan
        for match in (match for pattern in rule.patterns for match in matches(pattern, *parts_of(whole))):
            for old, new in rule.rewrite(match):
                wanted, got = (evaluate(in_full(side), drawn.arrays, {}) for side in (old, new))
                np.testing.assert_array_equal(np.where(np.isnan(wanted), np.nan, got), wanted, str(seed), strict=True)
                fired += 1
    assert fired >= 3


@pytest.mark.parametrize("equation", ["ii->i", "iji->j", "iij,jk->ki", "iii"])
def test_einsum_with_a_diagonal(equation):
    arrays = {f"x{i}": normal(*[3] * len(word), seed=i) for i, word in enumerate(equation.split("->")[0].split(","))}
    term = einsum(equation, [eqsat.tensor(name, array.shape) for name, array in arrays.items()])
    np.testing.assert_allclose(evaluate(term, arrays, {}), np.einsum(equation, *arrays.values()), rtol=1e-5)


def test_einsum_makes_no_diagonal():
    with pytest.raises(Mismatch):
        einsum("i->ii", [eqsat.tensor("x", [3])])
