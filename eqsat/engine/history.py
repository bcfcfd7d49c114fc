"""Which nodes were equal when, and the unions that lead from one node to another."""

from collections.abc import Iterator

from eqsat.engine.egraph import EGraph, Union
from eqsat.engine.proofs import Pair, Proofs

MAX_RESULT_DEPTH = 8  # of what a rule makes


class History(Proofs):
    def __init__(self, egraph: EGraph) -> None:
        super().__init__(egraph)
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

    def premises(self, union: Union) -> Iterator[Pair]:
        """Also where a rule's result was found in the e-graph already, over operands equal to the matched ones."""
        yield from super().premises(union)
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

    def path(self, start: int, end: int) -> list[Union]:
        """There is exactly one between two nodes of a class."""
        up, depth = self.up, self.depth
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
