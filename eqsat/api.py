"""`optimize`, and its result."""

from __future__ import annotations

import gc
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from eqsat import interface
from eqsat.cost import Cost, Sizes, cost_model
from eqsat.engine.saturate import TIME_LIMIT, Budget, Round
from eqsat.errors import EqsatError
from eqsat.extract import EXTRACTORS, Extractor
from eqsat.files import PathLike, failure
from eqsat.formats import load, retarget
from eqsat.graph import Graph
from eqsat.pipeline import INLINE_IF, Outcome, Plan, optimized
from eqsat.report import Report, VerificationError
from eqsat.rules import FINITE, ROUNDING, Rule, RuleSet
from eqsat.rules.ruleset import Selection
from eqsat.verify import Verification
from eqsat.verify import verify as check
from eqsat.verify.blame import blame
from eqsat.verify.feeds import read_feeds

TIME_LIMIT_SECONDS = 600


@dataclass(frozen=True, eq=False)
class Result:
    graph: Graph
    report: Report
    _outcome: Outcome = field(repr=False)
    _rounds: list[Round] = field(repr=False)

    @cached_property
    def model(self) -> Any:
        """The result in the framework's own form: for ONNX, a ModelProto."""
        return self.graph.format.model(self.graph)

    def save(self, path: PathLike) -> None:
        """Writes the result atomically. `path` may be the input's own."""
        self.graph.save(path)

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def optimize(
    model: Any,
    *,
    exact: bool = False,
    verify: bool = True,
    feeds: PathLike | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    rules: Rule | Iterable[Rule] | None = None,
    skip: Selection = (),
    conservative: bool = False,
    cost: Cost = "latency",
    typical_sizes: Mapping[str, int] | None = None,
    extractor: str | Extractor = "default",
    budget: Budget | None = None,
    time_limit: float | None = TIME_LIMIT_SECONDS,
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int | str]] | None = None,
    dims: Mapping[str, int] | None = None,
    distinct_dims: bool = False,
    outputs: Sequence[str] | None = None,
    protect: Sequence[str] = (),
    max_constant_bytes: int | None = None,
    constant_initializers: bool = False,
    format: str | None = None,
    to: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """Returns the cheapest graph found that computes what `model` does. docs/usage.md explains each argument.

    `model` is a path, a framework's own object or a Graph, and is left unchanged.
    Raises EqsatError for bad input, and VerificationError, which carries the report, if the check fails.
    """
    started, say = time.monotonic(), progress or (lambda text: None)
    rounds: list[Round] = []

    def observe(round: Round) -> None:
        rounds.append(round)
        say(f"saturating: round {len(rounds)}, {round.nodes} e-nodes")

    say("reading")
    with _no_collection():
        original = load(model, format)
        with _about(model):
            original = interface.with_constant_defaults(original) if constant_initializers else original
            original = interface.with_dims(interface.with_input_shapes(original, input_shapes or {}), dims or {})
            original = interface.with_outputs(original, _listed(outputs)) if outputs else original
            interface.check_names(
                protect := _listed(protect), interface.value_names(original) if protect else (), "value"
            )
            interface.check_names(typical_sizes or (), interface.dim_names(original), "dimension")
            graph, target = retarget(original, to, opset)
        given = None if feeds is None else read_feeds(feeds, original)
        chosen = [
            r
            for r in selected_rules(rules, skip, exact, conservative) + target.rules()
            if not r.needs or target.has(r.needs)
        ]
        deadline = None if time_limit is None else started + time_limit
        sizes = Sizes(graph, typical_sizes)
        plan = Plan(chosen, cost_model(cost), sizes, _extractor(extractor), target, budget or Budget(), deadline)
        plan = replace(plan, protected=protect, max_constant=max_constant_bytes, observe=observe)
        with _about(model):
            outcome = optimized(interface.with_distinct_dims(graph) if distinct_dims else graph, plan)
        result = replace(outcome.graph, inputs=graph.inputs)
        report = _report(original, result, outcome, plan, len(rounds), time.monotonic() - started)
    if verify:
        say("verifying")
        verification = check(original, result, given, tolerance, exact)
        if verification.feeds is not None and verification.tolerance is not None:
            cause = blame(outcome, verification.feeds, verification.tolerance)
            verification = replace(verification, detail=verification.detail + cause, feeds=None)
        report = replace(report, verification=verification)
        if verification.status == "failed":
            raise VerificationError(_named(model, f"verification failed: {verification.detail}"), report)
    return Result(result, report, outcome, rounds)


def selected_rules(rules: Rule | Iterable[Rule] | None, skip: Selection, exact: bool, conservative: bool) -> RuleSet:
    from eqsat.rewrites import CONSERVATIVE, LIBRARY

    chosen: RuleSet = (LIBRARY if rules is None else RuleSet(rules)) - skip
    if conservative:
        chosen -= LIBRARY - CONSERVATIVE
    return chosen - (FINITE | ROUNDING) if exact else chosen


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _extractor(extractor: str | Extractor) -> Extractor:
    if callable(extractor):
        return extractor
    interface.check_names([extractor], EXTRACTORS, "extractor")
    return EXTRACTORS[extractor]


def _named(model: Any, message: str) -> str:
    return str(failure(model, message)) if isinstance(model, str) or hasattr(model, "__fspath__") else message


@contextmanager
def _about(model: Any) -> Iterator[None]:
    """Puts the file's name before an error's message."""
    try:
        yield
    except EqsatError as error:
        error.args = (_named(model, str(error)),)
        raise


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


def _report(before: Graph, after: Graph, outcome: Outcome, plan: Plan, rounds: int, seconds: float) -> Report:
    outcomes = list(outcome.walk())
    used = Counter(union.rule for part in outcomes for union in part.unions() if union.rule)
    steps = Counter({rule.name: count for rule, count in used.items()}) + Counter(
        {INLINE_IF: sum(o.inlined for o in outcomes)}
    )
    remarks = list(before.format.remarks(before))
    if any(part.choice.timed_out or part.stop == TIME_LIMIT for part in outcomes):
        remarks.append("the time limit was hit; this is the best result so far, and another run may find another")
    if forbidden := sorted(
        {op for part in outcomes for offer in part.choice.offers if offer.cost == math.inf for op in offer.ops}
    ):
        remarks.append(f"the cost model forbids {', '.join(forbidden)}, and no rule leads to a graph without")

    def total(costs: Iterable[float]) -> float | None:
        return cost if math.isfinite(cost := sum(costs)) else None

    return Report(
        operators_before=dict(before.operators()),
        operators_after=dict(after.operators()),
        cost_model=plan.cost.name,
        cost_before=total(part.cost_before for part in outcomes),
        cost_after=total(part.choice.cost + part.aliases_cost for part in outcomes),
        lower_bound=None if forbidden else total(part.choice.lower_bound + part.aliases_cost for part in outcomes),
        rules=dict(sorted(steps.items(), key=lambda item: (-item[1], item[0]))),
        tags={rule.name: [str(tag.name).lower() for tag in rule.tags] for rule in sorted(used, key=str) if rule.tags},
        stop=outcome.stop,
        rounds=rounds,
        enodes=sum(len(part.lowered.egraph.nodes) for part in outcomes),
        seconds=round(seconds, 3),
        verification=Verification("not verified", "the check was switched off"),
        remarks=remarks,
    )
