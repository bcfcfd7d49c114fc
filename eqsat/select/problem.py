"""The extraction problem: the candidates that may be chosen, as plain numbers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from eqsat.extract import Problem
from eqsat.ops import Const, Input
from eqsat.select.aliases import alias_price, contested, is_copied, makers_in, price_of_names, results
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


class Row(NamedTuple):
    """A node of the problem. A class is a leader, a maker or an output's name."""

    eclass: Hashable
    children: Sequence[Hashable]
    price: float


def problem_of(
    selector: Selector,
    candidates: Sequence[Candidate],
    start: Choice | None,
    penalty: Callable[[Candidate], float] | None = None,
) -> Problem:
    """Its first nodes are `candidates`. Any further ones name outputs, and are no part of a Choice."""
    find, rows = selector.lowered.egraph.find, []
    for each in candidates:
        price = each.cost + penalty(each) if penalty and each.cost < math.inf else each.cost
        rows.append(Row(find(each.enode), [*map(find, each.operands)], price))
    place = {candidate: i for i, candidate in enumerate(candidates)}
    makers = makers_in(selector, candidates)
    names = _add_names(selector, rows, place, makers)
    first: dict[Hashable, int] = {}
    if start:
        chosen = by_class(selector, _with_groups(start, place))
        written = [each for each in makers_in(selector, start.candidates) if each in place]
        first = {rows[place[each]].eclass: place[each] for each in reached(selector, chosen, written)}
        computing = set(chosen.values())
        # Of the further nodes, each name's alias comes before its maker.
        for i, (eclass, children, _) in enumerate(rows[len(candidates) :], len(candidates)):
            if not children or (children[0] in first and (eclass in names or children[0] in computing)):
                first[eclass] = i
    return _numbered(rows, [*map(find, selector.lowered.roots), *names], first)


def _add_names(
    selector: Selector, rows: list[Row], place: Mapping[Candidate, int], makers: Sequence[Candidate]
) -> list[str]:
    """Adds what contested outputs cost to the candidates' rows, and returns the names that are roots of their own.

    One output, the heir, gets its class's name, and a candidate that denies it that pays for its alias. Each other
    output is a root: an alias, or the result of its maker. Their choices are apart from the class's, which the maker
    may read.
    """
    if not (outputs := contested(selector)):
        return []
    egraph, roots = selector.lowered.egraph, []
    maker_of = {name: maker for maker in makers for name in results(selector, maker)}
    firsts, ways = by_class(selector, makers), defaultdict(list)
    for candidate, i in place.items():
        ways[rows[i].eclass].append(candidate)
    for leader, names in outputs.items():
        if any(map(is_copied, ways[leader])):
            heirs = set(names)
        elif inputs := [node.attrs[0] for way in ways[leader] if (node := egraph.nodes[way.enode]).op is Input]:
            heirs = {inputs[0]}.intersection(names)
        else:  # an output without a maker has no other way to its name
            heirs = {min(names, key=lambda name: place[maker_of[name]] if name in maker_of else -1)}
        for way in ways[leader]:
            row = rows[place[way]]
            rows[place[way]] = row._replace(price=row.price + price_of_names(selector, way, heirs, firsts))
        roots += [name for name in names if name not in heirs]
    rows += [Row(name, (), alias_price(selector, name)) for name in roots]
    rows += [Row(name, [maker_of[name]], 0) for name in roots if name in maker_of]
    for maker in makers:  # each is a class of its own, since a repeated Split may be written twice
        row = rows[place[maker]]
        rows[place[maker]] = row._replace(eclass=maker)
        # A repeat cannot give both its own names and those of the first.
        lost = () if firsts[egraph.find(maker.enode)] is maker else set(results(selector, maker)).intersection(roots)
        rows.append(Row(row.eclass, [maker], math.fsum(alias_price(selector, name) for name in lost)))
    return roots


def _numbered(rows: Sequence[Row], roots: Sequence[Hashable], first: Mapping[Hashable, int]) -> Problem:
    numbers: dict[Hashable, int] = {}

    def number(eclass: Hashable) -> int:
        return numbers.setdefault(eclass, len(numbers))

    classes = [number(row.eclass) for row in rows]
    children = [tuple(map(number, row.children)) for row in rows]
    forbidden = 2 * math.fsum(row.price for row in rows if row.price < math.inf) + 1
    costs = [min(row.price, forbidden) for row in rows]
    return Problem(classes, children, costs, [*map(number, roots)], {number(c): i for c, i in first.items()} or None)


def taken(
    selector: Selector, candidates: Sequence[Candidate], problem: Problem, solved: Mapping[int, int]
) -> tuple[Candidate, ...]:
    """The candidates that a solution stands for, in execution order."""
    nodes, roots = solved.values(), set(problem.roots)
    found = [candidates[i] for i in nodes if i < len(candidates)]
    makers = makers_in(selector, found)
    # A further node that is no name takes its class from a maker. Another maker of that class could close a cycle.
    links = (i for i in nodes if i >= len(candidates) and problem.eclass[i] not in roots)
    ways = [*(candidates[solved[problem.children[i][0]]] for i in links), *(c for c in found if c not in makers)]
    return reached(selector, by_class(selector, (m for each in ways for m in each.members or [each])), makers)


def _with_groups(choice: Choice, allowed: Container[Candidate]) -> list[Candidate]:
    """Each fused group in the place of its last member. The others stay, for a value that a merge has made needed."""
    last = {group.members[-1]: group for group in choice.fused if group in allowed}
    return [last.get(candidate, candidate) for candidate in choice.candidates]
