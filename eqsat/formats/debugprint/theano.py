"""What a printed graph and a live one have in common."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eqsat import ops
from eqsat.formats.debugprint import meanings
from eqsat.formats.debugprint.labels import Operator
from eqsat.formats.debugprint.spellings import VOCABULARY
from eqsat.formats.vocabulary import Call, Tabled, is_possible
from eqsat.graph import Graph, Mismatch, Node, Shape, Sym, TensorType
from eqsat.graph.limits import MAX_RANK
from eqsat.ops import Facts, Term
from eqsat.ops.format import Scope
from eqsat.ops.op import Ref, ref

TYPICAL_SIZE = 128
# Operators that we do not model, and whose result has the shape of their first operand.
LIKE_FIRST = ("IncSubtensor", "SetSubtensor", "AdvancedInc", "AdvancedSet", "Assert", "Check", "SpecifyShape")


class Record(NamedTuple):
    """A node as it was read."""

    types: tuple[TensorType, ...]  # of its results
    is_guess: bool = False  # then the types count only if the node has no meaning
    is_opaque: bool = False
    size_place: int | None = None  # of a random draw: which operand is its size
    origin: Any = None  # the framework's own object


class Theano(Tabled):
    vocabulary = VOCABULARY

    def meaning(self, node: Node, operands: Sequence[Term | None], scope: Scope) -> Term | None:
        record: Record | None = node.source
        if record and record.is_opaque:
            return None
        stated = record.types[0] if record and not record.is_guess else None
        term = meanings.meaning(Operator(node.op, dict(node.attrs)), operands, stated and stated.dtype)
        if not is_possible(term.shape):
            raise Mismatch("the result has no valid shape")
        if stated and stated.conflicts_with(term.facts.type):
            raise Mismatch(f"it gives {term.facts.type}, and is declared to give {stated}")
        return ops.Identity(term) if term.op is Ref else term

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        if not isinstance(node.source, Record):
            return super().opaque_results(node, operands)
        shape = _evident_shape(node, [None if facts is None else ref("", facts) for facts in operands])
        return [
            Facts(dtype, shape if shape is not None and sizes is not None and len(shape) == len(sizes) else sizes)
            for dtype, sizes in node.source.types
        ]

    def typical_sizes(self, graph: Graph) -> Mapping[str, int]:
        """Nothing here tells a batch from a weight's rows, so no size is taken to be smaller than another."""
        sizes = (dim for type in graph.inputs.values() for dim in type.shape or () if isinstance(dim, Sym))
        return {dim.atom.name: TYPICAL_SIZE for dim in sizes if dim.atom}


def _evident_shape(node: Node, operands: Sequence[Term | None]) -> Shape | None:
    """Of a node with no meaning, where its operands give it."""
    n, shape = Call(node, operands), None
    with suppress(Mismatch):
        if node.op.startswith(LIKE_FIRST):
            shape = n[0].shape
        elif node.op.startswith("AllocEmpty"):
            shape = tuple(size for x in n.take(0, MAX_RANK) for size in meanings.sizes_in(x))
        elif node.source.size_place is not None:
            shape = meanings.sizes_in(n[node.source.size_place])
    return shape if is_possible(shape or ()) else None
