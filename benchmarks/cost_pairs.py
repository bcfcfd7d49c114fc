"""How often the default cost model picks the faster of two equivalent graphs, as ONNX Runtime times them.

python benchmarks/cost_pairs.py
"""

from collections import Counter

import numpy as np

import eqsat
from eqsat.api.timing import latencies
from eqsat.ops import Concat, Erf, Gather, Gemm, Pick, ReduceSum, Relu, Reshape, Sigmoid, Split, Tanh, Transpose
from eqsat.ops.op import const
from eqsat.verify.feeds import generated

SIZES = [(8, 64), (32, 384), (256, 384), (128, 768), (1024, 64)]  # rows and width
APART = 1.1


def weight(*shape, seed=0):
    return const(np.random.default_rng([seed, *shape]).standard_normal(shape) / np.sqrt(shape[0]), np.float32)


def stored(array):
    return const(array, np.float32)


def pairs(rows, width):
    """For each kind of rewrite, a term before and after."""
    x, y = (eqsat.tensor(name, [rows, width]) for name in "xz")
    square, thin = eqsat.tensor("square", [width, width]), eqsat.tensor("thin", [width, 48])
    batch, column = eqsat.tensor("batch", [1, rows, width]), eqsat.tensor("column", [rows, 1])
    u, v, w = (weight(width, width, seed=seed) for seed in range(3))
    down, up, c, d = weight(width, 16), weight(16, width), weight(width), weight(width, seed=1)
    some = const(np.arange(0, rows, 4))
    parts = Split(x @ stored(np.hstack([u.array, v.array, w.array])), 1, (width,) * 3)
    flat = Gemm([Reshape(batch, (rows, width)), u, c], False, False)
    return {
        "order of products": ((x @ square) @ thin, x @ (square @ thin)),
        "factoring": (x @ square + y @ square, (x + y) @ square),
        "two layers as one": ((x @ u) @ v, x @ stored(u.array @ v.array)),
        "low rank multiplied out": ((x @ down) @ up, x @ stored(down.array @ up.array)),
        "scale into a weight": ((x * c) @ u, x @ stored(c.array[:, None] * u.array)),
        "products side by side": (
            Tanh(x @ u) * (x @ v) * (x @ w),
            Tanh(Pick(parts, 0)) * Pick(parts, 1) * Pick(parts, 2),
        ),
        "product and bias as Gemm": (Tanh(batch @ u + c), Reshape(Tanh(flat), (1, rows, width))),
        "transposed product": (Transpose(x @ square, (1, 0)), Transpose(square, (1, 0)) @ Transpose(x, (1, 0))),
        "regrouped constants": ((x * c + d) * d, x * stored(c.array * d.array) + stored(d.array**2)),
        "small operands first": ((x * column) * Sigmoid(column), x * (column * Sigmoid(column))),
        "gather before the work": (Gather(Tanh(x @ u), some, 0), Tanh(Gather(x, some, 0) @ u)),
        "sum before the product": (ReduceSum(x @ u, (0,), True), ReduceSum(x, (0,), True) @ u),
        "concatenate first": (Concat([Relu(x), Relu(y)], 1), Relu(Concat([x, y], 1))),
        "fusable spelling": ((x * 0.5) + (x * 0.5) * Erf(x * 0.5**0.5), x * (Erf(x / 2**0.5) + 1) * 0.5),
    }


def compared(before, after):
    """The second graph's predicted and measured time, each over the first's."""
    graphs = {"before": eqsat.graph_of(before, opset=17), "after": eqsat.graph_of(after, opset=17)}
    feeds = next(generated(graphs["before"]))
    wanted, got = (graph.format.runner(graph)[1](feeds)[0] for graph in graphs.values())
    np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())
    costs = [eqsat.optimize(graph, verify=False).report.cost_before for graph in graphs.values()]
    return costs[1] / costs[0], latencies(graphs, feeds)["after"]["latency"]


if __name__ == "__main__":
    apart, right, total = Counter(), Counter(), 0
    for size in SIZES:
        for kind, pair in pairs(*size).items():
            predicted, measured = compared(*pair)
            counts, agrees = max(measured, 1 / measured) >= APART, (predicted - 1) * (measured - 1) > 0
            verdict = "too close" if not counts else "right" if agrees else "WRONG"
            print(f"{kind:26} {size!s:12} predicted {predicted:5.2f}  measured {measured:5.2f}  {verdict}", flush=True)
            total += 1
            if counts:
                apart[kind] += 1
                right[kind] += agrees
    print(f"{apart.total()} of {total} pairs, of {len(apart)} kinds, are 10% or more apart")
    print(f"the faster one is picked in {right.total()}, which is {right.total() / apart.total():.0%}")
