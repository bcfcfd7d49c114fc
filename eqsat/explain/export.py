"""An e-graph for other tools."""

import math
from collections import defaultdict
from typing import Any

from eqsat.engine.choose import Choice, available
from eqsat.engine.offers import Offer
from eqsat.explain.record import Record

VERSION = 1


def serialized(record: Record, start: Choice | None) -> dict[str, Any]:
    """The extraction problem in the egraph-serialize format: a node for each way to write a class, with its cost."""
    find, offers = record.find, _computable(record, available(record.market, start))
    first = {find(offer.enode): f"n{index}" for index, offer in reversed(list(enumerate(offers)))}
    forbidden = 2 * math.fsum(offer.cost for offer in offers if offer.cost < math.inf) + 1
    nodes = {
        f"n{index}": {
            "op": " ".join(offer.ops) or record.text(offer.enode),
            "children": [first[find(operand)] for operand in offer.operands],
            "eclass": f"c{find(offer.enode)}",
            "cost": min(offer.cost, forbidden),
        }
        for index, offer in enumerate(offers)
    }
    return {
        "version": VERSION,
        "nodes": nodes,
        "root_eclasses": [f"c{leader}" for leader in dict.fromkeys(map(find, record.lowered.roots))],
        "class_data": {f"c{leader}": {"type": str(record.egraph.facts(leader).type)} for leader in sorted(first)},
    }


def _computable(record: Record, offers: list[Offer]) -> list[Offer]:
    """The format names an operand by one of its nodes, so it cannot say that a class has none."""
    waiting = {offer: set(map(record.find, offer.operands)) for offer in offers}
    users = defaultdict(list)
    for offer, operands in waiting.items():
        for operand in operands:
            users[operand].append(offer)
    ready = [offer for offer in offers if not offer.operands]
    for offer in ready:
        for user in users.pop(leader := record.find(offer.enode), ()):
            waiting[user].remove(leader)
            ready += [] if waiting[user] else [user]
    return [offer for offer in offers if not waiting[offer]]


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
