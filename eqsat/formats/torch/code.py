"""From a Graph to Python: the function that does the work, and the module's `forward` around it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from eqsat.formats.torch import effects, guards, widths
from eqsat.formats.torch.expressions import File, Text, attribute, is_identifier, tupled
from eqsat.formats.torch.functions import Function, referred
from eqsat.formats.torch.module import Code, Optimized, blank
from eqsat.formats.torch.program import Flat, flat, owned
from eqsat.formats.torch.records import Source
from eqsat.formats.torch.signature import Signature
from eqsat.formats.torch.statements import Body, function
from eqsat.graph import Graph, Names

SPELLED = 64  # elements of a function's tensor that its source spells out in any case


class Blueprint(NamedTuple):
    code: Code
    written: Flat
    paths: dict[Any, str]  # in the module, of each tensor that it holds

    def module(self, source: Source) -> tuple[Any, dict[str, Any]]:
        """A new module, and its tensors by the names of their placeholders."""
        module, tensors = blank(self.code), owned(source, self.written)
        for node, tensor in tensors.items():
            module.hold(self.paths[node], tensor, bool(self.written.inputs[node].persistent))
        return module.train(source.is_training), {node.name: tensor for node, tensor in tensors.items()}


def blueprint(source: Source, graph: Graph) -> Blueprint:
    written = flat(source, graph)
    _write_back(written)
    operators = tuple(node.target._opname for node in written.fx.nodes if effects.is_operator(node.target))
    signature = Signature(source)
    file = File(signature.names)
    inputs = [node for node, spec in written.inputs.items() if spec.kind == InputKind.USER_INPUT]
    given = dict(zip(inputs, signature.texts(file)))
    this, paths = file.fresh("self"), _paths(source, written, file)
    if is_function := _is_plain_function(source):
        given |= {node: Text(path) for node, path in paths.items()}
        names = {paths[node]: tensor for node, tensor in written.tensors.items() if node.users}
        declared = signature.declared(*_keywords(source, names, file))
        passed = signature.passed(*(f"{name}={this}.{name}" for name in names))
    else:
        given |= {node: attribute(this, path.split(".")) for node, path in paths.items()}
        declared, passed = [this, *signature.declared()], [this, *signature.passed()]
    like = widths.leading(inputs, [node for node in written.tensors if node.users])
    if like is not None and like.meta["val"].is_floating_point():
        widths.keep_counts(written.fx, written.tensors, like.meta["val"].dtype)
    layers = {node: [*filter(is_identifier, path.split(".")[:-1])] for node, path in paths.items()}
    stems = {node: path[-1] for node, path in layers.items() if path and not is_function}
    body = Body(file, written.fx, given, lambda node: written.bodies[node.target], like, stems)
    outputs = written.fx.output_node().args[0]
    lines = body.lines(lambda text: _returned(written.nest, [*map(text, outputs)], file))
    text = file.text(function("forward", declared, lines))
    has_modes = any(map(effects.has_modes, effects.calls(source.given.graph_module)))
    mode = source.is_training if has_modes else None
    entry = _entry(source, signature, this, passed, file.taken)
    code = Code(text, file.objects, checks(source), entry, operators, mode, not source.trainable)
    return Blueprint(code, written, paths)


def _is_plain_function(source: Source) -> bool:
    module = source.module
    return isinstance(module, Function) and not (module._modules or module._parameters or module._buffers)


def _write_back(written: Flat) -> None:
    """Copies the new value of each input or buffer into it, and leaves the user's outputs alone as the graph's."""
    places = {spec.target or spec.arg.name: node for node, spec in written.inputs.items()}
    copies, output = {}, written.fx.output_node()
    for spec, node in written.outputs:
        if spec.kind != OutputKind.USER_OUTPUT:
            with written.fx.inserting_before(output):
                copies[node] = written.fx.call_function(torch.ops.aten.copy_.default, (places[spec.target], node))
            copies[node].meta["val"] = places[spec.target].meta["val"]
    returned = (node for spec, node in written.outputs if spec.kind == OutputKind.USER_OUTPUT)
    output.args = (tuple(copies.get(node, node) for node in returned),)


def _paths(source: Source, written: Flat, file: File) -> dict[Any, str]:
    """A tensor that a function takes from outside has the name of its variable there."""
    paths = {node: written.inputs[node].target for node in written.tensors}
    if isinstance(source.module, Function):
        names = {id(value): name for name, value in referred(source.module.forward).items()}
        file.taken.update(dir(Optimized()), source.module._modules)
        for node, path in paths.items():
            if _is_plain_function(source) or id(source.live.get(node.name)) in names:
                paths[node] = file.fresh(
                    names.get(id(source.live.get(node.name)), path.replace("lifted_tensor", "constant"))
                )
    return paths


def _keywords(source: Source, tensors: dict[str, Any], file: File) -> Iterator[str]:
    """A function takes its tensors as keywords. Those that it has made itself, and small ones, are spelled out."""
    has_weights = any(x.numel() > SPELLED for x in source.tensors.values())
    for name, x in tensors.items():
        if (has_weights and x.numel() > SPELLED) or x.requires_grad or x.layout != torch.strided or x.is_quantized:
            yield name
            continue
        options = "" if x.dtype in (torch.float32, torch.bool) and x.numel() else f", dtype={file.literal(x.dtype)}"
        options += "" if x.is_cpu else f", device={file.literal(x.device)}"
        text = f"{file.module('torch')}.tensor({file.literal(x.tolist())}{options})"
        yield f"{name}={file.define(name.upper(), text if x.numel() else f'{text}.view({[*x.shape]})')}"


def _returned(nest: Any, leaves: list[Text], file: File) -> str:
    def written(part: Any, take: Callable[[], Text]) -> str:
        if part.is_leaf():
            return take()
        if part.type in (tuple, list, dict) or part.type is pytree.namedtuple:
            items = [written(child, take) for child in part.children()]
            if part.type is dict:
                return "{" + ", ".join(f"{file.literal(key)}: {item}" for key, item in zip(part.context, items)) + "}"
            kind = "" if part.type in (tuple, list) else file.refer(part.context)
            return f"[{', '.join(items)}]" if part.type is list else kind + tupled(items)
        return f"{_nest(part, file)}.unflatten([{', '.join(take() for _ in range(part.num_leaves))}])"

    text = written(nest, iter(leaves).__next__)
    return text[1:-1] if nest.type is tuple and nest.num_children > 1 else text


def _nest(nest: Any, file: File) -> Text:
    with suppress(
        NotImplementedError, TypeError
    ):  # PyTorch has names only for the classes that were registered with one
        text = pytree.treespec_dumps(nest)
        return file.define("OUTPUTS", f"{file.module('pytree')}.treespec_loads({text!r})")
    return file.refer(nest)


def checks(source: Source, counts: bool = True) -> str:
    """A function of the flattened inputs, and with `counts` then of the lengths of their lists."""
    signature, file = Signature(source), File([])
    labels, lengths = signature.texts(file), signature.lengths(file) if counts else {}
    conditions = [*guards.of_module(source, signature.spellings()), *_fixed(source, file)]
    conditions += (f"L[{i}] == {length}" for i, length in enumerate(lengths.values(), len(labels)))
    if source.mutated & {node.name for node in source.user_inputs}:  # no output stands for such an input's gradient
        conditions += guards.refusing_gradients(source)
    names = {f"L[{i}]": name for i, name in enumerate([*labels, *(f"len({text})" for text in lengths)])}

    def shown(condition: str) -> str:
        return guards.INPUT.sub(lambda found: names.get(found[0], found[0]), condition)

    lines = [f"if not ({each}): refuse({shown(each)!r}, L)" for each in conditions]
    if not source.is_differentiated:
        lines.append("if forward_ad._current_level >= 0: refuse('no tangents, since it is for inference', L)")
    return file.text(function("check", ["*L"], iter(lines or ["pass"])))


def _fixed(source: Source, file: File) -> Iterator[str]:
    """An argument that is no tensor has the example's value for good."""
    for i, value in enumerate(node.meta["val"] for node in source.user_inputs):
        if isinstance(value, float) and math.isnan(value):
            yield f"L[{i}] != L[{i}]"
        elif value is None or isinstance(value, int | float | str):
            yield f"L[{i}] {'is' if value is None else '=='} {file.literal(value)}"


def _entry(source: Source, signature: Signature, this: str, passed: list[str], taken: set[str]) -> str:
    file, names = File(signature.names), Names(taken)
    run, check, without_gradient = map(names.fresh, ("run", "check", "without_gradient"))
    inputs = signature.texts(file)
    call = f"{run}({', '.join(passed)})"
    lines = [f"{check}({', '.join([*inputs, *(f'{text}.__len__()' for text in signature.lengths(file))])})"]
    if not source.is_differentiated and (floats := [inputs[i] for i in guards.with_gradients(source)]):
        wanted = " or ".join(f"{text}.requires_grad" for text in floats)
        lines.append(f"if {wanted}: return {without_gradient}(lambda: {call}, {', '.join(floats)})")
    forward = function("forward", [this, *signature.declared()], iter([*lines, f"return {call}"]))
    body = iter([*forward.split("\n"), "return forward"])
    return file.text(function("bind", [run, check, without_gradient], body))
