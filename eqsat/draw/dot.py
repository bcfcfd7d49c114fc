"""Layout by Graphviz."""

import html
import re
import shutil
import subprocess

from eqsat.draw.diagram import FAINT, FONT, GROUP, INK, MARKED, Box, Diagram, Group

PATIENCE = 60  # seconds


def source(diagram: Diagram) -> str:
    gap = 0.55 if any(group.label for group in diagram.groups) else 0.3  # frames take part of it
    lines = [
        "digraph {",
        f'graph [compound=true, ranksep={gap}, nodesep=0.2, fontname="{FONT}", fontsize=10, fontcolor="{FAINT}"]',
        f'node [shape=box, height=0.3, margin="0.1,0.05", fontname="{FONT}", fontsize=11, fontcolor="{INK}"]',
        f'edge [color="{GROUP}", arrowsize=0.6]',
    ]
    for number, group in enumerate(diagram.groups):
        boxes = [_box(f"n{number}_{index}", box) for index, box in enumerate(group.boxes)]
        frame = f'subgraph cluster{number} {{ label=<{_text(group.label)}>; style="rounded,dashed"; color="{GROUP}"'
        lines += [_stack(f"n{number}_0", group)] if group.stacked else [frame, *boxes, "}"] if group.label else boxes
    for start, end, box, marked in diagram.arrows():
        options = [f'color="{MARKED.border}", penwidth=1.6'] if marked else []
        if diagram.groups[start].label and not diagram.groups[start].stacked:
            options.append(f"ltail=cluster{start}")
        lines.append(f"n{start}_0 -> n{end}_{box} [{', '.join(options)}]")
    return "\n".join([*lines, "}"])


def _box(name: str, box: Box) -> str:
    fill, border, dashed, width = box.style
    style = "rounded,filled" + ",dashed" * dashed
    return f'{name} [label=<{_label(box)}>, style="{style}", fillcolor="{fill}", color="{border}", penwidth={width}]'


def _stack(name: str, group: Group) -> str:
    rows = [f"<tr><td border='0'>{_faint(group.label)}</td></tr>"]
    for box in group.boxes:
        fill, border, _, width = box.style
        cell = f"<td bgcolor='{fill}' color='{border}' border='{width:.0f}' cellpadding='3'>"
        rows.append(f"<tr>{cell}{_label(box)}</td></tr>")
    return f'{name} [label=<<table border="0">{"".join(rows)}</table>>, style="rounded,dashed", color="{GROUP}"]'


def _label(box: Box) -> str:
    return "<br/>".join([_text(box.lines[0]), *map(_faint, box.lines[1:])])


def _faint(text: str) -> str:
    return f'<font point-size="9" color="{FAINT}">{_text(text)}</font>'


def _text(text: str) -> str:
    """Graphviz expands `\\N` and its like even in an HTML label."""
    return html.escape(text).replace("\\", "\\\\") or " "


def rendered(diagram: Diagram) -> tuple[float, float, str] | None:
    """The width, the height and the SVG elements. None if Graphviz is absent, or fails."""
    if (program := shutil.which("dot")) is None:
        return None
    try:
        done = subprocess.run([program, "-Tsvg"], input=source(diagram).encode(), capture_output=True, timeout=PATIENCE)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r'<svg width="(\d+)pt" height="(\d+)pt".*?>(.*)</svg>', done.stdout.decode(), re.DOTALL)
    if done.returncode or not found:
        return None
    return float(found[1]), float(found[2]), re.sub(r"(<!--.*?-->|<title>.*?</title>)\n", "", found[3])
