"""Explanations, replayed step by step; and why a rule did not fire."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise
from operator import mul

import numpy as np
import onnx
import pytest
from support import command, model, normal
from workbench_graphs import built, case, case_names, transposed_product

import eqsat
from eqsat import EqsatError, demo, tensor
from eqsat.extract.digraph import postorder
from eqsat.graph.interface import dim_names, value_names, with_dims
from eqsat.ops import Concat, Input, Log, Opaque, Relu, Softmax, Transpose
from eqsat.ops.analysis import analyse
from eqsat.ops.interpreter import bind_sizes, evaluate
from eqsat.ops.namesakes import told_apart
from eqsat.ops.op import Ref
from eqsat.rules import each, rule, variables
from eqsat.verify.feeds import generated

GRAPHS = built()
x, z = tensor("x", [2, 3]), tensor("z", [2, 3])


def transposed_product_term():
    a, b, swap = tensor("a", ["n", 2, 3]), tensor("b", ["n", 3, 4]), (0, 2, 1)
    return Transpose(Transpose(b, swap) @ Transpose(a, swap), swap)


def parts(*terms):
    return list(postorder(terms, lambda term: term.args))


def values_of(graph, names, feeds):
    """As ONNX Runtime computes them in the input graph, with the sizes of the dimensions."""
    inner = [name for name in names if name not in feeds]
    _, run = graph.format.runner(replace(graph, outputs=tuple(inner)))
    values, sizes, facts = {**feeds, **dict(zip(inner, run(feeds)))}, {}, analyse(told_apart(graph)).facts
    for name, array in values.items():
        bind_sizes(facts[name].shape, array, sizes)
    return values, sizes


def assert_close(got, wanted, step):
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4, strict=True, err_msg=step.rule)
    else:
        np.testing.assert_array_equal(got, wanted, err_msg=step.rule)


def replay(graph, explanation, feeds):
    """Every expression of a chain must have the value that the input graph gives. Returns how many steps did."""
    count, outermost = 0, set(value_names(graph))
    for chain in explanation.chains:
        assert chain.complete
        assert all(first.after is second.before for first, second in pairwise(chain.steps))
        found = parts(*(side for step in chain.steps for side in (step.before, step.after)))
        names = {chain.value, *(part.attrs[0] for part in found if part.op in (Ref, Input))}
        if names - outermost or any(part.op is Opaque for part in found):
            continue  # a body's values cannot be had from outside, and an opaque operator has no kernel
        values, sizes = values_of(graph, sorted(names), feeds)
        for step in chain.steps:
            assert step.old in parts(step.before) and step.new in parts(step.after) and step.old is not step.new
            for expression in (step.before, step.after):
                assert_close(evaluate(expression, values, sizes), values[chain.value], step)
            assert_close(evaluate(step.new, values, sizes), evaluate(step.old, values, sizes), step)
            count += 1
    return count


@pytest.mark.parametrize("strategy", ["saturation", "greedy"])
@pytest.mark.parametrize("name", GRAPHS)
def test_every_step_holds_numerically(name, strategy):
    graph = eqsat.load(GRAPHS[name])
    result = eqsat.optimize(graph, verify=False, strategy=strategy)
    explanation = result.explain()
    assert replay(graph, explanation, next(generated(graph))) == len(explanation.steps)
    assert explanation.steps or (name, strategy) == ("transposed product", "greedy")
    assert {step.rule for step in explanation.steps} <= set(result.report.rules)


@pytest.mark.parametrize("name", [name for name in case_names() if "huge" not in name])
def test_every_step_of_the_shared_cases_holds_numerically(name):
    proto, notes = case(name)
    graph = eqsat.load(proto)
    result = eqsat.optimize(graph, verify=False, exact="--exact" in notes.get("flags", ()))
    feeds = next(generated(with_dims(graph, {dim: notes["dims"][0][dim] for dim in dim_names(graph)})))
    feeds |= {
        key: np.array(data, object).astype(graph.inputs[key].dtype) for key, data in notes.get("feeds", {}).items()
    }
    count = replay(graph, result.explain(), feeds)
    assert count or not name.startswith(("win_order", "win_core"))


def test_the_replay_notices_a_wrong_step():
    (a,) = variables("a")
    graph = eqsat.graph_of(Relu(x) + z)
    explanation = eqsat.optimize(graph, rules=[rule("no-relu", Relu(a), a)], verify=False).explain()
    with pytest.raises(AssertionError, match="no-relu"):
        replay(graph, explanation, next(generated(graph)))


def test_the_founding_example_takes_its_small_rules_one_by_one():
    names = ["full-is-fill", "move-fill", "mul-one", "scalar-to-fill", "sub-self", "mul-zero", "add-zero"]
    (chain,) = eqsat.optimize(demo.default_mask(), rules=names).explain("y").chains
    assert {step.rule for step in chain.steps} == set(names)
    assert (chain.steps[-1].rule, repr(chain.steps[-1].after)) == ("add-zero", "x")


def test_steps_that_do_not_pay_are_marked():
    explanation = eqsat.optimize(transposed_product()).explain("y")
    first, *_, last = explanation.steps
    assert (first.rule, first.stalls, last.stalls, repr(last.after)) == (
        "transpose-before-product",
        True,
        False,
        "a @ b",
    )


def test_the_mark_is_where_greedy_passes_stop():
    explanation = eqsat.optimize(transposed_product()).explain("y")
    assert [step.stops_greedy for step in explanation.steps] == [True] + [False] * (len(explanation.steps) - 1)
    assert "! transpose-before-product" in repr(explanation)
    # The passes take a step that keeps the cost level, here on the way to a gain.
    level = eqsat.optimize({"y": transposed_product_term(), "z": (x - 1) + 2}).explain("z").steps
    assert level[0].stalls and not any(step.stops_greedy for step in level)


def test_folding_counts_as_a_gain():
    assert not any(step.stalls for step in eqsat.optimize(demo.default_mask()).explain().steps)


def test_a_merged_product_is_shared_out_evenly():
    steps = eqsat.optimize(reduce(mul, (x @ normal(3, 3, seed=seed) for seed in range(4)))).explain().steps
    changes = [step.change for step in steps if step.rule == "merge-products"]
    assert len(changes) >= 2 and changes == pytest.approx([changes[0]] * len(changes))


def test_a_value_that_equals_its_own_part():
    steps = eqsat.optimize(Relu(x) * 1 - Relu(x) + z).explain("y").steps
    assert [repr(step.after) for step in steps[:1] + steps[-1:]] == ["relu - relu + z", "z"] and len(steps) == 3


def test_only_the_steps_that_a_value_needed():
    result = eqsat.optimize({"a": x * 1 + z, "b": Transpose(Transpose(z, (1, 0)), (1, 0)) - x})
    assert {step.rule for step in result.explain("a").steps} <= {"mul-one", "mul-scalar-one"}
    assert [step.rule for step in result.explain("b").steps] == ["merge-transposes"]


def test_values_that_are_unchanged_gone_or_unknown():
    assert "computed as before" in repr(eqsat.optimize(x + z).explain("y"))
    result = eqsat.optimize(demo.default_mask())
    assert result.explain("mask").note.startswith("mask is not in the result")
    assert result.explain("mask").chains[0].value == "y"
    with pytest.raises(EqsatError, match="no value is named 'masc'; the nearest: mask"):
        result.explain("masc")


def test_long_expressions_show_only_what_changes():
    text = repr(eqsat.optimize(demo.tiny_bert(layers=1), verify=False).explain().in_full)
    assert "?a / 4.  ->  ?a * 0.25" in text
    assert max(map(len, text.splitlines())) < 160


@pytest.mark.parametrize(
    "term, name, reason",
    [
        (x + z, "add-zero", "the pattern needs zeros (all zeros)"),
        (x - z, "sub-self", "x would have to be both x and z"),
        (Relu(x), "sub-self", "the pattern is x - x, and y is Relu(x)"),
        (Log(x) - Log(x), "sub-self", "the rule assumes finite values"),
        (Transpose(x, (1, 0)), "transpose-to-same", "the pattern matches, but the guard"),
    ],
)
def test_why_not_names_what_failed(term, name, reason):
    diagnosis = eqsat.optimize(term, verify=False).why_not(name, "y")
    assert not diagnosis.fired and reason in diagnosis.reasons["y"]


def test_why_not_names_a_guard_and_an_attribute():
    def is_vector(a):
        return a.rank == 1

    (a,) = variables("a")
    guarded, fixed = rule("guarded", Relu(a), a, when=is_vector), rule("fixed", Softmax(a, 0), a)
    result = eqsat.optimize({"p": Relu(x), "q": Softmax(x, 1)}, rules=[guarded, fixed])
    assert "the guard is_vector(a) fails, with a = x (float32[2, 3])" in result.why_not("guarded").reasons["p"]
    assert "needs the axis 0, and Softmax(x, 1) has 1" in result.why_not(fixed).reasons["q"]


def test_why_not_quotes_a_guard_that_has_no_name():
    (a,) = variables("a")
    guarded = rule("guarded", Relu(a), a, when=[lambda a: a.rank == 2, lambda a: a.shape[0] > 5, lambda a: False])
    assert "the guard `a.shape[0] > 5` fails" in eqsat.optimize(Relu(x)).why_not(guarded).reasons["y"]


def test_why_not_without_a_value_finds_a_variable_that_differs():
    assert "both x and z" in eqsat.optimize(x - z).why_not("sub-self").reasons["y"]


def test_why_not_of_rules_that_fired_or_did_not_run():
    assert eqsat.optimize(x - x + z).why_not("sub-self").fired
    diagnosis = eqsat.optimize(x - x + z, exact=True).why_not("sub-self")
    assert [*diagnosis.reasons.values()] == ["it would apply"]
    assert diagnosis.note == "it was not among the rules that ran; it has a tag, and `exact` leaves out such rules"
    assert "the target has no Attention" in eqsat.optimize(Softmax(x, 1)).why_not("attention").note


def test_why_not_of_greedy_passes():
    diagnosis = eqsat.optimize(transposed_product(), strategy="greedy").why_not("transpose-before-product", "y")
    assert "that step alone does not pay" in diagnosis.reasons["y"]


def test_values_in_branches_are_explained():
    branches = """(bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] p) { n = Neg(x) m = Neg(n) p = Relu(m) },
        else_branch = e () => (float[2] q) { q = Abs(x) }> }"""
    assert [step.rule for step in eqsat.optimize(model(branches)).explain("m").steps] == ["neg-neg"]


def test_the_command(tmp_path):
    onnx.save(demo.default_mask(), path := tmp_path / "mask.onnx")
    files = [tmp_path / name for name in ("change.svg", "egraph.json")]
    assert "add-zero" in command("explain", path, "y", "--draw", files[0], "--egraph", files[1])
    assert files[0].read_text().startswith("<svg") and "root_eclasses" in files[1].read_text()
    assert "not among the rules" in command("explain", path, "--why-not", "add-zero", "--skip", "add-zero")
    assert "add-zero" in command("explain", path, "--max-growth", "2")
    assert command("explain", path, "--rounds").split()[:3] == ["round", "stage", "enodes"]
    with pytest.raises(EqsatError, match=r"mask\.onnx: no value is named 'w'"):
        command("explain", path, "w", "--draw", tmp_path / "none.svg")
    with pytest.raises(EqsatError, match=r"a\.gif: a picture is saved as"):
        command("explain", path, "--draw", tmp_path / "a.gif")
    assert sorted(tmp_path.iterdir()) == sorted([path, *files])


def test_why_not_names_the_limit_of_each():
    a, axis = variables("a axis")
    mine = rule("relu-last", Concat(each(Relu(a)), axis), lambda a, axis: Relu(Concat(list(a), axis)))
    wide = Concat([Relu(tensor(f"x{i}", [2])) for i in range(33)], 0)
    diagnosis = eqsat.optimize(wide, rules=[mine], verify=False).why_not(mine, "y")
    assert "takes up to 32 operands, and the Concat has 33" in repr(diagnosis)
