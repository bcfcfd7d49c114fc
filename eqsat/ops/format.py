"""What ties a file format's operators to the core's: what each means, and what the format can write."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from eqsat.graph import Array, Constant, Graph, Node
from eqsat.graph.types import UNKNOWN
from eqsat.ops.facts import Facts
from eqsat.ops.op import Op, Term
from eqsat.ops.scope import Scope as Scope
from eqsat.support.errors import EqsatError

if TYPE_CHECKING:
    from eqsat.targets import Target

Feeds = Mapping[str, Array]
Runner = Callable[[Feeds], list[Any]]


class Spelling(NamedTuple):
    """One node of a format. An operand is one of the spelled term's own, a Const, a Dims, or None if left out."""

    op: str
    operands: Sequence[Term | None]
    attrs: Mapping[str, Any] = {}


class Attachment(NamedTuple):
    """Something that a file holds beside its constants, such as a note or a local function."""

    name: str  # by which the user can keep it
    place: str  # for a message
    content: Any  # numbers, strings, bytes and Constants, in lists and dicts


class Format(ABC):
    """An instance belongs to one model, and holds whatever its file has beside the graph."""

    name: str
    target: Target  # the runtime that a result is for
    opset = 0  # the version of its operators, if they have any
    parameters: Collection[Constant] = ()  # the constants that the user's model holds in memory anyway
    identity: str | None = None  # the operator that gives a value a second name, if outputs must keep theirs
    holds_to_dim_names = True  # whether input dimensions of one name are sure to be equal
    kept_whole: Collection[Op] = ()  # composites that it writes within another operator, or not at all
    is_differentiated = False  # whether the user may take gradients of the result

    @abstractmethod
    def meaning(self, node: Node, operands: Sequence[Term | None], scope: Scope) -> Term | None:
        """The core term that equals the node's first result (or all of them, for a Split), or None if it is opaque.

        It must hold exactly. Raising Mismatch makes the node opaque too.
        """

    @abstractmethod
    def spell(self, term: Term, scope: Scope) -> Spelling | None:
        """The one node that computes the term's outermost operator, or None if the format has none."""

    @abstractmethod
    def save(self, graph: Graph, path: Path) -> None:
        """Writes the graph, atomically."""

    @abstractmethod
    def model(self, graph: Graph) -> Any:
        """The graph in the framework's own form."""

    def code(self, graph: Graph) -> str:
        """The graph as Python that runs."""
        raise EqsatError(f"only a PyTorch result has a source, and this one is {self.name}; eqsat.show lists any graph")

    def opaque_results(self, node: Node, operands: Sequence[Facts | None]) -> Sequence[Facts]:
        """What is known about each result of a node with no meaning. An unknown size may be given as None.

        Here and below, `operands` has the facts of `node.reads`.
        """
        return [Facts(UNKNOWN, None)] * len(node.outputs)

    def input_facts(self, graph: Graph) -> Mapping[str, Facts]:
        """Of the inputs about which the file says more than a tensor's type can hold, such as sequences."""
        return {}

    def refuses(self, node: Node, operands: Sequence[Facts | None]) -> bool:
        """Whether the node is sure to fail on operands of these ranks."""
        return False

    def branches(self, node: Node) -> Sequence[Graph]:
        """The bodies, without inputs, of which the node runs exactly one, and whose outputs are the node's."""
        return ()

    def signature(self, node: Node) -> Hashable | None:
        """Equal for opaque nodes that compute the same function. None for one not known to be pure."""
        return None

    def is_random(self, node: Node) -> bool:
        """Whether a node with no meaning draws random numbers."""
        return bool(node.attrs.get("random"))

    def jumps(self, node: Node) -> bool | None:
        """Of a node with no meaning: True for thresholds, as in a decision tree, and None where it is not known.

        With False, it is continuous in its floats, and passes their NaNs on.
        """
        return None

    def completed(self, graph: Graph) -> Graph:
        """With the types of those inputs that follow from the others'."""
        return graph

    def typical_sizes(self, graph: Graph) -> Mapping[str, int]:
        """For pricing, of dimensions that are no batch or length."""
        return {}

    def known_sizes(self, graph: Graph) -> Mapping[str, int]:
        """Those of the typical sizes that are no guess. They count as if the user had given them."""
        return {}

    def gradient_stops(self, graph: Graph) -> Collection[str]:
        """For pricing a result that is differentiated: the inputs and other values to which no gradient goes."""
        return ()

    def pinned(self, graph: Graph) -> Collection[Node]:
        """Nodes that a file of this format must keep, although their meaning is known."""
        return ()

    def hidden_bytes(self, term: Term) -> int:
        """Of the weights that a quantizer finds in the input, and would not find in this term."""
        return 0

    def aimed_at(self, target: Target) -> Format:
        other = copy.copy(self)
        other.target = target
        return other

    def taken_body(self, node: Node, operands: Sequence[Facts | None]) -> Graph | None:
        """The body, without inputs, that the node is known to run once and whose outputs are the node's."""
        return None

    def has(self, composite: Op) -> bool:
        """Whether the format has this composite as one operator."""
        return False

    def example(self, graph: Graph) -> Feeds | None:
        """Inputs that the model is known to accept, if it comes with any."""
        return None

    def place(self, node: Node) -> tuple[str, str]:
        """Where the user finds a node: the path of its module, or else its name; and its source line, if recorded."""
        return node.name or node.outputs[0], ""

    def remarks(self, graph: Graph) -> Sequence[str]:
        """What a report on this graph should tell the user."""
        return ()

    def attachments(self, graph: Graph) -> Iterable[Attachment]:
        """Whatever would be written beside the constants and the nodes' plain attributes. A weight could hide there."""
        return ()

    def stored_bytes(self, path: Path) -> int:
        """Of a file in this format, with the other files in which it keeps weights."""
        return path.stat().st_size

    def runner(self, graph: Graph) -> tuple[str, Runner]:
        """The name of a runtime, and a function that runs the graph in it."""
        from eqsat.ops.interpreter import run

        return "eqsat's kernels", lambda feeds: run(graph, feeds)
