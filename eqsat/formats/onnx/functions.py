"""Writing out a model's local functions."""

import graphlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from eqsat.errors import EqsatError, brief
from eqsat.graph.limits import check_nodes


def graphs_in(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Any) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for body in graphs_in(node):
            yield from all_nodes(body.node)


def inlined(model: ModelProto) -> ModelProto:
    """Local functions are written out, so that each call is optimized with what is known at its place."""
    import onnx.inliner

    bodies: dict[Any, Any] = {(f.domain, f.name, f.overload): f.node for f in model.functions}
    calls = {
        key: Counter((node.domain, node.op_type, node.overload) for node in all_nodes(nodes))
        for key, nodes in {**bodies, None: model.graph.node}.items()
    }
    sizes: dict[Any, int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = sum(sizes[callee] * n for callee, n in calls[key].items()) if key in calls else 1
    except graphlib.CycleError:
        raise EqsatError("a local function calls itself") from None
    check_nodes(sizes[None])
    try:
        return onnx.inliner.inline_local_functions(_explicit(model))
    except Exception as error:  # the C++ library raises several kinds
        raise EqsatError(f"its local functions cannot be written out: {brief(error)}") from error


def _explicit(original: ModelProto) -> ModelProto:
    """ONNX's inliner forgets a function's default attributes, and the operator sets that only it imports."""
    model = ModelProto()
    model.CopyFrom(original)
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(nodes):
            given = {attribute.name for attribute in node.attribute}
            known = defaults.get((node.domain, node.op_type, node.overload), ())
            node.attribute.extend(attribute for attribute in known if attribute.name not in given)
    for entry in (entry for function in model.functions for entry in function.opset_import):
        if (entry.domain or "ai.onnx") not in [own.domain or "ai.onnx" for own in model.opset_import]:
            model.opset_import.append(entry)
    return model
