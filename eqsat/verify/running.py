"""Running a graph in its format's runtime, with every way in which that can go wrong made one exception."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from eqsat.graph import Graph
from eqsat.ops.format import Feeds, Runner
from eqsat.support.errors import EqsatError, brief

Values = Mapping[str, Any]


class Refused(Exception):
    """The runtime does not load the graph, or does not run it on these inputs."""


class Exhausted(Refused):
    """Memory or time ran out, which says nothing of whether the graph is right."""


class OutOfTime(Exhausted):
    pass


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise OutOfTime(str(error)) from None
    except Exception as error:  # runtimes raise classes of their own
        if isinstance(error, EqsatError) and isinstance(error.__cause__, OSError):
            raise  # a full temporary folder, say: the user can mend that, and the graph is not at fault
        if isinstance(error, MemoryError) or "bad_alloc" in str(error):
            raise Exhausted("memory ran out") from None
        raise Refused(brief(error)) from None


def load(graph: Graph, source: Any = None, fused: bool = False) -> tuple[str, Runner]:
    """The runtime's name, and a runner that raises Refused.

    For ONNX alone: `source` is a file or message to run instead, and `fused` leaves the runtime's optimizer on.
    For any format, `source` may be a function in the place of its `runner`.
    """
    with _refusals():
        if source is None and not fused:
            runtime, runner = graph.format.runner(graph)
        elif callable(source):
            runtime, runner = source(graph)
        else:
            from eqsat.formats.onnx.runtime import runner as onnx_runner

            runtime, runner = onnx_runner(graph, source, fused)

    def run(feeds: Feeds) -> list[Any]:
        with _refusals():
            return runner(feeds)

    return runtime, run


def values(graph: Graph, names: Iterable[str], inputs: Sequence[Feeds]) -> list[Values | None]:
    """Any values of the graph, for each input; None for one that it refuses. Raises Refused if it does not load."""
    names = dict.fromkeys(names)
    made = tuple(name for name in names if name not in graph.inputs and name not in graph.constants)
    stored = {name: value.array() for name, value in {**graph.constants, **graph.defaults}.items() if name in names}
    run = load(replace(graph, outputs=made, types={}).pruned())[1] if made else lambda feeds: []
    found: list[Values | None] = []
    for feeds in inputs:
        try:
            found.append({**stored, **feeds, **dict(zip(made, run(feeds)))})
        except OutOfTime:
            raise
        except Refused:
            found.append(None)
    return found
