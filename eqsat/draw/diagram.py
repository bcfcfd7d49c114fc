"""What a picture shows, before any layout."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from eqsat.cost import Sizes
from eqsat.graph import TensorType
from eqsat.support.errors import printable

MAX_LINE, MAX_NAME, MAX_DIM, MAX_ROW = 40, 24, 8, 64  # characters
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
    """Boxes that belong together. One with a label is drawn as a frame around them."""

    boxes: list[Box]
    label: str = ""

    @property
    def stacked(self) -> bool:
        """Too wide to stand side by side. Edges then end at the frame."""
        return len(self.boxes) > 1 and sum(len(box.lines[0]) for box in self.boxes) > MAX_ROW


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

    def arrows(self) -> list[Edge]:
        """The edges to draw. Those from one group to a stack are one, which is marked if any of them is."""
        edges = (edge._replace(box=0) if self.groups[edge.target].stacked else edge for edge in self.edges)
        return list({edge[:3]: edge for edge in sorted(edges, key=lambda edge: edge.marked)}.values())


def clipped(text: str, limit: int = MAX_LINE) -> str:
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def short_name(name: str) -> str:
    """Exporters' names differ near the end, so that is what stays."""
    if len(name := printable(name)) <= MAX_NAME:
        return name
    stem = name.removesuffix("_output_0")
    tail = stem[1 - MAX_NAME :]
    return stem if len(stem) <= MAX_NAME else "…" + (tail[tail.index("/") :] if "/" in tail[:-4] else tail)


def short_type(type: TensorType, sizes: Sizes) -> str:
    """A dimension with a long name or formula is given by its typical size, as `~128`."""
    if type.shape is None:
        return clipped(str(type))
    shape = (
        dim if len(str(dim)) <= MAX_DIM or isinstance(dim, int) else f"~{sizes.of((dim,))[0]}" for dim in type.shape
    )
    return clipped(f"{str(type).partition('[')[0]}[{','.join(map(str, shape))}]")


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
