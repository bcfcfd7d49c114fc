"""Operators that work element by element, with broadcasting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Constant
from eqsat.graph.dims import Dim
from eqsat.graph.types import BOOL, FLOATS, Array, DType, Mismatch, broadcast_shapes
from eqsat.ops import bounds as b
from eqsat.ops.attributes import real
from eqsat.ops.axes import broadcasting
from eqsat.ops.bounds import ANYTHING, INF, Bounds
from eqsat.ops.broadcasting import BINARY, binary, broadcast, common_dtype, unary
from eqsat.ops.draws import DTYPES, Place, draw_operands
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.folding import recipe_of
from eqsat.ops.formulas import LITERAL, Scalar, cast, compared, lifted, number_of, scalar, where
from eqsat.ops.op import Op

TRANSCENDENTAL = 8  # flops
SLACK = 1.001  # approximations of bounded functions overshoot


def _function(name: str, kernel: Callable[..., Any], low: float = -INF, high: float = INF, **more: Any) -> Op:
    """A transcendental function with values in `low..high`."""

    def bounds(x: Bounds, *attrs: Any) -> Bounds:
        return Bounds(low * SLACK, high * SLACK, not x.finite or "finite" in more)

    return unary(name, kernel, bounds, flops=TRANSCENDENTAL, **more)


def _rounding(name: str, kernel: Callable[..., Any], doc: str) -> Op:
    def bounds(x: Bounds) -> Bounds:
        return Bounds(float(kernel(float(x.low))), float(kernel(float(x.high))), x.nan)

    return unary(name, kernel, bounds, traits=Trait.JUMPS, doc=doc)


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


def _draw_cast(p: Place) -> None:
    p.operand(0, p.shape, p.draw.pick((*DTYPES, BOOL, BOOL, BOOL)))
    p.attr("to", p.want.dtype)


def _draw_clip(p: Place) -> None:
    signed = p.operand(0, p.shape).dtype.kind != "u"
    p.attr("low", p.draw.pick((0, 1, -INF, -2 * signed, 3)))
    p.attr("high", p.draw.pick((INF, 1, 2, 6, -1 * signed)))


def _clip_formula(x: Scalar, low: float, high: float) -> Scalar:
    x = x if low == -math.inf else x.apply("Max", low)
    return x if high == math.inf else x.apply("Min", high)


def _power_formula(x: Scalar, y: Scalar) -> Scalar:
    if y.op == LITERAL and (exponent := number_of(y.attrs[0])) in (0, 1, 2):
        return (lifted(1, x.dtype), x, x * x)[int(exponent)]
    return scalar("Pow", x.dtype, (x, y))


Identity = unary(
    "Identity",
    lambda x: x,
    lambda x: x,
    type=lambda x: Facts(x.dtype, x.shape, element=x.element),
    traits=Trait.MOVES | Trait.VIEW,
    shortcut=lambda value: value,
    formula=lambda x: x,
    doc="x: `x` itself.",
)
Neg: Op = unary(
    "Neg",
    np.negative,
    b.negated,
    symbolic=lambda x: -x,
    shortcut=_negated_twice,
    axes=broadcasting(1, linear=(0,)),
    kinds="fi",
    doc="x: `-x`.",
)
Abs = unary(
    "Abs",
    np.abs,
    b.absolute,
    symbolic=lambda x: x if dims.span(x)[0] >= 0 else None,
    kinds="fiu",
    doc="x: The absolute value.",
)
Sign = unary("Sign", np.sign, lambda x: Bounds(-1, 1, x.nan), traits=Trait.JUMPS, kinds="fiu", doc="x: -1, 0 or 1.")
Not = unary(
    "Not",
    np.logical_not,
    lambda x: Bounds(1 - x.high, 1 - x.low),
    symbolic=lambda x: 1 - x,
    kinds="b",
    doc="x: `~x`, of booleans.",
)
IsNaN = unary("IsNaN", np.isnan, lambda x: b.truth(False, not x.nan), type=_predicate, doc="x: Whether `x` is NaN.")
Floor = _rounding("Floor", np.floor, doc="x: Rounds down.")
Ceil = _rounding("Ceil", np.ceil, doc="x: Rounds up.")
Round = _rounding("Round", np.rint, doc="x: Rounds to the nearest whole number, and a half to the even one.")
Relu = unary(
    "Relu",
    lambda x: _clip(x, 0, INF),
    lambda x: _clip_bounds(x, 0, INF),
    kinds="fi",
    formula=lambda x: _clip_formula(x, 0, math.inf),
    doc="x: `Max(x, 0)`.",
)
Clip = unary(
    "Clip",
    _clip,
    _clip_bounds,
    ("low", "high"),
    kinds="fiu",
    draw=_draw_clip,
    formula=_clip_formula,
    doc="x: `Min(Max(x, low), high)`.",
)
LeakyRelu = unary(
    "LeakyRelu",
    lambda x, alpha: np.where(x < 0, x * x.dtype.type(alpha), x),
    attrs=("alpha",),
    attributes={"alpha": real(0.01)},
    formula=lambda x, alpha: where(compared("Less", x, 0), x * alpha, x),
    doc="x: `alpha * x` below zero, and `x` above.",
)
HardSigmoid = unary(
    "HardSigmoid",
    lambda x, alpha, beta: _clip(x * x.dtype.type(alpha) + x.dtype.type(beta), 0, 1),
    lambda x, alpha, beta: Bounds(0, 1, not x.finite),
    ("alpha", "beta"),
    attributes={"alpha": real(0.2), "beta": real(0.5)},
    formula=lambda x, alpha, beta: _clip_formula(x * alpha + float(beta), 0, 1),
    doc="x: `Clip(alpha * x + beta, 0, 1)`.",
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
    kinds="fiub",
    draw=_draw_cast,
    formula=cast,
    doc="x: `x` in another element type. A float becomes an integer by rounding towards zero.",
)
Reciprocal = unary(
    "Reciprocal",
    lambda x: 1 / x,
    lambda x: b.divided(b.TRUE, x),
    flops=3,
    finite=_away_from_zero,
    formula=lambda x: 1 / x,
    doc="x: `1 / x`.",
)
Sqrt = unary(
    "Sqrt",
    np.sqrt,
    lambda x: Bounds(max(x.low, 0) ** 0.5 / SLACK, max(x.high, 0) ** 0.5 * SLACK, x.nan or x.low < 0),
    flops=3,
    finite=lambda x: x.bounds.low >= 0,
    doc="x: The square root.",
)
Exp = _function(
    "Exp", np.exp, 0, finite=lambda x: x.bounds.high <= 10, traits=Trait.TAKES_SCORES, doc="x: The exponential."
)
Log = _function("Log", np.log, finite=lambda x: x.bounds.low > 0, doc="x: The natural logarithm.")
Tanh = _function("Tanh", np.tanh, -1, 1, doc="x: The hyperbolic tangent.")
Erf = _function("Erf", erf, -1, 1, doc="x: The error function.")
Sigmoid = _function("Sigmoid", sigmoid, -1e-6, 1, doc="x: `1 / (1 + Exp(-x))`.")
Sin = _function("Sin", np.sin, -1, 1, doc="x: The sine.")
Cos = _function("Cos", np.cos, -1, 1, doc="x: The cosine.")
Atan = _function("Atan", np.arctan, -math.pi / 2, math.pi / 2, doc="x: The inverse tangent.")
Softplus = _function("Softplus", lambda x: np.logaddexp(x, x.dtype.type(0)), 0, doc="x: `Log(1 + Exp(x))`.")
Softsign = _function(
    "Softsign",
    lambda x: x / (1 + np.abs(x)),
    -1,
    1,
    formula=lambda x: x / (x.apply("Abs") + 1),
    doc="x: `x / (1 + Abs(x))`.",
)
Elu = _function(
    "Elu",
    lambda x, alpha: np.where(x < 0, np.expm1(x) * x.dtype.type(alpha), x),
    attrs=("alpha",),
    doc="x: `alpha * (Exp(x) - 1)` below zero, and `x` above.",
)
Selu = _function(
    "Selu",
    lambda x, alpha, gamma: Elu.run([x], (alpha,)) * x.dtype.type(gamma),
    attrs=("alpha", "gamma"),
    attributes={"alpha": real(1.6732632423543772), "gamma": real(1.0507009873554805)},
    doc="x: `gamma * Elu(x, alpha)`.",
)
Mish = _function("Mish", lambda x: x * np.tanh(Softplus.run([x], ())), doc="x: `x * Tanh(Softplus(x))`.")
Tan = _function("Tan", np.tan, doc="x: The tangent.")

_SUM = broadcasting(2, affine=(0, 1))
Add = binary(
    "Add",
    np.add,
    b.added,
    True,
    symbolic=lambda x, y: x + y,
    axes=_SUM,
    kinds="fiu",
    doc="x, y: `x + y`. Like every operator in this section, it broadcasts as numpy does.",
)
Sub = binary(
    "Sub",
    np.subtract,
    lambda x, y: b.added(x, b.negated(y)),
    symbolic=lambda x, y: x - y,
    axes=_SUM,
    kinds="fiu",
    doc="x, y: `x - y`.",
)
Mul = binary(
    "Mul",
    np.multiply,
    b.multiplied,
    True,
    traits=Trait.MULTIPLIES,
    axes=broadcasting(2, linear=(0, 1)),
    symbolic=lambda x, y: x * y,
    kinds="fiu",
    doc="x, y: `x * y`.",
)
Div = Op(
    "Div",
    2,
    (),
    lambda x, y: broadcast(common_dtype(x, y), x, y),
    _divide,
    Trait.ELEMENTWISE | Trait.MULTIPLIES,
    _quotient_bounds,
    _symbolic_quotient,
    finite=lambda x, y: _away_from_zero(y),
    axes=broadcasting(2, linear=(0,)),
    kinds="fiu",
    doc="x, y: `x / y`. A quotient of integers is rounded towards zero.",
)
Pow = Op(
    "Pow",
    2,
    (),
    lambda x, y: broadcast(x.dtype, x, y),
    _power,
    Trait.ELEMENTWISE,
    _power_bounds,
    finite=lambda x, y: y.bounds.only in (0, 1, 2, 3),
    flops=lambda x, y: 2 if math.prod(y) == 1 else 4 * TRANSCENDENTAL,
    axes=broadcasting(2),
    formula=_power_formula,
    doc="x, y: `x ** y`, with the element type of `x`.",
)
BINARY.extend([Div, Pow])
Mod = binary(
    "Mod",
    lambda x, y: _remainder(np.mod, x, y),
    None,
    symbolic=_symbolic_modulus,
    finite=lambda x, y: False,
    traits=Trait.JUMPS,
    kinds="iu",
    doc="x, y: The remainder, with the sign of `y`.",
)
FMod = binary(
    "FMod",
    lambda x, y: _remainder(np.fmod, x, y),
    None,
    symbolic=_symbolic_remainder,
    finite=lambda x, y: False,
    traits=Trait.JUMPS,
    kinds="fiu",
    doc="x, y: The remainder, with the sign of `x`.",
)
Min = binary(
    "Min",
    np.minimum,
    b.lesser,
    True,
    symbolic=dims.minimum,
    kinds="fiu",
    doc="x, y: The lesser of the two, or NaN if one is.",
)
Max = binary(
    "Max",
    np.maximum,
    b.greater,
    True,
    symbolic=dims.maximum,
    kinds="fiu",
    doc="x, y: The greater of the two, or NaN if one is.",
)
PRelu = binary(
    "PRelu",
    lambda x, slope: np.where(x > 0, x, x * slope),
    None,
    type=_prelu_type,
    formula=lambda x, slope: where(compared("LessOrEqual", x, 0), x * slope, x),
    doc="x, slope: `slope * x` below zero, and `x` above. The slope broadcasts to `x`.",
)
And = binary(
    "And", np.logical_and, b.multiplied, True, symbolic=lambda x, y: x * y, kinds="b", doc="x, y: `x & y`, of booleans."
)
Or = binary("Or", np.logical_or, b.greater, True, symbolic=max, kinds="b", doc="x, y: `x | y`, of booleans.")
Xor = binary("Xor", np.logical_xor, None, True, kinds="b", doc="x, y: Whether exactly one of two booleans is true.")
Equal = binary(
    "Equal",
    np.equal,
    b.equal,
    True,
    BOOL,
    symbolic=_decided(b.equal),
    traits=Trait.JUMPS,
    kinds="fiub",
    doc="x, y: Whether the two are equal.",
)
# Greater and GreaterOrEqual are these two with their operands swapped.
Less = binary(
    "Less",
    np.less,
    b.less,
    result=BOOL,
    symbolic=_decided(b.less),
    traits=Trait.JUMPS,
    kinds="fiu",
    doc="x, y: `x < y`. `x > y` is `Less(y, x)`.",
)
LessOrEqual = binary(
    "LessOrEqual",
    np.less_equal,
    b.at_most,
    result=BOOL,
    symbolic=_decided(b.at_most),
    traits=Trait.JUMPS,
    kinds="fiu",
    doc="x, y: `x <= y`. `x >= y` is `LessOrEqual(y, x)`.",
)

Where = Op(
    "Where",
    3,
    (),
    lambda condition, x, y: broadcast(common_dtype(x, y), condition, x, y),
    np.where,
    Trait.ELEMENTWISE,
    _where_bounds,
    lambda condition, x, y: x if condition else y,
    axes=broadcasting(3),
    kinds="fiub",
    draw=lambda p: draw_operands(p, BOOL),
    doc="condition, x, y: `x` where the condition holds, and `y` elsewhere.",
)
