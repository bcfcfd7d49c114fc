"""From floats to integers and back. The scale and the zero point broadcast, like any elementwise operand.

Neither is ever folded: a weight stays as its author has stored it, for the runtime's integer kernels.
"""

import numpy as np

from eqsat.graph import Array, DType, Mismatch
from eqsat.graph.types import BOOL, FLOAT32, FLOATS, INTEGERS, broadcast_shapes
from eqsat.ops.axes import broadcasting
from eqsat.ops.bounds import Bounds
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.draws import Place
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.op import Op


def _type(dtype: DType, x: Facts, scale: Facts, zero: Facts) -> Facts:
    if scale.dtype not in FLOATS or zero.dtype not in INTEGERS:
        raise Mismatch(f"a scale of {scale.type} with a zero point of {zero.type}")
    common_dtype(x, zero if dtype in FLOATS else scale)
    return Facts(dtype, broadcast_shapes(x.dims, scale.dims, zero.dims))


def _quantize(x: Array, scale: Array, zero: Array) -> Array:
    limits, steps = np.iinfo(zero.dtype), np.rint(x / scale).astype(np.float64)
    if np.isnan(steps).any():
        raise ValueError("runtimes disagree on quantizing a NaN")
    return np.asarray(np.clip(steps + zero, limits.min, limits.max), zero.dtype)


def _draw_quantization(p: Place) -> None:
    integer = p.want.dtype if p.want.dtype.itemsize == 1 and p.want.dtype != BOOL else np.dtype(np.uint8)
    x = p.operand(0, p.shape, FLOAT32 if p.op is Quantize else integer)
    shape = p.draw.pick(((), tuple(dim if isinstance(dim, int) else 1 for dim in x.shape[-1:])))
    p.operand(1, shape, FLOAT32, Bounds(0.25, 4))
    p.operand(2, shape, integer if p.op is Quantize else x.dtype)


Quantize = Op(
    "Quantize",
    3,
    (),
    lambda x, scale, zero: _type(zero.dtype, x, scale, zero),
    _quantize,
    Trait.ELEMENTWISE,
    flops=lambda *_: 3,
    axes=broadcasting(3),
    folds=lambda *_: False,
    draw=_draw_quantization,
)
Dequantize = Op(
    "Dequantize",
    3,
    (),
    lambda x, scale, zero: _type(scale.dtype, x, scale, zero),
    lambda x, scale, zero: (x.astype(np.int64) - zero.astype(np.int64)).astype(scale.dtype) * scale,
    Trait.ELEMENTWISE,
    flops=lambda *_: 2,
    axes=broadcasting(3),
    folds=lambda *_: False,
    draw=_draw_quantization,
)
