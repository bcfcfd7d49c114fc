"""The work of a term, and the cost models that are the same for every target."""

import math
from collections.abc import Callable, Sequence

from eqsat.cost.model import CostModel, Operation, Sizes, Written, operators_in
from eqsat.ops import Conv, ConvTranspose, Facts, Gemm, MatMul, MatMulInteger, Opaque, Term, Trait, TransposedMatMul
from eqsat.ops.products import DENSE, BiasedConv, BiasedConvTranspose
from eqsat.support.errors import EqsatError

PRODUCTS = frozenset(
    {MatMul, MatMulInteger, TransposedMatMul, Gemm, Conv, ConvTranspose, BiasedConv, BiasedConvTranspose}
)


def elements(facts: Facts, sizes: Sizes) -> int:
    return sum(elements(part, sizes) for part in facts.parts) if facts.parts else math.prod(sizes.of(facts.shape))


def operations(term: Term, sizes: Sizes) -> float:
    """The arithmetic of a term's outermost operator, counted in elementwise operations."""
    op = term.op
    if Trait.VIEW in op.traits:
        return 0
    shapes = [sizes.of(arg.facts.shape) for arg in term.args]
    known = all(arg.facts.shape is not None for arg in term.args)
    each: float = op.apply(op.flops, shapes, term.attrs) if op.flops and known else 1
    return each * elements(term.facts, sizes)


def multiply_adds(term: Term, sizes: Sizes) -> float:
    """Of the products and convolutions in a term."""
    total = 0.0
    for part in operators_in(term):
        if part.op in PRODUCTS - {Gemm}:
            total += operations(part, sizes) * DENSE * (2 if part.op is MatMulInteger else 1)
        elif part.op.expansion and len(part.args) > 1 and all(a.facts.shape is not None for a in part.args):
            total += multiply_adds(part.op.expanded(part.args, part.attrs), sizes)
    return total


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
