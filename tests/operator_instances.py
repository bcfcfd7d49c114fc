"""Random terms of each core operator."""

from eqsat import ops
from eqsat.graph import Mismatch, dims
from eqsat.ops.draws import DTYPES, Draw
from eqsat.ops.interpreter import evaluate
from eqsat.ops.reference import vocabulary
from eqsat.rules import each, variable
from eqsat.workbench.rule_check.arrays import FRACTIONS, SPECIAL, elements
from eqsat.workbench.rule_check.instances import Instance
from eqsat.workbench.rule_check.matching import parts_of

OPERATORS = [o for o in vocabulary() if (o.draw or ops.Trait.ELEMENTWISE in o.traits) and o is not ops.Pick]


def instances(operator, rng):
    """Terms of one operator, each with sizes and with what its kernel gives."""
    operands = [each(variable("x"))] if operator.arity is None else map(variable, "abcde"[: operator.arity])
    pattern = operator(*operands, *map(variable, operator.attrs))
    for _ in range(100):
        draw, sizes = Draw(rng), {name: rng.choice((0, 1, 2, 3)) for name in "mn"}
        try:
            term = Instance(draw).term(pattern, ops.Facts(draw.pick(DTYPES), draw.shape()))
            inputs = {part.attrs[0]: part for part in parts_of(term) if part.op is ops.Input}
            shapes = {name: tuple(dims.evaluate(dim, sizes) for dim in x.shape) for name, x in inputs.items()}
            wildness = rng.choice((FRACTIONS, SPECIAL))
            arrays = {name: elements(rng, x.dtype, shapes[name], x.bounds, wildness) for name, x in inputs.items()}
            yield term, sizes, evaluate(term, arrays, sizes)
        except (ArithmeticError, IndexError, Mismatch, ValueError):  # the operator does not take these
            continue
