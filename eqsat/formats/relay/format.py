"""Relay as a Format."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eqsat.formats import normal_forms
from eqsat.formats.relay import write
from eqsat.formats.relay.operators import RELAY
from eqsat.formats.relay.records import CallRecord, Module, pool_key
from eqsat.formats.vocabulary import DTYPES, Tabled
from eqsat.graph import Graph, Node
from eqsat.graph.types import UNKNOWN
from eqsat.ops import Facts
from eqsat.ops.format import Attachment
from eqsat.support.files import replacing
from eqsat.targets.onnx_runtime import LIKE_ONNX_RUNTIME


class Relay(Tabled):
    name = "Relay"
    vocabulary = RELAY
    target = replace(LIKE_ONNX_RUNTIME, spellers=[normal_forms.WEIGHT_BY_ROWS])

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        """The types that TVM inferred and printed, unless an edit has changed the operands."""
        record = node.source if isinstance(node.source, CallRecord) else CallRecord((), False, ())
        pairs = ((was.type(""), now.type) for was, now in zip(record.operands, operands) if was and now)
        if not record.types or any(was.conflicts_with(now) for was, now in pairs):
            return super().opaque_results(node, operands)
        types: Sequence[Any] = record.types
        return [Facts(DTYPES.get(declared.dtype, UNKNOWN), declared.shape) for declared in types]

    def is_random(self, node: Node) -> bool:
        return node.op.startswith("random.")

    def remarks(self, graph: Graph) -> Sequence[str]:
        absent = graph.source.absent if isinstance(graph.source, Module) else {}
        if not (indices := [index for name, index in absent.items() if name in graph.missing]):
            return ()
        which = pool_key(indices[0]) + (f" and {len(indices) - 1} more" if len(indices) > 1 else "")
        return [
            f"the constant pool (#[metadata]) is missing from the text, so the value of {which} is unknown and"
            " whatever uses it stays; print the module with astext(show_meta_data=True)"
        ]

    def save(self, graph: Graph, path: Path) -> None:
        with replacing(path) as file:
            file.writelines(f"{line}\n".encode() for line in write.lines(graph))

    def attachments(self, graph: Graph) -> Iterable[Attachment]:
        module = graph.source if isinstance(graph.source, Module) else Module()
        yield from (Attachment(key, f"the function's attribute {key}", value) for key, value in module.attrs.items())
        yield Attachment("definitions", "the other definitions", module.others)

    def model(self, graph: Graph) -> str:
        return "".join(f"{line}\n" for line in write.lines(graph))
