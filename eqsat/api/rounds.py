"""The figures of each round of a search."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from eqsat.egraph.saturate import Round
from eqsat.extract import EXTRACTORS
from eqsat.select.candidates import Selector
from eqsat.select.choice import Choice
from eqsat.select.choose import choose
from eqsat.select.extremes import Guard
from eqsat.support.errors import EqsatError
from eqsat.support.table import Table


@dataclass
class Rounds:
    rounds: list[Round] = field(default_factory=list)
    costs: dict[int, float] = field(default_factory=dict)  # by place in `rounds`, where they were asked for

    @property
    def count(self) -> int:
        return sum(round.number > 0 for round in self.rounds)

    def clear(self) -> None:
        self.rounds.clear()
        self.costs.clear()

    def numbered(self) -> Iterator[tuple[int, int, Round]]:
        """Each round's place, and its number counted on through all bodies. Only the first round 0 is among them."""
        numbers = accumulate(int(round.number > 0) for round in self.rounds)
        return (
            (i, number, round) for i, (number, round) in enumerate(zip(numbers, self.rounds)) if round.number or not i
        )

    def tracer(
        self, selector: Selector, start: Choice | None, then: Callable[[Round], None]
    ) -> Callable[[Round], None]:
        """An observer that notes the best cost so far, which takes an extraction, and hands the round on."""
        best, guard = start, Guard(selector)

        def observe(round: Round) -> None:
            nonlocal best
            try:
                best = choose(selector, best, EXTRACTORS["default"], guard=guard)
                self.costs[len(self.rounds)] = best.cost
            except EqsatError:
                pass  # another format may need more rounds before it can write anything
            then(round)

        return observe

    def totals(self) -> Table:
        rows = [
            {
                "round": number,
                "stage": round.stage,
                "enodes": round.nodes,
                "classes": round.classes,
                "live": round.live,
                "matches": round.matches.total(),
                "unions": round.unions.total(),
                "seconds": round.seconds,
                "best_cost": self.costs.get(index),
            }
            for index, number, round in self.numbered()
        ]
        return Table(rows, ("round", "enodes", None))

    def by_rule(self) -> Table:
        rows = [
            {
                "round": number,
                "rule": name,
                "matches": round.matches[name],
                "unions": round.unions[name],
                "seconds": round.rule_seconds.get(name, 0.0),
            }
            for _, number, round in self.numbered()
            for name in +round.matches | +round.unions
        ]
        return Table(rows, ("rule", "matches", None))
