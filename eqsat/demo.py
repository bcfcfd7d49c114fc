"""Small models built in code, for `make demo`, the docs and the tests. `python -m eqsat.demo FILE` writes one."""

import sys
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, POSITIONS = 100, 512


def default_mask(length: int = 128) -> onnx.ModelProto:
    """What BERT adds to its attention scores when it is given no mask."""
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        default_mask (float[1,1,1,{length}] x) => (float[1,1,1,{length}] y)
        <int64[2] shape = {{1, {length}}}, int64[1] axis = {{1}}, float one = {{1}}, float low = {{-10000}}>
        {{
            full = ConstantOfShape<value = float[1] {{1}}>(shape)
            wider = Unsqueeze(full, axis)
            mask = Unsqueeze(wider, axis)
            kept = Mul(one, mask)
            dropped = Sub(one, kept)
            bias = Mul(dropped, low)
            y = Add(x, bias)
        }}""")


def tiny_bert(layers: int = 2, width: int = 64, heads: int = 4) -> onnx.ModelProto:
    """An encoder with random weights and the default mask, spelled as PyTorch's exporter spells it."""
    net = _Net(width, heads)
    length = net("Unsqueeze", net.size("input_ids", 1), [0])
    positions = net("Slice", net.weight(POSITIONS, width), [0], length, [0])
    x = net.norm(net("Add", net("Gather", net.weight(VOCABULARY, width), "input_ids"), positions))
    full = net("ConstantOfShape", net("Shape", "input_ids"), value=numpy_helper.from_array(np.ones(1, np.float32)))
    mask = net("Unsqueeze", net("Unsqueeze", full, [1]), [2])
    bias = net("Mul", net("Sub", 1.0, net("Mul", 1.0, mask)), -10000.0)
    for _ in range(layers):
        x = net.norm(net("Add", net.attention(x, bias), x))
        x = net.norm(net("Add", net.linear(net.gelu(net.linear(x, width, 4 * width)), 4 * width, width), x))
    net.nodes[-1].output[0] = "hidden"
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])]
    outputs = [helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "length", width])]
    graph = helper.make_graph(net.nodes, "tiny_bert", inputs, outputs, net.constants)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


class _Net:
    def __init__(self, width: int, heads: int) -> None:
        self.width, self.heads = width, heads
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.rng = np.random.default_rng(0)

    def __call__(self, op: str, *operands: Any, **attrs: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(op, inputs, [name], f"{op}_{len(self.nodes)}", **attrs))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def weight(self, *shape: int) -> str:
        return self.constant(self.rng.standard_normal(shape) / np.sqrt(shape[0]))

    def size(self, x: str, axis: int) -> str:
        return self("Gather", self("Shape", x), axis)

    def reshaped(self, x: str, *last: int) -> str:
        leading = [self("Unsqueeze", self.size(x, axis), [0]) for axis in (0, 1)]
        return self("Reshape", x, self("Concat", *leading, list(last), axis=0))

    def linear(self, x: str, rows: int, columns: int) -> str:
        return self("Add", self("MatMul", x, self.weight(rows, columns)), self.weight(columns))

    def norm(self, x: str) -> str:
        scale = 1 + self.rng.standard_normal(self.width) / 10
        return self("LayerNormalization", x, scale, self.weight(self.width), epsilon=1e-12)

    def gelu(self, x: str) -> str:
        return self("Mul", self("Mul", x, self("Add", self("Erf", self("Div", x, 2**0.5)), 1.0)), 0.5)

    def attention(self, x: str, bias: str) -> str:
        width, size = self.width, self.width // self.heads
        query, key, value = (
            self("Transpose", self.reshaped(self.linear(x, width, width), self.heads, size), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        weights = self("Softmax", self("Add", self("Div", self("MatMul", query, key), size**0.5), bias), axis=-1)
        mixed = self("Transpose", self("MatMul", weights, value), perm=[0, 2, 1, 3])
        return self.linear(self.reshaped(mixed, width), width, width)


if __name__ == "__main__":
    onnx.save(tiny_bert(), sys.argv[1])
