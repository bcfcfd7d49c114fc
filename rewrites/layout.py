"""Transposes and reshapes merge and cancel where they meet. The laws move them there."""

from eqsat.graph.layouts import compose, inverse, moves_only_ones
from eqsat.ops import Expand, Reshape, Transpose
from eqsat.rules import same_type, shaped
from eqsat.rules.moves import reshaped_in_blocks, transposed_in_blocks

from .common import p, q, s, t, x
from .families import LAYOUT

simplify, explore = LAYOUT.simplify, LAYOUT.explore

simplify("reshape-to-same", Reshape(x, s), x, when=same_type(x))
simplify(
    "merge-reshapes",
    Reshape(Reshape(x, s), t),
    lambda x, t: x if x.facts.shape == t else Reshape(x, t),
    "Reshape(x, t)",
    any_rank=True,
)
simplify("transpose-to-same", Transpose(x, p), x, when=lambda p: list(p) == sorted(p), any_rank=True)
simplify(
    "merge-transposes",
    Transpose(Transpose(x, p), q),
    lambda x, p, q: x if q == inverse(p) else Transpose(x, compose(p, q)),
    "Transpose(x, p then q)",
    any_rank=True,
)
simplify("transpose-of-ones", Transpose(x, p), shaped(x), when=lambda x, p: moves_only_ones(x.shape, p))
explore(
    "reshape-before-transpose",
    Reshape(Transpose(x, p), s),
    lambda x, p, s: reshaped_in_blocks(x, p, s),
    "Transpose(Reshape(x))",
)
# A transpose passes a reshape only where it then meets another, or a broadcast that can go on.
explore(
    "transpose-before-reshape",
    Transpose(Reshape(Transpose(x, q), s), p),
    lambda x, q, s, p: transposed_in_blocks(Transpose(x, q), s, p),
    "Reshape(Transpose(Transpose(x, q)))",
)
explore(
    "transpose-before-repeat",
    Transpose(Reshape(Expand(x, t), s), p),
    lambda x, t, s, p: transposed_in_blocks(Expand(x, t), s, p),
    "Reshape(Transpose(Expand(x, t)))",
    on_demand=True,
)
