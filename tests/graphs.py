"""What the tests of formats and edits share: running a graph of any format, and comparing two."""

import numpy as np
from support import model, outputs

from eqsat import load
from eqsat.graph import Constant


def graph(text, **options):
    return load(model(text, **options))


def run(graph, **feeds):
    if graph.format.name == "ONNX":
        return outputs(graph.format.model(graph), **feeds)
    return graph.format.runner(graph)[1](feeds)


def assert_computes(graph, feeds, wanted):
    for got, expected in zip(run(graph, **{name: feeds[name] for name in graph.inputs}), wanted, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-5, strict=True)


def bits(value):
    return (value.dtype, value.shape, value.array().tobytes()) if isinstance(value, Constant) else value


def contents(graph):
    """Equal for two graphs with the same interface, nodes and tensors."""
    nodes = [(n.op, n.name, n.inputs, n.outputs, {k: bits(v) for k, v in n.attrs.items()}) for n in graph.nodes]
    tensors = [{name: bits(value) for name, value in part.items()} for part in (graph.constants, graph.defaults)]
    fed = [name for name in graph.inputs if name not in graph.missing and name not in graph.defaults]
    return fed, dict(graph.inputs), graph.outputs, dict(graph.missing), nodes, tensors


def reread(graph, path):
    graph.save(path)
    return load(path)


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name
