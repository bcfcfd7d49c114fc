"""Taking a graph's weights out, and putting them back."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from eqsat.edit.leaks import leaks
from eqsat.edit.learned import learned
from eqsat.edit.store import Weights, bits_of
from eqsat.formats import load
from eqsat.graph import Array, Constant, Graph, Names, Node, TensorType, dims
from eqsat.graph.constants import SMALL, Deferred, constant
from eqsat.graph.interface import with_input_shapes
from eqsat.graph.types import BOOL, UNKNOWN
from eqsat.ops.facts import concrete
from eqsat.support.errors import EqsatError, check_names, printable
from eqsat.support.files import PathLike, about

CONSTANT, DEFAULT = "constant", "default"  # what a missing weight was


def strip(model: Any, keep: Collection[str] = ()) -> tuple[Graph, Weights]:
    """The graph with a marked input for each learned weight, and the weights. `keep` names what is to stay."""
    graph, keep = load(model), [keep] if isinstance(keep, str) else keep
    names = learned(graph).difference(keep)
    bodies = list(graph.walk())[1:]
    if stuck := [name for body in bodies for name in body.defaults if name in names]:
        raise EqsatError(f"'{printable(stuck[0])}' is the default of a body's input, which cannot be taken out")
    constants = {name: value for part in graph.walk() for name, value in part.constants.items() if name in names}
    defaults = {name: value for name, value in graph.defaults.items() if name in names}
    stripped = replace(
        _without(graph, names, Names(graph.names())),
        inputs={**graph.inputs, **{name: TensorType(value.dtype, value.shape) for name, value in constants.items()}},
        defaults={name: value for name, value in graph.defaults.items() if name not in names},
        missing={**graph.missing, **dict.fromkeys(defaults, DEFAULT), **dict.fromkeys(constants, CONSTANT)},
    )
    _check_rest(stripped, keep)
    return stripped, Weights({**defaults, **constants}, graph.missing)


def _check_rest(stripped: Graph, keep: Collection[str]) -> None:
    found = list(leaks(stripped))
    nodes = (node.name for part in stripped.walk() for node in part.nodes)
    known = {*stripped.names(), *nodes, *(name for _, names in found for name in names)}
    check_names(keep, sorted(known) if keep else (), "value or node")
    for place, names in found:
        if not any(name in keep for name in names):
            advice = f"if it is no secret, keep '{printable(names[0])}'"
            raise EqsatError(f"there is data in {place}, which cannot be taken out; {advice}")


def _without(graph: Graph, names: set[str], fresh: Names) -> Graph:
    """Without these constants. A body then captures its weights from the main graph."""

    def in_body(body: Graph) -> Graph:
        body, identity = _without(body, names, fresh), graph.format.identity
        # A body must make its own outputs.
        copies = {name: fresh.fresh(name) for name in body.outputs if name in names} if identity else {}
        nodes = (Node(identity or "", (name,), (copy,)) for name, copy in copies.items())
        return replace(body, nodes=(*body.nodes, *nodes), outputs=tuple(copies.get(n, n) for n in body.outputs))

    def in_node(node: Node) -> Node:
        bodies = {key: in_body(body) for key, body in node.bodies.items()}
        return replace(node, attrs={**node.attrs, **bodies}) if bodies else node

    constants = {name: value for name, value in graph.constants.items() if name not in names}
    return replace(graph, nodes=tuple(map(in_node, graph.nodes)), constants=constants)


def restore(
    model: Any,
    weights: PathLike | Mapping[str, Any] | None = None,
    *,
    random: int | None = None,
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
) -> Graph:
    """A stripped graph with weights again: those of a safetensors file or a mapping, or fresh ones from a seed.

    `input_shapes` is for a file that leaves the shapes of its weights to follow from its inputs', as MXNet's does.
    """
    graph = with_input_shapes(load(model), input_shapes) if input_shapes else load(model)
    if (weights is None) == (random is None):
        raise EqsatError("give either the weights or a seed for random ones")
    if random is not None and random < 0:
        raise EqsatError("a seed cannot be negative")
    if weights is None and not graph.missing:
        raise EqsatError("no weight is missing; strip the model first")
    if weights is None:
        store = Weights({name: _random(graph, name, random or 0) for name in graph.missing})
    elif isinstance(weights, Weights):
        store = weights
    elif isinstance(weights, Mapping):
        store = Weights({name: constant(np.array(array)) for name, array in weights.items()})
    else:
        store = Weights.load(weights)
    with about(weights):
        _check_fit(graph, store)
    given = store.constants
    filled = {name: was for name, was in graph.missing.items() if name in given}
    return replace(
        graph,
        inputs={name: type for name, type in graph.inputs.items() if filled.get(name, DEFAULT) == DEFAULT},
        constants={**{name: given[name] for name, was in filled.items() if was != DEFAULT}, **graph.constants},
        defaults={**{name: given[name] for name, was in filled.items() if was == DEFAULT}, **graph.defaults},
        missing={name: was for name, was in graph.missing.items() if name not in given},
    )


def _check_fit(graph: Graph, given: Weights) -> None:
    def named(names: list[str]) -> str:
        return printable(f"'{names[0]}'") + f" and {len(names) - 1} more" * (len(names) > 1)

    if absent := [name for name in graph.missing if name not in given and name not in given.unset]:
        raise EqsatError(f"the weights lack {named(absent)}")
    if spare := [name for name in given if name not in graph.missing]:
        hint = "" if graph.missing else "; the model is not stripped"
        raise EqsatError(f"the weights have {named(spare)}, which the model does not miss{hint}")
    for name, value in given.constants.items():
        if (wanted := graph.inputs[name]).conflicts_with(type := TensorType(value.dtype, value.shape)):
            raise EqsatError(f"the weight {named([name])} is {type}, and the model needs {wanted}")


def _random(graph: Graph, name: str, seed: int) -> Constant:
    type = graph.inputs[name]
    if type.dtype == UNKNOWN or type.shape is None or not dims.is_static(type.shape):
        data = (other for other, given in graph.inputs.items() if other not in graph.missing and _is_open(given))
        hint = "".join(f"; --input-shapes {other}:SIZE,SIZE,... may settle it" for other in islice(data, 1))
        raise EqsatError(printable(f"no random '{name}' can be made, since its type is known only as {type}{hint}"))
    shape = concrete(type.shape)

    def draw() -> Array:
        generator = np.random.default_rng([seed, *name.encode(errors="replace")])
        return _drawn(generator, type.dtype, shape).astype(type.dtype, copy=False)

    return constant(draw()) if math.prod(shape) <= SMALL else Deferred(type.dtype, shape, draw)


def _is_open(type: TensorType) -> bool:
    return type.shape is None or not dims.is_static(type.shape[1:])


def _drawn(generator: np.random.Generator, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Values with which a network runs, and its activations stay in range."""
    if dtype == BOOL:
        return np.ones(shape)  # a mask that hides nothing
    if "int" in dtype.name:  # wide ones may be indices, and narrow ones are quantized weights
        limit = 1 if dtype.itemsize >= 4 else 2 ** (min(bits_of(dtype), 8) - 1)
        return generator.integers(0 if dtype.name[0] == "u" else 1 - limit, limit, shape, np.int8)
    if sum(size > 1 for size in shape) <= 1:
        return generator.uniform(0.25, 0.75, shape)  # positive, since it may be a variance
    fan_in = math.prod(shape[1:]) if len(shape) > 2 else max(shape)
    return generator.standard_normal(shape, np.float32) / np.float32(math.sqrt(fan_in))
