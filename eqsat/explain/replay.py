"""Replays the log's unions on one expression, as rewrites, until it has become what was extracted.

An expression is made of cells. Each stands for an e-node, and gets a cell for each operand when a step needs them.
A rewrite forwards a cell to a new one, so the expression can be read as it was after any step.
An operand is rewritten only when a pattern asks for another form of it, so every step is one that was needed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eqsat.egraph.history import MAX_RESULT_DEPTH, History
from eqsat.egraph.log import Match, Union
from eqsat.explain.record import Record
from eqsat.rules import Rule

MAX_REWRITES, MAX_WORK = 1500, 100_000  # a reshape that climbs a residual stream takes a few steps for each layer
Task = Iterator[Any]  # yields the tasks that must be done before it goes on, since a proof is as deep as its graph


@dataclass(eq=False)
class Cell:
    node: int
    family: dict[int, Cell] = field(default_factory=dict)  # the cells of one original expression, which share operands
    operands: list[Cell] | None = None
    share: float = 1  # of its price, if it is computed for several values at once
    forward: tuple[int, Cell] | None = None  # the number of the rewrite that replaced it, and by which cell

    def at(self, time: float = float("inf")) -> Cell:
        cell = self
        while cell.forward and cell.forward[0] <= time:
            cell = cell.forward[1]
        return cell


class Rewrite(NamedTuple):
    rule: Rule
    backwards: bool
    cell: Cell


class Replay:
    def __init__(self, record: Record, history: History, node: int) -> None:
        self.record, self.history, self.egraph = record, history, record.egraph
        self.root = Cell(node)
        self.rewrites: list[Rewrite] = []
        self.inputs: dict[int, None] = {}  # the expression's leaves, each of which gets its own chain
        self._settled: set[Cell] = set()
        self.opened(self.root)
        tasks = [self._settle(self.root)]
        for _ in range(MAX_WORK):
            if not tasks or len(self.rewrites) >= MAX_REWRITES:
                break
            if (task := next(tasks[-1], None)) is None:
                tasks.pop()
            else:
                tasks.append(task)
        self.complete = not tasks

    def opened(self, cell: Cell) -> list[Cell]:
        """The cells of its operands, which are made on first use."""
        if cell.operands is None:
            family = cell.family
            cell.operands = [family.setdefault(n, Cell(n, family)) for n in self.egraph.nodes[cell.node].operands]
        return cell.operands

    def is_name(self, cell: Cell) -> bool:
        """Whether it is shown by its name in the input graph, since no step has needed its operands."""
        return cell.operands is None and cell.node in self.record.names and bool(self.egraph.nodes[cell.node].operands)

    def _settle(self, cell: Cell, parts: tuple[int, ...] = (), wanted: int | None = None) -> Task:
        """Rewrites a cell and its operands into the form that extraction chose.

        One node of the file can be several e-nodes, its `parts`. Inside such a node, the form is the part `wanted`.
        """
        if (cell := cell.at()) in self._settled:
            return
        candidate = self.record.chosen.get(self.record.find(cell.node))
        if wanted is not None and wanted in parts:
            yield self._convert(cell, wanted)
        elif candidate is None or self.is_name(cell):
            self.inputs[cell.node] = None
            return
        else:
            yield self._convert(cell, candidate.enode)
            parts = candidate.parts if candidate.original else ()
            self.inputs.update(dict.fromkeys(candidate.operands if candidate.original else ()))
        self._settled.add(cell := cell.at())
        if self.is_name(cell):
            self.inputs[cell.node] = None
            return
        for operand, node in zip(self.opened(cell), self.egraph.nodes[cell.node].operands):
            yield self._settle(operand, parts, node)

    def _convert(self, cell: Cell, target: int) -> Task:
        """Rewrites a cell until its outermost operator is that of `target`."""
        path: list[Union] = []
        while (cell := cell.at()).node != target:
            if not path or cell.node not in path[-1][:2]:
                path = self.history.path(target, cell.node)
            yield self._cross(cell, path.pop())

    def _cross(self, cell: Cell, union: Union) -> Task:
        """Takes a cell from one side of a union to the other."""
        backwards = cell.node != union.old
        if union.rule is None:
            cell.forward = len(self.rewrites), self._congruent(cell, union.old if backwards else union.new)
            return
        match = next((m for m in union.matches if m.codes[0] >> 1 == union.old), None)
        if backwards and match:
            made = self._pattern(match, self._parts(cell), union)
        elif backwards:
            made = self._result(union.old, [(part.node, part) for part in self._parts(cell)], union, cell.share)
        else:
            self.opened(cell)  # what a step replaces has a price, even if the rule does not look at its operands
            bound: dict[int, tuple[int, Cell]] = {}
            if match:
                yield self._match(cell, match, bound)
            known = [*bound.values(), (cell.node, replace(cell))]  # a copy, for a result that holds the old value
            made = self._result(union.new, known, union, cell.share / max(len(union.matches), 1))
        self.rewrites.append(Rewrite(union.rule, backwards, cell))
        cell.forward = len(self.rewrites), made

    def _congruent(self, cell: Cell, node: int) -> Cell:
        operands, enode = self.opened(cell), self.egraph.nodes[node]
        commutes = enode.op.commutes
        swapped = commutes and self.record.find(operands[0].node) != self.record.find(enode.operands[0])
        return Cell(node, operands=operands[::-1] if swapped else operands, share=cell.share)

    def _match(self, cell: Cell, match: Match, bound: dict[int, tuple[int, Cell]]) -> Task:
        """Rewrites the operands until the pattern fits. `bound` gets a node and a cell for each place inside it."""
        for index, (site, code) in enumerate(zip(match.pattern.sites, match.codes)):
            part = bound[site.place][1] if index else cell
            yield self._convert(part, code >> 1)
            operands = list(zip(self.egraph.nodes[code >> 1].operands, self.opened(part.at()))) if site.operands else []
            for place, operand in zip(site.operands, operands[::-1] if code & 1 else operands):
                if (first := bound.setdefault(place, operand)) is not operand:
                    yield self._unify(first[1], operand[1])

    def _unify(self, first: Cell, second: Cell) -> Task:
        """A variable that occurs twice needs the same expression twice."""
        if first.at() is not second.at():
            if self._is_made_of(first.at(), second.at().node):  # the part would grow with the whole for ever
                first, second = second, first
            yield self._convert(second, first.at().node)
            first, second = first.at(), second.at()
            if first is not second and (first.operands is not None or second.operands is not None):
                for pair in zip(self.opened(first), self.opened(second)):
                    yield self._unify(*pair)

    def _parts(self, cell: Cell) -> list[Cell]:
        """A copy of the cell, which is about to be forwarded, and then the cells not far below it."""
        self.opened(cell)
        layer = parts = [replace(cell)]
        for _ in range(MAX_RESULT_DEPTH):
            layer = list(dict.fromkeys(o.at() for part in layer if not self.is_name(part) for o in self.opened(part)))
            parts = parts + layer
        return parts

    def _is_made_of(self, cell: Cell, node: int) -> bool:
        """Whether the node stands below the cell, in the parts that have been looked into or in the others."""
        stack, seen = [cell], {cell}
        while stack:
            part = stack.pop()
            if part is not cell and part.node == node:
                return True
            # An e-node's operands are older than it is.
            unopened = (part.family.setdefault(n, Cell(n, part.family)) for n in self.egraph.nodes[part.node].operands)
            below = {operand.at() for operand in part.operands or (unopened if part.node > node else ())} - seen
            stack += below
            seen |= below
        return False

    def _result(self, node: int, bound: list[tuple[int, Cell]], union: Union, share: float, depth: int = 0) -> Cell:
        """The rule's right-hand side, over the cells that its pattern has bound."""
        exact = (cell for other, cell in bound if other == node)
        equal = (cell for other, cell in bound if self.history.were_equal(other, node, union))
        if known := next(exact, None) or next(equal, None):
            return known
        operands = self.egraph.nodes[node].operands
        if (depth and node in self.record.names) or depth > MAX_RESULT_DEPTH:
            return Cell(node, share=share)
        return Cell(node, operands=[self._result(n, bound, union, share, depth + 1) for n in operands], share=share)

    def _pattern(self, match: Match, present: list[Cell], union: Union) -> Cell:
        """The rule's left-hand side, over the cells of the right-hand side that is there."""
        made = {
            site.place: Cell(code >> 1, share=present[0].share) for site, code in zip(match.pattern.sites, match.codes)
        }
        for site, code in zip(match.pattern.sites, match.codes):
            places = site.operands[::-1] if code & 1 else site.operands
            for place, node in zip(places, self.egraph.nodes[code >> 1].operands):
                equal = (part for part in present if self.history.were_equal(part.node, node, union))
                made.setdefault(place, next(equal, Cell(node)))
            made[site.place].operands = [made[place] for place in places] or None
        return made[match.pattern.sites[0].place]
