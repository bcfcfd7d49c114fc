"""Puts in-place operators back into a program that had them, where nothing else reads what they overwrite."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from eqsat.formats.torch import effects

aten = torch.ops.aten
ELEMENTWISE = ("add", "sub", "mul", "relu", "hardtanh", "hardswish", "leaky_relu", "silu", "masked_fill")
UPDATES = (*ELEMENTWISE, "copy", "index_add", "index_copy", "index_put", "scatter", "scatter_add")
# Their results are new tensors that their own gradients do not need.
OVERWRITABLE = ("add", "add_", "addmm", "conv1d", "conv2d", "conv3d", "convolution", "linear", "matmul")


def reuse_memory(graph: Any, outputs: list[tuple[Any, Any]], state: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """Takes and returns each output with its specification. `state` has the placeholders that outputs overwrite."""
    for node in graph.nodes:
        first = node.args[0] if effects.is_aten(node.target, ELEMENTWISE) else None  # which may be a number
        if isinstance(first, torch.fx.Node) and effects.is_aten(first.target, OVERWRITABLE):
            _overwrite(node)
    returned = [node for _, node in outputs]
    remaining = [
        (spec, node)
        for spec, node in outputs
        if not (spec.target in state and returned.count(node) == 1 and _update(node, state[spec.target]))
    ]
    graph.output_node().args = (tuple(node for _, node in remaining),)
    return remaining


def _update(node: Any, buffer: Any) -> bool:
    """Saves copying a whole cache, twice, to change one row of it."""
    if not effects.is_operator(node.target) or node.args[:1] != (buffer,):
        return False
    if node.target is aten.slice_scatter.default and _is_only_reader(node):
        _, part, *window = effects.bound(node.target, node.args, node.kwargs).values()
        with node.graph.inserting_before(node):
            view = node.graph.call_function(aten.slice.Tensor, (buffer, *window))
            written = node.graph.call_function(aten.copy_.default, (view, part))
        view.meta.update(node.meta, val=part.meta["val"])
        written.meta.update(view.meta)
        node.replace_all_uses_with(buffer)
        node.graph.erase_node(node)
        return True
    return effects.is_aten(node.target, UPDATES) and _overwrite(node)


def _is_only_reader(node: Any) -> bool:
    """Of its first operand. An earlier reader may have kept a view of it, or saved it for its gradient."""
    x, *rest = node.args
    return list(x.users) == [node] and x not in pytree.tree_leaves((rest, node.kwargs))


def _overwrite(node: Any) -> bool:
    old, new = node.args[0].meta["val"], node.meta["val"]
    is_alike = (old.dtype, str(old.shape), str(old.stride())) == (new.dtype, str(new.shape), str(new.stride()))
    twin = getattr(getattr(aten, f"{node.target._opname}_"), node.target._overloadname, None)
    if twin is None or not is_alike or not _is_only_reader(node):
        return False
    node.target = twin
    return True
