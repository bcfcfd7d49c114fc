"""The prover refutes wrong rules, proves right ones, and means by each operator what its kernel computes."""

import itertools
import math
import random
from unittest.mock import patch

import numpy as np
import pytest
from support import command
from test_operators import OPERATORS, instances

import eqsat
from eqsat import LIBRARY, ops, prove
from eqsat.graph import dims
from eqsat.graph.types import FLOAT32, FLOATS, INTEGERS
from eqsat.ops import Abs, Cast, Concat, Conv, Exp, Less, LessOrEqual, Relu, Sqrt, Tanh, Transpose, Where
from eqsat.ops.bounds import Bounds, widest
from eqsat.ops.declared import DECLARED
from eqsat.ops.interpreter import evaluate, parts_of
from eqsat.ops.op import OPS
from eqsat.rules import FINITE, ROUNDING, SCALAR, any_of, filled, rule, variable, variables, zeros, zeros_like
from eqsat.workbench.proofs.record import recorded
from eqsat.workbench.proofs.scalars import LITERAL, SELECT, VARIABLE, claim_of, lifted, number_of, scalar
from eqsat.workbench.proofs.scalars import variable as unknown
from eqsat.workbench.proofs.symbolic import Unmodelled, formulas
from eqsat.workbench.rule_check.draws import FRACTIONS, elements

pytest.importorskip("z3")
x, y, z, p, q, s, t = variables("x y z p q s t")
k = variable("k", SCALAR)
LOOSE = {"tags": ROUNDING | FINITE, "dtypes": [FLOAT32]}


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
    "the padding of a convolution": rule(
        "r", Conv(x + k, y, s, t), lambda x, k, y, s, t: shifted(x, k, y, s, t), **LOOSE
    ),
}


def shifted(x, k, w, sliding, groups):
    return Conv(x, w, sliding, groups) + k * ops.ReduceSum(w, range(1, w.rank), True)[:, 0]


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_refuted(fault):
    proof = prove(PLANTED[fault])
    assert not proof and proof.status == "refuted", proof
    if (found := proof.counterexample).got is not None:
        old, new = (evaluate(side, found.inputs, found.sizes) for side in (found.old, found.new))
        assert not np.array_equal(old, new, equal_nan=old.dtype.kind == "f")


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


def test_the_command_writes_a_record(tmp_path):
    assert "1 of 1 rules are proved" in command("rules", "--prove", "neg-neg", "--record", tmp_path / "proofs.json")
    assert '"status": "proved"' in (tmp_path / "proofs.json").read_text()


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
