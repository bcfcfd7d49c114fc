"""What the tests share: models from text, running them, and the command."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from click.testing import CliRunner

from eqsat.cli import eqsat

ROOT = Path(__file__).parents[1]


def model(text, opset=17, ir_version=8, **arrays):
    """A model from the text of its graph, with `arrays` as further initializers."""
    proto = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "my" : 1]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def outputs(proto, **feeds):
    """Of a message or a file, which must pass the strict checker, in ONNX Runtime with its optimizer off."""
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    source = proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else proto
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(before, after, **feeds):
    for wanted, got in zip(outputs(before, **feeds), outputs(after, **feeds), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


def operators(result):
    return Counter(result.report.operators_after)


def command(*arguments):
    """What a command prints, in this process. Bad input raises EqsatError."""
    result = CliRunner().invoke(eqsat, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def python(*arguments, **options):
    """Runs a fresh interpreter."""
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def shared(name):
    """A file that is kept beside the checkout. The test is skipped without it."""
    if not (path := ROOT.parent / "shared" / name).exists():
        pytest.skip(f"{name} is absent")
    return path
