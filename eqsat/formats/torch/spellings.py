"""How ATen writes each core operator.

A spelling's attributes are the operator's other arguments by name, and `overload` where that is not the default.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from eqsat import ops
from eqsat.formats.torch.layers import NEAREST, UPSAMPLERS, is_whole_ratio
from eqsat.formats.torch.meanings import LOGIC, PAD_MODES, UNARY
from eqsat.formats.torch.records import Operand
from eqsat.formats.torch.tensors import TORCH_DTYPES
from eqsat.graph import Dim, DType, Node, Shape, Sym, dims
from eqsat.graph.constants import Literal, Rounded
from eqsat.graph.types import BOOL, FLOATS, INT32, INT64, NUMBERS
from eqsat.ops import Interpolation, Op, Sliding, Term, statistics
from eqsat.ops.composites import SIXTH
from eqsat.ops.format import Spelling
from eqsat.ops.windows import END, WHOLE, window
from eqsat.targets.pytorch.rules import Linear

Speller = Callable[..., Spelling | None]  # of the term, its operands and its attributes
SPELLERS: dict[Op, Speller] = {}
# PyTorch has few kernels for the wider unsigned integers.
DTYPES = frozenset(dtype for dtype in NUMBERS if dtype.kind != "u" or dtype.itemsize == 1)


def spells(*spelled: Op) -> Callable[[Speller], Speller]:
    def register(function: Speller) -> Speller:
        SPELLERS.update(dict.fromkeys(spelled, function))
        return function

    return register


def spell(term: Term) -> Spelling | None:
    if term.op not in SPELLERS or any(x.dtype not in DTYPES for x in (term, *term.args)):
        return None
    return SPELLERS[term.op](term, *([list(term.args)] if term.op.arity is None else term.args), *term.attrs)


def aten(name: str, *operands: Term | None, **attrs: Any) -> Spelling:
    """`name` is an operator's, with its overload: "relu", "add.Tensor"."""
    name, _, overload = name.partition(".")
    return Spelling(f"aten.{name}", operands, {**attrs, "overload": overload} if overload else attrs)


def calls_of(node: Node, device: Any) -> Iterator[tuple[Any, tuple[Any, ...], dict[str, Any]]]:
    """The function, arguments and keywords of a node that was spelled here.

    A slice of several axes takes a call for each, whose operand is the result of the one before.
    """
    attrs = dict(node.attrs)
    target = getattr(getattr(torch.ops.aten, node.op.removeprefix("aten.")), attrs.pop("overload", "default"))
    if node.op == "aten.slice":
        yield from ((target, (Operand(0), *bounds), {}) for bounds in zip(*attrs.values()))
        return
    if "dtype" in attrs:
        attrs |= {"dtype": TORCH_DTYPES[attrs["dtype"]]} | ({} if node.inputs else {"device": device})
    attrs = {name: list(value) if isinstance(value, tuple) else value for name, value in attrs.items()}
    operands = iter([Operand(i) if name else None for i, name in enumerate(node.inputs)])
    args: list[Any] = []
    for parameter in (parameter for parameter in target._schema.arguments if not parameter.kwarg_only):
        kind = str(parameter.type)
        if parameter.name in attrs:
            args.append(attrs.pop(parameter.name))
        elif "Tensor" in kind:
            args.append(list(operands) if kind.startswith("List") else next(operands, None))
        else:
            args.append(parameter.default_value)
    for parameter in reversed(target._schema.arguments[: len(args)]):
        if not parameter.has_default_value() or args[-1] != parameter.default_value:
            break
        args.pop()
    yield target, tuple(args), attrs


def _number(x: Term) -> Any:
    """The Python number, or the size, that a tensor of rank 0 is known to hold."""
    if x.rank:
        return None
    if isinstance(x.facts.value, Literal):
        return x.array.item()
    return x.facts.elements[0] if x.dtype == INT64 and x.facts.elements else None


# Elementwise operators.


def _plain(name: str, term: Term, *operands: Term) -> Spelling:
    return aten(name, *operands)


def _unary(name: str, term: Term, x: Term) -> Spelling | None:
    return aten(name, x) if x.dtype in FLOATS or (x.dtype != BOOL and name in ("abs", "neg", "relu")) else None


for _name, _op in UNARY.items():
    spells(_op)(partial(_unary, _name))
for _name, _op in (LOGIC | {"isnan": ops.IsNaN, "minimum": ops.Min, "maximum": ops.Max}).items():
    spells(_op)(partial(_plain, _name.split()[0]))

# For two tensors, for a tensor and a number, and for a number and a tensor.
BINARY = {
    ops.Add: ("add.Tensor", "add.Tensor", "add.Tensor"),
    ops.Sub: ("sub.Tensor", "sub.Tensor", "rsub.Scalar"),
    ops.Mul: ("mul.Tensor", "mul.Tensor", "mul.Tensor"),
    ops.Div: ("div.Tensor", "div.Tensor", None),
    ops.Mod: ("remainder.Tensor", "remainder.Scalar", None),
    ops.FMod: ("fmod.Tensor", "fmod.Scalar", None),
    ops.Equal: ("eq.Tensor", "eq.Scalar", "eq.Scalar"),
    ops.Less: ("lt.Tensor", "lt.Scalar", "gt.Scalar"),
    ops.LessOrEqual: ("le.Tensor", "le.Scalar", "ge.Scalar"),
}
UNROUNDED = (ops.Add, ops.Sub, ops.Mul, ops.Div)


@spells(*BINARY)
def _binary(term: Term, x: Term, y: Term) -> Spelling | None:
    both, right, left = BINARY[term.op]
    if x.dtype == BOOL:
        return aten(both, x, y) if term.op in (ops.Equal, ops.Less, ops.LessOrEqual) else None
    if term.op is ops.Div and x.dtype not in FLOATS:
        return aten("div.Tensor_mode", x, y, rounding_mode="trunc")
    if (number := _second(term, x, y)) is not None:
        return aten(right, x, other=number)
    return aten(left, y, other=number) if left and (number := _second(term, y, x)) is not None else aten(both, x, y)


def _second(term: Term, tensor: Term, other: Term) -> Any:
    """`other` as a number. One that was read as a number has kept its precision, whatever layout it has been given."""
    value = other.facts.value
    if isinstance(value, Rounded) and value.size == 1 and tensor.rank == term.rank and term.op in UNROUNDED:
        return value.unrounded().item()
    return _number(other)


@spells(ops.Pow)
def _power(term: Term, x: Term, y: Term) -> Spelling | None:
    """PyTorch raises integers to a negative power only if that is a tensor."""
    if x.dtype != y.dtype or x.dtype == BOOL:
        return None
    number = _number(y) if x.dtype in FLOATS or y.bounds.low >= 0 else None
    return aten("pow.Tensor_Tensor", x, y) if number is None else aten("pow.Tensor_Scalar", x, exponent=number)


@spells(ops.Clip)
def _clip(term: Term, x: Term, low: float, high: float) -> Spelling | None:
    number = float if x.dtype in FLOATS else int
    ends = {name: number(end) for name, end in (("min", low), ("max", high)) if math.isfinite(end)}
    return aten("clamp", x, **ends) if ends and x.dtype != BOOL and low < math.inf and high > -math.inf else None


spells(ops.Gelu)(lambda term, x: aten("gelu", x))
spells(ops.TanhGelu)(lambda term, x: aten("gelu", x, approximate="tanh"))
spells(ops.LeakyRelu)(lambda term, x, alpha: aten("leaky_relu", x, negative_slope=float(alpha)))
spells(ops.Elu)(lambda term, x, alpha: aten("elu", x, alpha=float(alpha)))
spells(ops.Softplus)(lambda term, x: aten("softplus", x))
spells(ops.HardSigmoid)(lambda term, x, *line: aten("hardsigmoid", x) if line == (SIXTH, 0.5) else None)
spells(ops.Where)(lambda term, *operands: aten("where.self", *operands))
spells(ops.Cast)(lambda term, x, dtype: aten("to.dtype", x, dtype=dtype))
spells(ops.Identity)(lambda term, x: aten("alias", x))
spells(ops.Fill)(lambda term, value, shape: aten("full", size=shape, fill_value=value.array().item(), dtype=term.dtype))


@spells(ops.Range)
def _range(term: Term, start: Dim, stop: Dim, step: int, dtype: DType) -> Spelling | None:
    """PyTorch refuses a range that ends before it starts."""
    is_ordered = dims.never_negative((stop - start) * step)
    return aten("arange.start_step", start=start, end=stop, step=step, dtype=dtype) if is_ordered else None


# Layout, selecting and joining.


@spells(ops.Reshape)
def _reshape(term: Term, x: Term, shape: Shape) -> Spelling:
    """A -1 saves computing the one dynamic size."""
    can_infer = sum(isinstance(dim, Sym) for dim in shape) == 1 and 0 not in shape
    return aten("reshape", x, shape=tuple(-1 if can_infer and isinstance(dim, Sym) else dim for dim in shape))


@spells(ops.Transpose)
def _transpose(term: Term, x: Term, perm: tuple[int, ...]) -> Spelling:
    moved = [axis for axis, source in enumerate(perm) if axis != source]
    return aten("transpose.int", x, dim0=moved[0], dim1=moved[1]) if len(moved) == 2 else aten("permute", x, dims=perm)


@spells(ops.Expand)
def _expand(term: Term, x: Term, shape: Shape) -> Spelling:
    had = (None,) * (term.rank - x.rank) + x.shape
    return aten("expand", x, size=tuple(-1 if dim == own else dim for dim, own in zip(term.shape, had)))


@spells(ops.Slice)
def _slice(term: Term, x: Term, windows: Any) -> Spelling | None:
    taken = [(axis, *own) for axis, own in enumerate(windows) if own != WHOLE]
    if taken and all(own in (WHOLE, window(-1, -END, -1, n)) for own, n in zip(windows, x.shape)):
        return aten("flip", x, dims=tuple(axis for axis, *_ in taken))
    if not taken or any(step < 0 for *_, step in taken):
        return None
    return aten("slice.Tensor", x, **dict(zip(("dim", "start", "end", "step"), zip(*taken))))


@spells(ops.Gather)
def _gather(term: Term, x: Term, indices: Term, axis: int) -> Spelling | None:
    """Of these, only `select` and `index` count a negative index from the end."""
    if (number := _number(indices)) is not None:
        return aten("select.int", x, dim=axis, index=number)
    if indices.dtype not in (INT32, INT64):
        return None
    if indices.bounds.low >= 0 and indices.rank == 1:
        return aten("index_select", x, indices, dim=axis)
    return aten("index.Tensor", x, *[None] * axis, indices)


@spells(ops.GatherElements)
def _gather_elements(term: Term, x: Term, indices: Term, axis: int) -> Spelling | None:
    return aten("gather", x, indices, dim=axis) if indices.dtype == INT64 and indices.bounds.low >= 0 else None


@spells(ops.Pad)
def _pad(term: Term, x: Term, pads: Sequence[tuple[Dim, Dim]], mode: str, value: Literal) -> Spelling | None:
    first = next((axis for axis, pair in enumerate(pads) if pair != (0, 0)), x.rank - 1)
    if mode == "constant":
        amounts = tuple(amount for pair in reversed(pads[first:]) for amount in pair)
        return aten("constant_pad_nd", x, pad=amounts, value=value.array().item())
    name = next((theirs for theirs, ours in PAD_MODES.items() if ours == mode), None)
    if name is None or first < 2 or x.rank > 5 or x.dtype not in FLOATS:
        return None
    return aten("pad", x, pad=tuple(amount for pair in reversed(pads[2:]) for amount in pair), mode=name)


spells(ops.Tile)(lambda term, x, repeats: aten("repeat", x, repeats=repeats))
spells(ops.Concat)(lambda term, operands, axis: aten("cat", *operands, dim=axis))
spells(ops.Split)(lambda term, x, axis, sizes: aten("split_with_sizes", x, split_sizes=sizes, dim=axis))


# Reductions and layers.


@spells(*ops.REDUCTIONS)
def _reduce(term: Term, x: Term, axes: tuple[int, ...], keep: bool) -> Spelling | None:
    if not axes or x.dtype == BOOL:
        return None
    if term.op is ops.ReduceSum:  # narrow integers would be summed as int64
        return aten("sum.dim_IntList", x, dim=axes, keepdim=keep, **({} if x.dtype in FLOATS else {"dtype": x.dtype}))
    if term.op is ops.ReduceProd:
        return aten("prod.dim_int", x, dim=axes[0], keepdim=keep, dtype=x.dtype) if len(axes) == 1 else None
    if term.op is ops.ReduceMean:
        return aten("mean.dim", x, dim=axes, keepdim=keep) if x.dtype in FLOATS else None
    return aten("amax" if term.op is ops.ReduceMax else "amin", x, dim=axes, keepdim=keep)


@spells(statistics.ReduceL1, statistics.ReduceL2, statistics.ReduceLogSumExp)
def _statistic(term: Term, x: Term, axes: tuple[int, ...], keep: bool) -> Spelling | None:
    if not axes or x.dtype not in FLOATS:
        return None
    if term.op is statistics.ReduceLogSumExp:
        return aten("logsumexp", x, dim=axes, keepdim=keep)
    return aten("linalg_vector_norm", x, ord=1 if term.op is statistics.ReduceL1 else 2, dim=axes, keepdim=keep)


@spells(statistics.ArgMax, statistics.ArgMin)
def _position(term: Term, x: Term, axis: int, keep: bool, last: bool) -> Spelling | None:
    return None if last or x.dtype == BOOL else aten(term.op.name.lower(), x, dim=axis, keepdim=keep)


spells(statistics.CumSum)(lambda term, x, axis, *odd: None if any(odd) else aten("cumsum", x, dim=axis, dtype=x.dtype))
spells(ops.Softmax)(lambda term, x, axis: aten("softmax.int", x, dim=axis))
spells(ops.LogSoftmax)(lambda term, x, axis: aten("log_softmax.int", x, dim=axis))
spells(ops.MatMul)(lambda term, a, b: None if a.dtype == BOOL else aten("matmul", a, b))
spells(Linear)(lambda term, operands: aten("linear", *operands))


@spells(ops.Gemm, ops.ScaledGemm)
def _gemm(term: Term, operands: list[Term], flip_a: bool, flip_b: bool, alpha: float = 1) -> Spelling | None:
    a, b, *addend = operands
    if flip_a or flip_b or not addend:
        return None
    return aten("addmm", *addend, a, b, **({} if alpha == 1 else {"alpha": float(alpha)}))


def _steps(sliding: Sliding) -> dict[str, Any] | None:
    """PyTorch pads both ends of an axis alike."""
    if len(sliding.pads) > 3 or any(before != after for before, after in sliding.pads):
        return None
    return {"stride": sliding.strides, "padding": tuple(before for before, _ in sliding.pads)}


@spells(ops.Conv, ops.BiasedConv, ops.ConvTranspose, ops.BiasedConvTranspose)
def _convolution(term: Term, x: Term, *_: Any) -> Spelling | None:
    sliding, groups, *extra = term.attrs
    if (steps := _steps(sliding)) is None or x.dtype not in FLOATS:
        return None
    attrs = {**steps, "dilation": sliding.dilations, "groups": groups}
    if not extra:
        return aten(f"conv{x.rank - 2}d", *term.args, **attrs)
    return aten(f"conv_transpose{x.rank - 2}d" + ".input" * (x.rank > 3), *term.args, **attrs, output_padding=extra[0])


@spells(ops.MaxPool, ops.AveragePool)
def _pool(term: Term, x: Term, kernel: tuple[int, ...], sliding: Sliding, *count_pads: bool) -> Spelling | None:
    steps = _steps(sliding)
    if steps is None or x.dtype not in FLOATS or any(2 * pad > size for pad, size in zip(steps["padding"], kernel)):
        return None
    if not count_pads:
        return aten(f"max_pool{len(kernel)}d", x, kernel_size=kernel, **steps, dilation=sliding.dilations)
    if max(sliding.dilations) > 1:
        return None
    return aten(f"avg_pool{len(kernel)}d", x, kernel_size=kernel, **steps, count_include_pad=count_pads[0])


@spells(ops.Resize)
def _resize(term: Term, x: Term, lengths: Any, method: Interpolation) -> Spelling | None:
    name, size = UPSAMPLERS[method.mode].get(x.rank - 2), term.shape[2:]
    if name is None or x.dtype not in FLOATS or lengths[:2] != (None, None):
        return None
    if method.mode == "nearest":
        is_ours = method[:3] == NEAREST[:3] and is_whole_ratio(x.shape[2:], size)
        return aten(f"{name}.vec", x, output_size=size) if is_ours else None
    if method.spacing not in ("half_pixel", "align_corners") or method.cubic != Interpolation().cubic:
        return None
    return aten(f"{name}.vec", x, output_size=size, align_corners=method.spacing == "align_corners")


@spells(ops.LayerNorm, ops.RMSNorm)
def _norm(term: Term, x: Term, scale: Term, *rest: Any) -> Spelling:
    *shift, _, epsilon = rest
    given = (None if part.bounds.only == neutral else part for part, neutral in zip((scale, *shift), (1, 0)))
    return aten("layer_norm" if shift else "rms_norm", x, *given, normalized_shape=scale.shape, eps=float(epsilon))


@spells(ops.BatchNorm)
def _batch_norm(term: Term, *args: Any) -> Spelling:
    return aten("batch_norm", *term.args, training=False, momentum=0.0, eps=float(args[-1]), cudnn_enabled=True)


@spells(ops.FusedAttention)
def _attention(term: Term, operands: list[Term], scale: float, causal: bool) -> Spelling:
    query, key, *_ = operands
    flags = {"is_causal": causal, "enable_gqa": query.shape[1] != key.shape[1]}
    given = {name: True for name, flag in flags.items() if flag}
    return aten("scaled_dot_product_attention", *operands, scale=float(scale), **given)
