"""From a Graph back to PyTensor variables. A node whose operands have not changed is the very node that was read."""

# PyTensor is only partly typed.
# mypy: disable-error-code="no-untyped-call, attr-defined, misc"

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.scalar import ScalarType

from eqsat.graph import Array, Graph, Node, Shape
from eqsat.ops.analysis import analyse

# The elementwise operators for which pytensor.tensor's name is not ours in lower case.
FUNCTIONS = {
    "TrueDiv": "true_div",
    "IntDiv": "int_div",
    "AND": "and_",
    "OR": "or_",
    "RoundHalfToEven": "round",
}


def _subtensor(x: Any, *given: Any, index: tuple[str, ...]) -> Any:
    bounds = iter(given)
    parts = ([next(bounds) if bound else None for bound in item.split(":")] for item in index)
    return x[tuple(slice(*part) if part[1:] else part[0] for part in parts)]


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keepdims: function(x, axis=axes, keepdims=keepdims)


# Each takes the operands and the attributes that debugprint/spellings.py gives it.
BUILDERS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(getattr(pt, name.lower())) for name in ("Sum", "Prod", "Max", "Min")},
    "Cast": lambda x, to: pt.cast(x, to),
    "Softmax": lambda x, axis: pt.special.softmax(x, axis[0]),
    "LogSoftmax": lambda x, axis: pt.special.log_softmax(x, axis[0]),
    "DimShuffle": lambda x, order: x.dimshuffle(["x" if axis == -1 else axis for axis in order]),
    "Reshape": lambda x, shape, rank: pt.reshape(x, shape, ndim=rank[0]),
    "ARange": lambda *bounds, to: pt.arange(*bounds, dtype=to),
    "Join": lambda *operands, axis: pt.join(axis[0], *operands),
    "AdvancedSubtensor": lambda x, indices, axis: x[(*[slice(None)] * axis, indices)],
    "Solve": lambda a, b: pt.linalg.solve(a, b, b_ndim=2),
    "Subtensor": _subtensor,
}


def variables(graph: Graph, read: Mapping[str, Any], kept: Collection[Node] = ()) -> list[Any]:
    """The outputs. `read` has each variable of the input by name. A `kept` node stays as read, operands and all."""
    facts = analyse(graph).facts
    made = {name: read[name] for name in graph.inputs}
    made.update((name, _constant(value.array(), read.get(name))) for name, value in graph.constants.items())
    for node in graph.nodes:
        operands = [made[name] for name in node.inputs]
        if node.source is None:
            tensors = [_as_tensor(x, facts[name].shape) for x, name in zip(operands, node.inputs)]
            build = BUILDERS.get(node.op) or getattr(pt, FUNCTIONS.get(node.op, node.op.lower()))
            results: list[Any] = [pt.cast(build(*tensors, **node.attrs), facts[node.outputs[0]].dtype.name)]
        elif isinstance(origin := node.source.origin, Variable):
            results = [origin]
        elif node in kept or all(new is old for new, old in zip(operands, origin.inputs)):
            results = origin.outputs
        else:
            results = origin.clone_with_new_inputs(list(map(like, operands, origin.inputs)), strict=False).outputs
        made.update(zip(node.outputs, results))
    return [made[name] for name in graph.outputs]


def of_kind(new: Any, old: Any) -> Any:
    """`new` as a scalar if `old` is one, and else as a tensor."""
    if isinstance(new.type, ScalarType) == isinstance(old.type, ScalarType):
        return new
    return pt.as_tensor(new) if isinstance(new.type, ScalarType) else pt.scalar_from_tensor(new)


def like(new: Any, old: Any) -> Any:
    """`new` with a type that may stand wherever that of `old` does."""
    return old.type.filter_variable(of_kind(new, old))


def _constant(array: Array, old: Any) -> Any:
    """The constant that was read under this name, unless a rule has made another."""
    if isinstance(old, Constant) and old.type.dtype == array.dtype and np.array_equal(old.data, array):
        return old
    return pt.constant(array, dtype=array.dtype)


def _as_tensor(x: Any, shape: Shape | None) -> Any:
    """PyTensor broadcasts, or drops, only an axis whose type says that it has size 1."""
    x = pt.as_tensor(x)
    axes = [axis for axis, size in enumerate(shape or ()) if size == 1 and x.type.shape[axis] is None]
    return pt.specify_broadcastable(x, *axes) if axes else x
