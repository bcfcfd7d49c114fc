"""Choose the cheapest acyclic graph in an e-graph, counting a shared node once. See docs/extraction.md."""

from eqsat.extract.extractors import EXTRACTORS, greedy, improved, optimal
from eqsat.extract.problem import Extractor, Problem, Solution, UnusableRoot

__all__ = ["EXTRACTORS", "Extractor", "Problem", "Solution", "UnusableRoot", "greedy", "improved", "optimal"]
