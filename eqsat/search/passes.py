"""The greedy baseline: each rule is a pass that rewrites one graph in place wherever that does not raise its cost.

It has saturation's rules, facts, prices and stages, and removes dead and repeated nodes as it goes.
In each stage the passes first lower the cost as far as they can. Then one pass at a time may also keep it level,
which moves a transpose or a scale along, and the others take what that has opened up.
As compilers do, it then takes composites such as batch normalization apart whatever that costs, runs the passes
again on the pieces, fuses last, and keeps the outcome if that is cheaper.
"""

from __future__ import annotations

import math
import random
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from eqsat.egraph.log import Match
from eqsat.egraph.saturate import (
    FIXPOINT,
    NODE_LIMIT,
    ROUND_LIMIT,
    TIME_LIMIT,
    Round,
    bindings_of,
    equalities_of,
    together,
)
from eqsat.egraph.walk import matches_at, variants
from eqsat.ops import Dims, Op, Term
from eqsat.rules import Rule, RuleSet, Stage
from eqsat.rules.patterns import flatten
from eqsat.search.schedule import Plan
from eqsat.search.working import Cause, Move, WorkingGraph
from eqsat.select.candidates import Selector
from eqsat.select.choice import Choice
from eqsat.select.extremes import Guard
from eqsat.support.errors import EqsatError

LEVEL = 1e-7  # a smaller change of cost is none
GAIN, ANY = -LEVEL, math.inf  # these three are the limits that a pass can set on the change of cost
REACH = 2  # how far above a change the passes look again; a sweep over the whole graph finds what lies beyond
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
        raise EqsatError("greedy passes keep a graph in its own format; convert it first")
    passes = _Passes(selector, start, plan)
    stops = passes.run_stages()
    whole = passes.working.choice()
    if passes.decompose():
        stops += passes.run_stages()
    # Classes have merged since `whole` was chosen, so its graph is built anew.
    earlier = WorkingGraph(selector, whole, passes.guard, passes.respell)
    graphs = [earlier] if passes.working.stores_more_than(earlier) else [earlier, passes.working]
    choices = [working.choice() for working in graphs]
    safe = [choice for choice in choices if not passes.guard.losses(choice.kernels).any()] or choices[:1]
    choice = min(safe, key=lambda choice: choice.cost)
    selector.lowered.egraph.focus(node for candidate in choice.candidates for node in candidate.parts)
    return choice, next((stop for stop in stops if stop != FIXPOINT), FIXPOINT)


class _Passes:
    def __init__(self, selector: Selector, start: Choice, plan: Plan) -> None:
        self.egraph, self.plan = selector.lowered.egraph, plan
        self.spellers = [r for r in plan.rules if r.patterns[0].op is Dims or r in selector.format.target.spellers]
        self.guard = Guard(selector)
        self.guard.accept(start.kernels)
        self.working = WorkingGraph(selector, start, self.guard, self.respell)
        self.queues: dict[Op, list[int]] = defaultdict(list)  # nodes to look at; each pass reads on where it stopped
        self.cursors: dict[Hashable, int] = defaultdict(int)
        self.arities: dict[Op, set[int]] = defaultdict(set)
        self.rewrites: dict[Hashable, list[tuple[int, int]]] = {}
        self.produced: set[int] = set()  # by level moves, none of which may give the same node again
        self.withheld: set[Op] = set()  # composites that have been taken apart, and are not to be formed again yet
        self.level_moves = int(len(self.working.candidates) * plan.budget.growth) + plan.budget.spare
        self.moves, self.round = 0, Round(0)
        self.roots = {rule: _root_ops(rule) for rule in plan.rules}

    @property
    def late(self) -> bool:
        return self.plan.seconds_left == 0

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
        rules = list(filter(_decomposes, self.plan.rules))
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
            (self.round.nodes, self.round.classes), self.round.live = self.egraph.size, len(self.working.candidates)
            self.round.seconds = time.perf_counter() - start
            self.plan.observe(self.round)
            if self.late or self.moves == moves:
                return TIME_LIMIT if self.late else FIXPOINT if len(self.produced) < self.level_moves else NODE_LIMIT
        return ROUND_LIMIT

    def queue_all(self) -> None:
        self.queues.clear()
        self.cursors.clear()
        self.working.touched += [candidate.enode for candidate in self.working.choice().candidates]
        self.tidy()

    def sweep(self, rules: Sequence[Rule]) -> None:
        self.queue_all()
        self.lower_cost(rules)
        for rule in rules:
            if self.run_pass(rule, LEVEL):
                self.lower_cost(rules)

    def lower_cost(self, rules: Sequence[Rule]) -> None:
        while sum(self.run_pass(rule, GAIN) for rule in rules):
            pass

    def run_pass(self, rule: Rule, limit: float) -> int:
        """Returns the number of moves."""
        moves, start = self.moves, time.perf_counter()
        while not self.late and (nodes := self.unread(rule, limit)):
            if rule.shared:
                self.merge_siblings(rule, limit)
            else:
                patterns = list(variants(rule, self.arities))
                for node in nodes:
                    found = (m for p in patterns for m in matches_at(self.egraph, p, node, self.working.seen))
                    if self.is_open(node) and any(self.fire(rule, (match,), limit) for match in found):
                        self.round.unions[rule.name] += 1
            self.tidy()
        self.round.rule_seconds[rule.name] += time.perf_counter() - start
        return self.moves - moves

    def unread(self, rule: Rule, limit: float) -> list[int]:
        nodes: list[int] = []
        for op in self.roots[rule] or list(self.queues):
            if (queue := self.queues.get(op)) and (done := self.cursors[rule, limit, op]) < len(queue):
                nodes += queue[done:]
                self.cursors[rule, limit, op] = len(queue)
        return sorted(set(nodes))

    def is_open(self, node: int) -> bool:
        """The node is in the graph, and its value is not a stored constant already."""
        return self.working.has(node) and self.working.seen(node) == (node,) and self.egraph.stored(node) is None

    def tidy(self) -> None:
        """Merges repeated nodes, writes a node anew where that is cheaper, and queues whatever has been touched."""
        working = self.working
        while working.touched:
            nodes, working.touched = dict.fromkeys(working.touched), []
            for node in filter(self.is_open, nodes):
                if (twin := working.twin(node)) is not None:
                    self.attempt([(node, twin)], (None, ()), GAIN)
                elif working.candidates[working.find(node)].original:
                    self.attempt([(node, node)], (None, ()), GAIN)
            for _ in range(REACH):
                nodes.update(
                    dict.fromkeys([user for node in nodes if working.has(node) for user in working.users(node)])
                )
            for node in filter(self.is_open, nodes):
                op, _, operands = self.egraph.nodes[node]
                self.queues[op].append(node)
                self.arities[op].add(len(operands))

    def merge_siblings(self, rule: Rule, limit: float) -> None:
        groups: dict[Hashable, dict[int, Match]] = defaultdict(dict)
        nodes = list(filter(self.is_open, sorted(candidate.enode for candidate in self.working.candidates.values())))
        for match in self.matches(rule, nodes):
            if (bindings := bindings_of(self.egraph, match)) is not None:
                shared = (bindings[name] for name in rule.shared)
                key = tuple(self.working.find(self.egraph.add(v)) if isinstance(v, Term) else v for v in shared)
                groups[key].setdefault(match.codes[0] >> 1, match)
        for group in groups.values():
            if all(map(self.is_open, group)):
                self.round.unions[rule.name] += self.fire(rule, tuple(group.values()), limit)

    def matches(self, rule: Rule, nodes: Iterable[int]) -> Iterator[Match]:
        patterns = list(variants(rule, self.arities))
        return (
            match for node in nodes for p in patterns for match in matches_at(self.egraph, p, node, self.working.seen)
        )

    def respell(self, node: int) -> list[tuple[int, Cause]]:
        found = [(rule, match) for rule in self.spellers for match in self.matches(rule, [node])]
        return [(new, (rule, (match,))) for rule, match in found for _, new in self.rewritten(rule, (match,))]

    def rewritten(self, rule: Rule, matches: tuple[Match, ...]) -> list[tuple[int, int]]:
        key = (rule, *((id(match.pattern), match.codes) for match in matches))
        if key not in self.rewrites:
            self.rewrites[key] = []
            if members := [bindings for match in matches if (bindings := bindings_of(self.egraph, match))]:
                self.round.matches[rule.name] += 1
                bindings = together(rule, members) if rule.shared else members[0]
                equalities = equalities_of(self.egraph, rule, bindings, self.plan.banned)
                self.rewrites[key] = [(self.egraph.add(old), self.egraph.add(new)) for old, new in equalities]
        return self.rewrites[key]

    def fire(self, rule: Rule, matches: tuple[Match, ...], limit: float) -> bool:
        pairs = self.rewritten(rule, matches)
        return any(self.attempt(some, (rule, matches), limit) for some in ([pairs] if rule.shared else zip(pairs)))

    def attempt(self, pairs: Sequence[tuple[int, int]], cause: Cause, limit: float) -> bool:
        """Makes the best move that these equalities allow, if it is good enough."""
        working = self.working
        pairs = [(old, new) for old, new in pairs if working.has(old) and self.egraph.stored(old) is None]
        if any(self.egraph.nodes[new].op in self.withheld for old, new in pairs if old != new):
            return False
        for old, new in pairs:
            working.prepare(new)
            if self.egraph.nodes[new].op is Dims and not working.has(new):
                working.join(old, new, cause)  # changes no node: later rules can then find this value by its contents
        for move in sorted(filter(None, self.moves_for(pairs)), key=lambda move: move.change):
            new_nodes = {candidate.enode for leader, candidate in move.added.items() if leader in self.results(move)}
            is_fresh = limit > 0 and not new_nodes & self.produced and len(self.produced) < self.level_moves
            is_wanted = move.change < GAIN or (move.change <= max(limit, LEVEL) and (is_fresh or not move.added))
            if is_wanted and (limit == ANY or working.fits(move)) and not working.closes_cycle(move):
                self.produced.update(new_nodes if move.change >= -LEVEL else ())
                working.make(move, cause)
                self.moves += 1
                return True
        return False

    def results(self, move: Move) -> set[int]:
        return set(map(self.working.find, move.pairs.values()))

    def moves_for(self, pairs: Sequence[tuple[int, int]]) -> Iterator[Move | None]:
        working = self.working
        if apart := {old: new for old, new in pairs if working.find(old) != working.find(new)}:
            yield working.redirection(apart)
        if len(pairs) == 1:
            old, new = pairs[0]
            if not apart:
                yield from (
                    working.replacement(o) for o in working.ways(new) if o is not working.candidates[working.find(old)]
                )
            elif working.has(new) and self.egraph.nodes[new].op is Dims:  # either of the two may be the cheaper
                yield working.redirection({new: old})


def _root_ops(rule: Rule) -> tuple[Op, ...] | None:
    """The operators at which the rule can match. None for any."""
    found = [flatten(pattern, 1).sites[0].filter.ops for pattern in rule.patterns]
    return None if None in found else tuple(dict.fromkeys(op for ops in found for op in ops or ()))


def _decomposes(rule: Rule) -> bool:
    """Whether it rewrites a composite operator by itself, whatever computes the operands."""
    root, *others = flatten(rule.patterns[0], 1).sites
    is_composite = all(op.expansion for op in root.filter.ops or ()) and not root.filter.kind
    return is_composite and all(site.filter.kind for site in others) and Stage.SIMPLIFY not in rule.stage
