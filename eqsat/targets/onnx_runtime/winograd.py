"""Winograd's convolution in standard operators, which ONNX Runtime lacks on a CPU.

Each tile of the image and the kernel are evaluated at a few points. There the convolution is one product of matrices
for each point, and the tile of the result is interpolated from those. A tile of 4 x 4 takes a quarter of the products.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from eqsat.graph import Array, Dim, Shape, dims
from eqsat.graph.constants import literal
from eqsat.graph.layouts import inverse
from eqsat.graph.types import FLOAT32, INT64
from eqsat.ops import Add, Conv, Dims, Facts, Mod, Range, Sliding, Term, Trait, const
from eqsat.ops.composites import composite
from eqsat.ops.facts import concrete, of_type
from eqsat.ops.layout import Concat, Gather, Pad, Reshape, Transpose
from eqsat.ops.op import ref
from eqsat.ops.products import DENSE
from eqsat.ops.reductions import Ints
from eqsat.rules import CONSTANT, ROUNDING, Rule, Stage, rule, variable, variables
from eqsat.rules.guards import laid
from eqsat.rules.ranges import MODERATE
from eqsat.targets.target import Trials

POINTS = (0, 1, -1, 2, -2)  # and infinity; further ones cost too many digits
BAND = 128  # tiles, whose intermediate values stay in the cache
FEWEST_CHANNELS = 32  # that could repay the transforms
x, sliding, tiling, perm, kernel = variables("x sliding tiling perm kernel")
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
    strided = (own if n == 1 else own * (n if isinstance(n, int) else Dims((n,), ())) for own, n in terms)
    return reduce(Add, [laid(own, len(terms) - 1 - axis) for axis, own in enumerate(strided)])


def _strides(sizes: Sequence[Dim], last: Dim = 1) -> list[Dim]:
    return [dims.product((*sizes[axis + 1 :], last)) for axis in range(len(sizes))]


class Tiling(NamedTuple):
    tiles: Ints  # the size of one, along each axis
    taps: Ints
    sliding: Sliding
    in_bands: bool  # a few tiles at a time, which suits a large image
    by_points: bool  # a MatMul for each point, whose weight the runtime packs ahead; that suits a small one

    def lengths(self, image: Shape) -> Shape:
        return self.sliding.extent(image[1:-1], self.taps)

    def counts(self, image: Shape) -> list[Dim]:
        """Of the tiles along each axis. Those of a dilated convolution interleave."""
        each = zip(self.lengths(image), self.tiles, self.sliding.dilations)
        return [dims.floordiv(length + tile * step - 1, tile * step) * step for length, tile, step in each]


def _windows(image: Term, tiling: Tiling) -> tuple[Term, Term]:
    """The padded image as a list of pixels, and for each pixel of a window its place in each tile's window."""
    counts, steps, (batch, *lengths, channels) = tiling.counts(image.shape), tiling.sliding.dilations, image.shape
    padded = [n * tile + (size - 1) * step for n, tile, size, step in zip(counts, tiling.tiles, tiling.taps, steps)]
    pads = (
        (before, whole - length - before) for (before, _), whole, length in zip(tiling.sliding.pads, padded, lengths)
    )
    image = Pad(image, ((0, 0), *pads, (0, 0)), "constant", literal(0, image.dtype))
    within, starts = [], []
    for n, tile, size, step in zip(counts, tiling.tiles, tiling.taps, steps):
        within.append(Range(0, (tile + size - 1) * step, step, INT64))
        number = Range(0, n, 1, INT64)
        starts.append(number * tile if step == 1 else number / step * (tile * step) + Mod(number, step))
    places = _index([*zip([*within, *starts], _strides(padded) * 2)])
    places = Reshape(places, (dims.product(places.shape[: len(counts)]), dims.product(counts)))
    return Reshape(image, (batch, dims.product(padded), channels)), places


def _tiles(pixels: Term, places: Term, kernel: Term, tiling: Tiling) -> Term:
    """For each pixel of a tile, its value in each of these tiles."""
    own, (batch, _, inputs), (area, count) = transforms(tiling.tiles, tiling.taps), pixels.shape, places.shape
    values = const(own.image, pixels.dtype) @ Reshape(Gather(pixels, places, 1), (batch, area, count * inputs))
    values = Reshape(values, (batch, area, count, inputs))
    if tiling.by_points:
        points = range(len(own.image))
        products = Concat([values[:, i : i + 1] @ Gather(kernel, const(i, INT64), 0) for i in points], 1)
    else:
        products = values @ kernel
    return const(own.result, pixels.dtype) @ Reshape(products, (batch, area, count * kernel.shape[2]))


def _convolved(image: Term, kernel: Term, tiling: Tiling) -> Term:
    (pixels, places), counts = _windows(image, tiling), tiling.counts(image.shape)
    count, bands = dims.product(counts), [places]
    if tiling.in_bands and isinstance(count, int):
        bands = [places[:, start : start + BAND] for start in range(0, count, BAND)]
    parts = [_tiles(pixels, band, kernel, tiling) for band in bands]
    tiled = Concat(parts, 2) if len(parts) > 1 else parts[0]
    sources, strides = [], zip(_strides(tiling.tiles, count), _strides(counts))
    for length, tile, step, (inner, outer) in zip(
        tiling.lengths(image.shape), tiling.tiles, tiling.sliding.dilations, strides
    ):
        place = Range(0, length, 1, INT64)
        within = Mod(place if step == 1 else place / step, tile)
        number = place / tile if step == 1 else place / (tile * step) * step + Mod(place, step)
        sources.append((_index([(within, inner)]) + _index([(number, outer)]), 1))
    return Gather(
        Reshape(tiled, (image.shape[0], math.prod(tiling.tiles) * count, kernel.shape[2])), _index(sources), 1
    )


# The channels come last. The laws see only the transposes around it, and cancel those between layers.
TiledConv = composite(
    "TiledConv",
    2,
    ("tiling",),
    lambda image, kernel, tiling: Facts(image.dtype, (image.dims[0], *tiling.lengths(image.dims), kernel.dims[2])),
    _convolved,
    traits=Trait.FUSED,
    folds=lambda *_: False,
    flops=lambda image, kernel, tiling: image[-1] * kernel[0] / math.prod(tiling.tiles) / DENSE,
)


def by_tiles(root: Term, x: Term, w: Term, sliding: Sliding, tile: int, in_bands: bool, by_points: bool) -> Term | None:
    taps = concrete(w.shape[2:])
    tiles = tuple(min(tile, len(POINTS) + 2 - size) if size > 1 else 1 for size in taps)
    if set(sliding.strides) != {1} or min(tiles) < 1 or max(tiles) != tile or 0 in root.shape:
        return None
    image, tiling = Transpose(x, (0, *range(2, x.rank), 1)), Tiling(tiles, taps, sliding, in_bands, by_points)
    result = Term(TiledConv, (tiling,), (image, Term(EvaluatedKernel, (tiles,), (w,))))
    return Transpose(result, (0, x.rank - 1, *range(1, x.rank - 1)))


def has_moderate_taps(w: Term) -> bool:
    """They are added to each other, so a huge one would drown the rest."""
    low, high, nan = w.value.summary
    return not nan and max(-low, high) <= MODERATE


def winograd(tile: int, in_bands: bool = False, by_points: bool = False) -> Rule:
    made = rule(
        f"winograd-{tile}" + "-in-bands" * in_bands + "-by-points" * by_points,
        Conv(x, w, sliding, 1),
        lambda root, x, w, sliding: by_tiles(root, x, w, sliding, tile, in_bands, by_points),
        when=[lambda x: not x.facts.value, has_moderate_taps],
        says=f"the same by tiles of {tile}",
        tags=ROUNDING,
        stage=Stage.MERGE,
        dtypes=[FLOAT32],
        bounded=[x],
        family="tuning",
    )
    return replace(made, is_coarse=True)


def expected_share(layer: Term) -> float:
    """Of a layer's time. Few channels do not repay the transforms, and few tiles not the larger weights."""
    if layer.dtype != FLOAT32 or layer.attrs[1] != 1 or set(layer.attrs[0].strides) != {1}:
        return 1
    outputs, inputs, *taps = concrete(layer.args[1].shape)
    if taps.count(3) < 2:
        return 1
    return min(0.39 + 16 / inputs + 16 / outputs + 64 / max(math.prod(concrete(layer.shape[2:])), 1), 1)


def worth_timing(layer: Term) -> list[Rule]:
    """Those that are worth timing on a convolution of static sizes."""
    (outputs, inputs, *_), pixels = concrete(layer.args[1].shape), math.prod(concrete(layer.shape[2:]))
    if min(inputs, outputs) < FEWEST_CHANNELS:
        return []
    is_wide, is_large = min(inputs, outputs) >= 4 * FEWEST_CHANNELS, pixels > 16 * BAND
    ways = {(False, False): True, (True, False): is_large, (False, True): is_wide}
    return [RULES[tile, *way] for tile in (4, 2) for way, suits in ways.items() if suits]


# With this, a residual sum with `x` can keep the channels last too.
UNTRANSPOSE = rule(
    "untranspose",
    Term(TiledConv, (tiling,), (Transpose(x, perm), kernel)),
    lambda x, perm: [(x, Transpose(Transpose(x, perm), inverse(perm)))],
    says="the same, where x = Transpose(Transpose(x))",
    stage=Stage.EXPLORE,
    family="tuning",
)
WAYS = [(tile, *way) for tile in (2, 4) for way in ((False, False), (True, False), (False, True))]
RULES = {way: winograd(*way) for way in WAYS}
TRIALS = Trials(
    [*RULES.values()],
    [UNTRANSPOSE],
    worth_timing,
    expected_share,
    "Winograd's convolution rounds more, by about 1e-5 of a layer's range, and a NaN or an infinity fills its tile",
)
