"""Find sets of classes that a fractional choice uses without paying for.

Whatever the set, an acyclic choice that uses it has a node in it with no child in it. A relaxation can break that in
two ways: by a cycle, or by splitting a value over two ways to compute it that then share one half of an input.
"""

from collections import defaultdict
from dataclasses import dataclass

from eqsat.extract.digraph import strong_components
from eqsat.extract.groups import Groups
from eqsat.extract.network import Network, Shares

MIN_VIOLATION = 1e-3
MAX_GROWTH = 24


@dataclass(frozen=True)
class Cut:
    """If a class of `seed` is used, an exit of `classes` is. The seed is one class or one whole group."""

    seed: list[int]
    classes: list[int]


def violated_cuts(net: Network, groups: Groups, shares: Shares) -> list[Cut]:
    support = _Support(net, groups, shares)
    cuts = support.cycles()
    seeds = [[eclass] for eclass, nodes in support.nodes.items() if len(nodes) > 1]
    seeds += [group.classes for group in groups.all if len(group.classes) > 1 and support.splits(group.exits)]
    return cuts + [cut for seed in seeds if (cut := support.leak(seed))]


class _Support:
    def __init__(self, net: Network, groups: Groups, shares: Shares) -> None:
        self.children, self.groups, self.shares = net.children, groups, shares
        self.nodes: dict[int, list[int]] = defaultdict(list)
        self.use: dict[int, float] = defaultdict(float)
        for node, share in shares.items():
            self.nodes[net.eclass[node]].append(node)
            self.use[net.eclass[node]] += share

    def splits(self, nodes: list[int]) -> bool:
        return sum(node in self.shares for node in nodes) > 1

    def cycles(self) -> list[Cut]:
        def successors(eclass: int) -> list[int]:
            return [child for node in self.nodes[eclass] for child in self.children[node]]

        cuts = []
        for classes in strong_components(list(self.nodes), successors):
            if len(classes) > 1:
                seed = max(classes, key=self.use.__getitem__)
                if self._total(self._exits(classes, set(classes))) < self.use[seed] - MIN_VIOLATION:
                    cuts.append(Cut([seed], classes))
        return cuts

    def leak(self, seed: list[int]) -> Cut | None:
        """Grow a set from the seed towards the inputs, until less leaves it than the seed is used."""
        required = self.groups.of[seed[0]] in self.groups.required
        demand = 1.0 if required and len(seed) > 1 else max(self.use[eclass] for eclass in seed)
        inside = set(seed)
        exits = self._exits(seed, inside)
        for _ in range(MAX_GROWTH):
            eclass = self._next_class(exits, inside)
            if eclass is None:
                break
            inside.add(eclass)
            exits = [node for node in exits if eclass not in self.children[node]] + self._exits([eclass], inside)
            if self._total(exits) < demand - MIN_VIOLATION:
                return Cut(seed, sorted(inside))
        return None

    def _next_class(self, exits: list[int], inside: set[int]) -> int | None:
        """The partly used class that adds least to what leaves the set; of equals, the one furthest from the inputs."""
        inflow: dict[int, float] = defaultdict(float)
        for node in exits:
            for child in self.children[node]:
                if self.use[child] < 1 - MIN_VIOLATION:
                    inflow[child] += self.shares[node]

        def merit(eclass: int) -> tuple[float, int]:
            return round(inflow[eclass] - self._total(self._exits([eclass], inside)), 4), self.groups.of[eclass]

        return max(inflow, key=merit, default=None)

    def _exits(self, classes: list[int], inside: set[int]) -> list[int]:
        return [node for eclass in classes for node in self.nodes[eclass] if inside.isdisjoint(self.children[node])]

    def _total(self, nodes: list[int]) -> float:
        return sum(map(self.shares.__getitem__, nodes))
