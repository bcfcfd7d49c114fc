"""What a run must have shown before a changed part counts as seen."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph import Node, dims
from eqsat.graph.types import BOOL, FLOATS, NUMBERS, finfo
from eqsat.ops import Abs, Clip, Less, LessOrEqual, Max, Min, Relu, Term, const
from eqsat.ops.analysis import Analysis, analyse
from eqsat.ops.op import Ref
from eqsat.rules.patterns import subterms
from eqsat.support.errors import printable
from eqsat.verify.compare import has_numbers, is_float
from eqsat.verify.parts import Pair, Part
from eqsat.verify.running import Values


class Goal(NamedTuple):
    """Something to be seen in one run at least."""

    lack: str  # what to tell the user if it is not
    reads: Sequence[str]  # the original's values that `is_met` needs
    is_met: Callable[[Values], bool]
    is_needed: Callable[[], bool] = lambda: True  # asked only of a goal that was not met, since it takes an analysis
    length: int = 0  # from which an input may meet it


class Coverage:
    def __init__(self, pair: Pair) -> None:
        self.pair, self.facts = pair, pair.analysis.facts

    def goals(self, part: Part) -> list[Goal]:
        return [*self._numbers(part), *self.sides(part)]

    def sides(self, part: Part) -> list[Goal]:
        return [goal for node in part.old for goal in self._both_sides(part, node)]

    def _numbers(self, part: Part) -> Iterator[Goal]:
        """A part shows nothing while it gets or gives an empty or NaN tensor, or works on zeros alone."""
        names = [name for name in (part.name, *part.reads) if 0 not in (self.facts[name].shape or ())]
        for name in names:
            if self.facts[name].value is None:
                lack = f"'{printable(name)}' was always empty or NaN"
                yield Goal(lack, [name], lambda values, name=name: has_numbers(values[name]))  # type: ignore[misc]
        floats = [name for name in names if is_float(self.facts[name].dtype) and self.facts[name].bounds.only is None]
        if len(floats) > 1:
            lack = f"'{printable(part.name)}' and what it is made of were always zero"
            yield Goal(lack, floats, lambda values: any(np.any(values[name]) for name in floats))

    def _both_sides(self, part: Part, node: Node) -> Iterator[Goal]:
        """Where a clamp or a comparison is gone, each of its sides must have been taken, if it can be."""
        result = self.facts.get(node.outputs[0])
        if not result or result.value is not None or 0 in (result.shape or ()):
            return
        for low, high in _orderings(self.pair.analysis, node):
            sides = (low, high)
            if low.bounds.low < high.bounds.high and all(map(_is_readable, sides)) and not _never_less(low, high):
                limit = _limit(low, high)
                yield Goal(
                    f"{_text(low)} was never below {_text(high)} at the {printable(node.op)} that is gone",
                    [side.attrs[0] for side in sides if side.facts.value is None],
                    lambda values, a=low, b=high: bool(np.any(_array(a, values) < _array(b, values))),  # type: ignore[misc]
                    lambda limit=limit: not self._is_kept(part, limit),  # type: ignore[misc]
                    int(abs(limit)) + 3 if isinstance(limit, int) else 0,
                )

    def _is_kept(self, part: Part, limit: float | None) -> bool:
        """Whether the result's part compares with the same limit. Then the clamp has only moved."""
        return any(_limit(*sides) == limit for node in part.new for sides in _orderings(self._result, node))

    @cached_property
    def _result(self) -> Analysis:
        return analyse(self.pair.after)


def _orderings(analysis: Analysis, node: Node) -> Iterator[tuple[Term, Term]]:
    """Pairs of which the first being less than the second decides what the node computes."""
    for term in subterms(analysis.meanings[node]) if node in analysis.meanings else ():
        if term.op in (Min, Max, Less, LessOrEqual):
            others = [term.args[1]]
        elif term.op in (Relu, Abs, Clip):
            limits = term.attrs if term.op is Clip else [0]
            others = [const(limit, term.dtype) for limit in limits if abs(limit) < _largest(term)]
        else:
            continue
        for other in others:
            if term.op is not LessOrEqual:
                yield term.args[0], other
            if term.op is not Less:
                yield other, term.args[0]


def _largest(term: Term) -> float:
    return float((finfo if term.dtype in FLOATS else np.iinfo)(term.dtype).max) if term.dtype in NUMBERS - {BOOL} else 0


def _is_readable(term: Term) -> bool:
    return term.dtype in NUMBERS and (term.op is Ref or term.facts.value is not None)


def _never_less(low: Term, high: Term) -> bool:
    """What bounds alone do not show: both are one value, or sizes such as `n + 1` and `n`."""
    if (a := low.facts.elements) is None or (b := high.facts.elements) is None:
        return low.op is Ref and high.op is Ref and low.attrs == high.attrs
    pairs = zip(a, b) if len(a) == len(b) else ((x, y) for x in a for y in b)
    return all(dims.never_negative(x - y) for x, y in pairs)


def _limit(*sides: Term) -> Any:
    """The one number that a side is, if any."""
    return next((side.bounds.only for side in sides if side.bounds.only is not None), None)


def _array(term: Term, values: Values) -> Any:
    return values[term.attrs[0]] if term.facts.value is None else term.array


def _text(term: Term) -> str:
    only = term.bounds.only
    return f"{only:g}" if only is not None else f"'{printable(term.attrs[0])}'" if term.op is Ref else "its limit"
