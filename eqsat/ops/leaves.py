"""Values that read no tensor, and the operators that stand for what we do not model."""

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Literal, literal
from eqsat.graph.dims import Dim, Shape
from eqsat.graph.types import INT32, INT64, DType, Mismatch
from eqsat.ops import bounds
from eqsat.ops.attributes import ANYTHING, ELEMENT
from eqsat.ops.draws import SIZES, Place
from eqsat.ops.facts import Facts, Trait, of_constant
from eqsat.ops.op import Op, leaf


def _fill_type(value: Literal, shape: Shape) -> Facts:
    if any(dims.span(dim)[1] < 0 for dim in shape):
        raise Mismatch(f"the shape {list(shape)} has a negative size")
    return Facts(value.dtype, shape, of_constant(value).bounds)


def _range_type(start: Dim, stop: Dim, step: int, dtype: DType) -> Facts:
    distance = stop - start if step > 0 else start - stop
    length = dims.maximum(dims.floordiv(distance + abs(step) - 1, abs(step)), 0)
    first, last = (start, stop - 1) if step > 0 else (stop + 1, start)
    limits = bounds.widest(dtype)
    low, high = max(dims.span(first)[0], limits.low), min(dims.span(last)[1], limits.high)
    return Facts(dtype, (length,), bounds.Bounds(low, max(low, high)))


def _pick_type(whole: Facts, index: int) -> Facts:
    if index >= len(whole.parts):
        raise Mismatch(f"there is no result number {index}")
    return whole.parts[index]


def _draw_pick(p: Place) -> None:
    p.attr("index", p.draw.below(len(p.operand(0, p.shape).facts.parts)))


def _draw_fill(p: Place) -> None:
    p.attr("value", literal(p.draw.pick((0, 1, 2)), p.want.dtype))
    p.attr("shape", p.shape)


def _draw_range(p: Place) -> None:
    start, step = p.attr("start", p.draw.among(0, 0, 1, SIZES["n"])), p.attr("step", p.draw.pick((1, 1, 2, -1)))
    p.attr("stop", start + (p.shape[-1] if p.shape else p.draw.dim()) * step)
    p.attr("dtype", INT32 if p.want.dtype == INT32 else INT64)


def _draw_dims(p: Place) -> None:
    m, n = SIZES.values()
    formulas = (m, n, 2, m + 1, m - 2, 3 * n, m * n, dims.floordiv(m + 1, 2), dims.minimum(m, n), dims.maximum(n, 2))
    shape = p.attr("shape", p.draw.pick(((), (1,), (2,), (3,), (1, 2))))
    p.attr("contents", tuple(p.draw.pick(formulas) for _ in range(int(np.prod(shape)))))


Input = leaf("Input", ("name", "facts"), lambda name, facts: facts)
Fill = Op(
    "Fill",
    0,
    ("value", "shape"),
    _fill_type,
    lambda value, shape: np.broadcast_to(value.array(), shape),
    flops=lambda *_: 0,
    attributes={"value": ELEMENT},
    kinds="fiub",
    draw=_draw_fill,
    doc=": A tensor that holds one value throughout.",
)
Range = leaf(
    "Range",
    ("start", "stop", "step", "dtype"),
    _range_type,
    np.arange,
    attributes={"step": ANYTHING._replace(takes="a whole number", default=1)},
    draw=_draw_range,
    doc=": The integers from `start` up to `stop`, which may be dynamic sizes.",
)
# An int64 tensor that holds dimensions. Nothing writes it as it is: rules say how to compute it.
Dims = leaf(
    "Dims",
    ("contents", "shape"),
    lambda contents, shape: Facts(INT64, shape, contents=contents),
    lambda contents, shape: np.array(contents, np.int64).reshape(shape),
    draw=_draw_dims,
    doc=": An int64 tensor whose flattened `contents` are sizes, dynamic ones among them.",
)
# A node that passes through. Two with equal signatures and operands are one value.
Opaque = Op("Opaque", None, ("signature", "facts"), lambda operands, signature, facts: facts, None)
Pick = Op(
    "Pick",
    1,
    ("index",),
    _pick_type,
    lambda whole, index: whole[index],
    Trait.VIEW,
    kinds="fiub",
    draw=_draw_pick,
    doc="parts: One result of an operator that has several.",
)
