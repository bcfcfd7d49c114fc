"""Decides one claim with z3, within a limit on its work that does not depend on the machine."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import z3

from eqsat.graph.types import FLOATS
from eqsat.ops.formulas import VARIABLE
from eqsat.workbench.proofs.scalars import Claim
from eqsat.workbench.proofs.theories import Expr, Floats, Reals, Theory

MARGIN, REACH = 1 / 16, 16  # a counterexample over the reals shows best if it differs so much, at inputs so small
STUCK = 20_000  # milliseconds; some of z3's loops do not count their work


class Answer(NamedTuple):
    holds: bool
    suspects: tuple[dict[int, Any], ...] = ()  # values of the variables, by line, at which it may fail
    gave_up: bool = False


@lru_cache(maxsize=1 << 14)
def decide(claim: Claim, over_reals: bool, finite: bool, effort: int) -> Answer:
    """`finite` assumes finite variables, and an old side in which nothing overflows and whose result is no NaN."""
    theory = Reals(claim.old, finite) if over_reals else Floats()
    for line in claim.lines:
        theory.add(line)
    fails = [*_failure(theory, claim, finite), *theory.facts]
    variables = [(i, theory.values[i], line.dtype) for i, line in enumerate(claim.lines) if line.op == VARIABLE]
    models = []
    for facts in _refinements(theory):
        outcome, model = _solved(theory, fails := fails + facts, effort)
        if outcome == z3.unsat:
            return Answer(True)
        if outcome == z3.unknown:
            break
        models.append(model)
    old, new = theory.values[claim.old], theory.values[claim.new]
    if outcome == z3.sat and z3.is_real(old):
        small = [z3.And(x >= -REACH, x <= REACH) for _, x, _ in variables if z3.is_real(x)]
        models.append(_solved(theory, [*fails, *small, z3.Or(old - new > MARGIN, new - old > MARGIN)], effort)[1])
    found = (model for model in reversed(models) if model is not None)
    suspects = tuple({i: theory.read(model, x, dtype) for i, x, dtype in variables} for model in found)
    return Answer(False, suspects, outcome == z3.unknown)


def _failure(theory: Theory, claim: Claim, finite: bool) -> Iterator[Expr]:
    """The old side has a value, and the new side has none or another."""
    differ = theory.differ(theory.values[claim.old], theory.values[claim.new], claim.lines[claim.old].dtype)
    before, after = theory.defined[claim.old], theory.defined[claim.new]
    if isinstance(theory, Reals) and theory.missing and claim.lines[claim.old].dtype in FLOATS:
        yield z3.Not(theory.is_missing(claim.old))
    yield differ if after is None else z3.Or(differ, z3.Not(after))
    if before is not None:
        yield before
    if finite and isinstance(theory, Floats):
        yield from _finiteness(theory, claim._replace(lines=claim.lines[: claim.old + 1]))


def _finiteness(theory: Floats, old: Claim) -> Iterator[Expr]:
    """Beside a stored infinity, as in a mask, to assume that nothing is infinite would be to assume everything."""
    may_be_infinite = old.has_extremes
    for i, (line, x) in enumerate(zip(old.lines, theory.values)):
        if z3.is_fp(x) and (line.op == VARIABLE or i == old.old):
            yield z3.Not(z3.fpIsNaN(x, theory.context))
        if z3.is_fp(x) and (line.op == VARIABLE or not may_be_infinite):
            yield z3.Not(z3.fpIsInf(x, theory.context))


def _refinements(theory: Theory) -> Iterator[list[Expr]]:
    """Fewer facts make an easier problem, and a proof without them stands."""
    yield []
    if congruences := list(theory.congruences()):
        yield congruences
    if theory.details:
        yield theory.details


def _solved(theory: Theory, constraints: list[Expr], effort: int) -> tuple[Any, Any]:
    solver = z3.Solver(ctx=theory.context)
    solver.set(rlimit=effort, timeout=STUCK)
    solver.add(*constraints)
    outcome = solver.check()
    return outcome, solver.model() if outcome == z3.sat else None
