"""Why an element of a right result may differ from the original's. Each excuse covers only what its cause reaches."""

import functools

import numpy as np
from onnx import helper, numpy_helper

from .builder import declared
from .models import copied, nested, runner

NOISE_RUNS = 10
STAND_INS = (0, 1, -1, 0.4, 3e4, -3e4)  # for an element that may have become any number
# Inside these, values of order one may cancel, where the noise does not reach. The last bit of such a value is allowed.
CANCELLING = ("Gelu", "Elu", "Selu", "Celu", "LogSoftmax", "If", "Loop", "Scan")
COPYING = ("Identity", "Reshape", "Transpose", "Slice", "Gather", "Expand", "Squeeze", "Unsqueeze", "Flatten", "Split")


def unexcused(model, feeds, values, got, wrong, exact, opsets):
    """Whether some element that is marked `wrong` has no excuse. `model` has that one output."""
    wanted, arrays = values[model.graph.output[0].name], _arrays(model, feeds, values)
    if wanted.dtype.kind == "f" and any(node.op_type in CANCELLING for node in nested(model.graph.node)):
        wrong = wrong & ~np.isclose(got, wanted, 0, 2 * np.finfo(wanted.dtype).eps)
    if wrong.any() and (loose := _loose(model, arrays, exact, opsets)):
        wrong = wrong & ~_reached(model, feeds, loose, arrays, wanted)
    for other in _with_overflows(model, feeds, values) if wrong.any() else ():
        if other.shape == wanted.shape:
            is_alike = _same(other, got) | ~(np.isfinite(other) | np.isfinite(got))
            wrong = wrong & (_same(other, wanted) | ~is_alike)
    spread = np.zeros(wanted.shape)
    with np.errstate(all="ignore"):
        for other in _noisy(model, feeds, arrays) if wrong.any() else ():
            if other.shape == wanted.shape:
                spread = np.maximum(spread, np.where(_same(other, wanted), 0, _distance(other, wanted)))
                if not (wrong & np.isfinite(spread) & ~(_distance(got, wanted) <= 16 * spread)).any():
                    return False
    return bool(wrong.any())


def after_overflowing_mean(model, feeds, values):
    """The elements of the one output that depend on a mean whose sum has overflowed."""
    wanted, arrays = values[model.graph.output[0].name], _arrays(model, feeds, values)
    means = [node.output[0] for node in model.graph.node if _sum_of_mean_overflows(node, arrays)]
    loose = {name: np.asarray(np.isinf(arrays[name])) for name in means if np.isinf(arrays[name]).any()}
    return _reached(model, feeds, loose, arrays, wanted) if loose else np.zeros(wanted.shape, bool)


def _arrays(model, feeds, values):
    return {**feeds, **values, **{tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}}


def _loose(model, arrays, exact, opsets):
    """The elements of the original's values that the documented promises let become other numbers."""
    found = {}
    for node in model.graph.node:
        for name in node.output:
            if (value := arrays[name]).dtype.kind == "f":
                mask = np.zeros(value.shape, bool)
                # At opset 18 alone, ONNX Runtime spells out a float16 Softplus, which then overflows.
                is_softplus = any(inner.op_type == "Softplus" for inner in nested([node]))
                if is_softplus and value.dtype == np.float16 and opsets[0] == 18 < opsets[1]:
                    mask = mask | np.isinf(value)
                mask = mask | (opsets[0] < 19 <= opsets[1] and _pool_overhangs(node, arrays))
                mask = mask | (~np.isfinite(value) & _terms_overflow(node, arrays))
                mask = mask | (~np.isfinite(value) & (not exact and _multiplies_infinities(node, arrays)))
                mask = mask | (np.isinf(value) & _sum_of_mean_overflows(node, arrays))
                mask = mask | _beside_nan_in_log_softmax(node, value, opsets[0])
                if mask.any():
                    found[name] = np.asarray(mask)
    return found


def _terms_overflow(node, arrays):
    """A kernel's order of summing, and whether it fuses multiply and add, then decide between infinity and NaN."""
    if node.op_type not in ("MatMul", "Gemm", "Conv", "ConvTranspose"):
        return False
    a, b = (np.abs(x[np.isfinite(x)]).astype(np.float64) for x in map(arrays.get, node.input[:2]))
    with np.errstate(over="ignore"):
        return bool(a.sum() * b.max(initial=0) > np.finfo(arrays[node.output[0]].dtype).max)


def _multiplies_infinities(node, arrays):
    """Only masks may be infinite. In a factor, the grouping of the products decides between infinity and NaN."""
    is_product = node.op_type in ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")
    return is_product and any(np.isinf(arrays[name]).any() for name in node.input[:2])


def _sum_of_mean_overflows(node, arrays):
    """The mean of finite numbers is finite, but ONNX Runtime sums them first."""
    is_mean = node.op_type in ("ReduceMean", "Mean", "AveragePool", "GlobalAveragePool")
    return is_mean and all(np.isfinite(arrays[name]).all() for name in node.input if name)


def _beside_nan_in_log_softmax(node, value, opset):
    """By the standard the whole row is NaN. In float64, ONNX Runtime gives numbers that vary with its address."""
    if node.op_type != "LogSoftmax" or value.dtype != np.float64:
        return False
    axis = next((a.i for a in node.attribute if a.name == "axis"), -1 if opset >= 13 else 1) % value.ndim
    row = axis if opset >= 13 else tuple(range(axis, value.ndim))
    return np.isnan(value).any(row, keepdims=True) & ~np.isnan(value)


def _pool_overhangs(node, arrays):
    """Against the standard, ONNX Runtime averages an image smaller than the kernel, and otherwise from opset 19 on."""
    attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type != "AveragePool" or not attrs.get("count_include_pad"):
        return False
    kernel = attrs["kernel_shape"]
    pads = np.reshape(attrs.get("pads", [0] * 2 * len(kernel)), (2, -1)).sum(0)
    return bool((arrays[node.input[0]].shape[2:] + pads < kernel).any())


def _reached(model, feeds, loose, arrays, wanted):
    """The elements of the output that change when the loose ones do."""
    given = {f"{name}?": mask for name, mask in loose.items()}
    stand_ins = [{f"{name}*": np.asarray(number, arrays[name].dtype) for name in loose} for number in STAND_INS]
    changes = {name: ("Where", [f"{name}?", f"{name}*", name]) for name in loose}
    others = _runs(model, feeds, changes, (given | numbers for numbers in stand_ins))
    changed = (~_same(other, wanted) for other in others if other.shape == wanted.shape)
    return functools.reduce(np.logical_or, changed, np.zeros(wanted.shape, bool))


def _with_overflows(model, feeds, values):
    """The output as the standard has it, where a float16 value overflows and ONNX Runtime goes on in float32."""
    made = (name for node in model.graph.node for name in node.output)
    names = [name for name in made if values[name].dtype == np.float16 and np.isinf(values[name]).any()]
    changes = {name: ("Add", [name, f"{name}*"]) for name in names}
    given = {f"{name}*": np.where(np.isinf(values[name]), values[name], 0) for name in names}
    return _runs(model, feeds, changes, [given] if names else [])


def _noisy(model, feeds, arrays):
    """The output when every float is off by a few last bits, and zeros have other signs."""
    graph, rng = model.graph, np.random.default_rng(0)
    names = [*(x.name for x in (*graph.input, *graph.initializer)), *(n for node in graph.node for n in node.output)]
    steady = {*_counts(model, arrays), graph.output[0].name}
    floats = [name for name in names if arrays[name].dtype.kind == "f" and name not in steady]

    def factors(array):
        steps = rng.integers(-2, 3, array.shape)
        return np.where((array == 0) & (steps < 0), -1, 1 + steps * np.finfo(array.dtype).eps).astype(array.dtype)

    def draw():
        shifts = {name: (factors(size) - 1) * size for name, size in cancelled.items()}
        return {f"{name}*": shifts[name] if name in shifts else factors(arrays[name]) for name in changes}

    cancelled = {n.output[0]: _cancelled(n, arrays) for n in graph.node if n.op_type == "InstanceNormalization"}
    changes = {name: ("Add" if name in cancelled else "Mul", [name, f"{name}*"]) for name in (*floats, *cancelled)}
    return _runs(model, feeds, changes, (draw() for _ in range(NOISE_RUNS)), _raw(graph))


def _raw(graph):
    """The inputs, and the values that only copy their elements."""
    raw = {value.name for value in graph.input}
    for node in graph.node:
        raw.update(node.output if node.op_type in COPYING and node.input[0] in raw else ())
    return raw


def _cancelled(node, arrays):
    """ONNX Runtime computes an InstanceNormalization as `x * s + (bias - mean * s)`. Gives the size of those terms."""
    x, scale, y = (arrays[name] for name in (*node.input[:2], node.output[0]))
    epsilon = next((attribute.f for attribute in node.attribute if attribute.name == "epsilon"), 1e-5)
    spread = np.sqrt(x.astype(np.float64).var(tuple(range(2, x.ndim)), keepdims=True) + epsilon) if x.size else 1
    size = np.abs(x * scale.reshape(-1, *[1] * (x.ndim - 2)) / spread) + np.abs(y)
    return np.nan_to_num(size.astype(y.dtype), nan=0, posinf=0)


def _counts(model, arrays):
    """The floats that count something: whole exponents and the scales of a Resize. Their last bits decide much more."""
    small = {name for name, x in arrays.items() if name[0] == "c" and x.size == 1 and x.item() in (1, 2, 3)}
    return small | {name for node in nested(model.graph.node) if node.op_type == "Resize" for name in node.input[1:]}


def _runs(model, feeds, changes, further_feeds, raw=()):
    """The output, with each value in `changes` passed through one more node, for each set of that node's feeds.

    A sum or a difference reads a `raw` value unchanged: where it cancels, the original has made no error.
    """
    graph, nodes, run = copied(model).graph, [], None

    def change(names):
        nodes.extend(helper.make_node(*changes[name], [f"{name}~"]) for name in names if name in changes)

    change(value.name for value in (*graph.input, *graph.initializer))
    for node in graph.node:
        for inner in nested([node]):
            kept = raw if inner.op_type in ("Add", "Sub", *COPYING) else ()
            inner.input[:] = [f"{name}~" if name in changes and name not in kept else name for name in inner.input]
        nodes.append(node)
        change(node.output)
    graph.output[0].name += "~" * (graph.output[0].name in changes)
    for further in further_feeds:
        try:
            if run is None:
                # Without shapes, since ONNX may infer others than the runtime has computed.
                inputs = [*graph.input, *(declared(name, array.dtype, None) for name, array in further.items())]
                changed = copied(model)
                changed.graph.CopyFrom(helper.make_graph(nodes, "changed", inputs, graph.output, graph.initializer))
                run = runner(changed)
            yield run(feeds | further)[graph.output[0].name]
        except Exception:  # then this run excuses nothing
            continue


def _same(a, b):
    return (a == b) | ((a != a) & (b != b))


def _distance(a, b):
    return np.abs(a.astype(np.float64) - b.astype(np.float64))
