"""Keeping ONNX Runtime from fusing a normalization wrongly, or into a slow kernel.

It takes `Pow -> ReduceMean -> Add -> Sqrt -> Div` for one by the operators' names. Depending on its version, it does
not look at `keepdims`, the exponent or the order of operands, and puts 1e-5 for an epsilon that is not one float32 on
the right of the Add. A rewrite can complete such a chain, as `x * Reciprocal(s) -> x / s` does.
"""

from collections.abc import Iterator
from dataclasses import replace

from eqsat.graph import Graph, Node, dims
from eqsat.graph.types import FLOAT32

SUM_BROADCASTS_SINCE = 8
NOTICEABLE = 4096  # elements


def unfusable(graph: Graph, original: Graph) -> Graph:
    """With a Sum, which no fusion looks for, as the Add of each false normalization that `original` does not have."""
    if not (found := dict(_false_norms(graph))) or graph.format.opset < SUM_BROADCASTS_SINCE:
        return graph
    old = {add.outputs for add, _ in _false_norms(original)}

    def respelled(add: Node) -> Node:
        if found[add]:  # it is a normalization, so the runtime may go on fusing it
            return Node("Add", add.inputs[::-1], add.outputs, name=add.name)
        return Node("Sum", add.inputs, add.outputs, name=add.name)

    nodes = (respelled(node) if node in found and node.outputs not in old else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def without_skip_norms(graph: Graph) -> Graph:
    """With a Sum as each residual sum before a layer norm. Fused, the two take eight times as long.

    A Sum is a little slower than an Add. Dynamic sizes need none, since the writer gives them names that differ.
    """
    if graph.format.opset < SUM_BROADCASTS_SINCE:
        return graph
    normalized = {node.inputs[0] for node in graph.nodes if node.op in ("LayerNormalization", "ReduceMean")}

    def is_skip(node: Node) -> bool:
        if node.op != "Add" or node.outputs[0] not in normalized:
            return False
        types = (graph.types.get(name) or graph.inputs.get(name) for name in node.inputs)
        shapes = [type.shape for type in types if type and type.shape and dims.is_static(type.shape)]
        return [*map(len, shapes)] == [3, 3] and dims.span(dims.product(shapes[0]))[0] >= NOTICEABLE

    nodes = (Node("Sum", node.inputs, node.outputs, name=node.name) if is_skip(node) else node for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _false_norms(graph: Graph) -> Iterator[tuple[Node, bool]]:
    """The Add of each, and whether the order of its operands is the only flaw."""
    producers = {name: node for node in graph.nodes for name in node.outputs}

    def before(node: Node | None, op: str) -> Node | None:
        operands = (producers.get(name) for name in node.inputs) if node else ()
        # The fusions look through casts.
        uncast = (producers.get(each.inputs[0]) if each and each.op == "Cast" else each for each in operands)
        return next((each for each in uncast if each and each.op == op), None)

    for div in (node for node in graph.nodes if node.op == "Div"):
        root = before(div, "Sqrt")
        mean = before(add := before(root, "Add"), "ReduceMean")
        if not (root and add and mean and (power := before(mean, "Pow"))):
            continue
        exponent, sub = graph.constants.get(power.inputs[-1]), before(power, "Sub")
        centre = before(sub, "ReduceMean")
        is_swapped = add.inputs[0] not in mean.outputs
        epsilon = graph.constants.get(add.inputs[not is_swapped])
        is_norm = (
            div.inputs[-1] in root.outputs
            and all(each.attrs.get("keepdims", 1) for each in (mean, centre) if each)
            and not (sub and centre and sub.inputs[0] in centre.outputs)
            and bool(exponent and exponent.size == 1 and exponent.array().item() == 2)
            and bool(epsilon and epsilon.size == 1 and epsilon.dtype == FLOAT32)
        )
        if is_swapped or not is_norm:
            yield add, is_norm
