"""Improve a choice and its bound with a solver: relax, cut, round, and branch on what is left."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eqsat.extract.best import Best, follow
from eqsat.extract.clock import Clock
from eqsat.extract.groups import Groups, find_groups
from eqsat.extract.network import Network, Shares, index
from eqsat.extract.parts import cut_out, partition
from eqsat.extract.problem import Choice
from eqsat.extract.program import Program
from eqsat.extract.prune import prune

if TYPE_CHECKING:
    from eqsat.extract.solver import Outcome, Solver


@dataclass(frozen=True)
class Effort:
    tolerance: float  # the share of the possible gain that may be left
    by_parts: bool
    relaxations: int
    iterations_per_column: float  # of the simplex method, over all relaxations
    branchings: float
    branching_work: float  # the solver's steps in one branching, times the program's columns


BUDGETED = Effort(0.02, by_parts=True, relaxations=6, iterations_per_column=1, branchings=2, branching_work=200_000)
EXHAUSTIVE = Effort(
    0, by_parts=False, relaxations=8, iterations_per_column=10, branchings=math.inf, branching_work=math.inf
)
MIN_ITERATIONS = 2000


def search(best: Best, effort: Effort, clock: Clock) -> None:
    if best.is_within(0) or clock.expired():
        return
    net = prune(best.net, best.cost)
    groups = find_groups(net)
    parts = partition(net, groups) if effort.by_parts else []
    if len(parts) > 1:
        _search_by_parts(best, net, groups, parts, effort, clock)
    else:
        _Search(best, Program(net, groups), effort, clock).run()


def _search_by_parts(
    best: Best, net: Network, groups: Groups, parts: list[list[int]], effort: Effort, clock: Clock
) -> None:
    start = _nearest(net, best.choice)
    gained_per_part = (best.baseline - best.cost) / len(parts)
    bound = 0.0
    shares: Shares = {}
    for numbers in parts:
        part = cut_out(net, groups, numbers, start)
        local = index(part.problem)
        first = local.reached(local.start)
        found = Best(local, first, 0.0, baseline=local.price(first) + gained_per_part)
        if not found.is_within(0) and not clock.expired():
            pruned = prune(local, found.cost)
            _Search(found, Program(pruned, find_groups(pruned)), effort, clock).run()
        bound += found.bound
        shares |= {part.nodes[node]: 1.0 for node in found.choice.values() if node < len(part.nodes)}
    best.raise_bound(bound)
    best.offer(follow(net, shares), clock)


def _nearest(pruned: Network, choice: Choice) -> Choice:
    """A choice like the given one that has no pruned node."""
    return pruned.reached(follow(pruned, dict.fromkeys(choice.values(), 1.0)))


class _Search:
    def __init__(self, best: Best, program: Program, effort: Effort, clock: Clock) -> None:
        from eqsat.extract.solver import Solver  # imports highspy

        self.best, self.program, self.effort, self.clock = best, program, effort, clock
        self.solver: Solver = Solver(program, clock)
        self.promising: set[int] = set()  # the nodes that a relaxation has used

    def run(self) -> None:
        self._relax()
        self._branch()

    def _done(self) -> bool:
        return self.best.is_within(self.effort.tolerance) or self.clock.expired()

    def _relax(self) -> None:
        budget = MIN_ITERATIONS + int(self.effort.iterations_per_column * len(self.program.cost))
        for _ in range(self.effort.relaxations):
            outcome = self.solver.relax(budget - self.solver.iterations)
            self.best.raise_bound(outcome.bound)
            self.promising.update(self.program.shares(outcome.values))
            self._round(outcome)
            if self._done() or not self.program.cut_off(outcome.values) or self.solver.iterations >= budget:
                return

    def _branch(self) -> None:
        steps = self.effort.branching_work / len(self.program.cost)
        count = 0
        while count < self.effort.branchings and not self._done():
            count += 1
            start = _nearest(self.program.net, self.best.choice)
            outcome = self.solver.branch(start, self.best.allowance(self.effort.tolerance), steps)
            self.best.raise_bound(outcome.bound)
            self._round(outcome)
            if not self.program.cut_off(outcome.values):
                return

    def _round(self, outcome: "Outcome") -> None:
        self.best.offer(follow(self.program.net, self.program.shares(outcome.values)), self.clock)
