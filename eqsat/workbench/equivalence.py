"""Whether two models compute the same function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from eqsat.api.optimizer import captured, optimize
from eqsat.api.options import Rules
from eqsat.api.result import Result
from eqsat.egraph.history import History
from eqsat.egraph.lower import Lowered, lower
from eqsat.egraph.saturate import Budget
from eqsat.formats import retarget
from eqsat.formats.onnx.format import Onnx
from eqsat.formats.sketch import as_graph
from eqsat.graph import Graph, Names, TensorType
from eqsat.ops.format import Feeds
from eqsat.support.errors import EqsatError, brief, printable
from eqsat.support.files import PathLike
from eqsat.verify import verify
from eqsat.verify.feeds import generated, read_feeds

Search = Callable[[Graph], Result]


@dataclass(frozen=True, eq=False, repr=False)
class Equivalence:
    """True only if the two are proven equal."""

    status: Literal["equal", "different", "unknown"]
    detail: str
    rules: tuple[str, ...] = ()  # on which the proof rests
    counterexample: Feeds | None = None

    def __bool__(self) -> bool:
        return self.status == "equal"

    def __repr__(self) -> str:
        return f"{self.status}: {self.detail}"


def equivalent(
    a: Any,
    b: Any,
    *,
    rules: Rules = None,
    exact: bool = False,
    budget: Budget | None = None,
    feeds: PathLike | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    example_inputs: Any = None,
    dynamic_shapes: Any = None,
) -> Equivalence:
    """Proven equal by the rules, different with inputs that show it, or unknown; on the inputs that `a` declares.

    Inputs correspond by name, and outputs by position. Without `exact`, the proof may use rules that change rounding
    or assume finite values. `example_inputs` and `dynamic_shapes` export PyTorch's modules and functions.
    """
    if example_inputs is not None:
        a, b = (captured(m, example_inputs, None, dynamic_shapes) if callable(m) else m for m in (a, b))
    first, second = _with_same_inputs(as_graph(a), as_graph(b))
    given = None if feeds is None else read_feeds(feeds, first)
    check = verify(first, second, given, tolerance, exact=True)
    if check.status == "failed":
        if check.feeds is not None:
            return Equivalence("different", check.detail, counterexample=check.feeds)
        if (refusal := _refusal(first, second, given)) is not None:
            return refusal

    search = partial(optimize, rules=rules, exact=exact, budget=budget, verify=False)
    if (used := _proof(first, second, search)) is not None:
        return Equivalence("equal", f"by {', '.join(used)}" if used else "they are the same graph", used)
    # Inputs are drawn to suit the first graph: positive ones for a logarithm, say. The second may ask for others.
    if not given and (other := verify(second, first, None, tolerance, exact=True)).feeds is not None:
        return Equivalence("different", other.detail, counterexample=other.feeds)
    tested = f"they agree where tested ({check.detail})" if check.status == "verified" else "they could not be tested"
    reason = "" if check.status == "verified" else f" ({check.detail})"
    return Equivalence("unknown", f"the rules found no proof, and {tested}{reason}")


def _with_same_inputs(a: Graph, b: Graph) -> tuple[Graph, Graph]:
    """An input that only one of them has is unused in the other."""
    if len(a.outputs) != len(b.outputs):
        raise EqsatError(f"the first model has {len(a.outputs)} outputs, and the second {len(b.outputs)}")
    for name in a.inputs.keys() & b.inputs.keys():
        if not _is_comparable(a.inputs[name], b.inputs[name]):
            raise EqsatError(printable(f"the input '{name}' is {a.inputs[name]} in one, {b.inputs[name]} in the other"))

    def widened(graph: Graph, other: Graph) -> Graph:
        extra = {name: type for name, type in other.inputs.items() if name not in graph.inputs}
        fresh = Names(graph.names() | other.names())
        graph = graph.renamed({name: fresh.fresh(name) for name in sorted(extra.keys() & graph.names())})
        defaults = {name: value for name, value in other.defaults.items() if name in extra}
        return replace(graph, inputs={**graph.inputs, **extra}, defaults={**graph.defaults, **defaults})

    return widened(a, b), widened(b, a)


def _is_comparable(a: TensorType, b: TensorType) -> bool:
    return a.dtype == b.dtype and not a.conflicts_with(b)


def _accepts(wide: TensorType, narrow: TensorType) -> bool:
    """Whether the first type fixes no size that the second leaves open."""
    if wide.shape is None or narrow.shape is None:
        return wide.shape is None
    return all(size == other or not isinstance(size, int) for size, other in zip(wide.shape, narrow.shape))


def _refusal(a: Graph, b: Graph, feeds: Feeds | None) -> Equivalence | None:
    """Inputs on which `a` runs, and `b` does not although it loads."""
    with suppress(Exception):  # runtimes raise classes of their own
        (_, run_a), (_, run_b) = a.format.runner(a), b.format.runner(b)
        for inputs in [feeds] if feeds else generated(a):
            with suppress(Exception):
                run_a(inputs)
                try:
                    run_b(inputs)
                except Exception as error:
                    return Equivalence("different", f"only the first runs: {brief(error)}", counterexample=inputs)
    return None


def _proof(a: Graph, b: Graph, search: Search) -> tuple[str, ...] | None:
    """The names of the rules that show them equal."""
    if a.defaults.keys() != b.defaults.keys() or not all(v.has_bytes_of(b.defaults[n]) for n, v in a.defaults.items()):
        return None
    if not all(_accepts(b.inputs[name], type) for name, type in a.inputs.items()):
        return None
    try:
        a, b = _in_one_format(a, replace(b, inputs=a.inputs))
    except EqsatError:
        return None
    for lowered, used in _attempts(a, b, search):
        pairs = list(zip(lowered.roots, lowered.roots[len(a.outputs) :]))
        if all(lowered.egraph.find(x) == lowered.egraph.find(y) for x, y in pairs):
            needed = (union.rule.name for union in History(lowered.egraph).needed(pairs) if union.rule)
            return tuple(sorted({*used, *needed}))
    return None


def _attempts(a: Graph, b: Graph, search: Search) -> Iterator[tuple[Lowered, list[str]]]:
    """E-graphs that hold a form of each, with the rules that it has taken to get those forms.

    A weight that a rule derives is compared with a stored one only once it has been computed. So after the two
    themselves come their optimized forms.
    """
    yield search(_side_by_side(a, b))._outcome.lowered, []
    left = search(a)
    yield lower(_side_by_side(left.graph, b)), [*left.report.rules]
    right = search(b)
    yield lower(_side_by_side(a, right.graph)), [*right.report.rules]
    yield search(_side_by_side(left.graph, right.graph))._outcome.lowered, [*left.report.rules, *right.report.rules]


def _in_one_format(a: Graph, b: Graph) -> tuple[Graph, Graph]:
    """A node's meaning depends on its model's opset, so both are brought to one."""
    if a.format.name == b.format.name == "PyTorch":  # its nodes mean the same in any program with the same sizes
        return a, b.format.completed(b)
    a, b = (g if isinstance(g.format, Onnx) else optimize(g, to="onnx", exact=True, verify=False).graph for g in (a, b))
    opset = max(graph.format.opset for graph in (a, b) if isinstance(graph.format, Onnx))
    return retarget(a, None, opset)[0], retarget(b, None, opset)[0]


def _side_by_side(a: Graph, b: Graph) -> Graph:
    """One graph with the outputs of both, which share only their inputs."""
    fresh = Names(a.names() | b.names())
    b = b.renamed({name: fresh.fresh(name) for name in sorted(b.names() - b.inputs.keys())})
    constants = {**a.constants, **b.constants}
    return replace(a, outputs=a.outputs + b.outputs, nodes=a.nodes + b.nodes, constants=constants, types={})
