"""Terms on which a rule is tried besides the drawn ones."""

from collections.abc import Iterable, Iterator

import numpy as np

from eqsat import ops
from eqsat.formats.sketch import tensor
from eqsat.graph import Graph
from eqsat.graph.types import FLOAT32, INT64
from eqsat.ops import Causal, Concat, Conv, ConvTranspose, MaskedSoftmax, MaxPool, Pad, Softmax, Term, Where
from eqsat.ops.blocks import DepthToSpace, SpaceToDepth
from eqsat.ops.bounds import Bounds
from eqsat.ops.interpreter import parts_of
from eqsat.ops.selecting import Scatter
from eqsat.ops.statistics import ReduceL2, ReduceSumSquare
from eqsat.rules import Rule
from eqsat.workbench.rule_check.matching import terms_of


def _rotations() -> Iterator[Term]:
    for table in (["n", 2], ["m", 1, "n", 2]):
        x, cos, sin = tensor("x", ["m", 2, "n", 4]), tensor("cos", table), tensor("sin", table)  # type: ignore[arg-type]
        yield x * Concat([cos, cos], -1) + Concat([-x[..., 2:], x[..., :2]], -1) * Concat([sin, sin], -1)


def _sequence_convolutions() -> Iterator[Term]:
    x, rng = tensor("x", ["m", 8, 5]), np.random.default_rng(0)
    for sliding in ((1, 2, (2, 1)), (2, 1, (0, 1))):
        yield Conv(x, rng.normal(size=(16, 8, 3)), sliding)
        yield Conv(x, rng.normal(size=(8, 1, 2)), sliding, groups=8)
        yield ConvTranspose(x, rng.normal(size=(8, 16, 3)), sliding, output_padding=1)


def _block_shuffles() -> Iterator[Term]:
    for channels in (4, 8):
        x = tensor("x", ["m", channels, 2, 6])
        yield from (DepthToSpace.expanded([x], (2, channel_first)) for channel_first in (False, True))
        yield SpaceToDepth.expanded([x], (2,))


def _padded_pools() -> Iterator[Term]:
    padded = Pad(tensor("x", ["m", 2, 5, 4]), ((0, 0), (0, 0), (1, 0), (1, 1)), "constant", -np.inf)
    yield from (MaxPool(padded, kernel=3, strides=2, pads=pads) for pads in (0, 1))


def _subsampled_images() -> Iterator[Term]:
    x = tensor("x", ["m", 2, 5, 6])
    yield from (x[:, :, ::2, ::2], x[:, :, ::3, ::2], x[:, :, 1::2, ::2], x[:, ::2, ::2, ::2])


def _pixel_slices() -> Iterator[Term]:
    x, w = tensor("x", ["m", 2, 4, 2]), np.random.default_rng(0).normal(size=(2, 8, 2, 1))
    for places in (((0, 0), (0, 1), (1, 0), (1, 1)), ((0, 1), (1, 0), (1, 1), (0, 0))):
        yield Conv(Concat([x[:, :, row::2, column::2] for row, column in places], 1), w, pads=((1, 0), (0, 0)))


def _batched_pixels() -> Iterator[Term]:
    x, w = tensor("x", [2, 2, 3, 2, 2, 3]), np.random.default_rng(0).normal(size=(1, 2, 2, 2))
    for perm in ((3, 5, 0, 1, 2, 4), (0, 5, 3, 1, 2, 4)):
        yield Conv(ops.Reshape(ops.Transpose(x, perm), (12, 2, 3, 2)), w, pads=((1, 0), (0, 0)))


def _contractions() -> Iterator[Term]:
    a, b, u, v = tensor("a", [4, 4]), tensor("b", [4, 4]), tensor("u", [4, 1]), tensor("v", [4])
    small = tensor("small", [2, 2])
    yield from (a @ b @ v, ops.Diagonal(a @ b), ops.ReduceMean(a @ b * 2, 0), ops.ReduceSum(a[:, :, None] * b, 1))
    yield from ((a + u @ u.T) @ u, ReduceL2(u * tensor("long", [6])), ReduceSumSquare(u * v))
    yield ops.Reshape(small[:, None, :, None] * small[None, :, None], (4, 4)) @ v


def _sparse_products() -> Iterator[Term]:
    a, u, v = tensor("a", [4, 4]), tensor("u", [4, 1]), tensor("v", [4])
    indices = ops.Input("indices", ops.Facts(INT64, (4,), Bounds(0, 3)))
    diagonal, one_hot = ops.DiagonalMatrix(v), ops.Cast(ops.OneHot(indices, 4), "float32")
    yield from (diagonal @ a, a @ diagonal @ u, (diagonal - u @ u.T) @ u, one_hot @ a, one_hot.T @ a)
    yield from (ops.ReduceSum(one_hot * a, 1), ops.ScatterAdd(ops.Fill(0.0, (4, 4)), indices, a[indices], 0) @ u)
    for upper, offset in ((False, 0), (False, -1), (True, 0), (True, 1)):
        yield ops.Triangle(ops.Input("ones", ops.Facts(v.dtype, (4, 4), Bounds(1, 1))), upper, offset) @ a


def _pools() -> Iterator[Term]:
    x = tensor("x", [1, 1, 8])
    for pool in (MaxPool, ops.AveragePool):
        yield from (pool(pool(x, 2, strides=2), 2, strides=stride) for stride in (1, 2))
        yield from (pool(x, size, strides=size) for size in (2, 4))
    yield from (MaxPool(x, size, pads=size // 2) for size in (3, 5, 7))
    for sliding in ((1, 1, 0), (2, 1, (1, 0))):
        yield ops.AveragePool(Conv(x, tensor("w", [2, 1, 3]), sliding), 2, strides=2)


def _attentions() -> Iterator[Term]:
    for batch in ([], ["m"], ["m", 2]):
        q, k, v = (tensor(name, [*batch, *shape]) for name, shape in zip("qkv", ([3, 2], [2, 4], [4, 2])))
        bias, mask = tensor("bias", [3, 4]), tensor("mask", [3, 4], "bool")
        for scores in (q @ k, (q @ k) * 0.5):
            selected = [Where(mask, *pair) for low in (-np.inf, -1e9) for pair in ((scores, low), (low, scores))]
            yield from (Softmax(each, -1) @ v for each in (scores, scores + bias, *selected))
            yield from (MaskedSoftmax(scores, each) @ v for each in (bias, mask, Causal(3, 4)))


def _pruned_layers() -> Iterator[Term]:
    first, bias = np.array([[1, 0, 2, 0], [-2, 0, 1, 0]], FLOAT32), np.array([1, 2, -1, 0.5], FLOAT32)
    second = np.array([[1, 2], [3, -1], [0, 0], [2, 1]], FLOAT32)
    yield ops.Relu(tensor("x", ["m", 2]) @ ops.const(first) + bias) @ ops.const(second)
    hidden = ops.Relu(Conv(tensor("image", [1, 2, 3]), first.T[..., None]) + bias[:, None])
    taps = np.stack([second, second[:, ::-1]], -1)
    yield from (Conv(hidden, taps.swapaxes(0, 1), pads=pads) for pads in (0, 1))
    yield ConvTranspose(hidden, taps, strides=2)


def _gated_branches() -> Iterator[Term]:
    x, w = tensor("x", [2, 2]), np.array([[1, 2], [-1, 3]], FLOAT32)
    chosen = ops.Input("chosen", ops.Facts(INT64, (2, 1), Bounds(0, 1)))
    gates = Scatter(ops.Fill(0.0, (2, 2)), chosen, tensor("scores", [2, 1]), 1)
    yield from (gates[:, :1] * (x @ ops.const(w)), gates[:, 1:] * ops.Relu(x @ ops.const(w) + w[0]))


def _chosen_weights() -> Iterator[Term]:
    weights = ops.const(np.arange(-3, 5, dtype=FLOAT32).reshape(2, 2, 2))
    chosen = ops.Gather(weights, ops.Input("chosen", ops.Facts(INT64, (2,), Bounds(-2, 1))), 0)
    yield from (tensor("x", [2, 1, 2]) @ chosen, chosen @ tensor("y", [2, 2, 1]))


def _banded_attentions() -> Iterator[Term]:
    q, k, v, seen = tensor("q", [2, 1]), tensor("k", [1, 2]), tensor("v", [2, 1]), np.tri(2, dtype=bool)
    for low in (-np.inf, -1e9):
        selected = Where(ops.const(seen), q @ k, low), Where(ops.const(~seen), low, q @ k)
        yield from (Softmax(scores, -1) @ v for scores in (q @ k + np.where(seen, 0, low), *selected))


_MASKINGS = ("", "masked-", "causal-", "biased-", "selected-", "filled-")
# For the library's rules whose guards are too narrow to be met by chance.
BY_RULE = {
    **{f"fuse-{scale}{masking}attention": _attentions for scale in ("", "scaled-") for masking in _MASKINGS},
    "drop-dead-channels": _pruned_layers,
    "skip-closed-rows": _gated_branches,
    **dict.fromkeys(("skip-masked-keys", "skip-unselected-keys", "skip-filled-keys"), _banded_attentions),
    **dict.fromkeys(("route-to-right-weights", "route-to-left-weights"), _chosen_weights),
    "rotary": _rotations,
    "conv-as-image": _sequence_convolutions,
    "fuse-blocks": _block_shuffles,
    "pad-into-max-pool": _padded_pools,
    **dict.fromkeys(("slices-are-blocks", "slices-into-kernel"), _pixel_slices),
    "batch-is-dilation": _batched_pixels,
    "slice-is-pool": _subsampled_images,
    **dict.fromkeys(("sum-is-product", "contract", "norm-of-product"), _contractions),
    **dict.fromkeys(("skip-zeros", "contract-without-zeros"), _sparse_products),
    **dict.fromkeys(("merge-pools", "cascade-pools", "pool-into-conv"), _pools),
}


def subjects(rule: Rule, examples: Iterable[Term | Graph]) -> list[Term]:
    """Every subterm of the user's examples, and of ours for this rule."""
    given = (term for example in examples for term in (terms_of(example) if isinstance(example, Graph) else [example]))
    return parts_of(*given, *(BY_RULE[rule.name]() if rule.name in BY_RULE else ()))
