"""Where a rule that holds only over the reals, or only for finite values, would break a promise about floats."""

from enum import Enum
from typing import NamedTuple

from eqsat.egraph.origins import Noise, is_finite, keeps_finite, may_be_huge, noise
from eqsat.egraph.state import EGraphState
from eqsat.egraph.use_flags import Use
from eqsat.graph.types import FLOATS
from eqsat.ops import Term
from eqsat.rules import Rule, Tag
from eqsat.rules.rule import Bindings, terms_in


class Danger(Enum):
    """Each value says it of the term in braces."""

    HUGE = "the graph can make {} huge or infinite, and the result would be NaN"
    EMPTY = "{} is empty, and a factor that left a sum of no items would turn its 0 into NaN"
    CANCELLATION = "{} may be exact data, of which the original takes a difference before it rounds"
    STEP = "the rule changes rounding, and the last bit of {} can decide a floor, a comparison or an unknown operator"
    NOT_FINITE = "the rule assumes finite values, and the graph may make {} infinite or NaN"
    TESTED = "the rule may turn a NaN in {} into a number, and the graph tests for that"


class Hazard(NamedTuple):
    danger: Danger
    value: Term


def hazard(egraph: EGraphState, rule: Rule, bindings: Bindings) -> Hazard | None:
    """The first thing that a rule assumes beyond its guards, and that does not hold for this match."""
    for term in rule.bounded_values(bindings):
        if may_be_huge(egraph, egraph.add(term)):
            return Hazard(Danger.HUGE, term)
        if term.dtype in FLOATS and 0 in (term.facts.shape or ()):
            return Hazard(Danger.EMPTY, term)
    for term in rule.rounded_values(bindings):
        if term.dtype in FLOATS and not term.facts.value and noise(egraph, egraph.add(term)) is Noise.NONE:
            return Hazard(Danger.CANCELLATION, term)
    for root in () if rule.tags is Tag.EXACT else bindings["root"] if rule.shared else [bindings["root"]]:
        uses = egraph.uses_of(root.attrs[0])
        if Tag.ROUNDING in rule.tags and uses & (Use.DECIDES if rule.is_coarse else Use.JUMPS | Use.MAY_JUMP):
            return Hazard(Danger.STEP, root)
        if Use.TESTED in uses and rule.hides_nans and rule.hides_nans(bindings):
            return Hazard(Danger.TESTED, root)
        if Tag.FINITE in rule.tags:
            values = terms_in({name: value for name, value in bindings.items() if name != "root"})
            for term in (term for term in values if not keeps_finite(egraph, egraph.add(term))):
                return Hazard(Danger.NOT_FINITE, term)
            tested = (root, *values) if Use.TESTED in uses else ()
            for term in (term for term in tested if not is_finite(egraph, egraph.add(term))):
                return Hazard(Danger.TESTED, term)
    return None
