"""Whether an optimized model computes what its input does, in ONNX Runtime.

The random graphs are fed ordinary numbers, NaN, `-inf`, and values with a large common offset. Their judge lets a NaN
of the original's become anything, unless the run is exact. It excuses another element only for a cause that reaches
it:

- The original moves as far when last bits change. Inputs enter a sum or a difference unchanged, so a new cancellation
  is not excused. Inside a kernel that subtracts, as Elu's does, that is the last bit of 1.
- The element is an overflow, or is what the standard gives after a float16 overflow that ONNX Runtime skips.
- It depends on a product whose terms overflow or are infinite, on a mean whose sum does, or on one of the exceptions
  for `--opset` in docs/formats/onnx.md.
- It depends on a row with a NaN in a float64 LogSoftmax. The standard makes that whole row NaN, and ONNX Runtime
  gives arbitrary numbers.

The judge also holds the shapes and ranges that eqsat has worked out against each run, with the same excuses. The ONNX
checker must accept the result, unless its complaint comes from one of two nodes of the input that ONNX Runtime runs
against the standard: a PRelu whose slope has too many axes, or a Slice with a negative step that ends at the largest
integer.

The judge errs on the strict side, so read each finding. It tries ten draws of last bits, which can all miss a
comparison that rounding tips, and it cannot match the positions that a NonZero lists after such a tie. It also flags
two habits of ONNX Runtime:

- Its Sigmoid is accurate only to the last bit of 1. Far below zero, it gives 0 where a folded Sigmoid has the true
  5.8e-11.
- It keeps a float16 value in float32 on some paths. A value minus a copy of itself then gives a small number, where
  the standard gives 0.
"""

import re

import numpy as np
from onnx import numpy_helper

import eqsat
from eqsat.graph import dims
from eqsat.ops.analysis import analyse
from eqsat.ops.interpreter import bind_sizes

from .builder import declared
from .excuses import after_overflowing_mean, unexcused
from .models import nested, runner, with_outputs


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


def is_about_the_input(complaint, model, runs):
    """Whether the checker's complaint comes from a node of the input that ONNX Runtime runs against the standard."""
    return _is_about_widening_prelu(complaint, model, runs) or _is_about_backward_slice(complaint, model, runs)


def _is_about_backward_slice(complaint, model, runs):
    """Going back to the largest integer, ONNX Runtime takes items and the standard none. Noted sizes reveal that."""
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values.update(runs[0][0] | runs[0][1])
    slices = (node.input for node in model.graph.node if node.op_type == "Slice" and len(node.input) == 5)
    reverses = any(
        ((values[ends] >= 2**31 - 1) & (values[steps] < 0)).any() for _, _, ends, _, steps in slices if steps
    )
    return reverses and re.search(r"differ in dimension \d+: \(0\) vs", complaint) is not None


def _is_about_widening_prelu(complaint, model, runs):
    """Against the standard, ONNX Runtime lets a slope have more axes than the input. Noted ranks reveal that."""
    ranks = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}
    ranks.update((name, value.ndim) for given in runs[0] for name, value in given.items())
    widens = any(ranks[node.output[0]] > ranks[node.input[0]] for node in model.graph.node if node.op_type == "PRelu")
    return widens and "op_type:PRelu" in complaint and "differ in rank" in complaint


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
            if not (_has_shape(facts, value, sizes) and _is_in_range(facts.bounds, model, name, feeds, values)):
                return f"false fact: {name} is {value.dtype}{list(value.shape)} {value.tolist()}, not {facts}"
    return None


def _has_shape(facts, value, sizes):
    try:
        if facts.shape is not None and tuple(dims.evaluate(dim, sizes) for dim in facts.shape) != value.shape:
            return False
        items = zip(facts.contents or (), value.ravel().tolist())
        return all(item is None or dims.evaluate(item, sizes) == found for item, found in items)
    except KeyError:  # a size that only a body knows
        return True


def _is_in_range(bounds, model, name, feeds, values):
    """Beyond its range, a float is judged as a result would be that gave the nearest number within it."""
    (low, high, nan), value = bounds, values[name]
    if value.dtype.kind != "f":
        return all(low <= item <= high for item in value.ravel().tolist())
    is_nan = np.isnan(value) & (not nan)
    if is_nan.any() and (is_nan & ~after_overflowing_mean(with_outputs(model, [name]), feeds, values)).any():
        return False
    # A runtime may compute float16 more precisely, and its functions otherwise.
    slack, wide = 0.01 * max(float(np.abs(value[np.isfinite(value)]).max(initial=0)), 1), value.astype(np.float64)
    if not (outside := np.asarray((wide < low - slack) | (wide > high + slack))).any():
        return True
    nearest, opset = np.clip(wide, low, high).astype(value.dtype), model.opset_import[0].version
    return not unexcused(with_outputs(model, [name]), feeds, values, nearest, outside, True, (opset, opset))


def difference(model, result, runs, exact):
    """What is wrong with `result`, if anything."""
    try:
        run = runner(result)
    except Exception as error:
        return f"does not run: {error}"
    opsets = model.opset_import[0].version, result.opset_import[0].version
    for feeds, values in runs:
        try:
            outputs = run(feeds)
        except Exception as error:
            if opsets[0] < opsets[1] and _is_empty_attention(model, error, feeds | values):
                continue
            return f"does not run: {error}"
        for name, got in outputs.items():
            wanted = values[name]
            if (wanted.dtype, wanted.shape) != (got.dtype, got.shape) or (
                (wrong := _unequal(wanted, got, exact)).any()
                and unexcused(with_outputs(model, [name]), feeds, values, got, wrong, exact, opsets)
            ):
                return f"wrong value: {name} is {wanted!r}, and becomes {got!r}, for {feeds}"
    return None


def _is_empty_attention(model, error, values):
    """A documented limit: ONNX Runtime's kernel refuses an empty input, and `opset` asks for it all the same."""
    is_new = not any(node.op_type == "Attention" for node in nested(model.graph.node))
    return is_new and "running Attention node" in str(error) and not all(value.size for value in values.values())


def _unequal(wanted, got, exact):
    if wanted.dtype.kind != "f":
        return wanted != got
    with np.errstate(all="ignore"):
        close = np.isclose(got, wanted, 8 * np.finfo(wanted.dtype).eps, np.finfo(wanted.dtype).smallest_normal, True)
    # By default a NaN may become anything, and an overflow may go away. A number stays that number.
    return ~close if exact else ~close & ~np.isnan(wanted) & ~(np.isinf(wanted) & np.isfinite(got))
