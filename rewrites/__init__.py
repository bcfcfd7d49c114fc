"""The rules of the algebra, which hold whatever the target. Importing a file adds its rules to their families."""

from eqsat.rules import RuleSet

from . import (  # noqa: F401
    algebra,
    attention,
    broadcasts,
    casts,
    constants,
    contractions,
    convolutions,
    gathers,
    indexing,
    joins,
    laws,
    layout,
    logic,
    norms,
    pools,
    products,
    reductions,
    shapes,
    signs,
    zeros,
)
from .families import FAMILIES

ALGEBRA = RuleSet(rule for family in FAMILIES for rule in family.rules)

__all__ = ["ALGEBRA", "FAMILIES"]
