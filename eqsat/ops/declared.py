"""Operators that users declare. In a file, each is one node of a custom domain."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from eqsat.graph import Node, TensorType
from eqsat.graph.types import broadcast_shapes
from eqsat.ops.axes import Axes
from eqsat.ops.broadcasting import common_dtype
from eqsat.ops.facts import Facts
from eqsat.ops.format import Spelling
from eqsat.ops.op import OPS, Op, Term
from eqsat.support.errors import EqsatError

DOMAIN = "eqsat.user"
WORD = r" *[a-zA-Z]*(\.\.\.)?[a-zA-Z]* *"  # the labels of one operand's axes
DECLARED: dict[str, Declared] = {}  # by the `op` of its nodes; declaring one again, as notebooks do, replaces it


@dataclass(frozen=True, eq=False, repr=False)
class Declared(Op):
    domain: str = DOMAIN

    def __post_init__(self) -> None:
        DECLARED[self.qualified] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Declared, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def qualified(self) -> str:
        return f"{self.domain}::{self.name}"


def operator(
    *,
    type: Callable[..., tuple[Any, Any]] | None = None,
    cost: float | Callable[..., float] = 1,
    domain: str = DOMAIN,
    axes: str | Callable[..., str] | None = None,
    linear: Sequence[int] = (),
) -> Callable[[Callable[..., Any]], Op]:
    """Makes an operator of a numpy function, whose keyword-only parameters are the operator's attributes.

    `type` gives the result's dtype and shape from the operands' TensorTypes; by default the operands broadcast.
    `cost` counts elementwise operations for each element of the result, and may be a function of the operands' shapes.
    `axes` is a signature such as "...A->...A", or a function of the operands' shapes that gives one; see ops/axes.py.
    The laws then also renumber an attribute named `axis` or `axes`, which must count the first operand's axes.
    `linear` has the numbers of the operands in which it is linear, so that Resize and means can pass it.
    The functions take the attributes as the kernel does.
    """

    def declare(kernel: Callable[..., Any]) -> Op:
        name, parameters = kernel.__name__, inspect.signature(kernel).parameters.values()
        attrs = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        arity = len(parameters) - len(attrs)
        if name in OPS or not name.isidentifier():
            raise EqsatError(f"an operator cannot be named '{name}'; give its function a name that eqsat.ops lacks")
        if not arity or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise EqsatError(f"the operator {name} must take a fixed number of operands, and at least one")
        if domain in ("", "ai.onnx") or not (callable(cost) or cost >= 0):
            raise EqsatError(f"the operator {name} needs a domain other than ONNX's own, and a cost of 0 or more")

        if not (axes is None or callable(axes) or re.fullmatch(",".join([WORD] * arity) + f"->{WORD}", str(axes))):
            raise EqsatError(f"the axes of {name} need a word for each operand and the result, as in '...k,k->...'")
        if not set(linear) <= set(range(arity) if axes else ()):
            raise EqsatError(f"`linear` takes numbers of {name}'s operands, from 0 to {arity - 1}, and needs `axes`")

        def by_position(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args: function(*args[:arity], **dict(zip(attrs, args[arity:])))

        def facts(*operands: Facts, **given: Any) -> Facts:
            if type is None:
                return Facts(common_dtype(*operands), broadcast_shapes(*(x.dims for x in operands)))
            dtype, shape = type(*(TensorType(x.dtype, x.dims) for x in operands), **given)
            return Facts(np.dtype(dtype), tuple(shape))

        flops = by_position(cost) if callable(cost) else lambda *_: cost
        described = None if axes is None else Axes(by_position(axes) if callable(axes) else axes, tuple(linear))
        return Declared(
            name,
            arity,
            attrs,
            by_position(facts),
            by_position(kernel),
            finite=_unproven,
            flops=flops,
            axes=described,
            domain=domain,
        )

    return declare


def _unproven(*_: Any) -> bool:
    return False


def meaning(node: Node, operands: Sequence[Term | None]) -> Term | None:
    op, given = DECLARED.get(node.op), tuple(term for term in operands if term is not None)
    if op is None or not op.arity == len(given) == len(operands) or set(node.attrs) != set(op.attrs):
        return None
    return Term(op, tuple(node.attrs[name] for name in op.attrs), given)


def spelling(term: Term) -> Spelling | None:
    op = term.op
    return Spelling(op.qualified, term.args, dict(zip(op.attrs, term.attrs))) if isinstance(op, Declared) else None


def known_operators() -> list[Op]:
    """The core's, by name, since they are defined in the order of imports; then those that users have declared."""
    return [*sorted(OPS.values(), key=str), *DECLARED.values()]
