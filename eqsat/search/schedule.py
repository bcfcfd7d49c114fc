"""From an e-graph to the best choice in it: saturating and extracting, as a schedule says."""

from __future__ import annotations

import itertools
import math
import time
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eqsat.cost import CostModel, Sizes
from eqsat.egraph.demand import partly_used
from eqsat.egraph.lower import Lowered
from eqsat.egraph.saturate import (
    FINISHED,
    NODE_LIMIT,
    ROUND_LIMIT,
    SATURATED,
    TIME_LIMIT,
    WORK_LIMIT,
    Budget,
    Round,
    Setting,
    cause,
    saturate,
)
from eqsat.egraph.uses import uses_in
from eqsat.extract import EXTRACTORS, Extractor, greedy
from eqsat.ops import Term
from eqsat.ops.folding import Unfaithful
from eqsat.ops.format import Format
from eqsat.rules import Rule, RuleSet, Stage
from eqsat.rules.schedule import (
    DEFAULT_SCHEDULE,
    SMALL_GRAPH,
    Repeat,
    Saturate,
    Schedule,
    all_but_sibling_merges,
    steps_of,
)
from eqsat.search.regions import Region, forms_of, size_of, small_regions, with_leaves
from eqsat.search.segments import Derivation, apart, repeated, segments
from eqsat.select.candidates import NO_LIMITS, Candidate, Limits, Selector
from eqsat.select.choice import Choice, as_read
from eqsat.select.choose import choose
from eqsat.select.extremes import Guard
from eqsat.select.storage import improves
from eqsat.support.errors import EqsatError

WORTH_GOING_ON = 0.9  # a step that was cut short goes on if it has brought the cost below this share
WORTH_REPEATING = 1e-4  # the share of the cost that a step must gain for the others to be taken again
FEW = 32  # candidates; a larger graph that has outgrown its budget is first cut down greedily
SMALL_EGRAPH = 400  # e-nodes; up to here, in all or in a region, an extraction also sees those that are hidden
STAGES_OF_WORK = 6  # a whole search may do the work that this many stages could on its input
SIMPLIFYING_SHARE = 1 / 4  # of a stage's budget, for one that only simplifies; it goes on from its result
EXTRACTING_SHARE = 1 / 5  # of the time that is left, which a stage keeps for extracting what it has found
MAX_DERIVATIONS = 4  # for segments of one outline
LARGE = 15_000  # nodes; a larger graph is searched by segments, if those repeat


@dataclass(frozen=True)
class Plan:
    """Everything that decides the result."""

    rules: Sequence[Rule]
    cost: CostModel
    sizes: Sizes
    extractor: Extractor
    format: Format  # of the result
    budget: Budget = field(default_factory=Budget)
    deadline: float | None = None  # by time.monotonic
    protected: Collection[str] = ()
    banned: frozenset[Hashable] = frozenset()
    limits: Limits = NO_LIMITS
    schedule: Schedule = DEFAULT_SCHEDULE
    observe: Callable[[Round], None] = lambda round: None
    within: Collection[str] | None = None  # values; if given, only the small regions around them are searched

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0)

    def banning(self, error: Unfaithful) -> Plan:
        """The plan to start again with, after weights or rules have turned out unfaithful. It bans each, once."""
        if self.banned.issuperset(error.args):
            raise error
        return replace(self, banned=self.banned.union(error.args))


Search = Callable[[Selector, Choice | None, Plan], tuple[Choice, str]]


def saturation(selector: Selector, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
    """The best choice found, and why the search stopped."""
    if start and len(selector.originals) > LARGE and plan.within is None:
        if found := _by_segments(selector, start, plan):
            return found
        selector.lowered.egraph.focus(_nodes_of(start.candidates))
    guard = Guard(selector)
    choice, stop = _in_stages(selector, start, plan, guard)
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
    return (choice, cause([*stops, FINISHED])) if improves(selector, choice, start) else None


def _derivation(lowered: Lowered, plan: Plan) -> tuple[Derivation, str]:
    selector = Selector(lowered, plan.format, plan.cost, plan.sizes, plan.limits)
    choice, stop = _in_stages(selector, as_read(selector), plan, Guard(selector))
    return Derivation.of(lowered, choice), stop


def _nodes_of(candidates: Iterable[Candidate]) -> list[int]:
    return [node for candidate in candidates for node in candidate.parts]


def _in_stages(selector: Selector, start: Choice | None, plan: Plan, guard: Guard) -> tuple[Choice, str]:
    run = _Run(selector, start, plan, guard)
    run.follow(plan.schedule)
    if run.best is None or run.best.is_input:
        run.best = choose(selector, run.best, plan.extractor, plan.seconds_left, guard)
    return run.best, cause([*run.stops, SATURATED if run.has_seen_all else FINISHED])


class Costs(NamedTuple):
    whole: float
    small_regions: float


class _Run:
    """Follows a schedule. `best` is None while the target is another format and no graph in it is known yet."""

    def __init__(self, selector: Selector, start: Choice | None, plan: Plan, guard: Guard) -> None:
        self.selector, self.egraph, self.plan, self.best = selector, selector.lowered.egraph, plan, start
        self.guard, self.stops = guard, list[str]()
        self.last_round = self.egraph.round + plan.budget.rounds
        self.work_left = STAGES_OF_WORK * plan.budget.work(len(self.egraph.live))
        self.spare_spent = 0.0
        rules, values = RuleSet(plan.rules), selector.lowered.values
        self.rules = {id(step): _selected(rules, step) for step in steps_of(plan.schedule)}
        self.seeds = None if plan.within is None else [values[name] for name in plan.within if name in values]
        self.simplified: list[int] = []  # the nodes of the first step's result
        self.done: dict[tuple[frozenset[Rule], bool, bool], Costs] = {}  # what each kind of step has last left
        self.has_seen_all = False  # whether the last step had all rules, on all of the graph
        self._regions: dict[float, list[Region]] = {}  # of the best graph, by their largest size

    @property
    def cost(self) -> float:
        return self.best.cost if self.best else math.inf

    @property
    def costs(self) -> Costs:
        return Costs(self.cost, sum(each.cost for region in self.regions(SMALL_GRAPH) for each in region))

    def has_gained(self, before: Costs) -> bool:
        """Whether enough is gained to take the steps again. The whole cost must not hide a small region's gain."""
        has_fallen = (new < old * (1 - WORTH_REPEATING) for new, old in zip(self.costs, before))
        return self.cost < before.whole and any(has_fallen)

    def regions(self, size: float) -> list[Region]:
        if self.best and size not in self._regions:
            self._regions[size] = small_regions(self.egraph, self.best, size, self.seeds)
        return self._regions.get(size, [])

    def regions_of(self, step: Saturate) -> list[Region]:
        return self.regions(step.up_to if self.seeds is None else min(step.up_to, SMALL_GRAPH))

    def is_whole(self, step: Saturate) -> bool:
        """Whether it takes on the whole graph, and not only its small regions."""
        return self.best is None or (self.seeds is None and size_of(self.best.candidates) <= step.up_to)

    def follow(self, schedule: Schedule) -> None:
        if isinstance(schedule, Saturate):
            self.take(schedule)
        elif isinstance(schedule, Repeat):
            for _ in itertools.count() if schedule.times is None else range(schedule.times):
                before = self.costs
                self.follow(schedule.steps)
                if not self.has_gained(before):
                    break
        else:
            for part in schedule:
                self.follow(part)

    def take(self, step: Saturate) -> None:
        """Skips a step whose rules have seen this graph already, and all steps once the budget is spent."""
        rules, is_whole = frozenset(self.rules_of(step)), self.is_whole(step)
        seen = (kind for kind, cost in self.done.items() if not self.has_gained(cost))
        is_known = any(rules <= others and step.thorough <= deep and is_whole <= wide for others, deep, wide in seen)
        if (is_known and self.best) or not (is_whole or self.regions_of(step)):
            return
        if limit := self.limit_met():
            self.stops.append(limit)
            return
        self.stops.append(self.improve(step))
        if self.best and not self.done:  # folding constants, say, is no gain that could make up for a loss
            self.guard.accept(self.best.kernels)
            self.simplified = _nodes_of(self.best.candidates)
        self.done[rules, step.thorough, is_whole] = self.costs
        is_selective = not step.thorough and any(rule.on_demand for rule in rules)
        self.has_seen_all = is_whole and self.is_alone(step) and not is_selective

    def limit_met(self) -> str | None:
        if TIME_LIMIT in self.stops or (self.best and self.plan.seconds_left == 0):
            return TIME_LIMIT
        return ROUND_LIMIT if self.egraph.round >= self.last_round else WORK_LIMIT if self.work_left < 0 else None

    def improve(self, step: Saturate) -> str:
        extractor = EXTRACTORS[step.extractor] if step.extractor and not self.is_alone(step) else self.plan.extractor
        worth_going_on = 1 - WORTH_REPEATING if self.only_simplifies(step) else WORTH_GOING_ON
        while True:
            self.focus(step)
            start, before = len(self.egraph.live), self.cost
            stop = self.saturate(step, self.needs(step))
            beyond = max(len(self.egraph.live) - start * (1 + self.plan.budget.growth), 0)
            is_cut_short = stop in (NODE_LIMIT, ROUND_LIMIT, WORK_LIMIT) and not self.limit_met()
            if is_large := is_cut_short and self.best and len(self.best.candidates) > FEW:
                self.extract(greedy)
            if not (is_large and (extractor is greedy or self.cost < worth_going_on * before)):
                self.extract(extractor)
            # Spare e-nodes come back as far as they have paid. Otherwise each stage would explode in the same way.
            self.spare_spent += beyond * (self.cost / before if self.cost < before else 1)
            if not (is_cut_short and self.cost < worth_going_on * before):
                return stop

    def focus(self, step: Saturate) -> None:
        """Shows the rules the best graph so far, or its small regions."""
        egraph, selector, best = self.egraph, self.selector, self.best
        if best:
            shown = nodes = _nodes_of(best.candidates)
            if not self.is_whole(step):
                shown = _nodes_of(with_leaves(egraph, best, self.regions_of(step)))
            if not (best.is_input and shown is nodes):
                egraph.focus(shown)
            if not best.is_input:
                egraph.renew_dim_sources(nodes)
                egraph.uses = uses_in(egraph, nodes, selector.lowered.roots)
            if earlier := self.passed_over(step):
                egraph.focus([*shown, *earlier])
                for leader, use in uses_in(egraph, self.simplified, selector.lowered.roots).items():
                    egraph.uses[leader] = egraph.uses_of(leader) | use
            egraph.partly_used = None
            if not step.thorough and any(rule.on_demand for rule in self.rules_of(step)):
                egraph.partly_used = partly_used(egraph, nodes, selector.lowered.roots, selector.sizes.of)

    def needs(self, step: Saturate) -> Callable[[int], Iterable[Term]]:
        """Further ways to compute a shape widen the problem of extraction, so only rules that merge layers get them."""
        merges = any(rule.stage is Stage.MERGE for rule in self.rules_of(step))
        return self.selector.needs if merges or self.is_alone(step) or not self.best else self.selector.lacks()

    def saturate(self, step: Saturate, needs: Callable[[int], Iterable[Term]]) -> str:
        plan, rounds = self.plan, min(step.rounds, self.last_round - self.egraph.round)
        budget = replace(plan.budget.less(self.spare_spent), rounds=rounds)
        if self.best and self.only_simplifies(step):
            budget = Budget(rounds, budget.growth * SIMPLIFYING_SHARE, int(budget.spare * SIMPLIFYING_SHARE))
        deadline = plan.deadline and plan.deadline - EXTRACTING_SHARE * (plan.seconds_left or 0)

        def observe(round: Round) -> None:
            self.work_left -= round.found
            plan.observe(round)

        setting = Setting(budget, deadline, plan.banned, needs, observe, step.name, step.thorough, step.backoff)
        return saturate(self.egraph, self.rules_of(step), setting)

    def extract(self, extractor: Extractor) -> None:
        egraph = self.egraph
        if extractor is not greedy or self.plan.extractor is greedy:
            if len(egraph.nodes) <= SMALL_EGRAPH:
                egraph.focus(range(len(egraph.nodes)))
            elif self.best and (forms := forms_of(egraph, self.best, self.regions(SMALL_GRAPH), SMALL_EGRAPH)):
                egraph.focus([*egraph.live, *sorted(forms)])
        self.work_left -= len(egraph.live)
        try:
            self.best = choose(self.selector, self.best, extractor, self.plan.seconds_left, self.guard)
            self._regions.clear()
        except EqsatError:
            if self.best:  # otherwise the other format may only need the rules of a later step
                raise

    def passed_over(self, step: Saturate) -> list[int]:
        """For a thorough step: the first step's nodes, in the regions that have few forms."""
        if not (self.best and step.thorough and all(map(all_but_sibling_merges, self.rules_of(step)))):
            return []
        if self.is_whole(step) and len(self.egraph.nodes) <= SMALL_EGRAPH:
            return self.simplified
        forms = forms_of(self.egraph, self.best, self.regions_of(step), SMALL_EGRAPH)
        return [node for node in self.simplified if node in forms]

    def only_simplifies(self, step: Saturate) -> bool:
        return not self.is_alone(step) and all(rule.stage is Stage.SIMPLIFY for rule in self.rules_of(step))

    def is_alone(self, step: Saturate) -> bool:
        """Whether it has all the rules, so that other steps may be skipped."""
        return len(self.rules_of(step)) == len(self.plan.rules)

    def rules_of(self, step: Saturate) -> list[Rule]:
        return self.rules[id(step)]


def _selected(rules: RuleSet, step: Saturate) -> list[Rule]:
    if callable(step.rules):
        return list(filter(step.rules, rules))
    return list(rules if step.rules is None else rules.only(step.rules))
