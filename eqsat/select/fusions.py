"""The spelled-out composites that a runtime fuses into one kernel, found in a graph whatever the rules are.

That gives a graph one price: `x * Sigmoid(x)` costs the same whether or not a rule has called it Swish.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from eqsat import ops
from eqsat.egraph.log import Match
from eqsat.egraph.saturate import bindings_of
from eqsat.egraph.walk import matches_at, variants
from eqsat.extract.digraph import postorder
from eqsat.ops import Op
from eqsat.rules import Rule
from eqsat.select.candidates import Candidate, Selector

_HEIGHT = 4  # nodes from a composite's telltale operator up to its result, at most


def fusions(selector: Selector, graph: Iterable[Candidate]) -> list[Candidate]:
    """For each composite that the graph spells out, a candidate whose members are its nodes."""
    finder, found, taken = _Finder(selector, graph), [], set[Candidate]()
    for telltale, rules in selector.format.target.fusions.items():
        roots = finder.above(telltale)
        for group in (group for each in rules for root in roots for group in finder.groups(each, root)):
            if taken.isdisjoint(group.members) and group.cost < math.fsum(member.cost for member in group.members):
                taken.update(group.members)
                found.append(group)
    return found


class _Finder:
    def __init__(self, selector: Selector, graph: Iterable[Candidate]) -> None:
        self.selector, self.egraph = selector, selector.lowered.egraph
        self.chosen: dict[int, Candidate] = {}
        for candidate in graph:
            self.chosen.setdefault(self.egraph.find(candidate.enode), candidate)
        self.users: dict[int, list[int]] = defaultdict(list)
        for leader, candidate in self.chosen.items():
            for operand in set(map(self.egraph.find, candidate.operands)):
                self.users[operand].append(leader)
        self.roots = set(map(self.egraph.find, selector.lowered.roots))

    def above(self, op: Op) -> list[int]:
        """The nodes in which a composite with this operator could end."""
        layer = [leader for leader, each in self.chosen.items() if self.egraph.nodes[each.enode].op is op]
        found: list[int] = []
        for _ in range(1 if op is ops.Transpose else _HEIGHT):
            found += (layer := [self.users[leader][0] for leader in layer if len(self.users[leader]) == 1])
        return [self.chosen[leader].enode for leader in dict.fromkeys(found)]

    def node_of(self, operand: int) -> tuple[int]:
        leader = self.egraph.find(operand)
        return (
            self.egraph.known_leaf.get(leader) or (self.chosen[leader].enode if leader in self.chosen else operand),
        )

    def groups(self, fusion: Rule, root: int) -> Iterator[Candidate]:
        for match in (m for flat in variants(fusion, {}) for m in matches_at(self.egraph, flat, root, self.node_of)):
            if (members := self.members(match)) and (bindings := bindings_of(self.egraph, match)):
                yield from (self.selector.fused(members, composite) for _, composite in fusion.rewrite(bindings))

    def members(self, match: Match) -> list[Candidate]:
        """In execution order. None if one is more than a single node, or if a value inside is needed outside."""
        inner = [self.egraph.find(code >> 1) for site, code in zip(match.pattern.sites, match.codes) if site.operands]
        if not all(leader in self.chosen and len(self.chosen[leader].ops) == 1 for leader in inner):
            return []
        if any(leader in self.roots or not set(inner).issuperset(self.users[leader]) for leader in inner[1:]):
            return []
        order = postorder(
            inner[:1], lambda c: [i for i in map(self.egraph.find, self.chosen[c].operands) if i in inner]
        )
        return [self.chosen[leader] for leader in order]
