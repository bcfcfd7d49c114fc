"""ONNX as a Format."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from onnx import ModelProto, TensorProto, ValueInfoProto, helper
from onnx.defs import onnx_opset_version

from eqsat.formats import places
from eqsat.formats.onnx import control_flow, inference, kernels, meanings, opaque, runtime, sequences, spellings, write
from eqsat.formats.onnx import quantization as quantization  # it registers its meanings and spellings
from eqsat.formats.onnx import recurrent as recurrent  # likewise
from eqsat.formats.onnx import resize as resize  # likewise
from eqsat.formats.onnx.attachments import attachments
from eqsat.formats.onnx.remarks import hindrances
from eqsat.graph import Constant, DType, Graph, Node, dims
from eqsat.ops import Facts, Gemm, MatMul, Op, ScaledGemm, Term, TransposedMatMul, declared
from eqsat.ops.format import Attachment, Format, Runner, Scope, Spelling
from eqsat.support.errors import EqsatError
from eqsat.targets.onnx_runtime import ONNX_RUNTIME

DEFAULT_OPSET = 18
LARGE_WEIGHT = 2**14  # elements


class Onnx(Format):
    name = "ONNX"
    target = ONNX_RUNTIME
    identity = "Identity"
    holds_to_dim_names = False

    def __init__(self, shell: ModelProto, records: dict[Constant, TensorProto] | None = None) -> None:
        self.shell = shell  # the model without its graph
        self.records = {} if records is None else records
        self.notes: dict[str, ValueInfoProto] = {}  # the types that the file claims for inner values
        self.external = False  # whether weights are kept in a file of their own
        self.opset = next((entry.version for entry in shell.opset_import if entry.domain in ("", "ai.onnx")), 0)
        self._in_use: set[tuple[str, DType]] = set()
        self._quantizable: set[Constant] = set()  # large weights that the model has in a MatMul

    @classmethod
    def new(cls, opset: int = DEFAULT_OPSET) -> Onnx:
        """For a graph that did not come from an ONNX file."""
        oldest, newest = meanings.OLDEST_OPSET, onnx_opset_version()
        if not oldest <= opset <= newest:
            raise EqsatError(f"the opset must be from {oldest} to {newest}, and is {opset}")
        imports = [helper.make_opsetid("", opset)]
        version = max(helper.find_min_ir_version_for(imports), 4)
        return cls(ModelProto(ir_version=version, opset_import=imports, producer_name="eqsat"))

    def meaning(self, node: Node, operands: Sequence[Term | None], scope: Scope) -> Term | None:
        if node.op in declared.DECLARED:
            return declared.meaning(node, operands)
        if sequences.concerns(node, operands):
            return sequences.meaning(node, operands, self.opset, scope)
        term = meanings.meaning(node, operands, self.opset, scope)
        if term is not None:
            self._in_use.add((node.op, _worked_on(node.op, operands, term)))
            if node.op == "MatMul" and (weight := operands[1]) is not None:
                self._quantizable.update(value for value in weight.facts.holds if value.size >= LARGE_WEIGHT)
        return term

    def spell(self, term: Term, scope: Scope) -> Spelling | None:
        if own := declared.spelling(term):
            return own
        if (spelling := spellings.spell(term, self.opset, scope)) is None:
            return None
        # Quantizers look for MatMul alone, and runtimes make their own Gemm of that.
        if spelling.op == "Gemm" and not self._quantizable.isdisjoint(term.args[1].facts.holds):
            return None
        op, dtype = spelling.op, _worked_on(spelling.op, spelling.operands, term)
        # A runtime pools in its own layout of channels, and would have to copy a large image out of that to reduce it.
        if op == "ReduceMean" and ("GlobalAveragePool", dtype) in self._in_use and _reduces_large_image(term):
            return None
        # Whatever runs the input has a kernel for what the input uses.
        is_runnable = (op, dtype) in self._in_use or self.target.has_kernel(op, self.opset, dtype)
        return spelling if is_runnable and kernels.is_standard(op, self.opset, dtype) else None

    def has(self, composite: Op) -> bool:
        return self.opset >= spellings.SINCE.get(composite, math.inf)

    def hidden_bytes(self, term: Term) -> int:
        """A quantizer looks for a matrix on the right of a MatMul."""
        operands = term.args if term.op in (MatMul, TransposedMatMul, Gemm, ScaledGemm) else ()
        hidden = (x for i, x in enumerate(operands) if x.facts.value and (term.op, i, x.rank) != (MatMul, 1, 2))
        return sum(x.value.nbytes for x in hidden if not self._quantizable.isdisjoint(x.facts.holds))

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        return opaque.results(self, node, operands)

    def jumps(self, node: Node) -> bool | None:
        return opaque.JUMPS.get(node.op)

    def input_facts(self, graph: Graph) -> Mapping[str, Facts]:
        return sequences.declared_inputs(graph)

    def refuses(self, node: Node, operands: Sequence[Facts | None]) -> bool:
        return inference.refuses(node, self.opset, operands)

    def signature(self, node: Node) -> Hashable | None:
        return opaque.signature(node, self.opset)

    def is_random(self, node: Node) -> bool:
        return node.op in opaque.RANDOM

    def branches(self, node: Node) -> Sequence[Graph]:
        return control_flow.branches(node)

    def taken_body(self, node: Node, operands: Sequence[Facts | None]) -> Graph | None:
        condition, branches = operands[0] if operands else None, self.branches(node)
        if condition is None or condition.bounds.only is None or not branches:
            return None
        return branches[not condition.bounds.only]

    def place(self, node: Node) -> tuple[str, str]:
        notes = {entry.key: str(entry.value) for entry in getattr(node.source, "metadata_props", ())}
        scopes, trace = (notes.get(f"pkg.torch.onnx.{key}", "") for key in ("name_scopes", "stack_trace"))
        module = places.module_in_scopes(scopes) or places.module_in_name(node.name)
        return module or super().place(node)[0], places.line_in(trace)

    def remarks(self, graph: Graph) -> Sequence[str]:
        return list(hindrances(graph, self.shell, self.opset))

    def save(self, graph: Graph, path: Path) -> None:
        write.save(self, graph, path)

    def attachments(self, graph: Graph) -> Iterable[Attachment]:
        return attachments(self.shell, graph)

    def stored_bytes(self, path: Path) -> int:
        files = {path, *write.data_files(path)} if self.external else {path}
        return sum(file.stat().st_size for file in files if file.is_file())

    def model(self, graph: Graph) -> ModelProto:
        return write.to_proto(self, graph)

    def runner(self, graph: Graph) -> tuple[str, Runner]:
        return runtime.runner(graph)


def _worked_on(op: str, operands: Sequence[Term | None], result: Term) -> DType:
    first = operands[0] if operands and op not in ("Where", "ConstantOfShape") else None
    return (result if first is None else first).dtype


def _reduces_large_image(term: Term) -> bool:
    x = term.args[0]
    return x.rank == 4 and term.attrs[0] == (2, 3) and dims.span(dims.product(x.shape[1:]))[1] >= LARGE_WEIGHT
