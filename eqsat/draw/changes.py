"""A graph before and after, with what went and what came marked. Of a large graph, one change."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat.draw.diagram import MARKED, REMOVED, Diagram, nearest, short_name
from eqsat.draw.graphs import WHOLE, Look, diagram, diagram_of
from eqsat.explain.lineage import heirs_of, price
from eqsat.explain.overview import amount
from eqsat.explain.record import Record
from eqsat.graph import Graph, Node
from eqsat.graph.constants import Literal
from eqsat.ops.analysis import analyse
from eqsat.ops.interpreter import parts_of
from eqsat.ops.op import Ref
from eqsat.search.pipeline import Outcome

REGION = 24  # changed nodes on each side, unless a limit is given
COMMUTATIVE = ("Add", "Mul")


class Place(NamedTuple):
    side: int  # 0 before, and 1 after
    node: Node


class _Form(NamedTuple):
    head: Hashable  # the operator, its attributes and its result's type
    constants: Sequence[Hashable]
    operands: Sequence[Hashable]  # the others


class _Side:
    """One of the two graphs. A value's key is the same in both if they compute it alike, whatever its names."""

    def __init__(self, graph: Graph, classes: Mapping[str, int], common: Collection[int], numbers: dict[Hashable, int]):
        analysis = analyse(graph)
        self.graph, self.facts, self.meanings = graph, analysis.facts, analysis.meanings
        self.signatures: dict[Node, Hashable] = {}

        def key(name: str, otherwise: Hashable) -> Hashable:
            if isinstance(value := self.facts[name].value, Literal):
                return value
            return ("class", classes[name]) if classes.get(name) in common else otherwise

        self.keys = {name: key(name, graph.constants.get(name, name)) for name in (*graph.inputs, *graph.constants)}
        for node in graph.nodes:
            reads = [self.keys.get(name, name) for name in node.reads]
            # Values inside a spelled-out composite have no class, and go by how they are computed.
            number = numbers.setdefault(
                (node.op, frozenset(reads) if node.op in COMMUTATIVE else (*reads,)), len(numbers)
            )
            self.keys.update((name, key(name, (number, i))) for i, name in enumerate(node.outputs) if name)
            self.signatures[node] = number, *(self.keys.get(name) for name in node.outputs)

    def data(self, names: Collection[str]) -> list[Hashable]:
        """Without shapes and constants, which would tie the changes of all layers into one."""
        known = (name for name in names if name in self.keys)
        return [self.keys[name] for name in known if self.facts[name].contents is None and not self.facts[name].value]

    def form(self, node: Node) -> _Form:
        if (meaning := self.meanings.get(node)) is None:
            return _Form(node, (), ())
        reads = [part.attrs[0] for part in parts_of(meaning) if part.op is Ref]
        constants = [self.keys.get(name) for name in reads if self.facts[name].value]
        return _Form((node.op, meaning.op, meaning.attrs, meaning.facts.type), constants, self.data(reads))


class _Difference:
    def __init__(self, outcome: Outcome, record: Record) -> None:
        graphs = outcome.lowered.graph, outcome.graph
        names = outcome.lowered.values, {n: c for n, c in outcome.classes.items() if n in graphs[1].names()}
        classes = [{name: record.find(node) for name, node in side.items()} for side in names]
        common, numbers = set(classes[0].values()) & set(classes[1].values()), dict[Hashable, int]()
        self.sides = [_Side(graph, own, common, numbers) for graph, own in zip(graphs, classes)]
        self.kept = set(self.sides[0].signatures.values()) & set(self.sides[1].signatures.values())
        self.makers: dict[Hashable, list[Place]] = defaultdict(list)
        self.users: dict[Hashable, list[Place]] = defaultdict(list)
        self.changed: dict[Place, None] = {}
        for number, side in enumerate(self.sides):
            for node, signature in side.signatures.items():
                self.changed.update({} if signature in self.kept else {Place(number, node): None})
                for table, values in ((self.makers, node.outputs), (self.users, node.reads)):
                    for key in side.data(values) if side.data(node.outputs) else ():
                        table[key].append(Place(number, node))
        self.saves = {Place(0, c.original.node): c.cost for c in outcome.selector.originals if c.original}
        for node in graphs[1].nodes:
            made = [record.chosen[classes[1][name]] for name in node.outputs if name in classes[1]]
            if made and len(node.outputs) > 1 and made[0].operands:  # its results are Picks of it
                made = [record.chosen[record.find(made[0].operands[0])]]
            self.saves[Place(1, node)] = -price(made[0]) if made else 0

    def touching(self, place: Place) -> Iterator[Place]:
        """What makes its operands, what uses its results, and what makes those on the other side."""
        side = self.sides[place.side]
        for key in side.data(place.node.outputs):
            yield from (*self.makers[key], *self.users[key])
        for key in side.data(place.node.reads):
            yield from self.makers[key]

    def counterparts(self) -> set[Place]:
        """Changed nodes that only get another operand, as a softmax does when a bias is dropped before it."""
        found, paired = set[Place](), set[Place]()
        pairs = [(key, key) for key in self.makers]
        for keys in pairs:
            makers = [
                p for side in (0, 1) for p in self.makers.get(keys[side], ()) if p.side == side and p not in paired
            ]
            forms = [self.sides[side].form(node) for side, node in makers if (side, node) in self.changed]
            if len(forms) == 2 and forms[0].head == forms[1].head:
                paired.update(makers)
                found.update(makers if forms[0].constants == forms[1].constants else ())
                pairs += zip(forms[0].operands, forms[1].operands)
        return found

    def change(self, starts: Collection[Place], limit: int) -> list[Place]:
        """The changed nodes that hang together with these."""
        return nearest(starts, lambda place: filter(self.changed.__contains__, self.touching(place)), limit)

    def largest(self) -> list[Place]:
        """The dearest node of the change that saves most."""
        changes, seen = [], set[Place]()
        for place in self.changed:
            if place not in seen:
                changes.append(self.change([place], len(self.changed)))
                seen.update(changes[-1])
        best = max(changes, key=lambda change: sum(map(self.saves.__getitem__, change)), default=[])
        return [max(best, key=self.saves.__getitem__)] if best else []

    def at(self, value: str) -> list[Place]:
        """The node that made the value, and the changed ones next to it."""
        own = [Place(0, node) for node in self.sides[0].graph.nodes if value in node.outputs]
        return own + [other for place in own for other in self.touching(place) if other in self.changed]

    def with_context(self, places: Collection[Place]) -> list[set[Node]]:
        """The nodes to show on each side: these, and on both sides the unchanged ones that use their results."""
        users = (
            user for side, node in places for key in self.sides[side].data(node.outputs) for user in self.users[key]
        )
        context = {self.sides[side].signatures[node] for side, node in (*places, *users)} & self.kept
        return [
            {node for node, signature in side.signatures.items() if signature in context or (number, node) in places}
            for number, side in enumerate(self.sides)
        ]


def diagrams(outcome: Outcome, around: str | None, limit: int | None) -> tuple[Diagram, ...]:
    record = Record(outcome.selector, outcome.choice)
    difference = _Difference(outcome, record)
    if around is not None:
        record.survivors(around)  # refuses what is no value of the input
        around = around if around in record.lowered.values else record.names[record.node(around)]
    is_whole = around is None and len(outcome.lowered.graph.nodes) <= (limit or WHOLE)
    starts = [] if is_whole else difference.largest() if around is None else difference.at(around)
    if around is not None:  # they may be far from any value that both graphs have
        heirs = {record.find(kernel.enode) for kernel in heirs_of(outcome, around)[:2]}
        names = {name for name, node in outcome.classes.items() if record.find(node) in heirs}
        starts[1:1] = [Place(1, node) for node in outcome.graph.nodes if not names.isdisjoint(node.outputs)]
    shown = difference.with_context(set(difference.change(starts, 2 * (limit or REGION))))
    panels, changed = [], difference.changed.keys() - difference.counterparts()
    for number, (side, title, style) in enumerate(zip(difference.sides, ("before", "after"), (REMOVED, MARKED))):
        marked = {node for own, node in changed if own == number}
        prices = {node: abs(saves) for (own, node), saves in difference.saves.items() if own == number and saves}
        costs = {node: amount(cost, outcome.selector.cost.name) for node, cost in prices.items() if node in marked}
        look = Look(outcome.selector.sizes, title, marked, style, costs)
        if starts:
            where = f"around {short_name(around)}" if around else "the largest change"
            panels.append(diagram_of(side.graph, side.facts, shown[number], where, look))
        else:
            panels.append(diagram(side.graph, around if around in side.keys else None, limit, look))
    return tuple(panels)
