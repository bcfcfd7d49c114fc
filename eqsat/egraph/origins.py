"""What follows for a float value from how the graph computes it: whether it is finite, moderate, or already rounded."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import TypeVar

import numpy as np

from eqsat.egraph.state import EGraphState
from eqsat.egraph.use_flags import Use
from eqsat.graph import DType
from eqsat.graph.constants import SMALL, Constant, Derived
from eqsat.graph.types import FLOAT16, FLOATS
from eqsat.ops import Concat, Const, Fill, Input, MatMulInteger, Max, Min, Opaque, Pad, Slice, Trait, Where, bounds

T = TypeVar("T")
FEW_VALUES, FEW_BITS = 8, 10  # a matrix with no more distinct values, or bits behind the point, is taken as designed


class Noise(IntEnum):
    """How much rounding a value has behind it."""

    NONE = 0  # data as the caller gave them, at most scaled and shifted: a difference of two may be exact
    SUMMED = 1  # a sum of products, which is still exact if they are small whole numbers
    LEARNED = 2  # learned weights have entered, so its last bits are chance and differ between a runtime's kernels


def is_finite(egraph: EGraphState, node: int) -> bool:
    """Whether the value is finite for all inputs, unless something overflows."""
    return _upstream(egraph, node, _finite, lambda egraph, node, operands: all(operands))


def keeps_finite(egraph: EGraphState, node: int) -> bool:
    """Whether the value is finite as long as the caller's inputs are and nothing overflows."""
    return _upstream(egraph, node, _finite_with_inputs, lambda egraph, node, operands: all(operands))


def may_be_huge(egraph: EGraphState, node: int) -> bool:
    """Whether a mask, a logarithm or a quotient can make the value infinite or nearly so."""
    return not _upstream(egraph, node, _moderate, lambda egraph, node, operands: all(operands))


def noise(egraph: EGraphState, node: int) -> Noise:
    return _upstream(egraph, node, _own_noise, _passed_noise)


def _upstream(
    egraph: EGraphState,
    node: int,
    by_itself: Callable[[EGraphState, int], T | None],
    combined: Callable[[EGraphState, int, list[T]], T],
) -> T:
    """A property that a class has `by_itself`, or else from the operands of its oldest node."""
    known: dict[int, T] = egraph.origins[by_itself]
    stack = [start := egraph.find(node)]
    while stack:
        top = stack[-1]
        verdict = known[top] if top in known else by_itself(egraph, top)
        if verdict is None:
            operands = [egraph.find(operand) for operand in egraph.nodes[top].operands]
            if missing := [operand for operand in operands if operand not in known]:
                stack += missing
                continue
            verdict = combined(egraph, top, [known[operand] for operand in operands])
        known[stack.pop()] = verdict
    return known[start]


def _stays_finite(egraph: EGraphState, node: int) -> bool:
    op, attrs, operands = egraph.nodes[node]
    return not op.finite or bool(op.apply(op.finite, [egraph.facts(i) for i in operands], attrs))


def _finite(egraph: EGraphState, node: int) -> bool | None:
    (op, attrs, _), facts = egraph.nodes[node], egraph.facts(node)
    if facts.bounds.finite or facts.dtype.kind in "biu":
        return True
    if op is Const or op is Fill:
        return _is_finite(attrs[0])
    return None if op not in (Input, Opaque) and _stays_finite(egraph, node) else False


def _finite_with_inputs(egraph: EGraphState, node: int) -> bool | None:
    op, attrs, _ = egraph.nodes[node]
    if op is Input and egraph.inputs_are_callers:
        return attrs[0] not in egraph.defaults or _is_finite(egraph.defaults[attrs[0]])
    return _finite(egraph, node)


def _is_finite(value: Constant) -> bool:
    return value.dtype in FLOATS and bounds.Bounds(*value.summary).finite


def _moderate(egraph: EGraphState, node: int) -> bool | None:
    (op, attrs, _), facts = egraph.nodes[node], egraph.facts(node)
    if facts.dtype not in FLOATS or facts.bounds.magnitude <= _huge(facts.dtype) or Trait.NORMALIZES in op.traits:
        return True
    if op is Input:
        return Use.MASK not in egraph.uses_of(node)
    if op is Const:
        # A large weight is read only if it serves as a mask could: the weights of products are the model's bulk.
        users = (egraph.nodes[user].op for user in egraph.users(node))
        is_read = attrs[0].size <= SMALL or any(Trait.ELEMENTWISE in user.traits or user is Slice for user in users)
        return (
            not is_read
            or isinstance(attrs[0], Derived)
            or max(-attrs[0].summary.low, attrs[0].summary.high) <= _huge(facts.dtype)
        )
    can_blow_up = Trait.ELEMENTWISE in op.traits or op is Pad  # an empty mean, say, is a NaN and no number
    return None if op is not Fill and (not can_blow_up or _stays_finite(egraph, node)) else False


def _huge(dtype: DType) -> float:
    """Above this, the product of two values overflows. In float16 that is too common, so the limit is a mask's size."""
    return 2.0**14 if dtype == FLOAT16 else 2.0**63


def _own_noise(egraph: EGraphState, node: int) -> Noise | None:
    (op, attrs, operands), facts = egraph.nodes[node], egraph.facts(node)
    if op is Const:
        return Noise.LEARNED if _is_learned(attrs[0]) else Noise.NONE
    if op is MatMulInteger and (weight := egraph.facts(operands[1]).value) and weight.size > SMALL:
        return Noise.LEARNED  # a quantized layer
    if not operands or Trait.JUMPS in op.traits or (facts.dtype not in FLOATS and not facts.parts):
        return Noise.NONE
    return Noise.LEARNED if Trait.NORMALIZES in op.traits else None


def _passed_noise(egraph: EGraphState, node: int, noises: list[Noise]) -> Noise:
    op, _, operands = egraph.nodes[node]
    if op in (Concat, Where, Max, Min, Opaque):  # an element may come from any one operand
        facts = map(egraph.facts, operands)
        data = (its for its, x in zip(noises, facts) if x.value is None and (x.dtype in FLOATS or x.parts))
        return min(data, default=Noise.NONE)
    return max(*noises, Noise.SUMMED if Trait.CONTRACTS in op.traits else Noise.NONE)


def _is_learned(value: Constant) -> bool:
    """Whether it is a matrix of arbitrary numbers, as opposed to a selection, an average or whole numbers."""
    if value.dtype not in FLOATS or sum(size > 1 for size in value.shape) < 2:
        return False
    if isinstance(value, Derived):
        return any(map(_is_learned, value.operands))
    first = np.frombuffer(value.head(1024), value.dtype).astype(np.float64)
    return len({abs(item) for item in first.tolist() if math.isfinite(item) and item * 2**FEW_BITS % 1}) > FEW_VALUES
