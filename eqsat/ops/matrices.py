"""Matrices that are mostly zeros, and inverses. Each works on the last axes, and the axes before them are a batch."""

from typing import Any

import numpy as np

from eqsat.graph import Array, Dim, Mismatch, Shape
from eqsat.graph.types import FLOAT64, INT64, broadcast_shapes, replaced, same_size
from eqsat.ops.bounds import Bounds, hull
from eqsat.ops.elementwise import common_dtype
from eqsat.ops.facts import Facts, Trait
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


Diagonal = Op(
    "Diagonal",
    1,
    (),
    lambda x: Facts(x.dtype, _squares(x)[:-1]),
    lambda x: np.diagonal(x, 0, -2, -1),
    Trait.MOVES | Trait.PARTIAL,
    lambda x: x.bounds,
)
DiagonalMatrix = Op(
    "DiagonalMatrix",
    1,
    (),
    _diagonal_matrix_type,
    lambda x: np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], np.zeros((), x.dtype)),
    Trait.MOVES,
    _with_zeros,
)
Triangle = Op(
    "Triangle",
    1,
    ("upper", "offset"),
    lambda x, upper, offset: Facts(x.dtype, _matrices(x)),
    lambda x, upper, offset: (np.triu if upper else np.tril)(x, offset),
    Trait.MOVES,
    _with_zeros,
)
OneHot = Op("OneHot", 1, ("classes",), _one_hot_type, _one_hot, bounds=lambda *_: Bounds(0, 1))
ScatterAdd = Op(
    "ScatterAdd",
    3,
    ("axis",),
    _scatter_type,
    _scatter_add,
    flops=lambda x, _, updates, axis: 8 * updates[axis] / max(x[axis], 1),
)
Inverse = Op(
    "Inverse",
    1,
    (),
    lambda a: Facts(a.dtype, _squares(a)),
    lambda a: _solve(a, np.eye(a.shape[-1])),
    flops=lambda a: 2 * a[-1] / DENSE,
    folds=_never,
)
Solve = Op(
    "Solve",
    2,
    (),
    _solve_type,
    _solve,
    flops=lambda a, b: (a[-1] + a[-1] ** 2 / max(b[-1], 1)) / DENSE,
    folds=_never,
)
