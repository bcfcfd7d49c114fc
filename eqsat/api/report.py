"""What an optimization did."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from eqsat.api.findings import leading_rules, opaque_shares
from eqsat.support.errors import EqsatError, brief, printable
from eqsat.support.files import PathLike, failure, open_input, replacing
from eqsat.support.table import html_table
from eqsat.verify import Verification

VERSION = 1
UNITS = {"latency": ", estimated microseconds", "measured": ", microseconds"}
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
    gains: dict[str, float] = field(default_factory=dict)  # by how much each rule's steps lowered the cost
    # Of products and convolutions, at the typical sizes. None in a report from before they were counted.
    multiply_adds_before: int | None = None
    multiply_adds_after: int | None = None
    opaque: dict[str, float] = field(default_factory=dict)  # operators with no meaning, and their share of `cost_after`
    sizes: dict[str, int] = field(default_factory=dict)  # the typical ones
    # After tuning: for "input", "untuned" and "result", the milliseconds, and their ratio to the input's.
    timings: dict[str, dict[str, Any]] = field(default_factory=dict)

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
        """Each operator's count before and after, the largest changes first, and the total last."""
        before, after = self.operators_before, self.operators_after
        rows = [(printable(op), before.get(op, 0), after.get(op, 0)) for op in sorted({*before, *after})]
        return [*sorted(rows, key=lambda row: row[2] - row[1]), ("all nodes", self.nodes_before, self.nodes_after)]

    def summary(self) -> list[tuple[str, str]]:
        """The lines under the table, each with its heading."""
        search = f"{self.stop} after {self.rounds} rounds, {self.enodes} e-nodes, {self.seconds:.1f} s"
        lines = [
            *(self._times() if self.timings else []),
            ("cost", self._cost()),
            *([("work", self._work())] if self.multiply_adds_before else []),
            ("rules", leading_rules(self.rules, self.gains)),
            *([("opaque", opaque_shares(self.opaque))] if self.opaque else []),
            ("search", search),
            ("check", str(self.verification)),
        ]
        return [(heading, printable(text)) for heading, text in (*lines, *(("note", text) for text in self.remarks))]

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

    def _cost(self) -> str:
        before, after = ("none" if cost is None else f"{cost:.6g}" for cost in (self.cost_before, self.cost_after))
        text = f"{before} -> {after} ({self.cost_model}{UNITS.get(self.cost_model, '')})"
        if self.cost_after and self.cost_before and self.cost_after >= self.cost_before:
            return f"{text}, nothing gained"
        # After any other stop the last e-graph holds little beside the result, so its optimum says nothing.
        if self.cost_after is None or self.lower_bound is None or self.stop != "saturated":
            return text
        if (gap := self.cost_after - self.lower_bound) <= 1e-7 * self.cost_after:
            return f"{text}, optimal in this e-graph"
        return f"{text}, at most {100 * gap / self.cost_after:.2g}% above the optimum of this e-graph"

    def __repr__(self) -> str:
        rows: Sequence[tuple[str, Any, Any]] = [("operator", "before", "after"), *self.rows()]
        width = max(len(row[0]) for row in rows)
        table = [f"{op:<{width}}  {before:>7}  {after:>7}" for op, before, after in rows]
        return "\n".join([*table, "", *(f"{heading:<6}  {text}" for heading, text in self.summary())])

    def _repr_html_(self) -> str:
        table = [("operator", "before", "after"), *([*map(str, row)] for row in self.rows())]
        return html_table(table, (False, True, True)) + html_table(self.summary(), (False, False), heading=False)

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
