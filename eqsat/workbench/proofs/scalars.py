"""From the formulas of two elements to a claim for the solver: sums without an order, cases, and numbered lines."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from eqsat.graph import DType
from eqsat.graph.types import FLOATS
from eqsat.ops.formulas import (
    LITERAL,
    PRODUCT,
    ROW,
    SELECT,
    SUM,
    VARIABLE,
    Scalar,
    in_order,
    lifted,
    number_of,
    scalar,
    select,
)

MAX_INDICES = 16  # values of an index that are taken one by one


def parts(*formulas: Scalar) -> list[Scalar]:
    """Each subformula once, after its operands. Those of the first formula come first."""
    done: dict[int, Scalar] = {}
    stack = list(reversed(formulas))
    while stack:
        if missing := [arg for arg in stack[-1].args if id(arg) not in done]:
            stack += reversed(missing)
        else:
            done.setdefault(id(stack[-1]), stack.pop())
    return list(done.values())


def unordering(operands: Iterable[Scalar], finite: bool) -> Callable[[Scalar], Scalar]:
    """A function that forgets in which order one kernel has added and multiplied these floats.

    A term of 0 and a factor of 1 drop out. Where variables are `finite`, so does the product of one with 0.
    """
    done = {id(x): _gathered("Mul", x.dtype, x.args, False) if x.op == "Mul" else x for x in operands}

    def unordered(formula: Scalar) -> Scalar:
        if id(formula) not in done:
            if formula.op in ("Add", "Mul") and formula.dtype in FLOATS:
                done[id(formula)] = _gathered(formula.op, formula.dtype, map(unordered, chain(formula)), finite)
            else:
                done[id(formula)] = scalar(formula.op, formula.dtype, (*map(unordered, formula.args),), formula.attrs)
        return done[id(formula)]

    def chain(formula: Scalar) -> Iterator[Scalar]:
        pending = list(formula.args)
        while pending:
            if (part := pending.pop()).op == formula.op and id(part) not in given:
                pending += part.args
            else:
                yield part

    given = set(done)
    return unordered


def _gathered(op: str, dtype: DType, items: Iterable[Scalar], finite: bool) -> Scalar:
    neutral = int(op == "Mul")
    kept = in_order(item for item in items if _number_in(item) != neutral)
    if len(kept) < 2:
        return kept[0] if kept else lifted(neutral, dtype)
    if op == "Add" or len(kept) > 2:
        return scalar(SUM if op == "Add" else PRODUCT, dtype, kept)
    for zero, other in (kept, kept[::-1]):
        if _number_in(zero) == 0 and (math.isfinite(_number_in(other)) or (finite and _is_given(other))):
            return zero
    return scalar(op, dtype, kept)


def _is_given(formula: Scalar) -> bool:
    return formula.op == VARIABLE or (formula.op == SELECT and all(map(_is_given, formula.args[1:])))


def _number_in(formula: Scalar) -> Any:
    return number_of(formula.attrs[0]) if formula.op == LITERAL else math.nan


def by_cases(old: Scalar, new: Scalar) -> Iterator[tuple[Scalar, Scalar, dict[Any, int]]]:
    """The two formulas for each value of their indices and conditions, with those values. Most are then identical."""
    every = parts(old, new) if old is not new else []
    choosers = (part.args[0] for part in every if _chooses(part) and part.args[0].op == VARIABLE)
    index = next((x for x in choosers if x.attrs[1].high - x.attrs[1].low < MAX_INDICES), None)
    if index is None:
        yield old, new, {}
        return
    key, (low, high, _) = index.attrs
    for value in range(int(low), int(high) + 1):
        made = {id(index): lifted(value, index.dtype)}
        for part in (part for part in every if part is not index):
            args = tuple([made[id(arg)] for arg in part.args])
            made[id(part)] = _rebuilt(part, args)
        yield from ((a, b, {key: value, **more}) for a, b, more in by_cases(made[id(old)], made[id(new)]))


def _chooses(part: Scalar) -> bool:
    return part.op in (SELECT, "Where") or (part.op == "Cast" and part.args[0].dtype.kind == "b")


def _rebuilt(part: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    if part.op in (SUM, PRODUCT, "Mul", ROW):
        args = (args[0], *in_order(args[1:])) if part.op == ROW else in_order(args)
    if not _chooses(part) or args[0].op != LITERAL:
        return scalar(part.op, part.dtype, args, part.attrs)
    choice = args[0].attrs[0]
    return select(*args) if part.op == SELECT else args[2 - choice] if args[1:] else lifted(choice, part.dtype)


class Line(NamedTuple):
    op: str
    dtype: DType
    args: tuple[int, ...]  # the numbers of earlier lines
    attrs: tuple[Any, ...]


class Claim(NamedTuple):
    """That line `old` of a straight-line program equals line `new`. The lines up to `old` are those that it needs.

    Variables have lost their keys, so the claims about the many elements of a tensor are mostly one and the same.
    """

    lines: tuple[Line, ...]
    old: int
    new: int

    @property
    def has_extremes(self) -> bool:
        """Whether it names an infinity or a NaN, of which the reals know nothing."""
        return any(line.op == LITERAL and not math.isfinite(number_of(line.attrs[0])) for line in self.lines)


def claim_of(old: Scalar, new: Scalar) -> tuple[Claim, dict[int, Any]]:
    """The claim, and the key of the variable on each line that has one."""
    numbers: dict[int, int] = {}
    lines: list[Line] = []
    keys = {}
    for part in parts(old, new):
        numbers[id(part)], attrs = len(lines), part.attrs
        if part.op == VARIABLE:
            keys[len(lines)], attrs = attrs[0], attrs[1:]
        lines.append(Line(part.op, part.dtype, tuple([numbers[id(arg)] for arg in part.args]), attrs))
    return Claim(tuple(lines), numbers[id(old)], numbers[id(new)]), keys
