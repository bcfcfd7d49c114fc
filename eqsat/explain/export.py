"""An e-graph for other tools."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from eqsat.explain.record import MAX_ELEMENTS, Record
from eqsat.graph.constants import Literal
from eqsat.ops import Input, Opaque
from eqsat.select.candidates import Candidate
from eqsat.select.choice import Choice
from eqsat.select.problem import available

VERSION = 1


def serialized(record: Record, start: Choice | None) -> dict[str, Any]:
    """The e-graph in the egraph-serialize format, with a node for each way to write an e-node, and its cost.

    An e-node that extraction could not choose, since the target cannot write it or a later stage has set it aside,
    is `subsumed`, and costs more than any graph.
    """
    egraph, find = record.egraph, record.find
    candidates = _computable(record, available(record.selector, start))
    forbidden = 2 * math.fsum(candidate.cost for candidate in candidates if candidate.cost < math.inf) + 1
    offered = {egraph.original(candidate.enode) for candidate in candidates}
    others = (node for node in range(len(egraph.nodes)) if node not in offered and node not in egraph.twins)
    entries = [*candidates, *(Candidate(node, egraph.nodes[node].operands, math.inf) for node in others)]
    first = {find(entry.enode): f"n{index}" for index, entry in reversed(list(enumerate(entries)))}
    nodes = {
        f"n{index}": {
            "op": " ".join(entry.ops) or record.text(entry.enode),
            "children": [first[find(operand)] for operand in entry.operands],
            "eclass": f"c{find(entry.enode)}",
            "cost": min(entry.cost, forbidden),
            "subsumed": index >= len(candidates),
            "enode": egraph.original(entry.enode),
            **_operator(record, entry),
        }
        for index, entry in enumerate(entries)
    }
    return {
        "version": VERSION,
        "nodes": nodes,
        "root_eclasses": [f"c{leader}" for leader in dict.fromkeys(map(find, record.lowered.roots))],
        "class_data": {f"c{leader}": {"type": str(egraph.facts(leader).type)} for leader in sorted(first)},
    }


def _operator(record: Record, entry: Candidate) -> dict[str, Any]:
    """The e-node's operator and attributes in the terms of eqsat.ops; for one that we do not model, in the file's."""
    op, attrs, _ = record.egraph.nodes[entry.enode]
    if op is Opaque:
        return {"operator": attrs[0][0], "attrs": _plain(entry.original.node.attrs if entry.original else {})}
    return {"operator": op.name, "attrs": _plain({"name": attrs[0]} if op is Input else dict(zip(op.attrs, attrs)))}


def _plain(value: Any) -> Any:
    """For JSON. A weight, a dynamic size, an element type and an infinity become text."""
    if isinstance(value, Literal) and value.size <= MAX_ELEMENTS:
        return _plain(value.array().tolist())
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    is_json = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)


def _computable(record: Record, candidates: list[Candidate]) -> list[Candidate]:
    """The format names an operand by one of its nodes, so it cannot say that a class has none."""
    waiting = {candidate: set(map(record.find, candidate.operands)) for candidate in candidates}
    users = defaultdict(list)
    for candidate, operands in waiting.items():
        for operand in operands:
            users[operand].append(candidate)
    ready = [candidate for candidate in candidates if not candidate.operands]
    for candidate in ready:
        for user in users.pop(leader := record.find(candidate.enode), ()):
            waiting[user].remove(leader)
            ready += [] if waiting[user] else [user]
    return [candidate for candidate in candidates if not waiting[candidate]]


def to_networkx(record: Record) -> Any:
    import networkx

    network = networkx.MultiDiGraph(roots=[f"c{record.find(root)}" for root in record.lowered.roots])
    for leader, members in list(record.members.items()):
        type, chosen = str(record.egraph.facts(leader).type), record.chosen.get(leader)
        network.add_node(f"c{leader}", kind="class", type=type, names=record.class_names(leader))
        for node in members:
            op, _, operands = record.egraph.nodes[node]
            data = {"op": op.name, "text": record.text(node), "cost": record.price(node)}
            network.add_node(f"n{node}", kind="node", chosen=chosen is not None and chosen.enode == node, **data)
            network.add_edge(f"n{node}", f"c{leader}")
            network.add_edges_from((f"c{record.find(n)}", f"n{node}", {"index": i}) for i, n in enumerate(operands))
    return network
