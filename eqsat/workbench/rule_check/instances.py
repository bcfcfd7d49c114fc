"""Random terms that match a pattern. A wanted type flows down as a hint, and what does not fit raises Mismatch."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from eqsat import ops
from eqsat.graph import Array, DType, Mismatch, Shape, dims
from eqsat.graph.constants import literal
from eqsat.graph.types import INT64
from eqsat.ops import Facts, Op, Term, Trait, const
from eqsat.ops.bounds import ANYTHING, Bounds, meet, widest
from eqsat.ops.composites import SIXTH
from eqsat.ops.declared import Declared
from eqsat.ops.draws import DTYPES, Draw, Place, draw_operands
from eqsat.ops.facts import concrete
from eqsat.ops.op import Number, Variable
from eqsat.rules.patterns import AnyOf, Each, Kind
from eqsat.workbench.rule_check.arrays import FRACTIONS, SPECIAL, WHOLE, elements

T = TypeVar("T")
MAX_ELEMENTS = 600


@cache
def dtypes_of(op: Op) -> tuple[DType, ...]:
    """Those that the operator works on."""
    kinds = "fiub" if Trait.MOVES in op.traits else op.kinds
    return tuple(dtype for dtype in DTYPES if dtype.kind in kinds)


def _guess(p: Place) -> None:
    """For an operator without a drawer, such as an elementwise one or one that a user has declared."""
    draw_operands(p)
    for name in p.op.attrs:
        axes = (0, 1, -1, (0,), (1, 0)) if isinstance(p.op, Declared) else ()
        p.attr(name, p.draw.pick((0.5, SIXTH, 2.0, -1.0, *axes)))


class Instance:
    """The values that one draw gives to a pattern's variables."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.bound: dict[Any, Any] = {}  # by a variable's name, or by the subterm of the pattern
        self.inputs: list[Term] = []

    def keep(self, names: Collection[Any]) -> None:
        self.bound = {name: value for name, value in self.bound.items() if name in names}

    def term(self, pattern: Term, want: Facts) -> Term:
        key = pattern.attrs[0] if pattern.op is Variable else pattern
        if key not in self.bound:
            self.bound[key] = self._new(pattern, want)
        found: Term = self.bound[key]
        return found

    def _new(self, pattern: Term, want: Facts) -> Term:
        if pattern.op is Variable:
            name, kind = pattern.attrs
            if kind:
                return self._of_kind(name, kind, want)
            is_constant = self.draw.chance(0.15) and dims.is_static(want.dims)
            return self._constant(want) if is_constant else self._input(name, want)
        if pattern.op is Number:
            if want.dtype.kind != "f" and (pattern.attrs[0] % 1 or not widest(want.dtype).has(pattern.attrs[0])):
                raise Mismatch(f"{want.dtype} cannot hold {pattern.attrs[0]}")
            return const(np.full((1,) * self.draw.pick((*[0] * 12, 1, 3)), pattern.attrs[0]), want.dtype)
        if not isinstance(pattern.op, AnyOf):
            return _Place(self, pattern.op, pattern.args, pattern.attrs, want).term()
        fitting = [op for op in pattern.op.members if want.dtype in dtypes_of(op)] or [*pattern.op.members]
        if not fitting:
            raise Mismatch(f"{pattern.op.name} stands for no operator")
        op, attrs = self.bound.get(pattern.op.name) or (self.draw.pick(fitting), ())
        term = _Place(self, op, pattern.args, attrs, want).term()
        if self.bound.setdefault(pattern.op.name, (op, term.attrs)) != (op, term.attrs):
            raise Mismatch(f"{pattern.op.name} stands for two operators")
        return term

    def _input(self, name: str, want: Facts) -> Term:
        bounds = self.draw.bounds(want.dtype) if want.bounds is ANYTHING else want.bounds
        taken = sum(term.attrs[0].rstrip("'") == name for term in self.inputs)
        self.inputs.append(ops.Input(name + "'" * taken, Facts(want.dtype, want.shape, bounds)))
        return self.inputs[-1]

    def _of_kind(self, name: str, kind: Kind, want: Facts) -> Term:
        for _ in range(12):
            term = self._candidate(name, kind, want)
            if (kind.ops is None or term.op in kind.ops) and kind.test(term.op, term.attrs, term.facts):
                return term
        raise Mismatch(f"{name} is not {kind.description}")

    def _candidate(self, name: str, kind: Kind, want: Facts) -> Term:
        draw = self.draw
        op = draw.pick(kind.ops or (ops.Const, ops.Fill, ops.ShapeOf, ops.Relu, ops.Concat))
        if op is ops.Const:
            shape = tuple(dim if isinstance(dim, int) else 1 for dim in want.dims)
            term = self._constant(want._replace(shape=shape))
            if kind.test(op, term.attrs, term.facts):
                return term
            return const(np.full(draw.pick((shape, (), (1,) * len(shape))), self._scalar(want)))
        if op is ops.Fill:
            return ops.Fill(literal(self._scalar(want)), want.dims)
        if op is ops.Relu and kind.ops is None:
            return op(self._input(name, want._replace(bounds=meet(widest(want.dtype), Bounds(-4, 0)))))
        count = draw.pick((1, 2)) if op.arity is None else op.arity
        return _Place(self, op, [Variable(f"{name}{len(self.bound) + i}", None) for i in range(count)], (), want).term()

    def _scalar(self, want: Facts) -> Array:
        number = self.draw.pick((0, 1, None))
        return self._elements(want._replace(shape=())) if number is None else np.array(number, want.dtype)

    def _elements(self, want: Facts) -> Array:
        wildness = self.draw.pick((WHOLE, WHOLE, FRACTIONS, FRACTIONS, FRACTIONS, SPECIAL))
        bounds = meet(widest(want.dtype), want.bounds)
        if want.bounds is ANYTHING and self.draw.chance(0.3):
            bounds = meet(bounds, Bounds(0.25 if want.dtype.kind == "f" else 1, math.inf))
        if math.prod(shape := concrete(want.dims)) > MAX_ELEMENTS:
            raise Mismatch("too large to be worth testing")
        return elements(self.draw.rng, want.dtype, shape, bounds, wildness)

    def _constant(self, want: Facts) -> Term:
        array = self._elements(want)
        if want.dtype == INT64 and want.bounds is not ANYTHING and array.size and self.draw.chance(0.7):
            # Indices, which in real graphs count upwards or repeat each item.
            counting = np.arange(array.size).reshape(array.shape)
            spread = counting * int(want.bounds.high + 1) // array.size
            return const(self.draw.pick((spread, counting + array.flat[0])))
        return const(array)


class _Place:
    """One operator of a pattern, whose operands and attributes its drawer asks for: see `Place`."""

    def __init__(self, instance: Instance, op: Op, patterns: Sequence[Term], attrs: Sequence[Any], want: Facts) -> None:
        self.op, self.draw, self.want, self.shape = op, instance.draw, want, want.dims
        self._instance, self._patterns, self._given = instance, patterns, dict(zip(op.attrs, attrs))
        self._repeats = bool(patterns) and patterns[0].op is Each
        self.count = self.draw.pick(op.counts) if self._repeats else len(patterns)
        self._outside = set(instance.bound)
        self._operands: dict[int, Term] = {}
        self._attrs: dict[str, Any] = {}
        self._dtype = want.dtype if want.dtype in dtypes_of(op) else self.draw.pick(dtypes_of(op))

    def operand(self, index: int, shape: Shape, dtype: DType | None = None, bounds: Bounds | None = None) -> Term:
        pattern = self._patterns[0].args[0] if self._repeats else self._patterns[index]
        bounds = ANYTHING if bounds is None else bounds
        term = self._instance.term(pattern, Facts(self._dtype if dtype is None else dtype, shape, bounds))
        if self._repeats:
            self._instance.keep({*self._outside, *self._patterns[0].attrs})
        if dtype is None:
            self._dtype = term.dtype
        self._operands[index] = term
        return term

    def fixed(self, name: str, otherwise: T) -> T:
        given = self._given.get(name, otherwise)
        value: T = self._instance.bound.get(given.attrs[0], otherwise) if isinstance(given, Term) else given
        return value

    def attr(self, name: str, otherwise: T) -> T:
        self._attrs[name] = value = self.fixed(name, otherwise)
        if isinstance(given := self._given.get(name), Term):
            self._instance.bound[given.attrs[0]] = value
        return value

    def term(self) -> Term:
        try:
            (self.op.draw or _guess)(self)
            attrs = tuple(self._attrs[name] for name in self.op.attrs)
            term = Term(self.op, attrs, tuple(self._operands[i] for i in range(self.count)))
            size = dims.evaluate(dims.product(term.shape), {}, 2)
        except (IndexError, TypeError, ValueError) as error:  # an attribute, guessed or settled elsewhere, does not fit
            raise Mismatch(str(error)) from error
        if self._dtype not in dtypes_of(self.op) or not 0 <= size <= MAX_ELEMENTS:
            raise Mismatch(f"{self.op} does not take {self._dtype}, or gives too much")
        return term
