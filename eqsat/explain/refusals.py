"""Why a rule did not fire."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from eqsat.egraph.hazards import hazard
from eqsat.egraph.log import Match
from eqsat.egraph.matcher import widest
from eqsat.egraph.saturate import bindings_of, equalities_of, is_demanded, together
from eqsat.egraph.walk import Partial, furthest, matches_at, variants
from eqsat.explain.explanation import LEVEL
from eqsat.explain.forcing import firings, forced
from eqsat.explain.overview import amount
from eqsat.explain.record import Record
from eqsat.explain.source import described
from eqsat.graph import Mismatch
from eqsat.library import SELECTION
from eqsat.ops import Op, Term
from eqsat.ops.folding import Unfaithful
from eqsat.rules import Rule
from eqsat.rules.flaws import LOOKUPS
from eqsat.rules.patterns import AnyOf, Call, Flat, repeated_in
from eqsat.rules.rule import Bindings
from eqsat.support.errors import brief, printable

MAX_PLACES = 3
FIRED, APPLIES, REFUSED, ATTRIBUTE, SHAPE = range(5)  # how near a rule has come, the nearest first


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What became of a rule at one value, or at the few where it came nearest."""

    rule: Rule
    fired: bool
    reasons: dict[str, str]  # by value
    note: str = ""

    def __repr__(self) -> str:
        lines = [f"  at {value}: {reason}" for value, reason in self.reasons.items()]
        return "\n".join([repr(self.rule), *lines, *([f"  {self.note}"] if self.note else [])])


class _Finding(NamedTuple):
    distance: tuple[int, int]
    reason: str


def why_not(record: Record, rule: Rule, value: str | None, used: Collection[Rule], by_passes: bool) -> Diagnosis:
    inquiry = _Inquiry(record, rule, rule in used, by_passes)
    tagged = "; it has a tag, and `exact` leaves out such rules" if rule.tags else ""
    note = "" if rule in used else f"it was not among the rules that ran{tagged}"
    if rule in set(SELECTION).difference(record.selector.format.target.rules):
        note = f"it did not run, because it selects a kernel that {record.selector.format.target.name} lacks"
    elif rule.needs and not record.selector.format.has(rule.needs):
        note = f"it did not run, because the target has no {rule.needs}; a higher opset may"
    if value is not None:
        start = record.node(value)
        finding = inquiry.at(start) or inquiry.wrong_root(start)
        return Diagnosis(
            rule, finding.distance[0] == FIRED, {printable(value): finding.reason + inquiry.fate(start)}, note
        )
    findings = {leader: found for leader in list(record.members) if (found := inquiry.at(leader))}
    nearest = sorted(findings, key=lambda leader: (findings[leader].distance, not record.class_names(leader)))
    reasons = {inquiry.place(leader): findings[leader].reason + inquiry.fate(leader) for leader in nearest[:MAX_PLACES]}
    outside = " outside branches and loops" * any(node.bodies for node in record.lowered.graph.nodes)
    note = note or ("" if findings else f"no value{outside} has the operator that the pattern starts with")
    return Diagnosis(rule, bool(inquiry.firings), reasons, note)


class _Inquiry:
    def __init__(self, record: Record, rule: Rule, was_used: bool, by_passes: bool) -> None:
        self.record, self.egraph, self.rule, self.was_used = record, record.egraph, rule, was_used
        self.by_passes = by_passes
        arities: dict[Op, set[int]] = defaultdict(set)
        for op, _, operands in self.egraph.nodes:
            arities[op].add(len(operands))
        self.patterns = list(variants(rule, arities))
        self.firings = {record.find(union.old): union for union in self.egraph.log if union.rule is rule}

    def members(self, node: int) -> list[int]:
        return self.record.members[self.record.find(node)]

    def place(self, leader: int) -> str:
        union = self.firings.get(leader)
        return self.record.label(union.old if union else leader)

    def at(self, node: int) -> _Finding | None:
        """None where not even the pattern's first operator is to be had."""
        record = self.record
        if union := self.firings.get(record.find(node)):
            return _Finding((FIRED, 0), f"it did fire, and gave {record.text(union.new)}")
        if reason := self.too_wide(node):
            return _Finding((REFUSED, 0), reason)
        findings = (
            self.judge(pattern, partial)
            for pattern in self.patterns
            for root in self.members(node)
            for partial in furthest(self.egraph, pattern, root, self.members)
            if partial.codes or self.unequal(pattern, partial)
        )
        return min(findings, key=lambda finding: finding.distance, default=None)

    def too_wide(self, node: int) -> str | None:
        """If the rule's `each` meets an operator with more operands than it takes, here or at an operand."""
        near = [*self.members(node)]
        near += [other for member in near for n in self.egraph.nodes[member].operands for other in self.members(n)]
        for pattern in self.rule.patterns:
            if (repeated := repeated_in(pattern)) is not None:
                ops = repeated.op.members if isinstance(repeated.op, AnyOf) else [repeated.op]
                enodes = (self.egraph.nodes[other] for other in (self.members(node) if repeated is pattern else near))
                counts = [len(enode.operands) for enode in enodes if enode.op in ops]
                if counts and min(counts) > (limit := widest(repeated)):
                    return f"this each(...) takes up to {limit} operands, and the {repeated.op} has {min(counts)}"
        return None

    def fate(self, node: int) -> str:
        """Of the rule's result, if it has fired here."""
        record = self.record
        if not (record.chosen and (union := self.firings.get(record.find(node)))):
            return ""
        candidate = record.chosen.get(record.find(node))
        if candidate and self.egraph.original(candidate.enode) == self.egraph.original(union.new):
            return ", which is in the result"
        chosen = (
            f"extraction chose {record.text(candidate.enode)}" if candidate else "the result does without this value"
        )
        if (other := forced(record, firings(record, self.rule, node))) is None:
            return f"{', which the target cannot write' * (record.price(union.new) is None)}; {chosen}"
        loss = other.cost - other.tolls - record.cost
        by = amount(abs(loss), record.selector.cost.name)
        if loss < -LEVEL:
            return f"; {chosen}, and costs {by} more, as it may to keep a limit on other sizes or on the file"
        return f"; {chosen}, and costs {f'{by} less' if loss > LEVEL else 'the same'}"

    def wrong_root(self, node: int) -> _Finding:
        wanted = " or ".join(str(pattern) for pattern in self.rule.patterns[:2])
        kind = self.patterns[0].sites[0].filter.kind if self.patterns else None
        return _Finding((SHAPE, 0), f"the pattern is {kind.description if kind else wanted}, and {self.forms(node)}")

    def forms(self, node: int) -> str:
        label = self.record.label(node)
        texts = [text for text in dict.fromkeys(map(self.record.text, [node, *self.members(node)])) if text != label]
        more = f" (or {len(texts) - 2} more forms)" if len(texts) > 2 else ""
        return f"{label} is {' or '.join(texts[:2])}{more}" if texts else f"{label} is not that"

    def judge(self, pattern: Flat, partial: Partial) -> _Finding:
        if (done := len(partial.codes)) < len(pattern.sites):
            site = pattern.sites[done]
            wanted = f"{site.term} ({site.filter.kind.description})" if site.filter.kind else str(site.term)
            found = self.forms(partial.places[site.place])
            reason = self.unequal(pattern, partial) or f"the pattern needs {wanted}, and {found}"
            return _Finding((SHAPE, -done), reason)
        if (bindings := bindings_of(self.egraph, Match(pattern, partial.codes))) is None:
            return _Finding((ATTRIBUTE, 0), self.attribute(pattern, partial))
        if self.rule.shared:
            bindings = together(self.rule, self.siblings(bindings))
        if refusal := self.refusal(bindings):
            return _Finding((REFUSED, 0), refusal)
        return _Finding((APPLIES, 0), self.obstacle(Match(pattern, partial.codes), bindings))

    def unequal(self, pattern: Flat, partial: Partial) -> str | None:
        """If the next site fails only because a variable would stand for two values."""
        site, record = pattern.sites[len(partial.codes)], self.record
        names = {place: name for (name, _), place in pattern.places.items()}
        for node in self.members(partial.places[site.place]):
            op, attrs, operands = self.egraph.nodes[node]
            if site.filter.admits(op, attrs, len(operands), self.egraph.facts(node)):
                places = dict(partial.places)
                for place, operand in zip(site.operands, operands):
                    if record.find(first := places.setdefault(place, operand)) != record.find(operand):
                        both = f"both {record.label(first)} and {record.label(operand)}"
                        return (
                            f"{names.get(place, 'one part')} would have to be {both}, which are not known to be equal"
                        )
        return None

    def attribute(self, pattern: Flat, partial: Partial) -> str:
        for site, code in zip(pattern.sites, partial.codes):
            op, attrs, _ = self.egraph.nodes[code >> 1]
            for name, wanted, found in zip(op.attrs, () if site.filter.kind else site.term.attrs, attrs):
                if not isinstance(wanted, Term) and wanted != found:
                    return printable(
                        f"{site.term} needs the {name} {wanted}, and {self.record.text(code >> 1)} has {found}"
                    )
        nodes = " and ".join(self.record.text(code >> 1) for code in partial.codes)
        return f"an attribute or an operator that the pattern names twice differs among {nodes}"

    def siblings(self, first: Bindings) -> list[Bindings]:
        def key(bindings: Bindings) -> list[object]:
            values = (bindings[name] for name in self.rule.shared)
            return [self.record.find(self.egraph.add(v)) if isinstance(v, Term) else v for v in values]

        found = (b for b in self.all_bindings if key(b) == key(first))
        return list({self.record.find(b["root"].attrs[0]): b for b in found}.values())

    @cached_property
    def all_bindings(self) -> list[Bindings]:
        nodes = range(len(self.egraph.nodes))
        matches = (m for p in self.patterns for n in nodes for m in matches_at(self.egraph, p, n, self.members))
        return [bindings for match in matches if (bindings := bindings_of(self.egraph, match))]

    def refusal(self, bindings: Bindings) -> str | None:
        try:
            if reason := self.rule.refusal(bindings, described):
                return f"the pattern matches, but {reason}, with {self.values(bindings)}"
            if not self.rule.equalities(bindings):
                return f"the pattern matches, but the rule's function gives no result for {self.values(bindings)}"
        except Mismatch as error:
            return f"the pattern matches, but {brief(error)}, with {self.values(bindings)}"
        except Unfaithful:
            return "the pattern matches, but a constant in the result would overflow or vanish"
        if equalities_of(self.egraph, self.rule, bindings, ()):
            return None
        if found := hazard(self.egraph, self.rule, bindings):
            return found.danger.value.format(self.record.written(found.value))
        return "the pattern matches, but a constant in the result would overflow or vanish"

    def values(self, bindings: Bindings) -> str:
        def shown(value: object) -> str:
            if isinstance(value, Term):
                text = self.record.written(value)
                return text if text.startswith("<") else f"{text} ({value.facts.type})"
            if isinstance(value, Call):
                return str(value.head.op)
            return f"[{', '.join(map(shown, value))}]" if type(value) is tuple else str(getattr(value, "op", value))

        return printable(
            ", ".join(f"{name} = {shown(value)}" for name, value in bindings.items() if name not in LOOKUPS)
        )

    def obstacle(self, match: Match, bindings: Bindings) -> str:
        root = match.codes[0] >> 1
        if not self.was_used:
            return "it would apply"
        if self.record.find(root) in self.egraph.known_leaf:
            return "it would apply, but the value is a known constant or shape, and those are not rewritten further"
        old, new = self.rule.rewrite(bindings)[0]
        if self.record.find(self.egraph.add(old)) == self.record.find(self.egraph.add(new)):
            return f"it applies, but other rules had shown already that this equals {self.record.written(new)}"
        if not self.by_passes and not is_demanded(self.egraph, self.rule, match):
            return "it would apply, but it pays only where a part of a value is needed, and the whole is needed anyway"
        if self.by_passes:
            return f"it gives {self.record.written(new)}, which the search did not take: that step alone does not pay"
        return (
            "it would apply now, but these forms were in the e-graph in different stages, or a budget ended the search"
        )
