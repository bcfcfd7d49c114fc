"""Every operator that is modelled, in files that the frameworks wrote, with what they computed.

The scripts in tests/frameworks record them again. A zoo has many outputs, and each is one small case.
"""

from functools import cache
from pathlib import Path

import numpy as np

import eqsat
from eqsat import edit

FOLDER = Path(__file__).with_name("frameworks")
FILES = {"relay": "zoo.relay", "mxnet": "zoo-symbol.json", "nnabla": "zoo.nntxt"}


@cache
def whole(framework):
    return eqsat.load(FOLDER / FILES[framework])


@cache
def recorded(framework):
    """The inputs by name, and the outputs by number."""
    return dict(np.load(FOLDER / f"{framework}.npz"))


def part(framework, rng, count):
    """A graph of some cases, its inputs, and its outputs as they were recorded."""
    graph, arrays = whole(framework), recorded(framework)
    chosen = {graph.outputs[i]: arrays[str(i)] for i in rng.sample(range(len(graph.outputs)), count)}
    graph = edit.cut(graph, outputs=list(chosen))
    return graph, {name: arrays[name] for name in graph.inputs}, list(chosen.values())
