"""Casts. One that loses information is never removed."""

from eqsat.graph import DType
from eqsat.graph.types import FLOATS, finfo
from eqsat.ops import Cast, Equal, Not, Term, Where
from eqsat.ops.bounds import widest
from eqsat.rules import broadcast, ones, widened, zeros

from .common import affine, k, s, t, x
from .families import CASTS
from .logic import is_bool


def is_lossless(x: Term, s: DType) -> bool:
    if x.dtype in FLOATS:
        return s == x.dtype or (s in FLOATS and s.itemsize > x.dtype.itemsize)
    if s in FLOATS:
        return bool(x.bounds.magnitude <= 2 ** (finfo(s).nmant + 1))
    return widest(s).has(x.bounds.low) and widest(s).has(x.bounds.high)


simplify, explore = CASTS.simplify, CASTS.explore

simplify("cast-to-same", Cast(x, t), x, when=lambda x, t: x.dtype == t, any_rank=True)
simplify("merge-casts", Cast(Cast(x, s), t), Cast(x, t), when=is_lossless)
simplify("mask-times-itself", Cast(x, t) * Cast(x, t), Cast(x, t), when=is_bool)
simplify("mask-is-zero", Equal(Cast(x, t), zeros), lambda root, x: widened(Not(x), root.shape), "~x", when=is_bool)
explore(
    "mask-is-where",
    affine(Cast(x, t), k),
    lambda affine, x, k: Where(x, affine(1, k), affine(0, k)),
    "Where(x, affine(1, k), affine(0, k))",
    when=is_bool,
)
simplify("mask-is-one", Equal(Cast(x, t), ones), broadcast(x), when=is_bool)
simplify("mask-is-above", k < Cast(x, t), broadcast(x), when=[is_bool, lambda k: 0 <= k.bounds.low < 1])
