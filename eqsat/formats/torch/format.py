"""An exported PyTorch program as a Format."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from eqsat.formats import places
from eqsat.formats.torch import capture, effects, matrices, meanings, program, runtime, spellings  # noqa: F401
from eqsat.formats.torch.records import Source
from eqsat.graph import Graph, Node
from eqsat.graph.types import BOOL
from eqsat.ops import Causal, Facts, FusedAttention, LayerNorm, Op, RMSNorm, Term
from eqsat.ops.facts import of_type
from eqsat.ops.format import Feeds, Format, Runner, Scope, Spelling
from eqsat.support.errors import EqsatError
from eqsat.support.files import failure, replacing
from eqsat.targets.pytorch import EAGER_PYTORCH


class Torch(Format):
    name = "PyTorch"
    target = EAGER_PYTORCH
    kept_whole = (Causal,)  # written out, it would take the square of a sequence's length
    identity = "aten.clone"  # the caller may write to an output, so it cannot be another name for an input

    def __init__(self, source: Source) -> None:
        self.source, self.is_differentiated = source, source.is_differentiated
        self.runtime, self.parameters = runtime.Runtime(source), source.constants.values()

    def meaning(self, node: Node, operands: Sequence[Term | None], scope: Scope) -> Term | None:
        trainable, term = self.is_differentiated, None
        if record := node.source:
            if not record.is_plain or record.is_fixed or not record.results:
                return None
            call = meanings.Call(record.results[0].dtype, record.results[0].shape, trainable)
            return meanings.meaning(call, record.target, record.args, record.kwargs, operands)
        # A node that we spelled promotes no operand. A condition comes first, and indices last.
        given = [x.dtype for x in operands if x is not None]
        dtype = node.attrs["dtype"] if "dtype" in node.attrs else given[-1 if node.op == "aten.where" else 0]
        for target, args, kwargs in spellings.calls_of(node, self.source.device):
            term = meanings.meaning(meanings.Call(dtype, None, trainable), target, args, kwargs, operands)
            operands = [term]
        return term

    def spell(self, term: Term, scope: Scope) -> Spelling | None:
        spelling = spellings.spell(term)
        return spelling if spelling and self.source.symbols.can_compute([*spelling.attrs.values()]) else None

    def has(self, composite: Op) -> bool:
        return composite in (LayerNorm, RMSNorm, FusedAttention)

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        if node.source is None:
            return super().opaque_results(node, operands)
        return [*map(of_type, node.source.results), Facts(BOOL, ())][: len(node.outputs)]

    def signature(self, node: Node) -> Hashable | None:
        record = node.source
        if record is None or record.is_fixed or not record.is_plain or not effects.is_aten(record.target):
            return None
        key = record.target, repr((record.args, record.kwargs)), tuple(map(bool, node.outputs))
        return None if "empty" in node.op else key

    def completed(self, graph: Graph) -> Graph:
        if any(self.source.inputs.get(name, type) != type for name, type in graph.inputs.items()):
            raise EqsatError("the sizes of a PyTorch program are set when it is exported, by its dynamic_shapes")
        return graph

    def typical_sizes(self, graph: Graph) -> Mapping[str, int]:
        return self.source.symbols.example

    def gradient_stops(self, graph: Graph) -> Collection[str]:
        source = self.source
        example = zip((node.name for node in source.user_inputs), pytree.tree_leaves(source.given.example_inputs))
        learned = {name for name, x in (*example, *source.tensors.items()) if getattr(x, "requires_grad", False)}
        stopped = (name for node in graph.nodes if node.op in capture.GRADIENT_STOPS for name in node.outputs)
        return {*(source.inputs.keys() - learned), *stopped}

    def place(self, node: Node) -> tuple[str, str]:
        notes = getattr(getattr(node.source, "origin", None), "meta", {})
        return places.module_in_meta(notes) or super().place(node)[0], places.line_in(notes.get("stack_trace") or "")

    def example(self, graph: Graph) -> Feeds | None:
        return runtime.example(self.source)

    def model(self, graph: Graph) -> Any:
        return program.as_program(self.source, graph) if self.source.module is None else self.runtime.module(graph)

    def code(self, graph: Graph) -> str:
        return self.runtime.blueprint(graph).code.source

    def save(self, graph: Graph, path: Path) -> None:
        if path.suffix != ".pt2":
            raise failure(path, "a PyTorch program is saved under a name that ends in .pt2")
        with replacing(path) as file:
            torch.export.save(program.as_program(self.source, graph), file)

    def runner(self, graph: Graph) -> tuple[str, Runner]:
        return "PyTorch", self.runtime.runner(graph)
