"""Where in a chain of steps the greedy baseline stops. It is run to find out."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from eqsat.egraph.classes import ENode
from eqsat.egraph.lower import Lowered, lower
from eqsat.explain.explanation import LEVEL, Chain
from eqsat.ops import Term
from eqsat.ops.interpreter import trace
from eqsat.ops.op import Ref
from eqsat.search.passes import greedy_passes
from eqsat.search.pipeline import Outcome
from eqsat.search.schedule import Plan
from eqsat.select.candidates import Selector
from eqsat.select.choice import as_read

_runs: WeakKeyDictionary[Selector, _Forms | None] = WeakKeyDictionary()


def marked(chains: Iterable[Chain], outcome: Outcome, plan: Plan | None) -> list[Chain]:
    """With the step marked that follows the last expression which the passes reach. None is, where they do as well."""
    if not (chains := list(chains)) or plan is None:
        return chains
    if outcome.selector not in _runs:
        _runs[outcome.selector] = _run(outcome, plan)
    return chains if (forms := _runs[outcome.selector]) is None else [_marked(chain, forms) for chain in chains]


def _run(outcome: Outcome, plan: Plan) -> _Forms | None:
    ours = outcome.lowered
    outer = (
        None if ours.egraph.inputs_are_callers else {name: ours.analysis.facts[name] for name in ours.graph.captures}
    )
    selector = Selector(lower(ours.graph, outer, ours.protected), plan.format, plan.cost, plan.sizes, plan.limits)
    if (start := as_read(selector)) is None:  # the passes do not convert between formats
        return None
    choice, _ = greedy_passes(selector, start, replace(plan, deadline=None, observe=lambda round: None))
    return _Forms(selector.lowered) if choice.cost > outcome.choice.cost + LEVEL else None


def _marked(chain: Chain, forms: _Forms) -> Chain:
    reached = [time for time, step in enumerate(chain.steps, 1) if forms.has(chain.value, step.after)]
    stop = max(reached, default=0)
    return replace(chain, steps=tuple(replace(step, stops_greedy=i == stop) for i, step in enumerate(chain.steps)))


class _Forms:
    """The expressions that the passes have gone through. Each rewrite that they took is a union in their e-graph."""

    def __init__(self, lowered: Lowered) -> None:
        self.values, self.find = lowered.values, lowered.egraph.find
        self.classes: dict[Hashable, set[int]] = defaultdict(set)
        for node, enode in enumerate(lowered.egraph.nodes):
            self.classes[_key(enode._replace(operands=tuple(map(self.find, enode.operands))))].add(self.find(node))

    def has(self, value: str, expression: Term) -> bool:
        def classes(part: Term, operands: list[set[int]]) -> set[int]:
            if part.op is Ref:
                return {self.find(self.values[part.attrs[0]])}
            keys = (_key(ENode(part.op, part.attrs, choice)) for choice in itertools.product(*operands))
            return {leader for key in keys for leader in self.classes.get(key, ())}

        return self.find(self.values[value]) in trace(expression, classes)[expression]


def _key(enode: ENode) -> Hashable:
    return enode.head, tuple(sorted(enode.operands)) if enode.op.commutes else enode.operands
