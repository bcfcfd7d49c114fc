"""From a net to a graph, with a node for each layer however deep it lies in chains and graphs."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from eqsat.formats.text import Text, quoted
from eqsat.formats.wolfram import textual, wlnet
from eqsat.formats.wolfram.expression import (
    FALSE,
    NONE,
    TRUE,
    Expression,
    Packed,
    Place,
    Symbol,
    arguments,
    head_of,
    parts,
    unpacked,
)
from eqsat.formats.wolfram.format import Wolfram
from eqsat.formats.wolfram.input_form import printed
from eqsat.formats.wolfram.layouts import ROLES, SIZES, layouts_for, release
from eqsat.formats.wolfram.operators import WOLFRAM
from eqsat.formats.wolfram.records import Document, Net, Part, further_fields
from eqsat.formats.wolfram.types import declared, is_layer, name_of, port_type, weights_in
from eqsat.graph import Constant, Graph, Names, Node, TensorType
from eqsat.graph.graph import in_execution_order
from eqsat.graph.limits import check_nodes
from eqsat.graph.types import FLOAT32
from eqsat.support.errors import EqsatError
from eqsat.support.files import about, open_input

LONGEST = 64  # numbers in a packed list that an attribute spells out
Port = tuple[str, ...]  # the arguments of a NetPath
_WORDS = {TRUE: True, FALSE: False, NONE: None, Symbol("Infinity"): math.inf}


def read(path: Path) -> Graph:
    with open_input(path) as file, about(path):
        if file.read(len(wlnet.MAGIC)) == wlnet.MAGIC:
            return _Reader(wlnet.read(path)).graph()
        file.seek(0)
        return _Reader(textual.read(Text.decode(str(path), file.read()))).graph()


class _Reader:
    def __init__(self, document: Document) -> None:
        self.document, net = document, document.net
        _check_layer(net, "the net")
        self.names = Names(net["Inputs"])
        self.inputs = {port: port_type(type, port) for port, type in net["Inputs"].items()}
        self.outputs = tuple(map(self.names.fresh, net["Outputs"]))
        if "" in self.inputs or not self.outputs:
            raise EqsatError("the net has no output, or a port without a name")
        self.nodes: list[Node] = []
        self.copies: dict[str, str] = {}
        self.constants: dict[str, Constant] = {}
        self.missing: dict[str, TensorType] = {}
        self.weights = dict(self.named_weights())
        self.shared = {place: name for place, name in self.weights.items() if place[0] == "SharedArrays"}

    def named_weights(self) -> Iterator[tuple[Place, str]]:
        """A weight is named after its layer and its role, as in `block/2/Weights`, unless our note names it."""
        note = list(reversed(self.document.note))
        self.missing.update(self.document.note)
        if any(self.names.fresh(name) != name for name in self.missing):
            raise EqsatError("eqsat's note gives a weight the name of a port")
        for place, value in weights_in(self.document.net):
            if isinstance(value, Constant):
                self.constants[name := self.names.fresh(name_of(place))] = value
            elif self.document.note:
                name, type = note.pop() if note else ("", None)
                if not type or type.conflicts_with(declared(value, "")._replace(dtype=type.dtype)):
                    raise EqsatError(f"eqsat's note does not fit {quoted(name_of(place))}; delete the note")
            else:
                name = self.names.fresh(name_of(place))
                self.missing[name] = TensorType(FLOAT32, declared(value, name).shape)
            yield place, name

    def graph(self) -> Graph:
        document = self.document
        root = self.part(document.net, (), tuple(self.inputs), self.outputs)
        check_nodes(len(self.nodes))
        if root.parts is not None:
            root.weights = {place: name for place, name in self.weights.items() if place[0] not in _HOLD_PARTS}
        layouts = layouts_for(document.version, (layer.expression for layer in root.layers()))
        return Graph(
            Wolfram(layouts, has_pad_pairs=release(document.version) >= (12, 0)),
            self.inputs | self.missing,
            self.outputs,
            in_execution_order(self.nodes),
            self.constants,
            missing=dict.fromkeys(self.missing, "constant"),
            source=Net(document, root, self.copies),
        )

    def part(self, net: Expression, place: Place, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Part:
        part = Part(name_of(place), net, inputs, outputs)
        is_openable = not place or not (further_fields(net) or net.get("SharedArrays"))
        if is_openable and (edges := _edges(net)) is not None:
            part.parts = self.inner_parts(part, place, edges)
        elif is_openable and (inner := _body(net)):
            part.parts = {("Parameters", "Net"): self.part(inner, (*place, "Parameters", "Net"), inputs, outputs)}
        else:
            self.add_layer(part, place)
        return part

    def inner_parts(self, part: Part, place: Place, edges: list[tuple[Port, Port]]) -> dict[Place, Part]:
        """Follows the edges, each from its destination to its source."""
        net, title = part.expression, quoted(part.name) if place else "the net"
        sources, members = dict(edges), net["Nodes"]
        ends: dict[Port, str] = {("Outputs", port): name for port, name in zip(net["Outputs"], part.outputs)}
        values: dict[Port, str] = {("Inputs", port): name for port, name in zip(net["Inputs"], part.inputs)}
        # A layer that makes an output of the whole gives its result that name.
        wanted = {sources.get(end): name for end, name in reversed(ends.items())}
        for key, member in members.items():
            name = name_of((*place, "Nodes", key))
            _check_layer(member, f"the layer {quoted(name)}")
            for port in member["Outputs"]:
                path, stem = ("Nodes", key, "Outputs", port), name if port == "Output" else f"{name}/{port}"
                values[path] = wanted.get(path) or self.names.fresh(stem)

        def value(destination: Port) -> str:
            if (source := sources.pop(destination, None)) is None:
                raise EqsatError(f"in {title}, no edge leads to {quoted('/'.join(destination))}")
            if source not in values:
                raise EqsatError(f"in {title}, an edge comes from {quoted('/'.join(source))}, which is no output")
            return values[source]

        inner: dict[Place, Part] = {}
        for key, member in members.items():
            inputs = tuple(value(("Nodes", key, "Inputs", port)) for port in member["Inputs"])
            outputs = tuple(values["Nodes", key, "Outputs", port] for port in member["Outputs"])
            inner["Nodes", key] = self.part(member, (*place, "Nodes", key), inputs, outputs)
        for end, name in ends.items():
            if (source := value(end)) != name:
                self.copies[name] = source
                self.nodes.append(Node("Identity", (source,), (name,)))
        if sources or len(dict(edges)) < len(edges):
            raise EqsatError(f"in {title}, an edge leads to no input, or two lead to the same")
        return inner

    def add_layer(self, part: Part, place: Place) -> None:
        layer = part.expression
        own = sorted((at for at, _ in weights_in(layer)), key=lambda at: ROLES.index(at[-1]) if at[-1] in ROLES else 0)
        part.weights = {at: self.weights[*place, *at] for at in own}
        if self.shared and place:
            words = {word for word in parts(layer) if isinstance(word, str)}
            part.shared = tuple(name for at, name in self.shared.items() if at[1] in words)
        attrs = {key: _attribute(value) for key, value in layer.get("Parameters", {}).items() if key not in SIZES}
        for side in ("Inputs", "Outputs"):
            for port in layer[side].values():
                port_type(port)  # an impossible type is refused now, with the file's name
        # An array that is shared or random is no operand. As an attribute, it keeps the layer from having a meaning.
        for role, array in layer.get("Arrays", {}).items():
            if array != NONE and ("Arrays", role) not in part.weights:
                attrs[role] = _attribute(array)
        if layer["Type"] in WOLFRAM.meanings and not _has_usual_operands(part):
            attrs["Arrays"] = tuple(name_of(at) for at in part.weights)
        reads = (*part.inputs, *part.weights.values(), *part.shared)
        self.nodes.append(Node(layer["Type"], reads, part.outputs, attrs, part.name, part))


_HOLD_PARTS = ("Nodes", "Parameters")


def _has_usual_operands(part: Part) -> bool:
    """Whether the node's operands stand where the meaning of its type expects them."""
    roles, type = " ".join(name_of(at) for at in part.weights), part.expression["Type"]
    if type in ("Linear", "Convolution"):
        return len(part.inputs) == 1 and roles in ("Weights", "Weights Biases")
    if type == "BatchNormalization":
        return len(part.inputs) == 1 and roles.removesuffix(" MovingMean MovingVariance") in _SCALE_AND_SHIFT
    return not roles and type != "Identity"


_SCALE_AND_SHIFT = ("Scaling Biases", "Gamma Beta")


def _check_layer(layer: Expression, title: str) -> None:
    if not is_layer(layer):
        raise EqsatError(f'{title} is no association with a "Type"')
    for field in ("Inputs", "Outputs", "Arrays", "Parameters", "SharedArrays", "Nodes"):
        is_needed = field in ("Inputs", "Outputs") or (field == "Nodes" and layer["Type"] in ("Chain", "Graph"))
        if (is_needed or field in layer) and not isinstance(layer.get(field), dict):
            raise EqsatError(f'{title} has no association of "{field}"')
    if not layer["Outputs"]:
        raise EqsatError(f"{title} has no output")


def _edges(net: Expression) -> list[tuple[Port, Port]] | None:
    """Those of a chain or a graph. None if one is not from port to port, so that the whole is taken as one layer."""
    if net["Type"] not in ("Chain", "Graph") or net.get("Parameters") or not isinstance(net.get("Edges"), tuple):
        return None
    edges = [tuple(arguments(end, "NetPath") for end in arguments(edge, "Rule")) for edge in net["Edges"]]
    if not all(len(edge) == 2 and all(map(_is_port, edge)) for edge in edges):
        return None
    return [(destination, source) for destination, source in edges]


def _is_port(path: tuple[Expression, ...]) -> bool:
    return len(path) in (2, 4) and all(isinstance(key, str) for key in path) and path[-2] in ("Inputs", "Outputs")


def _body(layer: Mapping[str, Expression]) -> Expression | None:
    """The net into which a FunctionLayer was compiled, if it has the same ports in the same order."""
    parameters = layer.get("Parameters", {})
    inner = parameters.get("Net")
    if layer["Type"] != "Function" or not is_layer(inner) or any(at[1] != "Net" for at, _ in weights_in(layer)):
        return None
    _check_layer(inner, "the net of a FunctionLayer")
    return inner if all(list(inner[side]) == list(layer[side]) for side in ("Inputs", "Outputs")) else None


def _attribute(value: Expression) -> Any:
    """A parameter as numbers, flags and tuples of them, and otherwise as text."""
    value = value.args[0] if head_of(value) == "ValidatedParameter" and value.args else value
    value = unpacked(value, LONGEST)
    if any(isinstance(part, Constant | Packed) or is_layer(part) for part in parts(value)):
        return "..."
    if isinstance(value, tuple) and not any(isinstance(item, float) for item in value):  # strip takes those for weights
        return tuple(map(_attribute, value))
    if isinstance(value, Symbol):
        return _WORDS.get(value, value.name)
    if arguments(value, "DirectedInfinity") == (1,):
        return math.inf
    return value if isinstance(value, int | float | str) else "".join(printed(value))
