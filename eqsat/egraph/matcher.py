"""The e-graph in egglog, which finds the matches and closes the classes under congruence.

Only integers cross over, in files of rows. That is the fastest way in and out, and keeps a model's names out of it.
Tables and rules are declared when the first node that concerns them arrives.
"""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

from eqsat.egraph.engine import new_engine
from eqsat.egraph.log import Match
from eqsat.egraph.state import EGraphState
from eqsat.ops import Op, Term
from eqsat.rules import Rule
from eqsat.rules.patterns import Flat, Kind, NodeFilter, flattened, repeated_in

MAX_EACH = 32  # operands that an `each` around an operator stands for
MAX_ARITY = 64  # of a node that rules see; egglog's time grows with the square of a row's length
MAX_JOIN = 20  # sites in a pattern that egglog matches
MAX_JOINED_EACH = 4  # operands of an `each` there; with k forms of each of n operands, a join has k**n rows

# No table's name ends in a digit: egglog numbers its own variables after them, and T1 + 17 would be T11 + 7.
PRELUDE = (
    "(sort E)",
    "(constructor V (i64) E)",
    "(relation same (i64 i64))",
    "(relation retired (i64))",
    "(relation twin (i64 i64))",
    "(relation active (i64))",
    *(f"(ruleset {name})" for name in ("load", "compare", "retire", "search", "clear")),
    "(rule ((same a b)) ((union (V a) (V b))) :ruleset load)",
    "(rule ((twin a b)) ((delete (twin a b))) :ruleset clear)",
)


def widest(repeated: Term) -> int:
    """How many operands the `each` of this operator may stand for."""
    return MAX_EACH if repeated.args[0].args[0].args else MAX_ARITY


class _Variant(NamedTuple):
    """One of a rule's patterns, with any `each` unrolled."""

    rule: int
    flat: Flat
    node_filters: frozenset[NodeFilter]
    edges: tuple[tuple[NodeFilter, NodeFilter], ...]  # of each site and an operand that is a site too

    @classmethod
    def of(cls, rule: int, pattern: Term, count: int = 0) -> _Variant:
        flat = flattened(pattern, count)
        edges = ((a.filter, b.filter) for a in flat.sites for b in flat.sites[1:] if b.place in a.operands)
        return cls(rule, flat, frozenset(site.filter for site in flat.sites), tuple(edges))


class _Index:
    """What is the same for every e-graph that these rules run on."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        patterns = [(number, p, repeated_in(p)) for number, rule in enumerate(rules) for p in rule.patterns]
        self.variants = [_Variant.of(number, pattern) for number, pattern, repeated in patterns if repeated is None]
        self._repeating = [(number, p, repeated) for number, p, repeated in patterns if repeated is not None]
        self._node_filters = _node_filters_in([*self.variants, *(_Variant.of(n, p, 1) for n, p, _ in self._repeating)])
        self.for_node = cache(self._for_node)

    def _for_node(self, op: Op, arity: int) -> tuple[list[_Variant], list[NodeFilter]]:
        """The variants that such a node adds, and the sites at which it may stand."""
        unrolled = [
            _Variant.of(number, pattern, arity)
            for number, pattern, repeated in self._repeating
            if op in getattr(repeated.op, "members", [repeated.op]) and arity <= widest(repeated)
        ]
        node_filters = self._node_filters | _node_filters_in(unrolled)
        return unrolled, [s for s in node_filters if s.arity in (None, arity) and (s.ops is None or op in s.ops)]


_index = lru_cache(maxsize=16)(_Index)


def _node_filters_in(variants: Iterable[_Variant]) -> dict[NodeFilter, None]:
    return dict.fromkeys(site.filter for variant in variants for site in variant.flat.sites)


def _is_wide(variant: _Variant, arity: int) -> bool:
    """An `each` of plain variables adds no site, and so nothing to a join."""
    return len(variant.flat.sites) > (MAX_JOIN if arity <= MAX_JOINED_EACH else min(arity, MAX_JOIN))


def _fair_share(counts: Iterable[int], total: int) -> int:
    """The most that each may keep, so that together they keep at most `total`."""
    left = sorted(counts, reverse=True)
    while left[-1] * len(left) <= total:
        total -= left.pop()
    return total // len(left)


def _words(template: str, count: int) -> str:
    return "".join(" " + template.format(i) for i in range(count))


@dataclass
class _Table:
    """The nodes that suit a node_filter. Their rows wait here until a rule reads the table."""

    number: int
    nodes: list[int] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)
    declared: bool = False


class _Edges:
    """For each two tables, whether a node of the one has an operand with a node of the other. Sets are bit masks."""

    def __init__(self, egraph: EGraphState) -> None:
        self._find = egraph.find
        self._members: dict[int, int] = defaultdict(int)  # for each class, the tables that have a node of it
        self._users: dict[int, int] = defaultdict(int)  # and those with a node that reads it
        self._below: dict[int, int] = defaultdict(int)
        self._known: set[tuple[int, int]] = set()

    def add(self, tables: int, leader: int, operands: Iterable[int]) -> None:
        self._members[leader] |= tables
        for operand in operands:
            self._users[operand] |= tables

    def update(self) -> None:
        for masks in (self._members, self._users):
            for merged in [key for key in masks if self._find(key) != key]:
                masks[self._find(merged)] |= masks.pop(merged)
        pairs = {(users, self._members.get(leader, 0)) for leader, users in self._users.items()} - self._known
        self._known |= pairs
        for users, members in pairs:
            while users:
                self._below[table := users.bit_length() - 1] |= members
                users ^= 1 << table

    def has(self, user: int, operand: int) -> bool:
        return bool(self._below[user] >> operand & 1)


class Matcher:
    def __init__(self, egraph: EGraphState, rules: Sequence[Rule], folder: Path) -> None:
        self._egraph, self._folder = egraph, folder
        self._egglog = new_engine()
        self.rules = rules
        self.banned_rules: set[Rule] = set()
        self.given_up: set[Rule] = set()  # banned for good
        self._samples = itertools.count()
        self._heads: dict[Any, int] = {}
        self._declared: set[str] = set()
        self._rows: dict[str, list[str]] = defaultdict(list)
        self._posted: set[int] = set()
        self._index = _index(tuple(rules))
        self._tables: dict[NodeFilter, _Table] = {}
        self._tables_for: dict[tuple[Op, int], list[tuple[Kind | None, _Table]]] = {}
        self._variants = list(self._index.variants)
        self._waiting = list(range(len(self._variants)))  # variants that cannot match yet
        self._edges = _Edges(egraph)
        self._wide: list[_Variant] = []
        self._widths: set[int] = set()
        self._run(*PRELUDE)
        self._rows["active"] = list(map(str, range(len(rules))))

    def close(self) -> None:
        self._egglog.close()

    def union(self, a: int, b: int) -> None:
        self._rows["same"].append(f"{a}\t{b}")

    def retire(self, node: int) -> None:
        self._rows["retired"].append(str(node))

    def ban(self, rules: Iterable[Rule]) -> None:
        """Stops looking for these."""
        self.banned_rules.update(rules)
        self._run(
            *(f"(delete (active {number}))" for number, rule in enumerate(self.rules) if rule in self.banned_rules)
        )

    def give_up(self, rules: Sequence[Rule]) -> None:
        self.given_up.update(rules)
        self.ban(rules)

    def lift_bans(self) -> None:
        """The next step finds all matches of the banned rules, those from before the ban included."""
        self._rows["active"] = [str(number) for number, rule in enumerate(self.rules) if rule in self.banned_rules]
        self.banned_rules.clear()

    def post(self, node: int) -> None:
        """Adds a node, or looks again at one whose facts have improved."""
        egraph = self._egraph
        enode = op, attrs, operands = egraph.nodes[node]
        arity, leader, facts = len(operands), egraph.find(node), egraph.facts(node)
        rows, tables = [], 0
        if node not in self._posted and arity <= MAX_ARITY:
            self._posted.add(node)
            head, classes = self._heads.setdefault(enode.head, len(self._heads)), [*map(egraph.find, operands)]
            for flip, order in enumerate((classes, classes[::-1]) if op.commutes else (classes,)):
                tail = "\t%d" * arity % tuple(order)
                self._rows[self._nodes_of(arity)].append(f"{node}\t{leader}\t{head}{tail}")
                rows.append(f"{node}\t{2 * node + flip}\t{leader}{tail}")
        for kind, table in self._tables_for.get((op, arity)) or self._admit(op, arity):
            if kind is None or kind.test(op, attrs, facts):
                table.rows += [f"{node}\t{2 * node}\t{leader}"] if kind else rows
                table.nodes.append(node)
                tables |= 1 << table.number
        self._edges.add(tables, leader, operands)

    def step(self, limit: int) -> tuple[list[tuple[int, ...]], list[tuple[Rule, Match]]]:
        """Takes in all that was posted. Returns the pairs of congruent nodes and the new matches, in a fixed order.

        Of more than `limit` matches, the patterns with the most give only a sample, and their rules are given up.
        """
        self._install()
        for table in self._tables.values():
            if table.declared and table.rows:
                self._rows[f"in{table.number}_"], table.rows = table.rows, []
        commands = []
        for relation, rows in self._rows.items():
            (path := self._folder / f"{relation}.tsv").unlink(missing_ok=True)  # overwriting makes ext4 flush
            path.write_text("\n".join([*rows, ""]))
            commands.append(f"(input {relation} {_quoted(path)})")
        self._rows.clear()
        counts = self._egglog.run([*commands, "(run-schedule (run load) (run compare) (run retire) (run search))"])
        self._thin_out({int(name): count for name, count in counts.items() if name.isdecimal()}, limit)
        outputs = ["twin", *(f"match{width}_" for width in sorted(self._widths))]
        for name in outputs:
            self._print(name)
        self._run("(run clear 1)")
        found = sorted([row for name in outputs[1:] for row in self._read(name)])
        rules = [self.rules[variant.rule] for variant in self._variants]
        found.sort(key=lambda row: self._variants[row[0]].rule)
        matches = [(rules[row[0]], Match(self._variants[row[0]].flat, row[1:])) for row in found]
        return sorted(self._read("twin")), matches

    def _thin_out(self, counts: dict[int, int], limit: int) -> None:
        """Handing a match over takes far longer than finding it. The sample does not depend on egglog's order."""
        if sum(counts.values()) <= limit:
            return
        share = _fair_share(counts.values(), limit // 2)
        for variant, count in sorted(counts.items()):
            if count > share:
                number, flat, *_ = self._variants[variant]
                row = f"(match{len(flat.sites)}_ {variant}{_words('code{}', len(flat.sites))})"
                mixed = reduce("(% (+ (* {} 48271) code{}) 2147483647)".format, range(len(flat.sites)), "1")
                is_dropped = f"(>= (% (* {mixed} 48271) {count}) {share})"
                self._run(f"(ruleset thin{(name := next(self._samples))}_)")
                self._run(f"(rule ({row} {is_dropped}) ((delete {row})) :ruleset thin{name}_)", f"(run thin{name}_ 1)")
                self.give_up([self.rules[number]])

    def left_out(self) -> list[tuple[Rule, Flat, list[int]]]:
        """The patterns that are too wide for a join, each with the nodes at which it could match."""
        wide = (variant for variant in self._wide if self.rules[variant.rule] not in self.banned_rules)
        tables = ((rule, flat, self._tables.get(flat.sites[0].filter)) for rule, flat, *_ in wide)
        return [(self.rules[rule], flat, table.nodes) for rule, flat, table in tables if table]

    def _print(self, relation: str) -> None:
        (path := self._folder / f"{relation}.csv").unlink(missing_ok=True)
        try:
            with _muted_stderr():
                self._run(f"(print-function {relation} :file {_quoted(path)} :mode csv)")
        except BaseException as error:  # on a full disk egglog 13 panics, which is no Exception
            if found := re.search(r"(?:code: |os error )(\d+)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
            raise

    def _read(self, relation: str) -> list[tuple[int, ...]]:
        lines = (self._folder / f"{relation}.csv").read_text().splitlines()
        return [tuple(map(int, line.split(",")[1:-1])) for line in lines]

    def _run(self, *commands: str) -> None:
        self._egglog.run(commands)

    def _admit(self, op: Op, arity: int) -> list[tuple[Kind | None, _Table]]:
        """Prepares for nodes of this operator and arity, and returns the tables that they may go into."""
        if (op, arity) not in self._tables_for:
            unrolled, node_filters = self._index.for_node(op, arity)
            self._wide += [variant for variant in unrolled if _is_wide(variant, arity)]
            unrolled = [variant for variant in unrolled if not _is_wide(variant, arity)]
            self._waiting += range(len(self._variants), len(self._variants) + len(unrolled))
            self._variants += unrolled
            tables = [self._tables.setdefault(node_filter, _Table(len(self._tables))) for node_filter in node_filters]
            self._tables_for[op, arity] = [
                (node_filter.kind, table) for node_filter, table in zip(node_filters, tables)
            ]
        return self._tables_for[op, arity]

    def _nodes_of(self, arity: int) -> str:
        """The relation that takes nodes of this arity. `C` closes them under congruence; `first` finds copies."""
        name = f"node{arity}_"
        if name not in self._declared:
            self._declared.add(name)
            ids, classes, sorts = _words("a{}", arity), _words("(V a{})", arity), " E" * arity
            self._run(
                f"(relation {name} (i64 i64 i64{' i64' * arity}))",
                f"(constructor C{arity}_ (i64{sorts}) E)",
                f"(relation all{arity}_ (i64 i64{sorts}))",
                f"(function first{arity}_ (i64{sorts}) i64 :merge (min old new))",
                f"(rule (({name} n c h{ids})) ((union (V c) (C{arity}_ h{classes})) (all{arity}_ n h{classes})"
                f" (set (first{arity}_ h{classes}) n)) :ruleset load)",
                f"(rule ((all{arity}_ n h{ids}) (= m (first{arity}_ h{ids})) (< m n))"
                f" ((twin n m) (retired n) (delete (all{arity}_ n h{ids}))) :ruleset compare)",
            )
        return name

    def _table_of(self, node_filter: NodeFilter) -> str:
        table = self._tables[node_filter]
        name = f"T{table.number}_"
        if not table.declared:
            table.declared, count = True, 1 + (node_filter.arity or 0)
            ids, given = _words("a{}", count), f"in{table.number}_"
            self._run(
                f"(relation {given} (i64 i64{' i64' * count}))",
                f"(relation {name} (i64 i64{' E' * count}))",
                f"(rule (({given} n code{ids})) (({name} n code{_words('(V a{})', count)})) :ruleset load)",
                f"(rule ((retired n) ({name} n code{ids})) ((delete ({name} n code{ids}))) :ruleset retire)",
            )
        return name

    def _install(self) -> None:
        """Declares each rule that could match by now. Declaring one takes egglog longer than matching it."""
        self._edges.update()
        suited = {node_filter for node_filter, table in self._tables.items() if table.nodes}
        waiting, self._waiting = self._waiting, []
        for variant in waiting:
            number, flat, node_filters, edges = self._variants[variant]
            if not node_filters <= suited or not all(
                self._edges.has(*(self._tables[f].number for f in e)) for e in edges
            ):
                self._waiting.append(variant)
                continue
            width, codes = len(flat.sites), _words("code{}", len(flat.sites))
            if width not in self._widths:
                self._widths.add(width)
                row = f"(match{width}_ v{codes})"
                self._run(
                    f"(relation match{width}_ (i64{' i64' * width}))", f"(rule ({row}) ((delete {row})) :ruleset clear)"
                )
            atoms = (
                f"({self._table_of(site.filter)} n{i} code{i} {_places((site.place, *site.operands))})"
                for i, site in enumerate(flat.sites)
            )
            query = " ".join([f"(active {number})", *atoms])
            self._run(f'(rule ({query}) ((match{width}_ {variant}{codes})) :ruleset search :name "{variant}")')


@contextmanager
def _muted_stderr() -> Iterator[None]:
    """Rust prints a panic there before Python can turn it into one message."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as saved:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)


def _places(places: Iterable[int]) -> str:
    return " ".join(f"p{place}" for place in places)


def _quoted(path: Path) -> str:
    return '"' + path.as_posix().replace("\\", "\\\\").replace('"', '\\"') + '"'
