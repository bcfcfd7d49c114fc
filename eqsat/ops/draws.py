"""What an operator's `draw` works with: random choices, on a tape that can be replayed with changes.

A drawer asks its Place for operands and attributes, so that the result has about the wanted shape.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import cache
from typing import Protocol, TypeVar

import numpy as np

from eqsat.graph import Dim, DType, Shape, dims
from eqsat.graph.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, replaced
from eqsat.ops.bounds import INF, Bounds, meet, widest
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.op import Op, Term

T = TypeVar("T")
SIZES = {name: dims.size(name) for name in ("m", "n")}
DTYPES = (*[FLOAT32] * 6, FLOAT64, FLOAT16, INT64, INT64, INT32, np.dtype(np.uint8), np.dtype(np.int8), BOOL)
EPSILONS = (2**-10, 2**-3)


class Draw:
    """Each choice reads one number below 1 from the tape, and 0 always stands for the simplest option."""

    def __init__(self, rng: random.Random, tape: Sequence[float] = ()) -> None:
        self.rng, self._given = rng, tape
        self.tape: list[float] = []
        self._favourite = self.below(12)

    def below(self, count: int) -> int:
        place = len(self.tape)
        self.tape.append(self._given[place] if place < len(self._given) else self.rng.random())
        return int(self.tape[-1] * count)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def among(self, *options: Dim) -> Dim:
        return self.pick(options)

    def chance(self, probability: float) -> bool:
        return self.below(100) >= 100 * (1 - probability)

    def axis(self, rank: int) -> int:
        """Mostly the same one, since many rules ask that two operators agree on theirs."""
        return self.below(rank) if self.chance(0.25) else rank - 1 - self._favourite % max(rank, 1)

    def permutation(self, rank: int) -> tuple[int, ...]:
        left = list(range(rank))
        return tuple(left.pop(self.below(len(left))) for _ in range(rank))

    def size(self) -> int:
        return self.pick((2, 2, 3, 3, 1, 4))

    def dim(self) -> Dim:
        return self.among(2, 2, 2, 2, 3, 3, 3, 3, 1, 1, 1, 4, 4, 6, *[*SIZES.values()] * 3, 0)

    def shape(self, rank: int | None = None) -> Shape:
        return tuple(self.dim() for _ in range(self.pick((1, 2, 2, 2, 3, 3, 4, 4, 0)) if rank is None else rank))

    def narrowed(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`, if only at run time."""
        style = self.pick(("same", "scalar", "same", "one axis", "one axis", "some axes", "some axes"))
        if style in ("same", "scalar") or not shape:
            return shape if style == "same" else ()
        kept = self.pick((len(shape) - 1, 1, self.below(len(shape)))) if style == "one axis" else None
        own = [dim if (self.chance(0.5) if kept is None else i == kept) else 1 for i, dim in enumerate(shape)]
        if self.chance(0.05):
            own[self.below(len(own))] = SIZES["n"]
        spare = next((i for i, dim in enumerate(own) if dim != 1), len(own))
        return tuple(own[self.pick((spare, spare, 0, spare // 2)) :])

    def regrouped(self, shape: Shape) -> Shape:
        """Another shape of as many elements. Beside an empty axis, the other sizes are free."""
        new = [self.dim() if 0 in shape and dim != 0 and self.chance(0.5) else dim for dim in shape]
        for _ in range(self.pick((1, 1, 2, 3))):
            step, i = self.pick(("merge", "split", "split", "insert", "drop", "swap")), self.below(len(new))
            if step == "insert" or not new:
                new.insert(self.below(len(new) + 1), 1)
            elif step == "split" and (half := dims.exact_quotient(new[i], 2)) is not None:
                new[i : i + 1] = self.pick(([half, 2], [2, half]))
            elif step == "drop" and 1 in new:
                new = [dim for dim in new if dim != 1]
            else:
                new[i : i + 2] = new[i : i + 2][::-1] if step == "swap" else [dims.product(new[i : i + 2])]
        return tuple(new)

    def bounds(self, dtype: DType) -> Bounds:
        """What a graph might have shown about a value."""
        return self.pick((*[widest(dtype)] * 10, *known_ranges(dtype)))


@cache
def known_ranges(dtype: DType) -> tuple[Bounds, ...]:
    ends = ((0, INF), (-4, 4), (0, 1), (1, 6), (-INF, 0), (-1, 1), (-6, -1))
    return tuple(meet(widest(dtype), known) for known in (*(Bounds(*pair) for pair in ends), Bounds(0, INF, True)))


class Place(Protocol):
    """One operator of a pattern. What it gives may differ from what was asked, if the pattern says otherwise."""

    op: Op
    draw: Draw
    want: Facts  # of the result, as a hint
    shape: Shape  # that of `want`
    count: int  # of operands

    def operand(self, index: int, shape: Shape, dtype: DType | None = None, bounds: Bounds | None = None) -> Term:
        """Makes an operand, of this shape if the pattern allows it. By default it has the type of the one before."""

    def fixed(self, name: str, otherwise: T) -> T:
        """The attribute's value, if the pattern or an earlier choice has settled it."""

    def attr(self, name: str, otherwise: T) -> T:
        """Settles the attribute."""


def draw_operands(p: Place, first: DType | None = None) -> None:
    """Of one shape, or for an elementwise operator of shapes that broadcast. `first` is the first one's type."""
    shape, full = p.shape, p.draw.pick((0, 0, *range(p.count)))
    for i in range(p.count):
        own = shape if i == full or Trait.ELEMENTWISE not in p.op.traits else p.draw.narrowed(shape)
        found = p.operand(i, own, None if i else first).shape
        shape = shape if found == own else found


def image_shape(p: Place) -> Shape:
    shape = p.shape if len(p.shape) > 2 else p.draw.shape(p.draw.pick((3, 4)))
    return replaced(shape, 1, shape[1] if isinstance(shape[1], int) and shape[1] else 2)
