"""Casts. One that loses information is never removed."""

from eqsat.graph import DType
from eqsat.graph.types import FLOAT32, FLOATS, finfo
from eqsat.ops import Cast, Equal, Term, Where
from eqsat.ops.bounds import widest
from eqsat.ops.quantization import Dequantize, Quantize
from eqsat.rules import CONSTANT, broadcast, ones, variables, zeros

from .common import affine, k, s, t, x
from .families import CASTS, QUANTIZED
from .logic import is_bool


def is_lossless(x: Term, s: DType) -> bool:
    if x.dtype in FLOATS:
        return s == x.dtype or (s in FLOATS and s.itemsize > x.dtype.itemsize)
    if s in FLOATS:
        return bool(x.bounds.magnitude <= 2 ** (finfo(s).nmant + 1))
    return widest(s).has(x.bounds.low) and widest(s).has(x.bounds.high)


def is_invertible(x: Term, scale: Term) -> bool:
    """Multiplying an integer of up to 16 bits by the scale, and dividing again, misses it by less than a half."""
    return x.dtype.itemsize <= 2 and scale.dtype == FLOAT32 and 1e-30 < scale.bounds.low <= scale.bounds.high < 1e30


scale, zero = variables("scale zero", CONSTANT)
simplify, explore = CASTS.simplify, CASTS.explore

simplify("cast-to-same", Cast(x, t), x, when=lambda x, t: x.dtype == t, any_rank=True)
simplify("merge-casts", Cast(Cast(x, s), t), Cast(x, t), when=is_lossless)
simplify("mask-times-itself", Cast(x, t) * Cast(x, t), Cast(x, t), when=is_bool)
simplify("mask-is-zero", Equal(Cast(x, t), zeros), broadcast(~x), when=is_bool)
explore("mask-is-where", affine(Cast(x, t), k), Where(x, affine(1, k), affine(0, k)), when=is_bool)
simplify("mask-is-one", Equal(Cast(x, t), ones), broadcast(x), when=is_bool)
simplify("mask-is-above", k < Cast(x, t), broadcast(x), when=[is_bool, lambda k: 0 <= k.bounds.low < 1])
QUANTIZED.simplify("requantize", Quantize(Dequantize(x, scale, zero), scale, zero), broadcast(x), when=is_invertible)
