"""What MXNet's operators mean in the core vocabulary at inference, and how MXNet writes the core's."""

import math
from functools import reduce
from typing import Any

import numpy as np

from eqsat import ops
from eqsat.formats import idioms
from eqsat.formats.idioms import floating, single
from eqsat.formats.vocabulary import DTYPES, Call, Ints, Speller, Vocabulary, is_plain
from eqsat.graph import Mismatch, Shape
from eqsat.graph.constants import Literal, literal
from eqsat.graph.types import FLOATS
from eqsat.ops import Sliding, Term
from eqsat.ops.facts import concrete
from eqsat.ops.format import Spelling
from eqsat.ops.windows import END
from eqsat.rules import filled

MXNET = Vocabulary()
means, spells = MXNET.means, MXNET.spells
LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}  # by number of spatial axes
ACTIVATIONS = {
    "relu": ops.Relu,
    "sigmoid": ops.Sigmoid,
    "tanh": ops.Tanh,
    "softrelu": ops.Softplus,
    "softsign": ops.Softsign,
}
# The names for operands of one shape, and those for operands that broadcast.
ARITHMETIC = {
    ops.Add: ("elemwise_add _Plus _plus _add", "broadcast_add broadcast_plus"),
    ops.Sub: ("elemwise_sub _Minus _minus _sub", "broadcast_sub broadcast_minus"),
    ops.Mul: ("elemwise_mul _Mul _mul", "broadcast_mul"),
    ops.Div: ("elemwise_div _Div _div", "broadcast_div"),
    ops.Pow: ("_power _Power", "broadcast_power"),
    ops.Max: ("_maximum _Maximum", "broadcast_maximum"),
    ops.Min: ("_minimum _Minimum", "broadcast_minimum"),
}
REDUCTIONS = dict(zip(("sum", "prod", "mean", "max", "min"), ops.REDUCTIONS))
SELU_ALPHA, SELU_SCALE = float(np.float32(1.6732632)), 1.050701

# Elementwise

idioms.with_scalars(
    MXNET,
    "scalar",
    "is_int",
    {
        ops.Add: ("_plus_scalar _PlusScalar",) * 2,
        ops.Sub: ("_minus_scalar _MinusScalar", "_rminus_scalar _RMinusScalar"),
        ops.Mul: ("_mul_scalar _MulScalar",) * 2,
        ops.Div: ("_div_scalar _DivScalar", "_rdiv_scalar _RDivScalar"),
        ops.Pow: ("_power_scalar _PowerScalar", "_rpower_scalar _RPowerScalar"),
        ops.Max: ("_maximum_scalar _MaximumScalar",) * 2,
        ops.Min: ("_minimum_scalar _MinimumScalar",) * 2,
    },
)
_ARITHMETIC = {name: op for op, names in ARITHMETIC.items() for name in " ".join(names).split()}
means(" ".join(_ARITHMETIC))(lambda n: _ARITHMETIC[n.node.op](*map(floating, n.take(2))))
spells(*ARITHMETIC)(lambda term, x, y: Spelling(ARITHMETIC[term.op][x.shape != y.shape].split()[0], [x, y]))
means("add_n ElementWiseSum", "num_args")(lambda n: reduce(ops.Add, n.take(2, 64)))


def _activation(name: str) -> Speller:
    return lambda term, x: Spelling("Activation", [x], {"act_type": name})


for _name, _op in ACTIVATIONS.items():
    spells(_op)(_activation(_name))
means("Activation", "act_type")(lambda n: op(floating(n.x)) if (op := ACTIVATIONS.get(n.word("act_type"))) else None)
MXNET.plain({"relu": ops.Relu, "sigmoid": ops.Sigmoid, "tanh": ops.Tanh, "softsign": ops.Softsign}, spelled=False)
MXNET.plain({"negative": ops.Neg, "abs": ops.Abs, "exp": ops.Exp, "log": ops.Log, "sqrt": ops.Sqrt, "erf": ops.Erf})
MXNET.plain({"sin": ops.Sin, "cos": ops.Cos, "arctan": ops.Atan, "floor": ops.Floor, "ceil": ops.Ceil})
MXNET.plain({"reciprocal": ops.Reciprocal, "_copy identity BlockGrad stop_gradient": ops.Identity})
means("square")(lambda n: floating(n.x) ** 2)
means("rsqrt")(lambda n: ops.Reciprocal(ops.Sqrt(floating(n.x))))
means("clip", "a_min a_max")(idioms.clipped)
spells(ops.Clip)(idioms.spell_clip)
means("Dropout", "p mode axes cudnn_off")(lambda n: ops.Identity(n.require(mode="training").x))
means("Cast cast", "dtype")(lambda n: ops.Cast(n.x, DTYPES[n.word("dtype")]) if n.word("dtype") in DTYPES else None)
spells(ops.Cast)(lambda term, x, dtype: Spelling("Cast", [x], {"dtype": dtype.name}))
means("zeros_like")(lambda n: filled(n.x, 0))
means("ones_like")(lambda n: filled(n.x, 1))
spells(ops.LeakyRelu)(lambda term, x, alpha: Spelling("LeakyReLU", [x], {"act_type": "leaky", "slope": single(alpha)}))
spells(ops.Elu)(lambda term, x, alpha: Spelling("LeakyReLU", [x], {"act_type": "elu", "slope": single(alpha)}))


@means("hard_sigmoid", "alpha beta")
def _hard_sigmoid(n: Call) -> Term:
    return ops.HardSigmoid(floating(n.x), n.single("alpha", 0.2), n.single("beta", 0.5))


@spells(ops.HardSigmoid)
def _spell_hard_sigmoid(term: Term, x: Term, alpha: float, beta: float) -> Spelling:
    return Spelling("hard_sigmoid", [x], {"alpha": single(alpha), "beta": single(beta)})


@means("LeakyReLU", "act_type slope lower_bound upper_bound")
def _leaky_relu(n: Call) -> Term | None:
    match n.word("act_type", "leaky"):
        case "leaky":
            return ops.LeakyRelu(floating(n.x), n.single("slope", 0.25))
        case "elu":
            return ops.Elu(floating(n.x), n.single("slope", 0.25))
        case "selu":
            return ops.Elu(floating(n.x), SELU_ALPHA) * SELU_SCALE
        case "gelu":
            return ops.Gelu(floating(n.x))
        case "prelu":
            x, slope = n.take(2)
            return idioms.prelu(x, slope if slope.shape == (1,) else idioms.along(slope, x, min(x.rank - 1, 1)))
    return None


@means("_zeros _ones _full", "shape dtype ctx value")
def _fill(n: Call) -> Term | None:
    number = n.number("value") if n.node.op == "_full" else n.node.op == "_ones"
    dtype, shape = DTYPES.get(n.word("dtype", "float32")), n.ints("shape")
    if dtype not in FLOATS or min(shape, default=0) < 1 or n.operands:
        return None
    return ops.Fill(literal(ops.const(number, dtype).array), shape)


@spells(ops.Fill)
def _spell_fill(term: Term, value: Literal, shape: Shape) -> Spelling | None:
    attrs = {"shape": concrete(shape), "dtype": value.dtype.name, "value": value.array().item()}
    return Spelling("_full", [], attrs) if np.isfinite(value.array()) else None


# Layout

means("Flatten flatten")(lambda n: ops.Reshape(n.x, idioms.flattened(n.x).shape))
means("reshape_like")(lambda n: ops.Reshape(n[0], n.take(2)[1].shape))
means("expand_dims", "axis")(lambda n: idioms.unsqueezed(n.x, n.axis(extra=1)))
means("squeeze", "axis")(lambda n: _at_least_a_vector(idioms.squeezed(n.x, n.ints("axis") if n.has("axis") else None)))
means("transpose", "axes")(lambda n: idioms.transposed(n.x, n.ints("axes", ())))
spells(ops.Transpose)(lambda term, x, perm: Spelling("transpose", [x], {"axes": perm}))
means("Concat concat", "num_args dim")(lambda n: idioms.joined(n.take(1, math.inf), n.axis(1, "dim")))
spells(ops.Concat)(lambda term, parts, axis: Spelling("Concat", parts, {"num_args": len(parts), "dim": axis}))
means("stack", "num_args axis")(lambda n: idioms.stacked(n.take(1, math.inf), n.axis(0, extra=1)))
means("tile", "reps")(lambda n: idioms.tiled(n.x, n.ints("reps")))
spells(ops.Tile)(lambda term, x, repeats: Spelling("tile", [x], {"reps": repeats}) if is_plain(repeats) else None)


def _at_least_a_vector(x: Term) -> Term:
    return x if x.rank else ops.Reshape(x, (1,))


@means("Reshape reshape", "shape reverse target_shape keep_highest")
def _reshape(n: Call) -> Term | None:
    n.require(reverse=False, keep_highest=False)
    return idioms.coded_reshape(n.x, n.ints("shape")) if n.ints("shape") else None


@spells(ops.Reshape)
def _spell_reshape(term: Term, x: Term, shape: Shape) -> Spelling:
    if idioms.is_flattening(x, shape):
        return Spelling("Flatten", [x])
    return Spelling("Reshape", [x], {"shape": idioms.reshape_codes(x.shape, shape)})


@means("SwapAxis swapaxes", "dim1 dim2")
def _swap_axes(n: Call) -> Term:
    a, b = n.axis(0, "dim1"), n.axis(0, "dim2")
    return ops.Transpose(n.x, tuple({a: b, b: a}.get(axis, axis) for axis in range(n.x.rank)))


@means("broadcast_to", "shape")
def _broadcast(n: Call) -> Term | None:
    sizes = n.ints("shape")
    fits = len(sizes) == n.x.rank and min(sizes) >= 0
    return ops.Expand(n.x, tuple(size or 1 for size in sizes)) if fits else None


@spells(ops.Expand)
def _spell_broadcast(term: Term, x: Term, shape: Shape) -> Spelling | None:
    sizes = concrete(tuple(0 if old == new else new for old, new in zip(x.shape, term.shape)))
    return Spelling("broadcast_to", [x], {"shape": sizes}) if x.rank == term.rank else None


@means("SliceChannel split", "num_outputs axis squeeze_axis")
def _split(n: Call) -> Term:
    n.require(squeeze_axis=False)
    return idioms.split(n.x, n.axis(1), idioms.equal_parts(n, n.axis(1), n.integer("num_outputs")))


@spells(ops.Split)
def _spell_split(term: Term, x: Term, axis: int, sizes: Ints) -> Spelling | None:
    return Spelling("SliceChannel", [x], {"num_outputs": len(sizes), "axis": axis}) if len(set(sizes)) == 1 else None


@means("slice_axis", "axis begin end")
def _slice_axis(n: Call) -> Term:
    return idioms.sliced(n.x, {n.axis(): (n.integer("begin"), n.integer("end") if n.has("end") else None, 1)})


@means("slice", "begin end step")
def _slice(n: Call) -> Term | None:
    starts, stops, steps = (n.node.attrs.get(name) or () for name in ("begin", "end", "step"))
    if not all(isinstance(part, tuple) and {*map(type, part)} <= {int, type(None)} for part in (starts, stops, steps)):
        return None
    steps = [1 if step is None else step for step in steps] or [1] * len(starts)
    fits = len(starts) == len(stops) == len(steps)
    return idioms.sliced(n.x, dict(enumerate(zip(starts, stops, steps)))) if fits else None


@spells(ops.Slice)
def _spell_slice(term: Term, x: Term, windows: Any) -> Spelling | None:
    starts, stops, steps = (concrete(part) for part in zip(*windows))
    ends = tuple(None if stop == END else stop for stop in stops)
    is_inside = all(
        (start, stop) == (0, None) or (isinstance(length, int) and 0 <= start < length)
        for start, stop, length in zip(starts, ends, x.shape)
    )
    return (
        Spelling("slice", [x], {"begin": starts, "end": ends, "step": steps}) if is_inside and min(steps) > 0 else None
    )


@means("Pad pad", "mode pad_width constant_value")
def _pad(n: Call) -> Term:
    amounts = n.ints("pad_width")
    return idioms.padded(
        floating(n.x), tuple(zip(amounts[::2], amounts[1::2])), n.word("mode"), n.number("constant_value", 0)
    )


@spells(ops.Pad)
def _spell_pad(term: Term, x: Term, pads: Any, mode: str, value: Literal) -> Spelling | None:
    amounts = concrete(sum(pads, ()))
    if mode == "wrap" or x.rank not in (4, 5) or any(amounts[:4]) or min(amounts) < 0 or not np.isfinite(value.array()):
        return None
    return Spelling("Pad", [x], {"mode": mode, "pad_width": amounts, "constant_value": value.array().item()})


@means("UpSampling", "scale sample_type num_args num_filter multi_input_mode workspace")
def _upsampling(n: Call) -> Term | None:
    is_nearest = n.word("sample_type") == "nearest" and n.x.rank == 4
    return idioms.repeated(n.x, (n.integer("scale"),) * 2) if is_nearest else None


@means("Embedding", "input_dim output_dim dtype sparse_grad")
def _embedding(n: Call) -> Term | None:
    indices, table = n.take(2)
    return ops.Gather(table, idioms.clamped(indices, table.shape[0]), 0) if table.rank == 2 else None


@means("take", "axis mode")
def _take(n: Call) -> Term:
    n.require(mode="clip")
    return ops.Gather(n[0], idioms.clamped(n.take(2)[1], n[0].shape[n.axis(0)]), n.axis(0))


# Reductions and normalizations


@means(" ".join(REDUCTIONS), "axis keepdims exclude")
def _reduce(n: Call) -> Term | None:
    axes, exclude = n.ints("axis", ()), n.flag("exclude")
    result = idioms.reduced(REDUCTIONS[n.node.op], floating(n.x), axes, n.flag("keepdims"), exclude)
    return _at_least_a_vector(result) if axes or not exclude else None


@spells(*ops.REDUCTIONS)
def _spell_reduce(term: Term, x: Term, axes: Ints, keep: bool) -> Spelling | None:
    kind = {ops.ReduceMean: "avg", ops.ReduceMax: "max"}.get(term.op)
    if kind and idioms.is_global(x, axes, keep):
        return Spelling("Pooling", [x], {"global_pool": True, "kernel": (1, 1), "pool_type": kind})
    name = term.op.name.removeprefix("Reduce").lower()
    return Spelling(name, [x], {"axis": axes, "keepdims": keep}) if axes else None


@means("softmax log_softmax", "axis temperature dtype use_length")
def _softmax(n: Call) -> Term:
    n.require(temperature=1, dtype=None, use_length=False)
    return (ops.Softmax if n.node.op == "softmax" else ops.LogSoftmax)(floating(n.x), n.axis(-1))


spells(ops.Softmax)(lambda term, x, axis: Spelling("softmax", [x], {"axis": axis}))
spells(ops.LogSoftmax)(lambda term, x, axis: Spelling("log_softmax", [x], {"axis": axis}))


@means("SoftmaxActivation", "mode")
def _softmax_activation(n: Call) -> Term | None:
    """Beyond a matrix, MXNet's kernel and its manual disagree on what an instance is."""
    return ops.Softmax(floating(n.x), 1) if n.word("mode", "instance") == "channel" or n.x.rank == 2 else None


_TRAINING = "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha"


@means("SoftmaxOutput Softmax", f"multi_output preserve_shape {_TRAINING}")
def _softmax_output(n: Call) -> Term:
    if n.flag("multi_output") or n.flag("preserve_shape"):
        return ops.Softmax(floating(n[0]), n.axis(1 if n.flag("multi_output") else -1))
    return idioms.reshaped(ops.Softmax(idioms.flattened(floating(n[0])), 1), n[0].shape)


means("LinearRegressionOutput MAERegressionOutput", "grad_scale")(lambda n: ops.Identity(n[0]))
means("LogisticRegressionOutput", "grad_scale")(lambda n: ops.Sigmoid(floating(n[0])))


@means(
    "BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm",
    "eps momentum fix_gamma use_global_stats output_mean_var axis cudnn_off ndev key",
)
def _batch_norm(n: Call) -> Term:
    x, scale, *rest = n.take(5)
    scale = idioms.uniform(scale, 1) if n.flag("fix_gamma", True) else scale
    # Beside float16 data the parameters are float32.
    parameters = [each if each.dtype == x.dtype else ops.Cast(each, x.dtype) for each in (scale, *rest)]
    return idioms.batch_norm(x, n.axis(1), parameters, n.single("eps", 1e-3))


@spells(ops.BatchNorm)
def _spell_batch_norm(term: Term, *args: Any) -> Spelling | None:
    attrs = {"eps": single(args[-1]), "fix_gamma": False, "use_global_stats": True}
    # cuDNN takes no smaller epsilon, and the statistics must be variables.
    is_usual = args[-1] >= 1e-5 and term.dtype.itemsize > 2 and all(each.facts.value for each in term.args[3:])
    return Spelling("BatchNorm", term.args, attrs) if is_usual else None


means("InstanceNorm", "eps")(lambda n: idioms.instance_norm(n[0], n[1], n.take(3)[2], n.single("eps", 1e-3)))


@means("LRN", "nsize knorm alpha beta")
def _local_response_norm(n: Call) -> Term:
    numbers = n.single("knorm", 2), n.single("alpha", 1e-4), n.single("beta", 0.75)
    return idioms.local_response_norm(n.x, n.integer("nsize"), *numbers)


@means("L2Normalization", "eps mode")
def _unit_length(n: Call) -> Term | None:
    every = tuple(range(floating(n.x).rank))
    axes = {"instance": every[1:], "channel": every[1:2], "spatial": every[2:]}.get(n.word("mode", "instance"))
    return n.x / ops.Sqrt(ops.ReduceSum(n.x**2, axes, True) + n.single("eps", 1e-10)) if axes else None


@means("LayerNorm", "axis eps output_mean_var")
def _layer_norm(n: Call) -> Term | None:
    return ops.LayerNorm(*map(floating, n.take(3)), 1, n.single("eps", 1e-5)) if n.axis(-1) == n[0].rank - 1 else None


@spells(ops.LayerNorm)
def _spell_layer_norm(term: Term, x: Term, scale: Term, shift: Term, count: int, epsilon: float) -> Spelling | None:
    return Spelling("LayerNorm", term.args, {"eps": single(epsilon)}) if count == 1 else None


# Products


def _layer_inputs(n: Call, no_bias: bool = False) -> list[Term]:
    return n.take(2 if n.flag("no_bias", no_bias) else 3)


@means("FullyConnected", "num_hidden no_bias flatten")
def _fully_connected(n: Call) -> Term | None:
    x, w, *bias = _layer_inputs(n)
    if w.shape[:1] != (n.integer("num_hidden"),):
        raise Mismatch(f"{w.facts.type} is no weight for num_hidden={n.integer('num_hidden')}")
    return idioms.gemm(idioms.flattened(floating(x)) if n.flag("flatten", True) else floating(x), w, bias, True)


@spells(ops.Gemm)
def _spell_dense(term: Term, operands: list[Term], flip_a: bool, flip_b: bool) -> Spelling | None:
    count, bias = term.shape[1], operands[2:]
    if flip_b and not flip_a and isinstance(count, int) and all(each.shape == (count,) for each in bias):
        return Spelling("FullyConnected", operands, {"num_hidden": count, "no_bias": not bias})
    return None if bias else Spelling("dot", operands, {"transpose_a": flip_a, "transpose_b": flip_b})


@means("dot batch_dot", "transpose_a transpose_b")
def _dot(n: Call) -> Term | None:
    a, b = map(floating, n.take(2))
    if not a.rank == b.rank == (2 if n.node.op == "dot" else 3):
        return None
    return idioms.last_two_swapped(a, n.flag("transpose_a")) @ idioms.last_two_swapped(b, n.flag("transpose_b"))


@spells(ops.MatMul)
def _spell_dot(term: Term, a: Term, b: Term) -> Spelling | None:
    if a.rank == b.rank == 3 and a.shape[0] == b.shape[0]:
        return Spelling("batch_dot", [a, b])
    return Spelling("dot", [a, b]) if a.rank == b.rank == 2 and not b.facts.value else None


# Windows

_CONV = "kernel stride dilate pad num_filter num_group no_bias layout workspace cudnn_tune cudnn_off"


def _sliding(n: Call) -> Sliding:
    kernel = n.ints("kernel")
    n.require(layout=LAYOUTS.get(len(kernel)))
    ones, zeros = (1,) * len(kernel), (0,) * len(kernel)
    return idioms.sliding(
        kernel, n.ints("stride", ones), n.ints("dilate", ones), idioms.both_sides(n.ints("pad", zeros))
    )


@means("Convolution Convolution_v1", _CONV)
@means("Deconvolution", f"{_CONV} adj target_shape")
def _convolution(n: Call) -> Term | None:
    is_transposed, kernel = n.node.op == "Deconvolution", n.ints("kernel")
    if any(n.ints("target_shape", ())):
        return None
    extra = n.ints("adj", (0,) * len(kernel)) if is_transposed else None
    term = idioms.convolution(_layer_inputs(n, is_transposed), _sliding(n), n.integer("num_group", 1), extra)
    if n[1].shape[2:] != kernel or term.shape[1] != n.integer("num_filter"):
        raise Mismatch(f"{n[1].facts.type} is no weight for its kernel and num_filter")
    return term


@spells(ops.Conv, ops.BiasedConv, ops.ConvTranspose, ops.BiasedConvTranspose)
def _spell_convolution(term: Term, *args: Any) -> Spelling | None:
    (_, w, *bias), (sliding, groups, *extra) = term.args, term.attrs
    if term.rank - 2 not in ((1, 2) if extra else LAYOUTS):
        return None
    attrs = {"kernel": concrete(w.shape[2:]), "stride": sliding.strides, "dilate": sliding.dilations}
    attrs |= {"pad": idioms.symmetric(sliding), "num_filter": concrete(term.shape[1:2])[0], "num_group": groups}
    attrs |= {"no_bias": not bias, **({"adj": extra[0]} if extra else {})}
    return Spelling("Deconvolution" if extra else "Convolution", term.args, attrs)


_POOL = "kernel pool_type global_pool pooling_convention stride pad count_include_pad layout cudnn_off p_value"


@means("Pooling", _POOL)
def _pooling(n: Call) -> Term | None:
    kind, convention = n.word("pool_type", "max"), n.word("pooling_convention", "valid")
    if kind not in ("max", "avg") or convention not in ("valid", "full"):
        return None
    if n.flag("global_pool"):
        n.require(layout=LAYOUTS.get(n.x.rank - 2))
        return idioms.global_pool(ops.ReduceMax if kind == "max" else ops.ReduceMean, n.x)
    count_pads = n.flag("count_include_pad", True) if kind == "avg" else None
    return idioms.pool(n.x, n.ints("kernel"), _sliding(n), count_pads, convention == "full")


@spells(ops.MaxPool, ops.AveragePool)
def _spell_pooling(term: Term, x: Term, kernel: Ints, sliding: Sliding, *count_pads: bool) -> Spelling | None:
    pad = tuple(before for before, _ in sliding.pads)
    even = sliding._replace(pads=idioms.both_sides(pad))
    attrs: dict[str, Any] = {
        "kernel": kernel,
        "stride": sliding.strides,
        "pad": pad,
        "pool_type": "avg" if count_pads else "max",
    }
    if count_pads == (False,) and any(pad):
        attrs["count_include_pad"] = False
    for convention in ("valid", "full") if len(kernel) in LAYOUTS else ():
        same = idioms.pool(x, kernel, even, count_pads[0] if count_pads else None, convention == "full")
        if same.attrs == term.attrs and same.args == term.args:
            return Spelling("Pooling", [x], {**attrs, "pooling_convention": convention})
    return None


@means("_contrib_AdaptiveAvgPooling2D", "output_size")
def _adaptive_pooling(n: Call) -> Term | None:
    return (
        idioms.global_pool(ops.ReduceMean, n.x) if set(n.ints("output_size", (1,))) == {1} and n.x.rank == 4 else None
    )
