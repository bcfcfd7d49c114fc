"""Graphs are written as numpy and ONNX users would write them."""

import pydoc

import numpy as np
import pytest
from support import ROOT, command

import eqsat
from eqsat import ops
from eqsat.ops import Cast, Concat, Conv, Gather, MaxPool, Pad, ReduceSum, Reshape, Sliding, Softmax, Tile, Transpose
from eqsat.ops.interpreter import evaluate
from eqsat.ops.reference import entry
from eqsat.rules import Stage, rule, variables

z, Z = eqsat.tensor("z", [3, 4, 5]), np.arange(60, dtype=np.float32).reshape(3, 4, 5)
image, kernel = eqsat.tensor("image", ["n", 2, 8, 8]), eqsat.tensor("kernel", [2, 2, 3, 3])
at = np.s_


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        (Concat([z, z], -1), np.concatenate([Z, Z], -1)),
        (ReduceSum(z, (-1, 0)), Z.sum((-1, 0))),
        (ReduceSum(z, keepdims=True), Z.sum(keepdims=True)),
        (Reshape(z, [2, -1]), Z.reshape(2, -1)),
        (Transpose(z, (0, -1, -2)), Z.swapaxes(1, 2)),
        (z.T, Z.T),
        (Cast(z, "int32"), Z.astype("int32")),
        (Pad(z, [(0, 0), (0, 1), (2, 0)], value=7), np.pad(Z, [(0, 0), (0, 1), (2, 0)], constant_values=7)),
        (Pad(z, [0, 0, 2, 0, 1, 0], "edge"), np.pad(Z, [(0, 0), (0, 1), (2, 0)], "edge")),
        *[
            (z[index], Z[index])
            for index in at[0, at[:, 0], at[..., -1], at[1:, None, ::-2], at[-9::-1], at[1, 1:3, -2], at[:, [3, 0]], ()]
        ],
    ],
    ids=str,
)
def test_a_term_means_what_numpy_does(term, wanted):
    assert (term.dtype, term.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_array_equal(evaluate(term, {"z": Z}, {}), wanted)


def test_attributes_have_one_form_however_they_are_written():
    normal = (Sliding((2, 2), (1, 1), ((1, 1), (1, 1))), 1)
    forms = [
        Conv(image, kernel, strides=2, pads=1),
        Conv(image, kernel, strides=[2, 2], pads=[1, 1, 1, 1], groups=1),
        Conv(image, kernel, ((2, 2), (1, 1), ((1, 1), (1, 1))), 1),
    ]
    assert all(term.attrs == normal and type(term.attrs[0]) is Sliding for term in forms)
    assert eqsat.optimize(Reshape(MaxPool(forms[0], 2, strides=2), ("n", -1))).report.verified


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: Conv(image, kernel, "wide", 1), r"Conv: sliding is \(strides, dilations, pads\).*not 'wide'"),
        (lambda: Conv(image, kernel, groups=0), "groups is a whole number from 1 up"),
        (lambda: Softmax(z, -4), r"float32\[3, 4, 5\] has no axis -4"),
        (lambda: Gather(-z, ops.const(0), 3), "has no axis 3"),
        (lambda: ReduceSum(z, (2, -1)), "different axes"),
        (lambda: Reshape(z, (7, -1)), "no size in place of -1"),
        (lambda: Tile(-z, (2,)), "a count for each axis"),
        (lambda: Pad(z, 1, "mirror"), "one of constant, edge"),
        (lambda: z[3], "beyond axis 0"),
        (lambda: z[0, 0, 0, 0], "too many indices"),
        (lambda: z[0, :, [1]], "two steps"),
        (lambda: variables("x")[0].T, "a pattern has no shapes"),
    ],
)
def test_a_bad_attribute_is_refused_in_the_users_terms(write, words):
    with pytest.raises(eqsat.EqsatError, match=words):
        eqsat.graph_of(write())


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="'stride'"):
        Conv(image, kernel, stride=2)


def test_a_computed_result_may_count_axes_from_the_end():
    a, axis = variables("a axis")
    last = rule("r", Softmax(a, axis), lambda a, axis: Softmax(a, axis - a.rank))
    assert eqsat.check(last, trials=10)


def test_a_stage_selects_rules():
    merging = eqsat.LIBRARY.only(Stage.MERGE)
    assert {rule.name for rule in merging} == {rule.name for rule in eqsat.LIBRARY if Stage.MERGE in rule.stage}
    assert len(eqsat.LIBRARY - Stage.MERGE) == len(eqsat.LIBRARY) - len(merging) < len(eqsat.LIBRARY)


def test_every_operator_is_in_the_reference():
    public = {op for name in ops.__all__ if isinstance(op := getattr(ops, name), ops.Op)}
    assert {op.name for op in public if not entry(op)[1]} == {"Const", "Input", "Opaque"}
    assert "The convolution of `x`" in pydoc.render_doc(Conv) and "groups=1" in pydoc.render_doc(Conv)
    assert (ROOT / "docs" / "operators.md").read_text() == command("rules", "--operators")
