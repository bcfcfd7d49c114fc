"""Norms, positions of extremes, running sums, and normalization by an image's own statistics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph import Array, Constant, Mismatch, dims
from eqsat.graph.types import FLOAT32, FLOAT64, HALVES, INT64, same_size
from eqsat.ops.axes import Axes, always, beyond_batch, capitals, mixing
from eqsat.ops.bounds import INF, Bounds
from eqsat.ops.elementwise import TRANSCENDENTAL, common_dtype
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.op import Op
from eqsat.ops.reductions import ReduceSum, reducing, spatial_axes


def _is_finite(value: Constant, *attrs: Any) -> bool:
    """Runtimes disagree on these operators among infinities and NaNs, and on no elements."""
    return Bounds(*value.summary).finite and value.size > 0


def _norm(name: str, before: Callable[[Array], Any], after: Callable[[Array], Any], each: float, **more: Any) -> Op:
    """A sum, with one function applied to its terms and another to the result."""

    def kernel(x: Array, axes: tuple[int, ...], keep: bool) -> Array:
        return np.asarray(after(before(x.astype(np.float64)).sum(axes, keepdims=keep)), x.dtype)

    def flops(x: tuple[int, ...], axes: tuple[int, ...], keep: bool) -> float:
        return each * math.prod(x[axis] for axis in axes)

    return Op(
        name, 1, ReduceSum.attrs, ReduceSum.type, kernel, flops=flops, axes=Axes(reducing), folds=_is_finite, **more
    )


def _never_negative(x: Facts, *attrs: Any) -> Bounds:
    return Bounds(0, INF, x.bounds.nan)


def _log_sum_exp(x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    total = np.logaddexp.reduce(x.astype(np.float64), axes, keepdims=True)
    return np.asarray(total if keep else total.squeeze(axes), x.dtype)


ReduceL1 = _norm("ReduceL1", np.abs, np.asarray, 2, bounds=_never_negative)
ReduceL2 = _norm("ReduceL2", np.square, np.sqrt, 2, bounds=_never_negative)
ReduceSumSquare = _norm("ReduceSumSquare", np.square, np.asarray, 2, bounds=_never_negative)
ReduceLogSum = _norm("ReduceLogSum", np.asarray, np.log, 1, finite=lambda *_: False)
ReduceLogSumExp = Op(
    "ReduceLogSumExp",
    1,
    ReduceSum.attrs,
    ReduceSum.type,
    _log_sum_exp,
    finite=lambda x, axes, keep: dims.all_positive(x.dims[axis] for axis in axes),
    flops=lambda x, axes, keep: TRANSCENDENTAL * math.prod(x[axis] for axis in axes),
    axes=Axes(reducing, erratic=always),
    folds=_is_finite,
)
NORMS = [ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp]


def _position(name: str, function: Callable[..., Any]) -> Op:
    def kernel(x: Array, axis: int, keep: bool, last: bool) -> Array:
        found = function(np.flip(x, axis) if last else x, axis, keepdims=keep)
        return np.asarray(x.shape[axis] - 1 - found if last else found, INT64)

    return Op(
        name,
        1,
        ("axis", "keepdims", "last"),
        lambda x, axis, keep, last: Facts(INT64, ReduceSum.type(x, (axis,), keep).shape),
        kernel,
        bounds=lambda x, axis, *_: Bounds(0, max(min(dims.span(x.dims[axis])[1] - 1, 2**63 - 1), 1)),
        flops=lambda x, axis, *_: x[axis],
        axes=Axes(lambda x, axis, keep, last: mixing(len(x), [axis], keep), filled=lambda x, axis, *_: [axis]),
        folds=lambda value, *_: value.size > 0 and not value.summary.nan,
    )


# Among equal elements they give the first, or the `last`.
ArgMax, ArgMin = _position("ArgMax", np.argmax), _position("ArgMin", np.argmin)


def _running_sum_type(x: Facts, axis: int, exclusive: bool, reverse: bool) -> Facts:
    ReduceSum.type(x, (axis,), True)
    return Facts(x.dtype, x.shape)


def _running_sum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    terms = np.flip(x, axis) if reverse else x
    if exclusive and x.shape[axis]:
        terms = np.insert(np.delete(terms, -1, axis), 0, 0, axis)
    sums = np.cumsum(terms, axis, x.dtype)
    return np.flip(sums, axis) if reverse else sums


def _does_not_drift(value: Constant, *attrs: Any) -> bool:
    """PyTorch keeps a running sum in a wider type, and ONNX Runtime does not. The two must agree."""
    if value.dtype != FLOAT32:
        return value.dtype not in HALVES
    with np.errstate(all="ignore"):
        narrow, wide = (_running_sum(value.array().astype(dtype), *attrs) for dtype in (FLOAT32, FLOAT64))
        return bool((np.abs(narrow - wide) <= 2**-22 * np.abs(wide).max(attrs[0], keepdims=True, initial=0)).all())


CumSum = Op(
    "CumSum",
    1,
    ("axis", "exclusive", "reverse"),
    _running_sum_type,
    _running_sum,
    axes=Axes(lambda x, axis, *_: mixing(len(x), [axis])),
    folds=_does_not_drift,
)


def _instance_norm_type(x: Facts, scale: Facts, shift: Facts, epsilon: float) -> Facts:
    spatial_axes(x)
    for parameter in (scale, shift):
        if len(parameter.dims) != 1:
            raise Mismatch(f"instance normalization of {x.type} with {parameter.type}")
        same_size(x.dims[1], parameter.dims[0])
    return Facts(common_dtype(x, scale, shift), x.shape)


def _instance_norm(x: Array, scale: Array, shift: Array, epsilon: float) -> Array:
    rows = x.astype(np.float64).reshape(*x.shape[:2], math.prod(x.shape[2:]))
    centred = rows - rows.sum(2, keepdims=True) / rows.shape[2]
    deviation = np.sqrt(np.square(centred).sum(2, keepdims=True) / rows.shape[2] + epsilon)
    return np.asarray(centred / deviation * scale[:, None] + shift[:, None], x.dtype).reshape(x.shape)


# Normalizes each channel of each image over the spatial axes.
InstanceNorm = Op(
    "InstanceNorm",
    3,
    ("epsilon",),
    _instance_norm_type,
    _instance_norm,
    Trait.NORMALIZES,
    finite=lambda x, scale, shift, epsilon: epsilon > 0,
    axes=Axes(lambda x, *_: "nc{0},c,c->nc{0}".format(capitals(len(x) - 2)), filled=beyond_batch),
    flops=lambda *_: 6,
)
