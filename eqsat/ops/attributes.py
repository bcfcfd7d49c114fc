"""Attributes as users write them, brought into the one form that terms hold and rules expect.

An attribute is known by its name, so an operator with an `axis` gets negative axes without saying so.
An operator that takes something else under a name, or has another default, says so in its `attributes`.
Rules build terms all the time: each function here first tests for the normal form, and returns that at once.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Constant, constant
from eqsat.graph.dims import Dim, Shape, Sym
from eqsat.graph.types import FLOAT32, DType, Mismatch
from eqsat.ops.op import Op, Term, is_pattern
from eqsat.ops.sliding import Sliding
from eqsat.ops.windows import END, WHOLE, Window, window

Operands = Sequence[Term]
REQUIRED: Any = object()


class Attribute(NamedTuple):
    takes: str  # in the words of the reference and of error messages
    normal: Callable[[Any, Operands], Any]  # raises TypeError or ValueError for what it does not take
    default: Any = REQUIRED


def attribute(op: Op, name: str) -> Attribute:
    """The attributes of a user's own operator, and of leaves such as Input, stay as they are given."""
    if type(op) is not Op or op.kernel is None:
        return ANYTHING
    return op.attributes.get(name) or ATTRIBUTES.get(name, ANYTHING)


def gathered(op: Op, given: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """A value for each attribute: by position, by keyword, or its default."""
    missing = op.attrs[len(given) :]
    if "sliding" in missing and "sliding" not in keywords:
        keywords["sliding"] = tuple(keywords.pop(name, usual) for name, usual in zip(Sliding._fields, (1, 1, 0)))
    values = [*given, *(keywords.pop(name, attribute(op, name).default) for name in missing)]
    if keywords:
        raise TypeError(f"{op} takes {op.parameters}, and no further '{next(iter(keywords))}'")
    if lacking := [name for name, value in zip(op.attrs, values) if value is REQUIRED]:
        raise TypeError(f"{op} takes {op.parameters}, and '{lacking[0]}' is missing")
    return values


def with_default(op: Op, name: str) -> str:
    if name == "sliding":
        return "sliding=(1, 1, 0)"
    default = attribute(op, name).default
    return name if default is REQUIRED else f"{name}={default:g}" if type(default) is float else f"{name}={default!r}"


def _shape_of(operands: Operands) -> Shape:
    if is_pattern(operands[0]):
        raise Mismatch("a pattern has no shapes; write this attribute in full, or make it a variable")
    return operands[0].shape


def _integer(value: Any, least: float = -math.inf) -> int:
    if (type(value) is not int and not isinstance(value, Integral)) or int(value) < least:
        raise ValueError
    return int(value)


def _items(value: Any) -> tuple[Any, ...]:
    """A lone item stands for a list of one."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _dim(value: Any, least: float = -math.inf) -> Dim:
    return value if isinstance(value, Sym) else dims.size(value) if isinstance(value, str) else _integer(value, least)


def _sizes(value: Any, operands: Operands) -> Shape:
    if type(value) is tuple and _are_sizes(value):
        return value
    return tuple([_dim(item, 0) for item in _items(value)])


def _are_sizes(items: tuple[Any, ...]) -> bool:
    for item in items:  # noqa: SIM110, as a generator takes three times as long
        if not (item >= 0 if type(item) is int else type(item) is Sym):
            return False
    return True


def _new_shape(value: Any, operands: Operands) -> Shape:
    if type(value) is tuple and _are_sizes(value):
        return value
    shape = [_dim(item, -1) for item in _items(value)]
    if -1 in shape:
        old, rest = _shape_of(operands), [dim for dim in shape if dim != -1]
        left = dims.exact_quotient(dims.product(old), dims.product(rest))
        if left is None or len(rest) < len(shape) - 1:
            raise Mismatch(f"no size in place of -1 makes {shape} of {list(old)}")
        shape[shape.index(-1)] = left
    return tuple(shape)


def _axis(value: Any, operands: Operands) -> int:
    axis, known = value if type(value) is int else _integer(value), operands[0]._facts
    if axis >= 0 and (known is None or known.shape is None or axis < len(known.shape)):
        return axis
    if is_pattern(operands[0]):
        return axis
    if not -(rank := operands[0].rank) <= axis < rank:
        raise Mismatch(f"{operands[0].facts.type} has no axis {axis}")
    return axis % rank


def _axes(value: Any, operands: Operands) -> tuple[int, ...]:
    if value is None:
        return tuple(range(len(_shape_of(operands))))
    axes = sorted([_axis(item, operands) for item in (value if type(value) is tuple else _items(value))])
    if len(set(axes)) < len(axes):
        raise ValueError
    return tuple(axes)


def _perm(value: Any, operands: Operands) -> tuple[int, ...]:
    if type(value) is tuple and _are_sizes(value):
        return value
    if value is None:
        return tuple(reversed(range(len(_shape_of(operands)))))
    perm = [*map(_integer, value)]
    return tuple(axis + len(perm) if axis < 0 else axis for axis in perm)


def _repeats(value: Any, operands: Operands) -> Shape:
    repeats, known = _sizes(value, operands), operands[0]._facts
    if known and known.shape is not None and len(known.shape) != len(repeats):
        raise ValueError
    return repeats


def sliced(part: slice, length: Dim) -> Window:
    """What Python's slice takes of an axis."""
    step = 1 if part.step is None else _integer(part.step)
    first, last = (0, END) if step > 0 else (-1, -END)
    start, stop = first if part.start is None else _dim(part.start), last if part.stop is None else _dim(part.stop)
    if step == 0:
        raise ValueError
    if step < 0 and isinstance(length, int) and isinstance(start, int) and start < -length:
        return window(0, 0, 1, length)  # where ONNX would start at the first element
    return window(start, stop, step, length)


def _windows(value: Any, operands: Operands) -> tuple[Window, ...]:
    known = operands[0]._facts
    is_whole = type(value) is tuple and (known is None or known.shape is None or len(known.shape) == len(value))
    if is_whole and all(type(item) is tuple and len(item) == 3 for item in value):
        return value  # type: ignore[no-any-return]
    parts = [item if isinstance(item, slice) else tuple(item) for item in _items(value)]
    if is_pattern(operands[0]) and not any(isinstance(part, slice) for part in parts):
        return tuple(parts)  # type: ignore[arg-type]
    if len(parts) > len(shape := _shape_of(operands)):
        raise ValueError
    windows = [sliced(p, n) if isinstance(p, slice) else _window(p) for p, n in zip(parts, shape)]
    return (*windows, *(WHOLE,) * (len(shape) - len(parts)))


def _window(part: tuple[Any, ...]) -> Window:
    start, stop, step = part
    return _dim(start), _dim(stop), _integer(step)


def _pairs(value: Any, count: Callable[[], int]) -> tuple[tuple[Dim, Dim], ...]:
    """From one number, one for each axis, ONNX's flat list of all beginnings and then all ends, or pairs."""
    items = _items(value)
    if any(isinstance(item, Iterable) and not isinstance(item, str) for item in items):
        return tuple([(_dim(before), _dim(after)) for before, after in items])
    flat, axes = [*map(_dim, items)], count()
    flat *= 2 * axes if len(flat) == 1 else 2 if len(flat) == axes else 1
    return tuple(zip(flat[:axes], flat[axes:], strict=True))


def _pads(value: Any, operands: Operands) -> tuple[tuple[Dim, Dim], ...]:
    return _pairs(value, lambda: len(_shape_of(operands)))


def _spatial(value: Any, operands: Operands, least: int = 1) -> tuple[int, ...]:
    """One number stands for every spatial axis."""
    items = value if isinstance(value, Iterable) else [value] * (len(_shape_of(operands)) - 2)
    return tuple([_integer(item, least) for item in items])


def _sliding(value: Any, operands: Operands) -> Sliding:
    if type(value) is Sliding and {*map(type, value)} == {tuple}:
        return value
    strides, dilations, pads = value
    strides, dilations = _spatial(strides, operands), _spatial(dilations, operands)
    pairs = tuple((_integer(before, 0), _integer(after, 0)) for before, after in _pairs(pads, lambda: len(strides)))
    return Sliding(strides, dilations, pairs)


def _number(value: Any, operands: Operands) -> Any:
    if type(value) is not float and not isinstance(value, Real):
        raise TypeError
    return value


def _element(value: Any, operands: Operands) -> Constant:
    if isinstance(value, Constant):
        return value
    if operands and is_pattern(operands[0]):
        raise Mismatch("a pattern has no element type; make this attribute a variable, and test it in a guard")
    dtype = operands[0].dtype if operands else FLOAT32 if type(value) is float else None
    return constant(np.asarray(_number(value, operands), dtype))


def _flag(value: Any, operands: Operands) -> bool:
    if value not in (False, True):
        raise ValueError
    return bool(value)


def _dtype(value: Any, operands: Operands) -> DType:
    dtype: DType = np.dtype(value)
    return dtype


def real(default: float) -> Attribute:
    """ONNX holds such an attribute as a float32."""
    return Attribute("a number", _number, float(np.float32(default)))


def one_of(*options: str) -> Attribute:
    """The first is the default."""
    return Attribute(f"one of {', '.join(options)}", lambda value, _: options[options.index(value)], options[0])


def _count(default: int) -> Attribute:
    return Attribute("a whole number from 1 up", lambda n, _: _integer(n, 1), default)


ANYTHING = Attribute("any value", lambda value, operands: tuple(value) if type(value) is list else value)
AXIS = Attribute("an axis; a negative one counts from the end", _axis)
FLAG = Attribute("True or False", _flag, False)
WHOLE_NUMBER = Attribute("a whole number", lambda n, _: _integer(n), 0)
NEVER_NEGATIVE = WHOLE_NUMBER._replace(normal=lambda n, _: _integer(n, 0))
ELEMENT = Attribute("a number", _element)
LENGTHS = Attribute("a list of the parts' lengths", _sizes)
NEW_SHAPE = Attribute("a list of sizes or names, of which one may be -1", _new_shape)
_DTYPE = Attribute("an element type, such as 'float32'", _dtype)
ATTRIBUTES = {
    "axis": AXIS,
    "axes": Attribute("an axis, a list of different axes, or None for all", _axes, None),
    "keepdims": FLAG,
    "perm": Attribute("the axes in their new order, or None to reverse them", _perm, None),
    "shape": Attribute("a list of sizes or names", _sizes),
    "repeats": Attribute("a count for each axis", _repeats),
    "windows": Attribute("a slice or a (start, stop, step) for each axis", _windows),
    "pads": Attribute("a (before, after) for each axis, or one number for all", _pads),
    "sliding": Attribute(
        "(strides, dilations, pads), which also go by keyword; each is a number, or has one for each spatial axis, "
        "and pads may be (before, after) pairs",
        _sliding,
    ),
    "kernel": Attribute("a length, or one for each spatial axis", _spatial),
    "output_padding": Attribute("a length, or one for each spatial axis", lambda n, xs: _spatial(n, xs, 0), 0),
    "groups": _count(1),
    "count": _count(1),
    "count_pads": FLAG,
    "flip_a": FLAG,
    "flip_b": FLAG,
    "to": _DTYPE,
    "dtype": _DTYPE._replace(default="int64"),
    "low": real(-math.inf),
    "high": real(math.inf),
    "epsilon": real(1e-5),
    "alpha": real(1),
    "index": Attribute("a whole number from 0 up", lambda n, _: _integer(n, 0)),
}
