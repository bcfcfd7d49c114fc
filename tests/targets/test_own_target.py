"""A third target, declared in this one file: an accelerator whose only product is a convolution."""

import numpy as np
import pytest
from support import model, normal, operators, outputs

import eqsat
from eqsat.cost import CostModel
from eqsat.ops import Conv, Reshape
from eqsat.rules import CONSTANT, ROUNDING, Stage, rule, variable
from eqsat.targets import Target

x, w = variable("x"), variable("w", CONSTANT)


def as_convolution(root, x, w):
    if x.rank == w.rank == 2:
        return Reshape(Conv(Reshape(x, (*x.shape, 1, 1)), Reshape(w.T, (*w.shape[::-1], 1, 1))), root.shape)


class Cycles(CostModel):
    name = "cycles"

    def price(self, term, nodes, sizes):
        return sum(100 if node.op == "MatMul" else 10 for node in nodes)


ACCELERATOR = Target(
    "an accelerator",
    prices=lambda format: Cycles(),
    rules=[rule("product-is-conv", x @ w, as_convolution, tags=ROUNDING, stage=Stage.EXPLORE)],
    has_kernel=lambda op, opset, dtype: op != "Gemm",
)
LAYER = model("(float[4,8] x) => (float[4,6] y) { p = MatMul(x, w) y = Add(p, b) }", w=normal(8, 6), b=normal(6))


def test_another_target_gets_another_graph():
    assert operators(eqsat.optimize(LAYER)) == {"Gemm": 1}
    result = eqsat.optimize(LAYER, target=ACCELERATOR)
    assert operators(result)["Conv"] == 1 and not operators(result).keys() & {"MatMul", "Gemm"}
    assert result.report.cost_model == "cycles"
    np.testing.assert_allclose(outputs(result.model, x=normal(4, 8)), outputs(LAYER, x=normal(4, 8)), atol=1e-5)


def test_its_rules_can_be_skipped_and_those_of_other_targets_do_not_run():
    result = eqsat.optimize(LAYER, target=ACCELERATOR, skip="product-is-conv")
    assert operators(result) == {"MatMul": 1, "Add": 1}
    assert "a kernel that an accelerator lacks" in str(result.why_not("fuse-gemm"))


def test_a_name_is_no_target():
    with pytest.raises(eqsat.EqsatError, match="Target"):
        eqsat.optimize(LAYER, target="gpu")
