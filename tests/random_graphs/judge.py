"""Whether an optimized model computes what its input does, in ONNX Runtime."""

import random

import numpy as np
import onnx
from onnx import ValueInfoProto, helper, numpy_helper

import eqsat
from eqsat.graph import dims
from eqsat.ops.analysis import analyse
from eqsat.ops.interpreter import bind_sizes

from .builder import declared, session

NOISE_RUNS = 10
# Inside these, values of order one may cancel, where the noise does not reach. The last bit of such a value is allowed.
CANCELLING = ("Gelu", "LogSoftmax", "If", "Loop", "Scan")


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_outputs(model, names):
    """Without what those do not need, and with their types left open."""
    model, needed, nodes = copied(model), set(names), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            nodes.insert(0, node)
            needed.update(name for inner in nested([node]) for name in inner.input)
    inputs, weights = ([x for x in side if x.name in needed] for side in (model.graph.input, model.graph.initializer))
    outputs = [ValueInfoProto(name=name) for name in names]
    model.graph.CopyFrom(helper.make_graph(nodes, model.graph.name, inputs, outputs, weights))
    return model


def nested(nodes):
    for node in nodes:
        yield node
        yield from nested([inner for attribute in node.attribute for inner in attribute.g.node])


def runner(model):
    loaded = session(model)
    inputs, outputs = ([value.name for value in side] for side in (model.graph.input, model.graph.output))
    return lambda feeds: dict(zip(outputs, loaded.run(None, {name: feeds[name] for name in inputs})))


def traces(model, all_feeds):
    """Each feed that the model accepts, with every value that it then computes. The outputs get their types."""
    runs = []
    try:
        run = runner(with_outputs(model, [name for node in model.graph.node for name in node.output]))
    except Exception:
        return runs
    for feeds in all_feeds:
        try:
            runs.append((feeds, run(feeds)))
        except Exception:
            continue
    runs = [(feeds, values) for feeds, values in runs if _concatenations_fit(model, feeds | values)]
    for output in model.graph.output if runs else ():
        value = runs[0][1][output.name]
        output.CopyFrom(declared(output.name, value.dtype, [None] * value.ndim))
    return runs


def _concatenations_fit(model, values):
    """Against the standard, ONNX Runtime lets an empty operand have any shape."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    shapes.update((name, value.shape) for name, value in values.items())
    joins = (node for node in model.graph.node if node.op_type == "Concat")
    return all(len({tuple(np.delete(shapes[name], n.attribute[0].i)) for name in n.input}) == 1 for n in joins)


def false_fact(model, runs):
    """What the analysis claims of some value, if a run shows otherwise."""
    graph = eqsat.load(model)
    known = analyse(graph).facts
    for feeds, values in runs:
        sizes = {}
        for name, type in graph.inputs.items():
            bind_sizes(type.shape, feeds[name], sizes)
        for name, value in values.items():
            facts = known[name]
            for dim, size in zip(facts.shape or (), value.shape):
                if not isinstance(dim, int) and dim.atom and dim.atom.kind == "size":
                    sizes.setdefault(dim.atom.name, size)
            if not _holds(facts, value, sizes):
                return f"false fact: {name} is {value.dtype}{list(value.shape)} {value.tolist()}, not {facts}"
    return None


def _holds(facts, value, sizes):
    try:
        if facts.shape is not None and tuple(dims.evaluate(dim, sizes) for dim in facts.shape) != value.shape:
            return False
        items = zip(facts.contents or (), value.ravel().tolist())
        if any(item is not None and dims.evaluate(item, sizes) != found for item, found in items):
            return False
    except KeyError:  # a size that only a body knows
        return True
    low, high, nan = facts.bounds
    if value.dtype.kind == "f":  # a runtime may compute float16 more precisely, and its functions otherwise
        slack = 0.01 * max(float(np.abs(value[np.isfinite(value)]).max(initial=0)), 1)
        low, high = low - slack, high + slack
    return all(low <= item <= high if item == item else nan for item in value.ravel().tolist())


def difference(model, result, runs, exact):
    """What is wrong with `result`, if anything."""
    raised = result.opset_import[0].version > model.opset_import[0].version
    if raised and any(node.op_type == "Attention" for node in nested(result.graph.node)):
        # A documented limit: ONNX Runtime's kernel refuses an empty input, and `opset` asks for it all the same.
        runs = [(feeds, values) for feeds, values in runs if all(x.size for x in (*feeds.values(), *values.values()))]
    if (
        raised
        and model.opset_import[0].version == 18
        and any(n.op_type == "Softplus" for n in nested(model.graph.node))
    ):
        exact = False  # at that opset alone, ONNX Runtime spells out a float16 Softplus, which then overflows
    if model.opset_import[0].version < 19 <= result.opset_import[0].version:
        runs = [(feeds, values) for feeds, values in runs if not _pool_overhangs(model, feeds | values)]
    try:
        run = runner(result)
        outcomes = [run(feeds) for feeds, _ in runs]
    except Exception as error:
        return f"does not run: {error}"
    for (feeds, values), outputs in zip(runs, outcomes):
        for name, got in outputs.items():
            wanted = values[name]
            if (wanted.dtype, wanted.shape) != (got.dtype, got.shape):
                wrong = True
            elif (wrong := _unequal(wanted, got, exact)).any():
                # Once a NaN has become a number, anything may follow from that.
                if not exact and any(value.dtype.kind == "f" and np.isnan(value).any() for value in values.values()):
                    continue
                wrong = wrong & ~_within_noise(wanted, got, _noisy(model, values, feeds, name))
                if wanted.dtype.kind == "f" and any(node.op_type in CANCELLING for node in nested(model.graph.node)):
                    wrong = wrong & ~np.isclose(got, wanted, 0, 2 * np.finfo(wanted.dtype).eps)
            if np.any(wrong):
                return f"wrong value: {name} is {wanted!r}, and becomes {got!r}, for {feeds}"
    return None


def _pool_overhangs(model, values):
    """Against the standard, ONNX Runtime averages an image smaller than the kernel, and otherwise from opset 19 on."""
    for node in model.graph.node:
        attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "AveragePool" and attrs.get("count_include_pad") and node.input[0] in values:
            kernel = attrs["kernel_shape"]
            pads = np.reshape(attrs.get("pads", [0] * 2 * len(kernel)), (2, -1)).sum(0)
            if (values[node.input[0]].shape[2:] + pads < kernel).any():
                return True
    return False


def _unequal(wanted, got, exact):
    if wanted.dtype.kind != "f":
        return wanted != got
    with np.errstate(all="ignore"):
        close = np.isclose(got, wanted, 8 * np.finfo(wanted.dtype).eps, np.finfo(wanted.dtype).smallest_normal, True)
    return ~close if exact else ~close & ~(np.isinf(wanted) & np.isfinite(got))  # an overflow may go away


def _noisy(model, values, feeds, output):
    """The output when every float is off by a few last bits, and zeros have other signs."""
    rng, results = random.Random(0), []
    model = with_outputs(model, [output])
    arrays = {**feeds, **values, **{tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}}
    for _ in range(NOISE_RUNS):
        noisy, nodes, names, factors = copied(model), [], {}, {}

        def disturb(name, nodes=nodes, names=names, factors=factors):
            array = arrays[name]
            if array.dtype.kind == "f" and not (array.size == 1 and array.item() in (1, 2, 3) and name[0] == "c"):
                steps = np.array([rng.randint(-2, 2) for _ in range(array.size)]).reshape(array.shape)
                factor = 1 + steps * np.finfo(array.dtype).eps
                factors[f"{name}*"] = np.where((array == 0) & (steps < 0), -1, factor).astype(array.dtype)
                names[name] = f"{name}~"
                nodes.append(helper.make_node("Mul", [name, f"{name}*"], [names[name]]))

        for value in (*model.graph.input, *model.graph.initializer):
            disturb(value.name)
        for node in noisy.graph.node:
            for inner in nested([node]):
                inner.input[:] = [names.get(name, name) for name in inner.input]
            nodes.append(node)
            for name in node.output:
                disturb(name)
        graph = noisy.graph
        # Without shapes, since ONNX may infer others than the runtime has computed.
        inputs = [*graph.input, *(declared(name, factor.dtype, None) for name, factor in factors.items())]
        noisy.graph.CopyFrom(helper.make_graph(nodes, "noisy", inputs, graph.output, graph.initializer))
        try:
            results.append(runner(noisy)(feeds | factors)[output])
        except Exception:
            continue
    return [result for result in results if result.shape == values[output].shape]


def _within_noise(wanted, got, noisy):
    with np.errstate(all="ignore"):
        wanted, got = wanted.astype(np.float64), got.astype(np.float64)
        same = [(other == wanted) | (np.isnan(other) & np.isnan(wanted)) for other in noisy]
        spread = np.max([np.zeros(wanted.shape), *(np.where(s, 0, np.abs(o - wanted)) for s, o in zip(same, noisy))], 0)
        return ~np.isfinite(spread) | (np.abs(got - wanted) <= 16 * spread)
