"""Intervals that hold for every input, infinite and NaN ones included."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from eqsat.graph.types import BOOL, FLOAT16, FLOATS, INTEGERS, DType

INF = math.inf


class Bounds(NamedTuple):
    """Every element lies in `low..high`, or is NaN if `nan`."""

    low: float
    high: float
    nan: bool = False

    @property
    def finite(self) -> bool:
        return not self.nan and self.low > -INF and self.high < INF

    @property
    def only(self) -> float | None:
        """The one value that every element has, if they do."""
        return self.low if self.low == self.high and not self.nan else None

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def has(self, value: float) -> bool:
        return self.low <= value <= self.high


ANYTHING = Bounds(-INF, INF, True)
TRUE, FALSE, EITHER = Bounds(1, 1), Bounds(0, 0), Bounds(0, 1)


@cache
def widest(dtype: DType) -> Bounds:
    if dtype in INTEGERS:
        return Bounds(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return EITHER if dtype == BOOL else ANYTHING


def fit(exact: Bounds, dtype: DType) -> Bounds:
    """Bounds over the reals, as `dtype` rounds or wraps them."""
    if dtype in FLOATS:
        if exact.low == -INF and exact.high == INF:
            return exact
        with np.errstate(over="ignore"):
            low, high = float(dtype.type(exact.low)), float(dtype.type(exact.high))
        if dtype == FLOAT16:  # a runtime may go on in float32, where nothing has overflowed
            low, high = exact.low if low == INF else low, exact.high if high == -INF else high
        return Bounds(low, high, exact.nan)
    whole = widest(dtype)
    if whole is ANYTHING or exact.nan or not whole.low <= exact.low <= exact.high <= whole.high:
        return whole
    return Bounds(int(exact.low), int(exact.high))


def hull(*parts: Bounds) -> Bounds:
    return Bounds(min(b.low for b in parts), max(b.high for b in parts), any(b.nan for b in parts))


def meet(a: Bounds, b: Bounds) -> Bounds:
    """What two bounds of one value say together. Rounding can make them disjoint; then the first stands."""
    low, high = max(a.low, b.low), min(a.high, b.high)
    return Bounds(low, high, a.nan and b.nan) if low <= high else a


def negated(a: Bounds) -> Bounds:
    return Bounds(-a.high, -a.low, a.nan)


def absolute(a: Bounds) -> Bounds:
    return Bounds(max(a.low, -a.high, 0), a.magnitude, a.nan)


def added(a: Bounds, b: Bounds) -> Bounds:
    low, high = a.low + b.low, a.high + b.high
    clash = (a.high == INF and b.low == -INF) or (a.low == -INF and b.high == INF)
    return Bounds(low if low == low else -INF, high if high == high else INF, a.nan or b.nan or clash)


def multiplied(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a[:2] for y in b[:2]]
    clash = (a.has(0) and b.magnitude == INF) or (b.has(0) and a.magnitude == INF)
    return Bounds(min(corners), max(corners), a.nan or b.nan or clash)


def divided(a: Bounds, b: Bounds) -> Bounds:
    if b.has(0) or a.magnitude == b.magnitude == INF:
        return ANYTHING
    corners = [x / y for x in a[:2] for y in b[:2]]
    return Bounds(min(corners), max(corners), a.nan or b.nan)


def lesser(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(min(a.low, b.low), min(a.high, b.high), a.nan or b.nan)


def greater(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(max(a.low, b.low), max(a.high, b.high), a.nan or b.nan)


def truth(always: bool, never: bool) -> Bounds:
    return TRUE if always else FALSE if never else EITHER


def less(a: Bounds, b: Bounds) -> Bounds:
    return truth(a.high < b.low and not (a.nan or b.nan), a.low >= b.high)


def at_most(a: Bounds, b: Bounds) -> Bounds:
    return truth(a.high <= b.low and not (a.nan or b.nan), a.low > b.high)


def equal(a: Bounds, b: Bounds) -> Bounds:
    return truth(a.only is not None and a.only == b.only, a.high < b.low or b.high < a.low)
