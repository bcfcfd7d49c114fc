"""Small graphs on which rules must work together, and the cases beside the checkout."""

import json

import numpy as np
import onnx.parser
from support import ROOT, model, normal

import eqsat
from eqsat import demo, tensor
from eqsat.ops import Concat, Relu, Reshape, Softmax, Transpose

CASES = ROOT.parent / "shared" / "cases"


def transposed_product():
    """The first step adds a transpose, so no greedy pass takes it."""
    a, b, swap = tensor("a", ["n", 2, 3]), tensor("b", ["n", 3, 4]), (0, 2, 1)
    return eqsat.graph_of(Transpose(Transpose(b, swap) @ Transpose(a, swap), swap))


def conv_and_batch_norm(channels=4):
    statistics = {name: np.abs(normal(channels, seed=seed)) + 0.5 for seed, name in enumerate("gbmv")}
    text = (
        f"(float[1,3,4,4] x) => (float[1,{channels},4,4] y) {{ c = Conv(x, w) y = BatchNormalization(c, g, b, m, v) }}"
    )
    return model(text, w=normal(channels, 3, 1, 1), **statistics)


def built():
    x, z = tensor("x", ["n", 4]), tensor("z", ["n", 4])
    w, v = normal(4, 4), normal(4, 4, seed=1)
    return {
        "default mask": demo.default_mask(),
        "tiny BERT": demo.tiny_bert(layers=1, width=16, heads=2),
        "transposed product": transposed_product(),
        "batch norm": conv_and_batch_norm(),
        "two layers": eqsat.graph_of((x @ w + normal(4)) @ v + normal(4, seed=1)),
        "affine chain": eqsat.graph_of(((x + 1) * 2 + 3) * 4),
        "factor": eqsat.graph_of(Relu(x @ w + z + x @ v)),
        "two outputs": eqsat.graph_of([Relu(x) * 1 - Relu(x) + z, -(-z) * x + z * z]),  # noqa: B002
        "layout": eqsat.graph_of(Transpose(Softmax(Relu(Transpose(x, (1, 0))), 0), (1, 0))),
        "concat": eqsat.graph_of(Concat([Relu(x), Relu(Reshape(Reshape(z, (z.shape[0], 2, 2)), z.shape))], 1)),
    }


def case_names(pattern="*"):
    """None without the folder."""
    return [path.stem for path in sorted(CASES.glob(f"{pattern}.json"))]


def case(name):
    """The model, and its notes."""
    return onnx.parser.parse_model((CASES / f"{name}.onnxtxt").read_text()), json.loads(
        (CASES / f"{name}.json").read_text()
    )
