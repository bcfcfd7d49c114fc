"""The second baseline: TASO's cost-based search, which also keeps graphs that are a little worse than the best.

It starts where the greedy passes end. A waiting graph is kept as the steps that lead to it from the best one, so it
shares in each later gain elsewhere. Only steps near the last one extend it, since the others can be tried apart.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable

from eqsat.egraph.saturate import FIXPOINT, TIME_LIMIT, WORK_LIMIT, cause
from eqsat.search.passes import greedy_passes
from eqsat.search.rewriter import Rewriter, Step
from eqsat.search.schedule import Plan
from eqsat.select.candidates import Selector
from eqsat.select.choice import Choice

ALPHA = 1.05  # a graph may cost this many times the best one's price, as in TASO
# Each step on a path counts as this share of that price. Otherwise the budget goes to the countless graphs that differ
# from the best only in where a reshape stands.
STEP = 0.001
Path = tuple[Step, ...]


def backtracking(selector: Selector, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
    """A Search. It looks at `plan.budget.graphs` graphs, the cheapest first."""
    greedy, stop = greedy_passes(selector, start, plan)
    search = _Search(selector, greedy, plan)
    stop = cause([stop, search.run()])
    return search.better_than(greedy), stop


class _Search(Rewriter):
    def __init__(self, selector: Selector, start: Choice, plan: Plan) -> None:
        super().__init__(selector, start, plan)
        self.queue_all()
        self.best = self.working.checkpoint()
        self.waiting: list[tuple[float, int, Path]] = []
        self.numbers = itertools.count()
        self.visited = {self.key()}

    def key(self) -> int:
        return hash(frozenset(candidate.enode for candidate in self.working.candidates.values()))

    def run(self) -> str:
        self.extend((), (candidate.enode for candidate in self.best.candidates))
        graphs = 0
        while self.waiting and graphs < self.plan.budget.graphs and not self.late:
            graphs += self.visit(heapq.heappop(self.waiting)[2])
            self.working.restore(self.best)
        return TIME_LIMIT if self.late else WORK_LIMIT if self.waiting else FIXPOINT

    def visit(self, path: Path) -> bool:
        """Returns whether the steps lead to a new graph."""
        working = self.working
        for step in path:
            working.touched.clear()
            if not self.force(step.pairs, step.cause):
                return False
            touched = list(working.touched)
            self.tidy()
        if (key := self.key()) in self.visited:
            return False
        self.visited.add(key)
        if working.improves_on(self.best):
            self.lower_cost(self.plan.rules)
            known, self.best = set(self.best.candidates), working.checkpoint()
            path, touched = (), [each.enode for each in self.best.candidates if each not in known]
        self.extend(path, self.around(touched))
        return True

    def around(self, nodes: Iterable[int]) -> list[int]:
        """These, their users, and the other users of their operands."""
        working = self.working
        nodes = [working.seen(node)[0] for node in nodes if working.has(node)]
        operands = [n for node in nodes for n in self.egraph.nodes[node].operands if not self.egraph.facts(n).value]
        return [*nodes, *(user for node in (*nodes, *operands) if working.has(node) for user in working.users(node))]

    def extend(self, path: Path, nodes: Iterable[int]) -> None:
        for step in self.steps_at(self.plan.rules, nodes):
            if (excess := self.working.cost + step.move.change - self.best.cost) <= (ALPHA - 1) * self.best.cost:
                rank = excess + STEP * len(path) * self.best.cost
                heapq.heappush(self.waiting, (rank, next(self.numbers), (*path, step)))
