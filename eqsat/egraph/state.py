"""What Python keeps of an e-graph: its classes, the log of its unions, and what the analyses have found.

egglog has its own copy of the nodes, finds the matches and closes the classes under congruence. Guards, extraction and
explanations read this one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from eqsat.egraph.classes import Classes
from eqsat.egraph.dim_sources import DimSources, note_source
from eqsat.egraph.log import Match, Union
from eqsat.egraph.use_flags import Use
from eqsat.graph import Dim, Shape
from eqsat.graph.constants import Constant, Literal
from eqsat.ops import Dims, Input
from eqsat.rules import Rule


class EGraphState(Classes):
    def __init__(self, inputs_are_callers: bool = True) -> None:
        super().__init__()
        self.inputs_are_callers = inputs_are_callers  # not so in a body, whose inputs the graph has computed
        self.defaults: Mapping[str, Constant] = {}  # of inputs
        self.log: list[Union] = []
        self.round = 0
        self.uses: dict[int, Use] = {}  # of classes; see uses.py
        self.jumps: dict[int, bool] = {}  # for the opaque nodes of which their format knows it
        self.sealed: set[int] = set()  # values inside a group that a runtime fuses, which a second reader would break
        self.origins: dict[Hashable, dict[int, Any]] = defaultdict(dict)  # what origins.py has found, by class
        self.partly_used: set[int] | None = None  # see demand.py; None where that analysis has not run
        # For each node, the matches in which it has stood, each with the nodes that its rule gave.
        self.applied: dict[int, list[tuple[Rule, Match, Sequence[int]]]] = defaultdict(list)

    @property
    def size(self) -> tuple[int, int]:
        """The distinct nodes and the classes, hidden ones included."""
        return len(self.nodes) - len(self.twins), len(self.nodes) - len(self.log)

    def focus(self, nodes: Iterable[int]) -> None:
        """Hides all other nodes from the rules and from extraction. A rule that makes a hidden node revives it."""
        self.live, self.worklist = {}, []
        for key, known in self.origins.items():  # better facts may yet prove what was not known
            self.origins[key] = {leader: verdict for leader, verdict in known.items() if verdict}
        for node in nodes:
            self.revive(node)
        for node in self.live:
            self._known.setdefault(self._key(*self.nodes[node]), node)

    def renew_dim_sources(self, nodes: Sequence[int]) -> None:
        """Takes each dimension from the first of these nodes that has it, so that none is kept for its shape alone."""
        first: DimSources = {}
        for node in nodes:
            if node not in self.sealed:
                note_source(first, node, self.facts(node))
        changed: set[Dim | Shape] = set()
        for key, (old, _) in self._dim_sources.items():
            if key in first and self.nodes[old].op is not Input and self.find(old) != self.find(first[key][0]):
                self._dim_sources[key] = first[key]
                changed.add(key)
        for node in filter(None, map(self.known_leaf.get, map(self.find, nodes))) if changed else ():
            op, attrs, _ = self.nodes[node]
            if op is Dims and not changed.isdisjoint((*attrs[0], attrs[0])):
                self.applied.pop(node, None)  # so that the rules which read it off a value fire anew
                self.revive(node)

    def union(
        self, old: int, new: int, rule: Rule | None = None, matches: tuple[Match, ...] = (), made: Sequence[int] = ()
    ) -> bool:
        """Records that two nodes are equal, and spreads what that shows. Returns whether they were apart."""
        a, b = sorted((self.find(old), self.find(new)))
        if a == b or (rule and self.are_known_to_differ(a, b)):
            return False
        self.log.append(Union(old, new, rule, matches, self.round, made))
        self._merge(a, b, old)
        if b in self.uses:
            self.uses[a] = self.uses_of(a) | self.uses[b]
        if self.partly_used and b in self.partly_used:
            self.partly_used.add(a)
        return True

    def are_known_to_differ(self, a: int, b: int) -> bool:
        """Two classes that hold different constants, or whose ranges do not meet.

        Rules can make these look equal: a quotient of rounding errors is 0 in one form and 1 in another.
        Their other users can tell.
        """
        if isinstance(self.stored(a), Literal) and isinstance(self.stored(b), Literal):
            return self.find(a) != self.find(b)
        one, other = self.facts(a), self.facts(b)
        is_empty = 0 in (one.shape or ())
        return not is_empty and (one.bounds.high < other.bounds.low or other.bounds.high < one.bounds.low)

    def is_partly_used(self, node: int) -> bool:
        return self.partly_used is None or self.find(node) in self.partly_used

    def uses_of(self, node: int) -> Use:
        return self.uses.get(self.find(node), Use.NONE)
