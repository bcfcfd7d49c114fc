"""Extraction as a linear program: a column for each node, class and group, each saying whether it is used."""

from collections import defaultdict
from dataclasses import dataclass, field

from eqsat.extract.cuts import Cut
from eqsat.extract.diamonds import Diamond, diamonds
from eqsat.extract.groups import Group, Groups, exits
from eqsat.extract.network import Network

Ways = list[tuple[frozenset[int], int]]
"""The ways out of a group: for each, the optional groups that it needs, and its column."""


@dataclass(frozen=True)
class Row:
    """The columns in `small` sum to at most, or exactly, what those in `large` do."""

    small: list[int]
    large: list[int]
    equal: bool = False


@dataclass
class Program:
    """Minimise `cost` over columns between `lower` and 1. The nodes' columns come first."""

    net: Network
    groups: Groups
    nodes: list[int] = field(init=False)
    cost: list[float] = field(init=False)
    lower: list[float] = field(init=False)
    rows: list[Row] = field(init=False)

    def __post_init__(self) -> None:
        net, groups = self.net, self.groups
        self.nodes = [node for eclass in groups.of for node in net.members[eclass]]
        self.cost = [net.cost[node] for node in self.nodes]
        self.lower = [0.0] * len(self.nodes)
        self.rows = []
        self._node = {node: column for column, node in enumerate(self.nodes)}
        self._class = {eclass: self._class_column(eclass) for eclass in groups.of}
        self._group = [self._group_column(group) for group in groups.all]
        for column in [*(self._class[root] for root in net.roots), *(self._group[each] for each in groups.required)]:
            self.lower[column] = 1.0
        self._link_classes()
        ways = [self._ways_out(number, group) for number, group in enumerate(groups.all)]
        for group, own_ways in zip(groups.all, ways):
            self._link_group(group, own_ways)
        for diamond in diamonds(groups):
            self._link_diamond(diamond, ways)

    def add_cut(self, cut: Cut) -> None:
        first = cut.seed[0]
        seed = self._class[first] if len(cut.seed) == 1 else self._group[self.groups.of[first]]
        self.rows.append(Row([seed], self._columns(exits(self.net, cut.classes))))

    def _columns(self, nodes: list[int]) -> list[int]:
        return [self._node[node] for node in nodes]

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

    def _ways_out(self, number: int, group: Group) -> Ways:
        """A used group has exactly one earliest exit. Exits that need the same optional groups share a column."""
        used = self._group[number]
        alike: dict[frozenset[int], list[int]] = defaultdict(list)
        for node, inputs in zip(group.exits, group.inputs):
            alike[frozenset(inputs - self.groups.required)].append(self._node[node])
        if len(group.classes) == 1:
            return [(inputs, column) for inputs, columns in alike.items() for column in columns]
        if not self.lower[used]:
            self.rows += [Row([self._class[eclass]], [used]) for eclass in group.classes]
        ways = [(inputs, used if len(alike) == 1 else self._new_column()) for inputs in alike]
        self.rows += [Row([column], alike[inputs]) for inputs, column in ways]
        if len(ways) > 1:
            self.rows.append(Row([used], [column for _, column in ways], equal=True))
        return ways

    def _link_group(self, group: Group, ways: Ways) -> None:
        users: dict[int, list[int]] = defaultdict(list)
        for inputs, column in ways:
            for below in inputs:
                users[below].append(column)
        for below, columns in users.items():
            if len(group.classes) > 1 or len(self.groups.all[below].classes) > 1:
                self.rows.append(Row(columns, [self._group[below]]))

    def _link_diamond(self, diamond: Diamond, ways: list[Ways]) -> None:
        """The top needs the bottom, unless it leaves the diamond on the way."""
        inside = {*diamond.body, diamond.bottom}
        leaving = [column for number in diamond.body for inputs, column in ways[number] if inside.isdisjoint(inputs)]
        self.rows.append(Row([self._group[diamond.top]], [self._group[diamond.bottom], *leaving]))
