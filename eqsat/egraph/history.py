"""The log of unions as a forest: which nodes were equal when, and which unions an equality rests on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from eqsat.egraph.log import Match, Union
from eqsat.egraph.state import EGraphState

MAX_RESULT_DEPTH = 8  # of what a rule makes
Pair = tuple[int, int]


def joins(egraph: EGraphState, match: Match) -> Iterator[Pair]:
    """The pairs of nodes that stand at one place of the pattern."""
    first: dict[int, int] = {}
    for site, code in zip(match.pattern.sites, match.codes):
        operands = egraph.nodes[code >> 1].operands
        for place, node in ((site.place, code >> 1), *zip(site.operands, operands[::-1] if code & 1 else operands)):
            yield first.setdefault(place, node), node


def _forest(log: Sequence[Union]) -> tuple[dict[int, tuple[int, Union]], dict[int, int]]:
    """Each node's parent with the union that joins them, and its depth."""
    neighbours: dict[int, list[tuple[int, Union]]] = defaultdict(list)
    for union in log:
        neighbours[union.old].append((union.new, union))
        neighbours[union.new].append((union.old, union))
    up: dict[int, tuple[int, Union]] = {}
    depth: dict[int, int] = {}
    for root in neighbours:
        stack = [] if root in depth else [root]
        depth.setdefault(root, 0)
        while stack:
            node = stack.pop()
            for other, union in neighbours[node]:
                if other not in depth:
                    up[other], depth[other] = (node, union), depth[node] + 1
                    stack.append(other)
    return up, depth


class History:
    def __init__(self, egraph: EGraphState) -> None:
        self.egraph = egraph
        self._up, self._depth = _forest(egraph.log)
        self._times = {union[:2]: time for time, union in enumerate(egraph.log)}
        self._links: dict[int, tuple[int, int]] = {}  # a union-find that notes when, and never shortens a path
        sizes: dict[int, int] = {}
        for time, union in enumerate(egraph.log):
            small, large = sorted((self._leader(node, time) for node in union[:2]), key=lambda n: sizes.get(n, 1))
            self._links[small] = large, time
            sizes[large] = sizes.get(large, 1) + sizes.get(small, 1)

    def _leader(self, node: int, time: int) -> int:
        while node in self._links and self._links[node][1] < time:
            node = self._links[node][0]
        return node

    def were_equal(self, a: int, b: int, before: Union) -> bool:
        time = self._times[before[:2]]
        return self._leader(a, time) == self._leader(b, time)

    def _premises(self, union: Union) -> Iterator[Pair]:
        """The pairs of nodes that had to be equal for this union to be made."""
        for match in union.matches:
            yield from joins(self.egraph, match)
        if union.rule is None:
            old, new = self.egraph.nodes[union.old], self.egraph.nodes[union.new]
            find = self.egraph.find
            swapped = old.op.commutes and find(old.operands[0]) != find(new.operands[0])
            yield from zip(old.operands, new.operands[::-1] if swapped else new.operands)
        yield from self._found(union)

    def _found(self, union: Union) -> Iterator[Pair]:
        """Where a rule's result was in the e-graph already: its operands, with the matched ones that they equal."""
        nodes = self.egraph.nodes
        matched = [n for m in union.matches for code in m.codes for n in (code >> 1, *nodes[code >> 1].operands)]
        layer = {union.new, *union.made} if matched else set()
        matched += union.made
        for _ in range(MAX_RESULT_DEPTH):
            parts, layer = {operand for node in layer for operand in nodes[node].operands} - {*matched}, set()
            for part in sorted(parts):
                if (equal := next((n for n in matched if self.were_equal(n, part, union)), None)) is None:
                    layer.add(part)
                else:
                    yield part, equal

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
                if self._depth[a] < self._depth[b]:
                    a, b = b, a
                explained[a], union = self._up[a]
                unions.append(union)
                if len(union.matches) < 2 or id(union.matches) not in joined:
                    joined.add(id(union.matches))
                    todo += self._premises(union)
                a, b = top(a), top(b)
        return unions

    def path(self, start: int, end: int) -> list[Union]:
        """There is exactly one between two nodes of a class."""
        up, depth = self._up, self._depth
        first: list[Union] = []
        last: list[Union] = []
        while start != end:
            if depth[start] >= depth[end]:
                start, union = up[start]
                first.append(union)
            else:
                end, union = up[end]
                last.append(union)
        return first + last[::-1]
