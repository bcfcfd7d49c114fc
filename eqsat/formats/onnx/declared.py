"""What an ONNX model needs in order to hold and to run the operators that users declare."""

from typing import Any

from onnx import ModelProto

from eqsat.graph import Graph
from eqsat.ops.declared import DECLARED, Declared


def used_in(graph: Graph) -> list[Declared]:
    return [DECLARED[op] for op in graph.operators() if op in DECLARED] if DECLARED else []


def import_domains(graph: Graph, model: ModelProto) -> None:
    for domain in sorted({op.domain for op in used_in(graph)} - {entry.domain for entry in model.opset_import}):
        model.opset_import.add(domain=domain, version=1)


def reference_kernels(graph: Graph) -> list[Any]:
    """For ONNX's reference evaluator, the only runtime that can call a Python function."""
    return [_kernel(op) for op in used_in(graph)]


def _kernel(op: Declared) -> type:
    from onnx.reference.op_run import OpRun

    def run(self: Any, *arrays: Any, **attrs: Any) -> tuple[Any]:
        given = (attrs[name] for name in op.attrs)
        return (op.run(arrays, tuple(tuple(value) if isinstance(value, list) else value for value in given)),)

    return type(op.name, (OpRun,), {"op_domain": op.domain, "_run": run})
