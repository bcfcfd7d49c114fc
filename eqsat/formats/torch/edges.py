"""Export follows a module's branches as if each dynamic size were at least 2, and still admits the sizes 0 and 1."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from eqsat.formats.torch.records import Source
from eqsat.formats.torch.runtime import Runtime, example
from eqsat.graph import Graph, dims
from eqsat.ops.format import Feeds, Runner

TOLERANCE = 1e-2  # of an output's largest magnitude; the two may call other kernels


def guards_against_branches(source: Source, graph: Graph) -> Iterator[str]:
    """One for each small size at which the module does something else than its graph, as with `if len(x) == 1`."""
    symbols, given, runtime = source.symbols, example(source) or {}, Runtime(source)
    if not symbols.known:
        return
    numbers = {node.name: index for index, node in enumerate(source.user_inputs)}
    module, as_read = runtime.original(graph).values, runtime.node_by_node(graph)
    for size, (label, place) in zip(symbols.known.values(), symbols.places.items()):
        for small in (small for small in (0, 1) if small >= size.span[0]):
            sizes = symbols.example | {label: small}
            feeds = {name: _cut(x, graph.inputs[name].shape or (), sizes) for name, x in given.items()}
            if (wanted := _outputs(module, feeds)) is not None and not _agree(wanted, _outputs(as_read, feeds)):
                length = small * place.factor + place.offset
                yield f"L['flat_args'][{numbers[place.input]}].size()[{place.axis}] != {length}"


def _cut(array: Any, shape: Any, sizes: dict[str, int]) -> Any:
    return np.asarray(array[tuple(slice(dims.evaluate(dim, sizes, had)) for dim, had in zip(shape, array.shape))])


def _outputs(run: Runner, feeds: Feeds) -> list[Any] | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # as of the variance of one item
            return run(feeds)
    except Exception:  # the module's own code may raise anything
        return None


def _agree(wanted: Any, got: Any) -> bool:
    if isinstance(wanted, list):
        return isinstance(got, list) and len(wanted) == len(got) and all(map(_agree, wanted, got))
    if np.shape(wanted) != np.shape(got):
        return False
    wanted, got = (np.asarray(x, np.result_type(x, np.float32)) for x in (wanted, got))
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return bool(np.allclose(got, wanted, 0, TOLERANCE * scale, equal_nan=True))
