"""The rule library. docs/rules.md lists it. Importing a file adds its rules to their families."""

from eqsat.rules import RuleSet, Stage

from . import (  # noqa: F401
    algebra,
    attention,
    broadcasts,
    casts,
    composites,
    constants,
    contractions,
    convolutions,
    exporters,
    fused_attention,
    gathers,
    halves,
    indexing,
    laws,
    layout,
    logic,
    pools,
    products,
    quantized,
    reductions,
    shapes,
    signs,
    sizes,
)
from .families import FAMILIES

LIBRARY = RuleSet(rule for family in FAMILIES for rule in family.rules)

# Other tools' fusers look for attention and normalization as the exporters spell them. These rules leave that alone.
CONSERVATIVE = LIBRARY.only(
    (rule for rule in LIBRARY if rule.stage is Stage.SIMPLIFY and rule.family not in ("composites", "attention")),
    LIBRARY.only("convolutions") - ["merge-convs", "concat-of-convs", "conv-as-image", "fuse-batch-norm"],
    ("regroup-biases", "scale-biased-product"),
)

__all__ = ["CONSERVATIVE", "LIBRARY"]
