"""Which keys each block of queries may see, under a mask that depends on no input."""

import math
from collections.abc import Callable

import numpy as np

from eqsat import ops
from eqsat.graph import Mismatch
from eqsat.graph.types import BOOL
from eqsat.ops import Term
from eqsat.ops.facts import concrete
from eqsat.ops.interpreter import kernels, trace
from eqsat.ops.reductions import FAR
from eqsat.rules.moves import between
from eqsat.rules.ranges import MODERATE
from eqsat.rules.structures import Definition

MOST_ELEMENTS, MOST_STEPS = 2**26, 16  # of a mask that is computed in order to look at it
ROWS, MOST_BLOCKS = 128, 16  # smaller or further blocks cost more in calls than they save
WORTHWHILE = 0.8  # of all scores

Block = tuple[int, int, int, int]  # the start and the end of its queries, then of its keys


def _spelled_out(x: Term, definition: Definition, depth: int = MOST_STEPS) -> Term:
    if x.facts.value:
        return ops.Const(x.value)
    term = definition(x)
    if not depth or term.op.kernel is None or term.op is ops.Input or math.prod(concrete(x.shape)) > MOST_ELEMENTS:
        raise Mismatch("the mask depends on an input, or is too large")
    return Term(term.op, term.attrs, tuple(_spelled_out(arg, definition, depth - 1) for arg in term.args))


def seen_blocks(mask: Term, definition: Definition, is_inverted: bool = False) -> list[Block]:
    """`mask` is added to the scores, or else says which of them stay. Raises Mismatch if little is masked."""
    if mask.rank < 2 or min(concrete(mask.shape[-2:])) < 2 or 0 in mask.shape:
        raise Mismatch("the mask does not vary with both the query and the key")
    term = _spelled_out(mask, definition)
    items = trace(term, kernels({}, {}))[term]
    items = items.reshape(-1, *items.shape[-2:])
    seen = items ^ is_inverted if mask.dtype == BOOL else ~(items <= FAR)
    # A row without a plain key averages over its masked ones.
    plain = seen if mask.dtype == BOOL else items >= -MODERATE
    seen = (seen | ~plain.any(-1, keepdims=True)).any(0)
    size = -(-len(seen) // min(max(len(seen) // ROWS, 2), MOST_BLOCKS))
    found = []
    for start in range(0, len(seen), size):
        keys = np.flatnonzero(seen[start : start + size].any(0))
        found.append((start, min(start + size, len(seen)), int(keys[0]), int(keys[-1]) + 1))
    if sum((b - a) * (d - c) for a, b, c, d in found) > WORTHWHILE * seen.size:
        raise Mismatch("the blocks would save little")
    return found


def in_blocks(weights: Callable[[Term, Term], Term], q: Term, k: Term, v: Term, mask: Term, found: list[Block]) -> Term:
    """`weights(q @ k, mask) @ v`, block by block. A NaN among the masked values still reaches its column."""
    if min(q.rank, k.rank, v.rank) < 2 or mask.shape[-2:] != (q.shape[-2], k.shape[-1]):
        raise Mismatch("the mask is not that of the scores")
    parts = []
    for a, b, c, d in found:
        scores = between(q, q.rank - 2, a, b) @ between(k, k.rank - 1, c, d)
        own = between(between(mask, mask.rank - 2, a, b), mask.rank - 1, c, d)
        parts.append(weights(scores, own) @ between(v, v.rank - 2, c, d))
    return ops.Concat(parts, parts[0].rank - 2) + nan_along(v, -2)


def nan_along(x: Term, axis: int) -> Term:
    """Zeros, and NaN where `x` has one along this axis. It goes where nothing tests for that."""
    return ops.ReduceSum(x, (axis % x.rank,), True) * 0


def nan_rows(q: Term, k: Term) -> Term:
    """Zeros, and NaN for each query that has a score of NaN or +inf. No mask that is added hides those."""
    total = q @ ops.ReduceSum(k, (k.rank - 1,), True)
    return ops.Where(total < 0, 0, total) * 0
