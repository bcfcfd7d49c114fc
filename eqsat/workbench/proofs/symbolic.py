"""Runs a term on arrays of formulas.

An operator that moves, adds and multiplies elements runs its own numpy kernel, and a composite its expansion.
Only those whose kernels compare elements or call a library function are spelled out here.
For a rule that may not round, a formula says no more than holds for floats: a sum has no order, and Softmax no parts.
"""

import math
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from eqsat import ops
from eqsat.graph import Array, DType, TensorType, dims
from eqsat.graph.constants import Constant, Derived
from eqsat.graph.types import BOOL, INT32, INTEGERS
from eqsat.ops import Const, Input, Op, Sliding, Term, Trait, statistics
from eqsat.ops.bounds import Bounds, widest
from eqsat.ops.facts import of_type
from eqsat.ops.interpreter import parts_of, resolved, trace
from eqsat.ops.op import Ref, ref
from eqsat.rules import Tag
from eqsat.support.errors import brief
from eqsat.workbench.proofs.scalars import (
    LITERAL,
    ROW,
    Scalar,
    in_order,
    lifted,
    number_of,
    scalar,
    select,
    unordering,
    variable,
)


class Unmodelled(Exception):
    """The prover has no meaning for an operator."""


def formulas(
    term: Term, sizes: Mapping[str, int], free: Collection[Constant], tags: Tag = Tag.ROUNDING, refs: Any = ()
) -> Any:
    """The formula of each element. Those of inputs and of the `free` constants are variables, keyed (owner, index)."""

    def step(part: Term, operands: list[Any]) -> Any:
        if part.op is Ref:
            return refs[part.attrs[0]]
        if part.op is Input:
            shape = tuple(dims.evaluate(dim, sizes) for dim in part.shape)
            return _variables(part.attrs[0], part.dtype, shape, Bounds(*part.bounds))
        if part.op is Const:
            return constant(part.attrs[0])
        if part.op in (ops.Gather, ops.GatherElements) and part.args[1].facts.value:
            return _objects(part.op.run([operands[0], part.args[1].array], part.attrs))
        return _applied(part.op, operands, resolved(part.attrs, sizes), part, tags)

    def constant(value: Constant) -> Any:
        if value in free:
            return _variables(value, value.dtype, value.shape, widest(value.dtype))
        if isinstance(value, Derived) and isinstance(value.key[0], Op):  # folded: the proof is about how it was made
            op, attrs, *_ = value.key
            return formulas(Term(op, attrs, tuple(map(Const, value.operands))), sizes, free, tags)
        return _lifted(value.array(), value.dtype)

    return trace(term, step)[term]


def divisions_by_zero(term: Term, sizes: Mapping[str, int], free: Collection[Constant], tags: Tag) -> list[Scalar]:
    """For each integer divisor, whether it is 0. That stops a kernel even if the quotient is then sliced away."""
    quotients = (part for part in parts_of(term) if part.op in (ops.Div, ops.Mod, ops.FMod) and part.dtype in INTEGERS)
    return [_test("Equal", x, 0) for part in quotients for x in formulas(part.args[1], sizes, free, tags).flat]


def _applied(op: Op, operands: list[Any], attrs: tuple[Any, ...], term: Term, tags: Tag) -> Any:
    if op.expansion:
        types = [TensorType(arg.dtype, array.shape) for arg, array in zip(term.args, operands)]
        expansion = op.expanded([ref(i, of_type(type)) for i, type in enumerate(types)], attrs)
        return formulas(expansion, {}, (), tags, operands)
    if Tag.ROUNDING in tags or op.traits & (Trait.ELEMENTWISE | Trait.MOVES | Trait.VIEW) or term.facts.parts:
        return _meaning(op, operands, attrs, term)
    result = (
        FLOAT_MEANINGS[op](term.dtype, *operands, *attrs)
        if op in FLOAT_MEANINGS
        else _meaning(op, operands, attrs, term)
    )
    elements = (element for operand in operands for element in operand.flat)
    return _mapped(unordering(elements, Tag.FINITE in tags), _lifted(result, term.dtype))


def _meaning(op: Op, operands: list[Any], attrs: tuple[Any, ...], term: Term) -> Any:
    if op in TENSOR_MEANINGS:
        return _lifted(TENSOR_MEANINGS[op](term.dtype, *operands, *attrs), term.dtype)
    if op in ELEMENT_MEANINGS:
        return _mapped(lambda *elements: ELEMENT_MEANINGS[op](*elements, *attrs), *operands)
    if Trait.ELEMENTWISE in op.traits:
        return _mapped(lambda *elements: scalar(op.name, term.dtype, elements, attrs), *operands)
    try:
        result = op.run(operands, attrs)
    except (AttributeError, SystemError, TypeError) as error:
        raise Unmodelled(f"the kernel of {op} does not run on formulas ({brief(error)})") from error
    return result if isinstance(result, list) else _lifted(result, term.dtype)


def _objects(value: Any) -> Array:
    return np.asarray(value, object)


def _mapped(function: Callable[..., Any], *arrays: Any) -> Array:
    return _objects(np.frompyfunc(function, len(arrays), 1)(*map(_objects, arrays)))


def _lifted(array: Any, dtype: DType) -> Array:
    return _mapped(lambda element: lifted(element, dtype), array)


def _variables(owner: Any, dtype: DType, shape: tuple[int, ...], bounds: Bounds) -> Array:
    indices = np.arange(math.prod(shape)).reshape(shape)
    return _mapped(lambda index: variable((owner, index), dtype, bounds), indices)


def _test(op: str, x: Scalar, y: Any) -> Scalar:
    return scalar(op, BOOL, (x, lifted(y, x.dtype)))


def _where(condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
    return scalar("Where", x.dtype, (condition, x, y))


def _clip(x: Scalar, low: float, high: float) -> Scalar:
    x = x if low == -math.inf else x.apply("Max", low)
    return x if high == math.inf else x.apply("Min", high)


def _power(x: Scalar, y: Scalar) -> Scalar:
    if y.op == LITERAL and (exponent := number_of(y.attrs[0])) in (0, 1, 2):
        return (lifted(1, x.dtype), x, x * x)[int(exponent)]
    return scalar("Pow", x.dtype, (x, y))


def _cast(x: Scalar, dtype: DType) -> Scalar:
    return x if x.dtype == dtype else scalar("Cast", dtype, (x,), (dtype,))


ELEMENT_MEANINGS: dict[Op, Callable[..., Scalar]] = {
    ops.Identity: lambda x: x,
    ops.Cast: _cast,
    ops.Clip: _clip,
    ops.Relu: lambda x: _clip(x, 0, math.inf),
    ops.LeakyRelu: lambda x, alpha: _where(_test("Less", x, 0), x * alpha, x),
    ops.PRelu: lambda x, slope: _where(_test("LessOrEqual", x, 0), x * slope, x),
    ops.HardSigmoid: lambda x, alpha, beta: _clip(x * alpha + float(beta), 0, 1),
    ops.Reciprocal: lambda x: 1 / x,
    ops.Softsign: lambda x: x / (x.apply("Abs") + 1),
    ops.Pow: _power,
}


def _along(function: Callable[[list[Scalar]], Any], x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    """`function` of the elements along `axes`, at each place along the others."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    lines = x.transpose([*kept, *axes])
    result = np.empty([x.shape[axis] for axis in kept], object)
    for place in np.ndindex(result.shape):
        result[place] = function(lines[(*place, ...)].ravel().tolist())
    return np.expand_dims(result, axes) if keep else result


def _extreme(op: str, elements: list[Any], dtype: DType) -> Any:
    """In one order, and with nested extremes taken apart, so that equal ones are mostly one formula."""
    pending, found = [element for element in elements if isinstance(element, Scalar)], {}  # a pool's padding is none
    neutral = lifted(widest(dtype)[op == "Min"], dtype)
    while pending:
        if (element := pending.pop()).op == op:
            pending += element.args
        elif element is not neutral:
            found[element.serial] = element
    ordered = [found[serial] for serial in sorted(found)]
    return reduce(lambda a, b: a.apply(op, b), ordered) if ordered else neutral


def _reduce_to(op: str) -> Callable[..., Array]:
    return lambda dtype, x, axes, keep: _along(lambda elements: _extreme(op, elements, dtype), x, axes, keep)


def _max_pool(dtype: DType, x: Array, kernel: tuple[int, ...], sliding: Sliding) -> Any:
    return _reduce_to("Max")(dtype, np.stack([window for _, window in sliding.windows(x, kernel)]), (0,), False)


def _softmax(dtype: DType, x: Array, axis: int) -> Any:
    """Relative to the first element of each row, so that a shift of the row cancels in the formulas."""
    powers = _mapped(lambda element: element.apply("Exp"), x - np.take(x, [0], axis)) if x.size else x
    return powers / _along(sum, powers, (axis,), True)


def _of_row(name: str) -> Callable[..., Array]:
    def meaning(dtype: DType, x: Array, axis: int) -> Array:
        rows = _along(lambda row: scalar(ROW, dtype, in_order(row), ("",)), x, (axis,), True)
        return _mapped(lambda element, row: scalar(ROW, dtype, (element, *row.args), (name,)), x, rows)

    return meaning


def _log_sum_exp(dtype: DType, x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    def of_row(row: list[Scalar]) -> Any:
        return scalar(ROW, dtype, (lifted(0, dtype), *in_order(row)), ("LogSumExp",)) if row else -math.inf

    return _along(of_row, x, axes, keep)


def _gathering(op: Op) -> Callable[..., Array]:
    """For indices that are formulas: each element chooses among what the kernel gives for each possible index."""

    def meaning(dtype: DType, x: Array, indices: Array, axis: int) -> Array:
        if not indices.size:  # then the axis may be empty too, and no option would give the shape
            return _objects(op.run([x, indices.astype(int)], (axis,)))
        options = [op.run([x, np.full(indices.shape, i)], (axis,)) for i in range(x.shape[axis])]
        trailing = (1,) * (x.ndim - axis - 1) if op is ops.Gather else ()
        return _mapped(select, indices.reshape(indices.shape + trailing), *options)

    return meaning


def _integer_product(dtype: DType, *operands: Array) -> Any:
    a, b, a_zero, b_zero = (_mapped(lambda element: _cast(element, INT32), array) for array in operands)
    return (a - a_zero) @ (b - b_zero)


def _resize(dtype: DType, x: Array, lengths: tuple[int | None, ...], method: ops.Interpolation) -> Array:
    """As the first tap plus weighted differences, so that the rounded weights still sum to one."""
    for axis, new in enumerate(lengths):
        if new is not None and new != x.shape[axis]:
            taps, weights = method.taps(x.shape[axis], new)
            items = np.moveaxis(x, axis, -1)[..., taps]
            x = np.moveaxis(items[..., 0] + ((items[..., 1:] - items[..., :1]) * weights[:, 1:]).sum(-1), -1, axis)
    return x


def _norm(before: Callable[[Scalar], Scalar], after: str | None = None) -> Callable[..., Array]:
    def meaning(dtype: DType, x: Array, axes: tuple[int, ...], keep: bool) -> Array:
        sums = _lifted(_along(lambda row: sum(map(before, row)), x, axes, keep), dtype)
        return _mapped(lambda total: total.apply(after), sums) if after else sums

    return meaning


def _position(of_greatest: bool) -> Callable[..., Array]:
    def meaning(dtype: DType, x: Array, axis: int, keep: bool, last: bool) -> Array:
        def position(row: list[Scalar]) -> Scalar:
            best, found = row[0], lifted(0, dtype)
            for i, element in enumerate(row[1:], 1):
                wins = _test("LessOrEqual" if last else "Less", *((best, element) if of_greatest else (element, best)))
                best, found = _where(wins, element, best), _where(wins, lifted(i, dtype), found)
            return found

        return _along(position, x, (axis,), keep)

    return meaning


def _mean(dtype: DType, x: Array, axes: tuple[int, ...], keep: bool) -> Array:
    return _along(lambda row: lifted(sum(row), dtype) / len(row), x, axes, keep)


def _instance_norm(dtype: DType, x: Array, scale: Array, shift: Array, epsilon: float) -> Any:
    axes, by_channel = tuple(range(2, x.ndim)), (-1, *(1,) * (x.ndim - 2))
    centred = x - _mean(dtype, x, axes, True)
    deviation = _mapped(
        lambda variance: (variance + epsilon).apply("Sqrt"), _mean(dtype, centred * centred, axes, True)
    )
    return centred / deviation * scale.reshape(by_channel) + shift.reshape(by_channel)


def _one_hot(dtype: DType, indices: Array, classes: int) -> Array:
    rows = _lifted(np.eye(classes, dtype=int), dtype)
    return _mapped(select, indices[..., None], *rows)


def _scatter_add(dtype: DType, x: Array, indices: Array, updates: Array, axis: int) -> Any:
    """Each update is multiplied by the one-hot row of its index."""
    rows = _one_hot(dtype, indices if indices.ndim == 1 else np.moveaxis(indices, axis, -1), x.shape[axis])
    return x + np.moveaxis((np.moveaxis(updates, axis, -1)[..., None] * rows).sum(-2), -1, axis)


def _determinant(a: Array) -> Any:
    return sum((-1) ** i * a[0, i] * _determinant(np.delete(a[1:], i, 1)) for i in range(len(a))) if len(a) else 1


def _inverse(dtype: DType, a: Array) -> Array:
    """By Cramer's rule."""
    result = np.empty_like(a)
    for *batch, row, column in np.ndindex(a.shape):
        minor = np.delete(np.delete(matrix := a[tuple(batch)], column, 0), row, 1)
        result[(*batch, row, column)] = (-1) ** (row + column) * _determinant(minor) / _determinant(matrix)
    return result


def _solution_in_floats(*_: Any) -> Array:
    raise Unmodelled("Solve is modelled over the reals alone")


# Each takes the result's element type, the operands and the attributes.
TENSOR_MEANINGS: dict[Op, Callable[..., Any]] = {
    ops.ReduceMean: _mean,
    statistics.ReduceL1: _norm(lambda x: x.apply("Abs")),
    statistics.ReduceL2: _norm(lambda x: x * x, "Sqrt"),
    statistics.ReduceSumSquare: _norm(lambda x: x * x),
    statistics.ReduceLogSum: _norm(lambda x: x, "Log"),
    statistics.ReduceLogSumExp: _norm(lambda x: x.apply("Exp"), "Log"),
    statistics.ArgMax: _position(of_greatest=True),
    statistics.ArgMin: _position(of_greatest=False),
    statistics.InstanceNorm: _instance_norm,
    ops.ReduceMax: _reduce_to("Max"),
    ops.ReduceMin: _reduce_to("Min"),
    ops.GlobalMaxPool: lambda dtype, x: _reduce_to("Max")(dtype, x, tuple(range(2, x.ndim)), True),
    ops.MaxPool: _max_pool,
    ops.Resize: _resize,
    ops.Softmax: _softmax,
    ops.LogSoftmax: lambda dtype, x, axis: _mapped(lambda element: element.apply("Log"), _softmax(dtype, x, axis)),
    ops.Gather: _gathering(ops.Gather),
    ops.GatherElements: _gathering(ops.GatherElements),
    ops.MatMulInteger: _integer_product,
    ops.OneHot: _one_hot,
    ops.ScatterAdd: _scatter_add,
    ops.Inverse: _inverse,
    ops.Solve: lambda dtype, a, b: _inverse(dtype, a) @ b,
}
# In place of those above that hold over the reals alone.
FLOAT_MEANINGS: dict[Op, Callable[..., Any]] = {
    ops.Softmax: _of_row("Softmax"),
    ops.LogSoftmax: _of_row("LogSoftmax"),
    statistics.ReduceLogSumExp: _log_sum_exp,
    ops.Solve: _solution_in_floats,
    ops.Resize: lambda dtype, x, *attrs: ops.Resize.run([x], attrs),
}
