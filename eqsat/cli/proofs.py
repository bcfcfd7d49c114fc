"""`eqsat rules --prove`."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import click

from eqsat.api.options import library_with
from eqsat.rules import Rule, RuleSet
from eqsat.support.processes import pool
from eqsat.workbench.proofs import prove, record
from eqsat.workbench.proofs.record import Entry


def prove_all(rules: RuleSet, files: tuple[Path, ...], path: Path | None, jobs: int, keep_others: bool) -> None:
    """`files` are those that the rules come from. With `keep_others`, the record keeps what it has of other rules."""
    before = record.load(path) if path else {}
    # A refuted rule is tried again, since the record lacks its counterexample.
    entries = {r.name: e for r in rules if (e := record.current(before, r)) and e["status"] != "refuted"}
    if entries:
        click.echo(f"{len(entries)} of {len(rules)} verdicts on record still stand")
    stale = [rule for rule in rules if rule.name not in entries]
    for rule, (verdict, entry) in zip(stale, _verdicts(stale, files, jobs), strict=True):
        click.echo(verdict)
        entries[rule.name] = entry
    click.echo(record.tally(entries.values()))
    if path:
        record.save((before if keep_others else {}) | {rule.name: entries[rule.name] for rule in rules}, path)
    if any(entry["status"] == "refuted" for entry in entries.values()):
        raise SystemExit(1)


def _verdicts(rules: Sequence[Rule], files: tuple[Path, ...], jobs: int) -> Iterator[tuple[str, Entry]]:
    if jobs == 1:
        yield from map(_verdict, rules)
        return
    with pool(len(rules), jobs) as workers:
        yield from workers.map(partial(_verdict_by_name, files), [rule.name for rule in rules])


def _verdict(rule: Rule) -> tuple[str, Entry]:
    proof = prove(rule)
    return repr(proof), record.entry_of(proof)


_library_with = cache(library_with)


def _verdict_by_name(files: tuple[Path, ...], name: str) -> tuple[str, Entry]:
    """A worker reads the rules itself, since patterns know their kinds by identity."""
    return _verdict(_library_with(files)[name])
