"""After a failed check: the rule that made the difference."""

from functools import cache
from typing import Any

from eqsat.egraph.state import EGraphState
from eqsat.graph.types import NUMBERS
from eqsat.ops import Term
from eqsat.ops.format import Feeds
from eqsat.ops.interpreter import bind_sizes, evaluate
from eqsat.search.pipeline import Outcome
from eqsat.verify.compare import difference
from eqsat.verify.running import Refused, values


def blame(outcome: Outcome, feeds: Feeds, tolerance: float) -> str:
    """A clause to add to the failure's message. Empty where no step that the result rests on is found to differ."""
    lowered, egraph = outcome.lowered, outcome.lowered.egraph
    made = (name for node in lowered.graph.nodes for name in node.outputs if name)
    names = [name for name in made if egraph.facts(lowered.values[name]).dtype in NUMBERS]
    try:
        before = values(lowered.graph, [*lowered.graph.defaults, *names], [feeds])[0] or {}
    except Refused:  # a runtime may refuse inner values as outputs; the failure stands without this
        return ""
    sizes: dict[str, int] = {}
    for name, array in before.items():
        bind_sizes(lowered.analysis.facts[name].shape, array, sizes)
    known = {lowered.values[name]: array for name, array in reversed([*before.items()])}
    needed = {(union.old, union.new) for union in outcome.unions}
    for union in egraph.log:
        if union.rule and union[:2] in needed and _differ(egraph, union.old, union.new, known, sizes, tolerance):
            name = union.rule.name
            return f", made by the rule '{name}'; switch it off with --skip {name} (in Python, skip=['{name}'])"
    return ""


def _differ(
    egraph: EGraphState, a: int, b: int, known: dict[int, Any], sizes: dict[str, int], tolerance: float
) -> bool:
    """Computes two e-nodes with our own kernels, from the original's values."""

    @cache
    def term(node: int) -> Term:
        op, attrs, operands = egraph.nodes[node]
        return egraph.ref(node) if node in known else Term(op, attrs, tuple(map(term, operands)))

    try:
        old, new = (evaluate(term(node), known, sizes) for node in (a, b))
    except Exception:  # no kernel or no size: this union cannot be judged
        return False
    return difference(old, new) > tolerance
