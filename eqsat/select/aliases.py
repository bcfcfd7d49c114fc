"""The Identity nodes that only give an output its name.

A class has one name. An output that has turned out equal to an input or to another output needs an alias, unless its
*maker* is written: the node of several results, such as a Split, that gave it in the input.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from eqsat.cost.model import Written
from eqsat.graph import Node
from eqsat.ops import Identity, Input, Pick
from eqsat.select.candidates import Candidate, Selector


def contested(selector: Selector) -> dict[int, list[str]]:
    """The outputs of each class for whose name they compete, with each other or with an input."""
    lowered, find = selector.lowered, selector.lowered.egraph.find
    outputs = defaultdict(list)
    for name in dict.fromkeys(lowered.kept) if selector.format.identity else ():
        outputs[find(lowered.values[name])].append(name)
    inputs = {find(lowered.values[name]) for name in (*lowered.graph.inputs, *lowered.graph.captures)}
    return {leader: names for leader, names in outputs.items() if len(names) > 1 or leader in inputs}


def alias_price(selector: Selector, name: str) -> float:
    term = Identity(selector.lowered.egraph.ref(selector.lowered.values[name]))
    node = Node(selector.format.identity or "", (f"{name}'",), (name,))
    written = Written(node.op, {}, [term.facts], term.facts, node.inputs, node)
    return selector.cost.price(term, [written], selector.sizes)


def results(selector: Selector, candidate: Candidate) -> Sequence[str]:
    """Of a node as read that has several."""
    original = candidate.original
    return original.node.outputs if original and selector.lowered.egraph.facts(original.enode).parts else ()


def makers_in(selector: Selector, candidates: Iterable[Candidate]) -> list[Candidate]:
    """Those of contested outputs."""
    names = {name for names in contested(selector).values() for name in names}
    return [each for each in candidates if not names.isdisjoint(results(selector, each))] if names else []


def is_copied(candidate: Candidate) -> bool:
    """A small constant is stored once for each name."""
    return candidate.stores is not None and not candidate.stores.is_weight


def price_of_names(selector: Selector, way: Candidate, names: Set[str], chosen: Mapping[int, Candidate]) -> float:
    """Of the aliases for these outputs of a class, if `way` computes it. `chosen` has what a Pick reads."""
    egraph = selector.lowered.egraph
    op, attrs, operands = egraph.nodes[way.enode]
    given = results(selector, whole) if op is Pick and (whole := chosen.get(egraph.find(operands[0]))) else ()
    if is_copied(way):
        return 0
    if op is Input:
        left = sorted(names - {attrs[0]})
    elif given and given[attrs[0]] in selector.lowered.kept:  # the result keeps its own name
        left = sorted(names - {*given})
    else:
        left = sorted(names)[1:]
    return sum(alias_price(selector, name) for name in left)
