"""Which values a gradient goes to. A product with a frozen weight has half the work on the way back."""

from collections.abc import Iterable

from eqsat.egraph.lower import Lowered
from eqsat.egraph.origins import _upstream
from eqsat.egraph.state import EGraphState
from eqsat.graph.types import FLOATS
from eqsat.ops import Input, Term
from eqsat.ops.op import Ref


class Gradients:
    """`stops` names the values that get none, although they are inputs or are computed from such as do."""

    def __init__(self, lowered: Lowered, stops: Iterable[str]) -> None:
        self._egraph, self._stops = lowered.egraph, {lowered.values[name] for name in stops if name in lowered.values}

    def reach(self, term: Term) -> bool:
        """Of a term over references to classes."""
        if term.op is Ref:
            return _upstream(self._egraph, term.attrs[0], self._by_itself, lambda egraph, node, found: any(found))
        return term.dtype in FLOATS and any(map(self.reach, term.args))

    def _by_itself(self, egraph: EGraphState, node: int) -> bool | None:
        facts = egraph.facts(node)
        if node in self._stops or facts.value is not None or (facts.dtype not in FLOATS and not facts.parts):
            return False
        return True if egraph.nodes[node].op is Input else None
