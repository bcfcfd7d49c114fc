"""What an FX node does beside computing its result: it may write to memory, share memory, or draw numbers."""

import operator
from collections.abc import Iterator
from typing import Any

import torch

aten = torch.ops.aten

# These may return an operand or a view of it, although their schemas do not say so.
UNDECLARED_VIEWS = frozenset(
    """alpha_dropout atleast_1d atleast_2d atleast_3d broadcast_tensors cartesian_prod conj_physical dropout einsum
    feature_alpha_dropout feature_dropout meshgrid sum_to_size to_dense type_as unsafe_chunk unsafe_split
    unsafe_split_with_sizes _unsafe_view""".split()  # noqa: SIM905
)
STORAGE_READERS = ("as_strided", "as_strided_copy", "as_strided_scatter")
STRIDE_READERS = (*STORAGE_READERS, "view_as_complex", "sym_stride", "sym_storage_offset", "is_contiguous")


def name_of(target: Any) -> str:
    """Without the overload: aten.add, cond, getitem."""
    return str(target.overloadpacket) if is_operator(target) else str(getattr(target, "__name__", target))


def is_operator(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_aten(target: Any, names: Any = None) -> bool:
    return is_operator(target) and target.namespace == "aten" and (names is None or target._opname in names)


def bound(target: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Every argument of an operator, by name and in the order of its schema."""
    return {
        parameter.name: args[i] if i < len(args) else kwargs.get(parameter.name, parameter.default_value)
        for i, parameter in enumerate(target._schema.arguments)
    }


def calls(module: Any) -> Iterator[Any]:
    """The calls in a GraphModule, and in the bodies of its control flow."""
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def with_bodies(node: Any) -> Iterator[Any]:
    yield node
    for operand in node.all_input_nodes:
        if operand.op == "get_attr" and isinstance(body := attribute(operand), torch.nn.Module):
            yield from calls(body)


def attribute(node: Any) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def mutates(node: Any) -> bool:
    if not is_operator(node.target) or node.target is aten.detach_.default:
        return False
    return bool(node.target._schema.is_mutable) or updates_statistics(node)


def updates_statistics(node: Any) -> bool:
    """A normalization in training mode writes to its running statistics, although its schema does not say so."""
    if not is_aten(node.target) or "norm" not in node.target._opname or "functional" in node.target._opname:
        return False
    given = bound(node.target, node.args, node.kwargs)
    return bool(given.get("training") or given.get("use_input_stats")) and given.get("running_mean") is not None


def has_dropout(node: Any) -> bool:
    """Whether it is a dropout, or an attention or a recurrent layer, whether or not that drops anything."""
    if not is_aten(node.target) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    return any("dropout" in name for name in (node.target._opname, *bound(node.target, (), {})))


def has_modes(node: Any) -> bool:
    """Whether it may do one thing in training and another in evaluation."""
    return has_dropout(node) or (is_aten(node.target) and "running_mean" in bound(node.target, (), {}))


def draws(node: Any) -> bool:
    if not is_operator(node.target) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    given = bound(node.target, node.args, node.kwargs)
    is_off = has_dropout(node) and any(given.get(rate) == 0 for rate in ("p", "dropout_p", "dropout"))
    return not is_off and given.get("train", given.get("training")) is not False


def has_effect(node: Any) -> bool:
    """Whether it must run, and in its turn: a draw, an assertion, or an operator of another library."""
    return any(
        is_operator(inner.target) and (draws(inner) or not is_aten(inner.target) or not inner.target._schema.returns)
        for inner in with_bodies(node)
        if inner.target is not aten._assert_tensor_metadata.default
    )


def depends_on_layout(node: Any) -> bool:
    """Whether it may fail, or give another result, if its operands have other strides. Draws go in memory order."""
    if is_aten(node.target):
        return draws(node) or node.target._opname in STRIDE_READERS or node.target is aten.view.dtype
    return isinstance(node.target, torch._ops.OperatorBase)


def viewed(node: Any) -> list[Any]:
    """The operands whose memory the result may share."""
    if node.op != "call_function":
        return []
    if node.target is aten.einsum.default and len(node.args[1]) > 1:
        return []  # a product is always a new tensor
    if is_aten(node.target, UNDECLARED_VIEWS) or isinstance(node.target, torch._ops.HigherOrderOperator):
        return [operand for operand in node.all_input_nodes if isinstance(operand.meta.get("val"), torch.Tensor)]
    declared = is_operator(node.target) and any(result.alias_info for result in node.target._schema.returns)
    if declared and isinstance(new := node.meta.get("val"), torch.Tensor) and is_aten(node.target, ("to",)):
        declared = new.dtype == node.args[0].meta["val"].dtype
    return list(node.all_input_nodes[:1]) if declared or node.target is operator.getitem else []


def memory_of(node: Any) -> set[Any]:
    """The node, and all whose memory it may share through a chain of views."""
    found, stack = {node}, [node]
    while stack:
        new = [operand for operand in viewed(stack.pop()) if operand not in found]
        found.update(new)
        stack += new
    return found
