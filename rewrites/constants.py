"""What the facts of a value decide: constants, fills and their identities."""

from eqsat.graph.constants import Literal, literal
from eqsat.graph.types import NUMBERS
from eqsat.ops import Const, Expand, Fill, Identity, Pow, Reshape, Slice, Term, Tile, Transpose, Where
from eqsat.rules import (
    FILL,
    FINITE,
    Head,
    Kind,
    any_of,
    broadcast,
    filled,
    ones,
    rule,
    variable,
    widened,
    zeros,
    zeros_like,
)

from .common import a, b, g, k, s, x

fill = variable("fill", FILL)
moved = any_of("moved", (Reshape, Transpose, Slice, Tile))
computed = variable(
    "computed", Kind("a function of constants", None, lambda op, _, facts: op is not Const and facts.value is not None)
)
uniform = variable(
    "uniform",
    Kind(
        "a value whose range is one number",
        None,
        lambda op, _, facts: facts.bounds.only is not None and facts.value is None and op is not Fill,
    ),
)


def refilled(root: Term, fill: Term) -> Term | None:
    return Fill(scalar, root.shape) if (scalar := scalar_of(fill)) else None


def scalar_of(fill: Term) -> Literal | None:
    if fill.op is Const:
        return fill.value.uniform
    return None if fill.bounds.only is None else literal(fill.bounds.only, fill.dtype)  # a NaN has no range


def with_scalar(root: Term, g: Head, a: Term, fill: Term) -> Term | None:
    """A fill of zeros may hide some -0.0, which a quotient or a power would show."""
    scalar = scalar_of(fill)
    return widened(g(a, Const(scalar)), root.shape) if fill.rank and scalar and fill.bounds.only != 0 else None


RULES = [
    rule("fold-constants", computed, lambda root: Term(Const, (root.value,), (), root.facts), says="its value"),
    rule("fill-by-range", uniform, lambda root: filled(root, root.bounds.low), dtypes=NUMBERS, says="a fill of it"),
    rule("identity", Identity(x), x, any_rank=True),
    rule("full-is-fill", Expand(fill, s), refilled, says="a fill of that shape"),
    rule("move-fill", moved(fill), refilled, says="a fill of that shape"),
    rule(
        "scalar-to-fill",
        g(k, fill),
        lambda g, k, fill: g(Fill(literal(k.array.reshape(())), fill.shape), fill),
        when=lambda k, fill: k.rank < fill.rank and k.bounds.only is not None,
        says="g(a fill of k, fill)",
    ),
    rule("fill-to-scalar", g(a, fill), with_scalar, says="g(a, a scalar)"),
    rule("add-zero", [x + zeros, x - zeros], broadcast(x)),
    rule("mul-one", [x * ones, x / ones, Pow(x, ones)], broadcast(x)),
    rule("add-scalar-zero", [x + zeros, x - zeros], x, when=lambda zeros: not zeros.rank, any_rank=True),
    rule("mul-scalar-one", [x * ones, x / ones], x, when=lambda ones: not ones.rank, any_rank=True),
    rule("sub-self", x - x, zeros_like(x), tags=FINITE),
    rule("mul-zero", x * zeros, lambda root: filled(root, 0), tags=FINITE, says="zeros"),
    rule("where-true", Where(ones, a, b), broadcast(a)),
    rule("where-false", Where(zeros, a, b), broadcast(b)),
]
