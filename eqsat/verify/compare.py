"""How far two results are apart."""

import math
from typing import Any

import numpy as np

from eqsat.graph.types import FLOATS


def is_float(array: Any) -> bool:
    return array.dtype in FLOATS or "float" in array.dtype.name


def difference(wanted: Any, got: Any, exact: bool = False) -> float:
    """The largest error, each relative to its element or to the output's usual magnitude, whichever is larger.

    Infinite for another shape, type or integer. Unless `exact`, a NaN in `wanted` may have become anything.
    """
    if isinstance(wanted, dict) and isinstance(got, dict):
        return difference([*wanted.values()], [*got.values()], exact) if wanted.keys() == got.keys() else math.inf
    if isinstance(wanted, list) or isinstance(got, list):
        alike = isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got)
        return max((difference(a, b, exact) for a, b in zip(wanted, got)), default=0) if alike else math.inf
    wanted, got = np.asarray(wanted), np.asarray(got)
    if wanted.shape != got.shape or (wanted.dtype != got.dtype and wanted.dtype.kind not in "OU"):
        return math.inf
    if not is_float(wanted):
        return 0 if (wanted == got).all() else math.inf
    wanted, got = (
        side.astype(np.promote_types(side.dtype if side.dtype in FLOATS else "f", "f")) for side in (wanted, got)
    )
    same = (wanted == got) | (np.isnan(wanted) & (np.isnan(got) | (not exact)))
    if same.all():
        return 0
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    # The median keeps a few huge elements, such as a mask's, from hiding an error in the rest.
    usual = min(sizes.max(), 16 * float(np.quantile(sizes, 0.5, method="lower"))) if sizes.size else 1
    with np.errstate(all="ignore"):
        worst = float((np.abs(wanted - got)[~same] / np.maximum(np.abs(wanted[~same]), usual)).max())
    return math.inf if math.isnan(worst) else worst


def has_numbers(output: Any) -> bool:
    """Whether comparing this output could show anything."""
    if isinstance(output, list | dict):
        return bool(output)
    array = np.asarray(output)
    return not is_float(array) or not array.size or not np.isnan(array.astype(np.float32)).all()
