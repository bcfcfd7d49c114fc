"""A choice of candidates that computes the outputs, and its price."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from eqsat.egraph.lower import Lowered
from eqsat.graph import Constant
from eqsat.ops import Const, Input, Pick
from eqsat.select.aliases import contested, price_of_names, results
from eqsat.select.candidates import Candidate, Selector
from eqsat.select.fusions import fusions

TIE = 1e-9


@dataclass(frozen=True)
class Choice:
    """One candidate for each class that the outputs need, in execution order, and any that only name outputs."""

    candidates: tuple[Candidate, ...]
    lower_bound: float = 0
    timed_out: bool = False
    is_input: bool = False
    fused: tuple[Candidate, ...] = ()  # the composites that some of the candidates spell out
    forgone: float = 0  # a gain at the typical sizes that was left, since it would be a loss at others
    aliases: float = 0  # the price of the Identity nodes that name outputs

    @property
    def cost(self) -> float:
        return math.fsum(candidate.cost for candidate in self.kernels) + self.aliases

    @property
    def tolls(self) -> float:
        return math.fsum(candidate.toll for candidate in self.kernels)

    @property
    def kernels(self) -> list[Candidate]:
        """What a runtime runs: the candidates, with each spelled-out composite as one."""
        last = {group.members[-1]: group for group in self.fused}
        inner = {member for group in self.fused for member in group.members[:-1]}
        return [last.get(candidate, candidate) for candidate in self.candidates if candidate not in inner]

    @property
    def constants(self) -> list[Constant]:
        return [candidate.stores for candidate in self.candidates if candidate.stores]

    def claims(self, lowered: Lowered) -> list[tuple[int, int]]:
        """Each node that is asked for, with the equal one that is chosen for it."""
        find = lowered.egraph.find
        chosen = {find(candidate.enode): candidate.enode for candidate in self.candidates}
        asked = (*lowered.roots, *(operand for candidate in self.candidates for operand in candidate.operands))
        return [(node, chosen[find(node)]) for node in asked]


def as_read(selector: Selector) -> Choice | None:
    """The input graph, repeated nodes and all. None where the target is another format."""
    lowered = selector.lowered
    if selector.format is not lowered.graph.format:
        return None

    def free(names: Iterable[str]) -> list[Candidate]:
        nodes = (lowered.values[name] for name in names if name in lowered.values)
        return [o for n in nodes if lowered.egraph.nodes[n].op in (Input, Const, Pick) and (o := selector.candidate(n))]

    candidates = free([*lowered.graph.inputs, *lowered.graph.captures, *lowered.graph.constants])
    for candidate, original in zip(selector.originals, lowered.originals):
        candidates += [candidate, *free(original.node.outputs)]
    return Choice(tuple(candidates), is_input=True, fused=tuple(fusions(selector, candidates)))


def priced(
    selector: Selector, candidates: Sequence[Candidate], lower_bound: float = 0, timed_out: bool = False
) -> Choice:
    """The choice of these candidates, with the composites among them that a runtime fuses."""
    fused, aliases = tuple(fusions(selector, candidates)), _aliases(selector, candidates)
    choice = Choice(tuple(candidates), timed_out=timed_out, fused=fused, aliases=aliases)
    return replace(choice, lower_bound=min(lower_bound, choice.cost))


def _aliases(selector: Selector, candidates: Sequence[Candidate]) -> float:
    if not (outputs := contested(selector)):
        return 0
    chosen, made = by_class(selector, candidates), {name for each in candidates for name in results(selector, each)}
    return sum(price_of_names(selector, chosen[leader], {*names} - made, chosen) for leader, names in outputs.items())


def by_class(selector: Selector, candidates: Iterable[Candidate]) -> dict[int, Candidate]:
    """Where classes have merged, the first candidate in execution order stands, so no cycle arises."""
    chosen: dict[int, Candidate] = {}
    for candidate in candidates:
        chosen.setdefault(selector.lowered.egraph.find(candidate.enode), candidate)
    return chosen


def reached(selector: Selector, chosen: dict[int, Candidate], makers: Sequence[Candidate]) -> tuple[Candidate, ...]:
    """What the roots and `makers` need, each candidate after its operands, and otherwise in the order of the input."""
    find = selector.lowered.egraph.find
    roots = [*selector.lowered.roots, *(operand for maker in makers for operand in maker.operands)]
    needed, stack = set(), [*map(find, roots)]
    while stack:
        if (top := stack.pop()) not in needed:
            needed.add(top)
            stack += map(find, chosen[top].operands)
    done: dict[int, Candidate] = {}
    stack = sorted(needed, reverse=True)
    while stack:
        candidate = chosen[stack[-1]]
        if missing := [operand for operand in map(find, candidate.operands) if operand not in done]:
            stack += reversed(missing)
        else:
            done.setdefault(stack.pop(), candidate)
    return tuple(dict.fromkeys([*done.values(), *makers]))
