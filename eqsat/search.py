"""From an e-graph to the best choice in it: saturating and extracting, stage by stage."""

from __future__ import annotations

import math
import time
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from eqsat.cost import CostModel, Sizes
from eqsat.engine.choose import Choice, as_read, choose, improves
from eqsat.engine.lower import Lowered
from eqsat.engine.offers import Market
from eqsat.engine.repeats import Lesson, apart, repeated, stretches
from eqsat.engine.saturate import SATURATED, TIME_LIMIT, Budget, Round, Setting, saturate
from eqsat.errors import EqsatError
from eqsat.extract import Extractor, greedy
from eqsat.ops import Term
from eqsat.ops.format import Format
from eqsat.ops.op import Unfaithful
from eqsat.rules import Rule, Stage

WORTH_ANOTHER_PASS = 0.9  # of the cost before the pass
FEW = 32  # offers; a larger graph that has outgrown its budget is first cut down greedily
WHOLE_RECORD = 400  # e-nodes; up to here the last extraction also sees what earlier stages set aside
MAX_LESSONS = 4  # for stretches of one outline
LARGE = 15_000  # nodes; a larger graph is searched by stretches, if those repeat


@dataclass(frozen=True)
class Plan:
    """Everything that decides the result."""

    rules: Sequence[Rule]
    cost: CostModel
    sizes: Sizes
    extractor: Extractor
    target: Format
    budget: Budget = field(default_factory=Budget)
    deadline: float | None = None  # by time.monotonic
    protected: Collection[str] = ()
    banned: frozenset[Hashable] = frozenset()
    max_constant: int | None = None  # bytes in a constant that the input does not have
    observe: Callable[[Round], None] = lambda round: None

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0)

    def banning(self, error: Unfaithful) -> Plan:
        """The plan to start again with. A weight that was banned already would make that go on for ever."""
        if error.args[0] in self.banned:
            raise error
        return replace(self, banned=self.banned | {error.args[0]})


Search = Callable[[Market, Choice | None, Plan], tuple[Choice, str]]


def saturation(market: Market, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
    """The best choice found, and why the search stopped."""
    if start and len(market.originals) > LARGE:
        if found := _by_stretches(market, start, plan):
            return found
        market.lowered.egraph.focus(node for offer in start.offers for node in offer.parts)
    return _in_stages(market, start, plan)


def _by_stretches(market: Market, start: Choice, plan: Plan) -> tuple[Choice, str] | None:
    """Saturates each distinct stretch once. None where that does not pay, or its result is not allowed."""
    whole, egraph = market.lowered, market.lowered.egraph
    parts = list(stretches(whole))
    if 2 * len({part.outline for part in parts}) > len(parts):
        return None
    lessons: dict[Hashable, list[Lesson]] = defaultdict(list)  # the best first
    stops, chosen = [], [whole.values[name] for name in (*whole.graph.inputs, *whole.graph.captures)]
    for part in parts:
        known = lessons[part.outline]
        nodes = next(filter(None, (repeated(lesson, whole, part, plan.banned) for lesson in known)), None)
        if nodes is None:
            lesson, stop = _lesson(apart(whole, part), plan)
            stops.append(stop)
            insort(known, lesson, key=lambda lesson: lesson.choice.cost)
            del known[MAX_LESSONS:]
            if (nodes := repeated(lesson, whole, part, plan.banned)) is None:
                return None
        chosen += nodes
    egraph.focus(chosen)
    stops.append(_saturate(market, plan, Stage.SIMPLIFY, market.needs))
    try:
        choice = choose(market, None, plan.extractor, plan.seconds_left)
    except EqsatError:  # a value is left without a way to compute it
        return None
    return (choice, _cause(stops)) if improves(market, choice, start) else None


def _lesson(lowered: Lowered, plan: Plan) -> tuple[Lesson, str]:
    market = Market(lowered, plan.target, plan.cost, plan.sizes, plan.max_constant)
    choice, stop = _in_stages(market, as_read(market), plan)
    return Lesson.of(lowered, choice), stop


def _cause(stops: Iterable[str]) -> str:
    return next((stop for stop in stops if stop != SATURATED), SATURATED)


def _in_stages(market: Market, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
    """Saturates stage by stage, each from the best graph of the one before. Returns the last, and why it stopped."""
    *early, last = [stage for stage in Stage if any(stage in rule.stage for rule in plan.rules)] or [Stage.SIMPLIFY]
    stops = []
    for stage in early:
        if start is None:  # another format may need all the rules before it can write anything
            stops.append(_saturate(market, plan, stage, market.needs))
        else:
            start, stop = _passes(market, start, plan, stage, False)
            stops.append(stop)
    choice, stop = _passes(market, start, plan, last, True)
    return choice, _cause((stop, *stops))


def _passes(market: Market, start: Choice | None, plan: Plan, stage: Stage, is_last: bool) -> tuple[Choice, str]:
    """One stage. Where the budget cuts it short and it has paid well, it goes on from its result."""
    egraph = market.lowered.egraph
    extractor = greedy if stage is Stage.SIMPLIFY and not is_last else plan.extractor
    while True:
        if start and not start.is_input:
            egraph.focus(node for offer in start.offers for node in offer.parts)
        # Other ways to compute a shape that there is a way for only widen the problem. They are left to the end.
        stop = _saturate(market, plan, stage, market.needs if is_last else market.lacks())
        if is_last and len(egraph.nodes) <= WHOLE_RECORD:
            egraph.focus(range(len(egraph.nodes)))
        if stop in (SATURATED, TIME_LIMIT):
            return choose(market, start, extractor, plan.seconds_left), stop
        enough = WORTH_ANOTHER_PASS * start.cost if start else math.inf
        if start and len(start.offers) > FEW:
            start = choose(market, start, greedy, plan.seconds_left)
            if start.cost < enough:
                continue
        start = choose(market, start, extractor, plan.seconds_left)
        if not start.cost < enough:
            return start, stop


def _saturate(market: Market, plan: Plan, stage: Stage, needs: Callable[[int], Iterable[Term]]) -> str:
    rules = [rule for rule in plan.rules if stage in rule.stage or Stage.SIMPLIFY in rule.stage]
    return saturate(market.lowered.egraph, rules, Setting(plan.budget, plan.deadline, plan.banned, needs, plan.observe))
