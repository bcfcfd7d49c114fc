"""Time and memory of `eqsat optimize --no-verify` on graphs that are deep, wide, heavy or built to explode.

python benchmarks/scaling.py [KIND:SIZE ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from eqsat.demo import tiny_bert

DEFAULT = """chain:1000 chain:10000 wide:1000 wide:10000 blocks:10000 blocks:100000
sum:200 products:200 gigabytes:4 affine:1000"""


def normal(name, *shape):
    values = np.random.default_rng(list(name.encode())).standard_normal(shape, np.float32)
    return numpy_helper.from_array(values / np.float32(shape[0] ** 0.5), name)


def model(nodes, inputs, shape, weights=()):
    def declared(shapes):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    graph = helper.make_graph(nodes, "g", declared(inputs), declared({nodes[-1].output[0]: shape}), weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def in_a_row(steps):
    """Each step is an operator with its further operands."""
    return [helper.make_node(op, [f"x{i}", *others], [f"x{i + 1}"]) for i, (op, *others) in enumerate(steps)]


def chain(count):
    """Half of the nodes cancel."""
    ops = ("Relu", "Transpose", "Neg", "Transpose", "Tanh", "Identity")
    return model(in_a_row([ops[i % 6]] for i in range(count)), {"x0": [8, 8]}, [8, 8])


def affine(count):
    """Scales and shifts in turn, any two of which can be regrouped."""
    steps = [("Add", f"c{i}") if i % 2 else ("Mul", f"c{i}") for i in range(count)]
    constants = [numpy_helper.from_array(np.float32(1 + np.sin(i) / 100), f"c{i}") for i in range(count)]
    return model(in_a_row(steps), {"x0": [8, 8]}, [8, 8], constants)


def wide(count):
    """Layers side by side on one input."""
    nodes, heads = [], range(count // 3)
    for i in heads:
        nodes += [
            helper.make_node("MatMul", ["x", f"w{i}"], [f"p{i}"]),
            helper.make_node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]),
            helper.make_node("Relu", [f"s{i}"], [f"r{i}"]),
        ]
    weights = [tensor for i in heads for tensor in (normal(f"w{i}", 8, 8), normal(f"b{i}", 8))]
    return model([*nodes, helper.make_node("Max", [f"r{i}" for i in heads], ["y"])], {"x": ["n", 8]}, ["n", 8], weights)


def blocks(count):
    a_layer = len(tiny_bert(2).graph.node) - len(tiny_bert(1).graph.node)
    return tiny_bert(round(count / a_layer), width=32)


def long_sum(count):
    """Of products that share a factor."""
    terms = [helper.make_node("MatMul", ["x0", f"w{i}"], [f"t{i}"]) for i in range(count)]
    nodes = [*terms, *in_a_row(("Add", f"t{i}") for i in range(count))]
    return model(nodes, {"x0": [16, 16]}, [16, 16], [normal(f"w{i}", 16, 16) for i in range(count)])


def products(count):
    nodes = in_a_row(("MatMul", f"w{i}") for i in range(count))
    return model(nodes, {"x0": [16, 16]}, [16, 16], [normal(f"w{i}", 16, 16) for i in range(count)])


def gigabytes(count, folder):
    """Layers of 64 MiB in a data file, each with a scale that goes into its weight."""
    size, weights = 4096, []
    with (folder / "weights").open("wb") as file:
        for i in range(16 * count):
            weights.append(TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[size, size], data_location=1))
            for key, value in {"location": "weights", "offset": file.tell(), "length": 4 * size**2}.items():
                weights[-1].external_data.add(key=key, value=str(value))
            file.write(normal(f"w{i}", size, size).raw_data)
    steps = (step for weight in weights for step in (("MatMul", weight.name), ("Mul", "scale"), ("Tanh",)))
    scale = numpy_helper.from_array(np.float32(1.5), "scale")
    return model(in_a_row(steps), {"x0": ["n", size]}, ["n", size], [*weights, scale])


KINDS = {"chain": chain, "affine": affine, "wide": wide, "blocks": blocks, "sum": long_sum, "products": products}


def write(case, folder):
    kind, size = case.split(":")
    onnx.save(gigabytes(int(size), folder) if kind == "gigabytes" else KINDS[kind](int(size)), folder / "in.onnx")


def measure(case, folder):
    with ProcessPoolExecutor(1) as pool:  # a child starts with its parent's peak memory, so this process stays small
        pool.submit(write, case, folder).result()
    command = [sys.executable, "-m", "eqsat", "optimize", "in.onnx", "-o", "out.onnx", "--no-verify", "--report", "r"]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{case} failed")
    report = json.loads((folder / "r").read_text())
    nodes = f"{report['nodes_before']:,} | {report['nodes_after']:,}"
    return f"| {case} | {nodes} | {seconds:.1f} | {usage.ru_maxrss / 1024:,.0f} | {report['stop']} |"


if __name__ == "__main__":
    print("| Graph | Nodes | Left | Seconds | Peak MB | Stop |\n| --- | --- | --- | --- | --- | --- |")
    for case in sys.argv[1:] or DEFAULT.split():
        with tempfile.TemporaryDirectory() as folder:
            print(measure(case, Path(folder)), flush=True)
