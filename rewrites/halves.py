"""Products in float16. The others regroup freely; here only weights meet, since folding sees whether they overflow."""

from eqsat.graph.types import FLOAT16
from eqsat.ops import Term
from eqsat.rules import ROUNDING, widened

from .common import along, c, is_moderate, v, w, x
from .families import PRODUCTS


def are_matrices(w: Term, v: Term) -> bool:
    return w.rank == v.rank == 2


def with_bias(x: Term, w: Term, c: Term, v: Term) -> Term | None:
    """The new product differs from the result by the new bias, so a moderate one lets it overflow no sooner."""
    bias = widened(along(c, x @ w, -1), v.shape[:1]) @ v
    return x @ (w @ v) + bias if ((x @ w) + c).shape == (x @ w).shape and is_moderate(bias) else None


OPTIONS = {"tags": ROUNDING, "dtypes": [FLOAT16], "bounded": [x]}
PRODUCTS.explore("merge-half-weights", (x @ w) @ v, x @ (w @ v), when=are_matrices, **OPTIONS)
PRODUCTS.explore(
    "merge-half-layers", (x @ w + c) @ v, with_bias, "x @ (w @ v) + c @ v", when=[are_matrices, is_moderate], **OPTIONS
)
