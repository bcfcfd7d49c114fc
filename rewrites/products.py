"""Matrix products: what goes into their weights, their order, and parallel ones as one."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat.graph import Constant, Shape, dims
from eqsat.graph.constants import SMALL
from eqsat.graph.layouts import Perm, inverse, permuted
from eqsat.graph.types import FLOAT16, FLOATS, NUMBERS, aligned
from eqsat.ops import Concat, Const, Div, Expand, MatMul, Mul, Neg, Pick, Reshape, Slice, Split, Sub, Term, Transpose
from eqsat.ops.facts import concrete
from eqsat.ops.windows import WHOLE, Window
from eqsat.rules import FINITE, RING, ROUNDING, Head, Kind, each, full, same_type, shaped, variable, widened, zeros
from eqsat.rules.family import regrouping
from eqsat.rules.guards import along, are_distinct, are_matrices, are_variables, fits_product, laid
from eqsat.rules.moves import distributed, reshaped, reshaped_last, sliced, transposed
from eqsat.rules.ranges import is_moderate, is_scale, never_grows, never_shrinks
from eqsat.rules.structures import Definition

from .common import a, axis, b, c, k, p, plus, s, t, v, w, windows, x, y, z
from .families import PRODUCTS

PRODUCT = Head(MatMul, ())


def is_identity(value: Constant) -> bool:
    is_square = len(value.shape) == 2 and value.shape[0] == value.shape[1] and value.dtype in NUMBERS
    return is_square and value.size <= 16 * SMALL and np.array_equal(value.array(), np.eye(value.shape[0]))


eye = variable("eye", Kind("an identity matrix", (Const,), lambda op, attrs, facts: is_identity(attrs[0])))


def scales_weight(root: Term, x: Term, w: Term, c: Term) -> bool:
    return w.rank == 2 and root.shape == (x @ w).shape and is_scale(c)


def feeds_weight(x: Term, c: Term, w: Term) -> bool:
    """The constant has not widened `x`."""
    return w.rank == 2 and x.rank >= max(c.rank, 1) and x.shape[-1] == w.shape[0] and is_scale(c)


def scaled_columns(root: Term, x: Term, w: Term, c: Term) -> Term:
    return x @ (w * along(c, root, -1))


def scaled_rows(x: Term, c: Term, w: Term) -> Term:
    return x @ (w * laid(along(c, x, -1), 1))


def is_plain(k: Term, a: Term, b: Term) -> bool:
    return are_matrices(a, b) and not b.facts.value and k.rank <= min(a.rank, b.rank) and is_moderate(k)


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


def subtracted(plus: Head, a: Term, b: Term, definition: Definition) -> list[Term]:
    """The terms of a difference, in any spelling. They may share an offset, which it takes out."""
    is_difference = plus.op is Sub or any(definition(term).op in (Neg, Mul, Div, Sub) for term in (a, b))
    return [a, b] if is_difference else []


def plus_input(x: Term, w: Term) -> Term | None:
    is_square = w.rank == 2 and w.shape[0] == w.shape[1] and w.value.size <= 1024 * SMALL
    return x @ (w + np.eye(concrete(w.shape)[0])) if is_square else None


def columns_sliced(x: Term, w: Term, windows: tuple[Window, ...]) -> Term | None:
    if w.rank != 2 or windows[-1] == WHOLE:
        return None
    return sliced(x @ Slice(w, (WHOLE, windows[-1])), (*windows[:-1], WHOLE))


def batch_into_rows(root: Term, a: Term, b: Term) -> Term | None:
    """Matrices that are all multiplied by one other are the rows of one product, which reads that other once."""
    if not a.rank >= b.rank > 2 or a.shape[:-2] != root.shape[:-2]:
        return None
    batch = aligned(b.shape, a.rank)[:-2]
    if not (own := [axis for axis, dim in enumerate(batch) if dim == 1 != a.shape[axis]]):
        return None
    rest = tuple(axis for axis in range(len(batch)) if axis not in own)
    order = (*rest, *own, a.rank - 2, a.rank - 1)
    shape = (*permuted(a.shape, rest), dims.product(permuted(a.shape, order[len(rest) : -1])), a.shape[-1])
    product = Reshape(transposed(a, order), shape) @ reshaped(b, (*permuted(batch, rest), *b.shape[-2:]))
    return transposed(Reshape(product, permuted(root.shape, order)), inverse(order))


def summands_as_one(x: Term, w: Term, y: Term, v: Term) -> Term | None:
    fits = w.rank == v.rank == 2 and x.shape[:-1] == y.shape[:-1] and w.shape[1] == v.shape[1]
    return Concat([x, y], x.rank - 1) @ Concat([w, v], 0) if fits and are_distinct(x, y) else None


def keeps_matrices(a: Term, s: Shape) -> bool:
    return a.rank >= 2 and a.shape[-2:] == s[-2:]


def have_one_batch(a: Term, b: Term, s: Shape, t: Shape) -> bool:
    """Empty matrices can be reshaped to any number of them."""
    fits = keeps_matrices(a, s) and keeps_matrices(b, t) and 0 not in s[-2:]
    return fits and a.shape[:-2] == b.shape[:-2] and s[:-2] == t[:-2]


def as_one_layer(x: Term, w: Term, c: Term, v: Term) -> Term | None:
    """The new product differs from the result by the new bias, so a moderate one lets it overflow no sooner."""
    if w.rank != 2 or v.rank != 2:
        return None
    bias = widened(along(c, x @ w, -1), v.shape[:1]) @ v
    return x @ (w @ v) + bias if ((x @ w) + c).shape == (x @ w).shape and is_moderate(bias) else None


simplify, explore, merge = PRODUCTS.simplify, PRODUCTS.explore, PRODUCTS.merge
ring, real = PRODUCTS.ring, PRODUCTS.real

simplify("product-with-zeros", [x @ zeros, zeros @ x], full(0), tags=FINITE)
simplify("product-with-identity", [x @ eye, eye @ x], x, when=same_type(x), tags=FINITE)
into_weight = partial(explore, tags=ROUNDING, dtypes=RING | FLOATS)
into_weight("scale-into-columns", (x @ w) * c, scaled_columns, "x @ (w * c)", when=scales_weight)
into_weight("scale-into-rows", (x * c) @ w, scaled_rows, "x @ (w * c as a column)", when=feeds_weight)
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
# A scale moves in front of a product only if it shrinks the values, and behind it only if it grows them.
SHRINKS, GROWS = [is_plain, lambda k: never_grows(k)], [is_plain, lambda k: never_shrinks(k)]
ring("scale-into-left", (a @ b) * k, (a * k) @ b, when=[*SHRINKS, fits_product], bounded=[a, b])
ring("scale-out-of-product", [a @ (b * k), (a * k) @ b], (a @ b) * k, when=GROWS, bounded=[a, b])
ring("scale-across-product", a @ (b * k), (a * k) @ b, when=SHRINKS, bounded=[a, b])
ring("associate-right", (a @ b) @ x, a @ (b @ x), when=lambda a, b, x: are_matrices(a, b, x), **regrouping(a, b, x))
ring("associate-left", a @ (b @ x), (a @ b) @ x, when=lambda a, b, x: are_matrices(a, b, x), **regrouping(a, b, x))
ring("factor-left", plus(x @ a, x @ b), x @ plus(a, b), when=are_alike, bounded=[a, b, x])
ring("factor-right", plus(a @ x, b @ x), plus(a, b) @ x, when=are_alike, bounded=[a, b, x])
# In float16 only weights meet, since folding sees whether they overflow.
half = partial(explore, tags=ROUNDING, dtypes=[FLOAT16], bounded=[x])
half("merge-half-weights", (x @ w) @ v, x @ (w @ v), when=lambda w, v: w.rank == v.rank == 2)
half("merge-half-layers", (x @ w + c) @ v, as_one_layer, "x @ (w @ v) + c @ v", when=is_moderate)
# These pay only where the graph needs the two products anyway.
REUSED: dict[str, Any] = {"when": may_be_reused, "bounded": [a, b, x], "rounded": subtracted}
ring("distribute-left", x @ plus(a, b), plus(x @ a, x @ b), **REUSED)
ring("distribute-right", plus(a, b) @ x, plus(a @ x, b @ x), **REUSED)
ring("like-terms-past-sum", plus(x @ a, z) + x @ b, plus(x @ a + x @ b, z), bounded=[z])
explore("transpose-before-product", Transpose(a @ b, p), transposed_product, "Transpose(b, p) @ Transpose(a, p)")
explore("reshape-after-product", Reshape(a, s) @ Reshape(b, t), shaped(a @ b), when=have_one_batch)
explore(
    "unflatten-product",
    Reshape(Reshape(a, s) @ b, t),
    Reshape(a @ b, t),
    when=lambda a, b, s: b.rank == 2 and a.shape[-1:] == s[-1:] and isinstance(s[-1], int) and s[-1] > 0,
)
explore(
    "concat-of-products",
    Concat(each(x @ w, same=[x]), axis),
    lambda x, w: x @ Concat(w, 1),
    "x @ Concat(each(w))",
    when=lambda root, w, axis: axis == root.rank - 1 and all(weight.rank == 2 for weight in w),
)
merge("merge-products", x @ w, side_by_side, "parts of x @ Concat(all the w)", shared=[x])
explore(
    "repeat-after-product",
    a @ Reshape(Expand(x, s), t),
    lambda a, x, s, t: reshaped_last(PRODUCT, [a, Reshape(Expand(x, s), t)], 1),
    "Reshape(Reshape(a) @ Expand(x, s))",
    on_demand=True,
)
explore("batch-into-rows", a @ b, batch_into_rows, "Reshape(the rows of all of a @ b)")
ring(
    "weight-over-concat",
    Concat(each(x), axis) @ y,
    lambda x, axis, y: distributed(PRODUCT, [Concat(x, axis), y], 0),
    "the sum of each x @ its rows of y",
    when=lambda y: y.rank == 2 or y.facts.value,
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
