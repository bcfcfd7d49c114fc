"""What exporters and quantizers leave behind: operators that they spell out, repeat or guard."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from eqsat.graph import Shape, dims
from eqsat.graph.constants import Literal
from eqsat.graph.types import FLOAT32, INT64, aligned
from eqsat.ops import (
    Concat,
    Gather,
    IsNaN,
    MaxPool,
    Pad,
    Reshape,
    Slice,
    Sliding,
    Softmax,
    Term,
    Transpose,
    Where,
    const,
)
from eqsat.ops.blocks import DepthToSpace, SpaceToDepth, depth_to_space, space_to_depth
from eqsat.ops.facts import concrete
from eqsat.ops.layout import END, WHOLE, Window, window
from eqsat.ops.quantization import Dequantize, Quantize
from eqsat.ops.statistics import InstanceNorm
from eqsat.rules import CONSTANT, FINITE, any_of, broadcast, each, filled, same_type, variables

from .common import MODERATE, WIDE, axis, c, s, t, x
from .families import ATTENTION, CONVOLUTIONS, LAYOUT, QUANTIZED

mask, keep, perm, pads, value, kernel, sliding, epsilon = variables("mask keep perm pads value kernel sliding epsilon")
(windows,) = variables("windows")
scale, shift, zero = variables("scale shift zero", CONSTANT)
shuffle = any_of("shuffle", (DepthToSpace, SpaceToDepth))


def without_ones(shape: Shape, perm: tuple[int, ...]) -> tuple[Shape, list[int]]:
    """A transpose, with the axes of size 1 left out."""
    kept = [axis for axis, dim in enumerate(shape) if dim != 1]
    return tuple(shape[axis] for axis in kept), [kept.index(axis) for axis in perm if axis in kept]


def as_blocks(x: Term, s: Shape, perm: tuple[int, ...], t: Shape) -> Iterator[Term]:
    if len(t) != 4 or x.rank != 4:
        return
    up, down = dims.exact_quotient(t[2], x.shape[2]), dims.exact_quotient(x.shape[2], t[2])
    ways: list[tuple[Any, ...]] = []
    if isinstance(up, int) and up > 1:
        ways += [(DepthToSpace, depth_to_space, up, channel_first) for channel_first in (False, True)]
    if isinstance(down, int) and down > 1:
        ways.append((SpaceToDepth, space_to_depth, down))
    for op, steps, *attrs in ways:
        split, order, result = steps(x.shape, *attrs)
        if result == t and without_ones(split, order) == without_ones(s, perm):
            yield op(x, *attrs)


def phases_as_blocks(x: Term, windows: Sequence[Sequence[Window]]) -> Term | None:
    """The slices take every n-th pixel from each of the n * n places in a block, in any order."""
    size = math.isqrt(len(windows))
    if x.rank != 4 or size < 2 or any(dims.exact_quotient(length, size) is None for length in x.shape[2:]):
        return None
    starts = [[window(start, END, size, length) for start in range(size)] for length in x.shape[2:]]
    phases = [(WHOLE, WHOLE, *own) for own in itertools.product(*starts)]
    if len(phases) != len(windows) or set(phases) != set(windows):
        return None
    blocks, (batch, channels) = SpaceToDepth(x, size), x.shape[:2]
    if (order := [phases.index(own) for own in windows]) == sorted(order):
        return blocks
    by_phase = Reshape(blocks, (batch, len(order), channels, *blocks.shape[2:]))
    return Reshape(Gather(by_phase, const(order, INT64), 1), blocks.shape)


def is_invertible(x: Term, scale: Term) -> bool:
    """Multiplying an integer of up to 16 bits by the scale, and dividing again, misses it by less than a half."""
    return x.dtype.itemsize <= 2 and scale.dtype == FLOAT32 and 1e-30 < scale.bounds.low <= scale.bounds.high < 1e30


def per_channel(c: Term, x: Term) -> Term | None:
    """A constant that is broadcast to `x`, as a vector for its channels."""
    batch, channels, *plane = aligned(c.shape, x.rank)
    return Reshape(c, (channels,)) if {batch, *plane} == {1} else None


def scaled_norm(x: Term, scale: Term, shift: Term, epsilon: float, c: Term) -> Term | None:
    return None if (k := per_channel(c, x)) is None else InstanceNorm(x, scale * k, shift * k, epsilon)


def shifted_norm(x: Term, scale: Term, shift: Term, epsilon: float, c: Term) -> Term | None:
    return None if (k := per_channel(c, x)) is None else InstanceNorm(x, scale, shift + k, epsilon)


def is_moderate(c: Term, scale: Term, shift: Term) -> bool:
    return all(term.bounds.finite and term.bounds.magnitude <= MODERATE for term in (c, scale, shift))


def padded_pool(x: Term, pads: Any, value: Literal, kernel: tuple[int, ...], sliding: Sliding) -> Term | None:
    """Runtimes refuse a pool whose pads are as long as its kernel, or whose image is empty."""
    amounts = concrete(tuple(amount for pair in pads for amount in pair))
    if value.array() != -math.inf or any(amounts[:4]) or min(amounts) < 0 or not dims.all_positive(x.shape[2:]):
        return None
    total = tuple((a + c, b + d) for (a, b), (c, d) in zip(sliding.pads, pads[2:]))
    fits = set(sliding.dilations) == {1} and all(max(pair) < size for pair, size in zip(total, kernel))
    return MaxPool(x, kernel, sliding._replace(pads=total)) if fits else None


def is_wide(x: Term) -> bool:
    return x.dtype in WIDE


def never(root: Term) -> Term:
    return filled(root, False)


LAYOUT.explore(
    "expand-blocks",
    shuffle(x),
    lambda shuffle, x: shuffle.op.expanded([x], shuffle.attrs),
    "Reshape(Transpose(Reshape(x)))",
)
LAYOUT.simplify("fuse-blocks", Reshape(Transpose(Reshape(x, s), perm), t), as_blocks, "DepthToSpace or SpaceToDepth")
LAYOUT.simplify("slices-are-blocks", Concat(each(Slice(x, windows), same=[x]), 1), phases_as_blocks, "SpaceToDepth(x)")
QUANTIZED.simplify("requantize", Quantize(Dequantize(x, scale, zero), scale, zero), broadcast(x), when=is_invertible)
CONVOLUTIONS.simplify(
    "pad-infinity-into-max-pool",
    MaxPool(Pad(x, pads, "constant", value), kernel, sliding),
    padded_pool,
    "MaxPool(x) with more pads, where the value is -inf",
)
ATTENTION.simplify(
    "softmax-is-a-number", IsNaN(Softmax(x, axis)), never, "false", when=is_wide, tags=FINITE, bounded=[x]
)
# A moderate score vanishes beside the lowest float, so their sum does not overflow.
ATTENTION.simplify(
    "masked-softmax-is-a-number",
    [IsNaN(Softmax(scores, axis)) for scores in (x + mask, Where(keep, x, mask), Where(keep, mask, x))],
    never,
    "false",
    when=[is_wide, lambda mask: mask.bounds.finite],
    tags=FINITE,
    bounded=[x],
)
LAYOUT.simplify(
    "instance-norm-of-reshaped",
    InstanceNorm(Reshape(x, s), scale, shift, epsilon),
    Reshape(InstanceNorm(x, scale, shift, epsilon), s),
    when=lambda x, s: x.rank > 2 and x.shape[:2] == s[:2],
)
CONVOLUTIONS.real(
    "scale-into-instance-norm",
    InstanceNorm(x, scale, shift, epsilon) * c,
    scaled_norm,
    "InstanceNorm(x, scale * c, shift * c)",
    when=[same_type(x), is_moderate],
)
CONVOLUTIONS.real(
    "shift-into-instance-norm",
    InstanceNorm(x, scale, shift, epsilon) + c,
    shifted_norm,
    "InstanceNorm(x, scale, shift + c)",
    when=[same_type(x), is_moderate],
)
