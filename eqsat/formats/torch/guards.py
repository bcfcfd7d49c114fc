"""The conditions on its inputs under which a result is right, as Python expressions.

In each, `L[i]` is the caller's input number i, counted through all nests.
"""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.export._unlift import _get_input_guards_for_graph
from torch.utils import _pytree as pytree

from eqsat.formats.torch.module import NO_GRADIENT
from eqsat.formats.torch.records import Source

INPUT = re.compile(r"\bL\[(\d+)\]")


def of_program(source: Source) -> list[str]:
    """For `ExportedProgram._guards_code`. PyTorch adds those on the shapes itself."""
    own = [*_ranges(source), *_apart(source), *refusing_gradients(source)]
    return [*dict.fromkeys([*traced(source), *(INPUT.sub(r"L['flat_args'][\1]", guard) for guard in own)])]


def of_module(source: Source, spellings: dict[str, int]) -> list[str]:
    """`spellings` has each way in which PyTorch's own guards may name an input."""
    known = re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)")
    theirs = (known.sub(lambda found: f"L[{spellings[found[0]]}]", guard) for guard in traced(source))
    guards = (*_types(source), *_sizes(source), *_ranges(source), *theirs, *_apart(source))
    return [*dict.fromkeys(guard.replace(".size()[", ".shape[") for guard in guards)]


def traced(source: Source) -> list[str]:
    """What the module's own code has assumed.

    Of the guards that removing mutation has added, `n - 1 != 1` and the like only chose strides, and would refuse a
    size that the original takes.
    """
    return [*source.given._guards_code, *(each for each in source.program._guards_code if not each.endswith("!= 1"))]


def with_gradients(source: Source) -> list[int]:
    """The inputs that can have a gradient."""
    return [i for i, x in _tensors(source) if x.is_floating_point() or x.is_complex()]


def refusing_gradients(source: Source) -> Iterator[str]:
    if not source.is_differentiated and (
        wanted := " or ".join(f"L[{i}].requires_grad" for i in with_gradients(source))
    ):
        yield f"not (torch.is_grad_enabled() and ({wanted})) or torch._check(False, lambda: {NO_GRADIENT!r})"


def _tensors(source: Source) -> list[tuple[int, Any]]:
    values = (node.meta["val"] for node in source.user_inputs)
    return [(index, x) for index, x in enumerate(values) if isinstance(x, torch.Tensor)]


def _is_static(x: Any) -> bool:
    return all(type(size) is int for size in x.shape)


def _types(source: Source) -> Iterator[str]:
    """Floats may have any width, since a module can be converted."""
    for i, x in _tensors(source):
        yield f"L[{i}].shape == {tuple(x.shape)}" if _is_static(x) else f"L[{i}].ndim == {x.dim()}"
        yield f"L[{i}].is_floating_point()" if x.is_floating_point() else f"L[{i}].dtype == {x.dtype}"


def _sizes(source: Source) -> list[str]:
    values = [node.meta["val"] for node in source.user_inputs]
    dynamic = [i for i, x in _tensors(source) if not _is_static(x)]
    dynamic += [i for i, x in enumerate(values) if isinstance(x, torch.SymInt)]
    nodes, ranges = source.user_inputs, {**source.program.range_constraints, **source.given.range_constraints}
    paths = [(pytree.SequenceKey(i),) for i in dynamic]
    return list(_get_input_guards_for_graph([nodes[i] for i in dynamic], ranges, paths))


def _ranges(source: Source) -> Iterator[str]:
    """PyTorch does not hold a size to a least value of 1, nor one such as 2 * n to be even."""
    numbers = {node.name: index for index, node in enumerate(source.user_inputs)}
    for size, (name, axis, factor, offset) in zip(source.symbols.known.values(), source.symbols.places.values()):
        length = f"L[{numbers[name]}].size()[{axis}]"
        if size.span[0] > 0:
            yield f"{length} >= {size.span[0] * factor + offset}"
        if factor > 1:
            yield f"{length} % {factor} == {offset % factor}"


def _apart(source: Source) -> Iterator[str]:
    """The result writes to an input at another moment than the original, which a second name for it would see."""
    tensors, nodes = [i for i, _ in _tensors(source)], source.user_inputs
    for i, j in ((i, j) for i in tensors if nodes[i].name in source.mutated for j in tensors if j != i):
        yield f"torch.compiler.is_compiling() or not torch._C._is_alias_of(L[{i}], L[{j}])"
