"""Searching the small regions of a result again, read as if it were the input.

Reading shows what the first e-graph cannot: that an opaque operator or a body now has constant operands, or that some
written nodes together are a composite.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from eqsat.egraph.saturate import FINISHED, SATURATED, cause
from eqsat.graph import Array
from eqsat.rules.schedule import SMALL_GRAPH, Saturate
from eqsat.search.pipeline import Outcome, optimized
from eqsat.search.regions import Region, rewritten, small_regions
from eqsat.search.schedule import WORTH_REPEATING, Plan
from eqsat.select.candidates import Candidate
from eqsat.select.choice import TIE, as_read
from eqsat.select.extremes import Prices, loses
from eqsat.select.storage import room

# A restart seldom gains, so it first tries all rules in one step, with the fewest spare e-nodes.
# If that saturates and gains nothing, the stages would not either.
PROBE = Saturate(thorough=True)
MAX_SEARCHES = 8


def restarted(first: Outcome, plan: Plan, names: set[str]) -> Outcome:
    """`first`, continued by further searches for as long as they gain and keep the promises made for its input.

    `names` are those of the input, which no new value may get.
    """
    probe = replace(plan, schedule=PROBE, budget=plan.budget.less(math.inf))
    plan = replace(plan, budget=plan.budget.less(len(first.lowered.egraph.nodes)))
    outcome, todo, rounds = first, [plan, probe], plan.budget.rounds - first.lowered.egraph.round
    for _ in range(MAX_SEARCHES):
        if not (todo and rounds > 0 and _is_worth_reading(outcome.last, plan)):
            break
        step, within, cost = todo.pop(), None, outcome.cost
        if outcome.graph.operators().total() > SMALL_GRAPH:
            if not (regions := _changed_regions(outcome.last)):
                break
            within, cost = _values_in(regions, outcome.last), min(sum(c.cost for c in region) for region in regions)
        step = replace(step, budget=replace(step.budget, rounds=rounds), observe=lambda round: None, within=within)
        again = optimized(outcome.graph, step, taken=names)
        rounds -= max(again.lowered.egraph.round, 1)
        # Reading changes the price of a large graph a little, which is no gain of a region.
        before = outcome.cost if within is None else min(outcome.cost, sum(part.cost_before for part in again.walk()))
        has_gained = again.cost < before - WORTH_REPEATING * cost
        if has_gained and not _keeps_limits(again, first):
            break
        if has_gained:
            names, outcome, todo = names | outcome.graph.names(), _continued(outcome, again), [probe, plan]
        elif step.schedule is PROBE and again.stop in (SATURATED, FINISHED):
            return replace(outcome, stop=SATURATED) if _shows_optimal(again, outcome) else outcome
    return outcome


def _is_worth_reading(outcome: Outcome, plan: Plan) -> bool:
    """A search that has gained nothing would only be repeated. A conversion has no price to start from."""
    has_gained = outcome.cost < sum(part.cost_before for part in outcome.walk()) or outcome.inlined > 0
    return has_gained and math.isfinite(outcome.cost) and plan.seconds_left != 0


def _changed_regions(outcome: Outcome) -> list[Region]:
    """The small ones in which a rule has done something. A node with a body is no small thing to search again."""
    egraph = outcome.lowered.egraph
    changed = rewritten(egraph)
    return [
        region
        for region in small_regions(egraph, outcome.choice, SMALL_GRAPH, None)
        if not any(each.original and each.original.node.bodies for each in region)
        and any(egraph.find(node) in changed for each in region for node in (each.enode, *each.operands))
    ]


def _values_in(regions: Iterable[Region], outcome: Outcome) -> list[str]:
    classes = {outcome.lowered.egraph.find(candidate.enode) for region in regions for candidate in region}
    return [name for name, leader in outcome.classes.items() if leader in classes]


def _shows_optimal(probe: Outcome, outcome: Outcome) -> bool:
    """Whether all rules together lead from the result to no cheaper graph."""
    bound = sum(part.choice.lower_bound for part in probe.surviving())
    return probe.stop == SATURATED and bound >= outcome.cost * (1 - TIE)


def _keeps_limits(again: Outcome, first: Outcome) -> bool:
    """Each search may grow the file a little, and lose a little at other sizes. That must not add up."""
    if sum(value.nbytes for value in again.choice.constants) > room(first.selector):
        return False
    before = np.sum([_at_extremes(part, _run_of_input(part)) for part in first.walk()], 0)
    reached, after = (
        np.sum([_at_extremes(part, part.choice.kernels) for part in each.surviving()], 0) for each in (first, again)
    )
    return not (loses(after, before) & (after > reached)).any()


def _run_of_input(outcome: Outcome) -> Iterable[Candidate]:
    """The nodes of the input that a runtime does not remove by itself, as it does constant and repeated ones."""
    start, egraph = as_read(outcome.selector), outcome.lowered.egraph
    distinct = {egraph.find(each.enode): each for each in reversed(start.kernels if start else ())}
    return (each for each in distinct.values() if egraph.facts(each.enode).value is None)


def _at_extremes(outcome: Outcome, candidates: Iterable[Candidate]) -> Array:
    return Prices(outcome.selector, outcome.selector.sizes.extremes()).total(candidates)


def _continued(outcome: Outcome, again: Outcome) -> Outcome:
    """Each value of the new graph that the one before had keeps its class in the first e-graph."""
    find, values = again.lowered.egraph.find, again.lowered.values
    known = {find(values[name]): leader for name, leader in outcome.classes.items() if name in values}
    classes = {name: known[leader] for name, leader in again.classes.items() if leader in known}
    stop = cause([outcome.stop, FINISHED])
    return replace(outcome, graph=again.graph, classes=classes, stop=stop, restarts=(*outcome.restarts, again))
