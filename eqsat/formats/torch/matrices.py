"""What ATen's sums of products, special matrices and norms mean, and how it writes the core's special matrices."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from string import ascii_letters
from typing import Any

from eqsat import ops
from eqsat.formats.torch.meanings import Call, axis_of, expanded, means, number, own, promoted, reshaped, swapped
from eqsat.formats.torch.spellings import aten, spells
from eqsat.formats.vocabulary import axes_of
from eqsat.graph import Dim, Mismatch, dims
from eqsat.graph.constants import literal
from eqsat.graph.layouts import inverse
from eqsat.graph.types import BOOL, FLOAT16, FLOATS, HALVES, INT64, aligned, broadcast_shapes, replaced
from eqsat.ops import Op, Term
from eqsat.ops.einsum import einsum, kronecker
from eqsat.ops.format import Spelling
from eqsat.ops.selecting import Compress, Scatter
from eqsat.ops.statistics import ReduceL1, ReduceL2
from eqsat.rules.moves import between, transposed

# Products.


def _column(x: Term) -> Term:
    return ops.Reshape(x, (*x.shape, 1))


def _scaled(n: Call, x: Term, factor: Any) -> Term:
    if factor != 1 and n.dtype == FLOAT16:
        raise Mismatch("the kernel scales before it rounds, and so before it could overflow")
    return x if factor == 1 else x * number(factor, n.dtype)


def _accumulated(n: Call, addend: Term, product: Term, beta: Any, alpha: Any) -> Term | None:
    return None if beta == 0 or n.dtype == BOOL else _scaled(n, product, alpha) + _scaled(n, n.cast(addend)[0], beta)


means("outer ger")(lambda n, a, b: None if n.dtype == BOOL else ops.Mul(*n.cast(_column(a), b)))
means("vdot linalg_matmul")(lambda n, a, b: a @ b)
means("addmv")(lambda n, addend, a, v, beta, alpha: _accumulated(n, addend, a @ v, beta, alpha))
means("addr")(lambda n, addend, a, b, *factors: _accumulated(n, addend, ops.Mul(*n.cast(_column(a), b)), *factors))
means("kron")(lambda n, a, b: None if n.dtype == BOOL else kronecker(*n.cast(a, b)))
means("linalg_multi_dot")(lambda n, operands: reduce(ops.MatMul, operands))


@means("linalg_vecdot")
def _vecdot(n: Call, a: Term, b: Term, axis: int) -> Term:
    return ops.ReduceSum(products := a * b, (axis_of(axis, products.rank),), False)


@means("tensordot")
def _tensordot(n: Call, a: Term, b: Term, ours: Sequence[int], theirs: Sequence[int]) -> Term:
    left, summed = ascii_letters[: a.rank], dict(zip(axes_of(theirs, b.rank), axes_of(ours, a.rank)))
    right = "".join(left[summed[axis]] if axis in summed else ascii_letters[a.rank + axis] for axis in range(b.rank))
    kept = "".join(letter for letter in left + right if (letter in left) != (letter in right))
    return own(einsum(f"{left},{right}->{kept}", [a, b]))


means("inner")(lambda n, a, b: _tensordot(n, a, b, [-1], [-1]) if a.rank and b.rank else None)


@means("bilinear")
def _bilinear(n: Call, x: Term, y: Term, weight: Term, bias: Term | None) -> Term:
    product = einsum("...i,oij,...j->...o", [x, weight, y])
    return product if bias is None else product + bias


# Diagonals, triangles and one-hot rows.


def _others_then(rank: int, first: int, second: int) -> tuple[int, ...]:
    pair = axes_of((first, second), rank)
    return (*(axis for axis in range(rank) if axis not in pair), *pair)


@means("diagonal diagonal_copy linalg_diagonal")
def _diagonal(n: Call, x: Term, offset: int, first: int, second: int) -> Term | None:
    x = transposed(x, _others_then(x.rank, first, second))
    if offset or x.shape[-2] != x.shape[-1]:
        starts = (max(-offset, 0), max(offset, 0))
        length = dims.minimum(x.shape[-2] - starts[0], x.shape[-1] - starts[1])
        if not isinstance(length, int) or length < 1:
            return None
        for axis, start in enumerate(starts, x.rank - 2):
            x = between(x, axis, start, start + length)
    return ops.Diagonal(x)


@means("diag_embed")
def _diagonal_matrix(n: Call, x: Term, offset: int, first: int, second: int) -> Term | None:
    return None if offset else transposed(ops.DiagonalMatrix(x), inverse(_others_then(x.rank + 1, first, second)))


means("diag")(lambda n, x, offset: (_diagonal_matrix if x.rank == 1 else _diagonal)(n, x, offset, 0, 1))
means("diagflat")(lambda n, x, offset: _diagonal_matrix(n, reshaped(x, [dims.product(x.shape)]), offset, 0, 1))
means("eye")(lambda n, size, *_: ops.DiagonalMatrix(ops.Fill(literal(1, n.dtype), (size,))))
means("eye.m")(
    lambda n, rows, columns, *_: ops.DiagonalMatrix(ops.Fill(literal(1, n.dtype), (rows,))) if rows == columns else None
)
means("tril")(lambda n, x, offset: ops.Triangle(x, False, offset) if isinstance(offset, int) else None)
means("triu")(lambda n, x, offset: ops.Triangle(x, True, offset) if isinstance(offset, int) else None)
means("one_hot")(lambda n, indices, classes: ops.OneHot(indices, classes) if dims.span(classes)[0] > 0 else None)


@means("trace")
def _trace(n: Call, x: Term) -> Term | None:
    diagonal = _diagonal(n, x, 0, 0, 1)
    return None if diagonal is None else ops.ReduceSum(*n.cast(diagonal), (0,), False)


@means("flip")
def _flip(n: Call, x: Term, given: Sequence[int]) -> Term:
    axes = axes_of(given, x.rank)
    return own(x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.rank))])


@means("index_add")
def _index_add(n: Call, x: Term, axis: int, indices: Term, updates: Term, alpha: Any) -> Term | None:
    if n.dtype == BOOL or not x.rank or indices.rank != 1:
        return None
    return ops.ScatterAdd(x, indices, _scaled(n, updates, alpha), axis_of(axis, x.rank))


@means("scatter_add")
def _scatter_add(n: Call, x: Term, axis: int, indices: Term, updates: Term) -> Term | None:
    return None if n.dtype == BOOL or not x.rank else ops.ScatterAdd(x, indices, updates, axis_of(axis, x.rank))


@means("scatter.src")
def _scatter_items(n: Call, x: Term, axis: int, indices: Term, updates: Term) -> Term | None:
    return Scatter(x, indices, updates, axis_of(axis, x.rank)) if x.rank else None


spells(Compress)(lambda term, x, mask, length: aten("masked_select", x, mask))
spells(ops.Diagonal)(lambda term, x: aten("diagonal", x, dim1=x.rank - 2, dim2=x.rank - 1))
spells(ops.DiagonalMatrix)(lambda term, x: aten("diag_embed", x))
spells(ops.Triangle)(lambda term, x, upper, offset: aten("triu" if upper else "tril", x, diagonal=offset))
spells(ops.OneHot)(lambda term, x, classes: aten("one_hot", x, num_classes=classes) if x.dtype == INT64 else None)


@spells(ops.ScatterAdd)
def _scatter(term: Term, x: Term, indices: Term, updates: Term, axis: int) -> Spelling | None:
    if indices.rank == 1:
        return aten("index_add", x, indices, updates, dim=axis)
    return aten("scatter_add", x, indices, updates, dim=axis) if indices.dtype == INT64 else None


# Inverses.


def _are_vectors(a: Term, b: Term) -> bool:
    """As `torch.linalg.solve` tells them from matrices."""
    return b.rank == 1 or b.shape == a.shape[:-1]


def _may_be_vectors(a: Term, b: Term) -> bool:
    return b.rank == a.rank - 1 and all(x == y or not dims.is_static((x, y)) for x, y in zip(a.shape, b.shape))


@means("linalg_solve")
def _solve(n: Call, a: Term, b: Term, left: bool) -> Term | None:
    if _are_vectors(a, b):
        return ops.Reshape(x := ops.Solve(a, _column(b)), x.shape[:-1]) if left else None
    if _may_be_vectors(a, b):
        return None
    return ops.Solve(a, b) if left else swapped(ops.Solve(swapped(a, -2, -1), swapped(b, -2, -1)), -2, -1)


means("inverse linalg_inv")(lambda n, a: ops.Inverse(a))
spells(ops.Inverse)(lambda term, a: aten("linalg_inv", a))
spells(ops.Solve)(lambda term, a, b: None if _may_be_vectors(a, b) else aten("linalg_solve", a, b))


# Norms and extremes.


def _norm(n: Call, x: Term, order: Any = 2, axes: Any = None, keep: bool = False, *_: Any) -> Term | None:
    """Of all the elements along the axes, as of a vector."""
    op = {1: ReduceL1, 2: ReduceL2, "fro": ReduceL2, None: ReduceL2}.get(order)
    if op is None or n.dtype not in FLOATS or not x.rank:
        return None
    return op(*n.cast(x), tuple(sorted(axes_of(axes or range(x.rank), x.rank))), keep)


means("norm.Scalar norm.ScalarOpt_dim linalg_matrix_norm.str_ord linalg_norm.ord_str")(_norm)
means("frobenius_norm.dim")(lambda n, x, axes, keep: _norm(n, x, 2, axes, keep))


@means("linalg_norm")
def _vector_or_matrix_norm(n: Call, x: Term, order: Any, axes: Any, keep: bool, _: Any) -> Term | None:
    """Along two axes, an order stands for an operator norm."""
    return _norm(n, x, order, axes, keep) if order is None or len(axes or x.shape) == 1 else None


@means("cosine_similarity")
def _cosine(n: Call, a: Term, b: Term, axis: int, epsilon: float) -> Term | None:
    """PyTorch's gradient takes no notice of `epsilon`."""
    shape = broadcast_shapes(a.shape, b.shape)
    if n.trainable or not shape or n.dtype not in FLOATS - HALVES:
        return None
    axis = axis_of(axis, len(shape))

    def unit(x: Term) -> Term:
        x = expanded(x, replaced(aligned(x.shape, len(shape)), axis, shape[axis]))
        return x / ops.Clip(ReduceL2(x, (axis,), True), promoted(epsilon, n.dtype).array.item(), math.inf)

    return ops.ReduceSum(ops.Mul(*map(unit, n.cast(a, b))), (axis,), False)


def _extreme(op: Op, n: Call, x: Term, axis: Dim | None = None, keep: bool = False) -> Term | None:
    """Along one axis, the gradient goes to one of several equal elements, where that of `amax` is shared."""
    if n.dtype == BOOL or not x.rank or (n.trainable and axis is not None):
        return None
    return op(x, tuple(range(x.rank)) if axis is None else (axis_of(axis, x.rank),), keep)


means("max max.dim")(partial(_extreme, ops.ReduceMax))
means("min min.dim")(partial(_extreme, ops.ReduceMin))
