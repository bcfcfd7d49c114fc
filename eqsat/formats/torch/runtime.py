"""Running a Graph in PyTorch, and the user's own module or program beside it, for the check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch._export.utils import _check_input_constraints_for_graph
from torch.export.graph_signature import OutputKind
from torch.utils import _pytree as pytree

from eqsat.formats.torch import code
from eqsat.formats.torch.module import checker
from eqsat.formats.torch.program import as_program
from eqsat.formats.torch.records import Operand, Source
from eqsat.formats.torch.tensors import to_array, to_tensor
from eqsat.formats.torch.watch import Sandbox
from eqsat.formats.torch.write import Writer
from eqsat.graph import Array, Graph
from eqsat.ops.format import Feeds, Runner


def example(source: Source) -> Feeds | None:
    if source.given.example_inputs is None:
        return None
    given = dict(zip((node.name for node in source.user_inputs), pytree.tree_leaves(source.given.example_inputs)))
    return {name: as_arrays(x) for name, x in given.items() if name in source.inputs}


class Runtime:
    """Each run starts from the same seed and the same buffers, and leaves the caller's generator as it was."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._blueprints = WeakKeyDictionary[Graph, code.Blueprint]()

    def blueprint(self, graph: Graph) -> code.Blueprint:
        if graph not in self._blueprints:
            self._blueprints[graph] = code.blueprint(self.source, graph)
        return self._blueprints[graph]

    def module(self, graph: Graph) -> Any:
        return self.blueprint(graph).module(self.source)[0]

    @cached_property
    def gate(self) -> Callable[..., None]:
        """Refuses the flattened inputs that the result would: those outside its ranges, or against its guards."""
        source = self.source
        if source.module is not None:
            return checker(code.checks(source, counts=False))
        guards = getattr(source.given.module(), "_guards_fn", None) if source.symbols.known else None

        def check(*arguments: Any) -> None:
            paths = [((pytree.SequenceKey(index),), value) for index, value in enumerate(arguments)]
            _check_input_constraints_for_graph(source.user_inputs, paths, source.program.range_constraints)
            if guards:
                guards(*arguments)

        return check

    def is_whole(self, graph: Graph) -> bool:
        """Whether it has the interface of what was read. The check cuts graphs, and users choose other outputs."""
        return graph.outputs == self.source.outputs and graph.inputs.keys() == self.source.inputs.keys()

    def original(self, graph: Graph) -> "Call":
        """What the user gave, from which `graph` was read."""
        source = self.source
        if not self.is_whole(graph):
            return self.written(graph)
        return Call(
            self, source.given.module() if source.module is None else source.module, source.live, source.autocasts
        )

    def written(self, graph: Graph) -> "Call":
        """As the user will get it."""
        if self.source.module is not None:
            return Call(self, *self.blueprint(graph).module(self.source))
        program = as_program(self.source, graph)
        held = {**program.constants, **program.state_dict}
        specs = program.graph_signature.input_specs
        return Call(self, program.module(), {spec.arg.name: held[spec.target] for spec in specs if spec.target})

    def runner(self, graph: Graph) -> Runner:
        if self.source.module is not None and self.is_whole(graph):
            return self.written(graph).values
        return self.node_by_node(graph)

    def node_by_node(self, graph: Graph) -> Runner:
        """For any graph of this program's nodes, such as a part that the check has cut out."""
        source, writer = self.source, Writer(self.source, graph, typed=False)
        # A token that orders effects has no node.
        writer.fx.output(
            [writer.value(n) if n in writer.values or n in graph.constants else True for n in graph.outputs]
        )
        module = torch.fx.GraphModule(writer.bodies, writer.fx)
        order = [node for node in writer.fx.nodes if node.op == "placeholder"]

        def run(feeds: Feeds) -> list[Any]:
            given = {name: feed for name, feed in feeds.items() if name in graph.inputs}
            arguments = {node: _argument(source, node, name, given) for name, node in writer.placeholders.items()}
            self.gate(*(arguments[writer.placeholders[node.name]] for node in source.user_inputs))
            with torch.no_grad(), seeded(source.device, {}):
                return list(map(as_arrays, module.forward(*map((arguments | writer.made).get, order))))

        return run


class Call:
    """A module that takes the original's arguments. `held` has its tensors, by the names of their placeholders."""

    def __init__(
        self, runtime: Runtime, module: Any, held: Mapping[str, Any], autocasts: Mapping[str, Any] = {}
    ) -> None:
        self.source, self.gate, self.module, self.held = runtime.source, runtime.gate, module, held
        self.autocasts, self.sandbox = autocasts, Sandbox(module)

    def values(self, feeds: Feeds) -> list[Any]:
        """Of the graph's outputs."""
        with torch.no_grad(), self._run(feeds, self._inputs(feeds)) as results:
            found = {
                x.index: as_arrays(y)
                for x, y in zip(self.source.returned, results, strict=True)
                if isinstance(x, Operand)
            }
        return [found.get(index, np.True_) for index in range(len(self.source.outputs))]  # a token has no value

    def gradients(self, feeds: Feeds, of: Sequence[str]) -> dict[str, Array]:
        """Of a seeded, weighted sum of all results, for these inputs and parameters."""
        inputs, weights = self._inputs(feeds), torch.Generator().manual_seed(0)
        leaves = {name: inputs[name].requires_grad_() if name in inputs else self.held[name] for name in of}
        with (
            torch.enable_grad(),
            self._run(feeds, inputs | {n: x.clone() for n, x in leaves.items() if n in inputs}) as results,
        ):
            floats = [y for y in results if isinstance(y, torch.Tensor) and (y.is_floating_point() or y.is_complex())]
            pairs = [(y, torch.randn(y.shape, generator=weights).to(y.device, y.dtype)) for y in floats]
            ends = [*zip(*(pair for pair in pairs if pair[0].requires_grad))]
            found = torch.autograd.grad(ends[0], [*leaves.values()], ends[1], allow_unused=True) if ends else ()
        gradients = dict(zip(leaves, found))
        return {
            n: as_arrays(torch.zeros_like(x) if gradients.get(n) is None else gradients[n]) for n, x in leaves.items()
        }

    def _inputs(self, feeds: Feeds) -> dict[str, Any]:
        return {node.name: _argument(self.source, node, node.name, feeds) for node in self.source.user_inputs}

    @contextmanager
    def _run(self, feeds: Feeds, inputs: dict[str, Any]) -> Iterator[list[Any]]:
        """Yields the new value of each input or buffer that it changes, and then the flattened outputs."""
        source, signature = self.source, self.source.program.graph_signature
        self.gate(*inputs.values())
        args, kwargs = source.program.call_spec.in_spec.unflatten([*inputs.values()])
        stand_ins = {
            n: to_tensor(feeds[n], x.device) if n in feeds else x.detach().clone()
            for n, x in self.held.items()
            if n in feeds or n in source.mutated
        }
        with ExitStack() as stack:
            for name, tensor in stand_ins.items():
                stack.enter_context(_holding(self.held[name], tensor))
            stack.enter_context(self.sandbox)
            with seeded(source.device, self.autocasts):
                outputs = pytree.tree_leaves(self.module(*args, **kwargs))
            changed = [spec.target for spec in signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]
            yield [*(inputs[n] if n in inputs else self._state(n).clone() for n in changed), *outputs]

    def _state(self, target: str) -> Any:
        """A module may assign a new tensor to a buffer's name."""
        named = dict(self.module.named_buffers(remove_duplicate=False))
        specs = self.source.program.graph_signature.input_specs
        return named[target] if target in named else next(self.held[s.arg.name] for s in specs if s.target == target)


def _argument(source: Source, node: Any, name: str, feeds: Feeds) -> Any:
    fake = node.meta.get("val")
    if name not in feeds:
        return source.tensors.get(name, fake)
    return (
        int(feeds[name])
        if isinstance(fake, torch.SymInt)
        else to_tensor(feeds[name], getattr(fake, "device", source.device))
    )


@contextmanager
def _holding(tensor: Any, elements: Any) -> Iterator[None]:
    """Gives a tensor other memory for a while, wherever it is referred to."""
    old, had_history = tensor.data, tensor.grad_fn is not None
    tensor.data = elements
    try:
        yield
    finally:
        if tensor.grad_fn is not None and not had_history:
            tensor.detach_()
        tensor.data = old


@contextmanager
def seeded(device: Any, autocasts: Mapping[str, Any]) -> Iterator[None]:
    """Also without the fast path of PyTorch's transformer layers, which puts zeros where a sequence is padded."""
    is_cpu, is_fast = device.type == "cpu", torch.backends.mha.get_fastpath_enabled()
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([] if is_cpu else None))
        stack.callback(torch.backends.mha.set_fastpath_enabled, is_fast)
        torch.backends.mha.set_fastpath_enabled(False)
        for kind in {device.type, *autocasts} if autocasts or torch._C._is_any_autocast_enabled() else ():
            stack.enter_context(torch.autocast(kind, autocasts.get(kind), kind in autocasts, cache_enabled=False))
        (torch.default_generator if is_cpu else torch).manual_seed(0)
        yield


def as_arrays(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(as_arrays, value))
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return to_array(value.to_dense().clone())  # it may be a view of a weight, whose memory numpy must not get
