"""What the facts of a value decide: constants, fills and their identities."""

from eqsat.graph.constants import Literal, literal
from eqsat.graph.types import NUMBERS
from eqsat.ops import Const, Expand, Fill, Identity, Pow, Reshape, Slice, Term, Tile, Transpose, Where
from eqsat.rules import FINITE, Head, Kind, any_of, broadcast, filled, full, ones, variable, widened, zeros, zeros_like
from eqsat.rules.ranges import is_discrete

from .common import a, b, fill, g, k, s, x
from .families import CONSTANTS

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


simplify = CONSTANTS.simplify

simplify("fold-constants", computed, lambda root: Term(Const, (root.value,), (), root.facts), "its value")
simplify(
    "fill-by-range",
    uniform,
    lambda root: filled(root, root.bounds.low),
    "a fill of it",
    dtypes=NUMBERS,
    keeps_gradients=is_discrete,
)
simplify("identity", Identity(x), x, any_rank=True)
simplify("full-is-fill", Expand(fill, s), refilled, "a fill of that shape")
simplify("move-fill", moved(fill), refilled, "a fill of that shape")
simplify(
    "scalar-to-fill",
    g(k, fill),
    lambda g, k, fill: g(Fill(literal(k.array.reshape(())), fill.shape), fill),
    "g(a fill of k, fill)",
    when=lambda k, fill: k.rank < fill.rank and k.bounds.only is not None,
)
simplify("fill-to-scalar", g(a, fill), with_scalar, "g(a, a scalar)")
simplify("add-zero", [x + zeros, x - zeros], broadcast(x))
simplify("mul-one", [x * ones, x / ones, Pow(x, ones)], broadcast(x))
simplify("add-scalar-zero", [x + zeros, x - zeros], x, when=lambda zeros: not zeros.rank, any_rank=True)
simplify("mul-scalar-one", [x * ones, x / ones], x, when=lambda ones: not ones.rank, any_rank=True)
simplify("sub-self", x - x, zeros_like(x), tags=FINITE)
simplify("mul-zero", x * zeros, full(0), tags=FINITE)
simplify("where-true", Where(ones, a, b), broadcast(a))
simplify("where-false", Where(zeros, a, b), broadcast(b))
