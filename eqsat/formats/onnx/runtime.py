"""Running an ONNX graph: in ONNX Runtime where that is installed, else in ONNX's reference evaluator."""

from __future__ import annotations

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

from eqsat.formats.onnx.declared import reference_kernels
from eqsat.graph import Graph
from eqsat.ops.format import Runner


def has_onnxruntime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def session(graph: Graph, *, fused: bool = False, threads: int = 0) -> Any:
    """`fused` leaves ONNX Runtime's own optimizer on."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    if not fused:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory(prefix="eqsat-", ignore_cleanup_errors=True) as folder:
        graph.format.save(graph, path := Path(folder, "model.onnx"))
        return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def runner(graph: Graph) -> tuple[str, Runner]:
    kernels = reference_kernels(graph)
    if has_onnxruntime() and not kernels:
        loaded = session(graph)
        return "onnxruntime", lambda feeds: list(loaded.run(None, dict(feeds)))
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(graph.format.model(graph), new_ops=kernels)
    return "onnx.reference", lambda feeds: list(evaluator.run(None, dict(feeds)))
