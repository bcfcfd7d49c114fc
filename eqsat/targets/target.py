"""All that the search knows of the runtime in which a result will run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eqsat.cost import CostModel
from eqsat.graph import DType, Graph, Node
from eqsat.ops import Op, Term
from eqsat.ops.format import Format
from eqsat.rules import Rule


class Trials(NamedTuple):
    """Rules over one layer that pay on some machines only. `tune` takes them where they measure faster."""

    rules: Sequence[Rule] = ()
    helpers: Sequence[Rule] = ()  # they work on what those give, and are not timed
    # Each of these is asked about a layer at the typical sizes.
    worth_timing: Callable[[Term], Sequence[Rule]] = lambda layer: ()
    expected_share: Callable[[Term], float] = lambda layer: 1  # of its time, that the best of them probably leaves
    warning: str = ""  # for the report of a result that has used one


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    name: str
    prices: Callable[[Format], CostModel]  # the cost model "latency", for a model in this format
    rules: Sequence[Rule] = ()  # they select its kernels, and run beside the algebra's
    spellers: Sequence[Rule] = ()  # they give the only forms that it can run, so a user cannot skip them
    trials: Trials = field(default_factory=Trials)
    # The pieces that the runtime fuses by itself, by an operator that each has and that is rare elsewhere.
    fusions: Mapping[Op, Sequence[Rule]] = field(default_factory=dict)
    # Of an ONNX operator, the opset, and the element type that it works on.
    has_kernel: Callable[[str, int, DType], bool] = lambda op, opset, dtype: True
    kept: Callable[[Graph], Collection[Node]] = lambda graph: ()  # nodes that must keep their spelling
    looked_for: Callable[[Graph], Collection[Node]] = lambda graph: ()  # further ones, for its fusers and quantizers
    # Of a result and its input: the result without spellings that the runtime gets wrong.
    finished: Callable[[Graph, Graph], Graph] = lambda graph, original: graph
    polished: Callable[[Graph], Graph] = lambda graph: graph  # with its nodes in the spellings that run fastest

    def __repr__(self) -> str:
        return f"<target {self.name}>"

    def conservative(self) -> Target:
        """For a result that goes on to fusers or quantizers, which need more of its spelling kept."""

        def kept(graph: Graph) -> list[Node]:
            return [*self.kept(graph), *self.looked_for(graph)]

        return replace(self, kept=kept, trials=Trials(), polished=lambda graph: graph)


def aimed(graph: Graph, format: Format, target: Target) -> tuple[Graph, Format]:
    """A graph and the format in which it is to be written, both set to this target."""
    other = format.aimed_at(target)
    return (_in_format(graph, other) if graph.format is format else graph), other


def _in_format(graph: Graph, format: Format) -> Graph:
    nodes = (
        replace(node, attrs={**node.attrs, **{key: _in_format(body, format) for key, body in node.bodies.items()}})
        if node.bodies
        else node
        for node in graph.nodes
    )
    return replace(graph, format=format, nodes=tuple(nodes))
