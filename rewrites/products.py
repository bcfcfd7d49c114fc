"""Matrix products: what goes into their weights, their order, and Gemm."""

from collections.abc import Iterator, Sequence

from eqsat.graph import dims
from eqsat.graph.types import FLOAT32, FLOATS
from eqsat.ops import Concat, Gemm, Pick, Reshape, Split, Term, Transpose, TransposedMatMul
from eqsat.ops.op import concrete
from eqsat.rules import ROUNDING, each, rule, variables, widened

from .common import (
    EXPLORE,
    MERGE,
    RING,
    Perm,
    a,
    along,
    b,
    c,
    is_finite,
    is_moderate,
    k,
    laid,
    last_two_swapped,
    p,
    transposed,
    w,
    x,
    y,
    z,
)

flip_a, flip_b = variables("flip_a flip_b")
SWAP = (1, 0)


def are_matrices(*operands: Term) -> bool:
    return all(operand.rank >= 2 for operand in operands)


def fits_product(root: Term, a: Term, b: Term) -> bool:
    """The other operand has not widened the product."""
    return are_matrices(a, b) and root.shape == (a @ b).shape


def scales_weight(root: Term, x: Term, w: Term, c: Term) -> bool:
    return w.rank == 2 and root.shape == (x @ w).shape and is_finite(c)


def feeds_weight(x: Term, c: Term, w: Term) -> bool:
    """The constant has not widened `x`."""
    return w.rank == 2 and x.rank >= max(c.rank, 1) and x.shape[-1] == w.shape[0] and is_finite(c)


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


def same_shapes(a: Term, b: Term) -> bool:
    return a.shape == b.shape


RULES = [
    rule(
        "scale-into-columns",
        (x @ w) * c,
        lambda root, x, w, c: x @ (w * along(c, root, -1)),
        when=scales_weight,
        tags=ROUNDING,
        dtypes=RING | FLOATS,
        stage=EXPLORE,
        says="x @ (w * c)",
    ),
    rule(
        "scale-into-rows",
        (x * c) @ w,
        lambda x, c, w: x @ (w * laid(along(c, x, -1), 1)),
        when=feeds_weight,
        tags=ROUNDING,
        dtypes=RING | FLOATS,
        stage=EXPLORE,
        says="x @ (w * c as a column)",
    ),
    rule(
        "shift-through-weight",
        (x + c) @ w,
        lambda x, c, w: x @ w + widened(along(c, x, -1), w.shape[:1]) @ w,
        when=[feeds_weight, is_moderate],
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
        says="x @ w + c @ w",
    ),
    rule(
        "scale-into-left",
        (a @ b) * k,
        (a * k) @ b,
        when=[is_plain, fits_product, lambda b: not b.facts.value],
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
    ),
    rule(
        "scale-out-of-product",
        [a @ (b * k), (a * k) @ b],
        (a @ b) * k,
        when=[is_plain, lambda a, b: are_matrices(a, b) and not b.facts.value],
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
    ),
    rule(
        "associate-right",
        (a @ b) @ x,
        a @ (b @ x),
        when=lambda a, b, x: are_matrices(a, b, x),
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
    ),
    rule(
        "associate-left",
        a @ (b @ x),
        (a @ b) @ x,
        when=lambda a, b, x: are_matrices(a, b, x),
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
    ),
    rule("factor-left", x @ a + x @ b, x @ (a + b), when=same_shapes, tags=ROUNDING, dtypes=RING, stage=EXPLORE),
    rule("factor-right", a @ x + b @ x, (a + b) @ x, when=same_shapes, tags=ROUNDING, dtypes=RING, stage=EXPLORE),
    rule(
        "factor-left-difference",
        x @ a - x @ b,
        x @ (a - b),
        when=same_shapes,
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
    ),
    rule(
        "factor-right-difference",
        a @ x - b @ x,
        (a - b) @ x,
        when=same_shapes,
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
    ),
    rule("like-terms-past-sum", (x @ a + z) + x @ b, (x @ a + x @ b) + z, tags=ROUNDING, dtypes=RING, stage=EXPLORE),
    rule(
        "like-terms-past-difference",
        (x @ a - z) + x @ b,
        (x @ a + x @ b) - z,
        tags=ROUNDING,
        dtypes=RING,
        stage=EXPLORE,
    ),
    rule(
        "transpose-before-product",
        Transpose(a @ b, p),
        transposed_product,
        stage=EXPLORE,
        says="Transpose(b, p) @ Transpose(a, p)",
    ),
    rule(
        "expand-gemm",
        Gemm(each(x), flip_a, flip_b),
        lambda x, flip_a, flip_b: Gemm.expanded(x, (flip_a, flip_b)),
        tags=ROUNDING,
        stage=EXPLORE | MERGE,
        says="a @ b + c",
    ),
    rule(
        "fuse-gemm",
        a @ b + y,
        Gemm([a, b, y], False, False),
        when=[lambda a, b: a.rank == b.rank == 2, fits_product],
        tags=ROUNDING,
        dtypes=FLOATS,
        stage=EXPLORE | MERGE,
    ),
    rule(
        "fuse-addend",
        Gemm([a, b], flip_a, flip_b) + y,
        Gemm([a, b, y], flip_a, flip_b),
        when=lambda root, a, b, flip_a, flip_b: root.shape == Gemm([a, b], flip_a, flip_b).shape,
        tags=ROUNDING,
        stage=EXPLORE | MERGE,
    ),
    rule(
        "flip-batched",
        a @ Transpose(b, p),
        TransposedMatMul(a, b),
        when=lambda a, p: len(p) > 2 and a.rank > 2 and p == last_two_swapped(len(p)),
        dtypes=[FLOAT32],
        stage=EXPLORE | MERGE,
    ),
    rule(
        "expand-flip",
        TransposedMatMul(a, b),
        lambda a, b: TransposedMatMul.expanded([a, b], ()),
        stage=EXPLORE | MERGE,
        says="a @ Transpose(b)",
    ),
    rule("flip-left", Transpose(a, SWAP) @ b, Gemm([a, b], True, False), dtypes=FLOATS, stage=EXPLORE | MERGE),
    rule("flip-right", a @ Transpose(b, SWAP), Gemm([a, b], False, True), dtypes=FLOATS, stage=EXPLORE | MERGE),
    rule(
        "flip-both",
        Transpose(a, SWAP) @ Transpose(b, SWAP),
        Gemm([a, b], True, True),
        dtypes=FLOATS,
        stage=EXPLORE | MERGE,
    ),
    rule(
        "flatten-product",
        a @ b,
        flattened,
        when=lambda a, b: a.rank > 2 and b.rank == 2,
        stage=MERGE,
        says="Reshape(a as a matrix @ b)",
    ),
    rule("merge-products", x @ w, side_by_side, shared=[x], stage=MERGE, says="parts of x @ Concat(all the w)"),
]
