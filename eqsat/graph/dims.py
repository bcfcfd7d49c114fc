"""Symbolic dimensions: integer polynomials over named sizes and a few functions of them.

Values are interned, so two expressions are provably equal exactly when they are the same object.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

Span = tuple[float, float]

# An expression nested deeper than this becomes a plain unknown size, which bounds every recursion here.
MAX_DEPTH = 16
MAX_TERMS = 64
FEW_TERMS = 6  # up to here a polynomial's span takes into account how its quotients depend on its other terms

_atoms: WeakValueDictionary[tuple[Any, ...], Atom] = WeakValueDictionary()
_syms: WeakValueDictionary[tuple[Any, ...], Sym] = WeakValueDictionary()


class Atom:
    """A named size (`kind` is "size"), or a function of other dimensions."""

    __slots__ = ("__weakref__", "args", "depth", "key", "kind", "name", "span")
    kind: str
    name: str
    args: Shape
    span: Span
    depth: int
    key: str  # orders atoms the same way in every process

    def __str__(self) -> str:
        if self.kind == "floordiv":
            top = str(self.args[0])
            return f"({f'({top})' if ' ' in top else top}//{self.args[1]})"
        return self.name if self.kind == "size" else f"{self.kind}({', '.join(map(str, self.args))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _atom, (self.kind, self.name, self.args, self.span)


class Sym:
    """A dimension that is not a plain number."""

    __slots__ = ("__weakref__", "span", "terms")
    terms: tuple[tuple[Monomial, int], ...]
    span: Span

    def __add__(self, other: Dim) -> Dim:
        return _polynomial([*self.terms, *terms_of(other)])

    def __mul__(self, other: Dim) -> Dim:
        pairs = ((a + b, i * j) for a, i in self.terms for b, j in terms_of(other))
        return _polynomial((tuple(sorted(atoms, key=_key)), factor) for atoms, factor in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        def text(atoms: Monomial, factor: int) -> str:
            return "*".join([str(factor)] * (factor != 1 or not atoms) + [str(atom) for atom in atoms])

        return " + ".join(text(*term) for term in reversed(self.terms)).replace("+ -", "- ")

    def __reduce__(self) -> tuple[Any, ...]:
        return _polynomial, (self.terms,)

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is nothing more."""
        (atoms, factor), *rest = self.terms
        return atoms[0] if not rest and factor == 1 and len(atoms) == 1 else None


Dim = int | Sym
Shape = tuple[Dim, ...]
Monomial = tuple[Atom, ...]


def size(name: str, low: int = 0, high: float = math.inf) -> Sym:
    """The dimension of this name: by default any number from zero up."""
    return _lift(_atom("size", name, (), (low, high)))


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Sym) else (((), dim),)


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    return _polynomial(terms)


def span(dim: Dim) -> Span:
    """The least and the greatest value that `dim` can take, or wider."""
    return dim.span if isinstance(dim, Sym) else (dim, dim)


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    symbolic: Dim = 1
    for dim in dims:
        if isinstance(dim, Sym):
            symbolic = dim if symbolic == 1 else dim * symbolic
        else:
            number *= dim
    return symbolic if number == 1 else symbolic * number


def total(dims: Iterable[Dim]) -> Dim:
    """The sum. The two sides of a cut, `min(n, k)` and `max(n - k, 0)`, make `n` again."""
    result = _polynomial(term for dim in dims for term in terms_of(dim))
    parts = {_lift(atoms[0]) for atoms, factor in terms_of(result) if len(atoms) == 1 and factor == 1}
    for head in sorted(parts, key=_text):
        for whole, cut in itertools.permutations(_arguments(head, "min"), 2):
            if head in parts and (tail := maximum(whole - cut, 0)) in parts:
                parts -= {head, tail}
                result = result - head - tail + whole
    return result


def is_static(dims: Iterable[Any]) -> bool:
    return Sym not in map(type, dims)


def all_positive(shape: Iterable[Dim]) -> bool:
    return all(span(dim)[0] > 0 for dim in shape)


def never_negative(dim: Dim, given: Iterable[Dim] = ()) -> bool:
    """Whether `dim >= 0` follows from the `given` dimensions being sizes, as `n - 1 >= 0` does from `2*n - 1`."""
    if span(dim)[0] >= 0:
        return True
    for known in given:
        if span(dim - known)[0] >= 0:
            return True
        match terms_of(known), terms_of(dim):
            case (((), b), ((n,), a)), (((), d), ((m,), c)) if n is m and a > 0 and c > 0 and c * -(b // a) + d >= 0:
                return True
    return False


def exact_quotient(top: Dim, bottom: Dim) -> Dim | None:
    """`top / bottom` where that is a polynomial."""
    if bottom == 0:
        return None
    lead, lead_factor = terms_of(bottom)[-1]
    quotient: Dim = 0
    for _ in range(MAX_TERMS):
        if top == 0:
            return quotient
        atoms, factor = terms_of(top)[-1]
        rest = list(atoms)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        step = _polynomial([(tuple(rest), factor // lead_factor)])
        quotient, top = quotient + step, top - step * bottom
    return None


def floordiv(top: Dim, bottom: Dim) -> Dim:
    """`top // bottom`, for a positive `bottom`."""
    if isinstance(top, int) and isinstance(bottom, int):
        return top // bottom
    if (quotient := exact_quotient(top, bottom)) is not None:
        return quotient
    low = 0 if span(top)[0] >= 0 else -math.inf
    if isinstance(bottom, Sym):
        for quotient in (0, -1):
            if span(rest := top - quotient * bottom)[0] >= 0 and span(bottom - rest)[0] > 0:
                return quotient
        return _function("floordiv", (top, bottom), (low, math.inf))
    if next((factor for atoms, factor in reversed(terms_of(top)) if atoms and factor % bottom), 0) < 0:
        return -floordiv(bottom - 1 - top, bottom)  # so that padding to a multiple of 4 gives 4*((n + 3)//4)
    whole = _polynomial((atoms, factor // bottom) for atoms, factor in terms_of(top))
    rest = top - whole * bottom
    if (common := math.gcd(bottom, *(factor for atoms, factor in terms_of(rest) if atoms))) > 1:
        return whole + floordiv(_polynomial((a, f // common) for a, f in terms_of(rest)), bottom // common)
    offset = dict(terms_of(rest)).get((), 0)
    inner = rest - offset
    if isinstance(inner, Sym) and (atom := inner.atom) and atom.kind == "floordiv" and isinstance(atom.args[1], int):
        return whole + floordiv(atom.args[0] + offset * atom.args[1], atom.args[1] * bottom)
    low, high = (end if math.isinf(end) else end // bottom for end in span(rest))
    return whole + _function("floordiv", (rest, bottom), (low, high))


def minimum(a: Dim, b: Dim) -> Dim:
    low, high = span(a - b)
    if high <= 0 or b in _arguments(a, "min"):
        return a
    if low >= 0 or a in _arguments(b, "min"):
        return b
    return _function("min", _ordered((a, b)), (min(span(a)[0], span(b)[0]), min(span(a)[1], span(b)[1])))


def maximum(a: Dim, b: Dim) -> Dim:
    low, high = span(a - b)
    if low >= 0 or b in _arguments(a, "max"):
        return a
    if high <= 0 or a in _arguments(b, "max"):
        return b
    return _function("max", _ordered((a, b)), (max(span(a)[0], span(b)[0]), max(span(a)[1], span(b)[1])))


def position(index: Dim, length: Dim) -> Dim:
    """Where a slice's bound falls in an axis: a negative one counts from the end, and both are clamped."""
    if never_negative(index, [length]):
        return length if index == length else minimum(index, length) if index != 0 else 0
    if span(index)[1] < 0:
        return maximum(index + length, 0)
    return _function("position", (index, length), (0, math.inf))


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The size that two broadcast to wherever they do, or None if they never do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int):
        return None if isinstance(b, int) else a
    if isinstance(b, int):
        return b
    for whole, cut in ((a, b), (b, a)):
        # A table cut to length n has n rows or all of its own, and then it fits only if it has one.
        if whole in (ends := _arguments(cut, "min")) and all(end is whole or span(end)[0] >= 1 for end in ends):
            return whole
    parts = {part: None for dim in (a, b) for part in broadcast_parts(dim)}
    return _function("broadcast", _ordered(parts), (0, math.inf))


def expecting(name: str, expected: Dim) -> Dim:
    """A size that the data decide. With a default for unknown sizes, as in pricing, it evaluates to `expected`."""
    return _function("expected", (size(f"?{name}"), expected), (0, math.inf))


def is_expected(dim: Dim) -> bool:
    return bool(_arguments(dim, "expected"))


def broadcast_parts(dim: Dim) -> Shape:
    return _arguments(dim, "broadcast") or (dim,)


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "expected": lambda unknown, expected: expected,
    "min": min,
    "max": max,
    "position": lambda index, length: min(index, length) if index >= 0 else max(index + length, 0),
    "broadcast": lambda *sizes: next((n for n in sizes if n != 1), 1),
}


def evaluate(dim: Dim, sizes: Mapping[str, int], default: int | None = None) -> int:
    """The value of `dim`. A size that is not given is `default`, or a KeyError without one."""

    def of(atom: Atom) -> int:
        if atom.kind == "size":
            return sizes[atom.name] if default is None else sizes.get(atom.name, default)
        return _FUNCTIONS[atom.kind](*(evaluate(arg, sizes, default) for arg in atom.args))

    return sum(factor * math.prod(map(of, atoms)) for atoms, factor in dim.terms) if isinstance(dim, Sym) else dim


def names_in(dim: Dim) -> set[str]:
    """Of the sizes on which `dim` depends."""
    atoms = (atom for monomial, _ in terms_of(dim) for atom in monomial)
    return {name for atom in atoms for name in ([atom.name] if atom.kind == "size" else _names_in_all(atom.args))}


def _names_in_all(dims: Iterable[Dim]) -> set[str]:
    return set().union(*map(names_in, dims))


def is_vague(dim: Dim) -> bool:
    """Whether it rests on a size without a name, or on a maximum that a least size might decide."""
    atoms = (atom for monomial, _ in terms_of(dim) for atom in monomial)
    return any(atom.kind == "max" or atom.name.startswith("?") or any(map(is_vague, atom.args)) for atom in atoms)


def with_least(dim: Dim, least: Mapping[str, int]) -> Dim:
    """`dim` over sizes that range from these values up, and simplified by that."""

    def of(atom: Atom) -> Dim:
        if atom.kind == "size":
            low, high = atom.span
            return size(atom.name, least[atom.name], high) if low < least.get(atom.name, low) <= high else _lift(atom)
        args = tuple(with_least(arg, least) for arg in atom.args)
        if atom.kind in ("min", "max") or (atom.kind == "floordiv" and span(args[1])[0] > 0):
            return {"min": minimum, "max": maximum, "floordiv": floordiv}[atom.kind](*args)
        return _function(atom.kind, args, atom.span)

    return total(product(map(of, atoms)) * factor for atoms, factor in terms_of(dim)) if least else dim


def renamed(dim: Dim, names: Mapping[str, str]) -> Dim:
    def of(atom: Atom) -> Dim:
        if atom.kind == "size":
            return _lift(_atom("size", names.get(atom.name, atom.name), (), atom.span))
        args = tuple(renamed(arg, names) for arg in atom.args)
        return _function(atom.kind, _ordered(args) if atom.kind in ("min", "max", "broadcast") else args, atom.span)

    return sum(product(map(of, atoms)) * factor for atoms, factor in terms_of(dim))


def _key(atom: Atom) -> str:
    return atom.key


def _text(dim: Dim) -> str:
    return repr([([atom.key for atom in atoms], factor) for atoms, factor in terms_of(dim)])


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def _ordered(dims: Iterable[Dim]) -> Shape:
    return tuple(sorted(dims, key=_text))


def _arguments(dim: Dim, kind: str) -> Shape:
    return atom.args if isinstance(dim, Sym) and (atom := dim.atom) and atom.kind == kind else ()


def _atom(kind: str, name: str, args: Shape, bounds: Span) -> Atom:
    key = (kind, name, args or bounds)
    if (atom := _atoms.get(key)) is None:
        atom = _atoms[key] = Atom()
        atom.kind, atom.name, atom.args, atom.span = kind, name, args, bounds
        atom.depth = 1 + max((a.depth for arg in args for atoms, _ in terms_of(arg) for a in atoms), default=0)
        atom.key = f"~{_digest(kind + ''.join(map(_text, args)))}" if args else f" {name}"
    return atom


def _function(kind: str, args: Shape, bounds: Span) -> Dim:
    if bounds[0] == bounds[1]:
        return int(bounds[0])
    atom = _atom(kind, "", args, bounds)
    return _lift(atom if atom.depth <= MAX_DEPTH else _atom("size", f"?{atom.key}", (), bounds))


def _lift(atom: Atom) -> Sym:
    return _intern((((atom,), 1),))


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    factors: dict[Monomial, int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (len(term[0]), [atom.key for atom in term[0]]))
    if not kept or not kept[-1][0]:
        return kept[0][1] if kept else 0
    sym = _intern(tuple(kept))
    if len(kept) > MAX_TERMS or len(kept[-1][0]) > MAX_TERMS:
        return _lift(_atom("size", f"?{_digest(_text(sym))}", (), sym.span))
    return sym


def _intern(terms: tuple[tuple[Monomial, int], ...]) -> Sym:
    if (sym := _syms.get(terms)) is None:
        sym = _syms[terms] = Sym()
        spans = [_monomial_span(*term) for term in terms]
        sym.terms, sym.span = terms, (sum(low for low, _ in spans), sum(high for _, high in spans))
        if 1 < len(terms) <= FEW_TERMS and sym.span == (-math.inf, math.inf):
            sym.span = _span_without_a_quotient(terms)
    return sym


def _span_without_a_quotient(terms: tuple[tuple[Monomial, int], ...]) -> Span:
    """Writes one `a//k` as `(a - r)/k`, with `r` from 0 to `k - 1`. That shows `n - 4*(n//4)` to be from 0 to 3."""
    quotients = [term for term in terms if len(term[0]) == 1 and term[0][0].kind == "floordiv"]
    for (atom,), factor in sorted(quotients, key=lambda term: -term[0][0].depth):
        top, bottom = atom.args
        if isinstance(bottom, int):
            others = [(atoms, times * bottom) for atoms, times in terms if atoms != (atom,)]
            low, high = span(_polynomial([*others, *terms_of(top * factor)]))
            rest = -factor * (bottom - 1)
            low, high = low + min(rest, 0), high + max(rest, 0)
            return low if math.isinf(low) else -(-low // bottom), high if math.isinf(high) else high // bottom
    return -math.inf, math.inf


def _monomial_span(atoms: Monomial, factor: int) -> Span:
    low: float = factor
    high: float = factor
    for atom in atoms:
        corners = [a * b if a and b else 0 for a in (low, high) for b in atom.span]
        low, high = min(corners), max(corners)
    return low, high
