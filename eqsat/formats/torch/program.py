"""From a Graph to an ExportedProgram with the original's signature."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram, ExportGraphSignature, ModuleCallEntry
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, SymIntArgument, TensorArgument
from torch.utils import _pytree as pytree

from eqsat.formats.torch import guards
from eqsat.formats.torch.inplace import reuse_memory
from eqsat.formats.torch.module import own
from eqsat.formats.torch.records import Source
from eqsat.formats.torch.write import Writer
from eqsat.graph import Graph, Names
from eqsat.support.errors import EqsatError

ORDER = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR, InputKind.USER_INPUT)


class Flat(NamedTuple):
    """An FX graph that takes each parameter as an input, and gives the new value of what it changes as an output."""

    fx: Any
    bodies: dict[str, Any]
    inputs: dict[Any, Any]  # the specification of each placeholder
    outputs: list[tuple[Any, Any]]  # each after its specification
    nest: Any  # of the user's outputs
    tensors: dict[Any, Any]  # of the placeholders that the caller does not pass


def flat(source: Source, graph: Graph) -> Flat:
    if not source.mutated <= graph.inputs.keys():
        raise EqsatError("a buffer that the program changes cannot be made a constant")
    writer, nest = Writer(source, graph), source.program.call_spec.out_spec
    if graph.outputs == source.outputs:
        outputs = list(zip(source.program.graph_signature.output_specs, writer.returned()))
    elif source.mutated:
        raise EqsatError("a program that changes its inputs or buffers cannot be given other outputs")
    else:
        outputs = [(_output_spec(node), node) for node in map(writer.value, graph.outputs)]
        nest = pytree.tree_structure(0 if len(outputs) == 1 else (0,) * len(outputs))
    writer.fx.output(tuple(node for _, node in outputs))
    if source.program is not source.given and not source.is_differentiated:
        outputs = reuse_memory(writer.fx, outputs, _mutated_by_target(writer))
    inputs, tensors = _inputs(writer)
    return Flat(writer.fx, writer.bodies, inputs, outputs, nest, tensors)


def as_program(source: Source, graph: Graph) -> Any:
    written, old = flat(source, graph), source.program
    calls = [ModuleCallEntry(entry.fqn, None) for entry in old.module_call_graph]
    calls[0].signature = replace(old.module_call_graph[0].signature, out_spec=written.nest)
    state, constants = dict[str, Any](), dict[str, Any]()
    for node, tensor in owned(source, written).items():
        spec = written.inputs[node]
        (state if spec.kind == InputKind.PARAMETER or spec.persistent else constants)[spec.target] = tensor
    outputs = [replace(spec, arg=_renamed(spec.arg, node)) for spec, node in written.outputs]
    program = ExportedProgram(
        written.bodies,
        written.fx,
        ExportGraphSignature([*written.inputs.values()], outputs),
        state,
        {**old.range_constraints, **source.given.range_constraints},
        calls,
        source.given.example_inputs,
        constants,
        verifiers=source.given.verifiers,
    )
    program._guards_code = guards.of_program(source)
    return program


def owned(source: Source, written: Flat) -> dict[Any, Any]:
    """The tensors for one result to hold. Only a trainable one shares any with the original."""
    shared, copies = {*map(id, source.live.values())}, dict[int, Any]()  # so that tied parameters stay tied
    for node, x in written.tensors.items():
        if id(x) not in copies:
            copies[id(x)] = x if id(x) in shared else own(x, written.inputs[node].kind == InputKind.PARAMETER)
    return {node: copies[id(x)] for node, x in written.tensors.items()}


def _output_spec(node: Any) -> Any:
    kind = TensorArgument if isinstance(node.meta["val"], torch.Tensor) else SymIntArgument
    return OutputSpec(OutputKind.USER_OUTPUT, kind(node.name), None)


def _renamed(argument: Any, node: Any) -> Any:
    return replace(argument, name=node.name) if isinstance(node, torch.fx.Node) else argument


def _mutated_by_target(writer: Writer) -> dict[str, Any]:
    specs = writer.source.program.graph_signature.input_specs
    changed = (spec for spec in specs if spec.arg.name in writer.source.mutated)
    return {spec.target or spec.arg.name: writer.placeholders[spec.arg.name] for spec in changed}


def _inputs(writer: Writer) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Drops the constants that nothing reads, and orders the placeholders as PyTorch does.

    Returns their specifications and their tensors.
    """
    source, specs, tensors = writer.source, {}, {}
    for (name, node), spec in zip(writer.placeholders.items(), source.program.graph_signature.input_specs):
        if name in source.constants and not node.users:
            writer.fx.erase_node(node)
            continue
        specs[node] = copy.deepcopy(spec)
        if name in source.tensors:
            tensors[node] = source.tensors[name]
    taken = Names(spec.target.partition(".")[0] for spec in specs.values() if spec.target)
    for node, tensor in writer.made.items():
        target = taken.fresh(f"folded_{node.name.removeprefix('b_')}")
        specs[node] = InputSpec(InputKind.BUFFER, TensorArgument(node.name), target, not source.trainable)
        tensors[node] = tensor
    ordered = sorted(specs, key=lambda node: ORDER.index(specs[node].kind))
    first_call = next(node for node in writer.fx.nodes if node.op != "placeholder")
    for node in ordered:
        first_call.prepend(node)
    return {node: specs[node] for node in ordered}, tensors
