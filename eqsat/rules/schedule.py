"""A schedule says which rules run when. Each step starts from the best graph of the one before."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eqsat.rules.rule import Rule, RuleError, Stage
from eqsat.rules.ruleset import Selection

SMALL_GRAPH = 40  # nodes


@dataclass(frozen=True)
class Saturate:
    """Applies some of the run's rules until nothing new comes of them, and then extracts the best graph."""

    rules: Selection | Callable[[Rule], bool] | None = None  # None for all
    name: str = ""  # for the table of rounds
    rounds: int = 40  # at most; a step that is cut short and has paid well goes on from its result
    backoff: bool = True  # whether a rule with too many matches is banned for a while
    extractor: str | None = None  # in place of the run's
    up_to: float = math.inf  # nodes; of a larger graph, the step sees only the regions that are this small
    thorough: bool = False  # whether rules also apply to values that are needed whole, and to tensors of dimensions


@dataclass(frozen=True)
class Repeat:
    """Takes its steps in turn until none of them gains, or at most so many `times`."""

    steps: Schedule
    times: int | None = None


Schedule = Saturate | Repeat | Sequence["Schedule"]  # a sequence is taken once, in order


def all_but_sibling_merges(rule: Rule) -> bool:
    """Beside the other rules, those would also merge the variants of one operator that the others have made."""
    return not (rule.shared and rule.stage is Stage.MERGE)


# With all rules at once the choices of one family multiply those of the next, which only a small region can afford.
DEFAULT_SCHEDULE: Schedule = (
    Saturate(Stage.SIMPLIFY, "simplify", extractor="greedy"),
    Repeat(
        (
            Saturate((Stage.SIMPLIFY, Stage.EXPLORE), "explore"),
            Saturate((Stage.SIMPLIFY, Stage.MERGE), "merge", up_to=SMALL_GRAPH, thorough=True),
            Saturate((Stage.SIMPLIFY, Stage.MERGE), "merge"),
            Saturate(all_but_sibling_merges, "all", up_to=SMALL_GRAPH, thorough=True),
        )
    ),
)


def steps_of(schedule: Schedule) -> list[Saturate]:
    """Every Saturate in a schedule. Raises RuleError for what is no schedule."""
    if isinstance(schedule, Saturate | Repeat):
        return [schedule] if isinstance(schedule, Saturate) else steps_of(schedule.steps)
    if not isinstance(schedule, list | tuple) or not schedule:
        raise RuleError(f"a schedule is a Saturate, a Repeat or a list of those, not {schedule!r:.60}")
    return [step for part in schedule for step in steps_of(part)]
