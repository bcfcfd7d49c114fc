"""The ways in which the format can write each class, and their prices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from eqsat.cost.model import CostModel, Sizes, Written
from eqsat.egraph.gradients import Gradients
from eqsat.egraph.lower import Lowered, Original
from eqsat.graph import Constant, Mismatch
from eqsat.graph.constants import Literal
from eqsat.ops import Const, Dims, Input, Opaque, Pick, Term, Trait
from eqsat.ops.format import Format, Scope, Spelling
from eqsat.ops.op import Ref
from eqsat.rules.rule import folded

HIGHEST_TOLL = 0.1  # of the input's cost
Steps = dict[Term, Spelling]
Work = tuple[Term, Sequence[Written]]  # what a cost model is asked about


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """One way to compute a class: a node as it was read, an e-node spelled anew, or several that a runtime fuses.

    An input, a constant and a Pick are none of these, and take no node.
    """

    enode: int
    operands: tuple[int, ...]
    cost: float
    original: Original | None = None
    steps: Steps | None = None  # in execution order
    stores: Constant | None = None
    members: tuple[Candidate, ...] = ()
    toll: float = 0  # a part of the cost that steers the choice, and is no time

    @property
    def ops(self) -> list[str]:
        """The operators that it writes."""
        return [self.original.node.op] if self.original else [step.op for step in (self.steps or {}).values()]

    @property
    def parts(self) -> tuple[int, ...]:
        """The e-nodes through which rules see this candidate."""
        return self.original.parts if self.original else (self.enode,)


def spelled(term: Term, format: Format, scope: Scope) -> Steps | None:
    """The nodes that compute a term from its Refs. A composite that the format lacks is written out."""
    steps: Steps = {}
    pieces: dict[Term, Term] = {}

    def visit(part: Term) -> Term | None:
        if part.op in (Ref, Const, Dims):
            return part
        if part not in pieces:
            args = [visit(arg) for arg in part.args]
            if any(arg is None for arg in args):
                return None
            piece = folded(Term(part.op, part.attrs, tuple(arg for arg in args if arg is not None), part._facts))
            if piece.op is Const:
                return piece
            if spelling := format.spell(piece, scope):
                pieces[part], steps[piece] = piece, spelling
            elif Trait.FUSED in part.op.traits and part.op not in format.kept_whole:
                if (written_out := visit(part.op.expanded(piece.args, part.attrs))) is None:
                    return None
                pieces[part] = written_out
            else:
                return None
        return pieces[part]

    try:
        return None if visit(term) is None else steps or None
    except Mismatch:
        return None


def leaves_of(steps: Steps) -> Iterator[Term]:
    """The operands that no step makes."""
    return (t for spelling in steps.values() for t in spelling.operands if t is not None and t not in steps)


class Limits(NamedTuple):
    """On what the result stores."""

    constant: int | None = None  # bytes in a constant that the input does not have
    growth: float | None = None  # the result's bytes over the input's; if given, a weight may also be stored twice


NO_LIMITS = Limits()


class Selector:
    """Makes, prices and remembers the candidates for one e-graph."""

    def __init__(
        self, lowered: Lowered, format: Format, cost: CostModel, sizes: Sizes, limits: Limits = NO_LIMITS
    ) -> None:
        self.lowered, self.format, self.cost, self.sizes, self.limits = lowered, format, cost, sizes, limits
        self._egraph, self._max_constant = lowered.egraph, limits.constant
        self._work: dict[Candidate, Work] = {}
        self._fused: dict[tuple[Candidate, ...], Candidate] = {}
        self._read = set(lowered.values.values())
        self._given = set(lowered.graph.constants.values())
        self._steps: dict[int, Steps | None] = {}
        self._candidates: dict[int, Candidate | None] = {}
        self._gradients = Gradients(lowered, format.gradient_stops(lowered.graph)) if format.is_differentiated else None
        same_format = format is lowered.graph.format
        self.originals = [self._as_read(original) for original in lowered.originals] if same_format else []

    def steps(self, enode: int) -> Steps | None:
        if enode not in self._steps:
            writable = self._egraph.nodes[enode].op not in (Const, Dims, Input, Opaque, Pick)
            scope = self.lowered.analysis.scope
            self._steps[enode] = spelled(self._egraph.term(enode), self.format, scope) if writable else None
        return self._steps[enode]

    def needs(self, enode: int) -> list[Term]:
        """The shape tensors that writing an e-node takes."""
        if not self._egraph.nodes[enode].attrs or self._egraph.find(enode) in self._egraph.known_leaf:
            return []
        return [leaf for leaf in leaves_of(self.steps(enode) or {}) if leaf.op is Dims]

    def lacks(self) -> Callable[[int], list[Term]]:
        """As `needs`, without the shape tensors that are live now."""
        egraph = self._egraph
        live = set(map(egraph.find, egraph.live))

        def is_live(leaf: Term) -> bool:
            return (node := egraph.lookup(Dims, leaf.attrs, ())) is not None and egraph.find(node) in live

        return lambda enode: [leaf for leaf in self.needs(enode) if not is_live(leaf)]

    def candidate(self, enode: int) -> Candidate | None:
        if enode not in self._candidates:
            self._candidates[enode] = self._anew(enode)
        return self._candidates[enode]

    def fused(self, members: Sequence[Candidate], composite: Term) -> Candidate:
        """The candidate that writes these, and is priced as the composite that they spell out."""
        if (key := tuple(members)) not in self._fused:
            inner = {self._egraph.find(member.enode) for member in members}
            operands = dict.fromkeys(i for m in members for i in m.operands if self._egraph.find(i) not in inner)
            written = [node for member in members for node in self._work[member][1]]
            toll = sum(member.toll for member in members)
            self._fused[key] = self._priced(members[-1].enode, tuple(operands), (composite, written), toll, members=key)
        return self._fused[key]

    def held(self, candidate: Candidate) -> frozenset[Constant]:
        """The weights of which a constant is a form. A table that a rule has brought, such as an identity, is none."""
        holds = self._egraph.facts(candidate.enode).holds
        return frozenset(each for each in holds if not isinstance(each, Literal) or each in self._given)

    def work(self, candidate: Candidate) -> Work | None:
        """None for one that takes no node."""
        return self._work.get(candidate)

    def _toll(self, term: Term) -> float:
        """To hide a weight from a quantizer, a form must save as large a share of the cost as that has of the file."""
        if self.cost.estimate is None or not (hidden := self.format.hidden_bytes(term)):
            return 0
        stored = sum(value.nbytes for value in self.lowered.graph.constants.values())
        return sum(each.cost for each in self.originals) * min(hidden / max(stored, 1), HIGHEST_TOLL)

    def _priced(self, enode: int, operands: tuple[int, ...], work: Work, toll: float = 0, **what: Any) -> Candidate:
        candidate = Candidate(enode, operands, self.cost.price(*work, self.sizes) + toll, toll=toll, **what)
        self._work[candidate] = work
        return candidate

    def _as_read(self, original: Original) -> Candidate:
        node, egraph = original.node, self._egraph
        term = egraph.term(original.enode)
        if len(original.parts) > 1:
            term = self.lowered.analysis.meanings[node]
        operands, reads = [egraph.facts(i) for i in original.operands], [name or None for name in node.reads]
        written = Written(
            node.op, node.attrs, operands, term.facts, reads, node, self._learned(map(egraph.ref, original.operands))
        )
        return self._priced(original.enode, original.operands, (term, [written]), original=original)

    def _learned(self, operands: Iterable[Term | None]) -> Sequence[bool]:
        return [self._gradients.reach(x) for x in operands if x is not None] if self._gradients else ()

    def _anew(self, enode: int) -> Candidate | None:
        op, attrs, operands = self._egraph.nodes[enode]
        if op is Const:
            if self._max_constant is not None and attrs[0].nbytes > self._max_constant and enode not in self._read:
                return None
            return Candidate(enode, (), self.cost.storage(attrs[0].nbytes), stores=attrs[0])
        if op is Input or op is Pick:
            return Candidate(enode, operands, 0)
        if (steps := self.steps(enode)) is None:
            return None
        written = [
            Written(
                name, given, [t.facts for t in reads if t is not None], piece.facts, reads, piece, self._learned(reads)
            )
            for piece, (name, reads, given) in steps.items()
        ]
        # A small constant that a spelling brings along is free, and needs no class.
        needed = (t for t in leaves_of(steps) if not (t.op is Const and isinstance(t.attrs[0], Literal)))
        classes, term = tuple(dict.fromkeys(map(self._egraph.add, needed))), self._egraph.term(enode)
        return self._priced(enode, classes, (term, written), self._toll(term), steps=steps)
