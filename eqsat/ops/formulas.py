"""Formulas for single elements, for the prover. numpy's own kernels run on arrays of them, as on any objects.

So an operator needs a `formula` only if its kernel compares elements or calls a library function. That of an
elementwise operator takes one Scalar of each operand, then the attributes; without one, the prover knows it by its
name. Any other takes the result's element type, an array of Scalars for each operand, then the attributes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from eqsat.graph import Array, DType
from eqsat.graph.types import BOOL, FLOATS
from eqsat.ops.bounds import Bounds, widest

# Besides these, a formula's `op` is the name of an elementwise operator.
VARIABLE = "variable"  # its attributes are its key and its bounds
LITERAL = "literal"  # its attribute is its value
SELECT = "select"  # its first operand is an index into the others, and may count from the end
# Of floats that one operator adds or multiplies, in an order that is the runtime's to choose.
SUM, PRODUCT = "sum", "product"
ROW = "row"  # a function, which its attribute names, of an element and of those of its row in any order


class Unmodelled(Exception):
    """The prover has no meaning for an operator."""


class Scalar:
    """Make one with `scalar`: equal formulas are then one object."""

    __slots__ = ("__weakref__", "args", "attrs", "dtype", "op", "serial")

    def __init__(self, op: str, dtype: DType, args: tuple[Scalar, ...], attrs: tuple[Any, ...]) -> None:
        self.op, self.dtype, self.args, self.attrs = op, dtype, args, attrs
        self.serial = next(_serials)

    def apply(self, op: str, *others: Any, swap: bool = False) -> Scalar:
        args = (self, *[lifted(other, self.dtype) for other in others])
        return scalar(op, self.dtype, args[::-1] if swap else args)

    def __add__(self, other: Any) -> Scalar:
        return self if type(other) is int and other == 0 else self.apply("Add", other)  # a kernel's sums start at 0

    __radd__ = __add__

    def __sub__(self, other: Any) -> Scalar:
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> Scalar:
        return self.apply("Sub", other, swap=True)

    def __mul__(self, other: Any) -> Scalar:
        return self.apply("Mul", other)

    def __rmul__(self, other: Any) -> Scalar:
        return self.apply("Mul", other, swap=True)

    def __truediv__(self, other: Any) -> Scalar:
        return self.apply("Div", other)

    def __rtruediv__(self, other: Any) -> Scalar:
        return self.apply("Div", other, swap=True)

    def __neg__(self) -> Scalar:
        return self.apply("Neg")

    def __bool__(self) -> bool:
        raise TypeError("the kernel branches on an element")

    def __eq__(self, other: object) -> bool:
        raise TypeError("the kernel compares elements")  # the default, identity, would pass for a false comparison

    __hash__ = None  # type: ignore[assignment]


_serials = itertools.count()
_interned: WeakValueDictionary[tuple[Any, ...], Scalar] = WeakValueDictionary()


def scalar(op: str, dtype: DType, args: tuple[Scalar, ...] = (), attrs: tuple[Any, ...] = ()) -> Scalar:
    key = (op, dtype, attrs, *map(id, args))  # a formula keeps its operands alive, and so their ids
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Scalar(op, dtype, args, attrs)
    return found


def lifted(value: Any, dtype: DType) -> Scalar:
    """A number becomes a literal. A float is held as its hex form, which tells -0.0 from 0.0 and equates NaNs."""
    if isinstance(value, Scalar):
        return value
    number = dtype.type(value).item()
    return scalar(LITERAL, dtype, (), (number.hex() if dtype in FLOATS else number,))


def number_of(attr: Any) -> Any:
    """The value of a literal with this attribute."""
    return float.fromhex(attr) if isinstance(attr, str) else attr


def variable(key: Any, dtype: DType, bounds: Bounds) -> Scalar:
    return scalar(VARIABLE, dtype, (), (key, bounds))


def select(index: Scalar, *options: Scalar) -> Scalar:
    if index.op == LITERAL and -len(options) <= index.attrs[0] < len(options):
        return options[int(index.attrs[0])]
    return scalar(SELECT, options[0].dtype, (index, *options))


def in_order(formulas: Iterable[Scalar]) -> tuple[Scalar, ...]:
    return tuple(sorted(formulas, key=lambda formula: formula.serial))


def compared(op: str, x: Scalar, y: Any) -> Scalar:
    return scalar(op, BOOL, (x, lifted(y, x.dtype)))


def where(condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
    return scalar("Where", x.dtype, (condition, x, y))


def cast(x: Scalar, dtype: DType) -> Scalar:
    return x if x.dtype == dtype else scalar("Cast", dtype, (x,), (dtype,))


def objects(value: Any) -> Array:
    return np.asarray(value, object)


def mapped(function: Callable[..., Any], *arrays: Any) -> Array:
    return objects(np.frompyfunc(function, len(arrays), 1)(*map(objects, arrays)))


def all_lifted(array: Any, dtype: DType) -> Array:
    return mapped(lambda element: lifted(element, dtype), array)


def along(function: Callable[[list[Scalar]], Any], x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    """`function` of the elements along `axes`, at each place along the others."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    lines = x.transpose([*kept, *axes])
    result = np.empty([x.shape[axis] for axis in kept], object)
    for place in np.ndindex(result.shape):
        result[place] = function(lines[(*place, ...)].ravel().tolist())
    return np.expand_dims(result, axes) if keep else result


def _extreme(op: str, elements: list[Any], dtype: DType) -> Any:
    """In one order, and with nested extremes taken apart, so that equal ones are mostly one formula."""
    pending, found = [element for element in elements if isinstance(element, Scalar)], {}  # a pool's padding is none
    neutral = lifted(widest(dtype)[op == "Min"], dtype)
    while pending:
        if (element := pending.pop()).op == op:
            pending += element.args
        elif element is not neutral:
            found[element.serial] = element
    ordered = [found[serial] for serial in sorted(found)]
    return reduce(lambda a, b: a.apply(op, b), ordered) if ordered else neutral


def reduce_to(op: str) -> Callable[..., Array]:
    return lambda dtype, x, axes, keep: along(lambda elements: _extreme(op, elements, dtype), x, axes, keep)
