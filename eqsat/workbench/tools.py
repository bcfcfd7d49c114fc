"""Optimizers as functions from file to file, each at its defaults, and a process of its own for one to run in."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

from eqsat.support.errors import printable
from eqsat.support.processes import Child

Tool = Callable[[str, str], object]  # reads the first path and writes the second
# The child finds modules where its parent does. It is given the work on its standard input.
CHILD = "import pickle, sys; sys.path[:] = sys.argv[1:]; pickle.load(sys.stdin.buffer)[1]()"


def _onnxsim(source: str, target: str) -> None:
    onnx, onnxsim = map(importlib.import_module, ("onnx", "onnxsim"))
    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def _onnxslim(source: str, target: str) -> None:
    onnx, onnxslim = map(importlib.import_module, ("onnx", "onnxslim"))
    onnx.save(onnxslim.slim(onnx.load(source)), target)


def _onnxscript(source: str, target: str) -> None:
    ir, optimizer = map(importlib.import_module, ("onnx_ir", "onnxscript.optimizer"))
    optimizer.optimize(model := ir.load(source))
    ir.save(model, target)


def _onnxruntime(source: str, target: str) -> None:
    """At the basic level, the highest that writes standard operators only."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.optimized_model_filepath = target
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


PEERS: dict[str, Tool] = {  # each under the name of its module
    "onnxsim": _onnxsim,
    "onnxslim": _onnxslim,
    "onnxscript": _onnxscript,
    "onnxruntime": _onnxruntime,
}


def installed_peers() -> list[str]:
    return [name for name in PEERS if importlib.util.find_spec(name)]


def ours(options: Mapping[str, Any], source: str, target: str) -> None:
    """Unchecked, as the peers are. The comparison checks every result alike."""
    from eqsat.api.optimizer import optimize

    optimize(source, verify=False, **options).save(target)


class ToolFailure(Exception):
    def __init__(self, status: str, detail: str) -> None:
        self.status, self.detail = status, detail


def run_apart(payload: bytes, timeout: float) -> float:
    """Does packed work in a new process, and returns the seconds from its start to its end."""
    with tempfile.TemporaryFile() as work, tempfile.TemporaryFile() as log:
        work.write(payload)
        work.seek(0)
        started = time.perf_counter()
        child = Child("-c", CHILD, *sys.path, group=True, stdin=work, stdout=log, stderr=log)
        try:
            code = child.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise ToolFailure("timed out", f"no answer in {timeout:g} s") from None
        finally:
            seconds = time.perf_counter() - started
            child.end()
        if code:
            log.seek(max(log.tell() - 4096, 0))
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ToolFailure("crashed", printable(last_line[:200]) if code > 0 and last_line else child.ending())
    return seconds
