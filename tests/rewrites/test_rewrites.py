"""What each family of rules reaches: the operators that are left of a small graph, and the same values."""

# ruff: noqa: B008

import math

import numpy as np
import pytest
from little_models import SIZES, given, left_of, op, weight

END = 2**63 - 1
X, Y, WIDE = given("n", 4), given("n", 4), given("n", 64)
CUBE, IMAGE, MASK = given("m", "n", 4), given("m", 4, 6, 6), given("n", 4, dtype="bool")
INTS, W, BIAS, KERNEL = given("n", 4, dtype="int64"), weight(4, 4), weight(4), weight(4, 4, 3, 3)
CHANNELS, POSITIVE = weight(4, 1, 1), weight(4, low=0.5)
PIXELS = given("m", 4, 6, 6, dtype="int8")


def numbers(x):
    """Floats that cannot be NaN."""
    return op.Cast(x, to=1)


def index(*items):
    return np.array(items[0] if len(items) == 1 else items, np.int64)


def cat(*parts, axis=1):
    return op.Concat(*parts, axis=axis)


def halves(x, axis=1):
    return op.Split(x, axis=axis, num_outputs=2, results=2)


def quantized(x, scale=0.05):
    return op.DequantizeLinear(op.QuantizeLinear(x, scale, np.int8(0)), np.float32(scale), np.int8(0))


LAYOUT = {
    "through unary and binary": (lambda x=X, y=Y: (op.Relu(x.t(1, 0)) + y.t(1, 0)).t(1, 0), "Add Relu"),
    "through softmax": (lambda x=CUBE: op.Softmax(x.t(0, 2, 1), axis=1).t(0, 2, 1), "Softmax"),
    "into softmax": (lambda x=CUBE: op.Softmax(x.t(0, 2, 1), axis=2).t(0, 2, 1), "Softmax"),
    "into a reduction": (lambda x=CUBE: op.ReduceSum(x.t(2, 0, 1), [0], keepdims=0), "ReduceSum"),
    "around a reduction": (lambda x=IMAGE: op.ReduceSum(x.t(0, 2, 3, 1), [3]).t(0, 3, 1, 2), "ReduceSum"),
    "around a maximum": (lambda x=PIXELS: op.ReduceMax(numbers(x).t(0, 2, 3, 1), [3]).t(0, 3, 1, 2), "Cast ReduceMax"),
    "through a concatenation": (lambda x=X, y=Y: cat(x.t(1, 0), y.t(1, 0), axis=0).t(1, 0), "Concat"),
    "through a split": (lambda x=X: [part.t(1, 0) for part in halves(x.t(1, 0), 0)], "Split"),
    "through a slice": (lambda x=X: x.t(1, 0).cut(1, 3, 0).t(1, 0), "Slice"),
    "through a gather": (lambda x=X: op.Gather(x.t(1, 0), [3, 0, 0]).t(1, 0), "Gather"),
    "into a gather of one row": (lambda x=CUBE: op.Gather(x.t(2, 0, 1), index(1)), "Gather"),
    "through a pad": (lambda x=X: op.Pad(x.t(1, 0), [1, 0, 2, 0]).t(1, 0), "Pad"),
    "through a tile": (lambda x=X: op.Tile(x.t(1, 0), [2, 3]).t(1, 0), "Tile"),
    "through where": (lambda c=MASK, x=X: op.Where(c.t(1, 0), x.t(1, 0), 0).t(1, 0), "Where"),
    "through prelu": (lambda x=IMAGE, s=BIAS: op.PRelu(x.t(0, 2, 3, 1), s).t(0, 3, 1, 2), "PRelu"),
    "through selu": (lambda x=X: op.Selu(x.t(1, 0)).t(1, 0), "Selu"),
    "through mish": (lambda x=X: op.Mish(x.t(1, 0)).t(1, 0), "Mish"),
    "through tan": (lambda x=X: op.Tan(x.reshape(-1)).reshape(-1, 4), "Tan"),
    "channels last around two convolutions": (
        lambda x=IMAGE, w=KERNEL, b=BIAS: op.Conv(op.Relu(op.Conv(x, w).t(0, 2, 3, 1) + b).t(0, 3, 1, 2), w),
        "Conv Conv Relu",
    ),
    "reshapes through unary": (lambda x=X: op.Tanh(x.reshape(-1, 2, 2)).reshape(-1, 4), "Tanh"),
    "reshapes through binary": (lambda x=X, y=Y: (x.reshape(-1) * y.reshape(-1)).reshape(-1, 4), "Mul"),
    "reshapes through where": (lambda c=MASK, x=X: op.Where(c.reshape(-1), x.reshape(-1), 0).reshape(-1, 4), "Where"),
    "reshapes through softmax": (lambda x=given(2, 3, 4): op.Softmax(x.reshape(6, 4)).reshape(2, 3, 4), "Softmax"),
    "reshapes through a reduction": (
        lambda x=given(2, 3, 4): op.ReduceSum(x.reshape(6, 4), [1]).reshape(2, 3, 1),
        "ReduceSum",
    ),
    "a reshape into a reduction": (lambda x=IMAGE: op.ReduceSum(x.reshape(0, 4, 36), [2], keepdims=0), "ReduceSum"),
    "reshapes through a concatenation": (
        lambda x=X, y=Y: op.Squeeze(cat(op.Unsqueeze(x, [0]), op.Unsqueeze(y, [0]), axis=2), [0]),
        "Concat",
    ),
    "reshapes through a slice": (lambda x=X: op.Squeeze(op.Unsqueeze(x, [0]).cut(1, 3, 2), [0]), "Slice"),
    "reshapes through a pad": (lambda x=X: op.Squeeze(op.Pad(op.Unsqueeze(x, [0]), [0, 0, 1, 0, 0, 1]), [0]), "Pad"),
    "reshapes through a product": (lambda x=given(2, 3, 4), w=W: (x.reshape(6, 4) @ w).reshape(2, 3, 4), "MatMul"),
    "reshapes through a batched product": (
        lambda x=given(2, 3, 4, 5), y=given(2, 3, 5, 4): (x.reshape(6, 4, 5) @ y.reshape(6, 5, 4)).reshape(2, 3, 4, 4),
        "MatMul",
    ),
    "unsqueezed around a product": (lambda x=X, w=W: op.Squeeze(op.Unsqueeze(x, [0]) @ w, [0]), "MatMul"),
    "around a layer norm": (
        lambda x=CUBE, s=BIAS: op.LayerNormalization(x.t(1, 0, 2), s, s).t(1, 0, 2),
        "LayerNormalization",
    ),
    "leading ones": (lambda x=CUBE, y=given(4): op.Unsqueeze(y, [0, 1]) - x, "Sub"),
    "pools of one": (
        lambda x=PIXELS: op.AveragePool(op.MaxPool(numbers(x), kernel_shape=[1, 1]), kernel_shape=[1, 1]),
        "Cast",
    ),
    "a resize by one": (lambda x=IMAGE: op.Relu(op.Resize(x, None, np.ones(4, "float32"))), "Relu"),
    "a resize to the same sizes": (
        lambda x=IMAGE: op.Relu(op.Resize(x, None, None, op.Shape(x), mode="linear")),
        "Relu",
    ),
    "a transposed weight": (lambda x=CUBE, w=W: x @ w.t(1, 0), "MatMul"),
    "transposes into gemm": (lambda x=given(4, "n"), y=given(5, 4), b=weight(5): x.t(1, 0) @ y.t(1, 0) + b, "Gemm"),
    "a transposed gemm": (lambda x=given(3, 4), y=given(4, 5): (x @ y).t(1, 0), "Gemm"),
    "a mean after a transpose": (lambda x=IMAGE: op.ReduceMean(x.t(0, 2, 3, 1), [1, 2], keepdims=0), "ReduceMean"),
}

INDEXING = {
    "slices on two axes": (lambda x=X: x.cut(1, END, 0).cut(0, 2, 1), "Slice"),
    "slices from the end": (lambda x=X: x.cut(0, -1, 0).cut(0, -1, 0), "Slice"),
    "slices from both ends": (lambda x=X: x.cut(1, END, 0).cut(0, -1, 0), "Slice"),
    "reversed twice": (lambda x=X: op.Relu(x.cut(-1, -END, 0, -1).cut(-1, -END, 0, -1)), "Relu"),
    "a slice to the length": (lambda x=X: op.Relu(op.Slice(x, [0], op.Shape(x, end=1), [0])), "Relu"),
    "a slice of a dynamic concatenation": (
        lambda x=X, y=given("m", 4): op.Relu(op.Slice(cat(x, y, axis=0), [0], op.Shape(x, end=1), [0])),
        "Relu",
    ),
    "the static end of a concatenation": (
        lambda x=X, y=given(2, 4): op.Relu(cat(x, y, axis=0).cut(-2, END, 0)),
        "Relu",
    ),
    "a split of a concatenation": (lambda x=X, y=Y: op.Mul(*halves(cat(x, y))), "Mul"),
    "a concatenation of a split": (lambda x=X: op.Relu(cat(*halves(x))), "Relu"),
    "a split of a split": (lambda x=X: [*halves((parts := halves(x))[0]), parts[1]], "Split"),
    "slices that tile": (lambda x=X: [x.cut(0, 1, 1), x.cut(1, 3, 1), x.cut(3, 4, 1)], "Split"),
    "nested concatenations": (lambda x=X, y=Y: cat(x, cat(y, x), y), "Concat"),
    "constants side by side": (lambda x=given(2, 4), a=W, b=W: cat(cat(x, a, axis=0), b, axis=0), "Concat"),
    "a gather of a gather": (lambda x=X: op.Gather(op.Gather(x, [3, 1, 0], axis=1), [2, 0], axis=1), "Gather"),
    "a permutation and its inverse": (
        lambda x=X: op.Relu(op.Gather(op.Gather(x, [1, 2, 3, 0], axis=1), [3, 0, 1, 2], axis=1)),
        "Relu",
    ),
    "a gather of everything": (lambda x=X: op.Relu(op.Gather(x, [0, 1, 2, 3], axis=1)), "Relu"),
    "a gather of a stack": (
        lambda x=X, y=Y: op.Relu(op.Gather(cat(op.Unsqueeze(x, [0]), op.Unsqueeze(y, [0]), axis=0), index(1))),
        "Relu",
    ),
    "a gather of a new axis": (lambda x=X: op.Relu(op.Gather(op.Unsqueeze(x, [1]), index(0), axis=1)), "Relu"),
    "a squeezed slice": (lambda x=X: op.Squeeze(x.cut(2, 3, 1), [1]), "Gather"),
    "a gather of a slice": (lambda x=X: op.Gather(x.cut(1, 4, 1), [2, 0], axis=1), "Gather"),
    "gathers side by side": (lambda x=X: cat(op.Gather(x, [3, 1], axis=1), op.Gather(x, [0, 2], axis=1)), "Gather"),
    "a sum of slices": (lambda x=X, y=Y: x.cut(0, 2, 1) + y.cut(0, 2, 1), "Add Slice"),
    "a product by halves": (lambda x=X, y=Y: cat(*map(op.Mul, halves(x), halves(y))), "Mul"),
    "two tables": (lambda i=INTS, v=W, w=W: op.Gather(v, i) + op.Gather(w, i), "Gather"),
    "pads": (lambda x=X: op.Pad(op.Pad(x, [1, 0, 0, 1]), [0, 2, 1, 0]), "Pad"),
    "a pad cut off again": (lambda x=X: op.Relu(op.Pad(x, [1, 0, 2, 0]).cut(1, -2, 0)), "Relu"),
    "a pad undone by a pad": (lambda x=X: op.Relu(op.Pad(op.Pad(x, [0, 1, 0, 1]), [0, -1, 0, -1])), "Relu"),
    "expands": (lambda x=given(1, 4): op.Expand(op.Expand(x, [3, 4]), [2, 3, 4]), "Expand"),
    "an expand before a sum": (lambda x=X, b=given(4): x + op.Expand(b, op.Shape(x)), "Add"),
    "an expand before a product": (lambda x=given(2, 3, 4), y=given(4, 5): x @ op.Expand(y, [2, 4, 5]), "MatMul"),
    "a slice of an expand": (lambda x=given("n", 1): op.Relu(op.Expand(x, [1, 4]).cut(0, 1, 1)), "Relu"),
    "tiles": (lambda x=X: op.Tile(op.Tile(x, [2, 1]), [1, 3]), "Tile"),
    "a tile of ones": (lambda x=X: op.Relu(op.Tile(x, [1, 1])), "Relu"),
    "a tile before a sum": (lambda x=X, y=given("n", 1): x + op.Tile(y, [1, 4]), "Add"),
    "a slice of a product": (lambda x=X, w=weight(4, 8): (x @ w).cut(0, 4, 1), "MatMul"),
    "one scale on both halves": (lambda x=X, y=Y, s=given(1): cat(x * s, y * s), "Concat Mul"),
}

ALGEBRA = {
    "shifts": (lambda x=X: (x + 1.5 - 0.25) + 3, "Add"),
    "scales": (lambda x=X: 3 * (x / 4) * 0.5, "Mul"),
    "scales that cancel": (lambda x=X: op.Relu(x * 4 / 4), "Relu"),
    "constants apart in a sum": (
        lambda x=X, y=Y, w=W: op.Relu((op.Relu(x @ w) + 1) + y + 2),
        "Add Add MatMul Relu Relu",
    ),
    "constants apart in a product": (lambda x=X, y=Y: (x * 2) * (y * 3), "Mul Mul"),
    "constants apart in a chain of products": (lambda x=X, y=Y: ((x * 2) * y) * 3, "Mul Mul"),
    "constants apart in a difference": (
        lambda x=X, w=W: (op.Sin(x @ w) + 1) - (op.Cos(x @ w) + 3),
        "Add Cos MatMul Sin Sub",
    ),
    "constants apart in a quotient": (lambda x=X, y=given("n", 4, low=1): (x * 2) / (y * 4), "Div Mul"),
    "a constant over a scale": (lambda x=given("n", 4, low=1): 3 * (2 / x), "Div"),
    "from a constant twice": (lambda x=X: 1 - (3 - x), "Add"),
    "doubled and halved": (lambda x=X, w=W: ((v := x @ w) + v) * 0.5, "MatMul"),
    "three times": (lambda x=X: x + x + x, "Mul"),
    "like terms": (lambda x=X: x * 2 + x * 3 - x, "Mul"),
    "like terms apart": (lambda x=X, y=Y: (x * 2 + y) + x * 3, "Add Mul"),
    "a common factor": (lambda x=X, y=Y, z=X: x * z + z * y, "Add Mul"),
    "a common factor of three": (lambda x=X, y=Y, z=X, u=X: x * z + z * y + u * z, "Add Add Mul"),
    "a common denominator": (lambda x=X, y=Y, z=given("n", 4, low=1): x / z - y / z, "Div Sub"),
    "negations of a product": (lambda x=X, y=Y: -x * -y, "Mul"),
    "negations of a quotient": (lambda x=X, y=given("n", 4, low=1): -x / -y, "Div"),
    "negations of a sum": (lambda x=X, y=Y: -(-x + -y), "Add"),
    "negations of a matrix product": (lambda x=X, y=given(4, 4): -(-x @ y), "MatMul"),
    "negations around an odd function": (lambda x=X: -op.Tanh(-x), "Tanh"),
    "a negation in an even function": (lambda x=X: op.Cos(-x) + (-x) ** 2, "Add Cos Pow"),
    "negations around a maximum": (lambda x=X, y=Y: -op.Max(-x, -y), "Min"),
    "a flattened global pool": (lambda x=PIXELS: op.Flatten(op.GlobalMaxPool(numbers(x))), "Cast ReduceMax"),
    "negations around a reduction": (lambda x=PIXELS: -op.ReduceMax(-numbers(x), [1]), "Cast ReduceMin"),
    "negations in a comparison": (lambda x=X, y=Y: -x < -y, "Less"),
    "a minus one": (lambda x=X, y=Y: y + x * -1, "Sub"),
    "scales around a sum": (lambda x=X: op.ReduceSum(x * 2, [1]) * 3, "Mul ReduceSum"),
    "a sum over its count": (lambda x=X: op.ReduceSum(x, [1]) / 4, "ReduceMean"),
    "a sum of sums": (lambda x=X, y=Y: op.ReduceSum(x, [1]) + op.ReduceSum(y, [1]), "Add ReduceSum"),
    "sums": (lambda x=CUBE: op.ReduceSum(op.ReduceSum(x, [2], keepdims=0), [1], keepdims=0), "ReduceSum"),
    "integers that cancel": (lambda x=INTS, y=INTS: op.Abs((x + y) - x), "Abs"),
    "integer constants": (lambda x=INTS: (x + 3) * 2 - 6, "Mul"),
    "idempotent functions": (lambda x=X: op.Floor(op.Floor(op.Abs(op.Abs(op.Relu(op.Relu(x)))))), "Floor Relu"),
    "rounding a whole number": (lambda x=X: op.Ceil(op.Round(x)), "Round"),
    "a sign of a sign": (lambda x=X: op.Sign(op.Sign(x)), "Sign"),
    "a power of zero": (lambda x=X, y=Y: x**0 * op.Relu(y), "Relu"),
    "a square of an absolute value": (lambda x=X: op.Abs(x) ** 2, "Pow"),
    "the logarithm of a softmax": (lambda x=X: op.Log(op.Softmax(x)), "LogSoftmax"),
    "a spelled softmax": (
        lambda x=X: (e := op.Exp(x - op.ReduceMax(x, [1]))) / op.ReduceSum(e, [1]),
        "Softmax",
    ),
    "a spelled softmax of masked scores, shifted by their maximum": (
        lambda x=X: (
            (e := op.Exp((s := x + np.float32([0, -np.inf, 0, 0])) - op.ReduceMax(s, [1]))) / op.ReduceSum(e, [1])
        ),
        "Add Softmax",
    ),
    "a softmax of what is shifted by its maximum": (lambda x=X: op.Softmax(x - op.ReduceMax(x, [1])), "Softmax"),
    "the cheaper order of products": (lambda x=WIDE, a=weight(64, 64), b=weight(64, 2): x @ a @ b, "MatMul"),
    "products that are outputs": (
        lambda x=given("n", 4), y=given(4, 4), w=W: [x @ (a := op.Sin(y @ w)), x @ (b := op.Cos(y @ w)), x @ (a + b)],
        "Add Cos MatMul MatMul MatMul Sin",
    ),
    "products on the right that are outputs": (
        lambda x=given(4, 4), y=X, w=W: [(a := op.Sin(y @ w)) @ x, (b := op.Cos(y @ w)) @ x, (a - b) @ x],
        "Cos MatMul MatMul MatMul Sin Sub",
    ),
    "a product with the identity": (lambda x=X: op.Relu(x @ np.eye(4, dtype="float32")), "Relu"),
    "a product with zeros": (lambda x=X, y=Y: op.Relu(y + x @ np.zeros((4, 4), "float32")), "Relu"),
}

LOGIC = {
    "not not": (lambda a=MASK, b=MASK: ~~a & b, "And"),
    "de morgan": (lambda a=MASK, b=MASK: ~(~a | ~b), "And"),
    "de morgan with one negation": (lambda a=MASK, b=MASK: ~(~a & b), "Not Or"),
    "a contradiction": (lambda a=MASK, x=X, y=Y: op.Relu(op.Where(a & ~a, x, y)), "Relu"),
    "a tautology": (lambda a=MASK, x=X, y=Y: op.Relu(op.Where(a | ~a, x, y)), "Relu"),
    "xor with itself": (lambda a=MASK, b=MASK: ~(op.Xor(a, a) | b), "Not"),
    "xor with true": (lambda a=MASK: ~op.Xor(a, True) & a, "Identity"),
    "equal to true": (lambda a=MASK, x=X, y=Y: op.Where(op.Equal(a, True), x, y), "Where"),
    "equal to false": (lambda a=MASK, x=X, y=Y: op.Where(op.Equal(a, False), x, y), "Where"),
    "a repeated conjunct": (lambda a=MASK, b=MASK: (a & b) & a, "And"),
    "a common conjunct": (lambda a=MASK, b=MASK, c=MASK: (a & b) | (a & c), "And Or"),
    "a negated comparison of integers": (lambda x=INTS, y=INTS: ~(x < y), "LessOrEqual"),
    "less or equal": (lambda x=X, y=Y: (x < y) | op.Equal(x, y), "LessOrEqual"),
    "an integer equals itself": (lambda i=INTS, x=X, y=Y: op.Relu(op.Where(op.Equal(i, i), x, y)), "Relu"),
    "nothing is less than itself": (lambda x=X, y=Y: op.Relu(op.Where(x < x, x, y)), "Relu"),
    "a comparison by range": (lambda x=X, y=Y: op.Tanh(op.Where(op.Relu(x) < -1, x, y)), "Tanh"),
    "a choice of booleans": (lambda a=MASK, b=MASK: ~op.Where(a, np.float32(1), np.float32(0)).to("bool"), "Not"),
    "a mask by arithmetic": (lambda x=X, a=MASK: x + (1 - a.to("float32")) * -100, "Add Where"),
    "a mask cast and compared": (lambda a=MASK, x=X: op.Where(a.to("float32") > 0.5, x, 0), "Where"),
    "a choice of the greater integer": (lambda x=INTS, y=INTS: op.Where(x > y, x, y), "Max"),
    "a choice that is a relu": (lambda x=X: op.Where(x < 0, 0, x), "Relu"),
    "a choice that is a leaky relu": (lambda x=X: op.Where(x > 0, x, x * 0.125), "LeakyRelu"),
    "a choice that is an absolute value": (lambda x=X: op.Where(x < 0, -x, x), "Abs"),
    "a function of both choices": (lambda a=MASK, x=X, y=Y: op.Where(a, op.Tanh(x), op.Tanh(y)), "Tanh Where"),
    "a scale of two constant choices": (lambda a=MASK: op.Where(a, 2, 3) * 4 + 1, "Where"),
    "a maximum and a minimum": (lambda x=X: op.Min(op.Max(x, 0), 6), "Clip"),
    "a relu and a clip": (lambda x=X: op.Clip(op.Relu(x), -1, 6), "Clip"),
    "maxima with vectors": (lambda x=X, a=BIAS, b=BIAS: op.Max(op.Max(x, a), b), "Max"),
    "a repeated maximum": (lambda x=X, y=Y: op.Max(op.Max(x, y), x), "Max"),
    "a minimum that absorbs": (lambda x=INTS, y=INTS: op.Abs(op.Min(op.Max(x, y), x)), "Abs"),
    "a clip of a sigmoid": (lambda x=X: op.Clip(op.Sigmoid(x), -1, 2), "Sigmoid"),
    "a widening cast and back": (lambda x=X: op.Relu(x.to("float64").to("float32")), "Relu"),
    "casts around a transpose": (
        lambda x=given("n", 4, dtype="float16"): x.to("float32").t(1, 0).to("float16"),
        "Transpose",
    ),
    "a cast of indices": (lambda i=given("n", dtype="int32"), w=W: op.Gather(w, i.to("int64")), "Gather"),
}


def batch_norm(x, s, b):
    return op.BatchNormalization(x, s, b, b, s)


def layer_norm(x, s, b):
    centred = x - op.ReduceMean(x, [-1])
    return centred / op.Sqrt(op.ReduceMean(centred * centred, [-1]) + 1e-5) * s + b


WEIGHTS = {
    "around a product": (lambda x=X, w=W, a=BIAS, b=BIAS: ((op.Sin(x @ w) * a + b) @ w - a) / 3, "Gemm MatMul Sin"),
    "around a gemm": (lambda x=X, w=W, b=BIAS: op.Gemm(x * 2, w, b, transB=1, alpha=0.5, beta=2.0) * b + 1, "Gemm"),
    "a weight on the left": (lambda x=given(4, "n"), w=W, s=weight(4, 1): (w @ (x * s)) * s, "MatMul"),
    "a scale between two inputs": (lambda x=given(3, 4), y=given(4, 5): (x @ y) * 0.5, "Gemm"),
    "a batch norm after a gemm": (lambda x=X, w=W, s=POSITIVE, b=BIAS: batch_norm(op.Gemm(x, w, b), s, b), "Gemm"),
    "a batch norm before a gemm": (
        lambda x=X, w=W, s=POSITIVE, b=BIAS: op.Gemm(batch_norm(op.Sin(x @ w), s, b), w, b),
        "Gemm MatMul Sin",
    ),
    "a batch norm before a convolution": (
        lambda x=IMAGE, w=KERNEL, s=POSITIVE, b=BIAS: op.Conv(batch_norm(op.Sin(op.Conv(x, w)), s, b), w),
        "Conv Conv Sin",
    ),
    "two batch norms": (
        lambda x=IMAGE, s=POSITIVE, b=BIAS: batch_norm(batch_norm(x, s, b), s, b),
        "BatchNormalization",
    ),
    "a scale after a batch norm": (
        lambda x=IMAGE, s=POSITIVE, b=BIAS, c=CHANNELS: batch_norm(x, s, b) * c + c,
        "BatchNormalization",
    ),
    "around a convolution": (
        lambda x=IMAGE, w=KERNEL, b=BIAS, c=CHANNELS: op.Conv((op.Sin(op.Conv(x, w)) - c) / 2, w, b) * c + c,
        "Conv Conv Sin",
    ),
    "a scale through a pool": (
        lambda x=IMAGE, w=KERNEL, c=CHANNELS: op.AveragePool(op.Conv(x, w), kernel_shape=[2, 2]) * c,
        "AveragePool Conv",
    ),
    "a scale through a global pool": (
        lambda x=IMAGE, w=KERNEL, c=CHANNELS: op.GlobalAveragePool(op.Conv(x, w)) * c,
        "Conv GlobalAveragePool",
    ),
    "a scale of a sum of products": (lambda x=X, y=Y, v=W, w=W: (x @ v + y @ w) * 3, "Gemm MatMul"),
    "a scale of a table": (lambda i=INTS, w=W: op.Gather(w, i) * 8, "Gather"),
    "a norm's scale and shift": (
        lambda x=X, s=BIAS, b=BIAS, w=W: (op.LayerNormalization(x, s, b) * s + b) @ w + b,
        "Gemm LayerNormalization",
    ),
    "a spelled norm before a product": (
        lambda x=X, s=BIAS, w=W: (x / op.Sqrt(op.ReduceMean(x * x, [-1]) + 1e-5) * s) @ w,
        "Add Div MatMul Mul ReduceMean Sqrt",
    ),
    "two gemms of two inputs": (lambda x=X, y=Y, v=W, w=W, b=BIAS: op.Gemm(x, v, b) + op.Gemm(y, w, b), "Gemm Gemm"),
    "a bias on both sides of a sum": (lambda x=CUBE, y=CUBE, w=W, b=POSITIVE: x @ w + b + y + b, "Add Add MatMul"),
    "one kernel on two inputs": (lambda x=IMAGE, y=IMAGE, w=KERNEL: op.Conv(x, w) + op.Conv(y, w), "Add Conv"),
    "a difference of convolutions": (lambda x=IMAGE, v=KERNEL, w=KERNEL: op.Conv(x, v) - op.Conv(x, w), "Conv"),
    "padding": (lambda x=IMAGE, w=KERNEL: op.Conv(op.Pad(x, [0, 0, 1, 0, 0, 0, 1, 2]), w, pads=[1, 0, 0, 0]), "Conv"),
    "two linear layers": (lambda x=X, v=W, w=W, b=BIAS: op.Gemm(op.Gemm(x, v, b), w, b, transB=1), "Gemm"),
    "two convolutions": (
        lambda x=IMAGE, w=KERNEL, v=weight(4, 4, 1, 1), b=BIAS: op.Conv(op.Conv(x, w, b), v, b),
        "Conv",
    ),
    "a pointwise convolution first": (
        lambda x=IMAGE, w=KERNEL, v=weight(4, 4, 1, 1), b=BIAS: op.Conv(op.Conv(x, v, b), w, b),
        "Conv",
    ),
    "parallel products": (lambda x=X, u=W, v=W, w=W, b=BIAS: [x @ u + b, x @ v + b, x @ w + b], "Gemm Split"),
    "concatenated products": (lambda x=X, v=W, w=W, b=BIAS: cat(op.Relu(x @ v + b), op.Relu(x @ w)), "Gemm Relu"),
    "summed products": (lambda x=X, v=W, w=W, b=BIAS: op.Gemm(x, v, b) + op.Gemm(x, w, b), "Gemm"),
    "a batched product and its input": (lambda x=CUBE, w=W: x @ w + x, "MatMul"),
    "a low-rank update": (lambda x=X, w=W, a=weight(4, 2), b=weight(2, 4): x @ w + (x @ a @ b) * 0.5, "MatMul"),
    "concatenated convolutions": (
        lambda x=IMAGE, v=KERNEL, w=KERNEL, b=BIAS: cat(op.Conv(x, v, b), op.Conv(x, w)),
        "Conv",
    ),
    "three branches": (
        lambda x=IMAGE, v=weight(4, 4, 1, 1), w=KERNEL, s=POSITIVE, b=BIAS: (
            batch_norm(op.Conv(x, w, pads=[1] * 4), s, b) + batch_norm(op.Conv(x, v), s, b) + batch_norm(x, s, b)
        ),
        "Conv",
    ),
}

SOFTMAX = {
    "a constant shift": (lambda x=X: op.Softmax(x + 3), "Softmax"),
    "a bounded shift by a column": (
        lambda x=X, y=given("n", 1, dtype="bool"): op.Softmax(x - y.to("float32")),
        "Softmax",
    ),
    "a key bias": (lambda q=X, k=given(5, 4), b=BIAS: op.Softmax(q @ (k + b).t(1, 0)), "Gemm Softmax"),
    "a value bias": (
        lambda s=given("n", 5), v=given(5, 4), b=BIAS, w=W: (op.Softmax(s) @ (v + b)) @ w + b,
        "Gemm MatMul Softmax",
    ),
    "rows that sum to one": (lambda x=X: (p := op.Softmax(x)) / op.ReduceSum(p, [1]), "Softmax"),
    "a mask of ones": (lambda x=X: op.Softmax(x + (1 - op.Expand(np.float32(1), op.Shape(x))) * -1e9), "Softmax"),
}

COMPOSITES = {
    "layer norm": (lambda x=CUBE, s=BIAS, b=BIAS: layer_norm(x, s, b), "LayerNormalization"),
    "layer norm by a reciprocal": (
        lambda x=CUBE, s=BIAS, b=BIAS: (
            b + s * ((c := x - op.ReduceMean(x, [-1])) * op.Reciprocal(op.Sqrt(1e-5 + op.ReduceMean(c**2, [-1]))))
        ),
        "LayerNormalization",
    ),
    "layer norm as tensorflow has it": (
        lambda x=CUBE, s=BIAS, b=BIAS: (
            x
            * (
                f := op.Reciprocal(op.Sqrt(op.ReduceMean((c := x - (m := op.ReduceMean(x, [-1]))) * c, [-1]) + 1e-5))
                * s
            )
            + (b - m * f)
        ),
        "LayerNormalization",
    ),
    "rms norm by a power": (
        lambda x=CUBE, s=BIAS: s * (x * (op.ReduceMean(x**2, [-1]) + 1e-6) ** -0.5),
        "RMSNormalization",
    ),
    "rms norm with the scale on the root": (
        lambda x=CUBE, s=BIAS: x * (s / op.Sqrt(op.ReduceMean(x * x, [-1]) + 1e-6)),
        "RMSNormalization",
    ),
    "rms norm by a sum": (
        lambda x=CUBE, s=BIAS: x / op.Sqrt(op.ReduceSum(x * x, [-1]) / 4 + 1e-6) * s,
        "RMSNormalization",
    ),
    "gelu": (lambda x=X: 0.5 * x * (1 + op.Erf(x / math.sqrt(2))), "Gelu"),
    "gelu with the half inside": (lambda x=X: x * (0.5 + 0.5 * op.Erf(x * math.sqrt(0.5))), "Gelu"),
    "gelu over two": (lambda x=X: x * (1 + op.Erf(x / math.sqrt(2))) / 2, "Gelu"),
    "gelu by tanh": (
        lambda x=X: 0.5 * x * (1 + op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))),
        "Gelu",
    ),
    "gelu by tanh, multiplied from the left": (
        lambda x=X: 0.5 * x * (1 + op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        "Gelu",
    ),
    "hard sigmoid": (lambda x=X: op.Clip(x + 3, 0, 6) / 6, "HardSigmoid"),
    "hard sigmoid of any slope": (lambda x=X: op.Clip(x * 0.2 + 0.5, 0, 1), "HardSigmoid"),
    "hard swish": (lambda x=X: x * op.Min(op.Relu(x + 3), 6) / 6, "HardSigmoid Mul"),
    "leaky relu": (lambda x=X: op.Max(x, x * 0.125), "LeakyRelu"),
    "softplus": (lambda x=X: op.Log(op.Exp(x) + 1), "Softplus"),
}

QUANTIZED = {
    "work around a pair": (lambda x=X: quantized(x.t(1, 0).t(1, 0) * 1) + 0, "DequantizeLinear QuantizeLinear"),
    "a pair built twice": (lambda x=X: quantized(x) * quantized(x), "DequantizeLinear Mul QuantizeLinear"),
}

FAMILIES = {"layout": LAYOUT, "indexing": INDEXING, "algebra": ALGEBRA, "logic": LOGIC, "weights": WEIGHTS}
FAMILIES |= {"softmax": SOFTMAX, "composites": COMPOSITES, "quantized": QUANTIZED}


@pytest.mark.parametrize(("family", "name"), [(family, name) for family in FAMILIES for name in FAMILIES[family]])
def test_what_is_left(family, name):
    function, wanted = FAMILIES[family][name]
    assert left_of(function, 23 if family == "composites" else 18) == wanted


def test_each_layer_takes_in_the_scale_of_one_part():
    def layers(x=given("n", 256), v=weight(256, 512), w=weight(256, 512)):
        for matrix in (v, w):
            query, rest = halves(op.Tanh(x) @ matrix)
            x = op.Max(query * 0.125, rest)
        return x

    assert "Mul" not in left_of(layers).split()


def dynamically_quantized(x, *layers):
    q, scale, zero = op.DynamicQuantizeLinear(x, results=3)
    return [op.MatMulInteger(q, w, zero, w_zero).to("float32") * (scale * c) for w, w_zero, c in layers]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("own", ["nothing", "each weight", "each column"])
def test_quantized_products_of_one_input_become_one(dtype, own):
    """`own` says what has a zero point of its own."""
    rng = np.random.default_rng(0)

    def layer(width):
        shape = (width,) if own == "each column" else ()
        zero = None if own == "nothing" else rng.integers(0, 9, shape).astype(dtype)
        return rng.integers(0, 60, (8, width)).astype(dtype), zero, rng.uniform(0.01, 0.1, shape).astype("float32")

    left = left_of(lambda x=given("m", "n", 8): dynamically_quantized(x, layer(4), layer(6), layer(4)))
    assert left == "Cast DynamicQuantizeLinear MatMulInteger Mul Mul Split"


def test_quantized_products_of_two_element_types_stay_apart():
    layers = [(np.full((8, 4), 3, dtype), None, np.float32(0.5)) for dtype in ("int8", "uint8")]
    assert left_of(lambda x=given("n", 8): dynamically_quantized(x, *layers)).count("MatMulInteger") == 2


def test_products_that_the_runtime_could_not_run_as_one_stay_apart():
    def products(q=given("n", 8, dtype="int8"), scale=given()):
        return [op.MatMulInteger(q, np.full((8, 4), i, np.uint8)).to("float32") * (scale * 0.5) for i in (1, 2)]

    assert left_of(products).count("MatMulInteger") == 2


def residual_convolutions(x=given("m", 16, "n"), v=weight(16, 16, 7), w=weight(16, 16, 5), b=weight(16)):
    x = x + op.Conv(op.Tanh(x), v, b, pads=[3, 3])
    return x + op.Conv(op.Tanh(x), w, pads=[6, 2], dilations=[2])


def test_long_sequences_are_convolved_as_images():
    left = left_of(residual_convolutions, typical_sizes={"n": 4000})
    assert left == "Add Add Conv Conv Squeeze Tanh Tanh Unsqueeze"


def test_short_sequences_stay_sequences():
    assert left_of(residual_convolutions) == "Add Add Conv Conv Tanh Tanh"


def test_sizes_of_a_resize_are_known():
    def resized(x=given(1, 1, "n"), y=given(1, 1, "m")):
        z = op.Resize(x, None, None, op.Shape(y))
        return z + op.Expand(np.float32(0), op.Shape(y))

    assert left_of(resized, sizes=SIZES[:3]) == "Resize Shape"
