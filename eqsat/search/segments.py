"""A very large graph repeats itself. What saturation has found in one segment is proved again in the like ones.

A derivation only says which rule to try where. Each step is matched and guarded afresh, with the segment's own weights.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat.egraph.history import History, joins
from eqsat.egraph.log import Match, Union
from eqsat.egraph.lower import Lowered, lower
from eqsat.egraph.saturate import added, bindings_of, equalities_of, shared_values, together
from eqsat.egraph.state import EGraphState
from eqsat.ops import Const, Dims
from eqsat.select.choice import Choice

LENGTH = 1500  # nodes in a segment, at least
PERIOD = 1000  # of the longest block that is recognised
OVERLAP = 250  # with the next segment, so that extraction can join two where neither has an end
CONTEXT = 16  # nodes by which a place in a block is told


class Segment(NamedTuple):
    start: int
    cut: int  # where the next one starts
    stop: int
    outline: tuple[int, ...]  # equal for segments with the same operators and types


class Derivation(NamedTuple):
    """A segment as a graph of its own, its best choice, and the unions on which that rests, in their order."""

    lowered: Lowered
    choice: Choice
    unions: Sequence[Union]

    @classmethod
    def of(cls, lowered: Lowered, choice: Choice) -> Derivation:
        """Also takes the unions that first made a node which the others match."""
        log, history, pairs = lowered.egraph.log, History(lowered.egraph), choice.claims(lowered)
        read = max(lowered.values.values())
        makers = {node: (union.old, union.new) for union in reversed(log) for node in union.made if node > read}
        while True:
            unions = history.needed(pairs)
            named = {node for pair in (*pairs, *((u.old, u.new) for u in unions)) for node in pair}
            named.update(code >> 1 for union in unions for match in union.matches for code in match.codes)
            if not (more := [makers.pop(node) for node in sorted(named.intersection(makers))]):
                needed = set(map(id, unions))
                return cls(lowered, choice, [union for union in log if id(union) in needed])
            pairs += more


def segments(lowered: Lowered) -> Iterator[Segment]:
    """Each starts at the same place in a block, so that all but the first and the last come out alike."""
    numbers: dict[Hashable, int] = {}
    kinds = ((original.node.op, lowered.egraph.facts(original.enode).type) for original in lowered.originals)
    outline, start = tuple(numbers.setdefault(kind, len(numbers)) for kind in kinds), 0
    while start + LENGTH + PERIOD + OVERLAP < len(outline):
        cut = min(range(start + LENGTH, start + LENGTH + PERIOD), key=lambda i: outline[i : i + CONTEXT])
        yield Segment(start, cut, cut + OVERLAP, outline[start : cut + OVERLAP])
        start = cut
    yield Segment(start, len(outline), len(outline), outline[start:])


def apart(whole: Lowered, segment: Segment) -> Lowered:
    """It gives what the next segment starts from, so that the two can be joined there at least."""
    graph = whole.graph
    nodes = graph.nodes[segment.start : segment.stop]
    outputs = tuple(
        dict.fromkeys(name for end in (segment.cut, segment.stop) for name in _given(whole, segment.start, end))
    )
    part = replace(graph, inputs={}, defaults={}, nodes=nodes, outputs=outputs).pruned()
    lowered = lower(part, {name: whole.analysis.facts[name] for name in part.captures})
    lowered.egraph.inputs_are_callers = whole.egraph.inputs_are_callers
    return lowered


def _given(whole: Lowered, start: int, stop: int) -> list[str]:
    graph = whole.graph
    wanted = {*graph.outputs, *whole.protected, *(name for node in graph.nodes[stop:] for name in node.reads)}
    return [name for node in graph.nodes[start:stop] for name in node.outputs if name and name in wanted]


def repeated(
    derivation: Derivation, whole: Lowered, segment: Segment, banned: Collection[Hashable]
) -> list[int] | None:
    """Replays the derivation in a segment, and returns the nodes of its choice. None if a step does not hold here."""
    replayer = _Replayer(derivation.lowered.egraph, whole.egraph, banned)
    for theirs, ours in zip(derivation.lowered.originals, whole.originals[segment.start : segment.stop]):
        replayer.pair((*theirs.operands, *theirs.parts), (*ours.operands, *ours.parts))
        results = [(a, b) for a, b in zip(theirs.node.outputs, ours.node.outputs) if a and b]
        replayer.pair([derivation.lowered.values[a] for a, _ in results], [whole.values[b] for _, b in results])
    try:
        if not all(map(replayer.follow, derivation.unions)):
            return None
        # A constant without a counterpart is a piece of a shape.
        candidates = (o for o in derivation.choice.candidates if not o.stores or o.enode in replayer.counterparts)
        chosen = [
            replayer.node(part)
            for candidate in candidates
            if not replayer.is_shape(candidate.enode)
            for part in candidate.parts
        ]
    except KeyError:  # a node that has no counterpart
        return None
    operands = (operand for node in chosen for operand in whole.egraph.nodes[node].operands)
    return [*chosen, *(i for i in operands if (facts := whole.egraph.facts(i)).contents or facts.value)]


class _Replayer:
    def __init__(self, theirs: EGraphState, ours: EGraphState, banned: Collection[Hashable]) -> None:
        self.theirs, self.ours, self.banned = theirs, ours, banned
        self.counterparts: dict[int, int] = {}

    def pair(self, theirs: Sequence[int], ours: Sequence[int]) -> None:
        for their, our in zip(theirs, ours):
            self.counterparts.setdefault(their, our)

    def node(self, their: int) -> int:
        """A value from outside the segment was a constant there, and may still be a computation here."""
        our = self.counterparts[their]
        if self.theirs.nodes[their].op is Const and self.ours.nodes[our].op is not Const:
            return self.ours.known_leaf[self.ours.find(our)]
        return our

    def is_shape(self, their: int) -> bool:
        """Shapes are read off other values in the whole graph than in a segment, so they are left to saturation."""
        leaf = self.theirs.known_leaf.get(self.theirs.find(their))
        return leaf is not None and self.theirs.nodes[leaf].op is Dims

    def follow(self, union: Union) -> bool:
        if self.is_shape(union.old) or self.holds(union):
            return True
        if union.rule is None:
            old, new = self.node(union.old), self.node(union.new)
            return self.ours.are_congruent(old, new) and self.ours.union(old, new)
        matches = tuple(
            Match(m.pattern, tuple([2 * self.node(c >> 1) + (c & 1) for c in m.codes])) for m in union.matches
        )
        members = [bindings for match in matches if self.fits(match) and (bindings := bindings_of(self.ours, match))]
        if len(members) < len(matches) or len({shared_values(self.ours, union.rule, m) for m in members}) > 1:
            return False
        made: list[int] = []
        bindings = together(union.rule, members) if union.rule.shared else members[0]
        for left, right in equalities_of(self.ours, union.rule, bindings, self.banned):
            self.ours.union(*added(self.ours, left, right, made), union.rule, matches, made)
        for their, our in zip(union.made, made):  # egglog would find these copies
            if (known := self.counterparts.setdefault(their, our)) != our and self.ours.are_congruent(known, our):
                self.ours.union(our, known)
        return self.holds(union)

    def holds(self, union: Union) -> bool:
        old, new = self.counterparts.get(union.old), self.counterparts.get(union.new)
        return old is not None and new is not None and self.ours.find(old) == self.ours.find(new)

    def fits(self, match: Match) -> bool:
        egraph = self.ours
        for site, code in zip(match.pattern.sites, match.codes):
            op, attrs, operands = egraph.nodes[code >> 1]
            if not site.filter.admits(op, attrs, len(operands), egraph.facts(code >> 1)) or code & 1 > op.commutes:
                return False
        return all(a == b or egraph.find(a) == egraph.find(b) for a, b in joins(egraph, match))
