"""What a picture shows, before any layout."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from eqsat.errors import printable

MAX_LINE = 44  # characters
FONT = "Helvetica, Arial, sans-serif"
INK, FAINT, GROUP = "#1f2933", "#616e7c", "#9aa5b1"
Vertex = TypeVar("Vertex", bound=Hashable)


class Style(NamedTuple):
    fill: str
    border: str
    dashed: bool = False  # so that colour is not the only sign
    width: float = 1


PLAIN = Style("#f5f7fa", "#7b8794")
INTERFACE = Style("#e3f0ff", "#3b7dd8")
OUTSIDE = Style("#ffffff", "#cbd2d9")
REMOVED = Style("#ffe8e6", "#d64545", dashed=True)
MARKED = Style("#dff7e3", "#238636", width=2)


class Box(NamedTuple):
    lines: tuple[str, ...]  # the first is the heading
    style: Style = PLAIN


class Group(NamedTuple):
    """Boxes that stand side by side. One with a label is drawn as a frame around them."""

    boxes: list[Box]
    label: str = ""


class Edge(NamedTuple):
    """From a group to one box of another."""

    source: int
    target: int
    box: int = 0
    marked: bool = False


@dataclass
class Diagram:
    title: str
    groups: list[Group] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)

    def add(self, boxes: list[Box], label: str = "") -> int:
        self.groups.append(Group(boxes, label))
        return len(self.groups) - 1


def clipped(text: str, limit: int = MAX_LINE) -> str:
    """Exporters' names differ at the end, so that is what stays."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 3]}…{text[limit // 3 + 1 - limit :]}"


def nearest(starts: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]], limit: int) -> list[Vertex]:
    """Up to `limit` vertices, breadth first."""
    order = list(dict.fromkeys(starts))
    seen = set(order)
    for vertex in order:
        if len(order) >= limit:
            break
        for other in neighbours(vertex):
            if other not in seen:
                seen.add(other)
                order.append(other)
    return order[:limit]
