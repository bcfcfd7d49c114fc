"""Logic, comparisons, selection and clipping."""

import math

from eqsat.ops import Abs, Cast, Clip, Max, Min, Relu, Term, Where, Xor
from eqsat.rules import broadcast, ones, rule, same_type, variables, widened, zeros

from .common import EXPLORE, a, b, k, x, y, z

low, high, floor, ceiling = variables("low high floor ceiling")


def are_ordered(a: Term, b: Term) -> bool:
    return not a.bounds.nan and not b.bounds.nan


def is_at_least(a: Term, b: Term) -> bool:
    return a.bounds.low >= b.bounds.high and not b.bounds.nan


def is_at_most(a: Term, b: Term) -> bool:
    return a.bounds.high <= b.bounds.low and not b.bounds.nan


def is_number(k: Term) -> bool:
    return k.bounds.only is not None


def clipped_twice(x: Term, low: float, high: float, floor: float, ceiling: float) -> Term:
    """The outer Clip acts on the two ends of the inner one's range."""
    return Clip(x, *(min(max(end, floor), ceiling) for end in (min(low, high), high)))


RULES = [
    rule("not-not", ~~x, x),
    rule("and-true", x & ones, broadcast(x)),
    rule("or-false", [x | zeros, Xor(x, zeros)], broadcast(x)),
    rule("idempotent", [x & x, x | x, Min(x, x), Max(x, x)], x),
    rule("absorb", [x & (x | y), x | (x & y)], broadcast(x)),
    rule("not-and-not", ~a & ~b, ~(a | b)),
    rule("not-or-not", ~a | ~b, ~(a & b)),
    rule("not-less", ~(a < b), b <= a, when=are_ordered),
    rule("not-at-most", ~(a <= b), b < a, when=are_ordered),
    rule("where-not", Where(~x, a, b), Where(x, b, a)),
    rule("where-same", Where(x, a, a), broadcast(a)),
    rule(
        "where-where",
        [Where(x, Where(x, a, z), b), Where(x, a, Where(x, z, b))],
        lambda root, x, a, b: widened(Where(x, a, b), root.shape),
        says="Where(x, a, b)",
    ),
    rule("where-or", Where(x, a, Where(y, a, b)), Where(x | y, a, b), stage=EXPLORE),
    rule("where-and", Where(x, Where(y, a, b), b), Where(x & y, a, b), stage=EXPLORE),
    rule(
        "where-is-cast", Where(x, ones, zeros), lambda root, x: widened(Cast(x, root.dtype), root.shape), says="Cast(x)"
    ),
    rule("max-by-range", Max(a, b), broadcast(a), when=is_at_least),
    rule("min-by-range", Min(a, b), broadcast(a), when=is_at_most),
    rule("non-negative", [Relu(x), Abs(x)], x, when=lambda x: x.bounds.low >= 0),
    rule(
        "clip-by-range",
        Clip(x, low, high),
        x,
        when=lambda x, low, high: low <= x.bounds.low and x.bounds.high <= high,
    ),
    rule("merge-clips", Clip(Clip(x, low, high), floor, ceiling), clipped_twice, says="one Clip"),
    rule("relu-is-clip", Relu(x), Clip(x, 0, math.inf), stage=EXPLORE),
    rule("clip-is-relu", Clip(x, 0, math.inf), Relu(x)),
    rule(
        "max-is-clip",
        Max(x, k),
        lambda x, k: Clip(x, k.bounds.low, math.inf),
        when=[same_type(x), is_number],
        stage=EXPLORE,
        says="Clip(x, k, inf)",
    ),
    rule(
        "min-is-clip",
        Min(x, k),
        lambda x, k: Clip(x, -math.inf, k.bounds.low),
        when=[same_type(x), is_number],
        stage=EXPLORE,
        says="Clip(x, -inf, k)",
    ),
]
