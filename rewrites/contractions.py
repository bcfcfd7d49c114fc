"""Sums of products, whatever their spelling. Each is read as one contraction, and multiplied in its best order."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

from eqsat import ops
from eqsat.graph import Mismatch
from eqsat.graph.layouts import Perm, last_two_swapped
from eqsat.graph.types import replaced
from eqsat.ops import Diagonal, Expand, Inverse, ScatterAdd, Solve, Term, Transpose
from eqsat.ops.statistics import ReduceL2, ReduceSumSquare
from eqsat.rules import FINITE, ROUNDING, Head, any_of, variables
from eqsat.rules.contraction import OPENERS, Contraction, Reach, contraction_of, core, elements, key_of
from eqsat.rules.moves import reshaped, transposed
from eqsat.rules.paths import Path, best_path, term_of
from eqsat.rules.ranges import differenced, is_short
from eqsat.rules.structures import Definition, structured

from .common import a, axis, b, p, x, y
from .families import PRODUCTS

WORTHWHILE = 0.75  # of the work as written; the other laws find the small gains, with no second form of each value
MOST_PRODUCTS = 7  # the search for a path takes three times as long for each
NEAR = 12  # operators behind a value, among which to look for a matrix that is mostly zeros
total = any_of("total", (ops.ReduceSum, ops.ReduceMean))
norm = any_of("norm", (ReduceL2, ReduceSumSquare))
(updates,) = variables("updates")
SPARSE = (ops.DiagonalMatrix, ops.Triangle, ops.OneHot, ScatterAdd)


def has_low_rank(x: Term) -> bool:
    is_product = x.op in (ops.MatMul, ops.Mul) and all(arg.bounds.only is None for arg in x.args)
    return is_product and sum(elements(arg.shape) for arg in x.args) < elements(x.shape)


def distributes(x: Term, definition: Definition) -> bool:
    """Over a sum with a cheap summand. The terms of a difference may cancel, unless one is zero off the diagonal."""
    term = definition(x)
    sides = [core(arg, definition) for arg in term.args]
    return any(side.op is ops.DiagonalMatrix for side in sides) or (
        term.op is ops.Add and any(map(has_low_rank, sides))
    )


def has_zeros_near(root: Term, definition: Definition) -> bool:
    """Much quicker than reading the contraction."""
    values = [root]
    for value in values:
        if (term := structured(value, definition)).op in SPARSE:
            return True
        if term.op in OPENERS and len(values) < NEAR:
            values += term.args
    return False


def is_one_product(contraction: Contraction) -> bool:
    """Whether it multiplies the same pairs of numbers as the original: no factor is summed by itself."""
    labels = [{*x.labels, *x.columns} for x in contraction.factors]
    return len(labels) == 2 and labels[0] ^ labels[1] <= {*contraction.kept} and not contraction.divisors


def readings(root: Term, definition: Definition, reach: Reach) -> Iterator[list[Contraction]]:
    """The root as one contraction, and as the sum of two where a factor distributes."""
    whole = contraction_of(root, definition, reach)
    if reach.products == 1:
        if is_one_product(whole):
            yield [whole]
        return
    if len(whole.factors) == 1 and not is_short(whole.factors[0].term, root):
        return  # only a scale could move
    # A MatMul of two factors has no other order, and the laws for layouts and repetitions do the rest.
    if whole.skips_zeros or not is_one_product(whole) or definition(root).op is not ops.MatMul:
        yield [whole]
    # With two sums of a size, as in a squared distance, the terms that cancel would be products of both.
    sums = sorted(whole.sums, key=lambda x: -elements(x.shape))
    if sums and all(elements(x.shape) < elements(sums[0].shape) for x in sums[1:]) and distributes(sums[0], definition):
        yield [contraction_of(root, definition, reach, {key_of(sums[0]): side}) for side in (0, 1)]


def plans(root: Term, definition: Definition, reach: Reach) -> Iterator[list[tuple[Contraction, Path]]]:
    """The readings that save enough, with their best paths."""
    for summands in readings(root, definition, reach):
        written = {key: work for each in summands for key, work in each.work.items()}
        if reach.zeros == any(each.skips_zeros for each in summands):
            with suppress(Mismatch):
                paths = [*map(best_path, summands)]
                work = sum(path.work for path in paths) + 3 * elements(root.shape) * (len(paths) - 1)
                if work < WORTHWHILE * sum(written.values()):
                    yield [*zip(summands, paths)]


def reordered(root: Term, definition: Definition, reach: Reach) -> Iterator[Term]:
    for plan in plans(root, definition, reach):
        yield reduce(ops.Add, [term_of(contraction, path, root) for contraction, path in plan])


def factors(root: Term, definition: Definition, reach: Reach) -> list[Term]:
    return [x.term for plan in plans(root, definition, reach) for each, _ in plan for x in each.factors]


def law(name: str, patterns: list[Term], says: str, reach: Reach) -> None:
    more: dict[str, Any] = {"tags": ROUNDING | FINITE, "when": has_zeros_near} if reach.zeros else {}
    if reach.products > 1:
        more["bounded"] = lambda root, definition: factors(root, definition, reach)
        more["rounded"] = lambda root, definition: differenced(*factors(root, definition, reach))
    elif reach.zeros:  # with no new order, it holds for infinite factors too
        more |= {"tags": ROUNDING, "hides_nans": lambda: True}
    PRODUCTS.real(name, patterns, lambda root, definition: reordered(root, definition, reach), says, **more)


def squares(norm: Head, x: Term) -> Term:
    return ops.ReduceSum(x**2, *norm.attrs)


def norm_reordered(norm: Head, x: Term, definition: Definition) -> Iterator[Term]:
    """Of an outer product. With a sum inside, the squares would not all be positive terms."""
    if has_low_rank(core(x, definition)):
        for term in reordered(squares(norm, x), definition, Reach(MOST_PRODUCTS, False)):
            yield ops.Sqrt(term) if norm.op is ReduceL2 else term


def flipped(x: Term) -> Term:
    return transposed(x, last_two_swapped(x.rank))


def solved(root: Term, a: Term, b: Term) -> Term:
    return reshaped(Solve(a, b if b.rank > 1 else reshaped(b, (*b.shape, 1))), root.shape)


def solved_from_right(root: Term, a: Term, b: Term) -> Term:
    return solved(root, flipped(a), b) if b.rank == 1 else flipped(Solve(flipped(a), flipped(b)))


def is_flip(p: Perm) -> bool:
    return p == last_two_swapped(len(p))


def scattered_by_element(x: Term, y: Term, updates: Term, axis: int) -> Term:
    column = reshaped(y, replaced((1,) * x.rank, axis, y.shape[0]))
    return ScatterAdd(x, Expand(column, updates.shape), updates, axis)


SUMS = [total(x), Diagonal(x)]
law("sum-is-product", SUMS, "the two factors behind the sum, contracted at once", Reach(1, False))
law("contract", [a @ b, *SUMS], "its factors, contracted in the best order", Reach(MOST_PRODUCTS, False))
law(
    "skip-zeros",
    [a @ b, total(x)],
    "a scaling, a selection of rows, their sums by index, or a running sum",
    Reach(1, True),
)
law(
    "contract-without-zeros",
    [a @ b, *SUMS, ScatterAdd(x, y, updates, axis)],
    "its factors in the best order, with no diagonal, triangular or one-hot matrix built",
    Reach(MOST_PRODUCTS, True),
)
PRODUCTS.real(
    "norm-of-product",
    norm(x),
    norm_reordered,
    "the product of its factors' norms",
    bounded=lambda norm, x, definition: factors(squares(norm, x), definition, Reach(MOST_PRODUCTS, False)),
    keeps_gradients=False,
)
PRODUCTS.explore(
    "scatter-by-element",
    ScatterAdd(x, y, updates, axis),
    scattered_by_element,
    "ScatterAdd(x, Expand(y), updates, axis)",
    when=lambda x, y: y.rank < x.rank,
)
PRODUCTS.real("inverse-is-solve", Inverse(a) @ b, solved, "Solve(a, b)", bounded=[b])
PRODUCTS.real("inverse-on-right", b @ Inverse(a), solved_from_right, "Solve(a.T, b.T).T", bounded=[b])
PRODUCTS.real("transpose-before-inverse", Transpose(Inverse(a), p), Inverse(Transpose(a, p)), when=is_flip)
PRODUCTS.real(
    "product-before-solve",
    Solve(a, b) @ x,
    lambda root, a, b, x: reshaped(Solve(a, b @ (x if x.rank > 1 else reshaped(x, (*x.shape, 1)))), root.shape),
    "Solve(a, b @ x)",
    bounded=[b, x],
)
