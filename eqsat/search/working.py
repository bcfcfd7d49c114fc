"""The graph that the greedy passes rewrite in place, at the prices that extraction pays.

Its nodes and facts are kept in an EGraphState, but each value has one candidate, and a replaced one is gone.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.egraph.log import Match
from eqsat.egraph.uses import inherit_uses
from eqsat.extract.digraph import postorder
from eqsat.graph import Constant
from eqsat.rules import Rule
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import Choice, by_class, priced
from eqsat.select.extremes import Guard, loses
from eqsat.select.storage import room

FORBIDDEN = 1e18  # stands for an infinite price, so that two can be subtracted
LEVEL = 1e-7  # a smaller change of cost is none
MAX_DEPTH = 12  # of what one move adds
Cause = tuple[Rule | None, tuple[Match, ...]]


class Move(NamedTuple):
    pairs: Mapping[int, int]  # the users of each first node are to read the second
    added: dict[int, Candidate]  # by class
    dropped: list[Candidate]
    change: float  # of the graph's cost


class Checkpoint(NamedTuple):
    candidates: list[Candidate]  # in execution order
    cost: float
    breaches: tuple[int, ...]  # of each limit


class WorkingGraph:
    def __init__(
        self, selector: Selector, start: Choice, guard: Guard, respell: Callable[[int], Iterable[tuple[int, Cause]]]
    ) -> None:
        """`respell` gives nodes that equal one which the target cannot write, such as a tensor of dimensions."""
        self.selector, self.egraph, self._respell = selector, selector.lowered.egraph, respell
        self.find = self.egraph.find
        self.candidates: dict[int, Candidate] = {}  # for each class in the graph
        self.touched: list[int] = []  # nodes near which a rule may now apply, until someone takes them
        self._uses = Counter(map(self.find, selector.lowered.roots))
        self._users: dict[int, list[Candidate]] = defaultdict(list)
        self._alike: dict[Hashable, int] = {}
        self._spellings: dict[int, list[int]] = {}
        self._copies: Counter[Constant] = Counter()  # of each weight
        self._room = room(selector)
        self._guard = guard
        self._prices = np.zeros(len(guard.points))  # at the extremes of the sizes
        self.cost = 0.0  # without what a runtime gains by fusing
        self._become(start.candidates)

    def snapshot(self) -> list[Candidate]:
        return self._needed(self.candidates)

    def _needed(self, chosen: Mapping[int, Candidate]) -> list[Candidate]:
        order = postorder(map(self.find, self.selector.lowered.roots), lambda c: map(self.find, chosen[c].operands))
        return [chosen[leader] for leader in order]

    def choice(self) -> Choice:
        return priced(self.selector, self.snapshot())

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.snapshot(), self.cost, self._breaches())

    def _breaches(self) -> tuple[int, ...]:
        twice = sum(count > 1 for count in self._copies.values()) if self.selector.limits.growth is None else 0
        return max(-int(self._room), 0), twice, int(loses(self._prices, self._guard.lowest).sum())

    def improves_on(self, earlier: Checkpoint) -> bool:
        is_cheaper = self.cost - earlier.cost < -LEVEL * (1 + earlier.cost / 100)  # beyond the error of a running sum
        return is_cheaper and all(now <= then for now, then in zip(self._breaches(), earlier.breaches))

    def restore(self, earlier: Checkpoint) -> None:
        """The classes that have merged since then stay merged, since they are equal."""
        self._become(earlier.candidates)
        self.touched.clear()

    def _become(self, candidates: Sequence[Candidate]) -> None:
        wanted = self._needed(by_class(self.selector, candidates))
        kept = set(wanted)
        for leader in [leader for leader, candidate in self.candidates.items() if candidate not in kept]:
            self._count(self.candidates.pop(leader), -1)
        for candidate in wanted:
            if self.find(candidate.enode) not in self.candidates:
                self._place(candidate)

    def has(self, node: int) -> bool:
        return self.find(node) in self.candidates

    def seen(self, node: int) -> tuple[int]:
        """The one node that rules see for an operand. One that is not in the graph is a part of its user."""
        candidate = self.candidates.get(self.find(node))
        return (candidate.enode if candidate else node,)

    def users(self, node: int) -> list[int]:
        users = self._users[self.find(node)]
        users[:] = dict.fromkeys(each for each in users if self.candidates.get(self.find(each.enode)) is each)
        return [candidate.enode for candidate in users]

    def twin(self, node: int) -> int | None:
        """Another value in the graph that applies the same operator to the same operands."""
        other = self._alike.get(key := self._key(node))
        if other is not None and self.has(other) and self.find(other) != self.find(node):
            return other
        if self.has(node):
            self._alike[key] = node
        return None

    def _key(self, node: int) -> Hashable:
        enode = self.egraph.nodes[node]
        operands = map(self.find, enode.operands)
        return enode.head, tuple(sorted(operands) if enode.op.commutes else operands)

    def prepare(self, node: int, depth: int = 0) -> None:
        """Finds the parts of a new term that the graph has already, and spellings for those that need one."""
        if depth > MAX_DEPTH or (depth and self.has(node)) or node in self._spellings:
            return
        candidate = self.selector.candidate(node)
        for operand in candidate.operands if candidate else self.egraph.nodes[node].operands:
            self.prepare(operand, depth + 1)
        if not self.has(node) and (twin := self.twin(node)) is not None:
            self.join(node, twin, (None, ()))
        elif candidate is None:
            self._spellings[node] = spellings = []
            for other, cause in self._respell(node):
                self.prepare(other, depth + 1)
                if not (self.has(node) and self.has(other)):
                    self.join(node, other, cause)
                if self.find(node) == self.find(other):
                    spellings.append(other)

    def ways(self, node: int) -> list[Candidate]:
        """The candidates that compute a node."""
        if self.egraph.stored(node) is not None:
            node = self.egraph.known_leaf[self.find(node)]
        return [
            candidate for other in self._spellings.get(node, (node,)) if (candidate := self.selector.candidate(other))
        ]

    def replacement(self, *candidates: Candidate) -> Move | None:
        """The move that computes values of the graph by other candidates."""
        operands = [node for candidate in candidates for node in candidate.operands]
        added = self._supplied(operands, by_class(self.selector, candidates), ())
        return None if added is None else self._priced({each.enode: each.enode for each in candidates}, added)

    def redirection(self, pairs: Mapping[int, int]) -> Move | None:
        """The move that hands the users of each first node over to the second."""
        added = self._supplied(pairs.values(), {}, ())
        return None if added is None else self._priced(pairs, added)

    def _supplied(
        self, nodes: Iterable[int], added: dict[int, Candidate], path: tuple[int, ...]
    ) -> dict[int, Candidate] | None:
        """`added`, and the cheapest candidates for what these nodes need beyond it and the graph."""
        for node in nodes:
            if (leader := self.find(node)) in path or len(path) > MAX_DEPTH:
                return None
            if leader not in self.candidates and leader not in added:
                tried = (self._supplied(o.operands, {**added, leader: o}, (*path, leader)) for o in self.ways(node))
                if not (options := list(filter(None, tried))):
                    return None
                added = min(options, key=lambda option: sum(candidate.cost for candidate in option.values()))
        return added

    def _priced(self, pairs: Mapping[int, int], added: dict[int, Candidate]) -> Move:
        gained = Counter(self.find(node) for candidate in added.values() for node in candidate.operands)
        gained.update(map(self.find, pairs.values()))
        gone = dict.fromkeys(map(self.find, pairs))
        stack = list(gone)
        while stack:
            for operand in map(self.find, self.candidates[stack.pop()].operands):
                gained[operand] -= 1
                if self._uses[operand] + gained[operand] == 0 and operand not in gone:
                    gone[operand] = None
                    stack.append(operand)
        dropped = [self.candidates[leader] for leader in gone]
        prices = [min(candidate.cost, FORBIDDEN) for candidate in added.values()]
        return Move(
            pairs, added, dropped, math.fsum([*prices, *(-min(candidate.cost, FORBIDDEN) for candidate in dropped)])
        )

    def fits(self, move: Move) -> bool:
        """It keeps the limits on storage, and loses at no extreme of the sizes."""
        new, old = (
            [candidate for candidate in side if candidate.stores] for side in (move.added.values(), move.dropped)
        )
        copies = Counter(weight for candidate in new for weight in self.selector.held(candidate))
        copies.subtract(weight for candidate in old for weight in self.selector.held(candidate))
        growth = sum(sign * o.stores.nbytes for sign, side in ((1, new), (-1, old)) for o in side if o.stores)
        twice = any(count > 0 and count + self._copies[weight] > 1 for weight, count in copies.items())
        if (twice and self.selector.limits.growth is None) or growth > max(self._room, 0):
            return False
        prices = self._prices + self._guard.total(move.added.values()) - self._guard.total(move.dropped)
        return not (loses(prices, self._guard.lowest) & (prices > self._prices)).any()

    def stores_more_than(self, other: WorkingGraph) -> bool:
        """Whether moves that did not fit have left it with a weight stored twice, or with too large a file."""
        twice = any(count > max(other._copies[weight], 1) for weight, count in self._copies.items())
        return twice or self._room < min(other._room, 0)

    def closes_cycle(self, move: Move) -> bool:
        return any(self._loops(move, old) for old in move.pairs)

    def _loops(self, move: Move, old: int) -> bool:
        moved = {self.find(a): b for a, b in move.pairs.items() if self.find(a) != self.find(b)}
        # What a value was computed from cannot depend on it, so the search need not go far.
        layer, before = [self.find(old)], set[int]()
        for _ in range(4 if len(move.pairs) == 1 else 0):
            layer = [self.find(operand) for leader in layer for operand in self.candidates[leader].operands]
            before.update(layer)

        def operands(leader: int) -> Iterable[int]:
            if leader in moved:
                return [self.find(moved[leader])]
            return (
                () if leader in before else map(self.find, (move.added.get(leader) or self.candidates[leader]).operands)
            )

        return self.find(old) in postorder(operands(self.find(old)), operands)

    def make(self, move: Move, cause: Cause) -> None:
        replaced = [self.candidates[leader] for leader in move.added if leader in self.candidates]
        for candidate in move.added.values():
            self._place(candidate)
        for old in move.pairs:
            inherit_uses(self.egraph, old, [*move.added])
        for old, new in move.pairs.items():
            self.touched += self.users(old)
            replaced += self.join(old, new, cause)
        self._release(replaced)

    def join(self, old: int, new: int, cause: Cause) -> list[Candidate]:
        """Makes two classes one. If both are in the graph, the first one's candidate is returned, to be released."""
        a, b = self.find(old), self.find(new)
        if not self.egraph.union(old, new, *cause):
            return []
        candidates = [self.candidates.pop(leader) for leader in (b, a) if leader in self.candidates]
        kept, lost = (a, b) if self.find(a) == a else (b, a)
        self.candidates.update({kept: candidates[0]} if candidates else {})
        self._uses[kept] += self._uses.pop(lost, 0)
        self._users[kept] += self._users.pop(lost, [])
        return candidates[1:]

    def _count(self, candidate: Candidate, sign: int) -> None:
        self.cost += sign * min(candidate.cost, FORBIDDEN)
        self._prices += sign * self._guard.of(candidate)
        for operand in map(self.find, candidate.operands):
            self._uses[operand] += sign
        if candidate.stores:
            self._copies.update(dict.fromkeys(self.selector.held(candidate), sign))
            self._room -= sign * candidate.stores.nbytes

    def _place(self, candidate: Candidate) -> None:
        self.candidates[self.find(candidate.enode)] = candidate
        self.touched.append(candidate.enode)
        self._count(candidate, 1)
        for operand in map(self.find, candidate.operands):
            self._users[operand].append(candidate)

    def _release(self, stack: list[Candidate]) -> None:
        while stack:
            self._count(candidate := stack.pop(), -1)
            for operand in dict.fromkeys(map(self.find, candidate.operands)):
                if self._uses[operand] == 0:
                    stack.append(self.candidates.pop(operand))
                elif self._uses[operand] == 1:  # a rewrite of the last user would now free it
                    self.touched += self.users(operand)
