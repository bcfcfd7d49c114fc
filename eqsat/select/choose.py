"""Choosing the cheapest candidates that keep the limits on storage and lose at no size."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from eqsat.extract import Extractor, UnusableRoot
from eqsat.extract.clock import Clock
from eqsat.ops import Opaque
from eqsat.select.aliases import makers_in
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import Choice, by_class, priced, reached
from eqsat.select.extremes import Guard, loses
from eqsat.select.harmless import with_harmless_regions, with_harmless_switches
from eqsat.select.problem import available, problem_of, taken
from eqsat.select.storage import affordable, fewer
from eqsat.support.errors import EqsatError, printable

EMPHASES = (1 / 16, 1 / 4, 1, 16)  # of the prices at the sizes where a choice loses, beside those at the typical ones
DENSE = 32  # candidates for each of the start's; beyond this an extraction is dear, and only the last two are tried


def choose(
    selector: Selector,
    start: Choice | None,
    extractor: Extractor,
    time_limit: float | None = None,
    guard: Guard | None = None,
) -> Choice:
    """The cheapest choice that the extractor finds, of those that keep the limits on storage and pass the guard.

    Where a choice loses at some sizes, we try again without the candidates that lose by themselves, and with the
    prices at those sizes added in, more heavily each time.
    """
    clock = Clock(time_limit)
    candidates: Sequence[Candidate] = available(selector, start)
    if start and not start.is_input:  # the input may store much that no choice needs
        candidates = affordable(selector, candidates, start)
    cheapest, candidates = _extracted(selector, candidates, start, extractor, clock)
    choice = cheapest
    if guard is None or start is None or not guard.points:
        return choice
    if start.is_input:
        guard.accept(start.kernels)
    if not guard.losses(cheapest.kernels).any():
        return cheapest
    own = {*start.candidates, *start.fused}
    candidates = [each for each in candidates if each in own or not loses(guard.of(each), guard.lowest).any()]
    weights = np.zeros(len(guard.points))
    for emphasis in EMPHASES[2:] if len(candidates) > DENSE * len(own) else EMPHASES:
        if not (losses := guard.losses(choice.kernels)).any():
            break
        weights += losses * emphasis * start.cost / np.maximum(guard.lowest, 1)
        choice, candidates = _extracted(selector, candidates, start, extractor, clock, partial(guard.penalty, weights))
    makers = makers_in(selector, start.candidates)
    unchanged = priced(selector, reached(selector, by_class(selector, start.candidates), makers))
    safe = [unchanged] if guard.losses(choice.kernels).any() else [unchanged, choice]
    safe = [with_harmless_regions(selector, each, cheapest, start, guard) for each in safe]
    stored = {value for each in (cheapest, start, *safe) for value in each.constants}
    candidates = [each for each in candidates if not (each.stores and each.stores.is_weight) or each.stores in stored]
    found = (with_harmless_switches(selector, each, candidates, start, guard) for each in safe)
    choice = min(found, key=lambda choice: choice.cost)
    guard.forgone = max(guard.forgone, choice.cost - cheapest.cost)
    return replace(choice, lower_bound=cheapest.lower_bound)


def _extracted(
    selector: Selector,
    candidates: Sequence[Candidate],
    start: Choice | None,
    extractor: Extractor,
    clock: Clock,
    penalty: Callable[[Candidate], float] | None = None,
) -> tuple[Choice, Sequence[Candidate]]:
    """A choice within the limits on storage, and the candidates that were left to choose from."""
    attempts = itertools.count(1)
    while True:
        problem = problem_of(selector, candidates, start, penalty)
        try:
            solution = extractor(problem, clock.time_limit())
        except UnusableRoot:
            raise _unwritable(selector, candidates) from None
        chosen = taken(selector, candidates, problem, solution.choice)
        choice = priced(selector, chosen, solution.lower_bound, solution.timed_out)
        if start is None or (left := fewer(selector, choice, start, candidates, next(attempts))) is None:
            return choice, candidates
        candidates = left


def _unwritable(selector: Selector, candidates: Sequence[Candidate]) -> EqsatError:
    egraph = selector.lowered.egraph
    writable = {egraph.find(candidate.enode) for candidate in candidates}
    lacking = [o for o in selector.lowered.originals if not writable.issuperset(map(egraph.find, o.parts))]
    opaque = [o for o in lacking if egraph.nodes[o.enode].op is Opaque]
    names = sorted({printable(original.node.op) for original in opaque or lacking})
    return EqsatError(f"these operators have no {selector.format.name} meaning here: {', '.join(names)}")
