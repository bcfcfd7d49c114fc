"""From what a user passes to what the pipeline takes."""

from __future__ import annotations

import runpy
from collections.abc import Iterable
from pathlib import Path
from traceback import extract_tb

from eqsat.extract import EXTRACTORS, Extractor
from eqsat.library import CONSERVATIVE, LIBRARY, SELECTION
from eqsat.ops.format import Format
from eqsat.rules import FINITE, ROUNDING, Rule, RuleSet, Tag
from eqsat.rules.ruleset import Selection
from eqsat.support.errors import EqsatError, brief, check_names
from eqsat.support.files import PathLike, about, failure, open_input
from eqsat.targets import Target

Rules = Selection | None  # a name or a tag stands for the library's rules of it


def selected_rules(
    rules: Rules, skip: Selection = (), exact: bool = False, conservative: bool = False, target: Target | None = None
) -> RuleSet:
    library = LIBRARY + (target.rules if target else ())
    chosen = (library if rules is None else RuleSet(_gathered(rules, library))) - skip
    if conservative:
        chosen -= LIBRARY - CONSERVATIVE
    return chosen - (FINITE | ROUNDING) if exact else chosen


def _gathered(rules: Selection, library: RuleSet) -> Iterable[Rule]:
    if isinstance(rules, str | Tag):
        return library.only(rules)
    return [rule for item in rules for rule in _gathered(item, library)] if isinstance(rules, Iterable) else [rules]


def usable(rules: RuleSet, format: Format) -> list[Rule]:
    """Without the rules of other targets, those for composites that the format lacks, and any that spoil a gradient."""
    foreign = set(SELECTION).difference(format.target.rules)
    own = (rule for rule in rules + format.target.spellers if rule not in foreign)
    fitting = (rule for rule in own if not rule.needs or format.has(rule.needs))
    return [*(filter(None, (rule.differentiated for rule in fitting)) if format.is_differentiated else fitting)]


def extractor_named(extractor: str | Extractor) -> Extractor:
    if callable(extractor):
        return extractor
    check_names([extractor], EXTRACTORS, "extractor")
    return EXTRACTORS[extractor]


def rules_in(path: PathLike) -> RuleSet:
    """Runs a Python file, and takes its RULES, or else every rule that it has given a name."""
    open_input(Path(path)).close()
    try:
        names = runpy.run_path(str(path), run_name=Path(path).stem)
        found = RuleSet(names.get("RULES", [value for value in names.values() if isinstance(value, Rule)]))
    except Exception as error:  # the user's own code may raise anything
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"line {lines[-1]}: " if lines else ""
        kind = "" if isinstance(error, EqsatError) else f"{type(error).__name__}: "
        raise failure(path, f"{where}{kind}{brief(error)}") from error
    if not found:
        raise failure(path, "defines no rules; write RULES = [rule(...), ...]")
    return found


def library_with(paths: Iterable[PathLike]) -> RuleSet:
    """What `--rules` means: the library, and the rules of these files."""
    rules = selected_rules(None)
    for path in paths:
        found = rules_in(path)
        with about(path):
            rules += found
    return rules
