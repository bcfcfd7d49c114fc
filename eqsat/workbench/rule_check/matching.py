"""Matches of a pattern on plain terms. They go into a small e-graph, so that a rule sees what it would see there."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from eqsat.egraph.saturate import bindings_of
from eqsat.egraph.state import EGraphState
from eqsat.egraph.walk import matches_at, unrolled
from eqsat.graph import Dim, Graph
from eqsat.graph.types import FLOAT32
from eqsat.ops import Const, Facts, Input, Pick, Term
from eqsat.ops.analysis import analyse, substituted
from eqsat.ops.draws import SIZES
from eqsat.ops.interpreter import parts_of
from eqsat.ops.op import Ref, ref
from eqsat.rules.patterns import Call


def terms_of(graph: Graph) -> list[Term]:
    """The term of each value that a node with a meaning makes. Any other value counts as an input."""
    analysis = analyse(graph)
    terms = {name: Const(f.value) if f.value else Input(name, f) for name, f in analysis.facts.items()}
    for node, meaning in analysis.meanings.items():
        term = substituted(meaning, lambda part: terms[part.attrs[0]] if part.op is Ref else None)
        terms.update(zip(node.outputs, [Pick(term, i) for i in range(len(term.facts.parts))] or [term]))
    return [terms[node.outputs[0]] for node in analysis.meanings]


def matches(pattern: Term, *terms: Term) -> Iterator[dict[str, Any]]:
    """The bindings of each match at the top of one of `terms`.

    A variable is bound to a constant, or to a Ref whose key is the subterm. Equal subterms are one object.
    """
    egraph, nodes, arities = EGraphState(), dict[Term, int](), defaultdict(set)
    shared: dict[int, Term] = {}
    for part in parts_of(*terms):
        operands = [nodes[arg] for arg in part.args]
        node = nodes[part] = egraph.add(Term(part.op, part.attrs, tuple(map(egraph.ref, operands)), part.facts))
        args = tuple([shared[operand] for operand in operands])
        shared.setdefault(node, part if args == part.args else Term(part.op, part.attrs, args, part.facts))
        arities[part.op].add(len(operands))

    def keyed_by_term(value: Any) -> Any:
        if isinstance(value, Term):
            return ref(shared[value.attrs[0]], value.facts) if value.op is Ref else value
        if isinstance(value, Call):
            return value._replace(operands=keyed_by_term(value.operands))
        return tuple(map(keyed_by_term, value)) if type(value) is tuple else value

    for flat in unrolled(pattern, arities):
        for root in dict.fromkeys(nodes[term] for term in terms):
            for match in matches_at(egraph, flat, root, lambda node: (node,)):
                if (bindings := bindings_of(egraph, match)) is not None:
                    yield {name: keyed_by_term(v) for name, v in bindings.items()} | _LOOKUPS


def in_full(term: Term) -> Term:
    """A rule's result for such bindings, with the subterms in place of the Refs."""
    return substituted(term, lambda part: part.attrs[0] if part.op is Ref else None)


_SIZED = Input("sized", Facts(FLOAT32, (2, *SIZES.values())))


def _dim_source(dim: Dim) -> tuple[Term, int] | None:
    return (ref(_SIZED, _SIZED.facts), _SIZED.shape.index(dim)) if dim in _SIZED.shape else None


def _definition(value: Term) -> Term:
    term = value.attrs[0] if value.op is Ref else None
    return value if term is None else Term(term.op, term.attrs, tuple(ref(x, x.facts) for x in term.args), term.facts)


_LOOKUPS = {"dim_source": _dim_source, "definition": _definition}
