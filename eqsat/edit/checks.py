"""The type check of an edit. It objects only to what the edit has broken."""

from dataclasses import replace

from eqsat.graph import Graph, Mismatch, Node
from eqsat.graph.types import UNKNOWN
from eqsat.ops import Facts
from eqsat.ops.analysis import Analysis
from eqsat.show.formulas import Writer
from eqsat.show.lookup import Index
from eqsat.show.survey import survey


def checked(index: Index, before: Analysis, edited: Graph, action: str, retype: bool) -> Graph:
    """`edited`, unless a node no longer fits its operands or, without `retype`, an output has another type."""
    after, write = survey(edited), Writer(index)
    # An edit renames a node's values, and shares the rest of it.
    originals = {_identity(node): node for node in index.nodes}
    for node in (node for part in edited.walk() for node in part.nodes):
        old = originals.get(_identity(node))
        if old and (cause := _misfit(old, before, node, after)):
            types = " and ".join(write.type(facts.type) for facts in after.operands(node) if facts)
            raise Mismatch(f"{action}: {index.title(old)} would get {types}: {cause}")
    retyped = set(edited.retyped)
    for old_name, name in zip(index.graph.outputs, edited.outputs):
        was, now = before.facts[old_name].type, after.facts[name].type
        if was.conflicts_with(now) and not retype:
            change = f"the output {index.label(old_name)} would be {write.type(now)} instead of {write.type(was)}"
            raise Mismatch(f"{action}: {change}; `retype` allows that")
        retyped.update([name] * (was != now))
    return replace(edited, types={}, retyped=frozenset(retyped))


def _identity(node: Node) -> tuple[object, ...]:
    return (node.op, node.name, id(node.source)) if node.bodies else (node.op, node.name, id(node.attrs))


def _misfit(old: Node, before: Analysis, new: Node, after: Analysis) -> str | None:
    had, has = before.operands(old), after.operands(new)
    pairs = [(a, b) for a, b in zip(had, has) if a and b]
    # A meaning is also refused for want of knowledge, as of a shape that is now computed at run time.
    if new in after.mismatches and old not in before.mismatches and not any(_is_vaguer(b, a) for a, b in pairs):
        return after.mismatches[new]
    if not any(a.type.conflicts_with(b.type) for a, b in pairs):
        return None
    if new in after.mismatches and old not in before.mismatches:
        return after.mismatches[new]
    was, now = (after.format.opaque_results(n, facts)[0] for n, facts in ((old, had), (new, has)))
    if now.dtype == UNKNOWN and was.dtype != UNKNOWN:
        return "the operator does not take that"
    if new not in after.meanings and not new.bodies and now.shape is None:
        given = " and ".join(str(a.type) for a, _ in pairs)
        return f"it got {given}, and nothing says that it takes anything else"
    return None


def _is_vaguer(new: Facts, old: Facts) -> bool:
    """Whether something is no longer known that a meaning may need: a rank, or a setting's elements."""
    lost_scalar = old.value is not None and old.value.size == 1 and new.value is None
    lost_sizes = old.elements is not None and new.elements is None
    return lost_scalar or lost_sizes or (old.shape is not None and new.shape is None)
