"""Outputs that differ because rounding has tipped a discrete choice: a TopK, a threshold, a quantization."""

from collections.abc import Sequence
from typing import Any

from eqsat.graph import Node
from eqsat.ops import Trait
from eqsat.ops.format import Feeds
from eqsat.verify.compare import difference, is_float
from eqsat.verify.parts import Pair
from eqsat.verify.running import Refused, values


def tipped(
    pair: Pair, inputs: Sequence[Feeds], outputs: Sequence[Sequence[Any]], tolerances: Sequence[float]
) -> dict[tuple[int, str], str]:
    """For each run and each value downstream of a choice on which the two graphs disagree, the first such choice.

    This is an excuse only once all parts agree: then both graphs make the choice from values that nothing but rounding
    sets apart. `outputs` are those of the user's file, which our reading of it must give too.
    """
    before, causes = pair.before, dict[tuple[int, str], str]()
    choices = [name for node in before.nodes for name in _choices(pair, node) if name in pair.twins]
    if not choices:
        return causes
    try:
        expected = values(before, [*choices, *before.outputs], inputs)
        actual = values(pair.after, map(pair.twins.__getitem__, choices), inputs)
    except Refused:
        return causes
    for run, (old, new, wanted) in enumerate(zip(expected, actual, outputs)):
        if old and new and all(difference(x, old[n]) <= t for n, x, t in zip(before.outputs, wanted, tolerances)):
            differing = {name for name in choices if difference(old[name], new[pair.twins[name]])}
            for node in before.nodes:
                earlier = (causes[run, name] for name in node.reads if (run, name) in causes)
                if cause := next(earlier, None) or next((name for name in node.outputs if name in differing), None):
                    causes.update(((run, name), cause) for name in node.outputs if name)
    return causes


def _choices(pair: Pair, node: Node) -> list[str]:
    """The node's results that jump when a float operand moves a little."""
    facts, meaning = pair.analysis.facts, pair.analysis.meanings.get(node)
    if not any(is_float(facts[name].dtype) and facts[name].value is None for name in node.reads if name):
        return []
    names = [name for name in node.outputs if name and facts[name].elements is None]
    is_step = meaning is not None and Trait.JUMPS in meaning.op.traits
    return [name for name in names if is_step or facts[name].dtype.kind in "biu"]
