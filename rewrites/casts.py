"""Casts. One that loses information is never removed."""

import numpy as np

from eqsat.graph import DType
from eqsat.graph.types import BOOL, FLOATS
from eqsat.ops import Cast, Equal, Not, Term
from eqsat.ops.bounds import widest
from eqsat.rules import rule, widened, zeros

from .common import s, t, x


def is_lossless(x: Term, s: DType) -> bool:
    if x.dtype in FLOATS:
        return s in FLOATS and s.itemsize >= x.dtype.itemsize
    if s in FLOATS:
        return bool(x.bounds.magnitude <= 2 ** (np.finfo(s).nmant + 1))
    return widest(s).has(x.bounds.low) and widest(s).has(x.bounds.high)


def is_bool(x: Term) -> bool:
    return x.dtype == BOOL


RULES = [
    rule("cast-to-same", Cast(x, t), x, when=lambda x, t: x.dtype == t, any_rank=True),
    rule("merge-casts", Cast(Cast(x, s), t), Cast(x, t), when=is_lossless),
    rule("mask-times-itself", Cast(x, t) * Cast(x, t), Cast(x, t), when=is_bool),
    rule(
        "mask-is-zero", Equal(Cast(x, t), zeros), lambda root, x: widened(Not(x), root.shape), when=is_bool, says="~x"
    ),
]
