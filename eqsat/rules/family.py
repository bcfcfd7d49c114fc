"""The short forms in which the library's rules are written."""

from collections.abc import Callable, Sequence
from typing import Any

from eqsat.graph.types import FLOATS
from eqsat.ops import Term
from eqsat.rules.ranges import RING, WIDE, differenced
from eqsat.rules.rule import Function, Rule, Stage, Tag, rule

Definer = Callable[..., Rule]  # takes a name, a pattern, a result, how a computed result reads, and `rule`'s options


class Family:
    """Rules that users select by one name. Each attribute defines a rule with some options set."""

    def __init__(self, name: str) -> None:
        self.name, self.rules = name, list[Rule]()
        self.simplify = self._definer()
        self.explore = self._definer(stage=Stage.EXPLORE)
        self.merge = self._definer(stage=Stage.MERGE)
        self.both = self._definer(stage=Stage.EXPLORE | Stage.MERGE)
        self.ring = self._definer(stage=Stage.EXPLORE, tags=Tag.ROUNDING, dtypes=RING)  # holds for integers too
        self.real = self._definer(stage=Stage.EXPLORE, tags=Tag.ROUNDING, dtypes=WIDE)
        self.floats = self._definer(stage=Stage.EXPLORE, tags=Tag.ROUNDING, dtypes=FLOATS)  # for float16 too
        self.rounds = self._definer(tags=Tag.ROUNDING)  # and simplifies

    def _definer(self, **preset: Any) -> Definer:
        def define(
            name: str, pattern: Term | Sequence[Term], result: Any, says: str | None = None, **more: Any
        ) -> Rule:
            self.rules.append(rule(name, pattern, result, says=says, family=self.name, **preset | more))
            return self.rules[-1]

        return define


def regrouping(*factors: Term) -> dict[str, Any]:
    """The options of a rule that multiplies these in another order, which could overflow or cancel."""
    return {"bounded": factors, "rounded": Function(differenced, tuple(each.attrs[0] for each in factors), "factors")}
