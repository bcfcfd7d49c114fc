"""A format whose operators are tied to the core's by two tables: what each means, and how each is spelled."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from eqsat.formats.text import quoted
from eqsat.graph import Graph, Mismatch, Node, Shape, dims
from eqsat.graph.limits import MAX_NODES, MAX_RANK, check_rank
from eqsat.graph.types import NUMBERS
from eqsat.ops import Op, Term
from eqsat.ops.analysis import analyse
from eqsat.ops.format import Format, Scope, Spelling
from eqsat.support.errors import EqsatError, printable
from eqsat.targets.onnx_runtime import LIKE_ONNX_RUNTIME

MAX_ELEMENTS = 2**48  # of one tensor
MAX_RESULTS = 4096  # of one node

DTYPES = {dtype.name: dtype for dtype in NUMBERS}

Ints = tuple[int, ...]


def is_possible(shape: Shape) -> bool:
    sizes = [dim for dim in shape if isinstance(dim, int)]
    return len(shape) <= MAX_RANK and min(sizes, default=0) >= 0 and math.prod(filter(None, sizes)) <= MAX_ELEMENTS


def check_shape(shape: Shape, name: str) -> None:
    check_rank(len(shape), name)
    if not is_possible(shape):
        raise EqsatError(f"{quoted(name)} has the impossible shape {printable(str(list(shape)))}")


def check_values(count: int) -> None:
    """A few characters can ask for thousands of results, so their total has a limit too."""
    if count > MAX_NODES:
        raise EqsatError(f"its nodes have more than {MAX_NODES:,} results and tuple members, which is the limit")


def axes_of(axes: Sequence[int], rank: int) -> Ints:
    found = tuple(axis % rank if -rank <= axis < rank else -1 for axis in axes)
    if -1 in found or len(set(found)) < len(found):
        raise Mismatch(f"{list(axes)} are not distinct axes of a value of rank {rank}")
    return found


def _is_int(value: Any) -> bool:
    return isinstance(value, int) and abs(value) < 2**63


@dataclass
class Call:
    """A node with its operands. Whatever is absent or of the wrong kind raises Mismatch, so the node stays opaque."""

    node: Node
    operands: Sequence[Term | None] = ()

    def __getitem__(self, index: int) -> Term:
        if index >= len(self.operands) or (operand := self.operands[index]) is None:
            raise Mismatch(f"input {index} is missing")
        return operand

    def take(self, least: int, most: float | None = None) -> list[Term]:
        """All the operands."""
        if not least <= len(self.operands) <= (most or least):
            raise Mismatch(f"it has {len(self.operands)} inputs")
        return [self[index] for index in range(len(self.operands))]

    @property
    def x(self) -> Term:
        """The only operand."""
        return self.take(1)[0]

    def has(self, name: str) -> bool:
        return self.node.attrs.get(name) is not None

    def _attr(self, name: str, default: Any, fits: Callable[[Any], bool]) -> Any:
        value = self.node.attrs[name] if self.has(name) else default
        if not fits(value):
            raise Mismatch(f"the attribute {name} is {'missing' if value is None else 'malformed'}")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._attr(name, default, _is_int))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self._attr(name, default, lambda value: value in (0, 1)))

    def word(self, name: str, default: str | None = None) -> str:
        return str(self._attr(name, default, lambda value: isinstance(value, str)))

    def number(self, name: str, default: float | None = None) -> float:
        return float(self._attr(name, default, lambda v: _is_int(v) or (isinstance(v, float) and not math.isnan(v))))

    def single(self, name: str, default: float | None = None) -> float:
        """A number that the framework holds in single precision."""
        with np.errstate(over="ignore"):
            return float(np.float32(self.number(name, default)))

    def ints(self, name: str, default: Ints | None = None) -> Ints:
        """A list, for which one number may stand. An empty one is the default, if there is one."""
        value = self._attr(name, default, lambda v: all(map(_is_int, v if isinstance(v, tuple) else (v,))))
        return tuple(map(int, value if isinstance(value, tuple) else (value,))) or default or ()

    def axis(self, default: int | None = None, name: str = "axis", extra: int = 0) -> int:
        """Of the first operand, with `extra` more axes."""
        return axes_of([self.integer(name, default)], self[0].rank + extra)[0]

    def require(self, **usual: Any) -> Call:
        """These attributes are modelled only at their usual value."""
        for name, value in usual.items():
            if self.has(name) and self.node.attrs[name] != value:
                raise Mismatch(f"{name}={quoted(self.node.attrs[name])} is not modelled")
        return self


Meaning = Callable[[Call], Term | None]
Speller = Callable[..., Spelling | None]  # of the term, its operands and its attributes


@dataclass
class Vocabulary:
    meanings: dict[str, tuple[Meaning, frozenset[str]]] = field(default_factory=dict)
    spellers: dict[Op, list[Speller]] = field(default_factory=dict)

    def means(self, names: str, attrs: str = "") -> Callable[[Meaning], Meaning]:
        """A node with an attribute that is not in `attrs` stays opaque."""

        def register(function: Meaning) -> Meaning:
            self.meanings.update(dict.fromkeys(names.split(), (function, frozenset(attrs.split()))))
            return function

        return register

    def spells(self, *ops: Op) -> Callable[[Speller], Speller]:
        """Of an operator's spellers, the first that gives a spelling counts."""

        def register(function: Speller) -> Speller:
            for op in ops:
                self.spellers.setdefault(op, []).append(function)
            return function

        return register

    def plain(self, ops: Mapping[str, Op], attrs: str = "", spelled: bool = True) -> None:
        """Operators that take the same operands as the core's. The first of each one's names is written."""
        for names, op in ops.items():
            self.means(names, attrs)(_applying(op))
            if spelled:
                self.spells(op)(_naming(names.split()[0]))


def _applying(op: Op) -> Meaning:
    return lambda n: op(*n.take(op.arity or 0))


def _naming(name: str) -> Speller:
    return lambda term, *operands: Spelling(name, operands)


class Tabled(Format):
    target = LIKE_ONNX_RUNTIME
    vocabulary: ClassVar[Vocabulary]
    # Of the operators that have a meaning, those that draw or keep state when some attribute makes them opaque.
    impure: ClassVar[frozenset[str]] = frozenset()

    def computes(self, value: Term) -> bool:
        """Whether the tables hold for an operand of this type."""
        return value.dtype in NUMBERS

    def can_hold(self, value: Term) -> bool:
        """Whether a new node may read or make this value."""
        return self.computes(value)

    def meaning(self, node: Node, operands: Sequence[Term | None], scope: Scope) -> Term | None:
        if node.op not in self.vocabulary.meanings or not any(node.outputs):
            return None
        function, modelled = self.vocabulary.meanings[node.op]
        if unknown := sorted(node.attrs.keys() - modelled):
            raise Mismatch(f"the attribute {quoted(unknown[0])} is not modelled")
        if odd := [x for x in operands if x is not None and not self.computes(x)]:
            raise Mismatch(f"an operand of {odd[0].facts.type} is not modelled")
        term = function(Call(node, operands))
        if term is not None and not is_possible(term.facts.shape or ()):
            raise Mismatch("the result has no valid shape")
        return term

    def spell(self, term: Term, scope: Scope) -> Spelling | None:
        operands = [list(term.args)] if term.op.arity is None else term.args
        for speller in self.vocabulary.spellers.get(term.op, ()):
            try:
                spelling = speller(term, *operands, *term.attrs)
                if spelling and all(self.can_hold(x) for x in (term, *spelling.operands) if x is not None):
                    return spelling
            except Mismatch:
                continue
        return None

    def signature(self, node: Node) -> Hashable | None:
        is_pure = node.op in self.vocabulary.meanings and node.op not in self.impure
        return (repr(sorted(node.attrs.items())), tuple(map(bool, node.outputs))) if is_pure else None

    def exportable(self, graph: Graph) -> Graph:
        """The graph to convert to ONNX. Raises an error that names each operator without a meaning, and why."""
        analysis = analyse(needed := graph.pruned())
        opaque = [node for node in needed.nodes if node not in analysis.meanings]
        unknown = dict.fromkeys(node.op for node in opaque if node.op not in self.vocabulary.meanings)
        # What follows an opaque node often fails only for want of its operand's type.
        causes = [*sorted(unknown)] or [
            node.op + (f" ({analysis.mismatches[node]})" if node in analysis.mismatches else "") for node in opaque[:1]
        ]
        if causes:
            raise EqsatError(printable(f"these operators have no ONNX meaning here: {', '.join(causes)}"))
        return graph


def is_plain(shape: Shape) -> bool:
    """Whether a shape can be written as numbers, in formats where a 0 means something else."""
    return dims.is_static(shape) and 0 not in shape
