"""Find where alternative ways to compute a value meet again in one input.

Left alone, a linear program takes half of each way, and then pays for only half of that input.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from eqsat.extract.groups import Groups

MAX_GROUPS = 24
"""How far below a group to look."""


@dataclass(frozen=True)
class Diamond:
    top: int
    body: list[int]  # the top, and the groups on the ways from it to the bottom
    bottom: int


def diamonds(groups: Groups) -> Iterator[Diamond]:
    place = {number: place for place, number in enumerate(groups.order)}
    # A required group is paid for in full anyway, and ignoring the edges that close cycles gives a topological order.
    below = [
        [other for other in group.below if other not in groups.required and place[other] < place[number]]
        for number, group in enumerate(groups.all)
    ]
    for number, group in enumerate(groups.all):
        if len(group.exits) > 1 and len(below[number]) > 1:
            yield from _diamonds_under(number, below, place)


def _diamonds_under(top: int, below: list[list[int]], place: dict[int, int]) -> Iterator[Diamond]:
    on_some_way: dict[int, set[int]] = {top: set()}
    on_every_way: dict[int, set[int]] = {top: set()}
    for _ in range(MAX_GROUPS):
        if not on_some_way:
            break
        group = max(on_some_way, key=place.__getitem__)
        some, every = on_some_way.pop(group), on_every_way.pop(group)
        if len(every) == 1 < len(some):
            yield Diamond(top, sorted(some), group)
        some, every = some | {group}, every | {group}
        for other in below[group]:
            on_some_way[other] = on_some_way.get(other, some) | some
            on_every_way[other] = on_every_way.get(other, every) & every
