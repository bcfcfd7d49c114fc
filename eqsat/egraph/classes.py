"""The nodes of an e-graph, their union-find, and the facts of their classes.

A node's number also stands for its class, and its operands are always older than it is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eqsat.egraph.dim_sources import DimSources, note_source
from eqsat.graph import Dim, Mismatch, Shape, Sym
from eqsat.graph.constants import Constant, Literal
from eqsat.graph.types import UNKNOWN
from eqsat.ops import Const, Dims, Opaque, bounds
from eqsat.ops.facts import Attrs, Facts
from eqsat.ops.op import Op, Ref, Term, infer

MAX_REVISIONS = 4  # of one node's facts; intervals around a cycle could narrow for ever


class ENode(NamedTuple):
    op: Op
    attrs: Attrs
    operands: tuple[int, ...]

    @property
    def head(self) -> tuple[Op, Attrs]:
        """What congruence compares. An opaque node's facts name its own sizes, so they are left out."""
        return self.op, self.attrs[:1] if self.op is Opaque else self.attrs


class Classes:
    def __init__(self) -> None:
        self.nodes: list[ENode] = []
        self.live: dict[int, None] = {}  # the nodes that rules see and that extraction may choose
        self.twins: dict[int, int] = {}  # for a node that congruence has shown to repeat an older one, the older one
        self.known_leaf: dict[int, int] = {}  # for a class that is a constant or holds dimensions, its Const or Dims
        self.worklist: list[int] = []  # new nodes, and those with better facts, that egglog has yet to be given
        self._facts: list[Facts] = []
        self._leader: list[int] = []
        self._users: list[list[int]] = []
        self._known: dict[tuple[Op, Attrs, tuple[int, ...]], int] = {}
        self._dim_sources: DimSources = {}
        self._revisions: Counter[int] = Counter()

    def find(self, node: int) -> int:
        leader = self._leader
        while (up := leader[node]) != node:
            leader[node] = leader[up]
            node = up
        return node

    def facts(self, node: int) -> Facts:
        return self._facts[self.find(node)]

    def ref(self, node: int) -> Term:
        return Term(Ref, (node,), (), self._facts[self.find(node)])

    def term(self, node: int) -> Term:
        """The node's operator over references to its operands."""
        op, attrs, operands = self.nodes[node]
        return Term(op, attrs, tuple(map(self.ref, operands)), self.facts(node))

    def definition(self, value: Term) -> Term:
        """The term of the very node that a Ref names. What a rule concludes from it rests on no union.

        Its constants are given as such, since an earlier stage may have set their nodes aside.
        """
        term = self.term(value.attrs[0]) if value.op is Ref else value
        args = (Term(Const, (x.facts.value,), (), x.facts) if x.facts.value else x for x in term.args)
        return Term(term.op, term.attrs, tuple(args), term.facts) if term.args else term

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
        note_source(self._dim_sources, node, facts)
        return node

    def revive(self, node: int) -> None:
        if (node := self.original(node)) not in self.live:
            self.live[node] = None
            self.worklist.append(node)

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

    def users(self, node: int) -> Sequence[int]:
        return self._users[self.find(node)]

    def _merge(self, a: int, b: int, old: int) -> None:
        """Makes leader `a` that of `b` too. egglog is given node `old` again if neither had the joint facts."""
        self._leader[b] = a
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
