"""Rounds of matching and rewriting, within a budget."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain, zip_longest
from typing import Any

from eqsat.egraph.hazards import hazard
from eqsat.egraph.log import Match
from eqsat.egraph.matcher import Matcher
from eqsat.egraph.refinement import is_stale, refining_rules
from eqsat.egraph.state import EGraphState
from eqsat.egraph.uses import inherit_uses
from eqsat.egraph.walk import matches_at
from eqsat.graph.constants import SMALL, Constant, Derived, literal
from eqsat.ops import Const, Reshape, Term, Transpose
from eqsat.ops.facts import of_constant
from eqsat.ops.folding import Unfaithful
from eqsat.rules import Rule, Stage
from eqsat.rules.flaws import LOOKUPS
from eqsat.rules.patterns import bind, subterms
from eqsat.rules.rule import Bindings, Equality
from eqsat.support.errors import EqsatError
from eqsat.support.files import scratch_folder


class Stop(StrEnum):
    """Why a search has ended."""

    SATURATED = "saturated"  # no rule adds anything to the e-graph
    FINISHED = "finished"  # each stage was saturated, but none had all rules and the whole graph
    FIXPOINT = "fixpoint"  # of the greedy passes
    ROUND_LIMIT = "round limit"
    NODE_LIMIT = "node limit"
    WORK_LIMIT = "work limit"
    TIME_LIMIT = "time limit"


SATURATED, FINISHED, FIXPOINT, ROUND_LIMIT, NODE_LIMIT, WORK_LIMIT, TIME_LIMIT = Stop
BANNED_SHARE = 16  # in a round with too many matches, a rule with one in this many of them is banned
MAX_SIBLINGS = 256  # matches that are rewritten together; the work grows with the square of this
TIDYING_ROUNDS = 4  # in which only simplifying rules go on, once the others have used up the budget


def cause(stops: Iterable[str]) -> str:
    """Why a search of several parts has ended: a limit that any has met, or else the least that all can claim."""
    claims: dict[str, int] = {TIME_LIMIT: -1, FINISHED: 1, FIXPOINT: 1, SATURATED: 2}
    return min(stops, key=lambda stop: claims.get(stop, 0), default=FINISHED)


@dataclass(frozen=True)
class Budget:
    """How much work a search may do. `growth` holds for each stage, and the stages share `rounds` and `spare`."""

    rounds: int = 1000
    growth: float = 8  # new e-nodes for each that the stage starts with
    spare: int = 3000  # new e-nodes beyond those
    graphs: int = 2000  # that backtracking looks at

    def __post_init__(self) -> None:
        if not all(0 <= amount < math.inf for amount in (self.rounds, self.growth, self.spare, self.graphs)):
            raise EqsatError(f"a budget's figures are finite and not negative, unlike those of {self}")

    def less(self, spent: float) -> Budget:
        """With fewer spare e-nodes, but at least an eighth of them."""
        return replace(self, spare=int(max(self.spare - spent, self.spare / 8)))

    def nodes(self, start: int) -> int:
        return int(start * (1 + self.growth)) + self.spare

    def matches(self, start: int) -> int:
        """In one round. Real networks have up to 3.5 for each e-node; rules that feed on their own results, more."""
        return int(start * self.growth * 3 / 4) + self.spare

    def work(self, start: int) -> int:
        """Matches in all rounds of a stage. Real networks have up to 17 for each e-node that it starts with."""
        return int(start * max(self.growth, 1) * 4) + 4 * self.spare


@dataclass
class Round:
    """The figures of one round. The sizes are those at its end. Round 0 is the graph as read."""

    number: int
    stage: str = ""
    nodes: int = 0
    classes: int = 0
    live: int = 0  # the nodes that the stage sees
    seconds: float = 0
    found: int = 0  # matches, before any is passed over
    matches: Counter[str] = field(default_factory=Counter)
    unions: Counter[str] = field(default_factory=Counter)
    rule_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass(frozen=True)
class Setting:
    """What a saturation may do, and whom it tells."""

    budget: Budget = Budget()
    deadline: float | None = None  # by time.monotonic
    banned: Collection[Hashable] = ()  # keys of constants, and rules, that have turned out unfaithful
    needs: Callable[[int], Iterable[Term]] = lambda node: ()  # further operands that writing a node takes
    observe: Callable[[Round], None] = lambda round: None
    stage: str = ""  # for the rounds' figures
    thorough: bool = False
    backoff: bool = True  # whether rules with too many matches are banned for a while

    @property
    def late(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline


def saturate(egraph: EGraphState, rules: Sequence[Rule], setting: Setting) -> Stop:
    """Grows the e-graph from its live nodes, and says why it stopped."""
    with scratch_folder() as folder:
        egraph.focus(list(egraph.live))
        with closing(Matcher(egraph, rules, folder)) as matcher:
            return _Saturation(egraph, matcher, setting).run()


def bindings_of(egraph: EGraphState, match: Match) -> dict[str, Any] | None:
    """The values of a match's variables. None if an attribute does not fit the pattern."""
    pattern, codes = match
    enodes = [egraph.nodes[code >> 1] for code in codes]

    def value(place: int) -> Term:
        site, operand = pattern.origins[place]
        if operand is not None:
            return egraph.ref(enodes[site].operands[operand ^ (codes[site] & 1)])
        return egraph.term(codes[site] >> 1) if enodes[site].op is Const else egraph.ref(codes[site] >> 1)

    if (bindings := bind(pattern, enodes, value)) is not None:
        bindings["root"], bindings["dim_source"] = egraph.ref(codes[0] >> 1), egraph.dim_source
        bindings["definition"] = egraph.definition
    return bindings


def shared_values(egraph: EGraphState, rule: Rule, bindings: Bindings) -> tuple[Any, ...]:
    """Matches that agree on these are siblings."""
    values = [bindings[name] for name in rule.shared]
    return tuple([egraph.find(egraph.add(value)) if isinstance(value, Term) else value for value in values])


def together(rule: Rule, members: Sequence[Bindings]) -> dict[str, Any]:
    """The bindings of several matches as one. A variable that is not shared is a tuple, with None for a gap."""
    once, names = (*rule.shared, *LOOKUPS), dict.fromkeys(name for member in members for name in member)
    return {name: members[0][name] if name in once else tuple([m.get(name) for m in members]) for name in names}


class _Saturation:
    def __init__(self, egraph: EGraphState, matcher: Matcher, setting: Setting) -> None:
        self.egraph, self.matcher, self.setting = egraph, matcher, setting
        self.limit, self.match_limit = setting.budget.nodes(len(egraph.live)), setting.budget.matches(len(egraph.live))
        self.work_left = setting.budget.work(len(egraph.live))
        self.exploring = [rule for rule in matcher.rules if rule.stage is not Stage.SIMPLIFY]
        self.tried: set[Rule] = set()
        self.seen: set[tuple[Rule, int, tuple[int, ...]]] = set()
        self.retired: set[int] = set()  # as a match's codes have them
        self.groups: dict[tuple[Any, ...], dict[int, Match]] = defaultdict(dict)
        self.merged: set[tuple[Rule, int]] = set()  # a constant that a rule has made of several is not merged again
        self.grown: dict[tuple[Any, ...], None] = {}
        self.is_refined = bool(refining_rules(egraph, egraph.log))
        self.round = Round(0)

    def run(self) -> Stop:
        egraph, stop, left = self.egraph, SATURATED, self.setting.budget.rounds
        if not egraph.round:
            self.report(time.perf_counter())
        self.recall()
        while left > 0:
            start, unions = time.perf_counter(), len(egraph.log)
            egraph.round += 1
            self.round = Round(egraph.round, self.setting.stage)
            finished = self.apply(self.in_turns(self.search()), self.limit * (1 if stop is SATURATED else 1.5))
            self.report(start)
            left -= 1
            if self.setting.late:
                return TIME_LIMIT
            if not finished:
                stop, left = NODE_LIMIT, min(TIDYING_ROUNDS, left) if stop is SATURATED else 0
                self.matcher.ban(self.exploring)
            elif len(egraph.log) == unions and not egraph.worklist:
                if stop is SATURATED and self.matcher.given_up:
                    return WORK_LIMIT
                if stop is not SATURATED or not self.matcher.banned_rules:
                    return stop
                # As in egg, a ban ends once nothing else is left to do, and the next one takes twice the matches.
                self.matcher.lift_bans()
                self.match_limit *= 2
        return ROUND_LIMIT if stop is SATURATED else stop

    def report(self, start: float) -> None:
        (self.round.nodes, self.round.classes), self.round.live = self.egraph.size, len(self.egraph.live)
        self.round.seconds = time.perf_counter() - start
        self.setting.observe(self.round)

    def search(self) -> list[tuple[Rule, Match]]:
        egraph = self.egraph
        while egraph.worklist:
            self.retire_if_cyclic(node := egraph.worklist.pop())
            if node in egraph.live and 2 * node not in self.retired:
                self.matcher.post(node)
                for operand in self.setting.needs(node):
                    egraph.add(operand)
        twins, matches = self.matcher.step(self.work_left)
        for copy, first in twins:
            self.retired.update((2 * copy, 2 * copy + 1))
            if egraph.original(first) != copy:
                egraph.twins[copy] = first
                egraph.live.pop(copy, None)
            egraph.union(copy, first)
        self.work_left = max(self.work_left - len(matches), 0)
        wide = self.wide_matches()
        self.round.found = len(matches) + len(wide)
        return matches + wide

    def wide_matches(self) -> list[tuple[Rule, Match]]:
        """Over many operands with several forms each, a join would explode. Walking keeps only some combinations."""
        egraph, wide, members = self.egraph, self.matcher.left_out(), defaultdict(list)
        for node in egraph.live if wide else ():
            members[egraph.find(node)].append(node)
        found: list[tuple[Rule, Match]] = []
        for rule, flat, roots in wide:
            share = self.work_left // 2
            for root in roots:
                if self.work_left <= share or self.setting.late:
                    self.matcher.give_up([rule])
                    break
                matches = matches_at(egraph, flat, root, lambda node: members[egraph.find(node)])
                found += [(rule, match) for match in matches]
                self.work_left -= min(len(matches), self.work_left)
        return found

    def in_turns(self, matches: list[tuple[Rule, Match]]) -> list[tuple[Rule, Match]]:
        """Simplifying comes first. Then the other rules take turns, so that none starves the rest."""
        simple: list[tuple[Rule, Match]] = []
        queues: dict[Rule, list[tuple[Rule, Match]]] = defaultdict(list)
        for item in matches:
            (simple if item[0].stage is Stage.SIMPLIFY else queues[item[0]]).append(item)
        if self.setting.backoff and len(matches) - len(simple) > self.match_limit:
            self.matcher.ban(rule for rule, queue in queues.items() if len(queue) > self.match_limit / BANNED_SHARE)
        # A rule that is banned as soon as it first matches is still applied to its share of the matches.
        for rule in self.matcher.banned_rules.intersection(queues) - self.matcher.given_up:
            del queues[rule][0 if rule in self.tried else self.match_limit // BANNED_SHARE :]
        self.tried.update(queues)
        return [*simple, *filter(None, chain.from_iterable(zip_longest(*queues.values())))]

    def apply(self, matches: list[tuple[Rule, Match]], limit: float) -> bool:
        """Returns whether the budget lasted."""
        unions = len(self.egraph.log)
        for index, (rule, match) in enumerate(matches):
            if len(self.egraph.live) > limit or (index % 64 == 0 and self.setting.late):
                return False
            start = time.perf_counter()
            if self.is_worthwhile(rule, match):
                self.take(rule, match)
            self.round.rule_seconds[rule.name] += time.perf_counter() - start
        # Siblings wait until nothing else moves. Otherwise each latecomer would be merged with the others anew.
        if len(self.egraph.log) == unions:
            for key in self.grown:
                self.fire_group(key[0], self.groups[key])
            self.grown.clear()
        return True

    def is_worthwhile(self, rule: Rule, match: Match) -> bool:
        egraph, key = self.egraph, (rule, id(match.pattern), match.codes)
        if key in self.seen or not self.retired.isdisjoint(match.codes) or not is_demanded(egraph, rule, match):
            return False
        self.seen.add(key)
        if self.has_stale_node(match):
            return False
        # A constant needs no other way to compute it, and a tensor of dimensions has rules of its own: those that
        # match a leaf. Only a thorough search looks at such a tensor again, and rewrites the arithmetic that gives it.
        root, site = match.codes[0] >> 1, match.pattern.sites[0]
        if egraph.find(root) not in egraph.known_leaf:
            return True
        is_constant = egraph.facts(root).value is not None
        if is_constant:
            return not site.operands
        return self.setting.thorough or not (site.operands or site.filter.kind)

    def has_stale_node(self, match: Match) -> bool:
        """Its NaN would get into the rewrites of the class's other readers."""
        return self.is_refined and any(is_stale(self.egraph, code >> 1) for code in match.codes)

    def recall(self) -> None:
        """Applies again the matches of earlier stages that the live nodes allow, which takes no round of matching."""
        egraph, rules = self.egraph, set(self.matcher.rules)
        todo = list(egraph.live)
        while todo:
            for rule, match, made in egraph.applied.get(todo.pop(), ()):
                is_live = rule in rules and all(code >> 1 in egraph.live for code in match.codes)
                if is_live and len(egraph.live) < self.limit / 2 and self.is_worthwhile(rule, match):
                    todo += {egraph.original(node): None for node in made if egraph.original(node) not in egraph.live}
                    for node in made:
                        egraph.revive(node)
                    inherit_demand(egraph, (match,), made)
                    inherit_uses(egraph, match.codes[0] >> 1, made)
                    self.retire_if_cyclic(match.codes[0] >> 1)

    def take(self, rule: Rule, match: Match) -> None:
        if (bindings := bindings_of(self.egraph, match)) is None:
            return
        self.round.matches[rule.name] += 1
        if not rule.shared:
            if made := self.fire(rule, (match,), bindings):
                for code in match.codes:
                    self.egraph.applied[code >> 1].append((rule, match, made))
        elif not any((rule, code >> 1) in self.merged for code in match.codes):
            self.grown[self.join_group(rule, match, bindings)] = None

    def join_group(self, rule: Rule, match: Match, bindings: Bindings) -> tuple[Any, ...]:
        key = (rule, *shared_values(self.egraph, rule, bindings))
        self.groups[key].setdefault(self.egraph.find(match.codes[0] >> 1), match)
        return key

    def fire_group(self, rule: Rule, group: dict[int, Match]) -> None:
        roots = sorted(root for root, match in group.items() if not self.has_stale_node(match))
        siblings = tuple({self.egraph.find(root): group[root] for root in roots}.values())
        for start in range(0, len(siblings), MAX_SIBLINGS):
            matches = siblings[start : start + MAX_SIBLINGS]
            members = [bindings for match in matches if (bindings := bindings_of(self.egraph, match))]
            self.fire(rule, matches, together(rule, members))

    def fire(self, rule: Rule, matches: tuple[Match, ...], bindings: Bindings) -> list[int]:
        """Returns the nodes of the results."""
        egraph, made = self.egraph, list[int]()
        for left, right in equalities_of(egraph, rule, bindings, self.setting.banned):
            old, new = added(egraph, left, right, made)
            classes = egraph.find(old), egraph.find(new)
            if egraph.union(old, new, rule, matches, made):
                self.matcher.union(*classes)
                self.round.unions[rule.name] += 1
                self.is_refined = self.is_refined or bool(refining_rules(egraph, egraph.log[-1:]))
            self.retire_if_cyclic(old)
        inherit_demand(egraph, matches, made)
        if rule.shared:
            self.merged.update((rule, node) for node in made if egraph.nodes[node].op is Const)
        return made

    def retire_if_cyclic(self, node: int) -> None:
        """A node that is its own operand, as x * 1 becomes, can never be chosen and would match for ever."""
        if self.egraph.find(node) in map(self.egraph.find, self.egraph.nodes[node].operands):
            self.retired.update((2 * node, 2 * node + 1))
            self.matcher.retire(node)


def is_demanded(egraph: EGraphState, rule: Rule, match: Match) -> bool:
    """For a rule that is `on_demand`: whether the values inside the pattern, or else its operand, are partly used."""
    if not rule.on_demand:
        return True
    inner = [code >> 1 for site, code in zip(match.pattern.sites[1:], match.codes[1:]) if site.operands]
    return all(map(egraph.is_partly_used, inner or egraph.nodes[match.codes[0] >> 1].operands[:1]))


def inherit_demand(egraph: EGraphState, matches: Sequence[Match], made: Sequence[int]) -> None:
    """A new value is partly used if a matched one is, unless it is only another layout of one that is needed whole."""
    partly_used, find = egraph.partly_used, egraph.find
    if partly_used and any(find(code >> 1) in partly_used for match in matches for code in match.codes):
        matched = {find(code >> 1) for match in matches for code in match.codes}
        for node in made:
            op, _, operands = egraph.nodes[node]
            is_layout = op in (Reshape, Transpose) and find(operands[0]) not in partly_used
            if operands and not is_layout and find(node) not in matched and not egraph.facts(node).value:
                partly_used.add(find(node))


def added(egraph: EGraphState, left: Term, right: Term, made: list[int]) -> tuple[int, int]:
    """The nodes of an equality's two sides. `made` collects all that they are made of."""
    old, start = egraph.add(left, made), len(made)
    new = egraph.add(right, made)
    inherit_uses(egraph, old, made[start:])
    return old, new


def equalities_of(egraph: EGraphState, rule: Rule, bindings: Bindings, banned: Collection[Hashable]) -> list[Equality]:
    """What a match gives in this e-graph."""
    equalities = rule.rewrite(bindings)
    if not equalities or not is_allowed(egraph, rule, bindings, equalities, banned):
        return []
    try:
        return [(left, _computed(right)) for left, right in equalities]
    except Unfaithful:
        return []


def _computed(term: Term) -> Term:
    """A bias derived from a weight is computed at once, so that two derivations of it are one constant."""
    if term.op is Const and isinstance(value := term.attrs[0], Derived) and value.size <= SMALL:
        return Term(Const, (known := literal(value.array()),), (), of_constant(known, term.facts.holds))
    args = term.args and tuple([_computed(arg) for arg in term.args])
    return term if args == term.args else Term(term.op, term.attrs, args)


def is_allowed(
    egraph: EGraphState, rule: Rule, bindings: Bindings, equalities: list[Equality], banned: Collection[Hashable]
) -> bool:
    """Whether what a rule assumes beyond its guards holds here."""
    if rule in banned or hazard(egraph, rule, bindings):
        return False
    constants = (part.attrs[0] for _, new in equalities for part in subterms(new) if part.op is Const)
    return not banned or not any(_involves(value, banned) for value in constants)


def _involves(value: Constant, banned: Collection[Hashable]) -> bool:
    return isinstance(value, Derived) and (value.key in banned or any(_involves(c, banned) for c in value.operands))
