"""The rules of the algebra, which hold whatever the target. Importing a file adds its rules to their families."""

from importlib import import_module
from pkgutil import iter_modules

from eqsat.rules import RuleSet

from .families import FAMILIES

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
ALGEBRA = RuleSet(rule for family in FAMILIES for rule in family.rules)

__all__ = ["ALGEBRA", "FAMILIES"]
