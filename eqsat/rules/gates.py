"""A branch that is multiplied by a gate of mostly zeros, computed on the other rows alone."""

from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import reduce
from itertools import islice

from eqsat import ops
from eqsat.graph import Dim, dims
from eqsat.graph.layouts import permuted
from eqsat.graph.types import INT64, INTEGERS
from eqsat.ops import Term, Trait
from eqsat.ops.facts import concrete
from eqsat.ops.selecting import Compress, Scatter
from eqsat.ops.statistics import CumSum
from eqsat.ops.windows import WHOLE
from eqsat.rules import filled
from eqsat.rules.channels import layer_of
from eqsat.rules.contraction import key_of
from eqsat.rules.moves import between, reshaped, sliced
from eqsat.rules.ranges import has_finite_slope
from eqsat.rules.rule import folded
from eqsat.rules.structures import Definition

MOST_STEPS = 48  # operators behind a value that are looked at
MOST_EXPERTS = 1024


def density(x: Term, definition: Definition, depth: int = 10) -> Fraction:
    """The share of its elements that the graph itself lets be other than zero, on average. It only steers prices."""
    if x.bounds.only == 0:
        return Fraction(0)
    term = definition(x)
    op, args = term.op, term.args
    if x.facts.value or not depth or any(arg.facts.shape is None and not arg.facts.parts for arg in args):
        return Fraction(1)
    inner = (density(arg, definition, depth - 1) for arg in args)
    if op is Scatter and args[0].bounds.only == 0:
        return _share(args[1].shape[term.attrs[0]], x.shape[term.attrs[0]])
    if op is ops.OneHot:
        return _share(1, term.attrs[0])
    if op is ops.Equal and args[0].dtype in INTEGERS:  # one of the indices that there are
        count = max(arg.bounds.high - arg.bounds.low for arg in args) + 1
        return _share(1, int(count) if count <= MOST_EXPERTS else 1)
    if op in (ops.Mul, ops.And) or (op is ops.Where and args[2].bounds.only == 0):
        return min(islice(inner, 2))
    if op in (ops.ReduceSum, ops.ReduceMax):
        terms = dims.product(permuted(args[0].shape, term.attrs[0]))
        return min(next(inner) * terms, Fraction(1)) if isinstance(terms, int) else Fraction(1)
    copies = Trait.MOVES in op.traits and op not in (ops.Pad, ops.Concat, Scatter)
    return next(inner) if copies or op in (ops.Cast, ops.Div, ops.Pick) else Fraction(1)


def _share(count: Dim, length: Dim) -> Fraction:
    is_known = isinstance(count, int) and isinstance(length, int) and count < length
    return Fraction(*concrete((count, length))) if is_known else Fraction(1)


def _ancestors(x: Term, definition: Definition) -> set[Hashable]:
    values, seen = [x], {key_of(x)}
    for value in values:
        for arg in definition(value).args if len(seen) < MOST_STEPS else ():
            if key_of(arg) not in seen:
                seen.add(key_of(arg))
                values.append(arg)
    return seen


def _data(term: Term) -> tuple[Term, ...]:
    """The operands other than a product's weight."""
    return term.args[:1] if term.op is ops.MatMul else term.args


def _by_row(term: Term) -> bool:
    """Whether each row of its result is made from that row of its operands, and is finite if those are."""
    if term.op is ops.Reshape:
        return term.args[0].shape[-1:] == term.shape[-1:]
    if term.op is ops.Slice:
        return set(term.attrs[0][:-1]) == {WHOLE}
    is_alone = Trait.ELEMENTWISE in term.op.traits and has_finite_slope(term.op, term.args, term.attrs)
    return is_alone or bool(layer_of(term) and term.op is ops.MatMul)


class Branch:
    """The operators that only the gated value needs. They start from `sources`, which the gate may need too."""

    def __init__(self, y: Term, gate: Term, definition: Definition) -> None:
        self.lead, self.rows, self.definition = y.shape[:-1], dims.product(y.shape[:-1]), definition
        self.shared, self.sources = _ancestors(gate, definition), dict[Hashable, Term]()
        self.steps: dict[Hashable, Term] = {}  # in execution order
        self.read(y)

    def fits(self, x: Term) -> bool:
        if x.facts.value:
            return x.value.size == dims.product(x.shape[-1:])
        return x.rank > 1 and x.shape[:-1] in (self.lead, (self.rows,))

    def read(self, x: Term) -> None:
        if x.facts.value or (key := key_of(x)) in self.steps or key in self.sources:
            return
        term = self.definition(x)
        if term.op.expansion and not term.op.traits & (Trait.ELEMENTWISE | Trait.NORMALIZES):
            term = term.op.expanded(term.args, term.attrs)
        if term.op is ops.Pick and (split := self.definition(term.args[0])).op is ops.Split:
            (axis, sizes), (index,) = split.attrs, term.attrs
            term = between(split.args[0], axis, sum(sizes[:index]), sum(sizes[: index + 1]))
        term = folded(term)
        data = _data(term)
        is_own = key not in self.shared and len(self.steps) < MOST_STEPS
        if is_own and data and not any(arg.facts.parts for arg in data) and all(map(self.fits, data)) and _by_row(term):
            self.steps[key] = term  # for the count, and again behind its operands
            for arg in data:
                self.read(arg)
            self.steps[key] = self.steps.pop(key)
        else:
            self.sources[key] = x

    def matrix(self, x: Term) -> Term:
        return reshaped(x, (self.rows, x.shape[-1]))

    def on(self, indices: Term) -> Term:
        """The gated value's rows at these indices, as a matrix."""
        done = {key: ops.Gather(self.matrix(x), indices, 0) for key, x in self.sources.items()}
        for key, term in self.steps.items():
            args = [reshaped(x, x.shape[-1:]) if x.facts.value else done[key_of(x)] for x in _data(term)]
            if term.op in (ops.Reshape, ops.Slice):
                done[key] = args[0] if term.op is ops.Reshape else sliced(args[0], (WHOLE, term.attrs[0][-1]))
            else:
                done[key] = Term(term.op, term.attrs, (*args, *term.args[len(args) :]))
        return done[key]


def on_rows(is_open: Term, share: Fraction, name: str, compute: Callable[[Term], Term]) -> Term:
    """What `compute` gives for the indices of the open rows, with zeros for the others. `name` is for their number."""
    (rows,), ones = is_open.shape, ops.Cast(is_open, INT64)
    count = dims.expecting(name, dims.floordiv(rows * share.numerator, share.denominator))
    taken = compute(Term(Compress, (count,), (ops.Range(0, rows, 1, INT64), is_open)))
    # The open rows are numbered from 1, and the others get the zeros in row 0.
    table = ops.Concat([filled(taken, 0, (1, *taken.shape[1:])), taken], 0)
    return ops.Gather(table, CumSum(ones, 0, False, False) * ones, 0)


def routed(root: Term, gate: Term, y: Term, definition: Definition) -> Term | None:
    """`gate * y`. A row with a NaN is computed whatever its gate, so that no NaN is lost."""
    if y.rank < 2 or y.facts.value or gate.shape != (*y.shape[:-1], 1):
        return None
    if not 0 < (share := density(gate, definition)) <= 1 / 2:
        return None
    branch = Branch(y, gate, definition)
    if not branch.sources or not any(term.op is ops.MatMul for term in branch.steps.values()):
        return None
    is_shut = ops.Equal(reshaped(gate, (branch.rows,)), 0)
    missing = (ops.IsNaN(ops.ReduceSum(branch.matrix(x), (1,), False)) for x in branch.sources.values())
    is_open = reduce(ops.Or, missing, ~is_shut)
    return gate * reshaped(on_rows(is_open, share, f"rows{key_of(root)}", branch.on), y.shape)
