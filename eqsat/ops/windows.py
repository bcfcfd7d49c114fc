"""The part of one axis that a Slice takes."""

from typing import Any

from eqsat.graph import dims
from eqsat.graph.dims import Dim
from eqsat.graph.types import Mismatch

# A slice of one axis as ONNX has it: negative bounds count from the end, and both are clamped.
Window = tuple[Dim, Dim, int]
END = 2**63 - 1
WHOLE: Window = (0, END, 1)


def window(start: Dim, stop: Dim, step: int, length: Dim) -> Window:
    """The one way in which we write this slice of an axis of this length."""
    if isinstance(length, int) and isinstance(start, int) and isinstance(stop, int):
        taken = range(length)[as_slice((start, stop, step), length)]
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
        return len(range(length)[as_slice(window, length)])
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


def as_slice(window: Any, length: int) -> slice:
    start, stop, step = window
    # Going backwards, ONNX clamps a start before the axis to its first element, where Python takes nothing.
    return slice(max(start, -length) if step < 0 else start, stop, step)
