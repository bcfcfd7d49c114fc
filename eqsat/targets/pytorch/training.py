"""What an operator costs in a step of training: forwards, backwards, and in the tensors that it keeps in between."""

import math
from collections.abc import Sequence

from eqsat.cost.model import Sizes, Written, operators_in
from eqsat.ops import Facts, Term, Trait
from eqsat.targets.pytorch.prices import PER_BYTE_MOVED, PER_KERNEL, SELECTIONS, VIEWS, EagerLatency

PER_BYTE_KEPT = 1 / 20_000  # memory that stays taken cannot serve the next operator while it is still in the cache
ATTENTION = 2.5  # times the way forward, since it computes the scores again


def _aten(text: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in text.split())


# The gradient of a part is written into zeros of the whole, and that is added to the whole's other gradients.
PARTS = _aten("slice select narrow diagonal linalg_diagonal") | {*SELECTIONS}
JOINED = _aten("split split_with_sizes chunk unbind")
LAYOUTS = _aten("view reshape _unsafe_view flatten view_as reshape_as cat stack") | {*VIEWS}
SUMS = _aten("add sub rsub expand expand_as broadcast_to")  # they hand the gradient on, summed over what was broadcast
LINEAR = _aten("neg sum mean to _to_copy type_as clone constant_pad_nd repeat cumsum index_add")  # they keep nothing
PRODUCTS = _aten("linear matmul addmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")


class StepLatency(EagerLatency):
    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        total, has_product = 0.0, any(Trait.CONTRACTS in part.op.traits for part in operators_in(term))
        for node in nodes:
            total += (forward := super().price(term, [node], sizes))
            if any(node.learned) and node.result.dtype.kind not in "biu" and node.op != "aten.detach":
                is_product = node.op in PRODUCTS or (has_product and len(nodes) == 1)
                total += PER_KERNEL + _backward(node, forward, is_product, sizes)
        return total


def _backward(node: Written, forward: float, is_product: bool, sizes: Sizes) -> float:
    def nbytes(facts: Facts) -> int:
        return facts.dtype.itemsize * math.prod(sizes.of(facts.shape))

    operands, result = [*map(nbytes, node.operands)], nbytes((node.result.parts or [node.result])[0])
    learned = [size for size, is_learned in zip(operands, node.learned) if is_learned]
    if node.op == "aten.scaled_dot_product_attention":
        return ATTENTION * forward + (sum(operands) + result) * PER_BYTE_KEPT
    if is_product:  # the gradient of each factor is a product as large, for which the other factor is kept
        factors = slice(-2, None) if node.op in ("aten.addmm", "aten.baddbmm") else slice(2)
        count = sum(node.learned[factors])
        kept = sum(size for size, is_learned in zip(operands[factors][::-1], node.learned[factors]) if is_learned)
        return count * forward + (len(learned) - count) * _pass(result) + kept * PER_BYTE_KEPT
    if node.op in PARTS:
        return forward + _pass(3 * operands[0])
    if node.op in JOINED:
        return _pass(2 * operands[0])
    if node.op in SUMS:
        return sum(_pass(result) for size in learned if size < result) + (len(learned) - 1) * _pass(3 * min(learned))
    if node.op in LAYOUTS or node.op in LINEAR or (len(operands) == 1 and node.op in ("aten.mul", "aten.div")):
        return forward
    return len(learned) * forward + _pass(result) + max(result, *operands) * PER_BYTE_KEPT


def _pass(nbytes: int) -> float:
    return PER_KERNEL + nbytes * PER_BYTE_MOVED
