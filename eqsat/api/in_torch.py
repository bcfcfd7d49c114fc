"""The check of a PyTorch result: against the user's own module or program, and with the gradients."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from eqsat.api.timing import in_turns
from eqsat.formats.torch import guards
from eqsat.formats.torch.format import Torch
from eqsat.formats.torch.functions import Function
from eqsat.graph import Graph
from eqsat.ops.format import Feeds, Runner
from eqsat.support.errors import EqsatError
from eqsat.support.table import Row
from eqsat.verify import Verification
from eqsat.verify.gradients import with_gradients


def format_of(graph: Graph) -> Torch:
    assert isinstance(graph.format, Torch)
    return graph.format


def own_runner(graph: Graph) -> tuple[str, Runner]:
    """Runs what the graph was read from, so that a fault in reading it is found too."""
    runtime = format_of(graph).runtime
    return "PyTorch", runtime.original(graph).values if runtime.is_whole(graph) else runtime.runner(graph)


def with_gradients_checked(
    verification: Verification,
    before: Graph,
    after: Graph,
    feeds: Feeds | None,
    sizes: Mapping[str, int] | None,
    tolerance: float | None,
) -> Verification:
    """Those of the parameters, and of all float inputs or, failing that, of those that require one in the example."""
    source, runtime = format_of(before).source, format_of(before).runtime
    learned = [name for name, x in source.tensors.items() if x.requires_grad and name in before.inputs]
    example = pytree.tree_leaves(source.given.example_inputs)
    floats = {
        source.user_inputs[i].name: not example or example[i].requires_grad for i in guards.with_gradients(source)
    }
    choices = [names for names in ([*floats, *learned], [*filter(floats.get, floats), *learned]) if names]
    if not choices:
        return verification
    sides = runtime.original(before).gradients, runtime.written(after).gradients
    return with_gradients(verification, before, sides, choices, feeds, sizes, tolerance)


def callable_of(model: Any) -> Any:
    return model.module() if isinstance(model, torch.export.ExportedProgram) else model


def latencies(graph: Graph, forms: Mapping[str, Any], threads: int) -> dict[str, Row]:
    """Of functions that take the graph's example."""
    if (example := format_of(graph).source.given.example_inputs) is None:
        raise EqsatError("the program has no example inputs to be run on")
    with eagerly(threads), torch.random.fork_rng():
        return in_turns(forms, partial(_warm, example))


def own_copy(graph: Graph) -> Any:
    """Of what the user gave, since running it or handing it to a tool may change it."""
    source = format_of(graph).source
    if isinstance(source.module, Function):
        return source.module.forward
    module = source.given.module() if source.module is None else source.module
    # PyTorch copies no tensor that was computed from a parameter, such as a pruned weight.
    attributes = (x for layer in module.modules() for x in vars(layer).values() if isinstance(x, torch.Tensor))
    return copy.deepcopy(module, {id(x): x.detach().clone() for x in attributes if not x.is_leaf})


def copied(example: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), example)


def _warm(example: Any, form: Any) -> Callable[[], Any]:
    args, kwargs = copied(example)
    device = next((x.device for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)), None)

    def call() -> None:
        form(*args, **kwargs)
        if device is not None and device.type != "cpu":  # its kernels return before they have run
            torch.accelerator.synchronize(device)

    call()
    return call


@contextmanager
def eagerly(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(before)
