"""From a Graph to a flat FX graph, with a placeholder for every input, parameter and constant."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._prims_common import is_contiguous_or_false, is_non_overlapping_and_dense_or_false
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_aggregate, map_arg

from eqsat.formats.torch import effects
from eqsat.formats.torch.records import Operand, Record, Source
from eqsat.formats.torch.spellings import calls_of
from eqsat.formats.torch.tensors import snapshot, to_tensor
from eqsat.graph import Constant, Dim, Graph, Node, Sym

aten = torch.ops.aten
# A view fails on strides other than those that it was traced with. A reshape is the same view wherever it can be.
RESHAPES = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}
PROVENANCE = ("nn_module_stack", "stack_trace")


class Writer:
    """With `typed`, each new node is run on fake tensors: a program needs its type, and its strides save copies."""

    def __init__(self, source: Source, graph: Graph, typed: bool = True) -> None:
        self.source, self.graph, self.typed = source, graph, typed
        self.fx = torch.fx.Graph()
        self.bodies: dict[str, Any] = {}  # of control flow
        self.made: dict[Any, Any] = {}  # the tensor for the placeholder of each new constant
        self.read = {node.name: node for node in source.program.graph.find_nodes(op="placeholder")}
        self.placeholders = {name: self.fx.node_copy(node) for name, node in self.read.items()}
        for name, node in self.placeholders.items():
            node.name = name  # FX renames one that is called `input`
        others = (name for name in graph.inputs if name not in self.read)  # the check cuts a graph at inner values
        self.placeholders |= {name: self.fx.placeholder(f"given{index}") for index, name in enumerate(others)}
        self.values = {name: self.placeholders[name] for name in graph.inputs}
        # The node that was read, for each new one that is the same all the way up from the inputs.
        self.origins = {self.placeholders[name]: node for name, node in self.read.items()}
        self._names = {value: name for name, value in reversed([*source.constants.items()])}
        self._sizes: dict[Dim, Any] = {}
        # A new node takes that of the last one that was read, and at first that of the whole module.
        stacks = (node.meta["nn_module_stack"] for node in source.program.graph.nodes if "nn_module_stack" in node.meta)
        self._provenance: dict[str, Any] = {"nn_module_stack": dict([*next(stacks, {}).items()][:1])}
        self._used = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
        fakes = [node.meta.get("val") for node in source.program.graph.nodes]
        self.mode = detect_fake_mode(fakes) or FakeTensorMode(shape_env=ShapeEnv())
        for name in sorted(source.mutated & graph.inputs.keys()) if source.is_differentiated else ():
            self.values[name] = self.call(aten.clone.default, self.values[name])  # a gradient may need the old value
        for node in graph.nodes:
            self.add_original(node, node.source) if node.source else self.add_new(node)

    def value(self, name: str, was: Any = None) -> Any:
        """`was` is the FX node that stood in this place. Of equal parameters, each reader keeps its own."""
        if name not in self.graph.constants:
            return self.values[name]
        constant, own = self.graph.constants[name], self.source.constants
        for candidate in (getattr(was, "name", ""), name, self._names.get(constant, "")):
            if candidate in own and (own[candidate] is constant or own[candidate].has_bytes_of(constant)):
                return self.placeholders[candidate]
        if name not in self.values:
            self.values[name] = self.new_constant(name, constant)
        return self.values[name]

    def new_constant(self, name: str, constant: Constant) -> Any:
        with self.fx.inserting_before():
            node = self.fx.create_node("placeholder", name, name=f"b_{name}")
        node.target = node.name
        self.made[node] = snapshot(to_tensor(constant.array(), self.source.device))  # in memory that results can share
        if len(constant.shape) == 4 and any(map(_is_channels_last, self.source.tensors.values())):
            self.made[node] = self.made[node].contiguous(memory_format=torch.channels_last)
        node.meta["val"] = self.mode.from_tensor(self.made[node], static_shapes=True) if self.typed else None
        return node

    def size(self, dim: Dim) -> Any:
        if isinstance(dim, Sym) and dim not in self._sizes:
            self._sizes[dim] = self.source.symbols.computed(dim, self.placeholders, self.call, self.size)
        return self._sizes.get(dim, dim)

    def filled(self, arguments: Any, operands: list[Any]) -> Any:
        def replaced(item: Any) -> Any:
            if isinstance(item, torch.fx.Node):
                return self.body(item)
            return operands[item.index] if isinstance(item, Operand) else self.size(item) if type(item) is Sym else item

        return map_aggregate(arguments, replaced)

    def body(self, node: Any) -> Any:
        self.bodies[node.target] = effects.attribute(node)
        return self.fx.node_copy(node)

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Any:
        node = self.fx.call_function(target, args, kwargs, name=effects.name_of(target).rpartition(".")[2])
        node.meta.update(self._provenance, val=self.fake_result(node))
        return node

    def fake_result(self, node: Any) -> Any:
        if not self.typed:
            return None
        args, kwargs = map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
        with _faking(self.mode):
            return node.target(*args, **kwargs)

    def add_new(self, node: Node) -> None:
        operands: list[Any] = [self.value(name) if name else None for name in node.inputs]
        operands = self.for_kernel(node, operands)
        for target, *arguments in calls_of(node, self.source.device):
            args, kwargs = self.filled(arguments, operands)
            operands = [self.call(target, *args, **kwargs)]
        self.bind(node, operands[0], node.op == "aten.split_with_sizes")

    def add_original(self, node: Node, record: Record) -> None:
        origin = record.origin
        self._provenance = {key: origin.meta[key] for key in PROVENANCE if key in origin.meta}
        operands = [self.value(name, was) for name, was in zip(node.inputs, record.operands)]
        is_untouched = all(self.origins.get(new) is was for new, was in zip(operands, record.operands))
        operands = operands if is_untouched else self.for_kernel(node, operands)
        if effects.depends_on_layout(origin):
            copies = effects.is_aten(record.target, effects.STORAGE_READERS)
            operands = [self.laid_out(new, was, copies) for new, was in zip(operands, record.operands)]
        # Removing mutation turns reshapes into views, which the caller's own strides could break too.
        keeps_view = is_untouched and self.source.program is self.source.given
        target = record.target if keeps_view else RESHAPES.get(record.target, record.target)
        new = self.fx.create_node(
            "call_function", target, *self.filled((record.args, record.kwargs), operands), node.name
        )
        new.meta.update(origin.meta)
        if is_untouched:
            self.origins[new] = origin
        elif record.is_plain and effects.is_aten(target):
            new.meta["val"] = self.fake_result(new)
        self.bind(node, new, record.unpacks)

    def bind(self, node: Node, result: Any, unpacks: bool) -> None:
        if not unpacks:
            self.values[node.outputs[0]] = result
            return
        origin = self.origins.get(result)
        picks = {user.args[1]: user for user in reversed(origin.users)} if origin else {}
        for index, name in enumerate(node.outputs[: len(node.source.results) if node.source else None]):
            if name and name in self._used:
                self.values[name] = self.call(operator.getitem, result, index)
                self.origins[self.values[name]] = picks.get(index)

    def laid_out(self, node: Any, was: Any, copies: bool = False) -> Any:
        """With its elements in memory as those of `was` lay, if they lay without gaps."""
        old, new = was.meta.get("val"), node.meta.get("val")
        if self.origins.get(node) is was or not isinstance(old, torch.Tensor) or old.layout != torch.strided:
            return node
        may_stay = self.typed and not copies
        if not is_non_overlapping_and_dense_or_false(old) or (may_stay and str(old.stride()) == str(new.stride())):
            return node
        if is_contiguous_or_false(old):
            return node if may_stay and is_contiguous_or_false(new) else self.contiguous_copy(node)
        order = sorted(range(old.dim()), key=lambda axis: -_hint(old.stride(axis)))
        packed = self.contiguous_copy(self.call(aten.permute.default, node, order))
        return self.call(aten.permute.default, packed, [order.index(axis) for axis in range(old.dim())])

    def for_kernel(self, node: Node, operands: list[Any]) -> list[Any]:
        """Attention stores all its scores, and a causal mask, unless each row of its operands lies in one piece."""
        if node.op != "aten.scaled_dot_product_attention" or not self.typed:
            return operands
        return [
            x if _hint(x.meta["val"].stride(-1)) == 1 else self.contiguous_copy(x) for x in operands[:3]
        ] + operands[3:]

    def contiguous_copy(self, node: Any) -> Any:
        return self.call(aten.clone.default, node, memory_format=torch.contiguous_format)

    def returned(self) -> tuple[Any, ...]:
        """The program's own outputs. Each is laid out as it was, and shares memory only where it did."""
        outputs, taken = [], set[Any]()
        for item, was in zip(self.source.returned, self.source.program.graph.output_node().args[0]):
            if isinstance(item, Operand):
                name = self.graph.outputs[item.index]
                node = self.value(name, was)
                if name not in self.source.shared and isinstance(was.meta["val"], torch.Tensor):
                    is_taken = any(part.op == "placeholder" or part in taken for part in effects.memory_of(node))
                    node = self.laid_out(self.call(aten.clone.default, node) if is_taken else node, was)
                item = node
                taken |= effects.memory_of(item)
            outputs.append(item)
        return tuple(outputs)


@contextmanager
def _faking(mode: Any) -> Iterator[None]:
    """Guards that arise here would only pick strides, and must not reach the original, which has the same sizes."""
    with (
        mode,
        enable_python_dispatcher(),
        torch.no_grad(),
        mode.shape_env.suppress_guards(),
        torch._C._DisableAutocast(),
    ):
        yield


def _is_channels_last(tensor: Any) -> bool:
    is_kernel = tensor.dim() == 4 and tensor.layout == torch.strided
    return bool(is_kernel and tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous())


def _hint(size: Any) -> int:
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)
