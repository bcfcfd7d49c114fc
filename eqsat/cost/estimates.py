"""Cost models that need no measurement."""

import math
from collections.abc import Callable, Sequence

from eqsat.cost.model import CostModel, Operation, Sizes, Written, operators_in
from eqsat.graph.types import aligned
from eqsat.ops import Conv, ConvTranspose, Facts, Gemm, MatMul, MatMulInteger, Opaque, Term, Trait, TransposedMatMul
from eqsat.ops.products import DENSE, BiasedConv, BiasedConvTranspose
from eqsat.ops.quantization import Dequantize, Quantize
from eqsat.support.errors import EqsatError

# ONNX Runtime on one core of a CPU, in microseconds.
PER_NODE = 3.0  # for dispatch and allocation, and for the user who has to read the graph
PER_OPERATION = 1 / 8_000
PER_BYTE_MOVED = 1 / 40_000  # activations, which are in the cache
PER_BYTE_LOADED = 1 / 12_000  # weights, which are not
PER_BYTE_STORED = 1 / 20_000
PER_RUN = 1 / 100  # of the neighbouring elements that an operator which broadcasts takes at once
UNBLOCKED = 1.8  # the time of a multiply-add in a transposed convolution, which has no kernel for blocks of channels
FREE_BYTES = 256  # a constant this small is an attribute in all but name

PRODUCTS = frozenset(
    {MatMul, MatMulInteger, TransposedMatMul, Gemm, Conv, ConvTranspose, BiasedConv, BiasedConvTranspose}
)


def _elements(facts: Facts, sizes: Sizes) -> int:
    return sum(_elements(part, sizes) for part in facts.parts) if facts.parts else math.prod(sizes.of(facts.shape))


def operations(term: Term, sizes: Sizes) -> float:
    """The arithmetic of a term's outermost operator, counted in elementwise operations."""
    op = term.op
    if Trait.VIEW in op.traits:
        return 0
    shapes = [sizes.of(arg.facts.shape) for arg in term.args]
    known = all(arg.facts.shape is not None for arg in term.args)
    each: float = op.apply(op.flops, shapes, term.attrs) if op.flops and known else 1
    return each * _elements(term.facts, sizes)


def multiply_adds(term: Term, sizes: Sizes) -> float:
    """Of the products and convolutions in a term."""
    total = 0.0
    for part in operators_in(term):
        if part.op in PRODUCTS - {Gemm}:
            total += operations(part, sizes) * DENSE * (2 if part.op is MatMulInteger else 1)
        elif (
            part.op.expansion
            and Trait.FUSED not in part.op.traits
            and all(a.facts.shape is not None for a in part.args)
        ):
            total += multiply_adds(part.op.expanded(part.args, part.attrs), sizes)
    return total


def _unfolded(term: Term, sizes: Sizes) -> int:
    """The elements that a convolution of a sequence copies to lay out its windows, beyond its input and output.

    That of an image copies those two instead, into blocks of channels and back.
    """
    x, w = term.args[:2]
    if len(kernel := sizes.of(w.facts.shape)) != 3:
        return 0
    windows = math.prod(sizes.of(term.shape)[::2]) * sizes.of(x.shape)[1] * kernel[2]
    return max(windows - _elements(x.facts, sizes) - _elements(term.facts, sizes), 0)


def _runs(term: Term, sizes: Sizes) -> int:
    """How often an operator that broadcasts starts anew: a run ends where an operand begins or ceases to repeat."""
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
    if Trait.VIEW in term.op.traits:
        return 0
    count = _elements(term.facts, sizes)
    time = operations(term, sizes) * PER_OPERATION + count * term.dtype.itemsize * PER_BYTE_MOVED
    for index, arg in enumerate(term.args):
        read = count if index == 0 and Trait.PARTIAL in term.op.traits else _elements(arg.facts, sizes)
        if term.op in (MatMul, TransposedMatMul) and len(arg.facts.shape or ()) > 2:  # again for each of a broadcast
            read = math.prod(sizes.of(term.shape)[:-2]) * math.prod(sizes.of(arg.shape)[-2:])
        is_weight = arg.facts.value is not None and term.op in PRODUCTS
        time += read * arg.dtype.itemsize * (PER_BYTE_LOADED if is_weight else PER_BYTE_MOVED)
    if term.op in (Conv, BiasedConv):
        time += _unfolded(term, sizes) * term.dtype.itemsize * PER_BYTE_LOADED
    elif term.op in (ConvTranspose, BiasedConvTranspose):
        time += (UNBLOCKED - 1) * operations(term, sizes) * PER_OPERATION
        time += _spread(term, sizes) * term.dtype.itemsize * PER_BYTE_LOADED
    elif Trait.ELEMENTWISE in term.op.traits and len(term.args) > 1 and term.op not in (Quantize, Dequantize):
        time += (_runs(term, sizes) - 1) * PER_RUN if term.facts.shape else 0
    return time


class Latency(CostModel):
    name = "latency"

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        return sum(run_time(part, sizes) for part in operators_in(term)) + PER_NODE * len(nodes)

    def storage(self, nbytes: int) -> float:
        return max(nbytes - FREE_BYTES, 0) * PER_BYTE_STORED


class Nodes(CostModel):
    name = "nodes"
    estimate = None

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        return len(nodes)


class Flops(CostModel):
    """Arithmetic alone, and one for each node so that moving data is not free."""

    name = "flops"

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        computing = (part for part in operators_in(term) if Trait.MOVES not in part.op.traits and part.op is not Opaque)
        return len(nodes) + sum(operations(t, sizes) * (2 * DENSE if t.op in PRODUCTS else 1) for t in computing)


class Custom(CostModel):
    """A user's function of each node that would be written."""

    estimate = None

    def __init__(self, function: Callable[[Operation], float]) -> None:
        self.function, self.name = function, getattr(function, "__name__", "custom")

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        total = 0.0
        for node in nodes:
            price = self.function(sizes.operation(node))
            if not hasattr(price, "__float__") or not price >= 0:
                raise EqsatError(f"the cost function gave {price!r} for {node.op}; a cost is a number from 0 to inf")
            total += float(price)
        return total
