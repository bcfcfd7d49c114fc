"""Which value each dynamic dimension, and each whole shape, can be read off."""

from eqsat.graph import Dim, Shape, Sym
from eqsat.ops.facts import Facts

DimSources = dict[Dim | Shape, tuple[int, int]]  # a node and its axis


def note_source(sources: DimSources, node: int, facts: Facts) -> None:
    """The first node to be noted for a dimension stays its source."""
    if facts.shape and not facts.parts:
        for axis, dim in enumerate(facts.shape):
            if isinstance(dim, Sym) and dim not in sources:
                sources[dim] = (node, axis)
        sources.setdefault(facts.shape, (node, 0))
