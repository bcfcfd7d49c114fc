"""Sequences and optionals: the type of what they hold, and the items themselves where their number is known."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from eqsat import ops
from eqsat.formats.onnx.meanings import Read, axes_of, fits_schema
from eqsat.formats.onnx.shapes import Call
from eqsat.formats.onnx.tensors import dtype_of
from eqsat.graph import DType, Graph, Mismatch, Node, dims
from eqsat.graph.types import BOOL, INT64, UNKNOWN, replaced
from eqsat.ops import Facts, Term
from eqsat.ops.analysis import NOTHING, either, partly_known
from eqsat.ops.bounds import INF, Bounds
from eqsat.ops.facts import concrete
from eqsat.ops.format import Scope
from eqsat.ops.windows import WHOLE, window

MAX_ITEMS = 256
NO_VALUE = Bounds(INF, -INF)  # of the elements of a sequence that has none


def holding(element: Facts) -> Facts:
    return NOTHING._replace(element=element)


def empty(dtype: DType) -> Facts:
    return holding(Facts(dtype, None, NO_VALUE))


def joined(a: Facts, b: Facts) -> Facts:
    """What holds for the elements of two sequences together."""
    return b if a.bounds == NO_VALUE else a if b.bounds == NO_VALUE else either(a, b)


def declared_inputs(graph: Graph) -> dict[str, Facts]:
    """A runtime checks the element type of what a sequence or an optional holds, and not its shape."""

    def facts_of(type: onnx.TypeProto) -> Facts:
        if (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
            return holding(facts_of(getattr(type, kind).elem_type))
        return Facts(dtype_of(type.tensor_type.elem_type), None)

    untyped = {name for name, type in graph.inputs.items() if type.dtype == UNKNOWN}
    declared = graph.source.input if untyped and isinstance(graph.source, onnx.GraphProto) else ()
    return {value.name: facts_of(value.type) for value in declared if value.name in untyped}


def results(node: Node, operands: Sequence[Facts | None]) -> list[Facts]:
    """None are given for a node that has nothing to do with sequences."""
    try:
        found = _result(Call(node, operands))
    except Mismatch:
        return [NOTHING]
    return [] if found is None else [found]


def _result(n: Call) -> Facts | None:
    match n.node.op:
        case "SequenceEmpty":
            return empty(dtype_of(n.attr("dtype", 1)))
        case "SequenceConstruct" | "Optional":
            items = [n[i] for i in range(max(len(n.operands), 1))]
            return holding(functools.reduce(either, items, items[0]))
        case "SplitToSequence" if n.has(1) and not n.attr("keepdims", 1):  # runtimes disagree on whether the axis stays
            return holding(Facts(n[0].dtype, None))
        case "SplitToSequence":
            axis = n.axis(0) if n[0].shape is not None else 0
            sizes = () if not n.attr("keepdims", 1) else (None,) if n.has(1) else (1,)
            return holding(partly_known(n[0].dtype, n[0].shape and (*n[0].dims[:axis], *sizes, *n[0].dims[axis + 1 :])))
        case "SequenceInsert":
            return holding(joined(_element(n[0]), _type_of(n[1])))
        case "SequenceErase":
            return holding(_element(n[0]))
        case "SequenceAt" | "OptionalGetElement":
            return _type_of(n[0].element or n[0])
        case "SequenceLength" | "OptionalHasElement":
            return Facts(INT64 if n.node.op == "SequenceLength" else BOOL, ())
        case "ConcatFromSequence":
            item, stacks = _element(n[0]), bool(n.attr("new_axis", 0))
            if item.shape is None:
                return Facts(item.dtype, None)
            axis = n.axis(0, len(item.shape) + stacks)
            return partly_known(item.dtype, [*item.shape[:axis], None, *item.shape[axis + (not stacks) :]])
    return None


def _type_of(facts: Facts) -> Facts:
    return Facts(facts.dtype, facts.shape, element=facts.element)


def _element(sequence: Facts) -> Facts:
    return sequence.element or NOTHING


def concerns(node: Node, operands: Sequence[Term | None]) -> bool:
    if node.op == "Identity":
        return any(operand is not None and operand.dtype == UNKNOWN for operand in operands)
    return node.op in _MAKERS or node.op in ("SequenceAt", "SequenceLength", "ConcatFromSequence")


def meaning(node: Node, operands: Sequence[Term | None], opset: int, scope: Scope) -> Term | None:
    """A node that makes a sequence has no meaning, but leaves its items in `scope` for those that read them."""
    if not fits_schema(node, opset):
        return None
    n = Read(node, operands, opset, scope)
    if node.op == "Identity":
        if n[0].attrs[0] in scope.sequences:
            scope.sequences[node.outputs[0]] = _items(n)
        return ops.Identity(n[0])
    if node.op in _MAKERS:
        if len(items := tuple(_MAKERS[node.op](n))) <= MAX_ITEMS:
            scope.sequences[node.outputs[0]] = items
        return None
    items = _items(n)
    if node.op == "SequenceLength":
        return ops.Identity(ops.const(len(items), INT64))
    if node.op == "SequenceAt":
        item = items[_position(n, 1, len(items))]
        return item if item.args else ops.Identity(item)
    if not items:
        return None
    stacks = bool(n.attr("new_axis", 0))
    (axis,) = axes_of([n.attr("axis")], items[0].rank + stacks)
    return ops.Concat([ops.Reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) if stacks else x for x in items], axis)


def _items(n: Read) -> tuple[Term, ...]:
    if (items := n.scope.sequences.get(n[0].attrs[0])) is None:
        raise Mismatch("the length of the sequence is known only at run time")
    return items


def _position(n: Read, index: int, count: int, past_end: bool = False) -> int:
    positions = concrete(n.ints("position", index))
    if len(positions) != 1 or not -count <= positions[0] < count + past_end:
        raise Mismatch(f"a sequence of {count} has no position {list(positions)}")
    return positions[0] + count * (positions[0] < 0)


def _inserted(n: Read) -> Sequence[Term]:
    items = _items(n)
    at = _position(n, 2, len(items), past_end=True) if n.has(2) else len(items)
    return (*items[:at], n[1], *items[at:])


def _erased(n: Read) -> Sequence[Term]:
    items = _items(n)
    at = _position(n, 1, len(items)) if n.has(1) else len(items) - 1
    return (*items[:at], *items[at + 1 :])


def _split(n: Read) -> Sequence[Term]:
    x, axis = n[0], n.axis(0)
    if n.has(1) and n[1].rank:
        sizes = n.ints("split", 1)
    else:
        length, step = concrete((x.shape[axis], *n.ints("split", 1, (1,))))
        if not 0 < length <= step * MAX_ITEMS:
            raise Mismatch("the sequence is empty, or too long to follow")
        sizes = tuple(min(step, length - start) for start in range(0, length, step))
    if not n.attr("keepdims", 1):
        if n.has(1):
            raise Mismatch("runtimes disagree on keepdims beside given sizes")
        return [ops.Gather(x, ops.const(np.int64(i)), axis) for i in range(len(sizes))]
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    if any(dims.span(size)[1] < 0 for size in sizes):
        raise Mismatch("a part has a negative size")
    return [ops.Slice(x, replaced((WHOLE,) * x.rank, axis, window(*edge, 1, x.shape[axis]))) for edge in edges]


_MAKERS: dict[str, Callable[[Read], Sequence[Term]]] = {
    "SequenceEmpty": lambda n: (),
    "SequenceConstruct": lambda n: n.all,
    "SequenceInsert": _inserted,
    "SequenceErase": _erased,
    "SplitToSequence": _split,
}
