"""`Linear`, and the equalities that bring core terms into the forms that ATen has."""

from eqsat.graph import Shape, TensorType, dims
from eqsat.graph.types import FLOAT32, FLOATS, HALVES, INT64, replaced
from eqsat.ops import Cast, Dims, Facts, Gemm, Op, Pad, Range, Reshape, Softmax, Term, Transpose
from eqsat.ops.facts import of_type
from eqsat.ops.op import ref
from eqsat.ops.products import DENSE
from eqsat.ops.statistics import CumSum
from eqsat.rules import CONSTANT, ROUNDING, Stage, each, rule, same_type, variable, variables

SWAP = (1, 0)
LATE = Stage.EXPLORE | Stage.MERGE


def _expansion(operands: list[Term]) -> Term:
    x, weight, *bias = operands
    return sum(bias, x @ Transpose(weight, SWAP))


def _type(operands: list[Facts]) -> Facts:
    return of_type(_expansion([ref(i, of_type(TensorType(*x[:2]))) for i, x in enumerate(operands)]).facts.type)


# An operand of any rank, a weight with a row for each output, and optionally a bias.
Linear = Op(
    "Linear",
    None,
    (),
    _type,
    lambda operands: sum(operands[2:], operands[0] @ operands[1].T),
    flops=lambda shapes: shapes[1][1] / DENSE,
    expansion=_expansion,
)

x, y, b, contents, s, t, axis, exclusive, reverse = variables("x y b contents s t axis exclusive reverse")
w = variable("w", CONSTANT)


def _is_bias(y: Term, b: Term) -> bool:
    return b.shape == y.shape[:1]


def _size_as_range(contents: Shape, s: Shape) -> Term | None:
    if len(contents) != 1:
        return None
    vector = Range(contents[0], contents[0] + 1, 1, INT64)
    return vector if s == (1,) else Reshape(vector, s)


def _running_sum(x: Term, axis: int, exclusive: bool, reverse: bool) -> Term | None:
    """ATen's starts at the first item, and includes each."""
    if reverse:
        backwards = (*[slice(None)] * axis, slice(None, None, -1))
        return CumSum(x[backwards], axis, exclusive, False)[backwards]
    if not exclusive or not dims.all_positive([x.shape[axis]]):
        return None
    sums = CumSum(x[(*[slice(None)] * axis, slice(-1))], axis, False, False)
    return Pad(sums, replaced(((0, 0),) * x.rank, axis, (1, 0)))


RULES = [
    rule("linear", x @ Transpose(y, SWAP), Linear([x, y]), dtypes=FLOATS, stage=LATE),
    rule("linear-of-weight", x @ w, Linear([x, Transpose(w, SWAP)]), when=lambda w: w.rank == 2, stage=LATE),
    rule(
        "linear-with-bias",
        [Linear([x, y]) + b, Gemm([x, y, b], False, True)],
        Linear([x, y, b]),
        when=_is_bias,
        tags=ROUNDING,
        dtypes=FLOATS,
        stage=LATE,
    ),
    rule("expand-linear", Linear(each(x)), lambda x: _expansion(list(x)), stage=LATE, says="x @ Transpose(w) + b"),
    rule("plain-cumsum", CumSum(x, axis, exclusive, reverse), _running_sum, says="CumSum(x flipped or shifted)"),
    # The kernel computes in float32 by itself.
    rule(
        "softmax-of-halves",
        Cast(Softmax(Cast(x, FLOAT32), axis), t),
        Softmax(x, axis),
        when=same_type(x),
        dtypes=HALVES,
    ),
    rule("size-as-range", Dims(contents, s), _size_as_range, says="a range of that one number"),
]
