"""eqsat is a good guest in a long-lived process."""

import os
import signal

import onnx
import pytest
from support import model, normal, python

FORKED = """
import multiprocessing, eqsat, eqsat.demo

def optimized(layers):
    result = eqsat.optimize(eqsat.demo.tiny_bert(layers=layers, width=16, heads=2), extractor="optimal")
    return result.report.verified and result.model.SerializeToString()

wanted = optimized(1)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert wanted and pool.map_async(optimized, [1, 1]).get(timeout=100) == [wanted, wanted]
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_gives_the_same_result_as_its_parent():
    done = python("-c", FORKED, timeout=200)
    assert done.returncode == 0, done.stderr


DROPPED = """
import gc, sys, eqsat
from eqsat.graph.constants import Blob

for _ in range(20):
    eqsat.optimize(sys.argv[1], verify=False)
print(sum(isinstance(item, Blob) for item in gc.get_objects()))
"""


def test_dropped_results_let_go_of_their_files(tmp_path):
    text = "(float[n,80] x) => (float[n,80] y) { a = MatMul(x, w) y = Mul(a, s) }"
    onnx.save(model(text, w=normal(80, 80), s=normal(80)), tmp_path / "in.onnx")
    assert python("-c", DROPPED, tmp_path / "in.onnx").stdout == "0\n"


SOLVED = """
import multiprocessing, random, time
from eqsat.extract import solver

def solved(threads):
    highs, rng = solver._new_highs(), random.Random(0)
    highs.setOptionValue("threads", threads)
    chosen = [highs.addBinary(obj=rng.randint(1, 9)) for _ in range(40)]
    for _ in range(120):
        highs.addConstr(sum(rng.sample(chosen, 3)) >= 1)
    highs.run()
    return highs.getObjectiveValue()

wanted = solved(4)  # as by default on eight cores
time.sleep(0.3)  # the threads go to sleep
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert wanted > 0 and pool.apply_async(solved, [0]).get(timeout=20) == wanted
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_the_solver_runs_in_a_forked_child():
    done = python("-c", SOLVED, timeout=200)
    assert done.returncode == 0, done.stderr


SIGNALLED = """
import signal, sys, click, eqsat.cli
from pathlib import Path
from eqsat.support.files import replacing, scratch_folder

def work(**options):
    with scratch_folder() as folder, replacing(Path("out")):
        (folder / "weights").write_bytes(b"secret")
        signal.raise_signal(number)

number, eqsat.cli.eqsat = getattr(signal, sys.argv[1]), work
signal.signal(number, getattr(signal, sys.argv[2]))
eqsat.cli.main() if sys.argv[3] == "command" else work()
"""


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="there are no such signals here")
@pytest.mark.parametrize("caller", ["command", "script"])
@pytest.mark.parametrize(("name", "handler"), [("SIGHUP", "SIG_DFL"), ("SIGTERM", "SIG_DFL"), ("SIGHUP", "SIG_IGN")])
def test_a_signal_leaves_no_scratch_file(caller, name, handler, tmp_path):
    done = python("-c", SIGNALLED, name, handler, caller, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    number, is_ignored = getattr(signal, name), handler == "SIG_IGN"
    assert done.returncode == (0 if is_ignored else 128 + number if caller == "command" else -number), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["out"] * is_ignored
