"""The types that eqsat gives to the results of ONNX's operators are those that a real run has."""

import contextlib

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from support import normal
from test_standard import cases, in_onnxruntime, plain, with_constant_inputs

import eqsat
from eqsat.formats.onnx.meanings import MEANINGS
from eqsat.graph import dims
from eqsat.graph.types import UNKNOWN
from eqsat.ops.analysis import analyse
from eqsat.ops.interpreter import bind_sizes


def claims(model, feeds):
    """For each output its facts, and its shape at the sizes of `feeds`, with None for a size that is not known."""
    graph, sizes = eqsat.load(model), {}
    for name, type in graph.inputs.items():
        if name in feeds and type.shape:
            bind_sizes(type.shape, feeds[name], sizes)

    def shape_of(facts):
        known = (dim if dim is not None and dims.names_in(dim) <= sizes.keys() else None for dim in facts.shape or ())
        return None if facts.shape is None else [dim if dim is None else dims.evaluate(dim, sizes) for dim in known]

    found = [analyse(graph).facts[name] for name in graph.outputs]
    return [(facts.element or facts, shape_of(facts.element or facts)) for facts in found]


def holds(claim, result):
    (facts, shape), result = claim, plain(result)
    if result is None or isinstance(result, list | dict):
        return all(facts.element or holds(claim, item) for item in result or () if not isinstance(result, dict))
    result = np.asarray(result)
    if facts.dtype not in (UNKNOWN, result.dtype) and result.dtype.kind not in "OU":
        return False
    return shape is None or (len(shape) == result.ndim and all(a in (None, b) for a, b in zip(shape, result.shape)))


def variants(model, feeds):
    """The model with its inputs constant, given at run time, of dynamic sizes, and one by one of unknown rank."""
    yield with_constant_inputs(model, feeds)[0]
    yield model
    for unranked in (None, *range(len(model.graph.input))):
        changed = onnx.ModelProto.FromString(model.SerializeToString())
        for index, value in enumerate(changed.graph.input):
            if index == unranked and value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
            for axis, dim in enumerate(value.type.tensor_type.shape.dim if unranked is None else ()):
                dim.dim_param = f"n{index}_{axis}"
        yield changed


def test_types_hold_in_the_node_tests_of_the_standard():
    """Each operator without a core meaning is among them, and a few tests of each of the others."""
    seen, wrong = {}, []
    for case in cases():
        if len(case.model.graph.node) > 3 or "expanded" in case.name:
            continue
        operator = case.model.graph.node[0].op_type
        seen[operator] = seen.get(operator, 0) + 1
        if seen[operator] > (4 if operator in MEANINGS else 12) and operator not in ("Resize", "ConvTranspose"):
            continue
        inputs, outputs = case.data_sets[0]
        feeds = {value.name: plain(x) for value, x in zip(case.model.graph.input, inputs)}
        feeds = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in feeds.items()}
        for model in variants(case.model, feeds):
            wrong += [case.name] * (not all(map(holds, claims(model, feeds), outputs)))
    assert not wrong
    assert len(seen) > 180


def parsed(text, opset):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(f"{header} g {text}")


def ones(*shape, dtype=np.uint8):
    return np.ones(shape, dtype)


SIGNAL, IMAGE, TOKENS = "float[N,T,1] x", "float[N,2,T,5] x", "float[N,T,32] x"
LENGTH = "s = Shape<start=1, end=2>(x) n = Squeeze(s)"
BODY = "body = b (int64 i, bool c, float[] v) => (bool d, float[] u)"
QUANTIZED = "q = QuantizeLinear(x, k, z)"
WEIGHTS = {
    "k": np.float32(0.1),
    "z": np.uint8(1),
    "zero": np.int64(0),
    "two": np.int64(2),
    "half": np.float32([1, 1, 1.5, 0.5]),
    "kernel": normal(3, 2, 3, 3),
    "integers": ones(3, 2, 3, 3),
    "vector": normal(32),
    "matrix": normal(32, 96),
    "bytes": ones(32, 6),
    "bias": normal(96),
    "packed": ones(6, 1, 16),
    "scales": normal(6),
}
# The input, the nodes, and the shape that the result is known to have. A size that need not be known is `?`.
KNOWN = {
    "DFT of a computed length": (SIGNAL, f"{LENGTH} m = Mul(n, two) y = DFT(x, m)", "N, 2*T, 2"),
    "one-sided DFT": (SIGNAL, "y = DFT<onesided=1>(x)", "N, (T//2) + 1, 2"),
    "STFT": (SIGNAL, 'y = STFT(x, two, "", two)', "N, ?, 2, 2"),
    "TopK of a computed count": (SIGNAL, f"{LENGTH} y, i = TopK<axis=1>(x, s)", "N, T, 1"),
    "window": (SIGNAL, f"{LENGTH} y = HannWindow(n)", "T"),
    "Range of floats": (SIGNAL, f"{LENGTH} f = Cast<to=1>(n) y = Range(k, f, k)", "?"),
    "pool that rounds up": (IMAGE, "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", "N, 2, (T//2), 2"),
    "pool that could start in its pad": (
        IMAGE,
        "y = AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
        "N, 2, ?, ?",
    ),
    "SAME pool": (
        IMAGE,
        'y = MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER">(x)',
        "N, 2, ((T + 1)//2), 3",
    ),
    "SAME convolution": (IMAGE, 'y = Conv<strides=[4,2], auto_pad="SAME_LOWER">(x, kernel)', "N, 3, ((T + 3)//4), 3"),
    "LpPool": (IMAGE, "y = LpPool<kernel_shape=[3,3], strides=[2,2]>(x)", "N, 2, ?, 2"),
    "Resize": (IMAGE, 'y = Resize(x, "", half)', "N, 2, (T//2) + T, 2"),
    "ConvInteger": (IMAGE, f"{QUANTIZED} y = ConvInteger(q, integers)", "N, 3, T - 2, 3"),
    "QLinearConv": (IMAGE, f"{QUANTIZED} y = QLinearConv(q, k, z, integers, k, z, k, z)", "N, 3, T - 2, 3"),
    "rank from a weight": (IMAGE, "u = Squeeze(x) y = Conv(u, kernel)", "?, 3, ?, ?"),
    "item of a sequence": (TOKENS, "s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, zero)", "N, 32"),
    "sequence joined again": (TOKENS, "s = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=1>(s)", "N, ?, 32"),
    "optional": (TOKENS, "o = Optional(x) y = OptionalGetElement(o)", "N, T, 32"),
    "Loop": (TOKENS, f'y = Loop(two, "", x) <{BODY} {{ d = Identity(c) u = Tanh(v) }}>', "N, T, 32"),
    "growing Loop": (
        TOKENS,
        f'y = Loop(two, "", x) <{BODY} {{ d = Identity(c) u = Concat<axis=1>(v, v) }}>',
        "N, ?, 32",
    ),
    "Loop that fills a sequence": (
        TOKENS,
        """e = SequenceEmpty() s = Loop(two, "", e)
           <body = b (int64 i, bool c, seq(float[]) v) => (bool d, seq(float[]) u)
           { d = Identity(c) u = SequenceInsert(v, x) }> y = ConcatFromSequence<axis=0, new_axis=1>(s)""",
        "?, N, T, 32",
    ),
    "Scan": (
        TOKENS,
        "y = Scan<num_scan_inputs=1, scan_input_axes=[1], body = b (float[] v) => (float[] u) { u = Tanh(v) }>(x)",
        "T, N, 32",
    ),
    "MatMulNBits": (
        TOKENS,
        "y = com.microsoft.MatMulNBits<K=32, N=6, bits=4, block_size=32>(x, packed, scales)",
        "N, T, 6",
    ),
    "MatMulBnb4 without transposition": (
        TOKENS,
        "y = com.microsoft.MatMulBnb4<K=6, N=32, block_size=32, quant_type=1, transB=0>(x, packed, scales)",
        "N, T, 6",
    ),
    "BiasGelu": (TOKENS, "y = com.microsoft.BiasGelu(x, vector)", "N, T, 32"),
    "SkipLayerNormalization": (TOKENS, "y = com.microsoft.SkipLayerNormalization(x, x, vector)", "N, T, 32"),
    "SimplifiedLayerNormalization": (TOKENS, "y = SimplifiedLayerNormalization(x, vector)", "N, T, 32"),
    "FusedMatMul": (TOKENS, "y = com.microsoft.FusedMatMul<transB=1>(x, x)", "N, T, T"),
    "DynamicQuantizeMatMul": (TOKENS, "y = com.microsoft.DynamicQuantizeMatMul(x, bytes, k, z)", "N, T, 6"),
    "QLinearAdd": (TOKENS, f"{QUANTIZED} y = com.microsoft.QLinearAdd(q, k, z, q, k, z, k, z)", "N, T, 32"),
    "QLinearConcat": (
        TOKENS,
        f"{QUANTIZED} y = com.microsoft.QLinearConcat<axis=-2>(k, z, q, k, z, q, k, z)",
        "N, 2*T, 32",
    ),
    "QLinearGlobalAveragePool": (
        IMAGE,
        f"{QUANTIZED} y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(q, k, z, k, z)",
        "N, 1, 1, 5",
    ),
    "Attention": (TOKENS, "y = com.microsoft.Attention<num_heads=2>(x, matrix, bias)", "N, T, 32"),
    "MultiHeadAttention": (TOKENS, "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x)", "N, T, 32"),
}


@pytest.mark.parametrize("name", KNOWN)
def test_symbolic_shape_is_that_of_the_runtime(name):
    declaration, nodes, wanted = KNOWN[name]
    model = parsed(f"({declaration}) => (y) {{ {nodes} }}", 20)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in WEIGHTS.items())
    shape, runs = eqsat.load(model).inputs["x"].shape, 0
    for length in range(1, 9):
        feeds = {"x": normal(*(dims.evaluate(dim, {"N": 3, "T": length}) for dim in shape))}
        (claim,), results = claims(model, feeds), []
        with contextlib.suppress(Exception):  # too short for the operator
            results = in_onnxruntime(model, feeds)
        assert all(holds(claim, result) for result in results)
        runs += len(results)
    assert runs >= 5
    assert claim[0].dtype != UNKNOWN
    assert ", ".join("?" if "?" in str(dim) else str(dim) for dim in claim[0].shape) == wanted


@pytest.mark.parametrize(
    ("text", "feeds", "wanted"),
    [
        ("() => (y) <float a = {0.1}, float b = {6}> { r = Range(a, b, a) y = Shape(r) }", {}, [59]),
        (
            """(float[4,6] x, int64[K] p) => (y) <int64[1] a = {0}, int64[1] b = {2}>
               { q = Squeeze(p) axes = Mul(q, p) s = Slice(x, a, b, axes) y = Shape(s) }""",
            {"x": normal(4, 6), "p": np.array([1])},
            [4, 2],
        ),
    ],
    ids=["Range of floats", "Slice along axes of unknown rank"],
)
def test_shape_that_onnx_infers_wrongly_is_not_folded(text, feeds, wanted):
    result = eqsat.optimize(parsed(text, 18), verify=False).model
    assert in_onnxruntime(result, feeds)[0].tolist() == wanted


def test_an_item_of_a_sequence_that_is_split_by_one_without_keepdims():
    """The standard ignores keepdims beside a split, and ONNX Runtime does not."""
    text = """(float[3,4,5] x, int64 k) => (int64 y) <int64 one = {1}> {
        rows = SplitToSequence<keepdims = 0>(x, one) row = SequenceAt(rows, k) s = Shape(row) y = Gather(s, one) }"""
    result = eqsat.optimize(parsed(text, 17), verify=False).model.SerializeToString()
    assert onnxruntime.InferenceSession(result).run(None, {"x": normal(3, 4, 5), "k": np.array(1)}) == [5]


def test_no_type_is_noted_that_onnx_infers_wrongly():
    """Its inference stops after two axes where `output_shape` is below the input's size."""
    text = """(float[1,1,4,4] x, float[1,1,3,3] w) => (float[?,?] y) {
        r = ConvTranspose<output_shape = [3, 3]>(x, w) t = Tanh(r) y = Flatten(t) }"""
    onnx.checker.check_model(eqsat.optimize(parsed(text, 18), verify=False).model, full_check=True)
