"""What ONNX Runtime's fusers and quantizers look for in a graph."""

from collections.abc import Mapping

from eqsat.graph import Graph, Node

PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum", "MatMulInteger")


def attention_masks(graph: Graph) -> list[Node]:
    """The nodes that make, from the elements of an input, what is added to or selects among the scores of a softmax.

    A fuser follows them one by one, back to the input, and gives up at any spelling that it does not know.
    """
    producers = {name: node for node in graph.nodes for name in node.outputs}
    from_input, from_product = set(graph.inputs), set[str]()
    for node in graph.nodes:
        if node.op in PRODUCTS or from_product.intersection(node.inputs):
            from_product.update(() if node.op in ("Shape", "Size") else node.outputs)
        elif from_input.intersection(node.inputs) and node.op not in ("Shape", "Size"):
            from_input.update(filter(None, node.outputs))
    scores = (producers.get(node.inputs[0]) for node in graph.nodes if node.op == "Softmax" and node.inputs)
    masks = [name for node in scores if node and node.op in ("Add", "Where") for name in node.inputs]
    return _ancestors(masks, {name: node for name, node in producers.items() if name in from_input})


def position_ids(graph: Graph) -> list[Node]:
    """The nodes that cut a table of positions to the input's length, for an embedding to look up."""
    producers = {name: node for node in graph.nodes for name in node.outputs}
    lookups = (node.inputs for node in graph.nodes if node.op == "Gather" and len(node.inputs) == 2)
    cuts = [(ids, producers[ids]) for table, ids in lookups if table in graph.constants and ids in producers]
    return _ancestors([ids for ids, node in cuts if node.op == "Slice"], producers)


def _ancestors(names: list[str], producers: Mapping[str, Node]) -> list[Node]:
    found: dict[Node, None] = {}
    while names:
        if (node := producers.get(names.pop())) and node not in found:
            found[node] = None
            names += filter(None, node.inputs)
    return list(found)


def looked_for(graph: Graph) -> list[Node]:
    return [*attention_masks(graph), *position_ids(graph)]
