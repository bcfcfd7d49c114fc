"""Quantized operators. The runtime fuses each with the nodes that convert its values, so those stay together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat.graph import Graph, Node
from eqsat.graph.types import FLOAT32
from eqsat.ops import Cast, Concat, MatMulInteger, Pick, Split, Term, const
from eqsat.ops.facts import concrete
from eqsat.rules import CONSTANT, variables
from eqsat.rules.family import Family
from eqsat.rules.moves import joined

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
LAYOUTS = ("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
x, scale, x_zero = variables("x scale x_zero")
c, w, w_zero = variables("c w w_zero", CONSTANT)


def fused_groups(graph: Graph) -> list[Node]:
    """Runtimes fuse an operator with the dequantization before it and the quantization after it.

    A layout is not among them, since it works on the integers just as well.
    """
    dequantizers = {name: node for node in graph.nodes if node.op == "DequantizeLinear" for name in node.outputs}
    made = {name: node for node in graph.nodes if node.op == "QuantizeLinear" for name in node.outputs}
    users = defaultdict(list)
    for node in graph.nodes if dequantizers else ():
        for name in node.inputs:
            users[name].append(node)

    def after(node: Node, *wanted: str) -> list[Node]:
        return [user for name in node.outputs for user in users[name] if user.op in wanted]

    groups = []
    for node in (user for name in dequantizers for user in users[name] if user.op not in LAYOUTS):
        clamps = [clamp for clamp in after(node, "Relu", "Clip") if after(clamp, "QuantizeLinear")]
        quantizers = [quantizer for last in (node, *clamps) for quantizer in after(last, "QuantizeLinear")]
        if node.op in PRODUCTS or quantizers:
            before = [dequantizers[name] for name in node.inputs if name in dequantizers]
            # With anything between the two of a pair, the runtime no longer sees that it may compute in integers.
            pairs = [made[first.inputs[0]] for first in before if node.op in PRODUCTS and first.inputs[0] in made]
            groups += [*pairs, *before, node, *clamps, *quantizers]
    return groups


def is_by_column(c: Term, w: Term) -> bool:
    return c.shape in ((), (1,), w.shape[1:])


def has_fused_kernel(x: Term, w: Term) -> bool:
    """ONNX Runtime fuses a signed input with unsigned weights too, and then cannot run that."""
    return x.dtype.kind == "u" or w.dtype.kind == "i"


def for_each_column(constants: Sequence[Term], widths: Sequence[int]) -> Term:
    """One constant for weights that are put side by side. A number that they share stays a number."""
    first = constants[0]
    if first.bounds.only is not None and all(other.bounds.only == first.bounds.only for other in constants):
        return const(first.bounds.only, first.dtype)
    return joined([np.broadcast_to(each.array, n) for each, n in zip(constants, widths)], first.dtype, constants)


def side_by_side(
    root: Sequence[Term],
    x: Term,
    w: Sequence[Term],
    x_zero: Term,
    w_zero: Sequence[Term],
    scale: Term,
    c: Sequence[Term],
) -> Iterator[tuple[Term, Term]]:
    members = [i for i, weight in enumerate(w) if weight.dtype == w[0].dtype and is_by_column(c[i], weight)]
    if len(members) > 1 and scale.shape in ((), (1,)) and has_fused_kernel(x, w[0]):
        widths = concrete(tuple(w[i].shape[1] for i in members))
        zero, factor = (for_each_column([constants[i] for i in members], widths) for constants in (w_zero, c))
        whole = Cast(MatMulInteger(x, Concat([w[i] for i in members], 1), x_zero, zero), FLOAT32) * (scale * factor)
        split = Split(whole, whole.rank - 1, widths)
        yield from ((root[i], Pick(split, place)) for place, i in enumerate(members))


QUANTIZED = Family("quantized")
QUANTIZED.merge(
    "merge-integer-products",
    Cast(MatMulInteger(x, w, x_zero, w_zero), FLOAT32) * (scale * c),
    side_by_side,
    "parts of the same for Concat(all the w)",
    shared=[x, x_zero, scale],
    dtypes=[FLOAT32],
)
