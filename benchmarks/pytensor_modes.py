"""PyTensor's FAST_RUN against the same mode with eqsat's rewriter.

    python benchmarks/pytensor_modes.py [GRAPH ...]

Times are CPU time for one call, the least of several turns that alternate between the two functions.
"""

import os
import sys
import time
import warnings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # BLAS threads spin, which CPU time would count

import numpy as np
import pytensor
import pytensor.tensor as pt

from eqsat.formats.pytensor import mode

TURNS, SECONDS_A_TURN = 7, 0.15
BATCH, WIDTH, HIDDEN = 128, 784, 256


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32) / np.float32(shape[0] ** 0.5)


def weight(*shape):
    return pytensor.shared(normal(*shape))


def autoencoder(x):
    """The gradient of a denoising autoencoder with tied weights."""
    w, mask = weight(WIDTH, HIDDEN), pt.random.RandomStream(0).binomial(1, 0.75, size=x.shape)
    hidden = pt.sigmoid(pt.dot(mask.astype("float32") * x, w) + weight(HIDDEN))
    return pytensor.grad(((x - pt.sigmoid(pt.dot(hidden, w.T) + weight(WIDTH))) ** 2).mean(), w)


def mlp(x):
    """The gradients of two dense layers."""
    first, second = weight(WIDTH, HIDDEN), weight(HIDDEN, 10)
    return pytensor.grad((pt.dot(pt.tanh(pt.dot(x, first)), second) ** 2).mean(), [first, second])


def tied(x):
    """Three views of the input through one weight, summed."""
    w = weight(WIDTH, HIDDEN)
    return pt.dot(x, w) + pt.dot(pt.abs(x), w) + pt.dot(x**2, w)


def low_rank(x):
    """A layer whose weight is written as the product of two thin factors."""
    return pt.dot(x, pt.dot(weight(WIDTH, 8), weight(8, WIDTH)))


GRAPHS = {graph.__name__: graph for graph in (autoencoder, mlp, tied, low_rank)}


def seconds_a_call(function, feed):
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS_A_TURN:
        function(feed)
        calls += 1
    return spent / calls


def row(name):
    x, feed = pt.fmatrix("x"), normal(BATCH, WIDTH)
    functions = [pytensor.function([x], GRAPHS[name](x), each) for each in ("FAST_RUN", mode())]
    wanted, got = (np.concatenate([np.ravel(part) for part in function(feed)]) for function in functions)
    np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4 * np.abs(wanted).max())
    theirs, ours = np.min([[seconds_a_call(f, feed) for f in functions] for _ in range(TURNS)], axis=0) * 1e3
    before, after = (len(function.maker.fgraph.apply_nodes) for function in functions)
    return f"| `{name}` | {before} | {after} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "RandomStream")
    print(f"PyTensor {pytensor.__version__}\n")
    print("| Graph | Nodes, FAST_RUN | with eqsat | ms, FAST_RUN | with eqsat | Ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in sys.argv[1:] or GRAPHS:
        print(row(name), flush=True)
