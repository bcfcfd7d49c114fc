"""What a cost model is asked, and the sizes at which it answers."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from eqsat.graph import Graph, Shape, Sym, TensorType, dims
from eqsat.graph.interface import Size, ends_of
from eqsat.ops import Facts, Term
from eqsat.ops.interpreter import resolved
from eqsat.ops.namesakes import stem_of

BATCH, LENGTH, PIXELS = 1, 32, 224
PLAUSIBLE = (1, 2**20)  # the range of a dimension of which we are told nothing
MAX_APART = 8


class Operation(NamedTuple):
    """A node as it would be written, in its format's vocabulary, with typical sizes for the dynamic dimensions."""

    op: str
    attrs: Mapping[str, Any]
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]


class Written(NamedTuple):
    """A node as it would be written, with all that is known about its values."""

    op: str
    attrs: Mapping[str, Any]
    operands: Sequence[Facts]  # of those that are present
    result: Facts
    reads: Sequence[Hashable | None]  # a key for each operand, or None for one that is left out
    writes: Hashable  # the key by which a later node reads this one's result
    learned: Sequence[bool] = ()  # for each of `operands`, whether a gradient goes to it; empty where none is taken


class Sizes:
    """Typical sizes of the dynamic dimensions, and the range of each. They steer the choice, never its correctness."""

    def __init__(self, graph: Graph, given: Mapping[str, Size] | None = None) -> None:
        self.named: dict[str, int] = {}
        self._stems: dict[str, str] = {}  # of the dimensions that go by a namesake's size
        self._spans: dict[str, tuple[float, float]] = {}
        for type in graph.inputs.values():
            rank = len(type.shape or ())
            for axis, dim in enumerate(type.shape or ()):
                if isinstance(dim, Sym) and dim.atom and (name := dim.atom.name) != stem_of(name) in self.named:
                    self._stems[name] = stem_of(name)
                elif isinstance(dim, Sym) and dim.atom:
                    usual = BATCH if axis == 0 and rank > 1 else PIXELS if _is_image(type) else LENGTH
                    self.named.setdefault(dim.atom.name, usual)
                    self._spans[dim.atom.name] = dim.span
        self.named.update(graph.format.typical_sizes(graph))
        told = {**graph.format.known_sizes(graph), **(given or {})}
        self.told = {name: ends_of(size) for name, size in told.items()}
        self.named.update((name, math.isqrt(max(low, 1) * high)) for name, (low, high) in self.told.items())
        self._shapes: dict[Shape | None, tuple[int, ...]] = {None: (LENGTH,)}
        self.typical: Sizes = self  # also of the copies that `at` makes

    def at(self, named: Mapping[str, int]) -> Sizes:
        """With other sizes for some dimensions."""
        other = copy.copy(self)
        other.named, other._shapes = {**self.named, **named}, {None: (LENGTH,)}
        return other

    def pinned(self) -> Sizes:
        """As if the user had said that no other sizes occur, where they gave no range."""
        other = copy.copy(self)
        other.told = {name: (size, size) for name, size in self.named.items()} | self.told
        return other

    def extremes(self) -> list[Sizes]:
        """Where a choice that suits the typical sizes may lose: the corners of the ranges, and two sizes between."""
        ranges = {name: ends for name in self.named if len(set(ends := self.told.get(name) or self._range(name))) > 1}
        corners: Iterable[Sequence[int]] = itertools.product((0, 1), repeat=len(ranges))
        if len(ranges) > 3:  # all alike, or one apart
            ones = range(-1, min(len(ranges), MAX_APART))
            corners = [[end ^ (i == one) for i in range(len(ranges))] for one in ones for end in (0, 1)]
        points = [{name: ends[end] for (name, ends), end in zip(ranges.items(), corner)} for corner in corners]
        for share in (1 / 4, 1 / 2):  # of the way up, on a logarithmic scale
            spans = ((name, max(self.named[name], 1), high) for name, (_, high) in ranges.items())
            points.append({name: int(low * (high / low) ** share) for name, low, high in spans})
        return [self.at(point) for point in points if point]

    def _range(self, name: str) -> tuple[int, int]:
        """What the model admits, where it says so."""
        low, high = self._spans.get(name, (0, math.inf))
        return int(max(low, PLAUSIBLE[0])), int(high if high < math.inf else max(PLAUSIBLE[1], low, self.named[name]))

    def of(self, shape: Shape | None) -> tuple[int, ...]:
        if shape not in self._shapes:
            named = self._with_namesakes()
            least = (isinstance(dim, Sym) and not dims.is_expected(dim) for dim in shape or ())
            sizes = map(max, (dims.evaluate(dim, named, LENGTH) for dim in shape or ()), least)
            self._shapes[shape] = tuple(map(int, sizes))
        return self._shapes[shape]

    def resolved(self, attrs: tuple[Any, ...]) -> Any:
        return resolved(attrs, self._with_namesakes(), LENGTH)

    def _with_namesakes(self) -> Mapping[str, int]:
        return self.named | {name: self.named[stem] for name, stem in self._stems.items()}

    def type(self, facts: Facts) -> TensorType:
        return TensorType(facts.dtype, self.of(facts.shape))

    def operation(self, node: Written) -> Operation:
        results = node.result.parts or [node.result]
        return Operation(node.op, node.attrs, tuple(map(self.type, node.operands)), tuple(map(self.type, results)))


def _is_image(type: TensorType) -> bool:
    return type.shape is not None and len(type.shape) == 4 and (type.shape[1] in (1, 3) or type.shape[3] == 3)


class CostModel:
    """Prices are never negative. An infinite one forbids a node."""

    name: str

    @property
    def estimate(self) -> CostModel | None:
        """The model that says how a price changes with the sizes. With None, only the typical sizes count."""
        return self

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        """Of computing `term` from its Refs, written as `nodes`."""
        raise NotImplementedError

    def storage(self, nbytes: int) -> float:
        return 0

    def finish(self) -> list[str]:
        """Called when all is priced. Returns remarks for the report."""
        return []


def operators_in(term: Term) -> list[Term]:
    """The parts of a term that do work at run time, once each. One of constants is part of an attribute."""
    parts, seen = [term], {term}
    for part in parts:
        for arg in part.args:
            if arg.args and arg.facts.value is None and arg not in seen:
                seen.add(arg)
                parts.append(arg)
    return parts
