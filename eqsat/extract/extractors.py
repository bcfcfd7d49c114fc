"""The three extractors."""

import math

from eqsat.extract.best import Best
from eqsat.extract.clock import Clock
from eqsat.extract.descent import descend
from eqsat.extract.factors import forced_classes
from eqsat.extract.network import Network, complete, index
from eqsat.extract.problem import Choice, Extractor, Problem, Solution, UnusableRoot
from eqsat.extract.search import search


def greedy(problem: Problem, time_limit: float | None = None) -> Solution:
    """Switch one class at a time while the whole graph gets cheaper."""
    clock = Clock(time_limit)
    return _solution(_greedy(problem, clock), clock)


def improved(problem: Problem, time_limit: float | None = None) -> Solution:
    """Improve on `greedy` by elimination or a linear program, within a budget of work, not of time."""
    clock = Clock(time_limit)
    best = _greedy(problem, clock)
    search(best, clock, exhaustive=False)
    return _solution(best, clock)


def optimal(problem: Problem, time_limit: float | None = None) -> Solution:
    """Improve on `greedy` until the choice is proven the cheapest, or the time is up."""
    clock = Clock(time_limit)
    best = _greedy(problem, clock)
    search(best, clock, exhaustive=True)
    return _solution(best, clock)


EXTRACTORS: dict[str, Extractor] = {"greedy": greedy, "default": improved, "optimal": optimal}


def _greedy(problem: Problem, clock: Clock) -> Best:
    net = index(problem)
    first = _first_choice(net)
    return Best(net, descend(net, first, clock), _forced_cost(net), baseline=net.price(first))


def _solution(best: Best, clock: Clock) -> Solution:
    return Solution(best.choice, best.cost, best.cost if best.is_within(0) else best.bound, clock.ran_out)


def _first_choice(net: Network) -> Choice:
    choice = net.start or complete(net, {})
    for root in net.roots:
        if root not in choice:
            raise UnusableRoot(root)
    return net.reached(choice)


def _forced_cost(net: Network) -> float:
    """A quick lower bound: the cheapest node of each class that no choice can do without."""
    return math.fsum(min(net.cost[node] for node in net.members[eclass]) for eclass in forced_classes(net))
