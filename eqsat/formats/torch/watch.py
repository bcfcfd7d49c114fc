"""What a module does that `torch.export` leaves out of its graph without a word."""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from eqsat.support.errors import EqsatError, printable

TENSOR_HOOKS = (torch.Tensor.register_hook, torch.Tensor.retain_grad)
# The hooks of these packages only compute a weight or gather the outputs, and export reads that.
TRUSTED = ("torch", "transformers")


class LostGradient(EqsatError):
    """The graph gives the module's values, but would not give its gradients."""


def check_hooks(module: Any, is_differentiated: bool) -> None:
    for path, layer in module.named_modules():
        where = printable(path or type(layer).__name__)
        if _has_own(layer._forward_pre_hooks, layer._forward_hooks):
            raise EqsatError(f"'{where}' has a forward hook, which the result would not call; remove it first")
        if is_differentiated and _has_own(layer._backward_pre_hooks, layer._backward_hooks):
            raise LostGradient(f"'{where}' has a backward hook, which the result would not call; remove it first")


def _has_own(*tables: Any) -> bool:
    hooks = (getattr(hook, "hook", hook) for table in tables for hook in table.values())
    return any(str(getattr(hook, "__module__", "")).partition(".")[0] not in TRUSTED for hook in hooks)


class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees each call that a module makes to PyTorch while it is exported."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[str] = []  # why the graph would not have the module's gradient
        self.parameters: dict[Any, Any] = {}  # those that the module reads and does not hold, by `place_of`
        self.changes_mode = False
        self._unentered = 0  # calls of `set_grad_enabled` that have opened no `with` block

    @contextmanager
    def over(self, module: Any) -> Iterator[None]:
        def start(*_: Any) -> None:
            self._mode = torch.is_grad_enabled()
            self.__enter__()

        def end(_: Any, __: Any, results: Any) -> None:
            self.__exit__(None, None, None)
            self.changes_mode = self._unentered > 0 or torch.is_grad_enabled() != self._mode
            self.losses += map(_only_forward, filter(_is_lost, _custom_functions(results)))

        with module.register_forward_pre_hook(start), module.register_forward_hook(end, always_call=True):
            yield

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():  # which reads the branches of a `cond`
            self._see(function, pytree.tree_leaves((args, kwargs)))
        return function(*args, **(kwargs or {}))

    def _see(self, function: Any, arguments: list[Any]) -> None:
        if function is torch._C._set_grad_enabled:
            callers = [frame.f_code.co_qualname for frame in _frames("torch.autograd.grad_mode")]
            self._unentered += (callers == ["set_grad_enabled.__init__"]) - (callers == ["set_grad_enabled.__enter__"])
        elif function in TENSOR_HOOKS:
            self.losses.append(f"the hook that Tensor.{function.__name__} sets would be lost")
        elif not torch._C._is_fwd_grad_enabled():  # as in the forward of a custom Function
            kinds = (frame.f_locals.get("cls") for frame in _frames("torch.autograd.function"))
            self.losses += (_only_forward(kind) for kind in kinds if kind and _is_lost(kind))
        elif torch._C._autograd._top_saved_tensors_default_hooks(False):
            self.losses.append("checkpointing, or another hook on the tensors that are saved, would be lost")
        real = (x for x in arguments if type(x) is torch.nn.Parameter)
        self.parameters.update((place_of(x), x) for x in real)


def place_of(tensor: Any) -> Any:
    """Equal for a parameter and for its `data`, which is what export keeps of one outside the module."""
    with torch._C.DisableTorchFunction():
        is_dense = tensor.layout == torch.strided
        return (tensor.const_data_ptr(), tensor.shape, tensor.stride(), tensor.dtype) if is_dense else id(tensor)


def _frames(module: str) -> Iterator[Any]:
    """Those on the stack that run a module's code."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") == module:
            yield frame


def _is_lost(function: type) -> bool:
    """Control flow and custom operators are nodes of the graph, and bring their gradients along."""
    return not function.__module__.startswith(("torch._higher_order_ops", "torch._library"))


def _only_forward(function: type) -> str:
    if (name := function.__name__) == "CheckpointFunction":
        return "checkpointing would be lost"
    return f"the gradient of {name} would be lost: torch.export keeps only its forward"


def _custom_functions(results: Any) -> list[type]:
    """The `torch.autograd.Function`s through which gradients of these results would flow."""
    stack = [leaf.grad_fn for leaf in pytree.tree_leaves(results) if isinstance(leaf, torch.Tensor)]
    seen = {}
    while stack:
        if (step := stack.pop()) is not None and step not in seen:
            seen[step] = getattr(step, "_forward_cls", None)
            stack += (earlier for earlier, _ in step.next_functions)
    return [function for function in seen.values() if function]


class Sandbox:
    """What a module does to its Python attributes inside the `with` block is seen only in the next such block.

    A parameter or a buffer to which it assigns another tensor gets its own back.
    """

    def __init__(self, module: Any) -> None:
        self._layers, self._inside = list(module.modules()), list[tuple[Any, Any]]()

    def __enter__(self) -> None:
        self._outside = self._contents()
        _refill(self._inside)

    def __exit__(self, *_: Any) -> None:
        tensors = {id(table) for layer in self._layers for table in (layer._parameters, layer._buffers)}
        self._inside = [(container, items) for container, items in self._contents() if id(container) not in tensors]
        _refill(self._outside)

    def _contents(self) -> list[tuple[Any, Any]]:
        parts = (part for layer in self._layers for part in (vars(layer), *vars(layer).values()))
        return [(part, part.copy()) for part in parts if type(part) in (dict, list, set, OrderedDict)]


def _refill(contents: list[tuple[Any, Any]]) -> None:
    for container, items in contents:
        if _identities(container) != _identities(items):
            container.clear()
            container.extend(items) if isinstance(container, list) else container.update(items)


def _identities(container: Any) -> list[int]:
    return [*map(id, container), *map(id, container.values() if isinstance(container, dict) else ())]
