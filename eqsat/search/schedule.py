"""From an e-graph to the best choice in it: saturating and extracting, as a schedule says."""

from __future__ import annotations

import itertools
import math
import time
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from eqsat.cost import CostModel, Sizes
from eqsat.egraph.demand import partly_used
from eqsat.egraph.lower import Lowered
from eqsat.egraph.saturate import NODE_LIMIT, ROUND_LIMIT, SATURATED, TIME_LIMIT, Budget, Round, Setting, saturate
from eqsat.egraph.uses import uses_in
from eqsat.extract import EXTRACTORS, Extractor, greedy
from eqsat.ops import Term
from eqsat.ops.folding import Unfaithful
from eqsat.ops.format import Format
from eqsat.rules import Rule, RuleSet, Stage
from eqsat.rules.schedule import DEFAULT_SCHEDULE, Repeat, Saturate, Schedule, all_but_sibling_merges, steps_of
from eqsat.search.segments import Derivation, apart, repeated, segments
from eqsat.select.aliases import with_fewer_aliases
from eqsat.select.candidates import NO_LIMITS, Limits, Selector
from eqsat.select.choice import Choice, as_read
from eqsat.select.choose import choose
from eqsat.select.extremes import Guard
from eqsat.select.storage import improves
from eqsat.support.errors import EqsatError

WORTH_GOING_ON = 0.9  # a step that was cut short goes on if it has brought the cost below this share
WORTH_REPEATING = 1e-4  # the share of the cost that a step must gain for the others to be taken again
FEW = 32  # candidates; a larger graph that has outgrown its budget is first cut down greedily
SMALL_EGRAPH = 400  # e-nodes; up to here an extraction also sees the nodes that earlier steps have hidden
MAX_DERIVATIONS = 4  # for segments of one outline
LARGE = 15_000  # nodes; a larger graph is searched by segments, if those repeat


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
    limits: Limits = NO_LIMITS
    schedule: Schedule = DEFAULT_SCHEDULE
    observe: Callable[[Round], None] = lambda round: None

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0)

    def banning(self, error: Unfaithful) -> Plan:
        """The plan to start again with, after a derived weight has overflowed. It bans that weight, once."""
        if error.args[0] in self.banned:
            raise error
        return replace(self, banned=self.banned | {error.args[0]})


Search = Callable[[Selector, Choice | None, Plan], tuple[Choice, str]]


def saturation(selector: Selector, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
    """The best choice found, and why the search stopped."""
    if start and len(selector.originals) > LARGE:
        if found := _by_segments(selector, start, plan):
            return found
        selector.lowered.egraph.focus(_nodes_of(start))
    guard = Guard(selector)
    choice, stop = _in_stages(selector, start, plan, guard)
    choice = with_fewer_aliases(selector, choice, start, guard) if start else choice
    return replace(choice, forgone=guard.forgone), stop


def _by_segments(selector: Selector, start: Choice, plan: Plan) -> tuple[Choice, str] | None:
    """Saturates each distinct segment once. None where that does not pay, or its result is not allowed."""
    whole, egraph = selector.lowered, selector.lowered.egraph
    parts = list(segments(whole))
    if 2 * len({part.outline for part in parts}) > len(parts):
        return None
    derivations: dict[Hashable, list[Derivation]] = defaultdict(list)  # the best first
    stops, chosen = [], [whole.values[name] for name in (*whole.graph.inputs, *whole.graph.captures)]
    for part in parts:
        known = derivations[part.outline]
        nodes = next(filter(None, (repeated(derivation, whole, part, plan.banned) for derivation in known)), None)
        if nodes is None:
            derivation, stop = _derivation(apart(whole, part), plan)
            stops.append(stop)
            insort(known, derivation, key=lambda derivation: derivation.choice.cost)
            del known[MAX_DERIVATIONS:]
            if (nodes := repeated(derivation, whole, part, plan.banned)) is None:
                return None
        chosen += nodes
    egraph.focus(chosen)
    seams = Saturate(Stage.SIMPLIFY, "simplify")
    stops.append(_Run(selector, None, replace(plan, schedule=seams), Guard(selector)).saturate(seams, selector.needs))
    try:
        choice = choose(selector, None, plan.extractor, plan.seconds_left)
    except EqsatError:  # a value is left without a way to compute it
        return None
    return (choice, _cause(stops)) if improves(selector, choice, start) else None


def _derivation(lowered: Lowered, plan: Plan) -> tuple[Derivation, str]:
    selector = Selector(lowered, plan.target, plan.cost, plan.sizes, plan.limits)
    choice, stop = _in_stages(selector, as_read(selector), plan, Guard(selector))
    return Derivation.of(lowered, choice), stop


def _nodes_of(choice: Choice | None) -> list[int]:
    return [node for candidate in choice.candidates for node in candidate.parts] if choice else []


def _cause(stops: Iterable[str]) -> str:
    return next((stop for stop in stops if stop != SATURATED), SATURATED)


def _in_stages(selector: Selector, start: Choice | None, plan: Plan, guard: Guard) -> tuple[Choice, str]:
    run = _Run(selector, start, plan, guard)
    run.follow(plan.schedule)
    if run.best is None or run.best.is_input:
        run.best = choose(selector, run.best, plan.extractor, plan.seconds_left, guard)
    return run.best, _cause(run.stops)


class _Run:
    """Follows a schedule. `best` is None while the target is another format and no graph in it is known yet."""

    def __init__(self, selector: Selector, start: Choice | None, plan: Plan, guard: Guard) -> None:
        self.selector, self.egraph, self.plan, self.best = selector, selector.lowered.egraph, plan, start
        self.guard, self.stops = guard, list[str]()
        self.last_round = self.egraph.round + plan.budget.rounds
        rules = RuleSet(plan.rules)
        self.rules = {id(step): _selected(rules, step) for step in steps_of(plan.schedule)}
        self.simplified: list[int] = []  # the nodes of the first step's result
        self.done: dict[tuple[frozenset[Rule], bool], float] = {}  # the cost that each kind of step has last left

    @property
    def cost(self) -> float:
        return self.best.cost if self.best else math.inf

    def follow(self, schedule: Schedule) -> None:
        if isinstance(schedule, Saturate):
            self.take(schedule)
        elif isinstance(schedule, Repeat):
            for _ in itertools.count() if schedule.times is None else range(schedule.times):
                before = self.cost
                self.follow(schedule.steps)
                if not self.cost < before * (1 - WORTH_REPEATING):
                    break
        else:
            for part in schedule:
                self.follow(part)

    def take(self, step: Saturate) -> None:
        """Skips a step whose rules have seen this graph already, and all steps once the budget is spent."""
        rules = frozenset(self.rules_of(step))
        is_large = self.best is not None and sum(len(each.ops) for each in self.best.candidates) > step.up_to
        seen = (kind for kind, cost in self.done.items() if self.cost >= cost * (1 - WORTH_REPEATING))
        is_known = any(rules <= others and step.thorough <= thorough for others, thorough in seen)
        if is_large or (is_known and self.best):
            return
        if self.egraph.round >= self.last_round or TIME_LIMIT in self.stops:
            self.stops.append(ROUND_LIMIT)
            return
        self.stops.append(self.improve(step))
        if self.best and not self.done:  # folding constants, say, is no gain that could make up for a loss
            self.guard.accept(self.best.kernels)
            self.simplified = _nodes_of(self.best)
        self.done[rules, step.thorough] = self.cost

    def improve(self, step: Saturate) -> str:
        extractor = EXTRACTORS[step.extractor] if step.extractor and not self.is_alone(step) else self.plan.extractor
        while True:
            stop, before = self.grow(step), self.cost
            is_cut_short = stop in (NODE_LIMIT, ROUND_LIMIT) and self.egraph.round < self.last_round
            if is_cut_short and self.best and len(self.best.candidates) > FEW:
                self.extract(greedy)
                if self.cost < WORTH_GOING_ON * before:
                    continue
            self.extract(extractor)
            if not (is_cut_short and self.cost < WORTH_GOING_ON * before):
                return stop

    def grow(self, step: Saturate) -> str:
        """Saturates from the best graph so far."""
        egraph, selector = self.egraph, self.selector
        if self.best:
            nodes = _nodes_of(self.best)
            if not self.best.is_input:
                egraph.focus(nodes)
                egraph.renew_dim_sources(nodes)
                egraph.uses = uses_in(egraph, nodes, selector.lowered.roots)
            if self.sees_all(step):
                egraph.focus([*nodes, *self.simplified])
                for leader, use in uses_in(egraph, self.simplified, selector.lowered.roots).items():
                    egraph.uses[leader] = egraph.uses_of(leader) | use
            egraph.partly_used = None
            if not step.thorough and any(rule.on_demand for rule in self.rules_of(step)):
                egraph.partly_used = partly_used(egraph, nodes, selector.lowered.roots, selector.sizes.of)
        # Further ways to compute a shape widen the problem of extraction, so only the rules that merge layers get them.
        merges = any(rule.stage is Stage.MERGE for rule in self.rules_of(step))
        return self.saturate(
            step, selector.needs if merges or self.is_alone(step) or not self.best else selector.lacks()
        )

    def saturate(self, step: Saturate, needs: Callable[[int], Iterable[Term]]) -> str:
        plan, rounds = self.plan, min(step.rounds, self.last_round - self.egraph.round)
        budget = replace(plan.budget, rounds=rounds)
        setting = Setting(
            budget, plan.deadline, plan.banned, needs, plan.observe, step.name, step.thorough, step.backoff
        )
        return saturate(self.egraph, self.rules_of(step), setting)

    def extract(self, extractor: Extractor) -> None:
        if len(self.egraph.nodes) <= SMALL_EGRAPH and (extractor is not greedy or self.plan.extractor is greedy):
            self.egraph.focus(range(len(self.egraph.nodes)))
        try:
            self.best = choose(self.selector, self.best, extractor, self.plan.seconds_left, self.guard)
        except EqsatError:
            if self.best:  # otherwise the other format may only need the rules of a later step
                raise

    def sees_all(self, step: Saturate) -> bool:
        """Whether its rules also get the forms that earlier steps have passed over."""
        is_small = len(self.egraph.nodes) <= SMALL_EGRAPH
        return step.thorough and is_small and all(map(all_but_sibling_merges, self.rules_of(step)))

    def is_alone(self, step: Saturate) -> bool:
        """Whether it has all the rules, so that other steps may be skipped."""
        return len(self.rules_of(step)) == len(self.plan.rules)

    def rules_of(self, step: Saturate) -> list[Rule]:
        return self.rules[id(step)]


def _selected(rules: RuleSet, step: Saturate) -> list[Rule]:
    if callable(step.rules):
        return list(filter(step.rules, rules))
    return list(rules if step.rules is None else rules.only(step.rules))
