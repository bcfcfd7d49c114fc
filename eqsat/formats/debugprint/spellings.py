"""How each core operator is written with those of Theano and PyTensor."""

from collections.abc import Sequence

from eqsat import ops
from eqsat.formats.debugprint import scalars
from eqsat.formats.debugprint.meanings import REDUCTIONS
from eqsat.formats.vocabulary import Ints, Speller, Vocabulary
from eqsat.graph import Dim, DType, Shape, dims
from eqsat.graph.constants import Literal
from eqsat.graph.types import BOOL, FLOATS, INT64
from eqsat.ops import Term, const
from eqsat.ops.format import Spelling
from eqsat.ops.windows import END, Window

VOCABULARY = Vocabulary()
spells = VOCABULARY.spells


def _elementwise(name: str) -> Speller:
    def speller(term: Term, *operands: Term) -> Spelling | None:
        dtypes = {x.dtype for x in operands}
        if name in scalars.ON_FLOATS or name in scalars.ROUNDINGS:
            fits = dtypes <= FLOATS
        else:
            fits = name in scalars.LOGIC or name in scalars.COMPARISONS or BOOL not in dtypes
        return Spelling(name, operands) if fits and len(dtypes) == 1 and name != "Softsign" else None

    return speller


def _reduction(name: str) -> Speller:
    def speller(term: Term, x: Term, axes: Ints, keep: bool) -> Spelling | None:
        return Spelling(name, [x], {"axes": axes, "keepdims": keep}) if x.dtype in FLOATS or x.dtype == INT64 else None

    return speller


_OTHERS = {"Add": ops.Add, "Mul": ops.Mul, "Maximum": ops.Max, "Minimum": ops.Min, "IsNan": ops.IsNaN, "Mod": ops.Mod}
for _table in (scalars.ON_FLOATS, scalars.ON_NUMBERS, scalars.COMPARISONS, scalars.LOGIC, scalars.ROUNDINGS, _OTHERS):
    for _name, _op in _table.items():
        spells(_op)(_elementwise(_name))
for _name in ("Sum", "Prod", "Max", "Min"):
    spells(REDUCTIONS[_name])(_reduction(_name))


def _sizes(items: Sequence[Dim], shape: tuple[int, ...]) -> Term:
    if dims.is_static(items):
        return const(items if shape else items[0], INT64)
    return ops.Dims(tuple(items), shape)


def _each(items: Sequence[Dim]) -> list[Term]:
    return [_sizes([item], ()) for item in items]


@spells(ops.Div)
def _floor_division(term: Term, x: Term, y: Term) -> Spelling | None:
    return Spelling("IntDiv", [x, y]) if x.dtype == INT64 and min(x.bounds.low, y.bounds.low) >= 0 else None


@spells(ops.Not)
def _not(term: Term, x: Term) -> Spelling:
    return Spelling("Invert", [x])


@spells(ops.Relu)
def _relu(term: Term, x: Term) -> Spelling:
    return Spelling("Maximum", [x, const(0, x.dtype)])


@spells(ops.Where)
def _switch(term: Term, *operands: Term) -> Spelling:
    return Spelling("Switch", operands)


@spells(ops.Cast)
def _cast(term: Term, x: Term, dtype: DType) -> Spelling:
    return Spelling("Cast", [x], {"to": dtype.name})


@spells(ops.MatMul)
def _product(term: Term, x: Term, y: Term) -> Spelling:
    return Spelling("Dot" if max(x.rank, y.rank) <= 2 else "Matmul", [x, y])


@spells(ops.Solve)
def _solve(term: Term, a: Term, b: Term) -> Spelling | None:
    return Spelling("Solve", [a, b]) if term.rank == 2 else None


@spells(ops.Softmax, ops.LogSoftmax)
def _softmax(term: Term, x: Term, axis: int) -> Spelling:
    return Spelling(term.op.name, [x], {"axis": (axis,)})


@spells(ops.Transpose)
def _transpose(term: Term, x: Term, perm: Ints) -> Spelling:
    return Spelling("DimShuffle", [x], {"order": perm})


@spells(ops.Reshape)
def _reshape(term: Term, x: Term, shape: Shape) -> Spelling:
    kept = [axis for axis, dim in enumerate(x.shape) if dim != 1]
    if [x.shape[axis] for axis in kept] == [dim for dim in shape if dim != 1]:
        return Spelling("DimShuffle", [x], {"order": tuple(-1 if dim == 1 else kept.pop(0) for dim in shape)})
    return Spelling("Reshape", [x, _sizes(shape, (len(shape),))], {"rank": (len(shape),)})


@spells(ops.Expand)
def _expand(term: Term, x: Term, shape: Shape) -> Spelling:
    return Spelling("Alloc", [x, *_each(term.shape)])


@spells(ops.Fill)
def _fill(term: Term, value: Literal, shape: Shape) -> Spelling:
    return Spelling("Alloc", [ops.Const(value), *_each(shape)])


@spells(ops.Range)
def _range(term: Term, start: Dim, stop: Dim, step: int, dtype: DType) -> Spelling:
    return Spelling("ARange", _each([start, stop, step]), {"to": dtype.name})


@spells(ops.ShapeOf)
def _shape(term: Term, x: Term, start: int, end: int) -> Spelling | None:
    return Spelling("Shape", [x]) if (start, end) == (0, x.rank) else None


@spells(ops.Concat)
def _join(term: Term, operands: Sequence[Term], axis: int) -> Spelling:
    return Spelling("Join", operands, {"axis": (axis,)})


@spells(ops.Gather)
def _take(term: Term, x: Term, indices: Term, axis: int) -> Spelling | None:
    if not indices.rank:
        return Spelling("Subtensor", [x, indices], {"index": (*":" * axis, "i")})
    return Spelling("AdvancedSubtensor", [x, indices], {"axis": axis}) if set(indices.shape) != {1} else None


@spells(ops.Slice)
def _slice(term: Term, x: Term, windows: Sequence[Window]) -> Spelling | None:
    # One element is better taken by its index: that is plainer, and PyTensor need not check a slice's size.
    is_single = any(new != old and dims.span(new)[1] == 1 for new, old in zip(term.shape, x.shape))
    if is_single or any(step < 0 for *_, step in windows):
        return None
    given = [[bound if bound != usual else None for bound, usual in zip(part, (0, END, 1))] for part in windows]
    index = tuple(":".join("" if bound is None else "i" for bound in part) for part in given)
    bounds = [bound for part in given for bound in part if bound is not None]
    return Spelling("Subtensor", [x, *_each(bounds)], {"index": index})
