"""The rule library, one file a family. docs/rules.md lists it."""

from eqsat.rules import RuleSet, Stage

from . import (
    algebra,
    attention,
    broadcasts,
    casts,
    composites,
    constants,
    convolutions,
    gathers,
    indexing,
    layout,
    logic,
    products,
    quantized,
    reductions,
    shapes,
    signs,
)

# What the facts decide comes first, so that the other rules can pass over constants and shapes.
_FAMILIES = (
    constants,
    shapes,
    casts,
    logic,
    signs,
    algebra,
    layout,
    reductions,
    indexing,
    gathers,
    broadcasts,
    products,
    quantized,
    convolutions,
    composites,
    attention,
)
LIBRARY = RuleSet(rule for family in _FAMILIES for rule in family.RULES)

# Other tools' fusers look for attention and normalization as the exporters spell them. These rules leave that alone.
CONSERVATIVE = LIBRARY.only(
    (rule for rule in LIBRARY if rule.stage is Stage.SIMPLIFY and rule.family not in ("composites", "attention")),
    LIBRARY.only("convolutions") - ["merge-convs", "concat-of-convs", "conv-as-image", "fuse-batch-norm"],
    ("regroup-biases", "scale-biased-product", "fuse-gemm"),
)

__all__ = ["CONSERVATIVE", "LIBRARY"]
