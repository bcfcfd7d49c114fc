"""`optimize` over a grid of options, on any executor."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from eqsat.api.optimizer import optimize
from eqsat.api.options import selected_rules
from eqsat.api.report import Report, VerificationError
from eqsat.api.result import Result
from eqsat.api.timing import latencies, seeded_feeds
from eqsat.formats.onnx.runtime import has_onnxruntime
from eqsat.formats.sketch import as_graph
from eqsat.rules import Rule, RuleSet, Stage, Tag
from eqsat.rules.ruleset import Selection
from eqsat.support.errors import EqsatError, brief, check_names, printable
from eqsat.support.files import open_input
from eqsat.support.processes import pool
from eqsat.support.table import Row, Table, quotient
from eqsat.verify.feeds import read_feeds
from eqsat.workbench.models import is_path, is_pytorch, named
from eqsat.workbench.pickling import packed, perform

Grid = Mapping[str, Iterable[Any]]  # for each option its values, or a mapping from labels to them
Setting = dict[str, tuple[Any, Any]]  # for each option a label and a value
NOTHING = "nothing"


def sweep(
    models: Any,
    over: Grid | Sequence[Grid] = (),
    *,
    baseline: Mapping[str, Any] | None = None,
    latency: bool = False,
    executor: Executor | None = None,
    **options: Any,
) -> Table:
    """A row for each model and each combination of the values that `over` lists for arguments of `optimize`.

    Several grids are run one after the other. `options` hold for every run. A run that fails is a row that says so.
    `ratio` is the cost over that of the model's run with the labels in `baseline`, or else over that of its input.
    The runs go to `executor`, by default a process for each core.
    With `latency`, each result is timed against its input on one thread, and the runs go one at a time.
    """
    grids = [over] if isinstance(over, Mapping) else over or [{}]
    if not all(isinstance(each, Mapping) for each in (*grids, baseline or {})):
        raise EqsatError('a grid and a baseline name their options, as in {"strategy": ["greedy", "saturation"]}')
    settings = [setting for grid in grids for setting in _grid(grid)]
    varied = list(dict.fromkeys(option for setting in settings for option in setting))
    check_names([*varied, *options], list(inspect.signature(optimize).parameters)[1:], "option")
    if baseline and not any(all(s.get(k, [None])[0] == label for k, label in baseline.items()) for s in settings):
        raise EqsatError(printable(f"no run of the sweep is the baseline {dict(baseline)}"))
    sources = {name: _portable(model) for name, model in named(models).items()}
    runs = list(itertools.product(sources, settings))
    with pool(len(runs)) if executor is None else nullcontext(executor) as workers:
        futures: list[Future[Row]] = []
        try:
            for name, setting in runs:
                work = partial(_run, sources[name], options | {k: v for k, (_, v) in setting.items()}, latency)
                futures.append(workers.submit(perform, packed(work)))
                if latency:
                    futures[-1].exception()  # waits for it
            rows = [
                {"model": name, **{option: setting.get(option, [None])[0] for option in varied}, **_outcome(future)}
                for (name, setting), future in zip(runs, futures)
            ]
        finally:
            for future in futures:
                future.cancel()
    rows = [{**row, "ratio": quotient(row.get("cost_after"), row.get("cost_before"))} for row in rows]
    y = "ratio" if len(sources) > 1 else "cost_after"  # the costs of different models have no common scale
    table = Table(rows, (varied[0], y, "model") if varied else ("model", y, None))
    return table.relative("cost_after", baseline, per=("model", *varied)) if baseline else table


def leave_one_out(
    models: Any,
    parts: Iterable[Selection] | None = None,
    *,
    latency: bool = False,
    executor: Executor | None = None,
    **options: Any,
) -> Table:
    """A run with all the rules, and one without each of `parts`: names of rules or families, or tags.

    By default the parts are the families. `increase` is the cost over that of the full run, less one.
    """
    skipped = options.pop("skip", ())
    rules = selected_rules(options.get("rules"), skipped)
    parts = rules.families if parts is None else [parts] if isinstance(parts, str) else list(parts)
    rules.only(parts)  # a misspelled name is an error now, and not a row later
    skips = {NOTHING: skipped} | {_label(part): (skipped, part) for part in parts}
    rows = sweep(
        models, {"skip": skips}, baseline={"skip": NOTHING}, latency=latency, executor=executor, **options
    ).rows

    def ablated(row: Row) -> Row:
        increase = None if row["ratio"] is None else round(row["ratio"] - 1, 9)
        return {"model": row["model"], "without": row.pop("skip"), "increase": increase, **row}

    return Table(list(map(ablated, rows)), ("without", "increase", "model"))


def _grid(grid: Grid) -> Iterator[Setting]:
    axes = []
    for option, values in grid.items():
        if isinstance(values, str | RuleSet) or not isinstance(values, Iterable):
            raise EqsatError(f"a sweep over '{option}' takes a list of values, or a mapping from labels to values")
        axes.append(list(values.items()) if isinstance(values, Mapping) else [(_label(v), v) for v in values])
    return (dict(zip(grid, combination)) for combination in itertools.product(*axes))


def _label(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, RuleSet):
        return f"{len(value)} rules"
    if isinstance(value, Rule | Tag | Stage):
        return value.name if isinstance(value, Rule) else str(value.name).lower()
    if isinstance(value, list | tuple):
        return ", ".join(str(_label(item)) for item in value) or NOTHING
    return getattr(value, "__name__", None) or repr(value)


def _portable(model: Any) -> Any:
    """A file stays a path. A graph may have files open, so it travels in its framework's own form."""
    if is_path(model):
        open_input(Path(model)).close()
        return Path(model).absolute()
    if is_pytorch(model):
        from eqsat.workbench.in_pytorch import Portable

        return Portable(model)
    graph = as_graph(model)
    return graph.format.model(graph)


def _run(model: Any, options: Mapping[str, Any], timed: bool) -> Row:
    try:
        with (
            model if isinstance(model, AbstractContextManager) and not is_path(model) else nullcontext(model) as opened
        ):
            result = optimize(opened, **options)
            return _figures(result.report) | (_timing(opened, result, options) if timed else {})
    except VerificationError as error:
        return _figures(error.report) | {"status": "wrong"}
    except Exception as error:  # caught here, as its traceback holds egglog objects that must not leave this thread
        return _failure(error)


def _timing(model: Any, result: Result, options: Mapping[str, Any]) -> Row:
    if is_pytorch(model):
        from eqsat.api import in_torch

        forms = {"input": in_torch.own_copy(result.graph), "result": in_torch.callable_of(result.model)}
        return in_torch.latencies(result.graph, forms, 1)["result"]
    given = as_graph(model, options.get("format"))
    if not (given.format.name == result.graph.format.name == "ONNX" and has_onnxruntime()):
        raise EqsatError("latency is measured in PyTorch, or for ONNX in ONNX Runtime, which must be installed")
    if options.get("feeds") is None:
        feeds = seeded_feeds(result.graph, result.report.sizes)
    else:
        feeds = read_feeds(options["feeds"], result.graph)
    if "result" not in (rows := latencies({"input": given, "result": result.graph}, feeds)):
        raise EqsatError("it cannot be timed on these inputs; give feeds on which it runs")
    return rows["result"]


def _figures(report: Report) -> Row:
    figures = ("nodes_before", "nodes_after", "cost_before", "cost_after", "lower_bound", "rounds", "enodes", "seconds")
    check = report.verification
    detail = check.detail if check.status == "failed" else ""
    return {name: getattr(report, name) for name in (*figures, "stop")} | {"status": check.status, "detail": detail}


def _outcome(future: Future[Row]) -> Row:
    try:
        return future.result()
    except Exception as error:  # the worker has died
        return _failure(error)


def _failure(error: Exception) -> Row:
    kind = "" if isinstance(error, EqsatError) else f"{type(error).__name__}: "
    return {"status": "failed", "detail": kind + brief(error)}
