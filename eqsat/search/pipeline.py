"""The line from a graph to the best equivalent graph: lower, saturate, extract, build."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from eqsat.egraph.history import History
from eqsat.egraph.log import Union
from eqsat.egraph.lower import Lowered, lower
from eqsat.egraph.refinement import check_readers
from eqsat.egraph.saturate import SATURATED, TIME_LIMIT, cause
from eqsat.extract import greedy
from eqsat.graph import Graph, Names, Node
from eqsat.graph.constants import Blob, Derived
from eqsat.ops import Facts
from eqsat.ops.analysis import begin
from eqsat.ops.branches import taken_branch
from eqsat.ops.folding import Unfaithful
from eqsat.search.probe import is_saturated
from eqsat.search.schedule import Plan, Search, saturation
from eqsat.select.build import build
from eqsat.select.candidates import Selector
from eqsat.select.choice import Choice, as_read
from eqsat.select.choose import choose
from eqsat.support.files import in_temporary_space

INLINE_IF = "inline-known-branch"


@dataclass
class Outcome:
    """An optimized graph, and the e-graph that it came from."""

    graph: Graph
    selector: Selector
    choice: Choice
    classes: dict[str, int]  # of each value of `graph`
    cost_before: float
    stop: str
    bodies: list[Outcome] = field(default_factory=list)
    inlined: int = 0  # branches
    restarts: tuple[Outcome, ...] = ()  # later searches, each of the graph of the one before; `graph` is the last one's

    @property
    def last(self) -> Outcome:
        return self.restarts[-1] if self.restarts else self

    @property
    def cost(self) -> float:
        """Of the graph, with its bodies."""
        return sum(part.choice.cost - part.choice.tolls for part in self.last.surviving())

    @property
    def lowered(self) -> Lowered:
        return self.selector.lowered

    def walk(self) -> Iterator[Outcome]:
        """This one and those of all bodies inside."""
        yield self
        for body in self.bodies:
            yield from body.walk()

    def searches(self) -> Iterator[Outcome]:
        """As `walk`, and then the same for each restart."""
        return (part for each in (self, *self.restarts) for part in each.walk())

    def surviving(self) -> Iterator[Outcome]:
        """As `walk`, without the bodies of nodes that the result does without."""
        yield self
        nodes = (candidate.original.node for candidate in self.choice.candidates if candidate.original)
        kept = {id(body) for node in nodes for body in node.bodies.values()}
        for body in self.bodies:
            yield from body.surviving() if id(body.graph) in kept else ()

    @cached_property
    def unions(self) -> list[Union]:
        """Those of the log on which the result rests."""
        return History(self.lowered.egraph).needed(self.choice.claims(self.lowered))


def optimized(graph: Graph, plan: Plan, search: Search = saturation, taken: Collection[str] = ()) -> Outcome:
    """No new value gets a name that is `taken`."""
    names = {*graph.names(), *taken}
    return first_faithful(lambda plan: _optimized(graph, plan, search, Names(names), None), plan)


def first_faithful(attempt: Callable[[Plan], Outcome], plan: Plan) -> Outcome:
    """The outcome of the first attempt whose weights can be computed, and that gives no reader a new NaN.

    A weight that a rule has derived is computed only once it is chosen. If it then overflows or vanishes, the next
    attempt gets a plan that bans it. The same goes for the rules that `check_readers` names.
    """
    while True:
        try:
            outcome = attempt(plan)
            _settle(outcome.graph)
            return outcome
        except Unfaithful as error:
            plan = plan.banning(error)


def _settle(graph: Graph) -> None:
    """Computes the derived weights, one at a time. Raises Unfaithful for all that rounding has destroyed."""
    scratch, destroyed = None, list[Hashable]()
    for value in (value for part in graph.walk() for value in part.constants.values()):
        if isinstance(value, Derived):
            try:
                with in_temporary_space():
                    value.settle(scratch := scratch or Blob.scratch())
            except Unfaithful as error:  # one search more for each would take long
                destroyed += error.args
    if destroyed:
        raise Unfaithful(*destroyed)


def _optimized(graph: Graph, plan: Plan, search: Search, names: Names, outer: Mapping[str, Facts] | None) -> Outcome:
    bodies: list[Outcome] = []
    inlined = 0
    if any(node.bodies for node in graph.nodes):
        inner = replace(plan, protected=(), deadline=_deadline_for_bodies(graph, plan))
        graph, inlined = _with_bodies(
            graph.pruned(plan.protected),
            outer,
            bodies,
            lambda body, known: _optimized(body, inner, search, names, known),
        )
    protected = dict.fromkeys([*plan.protected, *graph.kept])
    selector = Selector(lower(graph, outer, protected), plan.format, plan.cost, plan.sizes, plan.limits)
    start = as_read(selector)
    choice, stop = (outer is not None and _without_search(selector, start, plan)) or search(selector, start, plan)
    check_readers(selector.lowered.egraph, choice.claims(selector.lowered))
    result, classes = build(selector, choice, names)
    before = start.cost if start else math.nan
    stop = cause([stop, *(body.stop for body in bodies)])
    return Outcome(result, selector, choice, classes, before, stop, bodies, inlined)


def _without_search(selector: Selector, start: Choice | None, plan: Plan) -> tuple[Choice, str] | None:
    """For a body, if the time is up or no rule applies. Even one round for each of many bodies would take long."""
    if start and plan.seconds_left == 0:
        return choose(selector, start, greedy), TIME_LIMIT
    if start and is_saturated(selector, plan.rules):
        return choose(selector, start, plan.extractor, plan.seconds_left), SATURATED
    return None


def _deadline_for_bodies(graph: Graph, plan: Plan) -> float | None:
    """Bodies come first. They leave the graph around them its share of the time by nodes, up to a half."""
    if plan.deadline is None or plan.seconds_left is None:
        return None
    return plan.deadline - plan.seconds_left * min(len(graph.nodes) / graph.operators().total(), 0.5)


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
        if node.bodies and format.identity and (taken := taken_branch(node, analysis, reversed(todo))):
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
