"""`tune=True`: several results are timed against the input on this machine, and the fastest is kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from eqsat.api.result import Result
from eqsat.api.timing import latencies, seeded_feeds
from eqsat.api.trials import Stopwatch
from eqsat.cost.profile import Profile, this_machine
from eqsat.formats.onnx import runtime
from eqsat.graph import Graph
from eqsat.ops.format import Feeds
from eqsat.search.schedule import Plan
from eqsat.select.storage import GROWTH, SPARE_BYTES
from eqsat.support.errors import EqsatError
from eqsat.support.files import PathLike, check_writable
from eqsat.support.table import Row
from eqsat.targets.target import Trials

# Of its own time alone, below which a layer's trial is taken. Among its neighbours a small gain may vanish.
SHARES = (0.95, 0.75)
LEAST_GAIN = 0.02
NODE_BYTES = 24  # beside its names


@dataclass(frozen=True)
class Tuning:
    threads: int
    provider: str | None
    profile: PathLike | None
    feeds: Feeds | None
    exact: bool
    say: Callable[[str], None]

    def best(self, search: Callable[[Plan], Result], plan: Plan, original: Graph) -> Result:
        pinned = replace(plan, sizes=plan.sizes.pinned())
        if original.format.name == plan.format.name == "PyTorch":
            return self._in_pytorch(
                _distinct({"untuned": search(plan), "tuned": search(pinned)}), search, plan, original
            )
        if plan.format.name != "ONNX" or not runtime.has_onnxruntime():
            raise EqsatError("tuning times an ONNX result in onnxruntime, which must be installed, or a PyTorch model")
        provider, profile = runtime.provider_named(self.provider or "cpu"), self._profile()
        trials = Trials() if self.exact else plan.format.target.trials
        stopwatch = Stopwatch(trials, pinned.sizes, self.threads, provider, profile, self.say)
        results = {"untuned": search(plan)}
        for share in SHARES:
            tuned = search(replace(pinned, rules=[*plan.rules, *stopwatch.rules(share)]))
            if not _has_used(trials, tuned):
                results["tuned"] = tuned
                break
            if _bytes_of(tuned.graph) <= _bytes_of(original) * max(plan.limits.growth or 0, GROWTH) + SPARE_BYTES:
                results[f"tuned {share}"] = tuned
        if self.profile is not None:
            profile.save(self.profile)
        results = _distinct(results)
        given = original if original.format.name == "ONNX" else search(replace(plan, rules=[])).graph
        graphs = {"input": given, **{name: each.graph for name, each in results.items()}}
        self.say("timing the whole models")
        feeds = self.feeds or seeded_feeds(given, pinned.sizes.named)
        if "input" not in (rows := latencies(graphs, feeds, self.threads, provider)):
            raise EqsatError("the input does not run at its typical sizes, so it cannot be timed; give feeds")
        winner = _fastest(rows)
        for name in dict.fromkeys(("input", winner)):
            seconds, megabytes = runtime.footprint(graphs[name], feeds, self.threads, provider)
            rows[name] |= {"load_seconds": round(seconds, 2), "megabytes": megabytes and round(megabytes)}
        result = results[winner] if winner in results else search(replace(plan, rules=[]))
        notes = [trials.warning] if _has_used(trials, result) else []
        inputs = "on the feeds" if self.feeds else "at the typical sizes"
        return self._reported(result, rows, winner, f"ONNX Runtime's {provider}", inputs, notes)

    def _in_pytorch(
        self, results: Mapping[str, Result], search: Callable[[Plan], Result], plan: Plan, original: Graph
    ) -> Result:
        from eqsat.api import in_torch

        if self.provider is not None or self.profile is not None:
            raise EqsatError("provider and profile are for ONNX Runtime; PyTorch runs on the example's device")
        forms = {name: in_torch.callable_of(each.model) for name, each in results.items()}
        rows = in_torch.latencies(original, {"input": in_torch.own_copy(original), **forms}, self.threads)
        result = results[winner] if (winner := _fastest(rows)) in results else search(replace(plan, rules=[]))
        return self._reported(result, rows, winner, "PyTorch", "on the example", [])

    def _profile(self) -> Profile:
        if self.profile is None:
            return Profile()
        check_writable(Path(self.profile))
        profile = Profile.load(self.profile) if Path(self.profile).exists() else Profile()
        if profile.machine != this_machine():
            raise EqsatError(
                f"the profile is that of {profile.machine}, and tuning measures this machine; name a new one"
            )
        return profile

    def _reported(
        self, result: Result, rows: Mapping[str, Row], winner: str, where: str, inputs: str, notes: list[str]
    ) -> Result:
        timings = {"input": rows["input"], "untuned": rows.get("untuned"), "result": rows[winner]}
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        suited = f"the result is tuned for {where} on {this_machine()}, as timed with {threads} {inputs}"
        remarks = [*result.report.remarks, suited, *notes]
        report = replace(result.report, timings={name: row for name, row in timings.items() if row}, remarks=remarks)
        return replace(result, report=report)


def _has_used(trials: Trials, result: Result) -> bool:
    return any(trial.name in result.report.rules for trial in trials.rules)


def _bytes_of(graph: Graph) -> int:
    """Roughly those of its file. A trial is written as many nodes, which extraction does not count as growth."""
    names = sum(len(name) + 2 for node in graph.nodes for name in (node.op, node.name, *node.inputs, *node.outputs))
    return names + NODE_BYTES * len(graph.nodes) + sum(value.nbytes for value in graph.constants.values())


def _distinct(results: Mapping[str, Result]) -> dict[str, Result]:
    first: dict[str, str] = {}
    for name, result in results.items():
        first.setdefault(repr((result.report.rules, result.report.operators_after)), name)
    return {name: results[name] for name in first.values()}


def _fastest(rows: Mapping[str, Row]) -> str:
    """The untuned result, unless another is faster by more than the noise."""
    usual = "untuned" if "untuned" in rows else "input"
    best = min(rows, key=lambda name: rows[name]["latency"])
    noise = max(LEAST_GAIN, rows[best]["spread"] / 2, rows[usual]["spread"] / 2)
    return best if rows[best]["latency"] < rows[usual]["latency"] - noise else usual
