"""Operators that move elements and compute nothing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Constant, Derived, Literal
from eqsat.graph.dims import Dim, Shape
from eqsat.graph.types import INT64, Array, Mismatch, broadcast_shapes, replaced, same_size
from eqsat.ops.axes import Axes, Labels, mixing, per_axis
from eqsat.ops.bounds import Bounds, hull
from eqsat.ops.elementwise import common_dtype
from eqsat.ops.facts import Facts, Trait, of_constant
from eqsat.ops.folding import recipe_of
from eqsat.ops.op import Const, Op, infer

# A slice of one axis as ONNX has it: negative bounds count from the end, and both are clamped.
Window = tuple[Dim, Dim, int]
END = 2**63 - 1
WHOLE: Window = (0, END, 1)


def window(start: Dim, stop: Dim, step: int, length: Dim) -> Window:
    """The one way in which we write this slice of an axis of this length."""
    if isinstance(length, int) and isinstance(start, int) and isinstance(stop, int):
        taken = range(length)[_as_slice((start, stop, step), length)]
        if len(taken) <= 1:
            taken = range(taken[0], taken[0] + 1) if taken else range(0)
        if taken.step < 0:
            return taken[0], taken[-1] - 1 if taken[-1] else -END, taken.step
        last = taken[-1] + 1 if taken else 0
        return taken.start, END if last == length else last, taken.step
    # Exporters write "to the end" as the largest 32-bit or 64-bit integer.
    if step > 0 and (stop == length or dims.span(stop)[0] >= 2**31 - 1):
        stop = END
    return 0 if step > 0 and dims.span(start)[1] <= -(2**31) else start, stop, step


def window_length(window: Window, length: Dim) -> Dim:
    start, stop, step = window
    if window == WHOLE:
        return length
    if isinstance(length, int) and isinstance(start, int) and isinstance(stop, int):
        return len(range(length)[_as_slice(window, length)])
    if step < 0:
        if start in (-1, END) and dims.span(stop)[1] <= -(2**31):
            return dims.floordiv(length - step - 1, -step)
        raise Mismatch("a backward slice of a dynamic axis is modelled only if it is whole")
    last = length if stop == END else dims.position(stop, length)
    if dims.never_negative(start, [length]):
        distance = last - start
    elif isinstance(start, int) and stop == END:
        distance = dims.minimum(-start, length)
    else:
        distance = last - dims.position(start, length)
    if not dims.never_negative(distance, [length]):
        distance = dims.maximum(distance, 0)
    return dims.floordiv(distance + step - 1, step)


def _as_slice(window: Any, length: int) -> slice:
    start, stop, step = window
    # Going backwards, ONNX clamps a start before the axis to its first element, where Python takes nothing.
    return slice(max(start, -length) if step < 0 else start, stop, step)


def _reshape_type(x: Facts, shape: Shape) -> Facts:
    if x.shape is not None:
        same_size(dims.product(x.shape), dims.product(shape))
    return Facts(x.dtype, shape)


def _transpose_type(x: Facts, perm: tuple[int, ...]) -> Facts:
    if sorted(perm) != list(range(len(perm if x.shape is None else x.shape))):
        raise Mismatch(f"{list(perm)} is no order of the axes of {x.type}")
    return Facts(x.dtype, None if x.shape is None else tuple(x.shape[axis] for axis in perm))


def _transpose(x: Array, perm: tuple[int, ...]) -> Array:
    if perm != (1, 0) or min(x.shape) < 256:
        return x.transpose(perm)
    # In tiles, which stay in the cache: several times as fast on a weight matrix.
    result, tile = np.empty(x.shape[::-1], x.dtype), 64
    for row in range(0, x.shape[0], tile):
        result[:, row : row + tile] = x[row : row + tile].T
    return result


def _concat_type(operands: Sequence[Facts], axis: int) -> Facts:
    shape = operands[0].dims
    for other in operands[1:]:
        if len(other.dims) != len(shape):
            raise Mismatch(f"{operands[0].type} and {other.type} differ in rank")
        shape = tuple(a if i == axis else same_size(a, b) for i, (a, b) in enumerate(zip(shape, other.dims)))
    return Facts(common_dtype(*operands), replaced(shape, axis, dims.total(x.dims[axis] for x in operands)))


def _split_type(x: Facts, axis: int, sizes: tuple[int, ...]) -> Facts:
    same_size(x.dims[axis], sum(sizes))
    whole = x._replace(shape=replaced(x.dims, axis, sum(sizes)))
    parts, start = [], 0
    for size in sizes:
        windows = replaced((WHOLE,) * len(x.dims), axis, window(start, start + size, 1, sum(sizes)))
        parts.append(infer(Slice, (windows,), (whole,)))
        start += size
    return Facts(x.dtype, x.shape, parts=tuple(parts))


def _by_axis(x: Facts, items: Sequence[Any], what: str) -> Iterator[tuple[Dim, Any]]:
    """Each dimension with its item of an attribute that has one for every axis."""
    if len(items) != len(x.dims):
        raise Mismatch(f"{len(items)} {what} for {x.type}")
    return zip(x.dims, items)


def _pad_type(x: Facts, pads: tuple[tuple[Dim, Dim], ...], mode: str, value: Literal) -> Facts:
    shape = tuple(dim + before + after for dim, (before, after) in _by_axis(x, pads, "pairs of pads"))
    if any(dims.span(dim)[1] < 0 for dim in shape):
        raise Mismatch("more is cut off than there is")
    return Facts(x.dtype, shape)


def _pad(x: Array, pads: tuple[tuple[int, int], ...], mode: Any, value: Literal) -> Array:
    if not pads:
        return x
    added = [(max(before, 0), max(after, 0)) for before, after in pads]
    if mode != "constant":
        if added != list(pads):
            raise ValueError("runtimes disagree on whether to cut or to pad first")
        return np.asarray(np.pad(x, added, mode))
    padded = np.pad(x, added, constant_values=value.array().item())
    return padded[tuple(slice(max(-a, 0), n - max(-b, 0)) for (a, b), n in zip(pads, padded.shape))]


def _gather(x: Array, indices: Array, axis: int) -> Any:
    if indices.size and not -x.shape[axis] <= indices.min() <= indices.max() < x.shape[axis]:
        raise IndexError("an index is out of range")  # which numpy overlooks where the result is empty
    return np.take(x, indices, axis)


def _gather_elements(x: Array, indices: Array, axis: int) -> Array:
    corner = tuple(slice(None) if i == axis else slice(n) for i, n in enumerate(indices.shape))
    return np.take_along_axis(x[corner], indices, axis)


# A weight that is moved there and back is the same weight. Otherwise rules would find new ones for ever.
def _reshaped_weight(value: Constant, shape: Shape) -> Constant | None:
    if value.shape == shape:
        return value
    return (earlier := recipe_of(value, Reshape)) and Reshape(Const(earlier[0]), shape).facts.value


def _transposed_weight(value: Constant, perm: tuple[int, ...]) -> Constant | None:
    if list(perm) == sorted(perm):
        return value
    if not (earlier := recipe_of(value, Transpose)):
        return None
    source, (first,) = earlier
    return Transpose(Const(source), [first[axis] for axis in perm]).facts.value


def _sliced_weight(value: Constant, windows: tuple[Window, ...]) -> Constant | None:
    if not isinstance(value, Derived) or value.key[0] is not Concat:
        return None
    (axis,), start = value.key[1], 0
    for part in value.operands:
        own = window(start, start := start + part.shape[axis], 1, value.shape[axis])
        if windows == replaced((WHOLE,) * len(windows), axis, own):
            return part
    return None


def _transpose_axes(x: Shape, perm: tuple[int, ...]) -> Labels:
    own = mixing(len(x), ()).result
    return Labels((own,), tuple(own[axis] for axis in perm))


def _gather_axes(x: Shape, indices: Shape, axis: int) -> Labels:
    own, theirs = mixing(len(x), [axis]).result, tuple(f"i{i}" for i in range(len(indices)))
    return Labels((own, theirs), own[:axis] + theirs + own[axis + 1 :])


def _same_bounds(x: Facts, *rest: Any) -> Bounds:
    return x.bounds


def _moving(name: str, arity: int | None, attrs: tuple[str, ...], type: Any, kernel: Any, **more: Any) -> Op:
    more.setdefault("bounds", _same_bounds)
    more.setdefault("flops", lambda *_: 0)
    return Op(name, arity, attrs, type, kernel, more.pop("traits", Trait.NONE) | Trait.MOVES, **more)


# Squeeze, Unsqueeze and Flatten are all Reshape, whose attribute is the result's shape, with no -1 or copying 0.
Reshape: Op = _moving(
    "Reshape",
    1,
    ("shape",),
    _reshape_type,
    lambda x, shape: x.reshape(shape),
    traits=Trait.VIEW,
    shortcut=_reshaped_weight,
)
Transpose: Op = _moving(
    "Transpose",
    1,
    ("perm",),
    _transpose_type,
    _transpose,
    shortcut=_transposed_weight,
    axes=Axes(_transpose_axes),
)
Expand = _moving(
    "Expand",
    1,
    ("shape",),
    lambda x, shape: Facts(x.dtype, broadcast_shapes(x.dims, shape)),
    lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
)
Tile = _moving(
    "Tile",
    1,
    ("repeats",),
    lambda x, repeats: Facts(x.dtype, tuple(dim * times for dim, times in _by_axis(x, repeats, "repeats"))),
    np.tile,
    axes=per_axis("repeats", 1),
)
Slice = _moving(
    "Slice",
    1,
    ("windows",),
    lambda x, windows: Facts(x.dtype, tuple(window_length(own, dim) for dim, own in _by_axis(x, windows, "windows"))),
    lambda x, windows: x[(*map(_as_slice, windows, x.shape), ...)],
    traits=Trait.PARTIAL,
    shortcut=_sliced_weight,
    axes=per_axis("windows", WHOLE),
)
Concat: Op = _moving(
    "Concat",
    None,
    ("axis",),
    _concat_type,
    np.concatenate,
    bounds=lambda operands, axis: hull(*(x.bounds for x in operands)),
    axes=Axes(lambda shapes, axis: mixing(len(shapes[0]), [axis], operands=len(shapes))),
)
Split = _moving(
    "Split",
    1,
    ("axis", "sizes"),
    _split_type,
    lambda x, axis, sizes: np.split(x, np.cumsum(sizes)[:-1], axis),
    axes=Axes(lambda x, axis, sizes: mixing(len(x), [axis])),
)
Gather = _moving(
    "Gather",
    2,
    ("axis",),
    lambda x, indices, axis: Facts(x.dtype, x.dims[:axis] + indices.dims + x.dims[axis + 1 :]),
    _gather,
    traits=Trait.PARTIAL,
    axes=Axes(_gather_axes),
)
GatherElements = _moving(
    "GatherElements",
    2,
    ("axis",),
    lambda x, indices, axis: Facts(x.dtype, indices.dims),
    _gather_elements,
    traits=Trait.PARTIAL,
)
Pad = _moving(
    "Pad",
    1,
    ("pads", "mode", "value"),
    _pad_type,
    _pad,
    bounds=lambda x, pads, mode, value: hull(x.bounds, of_constant(value).bounds),
    finite=lambda x, pads, mode, value: of_constant(value).bounds.finite,
    axes=per_axis("pads", (0, 0), filled=lambda x, *_: range(len(x.dims))),
)
ShapeOf = Op(
    "Shape",
    1,
    ("start", "end"),
    lambda x, start, end: Facts(INT64, (len(x.dims[start:end]),), contents=x.dims[start:end]),
    lambda x, start, end: np.array(x.shape[start:end], np.int64),
    Trait.VIEW,
)
