"""Which unions a result rests on. The log's unions form a forest, with one path between any two equal nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from eqsat.engine.egraph import EGraph, Match, Union

Pair = tuple[int, int]


def joins(egraph: EGraph, match: Match) -> Iterator[Pair]:
    """The pairs of nodes that stand at one place of the pattern."""
    first: dict[int, int] = {}
    for site, code in zip(match.pattern.sites, match.codes):
        operands = egraph.nodes[code >> 1].operands
        for place, node in ((site.place, code >> 1), *zip(site.operands, operands[::-1] if code & 1 else operands)):
            yield first.setdefault(place, node), node


class Proofs:
    def __init__(self, egraph: EGraph) -> None:
        self.egraph = egraph
        neighbours: dict[int, list[tuple[int, Union]]] = defaultdict(list)
        for union in egraph.log:
            neighbours[union.old].append((union.new, union))
            neighbours[union.new].append((union.old, union))
        self.up: dict[int, tuple[int, Union]] = {}
        self.depth: dict[int, int] = {}
        for root in neighbours:
            stack = [] if root in self.depth else [root]
            self.depth.setdefault(root, 0)
            while stack:
                node = stack.pop()
                for other, union in neighbours[node]:
                    if other not in self.depth:
                        self.up[other], self.depth[other] = (node, union), self.depth[node] + 1
                        stack.append(other)

    def premises(self, union: Union) -> Iterator[Pair]:
        """The pairs of nodes that had to be equal for this union to be made."""
        for match in union.matches:
            yield from joins(self.egraph, match)
        if union.rule is None:
            old, new = self.egraph.nodes[union.old], self.egraph.nodes[union.new]
            find = self.egraph.find
            swapped = old.op.commutes and find(old.operands[0]) != find(new.operands[0])
            yield from zip(old.operands, new.operands[::-1] if swapped else new.operands)

    def needed(self, pairs: Iterable[Pair]) -> list[Union]:
        """Every union that shows these pairs equal, with those that it rests on in turn."""
        unions, todo = [], list(pairs)
        joined: set[int] = set()  # the unions of a group of siblings have one tuple of matches between them
        explained: dict[int, int] = {}  # skips the stretches of a path that are in `unions` already

        def top(node: int) -> int:
            while node in explained:
                explained[node] = explained.get(explained[node], explained[node])
                node = explained[node]
            return node

        while todo:
            a, b = map(top, todo.pop())
            while a != b:
                if self.depth[a] < self.depth[b]:
                    a, b = b, a
                explained[a], union = self.up[a]
                unions.append(union)
                if len(union.matches) < 2 or id(union.matches) not in joined:
                    joined.add(id(union.matches))
                    todo += self.premises(union)
                a, b = top(a), top(b)
        return unions
