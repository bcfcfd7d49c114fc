"""Wolfram as a Format."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.formats import idioms, normal_forms
from eqsat.formats.vocabulary import Tabled
from eqsat.formats.wolfram import textual, wlnet
from eqsat.formats.wolfram.expression import Compound, Digits, Expression, Packed, children
from eqsat.formats.wolfram.layouts import Layout
from eqsat.formats.wolfram.operators import WOLFRAM
from eqsat.formats.wolfram.records import Net, Part, further_fields
from eqsat.formats.wolfram.types import BATCH, fit, port_type
from eqsat.formats.wolfram.write import document_of
from eqsat.graph import Constant, Graph, Mismatch, Node, dims
from eqsat.graph.types import FLOAT32
from eqsat.ops import Facts, Sliding, Term
from eqsat.ops.format import Attachment, Runner, Scope, Spelling
from eqsat.ops.op import ref
from eqsat.support.files import about, replacing
from eqsat.targets.onnx_runtime import LIKE_ONNX_RUNTIME

TEXT_SUFFIXES = (".wl", ".m", ".wls", ".txt")


@dataclass(eq=False)
class Wolfram(Tabled):
    layouts: Mapping[str, Layout]  # of the types of layer that can be written into this net
    has_pad_pairs: bool  # whether its version pads the two sides of an axis separately
    is_running: bool = False  # see `runner`

    name = "Wolfram"
    identity = "Identity"
    vocabulary = WOLFRAM
    target = replace(LIKE_ONNX_RUNTIME, spellers=[normal_forms.WEIGHT_BY_ROWS, normal_forms.BIAS_AS_VECTOR])

    def computes(self, value: Term) -> bool:
        return value.dtype == FLOAT32

    def can_hold(self, value: Term) -> bool:
        """A weight, or a batch of values of a fixed shape."""
        shape = value.shape[1:] if value.shape[:1] == (BATCH,) else value.shape
        return value.dtype == FLOAT32 and dims.is_static(shape) and 0 not in shape

    def meaning(self, node: Node, operands: Sequence[Term | None], scope: Scope) -> Term | None:
        """The file says what shape a layer gives, which tests our reading of its parameters."""
        if self.is_running and node.op == "Pooling":
            operands = [_never_negative(x) for x in operands if x is not None]
        term = super().meaning(node, operands, scope)
        if term is not None and isinstance(node.source, Part):
            declared = self.opaque_results(node, [x.facts for x in operands if x is not None])[0].type
            if declared.conflicts_with(term.facts.type):
                raise Mismatch(f"it would give {term.facts.type}, and the file says {declared}")
        return term

    def spell(self, term: Term, scope: Scope) -> Spelling | None:
        spelling = super().spell(term, scope)
        if not spelling or spelling.op not in self.layouts or term.shape[:1] != (BATCH,):
            return None
        if "PaddingSize" in spelling.attrs and not self.has_pad_pairs:
            pads = idioms.symmetric(next(attr for attr in term.attrs if isinstance(attr, Sliding)))
            return spelling._replace(attrs={**spelling.attrs, "PaddingSize": pads})
        return spelling

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        """The declared types, unless an edit has changed the operands."""
        part, given = node.source, [x.type for x in operands if x]
        if not isinstance(part, Part) or not fit(part.expression["Inputs"], given):
            return [Facts(FLOAT32, None)] * len(node.outputs)
        batch = next((type.shape[0] for type in given[: len(part.inputs)] if type.shape), BATCH)
        types = map(port_type, part.expression["Outputs"].values(), node.outputs)
        return [Facts(dtype, shape and (batch, *shape[1:])) for dtype, shape in types]

    def is_random(self, node: Node) -> bool:
        return node.op.startswith("Random")

    def pinned(self, graph: Graph) -> Collection[Node]:
        return graph.nodes if _fixed_by(graph) else ()

    def exportable(self, graph: Graph) -> Graph:
        return super().exportable(replace(graph, source=None))

    def remarks(self, graph: Graph) -> Sequence[str]:
        remarks = []
        if graph.missing:
            remarks.append(f"{len(graph.missing)} arrays are uninitialized; nothing is folded into them")
        if field := _fixed_by(graph):
            remarks.append(f"the net has {field!r}, which names its layers, so a Wolfram result keeps them all")
        return remarks

    def runner(self, graph: Graph) -> tuple[str, Runner]:
        """Runs a padded maximum as if no value were negative.

        Rewriting can hide that none is. And where some are, both graphs of a check have that layer unchanged.
        """
        return super().runner(replace(graph, format=replace(self, is_running=True)))

    def save(self, graph: Graph, path: Path) -> None:
        """The suffix chooses between a .wlnet and a text. Under another suffix, it stays what it was."""
        suffix = path.suffix.lower()
        with replacing(path) as file, about(path):
            document = document_of(graph, self.layouts)
            if suffix == ".wlnet" or (document.head is None and suffix not in TEXT_SUFFIXES):
                wlnet.write(document, file)
            else:
                file.writelines(map(str.encode, textual.pieces(document)))

    def attachments(self, graph: Graph) -> Iterable[Attachment]:
        """Such as the mean image of an encoder."""
        document, kept = document_of(graph, self.layouts), set(graph.constants.values())
        for key, field in {**document.net, "Metadata": document.metadata, **document.scalars}.items():
            entries = {f"{key}/{k}": item for k, item in field.items()} if isinstance(field, dict) else {key: field}
            yield from (Attachment(name, f"the net's '{name}'", _plain(item, kept)) for name, item in entries.items())

    def model(self, graph: Graph) -> str:
        """As InputForm, with its arrays."""
        return "".join(textual.pieces(document_of(graph, self.layouts)))


def _plain(part: Expression, kept: Collection[Constant]) -> Any:
    """Without the graph's own constants. An array of integers counts as a list, so a coder's short table may stay."""
    if isinstance(part, Constant):
        return None if part in kept else part.array().tolist() if part.dtype.kind in "iu" else part
    if isinstance(part, Packed | np.ndarray):
        return (part.array() if isinstance(part, Packed) else part).tolist()
    if isinstance(part, Digits):
        return 0.0  # only that it is a real counts
    if isinstance(part, dict):
        return {key: _plain(item, kept) for key, item in part.items()}
    return [_plain(item, kept) for _, item in children(part)] if isinstance(part, tuple | Compound) else part


def _never_negative(value: Term) -> Term:
    return ref(value.attrs[0], value.facts._replace(bounds=value.bounds._replace(low=0)))


def _fixed_by(graph: Graph) -> str | None:
    """The field that keeps the net from being written with other layers, if it has one."""
    root = graph.source.root if isinstance(graph.source, Net) else None
    return next(iter(further_fields(root.expression)), None) if root and root.parts is not None else None
