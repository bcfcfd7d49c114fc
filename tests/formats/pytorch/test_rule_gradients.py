"""Each rule keeps the gradients that PyTorch computes, as far as it says so.

Both sides of a drawn instance run as they would be written in ATen, on inputs that are full of zeros and ties.
EQSAT_RULE_TRIALS=200 makes it a long run.
"""

import os
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from modules import Net, assert_close, normal, optimized
from torch.fx.node import map_aggregate

from eqsat import ops
from eqsat.formats.torch.layers import NEAREST
from eqsat.formats.torch.records import Operand
from eqsat.formats.torch.spellings import calls_of, spell
from eqsat.graph import Mismatch, Node, dims
from eqsat.graph.types import FLOAT32, FLOAT64, FLOATS, TensorType
from eqsat.library import LIBRARY
from eqsat.ops import Const, Facts, Input, Term, const
from eqsat.ops.bounds import Bounds
from eqsat.ops.draws import Draw
from eqsat.ops.facts import of_type
from eqsat.ops.interpreter import parts_of, resolved, trace
from eqsat.ops.op import Ref, ref
from eqsat.rules.patterns import subterms
from eqsat.targets.pytorch.rules import RULES
from eqsat.workbench.rule_check.examples import subjects
from eqsat.workbench.rule_check.matching import in_full
from eqsat.workbench.rule_check.search import bindings_in, instances, varied

TRIALS = int(os.environ.get("EQSAT_RULE_TRIALS", 2))
EVERY = {rule.name: rule for rule in (*LIBRARY, *RULES)}
MASKED = -1e9  # and below; other large constants would only test rounding
SIZES = {"m": 2, "n": 3}
KINKED = (ops.Abs, ops.Clip, ops.HardSigmoid, ops.LeakyRelu, ops.Max, ops.Min, ops.Relu, ops.Less, ops.LessOrEqual)
KINKED += (ops.MaxPool, ops.ReduceMax)


def rare_cases():
    """What is seldom drawn by chance: a pole behind a selection, rows that are all masked, and ties."""
    x, image = (Input("x", Facts(FLOAT32, shape, Bounds(0, 4))) for shape in ((4, 3), (1, 1, 4, 4)))
    halved = ops.Resize(image, (None, None, 2, None), NEAREST)
    for part in (ops.Gather(x, const([1, 2, 2, 1, 3]), 0), halved, ops.Pick(ops.Split(x, 0, (1, 3)), 1)):
        yield from (ops.Log(part), ops.Sqrt(part), ops.Reciprocal(part), 2 / part, part**-0.5)
        yield ops.RMSNorm(part, np.ones(part.shape[-1]), 1, 0.0)
    for scores in (x @ x.T, x @ x.T * 0.5):
        yield ops.Softmax(scores + np.full((4, 4), -1e30), 1) @ x
    yield from (ops.Clip(x, -1, 0), ops.Min(ops.Min(x, 0), 0))
    yield ops.MaxPool(ops.Pad(image, ((0, 0), (0, 0), (1, 1), (1, 1)), "constant", 0), kernel=2)


RARE = list(rare_cases())


class Unwritten(Exception):
    """PyTorch has no spelling for the operator."""


class ByKernel(torch.autograd.Function):
    """An operator that is linear in each operand, so that a step of 1 gives its slopes."""

    @staticmethod
    def forward(ctx, term, *operands):
        ctx.term, ctx.arrays = term, [x.detach().numpy().copy() for x in operands]
        return torch.tensor(term.op.run(ctx.arrays, term.attrs).copy())

    @staticmethod
    def backward(ctx, seed):
        def total():
            return float((ctx.term.op.run(ctx.arrays, ctx.term.attrs) * seed.numpy()).sum())

        def slope(array, index):
            array[index] += 1
            moved = total()
            array[index] -= 1
            return moved - start

        start = total()
        return None, *(
            torch.tensor([slope(x, i) for i in np.ndindex(x.shape)], dtype=seed.dtype).view(x.shape) if needed else None
            for x, needed in zip(ctx.arrays, ctx.needs_input_grad[1:])
        )


LINEAR = (ops.Slice, ops.Pad, ops.Resize, ops.AveragePool, ops.Conv, ops.ConvTranspose, ops.Gather, ops.GatherElements)


def widened(x):
    x = x if isinstance(x, torch.Tensor) else torch.tensor(np.array(x))
    return x.double() if x.is_floating_point() else x


def in_pytorch(term, inputs):
    """The value of a term, in float64."""

    def step(part, operands):
        if part.op is Input or part.op is Ref:
            return inputs[part.attrs[0]]
        attrs = resolved(part.attrs, SIZES)
        if part.op is ops.Pick:
            return operands[0][attrs[0]]
        refs = [
            ref(i, of_type(TensorType(x.detach().numpy().dtype, tuple(x.shape))))
            if x.requires_grad
            else const(x.numpy())
            for i, x in enumerate(operands)
        ]
        if not any(x.requires_grad for x in operands) or (part.dtype not in FLOATS and not part.facts.parts):
            result = part.op.run([x.detach().numpy() for x in operands], attrs)
            return [*map(widened, result)] if isinstance(result, list) else widened(result)
        node, own = Term(part.op, attrs, tuple(refs)), dict(enumerate(operands))
        if part.op is ops.Cast:
            return operands[0]
        if spelling := spell(node):
            values = [None if x is None else operands[refs.index(x)] for x in spelling.operands]
            written = Node(spelling.op, tuple("" if x is None else "x" for x in values), ("y",), spelling.attrs)
            for target, *arguments in calls_of(written, "cpu"):
                args, kwargs = map_aggregate(arguments, lambda x: values[x.index] if isinstance(x, Operand) else x)  # noqa: B023
                values = [target(*args, **kwargs)]
            return values[0]
        if part.op.expansion:
            return in_pytorch(part.op.expanded(refs, attrs), own)
        if part.op is ops.MaxPool and attrs[1].padded:
            padded = ops.Pad(refs[0], ((0, 0), (0, 0), *attrs[1].pads), "constant", -np.inf)
            return in_pytorch(ops.MaxPool(padded, attrs[0], attrs[1]._replace(pads=((0, 0),) * len(attrs[0]))), own)
        if part.op is ops.HardSigmoid:  # its ends are those of hardsigmoid
            return F.hardtanh(operands[0] * attrs[0] + attrs[1], 0, 1)
        if part.op in LINEAR:
            return ByKernel.apply(node, *operands)
        raise Unwritten

    return trace(term, step)[term]


def numbers_in(parts):
    """Those at which the terms may have a kink."""
    attrs = [attr for part in parts for attr in part.attrs if isinstance(attr, float)]
    ends = [end for part in parts for end in part.bounds[:2]]
    return sorted({sign * x for x in (*attrs, *ends) if abs(x) < 100 for sign in (1, -1)})


def drawn_inputs(parts, pool, rng):
    """Of few different numbers, so that many tie."""
    inputs = {}
    for part in (part for part in parts if part.op is Input):
        shape = tuple(dims.evaluate(dim, SIZES) for dim in part.shape)
        items = rng.choices(pool if part.dtype in FLOATS else (0, 0, 1), k=int(np.prod(shape)))
        dtype = FLOAT64 if part.dtype in FLOATS else part.dtype
        inputs[part.attrs[0]] = np.clip(np.reshape(items, shape), *part.bounds[:2]).astype(dtype)
    return inputs


def gradients(term, inputs):
    """None unless the values and the gradients are all numbers."""
    leaves = {name: torch.tensor(x, requires_grad=x.dtype == FLOAT64) for name, x in inputs.items()}
    result = in_pytorch(term, leaves)
    if result.requires_grad:
        result.backward(torch.arange(result.numel(), dtype=result.dtype).cos().view(result.shape) + 1.5)
    found = {name: np.zeros(x.shape) if x.grad is None else x.grad.numpy() for name, x in leaves.items()}
    return (
        found
        if result.numel() and all(np.isfinite(x).all() for x in (result.detach().numpy(), *found.values()))
        else None
    )


def comparisons(old, new, rng):
    """Both sides' gradients: at kinks and ties, and then with a 0 in each item that the old side has no use for."""
    parts = parts_of(old, new)
    numbers = [*numbers_in(parts), -3, -1, 0.5, 1, 2, 3]
    for pool in ([0, rng.choice(numbers)], [0, *rng.sample(numbers, 4)]):
        inputs = drawn_inputs(parts, pool, rng)
        if wanted := gradients(old, inputs):
            yield wanted, gradients(new, inputs)
    inputs = drawn_inputs(parts, [0.5, 1, 2], rng)
    if wanted := gradients(old, inputs):
        for part in (part for part in parts if part.op is Input and part.dtype in FLOATS and part.bounds.has(0)):
            inputs[part.attrs[0]] = np.where(wanted[part.attrs[0]] == 0, 0, inputs[part.attrs[0]])
        if wanted := gradients(old, inputs):
            yield wanted, gradients(new, inputs)


def agree(old, new, rng):
    """None if nothing could be compared."""
    parts = parts_of(old, new)
    constants = (x.array.astype(float) for x in parts if x.op is Const)
    is_tame = all(((np.abs(x) < 1e3) | (x <= MASKED)).all() for x in constants)
    is_tame &= all(x.op is not Input or x.bounds.only is None for x in parts)  # that stands for a constant
    if not is_tame or old.facts.parts or not any(x.op is Input and x.dtype in FLOATS for x in parts):
        return None
    try:
        with np.errstate(all="ignore"):
            pairs = list(comparisons(old, new, rng))
    except (
        Unwritten,
        Mismatch,
        IndexError,
        ValueError,
        ArithmeticError,
        RuntimeError,
    ):  # such as a kernel larger than its image
        return None
    close = [
        got and all(np.allclose(got[name], x, 1e-4, 1e-4 * np.abs(x).max(initial=1)) for name, x in wanted.items())
        for wanted, got in pairs
    ]
    return all(close) if close else None


def verdicts(rule, count, examples=()):
    """Whether the gradients agree, and both sides, for about `count` instances."""
    rng, fruitful, draw = random.Random(0), [], None
    terms = subjects(rule, examples)
    for attempt in range(1 + 40 * count):
        for bindings in bindings_in(rule, terms, rule.patterns):
            for old, new in (map(in_full, pair) for pair in rule.rewrite(bindings)):
                if (verdict := agree(old, new, rng)) is not None:
                    yield verdict, old, new
                    fruitful += [draw.tape] if draw else []
                    count -= 1
        if count <= 0:
            return
        draw = Draw(rng, varied(rng.choice(fruitful), rng) if fruitful and attempt % 2 else ())
        try:
            terms = instances(rule, draw.pick(rule.patterns), draw, FLOAT32)
        except Mismatch:
            terms = []


def counterexample(rule):
    """Most of the effort goes to the operators that have a kink."""
    has_kink = any(part.op in KINKED for pattern in rule.patterns for part in subterms(pattern))
    kinked = [instance for op, instance in rule.instances().items() if op in KINKED]
    searches = [verdicts(rule, TRIALS * (12 if has_kink else 1)), verdicts(rule, 0, RARE)]
    searches += [verdicts(instance, TRIALS * (8 if len(kinked) < 3 else 1)) for instance in kinked]
    return next((sides for search in searches for verdict, *sides in search if not verdict), None)


@pytest.mark.parametrize("name", [name for name, rule in EVERY.items() if rule.differentiated])
def test_a_rule_keeps_gradients_where_it_says_so(name):
    assert counterexample(EVERY[name].differentiated) is None


# The other marks are for ties that only rounding makes, or on groups of a law that have no operator with a pole.
MARKED = [rule.name for rule in LIBRARY.only(["logic", "composites", "attention"]) if rule.keeps_gradients is not True]
MARKED.remove("guard-after-product")  # its mark is for a row that is masked throughout, which is never drawn
MARKED += ["fill-by-range", "merge-reductions", "pad-into-max-pool", "unary-before-split", "gather-after-other"]
MARKED += ["resize-after-unary", "resize-after-binary", "resize-after-other"]


@pytest.mark.parametrize("name", MARKED)
def test_a_rule_is_caught_without_its_mark(name):
    assert counterexample(replace(EVERY[name], keeps_gradients=True))


def trained(function, *inputs):
    """The report's rules, once the gradients of all inputs are seen to be the original's."""
    net = Net(lambda _, *inputs: function(*inputs))
    result = optimized(net, *inputs, trainable=True)
    found = []
    for module in (result.model, net):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        found.append(torch.autograd.grad(module(*leaves).sum(), [x for x in leaves if x.requires_grad]))
    assert_close(*found)
    return result.report.rules


ROWS = torch.arange(1, 40).repeat(30)  # none is 0


def test_smooth_operators_still_move_in_front_of_a_gather():
    rules = trained(lambda x, w, rows: (x[rows] @ w).tanh(), normal(40, 32), normal(32, 32), ROWS)
    assert {"gather-after-product", "gather-after-other"} <= set(rules)


@pytest.mark.parametrize("function", [torch.log, torch.sqrt, torch.reciprocal, lambda x: x**-0.5])
def test_a_pole_stays_behind_a_gather(function):
    trained(lambda x, rows: function(x[rows]), torch.arange(40.0)[:, None].repeat(1, 32), ROWS)


def test_an_infinity_that_is_not_gathered_stays_out_of_a_weights_gradient():
    def function(x, w, rows):
        return x.masked_fill(x == 0, -torch.inf)[rows] @ w

    trained(function, torch.arange(40.0)[:, None].repeat(1, 32), normal(32, 32), ROWS)


@pytest.mark.parametrize("function", [F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, lambda x: x.clamp(0, 6)])
def test_an_operator_that_is_written_anew_keeps_its_gradient_at_its_ends(function):
    trained(lambda x: function(x)[:1], torch.tensor([-3.0, -1, 0, 1, 3, 6]).repeat(2000, 1))
