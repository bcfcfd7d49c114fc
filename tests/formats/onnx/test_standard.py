"""The node tests of the ONNX standard, as they are and with their inputs made constants.

A sample runs by default, and all of them with EQSAT_ALL_NODE_TESTS=1.
"""

import functools
import os
import warnings
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import eqsat
from eqsat.formats.onnx.opaque import RANDOM

SHARES = 40
ALL = bool(os.environ.get("EQSAT_ALL_NODE_TESTS"))


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def plain(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def in_reference(model, feeds):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ReferenceEvaluator(model).run(None, feeds)


def assert_same(got, wanted, case):
    if isinstance(wanted := plain(wanted), list) or wanted is None:
        assert got is None if wanted is None else len(got) == len(wanted)
        for pair in zip(got or (), wanted or ()):
            assert_same(*pair, case)
        return
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape
    assert got.dtype == wanted.dtype or wanted.dtype.kind in "OU"
    if "float" not in wanted.dtype.name:
        np.testing.assert_array_equal(got, wanted)
        return
    # The standard's tolerance is that of one kernel. Regrouping may cost the last float32 bits of the largest element.
    # Half precision is computed in float32 and rounded once, which may move each element by its own last bit.
    last_bit = {"float16": 2**-10, "bfloat16": 2**-7}.get(wanted.dtype.name, 0)
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    slack = 4 * 2**-23 * min(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1000)
    np.testing.assert_allclose(got, wanted, max(case.rtol, last_bit), case.atol + slack)


def with_constant_inputs(model, feeds):
    frozen = onnx.ModelProto()
    frozen.CopyFrom(model)
    frozen.ir_version = max(frozen.ir_version, 4)
    tensors = [value.name for value in model.graph.input if value.type.HasField("tensor_type")]
    frozen.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in tensors)
    del frozen.graph.input[:]
    frozen.graph.input.extend(value for value in model.graph.input if value.name not in tensors)
    return frozen, {name: value for name, value in feeds.items() if name not in tensors}


def passes(step):
    try:
        step()
    except Exception:
        return False
    return True


def verify(case, constant):
    """Returns whether a runtime could judge the result."""
    inputs, outputs = case.data_sets[0]
    arrays = (np.asarray(value) if isinstance(value, np.generic) else plain(value) for value in inputs)
    model, feeds = case.model, dict(zip((value.name for value in case.model.graph.input), arrays))
    if constant:
        model, feeds = with_constant_inputs(model, feeds)
    result = eqsat.optimize(model, verify=False).model
    if passes(lambda: onnx.checker.check_model(model, full_check=True)):
        onnx.checker.check_model(result, full_check=True)
    if any(node.op_type in RANDOM - {"Dropout"} for node in model.graph.node):
        return False
    for run in (in_onnxruntime, in_reference):
        if passes(lambda run=run: assert_same(run(model, feeds), list(outputs), case)):
            assert_same(run(result, feeds), list(outputs), case)
            return True
    return False


@pytest.mark.parametrize("share", range(SHARES if ALL else 1))
@pytest.mark.parametrize("constant", [False, True], ids=["as it is", "constant inputs"])
def test_node_tests_of_the_standard(share, constant):
    chosen = [case for case in cases() if zlib.crc32(case.name.encode()) % SHARES == share]
    failures, judged = [], 0
    for case in chosen:
        try:
            judged += verify(case, constant)
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    print(f"{judged} of {len(chosen)} judged")
    assert not failures, "\n".join(failures)
    assert judged > 0.8 * len(chosen)
