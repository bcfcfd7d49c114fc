"""The limits on what a result stores: no weight twice, and a file that hardly grows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from eqsat.graph import Constant
from eqsat.graph.constants import Derived
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import Choice

# The file may grow by 1% and 64 KiB. Part of that is left for the nodes.
GROWTH, SPARE_BYTES = 1.01, 40 << 10
MAX_ATTEMPTS = 6  # at a choice with new weights
Holds = Mapping[Constant, frozenset[Constant]]  # the weights of which each constant is a form


def room(selector: Selector) -> float:
    """The bytes that the result's constants may take."""
    stored = sum(value.nbytes for value in selector.lowered.graph.constants.values())
    return stored * max(selector.limits.growth or 0, GROWTH) + SPARE_BYTES


def improves(selector: Selector, choice: Choice, start: Choice) -> bool:
    """Whether a choice that was made without regard to `start` keeps the promises."""
    return choice.cost <= start.cost and not excess(selector, choice, start, choice.candidates)


def affordable(selector: Selector, candidates: Sequence[Candidate], start: Choice) -> list[Candidate]:
    """Without the constants that would make the file too large by themselves."""
    old = set(start.constants)
    growth = _growth(_holds(selector, [*candidates, *start.candidates]), old)
    spare = max(room(selector) - sum(value.nbytes for value in old), 0)
    return [each for each in candidates if not each.stores or growth.get(each.stores, 0) <= spare]


def _holds(selector: Selector, candidates: Iterable[Candidate]) -> Holds:
    return {each.stores: selector.held(each) for each in candidates if each.stores}


def _growth(holds: Holds, old: set[Constant]) -> dict[Constant, int]:
    """The least that each new constant adds: the old ones that it is made from, or is a form of, may go."""
    forms = defaultdict(set)
    for value in old:
        for weight in (value, *holds[value]):
            forms[weight].add(value)

    @cache
    def sources(value: Constant) -> frozenset[Constant]:
        operands = value.operands if isinstance(value, Derived) and value not in old else ()
        related = (forms.get(weight, ()) for weight in (value, *holds.get(value, ())))
        return frozenset().union(*related, *map(sources, operands))

    return {value: value.nbytes - sum(each.nbytes for each in sources(value)) for value in holds if value not in old}


def excess(selector: Selector, choice: Choice, start: Choice, candidates: Sequence[Candidate]) -> set[Constant]:
    """The new constants of these candidates to do without. None if the choice keeps the limits."""
    old, holds = set(start.constants), _holds(selector, [*candidates, *start.candidates])
    before, after = (Counter(weight for value in set(c.constants) for weight in holds[value]) for c in (start, choice))
    twice = {weight for weight, count in after.items() if count > max(before[weight], 1)}
    if twice and selector.limits.growth is None:
        return {value for value, weights in holds.items() if value not in old and weights & twice}
    if (over := sum(value.nbytes for value in choice.constants) - room(selector)) <= 0:
        return set()
    growth = _growth(holds, old)
    kept = sorted(filter(growth.__contains__, choice.constants), key=growth.__getitem__, reverse=True)
    while kept and over > 0:
        over -= max(growth[kept.pop(0)], 0)
    # A constant comes in many layouts and scales. Each that would not fit either goes too, or it would be chosen next.
    chosen = set(choice.constants)
    return chosen.difference(old, kept) | {v for v in growth if v not in chosen and growth[v] > max(-over, 0)}


def fewer(
    selector: Selector, choice: Choice, start: Choice, candidates: Sequence[Candidate], attempt: int
) -> list[Candidate] | None:
    """The candidates for another attempt, if the choice stores too much. In the end no new constant is among them."""
    if not (banned := excess(selector, choice, start, candidates)):
        return None
    if attempt >= MAX_ATTEMPTS:
        new = {each.stores for each in candidates if each.stores}.difference(start.constants)
        banned |= {value for value in new if value.is_weight or attempt > MAX_ATTEMPTS}
    return [candidate for candidate in candidates if candidate.stores not in banned]
