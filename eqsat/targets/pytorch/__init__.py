"""PyTorch on a CPU, run eagerly."""

from eqsat.targets import Target, common
from eqsat.targets.pytorch.attention import ATTENTION
from eqsat.targets.pytorch.prices import EagerLatency
from eqsat.targets.pytorch.rules import RULES
from eqsat.targets.pytorch.training import StepLatency

EAGER_PYTORCH = Target(
    "eager PyTorch",
    lambda format: (StepLatency if format.is_differentiated else EagerLatency)(format.parameters),
    rules=[*common.RULES, *ATTENTION.rules],
    spellers=RULES,
)
