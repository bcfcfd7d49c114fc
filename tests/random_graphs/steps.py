"""Single operators, in all the spellings that ONNX allows. Each step takes the builder and a value to go on from."""

import numpy as np

from eqsat.formats.onnx.tensors import code_of
from eqsat.graph import dims
from eqsat.graph.constants import literal
from eqsat.graph.types import BOOL, FLOAT32, INT32, INT64, replaced
from eqsat.ops.bounds import Bounds
from eqsat.ops.draws import DTYPES
from eqsat.ops.facts import concrete
from eqsat.ops.windows import END

STEPS = []
FUNCTIONS = """Neg Neg Relu Relu Abs Identity Sigmoid Tanh Erf Exp Log Sqrt Reciprocal Floor Ceil Round Sign Sin Cos
Atan Softplus Softsign LeakyRelu Elu HardSigmoid HardSwish Gelu IsNaN IsInf Dropout Selu Mish Tan"""
ARITHMETIC = "Add Add Add Add Sub Sub Mul Mul Mul Mul Div Min Max Sum Mean Pow Mod PRelu"
COMPARISONS = "Less LessOrEqual Greater GreaterOrEqual Equal"


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def partner(b, x, dtype=None):
    """Something to combine with `x` element by element, which may be the larger of the two."""
    dtype, shape = dtype or x.dtype, b.draw.narrowed(x.shape)
    if b.chance(0.08):
        shape = (b.pick(1, 1, 2), *(b.draw.size() if dim == 1 else dim for dim in x.shape))
    return b.weight(dtype, shape) if b.chance(0.5) else b.having(dtype, shape)


def some_axes(b, rank):
    return b.rng.sample(range(rank), b.rng.randint(1, min(rank, b.pick(1, 1, 3))))


@step(5)
def unary(b, x):
    return b.op("Not" if x.dtype == BOOL else b.pick(*FUNCTIONS.split()), x)


@step(12)
def binary(b, x):
    op = b.pick(*("And Or Xor Equal" if x.dtype == BOOL else COMPARISONS if b.chance(0.15) else ARITHMETIC).split())
    if op == "Pow":
        return b.op(op, x, b.const(b.pick(2, 2, 3, 1, 0, 0.5, -0.5, -1), b.pick(x.dtype, x.dtype, FLOAT32, INT64)))
    if op in ("Div", "Mod") and x.dtype.kind != "f":
        divisor = b.const(b.pick(1, 2, 3, -2, 4), x.dtype)
        return b.op(op, x, divisor, fmod=b.pick(0, 1) if op == "Mod" else None)
    if op == "PRelu" and x.dtype.kind != "f":  # ONNX Runtime has that only in some opsets
        op = "Mul"
    count = b.pick(0, 1, 1, 1, 2) if op in ("Min", "Max", "Sum") else 1
    operands = [x, *(partner(b, x) for _ in range(count))]
    return b.op(op, *operands[:: b.pick(1, 1, -1) if op != "PRelu" else 1], fmod=1 if op == "Mod" else None)


@step(2)
def where(b, x):
    mask = b.op(b.pick(*COMPARISONS.split()), x, partner(b, x)) if b.chance(0.4) else partner(b, x, BOOL)
    return b.op("Where", mask, *[x, partner(b, x)][:: b.pick(1, -1)])


@step(3)
def cast(b, x):
    dtype = b.pick(*DTYPES, np.dtype(np.int16), np.dtype(np.uint32), np.dtype(np.uint64))
    if x.dtype.kind == "f" and dtype.kind in "iu":  # undefined out of range
        x = b.op("Where", b.op("Less", b.op("Abs", x), 100), b.op("Abs", x), 0)
    return b.op("CastLike", x, b.weight(dtype, ())) if b.chance(0.1) else b.op("Cast", x, to=code_of(dtype))


@step(2)
def clip(b, x):
    low, high = b.pick(None, 0, 0, 1, -1, 3), b.pick(None, 6, 1, 2)
    if b.opset >= 11:
        return b.op("Clip", x, low, high)
    return b.op("Clip", x, **{name: float(end) for name, end in (("min", low), ("max", high)) if end is not None})


@step(5)
def reshape(b, x):
    return b.reshape(x, b.draw.regrouped(x.shape))


@step(3)
def squeeze(b, x):
    ones = [b.signed(axis, x.rank) for axis, dim in enumerate(x.shape) if dim == 1 and b.chance(0.8)]
    if b.chance(0.2):
        return b.op("Flatten", x, axis=b.rng.randint(-x.rank * (b.opset >= 11), x.rank))
    if ones:
        return b.op("Squeeze", x) if b.chance(0.15) else b.listed("Squeeze", x, {"axes": ones})
    rank = x.rank + b.pick(1, 1, 2)
    return b.listed("Unsqueeze", x, {"axes": [b.signed(a, rank) for a in b.rng.sample(range(rank), rank - x.rank)]})


@step(5)
def transpose(b, x):
    return b.op("Transpose", x, perm=b.draw.permutation(x.rank) if x.rank and b.chance(0.9) else None)


@step(2)
def expand(b, x):
    if b.chance(0.3):
        return b.op("Tile", x, b.vector([b.pick(1, 1, 1, 2, b.draw.dim()) for _ in x.shape]))
    shape = [b.draw.dim() if dim == 1 else b.pick(dim, 1) for dim in (*[1] * b.pick(0, 0, 1), *x.shape)]
    return b.op("Expand", x, b.vector(shape))


@step(4)
def slice_(b, x):
    axes, lists = some_axes(b, x.rank), {"starts": [], "ends": []}
    steps = [b.pick(1, 1, 1, 1, 1, 2, -1, -2) if b.opset >= 10 else 1 for _ in axes]
    for axis, stride in zip(axes, steps):
        marks = (0, 1, 1, 2, 3, -1, -2, -9, 9, x.shape[axis], x.shape[axis] - 1, b.draw.dim(), -b.draw.dim())
        lists["starts"].append(b.pick(*marks, *[0 if stride > 0 else -1] * 10))
        lists["ends"].append(b.pick(*marks, *[END if stride > 0 else -END] * 8, 2**31 - 1))
    lists["axes"] = [b.signed(axis, x.rank) for axis in axes]
    return b.listed("Slice", x, lists | ({"steps": steps} if set(steps) != {1} else {}))


@step(3)
def concat(b, x):
    axis = b.draw.axis(x.rank)
    lengths = [b.pick(x.shape[axis], b.draw.dim()) for _ in range(b.pick(1, 1, 1, 2, 0))]
    parts = [x, *(b.having(x.dtype, replaced(x.shape, axis, length)) for length in lengths)]
    return b.op("Concat", *b.rng.sample(parts, len(parts)), axis=b.signed(axis, x.rank))


@step(2)
def split(b, x):
    axis = b.draw.axis(x.rank)
    (length,), first = concrete((x.shape[axis],)), b.pick(1, 1, 2, 0)
    first = min(first, length)  # a negative size can make ONNX Runtime end the process
    if length % 2 == 0 and length and b.chance(0.5):
        parts = b.op("Split", x, results=2, axis=axis, num_outputs=2 if b.opset >= 18 else None)
    else:
        parts = b.listed("Split", x, {"split": [first, length - first]}, results=2, axis=b.signed(axis, x.rank))
    if b.chance(0.4):
        return b.op("Concat", *(b.pick(unary, binary, lambda b, x: x)(b, part) for part in parts), axis=axis)
    return parts[0]


@step(3)
def gather(b, x):
    axis, dtype = b.draw.axis(x.rank), b.pick(INT64, INT64, INT32)
    length = x.shape[axis] if isinstance(x.shape[axis], int) and x.shape[axis] else 1
    low, elementwise = -length * (b.opset >= 11), b.chance(0.15)
    shape = replaced(x.shape, axis, b.draw.size()) if elementwise else b.draw.shape(b.pick(0, 1, 1, 2))
    if b.chance(0.15) and not elementwise:
        indices = b.op("Range", 0, b.scalar(b.pick(x.shape[axis], length)), 1)
    elif dims.is_static(shape) and b.chance(0.7):
        first, count = b.rng.randrange(low, length), int(np.prod(shape))
        taken = [b.rng.randrange(low, length) for _ in range(count)] if b.chance(0.5) else first + np.arange(count)
        indices = b.const(np.minimum(taken, length - 1).reshape(shape), dtype)
    else:
        indices = b.input(dtype, shape, Bounds(low, length - 1))
    return b.op("GatherElements" if elementwise else "Gather", x, indices, axis=b.signed(axis, x.rank))


@step(2)
def pad(b, x):
    mode = b.pick(*["constant"] * 5, "edge", "reflect", "wrap" if b.opset >= 19 else "edge")
    amounts = (0, 0, 1, 1, 2, -1, b.draw.dim()) if mode == "constant" and b.chance(0.3) else (0, 1)
    pads = [b.pick(*amounts) if axis >= x.rank - 2 else 0 for axis in (*range(x.rank), *range(x.rank))]
    if b.opset >= 11 and b.chance(0.4):
        return b.op("Pad", x, b.vector(pads), b.weight(x.dtype, ()), mode=mode)
    return b.listed("Pad", x, {"pads": pads}, mode=mode)


@step(3)
def reduce(b, x):
    op = "Reduce" + b.pick("Sum", "Sum", "Mean", "Mean", "Max", "Min", "Prod", "L2", "SumSquare")
    if b.chance(0.15):
        noop = b.pick(None, 1) if b.opset >= 18 else None
        return b.op(op, x, keepdims=b.pick(0, None), noop_with_empty_axes=noop)
    return b.listed(op, x, {"axes": [b.signed(a, x.rank) for a in some_axes(b, x.rank)]}, keepdims=b.pick(0, 1, None))


@step(2)
def softmax(b, x):
    return b.op(b.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=b.signed(b.draw.axis(x.rank), x.rank))


@step(5)
def product(b, x):
    columns = b.pick(x.shape[-1], b.draw.size(), b.draw.size(), 24)
    if x.rank == 2 and b.chance(0.4):
        flip_a, flip_b = b.chance(0.2), b.chance(0.4)
        w = b.having(x.dtype, (x.shape[not flip_a], columns)[:: -1 if flip_b else 1])
        addend = [b.having(x.dtype, b.draw.narrowed((x.shape[flip_a], columns)))] * b.pick(1, 1, 0)
        alpha, beta = (b.pick(None, None, None, 0.5, 2.0, 0.0) for _ in range(2))
        return b.op("Gemm", x, w, *addend, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)
    if isinstance(x.shape[-1], int) and b.chance(0.6):
        return b.op("MatMul", x, b.weight(x.dtype, (x.shape[-1], columns)[: b.pick(2, 2, 2, 2, 1)]))
    if b.chance(0.3):
        return b.op("MatMul", b.having(x.dtype, (columns, x.shape[-2])), x)
    return b.op("MatMul", x, b.having(x.dtype, (*b.draw.narrowed(x.shape[:-2]), x.shape[-1], columns)))


def sliding(b, kernel, dilates=True):
    attrs = {"kernel_shape": kernel, "strides": [b.pick(1, 1, 1, 2) for _ in kernel]}
    if b.chance(0.15):
        return attrs | {"auto_pad": b.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    pads = b.pick(None, [size // 2 for size in kernel] * 2, [b.rng.randrange(size) for size in kernel * 2])
    return attrs | {"pads": pads, "dilations": [b.pick(1, 2) for _ in kernel] if dilates and b.chance(0.15) else None}


@step(1)
def conv(b, x):
    (channels,), kernel = concrete(x.shape[1:2]), [b.pick(1, 1, 3, 3, 2) for _ in x.shape[2:]]
    groups = b.pick(1, 1, max(channels, 1), 2 - channels % 2)
    outputs = b.pick(channels, groups * b.draw.size())
    bias = [b.weight(x.dtype, (outputs,))] * b.pick(0, 1)
    is_transposed = b.chance(0.2)
    w = b.weight(
        x.dtype, (*((channels, outputs // groups) if is_transposed else (outputs, channels // groups)), *kernel)
    )
    return b.op("ConvTranspose" if is_transposed else "Conv", x, w, *bias, group=groups, **sliding(b, kernel))


@step(1)
def pool(b, x):
    op, kernel = b.pick("MaxPool", "AveragePool"), [b.pick(1, 2, 3) for _ in x.shape[2:]]
    if b.chance(0.25):
        return b.op("Global" + op, x)
    counts = b.pick(0, 1) if op == "AveragePool" else None
    ceil = 1 if b.opset >= 10 and b.chance(0.15) else None
    return b.op(op, x, count_include_pad=counts, ceil_mode=ceil, **sliding(b, kernel, b.opset >= 19))


@step(1)
def batch_norm(b, x):
    parameters = [b.weight(x.dtype, concrete(x.shape[1:2]), low) for low in (-np.inf, -np.inf, -np.inf, 0.25)]
    return b.op("BatchNormalization", x, *parameters, epsilon=b.pick(None, 0.01))


@step(2)
def from_shape(b, x):
    """Arithmetic on a shape, whose result is a shape again."""
    sizes = b.op("Shape", x, **({"start": b.pick(0, 1, -1, -2)} if b.opset >= 15 and b.chance(0.3) else {}))
    for _ in range(b.pick(0, 1, 2, 3)):
        sizes = b.pick(binary, binary, slice_, concat, gather, cast, where, reduce, unary)(b, sizes)
    if sizes.dtype != INT64 or sizes.rank != 1 or not sizes.facts.elements or b.chance(0.2):
        return b.pick(sizes, b.op("Size", x))
    if b.chance(0.5):
        return b.op("ConstantOfShape", sizes, value=literal([b.pick(0, 1, 2)], b.pick(x.dtype, FLOAT32, BOOL)))
    end = b.op("Gather", sizes, b.const(-1, INT64))
    return b.op("Range", *b.pick((0, end, 1), (1, end, 2), (end, 0, -1), (b.scalar(b.draw.dim()), end, 1)))


@step(2)
def unmodelled(b, x):
    axis = b.draw.axis(x.rank)
    return b.pick(
        lambda: b.op("CumSum", x, b.const(axis, INT64), reverse=b.pick(0, 1), exclusive=b.pick(0, 1)),
        lambda: b.op(b.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=b.pick(0, 1)),
        lambda: b.op("Trilu", b.reshape(x, (*x.shape[:-2], *(1, *x.shape)[-2:])), upper=b.pick(0, 1)),
        lambda: b.op("NonZero", b.op("Cast", x, to=code_of(BOOL))),
        lambda: b.op("TopK", x, b.const([1], INT64), axis=axis, results=2)[0],
        lambda: b.op("Resize", x, None, b.const(replaced([1] * x.rank, axis, b.pick(2, 1.5, 0.6)), FLOAT32)),
        lambda: b.op("Resize", x, None, None, b.vector(replaced(x.shape, x.rank - 1, 5)), mode="linear"),
    )()
