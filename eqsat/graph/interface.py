"""Changes to a graph's inputs and outputs that the user asks for before it is optimized."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Integral

from eqsat.graph import Dim, Graph, Sym, TensorType, dims
from eqsat.graph.limits import MAX_SIZE
from eqsat.support.errors import EqsatError, check_names, printable

Size = int | tuple[int, int] | range  # a size, or the least and the greatest


def ends_of(size: Size) -> tuple[int, int]:
    return (size[0], size[-1]) if isinstance(size, tuple | list | range) else (size, size)


def check_sizes(sizes: Mapping[str, Size], known: Collection[str], ranges: bool = False) -> None:
    check_names(sizes, known, "dimension")
    for name, size in sizes.items():
        is_range = ranges and (
            bool(size) if isinstance(size, range) else isinstance(size, tuple | list) and len(size) == 2
        )
        ends = ends_of(size) if is_range else (size, size)
        if not all(map(_is_size, ends)) or ends != tuple(sorted(ends)):  # type: ignore[type-var]
            raise EqsatError(printable(f"the dimension '{name}' cannot have the size {size!r:.40}"))


def _is_size(size: object) -> bool:
    return isinstance(size, Integral) and 0 <= int(size) <= MAX_SIZE


def _axis(given: int | str | None, had: Dim) -> Dim:
    if isinstance(given, str) and not re.fullmatch(r"[-+\d.]*", given):
        return dims.size(given)
    if given is None or given == -1:
        return had
    if not _is_size(given):
        raise EqsatError(printable(f"a shape cannot have the size {given!r:.40}"))
    return int(given)


def value_names(graph: Graph) -> list[str]:
    return [*graph.inputs, *graph.constants, *(name for node in graph.nodes for name in node.outputs if name)]


def dim_names(graph: Graph) -> list[str]:
    found = (dim.atom.name for t in graph.inputs.values() for dim in t.shape or () if isinstance(dim, Sym) and dim.atom)
    return [name for name in dict.fromkeys(found) if not name.startswith("?")]


def with_input_shapes(graph: Graph, shapes: Mapping[str, Sequence[int | str | None]]) -> Graph:
    """A name, -1 or None in a shape leaves that axis dynamic. Fixing a named dimension fixes it in every input."""
    check_names(shapes, graph.inputs, "input")
    inputs, fixed = dict(graph.inputs), dict[str, int]()
    for name, sizes in shapes.items():
        old = graph.inputs[name]
        had = (
            old.shape
            if old.shape and len(old.shape) == len(sizes)
            else [dims.size(f"?{name}.{i}") for i in range(len(sizes))]
        )
        shape = tuple(map(_axis, sizes, had))
        inputs[name] = TensorType(old.dtype, shape)
        if old.conflicts_with(inputs[name]):
            raise EqsatError(printable(f"the input '{name}' is {old}, which {list(sizes)} does not fit"))
        for dim, size in zip(had, shape):
            if (
                isinstance(dim, Sym)
                and dim.atom
                and isinstance(size, int)
                and fixed.setdefault(dim.atom.name, size) != size
            ):
                raise EqsatError(printable(f"the dimension '{dim}' is given as both {fixed[dim.atom.name]} and {size}"))
    return _with_sizes(replace(graph, inputs=inputs), fixed)


def with_dims(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    check_sizes(sizes, dim_names(graph))
    return _with_sizes(graph, {name: int(size) for name, size in sizes.items()})


def _with_sizes(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    def sized(dim: Dim) -> Dim:
        return sizes.get(dim.atom.name, dim) if isinstance(dim, Sym) and dim.atom else dim

    inputs = {name: t._replace(shape=t.shape and tuple(map(sized, t.shape))) for name, t in graph.inputs.items()}
    return graph.format.completed(replace(graph, inputs=inputs))


def with_outputs(graph: Graph, outputs: Sequence[str]) -> Graph:
    check_names(outputs, value_names(graph), "value")
    return replace(graph, outputs=tuple(dict.fromkeys(outputs))).pruned()


def with_constant_defaults(graph: Graph) -> Graph:
    """An input that has a default becomes that constant."""
    inputs = {name: type for name, type in graph.inputs.items() if name not in graph.defaults}
    return replace(graph, inputs=inputs, constants={**graph.constants, **graph.defaults}, defaults={})
