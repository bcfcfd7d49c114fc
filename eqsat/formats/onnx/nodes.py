"""From our nodes to ONNX's."""

from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto, helper, numpy_helper

from eqsat.graph import Constant, Graph, Node


@cache
def schema_of(op: str, opset: int) -> onnx.defs.OpSchema | None:
    """Of an operator of the standard domain."""
    try:
        schema = onnx.defs.get_schema(op, opset, "")
    except (onnx.defs.SchemaError, TypeError):
        return None
    return None if schema.deprecated else schema


def node_proto(node: Node, proto: NodeProto | None = None) -> NodeProto:
    """Fills in `proto`, or a new message, with all but the contents of the node's bodies."""
    proto = NodeProto() if proto is None else proto
    if node.source is None:
        domain, _, proto.op_type = node.op.rpartition("::")
        if domain:
            proto.domain = domain
        proto.attribute.extend(_attribute(name, value) for name, value in node.attrs.items())
    else:
        proto.CopyFrom(node.source)
    if node.name:
        proto.name = node.name
    proto.input[:], proto.output[:] = node.inputs, node.outputs
    return proto


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, Graph):
        value = onnx.GraphProto()
    elif isinstance(value, Constant):
        value = numpy_helper.from_array(value.array())
    elif isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    elif isinstance(value, tuple | list) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return helper.make_attribute(name, value)
