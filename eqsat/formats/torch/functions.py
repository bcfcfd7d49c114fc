"""A plain function as a module, which is what `torch.export` takes."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from eqsat.graph import Names


class Function(torch.nn.Module):  # type: ignore[misc]
    """Holds the modules that the function refers to, under the names by which it does."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        names = Names(dir(self))
        for name, value in referred(function).items():
            if isinstance(value, torch.nn.Module):
                self.add_module(names.fresh(name), value)
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):  # as in `net.encode`
            tables = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set", "training")
            self.__dict__.update((table, vars(owner)[table]) for table in tables)
        else:
            self.training = any(layer.training for layer in self.children())


def as_module(model: Any) -> Any:
    if isinstance(model, torch.nn.Module):
        return model
    function = model if inspect.isfunction(model) or inspect.ismethod(model) else _plain(model)
    name = getattr(model, "__name__", type(model).__name__)
    return type(name, (Function,), {"forward": staticmethod(function)})(model)


def referred(function: Any) -> dict[str, Any]:
    """The values that a function takes from the scopes around it."""
    if not inspect.isfunction(function):
        return {}
    found = inspect.getclosurevars(function)
    return {**found.globals, **found.nonlocals}


def _plain(call: Callable[..., Any]) -> Callable[..., Any]:
    """Export cannot look into a built-in function, a `partial` or an object that is called."""
    return lambda *args, **kwargs: call(*args, **kwargs)
