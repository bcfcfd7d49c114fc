"""Meanings that users give to ATen's operators. docs/formats/torch-operators.md is the manual."""

from collections.abc import Callable
from typing import Any, TypeVar

from eqsat.formats.torch import effects
from eqsat.formats.torch.meanings import MEANINGS, Call, own
from eqsat.graph import Mismatch
from eqsat.ops import Term
from eqsat.support.errors import EqsatError, brief

F = TypeVar("F", bound=Callable[..., Term | None])


def meaning_of(operator: Any, *, keeps_gradients: bool = False) -> Callable[[F], F]:
    """Says what an operator computes, by a function of its arguments that gives a term, or None to pass it through.

    Unless it `keeps_gradients`, the meaning is not used for a result that is differentiated.
    """
    if not effects.is_aten(operator):
        raise EqsatError(f"name an ATen overload, such as torch.ops.aten.lerp.Scalar, not {operator!r:.60}")
    if operator._schema.is_mutable or len(operator._schema.returns) != 1:
        raise EqsatError(f"{operator} cannot have a meaning: it must have one result, and change none of its operands")

    def register(function: F) -> F:
        def meaning(call: Call, *arguments: Any) -> Term | None:
            if call.trainable and not keeps_gradients:
                return None
            try:
                term = function(*arguments)
            except Mismatch:
                raise
            except Exception as error:  # the user's own code may raise anything
                raise EqsatError(f"the meaning of {operator} raised {type(error).__name__}: {brief(error)}") from error
            if term is not None and not isinstance(term, Term):
                raise EqsatError(f"the meaning of {operator} gives {term!r:.60}, which is no term")
            return None if term is None else own(term)

        MEANINGS[operator.__name__] = meaning
        return function

    return register
