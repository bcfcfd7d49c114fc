"""From a graph to an e-graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from eqsat.egraph.state import EGraphState
from eqsat.egraph.uses import uses_in
from eqsat.graph import Constant, Graph, Node
from eqsat.graph.constants import Literal, Stored
from eqsat.graph.types import NUMBERS, UNKNOWN
from eqsat.ops import Const, Facts, Input, Opaque, Pick, Term
from eqsat.ops.analysis import Analysis, begin, substituted
from eqsat.ops.facts import of_type
from eqsat.ops.op import Ref


class Original(NamedTuple):
    """A node as it was read, and where it stands in the e-graph."""

    node: Node
    enode: int
    operands: tuple[int, ...]  # for each of `node.reads` that is present
    parts: tuple[int, ...]  # the e-nodes of its meaning


@dataclass
class Lowered:
    graph: Graph
    analysis: Analysis
    egraph: EGraphState
    values: dict[str, int]  # each value's e-node
    originals: list[Original]
    protected: tuple[str, ...]

    @property
    def kept(self) -> tuple[str, ...]:
        """The values that keep their names."""
        return *self.graph.outputs, *self.protected

    @property
    def roots(self) -> list[int]:
        return [self.values[name] for name in self.kept]


def lower(graph: Graph, outer: Mapping[str, Facts] | None = None, protected: Collection[str] = ()) -> Lowered:
    """`outer` has the facts of what a body captures. A `protected` value keeps its name and its node."""
    graph = graph.pruned(protected)
    lowered = _lowered(graph, begin(graph, outer), outer is None, protected)
    if outer is None and (narrowed := lowered.analysis.narrowed_inputs(graph)):
        return _lowered(graph, begin(graph, narrowed), True, protected)
    return lowered


def _lowered(graph: Graph, analysis: Analysis, is_main: bool, protected: Collection[str]) -> Lowered:
    lowered = Lowered(graph, analysis, EGraphState(is_main), {}, [], tuple(protected))
    egraph, facts = lowered.egraph, lowered.analysis.facts
    egraph.defaults = graph.defaults
    for name in (*graph.inputs, *graph.captures):
        value = facts[name].value
        # A body may copy a small constant from outside. A weight stays where it is.
        if isinstance(value, Literal) and not value.is_weight:
            lowered.values[name] = egraph.add(Const(value))
        else:
            facts[name] = facts[name]._replace(value=None, holds=frozenset())
            lowered.values[name] = egraph.add(Input(name, facts[name]))
    weights: dict[object, list[Constant]] = {}
    for name, value in graph.constants.items():
        term = Const(value if name in protected else _first_copy(value, weights))
        lowered.values[name], facts[name] = egraph.add(term), term.facts
    pinned = {*graph.format.pinned(graph), *graph.format.target.kept(graph)}
    for node in graph.nodes:
        lowered.analysis.add(node)
        _add_node(lowered, node, node in pinned, any(name in protected for name in node.outputs))
    if pinned:
        free = {*graph.outputs, *(name for node in graph.nodes if node not in pinned for name in node.reads)}
        egraph.sealed = {lowered.values[name] for node in pinned for name in node.outputs if name and name not in free}
        egraph.renew_dim_sources(range(len(egraph.nodes)))
    egraph.uses = uses_in(egraph, range(len(egraph.nodes)), lowered.roots)
    return lowered


def _first_copy(value: Constant, weights: dict[object, list[Constant]]) -> Constant:
    """The first weight with the same bytes. Only those that begin alike are ever compared."""
    if isinstance(value, Literal) or not (value.dtype in NUMBERS or isinstance(value, Stored)):
        return value
    alike = weights.setdefault((value.dtype, value.shape, value.head(1024)), [])
    if (first := next((other for other in alike[:4] if other.has_bytes_of(value)), None)) is None:
        alike.append(value)
    return first or value


def _add_node(lowered: Lowered, node: Node, pinned: bool, protected: bool) -> None:
    egraph, values, facts = lowered.egraph, lowered.values, lowered.analysis.facts
    operands = tuple(values[name] for name in node.reads if name)
    meaning = lowered.analysis.meanings.get(node)
    if meaning is None or pinned or protected:
        term = _opaque(lowered, node, operands, protected, keep_values=meaning is None and not protected)
    else:
        term = substituted(meaning, lambda t: egraph.ref(values[t.attrs[0]]) if t.op is Ref else None)
    parts: list[int] = []
    enode = egraph.add(term, parts)
    lowered.originals.append(Original(node, enode, operands, tuple(parts)))
    if meaning is None and (jumps := lowered.graph.format.jumps(node)) is not None:
        egraph.jumps[enode] = jumps
    whole = egraph.ref(enode)
    results = [egraph.add(Pick(whole, i)) for i in range(len(whole.facts.parts))] or [enode]
    for name, result in zip(node.outputs, results):
        if name:  # a repeated node takes over the names that the first gave to its unknown sizes
            values[name], facts[name] = result, egraph.facts(result)


def _opaque(lowered: Lowered, node: Node, operands: tuple[int, ...], unique: bool, keep_values: bool) -> Term:
    known = lowered.analysis.facts
    results = [known.get(name, Facts(UNKNOWN, None)) for name in node.outputs]
    if not keep_values:
        results = [of_type(facts.type) for facts in results]
    facts = results[0] if len(results) == 1 else Facts(results[0].dtype, None, parts=tuple(results))
    signature = None if unique else lowered.graph.format.signature(node)
    key = (node.op, node if signature is None else signature)
    return Term(Opaque, (key, facts), tuple(map(lowered.egraph.ref, operands)), facts)
