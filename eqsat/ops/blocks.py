"""Moving square blocks of pixels into the channels of an image, and back."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.graph import Array, Mismatch, Shape, dims
from eqsat.graph.types import same_size
from eqsat.ops.axes import Axes
from eqsat.ops.draws import SIZES, Place
from eqsat.ops.facts import Facts, Trait, concrete
from eqsat.ops.layout import Reshape, Transpose
from eqsat.ops.op import Op, Term
from eqsat.ops.windows import END, WHOLE, Window, window

# The shape into which the operand is split, the new order of those axes, and the shape of the result.
Shuffle = tuple[Shape, tuple[int, ...], Shape]


def _image(shape: Shape, size: int) -> Shape:
    if len(shape) != 4 or size < 1:
        raise Mismatch(f"blocks of {size} in a value of rank {len(shape)}")
    return shape


def depth_to_space(shape: Shape, size: int, channel_first: bool) -> Shuffle:
    """With `channel_first`, the pixels of one block are neighbours among the channels, as in PyTorch."""
    n, depth, h, w = _image(shape, size)
    same_size((c := dims.floordiv(depth, size**2)) * size**2, depth)
    if channel_first:
        return (n, c, size, size, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * size, w * size)
    return (n, size, size, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * size, w * size)


def space_to_depth(shape: Shape, size: int) -> Shuffle:
    n, c, *plane = _image(shape, size)
    h, w = (dims.floordiv(length, size) for length in plane)
    same_size(h * size, plane[0]), same_size(w * size, plane[1])
    return (n, c, h, size, w, size), (0, 3, 5, 1, 2, 4), (n, c * size**2, h, w)


def _draw_blocks(p: Place) -> None:
    n, c, h, w = p.draw.among(1, SIZES["n"]), *(p.draw.pick((1, 2)) for _ in range(3))
    p.operand(0, (n, 4 * c, h, w) if p.op is DepthToSpace else (n, c, 2 * h, 2 * w))
    p.attr("size", 2)
    if p.op is DepthToSpace:
        p.attr("channel_first", p.draw.chance(0.5))


def _shuffling(name: str, attrs: tuple[str, ...], shuffle: Callable[..., Shuffle]) -> Op:
    def kernel(x: Array, *attrs: Any) -> Array:
        split, perm, result = shuffle(x.shape, *attrs)
        return x.reshape(concrete(split)).transpose(perm).reshape(concrete(result))

    def expansion(x: Term, *attrs: Any) -> Term:
        split, perm, result = shuffle(x.shape, *attrs)
        return Reshape(Transpose(Reshape(x, split), perm), result)

    return Op(
        name,
        1,
        attrs,
        lambda x, *attrs: Facts(x.dtype, shuffle(x.dims, *attrs)[2]),
        kernel,
        Trait.MOVES,
        bounds=lambda x, *attrs: x.bounds,
        flops=lambda *_: 0,
        expansion=expansion,
        axes=Axes("nCHW->nCHW"),
        draw=_draw_blocks,
    )


DepthToSpace = _shuffling("DepthToSpace", ("size", "channel_first"), depth_to_space)
SpaceToDepth = _shuffling("SpaceToDepth", ("size",), space_to_depth)


def phases_of(shape: Shape, windows: Sequence[Sequence[Window]]) -> tuple[int, list[int]]:
    """Of slices that take every n-th pixel from each place in a block: n, and where SpaceToDepth puts each slice."""
    size = math.isqrt(len(windows))
    if len(shape) != 4 or size < 2 or any(dims.exact_quotient(length, size) is None for length in shape[2:]):
        raise Mismatch("the image does not divide into blocks")
    starts = [[window(start, END, size, length) for start in range(size)] for length in shape[2:]]
    phases = [(WHOLE, WHOLE, *own) for own in itertools.product(*starts)]
    if len(phases) != len(windows) or set(phases) != set(windows):
        raise Mismatch("the slices are not the places of a block")
    return size, [phases.index(tuple(own)) for own in windows]
