"""Python expressions as text, and the names at the top of a generated file.

Whatever comes from a model is either an identifier that was checked to be one, or is written by `repr`.
"""

import keyword
import math
import unicodedata
from collections.abc import Iterable
from typing import Any

import torch

from eqsat.graph import Names

COMPARISON, UNARY, ATOM = 0, 7, 9
LEVELS = {
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), COMPARISON),
    **{"|": 1, "^": 2, "&": 3, "+": 5, "-": 5, "**": 8},
    **dict.fromkeys(("*", "@", "/", "//", "%"), 6),
}
MODULES = {"torch": "torch", "F": "torch.nn.functional", "math": "math", "operator": "operator"}
MODULES |= {"pytree": "torch.utils._pytree"}


class Text(str):
    """An expression, with how tightly its outermost operator binds."""

    level: int

    def __new__(cls, text: str, level: int = ATOM) -> "Text":
        self = super().__new__(cls, text)
        self.level = level
        return self

    def within(self, level: int) -> str:
        return self if self.level >= level else f"({self})"

    @property
    def atom(self) -> str:
        return self.within(ATOM)


def binary(left: Text, sign: str, right: Text) -> Text:
    level = LEVELS[sign]
    return Text(f"{left.within(level + (level in (COMPARISON, LEVELS['**'])))} {sign} {right.within(level + 1)}", level)


def unary(sign: str, operand: Text) -> Text:
    return Text(sign + operand.within(ATOM), UNARY)


def tupled(items: Iterable[str]) -> Text:
    listed = list(items)
    return Text(f"({', '.join(listed)}{',' * (len(listed) == 1)})")


def is_identifier(name: Any) -> bool:
    """Python reads an identifier in its normal form, so `µ` would name another attribute."""
    is_word = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name) and name != "__debug__"
    return is_word and unicodedata.is_normalized("NFKC", name)


def attribute(owner: str, path: Iterable[str]) -> Text:
    for name in path:
        is_index = name.isascii() and name.isdigit() and str(int(name)) == name
        owner = f"{owner}[{name}]" if is_index else f"{owner}.{name}" if is_identifier(name) else _got(owner, name)
    return Text(owner)


def _got(owner: str, name: str) -> str:
    return f"getattr({owner}, {name!r})"


class File:
    """What stands above the generated function. No name of it is one of the user's arguments."""

    def __init__(self, arguments: Iterable[str]) -> None:
        self.taken = {*arguments, "forward", "getattr", "complex", "_"}
        self.aliases = {name: self.fresh(name) for name in MODULES}
        self.imported: set[str] = set()
        self.definitions: list[str] = []
        self.objects: dict[str, Any] = {}  # what has no spelling

    def fresh(self, stem: str) -> str:
        self.taken.add(name := Names(self.taken).fresh(stem if is_identifier(stem) else "value"))
        return name

    def module(self, name: str) -> str:
        self.imported.add(name)
        return self.aliases[name]

    def define(self, stem: str, value: str) -> Text:
        self.definitions.append(f"{(name := self.fresh(stem))} = {value}")
        return Text(name)

    def refer(self, item: Any) -> Text:
        name = next((name for name, known in self.objects.items() if known is item), None)
        name = name or self.fresh(getattr(item, "__name__", type(item).__name__))
        self.objects[name] = item
        return Text(name)

    def literal(self, item: Any) -> Text:
        if isinstance(item, float) and not math.isfinite(item):
            name = Text(f"{self.module('torch')}.{abs(item)}")
            return unary("-", name) if item < 0 else name
        if isinstance(item, complex):
            return Text(f"complex({self.literal(item.real)}, {self.literal(item.imag)})")
        if kind := next((kind for kind in (bool, int, float) if isinstance(item, kind)), None):
            return Text(number := repr(kind(item)), UNARY if number.startswith("-") else ATOM)
        if item is None or type(item) is str:
            return Text(repr(item))
        if isinstance(item, torch.dtype | torch.layout | torch.memory_format):
            return Text(self.module("torch") + str(item).removeprefix("torch"))
        if isinstance(item, list):
            return Text(f"[{', '.join(map(self.literal, item))}]")
        return Text(repr(str(item))) if isinstance(item, torch.device) else self.refer(item)

    def text(self, function: str) -> str:
        used = ((MODULES[name], alias) for name, alias in self.aliases.items() if name in self.imported)
        imports = "\n".join(f"import {path}" + f" as {alias}" * (alias != path) for path, alias in used)
        return "\n\n\n".join(filter(None, (imports, *self.definitions, function))) + "\n"
