"""Constant folding. A small result is computed at once, and a weight only when its elements are needed.

Arithmetic on 16-bit floats runs in float32, through a whole chain of operators, and is rounded once.
Runtimes do the same: they sum in float32, and on a CPU they keep float32 from one node to the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import SMALL, Constant, Derived, Literal, converted, derived, rounded, unhalved
from eqsat.graph.types import FLOAT32, FLOATS, HALVES, NUMBERS, Array, DType, aligned, finfo
from eqsat.ops.facts import Attrs, Facts, Trait, concrete, has_symbols

if TYPE_CHECKING:
    from eqsat.ops.op import Op

MAX_FOLD_GROWTH = 4096  # bytes that a folded constant may have beyond its operands'
MAX_FOLD_DEPTH = 24  # of weights computed from computed weights


class Unfaithful(ArithmeticError):
    """A constant has overflowed or vanished, or cannot be computed; or a rule has spread a NaN.

    The arguments are the keys of the constants, or the rules.
    """


def fold(
    op: Op, attrs: Attrs, operands: Sequence[Facts], result: Facts, checked: bool = False, may_grow: bool = False
) -> Constant | None:
    """The constant that the operands give. None if that would store a broadcast, unless it `may_grow`.

    Where it is `checked`, computing it raises Unfaithful if rounding has destroyed it.
    """
    values = tuple([facts.value for facts in operands if facts.value is not None])
    if len(values) < len(operands) or not _is_computable(op, attrs, result):
        return None
    if op.shortcut and (same := op.apply(op.shortcut, values, attrs)):
        return same  # type: ignore[no-any-return]
    shape = concrete(result.dims)
    size = math.prod(shape)
    growth = size * result.dtype.itemsize - sum(value.nbytes for value in dict.fromkeys(values))
    if (growth > MAX_FOLD_GROWTH and not may_grow) or not _may_fold(op, attrs, values):
        return None
    checked = checked and result.dtype in FLOATS and size > 0 and Trait.MOVES not in op.traits
    key = (op, attrs, values, checked)
    compute = partial(_compute, key, result.dtype)
    if all(isinstance(value, Literal) for value in values) and size <= SMALL:
        try:
            return rounded(compute(*(value.unrounded() for value in values)), result.dtype)
        except Unfaithful:
            if checked:
                raise
            return None  # left to the runtime, if it is ever reached
    if any(isinstance(value, Derived) and value.depth >= MAX_FOLD_DEPTH for value in values):
        return None
    return derived(key, (result.dtype, shape), compute, values)


def _is_computable(op: Op, attrs: Attrs, result: Facts) -> bool:
    is_static = result.shape is not None and dims.is_static(result.shape) and not has_symbols(attrs)
    return is_static and op.kernel is not None and result.dtype in NUMBERS


def _may_fold(op: Op, attrs: Attrs, values: Sequence[Constant]) -> bool:
    try:
        return not op.folds or bool(op.apply(op.folds, values, attrs))
    except Unfaithful:  # the guard has read a weight that cannot be computed
        return False


def _compute(key: tuple[Any, ...], dtype: DType, *arrays: Array) -> Array:
    """The unrounded elements of the result, from those of the operands."""
    op, attrs, values, checked = key
    if op.widens:
        arrays = tuple(map(unhalved, arrays))
    elif not op.traits & (Trait.MOVES | Trait.VIEW):  # a user's operator
        arrays = tuple(converted(x, value.dtype) for x, value in zip(arrays, values))
    try:
        result: Array = op.run(arrays, attrs)
    except (IndexError, ZeroDivisionError, ValueError) as error:
        raise Unfaithful(key) from error
    stored = converted(result, dtype)
    if checked and not _survived_rounding(op, arrays, stored):
        raise Unfaithful(key)
    if result.dtype != FLOAT32 or dtype not in HALVES:
        return stored
    if (np.isinf(stored) & np.isfinite(result)).any():  # it overflows in one runtime and not in another
        raise Unfaithful(key)
    return result


def recipe_of(value: Constant, op: Op) -> tuple[Constant, Attrs] | None:
    """The first operand and the attributes, if `value` is a weight that `op` has derived."""
    return (value.operands[0], value.key[1]) if isinstance(value, Derived) and value.key[0] is op else None


def _survived_rounding(op: Op, operands: Sequence[Array], result: Array) -> bool:
    limits, result = finfo(result.dtype), unhalved(result)
    largest, least = max(-result.min(), result.max()), float(limits.smallest_normal)
    if Trait.MULTIPLIES in op.traits and largest < least * (16 if limits.bits < 32 else 1):
        return not all(operand.any() for operand in operands)
    if Trait.MULTIPLIES in op.traits and op.commutes and limits.bits < 32 and _loses_a_channel(operands, result, least):
        return False
    return bool(np.isfinite(largest))


def _loses_a_channel(operands: Sequence[Array], product: Array, least: float) -> bool:
    """A channel is what one element of the smaller factor scales."""
    scale, weight = sorted(operands, key=np.size)
    axes = tuple(axis for axis, size in enumerate(aligned(scale.shape, product.ndim)) if size == 1)
    vanished = np.abs(product).max(axes) < least / 4
    return bool((vanished & ((scale != 0) & (weight != 0)).any(axes)).any())
