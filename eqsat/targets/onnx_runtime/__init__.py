"""ONNX Runtime on a CPU."""

from dataclasses import replace

from eqsat.targets import Target, common
from eqsat.targets.onnx_runtime import attention, quantized, rules
from eqsat.targets.onnx_runtime.fusions import FUSIONS
from eqsat.targets.onnx_runtime.kernels import has_kernel
from eqsat.targets.onnx_runtime.misfusions import unfusable, without_skip_norms
from eqsat.targets.onnx_runtime.other_tools import looked_for
from eqsat.targets.onnx_runtime.prices import Latency
from eqsat.targets.onnx_runtime.winograd import TRIALS

# Its prices and kernels alone, for the formats whose own runtimes we have not measured.
LIKE_ONNX_RUNTIME = Target(
    "ONNX Runtime on a CPU",
    lambda format: Latency(),
    rules=[*common.RULES, *rules.RULES, *attention.ATTENTION.rules, *quantized.QUANTIZED.rules],
    fusions=FUSIONS,
)
ONNX_RUNTIME = replace(
    LIKE_ONNX_RUNTIME,
    has_kernel=has_kernel,
    kept=quantized.fused_groups,
    looked_for=looked_for,
    finished=unfusable,
    polished=without_skip_norms,
    trials=TRIALS,
)
