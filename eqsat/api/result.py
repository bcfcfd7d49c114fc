"""What an optimization gives back."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

from eqsat.api import findings
from eqsat.api.report import Report
from eqsat.api.rounds import Rounds
from eqsat.api.sizes import multiply_adds_of, size_remarks
from eqsat.egraph.saturate import TIME_LIMIT
from eqsat.explain import changes
from eqsat.explain.changes import Change
from eqsat.explain.overview import Overview
from eqsat.graph import Graph
from eqsat.rules import Rule
from eqsat.search.pipeline import INLINE_IF, Outcome
from eqsat.search.schedule import Plan
from eqsat.support.files import PathLike
from eqsat.verify import Verification

if TYPE_CHECKING:
    from eqsat.api.stepwise import EGraph
    from eqsat.draw import Picture
    from eqsat.explain.explanation import Explanation
    from eqsat.explain.refusals import Diagnosis

SMALL_PICTURE = 5  # changed nodes on each side


@dataclass(frozen=True, eq=False)
class Result:
    graph: Graph
    report: Report
    _outcome: Outcome = field(repr=False)
    _plan: Plan = field(repr=False)
    _rounds: Rounds = field(repr=False)
    _by_passes: bool = field(repr=False)

    @cached_property
    def model(self) -> Any:
        """The result in the framework's own form: for ONNX, a ModelProto."""
        return self.graph.format.model(self.graph)

    @cached_property
    def source(self) -> str:
        """For PyTorch: the result as a Python function. A module's or a function's `model` runs this very text."""
        return self.graph.format.code(self.graph)

    def save(self, path: PathLike) -> None:
        """Writes the result atomically. `path` may be the input's own. External data goes to a file beside it."""
        self.graph.save(path)

    @cached_property
    def egraph(self) -> EGraph:
        """The e-graph that the result came from, with the figures of its rounds."""
        from eqsat.api.stepwise import EGraph

        return EGraph(self._outcome.selector, self._plan, self._rounds, self._outcome.choice, self._by_passes)

    @overload
    def explain(self, value: None = None) -> Overview: ...

    @overload
    def explain(self, value: str | int) -> Explanation: ...

    def explain(self, value: str | int | None = None) -> Overview | Explanation:
        """What has changed, the largest saving first. Of a value, or of a change's number, the chain of rules."""
        from eqsat.explain.chains import explain

        report, plan = self.report, None if self._by_passes else self._plan
        if value is not None:
            return explain(self._outcome, report.value_of(value), plan)
        everything = partial(explain, self._outcome, None, plan)
        return Overview(report.changes, report.outcome(), report.cost_model, everything, self._svg)

    def _value(self, value: str | int | None) -> str | None:
        return None if value is None else self.report.value_of(value)

    def _svg(self, change: Change) -> str:
        """Pictures show the outermost graph as the first search read it."""
        return self.draw(change.value, SMALL_PICTURE).svg if change.value in self._outcome.lowered.values else ""

    def why_not(self, rule: Rule | str, value: str | int | None = None) -> Diagnosis:
        """What kept a rule from firing at a value, or at those where it came nearest."""
        return self.egraph.why_not(rule, self._value(value))

    def force(self, rule: Rule | str, value: str | int | None = None, *, verify: bool = True) -> Result:
        """This result with what a rule gave at a value, or wherever it has fired, whatever that costs."""
        return self.egraph.force(rule, self._value(value), verify=verify)

    def draw(self, around: str | int | None = None, limit: int | None = None) -> Picture:
        """Before and after. Of a large graph, the `limit` nodes `around` a value or a change's number."""
        from eqsat.draw import Picture
        from eqsat.draw.changes import diagrams

        return Picture(diagrams(self._outcome, self._value(around), limit))

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report.html(self._svg)


def result_of(
    before: Graph, outcome: Outcome, plan: Plan, rounds: Rounds, seconds: float, bounded: bool = True
) -> Result:
    """`bounded` says that an extractor has made the choice, and so has given a lower bound."""
    report = _report(before, outcome, plan, rounds.count, seconds)
    report = report if bounded else replace(report, lower_bound=None)
    return Result(outcome.graph, report, outcome, plan, rounds, not bounded)


def _report(before: Graph, outcome: Outcome, plan: Plan, rounds: int, seconds: float) -> Report:
    outcomes, searches, surviving = list(outcome.walk()), list(outcome.searches()), list(outcome.last.surviving())
    used = Counter(union.rule for part in searches for union in part.unions if union.rule)
    steps = Counter({rule.name: count for rule, count in used.items()}) + Counter(
        {INLINE_IF: sum(o.inlined for o in searches)}
    )
    # Where the opset was raised, the target knows the new one.
    remarks = list((plan.format if plan.format.name == before.format.name else before.format).remarks(before))
    remarks += findings.hindrances(outcome)
    if any(part.choice.timed_out or part.stop == TIME_LIMIT for part in searches):
        remarks.append("the time limit was hit; this is the best result so far, and another run may find another")
    if forbidden := sorted(
        {
            op
            for part in outcome.last.walk()
            for candidate in part.choice.candidates
            if candidate.cost == math.inf
            for op in candidate.ops
        }
    ):
        remarks.append(f"the cost model forbids {', '.join(forbidden)}, and no rule leads to a graph without")
    remarks += size_remarks(outcome)

    def total(costs: Iterable[float]) -> float | None:
        return cost if math.isfinite(cost := sum(costs)) else None

    found = list(changes.changes_in(outcome))
    costs = total(part.cost_before for part in outcomes), total([outcome.cost])
    return Report(
        operators_before=dict(before.operators()),
        operators_after=dict(outcome.graph.operators()),
        cost_model=plan.cost.name,
        cost_before=costs[0],
        cost_after=costs[1],
        lower_bound=None if forbidden else total(part.choice.lower_bound - part.choice.tolls for part in surviving),
        rules=dict(sorted(steps.items(), key=lambda item: (-item[1], item[0]))),
        tags={rule.name: [str(tag.name).lower() for tag in rule.tags] for rule in sorted(used, key=str) if rule.tags},
        stop=str(outcome.stop),
        rounds=rounds,
        enodes=sum(part.lowered.egraph.size[0] for part in outcomes),
        seconds=round(seconds, 3),
        verification=Verification("not verified", "the check was switched off"),
        remarks=remarks,
        gains=changes.gains(found),
        changes=[] if costs[0] is None or costs[1] is None else changes.ranked(found, costs[0], costs[1]),
        bytes_before=_stored(before),
        bytes_after=_stored(outcome.graph),
        opaque=findings.opaque(outcome),
        sizes=dict(outcome.selector.sizes.named),
        multiply_adds_before=multiply_adds_of(outcomes, after=False),
        multiply_adds_after=multiply_adds_of(surviving, after=True),
    )


def _stored(graph: Graph) -> int:
    return sum(value.nbytes for value in {value for part in graph.walk() for value in part.constants.values()})
