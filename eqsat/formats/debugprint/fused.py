"""What a fused operator computes: from the infix text in a Composite's label, or from its inner graph."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from eqsat.formats.debugprint import labels, literals
from eqsat.formats.debugprint.labels import Operator
from eqsat.formats.debugprint.tree import Mention
from eqsat.formats.text import MAX_DEPTH
from eqsat.graph import DType, Mismatch

MAX_PARTS = 2000  # operators in one formula, with a shared part counted at each use

TOKEN = re.compile(r"Composite\{|[Cc]ast\{\w+\}|[A-Za-z_]\w*|-?\d[\d.]*(?:e[-+]?\d+)?|\*\*|//|\S")
PARAMETER = re.compile(r"[i*](\d{1,6})(-.*)?")
INFIX = {"+": "Add", "-": "Sub", "*": "Mul", "/": "TrueDiv", "//": "IntDiv", "**": "Pow", "%": "Mod"}
FUSERS = ("Composite", "FusedElemwise", "IndexedElemwise")


@dataclass(frozen=True, eq=False)
class Part:
    """An operator applied to parts. Two are leaves: a Parameter has a `place`, and a Number has `elements`."""

    operator: Operator
    operands: tuple[Part, ...] = ()
    dtype: DType | None = None

    def __post_init__(self) -> None:
        _check_depth(self.depth)
        if self.size > MAX_PARTS:
            raise Mismatch(f"its formula has more than {MAX_PARTS:,} operators")

    def __str__(self) -> str:
        name, attrs = self.operator
        if not self.operands:
            return f"i{attrs['place']}" if name == "Parameter" else str(attrs["elements"])
        details = ", ".join(str(value) for value in attrs.values())
        return name + f"{{{details}}}" * bool(details) + f"({', '.join(map(str, self.operands))})"

    @cached_property
    def size(self) -> int:
        return 1 + sum(part.size for part in self._below)

    @cached_property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self._below), default=0)

    @property
    def _below(self) -> tuple[Part, ...]:
        attrs = self.operator.attrs
        return (*self.operands, attrs["formula"]) if "formula" in attrs else self.operands


def _leaf(text: str, dtype: DType | None = None) -> Part:
    if found := PARAMETER.fullmatch(text):
        return Part(Operator("Parameter", {"place": int(found[1])}))
    elements = literals.elements_in(text.capitalize() if text in ("true", "false") else text)
    if elements is None or (array := literals.array_of(elements)) is None:
        raise Mismatch("a constant in its formula is not printed in full")
    return Part(Operator("Number", {"elements": array}), (), dtype)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Mismatch(f"its formula is nested more than {MAX_DEPTH} deep")


def from_text(text: str) -> Part:
    """Every operator there stands in parentheses of its own, so there is no precedence."""
    tokens = ["", *reversed(TOKEN.findall(text))]

    def skip(token: str) -> bool:
        return tokens[-1] == token and bool(tokens.pop())

    def closed(by: str, part: Part) -> Part:
        if not skip(by):
            raise Mismatch("its formula cannot be read")
        return part

    def called(operator: Operator | None, depth: int) -> Part:
        operands = [expression(depth)]
        while skip(","):
            operands.append(expression(depth))
        if operator is None:
            raise Mismatch("its formula cannot be read")
        return closed(")", Part(operator, tuple(operands)))

    def expression(depth: int) -> Part:
        _check_depth(depth := depth + 1)
        if skip("-"):
            return Part(Operator("Neg", {}), (expression(depth),))
        if skip("Composite{"):
            inner = closed("(", closed("}", expression(depth)))
            return called(Operator("Composite", {"formula": inner}), depth)
        if skip("("):
            return closed(")", chain(depth))
        word = tokens.pop() if tokens[-1] else "?"
        return called(labels.operator(word), depth) if skip("(") else _leaf(word)

    def chain(depth: int) -> Part:
        operands, sign = [expression(depth)], tokens[-1]
        while sign in INFIX and skip(sign):
            operands.append(expression(depth))
        return Part(Operator(INFIX[sign], {}), tuple(operands)) if operands[1:] else operands[0]

    whole = expression(0)
    if tokens != [""]:
        raise Mismatch("its formula cannot be read")
    return whole


class Formulas:
    """Of the fused operators in one printout."""

    def __init__(self, bodies: Mapping[str, list[Mention]]) -> None:
        self._bodies = bodies
        self._parts: dict[Mention, Part] = {}

    def operator(self, mention: Mention, depth: int = 0) -> Operator | None:
        """The one that computes this result. Raises Mismatch for a fused one whose formula is not to be had."""
        entry, result = mention
        operator = labels.operator(entry.label)
        if operator is None or operator.name not in FUSERS:
            return operator
        if result < len(body := self._bodies.get(entry.id, [])):
            return Operator(operator.name, {"formula": self._part(body[result], depth)})
        if len(entry.types) > 1 or result:
            raise Mismatch("its inner graph is not printed")
        return Operator(operator.name, {"formula": from_text(operator.attrs.get("text", ""))})

    def _part(self, mention: Mention, depth: int) -> Part:
        if mention not in self._parts:
            _check_depth(depth := depth + 1)
            entry, result = mention
            dtype = literals.declared(entry.types[result]).dtype if entry.types[result] else None
            if not entry.operands:
                self._parts[mention] = _leaf(entry.label, dtype)
            elif operator := self.operator(mention, depth):
                self._parts[mention] = Part(operator, tuple(self._part(m, depth) for m in entry.operands), dtype)
            else:
                raise Mismatch("its formula cannot be read")
        return self._parts[mention]
