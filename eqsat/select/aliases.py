"""The Identity nodes that only give an output its name. No candidate stands for one, so extraction does not see them.

An output needs one where it has turned out equal to an input or to another output. A Split that made several such
outputs can be cheaper than their aliases.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from eqsat.cost.model import Written
from eqsat.graph import Graph, Names
from eqsat.ops import Identity, Pick
from eqsat.select.build import build
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import TIE, Choice, by_class, priced, reached
from eqsat.select.extremes import Guard


def alias_prices(selector: Selector, graph: Graph, classes: Collection[str]) -> dict[str, float]:
    """For each output of a built graph that takes an alias. `classes` has the values that candidates compute."""
    outputs, lowered, prices = set(graph.outputs).difference(classes), selector.lowered, {}
    for node in graph.nodes:
        if node.op == selector.format.identity and (name := node.outputs[0]) in outputs:
            term = Identity(lowered.egraph.ref(lowered.values[name]))
            written = Written(node.op, {}, [term.facts], term.facts, node.inputs, node)
            prices[name] = selector.cost.price(term, [written], selector.sizes)
    return prices


def with_fewer_aliases(selector: Selector, choice: Choice, start: Choice, guard: Guard) -> Choice:
    """`choice`, with each node of several results put back from the input where that costs less than its aliases."""
    outputs = set(selector.lowered.graph.outputs)
    makers = [each for each in selector.originals if len(_results(each)) > 1 and not outputs.isdisjoint(_results(each))]
    aliases = _aliases(selector, choice) if makers else {}
    taken: list[Candidate] = []
    for maker in makers:
        if aliases.keys().isdisjoint(_results(maker)):
            continue
        chosen = _as_read_by_class(selector, start) | by_class(selector, choice.candidates)
        _put_back(selector, chosen, maker, aliases)
        operands = [operand for each in (*taken, maker) for operand in each.operands]
        needed = reached(selector, chosen, [*selector.lowered.roots, *operands])
        other = priced(selector, [*dict.fromkeys([*needed, *taken, maker])], choice.lower_bound)
        left = _aliases(selector, other)
        pays = other.cost + sum(left.values()) < choice.cost + sum(aliases.values()) - TIE
        stores_more = any(value.is_weight for value in set(other.constants).difference(choice.constants))
        if pays and not stores_more and not guard.losses(other.kernels).any():
            choice, aliases, taken = replace(other, timed_out=choice.timed_out), left, [*taken, maker]
    return choice


def _results(candidate: Candidate) -> Sequence[str]:
    return [name for name in candidate.original.node.outputs if name] if candidate.original else ()


def _aliases(selector: Selector, choice: Choice) -> dict[str, float]:
    return alias_prices(selector, *build(selector, choice, Names(selector.lowered.graph.names())))


def _as_read_by_class(selector: Selector, start: Choice) -> dict[int, Candidate]:
    """The input's candidates, with the small constants that have been folded since."""
    leaves = map(selector.candidate, selector.lowered.egraph.known_leaf.values())
    folded = (leaf for leaf in leaves if leaf and leaf.stores and not leaf.stores.is_weight)
    return by_class(selector, [*folded, *start.candidates])


def _put_back(selector: Selector, chosen: dict[int, Candidate], maker: Candidate, aliases: Collection[str]) -> None:
    """Takes the classes of its results from `maker`, where other nodes compute them and `maker` does not need them."""
    egraph, earlier = selector.lowered.egraph, set(reached(selector, chosen, [maker.enode]))
    # Of equal results, one that is no alias stands for the class, so that the others keep their names.
    for name in sorted(_results(maker), key=aliases.__contains__):
        node = selector.lowered.values[name]
        old = chosen[egraph.find(node)]
        if old.ops and old not in earlier and egraph.nodes[node].op is Pick:
            chosen[egraph.find(node)] = selector.candidate(node) or old
