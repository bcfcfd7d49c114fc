"""Formulas in z3. Integers are bit-vectors, and floats are either real numbers or IEEE floats.

A function that z3 lacks, such as Exp or Tanh, is uninterpreted: each application is a variable of its own, of which
only a few facts are stated. What is proved that way holds for the true function too.

Over the reals, the float nearest to a fraction such as 1/6, or to the root of 2, stands for that number. A proof
there says nothing of how large the rounding errors get. An infinite constant in the matched term counts as an unknown
number, and a result that brings in an infinity of its own is proved only if that holds for IEEE floats. `IsNaN(x)` is
taken as false only with the tag `FINITE`, and only where `x` is always defined. Without that tag, any input may be
missing, and arithmetic hands that on; nothing is then claimed where the matched term is NaN.

In a softmax, a score that a constant of -1e8 or less masks has the weight 0 beside one that is not masked, as it has
in floats while the scores are moderate. So a counterexample to such a rule counts only if its finite inputs are at
most 256.
"""

import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import z3

from eqsat.graph import DType
from eqsat.graph.types import BOOL, FLOATS, finfo
from eqsat.ops.bounds import Bounds, widest
from eqsat.ops.formulas import LITERAL, ROW, SELECT, VARIABLE, number_of
from eqsat.workbench.proofs.scalars import Line

Expr = Any
ODD = {"Atan", "Erf", "Sin", "Tan", "Tanh"}
EVEN = {"Cos"}
RISING = {"Atan", "Erf", "Exp", "Log", "Tanh"}
MAX_DENOMINATOR = 10  # of the fractions that a rounded constant may stand for
MAX_POWER = 4  # that is multiplied out


def polynomial(x: Expr) -> Expr:
    """As a sorted sum of products, so that equal polynomials are mostly one expression."""
    return z3.simplify(x, som=True, sort_sums=True, som_blowup=1 << 20)


ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Equal": operator.eq,
}
# Of signed integers, and of unsigned ones.
DIVISIONS = {"Div": (operator.truediv, z3.UDiv), "Mod": (operator.mod, z3.URem), "FMod": (z3.SRem, z3.URem)}
LOGIC: dict[str, Callable[..., Expr]] = {"And": z3.And, "Or": z3.Or, "Xor": z3.Xor, "Not": z3.Not, "Equal": operator.eq}


class Theory(ABC):
    """Translates the lines of one claim. This class has the booleans and the integers, and a subclass the floats."""

    def __init__(self) -> None:
        self.context = z3.Context()  # of its own, so that the solver's work does not depend on earlier claims
        self.values: list[Expr] = []
        self.defined: list[Expr | None] = []  # of each line: where it has a value, or None for everywhere
        self.facts: list[Expr] = []
        self.details: list[Expr] = []  # facts that are costly, and seldom needed
        self._applications: dict[Any, dict[tuple[int, ...], tuple[list[Expr], Expr]]] = defaultdict(dict)
        self._conditions: list[Expr] = []  # of the line at hand
        self._lines: list[Line] = []

    def add(self, line: Line) -> None:
        args, self._conditions = [self.values[i] for i in line.args], []
        self.values.append(self._value(line, args))
        known = {need.get_id(): need for need in (*self.needs(line), *self._conditions) if need is not None}
        self.defined.append(reduce(z3.And, known.values()) if known else None)
        self._lines.append(line)

    def needs(self, line: Line) -> list[Expr | None]:
        """Where the operands have values. A kernel that fails does so even in the branch that a Where leaves out."""
        return [self.defined[i] for i in line.args]

    def congruences(self) -> Iterator[Expr]:
        """An uninterpreted function gives equal results for equal arguments."""
        for applications in self._applications.values():
            for (xs, x), (ys, y) in itertools.combinations(applications.values(), 2):
                yield z3.Implies(z3.And(*map(operator.eq, xs, ys)), x == y)

    def sort(self, dtype: DType) -> Any:
        if dtype in FLOATS:
            return self.float_sort(dtype)
        return z3.BoolSort(self.context) if dtype == BOOL else z3.BitVecSort(8 * dtype.itemsize, self.context)

    def number(self, value: Any, dtype: DType) -> Expr:
        if dtype in FLOATS:
            return self.float_number(float(value), dtype)
        return z3.BoolVal(bool(value), self.context) if dtype == BOOL else z3.BitVecVal(int(value), self.sort(dtype))

    def less(self, x: Expr, y: Expr, dtype: DType) -> Expr:
        return z3.ULT(x, y) if dtype.kind == "u" else z3.And(z3.Not(x), y) if dtype == BOOL else x < y

    def differ(self, x: Expr, y: Expr, dtype: DType) -> Expr:
        return x != y if dtype == BOOL else polynomial(x - y) != 0

    def read(self, model: Any, x: Expr, dtype: DType) -> Any:
        """The value of a variable in a counterexample."""
        value = model.eval(x, model_completion=True)
        if dtype in FLOATS:
            return self.read_float(value, dtype)
        return z3.is_true(value) if dtype == BOOL else value.as_signed_long() if dtype.kind == "i" else value.as_long()

    def uninterpreted(self, name: Any, args: list[Expr], sort: Any, facts: Callable[..., Any] | None = None) -> Expr:
        """`facts` says what is known of the result."""
        applications = self._applications[name, sort.sexpr(), *(arg.sort().sexpr() for arg in args)]
        if (key := tuple(arg.get_id() for arg in args)) not in applications:
            applications[key] = args, (result := z3.FreshConst(sort))
            self.facts += facts(result) if facts else []
        return applications[key][1]

    def _value(self, line: Line, args: list[Expr]) -> Expr:
        if line.op == LITERAL:
            return self.number(number_of(line.attrs[0]), line.dtype)
        if line.op == VARIABLE:
            x = z3.FreshConst(self.sort(line.dtype))
            self.facts += self._within(x, line.attrs[0], line.dtype)
            return x
        if line.op == "Where":
            return z3.If(*args)
        if line.op == SELECT:
            index, *options = args
            hits = [z3.Or(index == i, index == i - len(options)) for i in range(len(options))]
            self._conditions.append(z3.Or(*hits))
            return reduce(lambda rest, i: z3.If(hits[i], options[i], rest), range(len(options) - 1), options[-1])
        dtype = self._lines[line.args[0]].dtype
        if line.op == "Cast":
            return self._cast(args[0], dtype, line.dtype)
        family = self.on_floats if dtype in FLOATS else self._on_booleans if dtype == BOOL else self._on_integers
        value = family(line, args, dtype)
        return self.uninterpreted((line.op, line.attrs), args, self.sort(line.dtype)) if value is None else value

    def _within(self, x: Expr, bounds: Bounds, dtype: DType) -> list[Expr]:
        low, high, _ = widest(dtype)
        below = [self.less(x, self.bound(bounds.low, dtype), dtype)] if bounds.low > low else []
        above = [self.less(self.bound(bounds.high, dtype), x, dtype)] if bounds.high < high else []
        nan = [z3.fpIsNaN(x, self.context)] if z3.is_fp(x) and not bounds.nan else []
        return [z3.Not(outside) for outside in (*below, *above, *nan)]

    def bound(self, value: float, dtype: DType) -> Expr:
        return self.number(value, dtype)

    def _on_booleans(self, line: Line, args: list[Expr], dtype: DType) -> Expr | None:
        return LOGIC[line.op](*args) if line.op in LOGIC else self.ordered(line, args, dtype)

    def ordered(self, line: Line, args: list[Expr], dtype: DType) -> Expr | None:
        """The operators that need only the order of numbers, where every two are comparable."""
        x, y, zero = args[0], args[-1], self.number(0, dtype)
        match line.op:
            case "Less":
                return self.less(x, y, dtype)
            case "LessOrEqual":
                return z3.Not(self.less(y, x, dtype))
            case "Max":
                return z3.If(self.less(x, y, dtype), y, x)
            case "Min":
                return z3.If(self.less(y, x, dtype), y, x)
            case "Abs":
                return z3.If(self.less(x, zero, dtype), -x, x)
            case "Sign":
                one, minus_one = self.number(1, dtype), self.number(-1, dtype)
                return z3.If(self.less(x, zero, dtype), minus_one, z3.If(self.less(zero, x, dtype), one, x))
        return None

    def _on_integers(self, line: Line, args: list[Expr], dtype: DType) -> Expr | None:
        if line.op in DIVISIONS:
            self._conditions.append(args[1] != 0)
            return DIVISIONS[line.op][dtype.kind == "u"](*args)
        return ARITHMETIC[line.op](*args) if line.op in ARITHMETIC else self.ordered(line, args, dtype)

    def _cast(self, x: Expr, source: DType, target: DType) -> Expr:
        if source == BOOL:
            return z3.If(x, self.number(1, target), self.number(0, target))
        if target == BOOL:
            return z3.Not(z3.fpIsZero(x, self.context)) if z3.is_fp(x) else x != 0
        if source in FLOATS or target in FLOATS:
            return self.cast_float(x, source, target)
        if (more := 8 * (target.itemsize - source.itemsize)) <= 0:
            return z3.Extract(8 * target.itemsize - 1, 0, x)
        return z3.SignExt(more, x) if source.kind == "i" else z3.ZeroExt(more, x)

    @abstractmethod
    def float_sort(self, dtype: DType) -> Any: ...

    @abstractmethod
    def float_number(self, value: float, dtype: DType) -> Expr: ...

    @abstractmethod
    def read_float(self, value: Expr, dtype: DType) -> float: ...

    @abstractmethod
    def cast_float(self, x: Expr, source: DType, target: DType) -> Expr: ...

    @abstractmethod
    def on_floats(self, line: Line, args: list[Expr], dtype: DType) -> Expr | None:
        """None for an operator that stays uninterpreted."""


class Reals(Theory):
    """An infinity or a NaN that the old side holds is some unknown number. Any other has no value."""

    def __init__(self, old: int, finite: bool) -> None:
        """The lines up to `old` are those of the old side. Unless they are `finite`, a variable may be NaN."""
        super().__init__()
        self._old, self._finite = old, finite
        self._extremes: dict[str, Expr] = {}
        self.missing: dict[int, Expr] = {}  # for the lines that a test for NaN has asked about

    def is_missing(self, index: int) -> Expr:
        """Whether a line is NaN because a variable is. Arithmetic hands that on, and of other functions it is open."""
        if index not in self.missing:
            line = self._lines[index]
            flags = [self.is_missing(i) for i in line.args if self._lines[i].dtype in FLOATS]
            if line.op == "Where":
                found = z3.If(self.values[line.args[0]], *flags)
            elif line.op in (*ARITHMETIC, "Div", "Exp"):
                found = z3.Or(*flags)
            elif line.op == LITERAL:
                found = self.number(math.isnan(number_of(line.attrs[0])), BOOL)
            else:
                found = self.uninterpreted("missing", [polynomial(self.values[index]), *flags], self.sort(BOOL))
            self.missing[index] = found
        return self.missing[index]

    def add(self, line: Line) -> None:
        super().add(line)
        if line.dtype == BOOL and self.defined[-1] is not None and self._lines[line.args[0]].dtype in FLOATS:
            # Where its operand has no real value, as the root of -1 has none, a test still gives some answer.
            other = self.uninterpreted(("test", line.op), [self.values[i] for i in line.args], self.sort(BOOL))
            self.values[-1], self.defined[-1] = z3.If(self.defined[-1], self.values[-1], other), None

    def needs(self, line: Line) -> list[Expr | None]:
        needs = super().needs(line)
        if line.op == "Where" and line.dtype in FLOATS and any(need is not None for need in needs[1:]):
            needs[1:] = [z3.If(self.values[line.args[0]], *(True if need is None else need for need in needs[1:]))]
        return needs

    def congruences(self) -> Iterator[Expr]:
        """A function that rises also keeps the order of its arguments."""
        yield from super().congruences()
        for (name, *_), applications in self._applications.items():
            if name in RISING or (name[0] == "Elu" and name[1][0] >= 0):
                yield from (y >= 0 for _, y in applications.values() if name in ODD)  # of an absolute value
                for ((a,), x), ((b,), y) in itertools.permutations(applications.values(), 2):
                    yield z3.Implies(z3.And(a <= b, a > 0) if name == "Log" else a <= b, x <= y)

    def float_sort(self, dtype: DType) -> Any:
        return z3.RealSort(self.context)

    def float_number(self, value: float, dtype: DType) -> Expr:
        """The float nearest to 1/6 or to the root of 2 stands for that number."""
        if not math.isfinite(value):
            return self._extreme(value)
        if dtype.type(float(simple := Fraction(value).limit_denominator(MAX_DENOMINATOR))) == value:
            return z3.RealVal(simple, self.context)
        if square := next((q for q in (0.5, 2) if dtype.type(math.sqrt(q)) == value), None):
            return self._root(z3.RealVal(square, self.context))
        return z3.RealVal(Fraction(value), self.context)

    def _extreme(self, value: float) -> Expr:
        name, sort = str(abs(value)), z3.RealSort(self.context)
        if len(self.values) <= self._old:
            self._extremes.setdefault(name, z3.FreshConst(sort))
        if name not in self._extremes:
            self._conditions.append(self.number(False, BOOL))
            return z3.FreshConst(sort)
        return -self._extremes[name] if value < 0 else self._extremes[name]

    def bound(self, value: float, dtype: DType) -> Expr:
        if not math.isfinite(value):  # a range of one infinity, which is some unknown number too
            return z3.FreshConst(self.sort(dtype))
        return z3.RealVal(Fraction(value), self.context) if dtype in FLOATS else self.number(value, dtype)

    def read_float(self, value: Expr, dtype: DType) -> float:
        fraction = (value.approx(20) if z3.is_algebraic_value(value) else value).as_fraction()
        return float(min(max(fraction, -1e300), 1e300))

    def cast_float(self, x: Expr, source: DType, target: DType) -> Expr:
        if source not in FLOATS:
            return z3.ToReal(z3.BV2Int(x, source.kind == "i"))
        return x if target in FLOATS else self.uninterpreted(("Cast", target), [polynomial(x)], self.sort(target))

    def on_floats(self, line: Line, args: list[Expr], dtype: DType) -> Expr | None:
        if line.op in ARITHMETIC:
            return ARITHMETIC[line.op](*args)
        if line.op == "Div":
            return args[0] * self._quotient(args[1])
        args[:] = [polynomial(arg) for arg in args]
        x = args[0]
        match line.op:
            case "IsNaN":
                return self.number(False, BOOL) if self._finite else self.is_missing(line.args[0])
            case "Floor":
                return z3.ToReal(z3.ToInt(x))
            case "Ceil":
                return -z3.ToReal(z3.ToInt(-x))
            case "Sqrt":
                self._conditions.append(x >= 0)
                return self._root(x)
            case "Exp":
                return self._exp(x)
            case "Log":
                self._conditions.append(x > 0)
                return self._log(x)
            case "Sigmoid":
                return self._inverse(1 + self._exp(-x))
            case "Softplus":
                return self._log(1 + self._exp(x))
            case "Pow" if z3.is_rational_value(args[1]):
                return self._power(x, args[1].as_fraction())
            case name if name in ODD | EVEN:
                y = self.uninterpreted(name, [z3.If(x < 0, -x, x)], x.sort())
                return y if name in EVEN else z3.If(x < 0, -y, z3.If(x == 0, x, y))
        return self.ordered(line, args, dtype)

    def _quotient(self, x: Expr) -> Expr:
        self._conditions.append(polynomial(x) != 0)
        return self._inverse(x)

    def _inverse(self, x: Expr) -> Expr:
        if z3.is_rational_value(x := polynomial(x)) and x.as_fraction():
            return z3.RealVal(1 / x.as_fraction(), self.context)
        return self.uninterpreted("inverse", [x], x.sort(), lambda y: [z3.Or(x == 0, x * y == 1)])

    def _root(self, x: Expr) -> Expr:
        return self.uninterpreted("root", [x], x.sort(), lambda y: [y >= 0, z3.Or(x < 0, y * y == x)])

    def _log(self, x: Expr) -> Expr:
        return self.uninterpreted("Log", [polynomial(x)], x.sort())

    def _power(self, x: Expr, exponent: Fraction) -> Expr | None:
        if exponent.denominator > 2 or abs(exponent) > MAX_POWER:
            return None
        if exponent.denominator == 2:
            self._conditions.append(x >= 0)
            x = self._root(x)
        product = math.prod([x] * abs(exponent.numerator), start=z3.RealVal(1, self.context))
        return product if exponent >= 0 else self._quotient(product)

    def _exp(self, x: Expr) -> Expr:
        """As the product of the exponentials of the summands, each of which is some positive number."""
        result, x = z3.RealVal(1, self.context), polynomial(x)
        for summand in x.children() if z3.is_add(x) else [x]:
            first = summand.arg(0) if z3.is_mul(summand) else summand
            sign = first.as_fraction() if z3.is_rational_value(first) else 1
            if sign:
                power = polynomial(summand if sign > 0 else -summand)
                factor = self.uninterpreted("Exp", [power], x.sort(), lambda y: [y > 0])
                result *= factor if sign > 0 else self._inverse(factor)
        return result


class Floats(Theory):
    """IEEE 754, rounding to nearest. Two results count as equal if both are NaN, and so do the two zeros."""

    def float_sort(self, dtype: DType) -> Any:
        limits = finfo(dtype)
        return z3.FPSort(limits.nexp, limits.nmant + 1, self.context)

    def float_number(self, value: float, dtype: DType) -> Expr:
        bits = z3.BitVecVal(int(np.array(value, dtype).view(f"u{dtype.itemsize}")), 8 * dtype.itemsize, self.context)
        return z3.simplify(z3.fpBVToFP(bits, self.sort(dtype), self.context))

    def read_float(self, value: Expr, dtype: DType) -> float:
        if value.isNaN():
            return math.nan
        bits = z3.simplify(z3.fpToIEEEBV(value, self.context)).as_long()
        return float(np.array(bits, f"u{dtype.itemsize}").view(dtype))

    def differ(self, x: Expr, y: Expr, dtype: DType) -> Expr:
        if dtype not in FLOATS:
            return super().differ(x, y, dtype)
        return z3.And(z3.Not(x == y), z3.Not(z3.fpEQ(x, y, self.context)))

    def is_finite(self, x: Expr) -> Expr:
        return z3.Not(z3.Or(z3.fpIsNaN(x, self.context), z3.fpIsInf(x, self.context)))

    def cast_float(self, x: Expr, source: DType, target: DType) -> Expr:
        context, sort = self.context, self.sort(target)
        if target in FLOATS:
            convert = {"i": z3.fpSignedToFP, "u": z3.fpUnsignedToFP}.get(source.kind, z3.fpFPToFP)
            return convert(z3.RNE(context), x, sort, context)
        # The limits of an integer type, the upper one exclusive, are powers of two that a double holds.
        low, high, _ = widest(target)
        double = np.dtype(np.float64)
        whole = z3.fpRoundToIntegral(z3.RTZ(context), self.cast_float(x, source, double), context)
        self._conditions += [whole >= self.number(low, double), whole < self.number(high + 1, double)]
        return (z3.fpToSBV if target.kind == "i" else z3.fpToUBV)(z3.RTZ(context), x, sort, context)

    def on_floats(self, line: Line, args: list[Expr], dtype: DType) -> Expr | None:
        context, x, y = self.context, args[0], args[-1]
        nan = z3.fpNaN(x.sort())
        match line.op:
            case "Add" | "Sub":
                return self._arithmetic(z3.fpAdd, x, y if line.op == "Add" else z3.fpNeg(y, context))
            case "Mul" | "Div":
                return self._arithmetic(z3.fpMul if line.op == "Mul" else z3.fpDiv, x, y)
            case "Neg":
                return z3.fpNeg(x, context)  # `-x` would be made in z3's global context
            case "Abs":
                return z3.fpAbs(x, context)
            case "Sqrt":
                return z3.fpSqrt(z3.RNE(context), x, context)
            case "Floor" | "Ceil" | "Round":
                direction = {"Floor": z3.RTN, "Ceil": z3.RTP, "Round": z3.RNE}[line.op]
                return z3.fpRoundToIntegral(direction(context), x, context)
            case "IsNaN":
                return z3.fpIsNaN(x, context)
            case "Equal":
                return z3.fpEQ(x, y, context)
            case "LessOrEqual":
                return x <= y
            case "Min" | "Max":
                return z3.If(z3.fpIsNaN(y, context), nan, self.ordered(line, args, dtype))
            case name if name == ROW and line.attrs == ("Softmax",):
                value = self.uninterpreted(line.attrs, args, x.sort())
                self.facts.append(z3.Implies(z3.And(*map(self.is_finite, args)), self.is_finite(value)))
                return value
            case name if name in ODD | EVEN:
                value = self.uninterpreted(name, [z3.fpAbs(x, context)], x.sort())
                signed = value if name in EVEN else z3.If(z3.fpIsNegative(x, context), z3.fpNeg(value, context), value)
                return z3.If(z3.fpIsNaN(x, context), nan, signed)
        return self.ordered(line, args, dtype)

    def _arithmetic(self, operation: Callable[..., Expr], x: Expr, y: Expr) -> Expr:
        """Adders and multipliers are large circuits. Most claims need only the sign, so the magnitude is a detail."""
        context, nearest = self.context, z3.RNE(self.context)
        if operation is not z3.fpDiv:
            x, y = sorted((x, y), key=lambda operand: operand.get_id())
        a, b = sizes = [z3.simplify(z3.fpAbs(operand, context)) for operand in (x, y)]
        if all(map(z3.is_fp_value, sizes)):
            return operation(nearest, x, y, context)
        minus_x, minus_y = z3.fpIsNegative(x, context), z3.fpIsNegative(y, context)
        negative = z3.Xor(minus_x, minus_y)
        if operation is not z3.fpDiv:
            sizes = [z3.If(a < b, b, a), z3.If(a < b, a, b)]
        if operation is z3.fpAdd:
            sizes[1] = z3.If(negative, z3.fpNeg(sizes[1], context), sizes[1])
            negative = z3.If(a < b, minus_y, z3.If(b < a, minus_x, z3.And(minus_x, minus_y)))
        size = self.uninterpreted(operation, sizes, x.sort())
        if operation is z3.fpAdd:  # x - x has no sign to speak of
            cancels = z3.And(a == b, z3.Xor(minus_x, minus_y))
            self.facts.append(z3.Implies(cancels, z3.Or(z3.fpIsZero(size, context), z3.fpIsNaN(size, context))))
            self.facts.append(z3.Implies(z3.fpIsZero(sizes[1], context), size == sizes[0]))
        signed = z3.If(negative, z3.fpNeg(size, context), size)
        result = z3.If(z3.Or(z3.fpIsNaN(x, context), z3.fpIsNaN(y, context)), z3.fpNaN(x.sort()), signed)
        self.details.append(result == operation(nearest, x, y, context))
        return result
