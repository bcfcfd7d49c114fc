"""Logic, comparisons, selection and clipping."""

import math
from functools import partial

from eqsat.graph.types import BOOL, FLOAT32, FLOATS, INTEGERS
from eqsat.ops import Abs, And, Cast, Clip, Equal, LeakyRelu, Max, Min, Or, Relu, Term, Where, Xor
from eqsat.rules import Head, any_of, broadcast, full, ones, same_type, variables, widened, zeros
from eqsat.rules.ranges import is_discrete

from .common import a, affine, b, c, d, f, k, x, y, z
from .families import LOGIC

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


def never_tie(a: Term, b: Term) -> bool:
    """Operands that tie share the gradient."""
    return is_discrete(a) or a.bounds.low > b.bounds.high or a.bounds.high < b.bounds.low


def is_number(k: Term) -> bool:
    return k.bounds.only is not None


def clipped_twice(x: Term, low: float, high: float, floor: float, ceiling: float) -> Term:
    """The outer Clip acts on the two ends of the inner one's range."""
    return Clip(x, *(min(max(end, floor), ceiling) for end in (min(low, high), high)))


def as_clip(extreme: Head, x: Term, k: Term) -> Term:
    return Clip(x, k.bounds.low, math.inf) if extreme.op is Max else Clip(x, -math.inf, k.bounds.low)


simplify, explore = LOGIC.simplify, LOGIC.explore

simplify("not-not", ~~x, x)
simplify("and-true", x & ones, broadcast(x))
simplify("or-false", [x | zeros, Xor(x, zeros)], broadcast(x))
simplify("idempotent", [x & x, x | x, Min(x, x), Max(x, x)], x)
simplify("absorb", [x & (x | y), x | (x & y)], broadcast(x))
simplify("absorb-extreme", [Min(x, Max(x, y)), Max(x, Min(x, y))], broadcast(x), dtypes=INTEGERS)
simplify("repeated-operand", lattice(lattice(x, y), x), lattice(x, y), keeps_gradients=is_discrete)
explore("regroup-limits", extreme(extreme(x, c), d), extreme(x, extreme(c, d)), keeps_gradients=is_discrete)
simplify("never", [x & ~x, Xor(x, x), x < x], full(False))
simplify("always", [x | ~x, Xor(x, ~x)], full(True))
simplify("equal-to-itself", [Equal(x, x), x <= x], full(True), when=lambda x: not x.bounds.nan)
simplify("is-true", Equal(x, ones), broadcast(x), when=is_bool)
simplify("is-false", [Equal(x, zeros), Xor(x, ones)], broadcast(~x), when=is_bool)
simplify("less-or-equal", (a < b) | Equal(a, b), a <= b)
explore("factor-and", (x & a) | (x & b), x & (a | b))
explore("factor-or", (x | a) & (x | b), x | (a & b))
explore("not-through-and", ~(~a & b), a | ~b)
explore("not-through-or", ~(~a | b), a & ~b)
simplify("not-and-not", ~a & ~b, ~(a | b))
simplify("not-or-not", ~a | ~b, ~(a & b))
simplify("not-less", ~(a < b), b <= a, when=are_ordered)
simplify("not-at-most", ~(a <= b), b < a, when=are_ordered)
simplify("where-not", Where(~x, a, b), Where(x, b, a))
simplify("where-same", Where(x, a, a), broadcast(a))
simplify("where-where", [Where(x, Where(x, a, z), b), Where(x, a, Where(x, z, b))], broadcast(Where(x, a, b)))
explore("where-or", Where(x, a, Where(y, a, b)), Where(x | y, a, b))
explore("where-and", Where(x, Where(y, a, b), b), Where(x & y, a, b))
simplify("where-is-cast", Where(x, ones, zeros), lambda root, x: widened(Cast(x, root.dtype), root.shape), "Cast(x)")
explore("unary-after-where", Where(x, f(a), f(b)), f(Where(x, a, b)))
explore("constant-into-where", affine(Where(x, c, d), k), Where(x, affine(c, k), affine(d, k)))
simplify("where-is-max", [Where(x < y, y, x), Where(x <= y, y, x)], Max(x, y), when=is_integer)
simplify("where-is-min", [Where(x < y, x, y), Where(x <= y, x, y)], Min(x, y), when=is_integer)
# At a kink, each operator has its own choice of gradient.
kinked = partial(simplify, when=same_type(x), dtypes=FLOATS, keeps_gradients=False)
kinked("where-is-relu", [Where(x < 0, 0, x), Where(x <= 0, 0, x)], Relu(x))
kinked("where-is-abs", [Where(x < 0, -x, x), Where(x > 0, x, -x), Where(x >= 0, x, -x)], Abs(x))
simplify(
    "leaky-relu",
    [Where(x < 0, x * k, x), Where(x > 0, x, x * k), Where(x >= 0, x, x * k), Max(x, x * k)],
    lambda x, k: LeakyRelu(x, k.bounds.low),
    "LeakyRelu(x, k)",
    when=[same_type(x), is_number, lambda k: 0 < k.bounds.low <= 1],
    dtypes=[FLOAT32],
    keeps_gradients=False,
)
simplify("max-by-range", Max(a, b), broadcast(a), when=is_at_least, keeps_gradients=never_tie)
simplify("min-by-range", Min(a, b), broadcast(a), when=is_at_most, keeps_gradients=never_tie)
simplify(
    "non-negative",
    [Relu(x), Abs(x)],
    x,
    when=lambda x: x.bounds.low >= 0,
    keeps_gradients=lambda x: is_discrete(x) or x.bounds.low > 0,
)
simplify(
    "clip-by-range", Clip(x, low, high), x, when=lambda x, low, high: low <= x.bounds.low and x.bounds.high <= high
)
simplify(
    "merge-clips",
    Clip(Clip(x, low, high), floor, ceiling),
    clipped_twice,
    "one Clip",
    keeps_gradients=lambda low, high, floor, ceiling: max(low, floor) <= min(high, ceiling),
)
explore("relu-is-clip", Relu(x), Clip(x, 0, math.inf), keeps_gradients=False)
simplify("clip-is-relu", Clip(x, 0, math.inf), Relu(x), keeps_gradients=False)
explore("extreme-is-clip", extreme(x, k), as_clip, "Clip(x)", when=[same_type(x), is_number], keeps_gradients=False)
