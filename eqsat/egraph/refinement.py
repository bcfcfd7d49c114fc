"""A *finite* rule refines a value: `x - x` and 0 become one class, though only the first can be NaN.

The old node is then *stale*. It may still serve its own readers, but no others, which had the number.
"""

from collections.abc import Sequence

from eqsat.egraph.log import Union
from eqsat.egraph.origins import is_finite
from eqsat.egraph.state import EGraphState
from eqsat.graph import Mismatch
from eqsat.graph.types import FLOATS
from eqsat.ops import Opaque
from eqsat.ops.folding import Unfaithful
from eqsat.ops.op import infer
from eqsat.rules import Rule, Tag


def is_stale(egraph: EGraphState, node: int) -> bool:
    """Whether the node can give a NaN, while its class is known to hold numbers."""
    (op, attrs, operands), facts = egraph.nodes[node], egraph.facts(node)
    if facts.dtype not in FLOATS or facts.bounds.nan or op is Opaque or all(is_finite(egraph, i) for i in operands):
        return False
    try:
        return infer(op, attrs, tuple(map(egraph.facts, operands))).bounds.nan
    except Mismatch:
        return False


def refining_rules(egraph: EGraphState, unions: Sequence[Union]) -> set[Rule]:
    """Those that have left a stale node by one of these unions."""
    return {u.rule for u in unions if u.rule and Tag.FINITE in u.rule.tags and is_stale(egraph, u.old)}


def check_readers(egraph: EGraphState, claims: Sequence[tuple[int, int]]) -> None:
    """Raises Unfaithful, with the rules to ban, if a chosen stale node reaches a reader that it did not as written.

    Each claim is a node that is asked for, and the one that is chosen for it.
    """
    rules, chosen = refining_rules(egraph, egraph.log), {node for _, node in claims}
    for stale in (node for node in chosen if rules and is_stale(egraph, node)):
        written, reached = _floats_from(egraph, stale), _classes_from(egraph, stale, chosen)
        if any(egraph.find(asked) in reached and asked not in written for asked, _ in claims):
            raise Unfaithful(*rules)


def _floats_from(egraph: EGraphState, source: int) -> set[int]:
    """The nodes that read `source` as they were made, whatever has been merged since."""
    found = {source}
    for node in range(source + 1, len(egraph.nodes)):
        if not found.isdisjoint(egraph.nodes[node].operands) and _carries_nans(egraph, node):
            found.add(node)
    return found


def _classes_from(egraph: EGraphState, source: int, chosen: set[int]) -> set[int]:
    """The classes whose chosen nodes read that of `source`."""
    found, stack = set[int](), [source]
    while stack:
        if (leader := egraph.find(stack.pop())) not in found:
            found.add(leader)
            stack += (user for user in egraph.users(leader) if user in chosen and _carries_nans(egraph, user))
    return found


def _carries_nans(egraph: EGraphState, node: int) -> bool:
    return egraph.facts(node).dtype in FLOATS or bool(egraph.facts(node).parts)
