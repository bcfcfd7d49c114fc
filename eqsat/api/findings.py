"""What a report tells beyond the counts: which rules gained most, and what stood in the way."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from eqsat.cost.estimates import PRODUCTS
from eqsat.cost.model import operators_in
from eqsat.graph import Constant, Graph, Node, dims
from eqsat.graph.constants import Derived
from eqsat.graph.types import NUMBERS, UNKNOWN
from eqsat.ops import Facts, Term
from eqsat.rules.channels import layer_of
from eqsat.search.pipeline import Outcome

LEADING = 4  # rules that a summary names
FEW = 3  # operators that a remark names


def leading_rules(steps: Mapping[str, int], gains: Mapping[str, float]) -> str:
    """The rules that gained most, each with its number of steps. Without gains, those with the most steps."""
    names = sorted(steps, key=lambda name: -gains.get(name, 0))
    shown = names if len(names) <= LEADING + 1 else names[:LEADING]
    text = ", ".join(f"{name} x{steps[name]}" if steps[name] > 1 else name for name in shown)
    return text + f", and {len(names) - len(shown)} more" * (shown != names) or "none"


def opaque(outcome: Outcome) -> dict[str, float]:
    """The share of the result's cost for each operator that rules cannot look into, with the type that is the cause."""
    costs: dict[str, float] = {}
    for part in outcome.last.surviving():
        analysis = part.lowered.analysis
        for candidate in part.choice.candidates:
            if candidate.original and (node := candidate.original.node) not in analysis.meanings and not node.bodies:
                dtypes = (analysis.facts[name].dtype for name in (*node.inputs, *node.outputs) if name)
                odd = next((f" on {dtype.name}" for dtype in dtypes if dtype not in NUMBERS and dtype != UNKNOWN), "")
                costs[node.op + odd] = costs.get(node.op + odd, 0) + candidate.cost
    shares = {
        name: round(cost / outcome.cost, 4) for name, cost in costs.items() if 0 < cost <= outcome.cost < math.inf
    }
    return dict(sorted(shares.items(), key=lambda item: (-item[1], item[0])))


def opaque_shares(shares: Mapping[str, float]) -> str:
    listed = _listed(f"{name} {share:.0%}" for name, share in shares.items())
    return f"{sum(shares.values()):.0%} of the cost is in operators that no rule looks into: {listed}"


def hindrances(outcome: Outcome) -> list[str]:
    """Remarks on what was left as it is."""
    return [*_zeros(outcome), *_lost_types(outcome), *_constant_nodes(outcome.graph, outcome.last.classes)]


def _zeros(outcome: Outcome) -> Iterator[str]:
    """What pruning has left in the input's weights."""
    terms = (part for meaning in outcome.lowered.analysis.meanings.values() for part in _products_in(meaning))
    layers = [layer for layer in map(layer_of, terms) if layer and layer.w.value.is_weight]
    for side, which in (("outputs", "filters"), ("inputs", "input channels")):
        if found := [dead for layer in layers if (dead := layer.zeros(getattr(layer, side))).any()]:
            share = sum(map(sum, found)) / sum(map(len, found))
            yield f"{share:.0%} of the {which} in {_layers(len(found))} have only zeros for weights"
    weights = (layer.w.value for layer in layers if not layer.w.value.zeros)
    if count := sum(map(_has_scattered_zeros, weights)):
        yield f"the weights of {_layers(count)} have many zeros, but in no whole row, so they save no time"


def _products_in(meaning: Term) -> Iterator[Term]:
    for part in operators_in(meaning):
        is_composite = part.op.expansion and part.op in PRODUCTS
        yield from operators_in(part.op.expanded(part.args, part.attrs)) if is_composite else [part]


def _has_scattered_zeros(value: Constant) -> bool:
    if isinstance(value, Derived):
        return any(map(_has_scattered_zeros, value.operands))
    return value.is_weight and bool((np.frombuffer(value.head(1024), value.dtype) == 0).mean() > 0.3)


def _layers(count: int) -> str:
    return "1 layer" if count == 1 else f"{count} layers"


def _is_untyped(facts: Facts) -> bool:
    return not facts.element and (facts.shape is None or facts.dtype == UNKNOWN)


def _lost_types(outcome: Outcome) -> Iterator[str]:
    """Each value without a rank or an element type goes back to an input or a node at which that was lost."""
    graph, facts = outcome.lowered.graph, outcome.lowered.analysis.facts
    causes = {name: f"the input '{name}'" for name in graph.inputs if _is_untyped(facts[name])}
    behind: Counter[str] = Counter()
    for node in graph.nodes:
        if cause := next((causes[name] for name in node.inputs if name in causes), None):
            behind[cause] += 1
        lost = (name for name in node.outputs if name in facts and _is_untyped(facts[name]))
        causes.update(dict.fromkeys(lost, cause or node.op))
    if behind:
        places = _listed(f"{cause} ({count})" for cause, count in behind.most_common())
        yield (
            f"{behind.total()} of {len(graph.nodes)} nodes read a value of unknown rank or element type,"
            f" where few rules apply; the types are lost at {places}"
        )


def _constant_nodes(graph: Graph, classes: Mapping[str, int]) -> Iterator[str]:
    """Each node that depends on no input is there for the same reason as the first such node before it."""
    reasons = dict.fromkeys(("", *graph.constants), "")
    counts: Counter[str] = Counter()
    for node in graph.nodes:
        if not any(name in classes for name in node.outputs):
            continue  # a piece of a composite
        if all(name in reasons for name in node.reads) and not _only_names(graph, node):
            reason = next(filter(None, map(reasons.get, node.reads)), None) or _why_not_folded(graph, node)
            reasons.update(dict.fromkeys(filter(None, node.outputs), reason))
            counts[reason] += 1
    if total := counts.total():
        which = "1 node depends on no input and is" if total == 1 else f"{total} nodes depend on no input and are"
        yield f"{which} not folded: {_listed(f'{count} since {reason}' for reason, count in counts.most_common())}"


def _only_names(graph: Graph, node: Node) -> bool:
    return node.op == graph.format.identity and node.outputs[0] in graph.outputs


def _why_not_folded(graph: Graph, node: Node) -> str:
    operands = [graph.constants[name] for name in node.reads if name]
    results = [graph.types[name] for name in node.outputs if name in graph.types]
    if graph.format.is_random(node):
        return f"{node.op} is random"
    if any(value.is_weight and value.dtype.kind not in "fb" and value.dtype.itemsize == 1 for value in operands):
        return "quantized weights stay quantized"
    sizes = [dims.span(dims.product(type.shape or ()))[0] * type.dtype.itemsize for type in results]
    if sum(sizes) > sum(value.nbytes for value in operands):
        return "storing the result would grow the file"
    readers = Counter(name for other in graph.nodes for name in set(other.reads) if name in node.reads)
    if any(graph.constants[name].is_weight and count > 1 for name, count in readers.items() if name):
        return "a shared weight would be stored twice"
    return f"{node.op} is left to the runtime"


def _listed(items: Iterable[str]) -> str:
    listed = list(items)
    return ", ".join(listed[:FEW]) + ", and others" * (len(listed) > FEW)
