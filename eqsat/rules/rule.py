"""Rules as data, and what one gives for a match. Nothing here knows about e-graphs."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from eqsat.graph import DType, Mismatch, dims
from eqsat.graph.types import UNKNOWN
from eqsat.ops import MatMul, Pad
from eqsat.ops.facts import Facts, of_constant
from eqsat.ops.folding import Unfaithful, fold
from eqsat.ops.op import Const, Number, Op, Term, Variable, as_terms
from eqsat.rules.flaws import IMPLICIT, flaws, is_variable
from eqsat.rules.patterns import AnyCall, AnyOf, Call, names_in, subterms
from eqsat.support.errors import EqsatError, brief

Bindings = Mapping[str, Any]
Equality = tuple[Term, Term]
# A rule may make a weight larger by these. Extraction decides whether the file can afford it.
GROWING, MAX_GROWN = (MatMul, Pad), 1 << 27  # elements


class RuleError(EqsatError):
    """A rule is malformed or has given a result that cannot be right."""


class Tag(Flag):
    """How far a rule may change floating-point results. One that acts on integers is exact there."""

    EXACT = 0
    FINITE = auto()  # holds for finite values; it may turn a NaN into a number, and never the reverse
    ROUNDING = auto()  # holds over the reals


class Stage(Flag):
    """When a rule runs. Each stage starts from the best graph of the one before, so their choices do not multiply."""

    SIMPLIFY = auto()  # leads to a simpler term; such a rule runs in every stage
    EXPLORE = auto()  # pays only together with others
    MERGE = auto()  # restructures whole layers: parallel operators as one, activations kept two-dimensional


@dataclass(frozen=True)
class Function:
    """A Python function of some of a match's variables, which its parameters name."""

    call: Callable[..., Any]
    parameters: tuple[str, ...]
    description: str

    @classmethod
    def of(cls, function: Function | Callable[..., Any]) -> Function:
        if isinstance(function, Function):
            return function
        found = inspect.signature(function).parameters.values()
        parameters = tuple(p.name for p in found if p.default is p.empty)
        name = getattr(function, "__name__", "f").strip("_").replace("<lambda>", "f")
        return cls(function, parameters, f"{name}({', '.join(parameters)})")

    def __call__(self, bindings: Bindings) -> Any:
        return self.call(*[bindings[name] for name in self.parameters])


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    name: str
    patterns: tuple[Term, ...]  # alternatives, with the same variables
    result: Term | Function
    guards: tuple[Function, ...]
    tags: Tag
    stage: Stage
    dtypes: Collection[DType] | None  # of the matched value
    shared: tuple[str, ...]  # if any: the matches that agree on these variables are rewritten together
    any_rank: bool
    needs: Op | None  # it is of use only to a target that has this composite
    family: str
    says: str | None
    bounded: Function | None = None  # gives the values that the graph itself must not be able to make huge or infinite
    on_demand: bool = False  # it pays only where a part of the inner values is all that is needed
    keeps_gradients: bool | Function = True  # whether both sides have one gradient, at a kink too; or where they do
    spills: Function | None = None  # gives the values of which the result works on items that the pattern leaves out
    hides_nans: Function | None = None  # whether the result gives a number where the pattern gives NaN
    rounded: Function | None = None  # gives the values that it rounds ahead of a sum in which they may cancel
    is_coarse: bool = False  # it rounds more than the kernels of runtimes differ by

    def __repr__(self) -> str:
        return f"{self.name}: {self.equation}"

    @cached_property
    def equation(self) -> str:
        result = self.result.description if isinstance(self.result, Function) else str(self.result)
        return f"{self.patterns[0]} -> {self.says or result}"

    @cached_property
    def differentiated(self) -> Rule | None:
        """The rule as far as it keeps gradients. A spilled item's gradient is 0, and 0 times an infinity is NaN."""
        if self.keeps_gradients is False or (self.keeps_gradients is True and not self.spills):
            return self if self.keeps_gradients else None
        guards = (*self.guards, self.keeps_gradients) if isinstance(self.keeps_gradients, Function) else self.guards
        bounded = _joined(self.bounded, self.spills) if self.bounded and self.spills else self.bounded or self.spills
        return replace(self, guards=guards, bounded=bounded, keeps_gradients=True, spills=None)

    def instances(self) -> dict[Op, Rule]:
        """For a rule about any of several operators: the same rule for each of them alone."""
        found = [part.op for pattern in self.patterns for part in subterms(pattern) if isinstance(part.op, AnyOf)]
        name = next((op.name for op in (*filter(lambda op: isinstance(op, AnyCall), found), *found)), None)

        def only(member: Op) -> Rule:
            patterns = (_restricted(pattern, name, member, {}) for pattern in self.patterns)
            return replace(self, patterns=tuple(pattern for pattern in patterns if pattern is not None))

        return {member: only(member) for op in found if op.name == name for member in op.members}

    def refusal(self, bindings: Bindings, name: Callable[[Function], str] = attrgetter("description")) -> str | None:
        """Why the rule does not apply to a match of its pattern, if it does not."""
        roots = bindings["root"] if self.shared else (bindings["root"],)
        if self.dtypes is not None and roots[0].dtype not in self.dtypes:
            return f"it does not hold for {roots[0].dtype}"
        for term in () if self.any_rank else terms_in(bindings):
            if (facts := term.facts).shape is None or facts.dtype == UNKNOWN:
                return "a value's rank or element type is unknown"
        for guard in self.guards:
            if not guard(bindings):
                return f"the guard {name(guard)} fails"
        return None

    def bounded_values(self, bindings: Bindings) -> list[Term]:
        return _terms(self.bounded(bindings)) if self.bounded else []

    def rounded_values(self, bindings: Bindings) -> list[Term]:
        return _terms(self.rounded(bindings)) if self.rounded else []

    def equalities(self, bindings: Bindings) -> list[Equality]:
        """What the result says of a match that the guards have let through, with its constant parts folded."""
        made = self.result(bindings) if isinstance(self.result, Function) else instance(self.result, bindings)
        checked = Tag.ROUNDING in self.tags
        if isinstance(made, Term):
            return [(bindings["root"], folded(made, checked))]
        items = () if made is None else (made,) if not isinstance(made, Iterable) else made
        pairs = [item if isinstance(item, tuple) else (bindings["root"], item) for item in items]
        for side in (side for pair in pairs for side in pair):
            if not isinstance(side, Term):
                raise RuleError(f"the rule '{self.name}' gives {side!r:.60}, which is no term; see const and filled")
        return [(folded(old, checked), folded(new, checked)) for old, new in pairs]

    def rewrite(self, bindings: Bindings) -> list[Equality]:
        """The equalities that a match gives. None if it is refused, or if the result's operands do not fit."""
        try:
            equalities = [] if self.refusal(bindings) else self.equalities(bindings)
            conflicts = [(old, new) for old, new in equalities if _conflict(old.facts, new.facts)]
        except (Mismatch, Unfaithful):
            return []
        except (EqsatError, MemoryError):
            raise
        except Exception as error:  # a guard or a result is a user's own code
            raise RuleError(f"the rule '{self.name}' raised {type(error).__name__}: {brief(error)}") from error
        for old, new in conflicts:
            raise RuleError(f"the rule '{self.name}' turns a value of {old.facts.type} into one of {new.facts.type}")
        return equalities


def _restricted(pattern: Term, name: str | None, member: Op, done: dict[Term, Term | None]) -> Term | None:
    """The pattern with `member` for the operator variable of this name. None if that cannot stand for it."""
    if pattern.args and pattern not in done:
        op, args = (
            pattern.op,
            [arg for part in pattern.args if (arg := _restricted(part, name, member, done)) is not None],
        )
        is_possible = len(args) == len(pattern.args)
        if isinstance(op, AnyOf) and op.name == name:
            op, is_possible = replace(op, members=(member,)), is_possible and member in op.members
        done[pattern] = Term(op, pattern.attrs, tuple(args)) if is_possible else None
    return done.get(pattern, pattern)


def _conflict(a: Facts, b: Facts) -> bool:
    return a[:2] != b[:2] and a.type.conflicts_with(b.type)


def terms_in(bindings: Bindings) -> list[Term]:
    return _terms(bindings.values())


def _terms(values: Iterable[Any]) -> list[Term]:
    terms = []
    for value in values:
        if isinstance(value, Term):
            terms.append(value)
        elif type(value) is tuple:
            terms += [item for item in value if isinstance(item, Term)]
        elif type(value) is Call:
            terms += value.operands
    return terms


def instance(pattern: Any, bindings: Bindings) -> Any:
    if not isinstance(pattern, Term) or pattern.op is Const:
        return pattern
    if pattern.op is Variable:
        return bindings[pattern.attrs[0]]
    if pattern.op is Number:
        return pattern.attrs[0]
    operands = as_terms([instance(arg, bindings) for arg in pattern.args])
    if isinstance(pattern.op, AnyOf):
        return bindings[pattern.op.name](*operands)
    attrs = [instance(attr, bindings) for attr in pattern.attrs]
    return Term(pattern.op, pattern.op.normalized(attrs, operands) if attrs else (), operands)


def folded(term: Term, checked: bool = False) -> Term:
    """`term` with each operator of constants replaced by its result."""
    if not term.args:
        return term
    args = tuple([folded(arg, checked) if arg.args else arg for arg in term.args])
    if args != term.args:
        term = Term(term.op, term.attrs, args)
    for arg in args:  # a variable may stand for a constant too, and folding that later would skip the check
        if arg.op is not Const and not (checked and arg.facts.value):
            return term
    if term.facts.parts:
        return term
    operands, holds, value = [arg.facts for arg in args], term.facts.holds, term.facts.value
    grows = value is None and term.op in GROWING and dims.span(dims.product(term.shape))[1] <= MAX_GROWN
    if checked or grows:
        value = fold(term.op, term.attrs, operands, term.facts, checked, grows)
    holds = operands[0].holds if grows and term.op is Pad else holds
    return Term(Const, (value,), (), of_constant(value, holds)) if value else term


def rule(
    name: str,
    pattern: Term | Sequence[Term],
    result: Term | Function | Callable[..., Any],
    *,
    when: Function | Callable[..., Any] | Sequence[Function | Callable[..., Any]] = (),
    tags: Tag = Tag.EXACT,
    stage: Stage = Stage.SIMPLIFY,
    dtypes: Collection[DType] | None = None,
    shared: Sequence[Term | AnyOf] = (),
    any_rank: bool = False,
    needs: Op | None = None,
    says: str | None = None,
    bounded: Sequence[Term] | Callable[..., Sequence[Term]] = (),
    rounded: Sequence[Term] | Callable[..., Sequence[Term]] = (),
    on_demand: bool = False,
    keeps_gradients: bool | Callable[..., Any] = True,
    spills: Sequence[Term] | Callable[..., Sequence[Term]] = (),
    hides_nans: Callable[..., Any] | None = None,
    family: str | None = None,
) -> Rule:
    """States that whatever matches `pattern` equals `result`. docs/writing-rules.md explains the usual arguments.

    - `rounded=[a]`: it rounds `a` ahead of a sum in which that might cancel, so `a` must be rounded already.
    - `spills=[a]`: its result works on items of `a` that the pattern leaves out. With gradients, this is `bounded=[a]`.
    - `keeps_gradients` may be a function that says where the gradients agree.
    - `hides_nans`: where this function is true, a number may replace a NaN, so the graph must not test for one.
    - `on_demand`: it fires only where a part of the inner values is all that is used.
    - `any_rank`: it also applies where a rank is unknown.
    - `needs`: it runs only if the target has this composite.
    - `family` is a name that selects it together with others, and `says` how a computed result reads in listings.
    """
    patterns = (pattern,) if isinstance(pattern, Term) else tuple(pattern) if isinstance(pattern, Sequence) else ()
    tests: list[Any] = list(when) if isinstance(when, list | tuple) else [when]
    requirements = {
        "the first argument must be the rule's name": isinstance(name, str) and name,
        "the pattern must be a term, such as x + zeros": patterns and all(isinstance(p, Term) for p in patterns),
        "the result must be a term, or a function that returns one": isinstance(result, Term) or callable(result),
        "`when` takes functions of the pattern's variables, such as lambda x: x.rank == 2": all(map(callable, tests)),
        "`tags` takes FINITE, ROUNDING or FINITE | ROUNDING": isinstance(tags, Tag),
        "`stage` takes a Stage": isinstance(stage, Stage),
        "`dtypes` takes a list of element types, such as ['float32']": dtypes is None or _are_dtypes(dtypes),
        "`shared` takes a list of variables": _are_variables(shared),
        "`bounded` takes a list of variables, or a function": callable(bounded) or _are_variables(bounded),
        "`spills` takes a list of variables, or a function": callable(spills) or _are_variables(spills),
        "`rounded` takes a list of variables, or a function": callable(rounded) or _are_variables(rounded),
    }
    for requirement in (text for text, holds in requirements.items() if not holds):
        raise RuleError(f"rule '{name}': {requirement}")
    made = Rule(
        name,
        patterns,
        result if isinstance(result, Term) else Function.of(result),
        tuple(map(Function.of, tests)),
        tags,
        stage,
        None if dtypes is None else frozenset(map(np.dtype, dtypes)),
        _names(shared),
        any_rank,
        needs,
        family or _family_of(sys._getframe(1).f_globals.get("__name__", "__main__")),
        says,
        _listing(bounded),
        on_demand,
        Function.of(keeps_gradients) if callable(keeps_gradients) else bool(keeps_gradients),
        _listing(spills),
        None if hides_nans is None else Function.of(hides_nans),
        _listing(rounded),
    )
    for flaw in (flaw for each in patterns for flaw in flaws(each, result, _wanted(made))):
        raise RuleError(f"rule '{name}': {flaw}")
    return made


def _family_of(module: str) -> str:
    """A user's rule that declares no family belongs to its file's."""
    return "user" if module == "__main__" else module.rpartition(".")[2]


def _names(variables: Sequence[Term | AnyOf]) -> tuple[str, ...]:
    return tuple(v.name if isinstance(v, AnyOf) else v.attrs[0] for v in variables)


def _listing(variables: Sequence[Term] | Callable[..., Sequence[Term]]) -> Function | None:
    """The function that returns the values of these variables."""
    if callable(variables):
        return Function.of(variables)
    return Function(lambda *values: values, _names(variables), "values") if variables else None


def _joined(*listings: Function) -> Function:
    """The function that returns the values of all of these."""
    names = tuple(dict.fromkeys(name for listing in listings for name in listing.parameters))
    return Function(lambda *given: [x for each in listings for x in each(dict(zip(names, given)))], names, "bounded")


def _wanted(rule: Rule) -> list[str]:
    """The variables that every pattern must bind."""
    used = names_in(rule.result) if isinstance(rule.result, Term) else rule.result.parameters
    given = (*rule.guards, rule.bounded, rule.keeps_gradients, rule.spills, rule.hides_nans, rule.rounded)
    functions = (function for function in given if isinstance(function, Function))
    names = [*used, *rule.shared, *(name for function in functions for name in function.parameters)]
    return [name for name in names if name not in IMPLICIT]


def is_dtype(name: Any) -> bool:
    try:
        np.dtype(name)
    except TypeError:
        return False
    return True


def _are_dtypes(names: Any) -> bool:
    return isinstance(names, Collection) and not isinstance(names, str) and all(map(is_dtype, names))


def _are_variables(items: Any) -> bool:
    return isinstance(items, list | tuple) and all(map(is_variable, items))
