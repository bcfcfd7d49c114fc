"""Verdicts on file. `make prove` writes those of the library, and the rule reference prints them."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TypedDict

from eqsat.rules import Rule
from eqsat.support.files import open_input, replacing
from eqsat.workbench.proofs.fingerprint import fingerprint
from eqsat.workbench.proofs.verdict import UNFIRED, Proof

VERSION = 1
LIBRARY_RECORD = Path(__file__).with_name("library.json")


class Entry(TypedDict):
    equation: str
    fingerprint: str | None
    status: str
    detail: str
    operators: dict[str, int]  # of a rule about several: how many there are, are proved, and never fired


def entry_of(proof: Proof) -> Entry:
    parts = proof.parts.values()
    counts = {"all": len(parts), "proved": sum(map(bool, parts)), "unfired": sum(p.reason == UNFIRED for p in parts)}
    return Entry(
        equation=proof.rule.equation,
        fingerprint=fingerprint(proof.rule),
        status=proof.status,
        detail="; ".join(_details(proof)),
        operators=counts if parts else {},
    )


def _details(proof: Proof) -> Iterable[str]:
    if proof.coverage:
        yield proof.scope
    if not proof:
        yield f"{proof.status}: {proof.counterexample.problem if proof.counterexample else proof.reason}"


def tally(entries: Iterable[Entry | None]) -> str:
    """None stands for a rule that has not been tried."""
    every = list(entries)
    tried = [entry for entry in every if entry]
    pairs, proved, unfired = (sum(e["operators"].get(key, 0) for e in tried) for key in ("all", "proved", "unfired"))
    text = f"{sum(entry['status'] == 'proved' for entry in tried)} of {len(every)} rules are proved"
    return text + f", and {proved} of {pairs} pairs of rule and operator; {unfired} of these never fired" * bool(pairs)


def save(entries: Mapping[str, Entry], path: Path) -> None:
    record = {"version": VERSION, "tally": tally(entries.values()), "rules": entries}
    with replacing(path) as file:
        file.write(json.dumps(record, indent=1).encode() + b"\n")


def load(path: Path) -> dict[str, Entry]:
    """The entries that have a fingerprint. A file that is missing or is no record has none."""
    if not path.is_file():
        return {}
    with open_input(path) as file:
        try:
            entries = json.load(file)["rules"].items()
            return {name: entry for name, entry in entries if entry.keys() == Entry.__required_keys__}
        except (AttributeError, KeyError, TypeError, ValueError):
            return {}


def current(entries: Mapping[str, Entry], rule: Rule) -> Entry | None:
    """The rule's entry, unless the rule or the prover has changed since."""
    entry = entries.get(rule.name)
    return entry if entry and entry["fingerprint"] and entry["fingerprint"] == fingerprint(rule) else None


@cache
def _library() -> dict[str, Entry]:
    return load(LIBRARY_RECORD)


def recorded(rule: Rule) -> str:
    """What is on record for a rule of the library."""
    return entry["detail"] if (entry := current(_library(), rule)) else "not tried"


def recorded_tally(rules: Iterable[Rule]) -> str:
    return tally(current(_library(), rule) for rule in rules)
