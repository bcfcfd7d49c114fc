"""A user's questions to an e-graph: where a pattern matches, and which class a value or a term is in."""

from collections import defaultdict
from typing import Any

from eqsat.egraph.saturate import bindings_of
from eqsat.egraph.walk import matches_at, unrolled
from eqsat.explain.record import Record
from eqsat.ops import Input, Term
from eqsat.ops.interpreter import trace
from eqsat.ops.op import Number, Ref, Variable
from eqsat.rules import Head, rule
from eqsat.rules.flaws import LOOKUPS
from eqsat.support.errors import EqsatError, printable
from eqsat.support.table import Table


def search(record: Record, pattern: Term) -> Table:
    """A row for each match: the value where it is, and what each variable stands for."""
    rule("search", pattern, lambda: None)  # refuses a malformed pattern
    egraph, arities, rows = record.egraph, defaultdict(set), {}
    for op, _, operands in egraph.nodes:
        arities[op].add(len(operands))

    def shown(value: Any) -> Any:
        if isinstance(value, Term):
            return name_of(record, value.attrs[0] if value.op is Ref else egraph.add(value))
        return value.op.name if isinstance(value, Head) else tuple(map(shown, value)) if type(value) is tuple else value

    for flat in unrolled(pattern, arities):
        for node in (node for members in record.members.values() for node in members):
            for match in matches_at(egraph, flat, node, lambda operand: record.members[record.find(operand)]):
                if (bindings := bindings_of(egraph, match)) is not None:
                    row = {name: shown(value) for name, value in bindings.items() if name not in LOOKUPS}
                    rows[repr(row)] = {"root": row.pop("root"), **row}
    return Table(list(rows.values()))


def name_of(record: Record, node: int) -> str:
    """A name for the node's class that `Record.node` takes."""
    return next(iter(record.class_names(node)), f"%{record.find(node)}")


def node_of(record: Record, value: str | Term) -> int:
    """A term over the model's inputs is added to the e-graph."""
    if isinstance(value, str):
        return record.node(value)
    if not isinstance(value, Term):
        raise EqsatError(f"{value!r:.60} is neither the name of a value nor a term")
    egraph = record.egraph

    def added(part: Term, operands: list[int]) -> int:
        if part.op in (Variable, Number):
            raise EqsatError(f"'{part}' belongs in a pattern; a value's inputs come from eqsat.tensor(...)")
        if part.op is not Input:
            return egraph.add(Term(part.op, part.attrs, tuple(map(egraph.ref, operands))))
        if (known := egraph.facts(node := record.node(part.attrs[0])).type).conflicts_with(part.facts.type):
            raise EqsatError(printable(f"'{part.attrs[0]}' is {known} in the model, not {part.facts.type}"))
        return node

    node: int = trace(value, added)[value]
    return node
