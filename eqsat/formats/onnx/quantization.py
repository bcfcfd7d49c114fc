"""QuantizeLinear and DequantizeLinear: their meanings and spellings."""

import numpy as np

from eqsat import ops
from eqsat.formats.onnx.meanings import Read, means
from eqsat.formats.onnx.spellings import Context, spells
from eqsat.graph.types import FLOAT32, INTEGERS, aligned
from eqsat.ops import Term
from eqsat.ops.format import Spelling
from eqsat.ops.quantization import Dequantize, Quantize

PER_AXIS_SINCE = 13


@means("QuantizeLinear DequantizeLinear", "axis saturate")
def _meaning(n: Read) -> Term | None:
    x, scale, quantizes = n[0], n[1], n.node.op == "QuantizeLinear"
    if scale.dtype != FLOAT32 or scale.rank > 1 or not scale.facts.value or (n.has(2) and not n[2].facts.value):
        return None
    if not quantizes and x.dtype not in INTEGERS:
        return None
    zero = n[2] if n.has(2) else ops.const(np.zeros(scale.value.shape, np.uint8 if quantizes else x.dtype))
    if zero.dtype not in INTEGERS or zero.value.size != scale.value.size:
        return None
    if scale.value.size == 1:
        shape: tuple[int, ...] = ()
    elif x.shape[axis := n.axis(1)] == scale.value.size:
        shape = (scale.value.size, *[1] * (x.rank - 1 - axis))
    else:
        return None
    laid = (term if term.shape == shape else ops.Reshape(term, shape) for term in (scale, zero))
    return (Quantize if quantizes else Dequantize)(x, *laid)


@spells(Quantize, Dequantize)
def _spelling(context: Context, term: Term, x: Term, scale: Term, zero: Term) -> Spelling | None:
    shape = aligned(scale.shape, term.rank)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if (
        x.shape != term.shape
        or aligned(zero.shape, term.rank) != shape
        or len(axes) > (1 if context.opset >= PER_AXIS_SINCE else 0)
    ):
        return None
    parameters = (ops.const(part.array.reshape([-1] * len(axes))) for part in (scale, zero))
    return Spelling(f"{term.op.name}Linear", [x, *parameters], {"axis": axes[0]} if axes else {})
