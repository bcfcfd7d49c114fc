"""What has changed between a graph and its optimized form, in parts that can each be run on the original's values.

A *twin* is the value of the result that is claimed to equal some value of the original. A claim needs no run where
both come from the same node with twins for operands. Each other claim is a part. If all claims hold, so do the outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from eqsat.graph import Constant, Graph, Names, Node, TensorType
from eqsat.graph.constants import SMALL
from eqsat.graph.types import FLOATS, NUMBERS, UNKNOWN
from eqsat.ops.analysis import Analysis

Twins = Mapping[str, str]  # from a value of the original to one of the result


@dataclass(frozen=True, eq=False)
class Part:
    name: str  # of the original's value
    twin: str
    old: Sequence[Node]  # the original's nodes that make it, from other values with twins
    new: Sequence[Node]  # the result's nodes that make the twin; none if it is a constant or another value's twin
    reads: Sequence[str]  # the original's values that take the place of what `new` reads


class Pair:
    """A graph and its optimized form, or two such bodies. `analysis` is that of `before`."""

    def __init__(self, before: Graph, after: Graph, twins: Twins, analysis: Analysis) -> None:
        self.before, self.after, self.analysis, self.all_twins = before, after, analysis, twins
        self._old, self._new = _producers(before), _producers(after)
        self._constants = [{n: c for g in graph.walk() for n, c in g.constants.items()} for graph in (before, after)]
        present = {*after.inputs, *after.constants, *self._new}
        own = (*before.inputs, *before.constants, *self._old)
        self.twins = {name: twins[name] for name in own if twins.get(name) in present}
        self.twins.update(zip(before.outputs, after.outputs))
        self._settled = {name for name in before.inputs if self.twins.get(name) == name}
        for name in own:
            if name in self.twins and self._is_untouched(name):
                self._settled.add(name)
            elif name in self.twins and name not in before.outputs and not self._is_worth_comparing(name):
                del self.twins[name]  # so that the nodes which read it count as changed
        # For each twin, the original's value that stands in for it: one that needs no run, if there is such.
        self.stand_ins = {self.twins[name]: name for name in sorted(self.twins, key=self._settled.__contains__)}
        self.parts = [self._part(name) for name in own if name in self.twins and name not in self._settled]

    def _is_untouched(self, name: str) -> bool:
        twin = self.twins[name]
        if name in self.before.constants:
            return _same_constant(self.before.constants[name], self.after.constants.get(twin))
        old, new = self._old.get(name), self._new.get(twin)
        if old is None or new is None or old.outputs.index(name) != new.outputs.index(twin):
            return False
        if not old.bodies and self.before.format.is_random(old):  # whatever the opset; no two runs could agree
            return old.op == new.op
        return self._same_node(old, new)

    def _same_node(self, old: Node, new: Node) -> bool:
        if self.before.format is not self.after.format or (old.op, old.attrs.keys()) != (new.op, new.attrs.keys()):
            return False
        if len(old.outputs) != len(new.outputs) or not self._same_values(old.inputs, new.inputs):
            return False
        if new.source is not None and new.source is not old.source and self.before.format.signature(old) is None:
            return False  # the format's own record may say more than the attributes do
        return all(self._same_attribute(value, new.attrs[key]) for key, value in old.attrs.items())

    def _same_attribute(self, old: object, new: object) -> bool:
        if isinstance(old, Graph) and isinstance(new, Graph):
            return self.same_body(old, new)
        return old is new or (old == new) is True

    def same_body(self, old: Graph, new: Graph) -> bool:
        made = {node.outputs: node for node in new.nodes}
        nodes = old.pruned().nodes
        if len(nodes) != len(made) or not self._same_values(old.outputs, new.outputs):
            return False
        return all(node.outputs in made and self._same_node(node, made[node.outputs]) for node in nodes)

    def _same_values(self, old: Sequence[str], new: Sequence[str]) -> bool:
        def same(a: str, b: str) -> bool:
            if a in self._old or a in self.before.inputs:
                return self.twins.get(a) == b
            stored = self._constants[0].get(a)
            return a == b if stored is None else _same_constant(stored, self._constants[1].get(b))

        return len(old) == len(new) and all(map(same, old, new))

    def _is_worth_comparing(self, name: str) -> bool:
        """Not so a type that a runtime cannot hand over, nor a folded weight, which is cheaper to check in use."""
        dtype, stored = self.analysis.facts[name].dtype, self.after.constants.get(self.twins[name])
        return (dtype in NUMBERS or dtype == UNKNOWN) and not (stored and stored.size > SMALL)

    def is_cut(self, name: str) -> bool:
        """Whether the original's value is handed to the parts that read it. They compute shapes and constants anew."""
        facts = self.analysis.facts[name]
        is_known = facts.value is not None or facts.elements is not None
        return name in self.before.inputs or (name in self.twins and facts.dtype in NUMBERS and not is_known)

    def _part(self, name: str) -> Part:
        def is_cut(twin: str) -> bool:
            return twin in self.stand_ins and twin not in self.after.constants and self.is_cut(self.stand_ins[twin])

        twin = self.twins[name]
        old = _cone(name, self._old, self.twins.__contains__)
        if self.stand_ins[twin] in self._settled:
            return Part(name, twin, old, (), [self.stand_ins[twin]])
        new = _cone(twin, self._new, is_cut)
        reads = dict.fromkeys(self.stand_ins[read] for node in new for read in node.reads if is_cut(read))
        return Part(name, twin, old, new, list(reads))

    def sources(self, part: Part) -> list[str]:
        """The original's values from which both sides of the part follow. None of them is made from another."""
        inner = {name for node in part.old for name in node.outputs}
        read = (*part.reads, *(name for node in part.old for name in node.inputs if name and name not in inner))
        found = dict.fromkeys(filter(self.is_cut, read))
        cones = {name: _cone(name, self._old, found.__contains__) for name in found}
        return [name for name in found if not any(read in found for node in cones[name] for read in node.reads)]

    def outside(self, parts: Iterable[Part], names: Iterable[str]) -> list[str]:
        """Those of the original's values that can be cut, and lie between no part's float operands and its result."""
        places = {name: index for index, node in enumerate(self.before.nodes) for name in node.outputs}
        inside: set[int] = set()
        for part in parts:
            operands = (name for name in part.reads if part.new and self.analysis.facts[name].dtype in FLOATS)
            first = min((places.get(name, -1) for name in operands), default=-1)
            inside.update(range(first + 1, places.get(part.name, 0) + 1))
        return [name for name in names if name in places and places[name] not in inside and self.is_cut(name)]

    def in_result(self, parts: Collection[Part], types: Mapping[str, TensorType]) -> tuple[Graph, dict[str, str]]:
        """The result, cut at the twins of the original's values in `types`; and for each new input, that value."""
        cuts = {self.twins[name]: name for name in types if self.twins[name] not in self.after.inputs}
        graph, inputs = cut(self.after, [part.twin for part in parts], {t: types[n] for t, n in cuts.items()})
        return graph, {new: cuts[twin] for new, twin in inputs.items()}


def cut(graph: Graph, outputs: Iterable[str], types: Mapping[str, TensorType]) -> tuple[Graph, dict[str, str]]:
    """A graph whose nodes read a new input in place of each value in `types`; and for each new input, that value."""
    fresh = Names(graph.names())
    names = {name: fresh.fresh("given") for name in types if name not in graph.inputs}
    nodes = tuple(node.renamed({read: names[read] for read in node.reads if read in names}) for node in graph.nodes)
    graph = replace(graph, outputs=tuple(dict.fromkeys(outputs)), nodes=nodes, types={}).pruned()
    read = {name for node in graph.nodes for name in node.reads}
    inputs = {new: old for old, new in names.items() if new in read}
    return replace(graph, inputs={**graph.inputs, **{new: types[old] for new, old in inputs.items()}}), inputs


def _producers(graph: Graph) -> dict[str, Node]:
    return {name: node for node in graph.nodes for name in node.outputs if name}


def _cone(name: str, producers: Mapping[str, Node], is_end: Callable[[str], bool]) -> list[Node]:
    """The nodes that make a value, the last one first."""
    nodes = [producers[name]] if name in producers else []
    found = set(nodes)
    for node in nodes:
        for read in node.reads:
            if read in producers and producers[read] not in found and not is_end(read):
                found.add(producers[read])
                nodes.append(producers[read])
    return nodes


def _same_constant(old: Constant, new: Constant | None) -> bool:
    return old is new or (new is not None and old.dtype.kind != "O" and old.has_bytes_of(new))
