"""The frameworks themselves load and run what eqsat writes.

They do not install beside eqsat. Set EQSAT_FRAMEWORKS to a folder with the virtual environments `mxnet`
(mxnet 1.9.1), `nnabla` (nnabla 1.39.0) and `relay` (hhb-tvm 3.2.3).
"""

import os
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zoo
from graphs import reread, written

import eqsat
from eqsat import edit, ops
from eqsat.edit.spelling import with_term
from eqsat.ops.analysis import analyse

pytestmark = [
    pytest.mark.skipif("EQSAT_FRAMEWORKS" not in os.environ, reason="EQSAT_FRAMEWORKS is not set"),
    pytest.mark.parametrize("framework", zoo.FILES),
]


@pytest.fixture
def check(framework, tmp_path):
    def check(graph, feeds, wanted):
        graph.save(model := tmp_path / zoo.FILES[framework].replace(".nntxt", ".nnp"))
        np.savez(tmp_path / "feeds.npz", **feeds)
        python = Path(os.environ["EQSAT_FRAMEWORKS"], framework, "bin/python")
        arguments = [python, "-B", zoo.FOLDER / f"with_{framework}.py", "run", model, "feeds.npz", "results.npz"]
        done = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        for got, expected in zip(np.load(tmp_path / "results.npz").values(), wanted, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-5, strict=True)

    return check


def respelled(graph):
    """With each output written anew from its meaning, where the format can do that."""
    analysis = analyse(graph)
    for node, term in analysis.meanings.items():
        with suppress(eqsat.EqsatError):
            if (old := node.outputs[0]) in graph.outputs:
                graph, new = with_term(graph, analysis, term, "respelling")
                graph = replace(graph, outputs=tuple(new if name == old else name for name in graph.outputs))
    return graph


@pytest.mark.parametrize("change", [respelled, lambda graph: eqsat.optimize(graph).graph], ids=["anew", "optimized"])
def test_every_operator(framework, change, check):
    graph, arrays = zoo.whole(framework), zoo.recorded(framework)
    check(change(graph), arrays, [arrays[str(index)] for index in range(len(graph.outputs))])


def test_edits(framework, check, tmp_path):
    graph, x = eqsat.load(written(tmp_path, "chain", zoo.CHAINS[framework])), np.float32([[-2, 0, 1], [3, -0.25, -1]])
    (shift,) = edit.find_all(graph, ops.Add)
    check(edit.remove(graph, shift), {"x": x}, [x * 2])
    check(edit.insert(graph, shift, ops.Relu), {"x": x}, [np.maximum(x + 0.5, 0) * 2])


def test_stripped_optimized_and_restored(framework, check, tmp_path):
    graph, arrays = zoo.whole(framework), zoo.recorded(framework)
    bare, weights = edit.strip(graph)
    faster = eqsat.optimize(reread(bare, tmp_path / "bare")).graph
    check(edit.restore(faster, weights), arrays, [arrays[str(index)] for index in range(len(graph.outputs))])
