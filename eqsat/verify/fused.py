"""The outputs once more with ONNX Runtime's optimizer on, as users run them. It gets some right graphs wrong."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from eqsat.graph import Graph
from eqsat.ops.format import Feeds
from eqsat.support.errors import printable
from eqsat.verify.compare import difference
from eqsat.verify.noise import Noise
from eqsat.verify.reference import Reference
from eqsat.verify.running import Exhausted, Refused, load
from eqsat.verify.verdict import Fault, Miscompiled

RUNTIME = "onnxruntime"
Runs = Sequence[Sequence[Any]]


def miscompiled(
    before: Graph, after: Graph, original: Reference, results: Runs, limits: Sequence[float], source: Any
) -> Miscompiled | None:
    """The failure, if the optimizer breaks the result where it leaves the original right. Raises Exhausted.

    `results` are the result's outputs with the optimizer off, which have passed the check.
    """

    def moved(plain: Runs, fused: Runs) -> set[tuple[int, int]]:
        """The runs and outputs that the optimizer changes."""
        outputs = ((run, i) for run in range(len(plain)) for i in range(len(limits)))
        return {(run, i) for run, i in outputs if difference(plain[run][i], fused[run][i]) > limits[i]}

    def moved_in_original() -> set[int]:
        """The outputs. Another format's original has no optimizer."""
        if original.runtime != RUNTIME:
            return set()
        for model in [source, None] if source is not None else [None]:
            with suppress(Refused):
                return {i for _, i in moved(original.outputs, _run(before, original.inputs, model))}
        return set(range(len(limits)))

    def failure(cause: str, error: float = math.inf, limit: float | None = None) -> Miscompiled:
        detail, finite = f"with ONNX Runtime's optimizer on, {cause}", error if error < math.inf else None
        return Miscompiled("failed", detail, RUNTIME, len(results), finite, limit)

    try:
        fused = _run(after, original.inputs)
    except Exhausted:
        raise
    except Refused as refusal:
        return failure(f"the result does not run: {refusal}") if len(moved_in_original()) < len(limits) else None
    if not (doubts := moved(results, fused) & moved(original.outputs, fused)):
        return None
    unsteady = moved_in_original()
    doubts = {(run, i) for run, i in doubts if i not in unsteady}
    noise = Noise(before, [before.outputs[i] for _, i in doubts], original.inputs, exact=False)
    for run, i in sorted(doubts):
        name, wanted, got = before.outputs[i], original.outputs[run][i], fused[run][i]
        if not noise.excuse(name, run, wanted, got, limits[i]):
            fault = Fault(f"the output '{printable(name)}' differs", difference(wanted, got), limits[i], {})
            return failure(str(fault), fault.error, limits[i])
    return None


def _run(graph: Graph, inputs: Sequence[Feeds], source: Any = None) -> Runs:
    run = load(graph, source, fused=True)[1]
    return [run(feeds) for feeds in inputs]
