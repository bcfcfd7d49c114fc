"""Pruned channels, closed gates and masked keys cost no arithmetic, and no number changes by that."""

import numpy as np
import pytest
from support import model, normal, outputs

import eqsat
from eqsat.graph.constants import CHUNK, constant


def halved(array, axis, block=1):
    """With every other block of slices zero."""
    array = array / np.float32(np.sqrt(array.size / array.shape[axis]))
    array[(*[slice(None)] * axis, np.arange(array.shape[axis]) // block % 2 == 1)] = 0
    return array


def work_left(before, feeds, **options):
    """The share of the multiply-adds, of a result that agrees on each of these feeds."""
    result = eqsat.optimize(before, **options)
    assert result.report.verified
    for given in feeds:
        for wanted, got in zip(outputs(before, **given), outputs(result.model, **given)):
            is_number = ~np.isnan(wanted)
            np.testing.assert_allclose(got[is_number], wanted[is_number], rtol=1e-3, atol=1e-3)
    return result.report.multiply_adds_after / result.report.multiply_adds_before


def with_nan(array, *place):
    array[place] = np.nan
    return array


def test_zero_slices_are_found_beyond_the_first_chunk():
    array = np.ones((CHUNK // 256 + 3, 100), np.float32)
    assert constant(array.copy()).zeros is None
    array[-2] = 0
    assert [np.flatnonzero(each).tolist() for each in constant(array).zeros] == [[len(array) - 2], []]


MLP = "(float[n,128] x) => (float[n,128] y) { p = MatMul(x, w) q = Add(p, b) h = Tanh(q) y = MatMul(h, v) }"


@pytest.mark.parametrize("side", ["without weights", "unread"])
def test_a_dead_neuron_goes(side):
    w, v = normal(128, 256) / 8, normal(256, 128) / 8
    w, v = (halved(w, 1), v) if side == "without weights" else (w, halved(v, 0))
    assert work_left(model(MLP, w=w, b=normal(256), v=v), [{"x": normal(5, 128)}]) == 0.5


def test_the_report_says_what_it_found():
    scattered = normal(256, 128) * (normal(256, 128, seed=1) > 0)
    remarks = eqsat.optimize(model(MLP, w=halved(normal(128, 256), 1), b=normal(256), v=scattered)).report.remarks
    assert "50% of the filters in 1 layer have only zeros for weights" in remarks
    assert "the weights of 1 layer have many zeros, but in no whole row, so they save no time" in remarks


@pytest.mark.parametrize("between", ["h = Relu(p)", "d = Conv<group = 64, pads = [1, 1, 1, 1]>(p, k) h = Relu(d)"])
def test_unread_filters_go(between):
    text = f"(float[1,32,9,9] x) => (float[1,32,7,7] y) {{ p = Conv(x, w, b) {between} y = Conv(h, v) }}"
    weights = {"w": normal(64, 32, 1, 1), "b": normal(64), "k": normal(64, 1, 3, 3)}
    before = model(text, **weights, v=halved(normal(32, 64, 3, 3), 1))
    assert work_left(before, [{"x": normal(1, 32, 9, 9)}]) == 0.5


def test_constant_channels_before_padding_become_one_block():
    text = """(float[1,32,9,9] x) => (float[1,32,9,9] y) {
        p = Conv(x, w, b) h = Relu(p) y = Conv<pads = [1, 1, 1, 1]>(h, v) }"""
    before = model(text, w=halved(normal(128, 32, 1, 1), 0), b=normal(128), v=normal(32, 128, 3, 3) / 30)
    assert work_left(before, [{"x": normal(1, 32, 9, 9)}]) == (64 + 16) / 128


def test_a_zero_scale_of_a_normalization_counts():
    text = "(float[n,256] x) => (float[n,512] y) { h = LayerNormalization(x, s, b) y = MatMul(h, v) }"
    before = model(text, s=halved(normal(256), 0, 128), b=normal(256), v=normal(256, 512) / 16)
    assert work_left(before, [{"x": normal(3, 256)}]) == 0.5


def test_an_unread_head_goes_with_all_that_fed_it():
    heads = " ".join(
        f"{n}0 = MatMul(x, w{n}) {n}1 = Reshape({n}0, split) {n} = Transpose<perm = {perm}>({n}1)"
        for n, perm in zip("qkv", ([1, 0, 2], [1, 2, 0], [1, 0, 2]))
    )
    text = f"""(float[32,128] x) => (float[32,128] y) {{ {heads}
        s = MatMul(q, k) p = Softmax(s) o = MatMul(p, v) t = Transpose<perm = [1, 0, 2]>(o) h = Reshape(t, joined)
        y = MatMul(h, out) }}"""
    weights = {f"w{n}": normal(128, 128, seed=i) / 16 for i, n in enumerate("qkv")}
    shapes = {"split": np.array([32, 4, 32]), "joined": np.array([32, 128])}
    before = model(text, **weights, **shapes, out=halved(normal(128, 128), 0, 32))
    assert work_left(before, [{"x": normal(32, 128)}]) == 0.5


def test_a_missing_value_in_an_unread_input_is_still_noticed():
    text = "(float[4,256] x) => (bool[4,512] y) { p = MatMul(x, w) y = IsNaN(p) }"
    before = model(text, w=halved(normal(256, 512), 0, 128))
    assert outputs(eqsat.optimize(before).model, x=with_nan(normal(4, 256), 0, 255))[0][0].all()


def test_the_indices_of_a_lookup_are_not_taken_for_its_values():
    text = "(float[8,64] x) => (float[8,256] y) { h = Gather<axis = 1>(x, some) y = MatMul(h, w) }"
    assert work_left(model(text, some=np.arange(0, 64, 2), w=normal(32, 256)), [{"x": normal(8, 64)}]) == 1


def experts():
    branches = " ".join(
        f"g{i} = Slice(gates, at{i}, at{i + 1}, at1) p{i} = MatMul(x, w{i}) h{i} = Relu(p{i}) e{i} = MatMul(h{i}, v{i})"
        f" m{i} = Mul(g{i}, e{i}) t{i + 1} = Add(t{i}, m{i})"
        for i in range(4)
    )
    text = f"""(float[n,256] x) => (float[n,256] t4, bool[n,256] missing) {{
        t0 = Identity(x) r = MatMul(x, router) s, chosen = TopK(r, at1) shape = Shape(r) none = Expand(zero, shape)
        gates = ScatterElements<axis = 1>(none, chosen, s) {branches} missing = IsNaN(m3) }}"""
    weights = {f"{name}{i}": normal(256, 256, seed=i + 4 * (name == "v")) / 16 for name in "wv" for i in range(4)}
    places = {f"at{i}": np.array([i]) for i in range(5)}
    return model(text, **weights, **places, router=normal(256, 4), zero=np.float32(0))


def test_an_expert_sees_only_its_own_rows():
    feeds = [normal(40, 256), normal(1, 256), normal(0, 256), with_nan(normal(6, 256), 2, 0)]
    assert work_left(experts(), [{"x": x} for x in feeds], typical_sizes={"n": 256}) < 0.3


def test_conservative_keeps_the_sizes_independent_of_the_data():
    assert work_left(experts(), [], typical_sizes={"n": 256}, conservative=True) == 1


GAP = np.arange(512)[:, None] - np.arange(512)
MASKS = {"causal": (GAP >= 0, 0.63), "window": (abs(GAP) <= 8, 0.3), "a row without keys": (GAP > 0, 1)}


@pytest.mark.parametrize("low", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("name", MASKS)
def test_a_block_of_queries_reads_only_its_keys(name, low):
    text = """(float[4,512,32] q, float[4,32,512] k, float[4,512,32] v) => (float[4,512,32] y) {
        s = MatMul(q, k) m = Where(seen, zero, low) t = Add(s, m) p = Softmax(t)
        n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v) }"""
    seen, share = MASKS[name]
    before = model(text, seen=seen, zero=np.float32(0), low=np.float32(low))
    plain = {"q": normal(4, 512, 32) / 4, "k": normal(4, 32, 512), "v": normal(4, 512, 32, seed=1)}
    missing = with_nan(normal(4, 32, 512), 0, 0, 300)
    keys = plain["k"], missing, np.nan_to_num(missing, nan=-np.inf)
    assert work_left(before, [plain | {"k": k} for k in keys]) <= share + 0.01
