"""Groups of classes that convert into each other, such as the layouts of one tensor, and which groups no choice avoids.

Where every value has several layouts, hardly a class is needed for sure, but most groups are. Any partition of the
classes is sound for what follows; a fitting one makes the bounds tight.
"""

from dataclasses import dataclass
from functools import cached_property

from eqsat.extract.digraph import postorder, strong_components
from eqsat.extract.network import Network, usable_nodes

MAX_NEEDS = 12
"""A group remembers only the nearest groups that it needs. Those remember the rest."""


@dataclass(frozen=True)
class Group:
    classes: list[int]
    exits: list[int]
    """The nodes with no child in the group. An acyclic choice that uses the group has one of them."""
    inputs: list[set[int]]
    """For each exit, the groups of its children."""

    @cached_property
    def below(self) -> set[int]:
        return set().union(*self.inputs)


@dataclass(frozen=True)
class Groups:
    all: list[Group]  # the shallowest first
    of: dict[int, int]  # for each class, its group
    order: list[int]  # the groups, inputs first, each close to its first user
    required: set[int]  # the groups that every acyclic choice uses


def find_groups(net: Network) -> Groups:
    """The groups of a pruned network."""
    components = conversion_components(net, usable_nodes(net))
    group_of = {eclass: group for group, component in enumerate(components) for eclass in component}
    groups = []
    for component in components:
        nodes = exits(net, component)
        groups.append(Group(component, nodes, [{group_of[child] for child in net.children[node]} for node in nodes]))
    roots = [group_of[root] for root in net.roots]
    order = postorder([*roots, *range(len(groups))], lambda group: sorted(groups[group].below, reverse=True))
    needs = _needs(groups, order)
    return Groups(groups, group_of, order, set(postorder(roots, needs.__getitem__)))


def conversion_components(net: Network, usable: list[int]) -> list[list[int]]:
    """The cycles along each node's deepest child. Like `usable`, they and their classes come shallowest first.

    Along all children, one shape tensor that every layer both uses and could supply would join the whole network.
    """
    depth: dict[int, int] = {}
    operands: list[list[int]] = [[] for _ in net.members]
    for node in usable:
        depth.setdefault(net.eclass[node], len(depth))
        if row := net.children[node]:
            operands[net.eclass[node]].append(row[0] if len(row) == 1 else max(row, key=depth.__getitem__))
    components = [sorted(each, key=depth.__getitem__) for each in strong_components(depth, operands.__getitem__)]
    return sorted(components, key=lambda component: depth[component[0]])


def exits(net: Network, classes: list[int]) -> list[int]:
    inside = set(classes)
    return [node for eclass in classes for node in net.members[eclass] if inside.isdisjoint(net.children[node])]


def _needs(groups: list[Group], order: list[int]) -> list[list[int]]:
    """For each group, some of the groups that it needs whichever exit it takes."""
    needs: list[list[int]] = [[] for _ in order]
    for group in order:
        by_exit = [direct.union(*[needs[other] for other in direct]) for direct in groups[group].inputs]
        common = set.intersection(*by_exit)
        nearest = sorted(common, reverse=True)[:MAX_NEEDS]
        needs[group] = list(common.intersection(groups[group].inputs[0]).union(nearest))
    return needs
