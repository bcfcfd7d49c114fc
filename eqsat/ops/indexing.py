"""`x[...]` for terms, with the meaning that numpy gives it."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from eqsat.graph import Sym, dims
from eqsat.graph.types import INT64, Mismatch
from eqsat.ops.attributes import sliced
from eqsat.ops.elementwise import Mod
from eqsat.ops.layout import Gather, Reshape, Slice
from eqsat.ops.leaves import Dims
from eqsat.ops.op import Term, const, is_pattern
from eqsat.ops.windows import WHOLE

ALL = slice(None)


def indexed(x: Term, index: Any) -> Term:
    """Takes numbers, slices, None and `...`; or, among slices, one list, array or term of indices."""
    if is_pattern(x):
        raise Mismatch("a pattern has no shapes; write Slice(x, windows) or Gather(x, indices, axis)")
    items = _spelled_out(index if isinstance(index, tuple) else (index,), x)
    taking = [item for item in items if item is not None]
    picks = {axis: item for axis, item in enumerate(taking) if not isinstance(item, slice)}
    if not all(isinstance(item, Integral) for item in picks.values()) and len(picks) + len(items) - len(taking) > 1:
        raise Mismatch("a list of indices goes with slices only; index in two steps")
    try:
        windows = tuple(WHOLE if axis in picks else sliced(taking[axis], n) for axis, n in enumerate(x.shape))
    except ValueError:
        raise Mismatch(f"{index!r:.60} is no slice of whole numbers, with a step other than 0") from None
    result = Slice(x, windows) if set(windows) - {WHOLE} else x
    for axis in reversed(picks):
        result = Gather(result, _indices(picks[axis], x, axis), axis)
    if len(taking) == len(items):
        return result
    lengths = iter(result.shape)
    return Reshape(result, [1 if item is None else next(lengths) for item in items if not isinstance(item, Integral)])


def _spelled_out(items: tuple[Any, ...], x: Term) -> list[Any]:
    """With a slice for each axis that the index passes over."""
    dots = [place for place, item in enumerate(items) if item is ...]
    spare = x.rank - sum(item is not None and item is not ... for item in items)
    if spare < 0 or len(dots) > 1:
        raise Mismatch(f"too many indices for {x.facts.type}")
    place = dots[0] if dots else len(items)
    return [*items[:place], *[ALL] * spare, *items[place + 1 :]]


def _indices(item: Any, x: Term, axis: int) -> Term:
    if isinstance(item, Term) and item.dtype.kind == "i":
        return item
    if isinstance(item, Term) or (array := np.asarray(item)).dtype.kind not in "iu":
        raise Mismatch(f"{item!r:.60} is no index; indices are integers")
    if isinstance(length := x.shape[axis], int) and ((array < -length) | (array >= length)).any():
        raise Mismatch(f"the index {item!r:.60} is beyond axis {axis} of {x.facts.type}")
    return const(array, INT64)


def rows_at(x: Term, indices: Sequence[Term]) -> Term:
    """`x[i, j, ...]` for int64 indices into the first axes that are known only at run time, as one Gather of rows."""
    if len(indices) == 1:
        return Gather(x, indices[0], 0)
    lengths = [Dims((dim,), ()) if isinstance(dim, Sym) else const(dim, INT64) for dim in x.shape[: len(indices)]]
    row, *rest = (index if index.bounds.low >= 0 else Mod(index, length) for index, length in zip(indices, lengths))
    for index, length in zip(rest, lengths[1:]):
        row = row * length + index
    return Gather(Reshape(x, (dims.product(x.shape[: len(indices)]), *x.shape[len(indices) :])), row, 0)
