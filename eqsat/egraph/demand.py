"""Which values of a graph are needed only in part.

A selection can climb a residual stream through every layer, but it pays only up to the first value that something else
needs whole. The rules that are `on_demand` stop there, which keeps the e-graph small.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.egraph.state import EGraphState
from eqsat.graph import Mismatch, Shape
from eqsat.ops import BiasedConv, Conv, Expand, Gather, MatMul, Pick, Reshape, Slice, Split, Term, Trait
from eqsat.ops.folding import Unfaithful
from eqsat.ops.op import Ref
from eqsat.ops.products import subsampling
from eqsat.rules import Head
from eqsat.rules.channels import dead_inputs, layer_of
from eqsat.rules.moves import labels_of, sliced
from eqsat.rules.structures import Definition

Measure = Callable[[Shape | None], tuple[int, ...]]  # gives a shape at typical sizes


class Part(NamedTuple):
    """A selection along a dimension of `size` items, which lie `stride` elements apart. A reshape changes neither."""

    key: Hashable  # equal for equal selections
    stride: int
    size: int
    share: float


# Not a selection, but like one: a product turns the value into a few rows, which may be cheaper to compute first.
THIN = Part("thin", 0, 0, 0)
Demand = frozenset[Part] | None  # None for the whole value


def partly_used(egraph: EGraphState, nodes: Sequence[int], roots: Sequence[int], measure: Measure) -> set[int]:
    """The classes that are needed only in part by the graph of these nodes, which stand in execution order."""
    demands: dict[int, Demand] = dict.fromkeys(map(egraph.find, roots))
    for node in reversed(nodes):
        leader = egraph.find(node)
        if leader in demands and leader not in egraph.known_leaf:  # a shape needs no element of its value
            for operand, demand in _leaves(egraph.term(node), demands[leader], measure, egraph.definition):
                key = egraph.find(operand)
                demands[key] = _joined(demands.get(key, frozenset()), demand)
    return {leader for leader, demand in demands.items() if demand is not None and not egraph.facts(leader).value}


def _joined(a: Demand, b: Demand) -> Demand:
    return None if a is None or b is None or sum(part.share for part in a | b) >= 1 else a | b


def _leaves(term: Term, demand: Demand, measure: Measure, definition: Definition) -> Iterator[tuple[int, Demand]]:
    """What a term demands of each of its Refs."""
    if term.op is Ref:
        yield term.attrs[0], demand
        return
    try:
        is_product = term.op is BiasedConv or term.op.arity in (2, None)
        is_opened = term.op.axes is None and term.op.expansion and (demand or is_product)
        parts = (
            [(term.op.expanded(term.args, term.attrs), demand)]
            if is_opened
            else [*zip(term.args, _operands(term, demand, measure))]
        )
        if live := _live_channels(term, measure, definition):
            parts[0] = (term.args[0], frozenset([live]))
    except (Mismatch, Unfaithful):
        parts = [(arg, None) for arg in term.args]
    for part, its in parts:
        yield from _leaves(part, its, measure, definition)


def _live_channels(term: Term, measure: Measure, definition: Definition) -> Part | None:
    """Of a pruned layer's operand. They come in blocks where whole heads are dead."""
    if not (layer := layer_of(term)) or (levels := dead_inputs(layer, definition)) is None:
        return None
    live = np.isnan(levels)
    block = math.gcd(len(live), *np.flatnonzero(np.diff(live)) + 1)
    stride = math.prod(measure(layer.x.shape)[layer.axis + 1 :])
    return Part(live.tobytes(), stride * block, len(live) // block, live.mean())


def _operands(term: Term, demand: Demand, measure: Measure) -> list[Demand]:
    if term.op in (Reshape, Split):
        return [demand]
    if term.op in (Pick, Expand):  # the selection is not followed further: it would have to be laid out anew
        return [demand and frozenset([THIN])]
    passed = _passed(term, demand, measure) if demand else [None] * len(term.args)
    own = _selection(term, measure)
    return [frozenset([own[i]]) if i in own else its for i, its in enumerate(passed)]


def _selection(term: Term, measure: Measure) -> Mapping[int, Part]:
    """The part that an operator takes of an operand by itself."""
    if term.op is MatMul and min(arg.rank for arg in term.args) > 1:
        (rows, summed), columns = measure(term.args[0].shape)[-2:], measure(term.shape)[-1]
        return {1: THIN} if rows < min(summed, columns) else {0: THIN} if columns < min(summed, rows) else {}
    if term.op not in (Slice, Gather, Conv):
        return {}
    x = term.args[0]
    had = measure(x.shape)
    if term.op is Gather:
        key: Hashable = (term.attrs, term.args[1].attrs)
        taken = {term.attrs[0]: math.prod(measure(term.args[1].shape))}
    else:
        key = term.attrs[0] if term.op is Slice else subsampling(x.shape, term.args[1].shape[2:], term.attrs[0])
        taken = dict(enumerate(measure(sliced(x, key).shape)))
    parts = [
        Part(key, math.prod(had[axis + 1 :]), had[axis], n / had[axis]) for axis, n in taken.items() if n < had[axis]
    ]
    return {0: min(parts, key=lambda part: part.share)} if parts else {}


def _passed(term: Term, demand: frozenset[Part], measure: Measure) -> list[Demand]:
    """What is demanded of the result, as far as it can be said of each operand."""
    labels, result = labels_of(Head(term.op, term.attrs), term.args), measure(term.shape)
    strides = [max(math.prod(result[axis + 1 :]), 1) for axis in range(len(result))]
    variables = sum(arg.facts.value is None for arg in term.args)
    keeps_thin = Trait.MOVES in term.op.traits or (
        Trait.ELEMENTWISE in term.op.traits and variables == 1 < len(term.args)
    )

    def carried(part: Part, own: Sequence[str], shape: tuple[int, ...]) -> Part | None:
        if part is THIN:
            return part if keeps_thin else None
        # The result's axes that the selected dimension lies in. There are several where a reshape has merged them.
        axes = [
            i
            for i, n in enumerate(result)
            if strides[i] < part.stride * part.size and strides[i] * n > part.stride and n > 1
        ]
        names = [labels.result[axis] for axis in axes]
        if not names or not all(labels.carries(name) and name in own for name in names):
            return None
        first, last = own.index(names[0]), own.index(names[-1])
        if math.prod(shape[first : last + 1]) != math.prod(result[axes[0] : axes[-1] + 1]):
            return None
        return part._replace(stride=part.stride // strides[axes[-1]] * math.prod(shape[last + 1 :]))

    demands: list[Demand] = []
    for arg, own in zip(term.args, labels.operands):
        parts = [carried(part, own[len(own) - arg.rank :], measure(arg.shape)) for part in demand]
        demands.append(None if None in parts else frozenset(filter(None, parts)))
    return demands
