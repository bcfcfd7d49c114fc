"""Operators that move elements and compute nothing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Constant, Derived, Literal, literal
from eqsat.graph.dims import Dim, Shape
from eqsat.graph.types import FLOAT32, INT64, Array, Mismatch, aligned, broadcast_shapes, replaced, same_size
from eqsat.ops.attributes import AXIS, ELEMENT, LENGTHS, NEW_SHAPE, one_of
from eqsat.ops.axes import Axes, Labels, mixing, per_axis
from eqsat.ops.bounds import Bounds, hull
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.draws import SIZES, Place
from eqsat.ops.facts import Facts, Trait, of_constant
from eqsat.ops.folding import recipe_of
from eqsat.ops.formulas import mapped, objects, select
from eqsat.ops.op import Const, Op, infer
from eqsat.ops.windows import END, WHOLE, Window, as_slice, window, window_length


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


def _draw_reshape(p: Place) -> None:
    shape = p.fixed("shape", p.shape)
    x = p.operand(0, p.draw.regrouped(shape), bounds=p.want.bounds)
    fits = dims.product(x.shape) == dims.product(shape)
    if dims.product(p.attr("shape", shape if fits else p.draw.regrouped(x.shape))) != dims.product(x.shape):
        raise Mismatch("the sizes differ")


def _draw_transpose(p: Place) -> None:
    perm = p.fixed("perm", p.draw.permutation(len(p.shape)))
    shape = p.shape if len(perm) == len(p.shape) else p.draw.shape(len(perm))
    x = p.operand(0, tuple(shape[perm.index(axis)] for axis in range(len(perm))))
    p.attr("perm", perm if len(perm) == x.rank else p.draw.permutation(x.rank))


def _draw_expand(p: Place) -> None:
    x = p.operand(0, p.draw.narrowed(p.shape))
    p.attr("shape", Expand(x, p.shape).shape)


def _draw_tile(p: Place) -> None:
    x = p.operand(0, aligned(p.draw.narrowed(p.shape), len(p.shape)))
    p.attr("repeats", tuple(p.draw.pick((1, 2, 1, 1, 3, SIZES["m"], 0)) for _ in x.shape))


def _draw_window(p: Place, length: Dim) -> Window:
    start, stop = p.draw.among(0, 0, 0, 1, 1, 2, -1, -2, SIZES["n"]), p.draw.among(END, END, END, 1, 2, 3, -1, length)
    if p.draw.chance(0.1):
        return window(p.draw.among(-1, start), p.draw.among(-END, start), p.draw.pick((-1, -2)), length)
    return window(start, stop, p.draw.pick((*[1] * 14, 2, 3)), length)


def _draw_slice(p: Place) -> None:
    shape = p.shape or (2,)
    axis, before, after = p.draw.axis(len(shape)), p.draw.below(3), p.draw.below(3)
    x = p.operand(0, longer := replaced(shape, axis, before + shape[axis] + after))
    windows = [_draw_window(p, dim) if i == axis or p.draw.chance(0.1) else WHOLE for i, dim in enumerate(x.shape)]
    if x.shape == longer and p.draw.chance(0.5):
        windows[axis] = window(before, -after or END, 1, longer[axis])
    if len(p.attr("windows", tuple(windows))) != x.rank:
        raise Mismatch("the ranks differ")


def _draw_concat(p: Place) -> None:
    shape = p.shape or (2,)
    axis = p.attr("axis", p.draw.axis(len(shape)))
    shape = shape if axis < len(shape) else p.draw.shape(axis + 1)
    left = shape[axis]
    for i in range(p.count):
        rest = [left] if i == p.count - 1 else [dims.floordiv(left, 2)] if isinstance(left, int) else []
        length = rest[0] if rest and dims.never_negative(rest[0]) and p.draw.chance(0.6) else p.draw.dim()
        shape = p.operand(i, replaced(shape, axis, length)).shape
        left -= shape[axis]


def _draw_split(p: Place) -> None:
    shape = p.shape or (2,)
    axis = p.attr("axis", p.draw.axis(len(shape)))
    first = length if isinstance(length := shape[axis], int) else 2
    sizes = p.attr("sizes", (first, *(p.draw.pick((first, first, 1, 2, 0)) for _ in range(p.draw.pick((1, 2))))))
    p.operand(0, replaced(shape, axis, sum(sizes)))


def _draw_gather(p: Place) -> None:
    count = 1 if p.op is GatherElements else p.draw.pick((1, 1, 0, 2))
    axis = p.attr("axis", p.draw.below(max(len(p.shape) - count, 0) + 1))
    x = p.operand(0, (*p.shape[:axis], p.draw.among(2, 3, 4, 1, SIZES["m"]), *p.shape[axis + count :]))
    length = known if isinstance(known := x.shape[axis], int) else 2
    shape = p.shape if p.op is GatherElements else p.shape[axis : axis + count]
    p.operand(1, shape, INT64, Bounds(-length, length - 1))


def _draw_pad(p: Place) -> None:
    spatial = p.draw.chance(0.6)
    amounts: Shape = (0, 0, 0, 1, 1, 2) if spatial else (0, 0, 0, 0, 1, 1, 2, -1, SIZES["n"])
    pads = [(p.draw.pick(amounts), p.draw.pick(amounts)) for _ in range(6)]
    pads[:2] = [(0, 0)] * 2 if spatial and len(p.shape) > 2 else pads[:2]
    inner = (dim - a - b if dims.span(dim - a - b)[0] > 0 else dim for dim, (a, b) in zip(p.shape, pads))
    x = p.operand(0, tuple(inner))
    p.attr("pads", tuple(pads[: x.rank]))
    p.attr("mode", p.draw.pick(("constant", "constant", "edge", "reflect", "wrap")))
    if (
        p.attr("value", literal(p.draw.pick((0, 0, 0, 0, 1, -1 if x.dtype.kind in "fi" else 1)), x.dtype)).dtype
        != x.dtype
    ):
        raise Mismatch("the element types differ")


def _draw_shape(p: Place) -> None:
    rank = p.operand(0, p.draw.shape(), FLOAT32).rank
    p.attr("end", max(p.attr("start", p.draw.below(rank)), rank - p.draw.below(2)))


def _gather_formula(op: Op, x: Array, indices: Array, axis: int) -> Array:
    """For indices that are formulas: each element chooses among what the kernel gives for each possible index."""
    if not indices.size:  # then the axis may be empty too, and no option would give the shape
        return objects(op.run([x, indices.astype(int)], (axis,)))
    options = [op.run([x, np.full(indices.shape, i)], (axis,)) for i in range(x.shape[axis])]
    trailing = (1,) * (x.ndim - axis - 1) if op is Gather else ()
    return mapped(select, indices.reshape(indices.shape + trailing), *options)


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
    attributes={"shape": NEW_SHAPE},
    draw=_draw_reshape,
    doc="x: The same elements in another shape. It also stands for Squeeze, Unsqueeze and Flatten.",
)
Transpose: Op = _moving(
    "Transpose",
    1,
    ("perm",),
    _transpose_type,
    _transpose,
    shortcut=_transposed_weight,
    axes=Axes(_transpose_axes),
    draw=_draw_transpose,
    doc="x: Axis `i` of the result is axis `perm[i]` of `x`. `x.T` reverses the axes.",
)
Expand = _moving(
    "Expand",
    1,
    ("shape",),
    lambda x, shape: Facts(x.dtype, broadcast_shapes(x.dims, shape)),
    lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)),
    draw=_draw_expand,
    doc="x: `x` broadcast with `shape`.",
)
Tile = _moving(
    "Tile",
    1,
    ("repeats",),
    lambda x, repeats: Facts(x.dtype, tuple(dim * times for dim, times in _by_axis(x, repeats, "repeats"))),
    np.tile,
    axes=per_axis("repeats", 1),
    draw=_draw_tile,
    doc="x: `x` repeated along each axis.",
)
Slice = _moving(
    "Slice",
    1,
    ("windows",),
    lambda x, windows: Facts(x.dtype, tuple(window_length(own, dim) for dim, own in _by_axis(x, windows, "windows"))),
    lambda x, windows: x[(*map(as_slice, windows, x.shape), ...)],
    traits=Trait.PARTIAL,
    shortcut=_sliced_weight,
    axes=per_axis("windows", WHOLE),
    draw=_draw_slice,
    doc="x: A part of each axis. `x[1:, ::2]` is the short way to write one.",
)
Concat: Op = _moving(
    "Concat",
    None,
    ("axis",),
    _concat_type,
    np.concatenate,
    bounds=lambda operands, axis: hull(*(x.bounds for x in operands)),
    axes=Axes(lambda shapes, axis: mixing(len(shapes[0]), [axis], operands=len(shapes))),
    draw=_draw_concat,
    doc="[x, ...]: The operands joined along `axis`.",
)
Split = _moving(
    "Split",
    1,
    ("axis", "sizes"),
    _split_type,
    lambda x, axis, sizes: np.split(x, np.cumsum(sizes)[:-1], axis),
    axes=Axes(lambda x, axis, sizes: mixing(len(x), [axis])),
    attributes={"sizes": LENGTHS},
    draw=_draw_split,
    doc="x: `x` cut along `axis`. `Pick` takes one of the parts.",
)
Gather: Op = _moving(
    "Gather",
    2,
    ("axis",),
    lambda x, indices, axis: Facts(x.dtype, x.dims[:axis] + indices.dims + x.dims[axis + 1 :]),
    _gather,
    traits=Trait.PARTIAL,
    axes=Axes(_gather_axes),
    attributes={"axis": AXIS._replace(default=0)},
    draw=_draw_gather,
    formula=lambda dtype, *args: _gather_formula(Gather, *args),
    doc="x, indices: The entries of `x` at `indices` along `axis`, as `numpy.take` gives them.",
)
GatherElements: Op = _moving(
    "GatherElements",
    2,
    ("axis",),
    lambda x, indices, axis: Facts(x.dtype, indices.dims),
    _gather_elements,
    traits=Trait.PARTIAL,
    attributes={"axis": AXIS._replace(default=0)},
    draw=_draw_gather,
    formula=lambda dtype, *args: _gather_formula(GatherElements, *args),
    doc="x, indices: As `numpy.take_along_axis`; the result has the shape of `indices`.",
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
    attributes={"mode": one_of("constant", "edge", "reflect", "wrap"), "value": ELEMENT._replace(default=0)},
    draw=_draw_pad,
    doc="x: `x` with elements added at both ends of each axis. A negative amount cuts some off.",
)
ShapeOf = Op(
    "Shape",
    1,
    ("start", "end"),
    lambda x, start, end: Facts(INT64, (len(x.dims[start:end]),), contents=x.dims[start:end]),
    lambda x, start, end: np.array(x.shape[start:end], np.int64),
    Trait.VIEW,
    kinds="fiub",
    draw=_draw_shape,
    doc="x: `x.shape[start:end]` as an int64 vector. It is imported as `ShapeOf`.",
)
