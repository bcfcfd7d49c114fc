"""Expand and Tile. They move towards the outputs until an operator that broadcasts anyway takes them in."""

import numpy as np

from eqsat.graph import Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.types import INT64, aligned
from eqsat.ops import Const, Expand, Fill, Gather, Reshape, Term, Tile, Transpose, const
from eqsat.rules import Kind, broadcast, same_type, shaped, variable, widened
from eqsat.rules.moves import broadcast_reshaped, reshaped, transposed

from .common import a, g, p, s, t, value, x
from .families import BROADCASTS

row = variable("row", Kind("a vector", None, lambda op, attrs, facts: len(facts.shape or ()) == 1 and not facts.value))


def repeated(x: Term, s: Shape, t: Shape) -> Term | None:
    """An axis that is expanded and then merged into the one before it repeats each item of that one."""
    own = aligned(x.shape, len(s))
    grown = [axis for axis, dim in enumerate(s) if dim != own[axis]]
    if len(grown) != 1 or (axis := grown[0] - 1) < 0 or own[axis + 1] != 1:
        return None
    items, times = s[axis : axis + 2]
    if not isinstance(items, int) or not isinstance(times, int) or not 0 < items * times <= SMALL // 32:
        return None
    if t != (*s[:axis], items * times, *s[axis + 2 :]):
        return None
    return Gather(
        reshaped(x, own[: axis + 1] + own[axis + 2 :]), const(np.arange(items, dtype=INT64).repeat(times)), axis
    )


def only_adds_axes(root: Term, x: Term) -> bool:
    return root.rank > x.rank and aligned(x.shape, root.rank) == root.shape


def repeats_single_items(x: Term, t: Shape) -> bool:
    return all(1 in pair and dims.never_negative(pair[1]) for pair in zip(x.shape, t))


def is_broadcast_anyway(a: Term, row: Term, s: Shape) -> bool:
    return 1 < len(s) <= a.rank and aligned(row.shape, len(s)) == s


simplify, explore = BROADCASTS.simplify, BROADCASTS.explore

simplify("expand-to-same", Expand(x, s), x, when=same_type(x))
simplify("expand-is-reshape", Expand(x, s), shaped(x), when=only_adds_axes)
# The laws move an Expand, so they reach a fill in this form.
explore("fill-is-expand", Fill(value, s), lambda value, s: Expand(Const(value), s), "Expand(value, s)")
simplify("merge-expands", Expand(Expand(x, s), t), broadcast(x))
explore("leading-ones-left", g(Reshape(row, s), a), g(row, a), when=is_broadcast_anyway)
explore("leading-ones-right", g(a, Reshape(row, s)), g(a, row), when=is_broadcast_anyway)
explore(
    "expand-after-reshape",
    Reshape(Expand(x, s), t),
    lambda x, s, t: widened(broadcast_reshaped(x, Expand(x, s).shape, t), t),
    "Expand(Reshape(x), t)",
)
explore(
    "expand-after-transpose",
    Transpose(Expand(x, s), p),
    lambda root, x, p: widened(transposed(reshaped(x, aligned(x.shape, len(p))), p), root.shape),
    "Expand(Transpose(x, p))",
)
explore("repeat-is-gather", Reshape(Expand(x, s), t), repeated, "Gather(x, [0, 0, 1, 1, ...])")
simplify("tile-is-expand", Tile(x, t), broadcast(x), when=repeats_single_items)
simplify(
    "merge-tiles", Tile(Tile(x, s), t), lambda x, s, t: Tile(x, tuple(map(dims.product, zip(s, t)))), "Tile(x, s * t)"
)
