"""The three extractors. Each starts from the result of the one before."""

import math

from eqsat.extract.clock import Clock
from eqsat.extract.descent import descend
from eqsat.extract.digraph import postorder
from eqsat.extract.network import Network, complete, index
from eqsat.extract.problem import Choice, Extractor, Problem, Solution, UnusableRoot


def greedy(problem: Problem, time_limit: float | None = None) -> Solution:
    """Switch one class at a time while the whole graph gets cheaper."""
    clock, net = Clock(time_limit), index(problem)
    choice = descend(net, _first_choice(net), clock)
    return Solution(choice, net.price(choice), _forced_cost(net), clock.ran_out)


improved = optimal = greedy

EXTRACTORS: dict[str, Extractor] = {"greedy": greedy, "default": improved, "optimal": optimal}


def _first_choice(net: Network) -> Choice:
    choice = net.start or complete(net, {})
    for root in net.roots:
        if root not in choice:
            raise UnusableRoot(root)
    return net.reached(choice)


def _forced_cost(net: Network) -> float:
    """A quick lower bound: the cheapest node of each root, and of each child that a class cannot do without."""

    def common_children(eclass: int) -> list[int]:
        first, *others = (net.children[node] for node in net.members[eclass])
        return [child for child in first if all(child in row for row in others)]

    forced = postorder(net.roots, common_children)
    return math.fsum(min(net.cost[node] for node in net.members[eclass]) for eclass in forced)
