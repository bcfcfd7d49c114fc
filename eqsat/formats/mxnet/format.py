"""MXNet as a Format."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from eqsat.formats import normal_forms
from eqsat.formats.mxnet import params, shapes, write
from eqsat.formats.mxnet.operators import MXNET
from eqsat.formats.mxnet.records import LOSSES, NodeRecord, Symbol
from eqsat.formats.vocabulary import Tabled
from eqsat.graph import Array, Constant, Graph, Node
from eqsat.graph.types import BOOL, FLOATS, NUMBERS, UNKNOWN
from eqsat.ops import Facts, Term
from eqsat.ops.format import Attachment
from eqsat.support.errors import EqsatError, printable
from eqsat.support.files import entry_of, failure, is_free_for, replacing, scratch_beside
from eqsat.targets.onnx_runtime import LIKE_ONNX_RUNTIME

MAX_RANK = 5  # of MXNet's broadcasting kernels
# Operators whose first result has the type of their first input, whatever their attributes.
_SAME_TYPE = {"Activation", "BatchNorm", "Dropout", "GroupNorm", "InstanceNorm", "L2Normalization", "LRN", "LeakyReLU"}


class MXNet(Tabled):
    name = "MXNet"
    identity = "_copy"
    vocabulary = MXNET
    target = replace(LIKE_ONNX_RUNTIME, spellers=[normal_forms.WEIGHT_BY_ROWS, normal_forms.BIAS_AS_VECTOR])
    impure = frozenset({"Dropout", "LeakyReLU"})

    def computes(self, value: Term) -> bool:
        return value.dtype in NUMBERS - {BOOL} and value.facts.shape != ()

    def can_hold(self, value: Term) -> bool:
        """A shape of () or a size of 0 means that it is unknown."""
        shape = value.facts.shape
        return value.dtype in FLOATS and (shape is None or (0 < len(shape) <= MAX_RANK and 0 not in shape))

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        _, *rest = results = super().opaque_results(node, operands)
        x = operands[0] if operands else None
        if x and node.op in _SAME_TYPE:
            return [Facts(x.dtype, x.shape), *rest]
        if x and x.shape is None and len(operands) > 1 and operands[1] and (shape := shapes.layer_result(node)):
            return [Facts(operands[1].dtype if x.dtype == UNKNOWN else x.dtype, shape), *rest]
        return results

    def is_random(self, node: Node) -> bool:
        is_drawn = node.op.startswith(("_random_", "_sample_", "random_", "sample_", "_shuffle"))
        return is_drawn or (node.op == "Dropout" and node.attrs.get("mode") == "always")

    def completed(self, graph: Graph) -> Graph:
        return shapes.completed(graph)

    def pinned(self, graph: Graph) -> Collection[Node]:
        """A loss stays, since callers bind its label."""
        return [node for node in graph.nodes if node.op in LOSSES and isinstance(node.source, NodeRecord)]

    def exportable(self, graph: Graph) -> Graph:
        """In ONNX a loss is just its prediction, so its label is no longer an input."""
        nodes = (replace(n, inputs=n.inputs[:1], source=None) if n.op in LOSSES else n for n in graph.nodes)
        graph = replace(graph, nodes=tuple(nodes)).pruned()
        read = {*graph.outputs, *graph.missing, *(name for node in graph.nodes for name in node.inputs)}
        graph = replace(graph, inputs={name: type for name, type in graph.inputs.items() if name in read})
        if vague := _shapeless(graph):
            raise EqsatError(
                printable(f"the file does not say what shape '{vague[0]}' has; give it with --input-shapes")
            )
        return super().exportable(graph)

    def remarks(self, graph: Graph) -> Sequence[str]:
        remarks = list(graph.source.remarks) if isinstance(graph.source, Symbol) else []
        if graph.missing:
            remarks.append(f"no .params file has a value for {len(graph.missing)} weights; nothing is folded into them")
        if vague := _shapeless(graph):
            remarks.append(printable(f"the shape of '{vague[0]}' is unknown; with --input-shapes more may be done"))
        return remarks

    def save(self, graph: Graph, path: Path) -> None:
        text, arrays = write.files(graph)
        read = graph.source.files if isinstance(graph.source, Symbol) else None
        is_device = path.exists() and not path.is_file()
        with replacing(path) as symbol:
            symbol.write(text.encode())
            symbol.flush()
            if read and entry_of(path) == read[0]:
                _replace_weights(*read, arrays)
            elif not is_device:
                _add_weights(path, arrays)

    def attachments(self, graph: Graph) -> Iterable[Attachment]:
        return write.attachments(graph)

    def model(self, graph: Graph) -> tuple[str, dict[str, Array]]:
        """What `mx.sym.load_json` takes, and what `mx.nd.load` would give."""
        text, arrays = write.files(graph)
        return text, {name: value.array() for name, value in arrays.items()}


def _replace_weights(symbol: Path, weights: Path, arrays: Mapping[str, Constant]) -> None:
    """For a model that is written over itself."""
    if others := [path.name for path in params.beside(symbol) if path != weights]:
        raise failure(symbol, printable(f"{others[0]} would no longer fit it; choose another name"))
    with replacing(weights) as file:
        file.writelines(params.chunks(arrays))


def _add_weights(symbol: Path, arrays: Mapping[str, Constant]) -> None:
    """MXNet finds the weights by the symbol's name, so they cannot go elsewhere if their name is taken."""
    weights = params.path_for(symbol)
    with scratch_beside(weights) as (file, scratch):
        file.writelines(params.chunks(arrays))
        file.close()
        if not is_free_for(weights, scratch):
            cause = f"its weights would overwrite {weights.name}; remove that, or choose another name"
            raise failure(symbol, printable(cause))
        if not weights.exists():
            scratch.replace(weights)


def _shapeless(graph: Graph) -> list[str]:
    return [name for name, type in graph.inputs.items() if type.shape is None and name not in graph.missing]
