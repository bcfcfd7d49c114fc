"""Between PyTorch's symbolic sizes and our dimensions.

A size that follows from the inputs' shapes is an attribute of the nodes that use it, and is computed anew on writing.
One that depends on data, such as the length of `nonzero`, stays a value of the graph.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import torch

from eqsat.formats.torch.tensors import dtype_of
from eqsat.graph import Dim, Names, Sym, TensorType, dims
from eqsat.graph.types import INT64, UNKNOWN

Call = Callable[..., Any]  # writes a node, given its function and its arguments


class Place(NamedTuple):
    """An axis of an input that is `factor * size + offset` long."""

    input: str
    axis: int
    factor: int
    offset: int


@dataclass
class Symbols:
    """The dynamic sizes of one program's inputs."""

    known: dict[Any, Sym] = field(default_factory=dict)  # by sympy's symbol
    places: dict[str, Place] = field(default_factory=dict)
    example: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Mapping[str, Any], ranges: Mapping[Any, Any]) -> "Symbols":
        """`inputs` has the fake tensor of each."""
        symbols, names = cls(), Names(())
        axes = [
            (name, axis, size)
            for name, value in inputs.items()
            for axis, size in enumerate(getattr(value, "shape", ()))
            if isinstance(size, torch.SymInt) and len(size.node.expr.free_symbols) == 1
        ]
        for name, axis, size in sorted(axes, key=lambda item: not item[2].node.expr.is_Symbol):
            expr, env = size.node.expr, size.node.shape_env
            (symbol,) = expr.free_symbols
            factor, offset = expr.coeff(symbol), expr.subs(symbol, 0)
            if symbol in symbols.known or expr != factor * symbol + offset or not factor > 0:
                continue
            given = _given_name(symbol, env)
            label = names.fresh(given or str(symbol))
            symbols.known[symbol] = dims.size(
                label, *_span(ranges.get(symbol) or env.var_to_range[symbol], bool(given))
            )
            symbols.places[label] = Place(name, axis, int(factor), int(offset))
            if size.node.hint is not None:
                symbols.example[label] = (int(size.node.hint) - int(offset)) // int(factor)
        return symbols

    def dim(self, size: Any) -> Dim | None:
        """None for a size that does not follow from the inputs' shapes in a way that we model."""
        return self._dim(size.node.expr) if isinstance(size, torch.SymInt) else size if type(size) is int else None

    def _dim(self, expr: Any) -> Dim | None:
        if expr.is_Integer or expr.is_Symbol:
            return int(expr) if expr.is_Integer else self.known.get(expr)
        args = [dim for arg in expr.args if (dim := self._dim(arg)) is not None]
        match type(expr).__name__, args if len(args) == len(expr.args) else None:
            case "Add", [_, *_]:
                return dims.total(args)
            case "Mul", [_, *_]:
                return dims.product(args)
            case "Min" | "Max" as kind, [_, *_]:
                return reduce(dims.minimum if kind == "Min" else dims.maximum, args)
            case "Pow" | "PowByNatural", [base, int(power)] if 0 <= power <= 8:
                return dims.product([base] * power)
            case "FloorDiv" | "CleanDiv", [top, bottom] if dims.span(bottom)[0] > 0:
                return dims.floordiv(top, bottom)
            case "Mod" | "PythonMod", [top, bottom] if dims.span(bottom)[0] > 0:
                return top - dims.floordiv(top, bottom) * bottom
        return None

    def type(self, value: Any) -> TensorType:
        """Of a fake tensor. A size that we cannot follow gets a name that starts with a question mark."""
        if not isinstance(value, torch.Tensor) or value.is_nested:
            return TensorType(UNKNOWN, None)
        shape = (dims.size(f"?{size}") if (dim := self.dim(size)) is None else dim for size in value.shape)
        return TensorType(dtype_of(value), tuple(shape))

    def input_type(self, value: Any) -> TensorType:
        return TensorType(INT64, ()) if isinstance(value, torch.SymInt) else self.type(value)

    def can_compute(self, item: Any) -> bool:
        """Whether `computed` can write every dimension in a nest of tuples."""
        if isinstance(item, Sym):
            return all(
                atom.name in self.places
                if atom.kind == "size"
                else atom.kind in _FUNCTIONS
                and self.can_compute(atom.args)
                and (atom.kind != "broadcast" or dims.all_positive(atom.args))
                for atoms, _ in item.terms
                for atom in atoms
            )
        return not isinstance(item, tuple | list) or all(map(self.can_compute, item))

    def computed(self, dim: Sym, inputs: Mapping[str, Any], call: Call, part: Callable[[Dim], Any]) -> Any:
        """Writes the last step of computing `dim`. `part` gives the node of a smaller expression."""
        (atoms, factor), *rest = dim.terms
        if rest:
            return call(operator.add, part(dims.from_terms(rest)), part(dims.from_terms([(atoms, factor)])))
        if factor != 1:
            return call(operator.mul, part(dims.from_terms([(atoms, 1)])), factor)
        if len(atoms) > 1:
            return call(operator.mul, *(part(dims.from_terms([(some, 1)])) for some in (atoms[:1], atoms[1:])))
        if atoms[0].kind != "size":
            return reduce(lambda a, b: call(_FUNCTIONS[atoms[0].kind], a, b), map(part, atoms[0].args))
        name, axis, factor, offset = self.places[atoms[0].name]
        size = call(torch.ops.aten.sym_size.int, inputs[name], axis)
        size = call(operator.sub, size, offset) if offset else size
        return call(operator.floordiv, size, factor) if factor != 1 else size


_FUNCTIONS = {"floordiv": operator.floordiv, "min": torch.sym_min, "max": torch.sym_max, "broadcast": torch.sym_max}


def _given_name(symbol: Any, env: Any) -> str | None:
    """The name in the user's `Dim`, such as n in 2*n."""
    given = (env.source_name_to_debug_name.get(source.name, "") for source in env.var_to_sources.get(symbol, ()))
    return next((name for text in given for name in re.findall(r"[^\W\d]\w*", text)), None)


def _span(allowed: Any, is_given: bool) -> tuple[int, float]:
    """PyTorch traces with sizes from 2 up, and still lets such a program run at the sizes 1 and 0."""
    low = max(int(allowed.lower), 0) if allowed.lower.is_Integer else 0
    return int(is_given) if low == 2 else low, int(allowed.upper) if allowed.upper.is_Integer else math.inf
