"""The back end of `torch.compile(module, backend="eqsat")`. docs/formats/torch.md is the manual."""

import copy
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch._guards import compile_context, tracing
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily

from eqsat.api.in_torch import format_of
from eqsat.api.optimizer import optimize
from eqsat.formats.torch import capture, effects, from_torch
from eqsat.formats.torch.module import Unsuited
from eqsat.formats.torch.program import as_program
from eqsat.formats.torch.tensors import can_share, snapshot
from eqsat.graph import Graph
from eqsat.support.errors import EqsatError

log = logging.getLogger("eqsat")
Compiled = Callable[..., Any]


def backend(module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """`options` has those of `eqsat.optimize`, and two more. It also serves as a compiler for `aot_autograd`.

    `freeze` takes parameters and buffers as constants. `then` names a back end for the result, such as "inductor".
    """
    options = dict(options or {})
    freeze, then = options.pop("freeze", False), options.pop("then", None)

    def compiled(graph: Any) -> Any:
        return torch._dynamo.lookup_backend(then)(graph, list(example_inputs)) if then else graph.forward

    try:
        # Export traces with sizes and fake tensors of its own.
        with tracing(None), compile_context(None), unset_fake_temporarily():
            adapter = _Adapter(module, example_inputs, freeze)
            result = optimize(adapter.graph(), **options)
            fast = adapter.restored(result.graph) if then else adapter.passing(result.model.forward)
    except EqsatError as error:
        log.warning("the graph is left as it is: %s", error)
        run = compiled(module)
    else:
        log.info("%s", result.report)
        source = format_of(result.graph).source
        if then:
            with torch._C._DisableAutocast():
                fast = _gated(adapter.passing(format_of(result.graph).runtime.gate), compiled(fast))
        run = adapter.guarded(_without_autocast(fast) if source.autocasts else fast)
    return _boxed(run) if any(isinstance(x, FakeTensor) for x in example_inputs) else run


class _Adapter(torch.nn.Module):  # type: ignore[misc]
    """TorchDynamo's graph as a module to export.

    That graph takes each parameter and each dynamic size as an argument. This module reads a size off a tensor that
    has it, and holds the frozen parameters, and floats such as an epsilon, itself.
    """

    def __init__(self, module: Any, example: Sequence[Any], freeze: bool) -> None:
        super().__init__()
        self.given, self.example = module, example
        nodes = module.graph.find_nodes(op="placeholder")
        fakes = [node.meta.get("example_value", value) for node, value in zip(nodes, example)]
        self.frozen = [i for i, value in enumerate(example) if freeze and _can_freeze(value)]
        for index in self.frozen:
            self.register_buffer(f"frozen_{index}", example[index].detach())
        axes = {
            str(size): (index, axis)
            for index, fake in enumerate(fakes)
            for axis, size in enumerate(getattr(fake, "shape", ()))
        }
        self.sizes = {i: axes[str(x)] for i, x in enumerate(fakes) if isinstance(x, torch.SymInt) and str(x) in axes}
        self.floats = {
            i: np.float64(example[i].item()) for i, node in enumerate(nodes) if _is_wrapped_float(node, fakes[i])
        }
        self.passed = sorted({*range(len(example))} - {*self.frozen, *self.sizes, *self.floats})
        self.dynamic = tuple(_dynamic(fakes[index]) for index in self.passed)

    def forward(self, *passed: Any) -> Any:
        arguments = (
            dict(zip(self.passed, passed)) | {i: getattr(self, f"frozen_{i}") for i in self.frozen} | self.floats
        )
        arguments |= {index: arguments[tensor].shape[axis] for index, (tensor, axis) in self.sizes.items()}
        return self.inner(*(arguments[index] for index in sorted(arguments)))

    def graph(self) -> Graph:
        example = [_real(self.example[index]) for index in self.passed]
        trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in example)
        capture.check_transforms(self.given)
        _check_modes(self.given)
        for node in effects.calls(self.given):
            if trains and isinstance(node.target, torch._ops.HigherOrderOperator):
                raise EqsatError(f"exporting {node.target} could change its gradient")
        self.inner = self.given if trains else _in_one_mode(self.given)
        self.training = False  # Dynamo has guarded the modes, so this graph serves only the present ones
        example = example if trains else [x.detach() if isinstance(x, torch.Tensor) else x for x in example]
        graph = from_torch(self, tuple(example), None, (self.dynamic,) if example else None, trains)
        if format_of(graph).source.mutated:
            raise EqsatError("it changes an input or a buffer, which may share memory with another")
        return graph

    def passing(self, function: Compiled) -> Compiled:
        """From a function of this module's arguments to one of Dynamo's."""
        passed = self.passed
        return lambda *arguments: function(*[arguments[index] for index in passed])

    def restored(self, result: Graph) -> Any:
        """The result as an FX graph with the arguments of Dynamo's, which another back end can take."""
        fast, graph = as_program(format_of(result).source, result).module(check_guards=False), torch.fx.Graph()
        arguments = [graph.node_copy(node) for node in self.given.graph.find_nodes(op="placeholder")]
        copies = dict(zip(fast.graph.find_nodes(op="placeholder"), (arguments[index] for index in self.passed)))
        for node in fast.graph.nodes:
            if node.op in ("get_attr", "call_function"):
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta.clear()  # its fake tensors are those of export
        graph.output(torch.fx.map_arg(tuple(fast.graph.output_node().args[0]), copies.__getitem__))
        return torch.fx.GraphModule(fast, graph)

    def guarded(self, fast: Compiled) -> Compiled:
        """Runs the graph as given where export has assumed more than Dynamo guards.

        Dynamo may call one graph for several modules of a class, or after their parameters have changed.
        """
        given, floats = self.given.forward, self.floats
        frozen = [(index, _Frozen(self.example[index])) for index in self.frozen]

        def call(*arguments: Any) -> Any:
            is_same = all(tensor.is_still(arguments[index]) for index, tensor in frozen)
            if is_same and all(arguments[index].item() == number for index, number in floats.items()):
                with suppress(Unsuited):
                    return fast(*arguments)
            return given(*arguments)

        return call


class _Frozen:
    """Notices any change of a tensor. Its version counter misses those of a fused optimizer, or through `data`.

    The tensor shares its memory with a snapshot until something may write to it. Only then are the elements compared.
    """

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.was = tensor, snapshot(tensor)

    def is_still(self, tensor: Any) -> bool:
        if tensor is not self.tensor or self.was is None:
            return False
        if tensor.const_data_ptr() != self.was.const_data_ptr():
            if tensor.dtype != self.was.dtype or not torch.equal(tensor, self.was):
                self.was = None
            elif can_share(tensor):
                self.was = snapshot(tensor)
        return self.was is not None


def _check_modes(module: Any) -> None:
    """Export would keep a change of PyTorch's global state out of its graph."""
    modes = [node.args[0] for node in effects.calls(module) if node.target is torch._C._set_grad_enabled]
    if modes and (modes[-1] != torch.is_grad_enabled() or (any(modes) and not torch.is_grad_enabled())):
        raise EqsatError("it changes the gradient mode")
    for node in module.graph.nodes:
        name, is_call = effects.name_of(node.target), node.op in ("call_function", "call_method")
        if is_call and re.fullmatch(
            r"_?set_(?!grad_enabled).*|requires_grad_|retain_grad|_saved_tensors_hooks.*", name
        ):
            raise EqsatError(f"it calls {name}")


def _in_one_mode(module: Any) -> Any:
    """Where nothing has a gradient, `no_grad` changes nothing, and would only hide its block from the rules."""
    graph = copy.deepcopy(module.graph)
    for node in graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        graph.erase_node(node)
    return torch.fx.GraphModule(module, graph)


def _real(value: Any) -> Any:
    """`aot_autograd` gives fake tensors, and differentiates by itself. A zero is an index into any table."""
    if isinstance(value, torch.SymInt):
        return value.node.hint
    if not isinstance(value, FakeTensor):
        return value
    sizes, strides = ([*map(_real, numbers)] for numbers in (value.shape, value.stride()))
    if None in (*sizes, *strides):
        raise EqsatError("the size of an input depends on data")
    count = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(sizes, strides))
    elements = torch.rand(count, generator=torch.Generator().manual_seed(count)) * (value.is_floating_point())
    return elements.to(value.device, value.dtype).as_strided(sizes, strides)


def _gated(check: Compiled, function: Compiled) -> Compiled:
    return lambda *arguments: check(*arguments) or function(*arguments)


def _without_autocast(function: Compiled) -> Compiled:
    """The result has autocast's conversions as nodes of its own."""

    def call(*arguments: Any) -> Any:
        with torch._C._DisableAutocast():
            return function(*arguments)

    return call


def _boxed(function: Compiled) -> Compiled:
    """`aot_autograd` passes the arguments as one list."""

    def call(arguments: list[Any]) -> Any:
        return function(*arguments)

    vars(call)["_boxed_call"] = True
    return call


def _is_wrapped_float(node: Any, fake: Any) -> bool:
    """With `dynamic=True`, Dynamo passes a Python float as a tensor, of which the graph takes the `item()`."""
    is_scalar = isinstance(fake, torch.Tensor) and fake.dtype == torch.float64 and not fake.dim()
    return is_scalar and all(user.target == "item" for user in node.users)


def _can_freeze(value: Any) -> bool:
    """Dynamo marks parameters and buffers as static. A constant would get no gradient."""
    is_state = isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")
    return is_state and value.layout == torch.strided and not (value.requires_grad and torch.is_grad_enabled())


def _dynamic(fake: Any) -> Any:
    """An entry of `dynamic_shapes`."""
    if isinstance(fake, torch.Tensor):
        return {axis: torch.export.Dim.AUTO for axis, size in enumerate(fake.shape) if isinstance(size, torch.SymInt)}
    return torch.export.Dim.AUTO if isinstance(fake, torch.SymInt) else None
