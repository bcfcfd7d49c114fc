"""`compare` and `sweep` for PyTorch's functions, modules and programs."""

import io
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from eqsat.api.in_torch import callable_of, copied, eagerly, format_of, latencies, own_copy
from eqsat.api.optimizer import BASELINES, captured, optimize
from eqsat.api.report import Report, VerificationError
from eqsat.formats.torch import from_torch
from eqsat.formats.torch.program import as_program
from eqsat.formats.torch.runtime import as_arrays, seeded
from eqsat.graph import Graph
from eqsat.ops.analysis import analyse
from eqsat.support.errors import EqsatError, brief, check_names
from eqsat.support.table import Row
from eqsat.verify.compare import difference
from eqsat.verify.outputs import output_tolerances
from eqsat.workbench.models import is_pytorch

STRATEGIES = {name: name for name in BASELINES} | {"saturation": "saturation", "eqsat": "saturation"}
CAPTURING = {"example_inputs": None, "example_kwargs": None, "dynamic_shapes": None, "trainable": False}
_EXPORTING = threading.Lock()  # export changes the state of the whole process


class Portable:
    """A model that can be pickled, which a program cannot. `with` gives it back, to one thread at a time."""

    def __init__(self, model: Any) -> None:
        self.trainable = isinstance(model, Graph) and format_of(model).source.trainable
        self.model = as_program(format_of(model).source, model) if isinstance(model, Graph) else model
        if isinstance(self.model, torch.export.ExportedProgram):
            torch.export.save(self.model, file := io.BytesIO())
            self.model = file.getvalue()

    def __enter__(self) -> Any:
        with _EXPORTING:
            model = torch.export.load(io.BytesIO(self.model)) if isinstance(self.model, bytes) else self.model
            model = from_torch(model, trainable=True) if self.trainable else model
        _EXPORTING.acquire()
        return model

    def __exit__(self, *_: Any) -> None:
        _EXPORTING.release()


def rows(model: Any, tools: Mapping[str, Any], threads: int, options: dict[str, Any]) -> dict[str, Row]:
    """For the model as it is, and for each tool. With `threads` they are timed too, on the model's example."""
    if not is_pytorch(model):
        raise EqsatError("PyTorch's models cannot be compared in one table with others")
    check_names((str(tool) for tool in tools.values() if not callable(tool)), STRATEGIES, "tool for PyTorch")
    capturing = [options.pop(name, default) for name, default in CAPTURING.items()]
    graph = model if isinstance(model, Graph) else captured(model, *capturing)
    order, example = options.pop("order", None), format_of(graph).source.given.example_inputs
    if example is None and (threads or any(map(callable, tools.values()))):
        raise EqsatError("the program has no example inputs to be run on")
    as_read = optimize(graph, **{**options, "rules": (), "verify": False}).report
    found: dict[str, Row] = {
        "input": {"nodes": as_read.nodes_before, "cost": as_read.cost_before, "bytes": _bytes(graph)}
    }
    forms = {"input": own_copy(graph)} if threads else {}
    for label, tool in tools.items():
        if callable(tool):
            with eagerly(threads or torch.get_num_threads()):
                found[label], form = _by_tool(graph, tool, options.get("tolerance"))
        else:
            steps = {"strategy": STRATEGIES[tool], "order": order if tool in BASELINES else None}
            found[label], form = _by_eqsat(graph, options | steps, is_run=bool(threads))
        forms.update({} if form is None else {label: form})
    if threads:
        for label, timing in latencies(graph, forms, threads).items():
            found[label].update(timing)
    return found


def _by_eqsat(graph: Graph, options: Mapping[str, Any], is_run: bool) -> tuple[Row, Any]:
    try:
        result = optimize(graph, **options)
    except VerificationError as error:
        return _row(error.report) | {"status": "wrong"}, None
    form = callable_of(result.model) if is_run else None
    return _row(result.report) | {"bytes": _bytes(result.graph)}, form


def _by_tool(graph: Graph, tool: Callable[[Any], Any], tolerance: float | None) -> tuple[Row, Any]:
    """Its time includes the first call, in which a compiler does its work."""
    source = format_of(graph).source

    def outputs(form: Any) -> Any:
        args, kwargs = copied(source.given.example_inputs)
        with seeded(source.device, source.autocasts):
            return as_arrays(pytree.tree_leaves(form(*args, **kwargs)))

    wanted, given, started = outputs(own_copy(graph)), own_copy(graph), time.perf_counter()
    try:
        got = outputs(form := tool(given))
    except Exception as error:  # a tool may raise anything
        return {"status": "crashed", "detail": f"{type(error).__name__}: {brief(error)}"}, None
    row: Row = {"seconds": time.perf_counter() - started, "error": (gap := difference(wanted, got))}
    if gap <= (max(output_tolerances(graph, analyse(graph))) if tolerance is None else tolerance):
        return row | {"status": "verified"}, form
    return row | {"status": "wrong", "detail": "its outputs for the example differ"}, None


def _row(report: Report) -> Row:
    check = report.verification
    figures = {"nodes": report.nodes_after, "cost": report.cost_after, "seconds": report.seconds, "error": check.error}
    return {**figures, "status": check.status, "detail": "" if report.verified else check.detail}


def _bytes(graph: Graph) -> int:
    return sum(value.nbytes for value in (*graph.constants.values(), *graph.defaults.values()))
