import random
import struct

import numpy as np
import pytest
from graphs import assert_computes, bits, contents, reread, written
from networks import relay_pool, relay_tensor
from support import normal

import eqsat
from eqsat import EqsatError, edit, load

X = "%x: Tensor[(2, 3), float32]"
MASKED = f"def @main({X}) {{\n  add(%x, meta[relay.Constant][0] /* ty=Tensor[(2, 3), float32] */)\n}}\n"


def pooled(*tensors):
    return f"{MASKED}#[metadata]\n{relay_pool(tensors)}"


def test_a_mask_of_negative_zeros_goes(tmp_path):
    result = eqsat.optimize(written(tmp_path, "m", pooled(-np.zeros((2, 3), "f"))))
    assert result.model.endswith("{\n  %x\n}\n")


def test_without_the_pool_the_add_stays_and_the_report_says_why(tmp_path):
    result = eqsat.optimize(written(tmp_path, "m", MASKED))
    assert "add(%x, meta[relay.Constant][0]" in result.model
    assert "the constant pool (#[metadata]) is missing" in result.report.remarks[0]


@pytest.mark.parametrize("seed", range(30))
def test_a_constant_of_any_type_keeps_its_bits(seed, tmp_path):
    rng = random.Random(seed)
    dtype = np.dtype(rng.choice(["f2", "f4", "f4", "f4", "f8", "i1", "i4", "i4", "i8", "u1", "u8"]))
    shape = [rng.randrange(4) for _ in range(rng.choice([0, 0, 1, 3]))]
    array = np.frombuffer(rng.randbytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    path = written(tmp_path, "m", f"fn () {{ copy(meta[relay.Constant][0]) }}\n#[metadata]\n{relay_pool([array])}")
    (value,) = reread(load(path), tmp_path / "again").constants.values()
    assert bits(value) == (dtype, array.shape, array.tobytes())


def test_unknown_operators_pass_through_with_their_tuples_and_constants(tmp_path):
    text = f"""def @main({X}) {{
      %0 = multiply(%x, 1f);
      %1 = topk(%0, k=2, dtype="int32") /* ty=(Tensor[(2, 2), float32], Tensor[(2, 2), int32]) */;
      %2 = arange(0f, 2f, 1f, start=meta[relay.Constant][0], dtype="float32") /* ty=Tensor[(2), float32] */;
      %3 = add(%1.0, 0f);
      (%3, %1.1, %2)
    }}\n#[metadata]\n{relay_pool([np.array(0, "f")])}"""
    result = eqsat.optimize(written(tmp_path, "m", text))
    topk, arange = reread(result.graph, tmp_path / "out").nodes
    assert (topk.op, topk.inputs, topk.attrs) == ("topk", ("x",), {"k": 2, "dtype": "int32"})
    assert arange.attrs["start"].array() == 0
    with pytest.raises(EqsatError, match="no ONNX meaning here: arange, topk"):
        eqsat.optimize(tmp_path / "m", to="onnx")


def test_an_edit_does_not_trust_a_printed_type(tmp_path):
    text = (
        f"fn ({X}) {{ %0 = transpose(%x) /* ty=Tensor[(3, 2), float32] */; my.op(%0) /* ty=Tensor[(3), float32] */ }}"
    )
    with pytest.raises(EqsatError, match=r"my.op.*would get float32\[2, 3\]"):
        edit.remove(graph := load(written(tmp_path, "m", text)), graph.nodes[0])


def test_an_attribute_that_is_left_out_has_the_default_of_tvms_printer(tmp_path):
    path = written(tmp_path, "m", "fn (%x: Tensor[(1, 2, 2), float32]) { nn.batch_matmul(%x, %x) }")
    assert_computes(load(path), {"x": (x := normal(1, 2, 2))}, [x @ x])


def test_an_old_literal_has_the_width_of_its_comment(tmp_path):
    path = written(tmp_path, "m", "v0.0.4 fn (%n: int64) { add(%n, 3000000000 /* ty=int64 */) }")
    assert_computes(load(path), {"n": np.array(1)}, [np.array(3000000001)])


def test_names_that_tvm_cannot_parse_survive_in_a_comment(tmp_path):
    graph = load(written(tmp_path, "m", "fn (%入力: float32, %input.1: float32) { add(%入力, %input.1) }"))
    assert list(graph.inputs) == ["入力", "input.1"]
    assert contents(reread(graph, tmp_path / "out")) == contents(graph)
    assert "add(%__, %input_1)" in (tmp_path / "out").read_text()


HUGE = relay_tensor(np.zeros((2, 3), "f")).replace(struct.pack("<q", 3), struct.pack("<q", 2**40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"fn ({X}) {{\n add(%x, %y)\n}}", "line 2: '%y' is not defined"),
        (f"fn ({X}) {{\n %0 = exp(%x)\n %0 }}", "line 3: expected ';', but found '%0'"),
        (f"fn ({X}) {{\n exp(%x) /* ty=", "line 2: a comment is never closed"),
        (f"fn ({X}) {{\n if (True) {{ %x }} else {{ %x }} }}", "line 2: 'if' cannot be read"),
        (f"fn ({X}) {{ {'exp(' * 9999}", "line 1: brackets are nested more than 64 deep"),
        (pooled(), r"line 2: meta\[relay.Constant\]\[0\] is not among the pool's 0"),
        (pooled(HUGE), "line 4: .* needs 8796093022208 bytes, claims 24 and has 24"),
        (pooled(normal(2, 3))[:-30], r"line \d\d: invalid JSON"),
        (b"fn () {\n\xff }", "line 2: it is not UTF-8"),
    ],
    ids=lambda value: value[:24],
)
def test_damage_is_located(text, message, tmp_path):
    with pytest.raises(EqsatError, match=f"m.relay: {message}"):
        load(written(tmp_path, "m.relay", text))
