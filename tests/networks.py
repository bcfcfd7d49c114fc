"""Random small networks, written in each format by code that shares nothing with eqsat's writers."""

import base64
import io
import json
import random
import struct
import zipfile

import h5py
import numpy as np
from graphs import written

WIDTH = 3
# Each kind of step: its numpy function, and its name in Relay, MXNet and NNabla.
STEPS = {
    "relu": (lambda x: np.maximum(x, 0), "nn.relu", "relu", "ReLU"),
    "tanh": (np.tanh, "tanh", "tanh", "Tanh"),
    "add": (np.add, "add", "broadcast_add", "Add2"),
    "mul": (np.multiply, "multiply", "broadcast_mul", "Mul2"),
    "dense": (np.matmul, "nn.matmul", "dot", "Affine"),
}
STEMS = ["w", "层", "poids é", 'a"b', "a\\b", "block/w", "x.1"]


class Network:
    def __init__(self, seed):
        self.rng, draw = random.Random(seed), np.random.default_rng(seed).standard_normal
        self.x, self.weights, self.steps = draw((2, WIDTH), "f"), {}, []
        values = {"x": self.x}
        for index in range(self.rng.randint(1, 9)):
            kind, operands = self.rng.choice(list(STEPS)), [list(values)[-1]]
            if kind in ("add", "mul") and self.rng.random() < 0.4:
                operands.append(self.rng.choice(list(values)))
            elif kind not in ("relu", "tanh"):
                operands.append(f"{self.rng.choice(STEMS)}{index}")
                self.weights[operands[1]] = draw((WIDTH if kind == "dense" else 1, WIDTH), "f")
            self.steps.append((f"v{index}", kind, operands))
            values[f"v{index}"] = STEPS[kind][0](*({**values, **self.weights}[name] for name in operands))
        self.output, self.y = list(values.items())[-1]

    def relay(self, folder):
        spelled = {name: f"meta[relay.Constant][{index}]" for index, name in enumerate(self.weights)}
        lines = ['#[version = "0.0.5"]', f"def @main(%x: Tensor[(2, {WIDTH}), float32]) {{"]
        for name, kind, operands in self.steps:
            call = f"{STEPS[kind][1]}({', '.join(spelled.get(each, f'%{each}') for each in operands)})"
            comment = self.rng.choice(["", f" /* ty=Tensor[(2, {WIDTH}), float32] span=a:1:2 */", " // note\n"])
            if name == self.output or self.rng.random() < 0.7:
                spelled[name] = f"%{name[1:]}"
                lines.append(f"  {spelled[name]} = {call}{comment};")
            else:
                lines.append(f"  let %{name} = {call}{comment};")
        lines += [f"  {spelled[self.output]}", "}", "#[metadata]", relay_pool(list(self.weights.values()))]
        return written(folder, "net.relay", "\n".join(lines))

    def mxnet(self, folder):
        dialect, places = self.rng.choice(["param", "attr", "attrs"]), {}
        nodes = [{"op": "null", "name": "x", dialect: {"__shape__": f"(2L,{WIDTH}L)"}, "inputs": []}]
        nodes += [{"op": "null", "name": name, "inputs": []} for name in self.weights]
        for name, kind, operands in self.steps:
            places.update((node["name"], [index, 0] + [0] * (dialect != "param")) for index, node in enumerate(nodes))
            nodes.append({"op": STEPS[kind][2], "name": name, dialect: {}, "inputs": [places[n] for n in operands]})
        arrays = {f"arg:{name}": array for name, array in self.weights.items()}
        written(folder, "net-0007.params", mxnet_params(arrays, self.rng.choice(MXNET_VERSIONS)))
        style = {"indent": self.rng.choice([None, 1, "\t"]), "ensure_ascii": self.rng.random() < 0.5}
        table = {"nodes": nodes, "heads": [[len(nodes) - 1, 0]]}
        return written(folder, "net-symbol.json", json.dumps(table, sort_keys=self.rng.random() < 0.5, **style))

    def nnabla(self, folder):
        def quoted(name):
            return json.dumps(name, ensure_ascii=False)

        def shape(sizes):
            listed = self.rng.random() < 0.3
            return f"shape {{ {f'dim: {list(sizes)}' if listed else ' '.join(f'dim: {n}' for n in sizes)} }}"

        buffers = ["x", *(name for name, *_ in self.steps)]
        parts = [f'variable {{ name: "{name}" type: "Buffer" {shape((-1, WIDTH))} }}' for name in buffers]
        parts += [
            f'variable {{ name: {quoted(n)} type: "Parameter" {shape(w.shape)} }}' for n, w in self.weights.items()
        ]
        for name, kind, operands in self.rng.sample(self.steps, len(self.steps)):
            inputs = " ".join(f"input: {quoted(each)}" for each in operands)
            settings = "affine_param: < base_axis: 1 >" * (kind == "dense")
            parts.append(
                f'function {{ name: "f{name}" type: "{STEPS[kind][3]}" {inputs} output: "{name}" {settings} }}'
            )
        text = '# made for a test\nnetwork { name: "net" batch_size: 2\n' + "\n".join(parts) + "\n}\n"
        if store := self.rng.choice([None, "parameter.h5", "parameter.protobuf"]):
            stored = (nnabla_hdf5 if store.endswith("h5") else nnabla_protobuf)(self.weights)
            return written(folder, "net.nnp", zipped({"network.nntxt": text, store: stored}))
        for name, weight in self.weights.items():
            data = " ".join(f"data: {item}" for item in weight.ravel())
            text += f"parameter {{ variable_name: {quoted(name)} {shape(weight.shape)} {data} }}\n"
        return written(folder, "net.nntxt", text)


def relay_tensor(array):
    kind, bits = (1, 1) if array.dtype == bool else ("iuf".index(array.dtype.kind), 8 * array.itemsize)
    header = struct.pack("<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, array.ndim, kind, bits, 1)
    return header + struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes) + array.tobytes()


def relay_pool(tensors):
    """Of arrays, or of their bytes."""
    nodes = [{"type_key": ""}, {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]}]
    nodes.append({"type_key": "Array", "data": [3 + index for index in range(len(tensors))]})
    nodes += [{"type_key": "relay.Constant", "attrs": {"data": str(index)}} for index in range(len(tensors))]
    encoded = [base64.b64encode(t if isinstance(t, bytes) else relay_tensor(t)).decode() for t in tensors]
    return json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": encoded}, indent=2)


MXNET_VERSIONS = [None, 0xF993FAC8, 0xF993FAC9, 0xF993FACA]
MXNET_DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]


def mxnet_params(arrays, version=0xF993FAC9):
    data = struct.pack("<QQQ", 0x112, 0, len(arrays))
    for array in arrays.values():
        data += {None: b"", 0xF993FAC8: struct.pack("<I", 0xF993FAC8)}.get(version, struct.pack("<Ii", version or 0, 0))
        data += struct.pack(f"<i{array.ndim}{'q' if version else 'I'}", array.ndim, *array.shape)
        data += struct.pack("<iii", 1, 0, MXNET_DTYPES.index(array.dtype.name)) + array.tobytes()
    names = [name.encode() for name in arrays]
    return data + struct.pack("<Q", len(names)) + b"".join(struct.pack("<Q", len(name)) + name for name in names)


def nnabla_hdf5(arrays):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return buffer.getvalue()


def nnabla_protobuf(arrays):
    def varint(number):
        return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)

    def field(number, payload):
        return varint(number * 8 + 2) + varint(len(payload)) + payload

    def parameter(name, array):
        shape = b"".join(b"\x08" + varint(size) for size in array.shape)
        return field(1, name.encode()) + field(20, shape) + field(100, array.tobytes())

    return b"".join(field(200, parameter(*item)) for item in arrays.items())


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
