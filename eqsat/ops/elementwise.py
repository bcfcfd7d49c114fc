"""Operators that work element by element, with broadcasting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Constant
from eqsat.graph.dims import Dim
from eqsat.graph.types import BOOL, FLOATS, UNKNOWN, Array, DType, Mismatch, broadcast_shapes
from eqsat.ops import bounds as b
from eqsat.ops.axes import broadcasting
from eqsat.ops.bounds import ANYTHING, INF, Bounds
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.folding import recipe_of
from eqsat.ops.op import Op

# Every elementwise operator, by number of operands.
UNARY: list[Op] = []
BINARY: list[Op] = []
TRANSCENDENTAL = 8  # flops
SLACK = 1.001  # approximations of bounded functions overshoot


def _broadcast(dtype: DType, *operands: Facts) -> Facts:
    if any(facts.shape is None for facts in operands):
        return Facts(dtype, None)
    return Facts(dtype, broadcast_shapes(*(facts.dims for facts in operands)))


def common_dtype(*operands: Facts) -> DType:
    known = list(dict.fromkeys(facts.dtype for facts in operands if facts.dtype != UNKNOWN))
    if len(known) > 1:
        raise Mismatch(f"element types {known[0]} and {known[1]} must be equal")
    return known[0] if known else UNKNOWN


def unary(
    name: str,
    kernel: Callable[..., Any],
    bounds: Callable[..., Bounds] | None = None,
    attrs: tuple[str, ...] = (),
    flops: float = 1,
    traits: Trait = Trait.NONE,
    **more: Any,
) -> Op:
    """`bounds` takes the operand's bounds, then the attributes."""
    more.setdefault("type", lambda x, *attrs: Facts(x.dtype, x.shape))
    more.setdefault("axes", broadcasting(1))
    if bounds:
        more["bounds"] = lambda x, *attrs: bounds(x.bounds, *attrs)
    UNARY.append(Op(name, 1, attrs, kernel=kernel, traits=traits | Trait.ELEMENTWISE, flops=lambda *_: flops, **more))
    return UNARY[-1]


def _binary(
    name: str,
    kernel: Callable[..., Any],
    bounds: Callable[[Bounds, Bounds], Bounds] | None,
    commutative: bool = False,
    result: DType | None = None,
    traits: Trait = Trait.NONE,
    **more: Any,
) -> Op:
    def type(x: Facts, y: Facts) -> Facts:
        dtype = common_dtype(x, y)
        return _broadcast(dtype if result is None else result, x, y)

    more.setdefault("type", type)
    more.setdefault("axes", broadcasting(2))
    if bounds:
        more["bounds"] = lambda x, y: bounds(x.bounds, y.bounds)
    traits |= Trait.ELEMENTWISE | Trait.COMMUTATIVE if commutative else Trait.ELEMENTWISE
    BINARY.append(Op(name, 2, (), kernel=kernel, traits=traits, **more))
    return BINARY[-1]


def _function(name: str, kernel: Callable[..., Any], low: float = -INF, high: float = INF, **more: Any) -> Op:
    """A transcendental function with values in `low..high`."""

    def bounds(x: Bounds, *attrs: Any) -> Bounds:
        return Bounds(low * SLACK, high * SLACK, not x.finite or "finite" in more)

    return unary(name, kernel, bounds, flops=TRANSCENDENTAL, **more)


def _rounding(name: str, kernel: Callable[..., Any]) -> Op:
    return unary(name, kernel, lambda x: Bounds(float(kernel(float(x.low))), float(kernel(float(x.high))), x.nan))


def erf(x: Array) -> Array:
    return np.array([math.erf(item) for item in x.ravel().tolist()], x.dtype).reshape(x.shape)


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x.astype(np.float64))), x.dtype)


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return x / y
    return (x - _remainder(np.fmod, x, y)) // y  # towards zero


def _remainder(function: Callable[..., Array], x: Array, y: Array) -> Array:
    if x.dtype.kind != "f" and not y.all():
        raise ZeroDivisionError("integer division by zero")
    return function(x, y)


def _quotient_bounds(x: Facts, y: Facts) -> Bounds:
    if x.dtype in FLOATS:
        return b.divided(x.bounds, y.bounds)
    return Bounds(min(x.bounds.low, 0), max(x.bounds.high, 0)) if y.bounds.low > 0 else ANYTHING


def _symbolic_quotient(x: Dim, y: Dim) -> Dim | None:
    if (exact := dims.exact_quotient(x, y)) is not None:
        return exact
    return dims.floordiv(x, y) if dims.span(x)[0] >= 0 and dims.span(y)[0] >= 0 and y != 0 else None


def _symbolic_remainder(x: Dim, y: Dim) -> Dim | None:
    return None if (quotient := _symbolic_quotient(x, y)) is None else x - quotient * y


def _symbolic_modulus(x: Dim, y: Dim) -> Dim | None:
    """It has the sign of `y`, whatever that of `x`."""
    return x - dims.floordiv(x, y) * y if dims.span(y)[0] > 0 else _symbolic_remainder(x, y)


def _decided(compare: Callable[[Bounds, Bounds], Bounds]) -> Callable[[Dim, Dim], Dim | None]:
    def decide(x: Dim, y: Dim) -> Dim | None:
        only = compare(Bounds(*dims.span(x - y)), b.FALSE).only
        return None if only is None else int(only)

    return decide


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        if y.dtype.kind == "f" or (y < 0).any() or (np.abs(x.astype(float)) ** y > 2**53).any():
            raise ValueError("runtimes disagree on this integer power")
        return np.asarray(np.power(x, y.astype(x.dtype)))
    return np.asarray(np.power(x.astype(np.float64), y.astype(np.float64)), x.dtype)


def _power_bounds(x: Facts, y: Facts) -> Bounds:
    return Bounds(0, INF, x.bounds.nan) if y.bounds.only == 2 and x.dtype in FLOATS else ANYTHING


def _cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits = b.widest(dtype)
        if not ((x.astype(np.float64) > limits.low - 1) & (x.astype(np.float64) < limits.high + 1)).all():
            raise ValueError("a cast out of range is undefined")
    return x.astype(dtype)


def _cast_bounds(x: Bounds, dtype: DType) -> Bounds:
    return b.truth(not x.has(0), x.only == 0) if dtype == BOOL else x


def _symbolic_cast(x: Dim, dtype: DType) -> Dim | None:
    if dtype != BOOL:
        return x
    return 1 if not Bounds(*dims.span(x)).has(0) else 0 if x == 0 else None


def _clip(x: Array, low: float, high: float) -> Array:
    x = x if low == -INF else np.maximum(x, x.dtype.type(low))
    return x if high == INF else np.minimum(x, x.dtype.type(high))


def _clip_bounds(x: Bounds, low: float, high: float) -> Bounds:
    return Bounds(min(max(x.low, low), high), min(max(x.high, low), high), x.nan)


def _where_bounds(condition: Facts, x: Facts, y: Facts) -> Bounds:
    only = condition.bounds.only
    return b.hull(x.bounds, y.bounds) if only is None else x.bounds if only else y.bounds


def _prelu_type(x: Facts, slope: Facts) -> Facts:
    if broadcast_shapes(x.dims, slope.dims) != x.dims:
        raise Mismatch(f"a slope of {slope.type} would widen {x.type}")
    return Facts(common_dtype(x, slope), x.shape)


def _negated_twice(value: Constant) -> Constant | None:
    return (earlier := recipe_of(value, Neg)) and earlier[0]


def _keeps_quantization(value: Constant, dtype: DType) -> bool:
    """An 8-bit weight is not stored as floats."""
    return not (value.is_weight and value.dtype.name.endswith("int8") and dtype in FLOATS)


def _predicate(x: Facts) -> Facts:
    return Facts(BOOL, x.shape)


def _away_from_zero(x: Facts) -> bool:
    return not x.bounds.has(0)


Identity = unary(
    "Identity",
    lambda x: x,
    lambda x: x,
    type=lambda x: Facts(x.dtype, x.shape, element=x.element),
    traits=Trait.MOVES | Trait.VIEW,
    shortcut=lambda value: value,
)
Neg: Op = unary(
    "Neg", np.negative, b.negated, symbolic=lambda x: -x, shortcut=_negated_twice, axes=broadcasting(1, linear=(0,))
)
Abs = unary("Abs", np.abs, b.absolute, symbolic=lambda x: x if dims.span(x)[0] >= 0 else None)
Sign = unary("Sign", np.sign, lambda x: Bounds(-1, 1, x.nan))
Not = unary("Not", np.logical_not, lambda x: Bounds(1 - x.high, 1 - x.low), symbolic=lambda x: 1 - x)
IsNaN = unary("IsNaN", np.isnan, lambda x: b.truth(False, not x.nan), type=_predicate)
Floor, Ceil, Round = _rounding("Floor", np.floor), _rounding("Ceil", np.ceil), _rounding("Round", np.rint)
Relu = unary("Relu", lambda x: _clip(x, 0, INF), lambda x: _clip_bounds(x, 0, INF))
Clip = unary("Clip", _clip, _clip_bounds, ("low", "high"))
LeakyRelu = unary("LeakyRelu", lambda x, alpha: np.where(x < 0, x * x.dtype.type(alpha), x), attrs=("alpha",))
HardSigmoid = unary(
    "HardSigmoid",
    lambda x, alpha, beta: _clip(x * x.dtype.type(alpha) + x.dtype.type(beta), 0, 1),
    lambda x, alpha, beta: Bounds(0, 1, not x.finite),
    ("alpha", "beta"),
)
Cast = unary(
    "Cast",
    _cast,
    _cast_bounds,
    ("to",),
    type=lambda x, dtype: Facts(dtype, x.shape),
    symbolic=_symbolic_cast,
    folds=_keeps_quantization,
    shortcut=lambda value, dtype: value if value.dtype == dtype else None,
)
Reciprocal = unary("Reciprocal", lambda x: 1 / x, lambda x: b.divided(b.TRUE, x), flops=3, finite=_away_from_zero)
Sqrt = unary(
    "Sqrt",
    np.sqrt,
    lambda x: Bounds(max(x.low, 0) ** 0.5 / SLACK, max(x.high, 0) ** 0.5 * SLACK, x.nan or x.low < 0),
    flops=3,
    finite=lambda x: x.bounds.low >= 0,
)
Exp = _function("Exp", np.exp, 0, finite=lambda x: x.bounds.high <= 10)
Log = _function("Log", np.log, finite=lambda x: x.bounds.low > 0)
Tanh, Erf = _function("Tanh", np.tanh, -1, 1), _function("Erf", erf, -1, 1)
Sigmoid = _function("Sigmoid", sigmoid, -1e-6, 1)
Sin, Cos = _function("Sin", np.sin, -1, 1), _function("Cos", np.cos, -1, 1)
Atan = _function("Atan", np.arctan, -math.pi / 2, math.pi / 2)
Softplus = _function("Softplus", lambda x: np.logaddexp(x, x.dtype.type(0)), 0)
Softsign = _function("Softsign", lambda x: x / (1 + np.abs(x)), -1, 1)
Elu = _function("Elu", lambda x, alpha: np.where(x < 0, np.expm1(x) * x.dtype.type(alpha), x), attrs=("alpha",))
Selu = _function("Selu", lambda x, alpha, gamma: Elu.run([x], (alpha,)) * x.dtype.type(gamma), attrs=("alpha", "gamma"))
Mish = _function("Mish", lambda x: x * np.tanh(Softplus.run([x], ())))
Tan = _function("Tan", np.tan)

_SUM = broadcasting(2, affine=(0, 1))
Add = _binary("Add", np.add, b.added, True, symbolic=lambda x, y: x + y, axes=_SUM)
Sub = _binary("Sub", np.subtract, lambda x, y: b.added(x, b.negated(y)), symbolic=lambda x, y: x - y, axes=_SUM)
Mul = _binary(
    "Mul",
    np.multiply,
    b.multiplied,
    True,
    traits=Trait.MULTIPLIES,
    axes=broadcasting(2, linear=(0, 1)),
    symbolic=lambda x, y: x * y,
)
Div = Op(
    "Div",
    2,
    (),
    lambda x, y: _broadcast(common_dtype(x, y), x, y),
    _divide,
    Trait.ELEMENTWISE | Trait.MULTIPLIES,
    _quotient_bounds,
    _symbolic_quotient,
    finite=lambda x, y: _away_from_zero(y),
    axes=broadcasting(2, linear=(0,)),
)
Pow = Op(
    "Pow",
    2,
    (),
    lambda x, y: _broadcast(x.dtype, x, y),
    _power,
    Trait.ELEMENTWISE,
    _power_bounds,
    finite=lambda x, y: y.bounds.only in (0, 1, 2, 3),
    flops=lambda x, y: 2 if math.prod(y) == 1 else 4 * TRANSCENDENTAL,
    axes=broadcasting(2),
)
BINARY += [Div, Pow]
Mod = _binary("Mod", lambda x, y: _remainder(np.mod, x, y), None, symbolic=_symbolic_modulus, finite=lambda x, y: False)
FMod = _binary(
    "FMod", lambda x, y: _remainder(np.fmod, x, y), None, symbolic=_symbolic_remainder, finite=lambda x, y: False
)
Min = _binary("Min", np.minimum, b.lesser, True, symbolic=dims.minimum)
Max = _binary("Max", np.maximum, b.greater, True, symbolic=dims.maximum)
PRelu = _binary("PRelu", lambda x, slope: np.where(x > 0, x, x * slope), None, type=_prelu_type)
And = _binary("And", np.logical_and, b.multiplied, True, symbolic=lambda x, y: x * y)
Or = _binary("Or", np.logical_or, b.greater, True, symbolic=max)
Xor = _binary("Xor", np.logical_xor, None, True)
Equal = _binary("Equal", np.equal, b.equal, True, BOOL, symbolic=_decided(b.equal))
# Greater and GreaterOrEqual are these two with their operands swapped.
Less = _binary("Less", np.less, b.less, result=BOOL, symbolic=_decided(b.less))
LessOrEqual = _binary("LessOrEqual", np.less_equal, b.at_most, result=BOOL, symbolic=_decided(b.at_most))

Where = Op(
    "Where",
    3,
    (),
    lambda condition, x, y: _broadcast(common_dtype(x, y), condition, x, y),
    np.where,
    Trait.ELEMENTWISE,
    _where_bounds,
    lambda condition, x, y: x if condition else y,
    axes=broadcasting(3),
)

# Functions that jump, so that a last bit can change the result by far more.
STEPS = frozenset({Floor, Ceil, Round, Sign, Mod, FMod, Equal, Less, LessOrEqual})
