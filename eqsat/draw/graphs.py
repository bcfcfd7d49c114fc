"""A graph as a diagram, and for networkx."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from eqsat.cost import Sizes
from eqsat.draw.diagram import (
    INTERFACE,
    OUTSIDE,
    PLAIN,
    Box,
    Diagram,
    Edge,
    Style,
    clipped,
    nearest,
    short_name,
    short_type,
)
from eqsat.graph import Graph, Node
from eqsat.graph.interface import value_names
from eqsat.graph.types import UNKNOWN
from eqsat.listing.program import NOTES
from eqsat.ops import Facts
from eqsat.ops.analysis import analyse
from eqsat.support.errors import check_names

WHOLE, NEAR = 60, 14  # nodes: a graph up to the first is drawn whole, and a neighbourhood has the second
MAX_USERS = 4  # of one value, in a neighbourhood


class Look(NamedTuple):
    """What a picture says beside the nodes themselves."""

    sizes: Sizes
    title: str = ""
    marked: Collection[Node] = ()
    mark: Style = PLAIN
    costs: Mapping[Node, str] = {}


def diagram(graph: Graph, around: str | None, limit: int | None, look: Look | None = None) -> Diagram:
    facts = analyse(graph).facts
    where = f"around {short_name(around or graph.outputs[0])}"
    return diagram_of(graph, facts, _neighbourhood(graph, facts, around, limit), where, look or Look(Sizes(graph)))


def diagram_of(graph: Graph, facts: Mapping[str, Facts], shown: Collection[Node], where: str, look: Look) -> Diagram:
    """The nodes in `shown`. `where` says which those are, if they are not all."""
    count = f"{len(graph.nodes)} node{'s' * (len(graph.nodes) != 1)}"
    if len(shown) < len(graph.nodes):
        count = f"{len(shown)} of {count}, {where}"
    drawn = Diagram(f"{look.title}: {count}" if look.title else count)
    groups: dict[str, int] = {}

    def source(name: str) -> int:
        if name not in groups:
            whole = Box((short_name(name), short_type(facts[name].type, look.sizes)), INTERFACE)
            groups[name] = drawn.add([whole if name in graph.inputs else Box((short_name(name),), OUTSIDE)])
        return groups[name]

    for node in (node for node in graph.nodes if node in shown):
        group = drawn.add([Box(tuple(_lines(graph, node, facts, look)), look.mark if node in look.marked else PLAIN)])
        reads = [name for name in node.reads if name and name not in graph.constants]
        # A shape that is computed outside the picture shows in the result's type.
        reads = [name for name in reads if name in groups or facts[name].contents is None or len(reads) == 1]
        drawn.edges += [Edge(source(name), group) for name in reads]
        groups.update(dict.fromkeys(node.outputs, group))
    for name in graph.outputs:
        if name in groups or len(shown) == len(graph.nodes):
            drawn.edges.append(Edge(source(name), drawn.add([Box((short_name(name),), INTERFACE)])))
    return drawn


def _neighbourhood(graph: Graph, facts: Mapping[str, Facts], around: str | None, limit: int | None) -> set[Node]:
    if around is not None:
        check_names([around], value_names(graph), "value")
    elif len(graph.nodes) <= (limit or WHOLE):
        return set(graph.nodes)
    makers = {name: [node] for node in graph.nodes for name in node.outputs if name}
    users = defaultdict(list)
    for node in graph.nodes:
        for name in node.reads:
            users[name].append(node)

    def is_shape(name: str) -> bool:
        return facts[name].contents is not None

    def neighbours(step: tuple[Node, int]) -> Iterator[tuple[Node, int]]:
        """A walk never turns round: a mask that every layer uses would fill the picture with loose ends."""
        node, direction = step
        if direction <= 0:
            operands = (name for name in node.reads if name in makers and (is_shape(centre) or not is_shape(name)))
            yield from ((makers[name][0], -1) for name in operands)
        if direction >= 0:
            yield from ((user, 1) for name in node.outputs if name for user in users[name][:MAX_USERS])

    centre = around or graph.outputs[0]
    starts = [(node, 0) for node in makers.get(centre) or users[centre][:MAX_USERS]]
    return {node for node, _ in nearest(starts, neighbours, limit or NEAR)}


def _lines(graph: Graph, node: Node, facts: Mapping[str, Facts], look: Look) -> Iterator[str]:
    yield clipped(node.op)
    if cost := look.costs.get(node):
        yield f"cost {cost}"
    if any(name in graph.constants for name in node.inputs):
        yield clipped(", ".join(repr(graph.constants[n]) if n in graph.constants else "·" for n in node.inputs))
    if attrs := [f"{key}={_attribute(value)}" for key, value in node.attrs.items() if key not in NOTES]:
        yield clipped(" ".join(attrs))
    for name in [name for name in node.outputs if name][:3]:
        lines = [short_name(name), *[short_type(facts[name].type, look.sizes)] * (facts[name].dtype != UNKNOWN)]
        yield from [": ".join(lines)] if len(name) < 10 else lines


def _attribute(value: Any) -> str:
    if isinstance(value, Graph):
        return f"<{len(value.nodes)} nodes>"
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return f"[{','.join(map(_attribute, value[:8]))}{',…' * (len(value) > 8)}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def to_networkx(graph: Graph) -> Any:
    """A MultiDiGraph with a vertex for each value. An edge leads from an operand to a result, and has its `index`."""
    import networkx

    facts, network = analyse(graph).facts, networkx.MultiDiGraph(outputs=list(graph.outputs))
    for names, op in ((graph.inputs, "input"), (graph.constants, "constant")):
        network.add_nodes_from((name, {"op": op, "type": str(facts[name].type)}) for name in names)
    for node in graph.nodes:
        for result in filter(None, node.outputs):
            network.add_node(result, op=node.op, type=str(facts[result].type), node=node.name)
            network.add_edges_from((name, result, {"index": i}) for i, name in enumerate(node.reads) if name)
    return network
