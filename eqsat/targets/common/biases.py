"""A product or a convolution in one kernel with its bias, its scale and its transposes."""

import numpy as np

from eqsat.graph import dims
from eqsat.graph.layouts import last_two_swapped
from eqsat.graph.types import FLOAT32, FLOATS
from eqsat.ops import BatchNorm, Reshape, ScaledGemm, Term, Transpose
from eqsat.ops.products import BiasedConv, BiasedConvTranspose, Conv, ConvTranspose, Gemm
from eqsat.rules import CONSTANT, ROUNDING, SCALAR, Head, any_of, each, same_type, variable, variables, widened, zeros
from eqsat.rules.family import Family
from eqsat.rules.guards import along, are_variables, fits_product
from eqsat.rules.moves import transposed
from eqsat.rules.ranges import is_finite, is_well_scaled
from eqsat.rules.windows import one_row

x, y, a, b, s, p, flip_a, flip_b, alpha = variables("x y a b s p flip_a flip_b alpha")
(c, d), k = variables("c d", CONSTANT), variable("k", SCALAR)
conv, biased = any_of("conv", (Conv, ConvTranspose)), any_of("biased", (BiasedConv, BiasedConvTranspose))
SWAP = (1, 0)
LAYOUT, PRODUCTS, CONVOLUTIONS = Family("layout"), Family("products"), Family("convolutions")


def flattened(root: Term, a: Term, b: Term) -> Term:
    return Reshape(Reshape(a, (dims.product(a.shape[:-1]), a.shape[-1])) @ b, root.shape)


def takes_alpha(a: Term, b: Term, k: Term) -> bool:
    """A weight takes the factor in itself."""
    return k.rank <= 2 and is_well_scaled(k) and are_variables(a, b)


def with_bias(root: Term, conv: Head, x: Term, y: Term, c: Term) -> Term:
    bias = widened(along(c, root, 1), root.shape[1:2])
    return (BiasedConv if conv.op is Conv else BiasedConvTranspose)(x, y, bias, *conv.attrs)


def as_batch_norm(x: Term, c: Term, d: Term) -> Term | None:
    if x.rank < 3 or not isinstance(channels := x.shape[1], int) or not along(c, x, 1).rank:
        return None
    scale, shift = (widened(along(constant, x, 1), (channels,)) for constant in (c, d))
    return BatchNorm(x, scale, shift, np.zeros(channels), np.ones(channels), 0.0)


# Without this, one user of a value's old shape would keep the whole network above it in that shape.
LAYOUT.merge(
    "unflatten",
    Reshape(x, s),
    lambda root, x: [(x, Reshape(root, x.shape))],
    "root, where x = Reshape(root)",
    when=lambda x, s: x.rank > 2 and s in ((dims.product(x.shape[:-1]), x.shape[-1]), one_row(x.shape)),
)
LAYOUT.both(
    "factor-last-swap",
    a @ Transpose(x, p),
    lambda a, x, p: a @ Transpose(transposed(x, (*p[:-2], p[-1], p[-2])), last_two_swapped(len(p))),
    "a @ Transpose(Transpose(x), the last two axes)",
    when=lambda p: len(p) > 2 and p[-2] == len(p) - 1,
)
PRODUCTS.both(
    "expand-gemm",
    Gemm(each(x), flip_a, flip_b),
    lambda x, flip_a, flip_b: Gemm.expanded(x, (flip_a, flip_b)),
    "a @ b + c",
    tags=ROUNDING,
)
PRODUCTS.both(
    "fuse-gemm",
    a @ b + y,
    Gemm([a, b, y], False, False),
    when=[lambda a, b: a.rank == b.rank == 2, fits_product],
    tags=ROUNDING,
    dtypes=FLOATS,
)
PRODUCTS.both(
    "fuse-addend",
    Gemm([a, b], flip_a, flip_b) + y,
    Gemm([a, b, y], flip_a, flip_b),
    when=lambda root, a, b, flip_a, flip_b: root.shape == Gemm([a, b], flip_a, flip_b).shape,
    tags=ROUNDING,
)
PRODUCTS.merge(
    "fuse-alpha",
    [(a @ b) * k, (a * k) @ b, a @ (b * k)],
    lambda a, b, k: ScaledGemm([a, b], False, False, k.bounds.low),
    "ScaledGemm(a, b) with alpha k",
    when=[lambda a, b: a.rank == b.rank == 2, takes_alpha],
    tags=ROUNDING,
    dtypes=[FLOAT32],
)
PRODUCTS.merge(
    "fuse-flipped-alpha",
    [Gemm([a, b], flip_a, flip_b) * k, Gemm([a * k, b], flip_a, flip_b)],
    lambda a, b, flip_a, flip_b, k: ScaledGemm([a, b], flip_a, flip_b, k.bounds.low),
    "ScaledGemm(a, b) with alpha k",
    when=takes_alpha,
    tags=ROUNDING,
    dtypes=[FLOAT32],
)
PRODUCTS.merge(
    "fuse-scaled-addend",
    ScaledGemm([a, b], flip_a, flip_b, alpha) + y,
    ScaledGemm([a, b, y], flip_a, flip_b, alpha),
    when=lambda root, a, b, flip_a, flip_b: root.shape == Gemm([a, b], flip_a, flip_b).shape,
    tags=ROUNDING,
)
PRODUCTS.both("flip-left", Transpose(a, SWAP) @ b, Gemm([a, b], True, False), dtypes=FLOATS)
PRODUCTS.both("flip-right", a @ Transpose(b, SWAP), Gemm([a, b], False, True), dtypes=FLOATS)
PRODUCTS.both("flip-both", Transpose(a, SWAP) @ Transpose(b, SWAP), Gemm([a, b], True, True), dtypes=FLOATS)
PRODUCTS.merge(
    "flatten-product", a @ b, flattened, "Reshape(a as a matrix @ b)", when=lambda a, b: a.rank > 2 and b.rank == 2
)
CONVOLUTIONS.real(
    "fuse-batch-norm", x * c + d, as_batch_norm, "BatchNorm(x, c, d, 0, 1)", when=[same_type(x), is_finite]
)
CONVOLUTIONS.both(
    "expand-bias",
    biased(x, y, b),
    lambda biased, x, y, b: biased.op.expanded([x, y, b], biased.attrs),
    "conv(x, y) + b",
    tags=ROUNDING,
)
CONVOLUTIONS.simplify(
    "drop-zero-bias",
    biased(x, y, zeros),
    lambda biased, x, y: (Conv if biased.op is BiasedConv else ConvTranspose)(x, y, *biased.attrs),
    "conv(x, y)",
)
CONVOLUTIONS.both(
    "fuse-bias",
    conv(x, y) + c,
    with_bias,
    "biased(x, y, c)",
    when=lambda root, conv, x, y: root.shape == conv(x, y).shape,
    tags=ROUNDING,
)
