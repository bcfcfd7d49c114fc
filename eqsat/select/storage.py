"""The limits on what a result stores: no weight twice, and a file that hardly grows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from eqsat.graph import Constant
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import Choice

# The file may grow by 1% and 64 KiB. Part of that is left for the nodes.
GROWTH, SPARE_BYTES = 1.01, 40 << 10


def room(selector: Selector) -> float:
    """The bytes that the result's constants may take."""
    stored = sum(value.nbytes for value in selector.lowered.graph.constants.values())
    return stored * max(selector.limits.growth or 0, GROWTH) + SPARE_BYTES


def improves(selector: Selector, choice: Choice, start: Choice) -> bool:
    """Whether a choice that was made without regard to `start` keeps the promises."""
    return choice.cost <= start.cost and not excess(selector, choice, start, choice.candidates)


def excess(selector: Selector, choice: Choice, start: Choice, candidates: Sequence[Candidate]) -> set[Constant]:
    """New constants to do without."""
    old = set(start.constants)
    holds = {
        o.stores: selector.lowered.egraph.facts(o.enode).holds for o in (*candidates, *start.candidates) if o.stores
    }
    before, after = (Counter(weight for value in set(c.constants) for weight in holds[value]) for c in (start, choice))
    twice = {weight for weight, count in after.items() if count > max(before[weight], 1)}
    if twice and selector.limits.growth is None:
        return {value for value, weights in holds.items() if value not in old and weights & twice}
    over = sum(value.nbytes for value in choice.constants) - room(selector)
    growth = {v: v.nbytes - sum(w.nbytes for w in holds[v] if w in before) for v in choice.constants if v not in old}
    banned = set()
    for value in sorted(growth, key=growth.__getitem__, reverse=True):
        if over > 0:
            banned.add(value)
            over -= max(growth[value], 0)
    return banned
