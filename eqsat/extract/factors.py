"""Extraction as a sum of small tables over one yes-or-no variable a class: is the class computed?"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from eqsat.extract.digraph import postorder, strong_components
from eqsat.extract.network import Network, main_children, usable_nodes

MAX_OPTIONS = 1500
"""Ways to choose within one cycle."""

Needs = dict[int, tuple[int, ...]]
"""For each node, the children that it has to pay for. Leaving one out can only lower the optimum."""


class Option(NamedTuple):
    """One acyclic way to compute some of a component's classes."""

    cost: float
    nodes: tuple[int, ...]
    gives: frozenset[int]
    takes: frozenset[int]  # from outside the component


class Factor(NamedTuple):
    """A strongly connected component. Its variables are its own classes and their children, less the forced ones."""

    own: tuple[int, ...]
    scope: frozenset[int]
    options: list[Option]  # the cheapest first


def needs_of(net: Network) -> Needs | None:
    """Leaves out free leaves, and the side inputs that close a large cycle. None if one is left even so."""
    free = {eclass for eclass, nodes in enumerate(net.members) if any(not net.children[n] and not net.cost[n] for n in nodes)}
    needs = {n: tuple([c for c in net.children[n] if c not in free]) for nodes in net.members for n in nodes}
    if large := [part for part in components(net, needs) if _is_large(net, part)]:
        main = main_children(net, usable_nodes(net))
        for part in map(set, large):
            for eclass in part:
                for node in net.members[eclass]:
                    needs[node] = tuple([c for c in needs[node] if c not in part or c in main[eclass]])
        if any(_is_large(net, part) for part in components(net, needs)):
            return None
    return needs


def components(net: Network, needs: Needs) -> list[list[int]]:
    """Children first."""
    classes = (eclass for eclass, nodes in enumerate(net.members) if nodes)
    return strong_components(classes, lambda eclass: [c for node in net.members[eclass] for c in needs[node]])


def _is_large(net: Network, part: list[int]) -> bool:
    return len(part) > 1 and (len(part) > 10 or math.prod(1 + len(net.members[c]) for c in part) > MAX_OPTIONS)


def forced_classes(net: Network) -> set[int]:
    """The roots, and each child that a forced class cannot do without."""

    def common_children(eclass: int) -> list[int]:
        first, *others = (net.children[node] for node in net.members[eclass])
        return [child for child in first if all(child in row for row in others)]

    return set(postorder(net.roots, common_children))


def factor_of(net: Network, part: list[int], needs: Needs, forced: Collection[int], cost: Mapping[int, float]) -> Factor:
    own = tuple([eclass for eclass in part if eclass not in forced])
    options = []
    for nodes in _choices(net, part, needs, forced):
        gives = frozenset([net.eclass[node] for node in nodes])
        takes = frozenset([c for node in nodes for c in needs[node] if c not in gives and c not in forced])
        options.append(Option(sum([cost[node] for node in nodes]), nodes, gives, takes))
    options.sort(key=lambda option: option.cost)
    return Factor(own, frozenset(own).union(*[option.takes for option in options]), options)


def _choices(net: Network, part: list[int], needs: Needs, forced: Collection[int]) -> Iterator[tuple[int, ...]]:
    alternatives = [[(node,) for node in net.members[c]] + ([] if c in forced else [()]) for c in part]
    if len(part) == 1:
        yield from alternatives[0]
        return
    for picks in itertools.product(*alternatives):
        nodes = tuple(itertools.chain(*picks))
        waiting, missing = list(nodes), set(part)
        while ready := [node for node in waiting if missing.isdisjoint(needs[node])]:
            missing.difference_update(net.eclass[node] for node in ready)
            waiting = [node for node in waiting if node not in ready]
        if not waiting:
            yield nodes
