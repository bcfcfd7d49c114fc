"""A result, checked against the graph that it came from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from eqsat.api.report import VerificationError
from eqsat.api.result import Result
from eqsat.graph import Graph
from eqsat.ops.format import Feeds
from eqsat.search.pipeline import Outcome
from eqsat.verify import verify
from eqsat.verify.blame import blame


def checked(
    before: Graph,
    result: Result,
    feeds: Feeds | None,
    tolerance: float | None = None,
    exact: bool = False,
    *,
    model: Any = None,
    sizes: Mapping[str, int] | None = None,
    strict: bool = False,
) -> Result:
    """The result with its verification in the report. `model` is what the user gave, from which `before` was read.

    Raises VerificationError if the check fails, or with `strict` if it does not verify.
    """
    source = model if before.format.name == "ONNX" and not isinstance(model, Graph) else None
    if is_pytorch := before.format.name == "PyTorch":
        from eqsat.api import in_torch

        source = in_torch.own_runner
    known = twins(before, result._outcome)
    verification = verify(before, result.graph, feeds, tolerance, exact, twins=known, source=source, sizes=sizes)
    if verification.feeds is not None and verification.tolerance is not None:
        # A step that only rounds is not to be blamed for a large difference.
        limit = max(verification.tolerance, min(verification.error or 1, 1) / 100)
        causes = (blame(each, verification.feeds, limit) for each in (result._outcome, *result._outcome.restarts))
        cause = next(filter(None, causes), "")
        verification = replace(verification, detail=verification.detail + cause, feeds=None)
    if is_pytorch and result.graph.format.is_differentiated and verification.status != "failed":
        verification = in_torch.with_gradients_checked(verification, before, result.graph, feeds, sizes, tolerance)
    report = replace(result.report, verification=verification)
    if verification.status == "failed":
        raise VerificationError(f"verification failed: {verification.detail}", report)
    if strict and verification.status != "verified":
        raise VerificationError(f"{verification}; a strict run gives only a verified result", report)
    return replace(result, report=report)


def twins(before: Graph, outcome: Outcome) -> dict[str, str]:
    """For each value of the original that the result computes too, its name there.

    A name that both graphs have means the same value. The e-graph knows the values that were merged into others.
    """
    found: dict[str, str] = {}
    left = outcome.graph.names()
    for part in outcome.walk():
        lowered, present = part.lowered, (part.graph.names() | set(part.graph.captures)) & left
        names = {node: name for name, node in part.classes.items() if name in present}
        for name, node in lowered.values.items():
            if name not in lowered.graph.captures and (leader := lowered.egraph.find(node)) in names:
                found[name] = names[leader]
    return found | {name: name for name in before.names() & left}
