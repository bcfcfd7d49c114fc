"""The entries of the log of unions. `history.py` reads it."""

from collections.abc import Sequence
from typing import NamedTuple

from eqsat.rules import Rule
from eqsat.rules.patterns import Flat


class Match(NamedTuple):
    """For each site of the pattern, twice its node's number, plus one if the node's operands are swapped."""

    pattern: Flat
    codes: tuple[int, ...]


class Union(NamedTuple):
    """Nodes `old` and `new` are equal: by a rule, or without one because their operands are."""

    old: int
    new: int
    rule: Rule | None
    matches: tuple[Match, ...]
    round: int
    made: Sequence[int] = ()  # the nodes of all that the rule gave for these matches
