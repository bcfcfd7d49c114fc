import numpy as np
import pytest

pytensor = pytest.importorskip("pytensor")

import pytensor.tensor as pt  # noqa: E402
from pytensor.graph import Apply, FunctionGraph, Op, ancestors  # noqa: E402
from pytensor.ifelse import ifelse  # noqa: E402
from pytensor.raise_op import Assert  # noqa: E402
from pytensor_graphs import FAST, B, W, X, Y, assert_close, compiled, drawn, feeds, without_compilers  # noqa: E402
from support import outputs  # noqa: E402

import eqsat  # noqa: E402
from eqsat.formats.pytensor import mode  # noqa: E402
from eqsat.show import listing  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:RandomStream|RandomVariable Ops|Setting default_update|Scan return")


@pytest.fixture(autouse=True)
def in_python():
    with without_compilers():
        yield


def gradient():
    """Of a denoising autoencoder, and the mask that it draws."""
    mask = pt.random.RandomStream(1).binomial(1, 0.75, size=X.shape)
    hidden = pt.sigmoid((mask.astype("float32") * X) @ W + B)
    return pytensor.grad(((X - pt.sigmoid(hidden @ W.T + B)) ** 2).mean(), W), mask


def count(function):
    return len(function.maker.fgraph.apply_nodes)


def operators(*variables):
    return [str(node.op) for node in {variable.owner: None for variable in ancestors(variables)} if node]


def is_product(op):
    return "dot" in str(op).lower() or str(op) == "Matmul"


def test_the_autoencoder_gradient_is_equal_and_keeps_its_draw():
    original, mask = gradient()
    printed = pytensor.dprint(original, file="str")
    result = eqsat.optimize(original)
    assert result.report.verification.status == "verified"
    assert len(operators(result.model)) < len(operators(original))
    assert mask in ancestors([result.model]) and result.model.type == original.type
    assert pytensor.dprint(original, file="str") == printed
    both = compiled([original, result.model])
    first, second = both(**feeds()), both(**feeds())
    assert_close(*first)
    assert_close(*second)
    assert not np.allclose(first[1], second[1])


def test_our_mode_compiles_the_autoencoder_to_no_more_nodes_and_draws_the_same():
    assert count(compiled(gradient()[0], mode())) <= count(compiled(gradient()[0], "FAST_RUN"))
    theirs, ours = (compiled(gradient()[0], each) for each in (FAST, mode(FAST)))
    for _ in range(2):
        assert_close(ours(**feeds()), theirs(**feeds()))


def test_our_mode_finds_what_fast_run_misses():
    """With a single column in the weight, three products would be cheaper than the sums, so its size must be known."""
    weight = pytensor.shared(np.ones((feeds()["x"].shape[1], 64), np.float32))
    output = X @ weight + Y @ weight + pt.tanh(X) @ weight
    theirs, ours = (compiled(output, each) for each in ("FAST_RUN", mode()))
    assert count(ours) == 2 < count(theirs)
    assert_close(ours(**feeds()), theirs(**feeds()))
    assert count(compiled(output, mode(exact=True))) == count(theirs)


@pytest.mark.parametrize("seed", range(100, 110))
def test_a_random_graph_comes_back_equal(seed):
    original = drawn(seed)
    result = eqsat.optimize(original, feeds=feeds())
    assert result.report.verification.status == "verified"
    assert original.type.is_super(result.model.type)
    assert_close(*compiled([result.model, original])(**feeds()))


def test_what_goes_in_as_a_list_comes_out_as_one_over_the_same_inputs():
    untouched = pt.exp(X)
    first, second = eqsat.optimize([X.T.T * 1 + 0, untouched]).model
    assert first is X and second is untouched
    graph = FunctionGraph([X, Y], [pt.exp(X), Y * 1])
    assert eqsat.optimize(graph).model[1] is graph.inputs[1]


def test_a_scalar_stays_a_scalar_and_a_tensor_a_tensor():
    scalar = pytensor.scalar.float64("s")
    originals = [pt.as_tensor(scalar) * 1, scalar * 2 * 3]
    assert [output.type for output in eqsat.optimize(originals).model] == [output.type for output in originals]


def test_a_shared_variable_stays_one_and_its_size_steers_the_order():
    tall, wide = (pytensor.shared(np.ones(shape, np.float32)) for shape in ((500, 2), (2, 500)))
    better = eqsat.optimize(tall @ wide @ X).model
    assert better.owner.inputs[0] is tall
    wide.set_value(np.full((2, 5), 2, np.float32))
    assert_close(*compiled([better, tall @ wide @ X])(**feeds()))


def test_unknown_sizes_do_not_turn_a_cheap_order_into_a_dear_one():
    for model in (X @ (W @ (W @ B)), X @ W @ W @ B):
        values = [v for v in ancestors([eqsat.optimize(model).model]) if v.owner and is_product(v.owner.op)]
        assert len(values) == 3 and all(v.ndim == 1 or 1 in v.type.shape for v in values)


class Mul(Op):
    """A user's operator that is named like one of PyTensor's."""

    __props__ = ()

    def make_node(self, x, y):
        return Apply(self, [x, y], [x.type()])

    def perform(self, node, inputs, storage):
        storage[0][0] = inputs[0] - inputs[1]


def test_a_users_operator_and_a_loop_pass_through_with_new_operands():
    own = Mul()(X * 1, pt.ones_like(X))
    rows = pytensor.scan(lambda row, total: total + row, [own + 0], pt.zeros_like(B))[0]
    result = eqsat.optimize(rows[-1], feeds=feeds())
    assert result.report.verification.status == "verified"
    (kept,) = (v.owner for v in ancestors([result.model]) if v.owner and isinstance(v.owner.op, Mul))
    assert kept.inputs[0] is X
    assert_close(compiled(result.model)(**feeds()), (feeds()["x"] - 1).sum(0))


def test_a_check_is_kept():
    checked = Assert("too small")(X * 1, X.shape[0] > 5)
    with pytest.raises(AssertionError, match="too small"):
        compiled(eqsat.optimize(checked + 0, verify=False).model)(**feeds())


def test_a_branch_that_is_not_taken_makes_no_sizes_equal():
    original = ifelse(pt.eq(X.shape[0], W.shape[0]), (X + W).sum(), X.sum() * 1)
    assert_close(compiled(eqsat.optimize(original).model)(**feeds()), feeds()["x"].sum())


def test_two_draws_stay_two():
    stream = pt.random.RandomStream(0)
    noise = stream.normal(size=(3,)) - stream.normal(size=(3,))
    assert compiled(eqsat.optimize(noise * 1).model)(**feeds()).all()


def test_it_converts_to_onnx_and_is_shown():
    original = pt.tanh(X @ W + B)
    given = {name: feeds()[name] for name in ("x", "W", "b")}
    assert_close(outputs(eqsat.optimize(original, to="onnx").model, **given)[0], compiled(original)(**feeds()))
    assert "input b: float32[W.shape[1]]" in listing(original)


def test_what_cannot_be_done_is_said(tmp_path):
    with pytest.raises(eqsat.EqsatError, match="works in place"):
        eqsat.optimize(compiled(pt.tanh(X @ W), FAST).maker.fgraph)
    with pytest.raises(eqsat.EqsatError, match="no file format"):
        eqsat.optimize(X + 0).save(tmp_path / "graph")
    with pytest.raises(eqsat.EqsatError, match="a list of variables"):
        eqsat.optimize([X, 3])


SQUARE, VECTOR = pt.matrix("square", shape=(256, 256)), pt.vector("vector", shape=(256,))
FORMULAS = {
    "a trace": lambda a, v: pt.trace(a @ a.T),
    "a diagonal matrix": lambda a, v: pt.diag(v) @ a,
    "an einsum": lambda a, v: pt.einsum("ij,kj->ik", a, a) @ v,
    "a Kronecker product": lambda a, v: pt.linalg.kron(v.reshape((16, 16)), v.reshape((16, 16))) @ v,
    "an identity": lambda a, v: (pt.eye(256) - pt.outer(v, v)) @ a,
    "an inverse": lambda a, v: pt.linalg.inv(a) @ v,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_gets_a_cheaper_form(name):
    original, rng = FORMULAS[name](SQUARE, VECTOR), np.random.default_rng(0)
    result = eqsat.optimize(original, verify=False)
    assert result.report.cost_after < 0.7 * result.report.cost_before
    given = {SQUARE: rng.normal(size=(256, 256)), VECTOR: rng.normal(size=256)}
    got, wanted = (each.eval(given, on_unused_input="ignore") for each in (result.model, original))
    np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-9)
