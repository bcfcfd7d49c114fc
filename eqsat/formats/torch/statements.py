"""An FX graph as the lines of a Python function: which values get a variable, and which."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from eqsat.formats.torch import effects
from eqsat.formats.torch.calls import Calls
from eqsat.formats.torch.expressions import File, Text, is_identifier

WIDTH = 84  # of an expression, beyond which its longest operand gets a line of its own
UNNAMED = Text("h_1")  # stands for a variable while lines are measured
LARGE = 1 << 18  # elements of a tensor that is deleted as soon as nothing needs it
# Operators that call a body inside a `with` statement. Its arguments come before the body.
CONTEXTS = {"wrap_with_set_grad_enabled": "set_grad_enabled", "wrap_with_autocast": "autocast"}


class Body:
    """`given` has the text of each placeholder, and `stems` a name for what is computed from some of them."""

    def __init__(
        self,
        file: File,
        graph: Any,
        given: Mapping[Node, Text],
        bodies: Callable[[Node], Any],
        like: Node | None = None,
        stems: Mapping[Node, str] = {},
    ) -> None:
        self.file, self.graph, self.stems = file, graph, stems
        self.texts = dict(given)
        self.texts.update((node, _defined(file, node, bodies(node))) for node in graph.nodes if node.op == "get_attr")
        self.calls = Calls(file, self.value, like)
        checks_types = torch.ops.aten._assert_tensor_metadata.default
        self.nodes = [node for node in graph.nodes if node.op == "call_function" and node.target is not checks_types]
        self.inlined: set[Node] = set()
        self.names: dict[Node, Text] = {}
        self._inline()

    def value(self, node: Node) -> Text:
        is_variable = node.op == "call_function" and node not in self.inlined
        return self.names.get(node, UNNAMED) if is_variable else self.texts[node]

    def _inline(self) -> None:
        """A value that is read once goes into its reader's line, unless an effect stands between the two."""
        movable: set[Node] = set()
        for node in (*self.nodes, self.graph.output_node()):
            read = _operands(node)
            own = [x for x in read if x in movable and len(x.users) == 1 and read.count(x) == 1]
            if effects.name_of(node.target) not in CONTEXTS:
                self.inlined.update(own)
                for operand in sorted(own, key=lambda x: -len(self.texts[x])):
                    if len(self._draft(node)) > WIDTH:
                        self.inlined.remove(operand)
            self.texts[node] = self._draft(node)
            if _has_effect(node):
                movable.clear()
            elif not _picks(node) and not _is_picked(node):
                movable.add(node)

    def _draft(self, node: Node) -> Text:
        return Text(", ".join(map(self.value, _operands(node)))) if node.op == "output" else self.calls.of(node)

    def lines(self, returned: Callable[[Callable[[Any], Text]], str]) -> Iterator[str]:
        """`returned` writes the result, given the function that writes an argument of the output node."""
        steps = [node for node in self.nodes if node not in self.inlined and not _is_picked(node)]
        output = self.graph.output_node()
        reads = {node: [*self._variables(node)] for node in (*steps, output)}
        last = {variable: node for node, variables in reads.items() for variable in variables}
        held: dict[str, Node] = {}
        for node in steps:
            context, text = self._statement(node)
            dead = [x for x in dict.fromkeys(reads[node]) if last[x] is node]
            for variable in dead:
                del held[self.names[variable]]
            made = _picks(node) or [node]
            targets = [self._name(x, node, held) if x in last else "_" for x in made]
            line = text if targets == ["_"] else f"{', '.join(targets)} = {text}"
            yield from (f"with {context}:", f"    {line}") if context else [line]
            freed = [self.names[x] for x in dead if self.names[x] not in held and _is_large(x)]
            if freed and node is not steps[-1]:
                yield f"del {', '.join(freed)}"
        self._refresh(output)
        self.calls.node = output
        yield f"return {returned(self.calls.text)}"

    def _variables(self, node: Node) -> Iterator[Node]:
        for operand in node.all_input_nodes:
            yield from (
                self._variables(operand) if operand in self.inlined else [operand] * (operand.op == "call_function")
            )

    def _refresh(self, node: Node) -> None:
        """Writes what goes into the node's line anew, now that the variables have their names."""
        for operand in self.inlined.intersection(node.all_input_nodes):
            self._refresh(operand)
            self.texts[operand] = self.calls.of(operand)

    def _statement(self, node: Node) -> tuple[str | None, str]:
        self._refresh(node)
        if (context := CONTEXTS.get(effects.name_of(node.target))) is None:
            return None, self.calls.of(node)
        self.calls.node = node
        at = next(i for i, item in enumerate(node.args) if isinstance(item, Node) and item.op == "get_attr")
        options = ", ".join(map(self.file.literal, node.args[:at]))
        call = self.calls.call(self.calls.text(node.args[at]), [*node.args[at + 1 :]], node.kwargs)
        return f"{self.file.module('torch')}.{context}({options})", call

    def _name(self, value: Node, line: Node, held: dict[str, Node]) -> str:
        """After the layer whose weight the line reads. A name is used again once its value is no longer needed."""
        layers = (self.stems[x] for x in _within(line, self.inlined) if x in self.stems)
        stem = next(layers, "h" if isinstance(value.meta.get("val"), torch.Tensor | tuple | list) else "n")
        names = (f"{stem}_{number}" if number else stem for number in count())
        self.names[value] = name = Text(next(n for n in names if n not in held and n not in self.file.taken))
        held[name] = value
        return name


def function(name: str, parameters: list[str], lines: Iterator[str]) -> str:
    return "\n    ".join([f"def {name}({', '.join(parameters)}):", *lines])


def _defined(file: File, node: Node, item: Any) -> Text:
    """The name of a function for a body of control flow."""
    if not isinstance(item, torch.fx.GraphModule):
        return file.refer(item)
    name = file.fresh(node.name)
    placeholders = item.graph.find_nodes(op="placeholder")
    given = {x: Text(file.fresh(x.name if is_identifier(x.name) else "x")) for x in placeholders}
    lines = Body(file, item.graph, given, effects.attribute).lines(lambda text: text(item.graph.output_node().args[0]))
    file.definitions.append(function(name, [*given.values()], lines))
    return Text(name)


def _operands(node: Node) -> list[Node]:
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def _within(node: Node, inlined: set[Node]) -> Iterator[Node]:
    """What a line reads, the outermost first."""
    yield from node.all_input_nodes
    for operand in (x for x in node.all_input_nodes if x in inlined):
        yield from _within(operand, inlined)


def _has_effect(node: Node) -> bool:
    """An in-place operator that we put back writes to a value that nothing else reads, unless that is the caller's."""
    if not effects.is_operator(node.target):
        return node.op == "output" or isinstance(node.target, torch._ops.HigherOrderOperator)
    if effects.mutates(node):
        written = node.all_input_nodes[0]
        return len(written.users) > 1 or any(x.op == "placeholder" for x in effects.memory_of(written))
    return effects.has_effect(node)


def _picks(node: Node) -> list[Any]:
    """The node for each of several results that one line assigns, with None for one that nothing reads."""
    results = node.meta.get("val")
    picks = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    is_unpacked = isinstance(results, list | tuple) and 1 < len(picks) == len(node.users)
    return [picks.get(index) for index in range(len(results))] if is_unpacked else []


def _is_picked(node: Node) -> bool:
    return node.target is operator.getitem and bool(_picks(node.all_input_nodes[0]))


def _is_large(node: Node) -> bool:
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor) or value.is_nested:
        return False
    return math.prod(size if type(size) is int else size.node.hint or LARGE for size in value.shape) >= LARGE
