"""What elementwise operators have in common."""

from collections.abc import Callable
from typing import Any

from eqsat.graph.types import UNKNOWN, DType, Mismatch, broadcast_shapes
from eqsat.ops.axes import broadcasting
from eqsat.ops.bounds import Bounds
from eqsat.ops.facts import Facts, Trait
from eqsat.ops.op import Op

# Every elementwise operator, by number of operands.
UNARY: list[Op] = []
BINARY: list[Op] = []


def broadcast(dtype: DType, *operands: Facts) -> Facts:
    if any(facts.shape is None for facts in operands):
        return Facts(dtype, None)
    return Facts(dtype, broadcast_shapes(*(facts.dims for facts in operands)))


def common_dtype(*operands: Facts) -> DType:
    known = list(dict.fromkeys(facts.dtype for facts in operands if facts.dtype != UNKNOWN))
    if len(known) > 1:
        raise Mismatch(f"element types {known[0]} and {known[1]} must be equal")
    return known[0] if known else UNKNOWN


def unary(
    name: str,
    kernel: Callable[..., Any],
    bounds: Callable[..., Bounds] | None = None,
    attrs: tuple[str, ...] = (),
    flops: float = 1,
    traits: Trait = Trait.NONE,
    **more: Any,
) -> Op:
    """`bounds` takes the operand's bounds, then the attributes."""
    more.setdefault("type", lambda x, *attrs: Facts(x.dtype, x.shape))
    more.setdefault("axes", broadcasting(1))
    if bounds:
        more["bounds"] = lambda x, *attrs: bounds(x.bounds, *attrs)
    UNARY.append(Op(name, 1, attrs, kernel=kernel, traits=traits | Trait.ELEMENTWISE, flops=lambda *_: flops, **more))
    return UNARY[-1]


def binary(
    name: str,
    kernel: Callable[..., Any],
    bounds: Callable[[Bounds, Bounds], Bounds] | None,
    commutative: bool = False,
    result: DType | None = None,
    traits: Trait = Trait.NONE,
    **more: Any,
) -> Op:
    def type(x: Facts, y: Facts) -> Facts:
        dtype = common_dtype(x, y)
        return broadcast(dtype if result is None else result, x, y)

    more.setdefault("type", type)
    more.setdefault("axes", broadcasting(2))
    if bounds:
        more["bounds"] = lambda x, y: bounds(x.bounds, y.bounds)
    traits |= Trait.ELEMENTWISE | Trait.COMMUTATIVE if commutative else Trait.ELEMENTWISE
    BINARY.append(Op(name, 2, (), kernel=kernel, traits=traits, **more))
    return BINARY[-1]
