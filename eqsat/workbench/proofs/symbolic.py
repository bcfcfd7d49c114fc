"""Runs a term on arrays of formulas.

An operator that moves, adds and multiplies elements runs its own numpy kernel, and a composite its expansion.
Only those whose kernels compare elements or call a library function have a `formula` of their own.
For a rule that may not round, a formula says no more than holds for floats: a sum has no order, and Softmax no parts.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from eqsat import ops
from eqsat.graph import Array, DType, TensorType, dims
from eqsat.graph.constants import Constant, Derived
from eqsat.graph.types import INTEGERS
from eqsat.ops import Const, Input, Op, Term, Trait
from eqsat.ops.bounds import Bounds, widest
from eqsat.ops.facts import of_type
from eqsat.ops.formulas import Scalar, Unmodelled, all_lifted, compared, mapped, objects, scalar, variable
from eqsat.ops.interpreter import parts_of, resolved, trace
from eqsat.ops.op import Ref, ref
from eqsat.rules import Tag
from eqsat.support.errors import brief
from eqsat.workbench.proofs.scalars import unordering


def formulas(
    term: Term, sizes: Mapping[str, int], free: Collection[Constant], tags: Tag = Tag.ROUNDING, refs: Any = ()
) -> Any:
    """The formula of each element. Those of inputs and of the `free` constants are variables, keyed (owner, index)."""

    def step(part: Term, operands: list[Any]) -> Any:
        if part.op is Ref:
            return refs[part.attrs[0]]
        if part.op is Input:
            shape = tuple(dims.evaluate(dim, sizes) for dim in part.shape)
            return _variables(part.attrs[0], part.dtype, shape, Bounds(*part.bounds))
        if part.op is Const:
            return constant(part.attrs[0])
        if part.op in (ops.Gather, ops.GatherElements) and part.args[1].facts.value:
            return objects(part.op.run([operands[0], part.args[1].array], part.attrs))
        return _applied(part.op, operands, resolved(part.attrs, sizes), part, tags)

    def constant(value: Constant) -> Any:
        if value in free:
            return _variables(value, value.dtype, value.shape, widest(value.dtype))
        if isinstance(value, Derived) and isinstance(value.key[0], Op):  # folded: the proof is about how it was made
            op, attrs, *_ = value.key
            return formulas(Term(op, attrs, tuple(map(Const, value.operands))), sizes, free, tags)
        return all_lifted(value.array(), value.dtype)

    return trace(term, step)[term]


def divisions_by_zero(term: Term, sizes: Mapping[str, int], free: Collection[Constant], tags: Tag) -> list[Scalar]:
    """For each integer divisor, whether it is 0. That stops a kernel even if the quotient is then sliced away."""
    quotients = (part for part in parts_of(term) if part.op in (ops.Div, ops.Mod, ops.FMod) and part.dtype in INTEGERS)
    return [compared("Equal", x, 0) for part in quotients for x in formulas(part.args[1], sizes, free, tags).flat]


def _applied(op: Op, operands: list[Any], attrs: tuple[Any, ...], term: Term, tags: Tag) -> Any:
    if op.expansion:
        types = [TensorType(arg.dtype, array.shape) for arg, array in zip(term.args, operands)]
        expansion = op.expanded([ref(i, of_type(type)) for i, type in enumerate(types)], attrs)
        return formulas(expansion, {}, (), tags, operands)
    if Tag.ROUNDING in tags or op.traits & (Trait.ELEMENTWISE | Trait.MOVES | Trait.VIEW) or term.facts.parts:
        return _meaning(op, operands, attrs, term)
    exact = op.float_formula
    result = exact(term.dtype, *operands, *attrs) if exact else _meaning(op, operands, attrs, term)
    elements = (element for operand in operands for element in operand.flat)
    return mapped(unordering(elements, Tag.FINITE in tags), all_lifted(result, term.dtype))


def _meaning(op: Op, operands: list[Any], attrs: tuple[Any, ...], term: Term) -> Any:
    if (formula := op.formula) and Trait.ELEMENTWISE in op.traits:
        return mapped(lambda *elements: formula(*elements, *attrs), *operands)
    if formula:
        return all_lifted(formula(term.dtype, *operands, *attrs), term.dtype)
    if Trait.ELEMENTWISE in op.traits:
        return mapped(lambda *elements: scalar(op.name, term.dtype, elements, attrs), *operands)
    try:
        result = op.run(operands, attrs)
    except (AttributeError, SystemError, TypeError) as error:
        raise Unmodelled(f"the kernel of {op} does not run on formulas ({brief(error)})") from error
    return result if isinstance(result, list) else all_lifted(result, term.dtype)


def _variables(owner: Any, dtype: DType, shape: tuple[int, ...], bounds: Bounds) -> Array:
    indices = np.arange(math.prod(shape)).reshape(shape)
    return mapped(lambda index: variable((owner, index), dtype, bounds), indices)
