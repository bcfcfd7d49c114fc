"""Runs under MXNet 1.9. `record FOLDER` saves the zoo with its results, and `run MODEL FEEDS OUT` runs any model."""

import sys
from pathlib import Path

import mxnet as mx
import numpy as np

S = mx.sym
SHAPES = {"x": (2, 4, 7, 6), "m": (3, 4), "t": (2, 3, 4), "ids": (2, 3)}


def cases(x, m, t, ids):
    positive, row = S.abs(m) + 0.5, S.slice_axis(m, axis=0, begin=1, end=2)
    for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
        yield S.Activation(m, act_type=kind)
    for name in ["relu", "sigmoid", "tanh", "softsign", "negative", "exp", "erf"]:
        yield getattr(S, name)(m)
    for name in ["sin", "cos", "arctan", "floor", "ceil", "square", "hard_sigmoid"]:
        yield getattr(S, name)(m)
    for name in ["log", "sqrt", "rsqrt", "reciprocal", "identity", "BlockGrad", "zeros_like", "ones_like", "Dropout"]:
        yield getattr(S, name)(positive)
    for kind in ("leaky", "elu", "selu", "gelu", "prelu"):
        yield S.LeakyReLU(t, act_type=kind)
    yield from (2 - m, m - 2, m / 3, 3 / positive, positive**1.5, S.maximum(m, 0.1), S.minimum(m, 0.1))
    yield from (m - positive, m * positive, m / positive, positive**m, S.maximum(m, -m), S.add_n(m, m, positive))
    for name in ["add", "sub", "mul", "div", "maximum", "minimum"]:
        yield getattr(S, f"broadcast_{name}")(t, row)
    yield from (S.clip(m, -0.5, 0.7), S.Cast(S.Cast(m * 3, dtype="int32"), dtype="float32"), m + S.full((3, 4), 2.5))
    yield from (S.Reshape(x, shape=shape) for shape in [(0, -1), (-3, -2), (0, -4, 2, -1, -3), (-1, 0, 3)])
    yield from (S.Flatten(x), S.expand_dims(m, axis=-1), S.squeeze(row), S.transpose(t), S.swapaxes(x, 1, 3))
    yield from (S.concat(t, -t), S.stack(m, -m, axis=1), S.tile(m, (2, 1, 2)), S.broadcast_to(row, (5, 0)))
    yield from (S.split(x, 2)[1], S.slice_axis(x, axis=-1, begin=-4, end=None), S.slice(x, (None, 1), (1, 4), (1, 2)))
    for mode in ("constant", "edge", "reflect"):
        yield S.pad(S.slice_axis(x, axis=1, begin=0, end=1), mode, (0, 0, 0, 0, 1, 2, 0, 1), constant_value=1.5)
    yield S.UpSampling(S.Reshape(m, shape=(1, 2, 3, 2)), scale=2, sample_type="nearest")
    yield from (S.Embedding(ids, input_dim=4, output_dim=2), S.take(m, ids, axis=1))
    for name in ["sum", "prod", "mean", "max", "min"]:
        yield getattr(S, name)(t, axis=1)
    yield from (S.sum(t), S.mean(t, axis=(0,), exclude=True, keepdims=True), S.mean(x, axis=(2, 3), keepdims=True))
    yield from (S.softmax(t), S.log_softmax(t, axis=1), S.SoftmaxActivation(m), S.SoftmaxActivation(t, mode="channel"))
    yield from (S.SoftmaxOutput(t, **options) for options in [{}, {"multi_output": True}, {"preserve_shape": True}])
    yield from (S.LinearRegressionOutput(m), S.LogisticRegressionOutput(m), S.LayerNorm(t))
    yield from (S.InstanceNorm(t), S.LRN(S.slice(x, (0, 0, 0), (1, 4, 2)), nsize=3, alpha=0.5))
    yield from (S.L2Normalization(t, mode=mode) for mode in ("instance", "channel", "spatial"))
    yield from (S.BatchNorm(t), S.BatchNorm(m, fix_gamma=False, eps=0.1), S.BatchNorm(t, fix_gamma=False, axis=2))
    yield from (S.FullyConnected(t, num_hidden=2), S.FullyConnected(t, num_hidden=2, flatten=False, no_bias=True))
    yield from (S.dot(m, positive, transpose_b=True), S.batch_dot(t, -t, transpose_a=True))
    yield S.BatchNorm(S.FullyConnected(m, num_hidden=3), fix_gamma=False)
    yield S.BatchNorm(S.Convolution(x, kernel=(3, 2), stride=(2, 2), pad=(1, 0), num_filter=2))
    yield S.Convolution(x, kernel=(3, 3), dilate=(2, 1), num_filter=2, num_group=2, no_bias=True)
    yield S.Convolution(t, kernel=(2,), num_filter=2)
    yield S.Deconvolution(S.Reshape(t, shape=(1, 2, 3, 4)), kernel=(3, 3), stride=(2, 2), adj=(1, 0), num_filter=1)
    yield S.Deconvolution(x, kernel=(2, 2), pad=(2, 2), num_filter=2, num_group=2, no_bias=False)
    for options in [{"pool_type": "max"}, {"pool_type": "avg"}, {"pool_type": "avg", "count_include_pad": False}]:
        for convention in ("valid", "full"):
            yield S.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pooling_convention=convention, **options)
    yield from (S.Pooling(x, global_pool=True, pool_type="max"), S.contrib.AdaptiveAvgPooling2D(x, output_size=1))


def computed(symbol, args, aux, feeds):
    shapes = {name: feeds[name].shape for name in symbol.list_arguments() if name in feeds}
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **shapes)
    executor.copy_params_from({**args, **{name: mx.nd.array(feeds[name]) for name in shapes}}, aux)
    return {str(index): output.asnumpy() for index, output in enumerate(executor.forward(is_train=False))}


def record(folder):
    rng = np.random.default_rng(0)
    feeds = {name: rng.standard_normal(shape).astype("f") for name, shape in SHAPES.items()}
    feeds["ids"] = np.array([[0, 3, 1], [2, 9, -1]], "f")
    symbol = S.Group(list(cases(*(S.var(name, shape=shape) for name, shape in SHAPES.items()))))
    arg_shapes, _, aux_shapes = symbol.infer_shape()
    args, aux = (
        {n: mx.nd.array(rng.uniform(0.2, 1, s)) for n, s in zip(names, shapes) if n not in feeds and "label" not in n}
        for names, shapes in ((symbol.list_arguments(), arg_shapes), (symbol.list_auxiliary_states(), aux_shapes))
    )
    mx.model.save_checkpoint(str(Path(folder, "zoo")), 0, symbol, args, aux, remove_amp_cast=False)
    np.savez_compressed(Path(folder, "mxnet.npz"), **feeds, **computed(symbol, args, aux, feeds))


def run(model, feeds, output):
    checkpoint = mx.model.load_checkpoint(model.removesuffix("-symbol.json"), 0)
    np.savez(output, **computed(*checkpoint, np.load(feeds)))


if __name__ == "__main__":
    {"record": record, "run": run}[sys.argv[1]](*sys.argv[2:])
