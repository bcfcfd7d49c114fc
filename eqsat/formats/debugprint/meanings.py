"""What each operator of Theano and PyTensor means in the core's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eqsat import ops
from eqsat.formats import idioms
from eqsat.formats.debugprint import literals, scalars
from eqsat.formats.debugprint.fused import FUSERS, MAX_PARTS, Part
from eqsat.formats.debugprint.labels import Operator
from eqsat.formats.debugprint.scalars import SCALARS, cast, promoted
from eqsat.formats.text import MAX_DEPTH, quoted
from eqsat.formats.vocabulary import Call, axes_of
from eqsat.graph import Dim, DType, Mismatch, Node, Shape, dims
from eqsat.graph.constants import literal
from eqsat.graph.types import BOOL, FLOAT64, FLOATS, INT64, INTEGERS, NUMBERS, broadcast_shapes, replaced
from eqsat.ops import Op, Term, const
from eqsat.ops.einsum import einsum, kronecker
from eqsat.ops.facts import concrete
from eqsat.ops.windows import END, WHOLE, Window, window
from eqsat.rules import widened


@dataclass
class Use(Call):
    dtype: DType | None = None  # of the result, where it is known


class Meaning(NamedTuple):
    function: Callable[[Use], Term]
    least: int  # operands


MEANINGS: dict[str, Meaning] = {}
# For each of so many results of these operators there is a node of its own, whose attribute `result` says which.
SEVERAL = {"Split": MAX_PARTS, "CrossentropySoftmaxArgmax1HotWithBias": 2}


def is_modelled(name: str) -> bool:
    return name in MEANINGS or name in SCALARS


def least_operands(name: str) -> int:
    return MEANINGS[name].least if name in MEANINGS else SCALARS[name].arity or 2


def meaning(operator: Operator, operands: Sequence[Term | None], dtype: DType | None) -> Term:
    """`dtype` is that of the result, where it is known. Raises Mismatch."""
    name, attrs = operator
    if not is_modelled(name):
        raise Mismatch(f"{quoted(name)} is not modelled")
    if any(x.dtype not in NUMBERS for x in operands if x is not None) or not (dtype is None or dtype in NUMBERS):
        raise Mismatch("it is modelled for real numbers only")
    n = Use(Node(name, (), (), attrs), operands, literals.DTYPES[attrs["to"]] if "to" in attrs else dtype)
    term = MEANINGS[name].function(n) if name in MEANINGS else scalars.applied(name, n.take(1, MAX_DEPTH), n.dtype)
    return term if n.dtype is None else cast(term, n.dtype)


def means(names: str, least: int = 1) -> Callable[[Callable[[Use], Term]], Callable[[Use], Term]]:
    def register(function: Callable[[Use], Term]) -> Callable[[Use], Term]:
        MEANINGS.update(dict.fromkeys(names.split(), Meaning(function, least)))
        return function

    return register


def sizes_in(x: Term) -> Shape:
    """The elements of an integer tensor, as far as they follow from the shapes."""
    if x.dtype not in INTEGERS or (elements := cast(x, INT64).facts.elements) is None:
        raise Mismatch("a size or a bound is known only at run time")
    return elements


def _size(x: Term) -> Dim:
    if len(sizes := sizes_in(x)) != 1:
        raise Mismatch(f"{x.facts.type} is not one size")
    return sizes[0]


def _number(x: Term) -> int:
    return concrete((_size(x),))[0]


# Fused operators


@means(" ".join(FUSERS))
def _fused(n: Use) -> Term:
    given, terms = n.take(1, MAX_PARTS), dict[Part, Term]()
    floats = next((x.dtype for x in given if x.dtype in FLOATS), FLOAT64)

    def term_of(part: Part) -> Term:
        name, attrs = part.operator
        if name == "Parameter":
            return n[attrs["place"]]
        if name == "Number":
            return const(attrs["elements"], part.dtype or literals.usual_dtype(attrs["elements"], floats))
        if part not in terms:
            terms[part] = meaning(part.operator, [term_of(operand) for operand in part.operands], part.dtype)
        return terms[part]

    term = _shared(_bounded(term_of(n.node.attrs["formula"])), {})
    # Each result of a Composite has the shape of all its operands, also of those that it does not read.
    return widened(term, broadcast_shapes(*(x.shape for x in given))) if n.node.op == "Composite" else term


def _bounded(term: Term) -> Term:
    """Later stages walk a meaning as a tree, and by recursion."""
    level, count = [term], 0
    for _ in range(2 * MAX_DEPTH):
        level = [arg for part in level for arg in part.args]
        if (count := count + len(level)) > 2 * MAX_PARTS:
            break
        if not level:
            return term
    raise Mismatch("its formula is too large")


def _shared(term: Term, known: dict[object, Term]) -> Term:
    """With equal parts as one object. The text of a Composite repeats what it computes once."""
    args = tuple(_shared(arg, known) for arg in term.args)
    return known.setdefault((term.op, term.attrs, args), Term(term.op, term.attrs, args, term.facts))


# Products


def _scaled(factor: Term, x: Term) -> Term:
    return x if factor.bounds.only == 1 else cast(factor, x.dtype) * x


def _accumulated(old: Term, beta: Term, alpha: Term, product: Term) -> Term:
    """With a `beta` of 0, BLAS does not read the old value, which may be uninitialised."""
    return _scaled(alpha, product) if beta.bounds.only == 0 else _scaled(beta, old) + _scaled(alpha, product)


@means("Dot Matmul", 2)
def _dot(n: Use) -> Term:
    return ops.MatMul(*promoted(n.take(2)))


@means("Dot22Scalar", 3)
def _scaled_dot(n: Use) -> Term:
    return _scaled(n[2], n[0] @ n[1])


@means("Gemm Gemv", 5)
def _gemm(n: Use) -> Term:
    old, alpha, x, y, beta = n.take(5)
    return _accumulated(old, beta, alpha, x @ y)


@means("Ger", 4)
def _outer_update(n: Use) -> Term:
    old, alpha, x, y = n.take(4)
    return old + _scaled(alpha, idioms.unsqueezed(x, 1) * idioms.unsqueezed(y, 0))


@means("Einsum")
def _einsum(n: Use) -> Term:
    return einsum(n.node.attrs["equation"], [idioms.floating(x) for x in promoted(n.take(1, MAX_DEPTH))])


@means("KroneckerProduct", 2)
def _kronecker(n: Use) -> Term:
    return kronecker(*promoted([_matrix(x) for x in n.take(2)]))


@means("ExtractDiag")
def _diagonal(n: Use) -> Term:
    x = _matrix(n.x)
    if x.shape[0] != x.shape[1]:
        raise Mismatch("it is modelled only for a matrix that is known to be square")
    return ops.Diagonal(x)


@means("AllocDiag")
def _diagonal_matrix(n: Use) -> Term:
    return _matrix(ops.DiagonalMatrix(n.x))


@means("Eye", 3)
def _eye(n: Use) -> Term:
    rows, columns, offset = map(_size, n.take(3))
    if rows != columns or offset != 0:
        raise Mismatch("only the identity is modelled")
    return ops.DiagonalMatrix(ops.Fill(literal(1, n.dtype or FLOAT64), (rows,)))


@means("MatrixInverse")
def _inverse(n: Use) -> Term:
    return ops.Inverse(idioms.floating(n.x))


@means("Solve", 2)
def _solve(n: Use) -> Term:
    return ops.Solve(*map(idioms.floating, n.take(2)))


def _matrix(x: Term) -> Term:
    if x.rank != 2:
        raise Mismatch("it is modelled for matrices only")
    return x


# Reductions

REDUCTIONS = {
    "Sum": ops.ReduceSum,
    "Prod": ops.ReduceProd,
    "Mean": ops.ReduceMean,
    "Max": ops.ReduceMax,
    "Min": ops.ReduceMin,
}


def _reduced(n: Use, op: Op, x: Term) -> Term:
    axes = axes_of(n.ints("axes"), x.rank) if n.has("axes") else range(x.rank)
    if len(n.operands) > 1:  # MaxAndArgmax before Theano 0.9
        axes = range(x.rank) if n.operands[1] is None else axes_of(concrete(sizes_in(n[1])), x.rank)
    return op(x, tuple(sorted(axes)), n.flag("keepdims")) if axes else x


@means("Sum Prod Mean")
def _total(n: Use) -> Term:
    usual = n.x.dtype if n.x.dtype in FLOATS else FLOAT64 if n.node.op == "Mean" else INT64
    if n.dtype is not None and not np.can_cast(n.x.dtype, n.dtype):  # the total is narrowed, and not each term
        return _reduced(n, REDUCTIONS[n.node.op], cast(n.x, FLOAT64 if usual in FLOATS else INT64))
    return _reduced(n, REDUCTIONS[n.node.op], cast(n.x, n.dtype or usual))


@means("Max Min")
def _extreme(n: Use) -> Term:
    if n[0].dtype == BOOL:
        raise Mismatch("it is not modelled for booleans")
    return _reduced(n, REDUCTIONS[n.node.op], n[0])


@means("Any")
def _any(n: Use) -> Term:
    return _reduced(n, ops.ReduceSum, cast(cast(n.x, BOOL), INT64)) > 0


@means("All")
def _all(n: Use) -> Term:
    return ops.Equal(_reduced(n, ops.ReduceSum, cast(~cast(n.x, BOOL), INT64)), 0)


def _softmax_axis(n: Use) -> int:
    """Theano's is always the last. None stands for all."""
    given = n.node.attrs.get("axis", (-1,)) or range(n[0].rank)
    if len(axes := axes_of(given, idioms.floating(n[0]).rank)) != 1:
        raise Mismatch("it is modelled along one axis only")
    return axes[0]


@means("Softmax LogSoftmax")
def _softmax(n: Use) -> Term:
    return (ops.Softmax if n.node.op == "Softmax" else ops.LogSoftmax)(n.x, _softmax_axis(n))


@means("SoftmaxWithBias", 2)
def _biased_softmax(n: Use) -> Term:
    return ops.Softmax(ops.Add(*promoted(n.take(2))), _softmax_axis(n))


@means("SoftmaxGrad", 2)
def _softmax_gradient(n: Use) -> Term:
    gradient, softmax = promoted(n.take(2))
    weighted = gradient * softmax
    return weighted - ops.ReduceSum(weighted, (_softmax_axis(n),), True) * softmax


@means("CrossentropySoftmaxArgmax1HotWithBias", 3)
def _cross_entropy(n: Use) -> Term:
    """The loss of each row, and then the softmax."""
    x, bias, labels = n.take(3)
    return ops.Softmax(x + bias, 1) if n.integer("result") else -_one_a_row(ops.LogSoftmax(x + bias, 1), labels)


@means("CrossentropySoftmax1HotWithBiasDx", 3)
def _cross_entropy_gradient(n: Use) -> Term:
    weights, softmax, labels = n.take(3)
    classes = ops.Range(0, dims.product(softmax.shape[1:]), 1, INT64)
    hits = ops.Equal(idioms.unsqueezed(_indices(labels), 1), idioms.unsqueezed(classes, 0))
    return (softmax - cast(hits, softmax.dtype)) * idioms.unsqueezed(weights, 1)


# Shapes and layout


@means("Assert SpecifyShape Rebroadcast")
def _checked(n: Use) -> Term:
    return n[0]


@means("Shape")
def _shape(n: Use) -> Term:
    return ops.ShapeOf(n.x, 0, n.x.rank)


@means("Shape_i")
def _one_size(n: Use) -> Term:
    (axis,) = axes_of(n.ints("axis")[:1] or (n.x.rank,), n.x.rank)
    return ops.Gather(_shape(n), const(axis, INT64), 0)


@means("MakeVector", 0)
def _vector(n: Use) -> Term:
    items = [ops.Reshape(cast(x, n.dtype or INT64), (1,)) for x in n.take(1, MAX_PARTS)]
    return ops.Concat(items, 0) if items[1:] else items[0]


def shuffled(x: Term, order: Sequence[int]) -> Term:
    """-1 is a new axis. One that is left out must have size 1."""
    kept = axes_of([axis for axis in order if axis != -1], x.rank)
    dropped = [axis for axis in range(x.rank) if axis not in kept]
    shape = tuple(1 if axis == -1 else x.shape[axis] for axis in order)
    return idioms.reshaped(x if list(kept) == sorted(kept) else ops.Transpose(x, (*kept, *dropped)), shape)


@means("DimShuffle")
def _shuffle(n: Use) -> Term:
    return shuffled(n.x, n.ints("order"))


@means("Transpose")
def _transpose(n: Use) -> Term:
    return idioms.transposed(n.x, n.ints("axes"))


@means("MatrixTranspose")
def _matrix_transpose(n: Use) -> Term:
    return idioms.last_two_swapped(n.x, True)


@means("ExpandDims")
def _expand_dims(n: Use) -> Term:
    rank, old = n.x.rank + len(n.ints("axes")), iter(range(n.x.rank))
    new = axes_of(n.ints("axes"), rank)
    return shuffled(n.x, [-1 if axis in new else next(old) for axis in range(rank)])


@means("Squeeze")
def _squeeze(n: Use) -> Term:
    return idioms.squeezed(n.x, n.ints("axes"))


@means("Reshape", 2)
def _reshape(n: Use) -> Term:
    return idioms.with_rest(n[0], sizes_in(n[1]))


@means("Flatten")
def _flatten(n: Use) -> Term:
    lead = n.ints("rank", (1,))[0] - 1
    return ops.Reshape(n.x, (*n.x.shape[:lead], dims.product(n.x.shape[lead:])))


@means("Alloc")
def _alloc(n: Use) -> Term:
    x, *sizes = n.take(1, MAX_DEPTH)
    return widened(x, tuple(map(_size, sizes)))


@means("ARange", 3)
def _range(n: Use) -> Term:
    start, stop, step = n.take(3)
    if n.dtype not in INTEGERS or not _number(step):
        raise Mismatch("only ranges of integers are modelled")
    return ops.Range(_size(start), _size(stop), _number(step), n.dtype)


def _with_axis(n: Use, place: int) -> tuple[list[Term], int]:
    """The other operands, and the axis, which older versions have as the operand at `place`."""
    operands = n.take(1 if n.has("axis") else 2, MAX_PARTS)
    axis = n.ints("axis")[0] if n.has("axis") else _number(operands.pop(place))
    return operands, axes_of([axis], operands[0].rank)[0]


@means("Join", 2)
def _join(n: Use) -> Term:
    operands, axis = _with_axis(n, 0)
    return idioms.joined(promoted(operands), axis)


@means("Split", 2)
def _part(n: Use) -> Term:
    """The one result that the node stands for."""
    operands, axis = _with_axis(n, 1)
    x, sizes, result = operands[0], sizes_in(operands[-1]), n.integer("result")
    part = window(dims.total(sizes[:result]), dims.total(sizes[: result + 1]), 1, x.shape[axis])
    return ops.Slice(x, replaced((WHOLE,) * x.rank, axis, part))


# Indexing


def _window(start: Term | None, stop: Term | None, step: Term | None, length: Dim) -> Window:
    stride = 1 if step is None else _number(step)
    if stride > 0:
        return window(0 if start is None else _size(start), END if stop is None else _size(stop), stride, length)
    if not stride or start is not None or stop is not None:
        raise Mismatch("a backward slice is modelled only if it is whole")
    return window(-1, -END, stride, length)


def _indices(x: Term) -> Term:
    if x.dtype not in INTEGERS:
        raise Mismatch("only integer indices are modelled")
    return cast(x, INT64)


@means("Subtensor")
def _subtensor(n: Use) -> Term:
    index: tuple[str, ...] = n.node.attrs["index"]
    x, *given = n.take(1 + "".join(index).count("i"))
    if len(index) > x.rank:
        raise Mismatch(f"{x.facts.type} has too few axes")
    windows, picks = [WHOLE] * x.rank, {}
    for axis, item in enumerate(index):
        if item == "i":
            picks[axis] = _indices(given.pop(0))
        else:
            start, stop, step = (given.pop(0) if bound else None for bound in f"{item}:".split(":")[:3])
            windows[axis] = _window(start, stop, step, x.shape[axis])
    x = ops.Slice(x, tuple(windows)) if set(windows) - {WHOLE} else x
    for axis, place in reversed(picks.items()):
        x = ops.Gather(x, place, axis)
    return x


@means("AdvancedSubtensor", 2)
def _take(n: Use) -> Term:
    x, first, *second = n.take(2, 3)
    axis = n.axis(0)
    rows = ops.Gather(x, _indices(first), axis)
    if not second:
        return rows
    if axis or x.rank != 2 or 1 in (*first.shape, *second[0].shape):
        raise Mismatch("two index arrays are modelled only as the rows and columns of a matrix")
    return _one_a_row(rows, second[0])


def _one_a_row(x: Term, columns: Term) -> Term:
    if (x.rank, columns.rank) != (2, 1):
        raise Mismatch(f"{columns.facts.type} are no columns of {x.facts.type}")
    return ops.Reshape(ops.GatherElements(x, idioms.unsqueezed(_indices(columns), 1), 1), columns.shape)
