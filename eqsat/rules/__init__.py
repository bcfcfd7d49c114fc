"""The rule language. docs/writing-rules.md is its manual."""

from eqsat.rules.guards import broadcast, filled, full, same_type, shaped, widened, zeros_like
from eqsat.rules.multi import multi_rule
from eqsat.rules.patterns import CONSTANT, FILL, ONES, SCALAR, ZEROS, Head, Kind, any_of, each, variable, variables
from eqsat.rules.ranges import RING, SIGNED, WIDE
from eqsat.rules.rule import Rule, RuleError, Stage, Tag, rule
from eqsat.rules.ruleset import RuleSet
from eqsat.rules.schedule import DEFAULT_SCHEDULE, Repeat, Saturate

FINITE, ROUNDING = Tag.FINITE, Tag.ROUNDING
zeros, ones = variable("zeros", ZEROS), variable("ones", ONES)

__all__ = [
    "CONSTANT",
    "DEFAULT_SCHEDULE",
    "FILL",
    "FINITE",
    "ONES",
    "RING",
    "ROUNDING",
    "SCALAR",
    "SIGNED",
    "WIDE",
    "ZEROS",
    "Head",
    "Kind",
    "Repeat",
    "Rule",
    "RuleError",
    "RuleSet",
    "Saturate",
    "Stage",
    "Tag",
    "any_of",
    "broadcast",
    "each",
    "filled",
    "full",
    "multi_rule",
    "ones",
    "rule",
    "same_type",
    "shaped",
    "variable",
    "variables",
    "widened",
    "zeros",
    "zeros_like",
]
