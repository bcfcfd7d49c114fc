"""Values keep their names, also inside a composite that is recognised and then spelled out again."""

import numpy as np
from support import assert_same, model, normal

import eqsat

LAYER_NORM = """mean = ReduceMean<axes=[-1]>(x) centred = Sub(x, mean) square = Pow(centred, two)
    variance = ReduceMean<axes=[-1]>(square) padded = Add(variance, tiny) deviation = Sqrt(padded)
    unit = Div(centred, deviation) scaled = Mul(unit, gain) y = Add(scaled, shift)"""
CONSTANTS = {"two": np.float32(2), "tiny": np.float32(1e-5), "gain": normal(64), "shift": normal(64, seed=1)}


def made(proto):
    return [(node.op_type, *node.output) for node in proto.graph.node]


def test_an_untouched_layer_norm_keeps_the_names_of_its_values():
    before = model(f"(float[n,64] x) => (float[n,64] y) {{ {LAYER_NORM} }}", opset=13, **CONSTANTS)
    result = eqsat.optimize(before, verify=False)
    assert made(result.model) == made(before)


def test_a_value_that_is_also_needed_outside_is_named_once():
    text = f"(float[n,64] x) => (float[n,64] y, float[n,1] mean, float[n,64] z) {{ {LAYER_NORM} z = Sin(centred) }}"
    before = model(text, opset=13, **CONSTANTS)
    assert_same(before, eqsat.optimize(before, verify=False, cost="flops").model, x=normal(3, 64))
