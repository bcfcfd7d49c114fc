"""From an .nntxt or an .nnp to a graph: the network that the first executor runs."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from eqsat.formats.nnabla import archive, parameters
from eqsat.formats.nnabla.format import NNabla
from eqsat.formats.nnabla.records import BATCH, HDF5, PROTOBUF, FunctionRecord, Note, Parameter, Project, sizes_of
from eqsat.formats.nnabla.syntax import Message, parse
from eqsat.formats.text import Text, quoted
from eqsat.formats.vocabulary import MAX_RESULTS, is_possible
from eqsat.graph import Graph, Node, TensorType
from eqsat.graph.graph import in_execution_order
from eqsat.graph.limits import MAX_RANK, check_nodes
from eqsat.graph.types import FLOAT32
from eqsat.support.errors import EqsatError
from eqsat.support.files import about, open_input


def read(path: Path) -> Graph:
    with open_input(path) as file, about(path):
        is_archive, limit = file.read(4) == archive.MAGIC, archive.limit_for(file.seek(0, 2))
        file.seek(0)
        if not is_archive:
            return _graph([Text.decode(str(path), file.read())], {}, Project())
        texts, stored, others, store = [], dict[str, Parameter](), {}, PROTOBUF
        for name, data in archive.members(file, limit).items():
            if name.endswith((".nntxt", ".prototxt")):
                texts.append(Text.decode(f"{path}: {name}", data))
            elif name.endswith((".h5", ".protobuf")):
                store = HDF5 if name.endswith(".h5") else PROTOBUF
                with about(f"{path}: {name}"):
                    stored.update(
                        parameters.from_hdf5(data, limit) if store == HDF5 else parameters.from_protobuf(data)
                    )
            else:
                others[name] = data
        return _graph(texts, stored, Project(store=store, members=others))


def _graph(texts: list[Text], stored: dict[str, Parameter], project: Project) -> Graph:
    root, note = Message([f for text in texts for f in parse(text).fields], texts[0]), Note.read(texts[0])
    stored.update(map(parameters.from_text, root.each("parameter", Message)))
    project.sections, project.network = root.without("parameter"), (network := _chosen(root))
    project.variables = _variables(network)
    nodes = _nodes(network, project.variables)
    made = {name for node in nodes for name in node.outputs}
    project.outputs = _outputs(root, network, nodes, made)
    shared = dict(_shared(root, network, project.variables))
    project.shared = frozenset(shared)
    # HDF5 drops a name's leading slash.
    stored |= {
        name: stored[name[1:]]
        for name in (*shared, *project.variables)
        if name[0] == "/" and name[1:] in stored and name not in stored
    }
    project.fixed = note.fixed.union(name for name, parameter in stored.items() if not parameter.need_grad)
    inputs, constants, defaults, missing = {}, {}, {}, {}
    for name, variable in {**shared, **project.variables}.items():
        if name in made:
            if name in shared:
                raise variable.error(f"{quoted(name)} is computed here, and is a parameter of another network")
        elif not _is_parameter(variable):
            inputs[name] = TensorType(FLOAT32, tuple(BATCH if size < 1 else size for size in sizes_of(variable)))
        elif name not in stored:
            inputs[name] = TensorType(note.dtypes.get(name, FLOAT32), _checked_sizes(variable, 0))
            missing[name] = "default" if name in shared else "constant"
        elif (value := stored[name].value).shape != sizes_of(variable):
            declared = list(sizes_of(variable))
            raise variable.error(f"{quoted(name)} is declared as {declared}, and stored as {list(value.shape)}")
        elif name in shared:
            inputs[name], defaults[name] = TensorType(value.dtype, value.shape), value
        else:
            constants[name] = value
    # What the caller feeds comes first, in the executor's order.
    fed = (entry for user in _users(root, network, "executor")[:1] for entry in user.each("data_variable", Message))
    first = [
        *(entry.one("variable_name", str) for entry in fed),
        *(n for n in inputs if n not in missing and n not in defaults),
    ]
    inputs = {name: inputs[name] for name in first if name in inputs} | inputs
    return Graph(NNabla(), inputs, project.outputs, nodes, constants, defaults, missing, source=project)


def _chosen(root: Message) -> Message:
    networks: list[Message] = root.each("network", Message)
    if not networks:
        raise root.error("there is no network")
    for executor in root.each("executor", Message)[:1]:
        name = executor.one("network_name", str)
        if not (networks := [network for network in networks if network.one("name", str) == name]):
            raise executor.error(f"the executor runs {quoted(name)}, and no network has that name")
    networks[0].one("batch_size", int)
    return networks[0]


def _is_parameter(variable: Message) -> bool:
    return bool(variable.one("type", str) == "Parameter")


def _checked_sizes(variable: Message, least: int) -> tuple[int, ...]:
    sizes = sizes_of(variable)
    if min(sizes, default=0) < least or not is_possible(tuple(map(abs, sizes))):
        raise variable.error(f"a shape is impossible, or has more than {MAX_RANK} axes, which is the limit")
    return sizes


def _variables(network: Message) -> dict[str, Message]:
    variables: dict[str, Message] = {}
    for variable in network.each("variable", Message):
        _checked_sizes(variable, -1)
        if not (name := variable.one("name", str)) or name in variables:
            raise variable.error(f"{quoted(name)} is declared twice" if name else "a variable has no name")
        if variable.one("type", str) not in ("Buffer", "Parameter"):
            raise variable.error(f"{quoted(name)} is neither a Buffer nor a Parameter")
        variables[name] = variable
    return variables


def _nodes(network: Message, variables: Mapping[str, Message]) -> tuple[Node, ...]:
    functions, nodes, made = network.each("function", Message), [], set()
    check_nodes(len(functions))
    for function in functions:
        op, inputs, outputs = function.one("type", str), function.each("input", str), function.each("output", str)
        if function.each("repeat_id", str) or op.startswith(("Repeat", "Recurrent")):
            raise function.error("a loop cannot be read; `nnabla_cli convert IN.nnp OUT.nnp` unrolls it")
        if not op or not 0 < len(outputs) <= MAX_RESULTS:
            raise function.error(f"a function needs a type, and from 1 to {MAX_RESULTS} outputs")
        for name in (*inputs, *outputs):
            if name not in variables:
                raise function.error(f"{quoted(name)} is not declared")
        for name in outputs:
            if name in made:
                raise function.error(f"{quoted(name)} is computed twice")
            made.add(name)
        settings = function.without("name", "type", "input", "output")
        declared = (tuple(sizes_of(variables[name]) for name in side) for side in (inputs, outputs))
        record = FunctionRecord(settings, *declared)
        attrs = dict(_attributes(op, settings))
        nodes.append(Node(op, tuple(inputs), tuple(outputs), attrs, function.one("name", str), record))
    try:
        return in_execution_order(nodes)
    except EqsatError as error:
        raise network.error(str(error)) from error


def _attributes(op: str, settings: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """A shape and a repeated field are tuples. A block that is not this operator's makes it opaque."""
    for key, block in settings:
        if isinstance(block, Message) and key != "context":
            prefix = "" if key.replace("_", "") == f"{op.lower()}param" else f"{key}."
            values: dict[str, list[Any]] = {}
            for name, value in block.fields:
                item = tuple(v for _, v in value.fields) if isinstance(value, Message) else value
                values.setdefault(prefix + name, []).append(item)
            yield from ((name, tuple(items) if len(items) > 1 else items[0]) for name, items in values.items())


def _users(root: Message, network: Message, *kinds: str) -> list[Message]:
    name = network.one("name", str)
    return [user for kind in kinds for user in root.each(kind, Message) if user.one("network_name", str) == name]


def _outputs(root: Message, network: Message, nodes: tuple[Node, ...], made: set[str]) -> tuple[str, ...]:
    """What the sections ask for, and whatever else no function reads."""
    asked = []
    for user in _users(root, network, "executor", "optimizer", "monitor"):
        for key in ("data_variable", "generator_variable", "parameter_variable"):
            for entry in user.each(key, Message):
                entry.one("variable_name", str)
        for key in ("output_variable", "loss_variable", "monitor_variable"):
            asked += [entry.one("variable_name", str) for entry in user.each(key, Message)]
    read = {name for node in nodes for name in node.inputs}
    ends = (name for node in nodes for name in node.outputs if name not in read)
    if not (outputs := tuple(dict.fromkeys([*(name for name in asked if name in made), *ends]))):
        raise network.error("the network has no function")
    return outputs


def _shared(root: Message, network: Message, variables: Mapping[str, Message]) -> Iterator[tuple[str, Message]]:
    others = [_variables(other) for other in root.each("network", Message) if other is not network]
    for declared in (*others, *[variables] * bool(_users(root, network, "optimizer"))):
        yield from ((name, variable) for name, variable in declared.items() if _is_parameter(variable))
