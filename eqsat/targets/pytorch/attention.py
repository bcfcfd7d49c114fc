"""PyTorch's fused attention, from each way in which people mask their scores."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat.graph import Dim, dims
from eqsat.graph.layouts import last_two_swapped
from eqsat.graph.types import BOOL, FLOATS, HALVES, aligned, broadcast_shapes, finfo
from eqsat.ops import Causal, Clip, FusedAttention, Gather, IsNaN, MaskedSoftmax, Slice, Softmax, Term, Where
from eqsat.ops.attention import positions, sees_a_key, up_to
from eqsat.ops.facts import concrete
from eqsat.ops.reductions import FAR
from eqsat.ops.windows import END, Window
from eqsat.rules import CONSTANT, ROUNDING, SCALAR, filled, ones, same_type, variable, variables, widened
from eqsat.rules.family import Family
from eqsat.rules.moves import reshaped, sliced, transposed
from eqsat.rules.ranges import MODERATE
from eqsat.rules.rule import Function

query, key, value, mask, scale, causal, rows, columns = variables("query key value mask scale causal rows columns")
x, y, a, b, axis, windows = variables("x y a b axis windows")
(k, fill), c = variables("k fill", SCALAR), variable("c", CONSTANT)
ATTENTION = Family("attention")


def as_heads(x: Term, rank: int) -> Term:
    """With four axes, for which alone there is a fused kernel. Three are a batch of single heads."""
    shape = aligned(x.shape, rank)
    return reshaped(x, (shape[0], 1, *shape[1:]) if rank == 3 else aligned(shape, 4))


def fused(root: Term, q: Term, key: Term, v: Term, scale: float, mask: Term | None = None) -> Term | None:
    """`key` is transposed, as the product has it. There is no kernel for values that are wider than the keys."""
    if root.rank > 4 or q.shape[-1] != v.shape[-1] or not 2**-30 < scale < 2**30:
        return None
    operands = [q, transposed(key, last_two_swapped(key.rank)), v]
    operands = [as_heads(widened(x, root.shape[:-2] + x.shape[-2:]), root.rank) for x in operands]
    is_causal = mask is not None and is_triangle(mask, q.shape[-2], key.shape[-1])
    if mask is not None and not is_causal:
        mask = widened(mask, (*mask.shape[:-1], key.shape[-1]))
        operands.append(mask if mask.rank == 2 else as_heads(mask, root.rank))
    return reshaped(FusedAttention(operands, scale, is_causal), root.shape)


def is_triangle(mask: Term, rows: Dim, columns: Dim) -> bool:
    if mask.op is Causal or not mask.facts.value:
        return mask.op is Causal
    if mask.shape[-2:] != (rows, columns):
        return False
    seen, items = np.tri(*concrete((rows, columns)), dtype=BOOL), mask.array
    return bool((items == seen if mask.dtype == BOOL else np.where(seen, items == 0, items.astype(float) <= FAR)).all())


def is_absorbed_alike(mask: Term) -> bool:
    """In a row that is masked throughout, -1e4 swallows the scores in 16 bits, and not in the kernel's float32."""
    return mask.dtype not in HALVES or not FAR < mask.bounds.low < -MODERATE


def leaves_each_row_a_key(mask: Term) -> bool:
    """The kernel's gradient is wrong for a row whose scores a finite mask has swallowed."""
    if mask.bounds.low >= -MODERATE or not mask.facts.value or not mask.rank:
        return mask.bounds.low >= -MODERATE
    return bool((mask.array.astype(float) >= -MODERATE).any(-1).all())


def selected(root: Term, q: Term, key: Term, v: Term, scale: float, allowed: Term, fill: Term) -> Term | None:
    """A selection hides a key that is NaN or infinite, and the kernel's sum would not. With a finite fill, a query that
    may see no key sees all alike, as a query of zeros does."""
    low = fill.bounds.only
    if low is None or low > max(FAR, float(finfo(fill.dtype).min)) or not allowed.rank:
        return None
    if not key.bounds.finite:
        swap, largest = last_two_swapped(key.rank), min(2.0**63, float(finfo(key.dtype).max))
        own = transposed(key, swap)
        key = transposed(Clip(Where(IsNaN(own), 0, own), -largest, largest), swap)
    if low > -math.inf and not is_triangle(allowed, q.shape[-2], key.shape[-1]):
        sees = sees_a_key(allowed)
        q, allowed = Where(sees, q, 0), allowed | ~sees
    return fused(root, q, key, v, scale, allowed)


def are_matrices(query: Term, key: Term, value: Term) -> bool:
    return min(query.rank, key.rank, value.rank) >= 2


def is_last(query: Term, key: Term, axis: int) -> bool:
    return axis == (query @ key).rank - 1


def fits_scores(query: Term, key: Term, mask: Term) -> bool:
    return broadcast_shapes(mask.shape, (query @ key).shape) == (query @ key).shape


def fuse(name: str, weights: Callable[[Term], Term], result: Callable[..., Any], *own: Term, **more: Any) -> None:
    """Two rules, of which one takes in a scale. `result` takes what `fused` does, up to that, and then `own`."""
    names = ("root", "query", "key", "value", *(variable.attrs[0] for variable in own))

    def plain(root: Term, query: Term, key: Term, value: Term, *rest: Any) -> Any:
        return result(root, query, key, value, 1.0, *rest)

    def scaled(k: Term, root: Term, query: Term, key: Term, value: Term, *rest: Any) -> Any:
        fits = k.rank <= min(query.rank, key.rank)
        return result(root, query, key, value, k.value.unrounded().item(), *rest) if fits else None

    says = "FusedAttention(query, key transposed, value, ...)"
    more |= {"when": [are_matrices, *more["when"]], "tags": ROUNDING, "dtypes": FLOATS, "needs": FusedAttention}
    ATTENTION.explore(f"fuse-{name}", weights(query @ key) @ value, Function(plain, names, name), says, **more)
    patterns = [weights(scores) @ value for scores in ((query @ key) * k, (query * k) @ key, query @ (key * k))]
    ATTENTION.explore(f"fuse-scaled-{name}", patterns, Function(scaled, ("k", *names), name), says, **more)


fuse("attention", lambda scores: Softmax(scores, axis), fused, when=[is_last])
fuse("masked-attention", lambda scores: MaskedSoftmax(scores, mask), fused, mask, when=[fits_scores])
fuse(
    "causal-attention",
    lambda scores: MaskedSoftmax(scores, Causal(rows, columns)),
    lambda root, q, key, v, scale, *sizes: fused(root, q, key, v, scale, Causal(*sizes)),
    rows,
    columns,
    when=[lambda query, rows: query.shape[-2] == rows],
)
# For a row that is -inf throughout, a softmax gives NaN and the kernel zeros.
fuse(
    "biased-attention",
    lambda scores: Softmax(scores + mask, axis),
    fused,
    mask,
    when=[is_last, fits_scores, is_absorbed_alike],
    keeps_gradients=leaves_each_row_a_key,
    hides_nans=lambda mask: mask.bounds.low == -math.inf,
)
SELECTING: dict[str, Any] = {
    "when": [is_last, fits_scores, lambda query, fill: fill.rank <= query.rank],
    "hides_nans": lambda key, fill: not key.bounds.finite or fill.bounds.low == -math.inf,
}
fuse("selected-attention", lambda scores: Softmax(Where(mask, scores, fill), axis), selected, mask, fill, **SELECTING)
fuse(
    "filled-attention",
    lambda scores: Softmax(Where(mask, fill, scores), axis),
    lambda root, q, key, v, scale, mask, fill: selected(root, q, key, v, scale, ~mask, fill),
    mask,
    fill,
    **SELECTING,
)


def grouped(query: Term, a: Term, b: Term, c: Term, rest: Sequence[Term], scale: float, causal: bool) -> Term | None:
    heads, fewer = concrete((query.shape[1], a.shape[1]))
    if a.shape[1] != b.shape[1] or not fewer or not np.array_equal(c.array, np.arange(fewer).repeat(heads // fewer)):
        return None
    return FusedAttention([query, a, b, *rest], scale, causal)


def some_rows(taken: Term, rows: Dim, keys: Term) -> Term | None:
    """A mask is spelled out only for a few of the queries: that of all would take the square of their length."""
    most = dims.span(taken.shape[0])[1]
    return up_to(taken, keys) if most < math.inf and 2 * most <= dims.span(rows)[1] else None


def causal_slice(root: Term, rows: Dim, columns: Dim, windows: tuple[Window, Window]) -> Term | None:
    if all((start, step) == (0, 1) for start, _, step in windows):
        return Causal(*root.shape)
    if rows == columns and windows[0] == (-1, END, 1):
        return filled(root, True)
    return some_rows(sliced(positions(rows), windows[:1]), rows, sliced(positions(columns), windows[1:]))


def causal_gather(root: Term, rows: Dim, columns: Dim, y: Term) -> Term | None:
    if rows == columns and y.bounds.only == -1:
        return filled(root, True)
    return some_rows(Gather(positions(rows), y, 0), rows, positions(columns))


simplify, explore = ATTENTION.simplify, ATTENTION.explore

explore(
    "group-fused-attention",
    FusedAttention([query, Gather(a, c, 1), Gather(b, c, 1)], scale, causal),
    lambda query, a, b, c, scale, causal: grouped(query, a, b, c, [], scale, causal),
    "FusedAttention(query, a, b), where c repeats each head",
    needs=FusedAttention,
)
explore(
    "group-fused-masked-attention",
    FusedAttention([query, Gather(a, c, 1), Gather(b, c, 1), mask], scale, causal),
    lambda query, a, b, c, mask, scale, causal: grouped(query, a, b, c, [mask], scale, causal),
    "FusedAttention(query, a, b, mask), where c repeats each head",
    needs=FusedAttention,
)
simplify("slice-of-causal", Slice(Causal(rows, columns), windows), causal_slice, "the mask of those queries alone")
simplify(
    "gather-of-causal",
    Gather(Causal(rows, columns), y, 0),
    causal_gather,
    "the mask of those queries alone",
    when=lambda y: y.rank == 1,
)
simplify(
    "mask-nothing",
    MaskedSoftmax(x, ones),
    lambda x: Softmax(x, x.rank - 1),
    "Softmax(x)",
    when=[same_type(x), lambda ones: ones.dtype == BOOL],
    tags=ROUNDING,
)
