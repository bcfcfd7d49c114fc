"""What Python keeps of an e-graph: its nodes, a union-find, the facts of its classes, and the log of its unions.

egglog has its own copy of the nodes, finds the matches and closes the classes under congruence. Guards, extraction and
explanations read this one. A node's number also stands for its class, and its operands are always older than it is.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Flag, auto
from typing import Any, NamedTuple

from eqsat.graph import Dim, Mismatch, Shape, Sym
from eqsat.graph.constants import Constant, Literal
from eqsat.graph.types import UNKNOWN
from eqsat.ops import Const, Dims, Input, Opaque, bounds
from eqsat.ops.facts import Attrs, Facts
from eqsat.ops.op import Op, Ref, Term, infer
from eqsat.rules import Rule
from eqsat.rules.patterns import Flat

MAX_REVISIONS = 4  # of one node's facts; intervals around a cycle could narrow for ever


class ENode(NamedTuple):
    op: Op
    attrs: Attrs
    operands: tuple[int, ...]

    @property
    def head(self) -> tuple[Op, Attrs]:
        """What congruence compares. An opaque node's facts name its own sizes, so they are left out."""
        return self.op, self.attrs[:1] if self.op is Opaque else self.attrs


class Match(NamedTuple):
    """For each site of the pattern, twice its node's number, plus one if the node's operands are swapped."""

    pattern: Flat
    codes: tuple[int, ...]


class Union(NamedTuple):
    """Nodes `old` and `new` are equal: by a rule, or without one because their operands are."""

    old: int
    new: int
    rule: Rule | None
    matches: tuple[Match, ...]
    round: int
    made: Sequence[int] = ()  # the nodes of all that the rule gave for these matches


class Use(Flag):
    """What the graph goes on to do with a float value."""

    NONE = 0
    JUMPS = auto()  # its last bit can decide a floor, a cast or a comparison
    MAY_JUMP = auto()  # the same for a step that it reaches through sums or products, or for an unknown operator
    TESTED = auto()  # a NaN in it can lead to a number, by an IsNaN, a comparison or a maximum
    SCORE = auto()  # it enters a softmax or a maximum element by element
    MASK = auto()  # it is added to a score, so it may well be -inf or the lowest float


class EGraphState:
    def __init__(self, inputs_are_callers: bool = True) -> None:
        self.inputs_are_callers = inputs_are_callers  # not so in a body, whose inputs the graph has computed
        self.defaults: Mapping[str, Constant] = {}  # of inputs
        self.nodes: list[ENode] = []
        self.log: list[Union] = []
        self.round = 0
        self.live: dict[int, None] = {}  # the nodes that rules see and that extraction may choose
        self.twins: dict[int, int] = {}  # for a node that congruence has shown to repeat an older one, the older one
        self.known_leaf: dict[int, int] = {}  # for a class that is a constant or holds dimensions, its Const or Dims
        self.uses: dict[int, Use] = {}  # of classes; see uses.py
        self.jumps: dict[int, bool] = {}  # for the opaque nodes of which their format knows it
        self.sealed: set[int] = set()  # values inside a group that a runtime fuses, which a second reader would break
        self.origins: dict[Hashable, dict[int, Any]] = defaultdict(dict)  # what origins.py has found, by class
        self.partly_used: set[int] | None = None  # see demand.py; None where that analysis has not run
        self.worklist: list[int] = []  # new nodes, and those with better facts, that egglog has yet to be given
        # For each node, the matches in which it has stood, each with the nodes that its rule gave.
        self.applied: dict[int, list[tuple[Rule, Match, Sequence[int]]]] = defaultdict(list)
        self._facts: list[Facts] = []
        self._leader: list[int] = []
        self._users: list[list[int]] = []
        self._known: dict[tuple[Op, Attrs, tuple[int, ...]], int] = {}
        self._dim_sources: dict[Dim | Shape, tuple[int, int]] = {}
        self._revisions: Counter[int] = Counter()

    def find(self, node: int) -> int:
        leader = self._leader
        while (up := leader[node]) != node:
            leader[node] = leader[up]
            node = up
        return node

    @property
    def size(self) -> tuple[int, int]:
        """The distinct nodes and the classes, hidden ones included."""
        return len(self.nodes) - len(self.twins), len(self.nodes) - len(self.log)

    def facts(self, node: int) -> Facts:
        return self._facts[self.find(node)]

    def ref(self, node: int) -> Term:
        return Term(Ref, (node,), (), self._facts[self.find(node)])

    def term(self, node: int) -> Term:
        """The node's operator over references to its operands."""
        op, attrs, operands = self.nodes[node]
        return Term(op, attrs, tuple(map(self.ref, operands)), self.facts(node))

    def definition(self, value: Term) -> Term:
        """The term of the very node that a Ref names. What a rule concludes from it rests on no union."""
        return self.term(value.attrs[0]) if value.op is Ref else value

    def original(self, node: int) -> int:
        """The node of which this one is a copy, or itself."""
        while node in self.twins:
            node = self.twins[node]
        return node

    def _key(self, op: Op, attrs: Attrs, operands: Iterable[int]) -> tuple[Op, Attrs, tuple[int, ...]]:
        classes = [*map(self.find, operands)]
        if op.commutes and classes[0] > classes[1]:
            classes.reverse()
        return op, attrs[:1] if op is Opaque else attrs, tuple(classes)

    def are_congruent(self, a: int, b: int) -> bool:
        return self._key(*self.nodes[a]) == self._key(*self.nodes[b])

    def lookup(self, op: Op, attrs: Attrs, operands: Iterable[int]) -> int | None:
        return self._known.get(self._key(op, attrs, operands))

    def add(self, term: Term, parts: list[int] | None = None) -> int:
        """The node of a term whose Refs are nodes. `parts` collects every node that it is made of."""
        if term.op is Ref:
            node: int = term.attrs[0]
            return node
        operands = tuple([arg.attrs[0] if arg.op is Ref else self.add(arg, parts) for arg in term.args])
        key = self._key(term.op, term.attrs, operands)
        if (found := self._known.get(key)) is None:
            found = self._known[key] = self._create(ENode(term.op, term.attrs, operands), term.facts)
        self.revive(found)
        if parts is not None:
            parts.append(found)
        return found

    def _create(self, enode: ENode, facts: Facts) -> int:
        node = len(self.nodes)
        self.nodes.append(enode)
        self._facts.append(facts)
        self._leader.append(node)
        self._users.append([])
        for operand in enode.operands:
            self._users[self.find(operand)].append(node)
        if enode.op is Const or enode.op is Dims:
            self.known_leaf[node] = node
        if facts.shape and not facts.parts:
            _note_sources(self._dim_sources, node, facts.shape)
        return node

    def revive(self, node: int) -> None:
        if (node := self.original(node)) not in self.live:
            self.live[node] = None
            self.worklist.append(node)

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
        first: dict[Dim | Shape, tuple[int, int]] = {}
        for node in nodes:
            if (facts := self.facts(node)).shape and not facts.parts and node not in self.sealed:
                _note_sources(first, node, facts.shape)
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

    def dim_source(self, dim: Dim | Shape) -> tuple[Term, int] | None:
        """The first value with this dimension, and its axis; or the first with this whole shape."""
        node, axis = self._dim_sources.get(dim, (-1, 0))
        return (self.ref(node), axis) if node >= 0 else None

    def stored(self, node: int) -> Constant | None:
        """The constant that a class is, once it has a Const node."""
        leaf = self.known_leaf.get(self.find(node))
        value: Constant | None = (
            self.nodes[leaf].attrs[0] if leaf is not None and self.nodes[leaf].op is Const else None
        )
        return value

    def union(
        self, old: int, new: int, rule: Rule | None = None, matches: tuple[Match, ...] = (), made: Sequence[int] = ()
    ) -> bool:
        """Records that two nodes are equal, and spreads what that shows. Returns whether they were apart."""
        a, b = sorted((self.find(old), self.find(new)))
        if a == b:
            return False
        # Rounding, or the sign of a zero, can make two different constants look equal. Their users can tell.
        if rule and isinstance(self.stored(a), Literal) and isinstance(self.stored(b), Literal):
            return False
        self.log.append(Union(old, new, rule, matches, self.round, made))
        self._leader[b] = a
        if b in self.uses:
            self.uses[a] = self.uses_of(a) | self.uses[b]
        if self.partly_used and b in self.partly_used:
            self.partly_used.add(a)
        if b in self.known_leaf and self.stored(a) is None:
            self.known_leaf[a] = self.known_leaf[b]
        stale = []
        if self._facts[a] != self._facts[b]:
            facts = _meet(self._facts[a], self._facts[b])
            stale = [user for side in (a, b) if self._facts[side] != facts for user in self._users[side]]
            if facts not in (self._facts[a], self._facts[b]):
                self.worklist.append(old)
            self._facts[a] = facts
        few, many = sorted((self._users[a], self._users[b]), key=len)
        many += few
        self._users[a], self._users[b] = many, []
        self._revise(stale)
        return True

    def _revise(self, stale: list[int]) -> None:
        while stale:
            node = stale.pop()
            op, attrs, operands = self.nodes[node]
            if op is Opaque or node not in self.live or self._revisions[node] >= MAX_REVISIONS:
                continue
            leader = self.find(node)
            try:
                facts = _meet(self._facts[leader], infer(op, attrs, tuple([self.facts(i) for i in operands])))
            except Mismatch:
                continue  # this node fails whenever it runs
            if facts != self._facts[leader]:
                self._revisions[node] += 1
                self._facts[leader] = facts
                self.worklist.append(node)
                stale += self._users[leader]

    def is_partly_used(self, node: int) -> bool:
        return self.partly_used is None or self.find(node) in self.partly_used

    def users(self, node: int) -> Sequence[int]:
        return self._users[self.find(node)]

    def uses_of(self, node: int) -> Use:
        return self.uses.get(self.find(node), Use.NONE)

    def inherit_uses(self, old: int, made: Iterable[int]) -> None:
        """The parts of a new form of a value lead to whatever that does."""
        if use := self.uses_of(old) & ~(Use.SCORE | Use.MASK):
            self.uses.update((self.find(node), self.uses_of(node) | use) for node in made)


def _note_sources(sources: dict[Dim | Shape, tuple[int, int]], node: int, shape: Shape) -> None:
    for axis, dim in enumerate(shape):
        if isinstance(dim, Sym) and dim not in sources:
            sources[dim] = (node, axis)
    sources.setdefault(shape, (node, 0))


def _meet(a: Facts, b: Facts) -> Facts:
    """What two sets of facts about one value say together. Where either would do, the first stands."""
    if a is b or a.parts:
        return a
    shape = a.shape if b.shape is None else b.shape if a.shape is None else None
    if shape is None and a.shape is not None and b.shape is not None:
        shape = tuple([y if isinstance(y, int) and isinstance(x, Sym) else x for x, y in zip(a.shape, b.shape)])
    contents = a.contents if a.elements is not None and b.value is None else b.contents or a.contents
    dtype = b.dtype if a.dtype == UNKNOWN else a.dtype
    known = b if a.value is None or (isinstance(b.value, Literal) and not isinstance(a.value, Literal)) else a
    return Facts(dtype, shape, bounds.meet(a.bounds, b.bounds), contents, known.value, holds=known.holds)
