"""The check of a PyTorch result: against the user's own module or program, and with the gradients."""

from collections.abc import Mapping

from torch.utils import _pytree as pytree

from eqsat.formats.torch import guards
from eqsat.formats.torch.format import Torch
from eqsat.graph import Graph
from eqsat.ops.format import Feeds, Runner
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
