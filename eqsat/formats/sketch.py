"""Graphs written in Python, as terms over tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.cost import Sizes, cost_model
from eqsat.egraph.lower import Lowered
from eqsat.egraph.saturate import Setting, saturate
from eqsat.egraph.state import EGraphState
from eqsat.extract import greedy
from eqsat.formats import load
from eqsat.graph import Graph, Mismatch, Names, TensorType, dims
from eqsat.ops import Dims, Input, Term
from eqsat.ops.analysis import begin
from eqsat.ops.facts import of_type
from eqsat.ops.interpreter import parts_of
from eqsat.ops.op import Number, Variable
from eqsat.rules.rule import is_dtype
from eqsat.select.build import build
from eqsat.select.candidates import Selector
from eqsat.select.choose import choose
from eqsat.support.errors import EqsatError, brief, printable


def tensor(name: str, shape: Sequence[int | str], dtype: Any = "float32") -> Term:
    """An input. A name in its shape is a dynamic dimension."""
    if not name or not isinstance(name, str) or not isinstance(shape, list | tuple) or not all(map(_is_size, shape)):
        raise EqsatError(f"a tensor takes a name and a list of sizes or names, not {name!r} and {shape!r}")
    if not is_dtype(dtype):
        raise EqsatError(f"{dtype!r} is no element type; write 'float32', 'int64' or the like")
    type = TensorType(np.dtype(dtype), tuple(dims.size(n) if isinstance(n, str) else int(n) for n in shape))
    return Input(name, of_type(type))


def _is_size(size: Any) -> bool:
    return isinstance(size, str) or (isinstance(size, int | np.integer) and int(size) >= 0)


def graph_of(outputs: Term | Sequence[Term] | Mapping[str, Term], opset: int | None = None) -> Graph:
    """The ONNX graph that computes these terms, named `y` or `y0, y1, ...` unless a mapping names them.

    Where an input has that name, the output is `out`. Nothing is simplified, but equal subterms are one value.
    """
    from eqsat.formats.onnx.format import DEFAULT_OPSET, Onnx

    terms = _listed(outputs)
    if not terms or not all(isinstance(term, Term) for term in terms):
        raise EqsatError("the outputs of a graph must be terms over eqsat.tensor(...)")
    egraph, format = EGraphState(), Onnx.new(DEFAULT_OPSET if opset is None else opset)
    nodes = _added(egraph, terms)
    inputs = _inputs(nodes)
    if not isinstance(outputs, Mapping):
        stems, fresh = ["y"] if isinstance(outputs, Term) else [f"y{i}" for i in range(len(terms))], Names(inputs).fresh
        outputs = {fresh("out" if stem in inputs else stem): term for stem, term in zip(stems, terms)}
    if clash := [name for name in outputs if name in inputs]:
        raise EqsatError(printable(f"'{clash[0]}' names both an input and an output"))
    shell = Graph(format, {name: term.facts.type for name, term in inputs.items()}, tuple(outputs), ())
    values = {name: nodes[term] for name, term in (*inputs.items(), *outputs.items())}
    selector = Selector(
        Lowered(shell, begin(shell), egraph, values, [], ()), format, cost_model("nodes", format), Sizes(shell)
    )
    if lacking := [term for term, node in nodes.items() if term.op is not Dims and not selector.candidate(node)]:
        raise EqsatError(f"ONNX opset {format.opset} cannot write {lacking[0].op} of {lacking[0].facts.type}")
    if any(node.op is Dims for node in egraph.nodes):
        _compute_shapes(selector)
    return build(selector, choose(selector, None, greedy), Names(values))[0]


def as_graph(model: Any, format: str | None = None) -> Graph:
    """Whatever `load` takes, or whatever `graph_of` does."""
    return graph_of(model) if any(isinstance(item, Term) for item in _listed(model)) else load(model, format)


def _listed(outputs: Any) -> list[Any]:
    return (
        [*outputs.values()]
        if isinstance(outputs, Mapping)
        else [*outputs]
        if isinstance(outputs, list | tuple)
        else [outputs]
    )


def _added(egraph: EGraphState, terms: Sequence[Term]) -> dict[Term, int]:
    nodes: dict[Term, int] = {}
    for term in parts_of(*reversed(terms)):
        if term.op in (Variable, Number):
            raise EqsatError(f"'{term}' belongs in a rule's pattern; a graph's inputs come from eqsat.tensor(...)")
        operands = tuple(egraph.ref(nodes[arg]) for arg in term.args)
        attrs = term.op.normalized(term.attrs, operands)  # with the operands' ranks at hand, this checks the axes
        try:
            nodes[term] = egraph.add(Term(term.op, attrs, operands))
        except (Mismatch, TypeError, IndexError) as error:
            types = " and ".join(str(operand.facts.type) for operand in operands)
            raise EqsatError(f"{term.op} of {types}: {brief(error)}") from error
    return nodes


def _inputs(nodes: Mapping[Term, int]) -> dict[str, Term]:
    inputs: dict[str, Term] = {}
    for term in nodes:
        if term.op is Input and nodes[inputs.setdefault(term.attrs[0], term)] != nodes[term]:
            raise EqsatError(printable(f"two inputs of different types are named '{term.attrs[0]}'"))
    return inputs


def _compute_shapes(selector: Selector) -> None:
    """A dynamic shape is an attribute in a term, and a tensor in ONNX. The library knows how to compute one."""
    from eqsat.library import LIBRARY

    rules = [rule for rule in LIBRARY if rule.patterns[0].op is Dims]
    saturate(selector.lowered.egraph, rules, Setting(needs=selector.needs))
