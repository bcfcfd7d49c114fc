"""Taking those parts of the cheapest choice that lose at no size, where the whole of it does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from eqsat.extract.clock import Clock
from eqsat.extract.descent import descend
from eqsat.extract.digraph import strong_components
from eqsat.extract.network import index
from eqsat.select.aliases import makers_in
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import Choice, by_class, priced, reached
from eqsat.select.extremes import Guard, loses
from eqsat.select.problem import problem_of, taken
from eqsat.select.storage import excess


def with_harmless_regions(selector: Selector, safe: Choice, cheapest: Choice, start: Choice, guard: Guard) -> Choice:
    """`safe`, with each region in which `cheapest` differs from it, where that pays and loses at no size."""
    find = selector.lowered.egraph.find
    ours, theirs = (by_class(selector, choice.candidates) for choice in (safe, cheapest))
    changed = {leader for leader in ours | theirs if ours.get(leader) is not theirs.get(leader)}
    neighbours: dict[int, list[int]] = defaultdict(list)
    for leader, candidate in (*ours.items(), *theirs.items()):
        for operand in changed.intersection(map(find, candidate.operands)) if leader in changed else ():
            neighbours[leader].append(operand)
            neighbours[operand].append(leader)
    mixed, prices = theirs | ours, guard.total(safe.kernels)
    for region in strong_components(sorted(changed), neighbours.__getitem__):
        old, new = ([side[leader] for leader in region if leader in side] for side in (ours, theirs))
        after = prices + guard.total(new) - guard.total(old)
        if sum(each.cost for each in new) < sum(each.cost for each in old) and not loses(after, guard.lowest).any():
            prices = after
            mixed.update((find(each.enode), each) for each in new)
    groups = strong_components(mixed, lambda leader: map(find, mixed[leader].operands))
    if len(groups) < len(mixed):  # the two have computed some values in opposite orders
        return safe
    makers = [each for each in makers_in(selector, safe.candidates) if each in cheapest.candidates]
    return _if_better(selector, reached(selector, mixed, makers), safe, start, guard)


def with_harmless_switches(
    selector: Selector, safe: Choice, candidates: Sequence[Candidate], start: Choice, guard: Guard
) -> Choice:
    """`safe`, after each switch of one class to another candidate that pays and loses at no size."""
    candidates = list(dict.fromkeys([*safe.candidates, *safe.fused, *candidates]))
    prices = guard.total(safe.kernels)

    def consent(added: list[int], freed: list[int]) -> bool:
        nonlocal prices
        more, less = (guard.total(candidates[i] for i in nodes if i < len(candidates)) for nodes in (added, freed))
        after = prices + more - less
        if is_harmless := not loses(after, guard.lowest).any():
            prices = after
        return is_harmless

    net = index(problem := problem_of(selector, candidates, safe))
    solved = descend(net, net.reached(net.start), Clock(None), consent)
    return _if_better(selector, taken(selector, candidates, problem, solved), safe, start, guard)


def _if_better(selector: Selector, chosen: Sequence[Candidate], safe: Choice, start: Choice, guard: Guard) -> Choice:
    choice = priced(selector, chosen)
    is_allowed = not guard.losses(choice.kernels).any() and not excess(selector, choice, start, choice.candidates)
    return choice if is_allowed and choice.cost < safe.cost else safe
