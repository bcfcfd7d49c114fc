"""Runs under TVM 0.16. `record FOLDER` saves the zoo with its results, and `run MODEL FEEDS OUT` runs any model."""

import platform
import sys
from pathlib import Path

import numpy as np
import tvm
from tvm import relay as R

SHAPES = {"x": (2, 4, 7, 6), "m": (3, 4), "t": (2, 3, 4), "ids": (2, 3)}
RNG = np.random.default_rng(0)


def weight(*shape):
    return R.const(RNG.uniform(0.2, 1, shape).astype("f"))


def normalized(x, count, **options):
    return R.nn.batch_norm(x, *(weight(count) for _ in range(4)), **options)[0]


def cases(x, m, t, ids):
    half, nn = R.const(0.5), R.nn
    positive, row, whole = R.abs(m) + half, R.strided_slice(m, [1], [2]), R.cast(ids, "int32")
    for name in ["negative", "sign", "exp", "erf", "sin", "cos", "tanh"]:
        yield getattr(R, name)(m)
    for name in ["sigmoid", "atan", "floor", "ceil", "copy", "zeros_like", "ones_like"]:
        yield getattr(R, name)(m)
    yield from (R.log(positive), R.sqrt(positive), R.rsqrt(positive), R.power(positive, m), R.clip(m, -0.5, 0.7))
    for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum"]:
        yield getattr(R, name)(t, row)
    for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
        yield R.where(getattr(R, name)(m, row), m, half)
    yield from (
        R.cast_like(R.logical_xor(m < row, R.logical_not(m < half)), m),
        R.divide(whole - R.const(3), R.const(2)),
    )
    yield from (nn.relu(m), nn.leaky_relu(m, 0.1), nn.prelu(t, weight(3)), nn.dropout(m), R.full_like(m, R.const(2)))
    yield from (m + R.full(R.const(2.0), (3, 1), "float32"), m * R.ones((4,), "float32"), R.broadcast_to(row, (5, 4)))
    yield from (R.reshape(x, shape) for shape in [(0, -1), (-3, -2), (0, -4, 2, -1, -3), (-1, 0, 3)])
    yield from (nn.batch_flatten(x), R.expand_dims(m, -1, 2), R.squeeze(row), R.transpose(t), R.tile(m, (2, 1, 2)))
    yield from (R.concatenate([t, R.exp(t)], -1), R.stack([m, positive], 1), R.split(x, 2, 1)[1], R.split(t, [1], 2)[1])
    yield from (R.strided_slice(x, [-4, 1], [99, 4], [1, 2], axes=[3, 1]), R.take(m, whole, axis=1))
    yield from (nn.pad(t, ((0, 0), (1, 2), (0, 1)), 1.5, mode) for mode in ("constant", "edge", "reflect"))
    yield nn.upsampling(R.reshape(m, (1, 2, 3, 2)), 2, 3)
    for name in ["sum", "prod", "mean", "max", "min"]:
        yield getattr(R, name)(t, axis=1)
    yield from (R.sum(t), R.mean(t, [0], True, True), nn.softmax(t, 1), nn.log_softmax(m))
    yield from (normalized(t, 3), normalized(t, 4, axis=2, scale=False), nn.layer_norm(t, weight(4), weight(4)))
    yield from (
        normalized(nn.bias_add(nn.dense(m, weight(3, 4)), weight(3)), 3),
        nn.matmul(m, positive, transpose_b=True),
    )
    yield from (nn.instance_norm(t, weight(3), weight(3)), R.variance(t, 1, True))
    yield nn.lrn(R.strided_slice(x, [0, 0, 0], [1, 4, 2]), size=3, alpha=0.5)
    yield from (nn.batch_matmul(t, R.exp(t)), nn.batch_matmul(t, R.exp(t), transpose_a=True, transpose_b=False))
    yield normalized(nn.conv2d(x, weight(2, 4, 3, 2), (2, 2), (1, 0, 2, 1), channels=2, kernel_size=(3, 2)), 2)
    yield from (nn.conv2d(x, weight(2, 2, 3, 3), dilation=(2, 1), groups=2), nn.conv1d(t, weight(2, 3, 2), padding=1))
    yield nn.conv2d_transpose(R.reshape(t, (1, 2, 3, 4)), weight(2, 1, 3, 3), (2, 2), (1, 0), output_padding=(1, 0))
    for rounds_up in (False, True):
        window = {"pool_size": (3, 3), "strides": (2, 2), "padding": (1, 1), "ceil_mode": rounds_up}
        yield from (nn.max_pool2d(x, **window), nn.avg_pool2d(x, **window))
        yield nn.avg_pool2d(x, count_include_pad=True, **window)
    yield from (nn.global_avg_pool2d(x), nn.global_max_pool2d(x), nn.adaptive_avg_pool2d(x, (1, 1)))
    yield from (nn.max_pool1d(t, (2,), (2,)), nn.avg_pool1d(t, (3,), padding=(1, 0)))


def computed(module, feeds):
    target = f"llvm -mtriple={platform.machine()}-unknown-linux-gnu"
    with tvm.transform.PassContext(opt_level=0):
        function = R.create_executor("graph", mod=module, device=tvm.cpu(), target=target).evaluate()
        results = function(**{p.name_hint: feeds[p.name_hint] for p in module["main"].params})
    return {str(i): result.numpy() for i, result in enumerate(results if isinstance(results, list) else [results])}


def record(folder):
    feeds = {name: RNG.standard_normal(shape).astype("f") for name, shape in SHAPES.items()}
    feeds["ids"] = np.array([[0, 3, 1], [2, 9, -1]], "f")
    inputs = [R.var(name, shape=shape) for name, shape in SHAPES.items()]
    module = tvm.IRModule.from_expr(R.Function(inputs, R.Tuple(list(cases(*inputs)))))
    Path(folder, "zoo.relay").write_text(module.astext(show_meta_data=True))
    np.savez_compressed(Path(folder, "relay.npz"), **feeds, **computed(module, feeds))


def run(model, feeds, output):
    text = Path(model).read_text()
    module = R.parse(text) if "def @main" in text else tvm.IRModule.from_expr(R.parse_expr(text))
    np.savez(output, **computed(R.transform.InferType()(module), np.load(feeds)))


if __name__ == "__main__":
    {"record": record, "run": run}[sys.argv[1]](*sys.argv[2:])
