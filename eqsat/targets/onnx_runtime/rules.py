"""The spellings for which ONNX Runtime has a faster kernel."""

from collections.abc import Iterator, Sequence
from typing import Any

from eqsat.graph import Shape, dims
from eqsat.graph.layouts import last_two_swapped
from eqsat.graph.types import FLOAT32, INT64
from eqsat.ops import Exp, ReduceMax, ReduceSum, Sliding, Softmax, Term, TransposedMatMul, const
from eqsat.ops.blocks import DepthToSpace, SpaceToDepth, depth_to_space, phases_of, space_to_depth
from eqsat.ops.facts import concrete
from eqsat.ops.layout import Concat, Gather, Reshape, Slice, Transpose
from eqsat.ops.products import AveragePool, Conv, ConvTranspose
from eqsat.ops.windows import Window
from eqsat.rules import CONSTANT, ROUNDING, Head, any_of, each, variable, variables
from eqsat.rules.family import Family
from eqsat.rules.windows import never_empty, one_row, steps_of, unit_steps

x, a, b, s, t, p, perm, windows, axis = variables("x a b s t p perm windows axis")
w = variable("w", CONSTANT)
conv, shuffle = any_of("conv", (Conv, ConvTranspose)), any_of("shuffle", (DepthToSpace, SpaceToDepth))
CHANNEL_BLOCK = 8
COMPOSITES = Family("composites")
LAYOUT, PRODUCTS, CONVOLUTIONS = Family("layout"), Family("products"), Family("convolutions")


def slice_as_pool(x: Term, windows: Sequence[Window]) -> Term:
    """Between convolutions, the runtime keeps channels in blocks. It can pool them so, and not slice them."""
    sliding = unit_steps(x.rank - 2)._replace(strides=steps_of(windows, x.shape))
    return AveragePool(x, (1,) * (x.rank - 2), sliding, False)


def has_blocks_of_channels(root: Term, conv: Head, x: Term) -> bool:
    """For these, the runtime has a faster kernel on images than on sequences."""
    inputs, outputs = concrete((x.shape[1], root.shape[1]))
    is_depthwise = conv.attrs[1] == inputs == outputs
    return not inputs % CHANNEL_BLOCK and not outputs % CHANNEL_BLOCK and (conv.attrs[1] == 1 or is_depthwise)


def as_image(root: Term, conv: Head, x: Term, w: Term) -> Term:
    sliding, groups, *extra = conv.attrs
    image, kernel = (Reshape(term, one_row(term.shape)) for term in (x, w))
    in_a_row = Sliding((1, *sliding.strides), (1, *sliding.dilations), ((0, 0), *sliding.pads))
    return Reshape(conv.op(image, kernel, in_a_row, groups, *((0, *more) for more in extra)), root.shape)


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


def phases_as_blocks(x: Term, windows: Sequence[Sequence[Window]]) -> Term:
    size, order = phases_of(x.shape, windows)
    blocks, (batch, channels) = SpaceToDepth(x, size), x.shape[:2]
    if order == sorted(order):
        return blocks
    by_phase = Reshape(blocks, (batch, len(order), channels, *blocks.shape[2:]))
    return Reshape(Gather(by_phase, const(order, INT64), 1), blocks.shape)


LAYOUT.explore(
    "expand-blocks",
    shuffle(x),
    lambda shuffle, x: shuffle.op.expanded([x], shuffle.attrs),
    "Reshape(Transpose(Reshape(x)))",
)
LAYOUT.simplify("fuse-blocks", Reshape(Transpose(Reshape(x, s), perm), t), as_blocks, "DepthToSpace or SpaceToDepth")
LAYOUT.simplify("slices-are-blocks", Concat(each(Slice(x, windows), same=[x]), 1), phases_as_blocks, "SpaceToDepth(x)")
flip_batched = PRODUCTS.both(
    "flip-batched",
    a @ Transpose(b, p),
    TransposedMatMul(a, b),
    when=lambda a, p: len(p) > 2 and a.rank > 2 and p == last_two_swapped(len(p)),
    dtypes=[FLOAT32],
)
PRODUCTS.both(
    "expand-flip", TransposedMatMul(a, b), lambda a, b: TransposedMatMul.expanded([a, b], ()), "a @ Transpose(b)"
)
PRODUCTS.both(
    "vector-as-column",
    a @ b,
    lambda root, a, b: Reshape(a @ Reshape(b, (*b.shape, 1)), root.shape),
    "Reshape(a @ b as a column)",
    when=lambda a, b: a.rank > 1 == b.rank,
    dtypes=[FLOAT32],
)
CONVOLUTIONS.merge(
    "conv-as-image",
    conv(x, w),
    as_image,
    "Reshape(conv(x as an image of one row, w likewise))",
    when=[lambda w: w.rank == 3 and w.shape[2] != 1, has_blocks_of_channels],
    tags=ROUNDING,
    dtypes=[FLOAT32],
)
CONVOLUTIONS.merge(
    "slice-is-pool",
    Slice(x, windows),
    slice_as_pool,
    "AveragePool(x) over single places",
    when=lambda x, windows: x.rank == 4 and never_empty(x) and min(step for _, _, step in windows[2:]) > 1,
    dtypes=[FLOAT32],
)
COMPOSITES.merge(
    "expand-inner-softmax",
    Softmax(x, axis),
    lambda x, axis: (powers := Exp(x - ReduceMax(x, (axis,), True))) / ReduceSum(powers, (axis,), True),
    "Exp(x - its maximum) / their sum",
    when=lambda x, axis: axis < x.rank - 1 and dims.all_positive([x.shape[axis]]),
    tags=ROUNDING,
    dtypes=[FLOAT32],
)
RULES = [*LAYOUT.rules, *PRODUCTS.rules, *CONVOLUTIONS.rules, *COMPOSITES.rules]
