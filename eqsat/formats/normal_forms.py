"""Equalities that bring core terms into the few forms that a format's layers have. All are exact."""

from eqsat.formats.idioms import last_two_swapped, reshaped
from eqsat.graph.types import FLOATS, aligned
from eqsat.ops import Add, Div, Gemm, Max, Min, Mul, Pow, Sub, Term
from eqsat.rules import CONSTANT, Head, Stage, any_of, rule, variable, variables, widened

x, y, flip = variables("x y flip")
w, c = variable("w", CONSTANT), variable("c", CONSTANT)
g = any_of("g", (Add, Sub, Mul, Div, Pow, Min, Max))


def _bias_as_vector(root: Term, x: Term, y: Term, c: Term, flip: bool) -> Term | None:
    rows, columns = aligned(c.shape, 2)
    if rows != 1 or c.shape == root.shape[1:]:
        return None
    return Gemm([x, y, widened(reshaped(c, (columns,)), root.shape[1:])], False, flip)


def _with_equal_ranks(root: Term, g: Head, x: Term, y: Term) -> Term:
    return g(*(reshaped(operand, aligned(operand.shape, root.rank)) for operand in (x, y)))


# A dense layer whose weight has a row for each output.
WEIGHT_BY_ROWS = rule(
    "weight-by-rows",
    x @ w,
    lambda x, w: Gemm([x, last_two_swapped(w, True)], False, True),
    when=lambda x, w: x.rank == w.rank == 2,
    stage=Stage.EXPLORE,
    dtypes=FLOATS,
    says="Gemm(x, Transpose(w)), flipped back",
)
BIAS_AS_VECTOR = rule(
    "bias-as-vector", Gemm([x, y, c], False, flip), _bias_as_vector, stage=Stage.EXPLORE, says="Gemm(x, y, a vector)"
)
EQUAL_RANKS = rule(
    "equal-ranks",
    g(x, y),
    _with_equal_ranks,
    when=lambda x, y: x.rank != y.rank and not any(v.facts.value and v.value.size == 1 for v in (x, y)),
    says="g(x, y), with leading axes of size 1",
)
