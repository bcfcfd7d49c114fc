"""What the tests of show, edit and strip share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

from eqsat import load
from eqsat.cli import eqsat

SAMPLES = Path(__file__).parent.parent.parent / "shared" / "samples"


def model(text, opset=17, ir_version=8, **arrays):
    """A model from the text of its graph, with `arrays` as further initializers."""
    proto = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "my" : 1]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


def graph(text, **options):
    return load(model(text, **options))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def run(graph, **feeds):
    """In the format's runtime. An ONNX model must also pass the strict checker."""
    if graph.format.name == "ONNX":
        onnx.checker.check_model(graph.format.model(graph), full_check=True)
    return graph.format.runner(graph)[1](feeds)


def command(*arguments):
    """The output of a command, or the error that it raises."""
    result = CliRunner().invoke(eqsat, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def sample(name):
    if not (SAMPLES / name).exists():
        pytest.skip("the samples are absent")
    return SAMPLES / name


def test_showing_and_editing_do_not_load_the_engine():
    code = "import sys, eqsat.show, eqsat.edit; print('egglog' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
