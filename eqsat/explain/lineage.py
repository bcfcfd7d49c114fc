"""Which nodes of a result took over the work of which nodes of the input, and by which rule."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat.cost.estimates import PRODUCTS, multiply_adds
from eqsat.egraph.log import Union
from eqsat.library import SELECTION
from eqsat.search.pipeline import Outcome
from eqsat.select.candidates import Candidate
from eqsat.select.choice import Choice, as_read
from eqsat.support.groups import Groups

KERNEL_RULES = frozenset(rule.name for rule in SELECTION)


@dataclass
class Replacement:
    """Kernels of the input, and those that the result has in their place. Each list has the dearest first."""

    old: list[Candidate] = field(default_factory=list)
    new: list[Candidate] = field(default_factory=list)
    credit: dict[str, float] = field(default_factory=dict)  # about what each rule's steps gained here

    @property
    def saving(self) -> float:
        return math.fsum(map(price, self.old)) - math.fsum(map(price, self.new))

    @property
    def rule(self) -> str:
        """Empty where no rule was needed, as for a node that only repeated another."""
        return max(self.credit, key=lambda rule: _rank(self.credit[rule], rule), default="")


class _Descent(NamedTuple):
    """Of an e-node: the kernels of the input whose work it does, and the step that cut the largest share off that."""

    kernels: frozenset[Candidate]
    share: float = -math.inf
    rule: str = ""


def _rank(gain: float, rule: str) -> tuple[bool, float]:
    """A rule that only selects a kernel ends most chains, and is seldom the reason for one."""
    return gain > 0 and rule not in KERNEL_RULES, gain


def _best(steps: Iterable[tuple[float, str]]) -> tuple[float, str]:
    return max(steps, key=lambda step: (_rank(*step), step))


def price(kernel: Candidate) -> float:
    return kernel.cost - kernel.toll


def replacements(search: Outcome, start: Choice) -> list[Replacement]:
    """Each kernel that only one of the two graphs has is in exactly one."""
    before, after = ([k for k in choice.kernels if search.selector.work(k)] for choice in (start, search.choice))
    kept, lineage, groups = set(before) & set(after), _Lineage(search, before), Groups()
    heirs = lineage.of_kernels([kernel for kernel in after if kernel not in kept])
    for kernel, descent in heirs.items():
        for ancestor in descent.kernels - kept:
            groups.join(kernel, ancestor)
    gone = [kernel for kernel in before if kernel not in kept]
    childless = set(gone).difference(*(descent.kernels for descent in heirs.values()))
    ends = lineage.ends(gone, childless)
    for kernel, descent in ends.items():
        for other in descent.kernels - kept:
            groups.join(other, kernel)
    found: dict[Candidate, Replacement] = defaultdict(Replacement)
    for kernel in sorted(gone, key=price, reverse=True):
        found[groups.leader(kernel)].old.append(kernel)
    for kernel in sorted(heirs, key=price, reverse=True):
        found[groups.leader(kernel)].new.append(kernel)
    for kernel, (ancestors, share, rule) in (heirs | ends).items():
        if rule:
            credit, stake = found[groups.leader(kernel)].credit, [kernel] if kernel in ends else ancestors
            credit[rule] = max(credit.get(rule, -math.inf), share * max(map(price, stake), default=0))
    return list(found.values())


class _Lineage:
    def __init__(self, search: Outcome, kernels: Iterable[Candidate]) -> None:
        self.selector, self.egraph = search.selector, search.lowered.egraph
        self.owners = {node: kernel for kernel in kernels for node in _parts(kernel) if self.is_work(node)}
        self.descents = {node: _Descent(frozenset([kernel])) for node, kernel in self.owners.items()}
        self.last_steps: dict[Candidate, Union] = {}  # that matched the kernel, or a form of it
        self.needed = {union[:2] for union in search.unions}
        wanted, steps = {candidate.enode for candidate in search.choice.candidates}, []
        for union in reversed(self.egraph.log):  # a step that the result does not rest on may have made a node for it
            if union[:2] in self.needed or not wanted.isdisjoint(union.made):
                steps.append(union)
                wanted.update(node for node in _sites(union) if node not in self.owners)
        for union in reversed(steps):
            self.follow(union)

    def is_work(self, node: int) -> bool:
        return bool(self.egraph.nodes[node].operands)

    def kind(self, node: int) -> object:
        """A product that a rule makes descends from the products that it matched, and so for each other operator."""
        return PRODUCTS if (op := self.egraph.nodes[node].op) in PRODUCTS else op

    def share(self, old: list[int], new: list[int]) -> float:
        """Of the work, that a step saves. Prices would not do: the target cannot write each form on the way."""
        before, after = (sum(map(self.work, nodes)) for nodes in (old, new))
        return 1 - after / before if before else -math.inf

    def work(self, node: int) -> float:
        term, sizes = self.egraph.term(node), self.selector.sizes
        moved = sum(math.prod(sizes.of(part.facts.shape)) for part in (term, *term.args))
        return moved + (multiply_adds(term, sizes) if term.op in PRODUCTS else 0)

    def follow(self, union: Union) -> None:
        if union.rule is None:
            if known := self.descents.get(union.old) or self.descents.get(union.new):
                self.descents.setdefault(union.old, known)
                self.descents.setdefault(union.new, known)
            return
        sites, is_needed = _sites(union), union[:2] in self.needed
        matched, made = [node for node in sites if node in self.descents], self.made(union, max(sites))
        kinds = dict.fromkeys(map(self.kind, made))
        for node in matched:
            if is_needed and self.kind(node) not in kinds:
                for kernel in self.descents[node].kernels:
                    if kernel not in self.last_steps or union.rule.name not in KERNEL_RULES:
                        self.last_steps[kernel] = union
        for kind in kinds:
            alike = [node for node in matched if self.kind(node) is kind]
            if parents := [self.descents[node] for node in alike or matched[:1]]:
                children = [node for node in made if self.kind(node) is kind]
                steps = [each[1:] for each in parents]
                steps += [(self.share(alike, children), union.rule.name)] if is_needed else []
                descent = _Descent(frozenset().union(*(each.kernels for each in parents)), *_best(steps))
                self.descents.update({node: descent for node in children if node not in self.descents})

    def made(self, union: Union, newest: int) -> list[int]:
        """The nodes of a rule's result. Those that it has taken over are no newer than the `newest` that it matched."""
        found = dict.fromkeys([union.new, *union.made])
        todo = [] if union.made else [union.new]
        while todo:
            todo += (new := [n for n in self.egraph.nodes[todo.pop()].operands if n > newest and n not in found])
            found.update(dict.fromkeys(new))
        return [node for node in found if self.is_work(node) and self.egraph.facts(node).value is None]

    def of_kernels(self, kernels: list[Candidate]) -> dict[Candidate, _Descent]:
        """They stand in execution order. One that no step has made, such as a shape, goes with its first reader."""
        found: dict[Candidate, _Descent] = {}
        readers: dict[int, _Descent] = {}
        for kernel in reversed(kernels):
            known = [self.descents[node] for node in _parts(kernel) if node in self.descents]
            if known:
                ancestors = frozenset().union(*(each.kernels for each in known))
                found[kernel] = _Descent(ancestors, *_best(each[1:] for each in known))
            else:
                found[kernel] = readers.get(self.egraph.find(kernel.enode), _Descent(frozenset()))._replace(rule="")
            readers.update(dict.fromkeys(map(self.egraph.find, kernel.operands), found[kernel]))
        return found

    def ends(self, gone: list[Candidate], childless: set[Candidate]) -> dict[Candidate, _Descent]:
        """For each kernel that has left no heir: where a step has done away with it, or else its reader."""
        found: dict[Candidate, _Descent] = {}
        readers: dict[int, Candidate] = {}
        for kernel in reversed(gone):
            if kernel in childless and (step := self.last_steps.get(kernel)) and step.rule:
                root = self.descents.get(step.old, _Descent(frozenset()))
                found[kernel] = _Descent(root.kernels, 1, step.rule.name)
            elif kernel in childless and (reader := readers.get(kernel.enode)) and not self.is_shape(kernel):
                found[kernel] = _Descent(frozenset([reader]))
            readers.update(dict.fromkeys(kernel.operands, kernel))
        return found

    def is_shape(self, kernel: Candidate) -> bool:
        return self.egraph.facts(kernel.enode).contents is not None


def _sites(union: Union) -> list[int]:
    return list(dict.fromkeys([union.old, *(code >> 1 for match in union.matches for code in match.codes)]))


def _parts(kernel: Candidate) -> Iterator[int]:
    return (node for member in kernel.members or [kernel] for node in member.parts)


def heirs_of(search: Outcome, value: str) -> list[Candidate]:
    """The kernels of the result that do the work of the node which made a value, the dearest first."""
    node, start = search.lowered.values[value], as_read(search.selector)
    found = replacements(search, start) if start else []
    return next((each.new for each in found if any(node in _parts(kernel) for kernel in each.old)), [])
