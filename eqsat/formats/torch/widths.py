"""Prepares a module's graph for `module.to(dtype)`, after which its floats have another width than when it was read.

The generated code takes its element type from one tensor. But floats that are made of integers, such as positions,
keep theirs for as long as they meet only each other and stored vectors: bfloat16 cannot count beyond 256.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any

import torch
from torch.utils import _pytree as pytree

from eqsat.formats.torch import effects

aten = torch.ops.aten


def leading(inputs: Collection[Any], held: Collection[Any]) -> Any:
    """The placeholder whose element type and device the code follows: one with the type that most weights have."""
    tensors = [x for x in (*inputs, *held) if isinstance(x.meta.get("val"), torch.Tensor) and x.meta["val"].dim()]
    floats, weights = [x for x in tensors if x.meta["val"].is_floating_point()], Counter[Any]()
    for node in floats:
        weights[node.meta["val"].dtype] += node.meta["val"].numel() if node in held else 0
    return max(floats, key=lambda x: weights[x.meta["val"].dtype], default=next(iter(tensors), None))


def keep_counts(graph: Any, held: Collection[Any], dtype: Any) -> None:
    """Marks the nodes that keep `dtype`, and converts their values where they meet the others."""
    counts: set[Any] = set()
    converted: dict[tuple[Any, bool], Any] = {}

    def convert(operand: Any, reader: Any, keeps: bool) -> None:
        if (operand, keeps) not in converted:
            with graph.inserting_before(reader):
                converted[operand, keeps] = graph.call_function(aten.to.dtype, (operand, dtype))
            converted[operand, keeps].meta.update(val=operand.meta["val"], keeps_dtype=keeps)
        reader.replace_input_with(operand, converted[operand, keeps])

    for node in list(graph.nodes):
        floats = [x for x in node.all_input_nodes if _dtype(x) == dtype]
        vectors = [x for x in floats if x in held and sum(size != 1 for size in x.meta["val"].shape) < 2]
        goes_on = (
            counts.intersection(floats) and counts.issuperset({*floats} - {*vectors}) and not effects.mutates(node)
        )
        if _dtype(node) == dtype and (goes_on or (not floats and _counts(node))):
            counts.add(node)
            node.meta["keeps_dtype"] = True
            for vector in vectors if torch.Tag.pointwise not in getattr(node.target, "tags", ()) else ():
                convert(vector, node, True)
        elif not counts.issuperset(floats) or node.op == "output":
            for operand in (x for x in floats if x in counts and isinstance(x.meta["val"], torch.Tensor)):
                if len(operand.users) == 1 and effects.is_aten(operand.target, ("to", "_to_copy")):
                    operand.meta["keeps_dtype"] = False
                else:
                    convert(operand, node, False)


def _dtype(node: Any) -> Any:
    """Of its first result."""
    return getattr(next(iter(pytree.tree_leaves(node.meta.get("val"))), None), "dtype", None)


def _counts(node: Any) -> bool:
    is_whole = (_dtype(x) in (torch.int32, torch.int64) for x in node.all_input_nodes)
    return effects.is_aten(node.target, ("arange",)) or (effects.is_aten(node.target) and any(is_whole))
