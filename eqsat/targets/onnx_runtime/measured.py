"""The cost model that times what it prices."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from eqsat.cost.model import Sizes, Written
from eqsat.cost.profile import Profile, this_machine
from eqsat.graph import Array, Constant, Graph, Node, TensorType
from eqsat.graph.constants import Literal, constant
from eqsat.graph.types import FLOATS, NUMBERS
from eqsat.ops import Const, Facts, Opaque, Term, Trait
from eqsat.ops.format import Format, Runner
from eqsat.ops.op import Ref
from eqsat.support.files import PathLike, check_writable
from eqsat.targets.onnx_runtime.prices import PER_NODE, Latency

MAX_ELEMENTS = 1 << 27  # in a tensor that is made only to time an operator
RUNS, SECONDS = 3, 0.01  # at least so many, and for so long; the fastest counts

Timed = Callable[[Graph], Runner]  # loads a graph as the runtime does for its users


class Measured(Latency):
    """What cannot be timed is estimated. So is what another machine's profile lacks: timings of two do not compare."""

    name = "measured"
    estimate = Latency()

    def __init__(self, format: Format, load: Timed, path: PathLike | None, progress: Callable[[str], None]) -> None:
        self._format, self._load, self._path, self._progress = format, load, path, progress
        self._profile = Profile.load(path) if path is not None and Path(path).exists() else Profile()
        self._known = len(self._profile.microseconds)
        self._is_local = self._profile.machine == this_machine()
        self._estimated: set[str] = set()
        if path is not None and not self._known:
            check_writable(Path(path))

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        if Trait.VIEW in term.op.traits:  # alone in a model it would be copied to the output
            return super().price(term, nodes, sizes)
        work = f"{' '.join(node.op for node in nodes)}: {_described(term, nodes[-1], sizes)}"
        timings = self._profile.microseconds
        if work not in timings and work not in self._estimated and self._is_local:
            self._progress(f"timing operator {len(timings) + 1}, {nodes[-1].op}")
            if (microseconds := self._time(nodes, sizes)) is not None:
                timings[work] = microseconds
        if work in timings:
            return timings[work] + PER_NODE * len(nodes)
        self._estimated.add(work)
        return super().price(term, nodes, sizes)

    def finish(self) -> list[str]:
        if self._path is not None and len(self._profile.microseconds) > self._known:
            self._profile.save(self._path)
        cause = "could not be timed" if self._is_local else f"are not in the profile of {self._profile.machine}"
        return [f"{len(self._estimated)} operators {cause}, and were estimated"] if self._estimated else []

    def _time(self, nodes: Sequence[Written], sizes: Sizes) -> float | None:
        """The nodes run together, so that the runtime fuses what it can."""
        if (excerpt := _excerpt(self._format, nodes, sizes)) is None:
            return None
        try:
            microseconds = _fastest(self._load(excerpt[0]), excerpt[1])
        except Exception:  # runtimes raise classes of their own
            return None
        return round(max(microseconds - self._overhead, 0), 1)

    @cached_property
    def _overhead(self) -> float:
        """Of a call that computes nothing."""
        feeds = {"x": np.zeros(1, np.float32)}
        nodes = (Node(self._format.identity or "", ("x",), ("y",)),)
        return _fastest(self._load(Graph(self._format, {"x": _type_of(feeds["x"])}, ("y",), nodes)), feeds)


def _fastest(run: Runner, feeds: dict[str, Array]) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < RUNS or (time.perf_counter() < end and len(times) < 10 * RUNS):
        start = time.perf_counter()
        run(feeds)
        times.append(time.perf_counter() - start)
    return 1e6 * min(times)


def _described(term: Term, node: Written, sizes: Sizes) -> str:
    """The same for a node as read and as spelled anew, so that noise does not decide between the two."""
    if term.op in (Ref, Const):
        return f"{'constant ' * (term.facts.value is not None)}{sizes.type(term.facts)}"
    attrs = sorted(node.attrs.items()) if term.op is Opaque else sizes.resolved(term.attrs)
    parts = [*(_described(arg, node, sizes) for arg in term.args), *(" ".join(str(attr).split()) for attr in attrs)]
    results = f" -> {sizes.operation(node).outputs[0]}" if term.op is Opaque else ""
    return f"{term.op}({', '.join(parts)}){results}"


def _excerpt(format: Format, nodes: Sequence[Written], sizes: Sizes) -> tuple[Graph, dict[str, Array]] | None:
    """A graph of just these nodes at typical sizes, and feeds for it."""
    names: dict[Hashable, str] = {None: ""}
    feeds: dict[str, Array] = {}
    constants: dict[str, Constant] = {}
    made = []
    for node in nodes:
        if any(isinstance(attr, Graph) for attr in node.attrs.values()):
            return None
        for wire, facts in zip((wire for wire in node.reads if wire is not None), node.operands):
            if wire not in names:
                if (array := _sample(facts, sizes)) is None:
                    return None
                name = names[wire] = f"v{len(names)}"
                if facts.value is None:
                    feeds[name] = array
                else:
                    constants[name] = constant(array)
        first = names[node.writes] = f"v{len(names)}"
        outputs = (first, *(f"{first}_{index}" for index in range(1, len(node.result.parts))))
        made.append(Node(node.op, tuple(names[wire] for wire in node.reads), outputs, node.attrs))
    if math.prod(sizes.of(nodes[-1].result.shape)) > MAX_ELEMENTS:
        return None
    inputs = {name: _type_of(array) for name, array in feeds.items()}
    return Graph(format, inputs, made[-1].outputs, tuple(made), constants), feeds


def _sample(facts: Facts, sizes: Sizes) -> Array | None:
    """Shapes and small constants are as they will be. Other elements are near one, which most operators accept."""
    shape = sizes.of(facts.shape)
    if facts.dtype not in NUMBERS or facts.shape is None or math.prod(shape) > MAX_ELEMENTS:
        return None
    if isinstance(facts.value, Literal):
        return facts.value.array()
    if facts.elements is not None:
        return np.array(sizes.resolved(facts.elements), facts.dtype).reshape(shape)
    if facts.dtype not in FLOATS:
        return np.ones(shape, facts.dtype)
    return np.resize(np.random.default_rng(0).uniform(0.5, 1.5, 1021).astype(facts.dtype), shape)


def _type_of(array: Array) -> TensorType:
    return TensorType(array.dtype, array.shape)
