"""Progress and tables."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eqsat.support.errors import printable

if TYPE_CHECKING:
    from eqsat.api.report import Report

LOG_SECONDS = 10  # between two lines of progress in a log; a shorter run writes none


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Says what is going on: in a terminal on one line, and elsewhere on a new line now and then."""
    if not sys.stderr.isatty():
        with _logged() as say:
            yield say
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda text: status.update(Text(text))


@contextmanager
def _logged() -> Iterator[Callable[[str], None]]:
    """A thread writes the lines, so that they also come during a long step."""
    latest, started, done = deque(["starting"], maxlen=1), time.monotonic(), threading.Event()

    def log() -> None:
        while not done.wait(LOG_SECONDS):
            click.echo(f"{time.monotonic() - started:.0f} s: {printable(latest[0])}", err=True)

    (thread := threading.Thread(target=log, daemon=True)).start()
    try:
        yield latest.append
    finally:
        done.set()
        thread.join()


def written(path: Path, before: int, after: int) -> tuple[str, str]:
    """The summary's line on the output, from the bytes of the input and its own."""
    from rich.filesize import decimal

    sizes = f"{decimal(before)} -> {decimal(after)}" if before else decimal(after)
    return "wrote", printable(f"{path} ({sizes})")


def print_report(report: Report, *more: tuple[str, str]) -> None:
    """`more` are further lines of the summary."""
    if not sys.stdout.isatty():
        text = "\n".join([str(report), *(f"{heading:<6}  {text}" for heading, text in more)])
        click.echo(text.encode(sys.stdout.encoding or "utf-8", "backslashreplace"))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def grid(lines: Iterable[tuple[str, str]]) -> Table:
        table = Table.grid(Column(style="bold", min_width=6), Column(overflow="fold"), padding=(0, 2))
        for heading, text in lines:
            table.add_row(heading, Text(text, ("green" if report.verified else "yellow") * (heading == "check")))
        return table

    counts = (Column(head, justify="right") for head in ("before", "after"))
    table = Table("operator", *counts, box=box.SIMPLE, show_edge=False, pad_edge=False)
    for op, before, after in report.rows():
        table.add_row(Text(op), str(before), Text(str(after), "green" * (after < before)))
    first, *blocks = grid(report.summary()), grid(report.leading()), table, grid([*report.footer(), *more])
    Console().print(first, *(item for block in blocks if block.row_count for item in ("", block)))
