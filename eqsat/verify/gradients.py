"""Comparing the gradients of the original and of the result, where the result can be differentiated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from eqsat.graph import Array, Graph
from eqsat.ops.analysis import analyse
from eqsat.ops.format import Feeds
from eqsat.support.errors import brief, printable
from eqsat.verify.compare import is_float
from eqsat.verify.feeds import NoFeeds, Seeded
from eqsat.verify.noise import MARGIN, _nudged
from eqsat.verify.outputs import output_tolerances
from eqsat.verify.verdict import Fault, Verification

Gradients = Mapping[str, Array]
Differentiate = Callable[[Feeds, Sequence[str]], Gradients]  # gives the gradients of these inputs

RUNS, ATTEMPTS = 2, 12
ZEROS = 1 / 3  # of an input's elements, and of its rows, in the run that is to land on kinks
NUDGES = (2, 64, -64)  # units in the last place; the larger ones tip what rounding could, such as a Relu near 0
FLOOR = 1e-3  # of the largest gradient of all: one that is zero in theory is the rounding error of larger ones


def with_gradients(
    verification: Verification,
    graph: Graph,
    sides: tuple[Differentiate, Differentiate],
    choices: Sequence[Sequence[str]],
    feeds: Feeds | None,
    sizes: Mapping[str, int] | None,
    tolerance: float | None,
) -> Verification:
    """The verdict on values, after the gradients of the original and of the result were compared too.

    They are those of the first among `choices` of inputs for which the original can give them.
    """
    analysis, refusals = analyse(graph), list[str]()
    tolerance = max(output_tolerances(graph, analysis), default=0) if tolerance is None else tolerance
    for names in choices:
        inputs = islice(Seeded(graph, analysis, sizes).usual(), ATTEMPTS) if feeds is None else iter([feeds])
        try:
            errors = [_error(graph, *run, sides, tolerance) for run in _runs(sides[0], names, inputs, refusals)]
        except Fault as fault:
            error = fault.error if fault.error < np.inf else None
            return replace(verification, status="failed", detail=str(fault), error=error, tolerance=tolerance)
        except Exception as error:  # a runtime raises classes of its own
            return replace(verification, status="failed", detail=f"the result gives no gradient: {brief(error)}")
        if errors:
            return replace(verification, detail=f"{verification.detail}; error {max(errors):.1e} in the gradients")
    detail = f"the original gives no gradient to compare with ({refusals[0]}). Otherwise, {verification.detail}"
    return replace(verification, status="not verified", detail=detail)


def _runs(
    original: Differentiate, names: Sequence[str], inputs: Iterator[Feeds], refusals: list[str]
) -> Iterator[tuple[Feeds, Gradients]]:
    """The first inputs for which the original has gradients, and then the last of them with exact zeros."""

    def accepted(inputs: Iterator[Feeds]) -> Iterator[tuple[Feeds, Gradients]]:
        try:
            for feeds in inputs:
                try:
                    found = original(feeds, names)
                except Exception as error:
                    refusals.append(brief(error))
                else:
                    yield feeds, found
        except NoFeeds as error:
            refusals.append(str(error))

    feeds = None
    for feeds, wanted in islice(accepted(inputs), RUNS):
        yield feeds, wanted
    yield from accepted(iter([{name: _with_zeros(x) for name, x in feeds.items()}] if feeds else []))


def _with_zeros(array: Any) -> Any:
    if not is_float(array.dtype):
        return array
    rng = np.random.default_rng(0)
    is_zero = (rng.random(array.shape) < ZEROS) | (rng.random((*array.shape[:-1], 1)[: array.ndim]) < ZEROS)
    return np.where(is_zero, np.zeros((), array.dtype), array)


def _error(
    graph: Graph, feeds: Feeds, wanted: Gradients, sides: tuple[Differentiate, Differentiate], tolerance: float
) -> float:
    """The largest among the gradients that need no excuse. Raises Fault."""
    (original, result), names = sides, [*wanted]
    scales = {name: _distance(x, np.zeros((), x.dtype)) for name, x in wanted.items()}
    floor = FLOOR * max(scales.values()) or 1
    # A NaN in one of the original's gradients would have spread otherwise, had the products been in another order.
    is_finite = all(np.isfinite(x).all() for x in wanted.values())

    def errors(got: Gradients) -> dict[str, float]:
        found = {name: _distance(wanted[name], got[name], is_finite) for name in names}
        return {name: distance / max(scales[name], floor) for name, distance in found.items()}

    found = errors(result(feeds, names))
    beyond = {name: error for name, error in found.items() if error > tolerance}
    for units in NUDGES:
        if beyond:
            weights = {name: value.array() for name, value in graph.defaults.items()}
            noise = errors(original({name: _nudged(x, units) for name, x in {**weights, **feeds}.items()}, names))
            beyond = {name: error for name, error in beyond.items() if not error <= MARGIN * noise[name] < np.inf}
    for name, error in beyond.items():
        raise Fault(f"the gradient of '{printable(name)}' differs", error, tolerance, feeds)
    return max((error for error in found.values() if error <= tolerance), default=0)


def _distance(wanted: Array, got: Array, must_be_finite: bool = True) -> float:
    """The largest difference where `wanted` is finite."""
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64 if wanted.dtype.itemsize > 4 else np.float32
    with np.errstate(all="ignore"):
        gaps = np.abs(wanted.astype(wide) - got.astype(wide))[np.isfinite(wanted)]
    return float(np.where(np.isfinite(gaps), gaps, np.inf if must_be_finite else 0).max(initial=0))
