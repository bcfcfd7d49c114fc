"""What is kept of a program and of each of its nodes, so that they can be written again."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch.export.graph_signature import InputKind

from eqsat.formats.torch.sizes import Symbols
from eqsat.graph import Constant, TensorType

# The name of the value that each node with an effect hands to the next, which keeps them alive and in order.
TOKEN = "effects"


@dataclass(frozen=True)
class Operand:
    """Stands among a node's arguments for one of its inputs."""

    index: int


@dataclass(frozen=True, eq=False)
class Record:
    origin: Any  # the FX node
    args: tuple[Any, ...]  # with an Operand for each value, and a Dim for each size that follows from the inputs
    kwargs: Mapping[str, Any]
    operands: tuple[Any, ...]  # the FX node of each input
    results: tuple[TensorType, ...]
    unpacks: bool  # whether PyTorch returns the results as one list or tuple
    is_plain: bool  # whether it reads and makes only dense tensors of known sizes, on the program's device
    is_fixed: bool  # whether it must stay a node of its own, with its own memory
    target: Any


@dataclass(frozen=True, eq=False)
class Source:
    given: Any  # the ExportedProgram
    program: Any  # the same without mutation, which the graph was read from
    module: Any  # the user's own, or one around their function; None where they gave a program
    is_training: bool
    trainable: bool  # whether the result holds the original's parameters
    is_differentiated: bool  # whether the result has the original's gradients; otherwise it refuses to give any
    autocasts: Mapping[str, Any]  # the element type for each kind of device on which autocast was on
    device: Any
    symbols: Symbols
    inputs: Mapping[str, TensorType]
    outputs: tuple[str, ...]
    returned: tuple[Any, ...]  # the program's flat outputs, with an Operand for each of `outputs`
    live: Mapping[str, Any]  # the user's parameters, buffers and constants, by the names of their placeholders
    tensors: Mapping[str, Any]  # the same where a trainable result holds them, and otherwise as they were when read
    constants: Mapping[str, Constant]
    mutated: frozenset[str]  # placeholders
    shared: frozenset[str]  # the outputs that share memory with a placeholder or with each other

    @cached_property
    def user_inputs(self) -> list[Any]:
        """The placeholders for what the caller passes, flattened."""
        nodes = zip(self.program.graph.find_nodes(op="placeholder"), self.program.graph_signature.input_specs)
        return [node for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
