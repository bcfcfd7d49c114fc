"""From a module to an exported program, and from that to one that mutates nothing."""

import copy
import warnings
from collections.abc import Container, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from eqsat.formats.places import module_in_meta
from eqsat.formats.torch import effects
from eqsat.formats.torch.watch import LostGradient, Sandbox, Watch, check_hooks
from eqsat.support.errors import EqsatError, brief, printable

GRADIENT_STOPS = ("aten.detach", "aten.detach_", "wrap_with_set_grad_enabled")
TRANSFORMS = {"_vmap_": "vmap", "_dual": "jvp", "_grad_increment": "grad"}  # by a part of their calls' names
Example = tuple[tuple[Any, ...], dict[str, Any]]


def example_of(args: Any, kwargs: Mapping[str, Any] | None) -> Example:
    """With a copy of each tensor that comes again, since export would read one argument for both."""
    if args is None and kwargs is None:
        raise EqsatError("a module needs example_inputs=(x, ...); or give torch.export.export(module, (x, ...))")
    if isinstance(args, Mapping) and kwargs is None:
        args, kwargs = (), args
    args = () if args is None else tuple(args) if isinstance(args, tuple | list) else (args,)
    leaves, nest = pytree.tree_flatten((args, dict(kwargs or {})))
    first = {id(leaf): index for index, leaf in reversed([*enumerate(leaves)])}
    own = [x.clone() if isinstance(x, torch.Tensor) and first[id(x)] != i else x for i, x in enumerate(leaves)]
    example: Example = pytree.tree_unflatten(own, nest)
    return example


def wants_gradient(example: Example) -> bool:
    return any(getattr(x, "requires_grad", False) for x in pytree.tree_leaves(example))


def exported(module: Any, example: Example, dynamic_shapes: Any, is_differentiated: bool) -> tuple[Any, Watch]:
    check_hooks(module, is_differentiated)
    watch, name = Watch(), type(module).__name__
    try:
        with Sandbox(module), watch.over(module), torch.set_grad_enabled(is_differentiated), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The tensor attribute")  # as pruning assigns; the sandbox puts it back
            program = torch.export.export(module, *example, dynamic_shapes=dynamic_shapes)
    except Exception as error:  # the module's own code may raise anything
        # Export makes a leaf of each input, which must not be changed in place if it requires a gradient.
        if "leaf Variable" in str(error) and wants_gradient(example):
            detached = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, example)
            program, watch = exported(module, detached, dynamic_shapes, is_differentiated)
            program.example_inputs = example
            return program, watch
        raise EqsatError(f"torch.export cannot capture {name}: {brief(error)}") from error
    if watch.changes_mode:
        raise EqsatError(f"{name} changes the gradient mode, by set_grad_enabled outside a `with` statement")
    if is_differentiated and watch.losses:
        raise LostGradient(printable(watch.losses[0]))
    return program, watch


def check_transforms(graph_module: Any) -> None:
    """Between the calls that open and close one, an operator does not mean what it says."""
    for node in effects.calls(graph_module):
        package = str(getattr(node.target, "__module__", ""))
        if "functorch" in package or "forward_ad" in package:
            names = " ".join(effects.name_of(other.target) for other in effects.calls(graph_module))
            kind = next((name for mark, name in TRANSFORMS.items() if mark in names), effects.name_of(node.target))
            raise EqsatError(f"the function transform {kind} cannot be read")


def check_evaluation_mode(module: Any, program: Any) -> None:
    if layer := _in_training_mode(module, program):
        raise EqsatError(printable(f"{layer} is in training mode; call module.eval() first, or pass trainable=True"))


def _in_training_mode(module: Any, program: Any) -> str | None:
    """The first layer that drops values or updates statistics because it is in training mode."""
    layers = dict(module.named_modules(remove_duplicate=False))
    for node in effects.calls(program.graph_module):
        if effects.updates_statistics(node) or (effects.has_dropout(node) and effects.draws(node)):
            path = module_in_meta(node.meta)
            if (layer := layers.get(path, module)).training:
                return f"{effects.name_of(node.target)} in '{path or type(layer).__name__}'"
    return None


def functional(program: Any, is_differentiated: bool, learned: Container[str]) -> Any:
    """A program without in-place operators. The new value of each input or buffer that it changes is an output.

    Under autocast it also has a node for each conversion that autocast makes. `learned` names the constant tensors
    that get gradients.
    """
    writers = [node for node in effects.calls(program.graph_module) if effects.mutates(node)]
    if not writers and not torch._C._is_any_autocast_enabled():
        return program
    cause = f"the in-place operator {effects.name_of(writers[0].target)}" if writers else "autocast"
    _check_returned_views(program, writers)
    if is_differentiated and (stop := _gradient_stop(program, learned)):
        raise LostGradient(f"where gradients are taken, {stop} cannot be kept beside {cause}")
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch warns of its own code
            result = _with_draws_read(program).run_decompositions({})
    except Exception as error:
        raise EqsatError(f"{cause} cannot be modelled: {brief(error)}") from error
    before, after = (sum(map(effects.draws, effects.calls(each.graph_module))) for each in (program, result))
    if after < before:
        raise EqsatError(f"an unused random draw cannot be kept beside {cause}")
    return result


def _with_draws_read(program: Any) -> Any:
    """PyTorch drops an unused draw, which changes the later ones. It keeps one that an empty assertion reads."""
    if not any(map(effects.draws, program.graph.nodes)):
        return program
    module = torch.fx.GraphModule(program.graph_module, copy.deepcopy(program.graph))
    module.meta.update(program.graph_module.meta)
    for new, old in zip(module.graph.nodes, program.graph.nodes):
        new.name = old.name  # FX renames one that is called `input`
    for node in [*filter(effects.draws, module.graph.nodes)]:
        if isinstance(node.meta["val"], torch.Tensor):
            with module.graph.inserting_after(node):
                reader = module.graph.call_function(torch.ops.aten._assert_tensor_metadata.default, (node,))
            reader.meta.update(node.meta, val=None)
    return program._update(module, copy.deepcopy(program.graph_signature))


def _check_returned_views(program: Any, writers: list[Any]) -> None:
    """Without mutation, a view of a changed input would be a view of its new value, and no longer of the input."""
    written = (effects.memory_of(node.all_input_nodes[0]) for node in writers if not effects.updates_statistics(node))
    changed = {node for memory in written for node in memory if node.op == "placeholder"}
    for output in program.graph.output_node().all_input_nodes:
        memory = effects.memory_of(output)
        if memory & changed and any(node.op != "placeholder" and not effects.mutates(node) for node in memory):
            name = min(node.name for node in memory & changed)
            raise EqsatError(printable(f"the output '{output.name}' is a view of '{name}', which is changed in place"))


def _gradient_stop(program: Any, learned: Container[str]) -> str | None:
    """An operator that stops a gradient. Removing mutation would remove it too."""
    signature = program.graph_signature
    sources = {*signature.inputs_to_parameters, *signature.user_inputs}
    sources |= {name for name, key in signature.inputs_to_lifted_tensor_constants.items() if key in learned}
    carrying: set[Any] = set()
    for node in program.graph.nodes:
        if node.name in sources or not carrying.isdisjoint(node.all_input_nodes):
            if effects.name_of(node.target) in GRADIENT_STOPS:
                return effects.name_of(node.target)
            values = [value for value in pytree.tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]
            if any(value.is_floating_point() or value.is_complex() for value in values):
                # What is written into a view reaches the readers of its base as well.
                carrying |= effects.memory_of(node) if effects.mutates(node) else {node}
    return None
