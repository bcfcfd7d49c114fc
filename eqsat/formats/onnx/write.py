"""From a graph to an ONNX message or file. A weight goes from its source to the file in pieces."""

from __future__ import annotations

import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import onnx
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from eqsat.formats.onnx import text, wire
from eqsat.formats.onnx.declared import import_domains
from eqsat.formats.onnx.functions import all_nodes, graphs_in
from eqsat.formats.onnx.nodes import node_proto
from eqsat.formats.onnx.references import trained
from eqsat.formats.onnx.tensors import Sparse, code_of, declared_type, value_info
from eqsat.formats.protobuf import header
from eqsat.graph import Constant, Graph, TensorType
from eqsat.graph.constants import SMALL
from eqsat.graph.types import UNKNOWN
from eqsat.ops.analysis import analyse
from eqsat.support.files import is_free_for, replacing, scratch_beside

if TYPE_CHECKING:
    from eqsat.formats.onnx.format import Onnx

MAX_MESSAGE = 2**31 - (64 << 20)  # protobuf's limit, less room for the nodes
STRIPPED, STRIPPED_VERSION = "eqsat.stripped", 1  # the metadata entry that says which inputs are missing weights
_NORMALIZING = ("LayerNormalization", "ReduceMean")  # the second begins one that is spelled out
ALIGNMENT = 4096  # of large tensors in a data file, so that runtimes can map them

# Gives a tensor's message its bytes, or a note of where they are. The flag says whether it is the main graph's.
Place = Callable[[TensorProto, Constant, bool], None]


def _inline(tensor: TensorProto, value: Constant, is_main: bool) -> None:
    tensor.raw_data = b"".join(value.chunks())


def to_proto(format: Onnx, graph: Graph, place: Place = _inline) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(format.shell)
    import_domains(graph, model)
    if graph.missing:
        model.ClearField("training_info")  # it holds weights too
        note = {"version": STRIPPED_VERSION, "weights": dict(graph.missing)}
        model.metadata_props.add(key=STRIPPED, value=json.dumps(note))
    _Writer(format, place).graph(graph, model.graph, True)
    return model


def save(format: Onnx, graph: Graph, path: Path) -> None:
    size = sum(value.nbytes for g in graph.walk() for value in (*g.constants.values(), *g.defaults.values()))
    with replacing(path) as file:
        if format.external or size > MAX_MESSAGE:
            file.write(text.serialized(_with_data_file(format, graph, path), path))
        elif text.form_for(path):
            file.write(text.serialized(to_proto(format, graph), path))
        else:
            _stream(format, graph, file)


def _stream(format: Onnx, graph: Graph, file: IO[bytes]) -> None:
    weights: dict[str, Constant] = {}

    def defer(tensor: TensorProto, value: Constant, is_main: bool) -> None:
        if is_main:
            weights[tensor.name] = value
        else:
            _inline(tensor, value, is_main)

    model = to_proto(format, graph, defer)
    heads = []
    for tensor in model.graph.initializer:
        value = weights.get(tensor.name)
        head = tensor.SerializeToString() + (header(wire.RAW_DATA, value.nbytes) if value else b"")
        heads.append((header(wire.INITIALIZER, len(head) + (value.nbytes if value else 0)) + head, value))
    model.graph.ClearField("initializer")
    nodes = model.graph.SerializeToString()
    model.ClearField("graph")
    length = len(nodes) + sum(len(head) + (value.nbytes if value else 0) for head, value in heads)
    file.write(model.SerializeToString() + header(wire.GRAPH, length) + nodes)
    for head, value in heads:
        file.write(head)
        file.writelines(value.chunks() if value else ())


def _with_data_file(format: Onnx, graph: Graph, path: Path) -> ModelProto:
    """Writes the weights beside `path`. No existing file is touched, since another model may use it."""
    outside: list[TensorProto] = []
    with scratch_beside(path) as (file, scratch):

        def place(tensor: TensorProto, value: Constant, is_main: bool) -> None:
            if not value.is_weight:
                return _inline(tensor, value, is_main)
            if value.nbytes >= 256 * ALIGNMENT:
                file.write(bytes(-file.tell() % ALIGNMENT))
            tensor.data_location = TensorProto.EXTERNAL
            for key, entry in (("location", ""), ("offset", file.tell()), ("length", value.nbytes)):
                tensor.external_data.add(key=key, value=str(entry))
            file.writelines(value.chunks())
            outside.append(tensor)

        model = to_proto(format, graph, place)
        file.close()
        if outside:
            data = next(name for name in _data_names(path) if is_free_for(name, scratch))
            if not data.exists():
                scratch.replace(data)
            for tensor in outside:
                tensor.external_data[0].value = data.name
    return model


def data_files(path: Path) -> set[Path]:
    """Those in which the model at `path` keeps its initializers."""
    try:
        model = onnx.load(path, load_external_data=False)
    except Exception:  # it is in another format, and each of onnx's parsers raises classes of its own
        return set()
    graphs = [model.graph, *(body for node in all_nodes(model.graph.node) for body in graphs_in(node))]
    notes = (note for graph in graphs for tensor in graph.initializer for note in tensor.external_data)
    return {path.parent / note.value for note in notes if note.key == "location"}


def _data_names(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}{f'.{n}' if n else ''}.data") for n in itertools.count())


class _Writer:
    def __init__(self, format: Onnx, place: Place) -> None:
        self.format, self.place = format, place

    def graph(self, graph: Graph, proto: GraphProto, is_main: bool) -> None:
        shell = graph.source if isinstance(graph.source, GraphProto) else GraphProto(name="main")
        proto.CopyFrom(shell)
        for field in ("input", "output", "value_info"):
            proto.ClearField(field)
        if is_main:
            self.interface(graph, shell, proto)
        else:
            proto.input.extend(map(_renamed, shell.input, graph.inputs))
            proto.output.extend(map(_renamed, shell.output, graph.outputs))
        old = self.format.shell.ir_version < 4  # where an initializer must be an input
        in_nodes = {name for name in graph.constants if not is_main and (old or name in graph.outputs)}
        in_nodes |= _loosely_declared(graph, proto) if self.format.opset >= 9 else set()  # or Constant has floats alone
        for name, value in {**graph.defaults, **graph.constants}.items():
            if isinstance(value, Sparse):
                proto.sparse_initializer.append(value.record)
                proto.sparse_initializer[-1].values.name = name
            elif name in in_nodes:
                proto.node.append(helper.make_node("Constant", [], [name], value=TensorProto()))
                self.tensor(proto.node[-1].attribute[0].t, name, value, False)
            else:
                self.tensor(proto.initializer.add(), name, value, is_main)
                if old and name in graph.constants:
                    proto.input.append(value_info(name, TensorType(value.dtype, value.shape)))
        for node in graph.nodes:
            for attribute in node_proto(node, proto.node.add()).attribute:
                if attribute.name in node.bodies:
                    self.graph(node.bodies[attribute.name], attribute.g, False)
        self.annotate(graph, proto, is_main)

    def interface(self, graph: Graph, shell: GraphProto, proto: GraphProto) -> None:
        """Declarations stay as they were, unless the user has changed an input's type."""
        inputs, outputs = ({value.name: value for value in side} for side in (shell.input, shell.output))
        outputs = {name: value for name, value in outputs.items() if name not in graph.retyped}
        changed = False
        variables = trained(self.format.shell).intersection(graph.defaults).difference(inputs)  # inputs to us alone
        for name, type in graph.inputs.items():
            if name in variables:
                continue
            same = name in inputs and declared_type(inputs[name]) == type
            proto.input.append(inputs[name] if same else value_info(name, type))
            changed |= not same and name in inputs
        facts = analyse(graph).facts if changed or any(name not in outputs for name in graph.outputs) else {}
        for name in graph.outputs:
            inferred = facts[name].type if facts else TensorType(UNKNOWN, None)
            if name in outputs and (inferred.shape is None or inferred.dtype == UNKNOWN):
                proto.output.append(outputs[name])
            else:
                proto.output.append(value_info(name, inferred))

    def annotate(self, graph: Graph, proto: GraphProto, is_main: bool) -> None:
        """Notes the inner values' types, which viewers show and runtimes' fusions ask for, if the file has the room."""
        outputs = set(graph.outputs)
        names = [name for node in graph.nodes for name in node.outputs if name and name not in outputs]
        foreign = {name for node in graph.nodes if "::" in node.op for name in node.outputs} & self.format.notes.keys()
        unnoted = foreign | _misinferred(graph)
        types = ((name, graph.types.get(name)) for name in names if name not in unnoted)
        known = {name: type for name, type in types if type and type.shape is not None}
        # The types of an unknown operator's results cannot be inferred again.
        proto.value_info.extend(_renamed(self.format.notes[n], n) for n in names if n in foreign)
        room = 16_000 + sum(value.nbytes for value in graph.constants.values()) // 200
        if is_main:
            has_room, summands = sum(len(name) + 60 for name in known) < room, _residual_summands(graph)
            typed = (name for name, type in known.items() if type.dtype != UNKNOWN and (has_room or name in summands))
            proto.value_info.extend(_note(name, known[name], name in summands) for name in typed)
        present = {*graph.inputs, *graph.constants, *outputs, *names}
        kept = [note for note in proto.quantization_annotation if note.tensor_name in present]
        proto.ClearField("quantization_annotation")
        proto.quantization_annotation.extend(kept)

    def tensor(self, tensor: TensorProto, name: str, value: Constant, is_main: bool) -> None:
        if (record := self.format.records.get(value)) is not None:
            tensor.CopyFrom(record)
            tensor.name = name
        else:
            tensor.name, tensor.data_type = name, code_of(value.dtype)
            tensor.dims.extend(value.shape)
            self.place(tensor, value, is_main)


def _loosely_declared(graph: Graph, proto: GraphProto) -> set[str]:
    """Small constants that nodes read, and that are outputs of a vaguer type.

    For an initializer, ONNX's inference would go by that type, and refuse a Resize whose sizes have no known length.
    """
    read = {name for node in graph.nodes for name in node.reads}
    constants = ((output, graph.constants.get(output.name)) for output in proto.output if output.name in read)
    return {output.name for output, c in constants if c and c.size <= SMALL and declared_type(output).shape != c.shape}


def _misinferred(graph: Graph) -> set[str]:
    """The values for which ONNX may infer a wrong rank, so that its checker would refuse a note of the right one.

    Its inference drops the axes of a ConvTranspose whose `output_shape` is below the input's size.
    """
    found: set[str] = set()
    for node in graph.nodes:
        is_wrong = any(name in found for name in node.reads) or any(map(_misinferred, node.bodies.values()))
        if node.op == "ConvTranspose" and isinstance(wanted := node.attrs.get("output_shape"), tuple) and node.inputs:
            type = graph.types.get(node.inputs[0]) or graph.inputs.get(node.inputs[0])
            sizes = type.shape[2:] if type and type.shape else [None] * len(wanted)
            is_wrong |= not all(isinstance(size, int) and size <= end for size, end in zip(sizes, wanted))
        if is_wrong:
            found.update(filter(None, node.outputs))
    return found


def _residual_summands(graph: Graph) -> set[str]:
    """The operands of each sum that is then normalized."""
    normalized = {node.inputs[0] for node in graph.nodes if node.op in _NORMALIZING and node.inputs}
    sums = (node for node in graph.nodes if node.op == "Add" and normalized.intersection(node.outputs))
    return {name for node in sums for name in node.inputs}


def _note(name: str, type: TensorType, is_summand: bool) -> ValueInfoProto:
    """Dynamic sizes are left blank, and those of a residual summand get names that no other value has.

    Where two summands have the same names, ONNX Runtime fuses their sum with the normalization after it, into a CPU
    kernel that made whole encoders 5 to 16% slower. Its quantizers would give equal names to blank sizes.
    """
    note = value_info(name, type, named=False)
    for axis, dim in enumerate(note.type.tensor_type.shape.dim if is_summand else ()):
        if not dim.HasField("dim_value"):
            dim.dim_param = f"unk_{zlib.crc32(name.encode()):08x}_{axis}"
    return note


def _renamed(value: ValueInfoProto, name: str) -> ValueInfoProto:
    copy = ValueInfoProto()
    copy.CopyFrom(value)
    copy.name = name
    return copy
