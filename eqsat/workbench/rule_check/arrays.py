"""Random arrays, from tame to wild."""

import math
import random
from typing import Any

import numpy as np

from eqsat.graph import Array, DType
from eqsat.graph.types import FLOATS, finfo
from eqsat.ops.bounds import INF, Bounds, widest

# From the tamest kind of elements to the wildest.
WHOLE, FRACTIONS, SPECIAL = range(3)


def elements(rng: random.Random, dtype: DType, shape: tuple[int, ...], bounds: Bounds, wildness: int) -> Array:
    """An array within `bounds`."""
    special = _special(dtype) if wildness == SPECIAL else []

    def one() -> float:
        if special and rng.random() < 0.4:
            value: float = rng.choice(special)
        else:
            value = rng.uniform(-3, 3) if dtype in FLOATS and wildness > WHOLE else int(rng.random() * 8) - 3
        if value != value:
            return value if bounds.nan else min(max(0, bounds.low), bounds.high)
        return min(max(value if bounds.has(value) else -value, bounds.low), bounds.high)

    return np.array([one() for _ in range(math.prod(shape))], dtype).reshape(shape)


def _special(dtype: DType) -> list[Any]:
    if dtype not in FLOATS:
        low, high, _ = widest(dtype)
        return [0, 1, low, high, high - 1, high // 2 + 1, math.isqrt(int(high)) + 1]
    limits = finfo(dtype)
    extremes = (limits.max, limits.min, limits.smallest_normal, limits.eps / 8, 1.5 / limits.eps)
    return [0.0, -0.0, 1.0, -1.0, INF, -INF, math.nan, *map(float, extremes)]
