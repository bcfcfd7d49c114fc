"""How the time to read a Relay, an MXNet and an NNabla file grows with the file.

    python benchmarks/reading.py

Each file is a chain of products with stored weights. The time for a node should stay level.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import eqsat
from eqsat.formats.mxnet.format import MXNet
from eqsat.formats.nnabla.format import NNabla
from eqsat.formats.relay.format import Relay
from eqsat.graph import Graph, Node, TensorType
from eqsat.graph.constants import constant

FILES = {
    "m.relay": (Relay, "multiply"),
    "m-symbol.json": (MXNet, "elemwise_mul"),
    "m.nntxt": (NNabla, "Mul2"),
    "m.nnp": (NNabla, "Mul2"),
}
LENGTHS = (1_000, 4_000, 16_000)


def chain(format, op, length):
    weights = np.random.default_rng(0).standard_normal((length, 8), np.float32)
    nodes = tuple(Node(op, (f"v{i}", f"w{i}"), (f"v{i + 1}",)) for i in range(length))
    constants = {f"w{i}": constant(weight) for i, weight in enumerate(weights)}
    return Graph(format(), {"v0": TensorType(weights.dtype, (8,))}, (f"v{length}",), nodes, constants)


def main():
    print(f"{'CPU µs a node':15}", *(f"{length:>8,}" for length in LENGTHS))
    for name, (format, op) in FILES.items():
        times = []
        for length in LENGTHS:
            with tempfile.TemporaryDirectory() as folder:
                chain(format, op, length).save(path := Path(folder, name))
                start = time.process_time()
                eqsat.load(path)
                times.append((time.process_time() - start) / length * 1e6)
        print(f"{name:15}", *(f"{each:8.0f}" for each in times))


if __name__ == "__main__":
    main()
