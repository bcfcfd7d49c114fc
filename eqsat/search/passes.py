"""The greedy baseline: each rule is a pass that rewrites one graph in place wherever that does not raise its cost.

It has saturation's rules, facts, prices and stages. In each stage the passes first lower the cost as far as they can.
Then one pass at a time may also keep it level, which moves a transpose or a scale along, and the others take what that
has opened up. As compilers do, it pushes each selection as far as it goes before it prices it. It then takes composites
such as batch normalization apart whatever that costs, runs the passes again on the pieces, fuses last, and keeps the
outcome if that is cheaper.
"""

from __future__ import annotations

import random
import time
from collections.abc import Sequence

from eqsat.egraph.saturate import FIXPOINT, NODE_LIMIT, ROUND_LIMIT, TIME_LIMIT, Round
from eqsat.rules import Rule, RuleSet, Stage
from eqsat.search.pushdown import push_selections
from eqsat.search.rewriter import ANY, Rewriter, decomposes
from eqsat.search.schedule import Plan
from eqsat.search.working import LEVEL
from eqsat.select.candidates import Selector
from eqsat.select.choice import Choice
from eqsat.support.errors import EqsatError

Order = int | Sequence[str] | None


def ordered(rules: Sequence[Rule], order: Order) -> list[Rule]:
    """As they are, shuffled by a seed, or with the named rules and families first."""
    if order is None or isinstance(order, int):
        return list(rules) if order is None else random.Random(order).sample(rules, len(rules))
    named = (rule for name in ([order] if isinstance(order, str) else order) for rule in RuleSet(rules).only(name))
    return list(dict.fromkeys([*named, *rules]))


def greedy_passes(selector: Selector, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
    """A Search, in the order of `plan.rules`."""
    if start is None:
        raise EqsatError("greedy passes and backtracking keep a graph in its own format; convert it first")
    passes = _Passes(selector, start, plan)
    stops = passes.run_stages()
    whole = passes.working.choice()
    if passes.decompose():
        stops += passes.run_stages()
    return passes.better_than(whole), next((stop for stop in stops if stop != FIXPOINT), FIXPOINT)


class _Passes(Rewriter):
    def run_stages(self) -> list[str]:
        rules = self.plan.rules
        stops: list[str] = []
        for stage in Stage:
            stops.append(self.run([rule for rule in rules if rule.stage & (stage | Stage.SIMPLIFY)]))
            if stage is Stage.SIMPLIFY and not self.withheld:
                self.guard.accept(self.working.choice().kernels)
        self.withheld.clear()
        return [*stops, self.run(rules)]  # no pass is kept from a graph by having come in an earlier stage

    def decompose(self) -> bool:
        """Returns whether the graph had a composite to take apart."""
        rules = list(filter(decomposes, self.plan.rules))
        self.withheld = {op for rule in rules for op in self.roots[rule] or ()}
        self.produced.clear()
        self.queue_all()
        return sum(self.run_pass(rule, ANY) for rule in rules) > 0

    def run(self, rules: Sequence[Rule]) -> str:
        while self.egraph.round < self.plan.budget.rounds:
            start, moves = time.perf_counter(), self.moves
            self.egraph.round += 1
            self.round = Round(self.egraph.round, "greedy")
            self.sweep(rules)
            if self.moves == moves:
                self.moves += push_selections(self, rules)
            (self.round.nodes, self.round.classes), self.round.live = self.egraph.size, len(self.working.candidates)
            self.round.seconds = time.perf_counter() - start
            self.plan.observe(self.round)
            if self.late or self.moves == moves:
                return TIME_LIMIT if self.late else FIXPOINT if len(self.produced) < self.level_moves else NODE_LIMIT
        return ROUND_LIMIT

    def sweep(self, rules: Sequence[Rule]) -> None:
        self.queue_all()
        self.lower_cost(rules)
        for rule in rules:
            if self.run_pass(rule, LEVEL):
                self.lower_cost(rules)
