"""Winograd's convolution in standard operators, which ONNX Runtime lacks on a CPU.

Each tile of the image and the kernel are evaluated at a few points. There the convolution is one product of matrices
for each point, and the tile of the result is interpolated from those. A tile of 4 x 4 takes a quarter of the products.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from eqsat.graph import Array, Dim, dims
from eqsat.graph.constants import literal
from eqsat.graph.types import FLOAT32, INT64
from eqsat.ops import Add, Conv, Dims, Gather, Mod, Pad, Range, Reshape, Sliding, Term, Trait, Transpose, const
from eqsat.ops.composites import composite
from eqsat.ops.facts import concrete, of_type
from eqsat.ops.op import ref
from eqsat.rules import CONSTANT, ROUNDING, Rule, Stage, rule, variable, variables
from eqsat.rules.guards import laid
from eqsat.rules.ranges import MODERATE

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; further ones cost too many digits
FEWEST_CHANNELS = 16  # that could repay the transforms
x, sliding = variables("x sliding")
w = variable("w", CONSTANT)


class Transforms(NamedTuple):
    """Matrices whose elements are exact in floats."""

    image: Array
    kernel: Array  # each row is still to be divided
    divisors: Array
    result: Array


def _along_one_axis(tile: int, taps: int) -> Transforms:
    """By Lagrange's interpolation, with its denominators moved to the kernel."""
    points = np.array(POINTS[: tile + taps - 2], float)

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [np.delete(points, i) for i in range(len(points))]
    image = [*(np.append(polyfromroots(own), 0) for own in others), polyfromroots(points)]
    divisors = [*([np.prod(point - own)] for point, own in zip(points, others)), [1]]
    return Transforms(np.array(image), powers(taps), np.array(divisors), powers(tile).T)


@cache
def transforms(tiles: tuple[int, ...], taps: tuple[int, ...]) -> Transforms:
    return Transforms(*(reduce(np.kron, own) for own in zip(*map(_along_one_axis, tiles, taps))))


def _evaluated(w: Term, tiles: tuple[int, ...]) -> Term:
    outputs, inputs, *taps = concrete(w.shape)
    own = transforms(tiles, tuple(taps))
    columns = Reshape(Transpose(w, (*range(2, w.rank), 1, 0)), (math.prod(taps), inputs * outputs))
    matrix = const(own.kernel, w.dtype) / const(own.divisors, w.dtype)
    return Reshape(matrix @ columns, (len(own.kernel), inputs, outputs))


# It is larger than the weight, so it is written as nodes, which the runtime folds when it loads the model.
EvaluatedKernel = composite(
    "EvaluatedKernel",
    1,
    ("tiles",),
    lambda w, tiles: of_type(_evaluated(ref(0, of_type(w.type)), tiles).facts.type),
    _evaluated,
    traits=Trait.FUSED,
    folds=lambda *_: False,
)


def _index(terms: Sequence[tuple[Term, Dim]]) -> Term:
    """The sum of each vector times its stride, with an axis for each."""
    strided = (own * (n if isinstance(n, int) else Dims((n,), ())) for own, n in terms)
    return reduce(Add, [laid(own, len(terms) - 1 - axis) for axis, own in enumerate(strided)])


def _strides(sizes: Sequence[Dim], last: Dim = 1) -> list[Dim]:
    return [dims.product((*sizes[axis + 1 :], last)) for axis in range(len(sizes))]


def by_tiles(tile: int, root: Term, x: Term, w: Term, sliding: Sliding) -> Term | None:
    (outputs, inputs, *taps), (batch, _, *lengths) = concrete(w.shape), root.shape
    tiles = tuple(min(tile, len(POINTS) + 2 - size) if size > 1 else 1 for size in taps)
    if {*sliding.strides, *sliding.dilations} != {1} or min(tiles) < 1 or max(tiles) != tile or 0 in root.shape:
        return None
    own, counts = transforms(tiles, tuple(taps)), [dims.floordiv(n + t - 1, t) for n, t in zip(lengths, tiles)]
    area, count = len(own.image), dims.product(counts)
    padded = [n * t + size - 1 for n, t, size in zip(counts, tiles, taps)]
    pads = (
        (before, after + n * t - length) for (before, after), n, t, length in zip(sliding.pads, counts, tiles, lengths)
    )
    image = Pad(Transpose(x, (0, *range(2, x.rank), 1)), ((0, 0), *pads, (0, 0)), "constant", literal(0, x.dtype))

    within = (Range(0, t + size - 1, 1, INT64) for t, size in zip(tiles, taps))
    starts = (Range(0, n * t, t, INT64) for n, t in zip(counts, tiles))
    places = _index([*zip([*within, *starts], _strides(padded) * 2)])
    windows = Gather(Reshape(image, (batch, dims.product(padded), inputs)), places, 1)
    values = const(own.image, x.dtype) @ Reshape(windows, (batch, area, count * inputs))
    products = Reshape(values, (batch, area, count, inputs)) @ Term(EvaluatedKernel, (tiles,), (w,))
    tiled = const(own.result, x.dtype) @ Reshape(products, (batch, area, count * outputs))

    pixels = []
    for length, t, inner, outer in zip(lengths, tiles, _strides(tiles, count), _strides(counts)):
        place = Range(0, length, 1, INT64)
        pixels.append((_index([(Mod(place, t), inner)]) + _index([(place / t, outer)]), 1))
    result = Gather(Reshape(tiled, (batch, math.prod(tiles) * count, outputs)), _index(pixels), 1)
    return Transpose(result, (0, x.rank - 1, *range(1, x.rank - 1)))


def has_moderate_taps(w: Term) -> bool:
    """They are added to each other, so a huge one would drown the rest."""
    low, high, nan = w.value.summary
    return not nan and max(-low, high) <= MODERATE


def winograd(tile: int, fewest_channels: int = FEWEST_CHANNELS) -> Rule:
    return rule(
        f"winograd-{tile}",
        Conv(x, w, sliding, 1),
        lambda root, x, w, sliding: by_tiles(tile, root, x, w, sliding),
        when=[lambda w: min(w.shape[:2]) >= fewest_channels, has_moderate_taps],
        says=f"the same by tiles of {tile}",
        tags=ROUNDING,
        stage=Stage.MERGE,
        dtypes=[FLOAT32],
        bounded=[x],
        family="tuning",
    )


TRIALS = [*map(winograd, (2, 4))]  # larger tiles lose too many digits
WARNING = (
    "Winograd's convolution rounds more, by about 1e-5 of a layer's range, and a NaN or an infinity fills its tile"
)
