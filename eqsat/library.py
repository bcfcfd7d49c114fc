"""The whole library of rules: the algebra's, and those that select the kernels of each target."""

from eqsat.rewrites import ALGEBRA, FAMILIES
from eqsat.rules import RuleSet, Stage
from eqsat.targets.onnx_runtime import ONNX_RUNTIME
from eqsat.targets.pytorch import EAGER_PYTORCH

SELECTION = RuleSet([*ONNX_RUNTIME.rules, *EAGER_PYTORCH.rules])
_ORDER = [family.name for family in FAMILIES]
LIBRARY = RuleSet(sorted([*ALGEBRA, *SELECTION], key=lambda rule: _ORDER.index(rule.family)))

# Other tools' fusers look for attention and normalization as the exporters spell them. These rules leave that alone.
CONSERVATIVE = LIBRARY.only(
    LIBRARY.only(Stage.SIMPLIFY) - "composites" - "attention",
    LIBRARY.only("convolutions") - ["merge-convs", "concat-of-convs", "conv-as-image", "fuse-batch-norm"],
    ("regroup-biases", "scale-biased-product"),
)
