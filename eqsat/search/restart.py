"""Searching a small result again, read as if it were the input.

Reading shows what the first e-graph cannot: that an opaque operator or a body now has constant operands, or that some
written nodes together are a composite.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from eqsat.egraph.saturate import SATURATED
from eqsat.graph import Array
from eqsat.rules.schedule import SMALL_GRAPH, Saturate
from eqsat.search.pipeline import Outcome, optimized
from eqsat.search.schedule import WORTH_REPEATING, Plan
from eqsat.select.candidates import Candidate
from eqsat.select.choice import as_read
from eqsat.select.extremes import Prices, loses
from eqsat.select.storage import room

# A restart seldom gains, so it first tries all rules in one step, with a share of the budget's spare e-nodes.
# If that saturates and gains nothing, the stages would not either.
PROBE, PROBE_SHARE = Saturate(thorough=True), 1 / 8


def restarted(first: Outcome, plan: Plan, names: set[str]) -> Outcome:
    """`first`, continued by further searches for as long as they gain and keep the promises made for its input.

    `names` are those of the input, which no new value may get.
    """
    probe = replace(plan, schedule=PROBE, budget=replace(plan.budget, spare=int(plan.budget.spare * PROBE_SHARE)))
    outcome, todo, rounds = first, [plan, probe], plan.budget.rounds - first.lowered.egraph.round
    while todo and rounds > 0 and _is_worth_reading(outcome.last, plan):
        step = todo.pop()
        step = replace(step, budget=replace(step.budget, rounds=rounds), observe=lambda round: None)
        again = optimized(outcome.graph, step, taken=names)
        rounds -= max(again.lowered.egraph.round, 1)
        if again.cost < (1 - WORTH_REPEATING) * outcome.cost and _keeps_limits(again, first):
            names, outcome, todo = names | outcome.graph.names(), _continued(outcome, again), [probe, plan]
        elif step.schedule is PROBE and again.stop == SATURATED:
            break
    return outcome


def _is_worth_reading(outcome: Outcome, plan: Plan) -> bool:
    """A search that has gained nothing would only be repeated. A conversion has no price to start from."""
    has_gained = outcome.cost < sum(part.cost_before for part in outcome.walk()) or outcome.inlined > 0
    is_small = outcome.graph.operators().total() <= SMALL_GRAPH
    return has_gained and is_small and math.isfinite(outcome.cost) and plan.seconds_left != 0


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
    return replace(outcome, graph=again.graph, classes=classes, restarts=(*outcome.restarts, again))
