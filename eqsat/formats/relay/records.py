"""What a Relay file has beside its graph, and our own note in it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eqsat.formats.relay.syntax import Declared
from eqsat.formats.text import Text

NOTE_VERSION = 1
TAKE_TUPLE = frozenset({"concatenate", "stack"})
# Operators whose result is a tuple, with its length where that is fixed.
GIVE_TUPLE = {"nn.batch_norm": 3, "nn.dropout": 2, "split": 0}


class CallRecord(NamedTuple):
    groups: tuple[int | None, ...]  # for each argument its length, if it is a tuple
    gives_tuple: bool
    types: tuple[Declared, ...]  # of the results, if a comment gave them
    operands: tuple[Declared | None, ...] = ()  # the types for which those hold


@dataclass
class Module:
    name: str | None = None  # of the function; None for a bare `fn`
    attrs: dict[str, Any] = field(default_factory=dict)
    gives_tuple: bool = False
    parameters: dict[str, Declared] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)  # the other definitions, as they stand
    absent: dict[str, int] = field(default_factory=dict)  # where each constant would be in the pool that is missing


class Note(NamedTuple):
    """A comment that holds what Relay cannot: the names of constants, and which parameters are missing weights."""

    names: Mapping[str, str]  # by how the text refers to a value
    missing: Mapping[str, str]

    @classmethod
    def read(cls, text: Text) -> Note:
        if not (found := re.search(r"// eqsat (\{.*)", text.content)):
            return cls({}, {})
        note = text.json(found.start(1), found.end(1))
        if note.get("version") != NOTE_VERSION:
            raise text.error(found.start(), f"eqsat's note is not of version {NOTE_VERSION}, which this eqsat reads")
        parts = [note.get(key, {}) for key in cls._fields]
        if not all(isinstance(p, dict) and all(isinstance(v, str) and v for v in p.values()) for p in parts):
            raise text.error(found.start(), "eqsat's note is damaged")
        return cls(*parts)

    def lines(self) -> list[str]:
        parts = {key: part for key, part in self._asdict().items() if part}
        return [f"// eqsat {json.dumps({'version': NOTE_VERSION, **parts})}"] if parts else []


def pool_key(index: int) -> str:
    return f"meta[relay.Constant][{index}]"


def pool_name(index: int) -> str:
    return f"constant_{index}"
