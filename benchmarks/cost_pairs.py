"""Whether a rewrite that the default prices call a gain is one, as ONNX Runtime times it with its own optimizer on.

python benchmarks/cost_pairs.py

Some pairs of graphs are written out here. The others are a graph that suits a family of rules, and eqsat's result.
"""

import math
from collections import Counter

import numpy as np
import onnx

import eqsat
from eqsat.api.timing import latencies
from eqsat.ops import (
    AveragePool,
    Cast,
    Clip,
    Concat,
    Conv,
    Erf,
    Expand,
    Gather,
    Gemm,
    Pick,
    ReduceMax,
    ReduceMean,
    ReduceSum,
    Relu,
    Reshape,
    ShapeOf,
    Sigmoid,
    Softmax,
    Split,
    Sqrt,
    Tanh,
    Transpose,
    Where,
)
from eqsat.ops.op import const
from eqsat.verify.feeds import generated

SIZES = [(8, 64), (32, 384), (256, 384), (128, 768), (1024, 64)]  # rows and width
APART, SLOWER = 1.1, 1.05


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


def quantized(side, channels):
    """As a static quantizer writes them."""

    def pair(x, y):
        return f" {y}_q = QuantizeLinear({x}, s, z) {y} = DequantizeLinear({y}_q, s, z) "

    conv = pair("b", "q") + "k = DequantizeLinear(w, ws, wz) c = Conv<pads=[1,1,1,1]>(q, k)" + pair("c", "y")
    arrays = {"s": np.float32(0.05), "z": np.uint8(120), "ws": np.float32(0.01), "wz": np.int8(0)}
    arrays["w"] = (weight(channels, channels, 3, 3).array * 40).astype(np.int8)
    for shape, nodes in [
        ([1, channels, side, side], pair("x", "b") + conv),
        ([1, side, side, channels], "r = Relu(x) a = Relu(r) b = Transpose<perm=[0,3,1,2]>(a)" + conv),
        ([1, channels, side, side], "t = Transpose(x)" + pair("t", "a") + "y = Transpose(a)"),
    ]:
        text = f'<ir_version: 8, opset_import: ["" : 17]> g (float{shape} x) => (float[?,?,?,?] y) {{ {nodes} }}'
        model = onnx.parser.parse_model(text)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
        yield eqsat.load(model)


def subjects(rows, width):
    """For each family, graphs in which its rules find something."""
    x, y = (eqsat.tensor(name, [rows, width]) for name in "xz")
    row, column = eqsat.tensor("row", [1, width]), eqsat.tensor("column", [rows, 1])
    side, channels = max(math.isqrt(rows), 4) * 2, width // 8
    image = eqsat.tensor("image", [1, channels, side, side])
    pixels = eqsat.tensor("pixels", [1, side, side, channels])
    u, v, c = weight(width, width), weight(width, width, seed=1), weight(width)
    kernel, point, gain = weight(channels, channels, 3, 3), weight(channels, channels, 1, 1), weight(channels, 1, 1)
    centred, scores = x - ReduceMean(x, (1,), True), x @ (y + c).T
    blocks = np.arange(width) % 2
    return {
        "constants": [(x * 1 + Expand(const(0, np.float32), x.shape)) @ u],
        "shapes": [x * Cast(Gather(ShapeOf(y, 0, 2), const(1), 0), np.float32)],
        "casts": [x * (Cast(y < 0, np.float32) * Cast(y < 0, np.float32))],
        "logic": [Where(x < 0, x * 0.1, x), Clip(Relu(x), -1, 6)],
        "signs": [Tanh(-x) - -y],
        "algebra": [x * y + x * Tanh(y), (x @ u + c) * c],
        "layout": [(Relu(x.T) + y.T).T, Transpose(Relu(Transpose(pixels, (0, 3, 1, 2))), (0, 2, 3, 1))],
        "reductions": [ReduceMax(Sigmoid(x), (1,), True), ReduceSum(x, (0,), True) + ReduceSum(y, (0,), True)],
        "indexing": [Tanh(x @ u)[-1:], Concat([x[:, : width // 2], x[:, width // 2 :]], 1) * y],
        "gathers": [Gather(x, const(np.arange(4 * rows) % rows), 0) @ u],
        "broadcasts": [Tanh(Expand(row, x.shape)) * x, Expand(column, x.shape) + Expand(row, x.shape)],
        "products": [Concat([x, Expand(row, x.shape)], 1) @ weight(2 * width, width), ReduceSum(x @ y.T, (1,), False)],
        "quantized": [*quantized(side, channels)],
        "convolutions": [
            Relu(Conv(image, kernel, pads=1) * gain + gain),
            Relu(Conv(image, kernel, pads=1) + Conv(image, point) + image),
            Relu(Conv(image, kernel, pads=1)) * Conv(image, weight(channels, channels, 3, 3, seed=1), pads=1),
            AveragePool(Conv(image, point), 2, strides=2),
        ],
        "composites": [centred / Sqrt(ReduceMean(centred * centred, (1,), True) + 1e-5) * c + c, Softmax(image, 1)],
        "attention": [Softmax(scores, 1) @ (y + c)],
        "zeros": [Relu(x @ stored(u.array * blocks)) @ v],
    }


def cost_of(graph):
    return eqsat.optimize(graph, rules=(), verify=False).report.cost_before


def compared(before, after):
    """The second graph's predicted and measured time, each over the first's."""
    feeds = next(generated(before))
    wanted, got = (graph.format.runner(graph)[1](feeds)[0] for graph in (before, after))
    np.testing.assert_allclose(got, wanted, atol=1e-3 * np.abs(wanted).max())
    return cost_of(after) / cost_of(before), latencies({"before": before, "after": after}, feeds)["after"]["latency"]


def all_pairs(size):
    for kind, pair in pairs(*size).items():
        yield kind, *(eqsat.graph_of(term, opset=17) for term in pair)
    for family, terms in subjects(*size).items():
        for number, term in enumerate(terms, 1):
            graph = term if isinstance(term, eqsat.Graph) else eqsat.graph_of(term, opset=17)
            if (result := eqsat.optimize(graph, verify=False)).report.rules:
                yield f"{family} {number}", graph, result.graph


if __name__ == "__main__":
    count = Counter()
    for size in SIZES:
        for kind, before, after in all_pairs(size):
            predicted, measured = compared(before, after)
            is_apart, is_loss = max(measured, 1 / measured) >= APART, predicted < 1 and measured > SLOWER
            count.update(pairs=1, gains=predicted < 1, losses=is_loss, apart=is_apart)
            count.update(right=is_apart and (predicted - 1) * (measured - 1) > 0)
            figures = f"predicted {predicted:5.2f}  measured {measured:5.2f}"
            print(f"{kind:26} {size!s:12} {figures}{'  SLOWER' * is_loss}", flush=True)
    print(
        f"{count['pairs']} pairs; a gain is predicted for {count['gains']}, and {count['losses']} of those lose over 5%"
    )
    print(f"{count['apart']} pairs are 10% or more apart, and the faster graph is picked in {count['right']}")
