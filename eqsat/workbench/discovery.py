"""Finding rules: small terms are enumerated and grouped by their values, and z3 proves what the library lacks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.api.options import Rules, selected_rules
from eqsat.api.stepwise import lower
from eqsat.egraph.saturate import Budget
from eqsat.formats.sketch import tensor
from eqsat.graph import Array, Mismatch
from eqsat.graph.types import FLOATS
from eqsat.ops import Const, Input, Op, Term
from eqsat.ops.declared import known_operators
from eqsat.ops.interpreter import evaluate, parts_of
from eqsat.rules import FINITE, ROUNDING, Rule, RuleError, RuleSet, Stage, Tag, broadcast, full, rule, variable
from eqsat.support.errors import EqsatError, check_names
from eqsat.workbench.proofs import prove
from eqsat.workbench.rule_check import check

NAMES, NUMBERS, SIDE = "xyz", (0.0, 1.0), 6  # the leaves: square matrices, and numbers
MAX_TERMS = 200_000
TOGETHER = 16  # equalities in one e-graph
BUDGET = Budget(rounds=6, growth=4, spare=500)  # rules that regroup sums never saturate
TAGS = (Tag.EXACT, FINITE, FINITE | ROUNDING)


class _Maker(NamedTuple):
    arity: int
    make: Callable[..., Term]


class _Equality(NamedTuple):
    old: Term
    new: Term | float
    shrinks: bool


def discover(operators: Iterable[Op | str | Callable[..., Term]], size: int = 2, rules: Rules = None) -> RuleSet:
    """Proved rules over these operators that `rules`, by default the library, cannot derive. They hold for floats.

    A pattern has up to `size` operators, and its result no more. An operator that needs attributes is given as a
    function, such as `lambda x: Softmax(x, 1)`. No rule is returned that follows from the ones before it.
    """
    if not isinstance(size, int) or size < 1:
        raise EqsatError(f"the size is the number of operators in a pattern, so at least 1, and is {size!r}")
    known, found = selected_rules(rules), list[Rule]()
    if not (makers := [*map(_maker, [operators] if isinstance(operators, str | Op) else operators)]):
        raise EqsatError("name the operators among which to look for rules, such as Neg, Abs and Max")
    equalities = list(_equalities(makers, size))
    for start in range(0, len(equalities), TOGETHER):
        todo = _underived(equalities[start : start + TOGETHER], known + found)
        while todo:
            if new := _proved(f"discovered-{len(found) + 1}", todo.pop(0)):
                found.append(new)
                todo = todo and _underived(todo, known + found)
    return RuleSet(found)


def _underived(equalities: list[_Equality], rules: RuleSet) -> list[_Equality]:
    sides = [(old, new if isinstance(new, Term) else _filled(old, new)) for old, new, _ in equalities]
    egraph = lower(
        {f"{side}{i}": term for i, pair in enumerate(sides) for side, term in zip(("old", "new"), pair)}
    ).saturate(rules, BUDGET)
    return [each for i, each in enumerate(equalities) if not egraph.equal(*(f"{side}{i}" for side in ("old", "new")))]


def _maker(operator: Op | str | Callable[..., Term]) -> _Maker:
    if isinstance(operator, str):
        by_name = {op.name: op for op in known_operators()}
        check_names([operator], by_name, "operator")
        operator = by_name[operator]
    if not isinstance(operator, Op):
        if not hasattr(operator, "__code__"):
            raise EqsatError(f"discover takes operators, their names or functions of terms, and not {operator!r:.60}")
        return _Maker(operator.__code__.co_argcount, operator)
    op = operator
    return _Maker(2, lambda *operands: op(operands)) if op.arity is None else _Maker(op.arity, op)


def _filled(like: Term, value: float) -> Term:
    term: Term = full(value)({"root": like})
    return term


def _equalities(makers: Sequence[_Maker], size: int) -> Iterator[_Equality]:
    """Each term with the first that has its values. Only those first ones are parts of larger terms."""
    _check_count(makers, size)
    rng = np.random.default_rng(0)  # the kernels get float64, so that rounding parts no equal terms
    inputs = {name: 2 * rng.normal(size=(SIDE, SIDE)) for name in NAMES}
    leaves = [tensor(name, [SIDE, SIDE]) for name in NAMES]
    by_size: list[list[Any]] = [[*leaves, *NUMBERS]]
    first: dict[Hashable, tuple[Any, int]] = {_key(inputs[name]): (leaf, 0) for name, leaf in zip(NAMES, leaves)}
    first |= {_key(np.full((SIDE, SIDE), number)): (number, 0) for number in NUMBERS}
    outlines: set[str] = set()
    for count in range(1, size + 1):
        terms = list(_terms(makers, by_size))
        if count == 1 and not terms:
            raise EqsatError("none of these operators applies to a matrix of floats; add one such as Less")
        by_size.append([])
        for term in terms:
            values = evaluate(term, inputs, {})
            other, its_count = first.setdefault(_key(values), (term, count))
            if other is term:
                by_size[-1].append(term)
            elif np.isfinite(values).all() and _names(other) <= _names(term):
                forms = {_outline(term, order) for order in itertools.permutations(NAMES)}
                if outlines.isdisjoint(forms) and _outline(other, NAMES) != _outline(term, NAMES):
                    outlines |= forms
                    yield _Equality(term, other, its_count < count)


def _splits(makers: Sequence[_Maker], total: int) -> Iterator[tuple[Callable[..., Term], tuple[int, ...]]]:
    """Each way to share so many operators among the operands of one more."""
    for arity, make in makers:
        yield from ((make, each) for each in itertools.product(range(total + 1), repeat=arity) if sum(each) == total)


def _check_count(makers: Sequence[_Maker], size: int) -> None:
    counts = [len(NAMES) + len(NUMBERS)]
    for count in range(size):
        counts.append(sum(math.prod(counts[each] for each in split) for _, split in _splits(makers, count)))
        if sum(counts) > MAX_TERMS:
            raise EqsatError(f"there are {sum(counts):,} terms up to size {count + 1}, and the limit is {MAX_TERMS:,}")


def _terms(makers: Sequence[_Maker], by_size: Sequence[Sequence[Any]]) -> Iterator[Term]:
    """Those with one operator more than the largest so far."""
    for make, counts in _splits(makers, len(by_size) - 1):
        choices = [by_size[count] for count in counts]
        for operands in itertools.product(*choices):
            if any(isinstance(operand, Term) for operand in operands) and (term := _made(make, operands)) is not None:
                yield term


def _made(make: Callable[..., Term], operands: Sequence[Any]) -> Term | None:
    """None where the operands do not fit."""
    try:
        term = make(*operands)
        if not isinstance(term, Term):
            raise EqsatError(f"a function for discover must return a term, and one returned {term!r:.60}")
        is_logic_of_numbers = term.op.kinds == "b" and any(arg.dtype.kind != "b" for arg in term.args)
        return term if term.facts.shape is not None and not is_logic_of_numbers else None
    except Mismatch:
        return None
    except TypeError as error:
        if all(isinstance(operand, Term) for operand in operands):
            raise EqsatError(f"{error}; give a function that sets its attributes, as lambda x: Softmax(x, 1)") from None
        return None


def _key(values: Array) -> Hashable:
    """Equal for values that agree in their first digits."""
    return (
        values.dtype.kind,
        values.shape,
        (np.arcsinh(np.nan_to_num(values.astype(float), nan=np.pi)).round(7) + 0).tobytes(),
    )


def _names(term: Term | float) -> set[str]:
    return {part.attrs[0] for part in parts_of(term) if part.op is Input} if isinstance(term, Term) else set()


def _outline(term: Term | float, names: Sequence[str]) -> str:
    """The same text for terms that differ only in the order of commuting operands."""
    if not isinstance(term, Term) or not term.args:
        return f"#{names.index(term.attrs[0])}" if isinstance(term, Term) and term.op is Input else str(term)
    args = [_outline(arg, names) for arg in term.args]
    return f"{term.op}{term.attrs}{sorted(args) if term.op.commutes else args}"


def _pattern(term: Term) -> Any:
    if not term.args:
        return term.attrs[0].array().item() if term.op is Const else variable(term.attrs[0])
    operands = [*map(_pattern, term.args)]
    return term.op(*([operands] if term.op.arity is None else operands), *term.attrs)


def _proved(name: str, equality: _Equality) -> Rule | None:
    """With the fewest tags. It is proved on other shapes than the square ones on which it was found."""
    old, new, shrinks = equality
    may_widen = _names(new) != _names(old) or any(part.op is Const for part in parts_of(old))
    result = full(new) if not isinstance(new, Term) else broadcast(_pattern(new)) if may_widen else _pattern(new)
    for tags in TAGS:
        options: dict[str, Any] = {"dtypes": FLOATS if old.dtype in FLOATS else None, "family": "discovered"}
        stage = Stage.SIMPLIFY if shrinks else Stage.EXPLORE
        candidate = rule(name, _pattern(old), result, tags=tags, stage=stage, keeps_gradients=False, **options)
        try:
            if check(candidate, trials=40) and prove(candidate, instances=4):  # sampling refutes faster
                return candidate
        except RuleError:  # its two sides differ in shape somewhere
            return None
    return None


def source(rules: RuleSet) -> str:
    """Discovered rules as a file for `--rules`."""
    lines = [
        "from eqsat.ops import *",
        "from eqsat.rules import FINITE, ROUNDING, Stage, broadcast, full, rule, variables",
        "",
        f'{", ".join(NAMES)} = variables("{" ".join(NAMES)}")',
        'FLOATS = ["float16", "float32", "float64"]',
        "RULES = [",
    ]
    for each in rules:
        tags = " | ".join(str(tag.name) for tag in each.tags)
        options = [f"tags={tags}"] * bool(tags) + ["stage=Stage.EXPLORE"] * (each.stage is Stage.EXPLORE)
        options += ["dtypes=FLOATS"] * bool(each.dtypes) + ["keeps_gradients=False"]
        lines.append(f'    rule("{each.name}", {each.equation.replace(" -> ", ", ")}, {", ".join(options)}),')
    return "\n".join([*lines, "]"])
