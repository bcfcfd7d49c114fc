"""One call of an ATen operator as people write it: `a @ b`, `x[:, None]`, `F.linear(x, w)`.

PyTorch generates its Python functions from the operators' schemas, so most need no entry here. An operator that has
no such function is written as `torch.ops.aten.name.overload(...)`.
"""

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from eqsat.formats.torch import effects
from eqsat.formats.torch.expressions import File, Text, attribute, binary, is_identifier, tupled, unary

SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "true_divide": "/", "remainder": "%", "pow": "**"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "__and__": "&", "__or__": "|", "__xor__": "^"},
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), "@"),
}
NUMBER_SIGNS = SIGNS | {"truediv": "/", "floordiv": "//", "mod": "%", "and_": "&", "or_": "|"}
# Functions that are written in Python and pass on these many of the operator's arguments, under the same names.
WRAPPERS = {"silu": 1, "mish": 1, "hardswish": 1, "hardsigmoid": 1, "relu6": 1, "leaky_relu": 2, "hardtanh": 3}
WRAPPERS |= {"elu": 2, "glu": 2, "pad": 4, "layer_norm": 5, "rms_norm": 4, "group_norm": 5}
WRAPPERS |= {f"max_pool{n}d": 6 for n in (1, 2, 3)} | {f"adaptive_avg_pool{n}d": 2 for n in (2, 3)}
SPREAD = ("view", "reshape", "permute", "expand", "repeat")  # these methods take their list as several arguments
UNSAID = {"pin_memory": False, "layout": torch.strided, "cudnn_enable": False, "cudnn_enabled": False}
END = 2**63 - 1
HUGE = 1e30
Arguments = tuple[list[Any], dict[str, Any]]


class Calls:
    """`value` gives the text of a node. `like` is a tensor whose element type and device follow those of the module."""

    def __init__(self, file: File, value: Callable[[Node], Text], like: Node | None) -> None:
        self.file, self.value, self.like = file, value, like

    def of(self, node: Node) -> Text:
        self.node, target = node, node.target
        if not effects.is_aten(target):
            return self.foreign(target, node.args) or self.call(self.function(target), [*node.args], {**node.kwargs})
        given = effects.bound(target, node.args, node.kwargs)
        idiom = (IDIOMS.get(target._opname) or _by_sign)(self, *given.values())
        return idiom or self.public(target, given) or self.call(self.function(target), [*node.args], {**node.kwargs})

    def text(self, item: Any) -> Text:
        if isinstance(item, Node):
            return self.value(item)
        if isinstance(item, list | tuple):
            has_tensors = isinstance(item, list) and any(map(_is_tensor, item))
            return Text(f"[{', '.join(map(self.text, item))}]") if has_tensors else tupled(map(self.text, item))
        if isinstance(item, dict):
            return Text("{" + ", ".join(f"{self.text(key)}: {self.text(x)}" for key, x in item.items()) + "}")
        if isinstance(item, float) and getattr(_fake(self.node), "dtype", None) == torch.float32:
            item = _as_typed(item)
        return self.following(item) or self.file.literal(item)

    def following(self, item: Any) -> Text | None:
        """So that the code goes on working after `module.to(...)`."""
        if self.like is None:
            return None
        like, dtype = self.like.meta["val"], self.like.meta["val"].dtype
        if isinstance(item, torch.device) and item == like.device:
            inputs = (x for x in self.like.graph.find_nodes(op="placeholder") if _is_tensor(x) and _fake(x).dim())
            shortest = min(
                (self.value(x) for x in inputs if x.users and _fake(x).device == item), key=len, default=None
            )
            return Text(f"{(shortest or self.value(self.like)).atom}.device")
        if dtype.is_floating_point and item is dtype and not self.node.meta.get("keeps_dtype"):
            return Text(f"{self.value(self.like).atom}.dtype")
        if dtype.is_floating_point and isinstance(item, float):  # a mask's lowest float, or one next to it
            share = abs(item) / torch.finfo(dtype).max
            if share == 1 or (abs(item) > HUGE and 0.5 <= share < 1):
                limits = f"{self.file.module('torch')}.finfo({self.value(self.like).atom}.dtype)"
                limit = Text(f"{limits}.{'min' if item < 0 else 'max'}")
                return limit if share == 1 else binary(limit, "*", self.file.literal(share))
        return None

    def call(self, function: str, args: list[Any], kwargs: Mapping[str, Any]) -> Text:
        named = (f"{k}={self.text(x)}" if is_identifier(k) else f"**{self.text({k: x})}" for k, x in kwargs.items())
        return Text(f"{function}({', '.join([*map(self.text, args), *named])})")

    def method(self, x: Node, name: str, *args: Any, **kwargs: Any) -> Text:
        return self.call(f"{self.value(x).atom}.{name}", [*args], kwargs)

    def functional(self, name: str, *args: Any, **kwargs: Any) -> Text:
        return self.call(f"{self.file.module('F')}.{name}", [*args], kwargs)

    def function(self, target: Any) -> str:
        if effects.is_operator(target):
            return attribute(
                f"{self.file.module('torch')}.ops", (target.namespace, target._opname, target._overloadname)
            )
        if isinstance(target, torch._ops.HigherOrderOperator):
            return attribute(f"{self.file.module('torch')}.ops.higher_order", [target.name()])
        for package in (torch, math, operator):
            if vars(package).get(name := effects.name_of(target)) is target:
                return f"{self.file.module(package.__name__)}.{name}"
        return self.file.refer(target)

    def foreign(self, target: Any, args: tuple[Any, ...]) -> Text | None:
        """Arithmetic on sizes, and the choice of one result."""
        if target is operator.getitem:
            return Text(f"{self.text(args[0]).atom}[{self.text(args[1])}]")
        if (name := effects.name_of(target)) in NUMBER_SIGNS and vars(operator).get(name) is target:
            return binary(self.text(args[0]), NUMBER_SIGNS[name], self.text(args[1]))
        return None

    def public(self, target: Any, given: dict[str, Any]) -> Text | None:
        name, (args, kwargs) = target._opname, _shortened(target, given)
        if (plain := name.removesuffix("_")) in WRAPPERS and {*kwargs} <= {*[*given][: WRAPPERS[plain]]}:
            return self.functional(plain, *args, **kwargs, **({"inplace": True} if plain != name else {}))
        for package, path, function in _bindings(name, next(iter(given), "") == "self" and _is_tensor(args[0])):
            if _accepts(function, args, kwargs):
                if package:
                    return self.call(f"{self.file.module(package)}.{path}", args, kwargs)
                is_spread = name in SPREAD and isinstance(args[1], list | tuple) and args[1]
                return self.method(args[0], name, *(args[1] if is_spread else args[1:]), **kwargs)
        return None

    def subscript(self, x: Node, axis: int, index: str) -> Text:
        rank = _fake(x).dim()
        before = ["..."] if axis % rank == rank - 1 > 1 else [":"] * (axis % rank)
        return Text(f"{self.value(x).atom}[{', '.join([*before, index])}]")


def _fake(node: Node) -> Any:
    return node.meta.get("val")


def _as_typed(number: float) -> float:
    """1e-06 for 9.999999974752427e-07, which is what float32 makes of it."""
    short = float(f"{number:.5g}")
    return short if abs(number) < HUGE and float(np.float32(short)) == number else number


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Node) and isinstance(_fake(item), torch.Tensor)


def _shortened(target: Any, given: dict[str, Any]) -> Arguments:
    """Without those that have their default values. Options go by name."""
    args, kwargs, is_in_order = [], {}, True
    for parameter in target._schema.arguments:
        name, value = parameter.name, given[parameter.name]
        is_optional = parameter.has_default_value()
        if is_optional and (value == parameter.default_value or (name in UNSAID and value == UNSAID[name])):
            is_in_order = False
            continue
        if parameter.N == 1 and isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        is_in_order &= not parameter.kwarg_only and (not is_optional or name == "dim" or _is_tensor(value))
        args.append(value) if is_in_order else kwargs.update({name: value})
    return args, kwargs


def _bindings(name: str, is_method: bool) -> Iterator[tuple[str, str, Any]]:
    """The generated functions of this name, each after its package and its path in that. A method has neither."""
    family, _, rest = name.partition("_")
    if family in ("linalg", "fft", "special") and inspect.isbuiltin(found := vars(getattr(torch, family)).get(rest)):
        yield "torch", f"{family}.{rest}", found
    if name.startswith("_"):
        return
    if is_method and callable(found := vars(torch._C.TensorBase).get(name)) and getattr(torch.Tensor, name) is found:
        yield "", "", found
    for package, names in (("F", vars(torch.nn.functional)), ("torch", vars(torch))):
        if inspect.isbuiltin(names.get(name)):
            yield package, name, names[name]


class _Unrun(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, *_: Any, **__: Any) -> None:
        """PyTorch comes here once the arguments have matched a signature."""


def _accepts(function: Any, args: list[Any], kwargs: dict[str, Any]) -> bool:
    def stand_in(node: Node) -> Any:
        if _is_tensor(node):
            return torch.empty((0,) * _fake(node).dim(), dtype=_fake(node).dtype, device="meta")
        return {torch.SymFloat: 1.0, float: 1.0, torch.SymBool: True}.get(type(_fake(node)), 1)

    args, kwargs = map_arg((args, kwargs), stand_in)
    try:
        with _Unrun():
            function(*args, **kwargs)
    except (TypeError, RuntimeError):
        return False
    return True


# An idiom takes the printer, then the operator's arguments in the order of its schema.


def _by_sign(calls: Calls, *given: Any) -> Text | None:
    """Python turns `2 / x` and `0.1 * x` into other calls, which may round otherwise."""
    target: Any = calls.node.target
    name, (args, kwargs) = target._opname, _shortened(target, effects.bound(target, given, {}))
    if len(args) != 2 or kwargs or not (_is_tensor(args[0]) or name == "pow"):
        return None
    if name == "rsub":
        name, args = "sub", args[::-1]
    return binary(calls.text(args[0]), SIGNS[name], calls.text(args[1])) if name in SIGNS else None


def _slice(calls: Calls, x: Node, axis: int, start: Any, stop: Any, step: Any) -> Text:
    ends = ("" if end is None or end == usual else calls.text(end) for end, usual in ((start, 0), (stop, END)))
    return calls.subscript(x, axis, ":".join([*ends, *([] if step == 1 else [calls.text(step)])]))


def _index(calls: Calls, x: Node, indices: list[Node | None]) -> Text | None:
    """Python takes a tensor of rank 0 for an integer, and would give a view."""
    if any(index is not None and not _fake(index).dim() for index in indices):
        return None
    return Text(f"{calls.value(x).atom}[{', '.join(':' if i is None else calls.value(i) for i in indices)}]")


def _new_axes(calls: Calls, x: Node, *_: Any) -> Text | None:
    """A reshape that only adds axes of length 1."""
    old, new = ([*map(str, _fake(node).shape)] for node in (x, calls.node))
    index = [":" if old[:1] == [size] and old.pop(0) else "None" if size == "1" else "" for size in new]
    if old or "" in index or "None" not in index:
        return None
    text = ", ".join(index).removesuffix(", :" * next(n for n, item in enumerate(reversed(index)) if item != ":"))
    return Text(f"{calls.value(x).atom}[{'..., None' if text == ':, ' * max(len(index) - 1, 2) + 'None' else text}]")


def _transpose(calls: Calls, x: Node, *axes: Any) -> Text | None:
    rank = _fake(x).dim()
    if rank < 2 or (sorted(axis % rank for axis in axes) != [rank - 2, rank - 1] if axes else rank > 2):
        return None
    return Text(f"{calls.value(x).atom}.{'T' if rank == 2 else 'mT'}")


def _to(calls: Calls, x: Node, *given: Any) -> Text | None:
    """Only a change of the element type."""
    old, new = _fake(x), _fake(calls.node)
    has_options = any(item is True or isinstance(item, torch.memory_format) for item in given)
    is_copy = calls.node.target is torch.ops.aten._to_copy.default and old.dtype == new.dtype
    return (
        None
        if has_options or is_copy or old.device != new.device or old.layout != new.layout
        else calls.method(x, "to", new.dtype)
    )


def _embedding(calls: Calls, table: Node, indices: Node, padding: int, *options: bool) -> Text | None:
    named = {} if padding < 0 else {"padding_idx": padding}
    return None if any(options) else calls.functional("embedding", indices, table, **named)


def _interpolate(calls: Calls, x: Node, size: Any, *rest: Any) -> Text | None:
    target: Any = calls.node.target
    if target._overloadname != "vec":
        return None
    *corners, scales = rest
    named = {"size": size} if size is not None else {"scale_factor": scales}
    named |= {"mode": target._opname[len("upsample_") : -2]} | ({"align_corners": True} if any(corners) else {})
    return calls.functional("interpolate", x, **named)


def _einsum(calls: Calls, equation: str, operands: list[Node], path: Any) -> Text | None:
    """With more operands, Python's function may choose another order of the products."""
    return calls.call(f"{calls.file.module('torch')}.einsum", [equation, *operands], {}) if len(operands) < 3 else None


UPSAMPLERS = ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
IDIOMS: dict[str, Callable[..., Text | None]] = {
    **dict.fromkeys(("unsqueeze", "reshape"), _new_axes),
    **dict.fromkeys(("transpose", "t", "numpy_T"), _transpose),
    **dict.fromkeys(("to", "_to_copy"), _to),
    **dict.fromkeys((f"upsample_{name}" for name in UPSAMPLERS), _interpolate),
    **dict.fromkeys(("split", "split_with_sizes"), lambda calls, x, sizes, axis: calls.method(x, "split", sizes, axis)),
    "unflatten": lambda calls, x, axis, sizes: calls.method(x, "unflatten", axis, sizes),
    "mT": lambda calls, x: _transpose(calls, x, -2, -1),
    "slice": _slice,
    "select": lambda calls, x, axis, index: calls.subscript(x, axis, calls.text(index)),
    "index": _index,
    "alias": lambda calls, x: Text(f"{calls.value(x).atom}[...]"),
    "lift_fresh_copy": lambda calls, x: calls.method(x, "clone"),
    "sym_size": lambda calls, x, *axis: Text(f"{calls.value(x).atom}.shape" + "".join(f"[{each}]" for each in axis)),
    "neg": lambda calls, x: unary("-", calls.value(x)),
    "bitwise_not": lambda calls, x: unary("~", calls.value(x)),
    "constant_pad_nd": lambda calls, x, pad, value: calls.functional("pad", x, pad) if value == 0 else None,
    "tensordot": lambda calls, a, b, *axes: calls.call(f"{calls.file.module('torch')}.tensordot", [a, b, axes], {}),
    "embedding": _embedding,
    "einsum": _einsum,
}
