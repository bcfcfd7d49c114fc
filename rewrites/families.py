"""The families of the library. A target's rules join them by name."""

from eqsat.rules.family import Family

# What the facts decide comes first, so that the other rules can pass over constants and shapes.
FAMILIES = (
    CONSTANTS := Family("constants"),
    SHAPES := Family("shapes"),
    CASTS := Family("casts"),
    LOGIC := Family("logic"),
    SIGNS := Family("signs"),
    ALGEBRA := Family("algebra"),
    LAYOUT := Family("layout"),
    REDUCTIONS := Family("reductions"),
    INDEXING := Family("indexing"),
    GATHERS := Family("gathers"),
    BROADCASTS := Family("broadcasts"),
    PRODUCTS := Family("products"),
    QUANTIZED := Family("quantized"),
    CONVOLUTIONS := Family("convolutions"),
    COMPOSITES := Family("composites"),
    ATTENTION := Family("attention"),
    ZEROS := Family("zeros"),
)
