"""Rules that match several values at once, as Tensat's multi-patterns do.

The engine groups the matches of a rule that agree on its `shared` variables. A multi-pattern is such a rule, whose
result goes through the combinations within a group.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from eqsat.graph import Mismatch
from eqsat.ops.op import Op, Term, Variable
from eqsat.rules.patterns import AnyOf, any_of, names_in, repeated_in
from eqsat.rules.rule import Bindings, Equality, Function, Rule, RuleError, instance, rule

MAX_COMBINATIONS = 1024  # that are tried within one group


class _Part(NamedTuple):
    """One of the patterns. Those that differ only in their own variables' names are searched for once."""

    pattern: Term  # the first of those
    names: dict[str, str]  # what it calls each own variable; a match in which they are bound is one of this pattern


@dataclass(frozen=True)
class _Combinations(Function):
    """`call` gives the results for one combination of matches."""

    parts: tuple[_Part, ...]

    def __call__(self, bindings: Bindings) -> list[Equality]:
        equalities: list[Equality] = []
        for members in itertools.islice(self.combinations(bindings), MAX_COMBINATIONS):
            own = {name: bindings[new][i] for part, i in zip(self.parts, members) for name, new in part.names.items()}
            roots = tuple(bindings["root"][i] for i in members)
            try:
                results = self.call({**bindings, **own, "root": roots})
                equalities += [(old, new) for old, new in zip(roots, results, strict=bool(results)) if new.facts]
            except Mismatch:
                continue  # the result's operands do not fit, for this combination
        return equalities

    def combinations(self, bindings: Bindings) -> Iterator[tuple[int, ...]]:
        """A different member of the group for each pattern."""
        markers = (bindings.get(next(iter(part.names.values())), ()) for part in self.parts)
        members = ([i for i, value in enumerate(marker) if value is not None] for marker in markers)
        return (chosen for chosen in itertools.product(*members) if len(set(chosen)) == len(chosen))


@dataclass(frozen=True, eq=False, repr=False)
class MultiRule(Rule):
    sources: tuple[Term, ...] = ()  # the patterns as they were written

    @cached_property
    def equation(self) -> str:
        assert isinstance(self.result, Function)
        return f"{', '.join(map(str, self.sources))} -> {self.says or self.result.description}"

    def instances(self) -> dict[Op, Rule]:
        return {}


def multi_rule(
    name: str,
    patterns: Sequence[Term],
    results: Sequence[Term] | Callable[..., Sequence[Term] | None],
    *,
    when: Callable[..., Any] | Sequence[Callable[..., Any]] = (),
    **options: Any,
) -> Rule:
    """States that wherever all `patterns` match, each at another value, these values equal `results` in turn.

    A variable occurs in one of the patterns or in all, and at least one in all. `root` is the tuple of the values.
    The other arguments are those of `rule`.
    """
    if not isinstance(patterns, list | tuple) or len(patterns) < 2:
        raise RuleError(f"rule '{name}': a multi-pattern is a list of two or more patterns")
    base, *_ = [rule(name, pattern, lambda: None, **options) for pattern in patterns]  # refuses a malformed one
    names = [names_in(pattern) for pattern in patterns]
    everywhere = [variable for variable in names[0] if all(variable in others for others in names)]
    own = [variable for some in names for variable in some if variable not in everywhere]
    if not everywhere or len(set(own)) < len(own) or any(repeated_in(pattern) is not None for pattern in patterns):
        raise RuleError(f"rule '{name}': a variable must occur in one pattern or in all, some in all, and no each(...)")
    if any(isinstance(pattern.op, AnyOf) and pattern.op.name in everywhere for pattern in patterns):
        raise RuleError(f"rule '{name}': the patterns cannot share the any_of at their top")
    guards = [Function.of(guard) for guard in (when if isinstance(when, Sequence) else [when])]
    made, used, description = _results(name, results, len(patterns))
    for missing in {*used, *(p for guard in guards for p in guard.parameters)} - {*own, *everywhere, "root"}:
        raise RuleError(f"rule '{name}': '{missing}' does not occur in the patterns")
    parts = _parts(patterns, everywhere)

    def call(bindings: Bindings) -> Sequence[Term]:
        return (made(bindings) or ()) if all(guard(bindings) for guard in guards) else ()

    module = sys._getframe(1).f_globals.get("__name__", "__main__")
    changes: dict[str, Any] = {
        "patterns": tuple(dict.fromkeys(part.pattern for part in parts)),
        "result": _Combinations(call, (), description, parts),
        "shared": tuple(everywhere),
        "family": options.get("family") or ("user" if module == "__main__" else module.rpartition(".")[2]),
    }
    return MultiRule(
        **{field.name: getattr(base, field.name) for field in fields(base)} | changes, sources=(*patterns,)
    )


def _results(name: str, results: Any, count: int) -> tuple[Callable[[Bindings], Any], Collection[str], str]:
    """A function of the bindings, the variables that it reads, and how it is printed."""
    if callable(results):
        function = Function.of(results)
        return function, function.parameters, function.description
    if not isinstance(results, list | tuple) or [isinstance(result, Term) for result in results] != [True] * count:
        raise RuleError(f"rule '{name}': the results are a term for each pattern, or a function that returns those")
    used = [variable for result in results for variable in names_in(result)]
    return lambda bindings: [instance(result, bindings) for result in results], used, ", ".join(map(str, results))


def _parts(patterns: Sequence[Term], shared: Collection[str]) -> tuple[_Part, ...]:
    known: dict[Any, _Part] = {}
    parts: list[_Part] = []
    for pattern in patterns:
        own = [name for name in names_in(pattern) if name not in shared]
        if not own:  # its operator, as a variable, tells its matches from the others'
            own = [pattern.op.name + "'" * len(parts)]
            pattern = Term(any_of(own[0], [pattern.op]), pattern.attrs, pattern.args)
        first = known.setdefault(_outline(pattern, own), _Part(pattern, dict(zip(own, own))))
        parts.append(_Part(first.pattern, dict(zip(own, first.names))))
    return tuple(parts)


def _outline(item: Any, own: list[str]) -> Any:
    """Equal for patterns that differ only in the names of their `own` variables."""
    if not isinstance(item, Term):
        return item
    name = item.attrs[0] if item.op is Variable else item.op.name
    place = own.index(name) if name in own else name
    if item.op is Variable:
        return place, item.attrs[1]
    op = (place, *item.op.members) if isinstance(item.op, AnyOf) else item.op
    return op, *(_outline(part, own) for part in (*item.attrs, *item.args))
