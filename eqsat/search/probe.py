"""Finding out without egglog that no rule applies to a small graph.

Starting egglog takes milliseconds for each stage, and a model may have a thousand bodies of a node or two each.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from eqsat.egraph.log import Match
from eqsat.egraph.saturate import bindings_of
from eqsat.egraph.state import EGraphState
from eqsat.egraph.walk import matches_at, unrolled
from eqsat.ops import Op, Term
from eqsat.rules import Rule
from eqsat.rules.patterns import flatten
from eqsat.select.candidates import Selector

MAX_ENODES = 24  # beyond this some rule nearly always applies, and looking for it only adds time


def is_saturated(selector: Selector, rules: Sequence[Rule]) -> bool:
    """Whether a search is sure to add nothing to an e-graph that has only just been lowered."""
    egraph = selector.lowered.egraph
    if len(egraph.nodes) > MAX_ENODES or any(map(selector.needs, range(len(egraph.nodes)))):
        return False
    found = ((rule, bindings_of(egraph, match)) for rule, match in _matches(egraph, tuple(rules)))
    # A rule over siblings is asked about several matches at once, so any match of it counts.
    return not any(bindings is not None and (rule.shared or rule.rewrite(bindings)) for rule, bindings in found)


def _matches(egraph: EGraphState, rules: tuple[Rule, ...]) -> Iterator[tuple[Rule, Match]]:
    nodes, arities = list(egraph.nodes), defaultdict(set)
    for op, _, operands in nodes:
        arities[op].add(len(operands))
    for root, enode in enumerate(nodes):
        for rule, pattern in _rooted_at(enode.op, rules):
            for flat in unrolled(pattern, arities):
                yield from ((rule, match) for match in matches_at(egraph, flat, root, lambda node: (node,)))


@lru_cache(maxsize=256)
def _rooted_at(op: Op, rules: tuple[Rule, ...]) -> list[tuple[Rule, Term]]:
    """The patterns whose outermost node may have this operator."""
    return [(rule, pattern) for rule, pattern, ops in _roots(rules) if not ops or op in ops]


@lru_cache(maxsize=4)
def _roots(rules: tuple[Rule, ...]) -> list[tuple[Rule, Term, Collection[Op] | None]]:
    return [(rule, pattern, flatten(pattern, 1).sites[0].filter.ops) for rule in rules for pattern in rule.patterns]
