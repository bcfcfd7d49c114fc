"""Guards and results that many rules share."""

from collections.abc import Callable
from typing import Any

from eqsat.graph import Shape
from eqsat.graph.constants import literal
from eqsat.ops import Expand, Fill, Term
from eqsat.rules.rule import Function


def about(test: Callable[..., Any]) -> Callable[..., Function]:
    """Turns a function of the matched value and of terms into a guard or a result that takes variables."""

    def given(*variables: Term) -> Function:
        names = tuple(variable.attrs[0] for variable in variables)
        return Function(test, ("root", *names), f"{test.__name__}({', '.join(names)})")

    return given


def filled(like: Term, value: Any, shape: Shape | None = None) -> Term:
    """A tensor with the element type of `like`, and by default its shape, that holds `value` throughout."""
    return Fill(literal(value, like.dtype), like.shape if shape is None else shape)


def widened(x: Term, shape: Shape) -> Term:
    """`x` broadcast to `shape`."""
    return x if x.shape == shape else Expand(x, shape)


@about
def same_type(root: Term, x: Term) -> bool:
    """The matched value has the type of `x`: nothing broadcast it."""
    return root.facts.shape is not None and root.facts.type == x.facts.type


@about
def zeros_like(root: Term, x: Term) -> Term:
    return filled(x, 0)


@about
def broadcast(root: Term, x: Term) -> Term:
    """`x`, widened to the shape of the matched value if it is smaller."""
    return widened(x, root.shape)
