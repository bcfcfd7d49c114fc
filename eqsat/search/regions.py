"""The small regions of a graph, in which a search can afford to be thorough whatever the size of the rest.

A region is a connected piece of the graph, where inputs and constants connect nothing. A piece that is too large is
cut wherever no rule has found anything to rewrite, and what remains of it are regions too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from eqsat.egraph.state import EGraphState
from eqsat.extract.digraph import strong_components
from eqsat.select.candidates import Candidate
from eqsat.select.choice import Choice

REACH = 6  # nodes; a region extends this far beyond those that rules have matched
Region = list[Candidate]


def size_of(candidates: Iterable[Candidate]) -> int:
    return sum(len(candidate.ops) for candidate in candidates)


def is_leaf(candidate: Candidate) -> bool:
    return not (candidate.operands or candidate.original or candidate.steps)


def rewritten(egraph: EGraphState) -> set[int]:
    """The classes of the nodes that have been matched by a rule, or found to be a repeat, to some effect."""
    matched = {code >> 1 for union in egraph.log for match in union.matches for code in match.codes}
    return set(map(egraph.find, matched.union(union.old for union in egraph.log)))


def small_regions(egraph: EGraphState, choice: Choice, size: float, seeds: Collection[int] | None) -> list[Region]:
    """Those of up to `size` nodes. With `seeds`, only those around these nodes."""
    find, inner = egraph.find, [each for each in choice.candidates if not is_leaf(each)]
    neighbours: dict[int, list[int]] = defaultdict(list)
    for candidate in inner:
        for operand in map(find, candidate.operands):
            neighbours[find(candidate.enode)].append(operand)
            neighbours[operand].append(find(candidate.enode))

    def pieces(classes: set[int]) -> Iterator[Region]:
        groups = strong_components(sorted(classes), lambda leader: classes.intersection(neighbours[leader]))
        found: list[Region] = [[] for _ in groups]
        region_of = {leader: region for region, group in zip(found, groups) for leader in group}
        for candidate in inner:
            if (leader := find(candidate.enode)) in classes:
                region_of[leader].append(candidate)
        return (region for region in found if size_of(region) <= size)

    left = {find(candidate.enode) for candidate in inner}
    regions = list(pieces(left)) if seeds is None else []
    left -= {find(candidate.enode) for region in regions for candidate in region}
    near = rewritten(egraph) if left else set()
    for _ in range(REACH):
        near |= left.intersection(other for leader in near for other in neighbours[leader])
    return [*regions, *pieces(left & near.union(map(find, seeds or ())))]


def with_leaves(egraph: EGraphState, choice: Choice, regions: Sequence[Region]) -> list[Candidate]:
    """The regions' candidates and the inputs and constants that they read, in execution order."""
    inside = {candidate for region in regions for candidate in region}
    read = {egraph.find(operand) for candidate in inside for operand in candidate.operands}
    return [each for each in choice.candidates if each in inside or (is_leaf(each) and egraph.find(each.enode) in read)]


def forms_of(egraph: EGraphState, choice: Choice, regions: Sequence[Region], limit: int) -> set[int]:
    """All e-nodes that could compute a region's values, hidden ones too, for each region that has at most `limit`."""
    members: dict[int, list[int]] = defaultdict(list)
    for node in range(len(egraph.nodes)) if regions else ():
        members[egraph.find(node)].append(node)
    chosen = {egraph.find(candidate.enode): candidate for candidate in choice.candidates}
    forms: set[int] = set()
    for region in regions:
        seen = {egraph.find(candidate.enode) for candidate in region}
        nodes = [node for leader in seen for node in members[leader]]
        for node in nodes:
            if len(nodes) > limit:
                break
            for operand in set(map(egraph.find, egraph.nodes[node].operands)) - seen:
                seen.add(operand)
                if operand not in chosen or is_leaf(chosen[operand]):
                    nodes += [chosen[operand].enode] if operand in chosen else members[operand]
        else:
            forms.update(nodes)
    return forms
