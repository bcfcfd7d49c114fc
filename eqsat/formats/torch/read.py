"""From a module, a function or an exported program to a Graph. What is read is not changed."""

import operator
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree

from eqsat.formats.torch import capture, effects
from eqsat.formats.torch.edges import guards_against_branches
from eqsat.formats.torch.format import Torch
from eqsat.formats.torch.functions import as_module
from eqsat.formats.torch.records import TOKEN, Operand, Record, Source
from eqsat.formats.torch.sizes import Symbols
from eqsat.formats.torch.tensors import autocasts, snapshot, to_constant, to_default
from eqsat.formats.torch.watch import LostGradient, place_of
from eqsat.graph import Graph, Names, Node, Sym
from eqsat.graph.types import UNKNOWN
from eqsat.support.errors import EqsatError, printable

aten = torch.ops.aten
STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def from_torch(
    model: Any,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    trainable: bool = False,
) -> Graph:
    """`model` is a torch.export.ExportedProgram, or else a module or a function with the arguments to export it."""
    if isinstance(model, torch.export.ExportedProgram):
        if any(option is not None for option in (example_inputs, example_kwargs, dynamic_shapes)):
            raise EqsatError("an exported program has its example inputs and dynamic shapes already")
        module, example = None, model.example_inputs
    elif callable(model):
        module, example = as_module(model), capture.example_of(example_inputs, example_kwargs)
    else:
        raise EqsatError(f"a PyTorch model is a module, a function or an exported program, not {type(model).__name__}")

    def read(is_differentiated: bool) -> Graph:
        if module is None:
            return _graph(model, None, {}, trainable, is_differentiated)
        given, watch = capture.exported(module, example, dynamic_shapes, is_differentiated)
        if not trainable:
            capture.check_evaluation_mode(module, given)
        return _graph(given, module, watch.parameters, trainable, is_differentiated)

    # Without an example, a program has no guards by which it could refuse to be differentiated.
    if trainable or example is None:
        return read(True)
    if capture.wants_gradient(example):
        with suppress(LostGradient):  # then the result is for inference, and refuses to give a gradient
            return read(True)
    return read(False)


def _graph(given: Any, module: Any, outside: Mapping[Any, Any], trainable: bool, is_differentiated: bool) -> Graph:
    """`outside` has the parameters that the module reads and does not hold."""
    capture.check_transforms(given.graph_module)
    loose = {key: outside.get(place_of(x), x) for key, x in given.constants.items() if isinstance(x, torch.Tensor)}
    learned = {key for key, x in loose.items() if trainable and module is not None and _is_learned(x)}
    program = capture.functional(given, is_differentiated, learned)
    _check_signature(program.graph_signature)
    values = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    specs = {spec.arg.name: spec for spec in program.graph_signature.input_specs}
    stored = {**program.constants, **loose, **program.state_dict, **given.state_dict}
    live = {name: _plain(spec.target, stored[spec.target]) for name, spec in specs.items() if spec.kind in STATE}
    fed = {name: x for name, x in values.items() if name not in live and isinstance(x, torch.Tensor | torch.SymInt)}
    mutated = _mutated(program.graph_signature)
    for name in (name for name in mutated & live.keys() if trainable and _is_learned(live[name])):
        raise EqsatError(printable(f"the parameter '{specs[name].target}' is changed in place, as by max_norm"))
    registered = (
        name for name in live if specs[name].kind != InputKind.CONSTANT_TENSOR or specs[name].target in learned
    )
    kept = {name for name in registered if trainable and name not in mutated}
    copies = {id(x): snapshot(x) for name, x in live.items() if name not in kept}  # so that tied ones stay tied
    tensors = {name: x if name in kept else copies[id(x)] for name, x in live.items()}
    constants = {name: to_constant(x) for name, x in tensors.items() if name not in kept and name not in mutated}
    defaults = {name: to_default(x) for name, x in tensors.items() if name not in constants}

    symbols = Symbols.of(fed, {**program.range_constraints, **given.range_constraints})
    inputs = {name: symbols.input_type(values[name]) for name in (*fed, *defaults)}
    devices = Counter(x.device for x in values.values() if isinstance(x, torch.Tensor) and x.dim())
    device = max(devices, key=devices.__getitem__, default=torch.device("cpu"))
    reader = _Reader(program.graph, symbols, device, {*inputs, *constants})
    returned, results = reader.template(tuple(program.graph.output_node().args[0]), as_attributes=False)
    outputs = (*(reader.names[node] for node in results), *reader.token)
    shared = frozenset(reader.names[node] for node in results if node in reader.shared)
    is_training = module is not None and module.training
    source = Source(
        *(given, program, module, is_training, trainable, is_differentiated, autocasts(), device, symbols),
        *(inputs, outputs, returned, live, tensors, constants, mutated, shared),
    )
    graph = Graph(Torch(source), inputs, outputs, tuple(reader.nodes), constants, defaults).pruned()
    if module is not None:  # so the program is our own
        given._guards_code = [*given._guards_code, *guards_against_branches(source, graph)]
    return graph


def _check_signature(signature: Any) -> None:
    odd = [spec for spec in signature.input_specs if spec.kind not in (*STATE, InputKind.USER_INPUT)]
    odd += [spec for spec in signature.output_specs if spec.kind not in (*MUTATIONS, OutputKind.USER_OUTPUT)]
    for spec in odd:
        raise EqsatError(printable(f"'{spec.arg.name}' is of the kind {spec.kind.name}, which is not modelled"))


def _is_learned(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or bool(tensor.requires_grad)


def _plain(name: str, tensor: Any) -> Any:
    if tensor.is_meta or type(tensor.data) is not torch.Tensor:
        kind = "has no values" if tensor.is_meta else f"is a {type(tensor.data).__name__}, not a plain tensor"
        raise EqsatError(printable(f"'{name}' {kind}"))
    return tensor


def _mutated(signature: Any) -> frozenset[str]:
    targets = {spec.target for spec in signature.output_specs if spec.kind in MUTATIONS}
    return frozenset(spec.arg.name for spec in signature.input_specs if (spec.target or spec.arg.name) in targets)


class _Reader:
    def __init__(self, graph: Any, symbols: Symbols, device: Any, given: set[str]) -> None:
        self.symbols, self.device = symbols, device
        self.fresh = Names(node.name for node in graph.nodes).fresh
        self.names = {node: node.name for node in graph.find_nodes(op="placeholder") if node.name in given}
        self.nodes: list[Node] = []
        self.token: tuple[str, ...] = ()  # that of the last node with an effect
        self.shared = _shared_with_caller(graph)
        for node in graph.nodes:
            if node.op == "call_function" and node not in self.names:
                self.add(node)

    def template(self, arguments: Any, as_attributes: bool = True) -> tuple[Any, tuple[Any, ...]]:
        """The arguments with an Operand for each value, and the FX nodes of those."""
        operands: list[Any] = []

        def replaced(item: Any) -> Any:
            if not isinstance(item, torch.fx.Node) or item.op == "get_attr":
                return item
            if item not in self.names:  # an input that export has fixed, such as a flag
                return item.meta["val"]
            if as_attributes and (dim := self.symbols.dim(item.meta.get("val"))) is not None:
                return dim
            operands.append(item)
            return Operand(len(operands) - 1)

        return map_aggregate(arguments, replaced), tuple(operands)

    def add(self, node: Any) -> None:
        _check_storage(node)
        value = node.meta.get("val")
        unpacks = isinstance(value, list | tuple) and all(user.target is operator.getitem for user in node.users)
        if node.target is aten.unbind.int and unpacks and node not in self.shared:
            for user in node.users:  # the core has no operator that both splits and drops an axis
                x, axis = effects.bound(node.target, node.args, node.kwargs).values()
                self.names[user] = user.name
                self.append(user, aten.select.int, ((x, axis, user.args[1]), {}), [user.name], False)
            return
        outputs = [self.fresh(node.name) for _ in value] if unpacks else [node.name]
        if unpacks and not effects.is_aten(node.target, ("split", "split_with_sizes", "chunk")):
            outputs[1:] = [""] * len(outputs[1:])  # such as the statistics of a normalization, if nothing reads them
        for user in reversed(node.users) if unpacks else ():
            outputs[user.args[1]] = user.name
        self.names.update({user: outputs[user.args[1]] for user in node.users} if unpacks else {node: node.name})
        target = aten.detach.default if node.target is aten.detach_.default else node.target
        self.append(node, target, (node.args, node.kwargs), outputs, unpacks)

    def append(self, node: Any, target: Any, arguments: Any, outputs: list[str], unpacks: bool) -> None:
        (args, kwargs), operands = self.template(arguments)
        values = list(node.meta["val"]) if unpacks else [node.meta.get("val")]
        is_plain = all(map(self.is_plain, [*values, *(operand.meta.get("val") for operand in operands)]))
        inputs, has_effect = tuple(self.names[operand] for operand in operands), effects.has_effect(node)
        if has_effect:
            inputs, self.token = inputs + self.token, (self.fresh(TOKEN),)
            outputs = [*outputs, *self.token]
        is_fixed = has_effect or node in self.shared or effects.is_aten(target, effects.STORAGE_READERS)
        types = tuple(map(self.symbols.type, values))
        record = Record(node, args, kwargs, operands, types, unpacks, is_plain, is_fixed, target)
        attrs = _attributes(record) | ({"random": True} if any(map(effects.draws, effects.with_bodies(node))) else {})
        self.nodes.append(Node(effects.name_of(target), inputs, tuple(outputs), attrs, node.name, record))

    def is_plain(self, value: Any) -> bool:
        if self.symbols.type(value).dtype == UNKNOWN or value.device != self.device:
            return False
        return all(self.symbols.dim(size) is not None for size in value.shape)


def _attributes(record: Record) -> dict[str, Any]:
    """The arguments that are no values, for a reader of the graph. Writing uses the record."""
    names = effects.bound(record.target, (), {}) if effects.is_operator(record.target) else range(len(record.args))
    return {
        str(name): tuple(item) if isinstance(item, list) else item if isinstance(item, int | float | Sym) else str(item)
        for name, item in (*zip(names, record.args), *record.kwargs.items())
        if item is not None and not any(isinstance(leaf, Operand) for leaf in pytree.tree_leaves(item))
    }


def _shared_with_caller(graph: Any) -> set[Any]:
    """The nodes through which an output shares memory with an input, a parameter or another output."""
    outputs = [output for output in graph.output_node().args[0] if isinstance(output, torch.fx.Node)]
    memories = list(map(effects.memory_of, outputs))
    holders = Counter(node for memory in memories for node in memory)

    def is_shared(node: Any) -> bool:
        return node.op == "placeholder" or (holders[node] > 1 and isinstance(node.meta.get("val"), torch.Tensor))

    return {node for memory in memories if any(map(is_shared, memory)) for node in memory}


def _check_storage(node: Any) -> None:
    """`as_strided` reads its operand's storage, which we can lay out again only if the operand is all of it."""
    if effects.is_aten(node.target, effects.STORAGE_READERS):
        x, *bases = (part.meta["val"] for part in (node.args[0], *effects.memory_of(node.args[0])))
        is_whole = all(isinstance(base, torch.Tensor) and str(base.numel()) == str(x.numel()) for base in bases)
        if not is_whole or not is_non_overlapping_and_dense_or_false(x):
            raise EqsatError(
                f"{effects.name_of(node.target)} reads the storage of '{node.args[0].name}', a partial view"
            )
