"""What ATen's operators cost when PyTorch runs them one by one, on one core of a CPU, in microseconds."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from eqsat.cost.model import CostModel, Sizes, Written, operators_in
from eqsat.graph.constants import Constant, Derived
from eqsat.ops import Facts, MatMul, Term, Trait, Transpose
from eqsat.ops.folding import recipe_of

PER_VIEW, PER_KERNEL = 2.0, 5.0  # for Python, dispatch and allocation
PER_MULTIPLY_ADD = 1 / 35_000
PER_OPERATION = 1 / 8_000
PER_BYTE_MOVED = 1 / 25_000  # activations
PER_BYTE_LOADED = 1 / 12_000  # the operands of products, which are packed first
PER_BYTE_STORED = 1 / 20_000
PER_MATRIX = 0.3  # of a batch
PER_CONVOLUTION = 20.0
# These break ties: first for the form that reads the model's own parameter, then for `linear` over `addmm`.
PER_NEW_WEIGHT, PER_BARE_PRODUCT = 0.25, 0.1
NOTICEABLE = 0.03  # of the time that it takes to read a weight
FREE_BYTES = 256


def _names(text: str) -> list[str]:
    return [f"aten.{name}" for name in text.split()]


VIEWS = _names(
    """alias chunk contiguous detach diagonal dropout feature_dropout linalg_diagonal mT movedim narrow new_empty
    numpy_T permute select slice split split_with_sizes squeeze swapaxes swapdims sym_size t transpose
    unbind unflatten unsqueeze"""
)
# Operations for each element of the result, beyond reading and writing it.
OPERATIONS = {
    **dict.fromkeys(
        _names("exp log tanh sigmoid silu erf sin cos tan atan elu softplus log_softmax softmax logsumexp"), 8
    ),
    **dict.fromkeys(_names("gelu mish _softmax _log_softmax gather index_put scatter scatter_add"), 10),
    **dict.fromkeys(_names("layer_norm native_layer_norm where masked_fill sqrt rsqrt reciprocal"), 4),
    **dict.fromkeys(_names("upsample_linear1d upsample_bilinear2d upsample_trilinear3d"), 12),
    "aten.upsample_bicubic2d": 40,
    "aten.rms_norm": 6,
    "aten.index": 3,
    "aten.index_add": 6,
    "aten.cumsum": 12,
}
# Their copies are priced as one pass, and the steps of their meanings as those are.
COMPOSED = _names("addmv addr bilinear cosine_similarity einsum inner linalg_multi_dot linalg_vecdot tensordot")
SELECTIONS = _names("embedding gather index index_select trace")  # these read no more of a table than they write


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    itemsize: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize


class Work(NamedTuple):
    """A node at the typical sizes."""

    node: Written
    operands: list[Tensor]
    result: Tensor


class EagerLatency(CostModel):
    name = "latency"

    def __init__(self, own: Iterable[Constant] = ()) -> None:
        self.own = set(own)  # the model's parameters and buffers

    def price(self, term: Term, nodes: Sequence[Written], sizes: Sizes) -> float:
        def sized(facts: Facts) -> Tensor:
            return Tensor(() if facts.shape is None else sizes.of(facts.shape), facts.dtype.itemsize)

        total = 0.0
        for node in nodes:
            work = Work(node, [*map(sized, node.operands)], sized((node.result.parts or [node.result])[0]))
            total += PRICES.get(node.op, _one_pass)(work)
            for part in operators_in(term) if node.op in COMPOSED else ():
                if part.op is MatMul or (part is not term and Trait.MOVES not in part.op.traits):
                    step = Work(node, [sized(x.facts) for x in part.args], sized(part.facts))
                    total += _product(step) if part.op is MatMul else _one_pass(step) - PER_KERNEL
            total += sum(_new_weight(x.value) for x in node.operands if x.value and x.value not in self.own)
        return total

    def storage(self, nbytes: int) -> float:
        return max(nbytes - FREE_BYTES, 0) * PER_BYTE_STORED


def _new_weight(value: Constant) -> float:
    """A transposed copy of a parameter takes memory beside the original, which saving one call does not justify."""
    source = recipe_of(value, Transpose)
    if source and not isinstance(source[0], Derived) and value.is_weight:
        return 2 * PER_KERNEL + value.nbytes * PER_BYTE_LOADED * NOTICEABLE
    return PER_NEW_WEIGHT * (value.size > 1)


def _copy(x: Tensor) -> float:
    return 2 * x.nbytes * PER_BYTE_MOVED


def _one_pass(work: Work) -> float:
    node, operands, result = work
    is_partial = node.op in SELECTIONS or node.op.endswith("_like") or node.op.startswith("aten.new_")
    read = [result, *operands[1:]] if is_partial else operands
    elements = max(x.size for x in (result, *read))
    moved = sum(x.nbytes for x in (result, *read))
    return PER_KERNEL + moved * PER_BYTE_MOVED + elements * OPERATIONS.get(node.op, 1) * PER_OPERATION


def _reshape(work: Work) -> float:
    """Splitting an axis is a view. Merging axes is a copy after a transpose, a slice or an expand.

    A node's price cannot depend on the choice for its operand, so every merge pays for that copy.
    """
    old, new = ({1, *accumulate(x.shape, mul)} for x in (work.operands[0], work.result))
    return PER_VIEW + (0 if old <= new else _copy(work.result))


def _expand(work: Work) -> float:
    """A view, but a product that reads it copies it if only part of its batch is repeated."""
    x, result = work.operands[0], work.result
    is_partial = 1 < math.prod(x.shape[:-2]) < math.prod(result.shape[:-2])
    return PER_VIEW + (_copy(result) if is_partial else 0)


def _conversion(work: Work) -> float:
    return PER_VIEW if work.node.operands[0].dtype == work.node.result.dtype else _one_pass(work)


def _dense(multiply_adds: float, loaded: float, result: Tensor) -> float:
    loaded = loaded if result.size else 0
    return PER_KERNEL + multiply_adds * PER_MULTIPLY_ADD + loaded * PER_BYTE_LOADED + result.nbytes * PER_BYTE_MOVED


def _linear(work: Work) -> float:
    x, weight, *_ = work.operands
    return _dense(work.result.size * x.shape[-1], x.nbytes + weight.nbytes, work.result)


def _product(work: Work) -> float:
    """A stack times one matrix is a single product. Otherwise the operands are read anew for each result."""
    a, b = work.operands[-2:]
    if len(b.shape) <= 2:
        return _dense(work.result.size * a.shape[-1], a.nbytes + b.nbytes, work.result) + PER_BARE_PRODUCT
    batch = math.prod(work.result.shape[: -2 if len(a.shape) > 1 else -1])
    spread = [Tensor((batch, *x.shape[-2:]), x.itemsize) for x in (a, b)]
    copies = sum(_copy(whole) for x, whole in zip((a, b), spread) if 1 < math.prod(x.shape[:-2]) < batch)
    loaded = sum(x.nbytes for x in spread)
    return _dense(work.result.size * a.shape[-1], loaded, work.result) + PER_KERNEL + batch * PER_MATRIX + copies


def _convolution(work: Work) -> float:
    """The operands and the result are copied into blocks of channels and back."""
    x, weight, *_ = work.operands
    is_transposed = "transpose" in work.node.op or work.node.attrs.get("transposed")
    multiply_adds = (x if is_transposed else work.result).size * math.prod(weight.shape[1:])
    return PER_CONVOLUTION + _dense(multiply_adds, x.nbytes + 2 * weight.nbytes, work.result) + _copy(work.result)


def _attention(work: Work) -> float:
    """The scores are computed in blocks, and never stored."""
    query, key, value, *mask = work.operands
    heads, widths = math.prod(query.shape[:-2]), key.shape[-1] + value.shape[-1]
    scores = heads * query.shape[-2] * key.shape[-2]
    loaded = query.nbytes + heads * key.shape[-2] * widths * key.itemsize
    softmax = scores * (OPERATIONS["aten.softmax"] + len(mask)) * PER_OPERATION
    return _dense(scores * widths, loaded, work.result) + 2 * PER_KERNEL + 2 * heads * PER_MATRIX + softmax


def _solution(work: Work) -> float:
    """An LU factorization, and a substitution for each column of the result, at a third of a product's speed."""
    a, result = work.operands[0], work.result
    return 4 * PER_KERNEL + _dense((a.size + 3 * result.size) * a.shape[-1], 2 * a.nbytes, result)


def _slice(work: Work) -> float:
    axes = work.node.attrs.get("dim")
    return PER_VIEW * (len(axes) if isinstance(axes, tuple) else 1)


PRICES: dict[str, Callable[[Work], float]] = {
    **dict.fromkeys(VIEWS, lambda work: PER_VIEW),
    **dict.fromkeys(_names("view reshape _unsafe_view flatten view_as reshape_as"), _reshape),
    **dict.fromkeys(_names("expand expand_as broadcast_to"), _expand),
    **dict.fromkeys(_names("to type_as"), _conversion),
    **dict.fromkeys(_names("matmul linalg_matmul mm bmm mv dot vdot addmm baddbmm"), _product),
    **dict.fromkeys(_names("inverse linalg_inv linalg_solve"), _solution),
    **dict.fromkeys(_names("convolution conv1d conv2d conv3d"), _convolution),
    **dict.fromkeys(_names("conv_transpose1d conv_transpose2d conv_transpose3d"), _convolution),
    "aten.linear": _linear,
    "aten.scaled_dot_product_attention": _attention,
    "aten.slice": _slice,
}
