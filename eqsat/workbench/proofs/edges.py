"""Takes an instance to the edge of what a rule's guards admit. The guards are Python, so it is found by bisection."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.graph import Array, DType, Mismatch
from eqsat.graph.constants import Constant, Literal
from eqsat.graph.types import FLOATS
from eqsat.ops import Const, Gather, GatherElements, Input, Term
from eqsat.ops.bounds import Bounds, widest
from eqsat.ops.draws import known_ranges
from eqsat.ops.folding import Unfaithful
from eqsat.ops.interpreter import parts_of
from eqsat.rules import Rule
from eqsat.workbench.proofs.cases import Case, cases_at, with_constants, with_leaves

STEPS = 1 << 10  # into which the way from the drawn constants to others is divided


def with_widest_ranges(rule: Rule, found: list[Case], rng: random.Random) -> list[Case]:
    """The same cases, with the range of each input as wide as it can be while the rule gives the same results."""
    if not found:
        return found
    roots, results = found[0].roots, _outline(found)
    inputs = [x for x in _data_inputs(roots) if x.bounds != widest(x.dtype)]
    ranges: dict[Term, Bounds] = {}

    def take(wider: Mapping[Term, Bounds]) -> bool:
        nonlocal found
        again = _cases(rule, _with_ranges(roots, {**ranges, **wider}))
        if is_same := _outline(again) == results:
            found = again
            ranges.update(wider)
        return is_same

    def widen(x: Term) -> None:
        def now() -> Bounds:
            return ranges.get(x, x.bounds)

        whole = widest(x.dtype)
        take({x: now()._replace(nan=whole.nan)})
        _furthest_number(now().low, whole.low, x.dtype, lambda low: take({x: now()._replace(low=low)}))
        _furthest_number(now().high, whole.high, x.dtype, lambda high: take({x: now()._replace(high=high)}))

    if inputs and not take({x: widest(x.dtype) for x in inputs}):
        for x in rng.sample(inputs, len(inputs)):
            widen(x)
    return found


def with_other_ranges(rule: Rule, found: list[Case]) -> Iterator[list[Case]]:
    """The cases for each other result that the rule gives when more is known of one input."""
    roots, results = found[0].roots, [[], _outline(found)]
    for x in _data_inputs(roots):
        for bounds in known_ranges(x.dtype):
            if (result := _outline(again := _cases(rule, _with_ranges(roots, {x: bounds})))) not in results:
                results.append(result)
                yield again


def _data_inputs(roots: Sequence[Term]) -> list[Term]:
    """Those that are no indices, whose range is their axis."""
    parts = parts_of(*roots)
    indices = parts_of(*(part.args[1] for part in parts if part.op in (Gather, GatherElements)))
    return [part for part in parts if part.op is Input and part not in indices]


def _with_ranges(roots: Sequence[Term], ranges: Mapping[Term, Bounds]) -> list[Term]:
    leaves = {x: Input(x.attrs[0], x.facts._replace(bounds=bounds)) for x, bounds in ranges.items()}
    return with_leaves(roots, lambda leaf: leaves.get(leaf, leaf))


def with_constants_towards(rule: Rule, case: Case, wanted: Mapping[Constant, Array]) -> list[Case]:
    """The cases with these elements in the constants, or with the nearest on the way there that the rule takes."""
    found: list[Case] = []

    def take(step: int) -> bool:
        nonlocal found
        arrays = {value: _between(value.array(), array, step / STEPS) for value, array in wanted.items()}
        again = _cases(rule, with_constants(case.roots, arrays))
        found = again or found
        return bool(again)

    _furthest(0, STEPS, take)
    return found


def _between(start: Array, end: Array, share: float) -> Array:
    with np.errstate(all="ignore"):
        return end if share == 1 else np.asarray(start * (1 - share) + end * share).astype(end.dtype)


def _cases(rule: Rule, roots: Sequence[Term]) -> list[Case]:
    try:
        return cases_at(rule, roots)
    except (Mismatch, Unfaithful):
        return []


def _outline(found: Sequence[Case]) -> list[Any]:
    """Equal for cases whose results differ only in what is known of the inputs."""
    parts = parts_of(*(case.new for case in found))
    places = {part: place for place, part in enumerate(parts)}

    def attrs(part: Term) -> Any:
        if part.op is Const and not isinstance(part.attrs[0], Literal):  # each run of the rule has weights of its own
            return part.dtype, part.shape, part.array.tobytes()
        return part.attrs[0] if part.op is Input else part.attrs

    return [(part.op, attrs(part), [places[arg] for arg in part.args]) for part in parts]


def _furthest(start: int, end: int, take: Callable[[int], bool]) -> None:
    """Offers numbers on the way to `end`. The last that is taken is `end`, or is next to one that is refused."""
    if start == end or take(end):
        return
    probe = start + (1 if end > start else -1)  # most instances are at the edge already
    while abs(end - start) > 1:
        start, end = (probe, end) if take(probe) else (start, probe)
        probe = (start + end) // 2


def _furthest_number(start: float, end: float, dtype: DType, take: Callable[[float], bool]) -> None:
    """The same among the numbers of a type. Floats are counted from 0, as their bits do."""
    if dtype not in FLOATS:
        return _furthest(int(start), int(end), take)
    bits = f"i{dtype.itemsize}"
    first, last = (int(np.array(abs(x), dtype).view(bits)) * (-1 if x < 0 else 1) for x in (start, end))
    return _furthest(first, last, lambda n: take(float(np.array(abs(n), bits).view(dtype)) * (-1 if n < 0 else 1)))
