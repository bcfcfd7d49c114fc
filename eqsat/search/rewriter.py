"""Rules applied destructively to one graph, as both baselines do. Dead and repeated nodes go at once."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from eqsat.egraph.log import Match
from eqsat.egraph.saturate import (
    Round,
    bindings_of,
    equalities_of,
    together,
)
from eqsat.egraph.walk import matches_at, variants
from eqsat.ops import Dims, Op, Term
from eqsat.rules import Rule, Stage
from eqsat.rules.patterns import flatten
from eqsat.search.schedule import Plan
from eqsat.search.working import LEVEL, Cause, Move, WorkingGraph
from eqsat.select.candidates import Selector
from eqsat.select.choice import Choice
from eqsat.select.extremes import Guard

GAIN, ANY = -LEVEL, math.inf  # these and LEVEL are the limits that a pass can set on the change of cost
REACH = 2  # how far above a change the passes look again; a sweep over the whole graph finds what lies beyond
Pairs = Sequence[tuple[int, int]]  # of nodes that are equal


class Step(NamedTuple):
    pairs: Pairs
    cause: Cause
    move: Move  # in the graph in which the step was found


class Rewriter:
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

    def better_than(self, other: Choice) -> Choice:
        """The graph as it is, if that is cheaper than an earlier one and keeps the limits; or else that one."""
        # Classes have merged since the other was chosen, so its graph is built anew.
        earlier = WorkingGraph(self.working.selector, other, self.guard, self.respell)
        graphs = [earlier] if self.working.stores_more_than(earlier) else [earlier, self.working]
        choices = [working.choice() for working in graphs]
        safe = [choice for choice in choices if not self.guard.losses(choice.kernels).any()] or choices[:1]
        choice = min(safe, key=lambda choice: choice.cost)
        self.egraph.focus(node for candidate in choice.candidates for node in candidate.parts)
        return choice

    def queue_all(self) -> None:
        self.queues.clear()
        self.cursors.clear()
        self.working.touched += [candidate.enode for candidate in self.working.choice().candidates]
        self.tidy()

    def lower_cost(self, rules: Sequence[Rule]) -> None:
        while sum(self.run_pass(rule, GAIN) for rule in rules):
            pass

    def run_pass(self, rule: Rule, limit: float) -> int:
        """Returns the number of moves."""
        moves, start = self.moves, time.perf_counter()
        while not self.late and (nodes := self.unread(rule, limit)):
            if rule.shared:
                everywhere = sorted(candidate.enode for candidate in self.working.candidates.values())
                for group in self.siblings(rule, everywhere):
                    self.round.unions[rule.name] += self.fire(rule, group, limit)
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

    def siblings(self, rule: Rule, nodes: Iterable[int]) -> Iterator[tuple[Match, ...]]:
        """The matches that a rule with shared variables rewrites together."""
        groups: dict[Hashable, dict[int, Match]] = defaultdict(dict)
        for match in self.matches(rule, list(filter(self.is_open, nodes))):
            if (bindings := bindings_of(self.egraph, match)) is not None:
                shared = (bindings[name] for name in rule.shared)
                key = tuple(self.working.find(self.egraph.add(v)) if isinstance(v, Term) else v for v in shared)
                groups[key].setdefault(match.codes[0] >> 1, match)
        return (tuple(group.values()) for group in groups.values() if all(map(self.is_open, group)))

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

    def equalities(self, rule: Rule, matches: tuple[Match, ...]) -> list[Pairs]:
        """Those that can be taken by themselves."""
        pairs = self.rewritten(rule, matches)
        return [pairs] if rule.shared else [[pair] for pair in pairs]

    def fire(self, rule: Rule, matches: tuple[Match, ...], limit: float) -> bool:
        return any(self.attempt(pairs, (rule, matches), limit) for pairs in self.equalities(rule, matches))

    def options(self, pairs: Pairs, cause: Cause) -> list[Move]:
        """The moves that these equalities allow, the cheapest first."""
        working = self.working
        pairs = [(old, new) for old, new in pairs if working.has(old) and self.egraph.stored(old) is None]
        pairs = [pair for pair in pairs if not self.egraph.are_known_to_differ(*pair)]
        if any(self.egraph.nodes[new].op in self.withheld for old, new in pairs if old != new):
            return []
        for old, new in pairs:
            working.prepare(new)
            if self.egraph.nodes[new].op is Dims and not working.has(new):
                working.join(old, new, cause)  # changes no node: later rules can then find this value by its contents
        return sorted(filter(None, self.moves_for(pairs)), key=lambda move: move.change)

    def attempt(self, pairs: Pairs, cause: Cause, limit: float) -> bool:
        """Makes the best move that these equalities allow, if it is good enough."""
        working = self.working
        for move in self.options(pairs, cause):
            new_nodes = self.results(move)
            is_fresh = limit > 0 and not new_nodes & self.produced and len(self.produced) < self.level_moves
            is_wanted = move.change < GAIN or (move.change <= max(limit, LEVEL) and (is_fresh or not move.added))
            if is_wanted and (limit == ANY or working.fits(move)) and not working.closes_cycle(move):
                self.produced.update(new_nodes if move.change >= -LEVEL else ())
                working.make(move, cause)
                self.moves += 1
                return True
        return False

    def best_move(self, pairs: Pairs, cause: Cause) -> Move | None:
        return next((move for move in self.options(pairs, cause) if not self.working.closes_cycle(move)), None)

    def force(self, pairs: Pairs, cause: Cause) -> Move | None:
        """Makes the best move, whatever it costs."""
        if move := self.best_move(pairs, cause):
            self.working.make(move, cause)
        return move

    def steps_at(self, rules: Iterable[Rule], nodes: Iterable[int]) -> Iterator[Step]:
        """Each rewrite of one of these nodes, with its best move."""
        by_op: dict[Op, list[int]] = defaultdict(list)
        for node in filter(self.is_open, dict.fromkeys(nodes)):
            by_op[self.egraph.nodes[node].op].append(node)
        for rule in rules:
            if roots := [node for op in self.roots[rule] or by_op for node in by_op.get(op, ())]:
                for matches in self.siblings(rule, roots) if rule.shared else zip(self.matches(rule, roots)):
                    for pairs in self.equalities(rule, matches):
                        if move := self.best_move(pairs, (rule, matches)):
                            yield Step(pairs, (rule, matches), move)

    def results(self, move: Move) -> set[int]:
        """The new nodes that stand for the rewritten values."""
        leaders = set(map(self.working.find, move.pairs.values()))
        return {candidate.enode for leader, candidate in move.added.items() if leader in leaders}

    def moves_for(self, pairs: Pairs) -> Iterator[Move | None]:
        working = self.working
        if apart := {old: new for old, new in pairs if working.find(old) != working.find(new)}:
            yield working.redirection(apart)
        elif len(pairs) > 1:  # a merge that has been made before, and taken back
            ways = [way for _, new in pairs for way in working.ways(new)[:1]]
            if len(ways) == len(pairs) and any(way is not working.candidates[working.find(way.enode)] for way in ways):
                yield working.replacement(*ways)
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


def decomposes(rule: Rule) -> bool:
    """Whether it rewrites a composite operator by itself, whatever computes the operands."""
    root, *others = flatten(rule.patterns[0], 1).sites
    is_composite = all(op.expansion for op in root.filter.ops or ()) and not root.filter.kind
    return is_composite and all(site.filter.kind for site in others) and Stage.SIMPLIFY not in rule.stage
