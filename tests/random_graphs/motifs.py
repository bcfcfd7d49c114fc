"""Whole graphs: single operators, instances of the rules' patterns, the blocks of networks, and bodies."""

import contextlib

from eqsat import ops
from eqsat.graph import Mismatch
from eqsat.graph.types import BOOL, INT64
from eqsat.library import LIBRARY
from eqsat.ops.bounds import widest
from eqsat.ops.draws import DTYPES, Draw
from eqsat.ops.format import Scope
from eqsat.ops.op import Ref
from eqsat.select.candidates import spelled
from eqsat.workbench.rule_check.instances import Instance
from eqsat.workbench.rule_check.matching import matches, parts_of

from . import laws, steps, zeros
from .blocks import BLOCKS
from .builder import Builder

OPSETS = (9, 10, 11, 12, 13, 13, 14, 15, 17, 17, 18, 18, 19, 20, 21, 23, 23, 24)
RULES = list(LIBRARY)


def generate(rng):
    b = Builder(rng, rng.choice(OPSETS))
    if b.chance(0.45):
        attempt(b, b.pick(*b.pick(BLOCKS, BLOCKS, laws.MOTIFS, laws.MOTIFS, zeros.MOTIFS)))
        if b.chance(0.4):
            attempt(b, laws.selection)
    for _ in range(b.pick(1, 2, 3, 4, 6) if b.nodes else b.pick(3, 5, 8, 12)):
        if len(b.nodes) < 50:
            attempt(b, any_step(b))
    return b


def any_step(b):
    if b.chance(0.04):
        return b.pick(branch, loop)
    if b.chance(0.06):
        return b.pick(laws.selection, laws.repetition)
    return rule_instance if b.chance(0.35) else b.pick(*steps.STEPS)


def attempt(b, step):
    """A step that does not fit the value leaves what it has built so far."""
    x = b.recent()
    if x is None or b.chance(0.03):
        type = b.pick(*DTYPES), b.draw.shape()
        x = b.weight(*type) if b.chance(0.1) else b.input(*type)
    with contextlib.suppress(Mismatch, IndexError, ValueError):
        step(b, x)


def rule_instance(b, x):
    rule = b.pick(*RULES)
    for tries_left in reversed(range(b.pick(3, 60, 60))):
        pattern, instance = b.pick(*rule.patterns), Instance(Draw(b.rng))
        want = ops.Facts(x.dtype, x.shape) if b.chance(0.7) else ops.Facts(b.pick(*DTYPES), b.draw.shape())
        terms = []
        with contextlib.suppress(Mismatch):
            for _ in range(2 if rule.shared else 1):
                terms.append(instance.term(pattern, want))
                instance.keep(rule.shared)
            if rule.shared or not tries_left or any(map(rule.rewrite, matches(pattern, terms[0]))):
                return written(b, terms)


def within_bounds(b, leaf):
    if leaf.bounds == widest(leaf.dtype):
        return b.having(leaf.dtype, leaf.shape)
    if leaf.dtype.kind != "f":
        return b.input(leaf.dtype, leaf.shape, leaf.bounds)
    return b.op("Relu" if leaf.bounds.low >= 0 else "Tanh", b.having(leaf.dtype, leaf.shape))


def written(b, terms, leaf=within_bounds):
    """Adds nodes that compute the terms, and returns their values."""
    values = {}

    def operand(term):
        if term is None or term in values:
            return values.get(term)
        if term.op is ops.Dims:
            return b.reshape(b.vector(term.attrs[0]), term.shape) if term.rank != 1 else b.vector(term.attrs[0])
        return term if term.op is Ref else b.const(term.array)

    for part in parts_of(*terms):
        if part.op is ops.Input:
            values[part] = leaf(b, part)
        elif part.op is ops.Pick:
            values[part] = values[part.args[0]][part.attrs[0]]
        elif part.op in (ops.Const, ops.Dims):
            values[part] = operand(part)
        else:
            own = ops.Term(part.op, part.attrs, tuple(values[arg] for arg in part.args))
            if not (nodes := spelled(own, b.format, Scope())):
                nodes = {own: b.format.spell(own, Scope())}
            for piece, node in nodes.items():
                if node is None:
                    raise Mismatch("this opset cannot write it")
                results = len(piece.facts.parts) or 1
                values[part] = values[piece] = b.op(
                    node.op, *map(operand, node.operands), results=results, **node.attrs
                )
    return [values[term] for term in terms]


def some_steps(b, x):
    for _ in range(b.pick(1, 2, 3)):
        attempt(b, any_step(b))
    found = b.recent(lambda value: value.facts.type == x.facts.type)
    return x if found is None else found


def branch(b, x):
    condition = b.pick(
        lambda: b.input(BOOL, ()),
        lambda: b.const(b.chance(0.5)),
        lambda: b.op(b.pick("Equal", "Less", "Greater"), b.op("Size", x), b.pick(0, 1, 4, -1)),
    )()
    sides = [b.body([], lambda: [some_steps(b, x), b.pick(x, b.weight(x.dtype, x.shape))])[0] for _ in range(2)]
    b.control("If", [condition], [x.facts.type, (x.dtype, None)], then_branch=sides[0], else_branch=sides[1])


def loop(b, x):
    count, going, carried = (b.named("i", ops.Facts(*type)) for type in ((INT64, ()), (BOOL, ()), x.facts.type))
    body, _ = b.body([count, going, carried], lambda: [going, some_steps(b, carried), steps.binary(b, carried)])
    operands = [b.const(b.pick(1, 2, 3), INT64), b.const(True), x]
    b.control("Loop", operands, [x.facts.type, (x.dtype, None)], body=body)
