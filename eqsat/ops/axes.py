"""What an operator does with the axes of its operands. The laws of rewrites/laws.py need to know nothing else.

A signature is written as for einsum, such as "...mk,...kn->...mn" for a matrix product. Each letter labels an axis:

- A small letter that the result has too is *carried*: the operator does the same for each index, and mixes none.
  "..." stands for any number of carried axes, which broadcast.
- A capital letter is *mixed*, as by a softmax, a window or a slice. Its size may change.
- A letter that the result lacks is used up: *summed*, if the operator is linear.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from eqsat.graph.dims import Shape
from eqsat.graph.types import Mismatch
from eqsat.ops.facts import Facts

ELLIPSIS = "..."
Label = str


class Labels(NamedTuple):
    """A signature for given ranks. An operand that broadcasts also has labels for the leading axes that it lacks."""

    operands: tuple[tuple[Label, ...], ...]
    result: tuple[Label, ...]

    def carries(self, label: Label) -> bool:
        return label in self.result and not label.isupper()


@dataclass(frozen=True, eq=False)
class Axes:
    """Where `signature` is a function of the operands' shapes and the attributes, a law may renumber the attributes.

    It does so for `axis` and `axes`, which count the first operand's axes, and for one that is `per_axis`.
    """

    signature: str | Callable[..., str | Labels]
    linear: tuple[int, ...] = ()  # the operands in which it is linear, each for fixed others
    affine: tuple[int, ...] = ()  # those in which it is linear but for a shift, as a sum is
    averages: Callable[..., bool] | None = None  # of the attributes: whether its weights sum to one
    per_axis: tuple[str, Any] | None = None  # an attribute with an item for each axis, and the item that does nothing
    # Of the first operand's facts and the attributes: the axes that runtimes refuse to be empty.
    # They may let it pass while another axis is empty too.
    filled: Callable[..., Collection[int]] | None = None
    # Of the same: whether what runtimes give among NaNs and infinities depends on the layout.
    erratic: Callable[..., bool] | None = None

    def numbers_axes(self, names: Collection[str]) -> bool:
        """Whether the attributes say on which axes it works, so that it can work on others."""
        return callable(self.signature) and (self.per_axis is not None or "axis" in names or "axes" in names)

    def renumbered(
        self, attrs: Mapping[str, Any], places: Mapping[int, int], ranks: tuple[int, int]
    ) -> tuple[Any, ...]:
        """The attributes after the first operand has gone from one rank to another, and its axes to these places."""

        def place(axis: int) -> int:
            if axis % ranks[0] not in places:
                raise Mismatch("an axis on which the operator works has no place in the new layout")
            return places[axis % ranks[0]]

        new = dict(attrs)
        if callable(self.signature) and "axis" in attrs:
            new["axis"] = place(attrs["axis"])
        if callable(self.signature) and "axes" in attrs:
            new["axes"] = tuple(sorted(map(place, attrs["axes"])))
        if self.per_axis:
            name, idle = self.per_axis
            items = {place(axis): item for axis, item in enumerate(attrs[name]) if item != idle}
            new[name] = tuple(items.get(axis, idle) for axis in range(ranks[1]))
        return tuple(new.values())


def mixing(rank: int, axes: Collection[int], keep: bool = True, operands: int = 1) -> Labels:
    """For an operator that mixes these axes, or reduces them away, and carries the others."""
    own = tuple(f"A{axis}" if axis in axes else f"a{axis}" for axis in range(rank))
    return Labels((own,) * operands, tuple(label for label in own if keep or label.islower()))


def always(*_: Any) -> bool:
    return True


def beyond_batch(x: Facts, *attrs: Any) -> range:
    return range(1, len(x.dims))


def per_axis(name: str, idle: Any, **more: Any) -> Axes:
    """For an operator whose first attribute has an item for each axis. It carries those whose item is `idle`."""

    def signature(x: Shape, items: Sequence[Any], *rest: Any) -> Labels:
        return mixing(len(x), [axis for axis, item in enumerate(items) if item != idle])

    return Axes(signature, per_axis=(name, idle), **more)


def broadcasting(arity: int, **more: Any) -> Axes:
    """For an elementwise operator."""
    return Axes(",".join([ELLIPSIS] * arity) + "->" + ELLIPSIS, **more)


def capitals(count: int, first: str = "A") -> str:
    return "".join(chr(ord(first) + i) for i in range(count))


@lru_cache(maxsize=1024)
def parsed(signature: str, ranks: tuple[int, ...]) -> Labels:
    sources, arrow, target = signature.replace(" ", "").partition("->")
    words = sources.split(",")
    spare = [rank - len(word.replace(ELLIPSIS, "")) for word, rank in zip(words, ranks)]
    if not arrow or len(words) != len(ranks) or any(n < 0 or (n and ELLIPSIS not in w) for w, n in zip(words, spare)):
        raise Mismatch(f"the axes '{signature}' do not fit operands of the ranks {list(ranks)}")

    def labels(word: str, count: int) -> tuple[Label, ...]:
        before, dots, after = word.partition(ELLIPSIS)
        return (*before, *(f".{i}" for i in range(count if dots else 0, 0, -1)), *after)

    operands = tuple(labels(w, max(spare) if w.startswith(ELLIPSIS) else n) for w, n in zip(words, spare))
    return Labels(operands, labels(target, max(spare)))


def is_broadcast(label: Label) -> bool:
    """Whether it is one of those that "..." stands for."""
    return label.startswith(".")
