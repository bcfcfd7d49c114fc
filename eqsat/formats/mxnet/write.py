"""From a graph to symbol JSON and its arrays."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from eqsat.formats.mxnet.params import DTYPES
from eqsat.formats.mxnet.records import BATCH_NORMS, MISSING, MISSING_VERSION, STATES, NodeRecord, Strings, Symbol
from eqsat.formats.text import quoted
from eqsat.graph import Constant, Graph, Node, TensorType
from eqsat.graph.constants import literal
from eqsat.ops.format import Attachment
from eqsat.support.errors import EqsatError

_TABLE = re.compile(r"\[\s*-?\d[^\]]*")  # in an initializer: `mx.init.Constant(table)` is saved with its numbers


def files(graph: Graph) -> tuple[str, dict[str, Constant]]:
    """The JSON, and the arrays under the names that they are stored with."""
    writer = _Writer(graph.pruned())
    return writer.text(), writer.arrays()


def attachments(graph: Graph) -> Iterator[Attachment]:
    writer = _Writer(graph.pruned())
    for entry in writer.entries:
        name, attrs = entry["name"], entry.get(writer.symbol.key, {})
        yield Attachment(name, f"the attributes of '{name}'", entry)
        if name in graph.missing and (table := _TABLE.search(attrs.get("__init__", ""))):
            values = literal([float(number) for number in re.findall(r"\d+\.?\d*", table[0])])
            yield Attachment(name, f"the __init__ of '{name}'", values)
    yield from (Attachment(key, f"the entry '{key}'", value) for key, value in writer.symbol.rest.items())


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.symbol = graph.source if isinstance(graph.source, Symbol) else Symbol()
        self.entries: list[dict[str, Any]] = []
        self.places: dict[str, tuple[int, int]] = {}  # of each value: its node, and which result it is
        self.versions: Counter[str] = Counter()  # how often each state has been overwritten
        # MXNet ignores a variable that nothing reads. It is written for the sake of `restore`.
        for name in (name for name in graph.inputs if name not in graph.missing):
            self.place(name)
        for node in graph.nodes:
            self.add_node(node)
        for name in (*graph.outputs, *graph.missing):
            self.place(name)

    def add(self, op: str, name: str, attrs: Strings, inputs: list[list[int]]) -> int:
        self.entries.append({"op": op, "name": name, **({self.symbol.key: attrs} if attrs else {}), "inputs": inputs})
        return len(self.entries) - 1

    def place(self, name: str) -> tuple[int, int]:
        """A variable is written where it is first read."""
        if name not in self.places:
            self.places[name] = self.add("null", name, self.variable_attrs(name), []), 0
        return self.places[name]

    def variable_attrs(self, name: str) -> Strings:
        """A weight gets its type, since MXNet infers that only for a layer's own."""
        attrs = {key: text for key, text in self.symbol.variables.get(name, {}).items() if key != MISSING}
        if value := self.graph.constants.get(name):
            return attrs | _type_attrs(name, TensorType(value.dtype, value.shape))
        if name in self.graph.missing:
            if name not in self.symbol.inputs and _TABLE.search(attrs.get("__init__", "")):  # it has been stripped
                del attrs["__init__"]
            return attrs | _type_attrs(name, self.graph.inputs[name]) | {MISSING: MISSING_VERSION}
        is_new = name in self.graph.inputs and self.graph.inputs[name] != self.symbol.inputs.get(name)
        return attrs | _type_attrs(name, self.graph.inputs[name]) if is_new else attrs

    def add_node(self, node: Node) -> None:
        record = node.source
        if not isinstance(record, NodeRecord):
            record = NodeRecord({key: str(value) for key, value in node.attrs.items()}, "", (), None, {})
        states = STATES if node.op in BATCH_NORMS else record.states
        inputs = []
        for index, name in enumerate((*node.inputs, *filter(None, [record.label]))):
            self.versions[name] += index in states
            inputs.append([*self.place(name), self.versions[name] * (index in states)])
        # MXNet names a value after its node, so a node takes the name of the value that it now makes.
        keeps_name = node.outputs[0] == record.result or (len(node.outputs) > 1 and node.name)
        number = self.add(node.op, node.name if keeps_name else node.outputs[0], record.attrs, inputs)
        self.entries[number].update(record.rest)
        self.places.update((name, (number, index)) for index, name in enumerate(node.outputs))

    def text(self) -> str:
        rest = {
            "arg_nodes": [index for index, entry in enumerate(self.entries) if entry["op"] == "null"],
            "heads": [[*self.places[name], 0] for name in self.graph.outputs],
            **self.symbol.rest,
        }
        nodes = ",\n".join(f"    {_json(entry)}" for entry in self.entries)
        parts = [f'  "nodes": [\n{nodes}\n  ]', *(f"  {_json(key)}: {_json(value)}" for key, value in rest.items())]
        return "{\n" + ",\n".join(parts) + "\n}\n"

    def arrays(self) -> dict[str, Constant]:
        def key(name: str) -> str:
            return f"{'aux' if self.versions[name] else 'arg'}:{name}" if self.symbol.prefixed else name

        return {key(name): self.graph.constants[name] for name in self.places if name in self.graph.constants}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)  # MXNet's parser has no \u


def _type_attrs(name: str, type: TensorType) -> dict[str, str]:
    if type.dtype not in DTYPES:
        raise EqsatError(f"MXNet cannot hold {quoted(name)}, which is {type}")
    shape = tuple(dim if isinstance(dim, int) else 0 for dim in type.shape or ())
    return {"__dtype__": str(DTYPES.index(type.dtype)), **({"__shape__": str(shape)} if shape else {})}
