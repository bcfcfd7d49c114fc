"""The inputs that the check makes up, its options, and the process in which ONNX Runtime runs."""

import errno

import numpy as np
import onnx
import pytest
from support import command, model, normal, python

import eqsat
from eqsat.formats.onnx import write
from eqsat.verify.feeds import generated

RELU = "(float[n,l] x) => (float[n,l] y) { a = Relu(x) y = Relu(a) }"
NOISE = "(float[n] x) => (float[n] y) { r = RandomNormalLike(x) y = Add(x, r) }"
IMPLIED = {
    "channels": ("float[n,c,h,w] x", "a = Conv(x, w)", {"w": normal(2, 5, 1, 1)}),
    "channels and a large kernel": ("float[n,c,h,w] x", "a = Conv(x, w)", {"w": normal(1, 5, 40, 40)}),
    "a long kernel": ("float[n,1,t] x", "a = Conv<strides=[160]>(x, w)", {"w": normal(1, 1, 400)}),
    "a crop": ("float[n,t] x", "a = Slice(x, i, j, k)", {"i": [400], "j": [-400], "k": [1]}),
    "patches of 13": ("float[t] x", "a = Reshape(x, s)", {"s": [-1, 13]}),
    "a skip around a stride": (
        "float[1,1,h,w] x",
        "d = MaxPool<kernel_shape=[48,48],strides=[48,48]>(x) u = ConvTranspose<strides=[48,48]>(d, w) a = Add(u, x)",
        {"w": normal(1, 1, 48, 48)},
    ),
    "a reflecting pad": ("float[n,t] x", 'a = Pad<mode="reflect">(x, p)', {"p": [0, 400, 0, 400]}),
    "a mask one longer than the cache": (
        "float[b,all] mask, float[b,old] cache, float[b,1] x",
        "c = Concat<axis=1>(cache, x) a = Mul(c, mask)",
        {},
    ),
    "a state with its batch on the second axis": (
        "float[b,t] x, float[2,c,4] state",
        "h = Gather(state, i) a = Concat<axis=1>(x, h)",
        {"i": 0},
    ),
    "edges": (
        "float[points,3] x, int64[2,links] edges",
        "e = Gather(edges, i) a = Gather(x, e)",
        {"i": 1},
    ),
}


@pytest.mark.parametrize("name", IMPLIED)
def test_inputs_are_what_the_graph_implies(name):
    inputs, body, arrays = IMPLIED[name]
    text = f"({inputs}) => (float[] y) {{ {body} b = Relu(a) y = Relu(b) }}"
    check = eqsat.optimize(model(text, **{key: np.asarray(x) for key, x in arrays.items()})).report.verification
    assert (check.status, check.runs) == ("verified", 2)


def test_indices_cover_a_dynamic_axis():
    feeds = next(
        generated(eqsat.load(model("(float[1,p] x, int64[99] i) => (float[] y) { y = Gather<axis=1>(x, i) }")))
    )
    assert set(feeds["i"]) == set(range(feeds["x"].shape[1]))


def test_a_refusal_names_the_sizes_and_the_way_out():
    far = model("(float[n] x) => (float[1] y) { g = Gather(x, i) y = Identity(g) }", i=np.array([50_000]))
    detail = eqsat.optimize(far).report.verification.detail
    assert "at n=7 and " in detail and "--check-sizes DIM=N" in detail
    assert "Gather: indices element out of data bounds" in detail and "ONNXRuntimeError" not in detail
    assert eqsat.optimize(far, check_sizes={"n": 50_001}).report.verified


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"check_sizes": {"m": 2}}, "no dimension is named 'm'"),
        ({"check_sizes": {"n": -2}}, "cannot have the size -2"),
        ({"check_sizes": {"n": 2}, "feeds": {"x": normal(2, 2)}}, "either feeds or check_sizes"),
        ({"strict": True, "verify": False}, "switched off"),
    ],
)
def test_options_that_do_not_fit(options, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(model(RELU), **options)


def test_a_strict_run_writes_only_what_is_verified(tmp_path):
    onnx.save(model(NOISE), tmp_path / "noise.onnx")
    onnx.save(model(RELU), tmp_path / "relu.onnx")
    with pytest.raises(eqsat.VerificationError, match="not verified: the original gives another answer"):
        command("optimize", tmp_path / "noise.onnx", "-o", tmp_path / "out.onnx", "--strict")
    assert not (tmp_path / "out.onnx").exists()
    command("optimize", tmp_path / "relu.onnx", "-o", tmp_path / "out.onnx", "--strict", "--check-sizes", "l=300")
    assert (tmp_path / "out.onnx").exists()


def test_a_full_temporary_folder_is_an_error(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(write, "_stream", full)
    with pytest.raises(eqsat.EqsatError, match="no space left on device; TMPDIR"):
        eqsat.optimize(model(RELU))


def test_a_crash_of_the_runtime_is_reported():
    graph = eqsat.load(model(RELU))
    run = graph.format.runner(graph)[1]
    run._helper.process.terminate()
    for _ in range(2):
        with pytest.raises(RuntimeError, match="ONNX Runtime crashed"):
            run({"x": normal(2, 2)})
    assert eqsat.optimize(graph).report.verified


def test_the_check_works_in_a_forked_child_and_in_a_daemonic_worker():
    code = """
import multiprocessing, eqsat, eqsat.demo
def verified(_):
    return eqsat.optimize(eqsat.demo.default_mask()).report.verified
assert verified(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert all(pool.map_async(verified, range(2)).get(100))
assert verified(0)
"""
    done = python("-W", "error::ResourceWarning", "-c", code)
    assert done.returncode == 0 and "ResourceWarning" not in done.stderr, done.stderr
