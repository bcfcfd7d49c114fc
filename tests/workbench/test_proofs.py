"""The prover refutes wrong rules, proves right ones, and means by each operator what its kernel computes."""

import itertools
import math
import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from operator_instances import OPERATORS, instances
from support import command, python

import eqsat
from eqsat import LIBRARY, ops, prove
from eqsat.api.options import rules_in
from eqsat.graph import dims
from eqsat.graph.types import BFLOAT16, FLOAT32, FLOATS, INTEGERS
from eqsat.ops import (
    Abs,
    Cast,
    Concat,
    Conv,
    Exp,
    IsNaN,
    Less,
    LessOrEqual,
    ReduceSum,
    Relu,
    Sqrt,
    Tanh,
    Transpose,
    Where,
)
from eqsat.ops.attention import MaskedSoftmax
from eqsat.ops.bounds import Bounds, widest
from eqsat.ops.declared import DECLARED
from eqsat.ops.formulas import LITERAL, SELECT, VARIABLE, Unmodelled, lifted, number_of, scalar
from eqsat.ops.formulas import variable as unknown
from eqsat.ops.interpreter import evaluate, parts_of
from eqsat.ops.op import OPS
from eqsat.ops.statistics import ArgMax, ReduceLogSumExp
from eqsat.rules import FINITE, ROUNDING, SCALAR, Kind, any_of, filled, rule, variable, variables, zeros, zeros_like
from eqsat.workbench.proofs.fingerprint import _prover, fingerprint
from eqsat.workbench.proofs.record import recorded
from eqsat.workbench.proofs.scalars import claim_of
from eqsat.workbench.proofs.symbolic import formulas
from eqsat.workbench.rule_check.arrays import FRACTIONS, elements

pytest.importorskip("z3")
x, y, z, p, q, s, t = variables("x y z p q s t")
k = variable("k", SCALAR)
SINGLE = {"dtypes": [FLOAT32]}
LOOSE = {"tags": ROUNDING | FINITE, **SINGLE}


def in_a_tiny_interval(x):
    return (x > 1.25) & (x < 1.2500005)


PLANTED = {
    "a tiny interval": rule("r", Abs(-x), lambda x: Where(in_a_tiny_interval(x), 0, Abs(x)), dtypes=[FLOAT32]),
    "a tiny interval of reals": rule("r", -(-x), lambda x: Where(in_a_tiny_interval(x), 0, x), **LOOSE),  # noqa: B002
    "one constant": rule("r", x * k, lambda x, k: x * Where(ops.Equal(k, 77), 0, k), dtypes=[FLOAT32]),
    "one integer": rule("r", -(-x), lambda x: Where(ops.Equal(x, 123456), 0, x), dtypes=["int32"]),  # noqa: B002
    "rounding": rule("r", (x + y) + z, x + (y + z), dtypes=FLOATS),
    "infinity": rule("r", x - x, zeros_like(x)),
    "NaN": rule("r", ~Less(x, y), LessOrEqual(y, x)),
    "integer wrap": rule("r", Relu(x * x), x * x, dtypes=INTEGERS),
    "integer division": rule("r", x / z + y / z, (x + y) / z, tags=ROUNDING),
    "a narrowing cast": rule("r", Cast(Cast(x, s), t), Cast(x, t)),
    "a broadcast": rule("r", x + zeros, x),
    "a permutation": rule("r", Transpose(Transpose(x, p), q), lambda x, p, q: Transpose(x, [q[i] for i in p])),
    "a root of a negative number": rule("r", Sqrt(x * y), Sqrt(x) * Sqrt(y), **LOOSE),
    "a function that is not linear": rule("r", Tanh(x + y), Tanh(x) + Tanh(y), **LOOSE),
    "a sum that skips NaNs": rule("r", ReduceSum(Where(IsNaN(x), 0, x), s, t), ReduceSum(x, s, t), **SINGLE),
    "a shift that makes ties": rule("r", ArgMax(x + 1, p, s, t), ArgMax(x, p, s, t), when=lambda x: x.dtype == FLOAT32),
    "a new infinity": rule("r", Abs(-x), lambda x: Where(x > 100, math.inf, Abs(x)) if x.rank > 1 else Abs(x), **LOOSE),
    "infinities that cancel": rule("r", Abs(-x), lambda x: Where(x > 100, x + math.inf - math.inf, Abs(x)), **LOOSE),
    "a range that is too wide by a hair": rule("r", Relu(x), x, when=lambda x: x.bounds.low >= -1e-30, **SINGLE),
    "a range that is too wide for a cast": rule(
        "r", Cast(Cast(x, FLOAT32), "int32"), x, when=lambda x: x.dtype == "int32" and x.bounds.magnitude <= 2**24 + 1
    ),
    "two ranges that overlap": rule(
        "r",
        ops.Max(x, y),
        x + y * 0,
        when=lambda x, y: y.bounds.finite and x.bounds.low + 1e-3 > y.bounds.high,
        **SINGLE,
    ),
    "a result that reads a range": rule("r", Relu(x), lambda x: x if x.bounds.low > -0.5 else Relu(x), **SINGLE),
    "a constant that may be a little negative": rule(
        "r", Abs(x * k), Abs(x) * k, when=lambda k: k.bounds.low > -0.01, **LOOSE
    ),
    "a quotient that the other branch hides": rule(
        "r", Abs(-x), lambda x: Abs(Where(ops.Equal(x, 77), x, x + 0 / (x - 77))), dtypes=["int32"]
    ),
    "an instance that random inputs do not suit": rule(
        "r", Sqrt(x - 9), lambda x: Sqrt(x - 9) if x.rank else Sqrt(x - 9) * 2, **LOOSE
    ),
    "a quotient that is sliced away": rule(
        "r", Abs(-x), lambda x: Concat([Abs(x), x / (x - 77)], 0)[:2], when=lambda x: x.shape == (2,), dtypes=["int32"]
    ),
    "dilation": rule("r", Conv(x, y, s, t), lambda root, x, y, s, t: without_dilation(root, x, y, s, t), **LOOSE),
    "the padding of a convolution": rule(
        "r", Conv(x + k, y, s, t), lambda x, k, y, s, t: shifted(x, k, y, s, t), **LOOSE
    ),
}


def without_dilation(root, x, w, sliding, groups):
    dense = Conv(x, w, sliding._replace(dilations=(1,) * len(sliding.dilations)), groups)
    return dense[tuple(slice(0, size) for size in root.shape)]


def shifted(x, k, w, sliding, groups):
    return Conv(x, w, sliding, groups) + k * ops.ReduceSum(w, range(1, w.rank), True)[:, 0]


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_refuted(fault):
    proof = prove(PLANTED[fault])
    assert not proof and proof.status == "refuted", proof
    if (found := proof.counterexample).got is not None:
        old, new = (evaluate(side, found.inputs, found.sizes) for side in (found.old, found.new))
        assert not np.array_equal(old, new, equal_nan=old.dtype.kind == "f")


# True over the reals, or where no value is NaN, but not for all that the tags promise.
OVERSTATED = {
    "the logarithm of a softmax": rule("r", ops.LogSoftmax(x, p), ops.Log(ops.Softmax(x, p)), **SINGLE),
    "a sum of exponentials": rule("r", ReduceLogSumExp(x, s, t), ops.Log(ReduceSum(Exp(x), s, t)), **SINGLE),
    "a shifted softmax": rule("r", ops.Softmax(x + 1, p), ops.Softmax(x, p), tags=FINITE, **SINGLE),
    "a regrouped product": rule("r", (x @ y) @ z, x @ (y @ z), when=lambda y: y.rank == 2, **SINGLE),
    "a product with zeros": rule("r", x @ zeros, lambda root: filled(root, 0), **SINGLE),
    "anything at all of a mask": rule("r", ops.Max(x, x - math.inf), -x, tags=FINITE, **SINGLE),
    "a missing value": rule("r", Where(IsNaN(x), 0, x), x, tags=ROUNDING, **SINGLE),
    "a NaN from finite inputs": rule("r", Where(IsNaN(Sqrt(x)), 0, x), x, tags=FINITE, **SINGLE),
    "the same over the reals": rule("r", Where(IsNaN(Sqrt(x)), 0, x), x, **LOOSE),
}


@pytest.mark.parametrize("fault", OVERSTATED)
def test_a_rule_is_held_to_its_tags(fault):
    proof = prove(OVERSTATED[fault], instances=2, effort=10**6)
    assert not proof and "fired on no" not in proof.reason, proof


def test_an_exact_rule_may_reorder_the_terms_of_one_sum():
    swapped = rule(
        "r", Transpose(x @ y, (1, 0)), lambda x, y: y.T @ x.T, when=lambda x, y: x.rank == y.rank == 2, **SINGLE
    )
    assert prove(swapped).coverage.arithmetic == "the same operations"


def test_all_shapes_is_said_only_where_nothing_else_was_drawn():
    long = variable("x", Kind("never negative, or long", None, lambda op, _, f: f.bounds.low >= 0 or f.shape == (8,)))
    for wrong in (
        rule("r", Abs(x), x, when=lambda x: x.bounds.low >= 0 or x.rank > 7, **SINGLE),
        rule("r", Abs(long), long, **SINGLE),
        rule("r", ops.LeakyRelu(Abs(x), p), Abs(x), **SINGLE),
    ):
        proof = prove(wrong, instances=2)
        assert proof and "all shapes" not in repr(proof)


def test_bfloat16_is_taken_as_a_float():
    a, b, c = (eqsat.tensor(name, [2], BFLOAT16) for name in "abc")
    regroup = rule("r", (x + y) + z, x + (y + z), dtypes=[BFLOAT16])
    with patch("eqsat.workbench.proofs.cases.PATIENCE", 0):  # no drawn instance has this type
        assert prove(regroup, [(a + b) + c]).status == "refuted"
        assert prove(replace(regroup, tags=ROUNDING), [(a + b) + c]).coverage.arithmetic == "the reals"
        assert prove(rule("r", x + x, x * 2, dtypes=[BFLOAT16]), [a + a]).coverage.arithmetic == "IEEE floats"


def test_a_pattern_that_never_fired_is_named():
    proof = prove(rule("r", [Abs(Abs(x)), Transpose(Transpose(x, (1, 0)), (0, 2, 1))], Abs(x), **SINGLE), instances=2)
    assert "never fired on Transpose(Transpose(x" in repr(proof)


def test_each_kind_of_sliding_is_among_the_instances():
    instances = prove(
        rule("r", Conv(ops.Identity(x), y, s, t), Conv(x, y, s, t), **LOOSE), instances=1
    ).coverage.instances
    slidings = [(old.attrs[0], old.args[1].shape[2:]) for old, _ in instances]
    assert any(d > 1 and size > 1 for sliding, kernel in slidings for d, size in zip(sliding.dilations, kernel))
    assert any(max(sliding.strides) > 1 and sliding.padded for sliding, _ in slidings)


def test_sampling_misses_the_tiny_interval():
    assert eqsat.check(PLANTED["a tiny interval"], trials=50)


@pytest.mark.parametrize("name", [rule.name for rule in LIBRARY][::16])
def test_a_sample_of_the_library_is_proved(name):
    with patch.dict(DECLARED, clear=True):  # the laws also cover the operators that other tests have declared
        proof = prove(LIBRARY[name], instances=4)
    assert proof or (proof.status == "unknown" and "unknown" in recorded(proof.rule)), proof


def test_the_verdict_says_what_is_covered():
    exps = prove(rule("exps", Exp(x) * Exp(y), Exp(x + y), **LOOSE))
    assert repr(exps) == "exps is proved for all shapes, by the reals, in float32"
    joined = prove(rule("joined", Concat([-x, -y], p), -Concat([x, y], p)))
    assert joined and not joined.coverage.all_shapes and joined.coverage.arithmetic == "the same operations"
    assert max(part.rank for old, _ in joined.coverage.instances for part in parts_of(old)) == joined.coverage.rank
    positive = prove(rule("positive", Abs(x * k), Abs(x) * k, when=lambda k: k.bounds.low > 0, **LOOSE))
    assert "with the drawn constants" in repr(positive)


def test_a_rule_about_several_operators_is_proved_for_each():
    f = any_of("f", [Abs, Relu, ops.Cos])
    proof = prove(rule("even", f(-x), f(x), dtypes=[FLOAT32]), instances=2)
    assert not proof and {name: part.status for name, part in proof.parts.items()} == {
        "Abs": "proved",
        "Relu": "refuted",
        "Cos": "proved",
    }


def test_what_is_neither_proved_nor_refuted_has_its_reason():
    @eqsat.operator()
    def rectified(a):
        return np.maximum(a, 0)

    reasons = {
        "does not hold up": prove(rule("r", ops.Sin(x) ** 2 + ops.Cos(x) ** 2, lambda root: filled(root, 1), **LOOSE)),
        "reached its limit": prove(rule("r", x + x, x * 2, dtypes=[FLOAT32]), effort=10),
        "fired on no small instance": prove(rule("r", -(-x), x, when=lambda x: x.shape == (77,))),  # noqa: B002
        "does not run on formulas": prove(rule("r", Relu(x), rectified(x), dtypes=[FLOAT32])),
    }
    for words, proof in reasons.items():
        assert not proof and proof.status == "unknown" and words in proof.reason


def test_the_command_proves_only_what_its_record_lacks(tmp_path):
    record = ("--record", path := tmp_path / "proofs.json")
    path.write_text("[]")
    assert "1 of 1 rules are proved" in command("rules", "--prove", "neg-neg", *record)
    both = command("rules", "--prove", "neg-neg", "identity", "--jobs", 2, *record)
    assert "identity is proved" in both and "neg-neg is proved" not in both and "2 of 2 rules are proved" in both
    assert "is proved" not in command("rules", "--prove", "identity", *record)
    assert path.read_text().count('"status": "proved"') == 2
    with patch("eqsat.workbench.proofs.fingerprint._prover", lambda: "another prover"):
        assert "identity is proved" in command("rules", "--prove", "identity", *record)


RULE_FILE = """
from functools import cache
from eqsat.ops import Abs, Neg, Relu
from eqsat.rules import FINITE, rule, variables
(x,) = variables("x")
LIMIT, OPS, UNUSED = 0, {"plain": Abs}, 1
class Sides:
    def low(self, x):
        return x.bounds.low
@cache
def limit(step=1):
    return LIMIT * step
def at_least(margin):
    return lambda x: Sides().low(x) >= limit() + margin
RULES = [rule("r", Relu(x), lambda x: OPS["plain"](x), when=[at_least(0), lambda x: x.rank < 9], says="x")]
"""
CHANGES = {
    "x.rank < 9": "x.rank < 8",
    '"](x)': '"](-x)',
    '{"plain": Abs}': '{"plain": Neg}',
    "UNUSED = 0": "UNUSED = -1",
    "bounds.low": "bounds.high",
    "LIMIT * step": "LIMIT - step",
    "step=1": "step=2",
    "at_least(0)": "at_least(-1)",
    "Relu(x),": "Abs(x),",
    'says="x"': 'says="x", tags=FINITE',
}
REFORMATTINGS = {
    ", when=[at_least(0), ": ",  # a comment\n\n    when=[at_least(0),\n ",
    "limit(step=1):": "limit(step: int = 1) -> int:\n    'A docstring.'",
    'OPS["plain"]': "(OPS['plain'])",
    "Abs}, 1": "Abs}, 2",
    'says="x"': 'says="Abs(x)"',
}


def test_a_fingerprint_changes_with_what_the_rule_does(tmp_path):
    def after(change, number=itertools.count()):  # noqa: B008
        assert change[0] in RULE_FILE
        (path := tmp_path / f"rules{next(number)}.py").write_text(RULE_FILE.replace(*change))
        return fingerprint(rules_in(path)["r"])

    original = after(("", ""))
    assert original and {after(change) for change in REFORMATTINGS.items()} == {original}
    assert len({original, *map(after, CHANGES.items())}) == len(CHANGES) + 1


def test_the_record_of_a_rule_with_another_guard_is_stale():
    assert recorded(replace(LIBRARY["cast-to-same"], guards=())) == "not tried"
    assert fingerprint(replace(LIBRARY["cast-to-same"], guards=())) != fingerprint(LIBRARY["cast-to-same"])


@pytest.mark.parametrize("field", ["kinds", "counts", "draw", "formula", "float_formula"])
def test_the_prover_changes_with_how_any_operator_is_drawn_or_modelled(field):
    with patch.dict(vars(ops.Pow), {field: lambda *_: None}):  # which `x ** y` gives without naming it
        changed = _prover.__wrapped__()
    assert changed != _prover.__wrapped__() == _prover()


def value_of(formula, inputs, done):
    """By the numpy kernels of the elementwise operators."""
    if id(formula) not in done:
        args = [value_of(arg, inputs, done) for arg in formula.args]
        if formula.op == VARIABLE:
            value = inputs[formula.attrs[0][0]].flat[formula.attrs[0][1]]
        elif formula.op in (LITERAL, SELECT):
            value = args[1:][args[0]] if args else number_of(formula.attrs[0])
        else:
            value = OPS[formula.op].run(args, formula.attrs)
        done[id(formula)] = np.asarray(value, formula.dtype)
    return done[id(formula)]


@pytest.mark.parametrize("operator", [op for op in OPERATORS if op is not ops.Split], ids=str)
def test_formulas_compute_what_the_kernel_does(operator):
    rng, compared = random.Random(0), 0
    for term, sizes, result in instances(operator, rng):
        leaves = [part for part in parts_of(term) if not part.args]
        if term.dtype == np.float16 or not 0 < result.size <= 24 or any(a.facts.value for a in leaves if term.args):
            continue
        shapes = {a: tuple(dims.evaluate(dim, sizes) for dim in a.shape) for a in leaves if a.op is ops.Input}
        inputs = {a.attrs[0]: elements(rng, a.dtype, shape, a.bounds, FRACTIONS) for a, shape in shapes.items()}
        try:
            wanted, done = evaluate(term, inputs, sizes), {}
        except (ArithmeticError, IndexError, ValueError):
            continue
        if np.isfinite(wanted).all():
            try:
                got = [value_of(formula, inputs, done) for formula in list(formulas(term, sizes, ()).flat)]
            except Unmodelled as reason:  # a rule about it is then unknown
                pytest.skip(str(reason))
            if operator is MaskedSoftmax and np.isnan(got).any():
                continue  # the formula subtracts a row's first score, which floats cannot do with the lowest one
            np.testing.assert_allclose(np.reshape(got, wanted.shape), wanted, 1e-3, 1e-4, err_msg=str(term))
            if (compared := compared + 1) == 3:
                break
    assert compared


def holds(name, operands, wanted, over_reals, attrs=()):
    """Whether z3 proves the operator to give this, on variables that their bounds pin."""
    from eqsat.workbench.proofs.solver import decide

    args = [
        unknown(i, a.dtype, Bounds(a.item(), a.item())) if a == a and a else lifted(a, a.dtype)
        for i, a in enumerate(operands)
    ]
    claim, _ = claim_of(lifted(wanted, wanted.dtype), scalar(name, wanted.dtype, tuple(args), attrs))
    return decide(claim, over_reals, False, 10**7).holds


@pytest.mark.parametrize(
    ("dtype", "over_reals", "names", "values"),
    [
        ("int8", False, "Add Mul Div Mod FMod Min Less LessOrEqual Abs Sign", (-128, -7, 3)),
        ("uint8", False, "Sub Div Mod Max Less Sign", (200, 7)),
        (
            "float16",
            False,
            "Add Sub Mul Div Min Max Equal LessOrEqual Sign Round Sqrt",
            (-2.5, math.inf, math.nan, 0.1),
        ),
        ("float32", True, "Sub Div Max Less Abs Sign Floor Ceil", (-0.5, 4)),
    ],
)
def test_the_theories_agree_with_the_kernels(dtype, over_reals, names, values):
    for op in map(OPS.get, names.split()):
        for operands in list(itertools.permutations(np.array(values, dtype), op.arity))[::2]:
            wanted = op.run([np.asarray(operand) for operand in operands], ())[()]
            assert holds(op.name, operands, wanted, over_reals), (op, operands)


def test_the_casts_agree_with_numpy():
    for source, target in itertools.permutations(map(np.dtype, ("int8", "uint8", "int32", "float16", "bool")), 2):
        value = source.type(2.75 if source.kind == "f" else max(widest(source).low, -300) or widest(source).high)
        assert holds("Cast", [value], value.astype(target), False), (source, target)


def test_a_gather_of_nothing_from_an_empty_axis_keeps_the_other_axes():
    x, y = eqsat.tensor("x", [2, "m", 3]), eqsat.tensor("y", ["m"], "int64")
    assert formulas(ops.Gather(x, y, 1), {"m": 0}, ()).shape == (2, 0, 3)


def test_a_fingerprint_does_not_depend_on_what_has_run():
    before = fingerprint(LIBRARY["skip-zeros"])
    kept = eqsat.optimize(eqsat.tensor("x", [2, 3]) @ np.eye(3, dtype="f")[::-1].copy(), verify=False)
    assert kept.report.nodes_after == 1 and fingerprint(LIBRARY["skip-zeros"]) == before


@pytest.mark.parametrize("first", ["eqsat.formats.debugprint", "eqsat.formats.onnx.format", "eqsat.ops.statistics"])
def test_the_record_holds_whatever_is_imported_first(first):
    tally = "from eqsat.workbench.proofs.record import recorded_tally as t; print(t(eqsat.LIBRARY))"
    plain, later = (python("-c", f"import {module}; {tally}") for module in ("eqsat", first))
    assert "rules are proved" in plain.stdout and later.stdout == plain.stdout
