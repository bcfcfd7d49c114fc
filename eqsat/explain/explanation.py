"""An explanation as data, as text and as HTML."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from eqsat.errors import printable
from eqsat.ops import Input, Term
from eqsat.ops.notation import written
from eqsat.ops.op import Ref
from eqsat.table import html_table

LEVEL = 1e-6
MAX_NAME, MAX_LINE, MAX_PARTS = 16, 120, 80  # characters, characters, subterms
LEGEND = "! did not lower the expression's cost. Passes that must gain at every step stop there."


@dataclass(frozen=True)
class Step:
    """`rule` turns the part `old` of the expression `before` into `new`. Leaves are named as in the input graph."""

    rule: str
    backwards: bool  # the rule is read from right to left
    before: Term
    after: Term
    old: Term
    new: Term
    change: float | None  # of the expression's cost; None while it holds a part that cannot be written

    @property
    def stalls(self) -> bool:
        """Whether it fails to lower the cost."""
        return self.change is not None and self.change > -LEVEL


@dataclass(frozen=True)
class Chain:
    value: str
    steps: tuple[Step, ...]
    complete: bool = True  # otherwise these are the first of very many


@dataclass(frozen=True, repr=False)
class Explanation:
    chains: tuple[Chain, ...]
    note: str = ""

    @property
    def steps(self) -> list[Step]:
        return [step for chain in self.chains for step in chain.steps]

    def _remarks(self) -> list[str]:
        return [LEGEND] if any(step.stalls for step in self.steps) else []

    def __repr__(self) -> str:
        blocks = [self.note] if self.note else []
        for chain in self.chains:
            rows = list(_rows(chain))
            rules, costs = (max(len(row[column]) for row in rows) for column in (1, 2))
            lines = (f"{mark:1} {rule:{rules}}  {cost:>{costs}}  {term}" for mark, rule, cost, term in rows)
            blocks.append("\n".join([f"{printable(chain.value)}:", *lines]))
        return "\n\n".join(blocks + self._remarks())

    def _repr_html_(self) -> str:
        tables = (
            html_table([("", "rule", "cost", printable(chain.value)), *_rows(chain)], (False, False, True, False))
            for chain in self.chains
        )
        note, remarks = (
            f"<p>{html.escape(text)}</p>" if text else "" for text in (self.note, "".join(self._remarks()))
        )
        return note + "".join(tables) + remarks


def _rows(chain: Chain) -> Iterator[tuple[str, str, str, str]]:
    letters: dict[str, str] = {}

    def text(term: Term) -> str:
        parts = itertools.count()

        def name(part: Term) -> str | None:
            if next(parts) > MAX_PARTS:
                return "..."
            if part.op in (Ref, Input) and len(part.attrs[0]) > MAX_NAME:
                return letters.setdefault(part.attrs[0], f"%{len(letters) + 1}")
            return None

        return written(term, name)

    yield "", "", "", f"  {text(chain.steps[0].before)}"
    for step in chain.steps:
        whole = text(step.after)
        is_short = len(whole) <= MAX_LINE or step is chain.steps[-1] or step.new is step.after
        change = "" if step.change is None else "0" if abs(step.change) <= LEVEL else f"{step.change:+.3g}"
        term = f"= {whole}" if is_short else f"  in it, {text(step.old)}  ->  {text(step.new)}"
        yield "!" * step.stalls, step.rule + " (reversed)" * step.backwards, change, term
    if not chain.complete:
        yield "", "", "", "  and further steps"
    for name, letter in letters.items():
        yield "", "", "", f"  where {letter} is {printable(name)}"
