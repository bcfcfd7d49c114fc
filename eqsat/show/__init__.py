"""A graph of any format as text. docs/show.md is the manual."""

from eqsat.show.description import describe
from eqsat.show.program import listing

__all__ = ["describe", "listing"]
