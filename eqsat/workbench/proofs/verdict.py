"""What a proof covers, or why there is none."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from eqsat.ops import Term
from eqsat.rules import Rule
from eqsat.workbench.rule_check import Counterexample

# The models of arithmetic, the strongest claim first.
THEORIES = ("the same operations", "bit-vectors", "IEEE floats", "finite IEEE floats", "the reals")
IDENTICAL, BITS, IEEE, FINITE_IEEE, REALS = THEORIES
UNFIRED = "it fired on no small instance; give prove() a term on which it should, with examples=[...]"


@dataclass(frozen=True)
class Coverage:
    """On each of `instances`, the two sides are equal for all values of the inputs."""

    instances: tuple[tuple[Term, Term], ...]
    theories: tuple[str, ...]  # those that some instance needed
    dtypes: tuple[str, ...]
    all_shapes: bool  # the rule has no guard and nothing to draw but shapes, so what holds for an element holds for all
    rank: int  # the largest of any value in an instance
    size: int  # the same of any axis
    all_constants: bool  # otherwise, only for the elements that were drawn for them

    @property
    def shapes(self) -> str:
        bounded = f"{len(self.instances)} instances up to rank {self.rank} and size {self.size}"
        return "all shapes" if self.all_shapes else bounded

    @property
    def arithmetic(self) -> str:
        return " and ".join(self.theories[1:] if self.theories[0] == IDENTICAL and self.theories[1:] else self.theories)

    def __str__(self) -> str:
        return f"{self.shapes}, by {self.arithmetic}" + ", with the drawn constants" * (not self.all_constants)


@dataclass(frozen=True, eq=False, repr=False)
class Proof:
    """True only if the rule is proved. Of a rule about several operators, `parts` has the verdict for each."""

    rule: Rule
    status: Literal["proved", "refuted", "unknown"]
    coverage: Coverage | None = None
    counterexample: Counterexample | None = None  # has been run with the numpy kernels
    reason: str = ""  # for which it is unknown
    parts: Mapping[str, "Proof"] = field(default_factory=dict)
    unfired: tuple[Term, ...] = ()  # those of its alternative patterns of which nothing is proved

    def __bool__(self) -> bool:
        return self.status == "proved"

    @property
    def scope(self) -> str:
        """What is proved, in words."""
        if not self.coverage:
            return ""
        operators: dict[str, list[str]] = defaultdict(list)  # that never fired at all, or in one pattern
        for name, part in self.parts.items():
            for where in [""] if part.reason == UNFIRED else (f"{pattern} with " for pattern in part.unfired):
                operators[where].append(name)
        gaps = [*(pattern + ", ".join(names) for pattern, names in sorted(operators.items())), *map(str, self.unfired)]
        unfired = f" (it never fired on {'; '.join(gaps)})" if gaps else ""
        if not self.parts:
            return f"{self.coverage}{unfired}"
        return f"{sum(map(bool, self.parts.values()))} of {len(self.parts)} operators{unfired}: {self.coverage}"

    def __repr__(self) -> str:
        if self.counterexample:
            return f"{self.rule.name} is wrong:\n  " + repr(self.counterexample).replace("\n", "\n  ")
        if self and self.coverage:
            return f"{self.rule.name} is proved for {self.scope}, in {', '.join(self.coverage.dtypes)}"
        return f"{self.rule.name} is unknown: {self.reason}"
