"""NNabla as a Format."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eqsat import ops
from eqsat.formats import normal_forms
from eqsat.formats.nnabla import write
from eqsat.formats.nnabla.operators import NNABLA
from eqsat.formats.nnabla.records import FunctionRecord, Project, Sizes
from eqsat.formats.vocabulary import Tabled
from eqsat.graph import Graph, Node, TensorType, dims
from eqsat.graph.interface import with_constant_defaults
from eqsat.graph.types import FLOAT32, NUMBERS
from eqsat.ops import Facts, Op, Term
from eqsat.ops.format import Attachment, Scope
from eqsat.support.errors import printable
from eqsat.targets.onnx_runtime import LIKE_ONNX_RUNTIME


class NNabla(Tabled):
    name = "NNabla"
    identity = "Identity"
    vocabulary = NNABLA
    target = replace(LIKE_ONNX_RUNTIME, spellers=[normal_forms.EQUAL_RANKS, normal_forms.BIAS_AS_VECTOR])
    impure = frozenset({"BatchNormalization", "FusedBatchNormalization"})

    def meaning(self, node: Node, operands: Sequence[Term | None], scope: Scope) -> Term | None:
        """A parameter may be stored in any type, and is computed with in single precision."""
        odd = NUMBERS - {FLOAT32}
        singles = [ops.Cast(x, FLOAT32) if x is not None and x.dtype in odd else x for x in operands]
        return super().meaning(node, singles, scope)

    def can_hold(self, value: Term) -> bool:
        return value.dtype == FLOAT32 and 0 not in value.shape

    def has(self, composite: Op) -> bool:
        return composite in (ops.Swish, ops.TanhGelu)

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        """The declared shapes, unless an edit has changed the operands."""
        record, known = node.source, [x for x in operands if x]
        if node.op == "Dropout" and len(known) == len(node.outputs) == 1:
            return [Facts(FLOAT32, known[0].shape)]
        if not isinstance(record, FunctionRecord) or not all(map(_fits, known, record.operands)):
            return [Facts(FLOAT32, None)] * len(node.outputs)
        # Where the batch is not marked in a result, it may have gone into any of its sizes.
        has_batch = any(-1 in sizes for sizes in record.operands)
        shapes: list[Any] = [
            tuple(None if size < 1 or (has_batch and -1 not in sizes) else size for size in sizes)
            for sizes in record.results
        ]
        return [Facts(FLOAT32, shape) for shape in shapes]

    def is_random(self, node: Node) -> bool:
        return node.op.startswith("Rand") or node.op in ("Dropout", "ImageAugmentation")

    def exportable(self, graph: Graph) -> Graph:
        """Without the other networks, nothing trains the parameters."""
        return super().exportable(with_constant_defaults(graph).pruned())

    def remarks(self, graph: Graph) -> Sequence[str]:
        remarks = []
        if graph.missing:
            remarks.append(f"the file has no value for {len(graph.missing)} parameters; nothing is folded into them")
        if isinstance(project := graph.source, Project) and project.shared and graph.defaults:
            remarks.append(
                f"this is the network '{printable(project.network.one('name', str))}'. In an NNabla result, parameters"
                " that the file's other sections use stay as they are; --constant-initializers folds them, and drops"
                " those sections"
            )
        return remarks

    def save(self, graph: Graph, path: Path) -> None:
        write.save(graph, path)

    def attachments(self, graph: Graph) -> Iterable[Attachment]:
        return write.attachments(graph)

    def model(self, graph: Graph) -> str:
        """As an .nntxt with its parameters."""
        return write.text(graph)


def _fits(operand: Facts, sizes: Sizes) -> bool:
    declared = TensorType(operand.dtype, tuple(size if size > 0 else dims.size("?") for size in sizes))
    return not declared.conflicts_with(operand.type)
