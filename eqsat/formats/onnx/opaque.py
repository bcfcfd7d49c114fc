"""What can be said about a node that has no core meaning: its results' types, its purity, sometimes its value."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from eqsat.formats.onnx import contrib, control_flow, inference, sequences
from eqsat.formats.onnx.evaluation import evaluated
from eqsat.formats.onnx.nodes import node_proto, schema_of
from eqsat.formats.onnx.tensors import declared_type
from eqsat.graph import Node
from eqsat.graph.constants import constant
from eqsat.ops import Facts
from eqsat.ops.analysis import NOTHING
from eqsat.ops.facts import of_constant

if TYPE_CHECKING:
    from eqsat.formats.onnx.format import Onnx

RANDOM = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# The thresholds of these are often values that occur in the data.
_CUTTING = "Binarizer Imputer LabelEncoder OneHotEncoder TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor"
_CONTINUOUS = """Acos Acosh Asin Asinh Atanh Celu Col2Im Compress Cosh DFT Einsum GatherND GroupNormalization LRN LpPool
    MeanVarianceNormalization ReverseSequence STFT Sinh Trilu"""
JUMPS = {f"ai.onnx.ml::{op}": True for op in _CUTTING.split()} | dict.fromkeys(_CONTINUOUS.split(), False)


def signature(node: Node, opset: int) -> Hashable | None:
    if node.bodies or node.op in RANDOM or schema_of(node.op, opset) is None:
        return None
    if opset < 16 and ("Sequence" in node.op or "Optional" in node.op):  # Identity could not give it a second name
        return None
    attributes = sorted(attribute.SerializeToString() for attribute in node_proto(node).attribute)
    return tuple(attributes), tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs))


def results(format: Onnx, node: Node, operands: Sequence[Facts | None]) -> list[Facts]:
    if node.bodies:
        found = control_flow.results(node, format.opset, operands)
    elif schema_of(node.op, format.opset):
        found = sequences.results(node, operands) or _standard(format.opset, node, operands)
    else:
        found = contrib.results(node, operands)
    found += [NOTHING] * (len(node.outputs) - len(found))
    if node.bodies or schema_of(node.op, format.opset):
        return found[: len(node.outputs)]
    return [_as_noted(format, name) if facts is NOTHING else facts for name, facts in zip(node.outputs, found)]


def _standard(opset: int, node: Node, operands: Sequence[Facts | None]) -> list[Facts]:
    found = inference.results(node, opset, operands)
    if len(found) != 1 or (value := evaluated(node, opset, operands, found[0])) is None:
        return found
    copied = (facts.holds for facts in operands if facts and facts.value and facts.value.size == value.size)
    return [of_constant(constant(value), frozenset().union(*copied))]


def _as_noted(format: Onnx, name: str) -> Facts:
    """A runtime checks the element type that a file notes, and not the shape."""
    return Facts(declared_type(format.notes[name]).dtype, None) if name in format.notes else NOTHING
