"""What the report says about what was left, and what other tools make of the result."""

import json
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from support import command, model, normal

import eqsat
from eqsat.show import listing

ENCODER = """(int64[N,T] ids, int64[N,T] types, int64[N,T] mask) => (float[N,T,64] y) <
    int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2}, int64 second = {1}, float one = {1}, float low = {-10000},
    float root = {4}, int64[4] heads = {0, 0, 4, 16}, int64[3] merged = {0, 0, 64}> {
    m1 = Unsqueeze(mask, a1) m2 = Unsqueeze(m1, a2) m3 = Cast<to=1>(m2) m4 = Sub(one, m3) m5 = Mul(m4, low)
    s = Shape(ids) t = Gather(s, second) u = Unsqueeze(t, a0) at = Slice(places, a0, u, a1, a1)
    e1 = Gather(words, ids) e2 = Gather(kinds, types) e3 = Add(e1, e2) e4 = Gather(positions, at) e5 = Add(e3, e4)
    x = LayerNormalization(e5, scale, shift)
    q1 = MatMul(x, wq) q2 = Add(bq, q1) q3 = Reshape(q2, heads) q = Transpose<perm=[0,2,1,3]>(q3)
    k1 = MatMul(x, wk) k2 = Add(bk, k1) k3 = Reshape(k2, heads) k = Transpose<perm=[0,2,3,1]>(k3)
    v1 = MatMul(x, wv) v2 = Add(bv, v1) v3 = Reshape(v2, heads) v = Transpose<perm=[0,2,1,3]>(v3)
    p1 = MatMul(q, k) p2 = Div(p1, root) p3 = Add(p2, m5) p = Softmax<axis=3>(p3)
    c1 = MatMul(p, v) c2 = Transpose<perm=[0,2,1,3]>(c1) c3 = Reshape(c2, merged) c4 = MatMul(c3, wo) c = Add(bo, c4)
    r = Add(c, x) h = LayerNormalization(r, scale, shift)
    f1 = MatMul(h, wf) f2 = Add(bf, f1) f3 = Add(f2, h) y = LayerNormalization(f3, scale, shift) }"""
LAYER = "(float[N,64] x) => (float[N,64] y) { p = MatMul(x, w) y = Add(p, b) }"


def encoder():
    shapes = dict.fromkeys(("wq", "wk", "wv", "wo", "wf", "words", "kinds", "positions"), (64, 64))
    shapes |= dict.fromkeys(("bq", "bk", "bv", "bo", "bf", "scale", "shift"), (64,))
    weights = {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    return model(ENCODER, places=np.arange(64)[None], **weights)


def layer():
    return model(LAYER, w=normal(64, 64), b=normal(64))


def counted(proto):
    return Counter(node.op_type for node in proto.graph.node)


def remarks(proto, **options):
    return "\n".join(eqsat.optimize(proto, verify=False, **options).report.remarks)


def test_conservative_keeps_every_fusion_of_the_transformer_optimizer():
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer", exc_type=ImportError)
    result = eqsat.optimize(encoder(), conservative=True).model
    fused = (optimizer.optimize_model(proto, "bert", 4, 64, opt_level=0).model for proto in (encoder(), result))
    before, after = map(counted, fused)
    assert before["Attention"] == before["EmbedLayerNormalization"] == 1
    assert after == before


def test_a_large_weight_stays_in_the_matmul_that_a_quantizer_looks_for():
    text = "(float[n,256] x) => (float[n,64] y) { p = MatMul(x, w) s = Mul(p, k) y = Add(s, b) }"
    large = model(text, w=normal(256, 64), b=normal(64), k=np.float32(2))
    assert counted(eqsat.optimize(large).model) == {"MatMul": 1, "Add": 1}
    assert counted(eqsat.optimize(layer()).model)["Gemm"] == 1
    assert counted(eqsat.optimize(layer(), conservative=True).model)["MatMul"] == 1


def test_notes_do_not_lead_a_quantized_model_to_the_slow_normalization(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    eqsat.optimize(encoder(), conservative=True, verify=False).save(tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 4
    onnxruntime.InferenceSession(tmp_path / "int8.onnx", options)
    assert counted(onnx.load(tmp_path / "run.onnx"))["LayerNormalization"] == 3


def test_the_report_says_where_types_are_lost():
    proto = model("(float[2] x) => (float[2] y) { a = Relu(x) b = my.Secret(a) c = Tanh(b) y = Add(c, a) }")
    assert remarks(proto).startswith("2 of 4 nodes") and remarks(proto).endswith("lost at my::Secret (2)")


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("a = Add(row, column) c = Sin(a)", "since storing the result would grow the file"),
        ("c = DequantizeLinear(bytes, step)", "1 since quantized weights stay quantized"),
        ("c = RandomNormal<shape=[64,64]>()", "1 since RandomNormal is random"),
        ("c = Hardmax(row)", "1 since Hardmax is left to the runtime"),
    ],
)
def test_the_report_says_why_a_constant_is_not_folded(nodes, reason):
    arrays = {"row": normal(64), "column": normal(64, 1), "bytes": np.eye(64, dtype=np.int8), "step": np.float32(0.1)}
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    assert reason in remarks(model(f"(float[64,64] x) => (float[64,64] y) {{ {nodes} y = Mul(x, c) }}", **arrays))


def test_the_rule_that_gains_most_comes_first():
    text = """(float[256,256] x, float[2] z) => (float[256,256] y, float[2] w) <float zero = {0}> {
        a = Transpose(x) b = Transpose(a) y = Exp(b) c = Identity(z) d = Identity(c) e = Identity(d) w = Exp(e) }"""
    report = eqsat.optimize(model(text), verify=False).report
    assert "transpose" in next(iter(report.gains)) and report.rules["identity"] == 3
    assert "transpose" in dict(report.footer())["rules"].split(",")[0]


def test_the_summary_names_the_output_and_few_rules(tmp_path):
    onnx.save(encoder(), tmp_path / "m.onnx")
    lines = command("optimize", tmp_path / "m.onnx", "-o", tmp_path / "o.onnx", "--report", tmp_path / "r.json")
    sizes = [f"{(tmp_path / name).stat().st_size / 1000:.1f} kB" for name in ("m.onnx", "o.onnx")]
    assert f"wrote   {tmp_path / 'o.onnx'} ({sizes[0]} -> {sizes[1]})" in lines
    saved = json.loads((tmp_path / "r.json").read_text())
    assert f", and {len(saved['rules']) - 4} more" in lines
    del saved["gains"]  # as the first release wrote it
    (tmp_path / "r.json").write_text(json.dumps(saved | {"version": 1}))
    assert eqsat.Report.load(tmp_path / "r.json").rules == saved["rules"]


def test_the_shapes_of_a_result_can_be_read_again():
    """Only the Reshapes with a -1 beside the length show that it is never 0, and they go."""
    text = """(float[b,t,8] x) => (float[b,2,t,4] y, int64[4] wanted)
        <int64[2] rows = {-1, 8}, int64[4] heads = {0, 0, -1, 4}> {
        h = Reshape(x, heads) flat = Reshape(h, rows) p = Gemm(flat, w, bias)
        whole = Shape(x) back = Reshape(p, whole) s = Shape<end=2>(x) wanted = Concat<axis=0>(s, tail)
        split = Reshape(back, wanted)
        y = Transpose<perm=[0,2,1,3]>(split) }"""
    result = eqsat.optimize(model(text, w=normal(8, 8), bias=normal(8), tail=np.int64([2, 4])))
    again = eqsat.optimize(result.model, rules=[])
    assert "?" not in listing(again.graph) and again.report.cost_before == pytest.approx(result.report.cost_after)


@pytest.mark.parametrize(("others", "is_split"), [(0, True), (4, False)])
def test_a_weight_is_split_by_heads_only_for_a_large_share_of_the_time(others, is_split):
    """The other layers are small in the file, and take most of the time."""
    slow = "".join(f"z{i + 1} = Tanh(t{i}) t{i + 1} = MatMul(z{i + 1}, u) " for i in range(others))
    text = f"""(float[512,256] x, float[4,1,64] q, float[16384,64] t0) => (float[4,1,512] y, float[16384,64] t) {{
        k = MatMul(x, w) h = Reshape(k, heads) s = Transpose<perm=[1,2,0]>(h) y = MatMul(q, s)
        {slow} t = Neg(t{others}) }}"""
    result = eqsat.optimize(model(text, w=normal(256, 256), u=normal(64, 64), heads=np.int64([512, 4, 64])))
    ranks = {len(value.shape) for value in result.graph.constants.values() if value.size == 256 * 256}
    assert ranks == ({3} if is_split else {2})


def test_a_global_pool_of_a_large_image_stays_a_pool():
    def pooled(side):
        text = f"(float[1,32,{side},{side}] x) => (float[1,32] y) {{ p = GlobalAveragePool(x) y = Flatten(p) }}"
        return list(eqsat.optimize(model(text)).report.operators_after)

    head = """(float[1,32,64,64] x) => (float[1,8] y) {
        r = Relu(x) p = GlobalAveragePool(r) f = Flatten(p) y = MatMul(f, w) }"""
    assert "GlobalAveragePool" in eqsat.optimize(model(head, w=normal(32, 8))).report.operators_after
    assert "GlobalAveragePool" in pooled(64) and pooled(4) == ["ReduceMean"]
