"""Equal, different or unknown."""

import numpy as np
import pytest
from support import model, normal, outputs

import eqsat
from eqsat import EqsatError, demo, equivalent, tensor
from eqsat.ops import Abs, Cos, Log, Relu, Sin

x, y = tensor("x", ["n", 3]), tensor("y", ["n", 3])


def test_equal_names_its_rules():
    answer = equivalent(x * y + x * x, x * (x + y))
    assert answer and (answer.status, answer.rules) == ("equal", ("factor",))
    assert equivalent(x + y, y + x).rules == ()
    assert equivalent(demo.default_mask(), tensor("x", [1, 1, 1, 128]))


def test_the_rules_include_those_that_a_shortcut_rests_on():
    w = normal(3, 4)
    assert "scale-into-columns" in equivalent(Relu(x @ w * 2), Relu(x @ (w * 2))).rules


def test_different_comes_with_inputs_that_show_it():
    answer = equivalent(Relu(x + y), Relu(x) + Relu(y))
    assert not answer and answer.status == "different"
    a, b = (answer.counterexample[name] for name in "xy")
    assert not np.allclose(np.maximum(a + b, 0), np.maximum(a, 0) + np.maximum(b, 0))


def test_a_nan_is_a_difference_on_either_side():
    assert equivalent(Log(x), Log(Abs(x))).status == equivalent(Log(Abs(x)), Log(x)).status == "different"


def test_agreeing_on_samples_proves_nothing():
    assert equivalent(Sin(x) * Sin(x), 1 - Cos(x) * Cos(x)).status == "unknown"
    assert equivalent(x * 1.00001, x).status == "unknown"
    assert equivalent([x + y, x * 1.00001], [y + x, x]).status == "unknown"


def test_weights_that_differ_in_one_bit_are_not_proven_equal():
    w = normal(3, 600)
    other = w.copy()
    other[-1, -1] = np.nextafter(w[-1, -1], np.float32(9))
    assert equivalent(x @ w, x @ w.copy()) and equivalent(x @ w, x @ other).status == "unknown"


def test_exact_proves_less():
    assert equivalent(x - x + y, y) and equivalent(x - x + y, y, exact=True).status == "unknown"


def test_a_model_equals_its_optimized_file(tmp_path):
    graph = Relu(x @ normal(3, 6000) * 2)
    eqsat.optimize(graph, verify=False).save(path := tmp_path / "small.onnx")
    assert "scale-into-columns" in equivalent(graph, path).rules and equivalent(path, graph)


def test_one_operator_in_two_opsets_is_not_the_same():
    text = "(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis = 1>(x) }"
    assert equivalent(model(text, 11), model(text, 13)).status == "different"
    assert equivalent(model(text, 13), model(text, 17))


def test_a_fixed_size_is_a_difference():
    dynamic, fixed = (model(f"(float[{n},3] x) => (float[{n},3] y) {{ y = Relu(x) }}") for n in ("n", 2))
    answer = equivalent(dynamic, fixed)
    assert answer.status == "different" and len(outputs(dynamic, **answer.counterexample)[0]) != 2
    assert equivalent(fixed, dynamic)


def test_random_numbers_are_never_equal():
    noisy = model("(float[3] x) => (float[3] y) { y = RandomNormalLike(x) }")
    assert equivalent(noisy, noisy).status == "unknown"


def test_interfaces_that_do_not_correspond():
    with pytest.raises(EqsatError, match="2 outputs, and the second 1"):
        equivalent([x, y], x)
    with pytest.raises(EqsatError, match=r"the input 'x' is float32\[n, 3\] in one, int64\[n, 3\] in the other"):
        equivalent(x, tensor("x", ["n", 3], "int64"))
