"""Matrix products: what goes into their weights, their order, and Gemm."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.graph import Constant, Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.layouts import Perm, last_two_swapped
from eqsat.graph.types import FLOAT32, FLOATS, NUMBERS
from eqsat.ops import (
    Concat,
    Const,
    Expand,
    Gemm,
    MatMul,
    Pick,
    Reshape,
    ScaledGemm,
    Slice,
    Split,
    Term,
    Transpose,
    TransposedMatMul,
)
from eqsat.ops.facts import concrete
from eqsat.ops.layout import WHOLE
from eqsat.rules import FINITE, ROUNDING, Head, Kind, each, filled, same_type, variable, variables, widened, zeros
from eqsat.rules.moves import distributed, expanded_last, reshaped, reshaped_last, sliced, transposed

from .common import (
    RING,
    a,
    along,
    are_distinct,
    are_variables,
    axis,
    b,
    c,
    differenced,
    is_moderate,
    is_scale,
    is_well_scaled,
    k,
    laid,
    never_grows,
    never_shrinks,
    p,
    s,
    t,
    v,
    w,
    windows,
    x,
    y,
    z,
)
from .families import PRODUCTS
from .indexing import Windows

flip_a, flip_b, alpha = variables("flip_a flip_b alpha")
SWAP, PRODUCT = (1, 0), Head(MatMul, ())


def is_identity(value: Constant) -> bool:
    is_square = len(value.shape) == 2 and value.shape[0] == value.shape[1] and value.dtype in NUMBERS
    return is_square and value.size <= 16 * SMALL and np.array_equal(value.array(), np.eye(value.shape[0]))


eye = variable("eye", Kind("an identity matrix", (Const,), lambda op, attrs, facts: is_identity(attrs[0])))


def are_matrices(*operands: Term) -> bool:
    return all(operand.rank >= 2 for operand in operands)


def fits_product(root: Term, a: Term, b: Term) -> bool:
    """The other operand has not widened the product."""
    return are_matrices(a, b) and root.shape == (a @ b).shape


def scales_weight(root: Term, x: Term, w: Term, c: Term) -> bool:
    return w.rank == 2 and root.shape == (x @ w).shape and is_scale(c)


def feeds_weight(x: Term, c: Term, w: Term) -> bool:
    """The constant has not widened `x`."""
    return w.rank == 2 and x.rank >= max(c.rank, 1) and x.shape[-1] == w.shape[0] and is_scale(c)


def scaled_rows(x: Term, c: Term, w: Term) -> Term:
    return w * laid(along(c, x, -1), 1)


def is_plain(k: Term, a: Term, b: Term) -> bool:
    return k.rank <= min(a.rank, b.rank) and is_moderate(k)


def transposed_product(a: Term, b: Term, p: Perm) -> Term | None:
    rank = len(p)
    if not are_matrices(a, b) or sorted(p[-2:]) != [rank - 2, rank - 1]:
        return None
    if p[:-2] != tuple(range(rank - 2)) and not a.rank == b.rank == rank:
        return None
    left, right = (
        transposed(m, p if m.rank == rank else tuple(i - rank + m.rank for i in p[-m.rank :])) for m in (a, b)
    )
    return right @ left if p[-1] < p[-2] else left @ right


def flattened(root: Term, a: Term, b: Term) -> Term:
    return Reshape(Reshape(a, (dims.product(a.shape[:-1]), a.shape[-1])) @ b, root.shape)


def side_by_side(root: Sequence[Term], x: Term, w: Sequence[Term]) -> Iterator[tuple[Term, Term]]:
    members = [(product, weight) for product, weight in zip(root, w) if weight.rank == 2]
    if len(members) > 1:
        whole = x @ Concat([weight for _, weight in members], 1)
        split = Split(whole, whole.rank - 1, concrete(tuple(weight.shape[1] for _, weight in members)))
        yield from ((product, Pick(split, i)) for i, (product, _) in enumerate(members))


def are_alike(a: Term, b: Term) -> bool:
    return a.shape == b.shape and are_distinct(a, b)


def may_be_reused(a: Term, b: Term, x: Term) -> bool:
    """A weight is left alone, or it would be distributed over every term of a chain of residual sums."""
    is_weight = x.facts.value is not None and x.value.is_weight
    return max(a.rank, x.rank) <= 2 and are_alike(a, b) and are_variables(a, b) and not is_weight


def plus_input(x: Term, w: Term) -> Term | None:
    is_square = w.rank == 2 and w.shape[0] == w.shape[1] and w.value.size <= 1024 * SMALL
    return x @ (w + np.eye(concrete(w.shape)[0])) if is_square else None


def columns_sliced(x: Term, w: Term, windows: Windows) -> Term | None:
    if w.rank != 2 or windows[-1] == WHOLE:
        return None
    return sliced(x @ Slice(w, (WHOLE, windows[-1])), (*windows[:-1], WHOLE))


def takes_alpha(a: Term, b: Term, k: Term) -> bool:
    """A weight takes the factor in itself."""
    return k.rank <= 2 and is_well_scaled(k) and are_variables(a, b)


def heads_as_batch(x: Term, w: Term, s: Shape) -> Term | None:
    """The reshape splits the columns into heads. Then each head has a weight of its own, and all read one `x`."""
    if w.rank != 2 or len(s) < 3 or {0, 1} & {*s[-2:]} or s[-2] * s[-1] != w.shape[1]:
        return None
    *batch, rows, heads, width = s
    by_head = Transpose(Reshape(w, (w.shape[0], heads, width)), (1, 0, 2))
    product = reshaped(x, (*batch, 1, rows, w.shape[0])) @ by_head
    return transposed(product, (*range(len(batch)), len(s) - 2, len(s) - 3, len(s) - 1))


def batch_into_rows(root: Term, a: Term, b: Term) -> Term | None:
    """Matrices that are all multiplied by one other are the rows of one product."""
    if not a.rank == b.rank > 2 or not b.shape[-3] == 1 != a.shape[-3]:
        return None
    rows = Reshape(a, (*a.shape[:-3], a.shape[-3] * a.shape[-2], a.shape[-1]))
    return Reshape(rows @ Reshape(b, (*b.shape[:-3], *b.shape[-2:])), root.shape)


def batch_behind_heads(root: Term, x: Term, w: Term) -> Term | None:
    """Each head's weight is then read once, and not again for each item of the batch."""
    if (x.rank, w.rank) != (4, 3) or x.shape[0] == 1 or not x.shape[1] == w.shape[0] != 1:
        return None
    (batch, heads, rows, width), swap = x.shape, (1, 0, 2, 3)
    product = Reshape(transposed(x, swap), (heads, batch * rows, width)) @ w
    return transposed(Reshape(product, (heads, batch, *root.shape[2:])), swap)


def summands_as_one(x: Term, w: Term, y: Term, v: Term) -> Term | None:
    fits = w.rank == v.rank == 2 and x.shape[:-1] == y.shape[:-1] and w.shape[1] == v.shape[1]
    return Concat([x, y], x.rank - 1) @ Concat([w, v], 0) if fits and are_distinct(x, y) else None


def keeps_matrices(a: Term, s: Shape) -> bool:
    return a.rank >= 2 and a.shape[-2:] == s[-2:]


def have_one_batch(a: Term, b: Term, s: Shape, t: Shape) -> bool:
    """Empty matrices can be reshaped to any number of them."""
    fits = keeps_matrices(a, s) and keeps_matrices(b, t) and 0 not in s[-2:]
    return fits and a.shape[:-2] == b.shape[:-2] and s[:-2] == t[:-2]


simplify, explore, merge, both, ring, real = (
    PRODUCTS.simplify,
    PRODUCTS.explore,
    PRODUCTS.merge,
    PRODUCTS.both,
    PRODUCTS.ring,
    PRODUCTS.real,
)

simplify("product-with-zeros", [x @ zeros, zeros @ x], lambda root: filled(root, 0), "zeros", tags=FINITE)
simplify("product-with-identity", [x @ eye, eye @ x], x, when=same_type(x), tags=FINITE)
explore(
    "scale-into-columns",
    (x @ w) * c,
    lambda root, x, w, c: x @ (w * along(c, root, -1)),
    "x @ (w * c)",
    when=scales_weight,
    tags=ROUNDING,
    dtypes=RING | FLOATS,
)
explore(
    "scale-into-rows",
    (x * c) @ w,
    lambda x, c, w: x @ scaled_rows(x, c, w),
    "x @ (w * c as a column)",
    when=feeds_weight,
    tags=ROUNDING,
    dtypes=RING | FLOATS,
)
ring(
    "scale-into-left-rows",
    (w @ x) * c,
    lambda root, w, x, c: (w * laid(along(c, root, -2), 1)) @ x,
    "(w * c) @ x",
    when=[lambda root, w, x: w.rank == 2 and fits_product(root, w, x), is_scale],
)
ring(
    "scale-into-left-columns",
    w @ (x * c),
    lambda w, x, c: (w * along(c, x, -2)) @ x,
    "(w * c as a row) @ x",
    when=[lambda w, x, c: are_matrices(w, x) and (x * c).shape == x.shape, is_scale],
)
real("add-skip-to-product", x @ w + x, plus_input, "x @ (w + the identity)", bounded=[x])
explore("slice-into-columns", Slice(x @ w, windows), columns_sliced, "x @ w[windows]")
ring(
    "shift-through-weight",
    (x + c) @ w,
    lambda x, c, w: x @ w + widened(along(c, x, -1), w.shape[:1]) @ w,
    "x @ w + c @ w",
    when=[feeds_weight, is_moderate],
    rounded=[x],
)
ring(
    "scale-into-left",
    (a @ b) * k,
    (a * k) @ b,
    when=[is_plain, fits_product, lambda b, k: not b.facts.value and never_grows(k)],
    bounded=[a, b],
)
ring(
    "scale-out-of-product",
    [a @ (b * k), (a * k) @ b],
    (a @ b) * k,
    when=[is_plain, lambda a, b, k: are_matrices(a, b) and not b.facts.value and never_shrinks(k)],
    bounded=[a, b],
)
ring(
    "scale-across-product",
    a @ (b * k),
    (a * k) @ b,
    when=[is_plain, lambda a, b, k: are_matrices(a, b) and not b.facts.value and never_grows(k)],
    bounded=[a, b],
)
REGROUPED: dict[str, Any] = {
    "when": lambda a, b, x: are_matrices(a, b, x),
    "bounded": [a, b, x],
    "rounded": lambda a, b, x: differenced(a, b, x),
}
ring("associate-right", (a @ b) @ x, a @ (b @ x), **REGROUPED)
ring("associate-left", a @ (b @ x), (a @ b) @ x, **REGROUPED)
ring("factor-left", x @ a + x @ b, x @ (a + b), when=are_alike, bounded=[a, b, x])
ring("factor-right", a @ x + b @ x, (a + b) @ x, when=are_alike, bounded=[a, b, x])
ring("factor-left-difference", x @ a - x @ b, x @ (a - b), when=are_alike, bounded=[a, b, x])
ring("factor-right-difference", a @ x - b @ x, (a - b) @ x, when=are_alike, bounded=[a, b, x])
# These pay only where the graph needs the two products anyway.
REUSED: dict[str, Any] = {"when": may_be_reused, "bounded": [a, b, x], "rounded": [a, b]}
ring("distribute-left", x @ (a + b), x @ a + x @ b, **REUSED)
ring("distribute-left-difference", x @ (a - b), x @ a - x @ b, **REUSED)
ring("distribute-right", (a + b) @ x, a @ x + b @ x, **REUSED)
ring("distribute-right-difference", (a - b) @ x, a @ x - b @ x, **REUSED)
ring("like-terms-past-sum", (x @ a + z) + x @ b, (x @ a + x @ b) + z, bounded=[z])
ring("like-terms-past-difference", (x @ a - z) + x @ b, (x @ a + x @ b) - z, bounded=[z])
explore("transpose-before-product", Transpose(a @ b, p), transposed_product, "Transpose(b, p) @ Transpose(a, p)")
explore(
    "unflatten-product",
    Reshape(Reshape(a, s) @ b, t),
    Reshape(a @ b, t),
    when=lambda a, b, s: b.rank == 2 and a.shape[-1:] == s[-1:] and isinstance(s[-1], int) and s[-1] > 0,
)
explore(
    "reshape-after-product",
    Reshape(a, s) @ Reshape(b, t),
    lambda root, a, b: Reshape(a @ b, root.shape),
    "Reshape(a @ b)",
    when=have_one_batch,
)
both(
    "expand-gemm",
    Gemm(each(x), flip_a, flip_b),
    lambda x, flip_a, flip_b: Gemm.expanded(x, (flip_a, flip_b)),
    "a @ b + c",
    tags=ROUNDING,
)
both(
    "fuse-gemm",
    a @ b + y,
    Gemm([a, b, y], False, False),
    when=[lambda a, b: a.rank == b.rank == 2, fits_product],
    tags=ROUNDING,
    dtypes=FLOATS,
)
both(
    "fuse-addend",
    Gemm([a, b], flip_a, flip_b) + y,
    Gemm([a, b, y], flip_a, flip_b),
    when=lambda root, a, b, flip_a, flip_b: root.shape == Gemm([a, b], flip_a, flip_b).shape,
    tags=ROUNDING,
)
merge(
    "fuse-alpha",
    [(a @ b) * k, (a * k) @ b, a @ (b * k)],
    lambda a, b, k: ScaledGemm([a, b], False, False, k.bounds.low),
    "ScaledGemm(a, b) with alpha k",
    when=[lambda a, b: a.rank == b.rank == 2, takes_alpha],
    tags=ROUNDING,
    dtypes=[FLOAT32],
)
merge(
    "fuse-flipped-alpha",
    [Gemm([a, b], flip_a, flip_b) * k, Gemm([a * k, b], flip_a, flip_b)],
    lambda a, b, flip_a, flip_b, k: ScaledGemm([a, b], flip_a, flip_b, k.bounds.low),
    "ScaledGemm(a, b) with alpha k",
    when=takes_alpha,
    tags=ROUNDING,
    dtypes=[FLOAT32],
)
merge(
    "fuse-scaled-addend",
    ScaledGemm([a, b], flip_a, flip_b, alpha) + y,
    ScaledGemm([a, b, y], flip_a, flip_b, alpha),
    when=lambda root, a, b, flip_a, flip_b: root.shape == Gemm([a, b], flip_a, flip_b).shape,
    tags=ROUNDING,
)
both(
    "flip-batched",
    a @ Transpose(b, p),
    TransposedMatMul(a, b),
    when=lambda a, p: len(p) > 2 and a.rank > 2 and p == last_two_swapped(len(p)),
    dtypes=[FLOAT32],
)
both("expand-flip", TransposedMatMul(a, b), lambda a, b: TransposedMatMul.expanded([a, b], ()), "a @ Transpose(b)")
both("flip-left", Transpose(a, SWAP) @ b, Gemm([a, b], True, False), dtypes=FLOATS)
both("flip-right", a @ Transpose(b, SWAP), Gemm([a, b], False, True), dtypes=FLOATS)
both("flip-both", Transpose(a, SWAP) @ Transpose(b, SWAP), Gemm([a, b], True, True), dtypes=FLOATS)
merge("flatten-product", a @ b, flattened, "Reshape(a as a matrix @ b)", when=lambda a, b: a.rank > 2 and b.rank == 2)
explore(
    "concat-of-products",
    Concat(each(x @ w, same=[x]), axis),
    lambda x, w: x @ Concat(w, 1),
    "x @ Concat(each(w))",
    when=lambda root, w, axis: axis == root.rank - 1 and all(weight.rank == 2 for weight in w),
)
merge("merge-products", x @ w, side_by_side, "parts of x @ Concat(all the w)", shared=[x])
explore(
    "expand-after-left-matrix",
    Expand(a, s) @ b,
    lambda a, s, b: expanded_last(PRODUCT, [Expand(a, s), b], 0),
    "Expand(a @ b)",
)
explore(
    "expand-after-right-matrix",
    b @ Expand(a, s),
    lambda a, s, b: expanded_last(PRODUCT, [b, Expand(a, s)], 1),
    "Expand(b @ a)",
)
explore(
    "repeat-after-product",
    a @ Reshape(Expand(x, s), t),
    lambda a, x, s, t: reshaped_last(PRODUCT, [a, Reshape(Expand(x, s), t)], 1),
    "Reshape(Reshape(a) @ Expand(x, s))",
    on_demand=True,
)
explore("heads-as-batch", Reshape(x @ w, s), heads_as_batch, "Transpose(x @ w by head)", on_demand=True)
explore("batch-into-rows", a @ b, batch_into_rows, "Reshape(the rows of all of a @ b)")
explore("batch-behind-heads", x @ w, batch_behind_heads, "Transpose(the rows of the whole batch, by head @ w)")
ring(
    "weight-over-concat",
    Concat(each(x), axis) @ w,
    lambda x, axis, w: distributed(PRODUCT, [Concat(x, axis), w], 0),
    "the sum of each x @ its rows of w",
)
ring(
    "product-over-concat",
    a @ Concat(each(x), axis),
    lambda a, x, axis: distributed(PRODUCT, [a, Concat(x, axis)], 1),
    "the sum of a's columns for each x @ that x",
    on_demand=True,
)
merge(
    "summands-as-one-product", x @ w + y @ v, summands_as_one, "Concat(x, y) @ Concat(w, v)", tags=ROUNDING, dtypes=RING
)
