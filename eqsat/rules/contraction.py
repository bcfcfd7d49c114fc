"""A sum of products as one contraction: factors with labelled axes, and the labels that the result keeps.

A label is a character. An axis has a *run* of labels: none if its size is 1, and several where a reshape has merged
axes. `trace(a @ b)` is read as the factors `a` with "ij" and `b` with "ji", of which no label is kept.
A contraction is no e-node, since a class would need one for each way to cut the graph below it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from eqsat import ops
from eqsat.graph import Dim, Mismatch, Shape, dims
from eqsat.graph.layouts import inverse, permuted
from eqsat.graph.types import aligned, replaced
from eqsat.ops import Op, Term
from eqsat.ops.op import Ref
from eqsat.ops.products import DENSE
from eqsat.rules.structures import Definition, structured

Runs = tuple[str, ...]

DYNAMIC = 1024  # stands for a dynamic size when orders are compared; extraction decides at the real ones
MAX_SCALE = 2.0**16  # a number beyond this, or its reciprocal, may be there to keep a value in range
SCATTERING = 4  # the work of adding an element at an index, in elements read
MOST_VALUES = 64  # that are read for one contraction
LAYOUTS = (ops.Reshape, ops.Transpose, ops.Identity)


class Role(Enum):
    """All but the first are matrices of zeros and ones that are never built. They have one run for each side."""

    DENSE = auto()
    GATHER = auto()  # the term holds, for each row, the column of its one; it may only take rows of another factor
    SCATTER = auto()  # the same, but it may only add up rows
    ONE_HOT = auto()  # the same, and it may do either
    TRIANGLE = auto()  # ones where the column is at most the row
    STRICT_TRIANGLE = auto()  # ones where the column is less than the row


class Factor(NamedTuple):
    term: Term
    labels: str
    role: Role = Role.DENSE
    columns: str = ""  # of a matrix that is never built; `labels` has its rows
    after: frozenset[int] = frozenset()  # the factors that must be multiplied before it is applied


class Contraction(NamedTuple):
    """`scale / terms` times the product of the factors, summed over all labels but the kept, over the divisors."""

    factors: list[Factor]
    kept: str
    sizes: Mapping[str, Dim]
    scale: float
    terms: int  # of which it is the mean
    divisors: list[Factor]
    work: Mapping[Hashable, float]  # of each operator that was read
    sums: list[Term]  # the factors that are sums or differences
    skips_zeros: bool  # whether the operators that were read multiply by zeros that are no factor here


class Reach(NamedTuple):
    """How far to read."""

    products: int  # beyond one, numbers and Gathers are taken in too
    zeros: bool  # whether to look into diagonal, triangular and one-hot matrices


def contraction_of(root: Term, definition: Definition, reach: Reach, sides: Mapping[Hashable, int] = {}) -> Contraction:
    """`sides` says, for a sum, which summand to read in its place."""
    closed: set[Hashable] = set()
    while True:
        reader = _Reader(root, definition, reach, sides, closed)
        # `y = a @ b` stays whole in `y * y`: through `a.T @ a`, a sum of squares could cancel to less than zero.
        if not (squared := {key for key in reader.summing if reader.visits[key] > 1}):
            return reader.contraction()
        closed |= squared


def key_of(x: Term) -> Hashable:
    return x.attrs[0] if x.op is Ref else x


@lru_cache(maxsize=4096)
def elements(shape: Shape) -> int:
    return math.prod(dims.evaluate(dim, {}, DYNAMIC) for dim in shape)


def core(x: Term, definition: Definition) -> Term:
    """The operator behind any layouts, casts, signs and scalars."""
    while True:
        x = structured(x, definition)
        others = [arg for arg in x.args if arg.facts.shape is None or elements(arg.shape) != 1]
        if x.op in (*LAYOUTS, ops.Neg, ops.Cast) or (x.op is ops.Div and others == [x.args[0]]):
            x = x.args[0]
        elif x.op is ops.Mul and len(others) == 1:
            x = others[0]
        else:
            return x


class _Reader:
    """Walks down from the root, and hands each operand the labels of its axes."""

    def __init__(
        self, root: Term, definition: Definition, reach: Reach, sides: Mapping[Hashable, int], closed: set[Hashable]
    ) -> None:
        self.definition, self.reach, self.sides, self.closed = definition, reach, sides, closed
        self.sizes: dict[str, Dim] = {}
        self.renamed: dict[int, str] = {}  # labels that were split, or found equal to others
        self.factors: list[Factor] = []
        self.divisors: list[Factor] = []
        self.sums: list[Term] = []
        self.work: dict[Hashable, float] = {}
        self.visits: Counter[Hashable] = Counter()
        self.summing: list[Hashable] = []
        self.scale, self.count, self.room = 1.0, 1, reach.products
        self.skips_zeros = self.is_scattered = False
        runs = tuple(map(self.fresh, root.shape))
        self.kept = "".join(runs)
        self.read(root, runs)

    def contraction(self) -> Contraction:
        factors, divisors = (
            [x._replace(labels=self.current(x.labels), columns=self.current(x.columns)) for x in own]
            for own in (self.factors, self.divisors)
        )
        kept = self.current(self.kept)
        used = {*kept, *"".join(x.labels + x.columns for x in factors)}
        sizes = {label: size for label, size in self.sizes.items() if ord(label) not in self.renamed}
        if not isinstance(copies := dims.product(sizes[label] for label in sizes.keys() - used), int):
            raise Mismatch("a dynamic number of equal terms is summed")
        if not MAX_SCALE**-2 <= abs(self.scale) <= MAX_SCALE**2:
            raise Mismatch("the numbers are too large or too small to meet")
        scale, sizes = self.scale * copies, {label: size for label, size in sizes.items() if label in used}
        return Contraction(factors, kept, sizes, scale, self.count, divisors, self.work, self.sums, self.skips_zeros)

    # Labels

    def fresh(self, size: Dim) -> str:
        if size == 0:
            raise Mismatch("an axis is empty")
        if size == 1:
            return ""
        self.sizes[label := chr(ord("a") + len(self.sizes))] = size
        return label

    def current(self, run: str) -> str:
        while (new := run.translate(self.renamed)) != run:
            run = new
        return run

    def cut(self, run: str, shape: Shape) -> Runs:
        """The labels as a run for each of these sizes. One that straddles two axes is split."""
        runs = []
        for left in shape:
            own = ""
            while left != 1:
                if not (run := self.current(run)):
                    raise Mismatch("the sizes differ")
                label, size = run[0], self.sizes[run[0]]
                if (rest := dims.exact_quotient(left, size)) is not None:
                    own, run, left = own + label, run[1:], rest
                elif (rest := dims.exact_quotient(size, left)) is not None:
                    self.renamed[ord(label)] = self.fresh(left) + self.fresh(rest)
                else:
                    raise Mismatch("the reshape cuts across the axes")
            runs.append(own)
        if run:
            raise Mismatch("the sizes differ")
        return tuple(runs)

    def identify(self, first: str, second: str) -> None:
        """Makes two axes one. The result cannot keep both."""
        for one, other in ((first, second), (second, first)):
            self.cut(one, tuple(self.sizes[label] for label in self.current(other)))
        first, second, kept = map(self.current, (first, second, self.kept))
        is_plain = len({*first, *second}) == 2 * len(first) == 2 * len(second)
        if not is_plain or any(a in kept and b in kept for a, b in zip(first, second)):
            raise Mismatch("the result is itself diagonal")
        self.renamed.update((ord(a), b) if b in kept else (ord(b), a) for a, b in zip(first, second))

    # Values

    def read(self, x: Term, runs: Runs) -> None:
        self.visits[key := key_of(x)] += 1
        if (number := self.number(x)) is not None:
            self.scale *= number
            return
        value = x.facts.value
        term = structured(x, self.definition) if self.reach.zeros else x if value else self.definition(x)
        opener = OPENERS.get(term.op) or (_Reader.composite if _is_composite(term.op) else None)
        try:
            is_known = all(arg.facts.shape is not None for arg in term.args)
            may_open = is_known and key not in self.closed and len(self.visits) < MOST_VALUES
            operands = opener(self, term, runs, key) if opener and may_open else None
        except Mismatch:
            operands = None
        if operands is None:
            self.factors.append(Factor(x, "".join(runs)))
            return
        if term.op not in (*LAYOUTS, ops.Expand, ops.Diagonal) and value is None and not _is_composite(term.op):
            self.work[key] = _work(term)
        first, was_scattered = len(self.factors), self.is_scattered
        self.is_scattered |= term.op is ops.ScatterAdd
        for operand in operands:
            self.read(*operand)
        if term.op is ops.ScatterAdd:  # rows that get nothing stay zero, whatever these factors hold
            inside = (i for i, x in enumerate(self.factors) if i >= first and not _is_finite_constant(x.term))
            self.factors[first - 1] = self.factors[first - 1]._replace(after=frozenset(inside))
        self.is_scattered = was_scattered

    def number(self, x: Term) -> float | None:
        """The one value that `x` holds throughout, if that may move."""
        only = x.bounds.only
        is_free = only == 1 or (only and self.reach.products > 1 and 1 / MAX_SCALE <= abs(only) <= MAX_SCALE)
        return only if is_free else None

    def take_room(self) -> None:
        if not self.room:
            raise Mismatch("there are too many factors")
        self.room -= 1

    # Operators. Each gives its operands with their labels, or None if its result is a factor.

    def layout(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        (source,) = x.args
        if x.op is ops.Transpose:
            return [(source, permuted(runs, inverse(x.attrs[0])))]
        return [(source, self.cut("".join(runs), source.shape))]

    def expand(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        return _broadcast(x, runs)

    def composite(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        term = x.op.expanded(x.args, x.attrs)
        if term.op is not ops.MatMul:
            return None
        if (operands := self.matrix_product(term, runs, key)) is not None:
            self.work[key] = _work(term)
        return operands

    def negation(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        self.scale = -self.scale
        return [(x.args[0], runs)]

    def product(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        operands = _broadcast(x, runs)
        if all(self.number(arg) is None for arg in x.args):
            self.take_room()
        return operands

    def square(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        if x.args[1].bounds.only != 2:
            return None
        base, _ = _broadcast(x, runs)
        self.take_room()
        return [base, base]

    def quotient(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        """A division waits until the end, if it divides a product and is the same for all that is summed."""
        top, (bottom, own) = _broadcast(x, runs)
        if (number := self.number(bottom)) is not None:
            self.scale /= number
            return [top]
        can_wait = set(self.current("".join(own))) <= set(self.current(self.kept)) and not self.is_scattered
        if not can_wait or not self.room or core(top[0], self.definition).op is not ops.MatMul:
            return None
        self.divisors.append(Factor(bottom, "".join(own)))
        return [top]

    def matrix_product(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        a, b = x.args
        count = x.rank - (a.rank > 1) - (b.rank > 1)
        left, right = (_spread(arg.shape[:-2], x.shape[:count], runs[:count]) for arg in x.args)
        if a.shape[-1] != b.shape[-2 if b.rank > 1 else 0]:
            return None
        self.take_room()
        inner = self.fresh(a.shape[-1])
        self.summing.append(key)
        rows, columns = runs[count : count + (a.rank > 1)], runs[count + (a.rank > 1) :]
        return [(a, (*left, *rows, inner)), (b, (*right, inner, *columns))]

    def total(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        (source,), (axes, keep) = x.args, x.attrs
        count = dims.product(source.shape[axis] for axis in axes) if x.op is ops.ReduceMean else 1
        if not isinstance(count, int) or 0 in source.shape or not self.room:
            return None
        self.count *= count
        self.summing.append(key)
        rest = iter([run for axis, run in enumerate(runs) if not keep or axis not in axes])
        return [(source, tuple([self.fresh(n) if i in axes else next(rest) for i, n in enumerate(source.shape)]))]

    def summand(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        operands = _broadcast(x, runs)
        if key not in self.sides:
            self.sums.append(Term(Ref, (key,), (), x.facts))
            return None
        self.scale *= -1 if self.sides[key] and x.op is ops.Sub else 1
        return [operands[self.sides[key]]]

    def diagonal(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        return [(x.args[0], (*runs, runs[-1]))] if x.args[0].shape[-1] == x.args[0].shape[-2] else None

    def diagonal_matrix(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        if not self.reach.zeros:
            return None
        self.identify(*runs[-2:])
        self.skips_zeros = True
        return [(x.args[0], runs[:-1])]

    def triangle(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        (source,), (upper, offset) = x.args, x.attrs
        role = {0: Role.TRIANGLE, 1: Role.STRICT_TRIANGLE}.get(offset if upper else -offset)
        if not self.reach.zeros or role is None or x.shape[-1] != x.shape[-2]:
            return None
        if self.number(source) is None:
            if role is Role.STRICT_TRIANGLE:
                return None  # its empty row stays zero, whatever the factors inside hold
            self.take_room()
        rows, columns = runs[-2:][:: -1 if upper else 1]
        self.factors.append(Factor(x, rows, role, columns))
        self.skips_zeros = True
        return [(source, runs)]

    def one_hot(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        if not self.reach.zeros:
            return None
        self.factors.append(Factor(x.args[0], "".join(runs[:-1]), Role.ONE_HOT, runs[-1]))
        self.skips_zeros = True
        return []

    def cast(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        """Zeros and ones are the same in any type."""
        return [(x.args[0], runs)] if self.reach.zeros and is_zeros_and_ones(x.args[0], self.definition) else None

    def gather(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        """One that repeats rows, or takes them from an identity. A table would be multiplied whole."""
        (source, indices), (axis,) = x.args, x.attrs
        repeats = elements(indices.shape) >= elements(source.shape[axis : axis + 1]) > 0
        pays = repeats or (self.reach.zeros and is_zeros_and_ones(source, self.definition))
        if not pays or source.facts.value or self.reach.products < 2:
            return None
        self.take_room()
        rows, end = self.fresh(source.shape[axis]), axis + indices.rank
        self.factors.append(Factor(indices, "".join(runs[axis:end]), Role.GATHER, rows))
        return [(source, (*runs[:axis], rows, *runs[end:]))]

    def scatter(self, x: Term, runs: Runs, key: Hashable) -> Operands:
        (base, indices, updates), (axis,) = x.args, x.attrs
        if indices.rank > 1:  # those of whole rows are a vector that is expanded
            spread = self.definition(indices)
            indices = spread.args[0] if spread.op is ops.Expand else indices
            if aligned(indices.shape, x.rank) != replaced((1,) * x.rank, axis, updates.shape[axis]):
                return None
        if not self.reach.zeros or base.bounds.only != 0 or 0 in updates.shape:
            return None
        self.take_room()
        rows = self.fresh(updates.shape[axis])
        self.factors.append(Factor(indices, rows, Role.SCATTER, runs[axis]))
        self.summing.append(key)
        self.skips_zeros = True
        return [(updates, replaced(runs, axis, rows))]


Operands = Sequence[tuple[Term, Runs]] | None
OPENERS: dict[Op, Callable[[_Reader, Term, Runs, Any], Operands]] = {
    **dict.fromkeys(LAYOUTS, _Reader.layout),
    **dict.fromkeys((ops.ReduceSum, ops.ReduceMean), _Reader.total),
    **dict.fromkeys((ops.Add, ops.Sub), _Reader.summand),
    ops.Expand: _Reader.expand,
    ops.Neg: _Reader.negation,
    ops.Mul: _Reader.product,
    ops.Pow: _Reader.square,
    ops.Div: _Reader.quotient,
    ops.MatMul: _Reader.matrix_product,
    ops.Diagonal: _Reader.diagonal,
    ops.DiagonalMatrix: _Reader.diagonal_matrix,
    ops.Triangle: _Reader.triangle,
    ops.OneHot: _Reader.one_hot,
    ops.Cast: _Reader.cast,
    ops.Gather: _Reader.gather,
    ops.ScatterAdd: _Reader.scatter,
}


def is_zeros_and_ones(x: Term, definition: Definition) -> bool:
    """Whether it is a one-hot matrix, an identity or a triangle of ones, in any layout."""
    while (x := structured(x, definition)).op in LAYOUTS:
        x = x.args[0]
    return x.op is ops.OneHot or (x.op in (ops.Triangle, ops.DiagonalMatrix) and x.args[0].bounds.only == 1)


def _is_composite(op: Op) -> bool:
    """Such as Gemm, which may stand for a MatMul."""
    return op.expansion is not None and (op.arity is None or op is ops.TransposedMatMul) and op is not ops.Attention


def _is_finite_constant(x: Term) -> bool:
    return x.facts.value is not None and x.bounds.finite


def _spread(shape: Shape, full: Shape, runs: Runs) -> Runs:
    """The runs of an operand that is broadcast to `full`."""
    spare = len(full) - len(shape)
    if any(own not in (1, size) for own, size in zip(shape, full[spare:])):
        raise Mismatch("an axis may or may not be broadcast")
    return tuple(["" if own == 1 else run for own, run in zip(shape, runs[spare:])])


def _broadcast(x: Term, runs: Runs) -> list[tuple[Term, Runs]]:
    return [(arg, _spread(arg.shape, x.shape, runs)) for arg in x.args]


def _work(x: Term) -> float:
    """Elements read and written, and the arithmetic of a matrix product in that unit. paths.py counts alike."""
    if x.op is ops.Gather:
        return 2 * elements(x.shape)
    if x.op is ops.ScatterAdd:
        return 2 * elements(x.shape) + SCATTERING * elements(x.args[2].shape)
    moved = sum(elements(part.shape) for part in (x, *x.args))
    return moved + (elements(x.shape) * elements(x.args[0].shape[-1:]) / DENSE if x.op is ops.MatMul else 0)
