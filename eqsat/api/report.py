"""What an optimization did."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from eqsat.api.findings import leading_rules, opaque_shares
from eqsat.explain.changes import Change
from eqsat.explain.overview import TIMES, amount, heading, html_list
from eqsat.support.errors import EqsatError, brief, printable
from eqsat.support.files import PathLike, failure, open_input, replacing
from eqsat.support.table import html_table
from eqsat.verify import Verification

VERSION = 1
LEADING = 3  # changes that a summary names
Row = tuple[str, int, int]


@dataclass(frozen=True, repr=False)
class Report:
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    cost_model: str
    cost_before: float | None  # None where the formats differ, or the cost model forbids a node
    cost_after: float | None
    lower_bound: float | None  # of the cost of any graph in the last e-graph
    rules: dict[str, int]  # how many of each rule's steps the result rests on
    tags: dict[str, list[str]]  # of those among them that can change a floating-point result
    stop: str
    rounds: int
    enodes: int
    seconds: float
    verification: Verification
    remarks: list[str]
    gains: dict[str, float] = field(default_factory=dict)  # the savings of the changes, by the rule that gained most
    # Of products and convolutions, at the typical sizes. None in a report from before they were counted.
    multiply_adds_before: int | None = None
    multiply_adds_after: int | None = None
    opaque: dict[str, float] = field(default_factory=dict)  # operators with no meaning, and their share of `cost_after`
    sizes: dict[str, int] = field(default_factory=dict)  # the typical ones
    # After tuning: for "input", "untuned" and "result", the milliseconds, and their ratio to the input's.
    timings: dict[str, dict[str, Any]] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)  # their savings add up to `cost_before - cost_after`
    bytes_before: int | None = None  # of the constants
    bytes_after: int | None = None

    @property
    def nodes_before(self) -> int:
        return sum(self.operators_before.values())

    @property
    def nodes_after(self) -> int:
        return sum(self.operators_after.values())

    @property
    def verified(self) -> bool:
        return self.verification.status == "verified"

    def rows(self) -> list[Row]:
        """The count before and after of each operator for which it differs, the largest drop first."""
        before, after = self.operators_before, self.operators_after
        rows = [(printable(op), before.get(op, 0), after.get(op, 0)) for op in sorted({*before, *after})]
        return sorted((row for row in rows if row[1] != row[2]), key=lambda row: row[2] - row[1])

    def summary(self) -> list[tuple[str, str]]:
        """The first lines, each with its heading: time, work, size and the verdict."""
        is_time = self.cost_model in TIMES and not self.timings
        lines = [
            *(self._times() if self.timings else []),
            ("time" if is_time else "cost", self.outcome()),
            *([("work", self._work())] if self.multiply_adds_before else []),
            ("size", self._size()),
            ("check", str(self.verification)),
        ]
        return [(heading, printable(text)) for heading, text in lines]

    def leading(self) -> list[tuple[str, str]]:
        """The largest changes, each with its saving."""
        gains = [change for change in self.changes[:LEADING] if change.saving > 0 and change.value]
        return [(amount(-change.saving, self.cost_model, "+"), heading(change)) for change in gains]

    def footer(self) -> list[tuple[str, str]]:
        search = f"{self.stop} after {self.rounds} rounds, {self.enodes} e-nodes, {self.seconds:.1f} s"
        lines = [
            ("rules", leading_rules(self.rules, self.gains)),
            *([("opaque", opaque_shares(self.opaque))] if self.opaque else []),
            ("search", search + self._gap()),
            *(("note", text) for text in self.remarks),
        ]
        return [(heading, printable(text)) for heading, text in lines]

    def outcome(self) -> str:
        """The cost before and after."""
        model, before, after = self.cost_model, self.cost_before, self.cost_after
        text = " -> ".join("unknown" if cost is None else amount(cost, model) for cost in (before, after))
        if before and after is not None:
            text += ", nothing gained" if after >= before else f", {after / before:.2f} of the input's"
        return f"{text} ({'estimated' if model == 'latency' else model})"

    def value_of(self, change: int | str) -> str:
        """A value of the input, for a change's number from 1 up. A value's name stands for itself."""
        if isinstance(change, str):
            return change
        if not isinstance(change, int) or not 0 < change <= len(self.changes):
            raise EqsatError(f"there is no change {change!r:.60}; give a number up to {len(self.changes)}, or a value")
        if not (found := self.changes[change - 1]).value:
            raise EqsatError(f"change {change} has no one place: {found.what}")
        return found.value

    def _size(self) -> str:
        nodes = f"{self.nodes_before} -> {self.nodes_after} nodes"
        if not self.bytes_before and not self.bytes_after:
            return nodes
        return f"{nodes}, {self.bytes_before:,} -> {self.bytes_after:,} bytes of constants"

    def _work(self) -> str:
        sizes = ",".join(f"{name}={size}" for name, size in self.sizes.items())
        return f"{self.multiply_adds_before:,} -> {self.multiply_adds_after:,} multiply-adds" + f" at {sizes}" * bool(
            sizes
        )

    def _times(self) -> Iterator[tuple[str, str]]:
        before, after = self.timings["input"], self.timings["result"]
        is_gain = after["latency"] < 1 - max(after["spread"], 0.02)
        ratio = f"{after['latency']:.2f} of the input's, with a spread of {after['spread']:.2f}"
        verdict = ratio if is_gain else "no gain beyond the noise"
        untuned = f"; untuned {self.timings['untuned']['latency_ms']:.4g} ms" if "untuned" in self.timings else ""
        yield "time", f"{before['latency_ms']:.4g} -> {after['latency_ms']:.4g} ms, {verdict}{untuned}"
        if "load_seconds" in after:
            memory = f", and at most {before['megabytes']} -> {after['megabytes']} MB" if after["megabytes"] else ""
            yield "load", f"{before['load_seconds']} -> {after['load_seconds']} s{memory}"

    def _gap(self) -> str:
        # After any other stop the last e-graph holds little beside the result, so its optimum says nothing.
        if self.cost_after is None or self.lower_bound is None or self.stop != "saturated":
            return ""
        if (gap := self.cost_after - self.lower_bound) <= 1e-7 * self.cost_after:
            return "; optimal in this e-graph"
        return f"; at most {100 * gap / self.cost_after:.2g}% above the optimum of this e-graph"

    def _table(self) -> list[Sequence[str]]:
        rows = [[*map(str, row)] for row in self.rows()]
        return [("operator", "before", "after"), *rows] if rows else []

    def __repr__(self) -> str:
        table, leading = self._table(), self.leading()
        ops, savings = (max((len(row[0]) for row in rows), default=0) for rows in (table, leading))
        first, last = ([f"{head:<6}  {text}" for head, text in lines] for lines in (self.summary(), self.footer()))
        changes = [f"{saving:>{max(savings, 6)}}  {text}" for saving, text in leading]
        counts = [f"{op:<{ops}}  {before:>7}  {after:>7}" for op, before, after in table]
        return "\n\n".join("\n".join(block) for block in (first, changes, counts, last) if block)

    def html(self, picture: Callable[[Change], str] | None = None) -> str:
        first, last = (html_table(lines, (False, False), heading=False) for lines in (self.summary(), self.footer()))
        table = html_table(self._table(), (False, True, True)) if self.rows() else ""
        return first + html_list(self.changes, self.cost_model, picture) + table + last

    def _repr_html_(self) -> str:
        return self.html()

    def to_dict(self) -> dict[str, Any]:
        data = {"version": VERSION, "nodes_before": self.nodes_before, "nodes_after": self.nodes_after, **asdict(self)}
        del data["verification"]["feeds"]
        return data

    def save(self, path: PathLike) -> None:
        with replacing(Path(path)) as file:
            file.write(json.dumps(self.to_dict(), indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: PathLike) -> Report:
        with open_input(Path(path)) as file:
            try:
                data = json.load(file)
                if data["version"] > VERSION:
                    raise failure(
                        path, f"is a report of version {data['version']}, and this eqsat reads up to {VERSION}"
                    )
                data["verification"] = Verification(**data["verification"])
                data["changes"] = [Change(**change) for change in data.get("changes", ())]
                return cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                raise failure(path, f"is not a report: {brief(error)}") from error


class VerificationError(EqsatError):
    """The result does not compute what the input does. Nothing has been written."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return VerificationError, (str(self), self.report)
