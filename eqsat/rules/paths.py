"""The order in which to multiply a contraction's factors, and the term that does so."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from eqsat import ops
from eqsat.graph import Mismatch, dims
from eqsat.graph.types import replaced
from eqsat.ops import Term
from eqsat.ops.einsum import Labelled, among, product, without
from eqsat.ops.products import DENSE
from eqsat.ops.statistics import CumSum
from eqsat.rules.contraction import SCATTERING, Contraction, Factor, Role, elements
from eqsat.rules.guards import filled, widened
from eqsat.rules.moves import reshaped


class Step(Enum):
    """How two parts are multiplied. In all but the first, the left one is a matrix that is never built."""

    PRODUCT = auto()
    BY_COLUMNS = auto()  # its columns are summed, and its rows take their place
    BY_ROWS = auto()  # the other way round
    PICK = auto()  # its columns are summed, and the other part has its rows too


class Path(NamedTuple):
    work: float
    factors: int  # a bit for each
    step: Step = Step.PRODUCT
    parts: tuple[Path, ...] = ()


class _Outline(NamedTuple):
    """A factor, with a bit for each of its labels and for each factor that it comes after."""

    role: Role
    rows: int
    columns: int
    after: int


def best_path(contraction: Contraction) -> Path:
    """Raises Mismatch if every order would have to build a matrix of zeros and ones."""
    bits = {label: 1 << i for i, label in enumerate(contraction.sizes)}

    def mask(labels: str) -> int:
        return sum(bits[label] for label in set(labels))

    if any(x.role is not Role.DENSE and len({*(own := x.labels + x.columns)}) < len(own) for x in contraction.factors):
        raise Mismatch("the diagonal of a matrix that is never built")
    outlines = [
        _Outline(x.role, mask(x.labels), mask(x.columns), sum(1 << i for i in x.after)) for x in contraction.factors
    ]
    sizes = tuple(elements((size,)) for size in contraction.sizes.values())
    if (path := _search(tuple(outlines), sizes, mask(contraction.kept))) is None:
        raise Mismatch("there is no order for these factors")
    passes = len(contraction.divisors) + (contraction.terms != 1)
    result = elements(tuple(contraction.sizes[label] for label in contraction.kept))
    return path._replace(work=path.work + (2 * passes + (not path.parts)) * result)


@lru_cache(maxsize=4096)
def _search(factors: tuple[_Outline, ...], sizes: tuple[int, ...], kept: int) -> Path | None:
    """The best path for each set of factors, from those for its subsets."""
    everything = (1 << len(factors)) - 1

    @cache
    def size(labels: int) -> int:
        return math.prod(n for i, n in enumerate(sizes) if labels >> i & 1)

    has = [0]
    for x in factors:
        has += [labels | x.rows | x.columns for labels in has]
    left = [labels & (kept | has[everything ^ subset]) for subset, labels in enumerate(has)]  # once it is multiplied
    unbuilt = {1 << i: x for i, x in enumerate(factors) if x.role is not Role.DENSE}

    def steps(a: int, b: int) -> Iterator[tuple[Step, float]]:
        own, result = left[b], left[a | b]
        if a not in unbuilt:
            both, moved = left[a] | own, size(left[a]) + size(own) + size(result)
            # With neither rows nor columns, the products are stored and then summed.
            yield Step.PRODUCT, moved + (0 if both == result else size(both) * (2 if left[a] == own else 1 / DENSE))
            return
        role, rows, columns, after = unbuilt[a]
        for step, used, made in ((Step.BY_COLUMNS, columns, rows), (Step.BY_ROWS, rows, columns)):
            is_allowed = role is not (Role.GATHER if step is Step.BY_ROWS else Role.SCATTER) and not after & ~b
            if is_allowed and not (used & ~own or used & result or made & own):
                yield step, size(own & ~used | made) * 2 + (0 if step is Step.BY_COLUMNS else SCATTERING * size(own))
        if role is Role.ONE_HOT and own == rows | columns and not columns & result:
            yield Step.PICK, 4 * size(rows)

    best: dict[int, Path] = {}
    for subset in range(1, everything + 1):
        if not subset & (subset - 1):
            is_summed = subset not in unbuilt and left[subset] != has[subset]
            best[subset] = Path(size(has[subset]) + size(left[subset]) if is_summed else 0, subset)
        a = subset
        while a := (a - 1) & subset:
            b = subset ^ a
            if a in best and b in best and b not in unbuilt and (a < b or a in unbuilt):
                for step, work in steps(a, b):
                    work += best[a].work + best[b].work
                    if subset not in best or work < best[subset].work:
                        best[subset] = Path(work, subset, step, (best[a], best[b]))
    return None if everything in unbuilt else best.get(everything)


def term_of(contraction: Contraction, path: Path, like: Term) -> Term:
    """With the shape of `like`."""
    sizes, factors, kept = contraction.sizes, contraction.factors, contraction.kept

    def labelled(x: Factor) -> Labelled:
        return Labelled(reshaped(x.term, tuple(sizes[label] for label in x.labels)), x.labels).distinct()

    def parts(path: Path) -> Iterator[Path]:
        yield path
        for part in path.parts:
            yield from parts(part) if part.parts or factor(part).role is Role.DENSE else ()

    def factor(path: Path) -> Factor:
        return factors[path.factors.bit_length() - 1]

    def labels(subset: int) -> str:
        return "".join(x.labels + x.columns for i, x in enumerate(factors) if subset >> i & 1)

    def wanted(path: Path) -> str:
        return among("".join(dict.fromkeys(kept + labels(~path.factors))), labels(path.factors))

    def built(path: Path) -> Labelled:
        if not path.parts:
            x = labelled(factor(path))
        elif path.step is Step.PRODUCT:
            x = _multiplied(built(path.parts[0]), built(path.parts[1]), wanted(path))
        else:
            x = _applied(factor(path.parts[0]), path.step, built(path.parts[1]), contraction)
        if path is smallest and abs(contraction.scale) < 1:
            x = x._replace(term=x.term * contraction.scale)
        return x.keeping(wanted(path))

    # So that no value grows on the way, a scale below 1 comes first and any other last.
    leaves = (part for part in parts(path) if not part.parts)
    smallest = min(leaves, key=lambda part: elements(factor(part).term.shape))
    result = _spread(built(path), kept)
    if abs(contraction.scale) >= 1 and contraction.scale != 1:
        result = result * contraction.scale
    result = result if contraction.terms == 1 else result / contraction.terms
    for divisor in contraction.divisors:
        result = result / _spread(labelled(divisor), kept)
    return reshaped(widened(result, tuple(sizes[label] for label in kept)), like.shape)


def _spread(x: Labelled, labels: str) -> Term:
    """With an axis for each of these labels, from the first one that it has."""
    own = among(labels, x.letters)
    shape = [x.sizes(label)[0] if label in own else 1 for label in labels[labels.index(own[0]) :]] if own else []
    return reshaped(x.ordered(own), tuple(shape))


def _multiplied(a: Labelled, b: Labelled, wanted: str) -> Labelled:
    large, small = sorted((a, b), key=lambda x: -elements(x.term.shape))
    shared = among(large.letters, small.letters)
    batch, summed = among(shared, wanted), without(shared, wanted)
    if not summed or set(a.letters) == set(b.letters):
        order = large.letters if set(small.letters) <= set(large.letters) else wanted
        return Labelled(_spread(a, order) * _spread(b, order), order)

    def transposed(pair: tuple[Labelled, Labelled]) -> int:
        """The elements that would be transposed."""
        left, right = pair
        rows, columns, inner = (
            without(left.letters, shared),
            without(right.letters, shared),
            among(left.letters, summed),
        )
        moved = [x for x, own in zip(pair, (rows + inner, inner + columns)) if x.letters != batch + own]
        result = 0 if batch + rows + columns == wanted else elements(left.sizes(batch + rows) + right.sizes(columns))
        return result + sum(elements(x.term.shape) for x in moved)

    return product(*min((a, b), (b, a), key=transposed), batch + wanted, vectors=True)


def _applied(matrix: Factor, step: Step, x: Labelled, contraction: Contraction) -> Labelled:
    """A matrix that is never built, times `x`."""
    used, made = (matrix.labels, matrix.columns) if step is Step.BY_ROWS else (matrix.columns, matrix.labels)
    shape = tuple(contraction.sizes[label] for label in made)
    if matrix.role in (Role.TRIANGLE, Role.STRICT_TRIANGLE):
        attrs = matrix.role is Role.STRICT_TRIANGLE, step is Step.BY_ROWS
        return _along(x, used, made, shape, lambda x, axis: CumSum(x, axis, *attrs))
    indices = reshaped(matrix.term, (dims.product(matrix.term.shape),))
    if step is Step.BY_COLUMNS:
        return _along(x, used, made, shape, lambda x, axis: ops.Gather(x, indices, axis))
    if step is Step.PICK:
        rows = reshaped(x.ordered(made + used), (*indices.shape, dims.product(x.sizes(used))))
        places = reshaped(ops.Max(indices, 0), (*indices.shape, 1))  # which tells a target that none is negative
        return Labelled(reshaped(ops.GatherElements(rows, places, 1), shape), made)

    def added(x: Term, axis: int) -> Term:
        return ops.ScatterAdd(filled(x, 0, replaced(x.shape, axis, dims.product(shape))), indices, x, axis)

    return _along(x, used, made, shape, added)


def _along(x: Labelled, used: str, made: str, shape: dims.Shape, function: Callable[[Term, int], Term]) -> Labelled:
    """A function of the one axis that the labels `used` form. Those that it makes take their place."""
    order = x.letters if used in x.letters else used + without(x.letters, used)
    before, after = order[: order.index(used)], order[order.index(used) + len(used) :]
    merged = reshaped(x.ordered(order), (*x.sizes(before), dims.product(x.sizes(used)), *x.sizes(after)))
    result = reshaped(function(merged, len(before)), (*x.sizes(before), *shape, *x.sizes(after)))
    return Labelled(result, before + made + after)
