"""What an operator is, what is known about a value, and terms that apply the one to the other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph import dims
from eqsat.graph.constants import SMALL, Constant, Derived, Literal, constant, derived, literal
from eqsat.graph.dims import Dim, Shape, Sym
from eqsat.graph.types import BOOL, FLOAT16, INT32, INT64, NUMBERS, UNKNOWN, Array, DType, Mismatch, TensorType, aligned
from eqsat.ops import bounds as intervals
from eqsat.ops.bounds import ANYTHING, Bounds

Attrs = tuple[Any, ...]
Contents = tuple[Dim | None, ...]

MAX_CONTENTS = 64  # elements; longer integer tensors are data, not shapes
MAX_FOLD_GROWTH = 4096  # bytes that a folded constant may have beyond its operands'
MAX_FOLD_DEPTH = 24  # of weights computed from computed weights
SHAPE_DTYPES = frozenset({INT64, INT32, BOOL})

OPS: dict[str, Op] = {}


class Facts(NamedTuple):
    """What is known about a value without running the graph."""

    dtype: DType
    shape: Shape | None
    bounds: Bounds = ANYTHING
    contents: Contents | None = None  # of a small integer tensor, flattened; None for an element not known
    value: Constant | None = None
    parts: tuple[Facts, ...] = ()  # of an operator with several results
    holds: frozenset[Constant] = frozenset()  # the weights of which `value` is a copy, in whatever layout or scale

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def dims(self) -> Shape:
        """The shape, for a caller that cannot do without it."""
        if self.shape is None:
            raise Mismatch("the rank of an operand is unknown")
        return self.shape

    @property
    def elements(self) -> Shape | None:
        """The contents, if every one is known."""
        if self.contents is None or None in self.contents:
            return None
        return tuple(item for item in self.contents if item is not None)


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()  # operands broadcast, and each element depends on theirs at its place
    COMMUTATIVE = auto()
    MOVES = auto()  # only copies elements, of any type
    VIEW = auto()  # touches no element at run time
    PARTIAL = auto()  # reads no more of its first operand than it writes
    FUSED = auto()  # runtimes make one kernel of its expansion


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

    def __post_init__(self) -> None:
        OPS.setdefault(self.name, self)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def commutes(self) -> bool:
        return Trait.COMMUTATIVE in self.traits

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    def __call__(self, *args: Any) -> Term:
        count = 1 if self.arity is None else self.arity
        if len(args) != count + len(self.attrs):
            wanted = ", ".join(["a list of operands" if self.arity is None else f"{count} operands", *self.attrs])
            raise TypeError(f"{self.name} takes {wanted}, and was given {len(args)} arguments")
        operands = args[:count] if self.arity is not None else (args[0],) if isinstance(args[0], Term) else args[0]
        return Term(self, tuple([tuple(a) if type(a) is list else a for a in args[count:]]), as_terms(operands))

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
            result = self.apply(self.kernel, arrays, attrs)
        return result if isinstance(result, list) else np.asarray(result)


def _named(name: str) -> Op:
    return OPS[name]


def _operator(name: str, swap: bool = False) -> Callable[[Term, Any], Term]:
    return lambda a, b: OPS[name](b, a) if swap else OPS[name](a, b)


class Term:
    """An operator applied to terms. Patterns, right-hand sides and the meanings of a format's nodes are all terms."""

    __slots__ = ("_facts", "args", "attrs", "op")
    __array_ufunc__ = None  # so that `array * term` is a term

    def __init__(self, op: Op, attrs: Attrs, args: tuple[Term, ...], facts: Facts | None = None) -> None:
        self.op, self.attrs, self.args, self._facts = op, attrs, args, facts

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)
    __pow__, __and__, __or__ = _operator("Pow"), _operator("And"), _operator("Or")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Less", True), _operator("LessOrEqual", True)

    def __neg__(self) -> Term:
        return OPS["Neg"](self)

    def __invert__(self) -> Term:
        return OPS["Not"](self)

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


def leaf(name: str, attrs: tuple[str, ...], type: Callable[..., Facts], kernel: Callable[..., Any] | None = None) -> Op:
    return Op(name, 0, attrs, type, kernel)


def of_constant(value: Constant, holds: frozenset[Constant] = frozenset()) -> Facts:
    holds = holds or frozenset([value] if value.is_weight else [])
    if value.dtype not in NUMBERS:
        return Facts(value.dtype, value.shape)
    bounds, contents = intervals.widest(value.dtype), None
    if value.size and (isinstance(value, Literal) or value.uniform):
        low, high, nan = value.summary
        bounds = Bounds(low + 0, high + 0, nan) if low <= high else bounds
    if isinstance(value, Literal) and value.size <= MAX_CONTENTS and value.dtype in SHAPE_DTYPES:
        contents = tuple(map(int, value.array().ravel().tolist()))
    return Facts(value.dtype, value.shape, bounds, contents, value, holds=holds)


def of_type(type: TensorType) -> Facts:
    return Facts(type.dtype, type.shape, intervals.widest(type.dtype))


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


def has_symbols(attrs: Any) -> bool:
    return any(isinstance(a, Sym) or (isinstance(a, tuple) and has_symbols(a)) for a in attrs)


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
        copied = (x for x in operands if x.value and _is_copy(op, x.value, value))
        return of_constant(value, frozenset().union(*(x.holds for x in copied)))
    contents = _contents(op, attrs, operands, facts) if facts.contents is None else facts.contents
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
    return Facts(facts.dtype, facts.shape, bounds, contents)


def _is_copy(op: Op, operand: Constant, result: Constant) -> bool:
    """Whether storing both would store most of the operand twice."""
    if Trait.PARTIAL in op.traits:
        return operand.size < 2 * result.size <= 2 * operand.size
    return operand.size == result.size or (Trait.MOVES in op.traits and operand.size < result.size)


_cached = lru_cache(maxsize=1 << 15)(_infer)


def concrete(shape: Shape) -> tuple[int, ...]:
    if not dims.is_static(shape):
        raise Mismatch(f"the shape {list(shape)} is not static")
    return shape  # type: ignore[return-value]


class Unfaithful(ArithmeticError):
    """A constant has overflowed or vanished, or cannot be computed. The argument is its key."""


def fold(op: Op, attrs: Attrs, operands: Sequence[Facts], result: Facts, checked: bool = False) -> Constant | None:
    """The constant that the operands give, unless it would materialise a broadcast.

    Where it is `checked`, computing it raises Unfaithful if rounding has destroyed it.
    """
    values = tuple([facts.value for facts in operands if facts.value is not None])
    if len(values) < len(operands) or op.kernel is None or result.dtype not in NUMBERS:
        return None
    if result.shape is None or not dims.is_static(result.shape) or has_symbols(attrs):
        return None
    if len(values) == 1 and (same := _shortcut(op, attrs, values[0], result)):
        return same
    shape = concrete(result.shape)
    size = math.prod(shape)
    given = sum(value.nbytes for value in dict.fromkeys(values))
    if size * result.dtype.itemsize > given + MAX_FOLD_GROWTH:
        return None
    if op.name == "Cast" and values[0].is_weight and values[0].dtype.name.endswith("int8") and result.dtype.kind == "f":
        return None  # a quantized weight stays one
    if _is_unsettled_extreme(op, values):
        return None

    checked = checked and result.dtype.kind == "f" and size > 0 and Trait.MOVES not in op.traits
    key = (op, attrs, values, checked)

    def compute(*arrays: Array) -> Array:
        try:
            array: Array = op.run(arrays, attrs).astype(result.dtype, copy=False)
        except (IndexError, ZeroDivisionError, ValueError) as error:
            raise Unfaithful(key) from error
        if checked and not _survived_rounding(op, arrays, array):
            raise Unfaithful(key)
        if array.dtype == FLOAT16 and op.name != "Cast" and _only_halves_overflow(op, attrs, arrays, array):
            raise Unfaithful(key)
        return array

    if all(isinstance(value, Literal) for value in values) and size <= SMALL:
        try:
            return literal(compute(*(value.array() for value in values)))
        except Unfaithful:
            if checked:
                raise
            return None  # left to the runtime, if it is ever reached
    if any(isinstance(value, Derived) and value.depth >= MAX_FOLD_DEPTH for value in values):
        return None
    return derived(key, (result.dtype, shape), compute, values)


def _is_unsettled_extreme(op: Op, values: Sequence[Constant]) -> bool:
    """Runtimes disagree on a maximum among NaNs, and ONNX Runtime's pools give the lowest finite float for -inf."""
    if op.name in ("MaxPool", "GlobalMaxPool"):
        return values[0].summary.nan or values[0].summary.low == -math.inf
    return op.name in ("ReduceMax", "ReduceMin") and values[0].summary.nan


def _shortcut(op: Op, attrs: Attrs, value: Constant, result: Facts) -> Constant | None:
    """A weight that is moved there and back is the same weight. Otherwise rules would find new ones for ever."""
    if op.name == "Identity" or (op.name in ("Reshape", "Cast") and result.type == (value.dtype, value.shape)):
        return value
    if op.name == "Transpose" and list(attrs[0]) == sorted(attrs[0]):
        return value
    if op.name in ("Reshape", "Transpose", "Neg") and isinstance(value, Derived) and value.key[0] is op:
        if op.name == "Neg":
            return value.operands[0]
        if op.name == "Transpose":
            attrs = (tuple(value.key[1][0][axis] for axis in attrs[0]),)
        return fold(op, attrs, [of_constant(value.operands[0])], result)
    return None


def _only_halves_overflow(op: Op, attrs: Attrs, operands: Sequence[Array], result: Array) -> bool:
    """A runtime may go on in float32, where a float16 result has not overflowed."""
    if not (infinite := np.isinf(result)).any():
        return False
    wide = op.run([x.astype(np.float32) if x.dtype == FLOAT16 else x for x in operands], attrs)
    return bool((infinite & np.isfinite(wide)).any())


def _survived_rounding(op: Op, operands: Sequence[Array], result: Array) -> bool:
    largest, limits = max(-result.min(), result.max()), np.finfo(result.dtype)
    if op.name in ("Mul", "Div", "MatMul") and largest < limits.smallest_normal * (16 if limits.bits < 32 else 1):
        return not all(operand.any() for operand in operands)
    if op.name == "Mul" and limits.bits < 32 and _has_lost_a_channel(operands, result):
        return False
    return bool(np.isfinite(largest))


def _has_lost_a_channel(operands: Sequence[Array], product: Array) -> bool:
    """A channel is what one element of the smaller factor scales."""
    scale, weight = sorted(operands, key=np.size)
    axes = tuple(axis for axis, size in enumerate(aligned(scale.shape, product.ndim)) if size == 1)
    vanished = np.abs(product).max(axes) < np.finfo(product.dtype).smallest_normal / 4
    return bool((vanished & ((scale != 0) & (weight != 0)).any(axes)).any())


def _contents(op: Op, attrs: Attrs, operands: Sequence[Facts], result: Facts) -> Contents | None:
    if result.dtype not in SHAPE_DTYPES or not any(facts.contents is not None for facts in operands):
        return None
    if not all(_is_short(facts) for facts in (result, *operands)) or has_symbols(attrs):
        return None
    arrays = [_symbolic_array(facts) for facts in operands]
    if Trait.MOVES in op.traits:
        if op.arity == 2:  # the second operand holds indices
            if operands[1].value is None:
                return None
            arrays[1] = operands[1].value.array()
        try:
            items = op.run(arrays, attrs).ravel().tolist()
        except (IndexError, ValueError):
            return None
    elif op.symbolic and all(facts.dtype in SHAPE_DTYPES for facts in operands):
        rows = zip(*(array.ravel().tolist() for array in np.broadcast_arrays(*arrays)))
        items = [None if None in row else _unwrapped(op.symbolic(*row, *attrs), result.dtype) for row in rows]
    else:
        return None
    return tuple(items) if any(item is not None for item in items) or not items else None


def _is_short(facts: Facts) -> bool:
    return (
        facts.shape is not None
        and dims.is_static(facts.shape)
        and dims.span(dims.product(facts.shape))[1] <= MAX_CONTENTS
    )


def _symbolic_array(facts: Facts) -> Array:
    array = np.empty(concrete(facts.dims), object)
    if facts.contents is not None:
        array.reshape(-1)[:] = facts.contents
    return array


def _unwrapped(item: Dim | None, dtype: DType) -> Dim | None:
    """`item`, unless the arithmetic of `dtype` may have wrapped it. Sizes are taken to fit 32 bits."""
    if isinstance(item, Sym):
        return item if all(abs(factor) < 2 ** (16 if dtype == INT32 else 31) for _, factor in item.terms) else None
    return item if item is None or intervals.widest(dtype).has(item) else None
