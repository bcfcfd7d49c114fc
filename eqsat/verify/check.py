"""The check itself: each changed part on the original's values, and then the outputs of the whole."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from eqsat.graph import Graph
from eqsat.ops.analysis import analyse
from eqsat.ops.format import Feeds
from eqsat.verify import fused
from eqsat.verify.bodies import flattened
from eqsat.verify.feeds import Seeded
from eqsat.verify.inspection import Inspection
from eqsat.verify.outputs import Agreement, blind_outputs, compare_outputs, output_tolerances
from eqsat.verify.parts import Pair, Twins
from eqsat.verify.reference import Reference, Unverifiable, reference
from eqsat.verify.running import Exhausted, Refused, load
from eqsat.verify.sizes import sizes_of
from eqsat.verify.verdict import Fault
from eqsat.verify.verdict import Verification as Verification

MAX_LACKS = 3  # that a message names


def verify(
    before: Graph,
    after: Graph,
    feeds: Feeds | None = None,
    tolerance: float | None = None,
    exact: bool = False,
    *,
    twins: Twins | None = None,
    source: Any = None,
    sizes: Mapping[str, int] | None = None,
) -> Verification:
    """Runs one graph at a time, so that only one is in memory.

    Without `twins` nothing is known of how the graphs are related, and only their outputs are compared.
    `source` is the ONNX file or message that `before` was read from. `sizes` are for the seeded inputs.
    """
    graph = (before if twins is None else flattened(before, after, twins)).pruned()
    analysis = analyse(graph)
    given = Seeded(graph, analysis, sizes) if feeds is None else feeds
    try:
        original = reference(graph, analysis, given, source)
    except Unverifiable as error:
        return Verification("not verified", str(error))
    pair = Pair(graph, after, twins, analysis) if twins is not None and original.is_repeatable else None
    inspection, runtime, runs = Inspection(tolerance, exact), original.runtime, len(original.inputs)
    limits = output_tolerances(graph, analysis) if tolerance is None else [tolerance] * len(graph.outputs)
    try:
        lacks = _inspect(inspection, pair, original, given) if pair else []
        runtime, results = _results(after, original.inputs)
        if not original.is_repeatable:
            way = "; feeds that silence its noise would help" if feeds is None else ""
            return Verification("not verified", f"the original gives another answer each time it runs{way}", runtime)
        rounded = pair if inspection.worst and not lacks else None
        agreement = compare_outputs(graph, original, results, limits, exact, rounded)
        is_fusable = pair and pair.parts and runtime == fused.RUNTIME
        if is_fusable and (failure := fused.miscompiled(graph, after, original, results, limits, source)):
            return failure
    except Fault as fault:
        finite = fault.error if fault.error < math.inf else None
        return Verification("failed", str(fault), runtime, runs, finite, fault.tolerance, fault.feeds)
    except Exhausted as error:
        return Verification("not verified", f"in the result, {error}", runtime)
    except Refused as error:
        return Verification("failed", f"the result does not run: {error}", runtime)
    detail = _figures(agreement, original, runtime, is_seeded=feeds is None)
    if lacks := lacks or blind_outputs(graph, analysis, original, each=pair is None):
        detail = f"{_unseen(lacks, is_seeded=feeds is None)}. Otherwise, {detail}"
    elif pair and (count := len(pair.parts)):
        detail += f"; error {inspection.worst:.1e} in {count} changed part{'s' * (count > 1)}"
    status: Any = "not verified" if lacks or "chaos" in agreement.remarks else "verified"
    return Verification(status, detail, runtime, runs, agreement.error, agreement.tolerance)


def _inspect(inspection: Inspection, pair: Pair, original: Reference, given: Feeds | Seeded) -> list[str]:
    """Raises Fault, or returns what was not seen. Parts that the usual inputs did not show get other ones."""
    try:
        inspection.run(pair, pair.parts, [*original.inputs, *original.noisy])
        if (unseen := inspection.unseen()) and isinstance(given, Seeded):
            owners, length = {owner for owner, _ in unseen}, max(goal.length for goal in unseen.values())
            inputs = given.unusual(sizes_of(pair.before, original.inputs[0]), length)
            inspection.may_overflow = True
            inspection.run(pair, [part for part in pair.parts if part.name in owners], inputs)
        if unseen:
            inspection.run_alone(pair, original.inputs[0])
    except Refused as error:
        return [f"the changed parts could not be run ({error})"]
    return list(dict.fromkeys(goal.lack for goal in inspection.unseen().values()))


def _results(graph: Graph, inputs: Sequence[Feeds]) -> tuple[str, list[list[Any]]]:
    runtime, run = load(graph)
    return runtime, [run(feeds) for feeds in inputs]


def _figures(agreement: Agreement, original: Reference, runtime: str, is_seeded: bool) -> str:
    count = len(original.inputs)
    inputs = f"{count} seeded input{'s' * (count > 1)}" if is_seeded else "your feeds"
    text = f"on {inputs}{' with the noise turned off' * bool(original.noisy)} in {runtime}"
    if agreement.error is not None:
        text = f"error {agreement.error:.1e} {text}" + f", tolerance {agreement.tolerance:g}" * (not agreement.remarks)
    return "; ".join([text, *agreement.remarks.values()])


def _unseen(lacks: Sequence[str], is_seeded: bool) -> str:
    more = f", and {len(lacks) - MAX_LACKS} more" * (len(lacks) > MAX_LACKS)
    way = "--check-sizes or --feeds" if is_seeded else "other feeds"
    return f"not everything was seen: {', '.join(lacks[:MAX_LACKS])}{more}; {way} may show it"
