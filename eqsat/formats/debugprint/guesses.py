"""Types for a debugprint that has none, which is the default.

The operators settle most ranks, since the operands of an elementwise one all have the same. What they leave open is
taken to be a matrix. Indices are taken to be int64, and everything else that the print leaves open to be a float.
"""

from collections.abc import Iterator, Mapping
from itertools import chain

from eqsat.formats.debugprint import labels, literals
from eqsat.formats.debugprint.fused import MAX_PARTS, PARAMETER
from eqsat.formats.debugprint.literals import Declared
from eqsat.formats.debugprint.scalars import SCALARS
from eqsat.formats.debugprint.theano import LIKE_FIRST
from eqsat.formats.debugprint.tree import Entry, Mention, Printout
from eqsat.graph import DType
from eqsat.graph.limits import MAX_RANK
from eqsat.graph.types import FLOAT32, FLOAT64, INT64

USUAL_RANK = 2
# The rank of the result, then that of each operand. The last stands for all further ones.
FIXED: Mapping[str, tuple[int | None, ...]] = {
    "Dot22": (2, 2),
    "Dot22Scalar": (2, 2, 2, 0),
    "Gemm": (2, 2, 0, 2, 2, 0),
    "Gemv": (1, 1, 0, 2, 1, 0),
    "Ger": (2, 2, 0, 1),
    "BatchedDot": (3, 3),
    "SoftmaxWithBias": (2, 2, 1),
    "CrossentropySoftmaxArgmax1HotWithBias": (1, 2, 1),
    "CrossentropySoftmax1HotWithBiasDx": (2, None, 2, 1),
    "Shape": (1, None),
    "Shape_i": (0, None),
    "MakeVector": (1, 0),
    "ARange": (1, 0),
    "ScalarFromTensor": (0, 0),
    "TensorFromScalar": (0, 0),
    "AdvancedSubtensor1": (None, None, 1),
    "Subtensor": (None, None, 0),
    "Reshape": (None, None, 1),
    "Alloc": (None, None, 0),
}
SAME_RANK = {*SCALARS, "Composite", "Softmax", "LogSoftmax", "SoftmaxGrad", "Matmul", "MatrixTranspose", "Rebroadcast"}
# From which operand on an operator takes indices or sizes.
INDEXED = {"Subtensor": 1, "AdvancedSubtensor": 1, "Reshape": 1, "Alloc": 1, "AllocEmpty": 0}
INDEXED |= dict.fromkeys(("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1", "SetSubtensor"), 2)
INDEXED |= dict.fromkeys(("CrossentropySoftmaxArgmax1HotWithBias", "CrossentropySoftmax1HotWithBiasDx"), 2)

# The rank of a value is that of another, or of None, which is 0, plus a number.
Equation = tuple[Mention, Mention | None, int]


class _Ranks:
    """A union-find in which each value knows how far its rank is above its leader's."""

    def __init__(self) -> None:
        self._above: dict[Mention | None, tuple[Mention | None, int]] = {}

    def find(self, value: Mention | None) -> tuple[Mention | None, int]:
        total = 0
        while value in self._above:
            parent, offset = self._above[value]
            grandparent, more = self._above.get(parent, (parent, 0))
            self._above[value] = grandparent, offset + more
            value, total = grandparent, total + offset + more
        return value, total

    def equate(self, value: Mention | None, other: Mention | None, offset: int) -> None:
        """Of two equations that contradict each other, the first stands."""
        (a, i), (b, j) = self.find(value), self.find(other)
        if a is None and b is not None:
            self._above[b] = a, i - j - offset
        elif a != b:
            self._above[a] = b, j + offset - i

    def known(self, value: Mention) -> int | None:
        leader, offset = self.find(value)
        return offset if leader is None else None


def usual_float(printout: Printout) -> DType:
    """Sums of float32 are accumulated in float64, so that word shows nothing."""
    return FLOAT32 if any("float32" in entry.label for entry in printout.entries) else FLOAT64


def guessed(printout: Printout, floats: DType) -> dict[Mention, Declared]:
    ranks, types = _Ranks(), {}
    values = [Mention(entry, result) for entry in printout.entries for result in entry.types]
    for equation in chain(*map(_equations, printout.entries), _inner_equations(printout)):
        ranks.equate(*equation)
    _settle(ranks, values)
    integers = {m for entry in printout.entries for m in entry.operands[INDEXED.get(_name(entry), 2**62) :]}
    for value in values:
        label = value.entry.label
        is_integer = value in integers or _name(value.entry) == "Argmax" or ("Argmax" in label and value.result)
        rank = min(max(ranks.known(value) or 0, 0), MAX_RANK)
        types[value] = _own_type(value.entry) or Declared(INT64 if is_integer else floats, (None,) * rank)
    return types


def _own_type(entry: Entry) -> Declared | None:
    """A variable without a name is printed as its type."""
    return literals.declared(entry.label[1:-1]) if entry.is_leaf and entry.label.startswith("<") else None


def _name(entry: Entry) -> str:
    operator = None if entry.is_leaf else labels.operator(entry.label)
    return operator.name if operator else entry.label.partition("{")[0]


def _settle(ranks: _Ranks, values: list[Mention]) -> None:
    """The ranks of a product's operands add up to 2 more than its own."""
    products = [(*v.entry.operands, v) for v in values if _name(v.entry) == "Dot" and len(v.entry.operands) == 2]

    def follow(a: Mention, b: Mention, result: Mention) -> None:
        for one, other in ((a, b), (b, a)):
            if (rank := ranks.known(one)) is not None:
                ranks.equate(result, other, rank - 2)
        if (rank := ranks.known(result)) in (0, 2):
            ranks.equate(a, None, 2 if rank else 1)
            ranks.equate(b, None, 2 if rank else 1)

    for product in (*products, *reversed(products)):
        follow(*product)
    for product in products:
        follow(*product)
        ranks.equate(product[0], None, USUAL_RANK)
        follow(*product)
    least: dict[Mention | None, int] = {}
    for value, rank in chain.from_iterable(map(_least_ranks, values)):
        leader, offset = ranks.find(value)
        least[leader] = max(least.get(leader, -MAX_RANK), rank - offset)
    # Of the inputs whose ranks are tied together, the one with the highest is the matrix.
    for value in sorted(values, key=lambda value: (not value.entry.is_leaf, -ranks.find(value)[1])):
        leader, offset = ranks.find(value)
        ranks.equate(value, None, max(USUAL_RANK, least[leader] + offset) if leader else 0)


def _least_ranks(value: Mention) -> Iterator[tuple[Mention, int]]:
    yield value, 0
    if value.entry.operands and (operator := labels.operator(value.entry.label)):
        attrs = operator.attrs
        axes = attrs.get("axis") if operator.name == "Shape_i" else attrs.get("axes")
        if operator.name != "ExpandDims":
            yield value.entry.operands[0], max(max(axes or [-1]) + 1, len(attrs.get("index", ())))


def _inner_equations(printout: Printout) -> Iterator[Equation]:
    """Those of the inner graphs that are over tensors. Inner values share an id only if they share their type."""
    for outer in printout.entries:
        if not outer.label.startswith(("Scalarized", "FusedElemwise")):
            continue
        results, reached = printout.bodies.get(outer.id, []), set[Entry]()
        yield from ((Mention(outer, index), inner, 0) for index, inner in enumerate(results))
        todo = [inner.entry for inner in results]
        while todo and len(reached) < MAX_PARTS:
            if (entry := todo.pop()) not in reached:
                reached.add(entry)
                todo += (operand.entry for operand in entry.operands)
                if (found := PARAMETER.fullmatch(entry.label)) and int(found[1]) < len(outer.operands):
                    yield Mention(entry, 0), outer.operands[int(found[1])], 0
                yield from _equations(entry)


def _equations(entry: Entry) -> Iterator[Equation]:
    result, operands = Mention(entry, 0), entry.operands
    if not operands:
        own, elements = _own_type(entry), literals.elements_in(entry.label)
        if elements:
            yield result, None, literals.rank_of(elements)
        elif own and own.sizes is not None:
            yield result, None, len(own.sizes)
        return
    name, attrs = labels.operator(entry.label) or (entry.label, {})
    fixed = FIXED.get(entry.label.removeprefix("Gpu")) or FIXED.get(name, (None,))
    for place, value in enumerate((result, *operands)):
        if (rank := fixed[min(place, len(fixed) - 1)]) is not None:
            yield value, None, rank
    if entry.label.startswith("Scalarized"):
        return
    if name in SAME_RANK:
        yield from ((Mention(entry, index), operands[0], 0) for index in entry.types)
        yield from ((result, operand, 0) for operand in operands)
    elif name == "Join":
        yield from ((result, operand, 0) for operand in operands["axis" not in attrs :])
    elif name == "Split" or name.startswith((*LIKE_FIRST, "Cum", "Sort")):
        yield from ((Mention(entry, index), operands[0], 0) for index in entry.types)
    elif name in ("Alloc", "AllocEmpty"):
        yield result, None, len(operands) - (name == "Alloc")
    elif "order" in attrs:
        yield result, None, len(attrs["order"])
        # An axis that is dropped leaves no trace, so the operand's own operator knows better.
        yield operands[0], None, max(attrs["order"], default=-1) + 1
    elif attrs.get("rank"):
        yield result, None, attrs["rank"][0]
    elif "index" in attrs:
        yield result, operands[0], -attrs["index"].count("i")
    elif name == "AdvancedSubtensor":
        yield from ((operand, None, 1) for operand in operands[1:])
        yield result, operands[0], 2 - len(operands)
    elif name == "Transpose":
        yield from ((value, None, len(attrs["axes"] or ())) for value in (result, operands[0]))
    elif "axes" in attrs:
        change = len(attrs["axes"] or ()) * (1 if name == "ExpandDims" else -1)
        for value in (Mention(entry, index) for index in entry.types):
            yield (value, None, 0) if attrs["axes"] is None else (value, operands[0], change)
