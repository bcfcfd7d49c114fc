"""Guards and results that many rules share."""

from collections.abc import Callable
from typing import Any

from eqsat.graph import Mismatch, Shape
from eqsat.graph.constants import literal
from eqsat.graph.types import aligned
from eqsat.ops import Expand, Fill, Term
from eqsat.ops.op import Variable
from eqsat.rules.moves import reshaped
from eqsat.rules.patterns import names_in
from eqsat.rules.rule import Function, instance


def of_root(function: Callable[[Term, Term], Any]) -> Callable[[Term], Function]:
    """Turns a function of the matched value and of a term into a guard or a result that takes a pattern."""

    def given(pattern: Term) -> Function:
        names = names_in(pattern)

        def call(root: Term, *values: Any) -> Any:
            return function(root, instance(pattern, dict(zip(names, values))))

        text = f"{function.__name__}({pattern})"
        return Function(function if pattern.op is Variable else call, ("root", *names), text)

    return given


def filled(like: Term, value: Any, shape: Shape | None = None) -> Term:
    """A tensor with the element type of `like`, and by default its shape, that holds `value` throughout."""
    return Fill(literal(value, like.dtype), like.shape if shape is None else shape)


def widened(x: Term, shape: Shape) -> Term:
    """`x` broadcast to `shape`."""
    return x if x.shape == shape else Expand(x, shape)


@of_root
def same_type(root: Term, x: Term) -> bool:
    """The matched value has the type of `x`: nothing broadcast it."""
    return root.facts.shape is not None and root.facts.type == x.facts.type


@of_root
def zeros_like(root: Term, x: Term) -> Term:
    return filled(x, 0)


@of_root
def broadcast(root: Term, x: Term) -> Term:
    """`x`, widened to the shape of the matched value if it is smaller."""
    return widened(x, root.shape)


@of_root
def shaped(root: Term, x: Term) -> Term:
    """`x`, reshaped to the shape of the matched value."""
    return reshaped(x, root.shape)


def full(value: float) -> Function:
    """The result that holds `value` throughout."""
    return Function(lambda root: filled(root, value), ("root",), f"full({value})")


def same_shapes(a: Term, b: Term) -> bool:
    return a.shape == b.shape


def are_distinct(a: Term, b: Term) -> bool:
    """Factoring `v + v` would never end where half of that is `v` again."""
    return a.attrs != b.attrs


def are_variables(a: Term, b: Term) -> bool:
    """With a constant in the place of one, regrouping could find new constants for ever."""
    return not a.facts.value and not b.facts.value


def is_smaller(operand: Term, root: Term) -> bool:
    """Whether the operand is broadcast along some axis."""
    return any(own == 1 != full for own, full in zip(aligned(operand.shape, root.rank), root.shape))


def along(constant: Term, root: Term, axis: int) -> Term:
    """A constant that is broadcast to `root` and varies along `axis` at most, as a vector or as a scalar."""
    shape = aligned(constant.shape, root.rank)
    if any(dim != 1 for i, dim in enumerate(shape) if i != axis % root.rank):
        raise Mismatch("the constant varies along another axis")
    return reshaped(constant, () if shape[axis] == 1 else (shape[axis],))


def laid(vector: Term, trailing: int) -> Term:
    """A result of `along`, with this many axes of size 1 behind it."""
    return reshaped(vector, vector.shape + (1,) * trailing) if vector.rank else vector


def are_matrices(*operands: Term) -> bool:
    return all(operand.rank >= 2 for operand in operands)


def fits_product(root: Term, a: Term, b: Term) -> bool:
    """The other operand has not widened the product."""
    return are_matrices(a, b) and root.shape == (a @ b).shape


def parameter(y: Term, count: int) -> Term:
    """`y` without leading axes of size 1. The type of a normalization refuses any other shape."""
    return reshaped(y, y.shape[-count:]) if set(y.shape[:-count]) == {1} else y
