"""The search for an instance on which a rule is wrong."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from eqsat.egraph.saturate import together
from eqsat.graph import DType, Graph, Mismatch
from eqsat.ops import Const, Facts, Op, Term
from eqsat.ops.draws import DTYPES, Draw
from eqsat.ops.interpreter import parts_of
from eqsat.rules import Rule, RuleError
from eqsat.rules.multi import MultiRule
from eqsat.rules.rule import Bindings
from eqsat.workbench.rule_check.examples import subjects
from eqsat.workbench.rule_check.instances import Instance
from eqsat.workbench.rule_check.matching import in_full, matches
from eqsat.workbench.rule_check.trial import Undecided, trial
from eqsat.workbench.rule_check.verdict import Counterexample, Verdict

PATIENCE = 6000  # draws before we give up on a rule that has not fired
EVALUATIONS = 2  # of each equality, on other inputs
SHRINKING = 300  # draws

Tape = Sequence[float]


def check(rule: Rule | Op, examples: Iterable[Term | Graph] = (), *, trials: int = 200, seed: int = 0) -> Verdict:
    """Tests a rule numerically on `trials` instances of its pattern, to the precision that its tags promise.

    The instances have drawn shapes, broadcasts, element types, attributes and special values. Where a guard is too
    narrow to be met by chance, `examples` supply more: terms or graphs in which the rule fires somewhere.
    The verdict is true if the rule fired and was never wrong. It prints a small counterexample if there is one.

    Given an operator, it tests each law of the library on it, and so what the operator's `axes` say.
    """
    if isinstance(rule, Op):
        return _check_laws(rule, list(examples), trials, seed)
    if not isinstance(rule, Rule):
        raise RuleError(f"check takes one rule or operator, and was given {type(rule).__name__}")
    return _check(rule, examples, trials, seed, PATIENCE)


def _check_laws(op: Op, examples: Sequence[Term | Graph], trials: int, seed: int) -> Verdict:
    """Some laws find no axis of an operator to move along, so it is enough that one fires."""
    from eqsat.library import LIBRARY

    laws = [instance for rule in LIBRARY if (instance := rule.instances().get(op))]
    if not laws:
        raise RuleError(f"no law applies to {op}; an operator gets the laws by saying what it does with its axes")
    verdicts = []
    for law in laws:
        verdicts.append(_check(law, examples, max(trials // 10, 1), seed, PATIENCE // 20))
        if verdicts[-1].counterexample:
            return verdicts[-1]
    every = replace(laws[0], name=f"every law on {op}")
    return Verdict(every, sum(v.matched for v in verdicts), sum(v.fired for v in verdicts), None, verdicts[0].refusal)


def _check(rule: Rule, examples: Iterable[Term | Graph], trials: int, seed: int, patience: int) -> Verdict:
    search = _Search(rule, random.Random(seed))
    if found := search.test(subjects(rule, examples), rule.patterns, max(trials // 10, EVALUATIONS)):
        return search.verdict(found)
    # Half the draws vary one on which the rule fired, which keeps them near the edge of its guards.
    fruitful: list[Tape] = []
    for attempt in itertools.count():
        if len(fruitful) >= trials or attempt > (trials * 30 if search.fired else 0) + patience * (not search.fired):
            break
        fired = search.fired
        tape, found = search.attempt(
            varied(search.rng.choice(fruitful), search.rng) if fruitful and attempt % 2 else ()
        )
        if found:
            return search.verdict(search.shrunk(tape, found))
        if search.fired > fired:
            fruitful.append(tape)
    return search.verdict(None)


def varied(tape: Tape, rng: random.Random) -> Tape:
    places = {rng.randrange(len(tape)) for _ in range(2 + len(tape) // 8)}
    return [rng.random() if i in places else number for i, number in enumerate(tape)]


def dtypes_for(rule: Rule) -> list[DType]:
    return [dtype for dtype in DTYPES if rule.dtypes is None or dtype in rule.dtypes] or [*(rule.dtypes or ())]


def instances(rule: Rule, pattern: Term, draw: Draw, dtype: DType | None = None, rank: int | None = None) -> list[Term]:
    """A term that matches the pattern; or several, for a rule that rewrites them together. May raise Mismatch."""
    drawn = draw.pick(dtypes_for(rule))
    instance, want, terms = Instance(draw), Facts(drawn if dtype is None else dtype, draw.shape(rank)), []
    siblings = rule.sources if isinstance(rule, MultiRule) else [pattern] * (draw.pick((2, 2, 3)) if rule.shared else 1)
    for sibling in siblings:
        terms.append(instance.term(sibling, want))
        instance.keep(rule.shared)
    return terms


class _Search:
    def __init__(self, rule: Rule, rng: random.Random) -> None:
        self.rule, self.rng = rule, rng
        self.matched = self.fired = 0
        self.refusals: Counter[str] = Counter()

    def verdict(self, counterexample: Counterexample | None) -> Verdict:
        refusal = next((reason for reason, _ in self.refusals.most_common(1)), None)
        return Verdict(self.rule, self.matched, self.fired, counterexample, refusal)

    def attempt(self, tape: Tape) -> tuple[Tape, Counterexample | None]:
        draw = Draw(self.rng, tape)
        pattern = draw.pick(self.rule.patterns)
        try:
            terms = instances(self.rule, pattern, draw)
        except Mismatch:
            return draw.tape, None
        return draw.tape, self.test(terms, self.rule.patterns if self.rule.shared else [pattern], EVALUATIONS)

    def shrunk(self, tape: Tape, found: Counterexample) -> Counterexample:
        for _ in range(SHRINKING):
            odds = self.rng.choice((0.05, 0.2, 0.5))
            other_tape, other = self.attempt([0 if self.rng.random() < odds else number for number in tape])
            if other and _size(other) <= _size(found):
                tape, found = other_tape, other
        return found

    def test(self, terms: Sequence[Term], patterns: Sequence[Term], evaluations: int) -> Counterexample | None:
        for bindings in bindings_in(self.rule, terms, patterns):
            self.matched += 1
            if wrong := self.fire(bindings, evaluations):
                return wrong
        return None

    def fire(self, bindings: Bindings, evaluations: int) -> Counterexample | None:
        try:
            equalities = self.rule.rewrite(bindings)
        except Exception as error:  # whatever a rule's own code raises would stop an optimization
            root = bindings["root"][0] if self.rule.shared else bindings["root"]
            problem = str(error) if isinstance(error, RuleError) else f"the rule raises {error!r}"
            return Counterexample(in_full(root), None, problem, {}, {})
        if not equalities and not self.fired:
            self.refusals[self.refusal(bindings)] += 1
        decided = False
        for old, new in equalities * evaluations:
            try:
                wrong, decided = trial(in_full(old), in_full(new), self.rule.tags, self.rng), True
            except Undecided:
                self.refusals["the matched term could not be computed"] += 1
                continue
            if wrong:
                self.fired += 1
                return wrong
        self.fired += decided
        return None

    def refusal(self, bindings: Bindings) -> str:
        try:
            return self.rule.refusal(bindings) or "it gave no result"
        except Mismatch as error:
            return str(error)


def bindings_in(rule: Rule, terms: Sequence[Term], patterns: Sequence[Term]) -> list[dict[str, Any]]:
    """What the rule is asked to rewrite at the top of these terms: each match, or each group of siblings."""
    if not rule.shared:
        return [bindings for pattern in patterns for bindings in matches(pattern, *terms)]
    groups: dict[tuple[Any, ...], dict[Any, Bindings]] = defaultdict(dict)
    for pattern in patterns:
        for bindings in matches(pattern, *terms):
            key = tuple(_key(bindings[name]) for name in rule.shared)
            groups[key].setdefault(_key(bindings["root"]), bindings)
    return [together(rule, list(group.values())) for group in groups.values()]


def _key(value: Any) -> Any:
    return value.attrs if isinstance(value, Term) else value


def _size(found: Counterexample) -> tuple[bool, int]:
    """Numbers that differ teach more than an error does."""
    constants = sum(part.value.size for part in parts_of(found.old) if part.op is Const)
    arrays = [*found.inputs.values()]
    return found.got is None or not found.got.size, constants + sum(a.size for a in arrays) + len(repr(found)) // 8
