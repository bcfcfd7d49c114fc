"""Numeric tests of rules, on instances drawn from their own patterns."""

from eqsat.checking.search import check
from eqsat.checking.verdict import Counterexample, Verdict

__all__ = ["Counterexample", "Verdict", "check"]
