"""A problem indexed for search, and the measures of a choice."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eqsat.extract.digraph import postorder
from eqsat.extract.problem import Choice, Problem

NOISE = 1e-12
"""Sums that differ by a smaller share than this are equal but for rounding."""


@dataclass(frozen=True)
class Network:
    """Nodes and classes keep the problem's numbers. A node that is its own child is in no list."""

    eclass: Sequence[int]
    children: Sequence[tuple[int, ...]]  # without repeats
    cost: Sequence[float]
    roots: Sequence[int]
    start: Mapping[int, int]
    members: list[list[int]]  # for each class, its nodes
    users: list[list[int]]  # for each class, the nodes that have it as a child

    def reached(self, choice: Mapping[int, int]) -> Choice:
        """The part of a choice that the roots use, children first."""
        children = self.children
        return {eclass: choice[eclass] for eclass in postorder(self.roots, lambda eclass: children[choice[eclass]])}

    def price(self, choice: Choice) -> float:
        return math.fsum(self.cost[node] for node in choice.values())

    def seniority(self, node: int) -> int:
        """Of two nodes that cost the same, the one with the lower seniority is taken."""
        return -1 if self.start.get(self.eclass[node]) == node else node


def index(problem: Problem) -> Network:
    children = [
        row if len(row) < 2 or len(set(row)) == len(row) else tuple(dict.fromkeys(row)) for row in problem.children
    ]
    size = 1 + max([-1, *problem.eclass, *problem.roots, *(child for row in children for child in row)])
    members: list[list[int]] = [[] for _ in range(size)]
    users: list[list[int]] = [[] for _ in range(size)]
    for node, eclass in enumerate(problem.eclass):
        if eclass not in children[node]:
            members[eclass].append(node)
            for child in children[node]:
                users[child].append(node)
    return Network(problem.eclass, children, problem.cost, problem.roots, problem.start or {}, members, users)


def complete(net: Network, paid: Choice) -> Choice:
    """Extend a choice to every usable class, children first, by the least tree cost on top of what is paid for."""
    eclass_of, children, users = net.eclass, net.children, net.users
    choice = dict(paid)
    waiting = [0] * len(children)
    total = list(net.cost)
    ready = []
    for eclass, nodes in enumerate(net.members):
        if eclass not in paid:
            for node in nodes:
                for child in children[node]:
                    if child not in paid:
                        waiting[node] += 1
                if not waiting[node]:
                    ready.append((total[node], net.seniority(node), node))
    heapq.heapify(ready)
    while ready:
        cost, _, node = heapq.heappop(ready)
        if eclass_of[node] not in choice:
            choice[eclass_of[node]] = node
            for user in users[eclass_of[node]]:
                if eclass_of[user] not in choice:
                    total[user] += cost
                    waiting[user] -= 1
                    if not waiting[user]:
                        heapq.heappush(ready, (total[user], net.seniority(user), user))
    return choice
