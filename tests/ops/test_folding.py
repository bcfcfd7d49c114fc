"""Float16 constants are computed in float32, and rounded once."""

import pickle

import numpy as np
import pytest
from onnx import numpy_helper
from support import model, outputs

import eqsat
from eqsat import ops
from eqsat.graph.constants import SMALL


def halves(*values):
    return np.array(values, np.float16)


def folded(text, **constants):
    graph = eqsat.optimize(model(text, opset=18, **constants), exact=True, verify=False).model.graph
    assert not graph.node
    return numpy_helper.to_array(next(tensor for tensor in graph.initializer if tensor.name == "y"))


def test_the_statistics_of_a_normalization_do_not_overflow():
    y = folded(
        "() => (float16[4] y) { y = LayerNormalization(c, s) }", c=halves(300, -300, 100, -100), s=halves(*[1] * 4)
    )
    np.testing.assert_array_equal(y, (np.array([3, -3, 1, -1]) / 5**0.5).astype(np.float16), strict=True)


def test_a_sum_does_not_lose_its_small_terms():
    terms = np.repeat(halves(2048, *[1] * 64)[:, None], 2, 1)
    assert folded("() => (float16[1,2] y) { y = ReduceSum(c, axes) }", c=terms, axes=np.int64([0])).tolist() == [
        [2112] * 2
    ]


def test_a_spelled_out_log_softmax_keeps_its_smallest_result():
    body = "m = ReduceMax(c) d = Sub(c, m) e = Exp(d) s = ReduceSum(e) l = Log(s) y = Sub(d, l)"
    y = folded(f"() => (float16[2] y) {{ {body} }}", c=halves(0, 10))
    np.testing.assert_allclose(y, [-10, -4.54e-5], rtol=3e-3)


@pytest.mark.parametrize("size", [1, SMALL + 1], ids=["small", "weight"])
def test_a_chain_is_rounded_once(size):
    a = halves(*[2048] * size)
    a[1:] -= 2 * (np.arange(size - 1) % 2).astype(np.float16)
    total = ops.const(a) + ops.const(halves(1))
    assert total.array[0] == 2048
    np.testing.assert_array_equal((total - ops.const(a)).array, halves(*[1] * size), strict=True)


def test_a_cast_to_float16_rounds():
    half = ops.Cast(ops.const(np.float32(2049)), np.dtype(np.float16))
    assert (half - 2048).array == 0


def test_a_pickled_constant_is_the_same_constant():
    third = (ops.const(halves(1)) / 3).value
    assert pickle.loads(pickle.dumps(third)) is third


def test_the_kernel_of_a_users_operator_gets_float16():
    @eqsat.operator()
    def last_bit(x):
        return np.spacing(x)

    assert last_bit(ops.const(halves(2048)) + 1).array == 2


@pytest.mark.parametrize(
    ("op", "items", "folds"),
    [
        ("ReduceSum", np.int64([-(2**63), 1, -3]), False),
        ("ReduceSum", np.int64([2**53 + 1, 2]), False),
        ("ReduceProd", np.int32([2**30, 4]), False),
        ("ReduceSum", np.int32([2**30, -5]), True),
        ("ReduceProd", np.int32([1, 3, 224, 224]), True),
    ],
)
def test_a_total_of_integers_is_folded_only_where_runtimes_agree(op, items, folds):
    before = model(f"() => ({items.dtype}[1] y) {{ y = {op}(x) }}", x=items)
    after = eqsat.optimize(before, verify=False).model
    assert (not after.graph.node) == folds
    assert outputs(after)[0].tolist() == outputs(before)[0].tolist()


@pytest.mark.parametrize("reader", ["ReduceMax(m)", "ReduceSum(m)", "ArgMax(m)", "Cast<to = 7>(m)"])
def test_a_large_constant_that_cannot_be_folded_is_left_to_the_runtime(reader):
    """Runtimes round the mean of integers differently, which shows only when the weight is computed."""
    table = np.arange(12000, dtype=np.int32).reshape(4, 3000)
    kind = "int32" if reader.startswith("Reduce") else "int64"
    text = f"() => ({kind}[?, ?] y) {{ m = ReduceMean<axes = [0]>(c) y = {reader} }}"
    original = model(text, opset=17, c=table)
    result = eqsat.optimize(original)
    assert "ReduceMean" in result.report.operators_after
    np.testing.assert_array_equal(outputs(result.model)[0], outputs(original)[0], strict=True)


@pytest.mark.parametrize(
    ("operator", "element", "expected"),
    [("ReduceMean", -3e38, -np.inf), ("ReduceL2", 1e20, np.inf), ("ReduceLogSum", 3e38, np.inf)],
)
def test_a_total_overflows_where_the_runtimes_does(operator, element, expected):
    text, c = f"() => (float[1] y) {{ y = {operator}(c) }}", np.full(2, element, np.float32)
    assert folded(text, c=c).tolist() == outputs(model(text, opset=18, c=c))[0].tolist() == [expected]
