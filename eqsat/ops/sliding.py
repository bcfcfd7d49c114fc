"""How the kernel of a convolution or a pool moves over an image."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph import dims
from eqsat.graph.dims import Shape
from eqsat.graph.types import Array, Mismatch
from eqsat.ops.draws import Place
from eqsat.ops.facts import concrete

Ints = tuple[int, ...]


class Sliding(NamedTuple):
    """How a kernel moves over the spatial axes."""

    strides: Ints
    dilations: Ints
    pads: tuple[tuple[int, int], ...]

    @property
    def padded(self) -> bool:
        return any(map(any, self.pads))

    def rooms(self, lengths: Shape, kernel: Ints) -> Shape:
        """How far the kernel can move along each axis."""
        if not len(lengths) == len(kernel) == len(self.strides) == len(self.dilations) == len(self.pads):
            raise Mismatch(f"a kernel of {len(kernel)} axes on {len(lengths)} spatial axes")
        rooms = [n + sum(p) - (k - 1) * d - 1 for n, k, d, p in zip(lengths, kernel, self.dilations, self.pads)]
        if any(dims.span(room)[1] < 0 for room in rooms):
            raise Mismatch("the kernel is larger than the input")
        return tuple(rooms)

    def extent(self, lengths: Shape, kernel: Ints) -> Shape:
        return tuple(dims.floordiv(room, step) + 1 for room, step in zip(self.rooms(lengths, kernel), self.strides))

    def taps(self, kernel: Ints, counts: Ints) -> Iterator[tuple[Ints, tuple[Any, ...]]]:
        """Each place in the kernel, with the index of the padded elements that it meets in `counts` steps."""
        for place in itertools.product(*map(range, kernel)):
            axes = zip(place, self.dilations, self.strides, counts)
            yield place, trailing(slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, s, n in axes)

    def windows(self, x: Array, kernel: Ints, fill: float = 0) -> Iterator[tuple[Ints, Array]]:
        padded = np.pad(x, [(0, 0), (0, 0), *self.pads], constant_values=fill)
        counts = concrete(self.extent(x.shape[2:], kernel))
        return ((place, padded[index]) for place, index in self.taps(kernel, counts))


def trailing(items: Iterable[int | slice]) -> Any:
    """An index of the last axes."""
    return (..., *items)


def draw_sliding(p: Place, kernel: tuple[int, ...]) -> Sliding:
    strides, dilations = (tuple(p.draw.pick((*[1] * 16, 2, 2, 2, 3)) for _ in kernel) for _ in range(2))
    most = 2 if "kernel" in p.op.attrs else 3  # runtimes want a pool's pads to be smaller than its kernel
    reaches = [(size - 1) * min(dilation, most) for size, dilation in zip(kernel, dilations)]
    same = tuple((reach // 2, reach - reach // 2) for reach in reaches)
    uneven = tuple((p.draw.below(size), p.draw.below(size)) for size in kernel)
    return p.attr("sliding", Sliding(strides, dilations, p.draw.pick((same, ((0, 0),) * len(kernel), same, uneven))))
