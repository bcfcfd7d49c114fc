"""What an operator costs in ONNX Runtime on one core of a CPU, in microseconds."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from eqsat import ops
from eqsat.cost.estimates import PRODUCTS, elements, operations
from eqsat.cost.model import CostModel, Sizes, Written, operators_in
from eqsat.graph import dims
from eqsat.graph.types import aligned
from eqsat.ops import BiasedConv, BiasedConvTranspose, Conv, ConvTranspose, MatMul, Op, Term, Trait, TransposedMatMul
from eqsat.ops.blocks import DepthToSpace, SpaceToDepth
from eqsat.ops.facts import concrete
from eqsat.ops.quantization import Dequantize, Quantize
from eqsat.ops.windows import WHOLE, Window, window_length
from eqsat.targets.onnx_runtime.winograd import EvaluatedKernel

PER_NODE = 3.0  # for dispatch and allocation, and for the user who has to read the graph
PER_OPERATION = 1 / 8_000
PER_BYTE_MOVED = 1 / 40_000  # activations, which are in the cache
PER_BYTE_LOADED = 1 / 12_000  # weights, which are not
PER_BYTE_STORED = 1 / 20_000
PER_RUN = 1 / 100  # of the neighbouring elements that an operator which broadcasts takes at once
UNBLOCKED = 1.6  # the time of a multiply-add in a transposed convolution, which has no kernel for blocks of channels
PER_TAP = 1 / 850  # of an element that it writes and then adds in; with few channels, that is most of its time
UNALIGNED = 1.4  # the same in a convolution whose channels fit no blocks
BY_VECTOR = 80  # the same in a matrix times an operand of rank 1, which misses the kernel for one column
LANES = 16  # floats in a vector register
FREE_BYTES = 256  # a constant this small is an attribute in all but name
PER_ROW, PER_ELEMENT = 32, 24  # operations for a transpose to find its next row, or its next element
PER_LINE = 400  # operations for a softmax to start on a row
PER_COPY = 60  # elementwise operations that one call of memcpy is worth


def _transposing(x: tuple[int, ...], perm: tuple[int, ...]) -> float:
    """It copies whole rows, has a fast path for moving one axis, and else goes element by element."""
    moved = max((axis for axis, source in enumerate(perm) if source != axis), default=-1)
    if (row := math.prod(x[moved + 1 :])) > 1:
        return min(max(1, PER_ROW / row), PER_ELEMENT)
    rests = ([axis for axis in perm if axis != moved and x[axis] != 1] for moved in perm)
    return 1 if not perm or any(rest == sorted(rest) for rest in rests) else PER_ELEMENT


def _slicing(x: tuple[int, ...], windows: tuple[Window, ...]) -> float:
    """As for a Gather, one copy for each run of neighbouring elements. A step in the last axis has a tighter loop."""
    axis = max((axis for axis, window in enumerate(windows) if window != WHOLE), default=0)
    if not x or (windows[axis][2] != 1 and axis == len(x) - 1):
        return 8
    is_known = windows[axis][2] == 1 and dims.is_static(windows[axis])
    items = window_length(windows[axis], x[axis]) if is_known else x[axis] if windows[axis][2] == 1 else 1
    return PER_COPY / max(1, math.prod(concrete((items, *x[axis + 1 :]))))


def _idle(columns: int) -> float:
    """A product computes whole registers of columns. A single column has a kernel of its own."""
    return LANES / columns if 1 < columns < LANES else 1


def _in_blocks(x: tuple[int, ...], w: tuple[int, ...], groups: int) -> float:
    """An image's channels are padded to whole blocks. One with an odd number of them leaves that layout."""
    if len(x) != 4 or groups > 1 or min(w[:2]) < LANES:
        return 1
    return UNALIGNED if w[1] % 4 else math.prod((n + -n % LANES) / n for n in w[:2])


def _is_strided(x: tuple[int, ...], axes: tuple[int, ...], keep: bool) -> bool:
    return bool(axes) and math.prod(x[axes[-1] + 1 :]) > 1


# Of the operands' shapes and the attributes: what a kernel does for each element of its result beside the arithmetic,
OVERHEAD: dict[Op, Callable[..., float]] = {
    ops.Transpose: _transposing,
    ops.Slice: _slicing,
    ops.Gather: lambda x, indices, axis: PER_COPY / max(1, math.prod(x[axis + 1 :])),  # a copy for each block
    ops.GatherElements: lambda *_: 8,
    ops.OneHot: lambda *_: 8,
    ops.Where: lambda *_: 11,  # it selects each side into a buffer, then merges the two
    DepthToSpace: lambda *_: 12,
    SpaceToDepth: lambda *_: 2,
    # It goes row by row. Along any axis but the last, it transposes there and back.
    **dict.fromkeys(
        (ops.Softmax, ops.LogSoftmax), lambda x, axis: PER_LINE / max(x[axis], 1) + 5 * (axis < len(x) - 1)
    ),
}
# and how much slower than usual its arithmetic is.
SLOWDOWN: dict[Op, Callable[..., float]] = {
    MatMul: lambda a, b: _idle(b[-1]) if len(b) > 1 else BY_VECTOR if len(a) > 1 else 1,
    TransposedMatMul: lambda a, b: _idle(b[-2]),
    ops.Gemm: lambda shapes, flip_a, flip_b: _idle(shapes[1][not flip_b]) * (1.05 if flip_a or flip_b else 1),
    ops.ScaledGemm: lambda shapes, flip_a, flip_b, alpha: _idle(shapes[1][not flip_b]) * 1.05,
    **dict.fromkeys((Conv, BiasedConv), lambda x, w, *rest: _in_blocks(x, w, rest[-1])),
    ops.Resize: lambda x, lengths, method: 1 if not lengths or lengths[-1] is not None else 4,
    **dict.fromkeys(ops.REDUCTIONS, lambda *given: 2 if _is_strided(*given) else 1),
}


def _work(term: Term, sizes: Sizes) -> float:
    """In elementwise operations."""
    op, work = term.op, operations(term, sizes)
    if (op in OVERHEAD or op in SLOWDOWN) and all(arg.facts.shape is not None for arg in term.args):
        # A dynamic axis that shrinks to one item is not counted on to give a faster loop.
        shapes = [tuple(map(max, sizes.of(arg.shape), sizes.typical.of(arg.shape))) for arg in term.args]
        given: tuple[Any, ...] = shapes, term.attrs
        work *= op.apply(SLOWDOWN[op], *given) if op in SLOWDOWN else 1
        work += op.apply(OVERHEAD[op], *given) * elements(term.facts, sizes) if op in OVERHEAD else 0
    return work


def _unfolded(term: Term, sizes: Sizes) -> int:
    """The elements that a convolution of a sequence copies to lay out its windows, beyond its input and output.

    That of an image copies those two instead, into blocks of channels and back.
    """
    x, w = term.args[:2]
    if len(kernel := sizes.of(w.facts.shape)) != 3:
        return 0
    windows = math.prod(sizes.of(term.shape)[::2]) * sizes.of(x.shape)[1] * kernel[2]
    return max(windows - elements(x.facts, sizes) - elements(term.facts, sizes), 0)


def _runs(term: Term, sizes: Sizes) -> int:
    """How often an operator that broadcasts starts anew: a run ends where an operand begins or ceases to repeat."""
    if any(arg.facts.shape == term.facts.shape for arg in term.args):
        sizes = sizes.typical  # a bias or a scale; docs/cost.md has this among the limits
    shape = sizes.of(term.facts.shape)
    operands = [aligned(sizes.of(arg.facts.shape), len(shape)) for arg in term.args]
    repeats = {axis: [own[axis] == 1 for own in operands] for axis, size in enumerate(shape) if size > 1}
    last = max(repeats, default=0)
    return math.prod(shape[: 1 + max((axis for axis in repeats if repeats[axis] != repeats[last]), default=-1)])


def _spread(term: Term, sizes: Sizes) -> int:
    """The elements that a transposed convolution writes for all taps, before it adds them up."""
    x, w = (sizes.of(arg.shape) for arg in term.args[:2])
    return math.prod((x[0], *x[2:], sizes.of(term.shape)[1], *w[2:]))


def run_time(term: Term, sizes: Sizes) -> float:
    """Of a term's outermost operator."""
    if Trait.VIEW in term.op.traits or term.op is EvaluatedKernel:
        return 0
    if not (count := elements(term.facts, sizes)):
        return 0
    time = _work(term, sizes) * PER_OPERATION + count * term.dtype.itemsize * PER_BYTE_MOVED
    for index, arg in enumerate(term.args):
        read = count if index == 0 and Trait.PARTIAL in term.op.traits else elements(arg.facts, sizes)
        if term.op in (MatMul, TransposedMatMul) and len(arg.facts.shape or ()) > 2:  # again for each of a broadcast
            read = math.prod(sizes.of(term.shape)[:-2]) * math.prod(sizes.of(arg.shape)[-2:])
        is_weight = arg.facts.value is not None and term.op in PRODUCTS
        time += read * arg.dtype.itemsize * (PER_BYTE_LOADED if is_weight else PER_BYTE_MOVED)
    if term.op in (Conv, BiasedConv):
        time += _unfolded(term, sizes) * term.dtype.itemsize * PER_BYTE_LOADED
    elif term.op in (ConvTranspose, BiasedConvTranspose):
        time += (UNBLOCKED - 1) * operations(term, sizes) * PER_OPERATION
        time += _spread(term, sizes) * PER_TAP
    elif Trait.ELEMENTWISE in term.op.traits and len(term.args) > 1 and term.op not in (Quantize, Dequantize):
        time += (_runs(term, sizes) - 1) * PER_RUN if term.facts.shape else 0
    return time


class Latency(CostModel):
    name = "latency"

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        return sum(run_time(part, sizes) for part in operators_in(term)) + PER_NODE * len(nodes)

    def storage(self, nbytes: int) -> float:
        return max(nbytes - FREE_BYTES, 0) * PER_BYTE_STORED
