"""What an ONNX file holds beside its constants and its nodes' plain attributes."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from eqsat.formats.onnx.tensors import Tensors
from eqsat.graph import Graph
from eqsat.ops.format import Attachment


def attachments(shell: ModelProto, graph: Graph) -> Iterator[Attachment]:
    for function in shell.functions:
        yield Attachment(function.name, f"the local function '{function.name}'", _plain(function))
    # Where weights are missing, the training graphs are not written.
    yield from _fields(shell, "the model", "functions", *["training_info"] * bool(graph.missing))
    for part in graph.walk():
        if isinstance(part.source, GraphProto):
            yield from _fields(part.source, f"the graph '{part.source.name}'")
        for node in part.nodes:
            name = node.name or next(filter(None, node.outputs), node.op)
            for key, value in node.attrs.items():
                if isinstance(value, AttributeProto):
                    yield Attachment(name, f"the attribute {key} of '{name}'", _plain(value))
            if isinstance(source := node.source, NodeProto):
                notes = (source.doc_string, *source.metadata_props, *(each.doc_string for each in source.attribute))
                yield Attachment(name, f"the notes on '{name}'", [*map(_plain, notes)])


def _fields(message: Any, owner: str, *skipped: str) -> Iterator[Attachment]:
    for field, value in message.ListFields():
        if field.name == "metadata_props":
            yield from (Attachment(each.key, f"the metadata entry '{each.key}'", each.value) for each in value)
        elif field.name not in skipped:
            yield Attachment(field.name, f"the {field.name} of {owner}", _plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, SparseTensorProto):
        return Tensors().sparse(value)
    if isinstance(value, TensorProto):
        return Tensors().constant(value)
    if isinstance(value, Message):
        return {field.name: _plain(item) for field, item in value.ListFields()}
    return value if isinstance(value, str | bytes | int | float) else [*map(_plain, value)]
