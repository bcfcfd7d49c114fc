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
# (x + 0.5) * 2
CHAINS = {
    "relay": "fn (%x: Tensor[(2, 3), float32]) { %0 = add(%x, 0.5f); multiply(%0, 2f) }",
    "mxnet": """{"nodes": [{"op": "null", "name": "x", "inputs": []},
        {"op": "_plus_scalar", "name": "a", "attrs": {"scalar": "0.5"}, "inputs": [[0, 0, 0]]},
        {"op": "_mul_scalar", "name": "y", "attrs": {"scalar": "2"}, "inputs": [[1, 0, 0]]}], "heads": [[2, 0, 0]]}""",
    "nnabla": """network { name: "net" batch_size: 2
        variable { name: "x" type: "Buffer" shape { dim: -1 dim: 3 } }
        variable { name: "a" type: "Buffer" shape { dim: -1 dim: 3 } }
        variable { name: "y" type: "Buffer" shape { dim: -1 dim: 3 } }
        function { name: "shift" type: "AddScalar" input: "x" output: "a" add_scalar_param { val: 0.5 } }
        function { name: "scale" type: "MulScalar" input: "a" output: "y" mul_scalar_param { val: 2 } } }
        executor { name: "runtime" network_name: "net"
        data_variable { variable_name: "x" } output_variable { variable_name: "y" } }""",
}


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
