"""Timing models against each other in ONNX Runtime, with its own optimizer on."""

import random
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from eqsat.formats.onnx.runtime import session
from eqsat.formats.onnx.worker import CPU
from eqsat.graph import Graph
from eqsat.ops.analysis import analyse
from eqsat.ops.format import Feeds
from eqsat.support.errors import EqsatError
from eqsat.support.table import Row
from eqsat.verify.feeds import NoFeeds, Seeded

Model = TypeVar("Model")
LOADS = 3  # a session has a bias of a few percent, so each model is loaded anew this often
CACHE_BYTES = 64 << 20
TURNS, SECONDS = 8, 0.3  # at least, for each model and load


def seeded_feeds(graph: Graph, sizes: Mapping[str, int]) -> Feeds:
    try:
        return next(Seeded(graph, analyse(graph), sizes).usual())
    except (NoFeeds, StopIteration) as error:
        raise EqsatError(f"no inputs to time the model on ({error}); give feeds") from None


def latencies(graphs: Mapping[str, Graph], feeds: Feeds, threads: int = 1, provider: str = CPU) -> dict[str, Row]:
    return in_turns(graphs, lambda graph: warm(graph, feeds, threads, provider))


def in_turns(graphs: Mapping[str, Model], load: Callable[[Model], Callable[[], Any] | None]) -> dict[str, Row]:
    """For each graph: its median time, the median of its time over the first graph's, and that ratio's spread.

    The graphs take turns, so that a drift of the machine cancels. The spread is the interquartile range.
    `load` loads a graph and gives the call to time. One that does not run is left out; all are, if it is the first.
    """
    first, times = next(iter(graphs)), {name: list[float]() for name in graphs}
    for turn in range(LOADS):
        order = random.Random(turn).sample(list(times), len(times))
        sessions = {name: loaded for name in order if (loaded := load(graphs[name]))}
        if first not in sessions:
            return {}
        times = {name: taken for name, taken in times.items() if name in sessions}
        end = time.perf_counter() + SECONDS * len(sessions)
        while len(times[first]) < TURNS * (turn + 1) or time.perf_counter() < end:
            for name in sessions:
                started = time.perf_counter()
                sessions[name]()
                times[name].append(time.perf_counter() - started)
        sessions.clear()
    return {name: _summary(taken, times[first]) for name, taken in times.items()}


def warm(graph: Graph, feeds: Feeds, threads: int, provider: str) -> Callable[[], Any] | None:
    try:
        loaded = session(graph, fused=True, threads=threads, provider=provider)
        loaded.run(None, dict(feeds))
    except Exception:  # ONNX Runtime raises classes of its own
        return None
    return lambda: loaded.run(None, dict(feeds))


def fastest(call: Callable[[], Any]) -> float:
    """The least microseconds of a few calls of a layer. As in a model, each finds its weights out of the cache."""
    times, end, others = list[float](), time.perf_counter() + SECONDS / 5, np.ones(CACHE_BYTES, np.uint8)
    while len(times) < 4 or time.perf_counter() < end:
        others.max()
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1e6 * min(times)


def _summary(times: list[float], reference: list[float]) -> Row:
    low, middle, high = map(float, np.quantile(np.divide(times, reference), (0.25, 0.5, 0.75)))
    return {"latency_ms": 1000 * float(np.median(times)), "latency": round(middle, 3), "spread": round(high - low, 3)}
