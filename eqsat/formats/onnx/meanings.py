"""What ONNX's operators mean in the core vocabulary, in every opset from 7 on."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto

from eqsat import ops
from eqsat.formats.onnx.nodes import schema_of
from eqsat.formats.onnx.tensors import dtype_of
from eqsat.graph import Constant, Dim, Mismatch, Node, Shape, dims
from eqsat.graph.constants import Literal, literal
from eqsat.graph.limits import MAX_RANK
from eqsat.graph.types import FLOAT16, FLOAT32, FLOATS, INT64, INTEGERS, UNKNOWN, broadcast_shapes
from eqsat.ops import Op, Sliding, Term, statistics
from eqsat.ops.blocks import DepthToSpace, SpaceToDepth
from eqsat.ops.einsum import einsum
from eqsat.ops.facts import concrete
from eqsat.ops.format import Scope
from eqsat.ops.grids import Grids, Run, assigned, selected
from eqsat.ops.indexing import rows_at
from eqsat.ops.reductions import spatial_axes
from eqsat.ops.selecting import Scatter
from eqsat.ops.windows import WHOLE, window
from eqsat.targets.onnx_runtime.kernels import COMPUTED

OLDEST_OPSET = 7


@dataclass
class Read:
    """A node, with what is known about its operands. Whatever it cannot answer raises Mismatch."""

    node: Node
    operands: Sequence[Term | None]
    opset: int
    scope: Scope

    def has(self, index: int) -> bool:
        return index < len(self.operands) and self.operands[index] is not None

    def __getitem__(self, index: int) -> Term:
        if not self.has(index) or (operand := self.operands[index]) is None:
            raise Mismatch(f"input {index} is missing")
        return operand

    @property
    def all(self) -> list[Term]:
        return [self[index] for index in range(max(len(self.operands), 1))]

    def attr(self, name: str, default: Any = None) -> Any:
        value = self.node.attrs.get(name, default)
        if value is None:
            raise Mismatch(f"the attribute {name} is missing")
        return value

    def ints(self, name: str, index: int, default: Shape | None = None) -> Shape:
        """A list that is an attribute in old opsets and an input in new ones."""
        if not self.has(index):
            return tuple(self.attr(name, default))
        if (elements := self[index].facts.elements) is None and self[index].shape != (0,):
            raise Mismatch(f"{name} is known only at run time")
        return elements or ()

    def scalar(self, index: int) -> Literal:
        value = self[index].value
        if not isinstance(value, Literal) or value.size != 1:
            raise Mismatch(f"input {index} is no scalar")
        return literal(value.array().reshape(()))

    def axis(self, default: int | None = None, rank: int | None = None) -> int:
        return axes_of([self.attr("axis", default)], self[0].rank if rank is None else rank)[0]


def axes_of(axes: Sequence[Dim], rank: int) -> tuple[int, ...]:
    found = tuple(axis % rank if -rank <= axis < rank else -1 for axis in concrete(tuple(axes)))
    if -1 in found or len(set(found)) < len(found):
        raise Mismatch(f"{list(axes)} are not distinct axes of a value of rank {rank}")
    return found


Meaning = Callable[[Read], Term | None]
# Each operator's meaning, the attributes that it takes into account, and whether it holds for any element type.
MEANINGS: dict[str, tuple[Meaning, frozenset[str], bool]] = {}


def means(names: str, attrs: str = "", any_dtype: bool = False) -> Callable[[Meaning], Meaning]:
    def register(function: Meaning) -> Meaning:
        MEANINGS.update(dict.fromkeys(names.split(), (function, frozenset(attrs.split()), any_dtype)))
        return function

    return register


def meaning(node: Node, operands: Sequence[Term | None], opset: int, scope: Scope) -> Term | None:
    if node.op not in MEANINGS or opset < OLDEST_OPSET or not fits_schema(node, opset):
        return None
    function, modelled, any_dtype = MEANINGS[node.op]
    if not node.attrs.keys() <= modelled:
        return None
    if not any_dtype and any(x is not None and x.dtype not in COMPUTED and x.dtype != UNKNOWN for x in operands):
        return None
    term = function(Read(node, operands, opset, scope))
    if term is not None and (len(term.facts.shape or ()) > MAX_RANK or any(map(_is_negative, term.facts.shape or ()))):
        raise Mismatch("the result has no valid shape")
    return term


def _is_negative(dim: Dim) -> bool:
    return isinstance(dim, int) and dim < 0


_PYTHON_TYPES = {"INT": int, "FLOAT": float, "STRING": str, "TENSOR": Constant, "STRINGS": AttributeProto}


def fits_schema(node: Node, opset: int) -> bool:
    schema = schema_of(node.op, opset)
    if schema is None or not schema.min_input <= len(node.inputs) <= schema.max_input:
        return False
    if not schema.min_output <= len(node.outputs) <= schema.max_output or not all(node.outputs[: schema.min_output]):
        return False
    declared = schema.attributes if node.attrs else {}
    for name, value in node.attrs.items():
        kind = str(declared[name].type).rpartition(".")[2] if name in declared else ""
        if kind == "INTS":
            if not isinstance(value, tuple) or not all(isinstance(item, int) for item in value):
                return False
        elif not isinstance(value, _PYTHON_TYPES.get(kind, ())):
            return False
    return True


# Operators that have the same name and operands here as in the core, and no attribute.
_PLAIN = """Abs Add And Atan Ceil Cos Div Equal Erf Exp Floor HardSwish IsNaN Less LessOrEqual Log MatMul Mish Mul Neg
Not Or Pow PRelu Reciprocal Relu Round Sigmoid Sign Sin Softplus Softsign Sqrt Sub Tan Tanh Where Xor"""
PLAIN: dict[str, Op] = {name: getattr(ops, name) for name in _PLAIN.split()}
means(_PLAIN)(lambda n: PLAIN[n.node.op](*n.all))
means("Identity", any_dtype=True)(lambda n: ops.Identity(n[0]))
means("Greater")(lambda n: ops.Less(n[1], n[0]))
means("GreaterOrEqual")(lambda n: ops.LessOrEqual(n[1], n[0]))
means("Mod", "fmod")(lambda n: (ops.FMod if n.attr("fmod", 0) else ops.Mod)(n[0], n[1]))
means("LeakyRelu", "alpha")(lambda n: ops.LeakyRelu(n[0], n.attr("alpha", float(np.float32(0.01)))))
means("Elu", "alpha")(lambda n: ops.Elu(n[0], n.attr("alpha", 1.0)))
means("HardSigmoid", "alpha beta")(
    lambda n: ops.HardSigmoid(n[0], n.attr("alpha", float(np.float32(0.2))), n.attr("beta", 0.5))
)
means("Selu", "alpha gamma")(
    lambda n: ops.Selu(n[0], n.attr("alpha", 1.6732631921768188), n.attr("gamma", 1.0507010221481323))
)
means("Swish", "alpha")(lambda n: ops.Swish(n[0]) if n.attr("alpha", 1.0) == 1 else None)


@means("Gelu", "approximate")
def _gelu(n: Read) -> Term | None:
    op = {"none": ops.Gelu, "tanh": ops.TanhGelu}.get(n.attr("approximate", "none"))
    return op(n[0]) if op else None


@means("Sum Min Max")
def _variadic(n: Read) -> Term | None:
    op: Op = ops.Add if n.node.op == "Sum" else getattr(ops, n.node.op)
    result, *rest = n.all
    if len(rest) > 8:
        return None
    for operand in rest:
        result = op(result, operand)
    return result if rest else ops.Identity(result)


@means("Cast CastLike", "to saturate round_mode", any_dtype=True)
def _cast(n: Read) -> Term | None:
    dtype = n[1].dtype if n.node.op == "CastLike" else dtype_of(n.attr("to"))
    if dtype in COMPUTED and n[0].dtype in COMPUTED:
        return ops.Cast(n[0], dtype)
    return ops.Identity(n[0]) if dtype == n[0].dtype and dtype.name == "bfloat16" else None


@means("Clip", "min max")
def _clip(n: Read) -> Term | None:
    if n.opset < 11 and n.node.attrs.keys() != {"min", "max"}:
        return None  # the missing bound is the largest float, which an infinity exceeds
    if n.opset == 11 and n[0].dtype == FLOAT16 and not (n.has(1) and n.has(2)):
        return None  # ONNX Runtime takes float32's bound there, and the standard float16's
    if n.opset < 11:
        low, high = n.attr("min"), n.attr("max")
    else:
        low, high = (n.scalar(i).array().item() if n.has(i) else end for i, end in ((1, -math.inf), (2, math.inf)))
        if n[0].dtype not in INTEGERS:  # as above
            largest = float(np.finfo(n[0].dtype).max) if n[0].dtype.kind == "f" else math.nan
            low, high = low if n.has(1) else -largest, high if n.has(2) else largest
    return ops.Clip(n[0], low, high) if low == low and high == high else None


@means("Dropout", "ratio seed")
def _dropout(n: Read) -> Term | None:
    return None if n.has(2) and n[2].bounds.only != 0 else ops.Identity(n[0])


@means("Shape", "start end", any_dtype=True)
def _shape(n: Read) -> Term:
    start, end, _ = slice(n.attr("start", 0), n.attr("end", n[0].rank)).indices(n[0].rank)
    return ops.ShapeOf(n[0], start, max(start, end))


means("Size", any_dtype=True)(lambda n: ops.Dims((dims.product(n[0].shape),), ()))


@means("ConstantOfShape", "value")
def _constant_of_shape(n: Read) -> Term | None:
    value = n.attr("value", literal(0, FLOAT32))
    if not isinstance(value, Literal) or value.size != 1:
        return None
    return ops.Expand(ops.const(value.array().reshape(())), n.ints("shape", 0))


@means("Range")
def _range(n: Read) -> Term | None:
    bounds = [x.facts.elements or () for x in n.all]
    if [len(bound) for bound in bounds] != [1, 1, 1] or not isinstance(step := bounds[2][0], int) or not step:
        return None
    return ops.Range(bounds[0][0], bounds[1][0], step, n[0].dtype) if n[0].dtype in INTEGERS else None


@means("Reshape", "allowzero", any_dtype=True)
def _reshape(n: Read) -> Term | None:
    x, wanted, copying = n[0], n.ints("shape", 1), not n.attr("allowzero", 0)
    if x.facts.shape is None:
        return ops.Reshape(x, wanted) if all(isinstance(dim, int) and dim > 0 for dim in wanted) else None
    if wanted.count(-1) > 1 or (copying and 0 in wanted[x.rank :]):
        raise Mismatch(f"{list(wanted)} is no shape for {x.facts.type}")
    shape = tuple(x.shape[i] if dim == 0 and copying else dim for i, dim in enumerate(wanted))
    if copying:
        for dim in shape[x.rank :]:
            n.scope.require_nonzero(dim)  # there is no size to copy
    if copying and may_copy_another_size(x.shape, shape, n.scope):
        return None
    count, rest = dims.product(x.shape), dims.product(dim for dim in shape if dim != -1)
    if any(dims.span(dim)[0] < 0 for dim in shape if dim != -1) and count != rest and not _are_sizes(shape, x.shape):
        return None  # a computed size could be -1
    if -1 in shape:
        if rest == 0:
            return None
        if copying:
            n.scope.require_nonzero(rest)  # or this node would fail
        shape = tuple(dims.floordiv(count, rest) if dim == -1 else dim for dim in shape)
    return ops.Reshape(x, shape)


def _are_sizes(shape: Shape, given: Shape) -> bool:
    return all(dim == -1 or dims.never_negative(dim, given) for dim in shape)


def may_copy_another_size(old: Shape, new: Shape, scope: Scope) -> bool:
    """A computed size that comes to 0 copies the operand's size at its place. Can that run, and change the shape?"""
    causes_old, causes_new = ([*map(scope.zero_causes, shape)] for shape in (old, new))
    if all(causes <= causes_old[i] for i, causes in enumerate(causes_new[: len(old)])):
        return False
    causes = list(frozenset().union(*causes_old, *causes_new))
    if len(causes) > 8:
        return True
    for zero in (set(c) for count in range(len(causes)) for c in itertools.combinations(causes, count + 1)):
        copied = [i for i, causes_of in enumerate(causes_new) if causes_of & zero]
        if not copied or copied[-1] >= len(old):
            continue
        empty = [bool(causes_old[i] & zero) for i in copied]
        if not all(empty) and (any(empty) != (-1 in new) or not any(c & zero for c in causes_old)):
            return True
    return False


@means("Flatten", "axis", any_dtype=True)
def _flatten(n: Read) -> Term:
    axis = n.attr("axis", 1)
    if abs(axis) > n[0].rank:
        raise Mismatch(f"{n[0].facts.type} has no axis {axis}")
    return ops.Reshape(n[0], (dims.product(n[0].shape[:axis]), dims.product(n[0].shape[axis:])))


@means("Squeeze", "axes", any_dtype=True)
def _squeeze(n: Read) -> Term | None:
    x = n[0]
    if n.has(1) or "axes" in n.node.attrs:
        if not (axes := axes_of(n.ints("axes", 1), x.rank)):
            return None  # runtimes disagree on an empty list
    else:
        axes = tuple(i for i, dim in enumerate(concrete(x.shape)) if dim == 1)
    if any(isinstance(x.shape[axis], int) and x.shape[axis] != 1 for axis in axes):
        raise Mismatch(f"axes {list(axes)} of {x.facts.type} are not all of size 1")
    return ops.Reshape(x, tuple(dim for i, dim in enumerate(x.shape) if i not in axes))


@means("Unsqueeze", "axes", any_dtype=True)
def _unsqueeze(n: Read) -> Term:
    given, rest = n.ints("axes", 1), iter(n[0].shape)
    axes = axes_of(given, rank := n[0].rank + len(given))
    return ops.Reshape(n[0], tuple(1 if i in axes else next(rest) for i in range(rank)))


@means("Transpose", "perm", any_dtype=True)
def _transpose(n: Read) -> Term:
    return ops.Transpose(n[0], n.node.attrs.get("perm") or tuple(reversed(range(n[0].rank))))


means("Expand", any_dtype=True)(lambda n: ops.Expand(n[0], broadcast_shapes(n[0].shape, n.ints("shape", 1))))
means("Concat", "axis", any_dtype=True)(lambda n: ops.Concat(n.all, n.axis()))
means("Gather", "axis", any_dtype=True)(lambda n: ops.Gather(n[0], _indices(n[1]), n.axis(0)))


def _indices(term: Term) -> Term:
    if term.dtype not in INTEGERS:
        raise Mismatch(f"indices of {term.facts.type}")
    return term


@means("GatherElements", "axis", any_dtype=True)
def _gather_elements(n: Read) -> Term | None:
    return ops.GatherElements(n[0], _indices(n[1]), n.axis(0)) if n[0].rank == n[1].rank else None


@means("GatherND", "batch_dims")
def _gather_nd(n: Read) -> Term | None:
    x, indices, batch = n[0], _indices(n[1]), n.attr("batch_dims", 0)
    if not 0 <= batch < indices.rank or x.shape[:batch] != indices.shape[:batch]:
        return None
    try:
        runs = Grids(n.scope.definitions).runs(indices)
    except Mismatch:
        (count,) = concrete(indices.shape[-1:])
        if batch or not 0 < count <= x.rank:
            return None
        columns = [indices if count == 1 else indices[..., i : i + 1] for i in range(count)]
        return rows_at(x, [ops.Reshape(column, indices.shape[:-1]) for column in columns])
    if any(run.axis in range(batch) for run in runs):
        return None
    return _applied(selected(x, [*(Run(0, x.shape[i], 1, i) for i in range(batch)), *runs], indices.shape[:-1]))


@means("ScatterND", "reduction")
def _scatter_nd(n: Read) -> Term | None:
    if n.attr("reduction", "none") != "none" or not _indices(n[1]).rank:
        return None
    return _applied(assigned(n[0], Grids(n.scope.definitions).runs(n[1]), n[1].shape[:-1], n[2]))


@means("EyeLike", "dtype k")
def _eye(n: Read) -> Term | None:
    dtype = dtype_of(n.attr("dtype")) if "dtype" in n.node.attrs else n[0].dtype
    is_identity = n[0].rank == 2 and n[0].shape[0] == n[0].shape[1] and not n.attr("k", 0) and dtype in FLOATS
    return ops.DiagonalMatrix(ops.Fill(literal(1, dtype), n[0].shape[:1])) if is_identity else None


@means("OneHot", "axis")
def _one_hot(n: Read) -> Term | None:
    """Only of indices that are sure to be in range: any other gives a row of zeros."""
    indices, classes = n[0], int(n.scalar(1).array())
    is_in_range = indices.dtype == INT64 and 0 <= indices.bounds.low <= indices.bounds.high < classes
    if not is_in_range or n[2].array.tolist() != [0, 1] or n.axis(-1, indices.rank + 1) != indices.rank:
        return None
    return ops.Cast(ops.OneHot(indices, classes), n[2].dtype)


@means("Trilu", "upper")
def _triangle(n: Read) -> Term | None:
    """Only of ones, which is all that the rules can use."""
    offset = n.scalar(1).array().item() if n.has(1) else 0
    return ops.Triangle(n[0], bool(n.attr("upper", 1)), offset) if n[0].bounds.only == 1 else None


@means("ScatterElements", "axis reduction")
def _scatter_elements(n: Read) -> Term | None:
    if n.attr("reduction", "none") == "none":
        return Scatter(n[0], n[1], n[2], n.axis(0))
    is_sum = (
        n.attr("reduction", "none") == "add"
        and n[0].dtype in FLOATS
        and n[0].dtype.itemsize > 2
        and n[1].shape == n[2].shape
    )
    return ops.ScatterAdd(n[0], n[1], n[2], n.axis(0)) if is_sum else None


def _applied(term: Term) -> Term:
    """A meaning has an operator at its top."""
    return term if term.args else ops.Identity(term)


means("Einsum", "equation")(lambda n: _applied(einsum(n.attr("equation"), n.all)) if n[0].dtype in FLOATS else None)


@means("Tile", any_dtype=True)
def _tile(n: Read) -> Term | None:
    repeats = n.ints("repeats", 1)
    return ops.Tile(n[0], repeats) if len(repeats) == n[0].rank else None


@means("Slice", "starts ends axes", any_dtype=True)
def _slice(n: Read) -> Term | None:
    x, starts, ends = n[0], n.ints("starts", 1), n.ints("ends", 2)
    axes = axes_of(n.ints("axes", 3, tuple(range(len(starts)))), x.rank)
    steps = concrete(n.ints("steps", 4, (1,) * len(starts)))
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        return None
    windows = [WHOLE] * x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps):
        if step < 0 and dims.span(end)[0] >= 2**31 - 1:
            return None  # ONNX Runtime reads this as "to the start", and the standard as "nothing"
        windows[axis] = window(start, end, step, x.shape[axis])
    return ops.Slice(x, tuple(windows))


@means("Split", "axis split num_outputs", any_dtype=True)
def _split(n: Read) -> Term | None:
    axis, count = n.axis(0), len(n.node.outputs)
    if n.has(1) or "split" in n.node.attrs:
        sizes = concrete(n.ints("split", 1))
    else:
        (length,) = concrete((n[0].shape[axis],))
        sizes = (share := -(-length // count),) * (count - 1) + (length - share * (count - 1),)
    if len(sizes) != count or min(sizes) < 0:
        return None
    return ops.Split(n[0], axis, sizes) if count > 1 else ops.Identity(n[0])


@means("Pad", "pads mode value")
def _pad(n: Read) -> Term | None:
    x, amounts, mode = n[0], n.ints("pads", 1), n.attr("mode", "constant")
    axes = axes_of(n.ints("axes", 3, tuple(range(x.rank))), x.rank)
    if len(amounts) != 2 * len(axes) or mode not in ("constant", "reflect", "edge", "wrap") or x.dtype not in COMPUTED:
        return None
    pads = dict(zip(axes, zip(amounts, amounts[len(axes) :])))
    value = n.scalar(2) if n.has(2) else literal(n.attr("value", 0), x.dtype)
    return ops.Pad(x, tuple(pads.get(axis, (0, 0)) for axis in range(x.rank)), mode, value)


@means("ReduceSum ReduceProd ReduceMean ReduceMax ReduceMin", "axes keepdims noop_with_empty_axes")
def _reduce(n: Read) -> Term | None:
    axes = tuple(sorted(axes_of(n.ints("axes", 1, ()), n[0].rank)))
    if not axes and (n.attr("noop_with_empty_axes", 0) or not n[0].rank):
        return ops.Identity(n[0])
    result: Term = getattr(ops, n.node.op)(n[0], axes or tuple(range(n[0].rank)), bool(n.attr("keepdims", 1)))
    return result


@means(" ".join(op.name for op in statistics.NORMS), "axes keepdims noop_with_empty_axes")
def _norm_reduction(n: Read) -> Term | None:
    axes = tuple(sorted(axes_of(n.ints("axes", 1, ()), n[0].rank)))
    if n[0].dtype not in FLOATS or not n[0].rank or (not axes and n.attr("noop_with_empty_axes", 0)):
        return None
    op: Op = getattr(statistics, n.node.op)
    return op(n[0], axes or tuple(range(n[0].rank)), bool(n.attr("keepdims", 1)))


@means("ArgMax ArgMin", "axis keepdims select_last_index")
def _position(n: Read) -> Term:
    op: Op = getattr(statistics, n.node.op)
    return op(n[0], n.axis(0), bool(n.attr("keepdims", 1)), bool(n.attr("select_last_index", 0)))


@means("CumSum", "exclusive reverse")
def _running_sum(n: Read) -> Term | None:
    if len(axes := axes_of(n.ints("axis", 1), n[0].rank)) != 1:
        return None
    return statistics.CumSum(n[0], axes[0], bool(n.attr("exclusive", 0)), bool(n.attr("reverse", 0)))


@means("InstanceNormalization", "epsilon")
def _instance_norm(n: Read) -> Term:
    return statistics.InstanceNorm(*n.all, n.attr("epsilon", float(np.float32(1e-5))))


@means("DepthToSpace SpaceToDepth", "blocksize mode")
def _blocks(n: Read) -> Term | None:
    size, mode = n.attr("blocksize"), n.attr("mode", "DCR")
    if n.node.op == "SpaceToDepth":
        return SpaceToDepth(n[0], size) if mode == "DCR" else None
    return DepthToSpace(n[0], size, mode == "CRD") if mode in ("DCR", "CRD") else None


@means("GlobalAveragePool GlobalMaxPool")
def _global_pool(n: Read) -> Term:
    if n.node.op == "GlobalMaxPool":
        return ops.GlobalMaxPool(n[0])
    return ops.ReduceMean(n[0], spatial_axes(n[0].facts), True)


@means("Softmax LogSoftmax", "axis")
def _softmax(n: Read) -> Term:
    op: Op = getattr(ops, n.node.op)
    x, axis = n[0], n.axis(1 if n.opset < 13 else -1)
    if n.opset >= 13 or axis == x.rank - 1:
        return op(x, axis)
    rows = ops.Reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    return ops.Reshape(op(rows, axis), x.shape)


@means("Gemm", "alpha beta transA transB")
def _gemm(n: Read) -> Term | None:
    flips, alpha, beta = (
        (bool(n.attr("transA", 0)), bool(n.attr("transB", 0))),
        n.attr("alpha", 1.0),
        n.attr("beta", 1.0),
    )
    if alpha == 1 and (beta == 1 or not n.has(2)):
        return ops.Gemm([n[i] for i in range(2 + n.has(2))], *flips)
    if n[0].dtype != FLOAT32 or not alpha or not beta:
        return None
    product: Term = ops.Gemm([n[0], n[1]], *flips) * alpha
    return product + n[2] * float(beta) if n.has(2) else product


@means("MatMulInteger")
def _integer_matmul(n: Read) -> Term:
    return ops.MatMulInteger(n[0], n[1], *(n[i + 2] if n.has(i + 2) else ops.const(0, n[i].dtype) for i in (0, 1)))


def _sliding(n: Read, kernel: tuple[int, ...]) -> Sliding:
    count, automatic = len(kernel), n.attr("auto_pad", "NOTSET")
    strides, dilations = n.attr("strides", (1,) * count), n.attr("dilations", (1,) * count)
    pads = n.attr("pads", (0,) * 2 * count)
    if not (len(strides), len(dilations), len(pads), n[0].rank) == (count, count, 2 * count, count + 2):
        raise Mismatch(f"the attributes do not fit a kernel of {count} axes")
    if min((*kernel, *strides, *dilations), default=0) < 1 or min(pads) < 0 or n.attr("kernel_shape", kernel) != kernel:
        raise Mismatch("the kernel, its steps or its pads are out of range")
    if automatic == "NOTSET" or (automatic == "VALID" and not any(pads)):
        return Sliding(strides, dilations, tuple(zip(pads, pads[count:])))
    if automatic not in ("SAME_UPPER", "SAME_LOWER") or max(dilations) > 1:
        raise Mismatch(f"auto_pad={automatic} is not modelled here")
    if n.node.op == "ConvTranspose":
        rests = n.attr("output_padding", (0,) * count)
    else:
        rests = [0 if stride == 1 else -concrete((size,))[0] % stride for size, stride in zip(n[0].shape[2:], strides)]
    totals = [rest + size - stride for rest, size, stride in zip(rests, kernel, strides)]
    return Sliding(strides, dilations, _halves(totals, automatic == "SAME_UPPER"))


def _halves(totals: Sequence[int], more_at_end: bool) -> tuple[tuple[int, int], ...]:
    if min(totals, default=-1) < 0:
        raise Mismatch("runtimes disagree on automatic padding below zero")
    halves = ((total // 2, total - total // 2) for total in totals)
    return tuple((a, b) if more_at_end else (b, a) for a, b in halves)


@means("Conv ConvTranspose", "auto_pad dilations group kernel_shape pads strides output_padding output_shape")
def _conv(n: Read) -> Term | None:
    kernel, groups = concrete(n[1].shape[2:]), n.attr("group", 1)
    if groups < 1 or concrete(n[1].shape)[0] % groups:
        return None
    op: Op = getattr(ops, "Biased" * n.has(2) + n.node.op)
    operands, sliding = [n[i] for i in range(2 + n.has(2))], _sliding(n, kernel)
    if n.node.op == "Conv":
        result = op(*operands, sliding, groups)
        for size in result.shape[2:]:
            n.scope.require_nonzero(size)  # the kernel must fit into the padded input
        return result
    if n.opset < 11 and (n.attr("auto_pad", "NOTSET").startswith("SAME") or "output_shape" in n.node.attrs):
        return None  # the standard then put the odd pad on the other side, and runtimes do not
    extra = n.attr("output_padding", (0,) * len(kernel))
    if len(wanted := n.attr("output_shape", ())) == len(kernel):
        full = concrete(op(*operands, sliding._replace(pads=((0, 0),) * len(kernel)), groups, extra).shape[2:])
        pads = _halves([a - b for a, b in zip(full, wanted)], n.attr("auto_pad", "NOTSET") == "SAME_UPPER")
        return op(*operands, sliding._replace(pads=pads), groups, extra)
    return None if wanted else op(*operands, sliding, groups, extra)


def _ends_on_a_step(x: Term, kernel: tuple[int, ...], sliding: Sliding) -> bool:
    """Whether the last window ends where the padded axis does, and starts within `x`, so that nothing is rounded."""
    axes = zip(sliding.rooms(x.shape[2:], kernel), sliding.strides, kernel, sliding.pads)
    return all(dims.exact_quotient(room, step) is not None and after < size for room, step, size, (_, after) in axes)


@means("MaxPool AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads storage_order strides")
def _pool(n: Read) -> Term | None:
    sliding = _sliding(n, kernel := n.attr("kernel_shape"))
    if n.attr("ceil_mode", 0) and not _ends_on_a_step(n[0], kernel, sliding):
        return None
    if n.node.op == "MaxPool":
        return ops.MaxPool(n[0], kernel, sliding)
    return ops.AveragePool(n[0], kernel, sliding, bool(n.attr("count_include_pad", 0)))


@means("BatchNormalization", "epsilon momentum spatial training_mode")
def _batch_norm(n: Read) -> Term | None:
    if len(n.node.outputs) > 1 or n.attr("training_mode", 0) or not n.attr("spatial", 1):
        return None
    return ops.BatchNorm(*n.all, n.attr("epsilon", float(np.float32(1e-5))))


@means("LayerNormalization RMSNormalization", "axis epsilon stash_type")
def _norm(n: Read) -> Term | None:
    attrs = n[0].rank - n.axis(-1), n.attr("epsilon", float(np.float32(1e-5)))
    if n.attr("stash_type", 1) != 1 or n[0].dtype not in COMPUTED:
        return None
    if n.node.op == "RMSNormalization":
        return ops.RMSNorm(n[0], n[1], *attrs)
    return ops.LayerNorm(n[0], n[1], n[2] if n.has(2) else ops.Fill(literal(0, n[0].dtype), n[1].shape), *attrs)


@means("Attention", "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap")
def _attention(n: Read) -> Term | None:
    """The plain form: no cache, no causal mask, and no row that a mask could hide whole, which would give zeros."""
    operands, (q, k, v) = n.all, (n[i] for i in range(3))
    if len(operands) > 4 or len(n.node.outputs) > 1 or n.attr("is_causal", 0) or n.attr("softcap", 0.0):
        return None
    heads = (n.attr("q_num_heads"), n.attr("kv_num_heads")) if q.rank == 3 else None
    if q.dtype not in FLOATS or min(heads or (1,)) < 1 or any(x.dtype != q.dtype for x in operands):
        return None
    for mask in operands[3:]:
        if mask.bounds.low <= np.finfo(q.dtype).min or mask.shape[-2:] != (q.shape[-2], k.shape[-2]):
            return None
    width = concrete(q.shape[-1:])[0] // (heads[0] if heads else 1)
    scale = n.attr("scale", 1 / math.sqrt(max(width, 1)))
    return ops.Attention([q, k, v, *operands[3:]], scale, heads) if scale > 0 else None


@means("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim")
def _rotary(n: Read) -> Term | None:
    if n.has(3) or n.attr("interleaved", 0) or n.attr("rotary_embedding_dim", 0) or n[0].rank not in (3, 4):
        return None
    heads = n.attr("num_heads") if n[0].rank == 3 else 0
    half = concrete(n[0].shape[-1:])[0] / max(heads, 1) / 2
    is_plain = n[1].shape == n[2].shape == (n[0].shape[0], n[0].shape[-2], half) and (heads > 0 or n[0].rank == 4)
    return ops.Rotary(n[0], n[1], n[2], heads) if is_plain else None
