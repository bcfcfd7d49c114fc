"""Symbolic dimensions agree with the integers that they stand for."""

import itertools
import pickle
import random

import pytest

from eqsat.graph import dims
from eqsat.ops.windows import END, window, window_length

M, N = dims.size("m"), dims.size("n")
POINTS = [{"m": m, "n": n} for m, n in itertools.product((0, 1, 2, 7), (0, 1, 3, 12))]
OPERATIONS = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a - b,) * 2,
    (lambda a, b: a * b,) * 2,
    (dims.minimum, min),
    (dims.maximum, max),
]


def drawn(rng, depth):
    """A dimension, and its value at each point."""
    if not depth:
        leaf = rng.choice(("m", "n", "m", "n", 0, 1, 2, 3, -1, 6))
        return (dims.size(leaf), [p[leaf] for p in POINTS]) if isinstance(leaf, str) else (leaf, [leaf] * len(POINTS))
    a, left = drawn(rng, depth - 1)
    if rng.random() < 0.3:
        divisor = rng.choice((1, 2, 3, 4, 6))
        return dims.floordiv(a, divisor), [value // divisor for value in left]
    (b, right), (symbolic, plain) = drawn(rng, rng.randrange(depth)), rng.choice(OPERATIONS)
    return symbolic(a, b), [*map(plain, left, right)]


@pytest.fixture(scope="module")
def samples():
    rng = random.Random(0)
    return [drawn(rng, rng.randint(1, 4)) for _ in range(1000)]


def values_of(dim):
    return [dims.evaluate(dim, point) for point in POINTS]


def test_value_and_span(samples):
    for dim, values in samples:
        assert values_of(dim) == values, dim
        assert dims.span(dim)[0] <= min(values) and max(values) <= dims.span(dim)[1], dim
        assert pickle.loads(pickle.dumps(dim)) == dim


def test_exact_quotient(samples):
    found = [(a, b, dims.exact_quotient(a * b, b)) for (a, _), (b, _) in itertools.pairwise(samples) if b != 0]
    assert sum(quotient == a for a, _, quotient in found) > 0.9 * len(found)
    for (top, values), (bottom, _) in itertools.pairwise(samples):
        if (quotient := dims.exact_quotient(top, bottom)) is not None:
            assert values_of(quotient * bottom) == values


def test_never_negative_where_the_given_is_a_size(samples):
    assert dims.never_negative(N - 1, [2 * N - 1]) and not dims.never_negative(N - 2, [2 * N - 1])
    for (dim, values), (known, sizes) in itertools.pairwise(samples):
        if dims.never_negative(dim, [known]):
            assert all(value >= 0 for value, size in zip(values, sizes) if size >= 0), (dim, known)


def test_broadcast_wherever_two_sizes_fit(samples):
    sizes = [(dim, values) for dim, values in samples if min(values) >= 0]
    for (a, left), (b, right) in itertools.pairwise(
        [*sizes, (N, values_of(N)), (c := dims.minimum(N, 3), values_of(c))]
    ):
        for point, one, other in zip(POINTS, left, right):
            if one == other or 1 in (one, other):
                assert dims.evaluate(dims.broadcast(a, b), point) == (other if one == 1 else one), (a, b)


def test_length_of_a_slice():
    bounds = (0, 1, 2, 5, -1, -3, END, M, -M - 1, M - 2, N, N - 1)
    for start, stop, step, length in itertools.product(bounds, bounds, (1, 2), (N, 2 * N - 1, 4)):
        claimed = window_length(window(start, stop, step, length), length)
        for point in POINTS:
            first, last, size = (dims.evaluate(dim, point) for dim in (start, stop, length))
            assert size < 0 or dims.evaluate(claimed, point) == len(range(size)[first:last:step]), (start, stop, length)


def test_deep_expression_becomes_a_plain_size():
    dim = N
    for _ in range(2000):
        dim = dims.maximum(dim * 2 - M, 3)
    assert len(repr(dim)) < 1000 and dims.span(dim)[0] == 3


def test_padding_to_a_multiple_is_a_multiple():
    n = dims.size("n")
    pad = -n - 4 * dims.floordiv(-n, 4)
    assert dims.span(pad) == (0, 3)
    assert dims.exact_quotient(n + pad, 4) is dims.floordiv(n + 3, 4)


def test_the_two_sides_of_a_cut_make_the_whole():
    n = dims.size("n")
    assert dims.total([dims.maximum(n - 2, 0), dims.minimum(n, 2), 1]) is n + 1


def test_a_least_size_raises_the_lower_bound():
    assert dims.span(dims.with_least(dims.floordiv(N + 12, 16), {"n": 4}))[0] == 1


def test_least_sizes_keep_the_value_and_narrow_the_span(samples):
    for dim, values in samples:
        narrowed = dims.with_least(dim, {"m": 2, "n": 1})
        for value, point in zip(values, POINTS):
            if point["m"] >= 2 and point["n"] >= 1:
                assert dims.evaluate(narrowed, point) == value, dim
                assert dims.span(narrowed)[0] <= value <= dims.span(narrowed)[1], dim


def test_total_is_the_sum(samples):
    for (a, left), (b, right) in itertools.pairwise(samples):
        assert values_of(dims.total([dims.minimum(a, b), dims.maximum(a - b, 0), b])) == [*map(sum, zip(left, right))]
