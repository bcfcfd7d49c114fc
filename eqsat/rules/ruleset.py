"""Sets of rules, which add and subtract."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator

from eqsat.rules.rule import Rule, RuleError, Stage, Tag


class RuleSet:
    """Rules in order, by name. A selection is a rule, a rule's or a family's name, a tag, a stage, or several."""

    def __init__(self, rules: Rule | Iterable[Rule] = ()) -> None:
        self._rules: dict[str, Rule] = {}
        for rule in [rules] if isinstance(rules, Rule) else rules:
            if not isinstance(rule, Rule):
                raise RuleError(f"{rule!r} is not a rule")
            if self._rules.setdefault(rule.name, rule) is not rule:
                raise RuleError(f"two rules are named '{rule.name}'")

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules.values())

    def __len__(self) -> int:
        return len(self._rules)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or "no rules"

    def __add__(self, other: Rule | Iterable[Rule]) -> RuleSet:
        return RuleSet([*self, *RuleSet(other)])

    def __radd__(self, other: Rule | Iterable[Rule]) -> RuleSet:
        return RuleSet(other) + self

    def __sub__(self, selection: Selection) -> RuleSet:
        dropped = {rule.name for rule in self.only(selection)}
        return RuleSet(rule for rule in self if rule.name not in dropped)

    def __getitem__(self, name: str) -> Rule:
        if name not in self._rules:
            raise self._unknown(name)
        return self._rules[name]

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(rule.family for rule in self))

    def only(self, *selection: Selection) -> RuleSet:
        chosen: set[str] = set()
        for item in selection:
            if isinstance(item, Tag):
                chosen.update(rule.name for rule in self if rule.tags & item)
            elif isinstance(item, Stage):
                chosen.update(rule.name for rule in self if rule.stage & item)
            elif isinstance(item, Rule):
                chosen.add(item.name)
            elif isinstance(item, str):
                if not (named := [rule.name for rule in self if item in (rule.name, rule.family)]):
                    raise self._unknown(item)
                chosen.update(named)
            elif isinstance(item, Iterable):
                chosen.update(rule.name for rule in self.only(*item))
            else:
                raise RuleError(f"{item!r:.60} is no rule, name, tag or stage")
        return RuleSet(rule for rule in self if rule.name in chosen)

    def _unknown(self, name: str) -> RuleError:
        near = difflib.get_close_matches(name, [*self._rules, *self.families], 3)
        return RuleError(f"no rule or family is named {name!r}" + (f"; the nearest: {', '.join(near)}" if near else ""))


Selection = Rule | str | Tag | Stage | Iterable["Selection"]
