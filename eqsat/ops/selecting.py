"""Operators whose indices come from the data, as those of a gate do."""

from typing import Any

import numpy as np

from eqsat.graph import Array, Dim, DType, Mismatch
from eqsat.graph.types import BOOL, INT64, replaced
from eqsat.ops.bounds import Bounds, hull
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.draws import Place
from eqsat.ops.facts import Facts, Trait, concrete
from eqsat.ops.formulas import all_lifted, compared, lifted, where
from eqsat.ops.op import Op


def _scatter_type(x: Facts, indices: Facts, updates: Facts, axis: int) -> Facts:
    if indices.dims != updates.dims or not len(x.dims) == len(indices.dims) > axis:
        raise Mismatch(f"{updates.type} cannot be put into {x.type} at {indices.type}")
    return Facts(common_dtype(x, updates), x.shape)


def _scatter(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    result = x.copy()
    result[replaced(np.indices(updates.shape, sparse=True), axis, indices)] = updates
    return result


def _draw_scatter(p: Place) -> None:
    x = p.operand(0, p.shape or (2,))
    axis = p.attr("axis", p.draw.below(x.rank))
    (length,), shape = concrete(x.shape[axis : axis + 1]), p.operand(2, replaced(x.shape, axis, 1)).shape
    p.operand(1, shape, INT64, Bounds(0, max(length - 1, 0)))


def _scatter_formula(dtype: DType, x: Array, indices: Array, updates: Array, axis: int) -> Array:
    result, length = x.copy(), x.shape[axis]
    for source, chosen, update in zip(np.ndindex(updates.shape), indices.flat, updates.flat):
        for index in range(-length, length):
            place = replaced(source, axis, index)
            result[place] = where(compared("Equal", chosen, index), update, result[place])
    return result


def _compress_type(x: Facts, mask: Facts, length: Dim) -> Facts:
    if mask.dtype != BOOL or len(x.dims) != 1 or x.dims != mask.dims:
        raise Mismatch(f"{mask.type} is no mask for {x.type}")
    return Facts(x.dtype, (length,))


def _compress_formula(dtype: DType, x: Array, mask: Array, length: Any) -> Array:
    """Formulas cannot decide a length. So it is as long as `x`, and zeros follow the items that are kept."""
    result = [lifted(0, dtype)] * len(x)
    for item, is_kept in zip(x[::-1], mask[::-1]):
        result = [where(is_kept, new, old) for new, old in zip([item, *result], result)]
    return all_lifted(np.array(result, object), dtype)


Scatter = Op(
    "Scatter",
    3,
    ("axis",),
    _scatter_type,
    _scatter,
    Trait.MOVES,
    lambda x, indices, updates, axis: hull(x.bounds, updates.bounds),
    draw=_draw_scatter,
    formula=_scatter_formula,
    doc="x, indices, updates: `x` with each update put at its index along `axis`.",
)
Compress = Op(
    "Compress",
    2,
    ("length",),
    _compress_type,
    lambda x, mask, length: x[mask],
    Trait.MOVES,
    lambda x, *_: x.bounds,
    flops=lambda *_: 30,
    formula=_compress_formula,
    doc="x, mask: The items of a vector where `mask` is true. `length` names their number.",
)
