"""The extraction problem: the candidates that may be chosen, as plain numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Sequence

from eqsat.extract import Problem
from eqsat.ops import Const, Input
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import TIE, Choice, by_class, reached


def available(selector: Selector, start: Choice | None) -> list[Candidate]:
    """The candidates for the live classes, those of the graph as read first."""
    egraph = selector.lowered.egraph
    classes = set(map(egraph.find, egraph.live))
    originals = [candidate for candidate in selector.originals if egraph.find(candidate.enode) in classes]
    if not (start and start.is_input):
        # Each layer as read takes shapes off its own values, which would tie the whole network into one cycle.
        # A node that reads inputs alone, such as the Size of one, ties nothing.
        inputs = {egraph.find(node) for node in egraph.live if egraph.nodes[node].op is Input}
        originals = [
            each
            for each in originals
            if egraph.find(each.enode) not in egraph.known_leaf or {*map(egraph.find, each.operands)} <= inputs
        ]
    # A node as read can come back with the small constants that it had.
    extra = (egraph.known_leaf.get(egraph.find(i)) for candidate in originals for i in candidate.operands)
    nodes = dict.fromkeys([*egraph.live, *(i for i in extra if i is not None and egraph.nodes[i].op is Const)])
    candidates = [candidate for node in sorted(nodes) if (candidate := selector.candidate(node))]
    if start is None:
        return [*originals, *candidates]
    groups = _unnamed(selector, start.fused, candidates)
    return list(dict.fromkeys([*originals, *start.candidates, *groups, *candidates]))


def _unnamed(selector: Selector, groups: Iterable[Candidate], candidates: Iterable[Candidate]) -> list[Candidate]:
    """Where a rule has named a group's composite, that one node stands for the pieces, and later stages see it alone.

    Another composite may cover fewer of them: a layer norm ends in an RMS norm.
    """
    egraph = selector.lowered.egraph
    named = {(egraph.find(each.enode), egraph.nodes[each.enode].op): each.cost for each in candidates}
    return [
        group
        for group in groups
        if (work := selector.work(group))
        and named.get((egraph.find(group.enode), work[0].op), math.inf) > group.cost + TIE
    ]


def problem_of(
    selector: Selector,
    candidates: Sequence[Candidate],
    start: Choice | None,
    penalty: Callable[[Candidate], float] | None = None,
) -> tuple[Problem, dict[int, int]]:
    """The problem whose nodes are `candidates`, and its number for each class."""
    find = selector.lowered.egraph.find
    numbers: dict[int, int] = {}

    def number(node: int) -> int:
        return numbers.setdefault(find(node), len(numbers))

    classes = [number(candidate.enode) for candidate in candidates]
    children = [tuple([number(operand) for operand in candidate.operands]) for candidate in candidates]
    prices = [each.cost + penalty(each) if penalty and each.cost < math.inf else each.cost for each in candidates]
    forbidden = 2 * math.fsum(price for price in prices if price < math.inf) + 1
    place = {candidate: i for i, candidate in enumerate(candidates)}
    needed = reached(selector, by_class(selector, _with_groups(start, place))) if start else ()
    first = {classes[place[candidate]]: place[candidate] for candidate in needed} or None
    costs = [min(price, forbidden) for price in prices]
    return Problem(classes, children, costs, [number(root) for root in selector.lowered.roots], first), numbers


def _with_groups(choice: Choice, allowed: Container[Candidate]) -> list[Candidate]:
    """Each fused group in the place of its last member. The others stay, for a value that a merge has made needed."""
    last = {group.members[-1]: group for group in choice.fused if group in allowed}
    return [last.get(candidate, candidate) for candidate in choice.candidates]
