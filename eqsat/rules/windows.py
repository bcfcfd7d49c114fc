"""What the rules for convolutions and pools ask of their windows."""

from collections.abc import Sequence
from typing import Any

from eqsat.graph import Mismatch, Shape, dims
from eqsat.graph.constants import Literal
from eqsat.ops import Sliding, Term
from eqsat.ops.facts import concrete
from eqsat.ops.windows import END, Window, window


def unit_steps(count: int) -> Sliding:
    return Sliding((1,) * count, (1,) * count, ((0, 0),) * count)


def steps_of(windows: Sequence[Window], shape: Shape) -> tuple[int, ...]:
    """Of a slice that takes every n-th place along the spatial axes, from the first on."""
    steps = tuple(step for _, _, step in windows)
    is_plain = all(step > 0 and own == window(0, END, step, n) for own, step, n in zip(windows, steps, shape))
    if not is_plain or len(shape) < 3 or steps[:2] != (1, 1) or set(steps) == {1}:
        raise Mismatch("the slice is no stride")
    return steps[2:]


def is_pointwise(kernel: Shape, sliding: Sliding) -> bool:
    return {*kernel, *sliding.strides} == {1} and not sliding.padded


def with_pads(sliding: Sliding, pads: Any, value: Literal, neutral: float = 0) -> Sliding:
    amounts = concrete(tuple(amount for pair in pads for amount in pair))
    if value.array() != neutral or any(amounts[:4]) or min(amounts) < 0:
        raise Mismatch("another value is added, or to other axes")
    return sliding._replace(pads=tuple((a + c, b + d) for (a, b), (c, d) in zip(sliding.pads, pads[2:])))


def never_empty(x: Term) -> bool:
    """Runtimes refuse to pool an empty image, whatever its pads."""
    return dims.all_positive(x.shape[2:])


def one_row(sequence: Shape) -> Shape:
    """The shape of the image that a batch of sequences is."""
    return (*sequence[:2], 1, *sequence[2:])
