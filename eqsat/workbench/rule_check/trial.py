"""One equality, evaluated on drawn inputs and judged by what its rule's tag promises."""

import random
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from eqsat.graph import Array, Mismatch, dims
from eqsat.graph.types import FLOATS, HALVES, finfo
from eqsat.ops import Const, Input, Inverse, Solve, Term, Trait
from eqsat.ops.bounds import Bounds
from eqsat.ops.interpreter import Step, kernels, parts_of, trace
from eqsat.rules import Tag
from eqsat.support.errors import brief
from eqsat.workbench.rule_check.arrays import FRACTIONS, SPECIAL, WHOLE, elements
from eqsat.workbench.rule_check.verdict import Counterexample

# What a kernel raises for operands that it does not accept.
REJECTIONS = (ArithmeticError, IndexError, Mismatch, TypeError, ValueError)
NOISE_RUNS, NOISE_FACTOR = 12, 8


class Undecided(Exception):
    """These inputs can show nothing: the old term rejects them, or the rule assumes them away."""


class _Sizes(defaultdict[str, int]):
    """Draws each named size when it is first asked for."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(lambda: rng.choice((2, 3, 1, 0, 2, 3, 1, 5)))


def trial(old: Term, new: Term, tags: Tag, rng: random.Random) -> Counterexample | None:
    wildness = rng.choice((WHOLE, FRACTIONS, SPECIAL))
    sizes, inputs = _Sizes(rng), dict[str, Array]()
    for term in parts_of(old, new):
        if term.op is Input and term.attrs[0] not in inputs:
            shape = tuple(dims.evaluate(dim, sizes) for dim in term.shape)
            if min(shape, default=0) < 0:
                raise Undecided
            tame = tags and term.dtype in FLOATS
            own = min(wildness, FRACTIONS) if tame else wildness
            inputs[term.attrs[0]] = elements(rng, term.dtype, shape, Bounds(*term.bounds), own)
    return compared(old, new, tags, inputs, sizes, rng)


def compared(
    old: Term, new: Term, tags: Tag, inputs: Mapping[str, Array], sizes: Mapping[str, int], rng: random.Random
) -> Counterexample | None:
    """Runs both sides on these inputs. None if they agree as far as the tags promise."""
    step = kernels(inputs, sizes)
    try:
        before = trace(old, step)
    except REJECTIONS:
        raise Undecided from None
    if not all(_has_its_type(term, array, sizes) for term, array in before.items()):
        raise Undecided
    if Tag.FINITE in tags and not all(np.isfinite(a).all() for a in before.values() if not isinstance(a, list)):
        raise Undecided

    def failure(problem: str, got: Array | None = None) -> Counterexample:
        return Counterexample(old, new, problem, inputs, dict(sizes), before[old], got)

    try:
        wanted, got = before[old], trace(new, step)[new]
    except REJECTIONS as error:
        return failure(f"the result cannot be computed: {brief(error)}")
    if (wanted.dtype, wanted.shape) != (got.dtype, got.shape):
        return failure(f"{wanted.dtype}{list(wanted.shape)} becomes {got.dtype}{list(got.shape)}", got)
    wrong = wanted != got
    if wanted.dtype in FLOATS and wrong.any():
        wrong &= ~(np.isnan(wanted) & (np.isnan(got) | bool(tags)))
        if wrong.any() and _may_round(old, new, tags):
            noisy = [trace(old, _disturbed(step, rng))[old] for _ in range(NOISE_RUNS)]
            wrong &= ~_within_noise(wanted, got, noisy, bool(tags))
        if wrong.any() and Tag.ROUNDING in tags and any(map(_is_product, parts_of(old))):
            if Tag.FINITE in tags and _has_huge_factor(before):
                raise Undecided
            wrong &= ~_is_normwise_error(old, new, step, rng)
    if not wrong.any():
        return None
    place = tuple(np.argwhere(wrong)[0].tolist())
    where = f"element {list(place)}" if place else "the value"
    return failure(f"{where} is {wanted[place]!s}, and becomes {got[place]!s}{_hint(wanted, got, wrong, tags)}", got)


def _disturbed(step: Step, rng: random.Random) -> Step:
    """`step`, with an error of up to two units in the last place of each float."""
    noise = np.random.default_rng(rng.getrandbits(32))

    def disturbed(term: Term, operands: list[Any]) -> Any:
        array = step(term, operands)
        if isinstance(array, list) or array.dtype not in FLOATS:
            return array
        if term.op in (Inverse, Solve):  # elimination is accurate only beside the largest element
            unit = np.abs(array).max(initial=0) * finfo(array.dtype).eps
            return np.asarray(array + noise.integers(-2, 3, array.shape) * unit, array.dtype)
        if term.op is Const and array.size == 1 and array.item() in (0, 1, 2, 3):
            return array  # a number such as an exponent or the 0 of a comparison is meant exactly
        with np.errstate(all="ignore"):
            return np.asarray(array * (1 + noise.integers(-2, 3, array.shape) * finfo(array.dtype).eps), array.dtype)

    return disturbed


def _blurred(step: Step, rng: random.Random) -> Step:
    """`step`, where each factor of a product has an error of two units in the last place of its largest element."""
    noise = np.random.default_rng(rng.getrandbits(32))

    def blurred(factor: Array) -> Array:
        unit = np.abs(factor).max(initial=0) * finfo(factor.dtype).eps
        with np.errstate(all="ignore"):
            return np.asarray(factor + noise.integers(-2, 3, factor.shape) * unit, factor.dtype)

    return lambda term, xs: step(term, [*map(blurred, xs[:2]), *xs[2:]] if _is_product(term) else xs)


def _has_huge_factor(values: Mapping[Term, Any]) -> bool:
    """Whether two elements of a product's factor can overflow when they are added."""
    factors = (values[arg] for term in values if _is_product(term) for arg in term.args[:2])
    return any(np.abs(factor).max(initial=0) > finfo(factor.dtype).max / 2 for factor in factors)


def _is_normwise_error(old: Term, new: Term, step: Step, rng: random.Random) -> Any:
    """Where the difference is the new term's rounding, and is small beside the factors of the old one's products.

    Strassen's product is only that accurate: an element that is exactly 0 gets a share of its neighbours' errors.
    """
    wanted, got = (trace(side, step)[side] for side in (old, new))
    blurred = [trace(old, _blurred(step, rng))[old] for _ in range(NOISE_RUNS)]
    noisy = [trace(new, _disturbed(step, rng))[new] for _ in range(NOISE_RUNS)]
    is_finite = np.isfinite([got, *blurred, *noisy]).all(0)
    return is_finite & _within_noise(wanted, got, blurred, False) & _within_noise(got, wanted, noisy, False)


def has_value(term: Term, sizes: Mapping[str, int]) -> bool:
    """Whether its operands fit at these sizes. It may still reject some elements, as a quotient of integers does."""

    def step(part: Term, operands: list[Any]) -> Any:
        if part.op is Input:
            return np.zeros([dims.evaluate(dim, sizes) for dim in part.shape], part.dtype)
        if Trait.ELEMENTWISE in part.op.traits:
            return np.zeros(np.broadcast_shapes(*map(np.shape, operands)), part.dtype)
        return kernels({}, sizes)(part, operands)

    try:
        return all(_has_its_type(part, value, sizes) for part, value in trace(term, step).items())
    except REJECTIONS:
        return False


def _has_its_type(term: Term, value: Any, sizes: Mapping[str, int]) -> bool:
    """numpy broadcasts where an operator may not."""
    if isinstance(value, list) or term.facts.shape is None:
        return True
    return bool(value.dtype == term.dtype and value.shape == tuple(dims.evaluate(dim, sizes) for dim in term.shape))


def _may_round(old: Term, new: Term, tags: Tag) -> bool:
    """Whether the kernels of two equal sides may round differently."""
    return Tag.ROUNDING in tags or any(map(_sums, parts_of(old))) or _fuses_halves(new)


def _sums(term: Term) -> bool:
    """Whether it adds many numbers, in an order that is the runtime's to choose."""
    return bool(term.args) and not term.op.traits & (Trait.ELEMENTWISE | Trait.MOVES | Trait.VIEW)


def _is_product(term: Term) -> bool:
    return _sums(term) and len(term.args) > 1 and all(arg.dtype in FLOATS for arg in term.args)


def _fuses_halves(term: Term) -> bool:
    """Whether it is a float16 composite such as Swish, whose kernel rounds once where its expansion rounds twice."""
    return Trait.FUSED in term.op.traits and term.dtype in HALVES


def _within_noise(wanted: Array, got: Array, noisy: list[Array], may_overflow: bool) -> Any:
    """Where the difference is no more than the old term's own rounding errors could make."""
    limits = finfo(wanted.dtype)
    with np.errstate(all="ignore"):
        exact = wanted.astype(np.float64)
        spread = np.max([np.where(other == exact, 0, np.abs(other - exact)) for other in noisy], 0)
        allowed = NOISE_FACTOR * (spread + np.abs(exact) * limits.eps + limits.smallest_normal)
        close = (np.abs(got - exact) <= allowed) & np.isfinite(exact)
        return close | ~np.isfinite(spread) | (may_overflow & np.isinf(exact) & ~np.isnan(got))


def _hint(wanted: Array, got: Array, wrong: Array, tags: Tag) -> str:
    if wanted.dtype not in FLOATS or tags:
        return ""
    if np.isnan(wanted[wrong]).all():
        return "; a rule that assumes finite inputs needs tags=FINITE"
    with np.errstate(all="ignore"):
        close = np.allclose(wanted[wrong], got[wrong], 64 * finfo(wanted.dtype).eps, 0)
    return "; a rule that holds over the reals needs tags=ROUNDING" if close else ""
