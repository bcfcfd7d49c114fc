"""Patterns: terms with variables, and their flat form, which both egglog and a plain interpreter can match."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from eqsat.graph.constants import Constant, Literal
from eqsat.graph.types import FLOATS, NUMBERS, replaced
from eqsat.ops import Const, Fill
from eqsat.ops.facts import Attrs, Facts
from eqsat.ops.op import Number, Op, Term, Variable, as_terms, leaf

Each = leaf("each", (), lambda: None)  # type: ignore[arg-type, return-value]


@dataclass(frozen=True, eq=False)
class Kind:
    """A class of nodes that a variable can be restricted to."""

    description: str
    ops: tuple[Op, ...] | None  # None for any operator
    test: Callable[[Op, Attrs, Facts], bool]


def variable(name: str, kind: Kind | None = None) -> Term:
    """Stands for any operand or any attribute. Twice in one pattern, it stands for the same twice."""
    return Variable(name, kind)


def variables(names: str, kind: Kind | None = None) -> list[Term]:
    return [variable(name, kind) for name in names.split()]


def fill_of(op: Op, attrs: Attrs) -> Literal | None:
    """The one value of a Fill's or a Const's elements."""
    scalar: Literal | None = attrs[0] if op is Fill else attrs[0].uniform
    return scalar


def _filled_with(number: float) -> Callable[[Op, Attrs, Facts], bool]:
    return lambda op, attrs, facts: (scalar := fill_of(op, attrs)) is not None and scalar.summary.low == number


CONSTANT = Kind("a constant", (Const,), lambda op, attrs, facts: facts.dtype in NUMBERS)
SCALAR = Kind(
    "a constant of one element", (Const,), lambda op, attrs, facts: facts.dtype in NUMBERS and attrs[0].size == 1
)
FILL = Kind("one value throughout", (Const, Fill), lambda op, attrs, facts: fill_of(op, attrs) is not None)
ZEROS = Kind("all zeros", (Const, Fill), _filled_with(0))
ONES = Kind("all ones", (Const, Fill), _filled_with(1))


@cache
def _number(number: float) -> Kind:
    """A number in a pattern matches a one-element constant that is its nearest float32, or nearer, or its 16 bits."""

    def test(op: Op, attrs: Attrs, facts: Facts) -> bool:
        value: Constant = attrs[0]
        if value.size != 1 or value.dtype not in NUMBERS:
            return False
        found = value.summary.low
        if found == number or value.dtype not in FLOATS or not abs(found - number) < abs(number) / 128:
            return found == number
        exact = float(np.float32(number)) == number
        return found == float(value.dtype.type(number)) or (not exact and abs(found - number) < abs(number) * 2**-23)

    return Kind(f"the number {number:g}", (Const,), test)


@dataclass(frozen=True, eq=False, repr=False)
class AnyOf(Op):
    """Stands for any of several operators, with whatever attributes."""

    members: Collection[Op] = ()

    def __post_init__(self) -> None:
        pass  # a pattern variable is no part of the vocabulary

    def __reduce__(self) -> tuple[Any, ...]:
        return any_of, (self.name, self.members)


def any_of(name: str, ops: Iterable[Op]) -> AnyOf:
    members = tuple(ops)
    if len({op.arity for op in members}) != 1:
        raise TypeError(f"the operators that '{name}' stands for must take the same number of operands")
    return AnyOf(name, members[0].arity, (), members[0].type, None, members=members)


class AnyCall(AnyOf):
    """An AnyOf that is bound to a Call, so that one result serves patterns with different numbers of operands."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _any_call, (self.name, self.arity, tuple(self.members))


def _any_call(name: str, arity: int | None, members: Collection[Op]) -> AnyCall:
    return AnyCall(name, arity, (), lambda *operands: None, None, members=members)  # type: ignore[arg-type]


def calls(name: str, ops: Mapping[int | None, Collection[Op]], operand: Term | None = None) -> list[Term]:
    """Patterns for each of `ops`, which are given by their number of operands, or None for any number.

    `operand` may stand at any position.
    """
    patterns = []
    for arity, members in ops.items():
        head, free = _any_call(name, arity, members), [variable(f"x{i}") for i in range(arity or 1)]
        if operand is None:
            patterns.append(head(*free) if arity else head(each(free[0])))
        else:
            patterns += [head(*replaced(free, i, operand)) for i in range(len(free))]
    return patterns


def each(pattern: Term, same: Iterable[Term | AnyOf] = ()) -> Term:
    """All the operands of a Concat. A variable inside is bound to a tuple, unless it is the `same` in all."""
    return Term(Each, tuple(v.name if isinstance(v, AnyOf) else v.attrs[0] for v in same), (pattern,))


class Head(NamedTuple):
    """What an `any_of` is bound to: call it with operands."""

    op: Op
    attrs: Attrs

    def __call__(self, *operands: Any) -> Term:
        return Term(self.op, self.attrs, as_terms(operands))


class Call(NamedTuple):
    """What one of `calls` is bound to. `position` is that of the operand with a pattern of its own."""

    head: Head
    operands: tuple[Term, ...]
    position: int

    def having(self, operand: Term) -> tuple[Head, tuple[Term, ...], int]:
        """With this term in the place of that operand."""
        return self.head, replaced(self.operands, self.position, operand), self.position


class NodeFilter(NamedTuple):
    """Which nodes can stand at a site."""

    ops: Collection[Op] | None
    arity: int | None  # None where the site does not look at operands
    kind: Kind | None = None

    def admits(self, op: Op, attrs: Attrs, arity: int, facts: Facts) -> bool:
        if (self.ops is not None and op not in self.ops) or self.arity not in (None, arity):
            return False
        return self.kind is None or self.kind.test(op, attrs, facts)


# A variable's name, and under `each` the number of the operand.
Slot = tuple[str, int | None]


class Site(NamedTuple):
    """One node of a pattern. Places are numbered, and a place that occurs twice must hold one value."""

    filter: NodeFilter
    place: int
    operands: tuple[int, ...]
    term: Term
    repeat: int | None  # under `each`, the number of the operand


class Demand(NamedTuple):
    """An attribute of a site's node, or without a position its whole Head, must be a variable's value or `wanted`."""

    site: int
    position: int | None
    slot: Slot | None
    wanted: Any = None


class Flat(NamedTuple):
    """A pattern with `each` unrolled. The first site is the root, and parents precede their operands."""

    sites: tuple[Site, ...]
    places: dict[Slot, int]
    attrs: tuple[Demand, ...]
    # For each place, the site that gives its value: as its node (None), or as the operand of this number.
    origins: dict[int, tuple[int, int | None]]
    calls: tuple[Site, ...]  # those of an AnyCall


def subterms(term: Term) -> Iterator[Term]:
    yield term
    for arg in term.args:
        yield from subterms(arg)


def names_in(term: Term) -> list[str]:
    """The variables of a pattern, those for attributes and operators too."""
    names = []
    for part in subterms(term):
        if part.op is Variable:
            names.append(part.attrs[0])
        elif isinstance(part.op, AnyOf):
            names.append(part.op.name)
        else:
            names += [attr.attrs[0] for attr in part.attrs if isinstance(attr, Term)]
    return list(dict.fromkeys(names))


def repeated_in(pattern: Term) -> Term | None:
    """The operator whose operands an `each` stands for."""
    return next((part for part in subterms(pattern) if part.args and part.args[0].op is Each), None)


def flatten(pattern: Term, count: int = 0) -> Flat:
    """`count` is the number of operands that an `each` stands for."""
    sites: list[Site] = []
    places: dict[Any, int] = {}
    same = repeated.args[0].attrs if (repeated := repeated_in(pattern)) is not None else ()

    def place_of(term: Term, index: int | None) -> int:
        # One subterm object used twice is one value, as a variable is; two numbers need not be.
        name = term.attrs[0] if term.op is Variable else term
        return places.setdefault((name, None if name in same else index), len(places))

    def visit(term: Term, index: int | None) -> None:
        place = place_of(term, index)
        if any(site.place == place for site in sites):
            return
        if term.op in (Variable, Number):
            if kind := term.attrs[1] if term.op is Variable else _number(term.attrs[0]):
                sites.append(Site(NodeFilter(kind.ops, None, kind), place, (), term, index))
            return
        operands: Sequence[tuple[Term, int | None]] = [(arg, index) for arg in term.args]
        if term.args and term.args[0].op is Each:
            operands = [(term.args[0].args[0], i) for i in range(count)]
        node_filter = NodeFilter(term.op.members if isinstance(term.op, AnyOf) else (term.op,), len(operands))
        sites.append(Site(node_filter, place, tuple(place_of(*operand) for operand in operands), term, index))
        for operand in operands:
            visit(*operand)

    visit(pattern, None)
    origins: dict[int, tuple[int, int | None]] = {
        place: (i, k) for i, site in reversed([*enumerate(sites)]) for k, place in enumerate(site.operands)
    }
    named = {slot: place for slot, place in places.items() if isinstance(slot[0], str)}
    origins |= {site.place: (i, None) for i, site in enumerate(sites)}
    called = tuple(site for site in sites if isinstance(site.term.op, AnyCall) and not site.repeat)
    return Flat(tuple(sites), named, tuple(_demands(sites, same)), origins, called)


flattened = lru_cache(maxsize=1 << 13)(flatten)  # one object a pattern, so that stages recognise each other's matches


def _demands(sites: Sequence[Site], same: Collection[str]) -> Iterator[Demand]:
    for index, site in enumerate(sites):
        if isinstance(op := site.term.op, AnyOf):
            yield Demand(index, None, (op.name, None if op.name in same else site.repeat))
        for position, attr in enumerate(() if site.filter.kind else site.term.attrs):
            name = attr.attrs[0] if isinstance(attr, Term) else None
            yield Demand(index, position, name and (name, None if name in same else site.repeat), attr)


def bind(flat: Flat, heads: Sequence[Sequence[Any]], values: Callable[[int], Term]) -> dict[str, Any] | None:
    """The variables' values, given each site's operator and attributes and each place's value. None on a misfit."""
    bound: dict[Slot, Any] = {}
    for site, position, slot, wanted in flat.attrs:
        found = Head(*heads[site][:2]) if position is None else heads[site][1][position]
        if (bound.setdefault(slot, found) if slot else wanted) != found:
            return None
    for slot, place in flat.places.items():
        bound[slot] = values(place)
    for call in flat.calls:
        slot, operands = (call.term.op.name, None), tuple(map(values, call.operands))
        position = next((i for i, arg in enumerate(call.term.args) if arg.args), 0)
        bound[slot] = Call(bound[slot], operands, position)
    bindings: dict[str, Any] = {}
    for (name, index), value in bound.items():
        bindings[name] = value if index is None else (*bindings.get(name, ()), value)
    return bindings
