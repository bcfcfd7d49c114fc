"""Matrices that are mostly zeros, and inverses. Each works on the last axes, and the axes before them are a batch."""

from typing import Any

import numpy as np

from eqsat.graph import Array, Dim, DType, Mismatch, Shape
from eqsat.graph.types import FLOAT64, INT64, broadcast_shapes, replaced, same_size
from eqsat.ops.attributes import FLAG, WHOLE_NUMBER
from eqsat.ops.bounds import Bounds, hull
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.draws import Place
from eqsat.ops.facts import Facts, Trait, concrete
from eqsat.ops.formulas import Unmodelled, all_lifted, mapped, select
from eqsat.ops.op import Op
from eqsat.ops.products import DENSE


def _matrices(x: Facts) -> Shape:
    if len(x.dims) < 2:
        raise Mismatch(f"{x.type} holds no matrix")
    return x.dims


def _squares(x: Facts) -> Shape:
    same_size(*_matrices(x)[-2:])
    return x.dims


def _with_zeros(x: Facts, *attrs: Any) -> Bounds:
    return hull(x.bounds, Bounds(0, 0))


def _diagonal_matrix_type(x: Facts) -> Facts:
    if not x.dims:
        raise Mismatch("a scalar is no diagonal")
    return Facts(x.dtype, (*x.dims, x.dims[-1]))


def _one_hot_type(indices: Facts, classes: Dim) -> Facts:
    return Facts(INT64, (*indices.dims, classes))


def _one_hot(indices: Array, classes: int) -> Array:
    if ((indices < 0) | (indices >= classes)).any():
        raise IndexError("an index is out of range")
    return np.asarray(indices[..., None] == np.arange(classes), INT64)


def _scatter_type(x: Facts, indices: Facts, updates: Facts, axis: int) -> Facts:
    fits = len(x.dims) == len(updates.dims) > axis and replaced(x.dims, axis, 1) == replaced(updates.dims, axis, 1)
    if not fits or indices.dims not in (updates.dims, updates.dims[axis : axis + 1]):
        raise Mismatch(f"{updates.type} cannot be added to {x.type} at {indices.type}")
    return Facts(common_dtype(x, updates), x.shape)


def _scatter_add(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    places: list[Array] = list(np.indices(updates.shape, sparse=True))
    places[axis] = indices.reshape(places[axis].shape) if indices.ndim == 1 else indices
    np.add.at(result := x.copy(), tuple(places), updates)
    return result


def _solve_type(a: Facts, b: Facts) -> Facts:
    same_size(_squares(a)[-1], _matrices(b)[-2])
    return Facts(common_dtype(a, b), broadcast_shapes(a.dims[:-2], b.dims[:-2]) + b.dims[-2:])


def _solve(a: Array, b: Array) -> Array:
    """Refined once, so that the small elements are accurate too."""
    if a.size and not (np.linalg.cond(a.astype(FLOAT64)) < 1e9).all():
        raise ValueError("runtimes disagree on a matrix that is nearly singular")
    inverse, exact = np.linalg.inv(a.astype(FLOAT64)), np.longdouble
    x = inverse @ b.astype(exact)
    return np.asarray((x + inverse @ (b.astype(exact) - a.astype(exact) @ x)).astype(FLOAT64), a.dtype)


def _never(*values: Any) -> bool:
    """A singular matrix is an error at run time, and a nearly singular one gives what the runtime's rounding makes."""
    return False


def _draw_square_matrix(p: Place) -> None:
    shape = (*p.draw.shape(max(2 - len(p.shape), 0)), *p.shape)
    if p.op in (Inverse, Solve) and shape[-2] in (4, 6):  # a determinant has a term for each permutation
        shape = replaced(shape, len(shape) - 2, 2)
    own = {Diagonal: (*shape, shape[-1]), DiagonalMatrix: shape[:-1], Triangle: shape}
    a = p.operand(0, own.get(p.op, (*shape[:-1], shape[-2])))
    if p.count > 1:
        p.operand(1, (*p.draw.narrowed(shape[:-2]), a.shape[-1], shape[-1]))
    p.attr("upper", p.draw.chance(0.5))
    p.attr("offset", p.draw.pick((0, 0, 1, -1)))


def _draw_one_hot(p: Place) -> None:
    p.operand(0, p.shape[:-1], INT64, Bounds(0, p.attr("classes", p.draw.size()) - 1))


def _draw_scatter_add(p: Place) -> None:
    x = p.operand(0, p.shape or (2,))
    axis = p.attr("axis", p.draw.below(x.rank))
    (length,), shape = concrete(x.shape[axis : axis + 1]), p.operand(2, replaced(x.shape, axis, p.draw.dim())).shape
    p.operand(1, p.draw.pick((shape[axis : axis + 1], shape)), INT64, Bounds(0, max(length - 1, 0)))


def _one_hot_formula(dtype: DType, indices: Array, classes: int) -> Array:
    rows = all_lifted(np.eye(classes, dtype=int), dtype)
    return mapped(select, indices[..., None], *rows)


def _scatter_add_formula(dtype: DType, x: Array, indices: Array, updates: Array, axis: int) -> Any:
    """Each update is multiplied by the one-hot row of its index."""
    rows = _one_hot_formula(dtype, indices if indices.ndim == 1 else np.moveaxis(indices, axis, -1), x.shape[axis])
    return x + np.moveaxis((np.moveaxis(updates, axis, -1)[..., None] * rows).sum(-2), -1, axis)


def _determinant(a: Array) -> Any:
    return sum((-1) ** i * a[0, i] * _determinant(np.delete(a[1:], i, 1)) for i in range(len(a))) if len(a) else 1


def _inverse_formula(dtype: DType, a: Array) -> Array:
    """By Cramer's rule."""
    result = np.empty_like(a)
    for *batch, row, column in np.ndindex(a.shape):
        minor = np.delete(np.delete(matrix := a[tuple(batch)], column, 0), row, 1)
        result[(*batch, row, column)] = (-1) ** (row + column) * _determinant(minor) / _determinant(matrix)
    return result


def _solution_in_floats(*_: Any) -> Array:
    raise Unmodelled("Solve is modelled over the reals alone")


Diagonal = Op(
    "Diagonal",
    1,
    (),
    lambda x: Facts(x.dtype, _squares(x)[:-1]),
    lambda x: np.diagonal(x, 0, -2, -1),
    Trait.MOVES | Trait.PARTIAL,
    lambda x: x.bounds,
    draw=_draw_square_matrix,
    doc="x: The diagonal of each square matrix in the last two axes.",
)
DiagonalMatrix = Op(
    "DiagonalMatrix",
    1,
    (),
    _diagonal_matrix_type,
    lambda x: np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], np.zeros((), x.dtype)),
    Trait.MOVES,
    _with_zeros,
    draw=_draw_square_matrix,
    doc="x: For each vector in the last axis, the square matrix with that diagonal and zeros elsewhere.",
)
Triangle = Op(
    "Triangle",
    1,
    ("upper", "offset"),
    lambda x, upper, offset: Facts(x.dtype, _matrices(x)),
    lambda x, upper, offset: (np.triu if upper else np.tril)(x, offset),
    Trait.MOVES,
    _with_zeros,
    attributes={"upper": FLAG, "offset": WHOLE_NUMBER},
    draw=_draw_square_matrix,
    doc="x: As `numpy.tril`, or with `upper` as `numpy.triu`: zeros beyond the diagonal at `offset`.",
)
OneHot = Op(
    "OneHot",
    1,
    ("classes",),
    _one_hot_type,
    _one_hot,
    bounds=lambda *_: Bounds(0, 1),
    kinds="i",
    draw=_draw_one_hot,
    formula=_one_hot_formula,
    doc="indices: For each index, `classes` int64 items with a 1 at that place. It must be in range.",
)
ScatterAdd = Op(
    "ScatterAdd",
    3,
    ("axis",),
    _scatter_type,
    _scatter_add,
    flops=lambda x, _, updates, axis: 8 * updates[axis] / max(x[axis], 1),
    draw=_draw_scatter_add,
    formula=_scatter_add_formula,
    doc="x, indices, updates: `x` plus each update at its index along `axis`. A vector indexes whole slices.",
)
Inverse = Op(
    "Inverse",
    1,
    (),
    lambda a: Facts(a.dtype, _squares(a)),
    lambda a: _solve(a, np.eye(a.shape[-1])),
    flops=lambda a: 2 * a[-1] / DENSE,
    folds=_never,
    draw=_draw_square_matrix,
    formula=_inverse_formula,
    doc="a: The inverse of each square matrix.",
)
Solve = Op(
    "Solve",
    2,
    (),
    _solve_type,
    _solve,
    flops=lambda a, b: (a[-1] + a[-1] ** 2 / max(b[-1], 1)) / DENSE,
    folds=_never,
    draw=_draw_square_matrix,
    formula=lambda dtype, a, b: _inverse_formula(dtype, a) @ b,
    float_formula=_solution_in_floats,
    doc="a, b: `Inverse(a) @ b`, of matrices, without the inverse.",
)
