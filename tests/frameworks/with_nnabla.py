"""Runs under NNabla 1.39. `record FOLDER` saves the zoo with its results, and `run MODEL FEEDS OUT` runs any model."""

import sys
from pathlib import Path

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.utils.nnp_graph import NnpLoader
from nnabla.utils.save import save

SHAPES = {"x": (2, 4, 7, 6), "m": (3, 4), "t": (2, 3, 4), "ids": (2, 3)}
RNG = np.random.default_rng(0)


def weight(*shape):
    values = RNG.uniform(0.2, 1, shape).astype("f")
    return nn.parameter.get_parameter_or_create(f"w{len(nn.get_parameters(grad_only=False))}", shape, values)


def normalized(x, function=F.batch_normalization, **options):
    return function(x, *(weight(1, x.shape[1], *(1,) * (x.ndim - 2)) for _ in range(4)), batch_stat=False, **options)


def cases(x, m, t, ids):
    positive, row = F.abs(m) + 0.5, m[1:2]
    for name in ["relu", "sigmoid", "tanh", "softsign", "swish", "gelu", "exp"]:
        yield getattr(F, name)(m)
    for name in ["erf", "sin", "cos", "atan", "floor", "ceil", "identity"]:
        yield getattr(F, name)(m)
    for name in ["leaky_relu", "elu", "softplus", "hard_sigmoid", "relu6", "hard_tanh", "softmax", "log_softmax"]:
        yield getattr(F, name)(m * 4)
    yield from (F.log(positive), F.prelu(t, weight(3)), F.prelu(t, weight()), F.add_n(m, m, positive), F.mul_n(m, m, m))
    yield from (2 - m, -m, 3 / positive, positive**1.5, 2**m, F.maximum_scalar(m, 0), F.minimum_scalar(m, 0.1))
    yield from (m + row, m - row, m * row, m / positive, positive**m, F.maximum2(m, row), F.minimum2(m, row))
    yield from (m + F.constant(2.5, (3, 4)), F.broadcast(row, (5, 4)), F.reshape(x, (2, -1)), F.reshape(m, (2, 6)))
    yield from (F.transpose(t, (2, 0, 1)), F.concatenate(t, -t, axis=0), F.stack(m, -m, axis=1), F.tile(m, (2, 1, 2)))
    yield from (
        F.embed(ids, weight(4, 2)),
        F.unpooling(t, (2,)),
        F.slice(x, (0, 1, -4, 0), (1, 4, 7, -1), (1, 2, 1, 3)),
    )
    yield from (F.pad(t, (1, 2, 0, 1), mode, 1.5) for mode in ("constant", "reflect", "repeat"))
    for name in ["sum", "prod", "mean", "max", "min"]:
        yield getattr(F, name)(t, axis=1)
    yield from (F.sum(t), F.mean(t, (0, 2), keepdims=True), F.global_average_pooling(x), F.softmax(t, 0))
    yield from (normalized(t), normalized(m, eps=0.1), normalized(t, F.fused_batch_normalization, z=-t))
    yield F.batch_normalization(t, None, weight(1, 1, 4), weight(1, 1, 4), weight(1, 1, 4), [2], batch_stat=False)
    yield F.layer_normalization(t, weight(1, 1, 4), weight(1, 1, 4), [0, 1], eps=0.1)
    yield from (F.affine(t, weight(12, 2, 3), weight(2, 3)), F.affine(t, weight(4, 2), weight(2), 2))
    yield from (normalized(F.affine(m, weight(4, 3))), F.batch_matmul(t, -t, transpose_a=True))
    yield normalized(F.convolution(x, weight(2, 4, 3, 2), weight(2), pad=(1, 0), stride=(2, 2)))
    yield from (F.convolution(x, weight(2, 2, 3, 3), dilation=(2, 1), group=2), F.convolution(t, weight(2, 3, 2)))
    yield normalized(F.depthwise_convolution(x, weight(8, 3, 3), stride=(3, 3), multiplier=2))
    yield F.deconvolution(F.reshape(t, (1, 2, 3, 4)), weight(2, 1, 3, 3), stride=(2, 2), output_padding=(1, 0))
    yield F.deconvolution(x, weight(4, 1, 2, 2), weight(2), pad=(2, 2), group=2)
    yield from (F.max_pooling(x, (3, 3), (2, 2), pad=(1, 1)), F.max_pooling(x, (2, 4), ignore_border=False))
    yield from (F.selu(m), F.max_pooling(x, (3, 3), (2, 4), ignore_border=False))
    for counts in (True, False):
        yield F.average_pooling(x, (3, 2), (2, 3), ignore_border=False, including_pad=counts)
        yield F.average_pooling(x, (3, 3), (2, 2), pad=(1, 1), including_pad=counts)
        yield F.average_pooling(x, (3, 4), ignore_border=False, pad=(1, 0), including_pad=counts)


def record(folder):
    feeds = {name: RNG.standard_normal(shape).astype("f") for name, shape in SHAPES.items()}
    feeds["ids"] = np.array([[0, 3, 1], [2, 2, 1]], "f")
    inputs = {name: nn.Variable.from_numpy_array(array) for name, array in feeds.items()}
    outputs = {str(index): output for index, output in enumerate(cases(**inputs))}
    network = {"name": "net", "batch_size": 2, "outputs": outputs, "names": inputs}
    executor = {"name": "runtime", "network": "net", "data": list(inputs), "output": list(outputs)}
    contents = {"networks": [network], "executors": [executor]}
    save(str(Path(folder, "zoo.nntxt")), contents, include_params=True, variable_batch_size=False)
    nn.forward_all(list(outputs.values()))
    np.savez_compressed(Path(folder, "nnabla.npz"), **feeds, **{name: output.d for name, output in outputs.items()})


def run(model, feeds, output):
    loader, feeds = NnpLoader(model), np.load(feeds)
    executor = next(iter(loader.g.executors.values())).proto
    batch_size = len(feeds[executor.data_variable[0].variable_name])
    network = loader.get_network(executor.network_name, batch_size)
    for name, variable in network.inputs.items():
        variable.d = feeds[name]
    results = [network.variables[entry.variable_name] for entry in executor.output_variable]
    nn.forward_all(results)
    np.savez(output, **{str(index): result.d for index, result in enumerate(results)})


if __name__ == "__main__":
    {"record": record, "run": run}[sys.argv[1]](*sys.argv[2:])
