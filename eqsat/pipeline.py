"""The line from a graph to the best equivalent graph: lower, saturate, extract, build."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from eqsat.cost import CostModel, Sizes
from eqsat.cost.model import Written
from eqsat.engine.build import build
from eqsat.engine.choose import Choice, as_read, choose, input_cost
from eqsat.engine.egraph import Union
from eqsat.engine.history import History
from eqsat.engine.lower import Lowered, lower
from eqsat.engine.offers import Market
from eqsat.engine.saturate import SATURATED, TIME_LIMIT, Budget, Round, Setting, saturate
from eqsat.extract import Extractor, greedy
from eqsat.files import in_temporary_space
from eqsat.graph import Graph, Names, Node
from eqsat.graph.constants import Blob, Derived
from eqsat.ops import Facts, Identity, Term
from eqsat.ops.analysis import begin
from eqsat.ops.format import Format
from eqsat.ops.op import Unfaithful
from eqsat.rules import Rule, Stage

WORTH_ANOTHER_PASS = 0.9  # of the cost before the pass
FEW = 32  # offers; a larger graph that has outgrown its budget is first cut down greedily
WHOLE_RECORD = 400  # e-nodes; up to here the last extraction also sees what earlier stages set aside
INLINE_IF = "inline-known-branch"


@dataclass(frozen=True)
class Plan:
    """Everything that decides the result."""

    rules: Sequence[Rule]
    cost: CostModel
    sizes: Sizes
    extractor: Extractor
    target: Format
    budget: Budget = field(default_factory=Budget)
    deadline: float | None = None  # by time.monotonic
    protected: Collection[str] = ()
    banned: frozenset[Hashable] = frozenset()
    max_constant: int | None = None  # bytes in a constant that the input does not have
    observe: Callable[[Round], None] = lambda round: None

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 0)


@dataclass
class Outcome:
    """An optimized graph, and the e-graph that it came from."""

    graph: Graph
    market: Market
    choice: Choice
    classes: dict[str, int]  # of each value of `graph`
    cost_before: float
    stop: str
    bodies: list[Outcome] = field(default_factory=list)
    inlined: int = 0  # branches

    @property
    def lowered(self) -> Lowered:
        return self.market.lowered

    @property
    def aliases_cost(self) -> float:
        """Of the nodes that only give an output its name, which no offer stands for."""
        market, outputs = self.market, set(self.graph.outputs).difference(self.classes)
        total = 0.0
        for node in self.graph.nodes:
            if node.op == market.target.identity and node.outputs[0] in outputs:
                term = Identity(self.lowered.egraph.ref(self.lowered.values[node.outputs[0]]))
                written = Written(node.op, {}, [term.facts], term.facts, node.inputs, node)
                total += market.cost.price(term, [written], market.sizes)
        return total

    def walk(self) -> Iterator[Outcome]:
        """This one and those of all bodies inside."""
        yield self
        for body in self.bodies:
            yield from body.walk()

    def unions(self) -> list[Union]:
        """Those of the log on which the result rests."""
        find = self.lowered.egraph.find
        chosen = {find(offer.enode): offer.enode for offer in self.choice.offers}
        used = (*self.lowered.roots, *(operand for offer in self.choice.offers for operand in offer.operands))
        return History(self.lowered.egraph).needed((node, chosen[find(node)]) for node in used)


Search = Callable[[Market, Choice | None, Plan], tuple[Choice, str]]


def saturation(market: Market, start: Choice | None, plan: Plan) -> tuple[Choice, str]:
    """Saturates stage by stage, each from the best graph of the one before. Returns the last, and why it stopped."""
    *early, last = [stage for stage in Stage if any(stage in rule.stage for rule in plan.rules)] or [Stage.SIMPLIFY]
    stops = []
    for stage in early:
        if start is None:  # another format may need all the rules before it can write anything
            stops.append(_saturate(market, plan, stage, market.needs))
        else:
            start, stop = _passes(market, start, plan, stage, False)
            stops.append(stop)
    choice, stop = _passes(market, start, plan, last, True)
    return choice, next((cause for cause in (stop, *stops) if cause != SATURATED), SATURATED)


def _passes(market: Market, start: Choice | None, plan: Plan, stage: Stage, is_last: bool) -> tuple[Choice, str]:
    """One stage. Where the budget cuts it short and it has paid well, it goes on from its result."""
    egraph = market.lowered.egraph
    extractor = greedy if stage is Stage.SIMPLIFY and not is_last else plan.extractor
    while True:
        if start and not start.is_input:
            egraph.focus(node for offer in start.offers for node in offer.parts)
        # Other ways to compute a shape that there is a way for only widen the problem. They are left to the end.
        stop = _saturate(market, plan, stage, market.needs if is_last else market.lacks())
        if is_last and len(egraph.nodes) <= WHOLE_RECORD:
            egraph.focus(range(len(egraph.nodes)))
        if stop in (SATURATED, TIME_LIMIT):
            return choose(market, start, extractor, plan.seconds_left), stop
        enough = WORTH_ANOTHER_PASS * start.cost if start else math.inf
        if start and len(start.offers) > FEW:
            start = choose(market, start, greedy, plan.seconds_left)
            if start.cost < enough:
                continue
        start = choose(market, start, extractor, plan.seconds_left)
        if not start.cost < enough:
            return start, stop


def _saturate(market: Market, plan: Plan, stage: Stage, needs: Callable[[int], Iterable[Term]]) -> str:
    rules = [rule for rule in plan.rules if stage in rule.stage or Stage.SIMPLIFY in rule.stage]
    return saturate(market.lowered.egraph, rules, Setting(plan.budget, plan.deadline, plan.banned, needs, plan.observe))


def optimized(graph: Graph, plan: Plan, search: Search = saturation) -> Outcome:
    """A weight that a rule has derived is computed only once it is chosen. If it then overflows, we start again."""
    while True:
        try:
            outcome = _optimized(graph, plan, search, Names(graph.names()), None)
            settle(outcome.graph)
            return outcome
        except Unfaithful as error:
            if error.args[0] in plan.banned:
                raise
            plan = replace(plan, banned=plan.banned | {error.args[0]})


def settle(graph: Graph) -> None:
    """Computes the derived weights, one at a time. Raises Unfaithful for one that rounding has destroyed."""
    scratch = None
    for value in (value for part in graph.walk() for value in part.constants.values()):
        if isinstance(value, Derived):
            with in_temporary_space():
                value.settle(scratch := scratch or Blob.scratch())


def _optimized(graph: Graph, plan: Plan, search: Search, names: Names, outer: Mapping[str, Facts] | None) -> Outcome:
    bodies: list[Outcome] = []
    inlined = 0
    if any(node.bodies for node in graph.nodes):
        inner = replace(plan, protected=())
        graph, inlined = _with_bodies(
            graph.pruned(plan.protected),
            outer,
            bodies,
            lambda body, known: _optimized(body, inner, search, names, known),
        )
    market = Market(lower(graph, outer, plan.protected), plan.target, plan.cost, plan.sizes, plan.max_constant)
    start = as_read(market)
    choice, stop = search(market, start, plan)
    result, classes = build(market, choice, names)
    before = input_cost(market, start) if start else math.nan
    return Outcome(result, market, choice, classes, before, stop, bodies, inlined)


def _with_bodies(
    graph: Graph,
    outer: Mapping[str, Facts] | None,
    outcomes: list[Outcome],
    optimize: Callable[[Graph, Mapping[str, Facts]], Outcome],
) -> tuple[Graph, int]:
    """Inlines each body that is known to be taken, and optimizes the others with what is known outside them."""
    format, analysis, constants = graph.format, begin(graph, outer), dict(graph.constants)
    nodes: list[Node] = []
    node_names = Names(node.name for node in graph.nodes)
    todo, inlined = list(reversed(graph.nodes)), 0
    while todo:
        node = todo.pop()
        if node.bodies and format.identity and (taken := format.taken_body(node, analysis.operands(node))):
            constants.update(taken.constants)
            analysis.facts.update(begin(taken).facts)
            named = [
                Node(format.identity, (inner,), (name,)) for inner, name in zip(taken.outputs, node.outputs) if name
            ]
            own = [replace(inner, name=inner.name and node_names.fresh(inner.name)) for inner in taken.nodes]
            todo += reversed([*own, *named])
            inlined += 1
            continue
        if node.bodies:
            known = {name: analysis.facts[name] for name in node.reads if name}
            done = {key: optimize(body, known) for key, body in node.bodies.items()}
            outcomes += done.values()
            node = replace(node, attrs={**node.attrs, **{key: outcome.graph for key, outcome in done.items()}})
        analysis.add(node)
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants), inlined
