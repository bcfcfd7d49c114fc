"""`prove`."""

import importlib.util
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from eqsat.graph import Array, Graph, Mismatch, dims
from eqsat.graph.types import BOOL, FLOATS
from eqsat.ops import Input, Term
from eqsat.ops.folding import Unfaithful
from eqsat.ops.formulas import Scalar, Unmodelled, lifted
from eqsat.ops.interpreter import parts_of
from eqsat.ops.reductions import FAR, Softmax
from eqsat.rules import Rule, RuleError, Tag
from eqsat.rules.ranges import MODERATE
from eqsat.support.errors import EqsatError, brief
from eqsat.workbench.proofs import cases, edges
from eqsat.workbench.proofs.cases import Case, Raised, cases_at
from eqsat.workbench.proofs.scalars import by_cases, claim_of
from eqsat.workbench.proofs.symbolic import divisions_by_zero, formulas
from eqsat.workbench.proofs.verdict import BITS, FINITE_IEEE, IDENTICAL, IEEE, REALS, THEORIES, UNFIRED, Coverage, Proof
from eqsat.workbench.rule_check.arrays import FRACTIONS, elements
from eqsat.workbench.rule_check.examples import subjects
from eqsat.workbench.rule_check.matching import matches
from eqsat.workbench.rule_check.trial import REJECTIONS, Undecided, compared, has_value, trial
from eqsat.workbench.rule_check.verdict import Counterexample

EFFORT = 10_000_000  # z3's resource units for one claim, which is about a second
SIZES = ((2, 3), (3, 1), (1, 2), (0, 2), (2, 0), (2, 2))  # of the dynamic dimensions, in turn
FEW_OPERATORS, FEW_INSTANCES = 4, 3
MAX_OPEN = 3  # cases, after which the search for a counterexample goes on without z3
TRIALS = 10  # on random inputs, where z3 has neither a proof nor a counterexample that holds up


class _Refuted(Exception):
    """The argument is the counterexample."""


class _Open(Exception):
    """The argument is the reason."""


def prove(
    rule: Rule, examples: Iterable[Term | Graph] = (), *, instances: int = 12, effort: int = EFFORT, seed: int = 0
) -> Proof:
    """Proves with z3 that a rule is right for all values of the tensors, on at least `instances` small instances.

    Guards and computed results are Python, so shapes and attributes are concrete; docs/proofs.md has the details.
    The verdict is true only if every instance is proved. Otherwise it has a counterexample that the numpy kernels
    confirm, or the reason for which the rule is unknown. `examples` are as for `check`, and `effort` limits z3's work.
    """
    if not isinstance(rule, Rule):
        raise RuleError(f"prove takes one rule, and was given {type(rule).__name__}")
    if instances < 1 or not 0 < effort < 2**32:
        raise EqsatError("a proof takes at least one instance, and an effort from 1 up to 2**32 - 1")
    if importlib.util.find_spec("z3") is None:
        raise EqsatError("proofs need z3, which the extra eqsat[prove] brings")
    given = subjects(rule, examples)
    if not (pairs := rule.instances()):
        return _Prover(rule, effort, seed).run(given, instances, patient=True)
    # Each of many operators gets fewer instances, and less of a search for one on which the rule fires.
    few = len(pairs) <= FEW_OPERATORS
    count = instances if few else -(-instances // 3)
    return _joined(rule, {op.name: _Prover(part, effort, seed).run(given, count, few) for op, part in pairs.items()})


def _joined(rule: Rule, parts: dict[str, Proof]) -> Proof:
    """An operator on which the rule never fired does not count against it, and is named in the verdict."""
    if wrong := next((part.counterexample for part in parts.values() if part.counterexample), None):
        return Proof(rule, "refuted", counterexample=wrong, parts=parts)
    if not (covered := [part.coverage for part in parts.values() if part.coverage]):
        reason = min((part.reason for part in parts.values()), key=UNFIRED.__eq__)
        return Proof(rule, "unknown", reason=reason, parts=parts)
    reason = "; ".join(
        f"on {name}, {part.reason}" for name, part in parts.items() if not part and part.reason != UNFIRED
    )
    return Proof(rule, "unknown" if reason else "proved", _union(covered), reason=reason, parts=parts)


def _union(parts: Sequence[Coverage]) -> Coverage:
    return Coverage(
        tuple(instance for part in parts for instance in part.instances),
        tuple(theory for theory in THEORIES if any(theory in part.theories for part in parts)),
        tuple(sorted({dtype for part in parts for dtype in part.dtypes})),
        all(part.all_shapes for part in parts),
        max(part.rank for part in parts),
        max(part.size for part in parts),
        all(part.all_constants for part in parts),
    )


class _Prover:
    def __init__(self, rule: Rule, effort: int, seed: int) -> None:
        self.rule, self.effort, self.rng = rule, effort, random.Random(seed)
        self.covered: list[Coverage] = []
        self.reasons: list[str] = []
        self.pins_constants = False  # once a proof has needed their values, the rest will too
        self.has_broadcasts, self.drawn = False, 0
        self.unfired = list(rule.patterns)

    def run(self, examples: Sequence[Term], count: int, patient: bool) -> Proof:
        try:
            patient &= not self.settle_all(cases_at(self.rule, examples))
            cases.explore(self.rule, self.settle_instance, self.rng, count, patient)
        except _Refuted as refuted:
            return Proof(self.rule, "refuted", counterexample=refuted.args[0])
        except Raised as raised:
            root, error = raised.args
            problem = str(error) if isinstance(error, RuleError) else f"the rule raises {error!r}"
            return Proof(self.rule, "refuted", counterexample=Counterexample(root, None, problem, {}, {}))
        if self.reasons or not self.covered:
            return Proof(self.rule, "unknown", reason=next(iter(self.reasons), UNFIRED))
        return Proof(self.rule, "proved", _union(self.covered), unfired=tuple(self.unfired))

    def settle_instance(self, found: list[Case]) -> bool:
        """On its widest ranges. The first few also on other ranges, and the first elementwise one in each broadcast."""
        found = edges.with_widest_ranges(self.rule, found, self.rng)
        is_settled = self.settle_all(found)
        self.drawn += is_settled
        for again in edges.with_other_ranges(self.rule, found) if is_settled and self.drawn <= FEW_INSTANCES else ():
            self.settle_all(edges.with_widest_ranges(self.rule, again, self.rng))
        if is_settled and not self.has_broadcasts and cases.is_elementwise(*found[0].roots):
            self.has_broadcasts = True
            for roots in cases.broadcasts(found[0].roots):
                try:
                    again = cases_at(self.rule, roots)
                except (Mismatch, Unfaithful):  # the pattern has no instance of these shapes
                    continue
                self.settle_all(again)
        return is_settled

    def settle_all(self, found: list[Case]) -> bool:
        """Returns whether any of the cases had something to prove."""
        before = len(self.covered) + len(self.reasons)
        for case in found:
            self.settle(case)
        if is_settled := len(self.covered) + len(self.reasons) > before:
            self.unfired = [pattern for pattern in self.unfired if not any(matches(pattern, *found[0].roots))]
        return is_settled

    def settle(self, case: Case) -> None:
        """Notes what is proved of the case, or why nothing is. Raises _Refuted."""
        names = sorted(set(_named_sizes(case)))
        for numbers in (SIZES[0], self.rng.choice(SIZES[1:])) if names else ((),):
            sizes = {name: numbers[i % 2] for i, name in enumerate(names)}
            try:
                self.covered.append(self.at_sizes(case, sizes))
            except Undecided:
                continue  # the old side has no elements at these sizes, whatever the inputs hold
            except (_Open, Unmodelled) as reason:
                self.reasons.append(f"{reason}, for {case.old!r:.100}")
                for _ in range(TRIALS):
                    with suppress(Undecided):
                        _raise(trial(case.old, case.new, self.rule.tags, self.rng))

    def at_sizes(self, case: Case, sizes: Mapping[str, int]) -> Coverage:
        inputs = self.inputs(case, sizes)
        try:
            _raise(compared(case.old, case.new, self.rule.tags, inputs, sizes, self.rng))
        except Undecided:  # these numbers may be to blame, as a divisor of 0 is
            if not has_value(case.old, sizes):
                raise
            if not has_value(case.new, sizes):
                raise _Open("the result cannot be computed") from None
        if len(self.reasons) >= MAX_OPEN:
            raise _Open("not tried")
        theories = None
        if case.constants and not self.pins_constants:
            with suppress(_Open):
                theories = self.theories(case, sizes)
            self.pins_constants = theories is None
        all_constants = theories is not None or not case.constants
        theories = self.theories(case._replace(constants=frozenset()), sizes) if theories is None else theories
        parts = [part for part in parts_of(case.old) if not part.facts.parts]
        return Coverage(
            ((case.old, case.new),),
            tuple(theories),
            tuple({part.dtype.name for part in parts if not part.args}),
            all_constants and cases.has_only_shapes_to_draw(self.rule) and cases.is_elementwise(case.old, case.new),
            max(part.rank for part in parts),
            max((dims.evaluate(dim, sizes) for part in parts for dim in part.shape), default=1),
            all_constants,
        )

    def theories(self, case: Case, sizes: Mapping[str, int]) -> set[str]:
        """Proves each element equal, and returns in which models of arithmetic."""
        from eqsat.workbench.proofs.solver import Answer, decide

        try:
            old, new = (formulas(side, sizes, case.constants, self.rule.tags) for side in (case.old, case.new))
        except REJECTIONS as error:
            raise _Open(f"the two sides cannot be run on formulas ({brief(error)})") from error
        if old.shape != new.shape:
            raise _Open("the two sides differ in shape")
        if not old.size:
            raise Undecided
        rounds, finite = Tag.ROUNDING in self.rule.tags, Tag.FINITE in self.rule.tags
        floats = REALS if rounds else FINITE_IEEE if finite else IEEE
        used = {IDENTICAL}
        if self.rule.tags and not cases.only_moves_and_maps(case.old, case.new):
            used.add(floats)  # the formulas themselves hold only as far as the tags say
        pairs = [*zip(old.flat, new.flat, strict=True), *self.new_divisors(case, sizes)]
        for a, b, indices in (split for pair in pairs for split in by_cases(*pair)):
            if a is not b:
                claim, keys = claim_of(a, b)
                has_floats = any(line.dtype in FLOATS for line in claim.lines)
                answer = decide(claim, has_floats and rounds, finite, self.effort)
                theory = floats if has_floats else BITS
                if (
                    rounds
                    and not answer.holds
                    and claim.has_extremes
                    and decide(claim, False, False, self.effort).holds
                ):
                    answer, theory = Answer(True), IEEE
                for suspect in filter(partial(_is_within_assumptions, case), answer.suspects):
                    self.replay(case, sizes, indices | {keys[line]: value for line, value in suspect.items()})
                if not answer.holds:
                    doubt = "z3 reached its limit" if answer.gave_up else "z3's counterexample does not hold up"
                    raise _Open(f"{doubt} with {theory}")
                used.add(theory)
        return used

    def new_divisors(self, case: Case, sizes: Mapping[str, int]) -> list[tuple[Scalar, Scalar]]:
        """The claims that the result divides integers by 0 only where the matched term does."""
        old, new = (divisions_by_zero(side, sizes, case.constants, self.rule.tags) for side in (case.old, case.new))
        known = set(map(id, old))
        fails = reduce(lambda a, b: a.apply("Or", b), old, lifted(False, BOOL))
        return [(fails, fails.apply("Or", test)) for test in new if id(test) not in known]

    def inputs(self, case: Case, sizes: Mapping[str, int]) -> dict[Any, Array]:
        leaves = [part for part in parts_of(case.old, case.new) if part.op is Input]
        shapes = [tuple(dims.evaluate(dim, sizes) for dim in leaf.shape) for leaf in leaves]
        if any(size < 0 for shape in shapes for size in shape):
            raise Undecided
        return {x.attrs[0]: elements(self.rng, x.dtype, s, x.bounds, FRACTIONS) for x, s in zip(leaves, shapes)}

    def replay(self, case: Case, sizes: Mapping[str, int], values: Mapping[Any, Any]) -> None:
        """Runs the kernels on what z3 has found. With other constants the rule runs anew, and may refuse them."""
        inputs, constants = self.inputs(case, sizes), {value: value.array().copy() for value in case.constants}
        with np.errstate(over="ignore"):
            for (owner, index), value in values.items():
                (constants if owner in constants else inputs)[owner].flat[index] = value
        for again in edges.with_constants_towards(self.rule, case, constants) if constants else [case]:
            with suppress(Undecided):
                arrays = {name: inputs.get(name, array) for name, array in self.inputs(again, sizes).items()}
                _raise(compared(again.old, again.new, self.rule.tags, arrays, sizes, self.rng))


def _is_within_assumptions(case: Case, suspect: Mapping[int, Any]) -> bool:
    """A finite number masks a softmax only while the scores are moderate."""
    parts = parts_of(case.old)
    is_masked = any(part.op is Softmax for part in parts) and any(
        part.facts.value and -math.inf < part.bounds.low <= FAR for part in parts
    )
    return not is_masked or all(abs(value) <= MODERATE or abs(value) == math.inf for value in suspect.values())


def _raise(counterexample: Counterexample | None) -> None:
    if counterexample:
        raise _Refuted(counterexample)


def _named_sizes(case: Case) -> Iterator[str]:
    """Those in shapes, and in attributes."""
    pending: list[Any] = [(part.facts.shape, part.attrs) for part in parts_of(*case.roots, case.new)]
    while pending:
        if isinstance(item := pending.pop(), tuple):
            pending += item
        elif isinstance(item, dims.Sym):
            pending += [atom for atoms, _ in item.terms for atom in atoms]
        elif isinstance(item, dims.Atom):
            pending += item.args
            yield from [item.name] if item.kind == "size" else []
