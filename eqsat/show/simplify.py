"""The simplest formula that the rules find for one value, in core operators, whatever the format can write."""

from dataclasses import replace

from eqsat import ops
from eqsat.egraph.lower import Lowered, lower
from eqsat.egraph.saturate import Budget, Setting, saturate
from eqsat.egraph.state import EGraphState
from eqsat.extract import Problem, greedy
from eqsat.graph import Graph, Node
from eqsat.graph.constants import Literal
from eqsat.library import LIBRARY
from eqsat.listing.formulas import SHORT
from eqsat.listing.program import Program
from eqsat.ops import Term, Trait
from eqsat.ops.op import ref
from eqsat.rules import CONSTANT, Stage, rule, variable, variables

WINDOW = 24  # nodes; a formula of more is no easier to read than the listing
BUDGET = Budget(rounds=12, growth=4, spare=300)

x, y, to, axis, s = variables("x y to axis s")
place = variable("place", CONSTANT)
# These rules make a graph no faster, but they let a formula say which size of a shape a value is.
READING = [
    rule("pick-before-cast", ops.Gather(ops.Cast(x, to), place, axis), ops.Cast(ops.Gather(x, place, axis), to)),
    rule(
        "multiply-before-reshape",
        ops.Reshape(x, s) * ops.Reshape(y, s),
        ops.Reshape(x * y, s),
        when=lambda x, y: x.shape == y.shape,
    ),
]
RULES = [*(each for each in LIBRARY if each.stage is Stage.SIMPLIFY), *READING]


def simplified(program: Program, name: str) -> Term:
    """A term over the graph's values."""
    window, is_whole = _window(program, name)
    facts = program.analysis.facts
    outer = {capture: facts[capture] for capture in window.captures}
    lowered = lower(window, None if is_whole else outer)
    saturate(lowered.egraph, RULES, Setting(BUDGET))
    return _cheapest(lowered)


def _window(program: Program, name: str) -> tuple[Graph, bool]:
    """The nearest nodes before a value. It ends at nodes with no meaning, whose results stand as they are."""
    graph, analysis = program.graph, program.analysis
    wanted, nodes, room, is_whole = {name}, list[Node](), WINDOW, True
    for node in reversed(graph.nodes):
        if wanted.isdisjoint(filter(None, node.outputs)):
            continue
        meaning = analysis.meanings.get(node)
        # Shapes and constants are folded away, so they do not count towards WINDOW.
        is_free = meaning is not None and (meaning.facts.elements is not None or meaning.facts.value is not None)
        if meaning is not None and (is_free or room):
            nodes.append(node)
            wanted.update(node.inputs)
            room -= not is_free
        else:
            is_whole = False
    return replace(graph, nodes=tuple(reversed(nodes)), outputs=(name,), types={}), is_whole


def _cheapest(lowered: Lowered) -> Term:
    egraph, graph = lowered.egraph, lowered.graph
    stored = {lowered.values[name]: name for name in reversed([*graph.constants]) if name in lowered.values}
    candidates = [
        (node, cost) for node in range(len(egraph.nodes)) if (cost := _cost(egraph, node, stored)) is not None
    ]
    classes: dict[int, int] = {}

    def number(node: int) -> int:
        return classes.setdefault(egraph.find(node), len(classes))

    own = [number(node) for node, _ in candidates]
    children = [tuple(map(number, egraph.nodes[node].operands)) for node, _ in candidates]
    root = number(lowered.roots[0])
    terms: dict[int, Term] = {}
    for eclass, candidate in greedy(
        Problem(own, children, [cost for _, cost in candidates], [root]), None
    ).choice.items():
        op, attrs, _ = egraph.nodes[node := candidates[candidate][0]]
        facts = egraph.facts(node)
        if op is ops.Input or node in stored:
            terms[eclass] = ref(stored.get(node, attrs[0]), facts)
        else:
            terms[eclass] = Term(op, attrs, tuple(terms[child] for child in children[candidate]), facts)
    return terms[root]


def _cost(egraph: EGraphState, node: int, stored: dict[int, str]) -> float | None:
    """The cost of a node to a reader of the formula. None for a constant that could be shown only as its type."""
    op, attrs, operands = egraph.nodes[node]
    if op is ops.Const and node not in stored:
        return 0.02 if isinstance(attrs[0], Literal) and attrs[0].size <= SHORT else None
    if not operands:
        return 0.5 if op is ops.Fill else 0.01
    return 0.9 if Trait.VIEW in op.traits else 1
