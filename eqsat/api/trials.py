"""A target's trials: rewrites of one layer that are taken where they measure faster."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from eqsat.api.timing import fastest, warm
from eqsat.cost import Sizes
from eqsat.cost.model import operators_in
from eqsat.cost.profile import Profile
from eqsat.formats.sketch import graph_of, tensor
from eqsat.graph import Mismatch
from eqsat.ops import BiasedConv, Const, Term
from eqsat.rules import Rule
from eqsat.rules.patterns import names_in
from eqsat.rules.rule import Function, instance
from eqsat.search.pipeline import Outcome
from eqsat.targets.target import Trials
from eqsat.verify.feeds import generated

WORTH_TELLING = 0.1  # of the cost


def alone(layer: Term, sizes: Sizes) -> Term:
    """The layer at the typical sizes, with inputs for its variable operands."""
    operands = (
        Const(x.facts.value) if x.facts.value else tensor(f"x{i}", sizes.of(x.shape), x.dtype)
        for i, x in enumerate(layer.args)
    )
    return Term(layer.op, sizes.resolved(layer.attrs), tuple(operands))


def form_of(layer: Term, trial: Rule) -> Term | None:
    """What a rule over one operator makes of a layer that it matches."""
    pairs = zip((*trial.patterns[0].args, *trial.patterns[0].attrs), (*layer.args, *layer.attrs))
    bindings = {wanted.attrs[0]: found for wanted, found in pairs if isinstance(wanted, Term)}
    return next((new for _, new in trial.rewrite(bindings | {"root": layer})), None)


def described(layer: Term) -> str:
    """The same for equal layers, whatever their weights."""
    parts = (*(x.facts.type for x in layer.args), *(" ".join(str(attr).split()) for attr in layer.attrs))
    return f"{layer.op}({', '.join(map(str, parts))})"


@dataclass
class Stopwatch:
    trials: Trials
    sizes: Sizes
    threads: int
    provider: str
    profile: Profile
    say: Callable[[str], None]

    def microseconds(self, name: str, layer: Term, form: Term) -> float:
        key = f"{name}, {self.threads} threads, {self.provider}: {described(layer)}"
        if key not in self.profile.microseconds:
            self.say(f"timing {name} for {described(layer)[:60]}")
            graph = graph_of(form)
            if (call := warm(graph, next(generated(graph)), self.threads, self.provider)) is None:
                return float("inf")
            self.profile.microseconds[key] = round(fastest(call), 1)
        return self.profile.microseconds[key]

    def wins(self, trial: Rule, share: float, *values: Any) -> bool:
        """Whether it is the fastest trial for a match, and takes less than this share of the layer's time."""
        layer = alone(instance(trial.patterns[0], dict(zip(names_in(trial.patterns[0]), values))), self.sizes)
        forms = ((each, form_of(layer, each)) for each in self.trials.worth_timing(layer))
        times = {each: self.microseconds(each.name, layer, form) for each, form in forms if form is not None}
        is_best = trial in times and trial is min(times, key=times.__getitem__)
        return is_best and times[trial] < share * self.microseconds("as it is", layer, layer)

    def rules(self, share: float) -> list[Rule]:
        def timed(trial: Rule) -> Rule:
            guard = Function(partial(self.wins, trial, share), (*names_in(trial.patterns[0]),), "it measures faster")
            return replace(trial, guards=(*trial.guards, guard))

        return [*map(timed, self.trials.rules), *self.trials.helpers]


def prospects(outcome: Outcome, trials: Trials) -> Iterator[str]:
    """What tuning would probably gain."""
    selector, total = outcome.last.selector, 0.0
    operators = {rule.patterns[0].op for rule in trials.rules}
    for candidate in outcome.last.choice.candidates if operators else ():
        if work := selector.work(candidate):
            parts = operators_in(
                term.op.expanded(term.args, term.attrs) if (term := work[0]).op is BiasedConv else term
            )
            for layer in (part for part in parts if part.op in operators and part.args[-1].facts.value):
                with suppress(Mismatch):  # the layer may not fit the typical sizes
                    total += candidate.cost * (1 - trials.expected_share(alone(layer, selector.sizes)))
    if total > WORTH_TELLING * outcome.cost:
        yield f"--tune would probably save {round(total / outcome.cost, 1):.0%} of the time on this machine"
