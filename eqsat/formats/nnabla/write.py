"""From a graph to NNabla's text and its parameters."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.formats.nnabla import archive, parameters
from eqsat.formats.nnabla.records import (
    BATCH,
    HDF5,
    PROTOBUF,
    FunctionRecord,
    Note,
    Parameter,
    Project,
    Sizes,
    shape_message,
    sizes_of,
)
from eqsat.formats.nnabla.syntax import Message, lines
from eqsat.graph import Dim, Graph, Names, Node, Sym, dims
from eqsat.ops.analysis import analyse
from eqsat.ops.format import Attachment
from eqsat.support.files import replacing

_SHAPES = {"pad", "stride", "dilation", "kernel", "shape", "output_padding"}  # the attributes that are Shape messages
_ABOUT_NETWORKS = ("network", "executor", "optimizer", "monitor")


def save(graph: Graph, path: Path) -> None:
    """The suffix chooses between an archive and a text. Under another suffix, it stays what it was."""
    writer, suffix = _Writer(graph), path.suffix.lower()
    with replacing(path) as file:
        if suffix == ".nnp" or (writer.project.store and suffix not in (".nntxt", ".prototxt")):
            archive.write(file, writer.members())
        else:
            file.writelines(map(str.encode, writer.lines(with_parameters=True)))


def text(graph: Graph) -> str:
    return "".join(_Writer(graph).lines(with_parameters=True))


def attachments(graph: Graph) -> Iterator[Attachment]:
    writer = _Writer(graph)
    for key, section in writer.sections():
        if key == "network" and section.one("name", str) == writer.project.network.one("name", str):
            section = Message(section.without("function"))  # their settings are the nodes' attributes
        yield Attachment(key, f"the section '{key}'", _plain(section))
    yield from (Attachment(name, f"the archive's member '{name}'", data) for name, data in writer.others().items())


def _plain(value: Any) -> Any:
    if not isinstance(value, Message):
        return value.tolist() if isinstance(value, np.ndarray) else value
    fields: dict[str, list[Any]] = {}
    for key, item in value.fields:
        fields.setdefault(key, []).append(_plain(item))
    return fields


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph = _with_computed_outputs(graph.pruned())
        self.project = project = graph.source if isinstance(graph.source, Project) else Project()
        # Other networks would no longer fit parameters that have been frozen or cut off.
        self.is_whole = project.shared <= graph.inputs.keys()
        self.values = {**graph.defaults, **graph.constants}
        self.parameters = {name: Parameter(value, name not in project.fixed) for name, value in self.values.items()}
        read = {name for node in graph.nodes for name in node.inputs}
        weights = (*graph.missing, *self.values)
        self.weights = [name for name in weights if name in read or name not in project.shared or not self.is_whole]
        self.fed = [name for name in graph.inputs if name not in graph.missing and name not in graph.defaults]
        self.facts, self.batch_size = analyse(graph).facts, self.fixed_batch_size()
        self.sizes = dict(self.declared_sizes())

    def fixed_batch_size(self) -> int:
        """NNabla puts this for each -1, so it follows a size that the user has fixed."""
        declared = ((sizes_of(v), name) for name in self.fed if (v := self.project.variables.get(name)))
        pairs = (pair for sizes, name in declared for pair in zip(sizes, self.graph.inputs[name].shape or ()))
        fixed = (now for was, now in pairs if was == -1 and isinstance(now, int))
        return next(fixed, self.project.network.one("batch_size", int) or 1)

    def declared_sizes(self) -> Iterator[tuple[str, int]]:
        """The sizes that only the file knows, which are those of opaque results."""
        for node in self.graph.nodes:
            for name, sizes in zip(node.outputs, node.source.results if node.source else ()):
                for dim, size in zip(self.facts[name].shape or (), sizes):
                    if isinstance(dim, Sym) and dim.atom and dim.atom.name.startswith(f"?{name}."):
                        yield dim.atom.name, size if size > 0 else self.batch_size

    def size(self, dim: Dim, axis: int) -> int:
        size = dims.evaluate(dim, self.sizes, self.batch_size)
        return -1 if dim == BATCH or (isinstance(dim, Sym) and axis == 0 and size == self.batch_size) else size

    def variable(self, name: str, kind: str, declared: Sizes = ()) -> Message:
        shape, old = self.facts[name].shape, self.project.variables.get(name)
        sizes = declared if shape is None else tuple(self.size(dim, axis) for axis, dim in enumerate(shape))
        rest = old.without("name", "type", "shape") if old and old.one("type", str) == kind else []
        return Message([*Message.of(name=name, type=kind, shape=shape_message(sizes)).fields, *rest])

    def network(self) -> Message:
        variables = [self.variable(name, "Buffer") for name in self.fed]
        for node in self.graph.nodes:
            declared = node.source.results if node.source else [()] * len(node.outputs)
            variables += [self.variable(name, "Buffer", sizes) for name, sizes in zip(node.outputs, declared)]
        variables += [self.variable(name, "Parameter") for name in self.weights]
        names = Names(())  # NNabla keeps functions by name
        functions = [_function(node, names.fresh(node.name or node.op)) for node in self.graph.nodes]
        own = Message.of(batch_size=self.batch_size, variable=variables, function=functions)
        return Message([*self.project.network.without("batch_size", "variable", "function"), *own.fields])

    def executor(self, old: Message) -> Message:
        """With entries for the inputs, outputs and parameters that there are now."""

        def entries(key: str, names: Iterable[str], new: Iterable[str]) -> list[Message]:
            had = {entry.one("variable_name", str): entry for entry in old.each(key, Message)}
            labels = ("variable_name",) if key == "parameter_variable" else ("variable_name", "data_name")
            known = {name: Message.of(**dict.fromkeys(labels, name)) for name in new} | had
            return [known[name] for name in names if name in known]

        project, outputs = self.project, self.graph.outputs
        made = {name for function in project.network.each("function", Message) for name in function.each("output", str)}
        new_inputs = (name for name in self.fed if name in made or name not in project.variables)
        lists = {
            "data_variable": entries("data_variable", self.fed, new_inputs),
            "generator_variable": entries("generator_variable", self.fed, ()),
            "output_variable": entries("output_variable", outputs, (n for n in outputs if n not in project.outputs)),
            "parameter_variable": entries("parameter_variable", self.weights, self.weights),
        }
        return Message([*old.without(*lists), *Message.of(**lists).fields])

    def sections(self) -> Iterator[tuple[str, Any]]:
        project, name = self.project, self.project.network.one("name", str)
        default = [("network", project.network), ("executor", Message.of(name="runtime", network_name=name))]
        for key, section in project.sections or default:
            if section is project.network:
                yield key, self.network()
            elif key == "executor" and isinstance(section, Message) and section.one("network_name", str) == name:
                yield key, self.executor(section)
            elif self.is_whole or key not in _ABOUT_NETWORKS:
                yield key, section

    def lines(self, with_parameters: bool) -> Iterator[str]:
        missing = self.graph.missing
        dtypes = {name: self.graph.inputs[name].dtype for name in missing}
        yield from Note(dtypes, self.project.fixed.intersection(missing)).lines()
        yield from lines(Message(list(self.sections())))
        for item in self.parameters.items() if with_parameters else ():
            yield from lines(Message.of(parameter=parameters.to_text(*item)))

    def others(self) -> dict[str, bytes]:
        """The archive's further members. A solver's state is as telling as the weights, and fits only them."""
        has_states = self.is_whole and not self.graph.missing
        return {n: data for n, data in self.project.members.items() if has_states or not n.endswith(".optimizer")}

    def members(self) -> dict[str, Iterable[bytes]]:
        is_hdf5 = self.project.store == HDF5 and parameters.fit_hdf5(self.parameters)
        others = {name: [data] for name, data in self.others().items()}
        return {
            "nnp_version.txt": others.pop("nnp_version.txt", [b"0.1\n"]),
            "network.nntxt": map(str.encode, self.lines(with_parameters=False)),
            HDF5 if is_hdf5 else PROTOBUF: (parameters.to_hdf5 if is_hdf5 else parameters.to_protobuf)(self.parameters),
            **others,
        }


def _with_computed_outputs(graph: Graph) -> Graph:
    """An output must be a function's."""
    names = Names(graph.names())
    stored = {name: names.fresh("constant") for name in graph.outputs if name in graph.constants}
    if not stored:
        return graph
    renamed = graph.renamed(stored)
    copies = (Node("Identity", (source,), (name,)) for name, source in stored.items())
    return replace(renamed, nodes=(*renamed.nodes, *copies), outputs=graph.outputs)


def _function(node: Node, name: str) -> Message:
    own = Message.of(name=name, type=node.op, input=list(node.inputs), output=list(node.outputs))
    if isinstance(node.source, FunctionRecord):
        return Message([*own.fields, *node.source.settings])
    values = {
        key: shape_message(value) if key in _SHAPES else list(value) if isinstance(value, tuple) else value
        for key, value in node.attrs.items()
    }
    words = re.findall(r"[A-Z][a-z0-9]*", node.op.replace("ReLU", "Relu").replace("ELU", "Elu").replace("Plus", "plus"))
    return Message([*own.fields, *[(f"{'_'.join(words).lower()}_param", Message.of(**values))] * bool(values)])
