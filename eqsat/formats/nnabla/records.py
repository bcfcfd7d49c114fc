"""What an NNabla file has beside its graph, and our own note in it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat.formats.nnabla.syntax import Message
from eqsat.formats.text import Text
from eqsat.formats.vocabulary import DTYPES
from eqsat.graph import Constant, DType, dims
from eqsat.graph.types import FLOAT32

NOTE_VERSION = 1
BATCH = dims.size("batch")  # what a size of -1 stands for
HDF5, PROTOBUF = "parameter.h5", "parameter.protobuf"

Sizes = tuple[int, ...]


class Parameter(NamedTuple):
    value: Constant
    need_grad: bool


class FunctionRecord(NamedTuple):
    settings: list[tuple[str, object]]  # its fields other than its name, type, inputs and outputs
    operands: tuple[Sizes, ...]  # as they were declared
    results: tuple[Sizes, ...]


@dataclass
class Project:
    """A file may hold several networks, with the sections that train and run them. The graph is one of them."""

    sections: list[tuple[str, object]] = field(default_factory=list)  # all but the parameters
    network: Message = field(default_factory=lambda: Message.of(name="net", batch_size=1))
    variables: Mapping[str, Message] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    shared: frozenset[str] = frozenset()  # the parameters that another network reads, or that a solver trains
    fixed: frozenset[str] = frozenset()  # the parameters that need no gradient
    store: str | None = None  # the archive's member for the parameters; None for a plain text
    members: Mapping[str, bytes] = field(default_factory=dict)  # the archive's others


class Note(NamedTuple):
    """A comment that holds what the file would say beside the values of its missing weights."""

    dtypes: Mapping[str, DType]
    fixed: frozenset[str]

    @classmethod
    def read(cls, text: Text) -> Note:
        if not (found := re.search(r"(?m)^[ \t]*# eqsat (\{.*)", text.content)):
            return cls({}, frozenset())
        note = text.json(found.start(1), found.end(1))
        if note.get("version") != NOTE_VERSION:
            raise text.error(found.start(), f"eqsat's note is not of version {NOTE_VERSION}, which this eqsat reads")
        try:
            return cls({name: DTYPES[dtype] for name, dtype in note["dtypes"].items()}, frozenset(note["fixed"]))
        except (AttributeError, KeyError, TypeError):
            raise text.error(found.start(), "eqsat's note is damaged") from None

    def lines(self) -> list[str]:
        dtypes = {name: dtype.name for name, dtype in self.dtypes.items() if dtype != FLOAT32}
        note = {"version": NOTE_VERSION, "dtypes": dtypes, "fixed": sorted(self.fixed)}
        return [f"# eqsat {json.dumps(note)}\n"] if dtypes or self.fixed else []


def sizes_of(owner: Message) -> Sizes:
    return tuple(owner.one("shape", Message).each("dim", int))


def shape_message(sizes: Sizes) -> Message:
    return Message.of(dim=list(sizes))
