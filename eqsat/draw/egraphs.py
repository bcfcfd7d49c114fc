"""An e-graph as a diagram: a frame for each class, and in it a box for each node."""

from collections.abc import Hashable, Iterator

from eqsat.draw.diagram import MARKED, OUTSIDE, PLAIN, Box, Diagram, Edge, clipped, nearest, short_name, short_type
from eqsat.explain.record import Record, constant_text
from eqsat.ops import Const, Term
from eqsat.ops.notation import written
from eqsat.ops.op import Ref

NEAR = 7  # classes
MAX_MEMBERS = 4


def diagram(record: Record, around: str | None, limit: int | None) -> Diagram:
    find, egraph = record.find, record.egraph
    centres = [record.node(around)] if around else record.lowered.roots

    def operands(leader: int) -> Iterator[int]:
        found = (find(operand) for node in _shown(record, leader) for operand in egraph.nodes[node].operands)
        return (operand for operand in found if not _is_plain_constant(record, operand))

    classes = nearest(map(find, centres), operands, limit or NEAR)
    title = f"{len(classes)} of {len(record.members)} classes" + "; the extracted nodes are green" * bool(record.chosen)
    drawn = Diagram(title)
    groups = {leader: drawn.add(list(_boxes(record, leader)), _heading(record, leader)) for leader in classes}
    for leader in classes:
        for box, node in enumerate(_shown(record, leader)):
            for operand in dict.fromkeys(map(find, egraph.nodes[node].operands)):
                if operand in groups and operand != leader:
                    drawn.edges.append(Edge(groups[operand], groups[leader], box, _is_chosen(record, node)))
    return drawn


def _is_plain_constant(record: Record, leader: int) -> bool:
    """It is written where it is used, and needs no frame."""
    return all(record.egraph.nodes[node].op is Const for node in record.members[leader])


def _is_chosen(record: Record, node: int) -> bool:
    candidate = record.chosen.get(record.find(node))
    return candidate is not None and candidate.enode == node


def _distinct(record: Record, leader: int) -> list[int]:
    """The extracted node, then those of the input graph, then the oldest."""
    first: dict[Hashable, int] = {}
    for node in sorted(record.members[leader], key=lambda node: (not _is_chosen(record, node), node)):
        enode = record.egraph.nodes[node]
        first.setdefault((enode.head, tuple(map(record.find, enode.operands))), node)
    return list(first.values())


def _shown(record: Record, leader: int) -> list[int]:
    return _distinct(record, leader)[:MAX_MEMBERS]


def _name(record: Record, node: int) -> str:
    leader = record.find(node)
    return record.label(node) if _is_plain_constant(record, leader) else short_name(record.label(leader))


def _text(record: Record, node: int) -> str:
    def name(part: Term) -> str | None:
        return _name(record, part.attrs[0]) if part.op is Ref else constant_text(part)

    return clipped(written(record.egraph.term(node), name), 50)


def _heading(record: Record, leader: int) -> str:
    names = dict.fromkeys([_name(record, leader), *map(short_name, record.class_names(leader)[:2])])
    return f"{' = '.join(names)}: {short_type(record.egraph.facts(leader).type, record.selector.sizes)}"


def _boxes(record: Record, leader: int) -> Iterator[Box]:
    for node in _shown(record, leader):
        price = record.price(node)
        cost = "cannot be written" if price is None else f"cost {price:.4g}"
        yield Box((_text(record, node), cost), MARKED if _is_chosen(record, node) else PLAIN)
    if (more := len(_distinct(record, leader)) - MAX_MEMBERS) > 0:
        yield Box((f"{more} more",), OUTSIDE)
