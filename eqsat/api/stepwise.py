"""The stages one at a time: `lower` gives an e-graph, which saturates and from which a result is extracted."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from eqsat.api.options import Rules, extractor_named, selected_rules, usable
from eqsat.api.result import Result, result_of
from eqsat.api.rounds import Rounds
from eqsat.api.verification import checked
from eqsat.cost import Cost, Sizes, cost_model
from eqsat.draw import egraphs
from eqsat.draw.picture import Picture
from eqsat.egraph import lower as lowering
from eqsat.egraph.refinement import check_readers
from eqsat.egraph.saturate import Budget, Setting, saturate
from eqsat.explain import export, queries
from eqsat.explain.forcing import firings, forced
from eqsat.explain.program import program
from eqsat.explain.record import Record
from eqsat.explain.refusals import Diagnosis, why_not
from eqsat.extract import EXTRACTORS, Extractor
from eqsat.formats import retarget
from eqsat.formats.sketch import as_graph
from eqsat.graph import Names, interface
from eqsat.ops import Term
from eqsat.ops.namesakes import as_declared, told_apart
from eqsat.rules import Rule, rule, variable
from eqsat.search.pipeline import Outcome, first_faithful
from eqsat.search.schedule import Plan
from eqsat.select.build import build
from eqsat.select.candidates import Selector
from eqsat.select.choice import Choice, as_read
from eqsat.select.choose import choose
from eqsat.select.extremes import Guard
from eqsat.support.errors import EqsatError, check_names, printable
from eqsat.support.files import PathLike, about, replacing
from eqsat.support.table import Table
from eqsat.verify.feeds import read_feeds

# What stands in the log for a user's own union. It never runs.
ASSERTED = rule("asserted", -variable("value"), lambda: None, says="what the user has said that it equals")


def lower(
    model: Any,
    *,
    cost: Cost = "latency",
    typical_sizes: Mapping[str, Any] | None = None,
    opset: int | None = None,
    format: str | None = None,
) -> EGraph:
    """The e-graph that holds just the model. The bodies of its control flow stay as they are."""
    graph = as_graph(model, format)
    with about(model):
        interface.check_sizes(typical_sizes or {}, interface.dim_names(graph), ranges=True)
        graph, written = retarget(graph, None, opset)
        apart = told_apart(graph)
        plan = Plan([], cost_model(cost, written), Sizes(apart, typical_sizes), EXTRACTORS["default"], written)
        return EGraph(Selector(lowering.lower(apart, None, graph.kept), written, plan.cost, plan.sizes), plan, Rounds())


class EGraph:
    """Every form found so far of every value of a model. `eqsat.lower` makes one, and a result keeps its own."""

    def __init__(
        self, selector: Selector, plan: Plan, rounds: Rounds, choice: Choice | None = None, by_passes: bool = False
    ) -> None:
        self._selector, self._plan, self._rounds, self._choice = selector, plan, rounds, choice
        self._by_passes = by_passes
        self._history: list[Callable[[], None]] = []  # all that was done to it, to be done again after a ban
        self._stop, self._seconds = "not saturated", 0.0

    def __repr__(self) -> str:
        return "<e-graph of {} nodes in {} classes>".format(*self._selector.lowered.egraph.size)

    def _record(self) -> Record:
        return Record(self._selector, self._choice)

    def _best(self) -> Choice | None:
        return self._choice or as_read(self._selector)

    def saturate(self, rules: Rules = None, budget: Budget | None = None, *, trace: bool = False) -> EGraph:
        """Grows this e-graph by all these rules at once, by default the library's, and returns it.

        `trace` notes the best cost after each round, which takes an extraction each time.
        """
        chosen = usable(selected_rules(rules), self._plan.format)
        self._history.append(partial(self._grow, chosen, budget or Budget(), False))
        self._plan = replace(self._plan, rules=list(dict.fromkeys([*self._plan.rules, *chosen])))
        self._grow(chosen, budget or Budget(), trace)
        return self

    def _grow(self, rules: list[Rule], budget: Budget, trace: bool) -> None:
        started, note = time.monotonic(), self._rounds.rounds.append
        observe = self._rounds.tracer(self._selector, self._best(), note) if trace else note
        setting = Setting(budget, None, self._plan.banned, self._selector.needs, observe)
        self._stop = saturate(self._selector.lowered.egraph, rules, setting)
        self._seconds += time.monotonic() - started

    def search(self, pattern: Term) -> Table:
        """A row for each match: `root` names the matched value, and a column for each variable what it stands for."""
        return queries.search(self._record(), pattern)

    def equal(self, a: str | Term, b: str | Term) -> bool:
        """Whether two values are known to be equal. Each is a name, or a term over the model's inputs."""
        record = self._record()
        nodes = [queries.node_of(record, value) for value in (a, b)]
        if not isinstance(a, str) or not isinstance(b, str):
            self._close()
        return record.find(nodes[0]) == record.find(nodes[1])

    def union(self, a: str | Term, b: str | Term) -> EGraph:
        """Asserts that two values are equal, and returns this e-graph. Explanations call the step `asserted`."""
        self._unite(a, b)
        self._history.append(partial(self._unite, a, b))
        return self

    def _unite(self, a: str | Term, b: str | Term) -> None:
        record = self._record()
        egraph, (old, new) = record.egraph, (queries.node_of(record, value) for value in (a, b))
        if (one := egraph.facts(old).type).conflicts_with(other := egraph.facts(new).type):
            raise EqsatError(f"a value of {one} cannot equal one of {other}")
        if not egraph.union(old, new, ASSERTED) and egraph.find(old) != egraph.find(new):
            raise EqsatError("two different constants cannot be equal, nor two values whose ranges do not meet")
        self._close()

    def _close(self) -> None:
        """Merges the users of equal values."""
        saturate(self._selector.lowered.egraph, [], Setting(needs=self._selector.needs))

    def extract(
        self,
        extractor: str | Extractor = "default",
        *,
        time_limit: float | None = 60,
        verify: bool = True,
        feeds: PathLike | Mapping[str, Any] | None = None,
    ) -> Result:
        """The cheapest graph that the extractor finds here. Pictures of this e-graph then mark it."""
        started, graph = time.monotonic(), as_declared(self._selector.lowered.graph)
        chosen = extractor_named(extractor)
        outcome = first_faithful(lambda plan: self._outcome(plan, chosen, time_limit), self._plan)
        self._choice = outcome.choice
        rounds = Rounds(list(self._rounds.rounds), dict(self._rounds.costs))
        result = result_of(graph, outcome, self._plan, rounds, self._seconds + time.monotonic() - started)
        return checked(graph, result, None if feeds is None else read_feeds(feeds, graph)) if verify else result

    def _outcome(self, plan: Plan, extractor: Extractor, time_limit: float | None) -> Outcome:
        if plan is not self._plan:  # it bans a weight or a rule that this e-graph holds
            self._plan = plan
            self._regrow()
        selector = self._selector
        choice = choose(selector, as_read(selector), extractor, time_limit, Guard(selector))
        check_readers(selector.lowered.egraph, choice.claims(selector.lowered))
        return self._built(choice)

    def _built(self, choice: Choice) -> Outcome:
        selector, start = self._selector, as_read(self._selector)
        graph, classes = build(selector, choice, Names(selector.lowered.graph.names()))
        return Outcome(as_declared(graph), selector, choice, classes, start.cost if start else math.nan, self._stop)

    def _regrow(self) -> None:
        plan, graph = self._plan, self._selector.lowered.graph
        self._selector = Selector(lowering.lower(graph, None, graph.kept), plan.format, plan.cost, plan.sizes)
        self._choice, self._rounds = None, Rounds()
        for step in self._history:
            step()

    @property
    def rounds(self) -> Table:
        """For round 0 and each after it: the stage, e-nodes, classes, matches, unions, seconds, and any traced cost."""
        return self._rounds.totals()

    @property
    def rounds_by_rule(self) -> Table:
        """For each round and rule: matches, unions, and the seconds of its guards and results."""
        return self._rounds.by_rule()

    def why_not(self, rule: Rule | str, value: str | None = None) -> Diagnosis:
        """What kept a rule from firing at a value, or at those where it came nearest."""
        return why_not(self._record(), self._rule(rule), value, self._plan.rules, self._by_passes)

    def _rule(self, rule: Rule | str) -> Rule:
        known = {each.name: each for each in (*selected_rules(None), *self._plan.rules)}
        if not isinstance(rule, Rule):
            check_names([str(rule)], known, "rule")
        return rule if isinstance(rule, Rule) else known[rule]

    def force(self, rule: Rule | str, value: str | None = None, *, verify: bool = True) -> Result:
        """The extracted graph with what a rule gave at a value, or wherever it has fired, whatever that costs."""
        rule, record = self._rule(rule), Record(self._selector, self._best())
        if not (steps := firings(record, rule, None if value is None else record.node(value))):
            raise EqsatError(printable(f"{rule.name} has not fired at {value or 'any value'}; why_not says why"))
        if (choice := forced(record, steps)) is None:
            raise EqsatError(f"no graph can be written with what {rule.name} gave")

        def attempt(plan: Plan) -> Outcome:
            if plan is not self._plan:
                raise EqsatError(f"a weight would overflow or vanish with what {rule.name} gave")
            return self._built(choice)

        outcome, graph = first_faithful(attempt, self._plan), as_declared(self._selector.lowered.graph)
        result = result_of(graph, outcome, self._plan, self._rounds, self._seconds)
        result = replace(result, report=replace(result.report, lower_bound=None))
        return checked(graph, result, None) if verify else result

    def draw(self, around: str | None = None, limit: int | None = None) -> Picture:
        """Up to `limit` classes: that of the value `around`, or of the outputs, and those that it is made from."""
        return Picture((egraphs.diagram(self._record(), around, limit),))

    def to_networkx(self) -> Any:
        """A MultiDiGraph of classes and nodes. Edges lead from a class to its users, and from a node to its class."""
        return export.to_networkx(self._record())

    def to_egglog(self, rules: Rules = None) -> str:
        """The input graph as an egglog program, with `rules`: by default those that ran here, or else the library."""
        chosen = self._plan.rules if rules is None and self._plan.rules else list(selected_rules(rules))
        return program(self._record(), chosen)

    def save(self, path: PathLike) -> None:
        """Writes the e-graph with its costs as egraph-serialize JSON, or `to_egglog()` if the name ends in .egg."""
        is_program = Path(path).suffix.lower() == ".egg"
        text = self.to_egglog() if is_program else json.dumps(export.serialized(self._record(), self._best())) + "\n"
        with replacing(Path(path)) as file:
            file.write(text.encode())
