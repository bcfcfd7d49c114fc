"""Resize: interpolation along some axes, to given lengths."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eqsat.graph.constants import Constant
from eqsat.graph.dims import Dim
from eqsat.graph.types import Array, DType, Mismatch
from eqsat.ops.axes import always, per_axis
from eqsat.ops.bounds import ANYTHING
from eqsat.ops.draws import Place
from eqsat.ops.facts import Facts
from eqsat.ops.op import Op

Lengths = tuple[Dim | None, ...]  # None for an axis that stays as it is

# Where item `i` of `new` lies among `old` items.
SPACINGS: dict[str, Callable[[Array, int, int], Array]] = {
    "half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5,
    "pytorch_half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5 if new > 1 else 0.0 * i,
    "align_corners": lambda i, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, old, new: i * old / new,
}
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class Interpolation(NamedTuple):
    """In ONNX's words. Places beyond the edge take the edge's value."""

    mode: str = "nearest"
    spacing: str = "half_pixel"
    rounding: str = "round_prefer_floor"  # for "nearest"
    cubic: float = -0.75  # the kernel's slope at 1

    def taps(self, old: int, new: int) -> tuple[Array, Array]:
        """For each new item, the old ones that it is made of and their weights."""
        places = SPACINGS[self.spacing](np.arange(new), old, max(new, 1))[:, None]
        if self.mode == "nearest":
            return ROUNDINGS[self.rounding](places).astype(int).clip(0, old - 1), np.ones((new, 1))
        reach = TAPS[self.mode] // 2
        taps = np.floor(places).astype(int) + np.arange(1 - reach, 1 + reach)
        distance, a = np.abs(taps - places), self.cubic
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        cubic = np.where(distance <= 1, near, ((distance - 5) * distance + 8) * distance * a - 4 * a)
        return taps.clip(0, old - 1), cubic if self.mode == "cubic" else 1 - distance


def _resize_type(x: Facts, lengths: Lengths, method: Interpolation) -> Facts:
    if len(lengths) != len(x.dims) or not isinstance(method, Interpolation):
        raise Mismatch(f"Resize takes a length or None for each axis of {x.type}, and an Interpolation")
    if method.mode not in TAPS or method.spacing not in SPACINGS or method.rounding not in ROUNDINGS:
        raise Mismatch(f"{method} is not modelled")
    return Facts(x.dtype, tuple(old if new is None else new for old, new in zip(x.dims, lengths)))


def _resize(x: Array, lengths: tuple[int | None, ...], method: Interpolation) -> Array:
    result = x
    for axis, new in enumerate(lengths):
        if new is not None and new != x.shape[axis]:
            taps, weights = method.taps(x.shape[axis], new)
            items = np.moveaxis(result, axis, -1)[..., taps]
            result = np.moveaxis(items[..., 0] if method.mode == "nearest" else (items * weights).sum(-1), -1, axis)
    return result.astype(x.dtype)


def _runtimes_agree(x: Constant, lengths: Lengths, method: Interpolation) -> bool:
    """They round a place that lies between two items in float32, and may skip a weight of zero."""
    is_finite = not x.summary.nan and max(-x.summary.low, x.summary.high) < np.inf
    return method.mode != "nearest" and x.size > 0 and is_finite


def _reads_other_rows(x: Facts, lengths: Lengths, method: Interpolation) -> bool:
    """ONNX Runtime interpolates along two axes or three. Along one that stays, it multiplies a neighbour by zero."""
    return method.mode != "nearest" and sum(length is not None for length in lengths) != 2 + len(lengths) % 2


def _resize_flops(x: tuple[int, ...], lengths: Lengths, method: Interpolation) -> float:
    count = sum(length is not None for length in lengths)
    return 2 * math.pow(TAPS[method.mode], count)


def _draw_resize(p: Place) -> None:
    rank = len(shape := p.shape or (2,))
    axes = p.draw.pick(({rank - 1}, {rank - 1, rank - 2}, {p.draw.axis(rank)}))
    x = p.operand(0, tuple(p.draw.size() if axis in axes else dim for axis, dim in enumerate(shape)))
    lengths = (p.draw.among(2 * dim, wanted) for dim, wanted in zip(x.shape, (*shape, *x.shape)))
    p.attr("lengths", tuple(length if axis in axes else None for axis, length in enumerate(lengths)))
    mode = p.draw.pick(("nearest", "linear", "nearest", "cubic")) if x.dtype.kind == "f" else "nearest"
    p.attr("method", Interpolation(mode, p.draw.pick([*SPACINGS]), p.draw.pick([*ROUNDINGS])))


def _resize_formula(dtype: DType, x: Array, lengths: tuple[int | None, ...], method: Interpolation) -> Array:
    """As the first tap plus weighted differences, so that the rounded weights still sum to one."""
    for axis, new in enumerate(lengths):
        if new is not None and new != x.shape[axis]:
            taps, weights = method.taps(x.shape[axis], new)
            items = np.moveaxis(x, axis, -1)[..., taps]
            x = np.moveaxis(items[..., 0] + ((items[..., 1:] - items[..., :1]) * weights[:, 1:]).sum(-1), -1, axis)
    return x


Resize: Op = Op(
    "Resize",
    1,
    ("lengths", "method"),
    _resize_type,
    _resize,
    bounds=lambda x, lengths, method: x.bounds if method.mode == "nearest" else ANYTHING,
    flops=_resize_flops,
    axes=per_axis("lengths", None, linear=(0,), averages=always, erratic=_reads_other_rows),
    folds=_runtimes_agree,
    doc="x: Each axis brought to its item of `lengths`, unless that is None, by an `Interpolation`.",
    kinds="fiub",
    draw=_draw_resize,
    formula=_resize_formula,
    float_formula=lambda dtype, x, *attrs: Resize.run([x], attrs),
)
