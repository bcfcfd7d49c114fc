"""Extraction as a linear program, on two levels.

The classes and their nodes are the real choice. Above them, every used group takes exactly one *way* out: the exit
that is computed first. The ways are an acyclic choice too, over an e-graph without layouts, and their rows keep the
relaxation from computing half a value in each of two layouts and then paying for half of its inputs.
"""

from collections import defaultdict
from typing import NamedTuple

from eqsat.extract.cuts import MIN_VIOLATION, Arc, Cut, violated_cuts
from eqsat.extract.diamonds import diamonds
from eqsat.extract.groups import Group, Groups, exits
from eqsat.extract.network import Network, Shares

Values = dict[int, float]
"""The columns that are not 0 in a solution."""


class Row(NamedTuple):
    """The columns in `small` sum to at most, or exactly, what those in `large` do."""

    small: list[int]
    large: list[int]
    equal: bool = False


class Way(NamedTuple):
    inputs: frozenset[int]  # groups
    column: int


class Program:
    """Minimise `cost` over columns between `lower` and 1. The columns of `nodes` come first."""

    def __init__(self, net: Network, groups: Groups) -> None:
        self.net, self.groups = net, groups
        self.nodes = [node for eclass in groups.of for node in net.members[eclass]]
        self.cost = [net.cost[node] for node in self.nodes]
        self.lower = [0.0] * len(self.nodes)
        self.rows: list[Row] = []
        self._node = {node: column for column, node in enumerate(self.nodes)}
        self._class = {eclass: self._class_column(eclass) for eclass in groups.of}
        self._group = [self._group_column(group) for group in groups.all]
        for column in [*(self._class[root] for root in net.roots), *(self._group[each] for each in groups.required)]:
            self.lower[column] = 1.0
        self._ways = [self._ways_out(group, column) for group, column in zip(groups.all, self._group)]
        self._link_classes()
        self._link_groups()
        self.rows += map(self._group_row, diamonds(groups))

    def shares(self, values: Values) -> Shares:
        return {self.nodes[column]: value for column, value in values.items() if column < len(self.nodes)}

    def cut_off(self, values: Values) -> bool:
        """Add rows that a solution violates, if any can be found. A cyclic integer solution always has some."""
        net, count = self.net, len(self.rows)
        nodes = (Arc(net.eclass[node], net.children[node], share) for node, share in self.shares(values).items())
        for cut in violated_cuts(nodes, self.groups.of.__getitem__):
            self.rows.append(Row([self._class[cut.seed]], self._columns(exits(net, cut.inside))))
        taken = ((number, way) for number, ways in enumerate(self._ways) for way in ways if way.column in values)
        for cut in violated_cuts((Arc(number, way.inputs, values[way.column]) for number, way in taken), int):
            self.rows.append(self._group_row(cut))
        return len(self.rows) > count

    def most_undecided(self, values: Values) -> int | None:
        """The fractional column with most cost at stake. Groups come first, since a node may just change layout."""
        stake: dict[int, float] = defaultdict(float)
        for node, share in self.shares(values).items():
            eclass = self.net.eclass[node]
            for column in dict.fromkeys([self._group[self.groups.of[eclass]], self._class[eclass], self._node[node]]):
                if MIN_VIOLATION < values.get(column, 0) < 1 - MIN_VIOLATION:
                    stake[column] += self.net.cost[node] * share * (1 - values[column])
        return max(stake, key=stake.__getitem__, default=None)

    def _columns(self, nodes: list[int]) -> list[int]:
        return [self._node[node] for node in nodes]

    def _group_row(self, cut: Cut) -> Row:
        inside = set(cut.inside)
        leaving = [column for each in cut.inside for inputs, column in self._ways[each] if inside.isdisjoint(inputs)]
        return Row([self._group[cut.seed]], leaving)

    def _new_column(self) -> int:
        self.cost.append(0.0)
        self.lower.append(0.0)
        return len(self.cost) - 1

    def _class_column(self, eclass: int) -> int:
        nodes = self._columns(self.net.members[eclass])
        if len(nodes) == 1:
            return nodes[0]
        column = self._new_column()
        self.rows.append(Row([column], nodes, equal=True))
        return column

    def _group_column(self, group: Group) -> int:
        return self._class[group.classes[0]] if len(group.classes) == 1 else self._new_column()

    def _ways_out(self, group: Group, used: int) -> list[Way]:
        """Exits that need the same groups are one way."""
        if len(group.classes) == 1:
            return [Way(inputs, self._node[node]) for node, inputs in zip(group.exits, group.inputs)]
        if not self.lower[used]:
            self.rows += [Row([self._class[eclass]], [used]) for eclass in group.classes]
        alike: dict[frozenset[int], list[int]] = defaultdict(list)
        for node, inputs in zip(group.exits, group.inputs):
            alike[inputs].append(self._node[node])
        ways = [Way(inputs, used if len(alike) == 1 else self._new_column()) for inputs in alike]
        self.rows += [Row([column], alike[inputs]) for inputs, column in ways]
        if len(ways) > 1:
            self.rows.append(Row([used], [way.column for way in ways], equal=True))
        return ways

    def _link_classes(self) -> None:
        """A class's nodes that use a child need that child, through a node that does not lead straight back."""
        users: dict[tuple[int, int], list[int]] = defaultdict(list)
        for column, node in enumerate(self.nodes):
            for child in self.net.children[node]:
                users[self.net.eclass[node], child].append(column)
        for (eclass, child), columns in users.items():
            back = users.get((child, eclass), [])
            if back or not self.lower[self._class[child]]:
                self.rows.append(Row(columns + back, [self._class[child]]))

    def _link_groups(self) -> None:
        """The same for groups and their ways, where the classes' rows do not say it already."""
        users: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number, ways in enumerate(self._ways):
            for inputs, column in ways:
                for below in inputs:
                    users[number, below].append(column)
        is_single = [len(group.classes) == 1 for group in self.groups.all]
        for (number, below), columns in users.items():
            back = users.get((below, number), [])
            if not (is_single[number] and is_single[below]) and (back or not self.lower[self._group[below]]):
                self.rows.append(Row(columns + back, [self._group[below]]))
