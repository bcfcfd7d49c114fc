"""Seeded PyTensor graphs, and ways to compile them that need no compiler."""

import random

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode, get_mode
from pytensor.link.vm import VMLinker

LINKER = VMLinker(use_cloop=False, c_thunks=False)
PLAIN = Mode(LINKER, None)
FAST = Mode(LINKER, "fast_run")  # FAST_RUN, less the rewrites whose results only Numba can run

X, Y, W = pt.fmatrices("x", "y", "W")
B, K = pt.fvector("b"), pt.lvector("k")
INPUTS = [X, Y, W, B, K]
# Each takes two values of the shape of x, and gives a third.
STEPS = [
    lambda p, q: p + q,
    lambda p, q: p * q - 0.5,
    lambda p, q: p / (2 + q**2),
    lambda p, q: pt.tanh(p @ W + B),
    lambda p, q: p @ W + q @ W,
    lambda p, q: pt.sigmoid(p.T).T * 1,
    lambda p, q: pt.maximum(p, 0) + pt.zeros_like(q),
    lambda p, q: pt.switch((X > 0) & (Y <= 0.5), p, -q),
    lambda p, q: p - q.mean(1, keepdims=True),
    lambda p, q: p * q.sum(0) - p.max(),
    lambda p, q: pt.special.softmax(p, axis=-1) * q,
    lambda p, q: pt.log1p(abs(p)) + pt.expm1(pt.cos(q)),
    lambda p, q: p[::-1] + q[1] + q[:, 0][:, None],
    lambda p, q: pt.concatenate([p[:, :1], q[:, 1:]], axis=1),
    lambda p, q: p.flatten().reshape(q.shape),
    lambda p, q: p + q[K].sum(0),
    lambda p, q: pt.clip(p, -1, 1) * (X % 0.75),
    lambda p, q: (p * q.shape[0] + K[0] // 2).astype("float32"),
]


def feeds():
    generator = np.random.default_rng(0)
    shapes = {"x": (5, 4), "y": (5, 4), "W": (4, 4), "b": (4,)}
    floats = {name: generator.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    return {**floats, "k": np.array([-3, 0, 2])}


def drawn(seed, length=5):
    generator, values = random.Random(seed), [X, Y]
    for _ in range(length):
        values.append(generator.choice(STEPS)(values[-1], generator.choice(values)))
    return values[-1]


def compiled(outputs, mode=PLAIN):
    """With the rewrites of `mode`, and run in Python."""
    return pytensor.function(INPUTS, outputs, Mode(LINKER, get_mode(mode).provided_optimizer), on_unused_input="ignore")


def without_compilers():
    return pytensor.config.change_flags(cxx="", mode="FAST_COMPILE", on_opt_error="raise")


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-5, strict=True)
