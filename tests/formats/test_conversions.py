"""Where frameworks read one operator differently, a conversion to ONNX keeps the framework's values or is refused."""

import json

import numpy as np
import pytest
from support import outputs

import eqsat

RELAY = "def @main(%x: Tensor[(2, 3), float32]) {{ {} }}"
CLIP = {"op": "clip", "name": "y", "attrs": {"a_min": "1", "a_max": "-1"}, "inputs": [[0, 0, 0]]}
DATA = {"op": "null", "name": "x", "attrs": {"__shape__": "(2, 3)"}, "inputs": []}
NNABLA = """network {{ name: "net" batch_size: 2
    variable {{ name: "x" type: "Buffer" shape {{ dim: 2 dim: 3 }} }}
    variable {{ name: "y" type: "Buffer" shape {{ dim: 2 dim: {} }} }}
    function {{ name: "p" type: "Pad" input: "x" output: "y"
        pad_param {{ pad_width: {} pad_width: 0 mode: "reflect" }} }} }}
"""
REFUSED = {
    "Relay's clip": (RELAY.format("clip(%x, a_min=1f, a_max=-1f)"), "limits are reversed"),
    "MXNet's clip": (
        json.dumps({"nodes": [DATA, CLIP], "arg_nodes": [0], "heads": [[1, 0, 0]]}),
        "limits are reversed",
    ),
    "NNabla's Pad": (NNABLA.format(6, 3), "reflects by more than the axis holds"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_stays_in_its_own_format_and_is_not_converted(tmp_path, name):
    text, cause = REFUSED[name]
    (tmp_path / "model").write_text(text)
    assert eqsat.optimize(tmp_path / "model", verify=False).report.nodes_after == 1
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(tmp_path / "model", to="onnx")


def test_the_longest_plain_reflection_converts(tmp_path):
    (tmp_path / "model").write_text(NNABLA.format(5, 2))
    assert eqsat.optimize(tmp_path / "model", to="onnx").report.verified


@pytest.fixture
def x():
    return pytest.importorskip("pytensor.tensor").tensor("x", dtype="float32", shape=(3,))


def test_pytensors_floor_division_of_floats_is_not_converted(x):
    with pytest.raises(eqsat.EqsatError, match="IntDiv"):
        eqsat.optimize(x // np.float32(0.1), to="onnx", verify=False)


def test_a_sum_narrows_its_total_and_not_each_term(x):
    converted = eqsat.optimize(x.sum(dtype="int64"), to="onnx", verify=False).model
    assert outputs(converted, x=np.float32([1, 0.7, 0.6]))[0] == 2
