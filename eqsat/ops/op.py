"""Operators, terms that apply them, and the facts of their results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import Constant, Derived, Literal, constant, literal, unhalved
from eqsat.graph.dims import Dim, Shape
from eqsat.graph.types import HALVES, UNKNOWN, Array, DType, Mismatch
from eqsat.ops import bounds as intervals
from eqsat.ops.axes import Axes
from eqsat.ops.bounds import ANYTHING, Bounds
from eqsat.ops.contents import contents_of
from eqsat.ops.facts import Attrs, Facts, Trait, concrete, of_constant
from eqsat.ops.folding import fold

if TYPE_CHECKING:
    from eqsat.ops.attributes import Attribute
    from eqsat.ops.draws import Place

OPS: dict[str, Op] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An operator of the core vocabulary. Calling it with its operands, then its attributes, gives a Term.

    Each function here takes the operands (as one list if `arity` is None), then the attributes.
    """

    name: str
    arity: int | None
    attrs: tuple[str, ...]
    type: Callable[..., Facts]  # of Facts; raises Mismatch
    kernel: Callable[..., Any] | None  # of arrays
    traits: Trait = Trait.NONE
    bounds: Callable[..., Bounds] | None = None  # of Facts, over the reals
    symbolic: Callable[..., Dim | None] | None = None  # of one element of each operand's contents
    finite: Callable[..., bool] | None = None  # of Facts: whether finite operands give a finite result; default yes
    flops: Callable[..., float] | None = None  # of concrete shapes, for each element of the result; default one
    expansion: Callable[..., Term] | None = None  # of Terms: the same in simpler operators
    axes: Axes | None = None  # what it does with each axis
    folds: Callable[..., bool] | None = None  # of Constants: whether these may be folded; default yes
    shortcut: Callable[..., Constant | None] | None = None  # of Constants: the result, where it needs no computing
    mask: int | None = None  # the number of the operand that may be an attention mask
    attributes: Mapping[str, Attribute] = field(default_factory=dict)  # where the name alone does not say what it takes
    doc: str = ""  # "operands: what it computes"
    # For the checks of rules.
    kinds: str = "f"  # numpy's kinds of the element types that it works on; one that MOVES works on all
    counts: tuple[int, ...] = (2, 2, 3, 1)  # the numbers of operands to pick from, if `arity` is None
    draw: Callable[[Place], object] | None = None  # asks for operands and attributes; by default they are guessed
    # For the prover, where the kernel cannot run on formulas and there is no expansion: see ops/formulas.py.
    formula: Callable[..., Any] | None = None
    float_formula: Callable[..., Any] | None = None  # in its place, if `formula` holds over the reals alone

    def __post_init__(self) -> None:
        OPS.setdefault(self.name, self)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def commutes(self) -> bool:
        return Trait.COMMUTATIVE in self.traits

    @cached_property
    def widens(self) -> bool:
        """Whether it computes 16-bit floats in float32, as runtimes do. A user's kernel gets them as they are."""
        return self.name in OPS and not self.traits & (Trait.MOVES | Trait.VIEW)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    @property
    def parameters(self) -> str:
        return ", ".join(["a list of operands" if self.arity is None else f"{self.arity} operands", *self.attrs])

    @cached_property
    def _attributes(self) -> tuple[Attribute, ...]:
        from eqsat.ops.attributes import attribute

        return tuple(attribute(self, name) for name in self.attrs)

    def __call__(self, *args: Any, **keywords: Any) -> Term:
        count = 1 if self.arity is None else self.arity
        attrs: Sequence[Any] = args[count:]
        if keywords or len(args) != count + len(self.attrs):
            from eqsat.ops.attributes import gathered

            if not count <= len(args) <= count + len(self.attrs):
                raise TypeError(f"{self.name} takes {self.parameters}, and was given {len(args)} arguments")
            attrs = gathered(self, attrs, keywords)
        operands = args[:count] if self.arity is not None else (args[0],) if isinstance(args[0], Term) else args[0]
        terms = as_terms(operands)
        return Term(self, self.normalized(attrs, terms) if attrs else (), terms)

    def normalized(self, attrs: Sequence[Any], operands: Sequence[Term]) -> Attrs:
        """The attributes in the form that terms hold: see ops/attributes.py. A pattern's variables stay."""
        normal = []
        for kind, value in zip(self._attributes, attrs):
            try:
                normal.append(value if type(value) is Term else kind.normal(value, operands))
            except (TypeError, ValueError, OverflowError):
                raise Mismatch(f"{self}: {self.attrs[len(normal)]} is {kind.takes}, and not {value!r:.60}") from None
            except Mismatch as error:
                raise Mismatch(f"{self}: {error}") from None
        return tuple(normal)

    def apply(self, function: Callable[..., Any], operands: Sequence[Any], attrs: Attrs) -> Any:
        return function(list(operands), *attrs) if self.arity is None else function(*operands, *attrs)

    def expanded(self, operands: Sequence[Term], attrs: Attrs) -> Term:
        if self.expansion is None:
            raise Mismatch(f"{self.name} has no expansion")
        term: Term = self.apply(self.expansion, operands, attrs)
        return term

    def run(self, arrays: Sequence[Array], attrs: Attrs) -> Any:
        if self.kernel is None:
            raise Mismatch(f"{self.name} has no kernel")
        with np.errstate(all="ignore"):
            if self.widens and any(getattr(array, "dtype", None) in HALVES for array in arrays):
                dtype = self.apply(self.type, [Facts(x.dtype, x.shape) for x in arrays], attrs).dtype
                return self.run([*map(unhalved, arrays)], attrs).astype(dtype)
            result = self.apply(self.kernel, arrays, attrs)
        return result if isinstance(result, list) else np.asarray(result)


class _Help(str):
    """The docstring of the class Op. Read from an operator, as `help(Conv)` does, it gives that one's reference."""

    def __get__(self, op: Op | None, owner: type) -> str:
        from eqsat.ops.reference import described

        return str(self) if op is None else described(op)


Op.__doc__ = _Help(Op.__doc__)


def _named(name: str) -> Op:
    return OPS[name]


def _operator(name: str, swap: bool = False) -> Callable[[Term, Any], Term]:
    return lambda a, b: OPS[name](b, a) if swap else OPS[name](a, b)


class Term:
    """An operator applied to terms. Patterns, right-hand sides and the meanings of a format's nodes are all terms."""

    __slots__ = ("_facts", "args", "attrs", "op")
    __array_ufunc__ = None  # so that `array * term` is a term
    __iter__ = None  # or Python would iterate by indexing

    def __init__(self, op: Op, attrs: Attrs, args: tuple[Term, ...], facts: Facts | None = None) -> None:
        self.op, self.attrs, self.args, self._facts = op, attrs, args, facts

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __and__, __or__ = _operator("And"), _operator("Or")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Less", True), _operator("LessOrEqual", True)

    def __neg__(self) -> Term:
        return OPS["Neg"](self)

    def __invert__(self) -> Term:
        return OPS["Not"](self)

    def __getitem__(self, index: Any) -> Term:
        from eqsat.ops.indexing import indexed

        return indexed(self, index)

    @property
    def T(self) -> Term:
        """With the axes reversed."""
        return OPS["Transpose"](self)

    def __bool__(self) -> bool:
        raise TypeError("a term is neither true nor false; compare its .shape, .bounds or .array instead")

    def __repr__(self) -> str:
        from eqsat.ops.notation import written

        return written(self)

    @property
    def facts(self) -> Facts:
        if self._facts is None:
            self._facts = infer(self.op, self.attrs, tuple([arg.facts for arg in self.args]))
        return self._facts

    @property
    def dtype(self) -> DType:
        return (self._facts or self.facts).dtype

    @property
    def shape(self) -> Shape:
        return (self._facts or self.facts).shape or self.facts.dims

    @property
    def rank(self) -> int:
        return len((self._facts or self.facts).shape or self.facts.dims)

    @property
    def bounds(self) -> Bounds:
        return self.facts.bounds

    @property
    def value(self) -> Constant:
        if (value := self.facts.value) is None:
            raise Mismatch("an operand is not constant")
        return value

    @property
    def array(self) -> Array:
        return self.value.array()


def leaf(
    name: str, attrs: tuple[str, ...], type: Callable[..., Facts], kernel: Callable[..., Any] | None = None, **more: Any
) -> Op:
    return Op(name, 0, attrs, type, kernel, **more)


Const = leaf("Const", ("value",), of_constant, lambda value: value.array())
# A value that exists already, under a key that its owner chose: an e-node's id, or a name in a graph.
Ref = leaf("Ref", ("key",), lambda key: Facts(UNKNOWN, None))
# A Python number in a pattern, before an operand has given it a type.
Number = leaf("Number", ("value",), lambda value: Facts(UNKNOWN, ()))
Variable = leaf("Variable", ("name", "kind"), lambda name, kind: Facts(UNKNOWN, None))


def ref(key: Any, facts: Facts) -> Term:
    return Term(Ref, (key,), (), facts)


def const(value: Any, dtype: DType | None = None) -> Term:
    """A constant term from a number, a list or an array."""
    with np.errstate(over="ignore"):
        return Term(Const, (constant(np.asarray(value, dtype)),), ())


def as_terms(operands: Sequence[Any]) -> tuple[Term, ...]:
    """Numbers and arrays become constants with the element type of the last term beside them."""
    for operand in operands:
        if not isinstance(operand, Term):
            break
    else:
        return tuple(operands)
    like = next((term for term in reversed(operands) if isinstance(term, Term)), None)
    if like is not None and is_pattern(like):
        return tuple(term if isinstance(term, Term) else Number(term) for term in operands)
    dtype = None if like is None else like.dtype
    return tuple(term if isinstance(term, Term) else const(term, dtype) for term in operands)


def is_pattern(term: Term) -> bool:
    return term.op is Variable or (term._facts is None and any(map(is_pattern, term.args)))


def infer(op: Op, attrs: Attrs, operands: tuple[Facts, ...]) -> Facts:
    """The facts of a result, from those of the operands."""
    for value in (attrs[0],) if op is Const else [facts.value for facts in operands]:
        if value is not None and not isinstance(value, Literal):
            return _infer(op, attrs, operands)  # a cache would keep the weight's file open
    return _cached(op, attrs, operands)


def _infer(op: Op, attrs: Attrs, operands: tuple[Facts, ...]) -> Facts:
    facts: Facts = op.apply(op.type, operands, attrs)
    if op is Const or facts.value is not None or facts.parts:
        return facts
    if facts.contents is None and (value := fold(op, attrs, operands, facts)):
        if not isinstance(value, Derived | Literal):  # a shortcut has led back to a weight of the file
            return of_constant(value)
        copied = (x for x in operands if x.value and _is_copy(op, x.value, x.holds, value))
        return of_constant(value, frozenset().union(*(x.holds for x in copied)))
    contents = contents_of(op, attrs, operands, facts) if facts.contents is None else facts.contents
    if contents is not None and None not in contents and dims.is_static(contents):
        return of_constant(literal(np.array(contents, facts.dtype).reshape(concrete(facts.dims))))
    if contents and None not in contents:
        spans = [dims.span(item) for item in contents if item is not None]
        limit = intervals.widest(facts.dtype)
        bounds = Bounds(max(min(s[0] for s in spans), limit.low), min(max(s[1] for s in spans), limit.high))
    elif op.bounds:
        bounds = intervals.fit(op.apply(op.bounds, operands, attrs), facts.dtype)
    else:
        bounds = intervals.widest(facts.dtype) if facts.bounds is ANYTHING else facts.bounds
    return Facts(facts.dtype, facts.shape, bounds, contents, element=facts.element)


def _is_copy(op: Op, operand: Constant, holds: frozenset[Constant], result: Constant) -> bool:
    """Whether storing both would store most of the operand twice, or most of a weight that it `holds`."""
    if Trait.PARTIAL in op.traits:
        return min((weight.size for weight in holds), default=operand.size) < 2 * result.size <= 2 * operand.size
    return operand.size == result.size or (Trait.MOVES in op.traits and operand.size < result.size)


_cached = lru_cache(maxsize=1 << 15)(_infer)
