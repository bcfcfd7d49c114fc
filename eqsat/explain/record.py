"""An e-graph and a choice in it, in the names that the model gives its values."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property

from eqsat.graph.constants import Literal
from eqsat.ops import Const, Pick, Term
from eqsat.ops.notation import written
from eqsat.ops.op import Ref
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.choice import Choice
from eqsat.support.errors import EqsatError, check_names, printable

MAX_ELEMENTS = 8  # of a constant that is written out


def constant_text(term: Term) -> str | None:
    """For a constant that is too large to print, but holds one value throughout."""
    value = term.attrs[0] if term.op is Const else None
    if isinstance(value, Literal) and value.size > MAX_ELEMENTS and (scalar := value.uniform) is not None:
        return f"<{term.facts.type} of {scalar!r}>"
    return None


class Record:
    def __init__(self, selector: Selector, choice: Choice | None) -> None:
        self.selector, self.lowered, self.egraph = selector, selector.lowered, selector.lowered.egraph
        self.find, self.cost = self.egraph.find, choice.cost - choice.tolls if choice else 0
        self.names = {node: name for name, node in reversed(self.lowered.values.items())}
        # Where classes have merged since, the first candidate in execution order stands, so no cycle arises.
        self.chosen: dict[int, Candidate] = {
            self.find(o.enode): o for o in reversed(choice.candidates if choice else ())
        }
        self._as_read = {candidate.enode: candidate for candidate in selector.originals}

    def node(self, value: str) -> int:
        """A node's own name stands for its first result, and `%12` for the class that has no other label."""
        if not isinstance(value, str):
            raise EqsatError(f"a value is given by its name, and not as {value!r:.60}")
        if (
            value not in self.lowered.values
            and re.fullmatch(r"%\d+", value)
            and int(value[1:]) < len(self.egraph.nodes)
        ):
            return int(value[1:])
        if value not in self.lowered.values:
            value = next((node.outputs[0] for node in self.lowered.graph.nodes if node.name == value), value)
        check_names([value], self.lowered.values, "value")
        return self.lowered.values[value]

    @cached_property
    def members(self) -> dict[int, list[int]]:
        """The nodes of each class, those set aside by later stages too, without copies."""
        members, picked = defaultdict(list), {candidate.enode for candidate in self.chosen.values()}
        for node in range(len(self.egraph.nodes)):
            if node not in self.egraph.twins or node in self.names or node in picked:
                members[self.find(node)].append(node)
        return members

    def class_names(self, node: int) -> list[str]:
        return [self.names[other] for other in self.members[self.find(node)] if other in self.names]

    def label(self, node: int) -> str:
        """What to call a value: by its name, or its elements if they are few, or else by its class's number."""
        op, attrs, _ = self.egraph.nodes[node]
        if op is Const and (
            node not in self.names or (isinstance(attrs[0], Literal) and attrs[0].size <= MAX_ELEMENTS)
        ):
            return constant_text(self.egraph.term(node)) or repr(attrs[0])
        return printable(self.names.get(node) or next(iter(self.class_names(node)), f"%{self.find(node)}"))

    def text(self, node: int) -> str:
        """The node's operator over the labels of its operands."""
        op, attrs, operands = self.egraph.nodes[node]
        return f"{self.text(operands[0])}.{attrs[0]}" if op is Pick else self.written(self.egraph.term(node))

    def written(self, term: Term) -> str:
        return written(term, lambda part: self.label(part.attrs[0]) if part.op is Ref else constant_text(part))

    def price(self, node: int) -> float | None:
        """None for a node that the target cannot write."""
        candidate = self.selector.candidate(node) or self._as_read.get(node)
        return candidate.cost if candidate else None

    def ways(self, node: int) -> list[Candidate]:
        """All that the target can write for a class."""
        members = self.members[self.find(node)]
        return [*filter(None, (*map(self._as_read.get, members), *map(self.selector.candidate, members)))]

    def survivors(self, value: str) -> list[str]:
        """The value, if the choice still computes it; otherwise the first ones after it that it does."""
        if (start := self.node(value)) not in self.names:
            raise EqsatError(f"{value} is no value of the input, so it has no history; draw the e-graph around it")
        if self.find(start) in self.chosen:
            return [value if value in self.lowered.values else self.names[start]]
        lost, found = {start}, []
        for original in self.lowered.originals:
            if not lost.isdisjoint(original.operands):
                for name in filter(self.lowered.values.__contains__, original.node.outputs):
                    if self.find(self.lowered.values[name]) in self.chosen:
                        found.append(name)
                    else:
                        lost.add(self.lowered.values[name])
        return [name for name in found if self.egraph.facts(self.lowered.values[name]).contents is None] or found
