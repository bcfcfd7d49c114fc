"""Operators that combine the elements along some axes. Axes are sorted and never negative."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Constant
from eqsat.graph.dims import Shape
from eqsat.graph.types import BOOL, FLOATS, Array, DType, Mismatch, replaced
from eqsat.ops.attributes import AXIS
from eqsat.ops.axes import Axes, Labels, always, beyond_batch, mixing
from eqsat.ops.bounds import ANYTHING, INF, Bounds, widest
from eqsat.ops.draws import Place, image_shape
from eqsat.ops.elementwise import SLACK, TRANSCENDENTAL
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.formulas import (
    LITERAL,
    ROW,
    Scalar,
    along,
    in_order,
    lifted,
    mapped,
    number_of,
    objects,
    reduce_to,
    scalar,
)
from eqsat.ops.op import Op

FAR = -1e8  # a score this low gets no weight in a softmax, beside one that is not masked

Ints = tuple[int, ...]


def _reduced(x: Facts, axes: Ints, keep: bool) -> Facts:
    if any(axis >= len(x.dims) for axis in axes):
        raise Mismatch(f"{x.type} has no axes {list(axes)}")
    return Facts(x.dtype, tuple(1 if i in axes else dim for i, dim in enumerate(x.dims) if keep or i not in axes))


def _never_empty(x: Facts, axes: Ints, keep: bool) -> bool:
    return dims.all_positive(x.dims[axis] for axis in axes)


def _sum_bounds(x: Facts, axes: Ints, keep: bool) -> Bounds:
    return Bounds(0, INF, True) if x.dtype in FLOATS and x.bounds.low >= 0 else ANYTHING


def _extreme_bounds(x: Facts, axes: Ints, keep: bool) -> Bounds:
    return x.bounds if _never_empty(x, axes, keep) and not x.bounds.nan else ANYTHING


def wide_sum(terms: Array, dtype: DType, axes: Ints, keep: bool) -> Array:
    """In float64, since numpy's long sums in float32 drift. It overflows where a runtime's sum of `dtype` does."""
    total = terms.sum(axes, np.float64, keepdims=keep)
    narrow = total.astype(dtype)
    return np.asarray(np.where(np.isinf(narrow), narrow, total))


def _sum(x: Array, axes: Ints, keep: bool) -> Array:
    total = wide_sum(x, x.dtype, axes, keep) if x.dtype in FLOATS else x.sum(axes, x.dtype, keepdims=keep)
    return np.asarray(total, x.dtype)


def _mean(x: Array, axes: Ints, keep: bool) -> Array:
    if x.dtype.kind != "f" or not all(x.shape[axis] for axis in axes):
        raise ValueError("runtimes disagree on this mean")
    return np.asarray(wide_sum(x, x.dtype, axes, keep) / math.prod(x.shape[axis] for axis in axes), x.dtype)


def _has_no_nan(value: Constant, *attrs: Any) -> bool:
    """Runtimes disagree on a maximum among NaNs."""
    return not value.summary.nan


def _stays_exact(total: Callable[..., Any]) -> Callable[[Constant, Ints, bool], bool]:
    """ONNX Runtime totals integers in float64, and saturates where others wrap. `total` bounds each partial result."""

    def folds(value: Constant, axes: Ints, keep: bool) -> bool:
        if value.dtype in FLOATS:
            return True
        with np.errstate(all="ignore"):
            most = total(np.abs(value.array().astype(np.float64)), axes)
        return bool(np.all(most <= min(2**53 - 1, widest(value.dtype).high)))

    return folds


def pools_agree(value: Constant, *attrs: Any) -> bool:
    """ONNX Runtime's pools also give the lowest finite float for -inf."""
    return _has_no_nan(value) and value.summary.low > -INF


def reducing(x: Shape, axes: Ints, keep: bool) -> Labels:
    return mixing(len(x), axes, keep)


def draw_reduction(p: Place) -> None:
    keep, axes = p.attr("keepdims", p.draw.chance(0.5)), {p.draw.axis(len(p.shape) or 1)}
    shape = p.shape or (2,)
    if not keep:
        shape = (*p.shape[: max(axes)], p.draw.dim(), *p.shape[max(axes) :])
    elif ones := [i for i, dim in enumerate(shape) if dim == 1]:
        shape = replaced(shape, ones[-1], p.draw.dim())
        axes = {ones[-1]}
    rank = p.operand(0, shape).rank
    axes = p.draw.pick((axes, {rank - 1}, axes, {*axes, p.draw.below(rank)}, {rank - 2, rank - 1}))
    if min(p.attr("axes", tuple(sorted(axes)))) < 0:
        raise Mismatch("there is no such axis")


def mean_formula(dtype: DType, x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    return along(lambda row: lifted(sum(row), dtype) / len(row), x, axes, keep)


def _reduction(name: str, kernel: Callable[..., Any], **more: Any) -> Op:
    more.setdefault("axes", Axes(reducing))

    def flops(x: tuple[int, ...], axes: Ints, keep: bool) -> float:
        return math.prod(x[axis] for axis in axes)

    return Op(name, 1, ("axes", "keepdims"), _reduced, kernel, flops=flops, draw=draw_reduction, **more)


def _extreme(name: str, function: Callable[..., Any], end: int, **more: Any) -> Op:
    return _reduction(
        name,
        lambda x, axes, keep: function(x, axes, keepdims=keep, initial=widest(x.dtype)[end]),
        bounds=_extreme_bounds,
        finite=_never_empty,
        axes=Axes(reducing, filled=lambda x, axes, keep: axes if x.dtype == BOOL else (), erratic=always),
        folds=_has_no_nan,
        kinds="fiu",
        **more,
    )


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = x.astype(np.float64) - x.max(axis, keepdims=True, initial=-INF)
    # The largest term is 1, beside which the others could vanish.
    others = np.where(shifted == 0, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return np.asarray(shifted - np.log1p(others + ((shifted == 0).sum(axis, keepdims=True) - 1)))


def _draw_softmax(p: Place) -> None:
    rank = p.operand(0, p.shape or (2,)).rank
    p.attr("axis", p.draw.axis(rank) % (rank or 1) if p.draw.chance(0.4) else max(rank - 1, 0))


def _is_masked(x: Scalar) -> bool:
    """Whether it is a number so low that floats give it no weight in a softmax, or a sum with one."""
    if x.op == "Where" and x.args[0].op == LITERAL:
        return _is_masked(x.args[2 - x.args[0].attrs[0]])
    return any(map(_is_masked, x.args)) if x.op == "Add" else x.op == LITERAL and number_of(x.attrs[0]) <= FAR


def _softmax_formula(dtype: DType, x: Array, axis: int) -> Any:
    """Relative to the first element of each row that counts, so that a shift of the row cancels in the formulas."""

    def powers_of(row: Array) -> Array:
        seen = [score for score in row if not _is_masked(score)] or [*row]
        powers = [(s - seen[0]).apply("Exp") if any(s is own for own in seen) else lifted(0, dtype) for s in row]
        return objects(powers)

    powers = np.apply_along_axis(powers_of, axis, x) if x.size else x
    return powers / along(sum, powers, (axis,), True)


def _row_formula(name: str) -> Callable[..., Array]:
    def formula(dtype: DType, x: Array, axis: int) -> Array:
        rows = along(lambda row: scalar(ROW, dtype, in_order(row), ("",)), x, (axis,), True)
        return mapped(lambda element, row: scalar(ROW, dtype, (element, *row.args), (name,)), x, rows)

    return formula


def _along(name: str, kernel: Callable[..., Any], **more: Any) -> Op:
    def type(x: Facts, axis: int) -> Facts:
        _reduced(x, (axis,), True)
        return Facts(x.dtype, x.shape)

    more["attributes"] = {"axis": AXIS._replace(default=-1)}
    more["axes"] = Axes(lambda x, axis: mixing(len(x), [axis]))
    return Op(
        name,
        1,
        ("axis",),
        type,
        kernel,
        flops=lambda *_: TRANSCENDENTAL,
        traits=Trait.TAKES_SCORES,
        draw=_draw_softmax,
        **more,
    )


ReduceSum = _reduction(
    "ReduceSum",
    _sum,
    bounds=_sum_bounds,
    axes=Axes(reducing, linear=(0,)),
    folds=_stays_exact(np.sum),
    kinds="fiu",
    doc="x: The sum over `axes`, which stay as axes of size 1 with `keepdims`.",
)
ReduceProd = _reduction(
    "ReduceProd",
    lambda x, axes, keep: x.prod(axes, x.dtype, keepdims=keep),
    folds=_stays_exact(np.prod),
    axes=Axes(reducing, erratic=always),
    kinds="fiu",
    doc="x: The product over `axes`.",
)
ReduceMean = _reduction(
    "ReduceMean",
    _mean,
    bounds=_sum_bounds,
    finite=_never_empty,
    axes=Axes(reducing, linear=(0,), averages=always),
    formula=mean_formula,
    doc="x: The mean over `axes`.",
)
ReduceMax = _extreme(
    "ReduceMax",
    np.max,
    0,
    traits=Trait.SKIPS_NANS | Trait.TAKES_SCORES,
    formula=reduce_to("Max"),
    doc="x: The greatest element over `axes`.",
)
ReduceMin = _extreme(
    "ReduceMin", np.min, 1, traits=Trait.SKIPS_NANS, formula=reduce_to("Min"), doc="x: The least element over `axes`."
)
REDUCTIONS = [ReduceSum, ReduceProd, ReduceMean, ReduceMax, ReduceMin]


def spatial_axes(x: Facts) -> Ints:
    if len(x.dims) < 3:
        raise Mismatch(f"{x.type} has no spatial axes")
    return tuple(range(2, len(x.dims)))


def pooling(x: Shape, *attrs: Any) -> Labels:
    return mixing(len(x), range(2, len(x)))


def _draw_global_pool(p: Place) -> None:
    p.operand(0, image_shape(p))


# Not a ReduceMax, since ONNX Runtime's pools pass over NaN and -inf.
GlobalMaxPool = Op(
    "GlobalMaxPool",
    1,
    (),
    lambda x: _reduced(x, spatial_axes(x), True),
    lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    bounds=lambda x: x.bounds if x.bounds.finite else ANYTHING,
    flops=lambda x: math.prod(x[2:]),
    folds=pools_agree,
    axes=Axes(pooling, filled=beyond_batch),
    traits=Trait.SKIPS_NANS,
    draw=_draw_global_pool,
    formula=lambda dtype, x: reduce_to("Max")(dtype, x, tuple(range(2, x.ndim)), True),
    doc="x: The greatest element of each channel. The spatial axes stay, with size 1.",
)
Softmax = _along(
    "Softmax",
    lambda x, axis: np.exp(_log_softmax(x, axis)).astype(x.dtype),
    bounds=lambda x, axis: Bounds(0, SLACK, not x.bounds.finite),
    formula=_softmax_formula,
    float_formula=_row_formula("Softmax"),
    doc="x: `Exp(x)`, divided by its sum along `axis`.",
)
LogSoftmax = _along(
    "LogSoftmax",
    lambda x, axis: _log_softmax(x, axis).astype(x.dtype),
    formula=lambda dtype, x, axis: mapped(lambda element: element.apply("Log"), _softmax_formula(dtype, x, axis)),
    float_formula=_row_formula("LogSoftmax"),
    doc="x: `Log(Softmax(x, axis))`.",
)
