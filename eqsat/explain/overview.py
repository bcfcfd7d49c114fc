"""The ranked changes of a result, as text and as HTML."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from eqsat.explain.changes import Change
from eqsat.explain.explanation import Chain, Explanation, Step
from eqsat.support.errors import printable

TIMES = ("latency", "measured")  # the cost models that count microseconds
PICTURES = 6  # each takes a moment to lay out


def amount(cost: float, model: str, sign: str = "") -> str:
    """A cost with its unit."""
    if model not in TIMES:
        return f"{cost:{sign}.6g}"
    scale, unit = (1e6, "s") if abs(cost) >= 999_500 else (1e3, "ms") if abs(cost) >= 999.5 else (1, "us")
    return f"{cost / scale:{sign}.3g} {unit}"


def heading(change: Change) -> str:
    """Where and what."""
    where = change.where + f" (x{change.count})" * (change.count > 1)
    return printable(f"{where}: {change.what}" if change.where else change.what)


def details(change: Change) -> str:
    shapes = f"{change.before or 'nothing'} -> {change.after or 'nothing'}" if change.before or change.after else ""
    parts = (shapes, change.line and f"at {change.line}", change.where and change.rule and f"by {change.rule}")
    return printable(", ".join(filter(None, parts)))


def html_list(changes: Sequence[Change], model: str, picture: Callable[[Change], str] | None) -> str:
    """Each of the first entries opens to show its picture, and the very first is open."""
    items = []
    for index, change in enumerate(changes):
        saving, text = amount(-change.saving, model, "+"), html.escape(heading(change))
        head = f"<b>{saving}</b> {text}<br><small>{html.escape(details(change))}</small>"
        if picture and change.value and index < PICTURES:
            head = f"<details{' open' * (not index)}><summary>{head}</summary>{picture(change)}</details>"
        items.append(f"<li>{head}</li>")
    return f"<ol>{''.join(items)}</ol>" if items else ""


@dataclass(frozen=True, repr=False)
class Overview:
    """The changes, the largest saving first. `chains` and `steps` are those of all values."""

    changes: Sequence[Change]
    _total: str
    _model: str
    _explain: Callable[[], Explanation]
    _picture: Callable[[Change], str]

    @cached_property
    def in_full(self) -> Explanation:
        return self._explain()

    @property
    def chains(self) -> tuple[Chain, ...]:
        return self.in_full.chains

    @property
    def steps(self) -> list[Step]:
        return self.in_full.steps

    def _lines(self) -> Iterator[str]:
        savings = [amount(-change.saving, self._model, "+") for change in self.changes]
        width = max(map(len, savings), default=0)
        for number, (change, saving) in enumerate(zip(self.changes, savings), 1):
            yield f"{number:2}. {saving:>{width}}  {heading(change)}"
            if more := details(change):
                yield f"{'':{width + 6}}{more}"

    def __repr__(self) -> str:
        return "\n".join([self._total, "", *self._lines()]).rstrip()

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._total)}</p>{html_list(self.changes, self._model, self._picture)}"
