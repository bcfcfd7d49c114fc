"""Running each changed part on the original's values, so that no rounding piles up and no tie falls otherwise."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eqsat.graph import TensorType, dims
from eqsat.graph.types import FLOATS
from eqsat.ops.format import Feeds
from eqsat.support.errors import printable
from eqsat.verify import bodies
from eqsat.verify.alone import trials
from eqsat.verify.compare import are_alike, difference, tolerances
from eqsat.verify.coverage import Coverage, Goal
from eqsat.verify.noise import Noise
from eqsat.verify.parts import Pair, Part, cut
from eqsat.verify.running import Exhausted, Refused, Values, values
from eqsat.verify.sizes import sizes_of
from eqsat.verify.verdict import Fault

BATCH_BYTES = 1 << 30  # of the original's values that are held at a time


@dataclass
class Inspection:
    """What the runs so far have shown. Each record is kept under the outermost part that it belongs to."""

    tolerance: float | None
    exact: bool
    worst: float = 0
    may_overflow: bool = False  # the inputs are unusually large, and rules promise nothing once a value overflows
    _goals: dict[tuple[str, str], Goal] = field(default_factory=dict)
    _met: set[tuple[str, str]] = field(default_factory=set)

    def unseen(self) -> dict[tuple[str, str], Goal]:
        return {key: goal for key, goal in self._goals.items() if key not in self._met and goal.is_needed()}

    def run(self, pair: Pair, parts: Sequence[Part], inputs: Sequence[Feeds], owner: str | None = None) -> None:
        """Raises Fault. `owner` is the outermost part, if these are the parts of a body inside it."""
        coverage, inner = Coverage(pair), bodies.changed(pair, parts)
        for batch in _batches(pair, parts, inputs):
            goals = {part: coverage.goals(part) for part in batch}
            names = [name for part in batch for name in (part.name, *part.reads)]
            names += (name for part in batch for goal in goals[part] for name in goal.reads)
            names += (name for part in batch for body in inner[part] for name in body.reads)
            known = values(pair.before, names, inputs)
            runs = [(feeds, found) for feeds, found in zip(inputs, known) if found is not None]
            steady = [part for part in batch if not _draws(pair, part)]
            shown = self._compare(pair, steady, runs)
            for part in batch:
                usable = [runs[index][1] for index in shown.get(part, ())]
                lack = "is too sensitive to rounding to be compared" if part in steady else "holds random draws"
                lack = f"'{printable(part.name)}' {lack if runs else 'could not be computed'}"
                self._note(owner or part.name, Goal(lack, (), bool), bool(usable), part.name)
                for goal in goals[part]:
                    self._note(owner or part.name, goal, any(map(goal.is_met, usable)))
                for body in inner[part]:
                    self._body(body, runs, owner or part.name)

    def run_alone(self, pair: Pair, feeds: Feeds) -> None:
        """Gives each part with an unseen side of a clamp inputs of its own.

        They may break a relation between its sources on which a rule has rested. So a difference is no Fault, and only
        leaves the part unseen.
        """
        coverage, unseen = Coverage(pair), self.unseen()
        owners = {owner for owner, _ in unseen}
        parts = (part for part in pair.parts if part.name in owners and not _draws(pair, part))
        lacking = {p: goals for p in parts if (goals := [g for g in coverage.sides(p) if (p.name, g.lack) in unseen])}
        sources = [name for part in lacking for name in pair.sources(part)]
        if not sources or (usual := values(pair.before, sources, [feeds])[0]) is None:
            return
        for part, goals in lacking.items():
            tolerance = self._tolerance(pair, part, is_cut=True)
            for known, result, is_possible in trials(pair, part, [n for g in goals for n in g.reads], feeds, usual):
                if difference(known[part.name], _twin(pair, part, known, result), self.exact) <= tolerance:
                    self._met.update((part.name, goal.lack) for goal in goals if goal.is_met(known))
                elif is_possible:
                    break

    def _note(self, owner: str, goal: Goal, is_met: bool, key: str | None = None) -> None:
        self._goals[owner, key or goal.lack] = goal
        if is_met:
            self._met.add((owner, key or goal.lack))

    def _body(self, body: bodies.Changed, runs: Sequence[tuple[Feeds, Values]], owner: str) -> None:
        """A body is run as a graph of its own, whether or not these inputs would lead into it."""
        ran = False
        if hoisted := body.hoisted([found for _, found in runs]):
            pair, inputs = hoisted
            try:
                self.run(pair, pair.parts, inputs, owner)
                ran = True
            except Fault as fault:
                fault.feeds = next(feeds for (feeds, _), own in zip(runs, inputs) if own is fault.feeds)
                raise
            except Refused:
                pass
        self._note(owner, Goal(f"{body} could not be run on its own", (), bool), ran)

    def _compare(
        self, pair: Pair, parts: Sequence[Part], runs: Sequence[tuple[Feeds, Values]]
    ) -> dict[Part, list[int]]:
        """For each part, the runs in which it could be compared."""
        types = _types(pair, {name for part in parts if part.new for name in part.reads}, runs)
        results, is_cut = _results(pair, parts, types, runs)
        shown, doubts = defaultdict[Part, list[int]](list), list[tuple[Part, int, Any, float]]()
        for part in parts:
            tolerance = self._tolerance(pair, part, is_cut)
            for index, ((_, known), result) in enumerate(zip(runs, results)):
                got = _twin(pair, part, known, result)
                if (error := difference(known[part.name], got, self.exact)) <= tolerance:
                    self.worst = max(self.worst, error)
                    shown[part].append(index)
                elif not (self.may_overflow and error == math.inf and _overflows(known[part.name], got)):
                    doubts.append((part, index, got, tolerance))
        noise = self._noise(pair, [part for part, *_ in doubts] if is_cut else parts, runs, is_cut) if doubts else None
        for part, index, got, tolerance in doubts:
            feeds, known = runs[index]
            error = difference(known[part.name], got, self.exact)
            if not (noise and (excuse := noise.excuse(part.name, index, known[part.name], got, tolerance))):
                raise Fault(f"the first value that differs is '{printable(part.name)}',", error, tolerance, feeds)
            if excuse.kind != "chaos":
                self.worst = max(self.worst, error if excuse.kind == "noise" else tolerance)
                shown[part].append(index)
        return shown

    def _tolerance(self, pair: Pair, part: Part, is_cut: bool) -> float:
        if self.tolerance is not None:
            return self.tolerance
        facts, nodes = pair.analysis.facts, part.old if is_cut else pair.before.nodes
        # A runtime may hand a float16 value on to the next node unrounded, and to us rounded.
        dtypes = {facts[name].dtype for name in (part.name, *part.reads) if name not in pair.before.inputs}
        computing = (node for node in nodes if any(name and facts[name].value is None for name in node.outputs))
        found = tolerances(dtypes.union(*(bodies.computed_types(node, pair.analysis) for node in computing)))
        return found.part if is_cut else found.output

    def _noise(self, pair: Pair, parts: Sequence[Part], runs: Sequence[tuple[Feeds, Values]], is_cut: bool) -> Noise:
        """Of the original's side of these parts, from the same values."""
        ends = {name for part in parts for name in part.reads if is_cut and pair.is_cut(name) and part.new}
        if is_cut:  # or the nodes that compute a shape would bring in all the layers before them
            ends.update(pair.outside(parts, runs[0][1]))
        names = [part.name for part in parts]
        graph, given = cut(pair.before, names, _types(pair, ends, runs))
        return Noise(graph, names, [_with(feeds, given, known) for feeds, known in runs], self.exact)


def _results(
    pair: Pair, parts: Sequence[Part], types: Mapping[str, TensorType], runs: Sequence[tuple[Feeds, Values]]
) -> tuple[list[Values], bool]:
    """The twins that the result computes, and whether it did so from the original's values.

    A runtime that takes no further inputs computes them from the graph's own, and rounding piles up.
    """
    computed = [part for part in parts if part.new]
    twins = [part.twin for part in computed]
    for cuts in (types, {}):
        graph, given = pair.in_result(computed, cuts)
        try:
            results = values(graph, twins, [_with(feeds, given, known) for feeds, known in runs])
        except Exhausted:
            raise
        except Refused:
            continue
        if None not in results:
            return [result for result in results if result is not None], cuts is types
    raise Refused("the runtime does not run them on their own")


def _twin(pair: Pair, part: Part, known: Values, result: Values) -> Any:
    if part.new:
        return result[part.twin]
    return known[part.reads[0]] if part.reads else pair.after.constants[part.twin].array()


def _overflows(wanted: Any, got: Any) -> bool:
    return are_alike(wanted, got) and wanted.dtype in FLOATS and bool(np.isinf(wanted).any() or np.isinf(got).any())


def _with(feeds: Feeds, given: Mapping[str, str], known: Values) -> Feeds:
    return {**feeds, **{new: np.asarray(known[name]) for new, name in given.items()}}


def _types(pair: Pair, names: Collection[str], runs: Sequence[tuple[Feeds, Values]]) -> dict[str, TensorType]:
    facts = pair.analysis.facts
    return {name: bodies.observed(facts[name].type, [known[name] for _, known in runs]) for name in sorted(names)}


def _draws(pair: Pair, part: Part) -> bool:
    nested = (node for top in part.new for body in top.bodies.values() for g in body.walk() for node in g.nodes)
    return any(map(pair.after.format.is_random, (*part.new, *nested)))


def _batches(pair: Pair, parts: Sequence[Part], inputs: Sequence[Feeds]) -> Iterator[list[Part]]:
    all_sizes = [sizes_of(pair.before, feeds) for feeds in inputs]

    def nbytes(name: str) -> int:
        dtype, shape = pair.analysis.facts[name].type
        return dtype.itemsize * sum(math.prod(dims.evaluate(d, sizes, 1) for d in shape or ()) for sizes in all_sizes)

    batch, held = list[Part](), 0
    for part in parts:
        batch.append(part)
        held += sum(map(nbytes, (part.name, part.name, *part.reads)))
        if held > BATCH_BYTES:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch
