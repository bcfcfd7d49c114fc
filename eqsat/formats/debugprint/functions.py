"""Elementwise functions that the frameworks have and the core lacks. No rule looks inside one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.graph import Array
from eqsat.ops import Cos, Equal, Erf, Exp, Facts, Log, Op, Sin, Term, Trait, Where
from eqsat.ops.elementwise import TRANSCENDENTAL


def _function(name: str, kernel: Callable[[Array], Any], expansion: Callable[[Term], Term] | None = None) -> Op:
    """The expansion is what an ONNX file gets."""
    return Op(
        name,
        1,
        (),
        lambda x: Facts(x.dtype, x.shape),
        kernel,
        Trait.ELEMENTWISE | Trait.FUSED if expansion else Trait.ELEMENTWISE,
        finite=lambda x: False,
        flops=lambda x: TRANSCENDENTAL,
        expansion=expansion,
    )


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.array([function(item) for item in x.ravel().tolist()], x.dtype).reshape(x.shape)


def _log_gamma(x: float) -> float:
    return math.inf if x <= 0 and x.is_integer() else math.lgamma(x)


# These two keep their accuracy near 0 by dividing out the rounding error of the value near 1 (Kahan's method).


def _log1p(x: Term) -> Term:
    near_one = x + 1
    return Where(Equal(near_one, 1), x, Log(near_one) * Where(x < 1, x / (near_one - 1), 1))


def _expm1(x: Term) -> Term:
    near_one = Exp(x)
    return Where(Equal(near_one, 1), x, (near_one - 1) * Where(x * x < 1, x / Log(near_one), 1))


FUNCTIONS = [
    _function("Log1p", np.log1p, _log1p),
    _function("Expm1", np.expm1, _expm1),
    _function("Log2", np.log2, lambda x: Log(x) / math.log(2)),
    _function("Log10", np.log10, lambda x: Log(x) / math.log(10)),
    _function("Exp2", np.exp2, lambda x: Exp(x * math.log(2))),
    _function("Tan", np.tan, lambda x: Sin(x) / Cos(x)),
    _function("Cosh", np.cosh, lambda x: (Exp(x) + Exp(-x)) / 2),
    _function("Sinh", np.sinh, lambda x: (_expm1(x) - _expm1(-x)) / 2),
    _function("Erfc", _each(math.erfc), lambda x: 1 - Erf(x)),
    _function("Arcsin", np.arcsin),
    _function("Arccos", np.arccos),
    _function("Arcsinh", np.arcsinh),
    _function("Arccosh", np.arccosh),
    _function("Arctanh", np.arctanh),
    _function("Gammaln", _each(_log_gamma)),
]
