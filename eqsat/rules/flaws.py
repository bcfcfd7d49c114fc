"""The mistakes that a rule's author is told of when the rule is defined."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from eqsat.ops.leaves import Input
from eqsat.ops.op import Number, Op, Term, Variable
from eqsat.rules.patterns import AnyOf, Each, names_in, subterms

# Every rule function may ask for the matched value, and for two functions: one finds a value with a given dimension,
# and the other gives the operator that made a value, over its operands.
LOOKUPS = ("dim_source", "definition")
IMPLICIT = ("root", *LOOKUPS)


def is_variable(item: Any) -> bool:
    return isinstance(item, AnyOf) or (isinstance(item, Term) and item.op is Variable)


def flaws(pattern: Term, result: Any, wanted: Iterable[str]) -> Iterator[str]:
    """`wanted` has the variables that the result and the guards use."""
    left, right = list(subterms(pattern)), list(subterms(result)) if isinstance(result, Term) else []
    if pattern.op is Number or (pattern.op is Variable and pattern.attrs[1] is None):
        yield f"the pattern '{pattern}' would match every value"
    for part in (part for part in left + right if part.op is Input):
        yield f"'{part}' is a graph's input; a rule's variables come from variables(...)"
    bound = names_in(pattern)
    yield from (f"'{name}' does not occur in the pattern {pattern}" for name in wanted if name not in bound)
    for name in (name for name in bound if name in IMPLICIT):
        yield f"a variable cannot be named '{name}', which every guard and result may ask for"
    axes = (
        value
        for part in left
        if type(part.op) is Op
        for name, value in zip(part.op.attrs, part.attrs)
        if name == "axis"
    )
    if any(isinstance(axis, int) and axis < 0 for axis in axes):
        yield "a negative axis never matches; use a variable, and a guard such as lambda x, axis: axis == x.rank - 1"
    yield from _misused_variables(left, right)
    if any(part.op is Number and not isinstance(part.attrs[0], int | float | np.number) for part in left):
        yield "a pattern can hold numbers, but no other constant; use a variable of the kind CONSTANT, and a guard"
    if sum(part.op is Each for part in left) > 1 or pattern.op is Each or any(part.op is Each for part in right):
        yield "each(...) can stand once in a pattern, for an operator's operands, and not in the result"


def _misused_variables(left: list[Term], right: list[Term]) -> Iterator[str]:
    attributes = [attr for part in left + right for attr in part.attrs if isinstance(attr, Term)]
    operands = {part.attrs[0] for part in left + right if part.op is Variable}
    for name in sorted(operands.intersection(attr.attrs[0] for attr in attributes if is_variable(attr))):
        yield f"'{name}' stands for an operand in one place and for an attribute in another"
    kinds = {part.attrs for part in left if part.op is Variable}
    for name in sorted(name for name, kind in kinds if any(n == name and k is not kind for n, k in kinds)):
        yield f"two variables of different kinds are named '{name}'"
    if not all(map(is_variable, attributes)):
        yield "an attribute must be a variable or a value; to compute one, make the result a function"
