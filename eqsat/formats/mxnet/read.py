"""From symbol JSON of any dialect to a graph."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eqsat.formats.mxnet import params
from eqsat.formats.mxnet.format import MXNet
from eqsat.formats.mxnet.records import (
    BATCH_NORMS,
    LOSSES,
    MISSING,
    MISSING_VERSION,
    STATES,
    NodeRecord,
    Symbol,
    parsed,
    value_of,
)
from eqsat.formats.mxnet.shapes import WEIGHTED
from eqsat.formats.text import Text, quoted
from eqsat.formats.vocabulary import MAX_RESULTS, check_values, is_possible
from eqsat.graph import Constant, Graph, Names, Node, TensorType, dims
from eqsat.graph.limits import check_nodes
from eqsat.graph.types import FLOAT32
from eqsat.support.errors import EqsatError, printable
from eqsat.support.files import about, entry_of

_DIALECTS = ("param", "attr", "attrs")
_NODE_KEYS = {"op", "name", "inputs", "backward_source_id", "control_deps", *_DIALECTS}
_GRAPH_KEYS = {"nodes", "arg_nodes", "node_row_ptr", "heads"}
_SPLITS = ("SliceChannel", "split")


@dataclass(eq=False)
class _Entry:
    """A node as the file has it. A variable's operator is "null"."""

    op: str
    name: str
    attrs: dict[str, str]
    inputs: list[tuple["_Entry", int]]
    states: tuple[int, ...] = ()
    rest: Any = None
    results: int = 1


def read(path: Path) -> Graph:
    """`path` is a symbol file, or the weights of one epoch, which stand for the symbol beside them."""
    symbol, epochs = (params.symbol_of(path), [path]) if params.is_weights(path) else (path, params.beside(path))
    with about(symbol):
        reader = _Reader(Text.read(symbol))
        if len(epochs) > 1:
            which = f"{epochs[0].name} to {epochs[-1].name}"
            raise EqsatError(printable(f"it has {len(epochs)} epochs, {which}; pass one of those files in its place"))
        stored = epochs[0] if epochs else None
        reader.symbol.files = (entry_of(symbol), entry_of(stored)) if stored else None
        return reader.graph(params.read(stored) if stored else {}, stored)


class _Reader:
    def __init__(self, text: Text) -> None:
        self.text, table = text, text.json()
        if not isinstance(table, dict) or not all(isinstance(table.get(key), list) for key in ("nodes", "heads")):
            raise text.at_line(1, 'this JSON is no MXNet symbol, which has the lists "nodes" and "heads"')
        check_nodes(len(table["nodes"]))
        self.symbol = Symbol(rest={key: value for key, value in table.items() if key not in _GRAPH_KEYS})
        self.entries: list[_Entry] = []
        self.variables: dict[str, _Entry] = {}
        for index, node in enumerate(table["nodes"]):
            try:
                self.entries.append(self.entry(node))
            except EqsatError as error:
                raise text.error(self.offset_of(index), f"node {index}: {error}") from error
        try:
            self.heads = self.results(table["heads"] or None)
        except EqsatError as error:
            raise text.error(max(text.content.rfind('"heads"'), 0), f"the heads: {error}") from error

    def offset_of(self, index: int) -> int:
        content, decoder = self.text.content, json.JSONDecoder()
        found = re.search(r'"nodes"\s*:\s*\[\s*', content)
        offset = found.end() if found else 0
        with suppress(ValueError):  # a second "nodes" key may have led us astray; it is only for a message
            for _ in range(index):
                offset = content.index(",", decoder.raw_decode(content, offset)[1]) + 1
                while content[offset].isspace():
                    offset += 1
        return offset

    def entry(self, node: Any) -> _Entry:
        if not isinstance(node, dict) or not isinstance(node.get("name"), str) or not isinstance(node.get("op"), str):
            raise EqsatError('it needs an "op" and a "name"')
        if node.get("control_deps") or node.get("backward_source_id", -1) != -1:
            raise EqsatError("it belongs to a backward pass, which cannot be read")
        parts = [node.get(key, {}) for key in _DIALECTS]
        if not all(isinstance(part, dict) and all(isinstance(v, str) for v in part.values()) for part in parts):
            raise EqsatError("its attributes are not all strings")
        if "attr" in node and "param" not in node:
            self.symbol.key = "attr"
        attrs = {key: value for part in parts for key, value in part.items()}
        if node["op"] == "null":
            return self.variable(node["name"], attrs)
        entry = _Entry(node["op"], node["name"], attrs, self.results(node.get("inputs")))
        entry.states = tuple(i for i, (_, _, *version) in enumerate(node["inputs"]) if any(version))
        entry.rest = {key: value for key, value in node.items() if key not in _NODE_KEYS}
        count = value_of(attrs.get("num_outputs", "1")) if entry.op in _SPLITS else 1
        if not isinstance(count, int) or not 0 < count <= MAX_RESULTS:
            raise EqsatError(f"num_outputs is not a number from 1 to {MAX_RESULTS}")
        entry.results = count
        self.upgrade(entry, "param" in node)
        return entry

    def upgrade(self, entry: _Entry, is_old: bool) -> None:
        """Spells out what early versions implied."""
        if entry.op in BATCH_NORMS and len(entry.inputs) == min(STATES):
            entry.inputs += [(self.variable(f"{entry.name}_{state}".lstrip("_"), {}), 0) for state in STATES.values()]
        # The oldest dialect lists every attribute that its version had.
        if is_old and entry.op == "Pooling" and not entry.attrs.keys() & {"pooling_convention", "global_pool"}:
            entry.attrs["pooling_convention"] = "full"
            self.remark("the file is from 2015, when pooling rounded its size up; that is pooling_convention=full now")

    def remark(self, text: str) -> None:
        self.symbol.remarks += [printable(text)] * (printable(text) not in self.symbol.remarks)

    def variable(self, name: str, attrs: dict[str, str]) -> _Entry:
        if not name:
            raise EqsatError("a variable needs a name")
        if attrs.get(MISSING, MISSING_VERSION) != MISSING_VERSION:
            raise EqsatError(f"eqsat's mark is not of version {MISSING_VERSION}, which this eqsat reads")
        _declared(name, attrs)
        return self.variables.setdefault(name, _Entry("null", name, attrs, []))

    def results(self, items: Any) -> list[tuple[_Entry, int]]:
        if not isinstance(items, list) or not all(map(_is_reference, items)):
            raise EqsatError("expected a list of [node, result] pairs")
        for index, result, *_ in items:
            if index >= len(self.entries):
                raise EqsatError(f"node {index} does not come before it")
            entry = self.entries[index]
            if result >= (entry.results if entry.op in ("null", *_SPLITS) else MAX_RESULTS):
                raise EqsatError(f"{quoted(entry.name)} has no result {result}")
            entry.results = max(entry.results, result + 1)
        return [(self.entries[index], result) for index, result, *_ in items]

    def graph(self, stored: dict[str, Constant], path: Path | None) -> Graph:
        operators = [entry for entry in self.entries if entry.op != "null"]
        check_values(sum(entry.results for entry in operators))
        fresh = Names(self.variables).fresh
        names = {entry: [name] for name, entry in self.variables.items()}
        for entry in operators:
            first = fresh(entry.name or entry.op or "value")
            names[entry] = [first, *(fresh(f"{first}:{index}") for index in range(1, entry.results))]
        constants = self.constants(stored)
        labels = self.labels(operators) - constants.keys()
        self.symbol.variables = {name: entry.attrs for name, entry in self.variables.items()}
        inputs = {
            name: _declared(name, attrs)
            for name, attrs in self.symbol.variables.items()
            if name not in constants and name not in labels
        }
        weights = {name for name in inputs if MISSING in self.symbol.variables[name]}
        if not constants and not weights:
            weights = self.weights(operators)
        if path and stored and not constants:
            self.remark(f"no array in {path.name} has the name of a variable")
        elif path and not path.name.endswith("-0000.params"):
            self.remark(f"the weights are those of {path.name}")
        format = MXNet()
        graph = Graph(
            format,
            inputs,
            tuple(names[entry][result] for entry, result in self.heads),
            tuple(_node(entry, names, labels) for entry in operators),
            constants,
            missing={name: "constant" for name in inputs if name in weights},
            source=self.symbol,
        )
        graph = format.completed(graph)
        self.symbol.inputs = graph.inputs
        return graph

    def constants(self, stored: dict[str, Constant]) -> dict[str, Constant]:
        keys = {name: key for name in self.variables for key in (name, f"aux:{name}", f"arg:{name}") if key in stored}
        self.symbol.prefixed = all(key != name for name, key in keys.items())
        return {name: stored[key] for name, key in keys.items()}

    def labels(self, operators: list[_Entry]) -> set[str]:
        """The variables that are read only as the label of a loss."""
        uses = Counter(source for inputs in (self.heads, *(e.inputs for e in operators)) for source, _ in inputs)
        uses.subtract(entry.inputs[1][0] for entry in operators if entry.op in LOSSES and len(entry.inputs) == 2)
        return {entry.name for entry, count in uses.items() if entry.op == "null" and not count}

    def weights(self, operators: list[_Entry]) -> set[str]:
        """Which variables would be weights, where no file says so. Gluon notes a learning rate on each."""
        operands = (source for entry in operators if entry.op in WEIGHTED for source, _ in entry.inputs[1:])
        noted = (entry for entry in self.variables.values() if entry.attrs.keys() & {"__init__", "__wd_mult__"})
        return {entry.name for entry in (*operands, *noted) if entry.op == "null"}


def _is_reference(item: Any) -> bool:
    return isinstance(item, list) and 2 <= len(item) <= 3 and all(type(n) is int and n >= 0 for n in item)


def _declared(name: str, attrs: Any) -> TensorType:
    """An unknown size is 0, or -1 in later versions."""
    code, shape = value_of(attrs.get("__dtype__", "-1")), value_of(attrs.get("__shape__", "None")) or ()
    shape = (shape,) if isinstance(shape, int) else shape
    if not isinstance(shape, tuple) or not all(type(n) is int for n in shape if n is not None):
        raise EqsatError(f"{quoted(attrs['__shape__'])} is no shape")
    sizes = tuple(n if n and n > 0 else dims.size(f"?{name}.{i}") for i, n in enumerate(shape))
    if not is_possible(sizes):
        raise EqsatError(f"the shape {quoted(attrs['__shape__'])} is impossibly large")
    is_known = isinstance(code, int) and 0 <= code < len(params.DTYPES)
    return TensorType(params.DTYPES[code] if is_known else FLOAT32, sizes or None)


def _node(entry: _Entry, names: dict[_Entry, list[str]], labels: set[str]) -> Node:
    inputs = [names[source][result] for source, result in entry.inputs]
    label = inputs.pop() if entry.op in LOSSES and inputs[1:] and inputs[-1] in labels else None
    record = NodeRecord(entry.attrs, names[entry][0], entry.states, label, entry.rest)
    return Node(entry.op, tuple(inputs), tuple(names[entry]), parsed(entry.attrs), entry.name, record)
