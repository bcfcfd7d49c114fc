"""Running a part on inputs of its own, where no input of the model drives a clamp inside it to both ends."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from eqsat.graph import Array, TensorType
from eqsat.graph.types import FLOATS
from eqsat.ops import Facts
from eqsat.ops.format import Feeds
from eqsat.verify.parts import Pair, Part, cut
from eqsat.verify.running import Values, values

AMPLITUDES = (4, 32, 256, 4096)


class Trial(NamedTuple):
    known: Values  # the original's values
    result: Values
    is_possible: bool  # whether the inputs keep within the ranges that the graph gives them, on which a rule may rest


def trials(pair: Pair, part: Part, names: list[str], feeds: Feeds, usual: Values) -> Iterator[Trial]:
    """Ever louder. `usual` has the part's sources on `feeds`, and `names` are the original's values to give."""
    sources = {name: np.asarray(usual[name]) for name in pair.sources(part)}
    types = {name: TensorType(x.dtype, x.shape) for name, x in sources.items()}
    drawn = list(_drawn(sources, pair.analysis.facts))
    wanted = [name for name in (part.name, *part.reads, *names) if name not in sources]

    def inputs(given: Mapping[str, str]) -> list[Feeds]:
        """`given` has the source for which each new input stands."""
        fed = {name: name for name in sources if name in pair.before.inputs} | dict(given)
        return [{**feeds, **{new: own[name] for new, name in fed.items()}} for own, _ in drawn]

    before, given = cut(pair.before, wanted, types)
    olds = values(before, wanted, inputs(given))
    after, given = pair.in_result([part], types)
    news = values(after, [part.twin] if part.new else [], inputs(given))
    for (own, is_possible), old, new in zip(drawn, olds, news):
        if old is not None and new is not None:
            yield Trial({**old, **own}, new, is_possible)


def _drawn(sources: Mapping[str, Array], facts: Mapping[str, Facts]) -> Iterator[tuple[dict[str, Array], bool]]:
    """Those within the ranges come first. Integers stay as they are, since they may count or index."""
    rng = np.random.default_rng(0)
    noise = {name: rng.standard_normal(x.shape) for name, x in sources.items() if x.dtype in FLOATS}
    ranges = {name: (facts[name].bounds.low, facts[name].bounds.high) for name in noise}
    has_range = any(np.isfinite(ends).any() for ends in ranges.values())
    for is_possible in (True, False)[: 1 + has_range]:
        for amplitude in (sign * size for size in AMPLITUDES for sign in (1, -1)):
            loud = {
                name: np.clip(x * amplitude, *ranges[name]) if is_possible else x * amplitude
                for name, x in noise.items()
            }
            yield {**sources, **{name: np.asarray(x, sources[name].dtype) for name, x in loud.items()}}, is_possible
