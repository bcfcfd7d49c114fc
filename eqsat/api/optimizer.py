"""`optimize`."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from eqsat.api.options import Rules, extractor_named, selected_rules, usable
from eqsat.api.result import Result, result_of
from eqsat.api.retreat import retreating
from eqsat.api.rounds import Rounds
from eqsat.api.trials import prospects
from eqsat.api.tuning import Tuning
from eqsat.api.verification import checked
from eqsat.cost import MEASURED, Cost, CostModel, Sizes, cost_model
from eqsat.egraph.saturate import Budget, Round
from eqsat.extract import EXTRACTORS, Extractor
from eqsat.formats import retarget
from eqsat.formats.sketch import as_graph
from eqsat.graph import Graph, interface
from eqsat.graph.interface import Size
from eqsat.ops.format import Format
from eqsat.ops.namesakes import told_apart
from eqsat.rules.ruleset import Selection
from eqsat.rules.schedule import DEFAULT_SCHEDULE, Schedule, steps_of
from eqsat.search.backtracking import backtracking
from eqsat.search.passes import Order, greedy_passes, ordered
from eqsat.search.pipeline import optimized
from eqsat.search.restart import restarted
from eqsat.search.schedule import Plan, Search, saturation
from eqsat.select.candidates import Limits, Selector
from eqsat.select.choice import Choice
from eqsat.support.errors import EqsatError, check_names
from eqsat.support.files import PathLike, about
from eqsat.targets.target import Target, aimed
from eqsat.verify.feeds import read_feeds

TIME_LIMIT_SECONDS = 600
BASELINES: dict[str, Search] = {"greedy": greedy_passes, "backtracking": backtracking}
STRATEGIES = ("saturation", *BASELINES)


def optimize(
    model: Any,
    *,
    exact: bool = False,
    verify: bool = True,
    feeds: PathLike | Mapping[str, Any] | None = None,
    check_sizes: Mapping[str, int] | None = None,
    strict: bool = False,
    tolerance: float | None = None,
    rules: Rules = None,
    skip: Selection = (),
    conservative: bool = False,
    target: Target | None = None,
    cost: Cost = "latency",
    tune: bool = False,
    threads: int | None = None,
    provider: str | None = None,
    profile: PathLike | None = None,
    typical_sizes: Mapping[str, Size] | None = None,
    extractor: str | Extractor = "default",
    budget: Budget | None = None,
    time_limit: float | None = TIME_LIMIT_SECONDS,
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    dims: Mapping[str, int] | None = None,
    distinct_dims: bool = False,
    outputs: Sequence[str] | None = None,
    protect: Sequence[str] = (),
    max_constant_bytes: int | None = None,
    constant_initializers: bool = False,
    format: str | None = None,
    to: str | None = None,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    trainable: bool = False,
    max_growth: float | None = None,
    schedule: Schedule | None = None,
    strategy: str = "saturation",
    order: Order = None,
    trace: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """Returns the cheapest graph found that computes what `model` does.

    `model` is a path, a framework's own object, a Graph or a term, and is left unchanged.
    Most keywords are the flags of `eqsat optimize`. `budget`, `schedule` and `trace` steer and follow the search.
    `target` is a runtime of your own. `example_inputs`, `example_kwargs`, `dynamic_shapes` and `trainable` are for
    PyTorch. `extractor` may be a function, and `time_limit` None.
    Raises EqsatError for bad input, and VerificationError, which carries the report, if the check fails
    or, with `strict`, does not verify.
    """
    started, say, rounds = time.monotonic(), progress or (lambda text: None), Rounds()

    def observe(round: Round) -> None:
        rounds.rounds.append(round)
        say(f"round {rounds.count}, {round.nodes} e-nodes")

    _check_limits(budget, tolerance=tolerance, time_limit=time_limit, max_constant_bytes=max_constant_bytes)
    if not isinstance(target, Target | None):
        raise EqsatError(f"a target is an eqsat.targets.Target, not {type(target).__name__}")
    _check_verification(verify, feeds, check_sizes, strict)
    _check_tuning(tune, threads, provider, cost, strategy)
    if max_growth is not None and not max_growth >= 1:
        raise EqsatError(f"max_growth is the result's size over the input's, so at least 1, and is {max_growth}")
    search = _search(strategy, order, schedule, rounds if trace else None)
    say("reading")
    if trainable or any(option is not None for option in (example_inputs, example_kwargs, dynamic_shapes)):
        model = captured(model, example_inputs, example_kwargs, dynamic_shapes, trainable)
    with _no_collection():
        original = as_graph(model, format)
        with about(model):
            original = interface.with_constant_defaults(original) if constant_initializers else original
            original = interface.with_dims(interface.with_input_shapes(original, input_shapes or {}), dims or {})
            original = interface.with_outputs(original, _listed(outputs)) if outputs else original
            protect = _listed(protect)
            check_names(protect, interface.value_names(original) if protect else (), "value")
            interface.check_sizes(typical_sizes or {}, interface.dim_names(original), ranges=True)
            interface.check_sizes(check_sizes or {}, interface.dim_names(original))
            graph, written = retarget(original, to, opset)
        # On its way to another format a graph may gain inputs, in place of its random draws.
        reference = graph if to and graph.format is original.format else original
        if conservative or target:
            target = target or written.target
            graph, written = aimed(graph, written, target.conservative() if conservative else target)
        given = None if feeds is None else read_feeds(feeds, reference)
        chosen = ordered(usable(selected_rules(rules, skip, exact, conservative, target), written), order)
        deadline = None if time_limit is None else started + time_limit
        apart = told_apart(graph, always=distinct_dims)
        prices, sizes = _cost_model(cost, None if tune else profile, written, say), Sizes(apart, typical_sizes)
        plan = Plan(chosen, prices, sizes, extractor_named(extractor), written, budget or Budget(), deadline)
        plan = replace(plan, protected=protect, limits=Limits(max_constant_bytes, max_growth), observe=observe)

    def found(plan: Plan) -> Result:
        rounds.clear()
        with _no_collection(), about(model):
            outcome = optimized(apart, plan, search)
            if strategy not in BASELINES and schedule in (None, DEFAULT_SCHEDULE):
                outcome = restarted(outcome, plan, original.names())
            is_for_speed = bool(plan.rules) and plan.cost.estimate is not None and cost != "flops"
            best = written.target.polished(outcome.graph) if is_for_speed else outcome.graph
            outcome.graph = replace(best, inputs=graph.inputs)
            own = Rounds(list(rounds.rounds), dict(rounds.costs))
            result = result_of(original, outcome, plan, own, time.monotonic() - started, strategy not in BASELINES)
            if is_for_speed and not (tune or exact) and cost == "latency":
                result.report.remarks.extend(prospects(outcome, written.target.trials))
        result.report.remarks.extend(prices.finish())
        if 0 in (*(dims or {}).values(), *(size for shape in (input_shapes or {}).values() for size in shape)):
            result.report.remarks.append("a size of 0 fixes an input as empty; leave a dynamic size out, or name it")
        return result

    def attempt(plan: Plan) -> Result:
        with about(model):
            result = (
                Tuning(threads or 1, provider, profile, given, exact, say).best(found, plan, original)
                if tune
                else found(plan)
            )
        if not verify:
            return result
        say("verifying")
        with about(model):
            return checked(reference, result, given, tolerance, exact, model=model, sizes=check_sizes, strict=strict)

    return retreating(lambda rules: attempt(replace(plan, rules=rules)), chosen)


def captured(model: Any, *options: Any) -> Graph:
    """The graph of a PyTorch module, function or program. `options` are those of `from_torch`."""
    if not is_for_torch(model):
        raise EqsatError("example_inputs, example_kwargs, dynamic_shapes and trainable are for PyTorch's models")
    from eqsat.formats.torch import from_torch

    return from_torch(model, *options)


def is_for_torch(model: Any) -> bool:
    """Whether it is an exported program, a module, or a function that may call PyTorch."""
    if (torch := sys.modules.get("torch")) is None or type(model).__name__ == "ONNXProgram":
        return False
    return callable(model) or isinstance(model, torch.export.ExportedProgram)


def _check_limits(budget: Budget | None, **limits: float | None) -> None:
    if not isinstance(budget, Budget | None):
        raise EqsatError(f"a budget is an eqsat.Budget, not {type(budget).__name__}")
    for name, limit in limits.items():
        if limit is not None and not limit >= 0:  # nothing would be beyond a NaN
            raise EqsatError(f"{name} must be a number from 0 up, and is {limit}")


def _check_verification(verify: bool, feeds: object, sizes: Mapping[str, int] | None, strict: bool) -> None:
    if not verify and (strict or sizes):
        raise EqsatError(f"{'strict' if strict else 'check_sizes'} is an option of the check, which is switched off")
    if sizes and feeds is not None:
        raise EqsatError("feeds have their own sizes; give either feeds or check_sizes")


def _check_tuning(tune: bool, threads: int | None, provider: str | None, cost: Cost, strategy: str) -> None:
    if not tune and (threads is not None or provider is not None):
        raise EqsatError("threads and provider say where to tune; ask for tune too")
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise EqsatError(f"threads must be a whole number from 1 up, and is {threads}")
    if tune and (cost != "latency" or strategy != "saturation"):
        raise EqsatError("tune measures by itself, so it takes no other cost model or strategy")


def _search(strategy: str, order: Order, schedule: Schedule | None, traced: Rounds | None) -> Search:
    check_names([strategy], STRATEGIES, "strategy")
    if strategy in BASELINES:
        if traced is not None:
            raise EqsatError("a trace follows saturation, not greedy passes or backtracking")
        if schedule is not None:
            raise EqsatError("a schedule steers saturation; greedy passes and backtracking take an `order`")
        return BASELINES[strategy]
    if order is not None:
        raise EqsatError("saturation has no order of passes; that is an option of the other strategies")
    steps = DEFAULT_SCHEDULE if schedule is None else schedule
    check_names([step.extractor for step in steps_of(steps) if step.extractor], EXTRACTORS, "extractor")

    def search(selector: Selector, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
        observe = plan.observe if traced is None else traced.tracer(selector, start, plan.observe)
        return saturation(selector, start, replace(plan, observe=observe, schedule=steps))

    return search


def _cost_model(cost: Cost, profile: PathLike | None, format: Format, say: Callable[[str], None]) -> CostModel:
    if cost != MEASURED:
        if profile is not None:
            raise EqsatError(
                f"a profile holds the timings of tune, or of the cost model '{MEASURED}'; ask for that too"
            )
        return cost_model(cost, format)
    from eqsat.formats.onnx import runtime
    from eqsat.formats.onnx.format import Onnx
    from eqsat.targets.onnx_runtime.measured import Measured

    if not isinstance(format, Onnx):
        raise EqsatError(f"the cost model '{MEASURED}' times ONNX operators, and the result is {format.name}")
    if not runtime.has_onnxruntime() and not (profile is not None and Path(profile).exists()):
        raise EqsatError(f"the cost model '{MEASURED}' needs onnxruntime, or a profile that was made with it")
    return Measured(format, runtime.timed, profile, say)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@contextmanager
def _no_collection() -> Iterator[None]:
    """An e-graph is many small objects that all stay alive, so looking for garbage among them is time lost."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
            gc.collect(0)  # a cycle left by the search would keep the model's files open after the result is dropped
