"""Which channels of a value are constant, and which of them a layer does not read. Both come from zeros in weights."""

from collections.abc import Hashable
from functools import reduce
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from eqsat import ops
from eqsat.graph import Array, Mismatch, dims
from eqsat.graph.constants import unhalved
from eqsat.graph.layouts import blocks
from eqsat.graph.types import FLOATS
from eqsat.ops import Term, Trait, const
from eqsat.ops.facts import concrete
from eqsat.rules import Head
from eqsat.rules.contraction import key_of
from eqsat.rules.guards import laid
from eqsat.rules.moves import axes_of, labels_of
from eqsat.rules.structures import Definition

MOST_STEPS = 24  # operators behind a value that are looked at
KEEPING = (ops.MaxPool, ops.GlobalMaxPool, ops.ReduceMax, ops.ReduceMin)  # beside copies and averages


class Layer(NamedTuple):
    """A product of `x` and a stored weight, which mixes the channels along `axis`."""

    x: Term
    w: Term
    axis: int
    inputs: int  # these two are axes of the weight
    outputs: int

    def zeros(self, axis: int) -> Array:
        found = self.w.value.zeros
        return np.zeros(self.w.value.shape[axis], bool) if found is None else found[axis]


def layer_of(term: Term) -> Layer | None:
    if term.op not in (ops.MatMul, ops.Conv, ops.ConvTranspose) or not term.args[1].facts.value:
        return None
    x, w = term.args
    if term.op is ops.MatMul:
        return Layer(x, w, x.rank - 1, 0, 1) if w.rank == 2 else None
    return Layer(x, w, 1, *((1, 0) if term.op is ops.Conv else (0, 1))) if term.attrs[1] == 1 else None


def dead_inputs(layer: Layer, definition: Definition) -> Array | None:
    """For each channel that need not be computed, a number to put in its place. NaN for the others."""
    found, unread = _levels(layer.x, layer.axis, definition, [MOST_STEPS]), layer.zeros(layer.inputs)
    if found is None and not unread.any():
        return None
    levels = np.where(unread, 0, np.nan if found is None else found)
    return levels if np.isfinite(levels).any() else None


def _opened(x: Term, definition: Definition) -> Term:
    term = definition(x)
    is_plain = not term.op.expansion or term.op.traits & (Trait.ELEMENTWISE | Trait.NORMALIZES)
    return term if is_plain else term.op.expanded(term.args, term.attrs)


def _sources(term: Term, axis: int) -> list[tuple[Term, int]]:
    """The operands from which this axis is carried, each with its own number for it."""
    if term.op is ops.Reshape:
        found = blocks(term.shape, term.args[0].shape)
        return [(term.args[0], source) for after, before in found if axis in after for source in before]
    if term.op is ops.Gather and term.attrs[0] == axis and term.args[1].rank == 1:
        return [(term.args[0], axis)]
    labels = labels_of(Head(term.op, term.attrs), term.args)
    if not labels.carries(label := labels.result[axis]):
        raise Mismatch("the operator mixes the channels")
    places = ((x, own.index(label) - len(own) + x.rank) for x, own in zip(term.args, labels.operands) if label in own)
    return [(x, place) for x, place in places if place >= 0 and x.shape[place] != 1]


def _levels(x: Term, axis: int, definition: Definition, steps: list[int]) -> Array | None:
    """The number that each channel holds throughout, or NaN where it varies. None if all vary."""
    if x.bounds.only is not None:
        return np.full((), x.bounds.only)
    if axis < 0 or not isinstance(size := x.shape[axis], int) or size < 2:
        return None
    if value := x.facts.value:
        if value.size == size:
            return unhalved(x.array).ravel()
        return None if value.zeros is None else _zero_where(value.zeros[axis])
    steps[0] -= 1
    try:
        found = None if steps[0] < 0 else _of_operator(_opened(x, definition), axis, definition, steps)
    except Mismatch:
        return None
    return None if found is None or np.isnan(found).all() else np.broadcast_to(found, size)


def _zero_where(dead: Array) -> Array:
    return np.where(dead, 0, np.nan)


def _of_operator(term: Term, axis: int, definition: Definition, steps: list[int]) -> Array | None:
    def of(x: Term, place: int | None = None) -> Array | None:
        return _levels(x, axis - term.rank + x.rank if place is None else place, definition, steps)

    def known(x: Term) -> Array:
        return np.full((), np.nan) if (found := of(x)) is None else found

    op, args = term.op, term.args
    if (layer := layer_of(term)) and axis == layer.axis:
        return _zero_where(layer.zeros(layer.outputs))
    if op is ops.Mul:
        a, b = map(known, args)
        return np.where((a == 0) | (b == 0), 0, _applied(term, [a, b]))
    if Trait.ELEMENTWISE in op.traits:
        levels = list(takewhile(lambda found: found is not None, map(of, args)))
        return _applied(term, levels) if len(levels) == len(args) else None
    if op in (ops.LayerNorm, ops.RMSNorm):
        scale = known(args[1])
        return np.where(scale == 0, known(args[2]) if args[2:] else 0, np.nan) if (scale == 0).any() else None
    if op is ops.Concat and term.attrs[0] == axis:
        return np.concatenate([np.broadcast_to(known(x), concrete(x.shape[axis : axis + 1])) for x in args])
    sources = _sources(term, axis)
    if not sources or sources[0][0] is not args[0] or (found := of(*sources[0])) is None:
        return None
    if op is ops.Gather and term.attrs[0] == axis and args[1].rank == 1:
        return found.take(args[1].array, mode="wrap") if found.ndim else found
    if op is ops.Reshape:  # a flattened image has a run of items for each channel
        items, channels = concrete((term.shape[axis], sources[0][0].shape[sources[0][1]]))
        count, rest = divmod(items, channels)
        is_merged = not rest and dims.product(x.shape[place] for x, place in sources) == term.shape[axis]
        return (found.repeat(count) if found.ndim else found) if is_merged else None
    axes, is_filled = axes_of(op), dims.all_positive(args[0].shape[1:])
    copies = Trait.MOVES in op.traits and op not in (ops.Pad, ops.Concat, ops.Split)
    if copies or (is_filled and (op in KEEPING or (axes.averages and axes.averages(*term.attrs)))):
        return found
    return _zero_where(found == 0) if 0 in axes.linear else None


def _applied(term: Term, levels: list[Any]) -> Array:
    """An elementwise operator, in its own element type."""
    varies = reduce(np.logical_or, map(np.isnan, levels))
    if any(x.dtype not in FLOATS for x in (term, *term.args)):
        raise Mismatch("only floats are followed")
    arrays = [np.where(np.isnan(found), 1, found).astype(x.dtype) for found, x in zip(levels, term.args)]
    return np.where(varies, np.nan, unhalved(term.op.run(arrays, term.attrs)))


def spreads_nans(x: Term, axis: int, definition: Definition) -> bool:
    """Whether a NaN fills all channels where it fills one, as it does behind a layer. Then none hides one by going."""
    todo, seen = [(x, axis)], set[tuple[Hashable, int]]()
    while todo and len(seen) < 4 * MOST_STEPS:
        x, axis = todo.pop()
        if x.facts.value or (key_of(x), axis) in seen:
            continue
        seen.add((key_of(x), axis))
        try:
            term = _opened(x, definition)
            if not ((layer := layer_of(term)) and axis == layer.axis) and term.op not in (ops.LayerNorm, ops.RMSNorm):
                if Trait.ELEMENTWISE in term.op.traits and term.op.finite and not term.args[-1].facts.value:
                    return False  # a logarithm or a quotient makes NaNs of its own
                todo += _sources(term, axis)
        except Mismatch:
            return False
    return not todo


def without(term: Term, layer: Layer, levels: Array, multiple: int) -> Term | None:
    """The layer on its live channels, and as many dead ones as make a multiple. The other dead ones are a bias.

    Where a window meets padding, the bias would vary. There one constant channel stays, and takes on their weights.
    """
    x, w, axis, inputs, outputs = layer
    dead = np.flatnonzero(np.isfinite(levels))
    dead = dead[np.argsort(-abs(levels[dead]), kind="stable")]
    has_edges = levels[dead].any() and term.op is not ops.MatMul and (term.op is not ops.Conv or term.attrs[0].padded)
    stays = max(len(levels) - len(dead) + has_edges, 1)
    gone = dead[: len(levels) - stays - -stays % multiple + has_edges]
    if len(gone) <= has_edges or stays + -stays % multiple >= len(levels):
        return None
    kept, head = np.setdiff1d(np.arange(len(levels)), gone), Head(term.op, term.attrs)
    weight = ops.Gather(w, const(kept), inputs)
    shares = ops.Gather(w, const(gone), inputs) * laid(const(levels[gone], w.dtype), w.rank - 1 - inputs)
    if has_edges:
        edge = ops.ReduceSum(shares, (inputs,), True) / levels[gone[0]]
        return head(ops.Gather(x, const(np.append(kept, gone[0])), axis), ops.Concat([weight, edge], inputs))
    result = head(ops.Gather(x, const(kept), axis), weight)
    bias = ops.ReduceSum(shares, tuple(i for i in range(w.rank) if i != outputs), False)
    return result + laid(bias, x.rank - 1 - axis) if levels[gone].any() else result
