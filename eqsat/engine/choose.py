"""Choosing among the offers: the extraction problem, and the limits on stored weights."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eqsat.engine.lower import Lowered
from eqsat.engine.offers import Market, Offer
from eqsat.errors import EqsatError, printable
from eqsat.extract import Extractor, Problem, UnusableRoot
from eqsat.graph import Constant
from eqsat.ops import Const, Input, Opaque, Pick, Trait

# The file may grow by 1% and 64 KiB. Part of that is left for the nodes.
GROWTH, SPARE_BYTES = 1.01, 40 << 10


@dataclass(frozen=True)
class Choice:
    """One offer for each class that the outputs need, in execution order."""

    offers: tuple[Offer, ...]
    lower_bound: float = 0
    timed_out: bool = False
    is_input: bool = False

    @property
    def cost(self) -> float:
        return math.fsum(offer.cost for offer in self.offers)

    @property
    def constants(self) -> list[Constant]:
        return [offer.stores for offer in self.offers if offer.stores]

    def claims(self, lowered: Lowered) -> list[tuple[int, int]]:
        """Each node that is asked for, with the equal one that is chosen for it."""
        find = lowered.egraph.find
        chosen = {find(offer.enode): offer.enode for offer in self.offers}
        asked = (*lowered.roots, *(operand for offer in self.offers for operand in offer.operands))
        return [(node, chosen[find(node)]) for node in asked]


def as_read(market: Market) -> Choice | None:
    """The input graph, repeated nodes and all. None where the target is another format."""
    lowered = market.lowered
    if market.target is not lowered.graph.format:
        return None

    def free(names: Iterable[str]) -> list[Offer]:
        nodes = (lowered.values[name] for name in names if name in lowered.values)
        return [o for n in nodes if lowered.egraph.nodes[n].op in (Input, Const, Pick) and (o := market.offer(n))]

    offers = free([*lowered.graph.inputs, *lowered.graph.captures, *lowered.graph.constants])
    for offer, original in zip(market.originals, lowered.originals):
        offers += [offer, *free(original.node.outputs)]
    return Choice(tuple(offers), is_input=True)


def input_cost(market: Market, graph: Choice) -> float:
    """The cost of the input, with each composite that it spells out priced as the runtime fuses it."""
    egraph = market.lowered.egraph
    chosen = _by_class(market, graph.offers)
    fused = dict(chosen)
    for node, enode in enumerate(egraph.nodes):
        was = chosen.get(leader := egraph.find(node)) if Trait.FUSED in enode.op.traits else None
        if was and (offer := market.offer(node)) and _spells_out(market, chosen, was, offer):
            fused[leader] = offer
    saved = Choice(_reached(market, chosen)).cost - Choice(_reached(market, fused)).cost
    return graph.cost - saved if saved > 0 else graph.cost


def _spells_out(market: Market, chosen: dict[int, Offer], top: Offer, composite: Offer) -> bool:
    """Whether `top` is the last of as many nodes as the composite is written in, from the same operands."""
    find, count = market.lowered.egraph.find, len(composite.steps or ())
    operands, inner, stack = set(map(find, composite.operands)), set[Offer](), [top]
    if not all(operand in chosen and chosen[operand].enode < top.enode for operand in operands):
        return False
    while stack and len(inner) <= count:
        inner.add(offer := stack.pop())
        stack += (chosen[i] for i in map(find, offer.operands) if i not in operands and not chosen[i].stores)
    return len(inner) == count > 1


def available(market: Market, start: Choice | None) -> list[Offer]:
    """The offers for the live classes, those of the graph as read first."""
    egraph = market.lowered.egraph
    classes = set(map(egraph.find, egraph.live))
    originals = [offer for offer in market.originals if egraph.find(offer.enode) in classes]
    if not (start and start.is_input):
        # Each layer as read takes shapes off its own values, which would tie the whole network into one cycle.
        originals = [offer for offer in originals if egraph.find(offer.enode) not in egraph.settled]
    # A node as read can come back with the small constants that it had.
    extra = (egraph.settled.get(egraph.find(i)) for offer in originals for i in offer.operands)
    nodes = dict.fromkeys([*egraph.live, *(i for i in extra if i is not None and egraph.nodes[i].op is Const)])
    offers = [offer for node in sorted(nodes) if (offer := market.offer(node))]
    return list(dict.fromkeys([*originals, *(start.offers if start else ()), *offers]))


def problem_of(market: Market, offers: Sequence[Offer], start: Choice | None) -> tuple[Problem, dict[int, int]]:
    """The problem whose nodes are `offers`, and its number for each class."""
    find = market.lowered.egraph.find
    numbers: dict[int, int] = {}

    def number(node: int) -> int:
        return numbers.setdefault(find(node), len(numbers))

    classes = [number(offer.enode) for offer in offers]
    children = [tuple([number(operand) for operand in offer.operands]) for offer in offers]
    forbidden = 2 * math.fsum(offer.cost for offer in offers if offer.cost < math.inf) + 1
    index = {offer: i for i, offer in enumerate(offers)}
    reached = _reached(market, _by_class(market, start.offers)) if start else ()
    first = {classes[index[offer]]: index[offer] for offer in reached} or None
    costs = [min(offer.cost, forbidden) for offer in offers]
    return Problem(classes, children, costs, [number(root) for root in market.lowered.roots], first), numbers


def choose(market: Market, start: Choice | None, extractor: Extractor, time_limit: float | None = None) -> Choice:
    """The cheapest choice that the extractor finds, of those that store no weight twice and keep the file's size."""
    offers = available(market, start)
    while True:
        try:
            solution = extractor(problem_of(market, offers, start)[0], time_limit)
        except UnusableRoot:
            raise _unwritable(market, offers) from None
        chosen = _by_class(market, (offers[index] for index in solution.choice.values()))
        choice = Choice(_reached(market, chosen), solution.lower_bound, solution.timed_out)
        if start is None or not (banned := _excess(market, choice, start, offers)):
            return choice
        offers = [offer for offer in offers if offer.stores not in banned]


def improves(market: Market, choice: Choice, start: Choice) -> bool:
    """Whether a choice that was made without regard to `start` keeps the promises."""
    return choice.cost <= start.cost and not _excess(market, choice, start, choice.offers)


def _excess(market: Market, choice: Choice, start: Choice, offers: Sequence[Offer]) -> set[Constant]:
    """New constants to do without."""
    old = set(start.constants)
    holds = {o.stores: market.lowered.egraph.facts(o.enode).holds for o in (*offers, *start.offers) if o.stores}
    before, after = (Counter(weight for value in set(c.constants) for weight in holds[value]) for c in (start, choice))
    if twice := {weight for weight, count in after.items() if count > max(before[weight], 1)}:
        return {value for value, weights in holds.items() if value not in old and weights & twice}
    stored = market.lowered.graph.constants.values()
    over = sum(value.nbytes for value in choice.constants) - sum(v.nbytes for v in stored) * GROWTH - SPARE_BYTES
    growth = {v: v.nbytes - sum(w.nbytes for w in holds[v] if w in before) for v in choice.constants if v not in old}
    banned = set()
    for value in sorted(growth, key=growth.__getitem__, reverse=True):
        if over > 0:
            banned.add(value)
            over -= max(growth[value], 0)
    return banned


def _by_class(market: Market, offers: Iterable[Offer]) -> dict[int, Offer]:
    """Where classes have merged, the first offer in execution order stands, so no cycle arises."""
    chosen: dict[int, Offer] = {}
    for offer in offers:
        chosen.setdefault(market.lowered.egraph.find(offer.enode), offer)
    return chosen


def _reached(market: Market, chosen: dict[int, Offer]) -> tuple[Offer, ...]:
    """What the roots need, each offer after its operands, and otherwise in the order of the input graph."""
    find = market.lowered.egraph.find
    needed, stack = set(), [find(root) for root in market.lowered.roots]
    while stack:
        if (top := stack.pop()) not in needed:
            needed.add(top)
            stack += map(find, chosen[top].operands)
    done: dict[int, Offer] = {}
    stack = sorted(needed, reverse=True)
    while stack:
        offer = chosen[stack[-1]]
        if missing := [operand for operand in map(find, offer.operands) if operand not in done]:
            stack += reversed(missing)
        else:
            done.setdefault(stack.pop(), offer)
    return tuple(done.values())


def _unwritable(market: Market, offers: Sequence[Offer]) -> EqsatError:
    egraph = market.lowered.egraph
    offered = {egraph.find(offer.enode) for offer in offers}
    lacking = [o for o in market.lowered.originals if not offered.issuperset(map(egraph.find, o.parts))]
    opaque = [o for o in lacking if egraph.nodes[o.enode].op is Opaque]
    names = sorted({printable(original.node.op) for original in opaque or lacking})
    return EqsatError(f"these operators have no {market.target.name} meaning here: {', '.join(names)}")
