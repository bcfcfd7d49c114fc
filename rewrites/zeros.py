"""Arithmetic that zeros make needless: pruned channels, closed gates and masked scores."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial, reduce

from eqsat.graph import Mismatch
from eqsat.graph.types import FLOATS
from eqsat.ops import Add, Const, Equal, Gather, IsNaN, MatMul, Slice, Softmax, Term, Where
from eqsat.ops.reductions import FAR
from eqsat.rules import ROUNDING, Head, Kind, variable, variables, zeros
from eqsat.rules.bands import in_blocks, nan_along, nan_rows, seen_blocks
from eqsat.rules.channels import dead_inputs, layer_of, spreads_nans, without
from eqsat.rules.contraction import key_of
from eqsat.rules.gates import on_rows, routed
from eqsat.rules.ranges import WIDE
from eqsat.rules.structures import Definition

from .common import axis, k, product, w, x, y
from .contractions import flipped
from .families import ATTENTION, ZEROS

gate, query, key, mask = variables("gate query key mask")
weight = variable("weight", Kind("a weight", (Const,), lambda op, attrs, facts: len(facts.dims) > 1))
BLOCK = 16  # channels; vector units take that many at once
MOST_EXPERTS = 64


def pruned(product: Head, x: Term, weight: Term, definition: Definition) -> Iterator[Term]:
    if (layer := layer_of(term := product(x, weight))) and (levels := dead_inputs(layer, definition)) is not None:
        forms = (without(term, layer, levels, n) for n in ((1,) if product.op is MatMul else (1, BLOCK)))
        yield from (form for form in forms if form is not None)


def hides_nans(product: Head, x: Term, definition: Definition) -> bool:
    return not spreads_nans(x, x.rank - 1 if product.op is MatMul else 1, definition)


def is_whole(root: Term, query: Term, key: Term, axis: int, definition: Definition) -> bool:
    """Attention over the last axis, and not yet in blocks."""
    return axis == (query @ key).rank - 1 == root.rank - 1 and definition(query).op is not Slice


def added(query: Term, key: Term, y: Term, mask: Term, axis: int, definition: Definition) -> Term:
    found = seen_blocks(mask, definition)
    return in_blocks(lambda a, b: Softmax(a + b, axis), query, key, y, mask, found) + nan_rows(query, key)


def selected(query: Term, key: Term, y: Term, mask: Term, k: Term, axis: int, definition: Definition) -> Term:
    return in_blocks(lambda a, b: Softmax(Where(b, a, k), axis), query, key, y, mask, seen_blocks(mask, definition))


def filled_in(query: Term, key: Term, y: Term, mask: Term, k: Term, axis: int, definition: Definition) -> Term:
    found = seen_blocks(mask, definition, is_inverted=True)
    return in_blocks(lambda a, b: Softmax(Where(b, k, a), axis), query, key, y, mask, found)


def by_experts(x: Term, w: Term, y: Term) -> Term:
    """`x @ w[y]`, with no copy of a matrix for each item."""
    if x.shape[:1] != y.shape or 0 in (*w.shape, *x.shape) or (count := w.value.shape[0]) > MOST_EXPERTS:
        raise Mismatch("it is not one of a few matrices for each item")

    def expert(i: int) -> Term:
        is_chosen, name = Equal(y, i) | Equal(y, i - count), f"expert{i}of{key_of(y)}"
        return on_rows(is_chosen, Fraction(1, count), name, lambda rows: Gather(x, rows, 0) @ w[i])

    return reduce(Add, map(expert, range(count)))


def from_the_left(x: Term, w: Term, y: Term) -> Term:
    return flipped(by_experts(flipped(x), flipped(w), y))


ZEROS.real(
    "drop-dead-channels",
    product(x, weight),
    pruned,
    "product(the live channels of x, their weights) + a bias",
    dtypes=FLOATS,
    hides_nans=hides_nans,
    keeps_gradients=False,
)
late = partial(ZEROS.merge, tags=ROUNDING, dtypes=WIDE, keeps_gradients=False)
late("skip-closed-rows", gate * y, routed, "the same, computed where the gate is not 0", bounded=[y])
routing = partial(late, says="each matrix of w, on the items that choose it", when=lambda w, x: w.rank == x.rank == 3)
routing("route-to-right-weights", x @ Gather(w, y, 0), by_experts)
routing("route-to-left-weights", Gather(w, y, 0) @ x, from_the_left)
banded = partial(late, says="the same by blocks of queries, each with the keys that it sees", bounded=[query, key, y])
banded("skip-masked-keys", Softmax(query @ key + mask, axis) @ y, added, when=is_whole)
hiding = partial(banded, when=[is_whole, lambda k: k.bounds.high <= FAR])
hiding("skip-unselected-keys", Softmax(Where(mask, query @ key, k), axis) @ y, selected)
hiding("skip-filled-keys", Softmax(Where(mask, k, query @ key), axis) @ y, filled_in)
weights = Softmax(x, axis)
ATTENTION.real(
    "guard-after-product",
    Where(IsNaN(weights), zeros, weights) @ y,
    lambda x, axis, y: Where(IsNaN(mixed := Softmax(x, axis) @ y), nan_along(y, -2), mixed),
    "Where(IsNaN(o), 0, o), where o = Softmax(x) @ y",
    when=lambda x, axis, y, zeros: axis == x.rank - 1 > 0 < y.rank - 1 and (x + zeros).shape == x.shape,
    bounded=[y],
    keeps_gradients=False,
)
