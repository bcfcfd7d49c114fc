"""BERT's default attention mask goes, by small rules that compose."""

import numpy as np
import pytest
from support import assert_same, model, normal, operators, outputs

import eqsat
from eqsat.demo import default_mask, tiny_bert

SMALL_RULES = ["full-is-fill", "move-fill", "mul-one", "scalar-to-fill", "sub-self", "mul-zero", "add-zero"]


def test_the_mask_goes_with_no_constant_folding():
    result = eqsat.optimize(default_mask(), rules=SMALL_RULES)
    assert operators(result) == {"Identity": 1}
    assert set(result.report.rules) == set(SMALL_RULES)
    assert result.report.verified
    x = normal(1, 1, 1, 128)
    np.testing.assert_array_equal(outputs(result.model, x=x)[0], x)


@pytest.mark.parametrize("lacking", SMALL_RULES)
def test_each_rule_is_needed(lacking):
    assert "Add" in operators(eqsat.optimize(default_mask(), rules=SMALL_RULES, skip=lacking))


@pytest.mark.parametrize("rules", [SMALL_RULES, None])
def test_no_mask_is_ever_computed(rules):
    assert operators(eqsat.optimize(default_mask(10**12), rules=rules, verify=False)) == {"Identity": 1}


@pytest.mark.parametrize("length", [128, 100_000])
def test_a_mask_that_is_stored_as_negative_zeros(length):
    mask = np.full((1, length), -0.0, np.float32)
    result = eqsat.optimize(model(f"(float[1,{length}] x) => (float[1,{length}] y) {{ y = Add(x, m) }}", m=mask))
    assert operators(result) == {"Identity": 1}
    assert not result.model.graph.initializer


def test_a_mask_that_would_widen_stays_as_a_broadcast():
    before = model("(float[3] x) => (float[2,3] y) { y = Add(x, m) }", m=np.zeros((2, 3), np.float32))
    assert_same(before, eqsat.optimize(before, verify=False).model, x=normal(3))


def test_a_whole_encoder():
    before = tiny_bert()
    result = eqsat.optimize(before)
    assert result.report.verified
    assert not {"ConstantOfShape", "Sub"} & set(operators(result))
    assert result.report.nodes_after < result.report.nodes_before / 2
    for shape in [(1, 1), (3, 11)]:
        assert_same(before, result.model, input_ids=np.random.default_rng(0).integers(0, 100, shape))
