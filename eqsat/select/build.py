"""From a choice of candidates back to a graph. Values and untouched nodes keep their names."""

from collections.abc import Iterator
from dataclasses import replace

from eqsat.egraph.lower import Original
from eqsat.graph import Constant, Graph, Names, Node, TensorType
from eqsat.graph.constants import Literal
from eqsat.ops import Const, Input, Pick, Term
from eqsat.ops.op import Ref
from eqsat.select.aliases import results
from eqsat.select.candidates import Candidate, Selector, Steps
from eqsat.select.choice import Choice, by_class


def build(selector: Selector, choice: Choice, names: Names) -> tuple[Graph, dict[str, int]]:
    """The graph, and the class of each of its values."""
    builder = _Builder(selector, choice, names)
    for candidate in sorted(choice.candidates, key=lambda candidate: candidate.stores is None):
        builder.emit(candidate)
    graph = selector.format.target.finished(builder.finish(), selector.lowered.graph)
    return graph, {name: node for node, name in builder.names.items()}


class _Builder:
    def __init__(self, selector: Selector, choice: Choice, fresh: Names) -> None:
        self.lowered, self.format, self.fresh = selector.lowered, selector.format, fresh
        self.egraph, graph = selector.lowered.egraph, selector.lowered.graph
        find, values = self.egraph.find, self.lowered.values
        self.nodes: list[Node] = []
        self.constants: dict[str, Constant] = {}
        self.types: dict[str, TensorType] = {}
        self.literals: dict[Constant, str] = {}
        self.named: set[str] = set()  # results that a node makes anyway, though their classes are computed elsewhere
        self.node_names = Names(node.name for node in graph.nodes)
        self.chosen = by_class(selector, choice.candidates)
        self.picks = {
            (find(candidate.operands[0]), enode.attrs[0]): leader
            for leader, candidate in self.chosen.items()
            if (enode := self.egraph.nodes[candidate.enode]).op is Pick
        }
        # A node that is written anew takes the name of the one that it replaces.
        written = {candidate.original.node for candidate in choice.candidates if candidate.original}
        replaced = (original for original in reversed(self.lowered.originals) if original.node not in written)
        self.replaced = {(find(o.enode), o.node.op): o.node for o in replaced}
        self.kept = self.lowered.kept
        # From the weakest claim to a class's name to the strongest.
        self.names = {find(node): name for name, node in reversed(values.items())}
        self.names.update(self.own_names())
        self.names.update((find(values[name]), name) for name in reversed(self.kept))
        kept, made = set(self.kept), {name for candidate in choice.candidates for name in results(selector, candidate)}
        self.names.update((find(values[name]), name) for name in reversed(self.kept) if name not in made)
        self.names.update((leader, name) for leader, name in self.own_names() if name in kept)
        inputs = (node for node in values.values() if self.egraph.nodes[node].op is Input)
        self.names.update((find(n), self.egraph.nodes[n].attrs[0]) for n in inputs if self.is_read_from(n))
        self.names = {leader: name for leader, name in self.names.items() if leader in self.chosen}

    def own_names(self) -> Iterator[tuple[int, str]]:
        """Each class that a node of the input computes, with that node's name for it."""
        for leader, candidate in self.chosen.items():
            if candidate.original:
                leaders = [self.picks.get((leader, i)) for i in range(len(self.egraph.facts(leader).parts))] or [leader]
                pairs = zip(leaders, candidate.original.node.outputs)
                yield from ((result, name) for result, name in pairs if name and result is not None)

    def is_read_from(self, node: int) -> bool:
        candidate = self.chosen.get(self.egraph.find(node))
        return candidate is not None and candidate.enode == node

    def name(self, node: int, stem: str = "value") -> str:
        if (leader := self.egraph.find(node)) not in self.names:
            self.names[leader] = self.fresh.fresh(stem)
        return self.names[leader]

    def outputs(self, node: int, stem: str) -> tuple[str, ...]:
        leader, facts = self.egraph.find(node), self.egraph.facts(node)
        picked = (self.picks.get((leader, i)) for i in range(len(facts.parts)))
        names = [self.fresh.fresh(stem) if pick is None else self.name(pick, stem) for pick in picked]
        names = names or [self.name(node, stem)]
        self.types.update(zip(names, (part.type for part in facts.parts or [facts])))
        return tuple(names)

    def emit(self, candidate: Candidate) -> None:
        if candidate.stores:
            name = self.name(candidate.enode, "weight" if candidate.stores.is_weight else "constant")
            self.constants[name] = candidate.stores
            self.literals.setdefault(candidate.stores, name)
        elif candidate.original:
            self.emit_original(candidate.original)
        elif candidate.steps:
            self.emit_steps(candidate.enode, candidate.steps)

    def emit_original(self, original: Original) -> None:
        node = original.node
        renamed = dict(zip(filter(None, node.reads), map(self.name, original.operands)))
        leader = self.egraph.find(original.enode)
        if parts := self.egraph.facts(leader).parts:
            is_repeat = self.chosen[leader].original is not original  # it is there only to name outputs
            for index, (name, facts) in enumerate(zip(node.outputs, parts)):
                if name:
                    renamed[name] = self.part_name(name, None if is_repeat else self.picks.get((leader, index)))
                    self.types[renamed[name]] = facts.type
        else:
            renamed[node.outputs[0]] = self.outputs(leader, node.op)[0]
        self.nodes.append(node.renamed(renamed))

    def part_name(self, name: str, pick: int | None) -> str:
        """A result keeps its name, unless its value goes by that name elsewhere. So an output needs no Identity."""
        if pick is not None:
            return self.name(pick)
        if name in self.lowered.values and self.names.get(self.egraph.find(self.lowered.values[name])) == name:
            return self.fresh.fresh(name)
        self.named.add(name)
        return name

    def emit_steps(self, enode: int, steps: Steps) -> None:
        made: dict[Term, str] = {}
        last = next(reversed(steps))
        for piece, spelling in steps.items():
            inputs = tuple("" if term is None else made.get(term) or self.operand(term) for term in spelling.operands)
            stem = spelling.op.rpartition(".")[2].lower()
            node = enode if piece is last else self.lookup(piece)
            old = None if node is None else self.replaced.pop((self.egraph.find(node), spelling.op), None)
            outputs = self.outputs(enode, stem) if piece is last else (self.inner_name(old, stem),)
            made[piece] = outputs[0]
            self.types.setdefault(outputs[0], piece.facts.type)
            self.nodes.append(Node(spelling.op, inputs, outputs, spelling.attrs, self.node_name(old, stem)))

    def inner_name(self, old: Node | None, stem: str) -> str:
        """For a value inside a spelled-out composite: its name in the input, unless another node makes that value."""
        if old is None or len(old.outputs) > 1 or (name := old.outputs[0]) in self.kept:
            return self.fresh.fresh(stem)
        is_taken = self.names.get(self.egraph.find(self.lowered.values[name])) == name
        return self.fresh.fresh(stem) if is_taken else name

    def node_name(self, old: Node | None, stem: str) -> str:
        return old.name if old and old.name else self.node_names.fresh(stem)

    def lookup(self, term: Term) -> int | None:
        if term.op is Ref:
            return int(term.attrs[0])
        operands = [node for arg in term.args if (node := self.lookup(arg)) is not None]
        return self.egraph.lookup(term.op, term.attrs, operands) if len(operands) == len(term.args) else None

    def operand(self, term: Term) -> str:
        if term.op is Const and isinstance(term.attrs[0], Literal):
            return self.literal(term.attrs[0])
        return self.name(self.egraph.add(term))

    def literal(self, value: Constant) -> str:
        if value not in self.literals:
            self.literals[value] = self.fresh.fresh("constant")
            self.constants[self.literals[value]] = value
        return self.literals[value]

    def finish(self) -> Graph:
        graph, outputs = self.lowered.graph, []
        for name in self.kept:
            source = name if name in self.named else self.name(self.lowered.values[name])
            if source != name and name not in outputs and self.format.identity:
                if source in self.constants and not self.constants[source].is_weight:
                    self.constants[name] = self.constants[source]
                else:
                    self.nodes.append(Node(self.format.identity, (source,), (name,), name=self.alias_name(name)))
            outputs.append(name if self.format.identity else source)
        return replace(
            graph,
            format=self.format,
            outputs=tuple(outputs[: len(graph.outputs)]),
            nodes=tuple(self.nodes),
            constants=self.constants,
            types=self.types,
            source=graph.source if self.format is graph.format else None,
        ).pruned(self.kept)

    def alias_name(self, output: str) -> str:
        """The name of the node that did no more than name this output, if there was one."""
        op = self.format.identity or ""
        return self.node_name(self.replaced.pop((self.egraph.find(self.lowered.values[output]), op), None), op)
