"""How far two results are apart, and how far they may be.

An element's error is relative to that element or to the tensor's usual magnitude, whichever is larger. The usual
magnitude is 16 times the lowest decile of the distinct magnitudes, and at most the largest, so a mask's -1e9 hides
nothing beside it. Elements under a thousandth of 1, or of the largest if that is less, do not count towards it.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph.types import FLOATS, Array, DType

SAMPLE = 4096  # elements from which a tensor's usual magnitude is told
NEGLIGIBLE = 1e-3  # of one, or of the largest element if that is less


class Tolerances(NamedTuple):
    part: float  # for a changed part, run on the original's values
    output: float  # for an output, in which the rounding of all parts has piled up


# By the least precise type that the original computes in. Attributes are float32 in a float64 graph too.
TOLERANCES = {
    "bfloat16": Tolerances(2e-2, 1.5e-1),
    "float16": Tolerances(2e-3, 2e-2),
    "float32": Tolerances(1e-4, 1e-3),
    "float64": Tolerances(1e-5, 1e-3),
}


def tolerances(dtypes: Iterable[DType]) -> Tolerances:
    names = {dtype.name for dtype in dtypes}
    return next((found for name, found in TOLERANCES.items() if name in names), TOLERANCES["float32"])


def is_float(dtype: DType) -> bool:
    return dtype in FLOATS or "float" in dtype.name


def difference(wanted: Any, got: Any, exact: bool = False) -> float:
    """The largest of the `errors`. Infinite for another shape or type."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return difference([*wanted.values()], [*got.values()], exact) if wanted.keys() == got.keys() else math.inf
    if isinstance(wanted, list) or isinstance(got, list):
        alike = isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got)
        return max((difference(a, b, exact) for a, b in zip(wanted, got)), default=0) if alike else math.inf
    wanted, got = np.asarray(wanted), np.asarray(got)
    if not are_alike(wanted, got):
        return math.inf
    return 0 if np.array_equal(wanted, got) else float(errors(wanted, got, exact).max())


def are_alike(wanted: Any, got: Any) -> bool:
    """Whether both are tensors of one shape and type."""
    arrays = isinstance(wanted, np.ndarray) and isinstance(got, np.ndarray)
    return arrays and wanted.shape == got.shape and (wanted.dtype == got.dtype or wanted.dtype.kind in "OU")


def errors(wanted: Array, got: Array, exact: bool = False) -> Array:
    """Of each element, relative to that element or to the tensor's usual magnitude, whichever is larger.

    Infinite for another integer. Unless `exact`, a NaN in `wanted` may have become anything.
    """
    if not is_float(wanted.dtype):
        return np.where(wanted == got, 0, math.inf).ravel()
    wanted, got = (_widened(side).ravel() for side in (wanted, got))
    with np.errstate(all="ignore"):
        found: Array = np.abs(wanted - got)
        found /= np.maximum(np.abs(wanted), _usual(wanted))
    if (odd := np.isnan(found)).any():
        same = (wanted == got) | (np.isnan(wanted) & (np.isnan(got) | (not exact)))
        found[odd] = np.where(same[odd], 0, math.inf)
    return found


def _widened(array: Array) -> Array:
    return array if array.dtype.itemsize >= 4 else array.astype(np.float32)


def _usual(flat: Array) -> float:
    """The magnitude against which small elements are measured, since they are often what is left of larger ones.

    It rests on the smaller distinct magnitudes, so that a mask's -1e9, or pixels beside scores, hide nothing.
    """
    sample = flat if flat.size <= SAMPLE else flat[np.random.default_rng(0).integers(flat.size, size=SAMPLE)]
    sizes = _magnitudes(sample)
    if sizes.size < SAMPLE // 16 and sample is not flat:  # mostly zeros, or few distinct values
        sizes = _magnitudes(flat[flat != 0])
    if not sizes.size:
        return 1
    sizes = sizes[sizes >= NEGLIGIBLE * min(sizes[-1], 1)]
    return min(float(sizes[-1]), 16 * float(sizes[sizes.size // 10]))


def _magnitudes(flat: Array) -> Array:
    return np.unique(np.abs(flat[np.isfinite(flat) & (flat != 0)]))


def has_numbers(value: Any) -> bool:
    """Whether comparing this value could show anything: it is neither empty nor all NaN."""
    if isinstance(value, list | dict):
        return bool(value)
    array = np.asarray(value)
    if not array.size or not is_float(array.dtype):
        return bool(array.size)
    return not (math.isnan(array.flat[0]) and np.isnan(_widened(array)).all())
