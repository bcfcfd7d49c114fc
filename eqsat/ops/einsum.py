"""Einstein summation as transposes, reshapes and matrix products, so that the rules for those apply to it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.graph import Mismatch, Shape, dims
from eqsat.graph.types import aligned
from eqsat.ops.layout import Reshape, Transpose
from eqsat.ops.matrices import Diagonal
from eqsat.ops.op import Term
from eqsat.ops.reductions import ReduceSum

ELLIPSIS = "..."
# Letters for the axes under an ellipsis, the last axis first. They sort before all others.
_HIDDEN = "0123456789"


class Labelled(NamedTuple):
    """A value with a letter for each axis."""

    term: Term
    letters: str

    def sizes(self, letters: str) -> Shape:
        return tuple(self.term.shape[self.letters.index(letter)] for letter in letters)

    def ordered(self, letters: str) -> Term:
        perm = tuple(map(self.letters.index, letters))
        return self.term if letters == self.letters else Transpose(self.term, perm)

    def keeping(self, wanted: str) -> "Labelled":
        """Summed over the other axes."""
        axes = tuple(axis for axis, letter in enumerate(self.letters) if letter not in wanted)
        return Labelled(ReduceSum(self.term, axes, False), among(self.letters, wanted)) if axes else self

    def distinct(self) -> "Labelled":
        """The diagonal along each letter that it has twice."""
        for letter in self.letters:
            if (first := self.letters.index(letter)) != (last := self.letters.rindex(letter)):
                if self.term.shape[first] != self.term.shape[last]:
                    raise Mismatch("the axes of a diagonal may differ in size")
                perm = (*(axis for axis in range(len(self.letters)) if axis not in (first, last)), first, last)
                term = self.term if perm == tuple(sorted(perm)) else Transpose(self.term, perm)
                return Labelled(Diagonal(term), "".join(self.letters[axis] for axis in perm[:-1])).distinct()
        return self


def einsum(equation: str, operands: Sequence[Term]) -> Term:
    """Multiplies from left to right. Raises Mismatch where a summed axis may be broadcast."""
    sources, target = _parsed(equation, [operand.rank for operand in operands])
    result, *rest = (Labelled(*pair).distinct() for pair in zip(operands, sources))
    for index, factor in enumerate(rest):
        result = product(result, factor, target + "".join(later.letters for later in rest[index + 1 :]))
    return result.keeping(target).ordered(target)


def kronecker(a: Term, b: Term) -> Term:
    left, right = (aligned(x.shape, max(a.rank, b.rank)) for x in (a, b))
    a = _reshaped(a, tuple(size for dim in left for size in (dim, 1)))
    b = _reshaped(b, tuple(size for dim in right for size in (1, dim)))
    return _reshaped(a * b, tuple(x * y for x, y in zip(left, right)))


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    left, arrow, target = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    letters = "".join(part.replace(ELLIPSIS, "", 1) for part in (*parts, target))
    if len(parts) != len(ranks) or not all(letter.isalpha() for letter in letters):
        raise Mismatch(f"the equation does not fit {len(ranks)} operands")
    counts = [rank - len(part) + len(ELLIPSIS) if ELLIPSIS in part else 0 for part, rank in zip(parts, ranks)]
    sources = [part.replace(ELLIPSIS, _HIDDEN[:count][::-1]) for part, count in zip(parts, counts)]
    hidden, uses = _HIDDEN[: max(counts)][::-1], Counter("".join(sources))
    once = sorted(letter for letter, count in uses.items() if count == 1 and letter.isalpha())
    target = target.replace(ELLIPSIS, hidden) if arrow else hidden + "".join(once)
    if [len(source) for source in sources] != list(ranks) or not set(hidden) <= set(target) <= set(uses):
        raise Mismatch("the equation does not fit the ranks of its operands")
    if len(set(target)) < len(target):
        raise Mismatch("the result has a letter twice")
    return sources, target


def among(letters: str, wanted: str) -> str:
    return "".join(letter for letter in letters if letter in wanted)


def without(letters: str, unwanted: str) -> str:
    return "".join(letter for letter in letters if letter not in unwanted)


def _reshaped(x: Term, shape: Shape) -> Term:
    return x if x.shape == shape else Reshape(x, shape)


def product(a: Labelled, b: Labelled, wanted: str, vectors: bool = False) -> Labelled:
    """Summed over the letters that are not wanted. With `vectors`, a vector is not made a matrix first."""
    a, b = a.keeping(wanted + b.letters), b.keeping(wanted + a.letters)
    shared = among(a.letters, b.letters)
    batch, summed = among("".join(dict.fromkeys(wanted)), shared), without(shared, wanted)
    rows, columns = without(a.letters, shared), without(b.letters, shared)
    if a.sizes(summed) != b.sizes(summed):
        raise Mismatch("a summed axis may be broadcast")
    if not summed:
        left = _reshaped(a.ordered(batch + rows), a.sizes(batch + rows) + (1,) * len(columns))
        right = _reshaped(b.ordered(batch + columns), b.sizes(batch) + (1,) * len(rows) + b.sizes(columns))
        return Labelled(left * right, batch + rows + columns)
    inner, width = dims.product(a.sizes(summed)), dims.product(b.sizes(columns))
    # Against a plain matrix, the rows may stay on several axes.
    height = a.sizes(rows) if rows and not batch else (dims.product(a.sizes(rows)),)
    left = _reshaped(a.ordered(batch + rows + summed), (*a.sizes(batch), *height, inner))
    right = _reshaped(b.ordered(batch + summed + columns), (*b.sizes(batch), inner, width))
    shape = (left @ right).shape[: len(batch)] + a.sizes(rows) + b.sizes(columns)
    if vectors and not batch and Transpose not in (left.op, right.op):
        left = left if rows else _reshaped(a.ordered(summed), (inner,))
        right = right if columns else _reshaped(b.ordered(summed), (inner,))
    return Labelled(_reshaped(left @ right, shape), batch + rows + columns)
