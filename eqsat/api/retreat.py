"""Searching again without the rules whose result the runtime's own optimizer gets wrong."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from eqsat.api.report import VerificationError
from eqsat.api.result import Result
from eqsat.rules import Rule
from eqsat.verify.verdict import Miscompiled

Attempt = Callable[[Sequence[Rule]], Result]  # a search with these rules, and its check


def retreating(attempt: Attempt, rules: Sequence[Rule]) -> Result:
    """The result with all the rules, or else with as many as the runtime gets right."""
    dropped: list[Rule] = []
    while True:
        try:
            result = attempt([rule for rule in rules if rule not in dropped])
        except VerificationError as error:
            used = [rule for rule in rules if rule.name in error.report.rules and rule not in dropped]
            if not (used and isinstance(error.report.verification, Miscompiled)):
                raise
            dropped.append(_culprit(attempt, used))
            continue
        if dropped:
            names = ", ".join(rule.name for rule in dropped)
            result.report.remarks.append(
                f"ONNX Runtime's optimizer got the result wrong, so it is made without {names}"
            )
        return result


def _culprit(attempt: Attempt, used: Sequence[Rule]) -> Rule:
    """The first rule that, with those before it, gives such a result."""

    def fails(count: int) -> bool:
        try:
            attempt(used[:count])
        except VerificationError as error:
            return isinstance(error.report.verification, Miscompiled)
        return False

    return used[bisect_left(range(1, len(used)), True, key=fails)]
