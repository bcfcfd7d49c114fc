"""Tensors of dimensions: equal contents are one value, and there are several ways to compute one."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from eqsat.graph import Array, Dim, Mismatch, Shape, Sym, dims
from eqsat.graph.layouts import Perm
from eqsat.graph.types import INT64
from eqsat.ops import Add, Dims, Div, Max, Min, Mod, Mul, Op, Range, Term, const
from eqsat.ops.facts import concrete
from eqsat.ops.layout import Concat, Gather, Reshape, ShapeOf, Slice, Transpose
from eqsat.rules import Kind, variable
from eqsat.rules.moves import between, reshaped
from eqsat.rules.structures import Definition

from .common import k, p, q, s, t, x
from .families import SHAPES

DimSource = Callable[[Dim | Shape], tuple[Term, int] | None]

MOST_ITEMS = 16
contents = variable("contents")
known = variable(
    "known",
    Kind(
        "an int64 tensor of known dimensions",
        None,
        lambda op, _, facts: (
            bool(facts.contents)
            and facts.dtype == INT64
            and op is not Dims
            and not facts.value
            and facts.elements is not None
        ),
    ),
)


def tensor(items: Shape, shape: Shape) -> Term:
    return Reshape(const(items, INT64), shape) if dims.is_static(items) else Dims(items, shape)


def read_off(contents: Shape, s: Shape, dim_source: DimSource) -> Iterator[Term]:
    """From the shape of a value that has all of them."""
    found = [dim_source(dim) for dim in contents if isinstance(dim, Sym)]
    found += [dim_source(contents)] if len(found) > 2 else []  # such as an image with its channels last
    for value in {held[0].attrs: held[0] for held in found if held}.values():
        if all(dim in value.shape for dim in contents):
            whole = ShapeOf(value, 0, value.rank)
            yield Gather(whole, Reshape(const([value.shape.index(dim) for dim in contents], INT64), s), 0)
            for start in range(value.rank) if len(s) == 1 else ():
                if value.shape[start : start + len(contents)] == contents:
                    yield ShapeOf(value, start, start + len(contents))


def joined(contents: Shape, s: Shape, dim_source: DimSource) -> Iterator[Term]:
    """From shorter ones."""
    if len(s) > 1 or (len(contents) == 1 and not s):
        yield Reshape(Dims(contents, (len(contents),)), s)
    elif len(contents) == 1:
        yield Reshape(Dims(contents, ()), s)
    else:

        def source(dim: Dim) -> object:
            return None if isinstance(dim, int) else held[0].attrs if (held := dim_source(dim)) else dim

        for key in (source, lambda dim: None if isinstance(dim, int) else object()):
            if len(runs := [tuple(run) for _, run in itertools.groupby(contents, key)]) > 1:
                yield Concat([tensor(run, (len(run),)) for run in runs], 0)


def calculated(contents: Shape, s: Shape) -> Term | None:
    """One dimension, from those in its formula."""
    if len(contents) > 1 or len(s) > 1 or not isinstance(dim := contents[0], Sym):
        return None

    def of(part: Dim) -> Term:
        return tensor((part,), s)

    (atoms, factor), *rest = dim.terms
    if rest:
        return of(dims.from_terms(rest)) + of(dims.from_terms([(atoms, factor)]))
    if factor != 1:
        return of(dims.from_terms([(atoms, 1)])) * factor
    if len(atoms) > 1:
        return of(dims.from_terms([(atoms[:1], 1)])) * of(dims.from_terms([(atoms[1:], 1)]))
    kind, args = atoms[0].kind, atoms[0].args
    if kind == "floordiv" and dims.never_negative(args[0]) and dims.span(args[1])[0] > 0:
        return of(args[0]) / of(args[1])
    return {"min": Min, "max": Max}[kind](*map(of, args)) if kind in ("min", "max") else None


def as_remainder(dim: Dim) -> tuple[Dim, int] | None:
    """`a` and `k`, if `dim` is `a % k`."""
    for term in dims.terms_of(dim):
        top, divisor = dim - dims.from_terms([term]), abs(term[1])
        if term[0] and divisor > 1 and top - dims.floordiv(top, divisor) * divisor == dim:
            return top, divisor
    return None


def last_step(dim: Dim) -> tuple[Op, Dim, int] | None:
    """The operator that gives `dim` from a simpler size and a number."""
    if not isinstance(dim, Sym):
        return None
    if remainder := as_remainder(dim):
        return Mod, *remainder
    (atoms, factor), *rest = dim.terms
    if not atoms:
        return Add, dim - factor, factor
    if not rest and factor != 1:
        return Mul, dims.from_terms([(atoms, 1)]), factor
    if (atom := dim.atom) and atom.kind == "floordiv" and isinstance(divisor := atom.args[1], int):
        return (Div, atom.args[0], divisor) if dims.never_negative(atom.args[0]) else None
    return None


def at_once(contents: Shape, s: Shape) -> Term | None:
    steps = [step for dim in contents if (step := last_step(dim))]
    if len(steps) < len(contents) or len({op for op, _, _ in steps}) != 1 or len(s) > 1:
        return None
    (op, *_), sizes, numbers = zip(*steps)
    if op is not Mod and len(contents) == 1:  # another rule calculates one size
        return None
    result: Term = op(Dims(sizes, s), const(numbers if s else numbers[0], INT64))
    return result


def apart_from_numbers(contents: Shape, s: Shape) -> Iterator[Term]:
    runs = [tuple(run) for _, run in itertools.groupby(contents, lambda dim: isinstance(dim, int))]
    if len(s) == 1 and len(runs) > 1 and any(len(run) > 1 and at_once(run, (len(run),)) is not None for run in runs):
        yield Concat([tensor(run, (len(run),)) for run in runs], 0)


def numbered(x: Term, definition: Definition, items: list[tuple[Term, int]]) -> Array:
    """For each element of `x`, the number in `items` of the value and the place from which it was moved."""
    term, first = definition(x), len(items)
    if term.op in (Reshape, Transpose, Slice, Concat) and not x.facts.value:
        return np.asarray(term.op.run([numbered(arg, definition, items) for arg in term.args], term.attrs))
    if first + (size := math.prod(concrete(x.shape))) > MOST_ITEMS:
        raise Mismatch("it is no short list of sizes")
    items += [(reshaped(x, (size,)), place) for place in range(size)]
    return np.arange(first, len(items)).reshape(concrete(x.shape))


def rejoined(root: Term, x: Term, p: Perm, definition: Definition) -> Term | None:
    """Exporters shuffle the amounts of a pad, of which some may be known only at run time."""
    items: list[tuple[Term, int]] = []
    concrete(root.shape)
    parts = [
        between(items[i][0], 0, items[i][1], items[i][1] + 1) for i in numbered(Transpose(x, p), definition, items).flat
    ]
    runs = ((is_known, [*run]) for is_known, run in itertools.groupby(parts, lambda part: bool(part.facts.value)))
    parts = [part for is_known, run in runs for part in ([Concat(run, 0)] if is_known else run)]
    return reshaped(Concat(parts, 0), root.shape) if parts and root.facts.elements is None else None


simplify = SHAPES.simplify

simplify("known-dims", known, lambda root: Dims(root.facts.elements, root.shape), "those dimensions")
simplify("read-dims", Dims(contents, s), read_off, "part of the shape of a value that has them")
simplify("join-dims", Dims(contents, s), joined, "a concatenation of shorter runs")
simplify("calculate-dim", Dims(contents, s), calculated, "its formula")
simplify(
    "shift-range",
    Range(p, q, s, t) + k,
    lambda p, q, s, t, k: Range(p + int(k.bounds.low), q + int(k.bounds.low), s, t),
    "Range(p + k, q + k, s, t)",
    when=lambda k, t: t == INT64 and k.rank <= 1 and abs(k.bounds.low) < 2**31,
)
simplify("calculate-dims", Dims(contents, s), at_once, "one formula for all, or a remainder")
simplify("join-calculated-dims", Dims(contents, s), apart_from_numbers, "a concatenation of formulas and numbers")
simplify(
    "join-moved-items",
    Reshape(Transpose(x, p), s),
    rejoined,
    "a Concat of the items in their new order",
    dtypes=[INT64],
)
