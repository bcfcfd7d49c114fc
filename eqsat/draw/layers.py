"""A plain layered layout, for machines without Graphviz."""

import html
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from eqsat.draw.diagram import FAINT, FONT, GROUP, INK, MARKED, Box, Diagram, Group
from eqsat.extract.digraph import postorder

LINE, LETTER, SMALL_LETTER, PAD, GAP, ROW_GAP = 12, 5.9, 4.7, 7, 14, 24


class Frame(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def middle(self) -> float:
        return self.left + self.width / 2


def rendered(diagram: Diagram) -> tuple[float, float, str]:
    """The width, the height and the SVG elements."""
    frames = _placed(diagram)
    boxes = {number: list(_inside(diagram.groups[number], frame)) for number, frame in frames.items()}
    parts = [
        _arrow(frames[source], frames[target] if diagram.groups[target].stacked else boxes[target][box], marked)
        for source, target, box, marked in diagram.arrows()
    ]
    for number, frame in frames.items():
        group = diagram.groups[number]
        if group.label:
            ground = "white" if group.stacked else "none"
            parts.append(_rectangle(frame, f'fill="{ground}" stroke="{GROUP}" stroke-dasharray="4 3"'))
            parts.append(text(frame.middle, frame.top + LINE, group.label, 9, FAINT))
        parts += map(_box, group.boxes, boxes[number])
    width = max((frame.left + frame.width for frame in frames.values()), default=0)
    height = max((frame.top + frame.height for frame in frames.values()), default=0)
    return width + GAP, height + GAP, "\n".join(parts)


def _placed(diagram: Diagram) -> dict[int, Frame]:
    """Each group below its sources, as near to their middle as its row allows."""
    sources, rows = defaultdict(list), defaultdict(list)
    for edge in diagram.edges:
        sources[edge.target].append(edge.source)
    depth: dict[int, int] = {}
    for number in postorder(range(len(diagram.groups)), sources.__getitem__):
        depth[number] = 1 + max((depth.get(source, -1) for source in sources[number]), default=-1)
    for number in depth:
        if not sources[number]:  # an input stands just above its first user
            depth[number] = min((depth[e.target] for e in diagram.edges if e.source == number), default=1) - 1
        rows[depth[number]].append(number)
    frames: dict[int, Frame] = {}
    top: float = PAD
    for _, row in sorted(rows.items()):
        wanted = {n: fmean([frames[s].middle for s in sources[n] if s in frames] or [0]) for n in row}
        left: float = GAP
        for number in sorted(row, key=lambda n: (not sources[n], wanted[n])):
            width, height = _extent(diagram.groups[number])
            frames[number] = Frame(max(left, wanted[number] - width / 2), top, width, height)
            left = frames[number].left + width + GAP
        top += max(frames[number].height for number in row) + ROW_GAP
    return frames


def _size(box: Box) -> tuple[float, float]:
    widths = [len(box.lines[0]) * LETTER, *(len(line) * SMALL_LETTER for line in box.lines[1:])]
    return max(widths) + 2 * PAD, len(box.lines) * LINE + PAD


def _extent(group: Group) -> tuple[float, float]:
    widths, heights = zip(*map(_size, group.boxes))
    if not group.label:
        return widths[0], heights[0]
    row = max(widths) if group.stacked else sum(widths) + PAD * (len(widths) - 1)
    height = sum(heights) if group.stacked else max(heights)
    return max(row, len(group.label) * SMALL_LETTER) + 2 * PAD, height + LINE + 2 * PAD


def _inside(group: Group, frame: Frame) -> Iterator[Frame]:
    sizes = list(map(_size, group.boxes))
    if group.stacked:
        tops = accumulate((height for _, height in sizes), initial=frame.top + LINE + PAD)
        yield from (Frame(frame.left + PAD, top, frame.width - 2 * PAD, h - 2) for top, (_, h) in zip(tops, sizes))
        return
    left = frame.middle - (sum(width for width, _ in sizes) + PAD * (len(sizes) - 1)) / 2
    for width, height in sizes:
        yield Frame(left, frame.top + (LINE + PAD if group.label else 0), width, height)
        left += width + PAD


def _arrow(source: Frame, target: Frame, marked: bool) -> str:
    colour, x, y = MARKED.border if marked else GROUP, target.middle, target.top
    start, bottom = source.middle, source.top + source.height
    # An edge that passes other rows, or goes back up, bows out so as not to hide behind their boxes.
    bow = 0 if 0 < y - bottom < 3 * ROW_GAP else min(source.width, target.width) * 0.8
    curve = (
        f"M{start:.0f},{bottom:.0f} C{start + bow:.0f},{bottom + 20:.0f} {x + bow:.0f},{y - 24:.0f} {x:.0f},{y - 4:.0f}"
    )
    head = f'<path d="M{x:.0f},{y:.0f} l-3,-6 h6 z" fill="{colour}"/>'
    return f'<path d="{curve}" fill="none" stroke="{colour}" stroke-width="{1.6 if marked else 1}"/>{head}'


def _rectangle(frame: Frame, paint: str) -> str:
    left, top, width, height = map(round, frame)
    return f'<rect x="{left}" y="{top}" width="{width}" height="{height}" rx="6" {paint}/>'


def _box(box: Box, frame: Frame) -> str:
    fill, border, dashed, width = box.style
    paint = f'fill="{fill}" stroke="{border}" stroke-width="{width}"' + ' stroke-dasharray="4 3"' * dashed
    lines = (
        text(frame.middle, frame.top + LINE * (i + 1), line, *((9, FAINT) if i else (11, INK)))
        for i, line in enumerate(box.lines)
    )
    return _rectangle(frame, paint) + "".join(lines)


def text(x: float, y: float, content: str, size: int, colour: str) -> str:
    style = f'text-anchor="middle" font-family="{FONT}" font-size="{size}" fill="{colour}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(content)}</text>'
