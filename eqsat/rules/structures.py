"""Diagonal and triangular matrices that a graph does not call so: stored ones, and comparisons of two ranges."""

from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

import numpy as np

from eqsat import ops
from eqsat.graph import Constant
from eqsat.graph.constants import Derived, Literal, literal
from eqsat.graph.types import BOOL, INTEGERS, aligned
from eqsat.ops import Term, const

Definition = Callable[[Term], Term]  # opens a Ref: the operator that made the value, over its operands
COMPARISONS = (ops.Less, ops.LessOrEqual, ops.Equal)

_stored: WeakKeyDictionary[Constant, Term | None] = WeakKeyDictionary()


def structured(x: Term, definition: Definition) -> Term:
    """The definition of `x`, as a DiagonalMatrix or a Triangle of ones if it is one. Any other constant stays `x`."""
    if (value := x.facts.value) is None:
        term = definition(x)
        return _compared(term, definition) if term.op in COMPARISONS else term
    if len(value.shape) != 2 or not value.shape[0] == value.shape[1] > 1 or isinstance(value, Derived):
        return x
    if value not in _stored:
        _stored[value] = next(_forms_of(value), None)
    return x if (form := _stored[value]) is None else form


def _forms_of(value: Constant) -> Iterator[Term]:
    rest = np.frombuffer(value.head(value.shape[0] * value.dtype.itemsize), value.dtype)[1:]
    if rest.any() and not (rest == 1).all():  # so that an ordinary weight is not read
        return
    array, ones = value.array(), ops.Fill(literal(1, value.dtype), value.shape)
    if np.count_nonzero(array) == np.count_nonzero(array.diagonal()):
        yield ops.DiagonalMatrix(const(array.diagonal().copy()))
    for upper, offset in ((False, 0), (False, -1), (True, 0), (True, 1)):
        if np.array_equal(array.T if upper else array, np.tri(len(array), k=-abs(offset), dtype=bool)):
            yield ops.Triangle(ones, upper, offset)


def _compared(term: Term, definition: Definition) -> Term:
    """Such as `arange(n) <= arange(n)[:, None]`."""
    shape = term.facts.shape or ()
    if len(shape) != 2 or shape[0] != shape[1] or not all(_counts(arg, definition) for arg in term.args):
        return term
    left, right = (aligned(arg.shape, 2) for arg in term.args)
    if {left, right} != {(shape[0], 1), (1, shape[0])}:
        return term
    if term.op is ops.Equal:
        return ops.DiagonalMatrix(ops.Fill(literal(1, BOOL), shape[:1]))
    upper, gap = left[1] == 1, int(term.op is ops.Less)
    return ops.Triangle(ops.Fill(literal(1, BOOL), shape), upper, gap if upper else -gap)


def _counts(x: Term, definition: Definition) -> bool:
    """Whether its elements are 0, 1, 2 and so on."""
    if x.dtype not in INTEGERS:
        return False
    while x.facts.value is None and (x := definition(x)).op is ops.Reshape:
        x = x.args[0]
    if isinstance(value := x.facts.value, Literal):
        return np.array_equal(value.array().ravel(), np.arange(value.size))
    return x.op is ops.Range and (x.attrs[0], x.attrs[2]) == (0, 1)
