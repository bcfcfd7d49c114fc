"""Norms, positions of extremes, running sums, and normalization by an image's own statistics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph import Array, Constant, DType, Mismatch, dims
from eqsat.graph.types import FLOAT32, FLOAT64, HALVES, INT64, same_size
from eqsat.ops.axes import Axes, always, beyond_batch, capitals, mixing
from eqsat.ops.bounds import INF, Bounds
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.draws import EPSILONS, Place
from eqsat.ops.elementwise import TRANSCENDENTAL
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.formulas import ROW, Scalar, all_lifted, along, compared, in_order, lifted, mapped, scalar, where
from eqsat.ops.op import Op
from eqsat.ops.reductions import ReduceSum, draw_reduction, mean_formula, reducing, spatial_axes, wide_sum


def _is_finite(value: Constant, *attrs: Any) -> bool:
    """Runtimes disagree on these operators among infinities and NaNs, and on no elements."""
    return Bounds(*value.summary).finite and value.size > 0


def _log_sum_exp_formula(dtype: DType, x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    def of_row(row: list[Scalar]) -> Any:
        return scalar(ROW, dtype, (lifted(0, dtype), *in_order(row)), ("LogSumExp",)) if row else -math.inf

    return along(of_row, x, axes, keep)


def _norm_formula(before: Callable[[Scalar], Scalar], after: str | None = None) -> Callable[..., Array]:
    def formula(dtype: DType, x: Array, axes: tuple[int, ...], keep: bool) -> Array:
        sums = all_lifted(along(lambda row: sum(map(before, row)), x, axes, keep), dtype)
        return mapped(lambda total: total.apply(after), sums) if after else sums

    return formula


def _norm(name: str, before: Callable[[Array], Any], after: Callable[[Array], Any], each: float, **more: Any) -> Op:
    """A sum, with one function applied to its terms and another to the result."""

    def kernel(x: Array, axes: tuple[int, ...], keep: bool) -> Array:
        return np.asarray(after(wide_sum(before(x.astype(np.float64)), x.dtype, axes, keep)), x.dtype)

    def flops(x: tuple[int, ...], axes: tuple[int, ...], keep: bool) -> float:
        return each * math.prod(x[axis] for axis in axes)

    return Op(
        name,
        1,
        ReduceSum.attrs,
        ReduceSum.type,
        kernel,
        flops=flops,
        axes=Axes(reducing),
        folds=_is_finite,
        draw=draw_reduction,
        **more,
    )


def _never_negative(x: Facts, *attrs: Any) -> Bounds:
    return Bounds(0, INF, x.bounds.nan)


def _log_sum_exp(x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    total = np.logaddexp.reduce(x.astype(np.float64), axes, keepdims=True)
    return np.asarray(total if keep else total.squeeze(axes), x.dtype)


ReduceL1 = _norm(
    "ReduceL1", np.abs, np.asarray, 2, bounds=_never_negative, formula=_norm_formula(lambda x: x.apply("Abs"))
)
ReduceL2 = _norm(
    "ReduceL2", np.square, np.sqrt, 2, bounds=_never_negative, formula=_norm_formula(lambda x: x * x, "Sqrt")
)
ReduceSumSquare = _norm(
    "ReduceSumSquare", np.square, np.asarray, 2, bounds=_never_negative, formula=_norm_formula(lambda x: x * x)
)
ReduceLogSum = _norm(
    "ReduceLogSum", np.asarray, np.log, 1, finite=lambda *_: False, formula=_norm_formula(lambda x: x, "Log")
)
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
    traits=Trait.TAKES_SCORES,
    draw=draw_reduction,
    formula=_norm_formula(lambda x: x.apply("Exp"), "Log"),
    float_formula=_log_sum_exp_formula,
)
NORMS = [ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp]


def _draw_along_axis(p: Place) -> None:
    rank = p.operand(0, p.shape or (2,)).rank
    p.attr("axis", p.draw.below(rank))
    for name in p.op.attrs[1:]:
        p.attr(name, p.draw.chance(0.5))


def _position_formula(of_greatest: bool) -> Callable[..., Array]:
    def formula(dtype: DType, x: Array, axis: int, keep: bool, last: bool) -> Array:
        def position(row: list[Scalar]) -> Scalar:
            best, found = row[0], lifted(0, dtype)
            for i, element in enumerate(row[1:], 1):
                wins = compared(
                    "LessOrEqual" if last else "Less", *((best, element) if of_greatest else (element, best))
                )
                best, found = where(wins, element, best), where(wins, lifted(i, dtype), found)
            return found

        return along(position, x, (axis,), keep)

    return formula


def _position(name: str, function: Callable[..., Any], **more: Any) -> Op:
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
        draw=_draw_along_axis,
        **more,
    )


# Among equal elements they give the first, or the `last`.
ArgMax = _position("ArgMax", np.argmax, formula=_position_formula(of_greatest=True))
ArgMin = _position("ArgMin", np.argmin, formula=_position_formula(of_greatest=False))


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
    draw=_draw_along_axis,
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


def _draw_instance_norm(p: Place) -> None:
    channels = p.operand(0, p.shape if len(p.shape) > 2 else p.draw.shape(3)).shape[1:2]
    for i in (1, 2):
        p.operand(i, channels)
    p.attr("epsilon", p.draw.pick(EPSILONS))


def _instance_norm_formula(dtype: DType, x: Array, scale: Array, shift: Array, epsilon: float) -> Any:
    axes, by_channel = tuple(range(2, x.ndim)), (-1, *(1,) * (x.ndim - 2))
    centred = x - mean_formula(dtype, x, axes, True)
    deviation = mapped(
        lambda variance: (variance + epsilon).apply("Sqrt"), mean_formula(dtype, centred * centred, axes, True)
    )
    return centred / deviation * scale.reshape(by_channel) + shift.reshape(by_channel)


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
    draw=_draw_instance_norm,
    formula=_instance_norm_formula,
)
