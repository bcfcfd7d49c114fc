"""What an optimization has changed, in the user's own terms, and what each change saves."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from eqsat.explain.lineage import Replacement, price, replacements
from eqsat.explain.sentences import sentence
from eqsat.graph import Node
from eqsat.search.pipeline import Outcome
from eqsat.select.candidates import Candidate
from eqsat.select.choice import Choice, as_read, by_class

MOST, LEAST_SHARE = 12, 0.005  # of the changes that are listed; the others are summed up in a last entry
TIE = 1e-4  # of the cost; prices differ by less just to break ties
SHAPES = "shapes and constants are worked out beforehand"
NUMBER = r"(\d+)"


@dataclass(frozen=True)
class Change:
    what: str
    saving: float  # in the units of the cost
    count: int = 1  # of the places
    where: str = ""  # a module's path; `*` stands for a number that differs between the places
    line: str = ""  # of the source, as "file.py:12"
    before: str = ""  # the dearest node on each side, with its shape at the typical sizes
    after: str = ""
    rule: str = ""  # the one that gained most
    value: str = ""  # of the input, at one of the places


def changes_in(outcome: Outcome) -> Iterator[Change]:
    """One for each place. There are none where the costs are not finite, or the formats differ."""
    for search in (search for each in (outcome, *outcome.restarts) for search in each.surviving()):
        if start := as_read(search.selector):
            computed = by_class(search.selector, search.choice.candidates)
            found = [_change(search, each, computed) for each in replacements(search, start)]
            found += _overheads(start, search.choice)
            yield from (change for change in found if math.isfinite(change.saving))


def gains(changes: Iterable[Change]) -> dict[str, float]:
    """What each rule's changes save, the most first."""
    total: dict[str, float] = defaultdict(float)
    for change in changes:
        total[change.rule] += change.saving
    ranked = sorted(total.items(), key=lambda item: (-item[1], item[0]))
    return {rule: float(f"{gain:.6g}") for rule, gain in ranked if rule and gain}


def ranked(changes: Iterable[Change], before: float, after: float) -> list[Change]:
    """The same change in several layers is one entry. The savings add up to the difference of the two costs."""
    total = before - after
    alike: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for change in sorted(changes, key=lambda change: -change.saving):
        if change.saving:
            alike[re.sub(NUMBER, "*", change.where), change.what].append(change)
    entries = sorted(map(_joined, alike.values()), key=lambda entry: -abs(entry.saving))
    listed = [entry for entry in entries[:MOST] if abs(entry.saving) >= max(LEAST_SHARE * abs(total), TIE * before)]
    rest, count = total - math.fsum(entry.saving for entry in listed), sum(e.count for e in entries[len(listed) :])
    what = (
        f"{count} smaller change{'s' * (count > 1)}" if count else "dead branches, and fusions that a later search sees"
    )
    others = [Change(what, rest, count)] if count or abs(rest) > 1e-4 * abs(total) else []
    return [*sorted(listed, key=lambda entry: -entry.saving), *others]


def _joined(changes: Sequence[Change]) -> Change:
    pieces, count = zip(*(re.split(NUMBER, change.where) for change in changes)), len({c.where for c in changes})
    where = "".join(piece[0] if len(set(piece)) == 1 else "*" for piece in pieces)
    typical = changes[(count - 1) // 2]  # the layer that saves most may differ from the others
    return replace(typical, saving=math.fsum(c.saving for c in changes), count=count, where=where)


def _change(search: Outcome, found: Replacement, computed: Container[int]) -> Change:
    egraph, format = search.lowered.egraph, search.lowered.graph.format
    facts = (egraph.facts(kernel.enode) for kernel in (*found.old, *found.new))
    node = _node_of(found.old[0]) if found.old else None
    value = node.outputs[0] if node else ""
    if all(each.contents is not None or each.value is not None for each in facts):
        return Change(SHAPES, found.saving, rule=found.rule, value=value)
    where, line = format.place(node) if node else ("", "")
    before = _shown(search, found.old[0]) if found.old else ""
    heirs = [_shown(search, kernel) for kernel in found.new]
    after = next((heir for heir in heirs if heir.split()[0] in before.split()[:1]), "".join(heirs[:1]))
    is_repeat = not (found.rule or found.new) and egraph.find(found.old[0].enode) in computed
    what = f"{_ops(found.old[:1])} repeats another node" if is_repeat else sentence(found.rule) or _plainly(found)
    return Change(what, found.saving, 1, where, line, before, after, found.rule, value)


def _overheads(start: Choice, end: Choice) -> Iterator[Change]:
    before, after = (math.fsum(each.cost for each in side.candidates if each.stores) for side in (start, end))
    yield Change(f"there are {'fewer' if after < before else 'more'} weights to load", before - after)
    yield Change("an Identity gives an output its name", start.aliases - end.aliases)


def _dearest(kernel: Candidate) -> Candidate:
    return max(kernel.members or [kernel], key=price)


def _node_of(kernel: Candidate) -> Node | None:
    return original.node if (original := _dearest(kernel).original) else None


def _shown(search: Outcome, kernel: Candidate) -> str:
    """Several nodes that are priced as one go by the name of the core's operator."""
    work, facts = search.selector.work(kernel), search.lowered.egraph.facts(kernel.enode)
    shape = "" if facts.shape is None else f" {list(search.selector.sizes.of(facts.shape))}"
    return (work[0].op.name if work and len(work[1]) > 1 else _ops([kernel])) + shape


def _ops(kernels: Iterable[Candidate]) -> str:
    counts = Counter(op.removeprefix("aten.") for k in kernels for member in k.members or [k] for op in member.ops)
    names = [op if count == 1 else f"{count} {op}" for op, count in counts.items()]
    return ", ".join(names[:3]) + ", ..." * (len(names) > 3)


def _plainly(found: Replacement) -> str:
    old, new = _ops(found.old), _ops(found.new)
    if old == new:
        return f"{old} in a cheaper form" if found.saving > 0 else f"{old} in a form that suits its neighbours"
    return f"{new} in place of {old}" if old and new else f"no need for {old}" if old else f"{new} is added"
