"""Logic, comparisons, selection and clipping."""

import math

from eqsat.graph.types import BOOL, FLOAT32, FLOATS, INTEGERS
from eqsat.ops import Abs, And, Cast, Clip, Equal, LeakyRelu, Max, Min, Or, Relu, Term, Where, Xor
from eqsat.rules import any_of, broadcast, filled, ones, rule, same_type, variables, widened, zeros

from .common import EXPLORE, a, affine, b, c, d, f, k, x, y, z

low, high, floor, ceiling = variables("low high floor ceiling")
lattice, extreme = any_of("lattice", (And, Or, Min, Max)), any_of("extreme", (Min, Max))


def is_bool(x: Term) -> bool:
    return x.dtype == BOOL


def is_integer(x: Term) -> bool:
    return x.dtype in INTEGERS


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
    rule("absorb-extreme", [Min(x, Max(x, y)), Max(x, Min(x, y))], broadcast(x), dtypes=INTEGERS),
    rule("repeated-operand", lattice(lattice(x, y), x), lattice(x, y)),
    rule("regroup-limits", extreme(extreme(x, c), d), extreme(x, extreme(c, d)), stage=EXPLORE),
    rule("never", [x & ~x, Xor(x, x), x < x], lambda root: filled(root, False), says="false"),
    rule("always", [x | ~x, Xor(x, ~x)], lambda root: filled(root, True), says="true"),
    rule(
        "equal-to-itself",
        [Equal(x, x), x <= x],
        lambda root: filled(root, True),
        when=lambda x: not x.bounds.nan,
        says="true",
    ),
    rule("is-true", Equal(x, ones), broadcast(x), when=is_bool),
    rule("is-false", [Equal(x, zeros), Xor(x, ones)], lambda root, x: widened(~x, root.shape), when=is_bool, says="~x"),
    rule("less-or-equal", (a < b) | Equal(a, b), a <= b),
    rule("factor-and", (x & a) | (x & b), x & (a | b), stage=EXPLORE),
    rule("factor-or", (x | a) & (x | b), x | (a & b), stage=EXPLORE),
    rule("not-through-and", ~(~a & b), a | ~b, stage=EXPLORE),
    rule("not-through-or", ~(~a | b), a & ~b, stage=EXPLORE),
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
    rule("unary-after-where", Where(x, f(a), f(b)), f(Where(x, a, b)), stage=EXPLORE),
    rule("constant-into-where", affine(Where(x, c, d), k), Where(x, affine(c, k), affine(d, k)), stage=EXPLORE),
    rule("where-is-max", [Where(x < y, y, x), Where(x <= y, y, x)], Max(x, y), when=is_integer),
    rule("where-is-min", [Where(x < y, x, y), Where(x <= y, x, y)], Min(x, y), when=is_integer),
    rule("where-is-relu", [Where(x < 0, 0, x), Where(x <= 0, 0, x)], Relu(x), when=same_type(x), dtypes=FLOATS),
    rule(
        "where-is-abs",
        [Where(x < 0, -x, x), Where(x > 0, x, -x), Where(x >= 0, x, -x)],
        Abs(x),
        when=same_type(x),
        dtypes=FLOATS,
    ),
    rule(
        "leaky-relu",
        [Where(x < 0, x * k, x), Where(x > 0, x, x * k), Where(x >= 0, x, x * k), Max(x, x * k)],
        lambda x, k: LeakyRelu(x, k.bounds.low),
        when=[same_type(x), is_number, lambda k: 0 < k.bounds.low <= 1],
        dtypes=[FLOAT32],
        says="LeakyRelu(x, k)",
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
