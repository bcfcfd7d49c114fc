"""The pattern matcher in Python. It walks down from one node, where egglog finds all matches in an e-graph at once.

The greedy passes, `why_not`, `EGraph.search` and the checks of rules use it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from eqsat.egraph.log import Match
from eqsat.egraph.matcher import widest
from eqsat.egraph.state import EGraphState
from eqsat.ops import Op, Term
from eqsat.rules import Rule
from eqsat.rules.patterns import AnyOf, Flat, Site, flatten, repeated_in

Members = Callable[[int], Iterable[int]]  # the nodes that may stand for an operand
MAX_PARTIALS = 256  # kept at each site; an `each` over 32 operands with two forms each would have 2**32
_flattened = cache(flatten)


class Partial(NamedTuple):
    """A match of a pattern's first sites."""

    codes: tuple[int, ...]
    places: dict[int, int]  # a node for each place that those sites have fixed


def variants(rule: Rule, arities: Mapping[Op, Collection[int]]) -> Iterator[Flat]:
    """The flat forms of all the rule's patterns."""
    return (flat for pattern in rule.patterns for flat in unrolled(pattern, arities))


def unrolled(pattern: Term, arities: Mapping[Op, Collection[int]]) -> list[Flat]:
    """The pattern's flat form; with an `each`, one for every number of operands that `arities` has for its operator."""
    if (repeated := repeated_in(pattern)) is None:
        return [_flattened(pattern)]
    ops = repeated.op.members if isinstance(repeated.op, AnyOf) else (repeated.op,)
    counts = {count for op in ops for count in arities.get(op, ()) if count <= widest(repeated)}
    return [_flattened(pattern, count) for count in sorted(counts)]


def extended(egraph: EGraphState, partial: Partial, site: Site, node: int) -> Iterator[Partial]:
    """Each way in which `node` can stand at the next site."""
    op, attrs, operands = egraph.nodes[node]
    if not site.filter.admits(op, attrs, len(operands), egraph.facts(node)):
        return
    swaps = bool(site.operands) and op.commutes
    for flip, order in enumerate((operands, operands[::-1]) if swaps else (operands,)):
        places = dict(partial.places)
        if all(egraph.find(places.setdefault(p, n)) == egraph.find(n) for p, n in zip(site.operands, order)):
            yield Partial((*partial.codes, 2 * node + flip), places)


def furthest(egraph: EGraphState, pattern: Flat, root: int, members: Members) -> list[Partial]:
    """The longest partial matches at `root`. They are whole if they have a code for every site."""
    partials = [Partial((), {pattern.sites[0].place: root})]
    for index, site in enumerate(pattern.sites):
        longer = [
            further
            for partial in partials
            for node in (members(partial.places[site.place]) if index else (root,))
            for further in extended(egraph, partial, site, node)
        ]
        if not longer:
            break
        partials = longer[:MAX_PARTIALS]
    return partials


def matches_at(egraph: EGraphState, pattern: Flat, root: int, members: Members) -> list[Match]:
    partials = furthest(egraph, pattern, root, members)
    return [Match(pattern, partial.codes) for partial in partials if len(partial.codes) == len(pattern.sites)]
