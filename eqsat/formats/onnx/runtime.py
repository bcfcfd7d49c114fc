"""Running an ONNX graph: in ONNX Runtime where that is installed, else in ONNX's reference evaluator."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import onnx

from eqsat.formats.onnx import worker
from eqsat.formats.onnx.declared import reference_kernels
from eqsat.graph import Graph
from eqsat.ops.format import Feeds, Runner
from eqsat.support.errors import EqsatError, check_names
from eqsat.support.files import scratch_folder
from eqsat.support.processes import Helper

PATIENCE, BYTES_A_SECOND = 5, 2e6  # seconds for a run with a Loop, and more for its weights
# What ONNX Runtime puts around the cause of an error: codes, the model's path, and places in its C++ source.
CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code returned while running "
    r"| node\. Name:'.*?' Status Message"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(]*::[^(]*\(.*?\)(?: const)?(?: \[with .*?\])?|\w+) "
)


def has_onnxruntime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def session(
    graph: Graph, *, fused: bool = False, threads: int = 0, blocked: bool = True, provider: str = worker.CPU
) -> Any:
    """A session in this process, for timing.

    `fused` leaves ONNX Runtime's own optimizer on, which then lays out convolutions in blocks if `blocked`.
    """
    import onnxruntime as ort

    options = ort.SessionOptions() if fused else worker.plain_options(ort)
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    if fused and not blocked:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with _saved(graph) as path:
        return worker.load(ort, path, options, provider)


def provider_named(name: str) -> str:
    """Such as "cuda" or "CUDAExecutionProvider"."""
    import onnxruntime as ort

    known = {own.lower().removesuffix("executionprovider"): own for own in ort.get_available_providers()}
    check_names([short := name.lower().removesuffix("executionprovider")], known, "installed provider")
    return str(known[short])


def footprint(graph: Graph, feeds: Feeds, threads: int, provider: str) -> tuple[float, float | None]:
    """The seconds that loading takes, and the most megabytes that a new process needs to load and run it."""
    helper = Helper(worker.Server, "ONNX Runtime")
    try:
        with _saved(graph) as path:
            helper.call("reserve", sys.path)
            return cast(tuple[float, float | None], helper.call("footprint", path, dict(feeds), threads, provider))
    finally:
        helper.end()


def timed(graph: Graph) -> Runner:
    """For timing a few nodes. A convolution on its own would pay for a change of layout there and back."""
    loaded = session(graph, fused=True, threads=1, blocked=False)
    return lambda feeds: list(loaded.run(None, dict(feeds)))


def runner(graph: Graph, source: Any = None, fused: bool = False) -> tuple[str, Runner]:
    """`source` is the path or the message that the graph was read from. It is run in place of what we would write.

    `fused` leaves ONNX Runtime's own optimizer on.
    """
    if isinstance(source, str | os.PathLike):
        form = onnx.serialization.registry.get_format_from_file_extension(Path(source).suffix)
        source = os.path.abspath(source) if form in (None, "protobuf") else onnx.load(source)
    kernels = reference_kernels(graph)
    if has_onnxruntime() and not kernels:
        return "onnxruntime", _Session(graph, source, fused)
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(graph.format.model(graph) if source is None else source, new_ops=kernels)
    if source is not None:
        _check_outputs(graph, evaluator.output_names)
    return "onnx.reference", lambda feeds: list(evaluator.run(None, dict(feeds)))


class _Session:
    """A Runner in a process of its own. On made-up inputs a Loop may never end, so its runs have a time limit."""

    def __init__(self, graph: Graph, source: str | onnx.ModelProto | None, fused: bool) -> None:
        weights = sum(value.nbytes for part in graph.walk() for value in part.constants.values())
        self._seconds = PATIENCE + weights / BYTES_A_SECOND if "Loop" in graph.operators() else None
        self._helper = Helper.reserved(worker.Server, "ONNX Runtime")
        release = weakref.finalize(self, self._helper.release)
        release.atexit = False
        try:
            with ExitStack() as files:
                if source is None:
                    self._call("load", files.enter_context(_saved(graph)), fused)
                else:
                    model = source if isinstance(source, str) else source.SerializeToString()
                    _check_outputs(graph, self._call("load", model, fused))
        except Exception:
            release()
            raise

    def __call__(self, feeds: Feeds) -> list[Any]:
        return list(self._call("run", dict(feeds), self._seconds))

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return self._helper.call(method, *arguments)
        except RuntimeError as error:
            error.args = (CLUTTER.sub("", " ".join(str(error).split())),)
            raise


def _check_outputs(graph: Graph, names: Sequence[str]) -> None:
    if tuple(names) != graph.outputs:
        raise ValueError("the file has other outputs")


@contextmanager
def _saved(graph: Graph) -> Iterator[str]:
    with scratch_folder() as folder:
        try:
            graph.format.save(graph, folder / "model.onnx")
        except EqsatError as error:  # `scratch_folder` says which folder is meant, and how to choose another
            raise error.__cause__ if isinstance(error.__cause__, OSError) else error from None
        yield str(folder / "model.onnx")
