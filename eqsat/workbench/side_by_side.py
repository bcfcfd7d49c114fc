"""Greedy passes, saturation and other optimizers on the same models, judged alike."""

from __future__ import annotations

import inspect
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from eqsat.api.optimizer import BASELINES, optimize
from eqsat.api.options import selected_rules
from eqsat.api.timing import latencies
from eqsat.cost import Cost, Sizes, check_cost
from eqsat.formats import load
from eqsat.formats.onnx.format import Onnx
from eqsat.formats.onnx.runtime import has_onnxruntime
from eqsat.formats.sketch import as_graph
from eqsat.graph import Graph, interface
from eqsat.graph.interface import dim_names
from eqsat.ops.format import Feeds
from eqsat.support.errors import EqsatError, check_names, printable
from eqsat.support.files import PathLike, about, open_input, scratch_folder
from eqsat.support.table import Row, Table
from eqsat.verify import verify
from eqsat.verify.feeds import NoFeeds, generated, read_feeds
from eqsat.workbench.models import is_path, is_pytorch, named
from eqsat.workbench.pickling import packed
from eqsat.workbench.tools import PEERS, Tool, ToolFailure, installed_peers, ours, run_apart

INPUT = "input"
FIGURES = ("nodes", "cost", "bytes", "seconds", "error")
TIMINGS = ("latency_ms", "latency", "spread")
# Options of `optimize` that change a model's interface. They are applied first, so that every tool gets the same model.
INTERFACE = ("constant_initializers", "input_shapes", "dims", "outputs")
# Those that go to eqsat's own runs: all but these, which `compare` sets or has no use for.
_OWN = ("model", "verify", "strict", "format", "to", "strategy", "trace", "progress")
OPTIONS = tuple(name for name in inspect.signature(optimize).parameters if name not in _OWN)
Tools = Iterable[str | Path | Tool] | Mapping[str, str | Path | Tool]


def compare(
    models: Any,
    tools: Tools | None = None,
    *,
    latency: bool = False,
    threads: int = 1,
    timeout: float = 600,
    feeds: PathLike | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    check_sizes: Mapping[str, int] | None = None,
    cost: Cost = "latency",
    typical_sizes: Mapping[str, int] | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Table:
    """A row for each ONNX model as it is, and one for each tool's result. docs/workbench.md explains the columns.

    `tools` are names, by default both strategies and the installed peers. A mapping can add a function that reads
    one path and writes another. Each runs in a process of its own, for up to `timeout` seconds.
    For PyTorch a function takes the module and returns another, as `torch.compile` does.
    A Path among them is a result that exists already, and is judged like the others.
    `options` go to both strategies, as in `optimize`.
    """
    check_names(options, OPTIONS, "option")
    selected_rules(options.get("rules"), options.get("skip", ()))  # a mistake here is an error, and not a row
    check_cost(cost)
    if threads < 1:
        raise EqsatError(f"threads must be at least 1, and is {threads}")
    models = named(models)
    if any(map(is_pytorch, models.values())):
        from eqsat.workbench import in_pytorch

        tools = _labelled(["greedy", "saturation"] if tools is None else tools)
        options |= {"feeds": feeds, "tolerance": tolerance, "check_sizes": check_sizes}
        options |= {"cost": cost, "typical_sizes": typical_sizes}
        blank = dict.fromkeys((*FIGURES, *TIMINGS * latency)) | {"status": "", "detail": ""}
        found = {
            name: in_pytorch.rows(model, tools, threads * latency, dict(options)) for name, model in models.items()
        }
        listed = [{"model": name, "tool": tool, **blank, **row} for name in found for tool, row in found[name].items()]
        return Table(listed, ("model", "nodes", "tool"))
    if latency and not has_onnxruntime():
        raise EqsatError("measuring latency needs ONNX Runtime, which the extra eqsat[onnxruntime] brings")
    changes = {name: value for name in INTERFACE if (value := options.pop(name, None))}
    subjects = [_subject(name, model, feeds, changes) for name, model in models.items()]
    known = [dim for subject in subjects for dim in dim_names(subject.graph)]
    interface.check_sizes(typical_sizes or {}, known, ranges=True)
    interface.check_sizes(check_sizes or {}, known)
    tools = _labelled(tools)
    if len(subjects) > 1 and any(isinstance(tool, Path) for tool in tools.values()):
        raise EqsatError("a file that exists already is the result for one model, and several were given")
    rows = []
    for subject in subjects:
        sizes, checked = (
            {dim: size for dim, size in (given or {}).items() if dim in dim_names(subject.graph)}
            for given in (typical_sizes, check_sizes)
        )
        trial = _Trial(subject, cost, sizes, checked, tolerance, timeout, threads, progress or (lambda text: None))
        rows += trial.rows(_tools(tools, {**options, "cost": cost, "typical_sizes": sizes}), latency)
    return Table(rows, ("model", "nodes", "tool"))


def _labelled(tools: Tools | None) -> Mapping[str, str | Path | Tool]:
    tools = ["greedy", "saturation", *installed_peers()] if tools is None else tools
    if isinstance(tools, Mapping):
        return tools
    return {
        getattr(tool, "__name__", str(tool)): tool for tool in ([tools] if isinstance(tools, str | Path) else tools)
    }


def _tools(tools: Mapping[str, str | Path | Tool], options: dict[str, Any]) -> dict[str, Path | Tool]:
    order = options.pop("order", None)
    known: dict[str, Tool] = {
        **{name: partial(ours, {**options, "strategy": name, "order": order}) for name in BASELINES},
        "saturation": partial(ours, options),
        "eqsat": partial(ours, options),
        **PEERS,
    }
    for path in (tool for tool in tools.values() if isinstance(tool, Path)):
        open_input(path).close()
    names = [tool for tool in tools.values() if not callable(tool) and not isinstance(tool, Path)]
    check_names(map(str, names), known, "tool")
    if absent := [name for name in names if name in PEERS and name not in installed_peers()]:
        raise EqsatError(f"{absent[0]} is not installed; the extras eqsat[peers,onnxruntime] bring all the peers")
    if INPUT in tools:
        raise EqsatError(f"a tool cannot be named '{INPUT}', which is the row of the model as it is")
    return {name: known[tool] if isinstance(tool, str) else tool for name, tool in tools.items()}


@dataclass(frozen=True)
class _Subject:
    name: str
    path: Path | None
    graph: Graph
    feeds: Feeds | None


def _subject(name: str, model: Any, feeds: PathLike | Mapping[str, Any] | None, changes: Mapping[str, Any]) -> _Subject:
    graph = as_graph(model)
    if not isinstance(graph.format, Onnx):
        with about(model):
            raise EqsatError(
                f"compare takes ONNX or PyTorch, not {graph.format.name}; convert it, or sweep over the strategy"
            )
    external = graph.format.external
    with about(model):
        graph = _changed(graph, **changes)
    if feeds is not None and not isinstance(feeds, Mapping) and Path(feeds).is_dir():
        feeds = path if (path := Path(feeds, f"{name}.npz")).exists() else None
    given = None if feeds is None else read_feeds(feeds, graph)
    is_one_file = is_path(model) and Path(model).suffix == ".onnx" and not external and not changes
    return _Subject(name, Path(model) if is_one_file else None, graph, given)


def _changed(
    graph: Graph, constant_initializers: bool = False, input_shapes: Any = None, dims: Any = None, outputs: Any = None
) -> Graph:
    graph = interface.with_constant_defaults(graph) if constant_initializers else graph
    graph = interface.with_dims(interface.with_input_shapes(graph, input_shapes or {}), dims or {})
    return interface.with_outputs(graph, [outputs] if isinstance(outputs, str) else outputs) if outputs else graph


@dataclass(frozen=True)
class _Trial:
    """All the tools on one model."""

    subject: _Subject
    cost: Cost
    sizes: Mapping[str, int]
    check_sizes: Mapping[str, int]
    tolerance: float | None
    timeout: float
    threads: int
    say: Callable[[str], None]

    def rows(self, tools: Mapping[str, Path | Tool], timed: bool) -> list[Row]:
        name, graph = self.subject.name, self.subject.graph
        with scratch_folder() as folder:
            size = graph.format.stored_bytes(self.subject.path or self.copy_in(folder))
            rows, results = {INPUT: self.measures(graph) | {"bytes": size}}, {INPUT: graph}
            for label, tool in tools.items():
                self.say(f"{name}: {label}")
                rows[label], result = self.attempt(tool, folder)
                results.update({label: result} if result else {})
            if timed:
                self.say(f"{name}: measuring latency")
                for label, timing in self.timings(results).items():
                    rows[label].update(timing)
        blank = dict.fromkeys((*FIGURES, *TIMINGS * timed)) | {"status": "", "detail": ""}
        return [{"model": name, "tool": label, **blank, **row} for label, row in rows.items()]

    def copy_in(self, folder: PathLike) -> Path:
        """Each tool gets a copy of its own, since some work in place."""
        path = Path(tempfile.mkdtemp(dir=folder), "model.onnx")
        shutil.copyfile(self.subject.path, path) if self.subject.path else self.subject.graph.save(path)
        return path

    def run(self, tool: Tool, target: Path, source: Path) -> float:
        try:
            seconds = run_apart(packed(partial(tool, str(source), str(target))), self.timeout)
        finally:
            source.unlink(missing_ok=True)
        if not target.exists():
            raise ToolFailure("crashed", "it wrote no model")
        return seconds

    def attempt(self, tool: Path | Tool, folder: PathLike) -> tuple[Row, Graph | None]:
        """The row, and the result unless it is wrong."""
        row: Row = {}
        source = tool if isinstance(tool, Path) else self.copy_in(folder)
        # Some tools write a result that refers to the weights beside their input.
        target = tool if isinstance(tool, Path) else source.with_name("result.onnx")
        try:
            if not isinstance(tool, Path):
                row["seconds"] = self.run(tool, target, source)
            result = load(target, "onnx")
            row |= {"bytes": result.format.stored_bytes(target), **self.measures(result), **self.verdict(result)}
        except ToolFailure as failure:
            return row | {"status": failure.status, "detail": failure.detail}, None
        except EqsatError as error:
            return row | {"status": "wrong", "detail": str(error).replace(f"{target}:", "its file")}, None
        return row, None if row["status"] == "wrong" else result

    def at_typical_sizes(self, graph: Graph) -> Graph:
        sizes, inputs = Sizes(self.subject.graph, self.sizes), self.subject.graph.inputs
        fixed = {name: type._replace(shape=type.shape and sizes.of(type.shape)) for name, type in inputs.items()}
        return replace(graph, inputs={name: fixed.get(name, type) for name, type in graph.inputs.items()})

    def measures(self, graph: Graph) -> Row:
        """Every graph is priced afresh, by a run without rules.

        The sizes are fixed for it, so that no tool pays for spelling a dynamic shape in a way that we cannot follow.
        """
        run = optimize(self.at_typical_sizes(graph), rules=[], verify=False, cost=self.cost)
        return {"nodes": run.report.nodes_before, "cost": run.report.cost_before}

    def verdict(self, result: Graph) -> Row:
        graph = self.subject.graph
        if result.outputs != graph.outputs:
            return {"status": "wrong", "detail": printable(f"its outputs are {', '.join(result.outputs)}")}
        check = verify(graph, result, self.subject.feeds, self.tolerance, sizes=self.check_sizes or None)
        status = "wrong" if check.status == "failed" else check.status
        return {"error": check.error, "status": status, "detail": "" if status == "verified" else check.detail}

    def timings(self, graphs: Mapping[str, Graph]) -> dict[str, Row]:
        try:
            feeds = self.subject.feeds or next(generated(self.at_typical_sizes(graphs[INPUT])))
            found = latencies(graphs, feeds, self.threads)
        except NoFeeds:
            found = {}
        return found or {INPUT: {"detail": "it cannot be timed on these inputs; give feeds on which it runs"}}
