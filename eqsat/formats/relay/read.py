"""From Relay text to a graph: one function without control flow."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from eqsat.formats.relay import pool
from eqsat.formats.relay.format import Relay
from eqsat.formats.relay.records import GIVE_TUPLE, CallRecord, Module, Note, pool_key, pool_name
from eqsat.formats.relay.syntax import (
    Declared,
    Tokens,
    commented_type,
    read_attribute,
    read_scalar,
    read_type,
    scalar_text,
)
from eqsat.formats.text import Text, quoted
from eqsat.formats.vocabulary import MAX_RESULTS, check_values
from eqsat.graph import Constant, Graph, Names, Node, TensorType
from eqsat.graph.limits import check_nodes
from eqsat.graph.types import UNKNOWN
from eqsat.support.errors import EqsatError
from eqsat.support.files import about

_CONTROL = frozenset({"fn", "if", "match", "ref", "ref_read", "ref_write"})


@dataclass(eq=False)
class _Value:
    """A tensor, a tuple, or a result that is not yet known to be either."""

    name: str = ""
    is_used: bool = False
    fields: list[_Value] | None = None
    declared: Declared | None = None
    is_open: bool = False  # a call's result, whose fields appear as they are asked for


@dataclass
class _Call:
    op: str
    operands: list[_Value]
    groups: tuple[int | None, ...]
    attrs: dict[str, Any]
    types: tuple[Declared, ...]
    result: _Value = field(default_factory=_Value)


def read(path: Path) -> Graph:
    with about(path):
        return _Reader(Text.read(path)).module()


class _Reader:
    def __init__(self, text: Text) -> None:
        self.text, self.note = text, Note.read(text)
        version = re.match(r"\s*v\d+\.\d+\.\d+", text.content)  # as TVM 0.6 and 0.7 begin
        self.tokens = Tokens(text, version.end() if version else 0)
        self.record = Module()
        self.scope: dict[str, _Value] = {}
        self.inputs: list[_Value] = []
        self.scalars: dict[Constant, _Value] = {}
        self.pooled: dict[int, tuple[_Value, int]] = {}  # by index in the pool: the value, and its offset in the text
        self.settings: list[tuple[dict[str, Any], str, int, int]] = []  # attributes that are in the pool
        self.members = 0  # tuple members so far, counted at each use, for the limit on values
        self.calls: list[_Call] = []
        self.type_in = lru_cache(maxsize=None)(commented_type)

    def module(self) -> Graph:
        tokens, result = self.tokens, None
        has_main = re.search(r"def\s+@main\s*\(", self.text.content)
        while tokens.kind != "end":
            start = tokens.start
            if tokens.skip("def"):
                name = tokens.take("global", "a function's name")
                if result is None and (name == "@main" or not has_main):
                    self.record.name, result = name, self.function()
                else:
                    self.keep_definition(start)
            elif tokens.skip("type"):
                self.keep_definition(start)
            elif result is None:
                result = self.function() if tokens.skip("fn") else self.block()
            else:
                raise tokens.unexpected("the end")
        if result is None:
            raise tokens.unexpected("a function")
        return self.graph(result)

    def keep_definition(self, start: int) -> None:
        tokens, depth = self.tokens, 0
        while True:
            if tokens.kind == "end":
                raise tokens.unexpected("'}'")
            if tokens.token == "meta":
                raise tokens.error("a function other than @main uses the metadata; inline it before printing")
            depth += (tokens.token == "{") - (tokens.token == "}")
            if tokens.next() == "}" and depth <= 0:
                return self.record.others.append(self.text.content[start : tokens.previous_stop])

    def function(self) -> _Value:
        tokens = self.tokens
        tokens.expect("(")
        for _ in tokens.items(")"):
            if tokens.kind == "word":
                self.attribute(self.record.attrs)
            else:
                self.parameter()
        if tokens.skip("->"):
            read_type(tokens)
        tokens.expect("{")
        result = self.block()
        tokens.expect("}")
        return result

    def parameter(self) -> None:
        tokens = self.tokens
        if tokens.token in self.scope:
            raise tokens.error(f"{quoted(tokens.token)} is declared twice")
        token = tokens.take("local", "a parameter")
        declared = read_type(tokens) if tokens.skip(":") else None
        if isinstance(declared, list):
            raise tokens.error(f"{quoted(token)} is a tuple, and only tensors can be parameters")
        self.scope[token] = _Value(self.note.names.get(token, token[1:]), declared=declared)
        self.inputs.append(self.scope[token])

    def attribute(self, attrs: dict[str, Any]) -> None:
        key = self.tokens.next()
        self.tokens.expect("=")
        if self.tokens.token == "meta" and attrs is not self.record.attrs:
            self.settings.append((attrs, key, *self.pool_place()))
        else:
            attrs[key] = read_attribute(self.tokens)

    def block(self) -> _Value:
        tokens = self.tokens
        while True:
            if tokens.skip("free_var"):
                self.parameter()
                tokens.skip(";")
                continue
            if not tokens.skip("let") and not (tokens.kind == "local" and tokens.is_followed_by("=")):
                return self.expression(0)
            token = tokens.take("local", "a variable")
            if tokens.skip(":"):
                read_type(tokens)
            tokens.expect("=")
            value = self.scope[token] = self.expression(0)
            value.name = value.name or token[1:]
            tokens.expect(";")

    def expression(self, depth: int) -> _Value:
        tokens = self.tokens
        tokens.check_depth(depth)
        value = self.operand(depth)
        while tokens.skip("."):
            if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", tokens.token):
                raise tokens.unexpected("the number of a field")
            for index in tokens.token.split("."):
                value = self.field(value, int(index))
            tokens.next()
        return value

    def operand(self, depth: int) -> _Value:
        tokens = self.tokens
        if tokens.token in _CONTROL:
            raise tokens.error(f"'{tokens.token}' cannot be read: print a graph without control flow, before FuseOps")
        if tokens.kind == "local":
            return self.variable()
        if tokens.kind == "number" or tokens.token in ("True", "False"):
            token, scalar = tokens.token, read_scalar(tokens)
            key = scalar_text(scalar) or token
            return self.scalars.setdefault(scalar, _Value(self.note.names.get(key, key)))
        if tokens.token == "meta":
            return self.constant()
        if tokens.skip("("):
            members = [(self.expression(depth + 1), tokens.token) for _ in tokens.items(")")]
            is_bracketed = len(members) == 1 and members[0][1] == ")"
            return members[0][0] if is_bracketed else _Value(fields=[member for member, _ in members])
        if tokens.kind not in ("word", "global"):
            raise tokens.unexpected("a value")
        return self.call(depth)

    def variable(self) -> _Value:
        """A name may have dots in it, so the longest that is defined counts."""
        token, indices = self.tokens.token, list[int]()
        while token not in self.scope:
            token, _, index = token.rpartition(".")
            if not re.fullmatch(r"[0-9]{1,9}", index) or len(indices) > 1:
                raise self.tokens.error(f"{quoted(self.tokens.token)} is not defined")
            indices.insert(0, int(index))
        value = self.scope[token]
        for number in indices:
            value = self.field(value, number)
        self.tokens.next()
        return value

    def field(self, value: _Value, index: int) -> _Value:
        if value.is_open and not value.is_used and index < MAX_RESULTS:
            value.fields = value.fields or []
            self.count_members(max(index + 1 - len(value.fields), 0))
            value.fields += [_Value() for _ in range(len(value.fields), index + 1)]
        if index >= len(value.fields or ()):
            raise self.tokens.error(f"{quoted('%' + value.name)} has no field {index}")
        return (value.fields or [])[index]

    def pool_place(self) -> tuple[int, int]:
        """A constant's index in the pool, and the offset of this reference to it."""
        tokens, start = self.tokens, self.tokens.start
        tokens.expect("meta")
        tokens.expect("[")
        if not tokens.skip(pool.KEY):
            raise tokens.error(f"only constants can be read from the metadata, not {quoted(tokens.token)}")
        tokens.expect("]")
        tokens.expect("[")
        index = tokens.count()
        tokens.expect("]")
        return index, start

    def constant(self) -> _Value:
        index, start = self.pool_place()
        name, noted = self.note.names.get(pool_key(index), pool_name(index)), self.type_in(self.tokens.comment)
        value = _Value(name, declared=noted if isinstance(noted, Declared) else None)
        return self.pooled.setdefault(index, (value, start))[0]

    def stored_at(self, stored: list[Constant], index: int, offset: int) -> Constant:
        if index >= len(stored):
            raise self.text.error(offset, f"{pool_key(index)} is not among the pool's {len(stored)} constants")
        return stored[index]

    def call(self, depth: int) -> _Value:
        tokens = self.tokens
        op, attrs, operands, groups = tokens.next(), dict[str, Any](), list[_Value](), list[int | None]()
        tokens.expect("(")
        for _ in tokens.items(")"):
            if tokens.kind == "word" and tokens.is_followed_by("="):
                self.attribute(attrs)
            else:
                argument = self.expression(depth + 1)
                operands += self.tensors(argument)
                groups.append(None if argument.fields is None else len(argument.fields))
        noted = self.type_in(tokens.comment)
        types = tuple(noted) if isinstance(noted, list) else (noted,)
        call = _Call(op, operands, tuple(groups), attrs, types if all(type(t) is Declared for t in types) else ())
        count = _field_count(op, attrs) or (len(noted) if isinstance(noted, list) else 0)
        if count > MAX_RESULTS:
            raise tokens.error(f"{quoted(op)} has more than {MAX_RESULTS} results, which is the limit")
        self.count_members(count)
        call.result = _Value(fields=[_Value() for _ in range(count)] or None, is_open=not count and noted is None)
        for value, declared in zip(_results(call), call.types):
            value.declared = declared
        self.calls.append(call)
        check_nodes(len(self.calls))
        return call.result

    def tensors(self, value: _Value) -> list[_Value]:
        members = [value] if value.fields is None else value.fields
        self.count_members(len(value.fields or ()))
        if any(member.fields is not None for member in members) or (value.is_open and value.fields):
            raise self.tokens.error("a tuple inside a tuple, or one of unknown length, cannot be read")
        for member in members:
            member.is_used, member.is_open = True, False
        return members

    def count_members(self, count: int) -> None:
        self.members += count
        check_values(self.members)

    def read_pool(self) -> list[Constant] | None:
        if not self.tokens.token:
            return None
        table = self.text.json(self.tokens.stop)
        try:
            return pool.constants(table)
        except EqsatError as error:
            raise self.tokens.error(str(error)) from error

    def graph(self, result: _Value) -> Graph:
        outputs, stored = self.tensors(result), self.read_pool()
        if not outputs:
            raise self.tokens.error("the function returns nothing")
        self.record.gives_tuple = result.fields is not None
        for index, value in enumerate(outputs):
            value.name = value.name or f"output{f'_{index}' * self.record.gives_tuple}"
        self.settle_names()
        constants = {value.name: scalar for scalar, value in self.scalars.items()}
        inputs = list(self.inputs)
        for index, (value, offset) in sorted(self.pooled.items()):
            if stored is None:
                self.record.absent[value.name] = index
                inputs.append(value)
            else:
                constants[value.name] = self.stored_at(stored, index, offset)
        for attrs, key, index, offset in self.settings:
            if stored is None:
                raise self.text.error(offset, f"the attribute {key} is in the pool; print with show_meta_data=True")
            attrs[key] = self.stored_at(stored, index, offset)
        self.record.parameters = {value.name: value.declared for value in inputs if value.declared}
        types = {v.name: v.declared.type(v.name) if v.declared else TensorType(UNKNOWN, None) for v in inputs}
        missing = {**self.note.missing, **dict.fromkeys(self.record.absent, "constant")}
        return Graph(
            Relay(),
            types,
            tuple(value.name for value in outputs),
            tuple(map(_node, self.calls)),
            constants,
            missing={name: role for name, role in missing.items() if name in types},
            source=self.record,
        )

    def settle_names(self) -> None:
        """Gives every tensor a name of its own. Parameters have the first claim."""
        leaves = [*self.inputs, *(value for value, _ in self.pooled.values()), *self.scalars.values()]
        results = [(value, call.op) for call in self.calls for value in _results(call) if value.is_used or value.name]
        names = Names(())
        for value in (*leaves, *(value for value, _ in results if value.name)):
            value.name = names.fresh(value.name)
        for value, op in results:
            value.name = value.name or names.fresh(op.rpartition(".")[2].lstrip("@") or "value")


def _field_count(op: str, attrs: dict[str, Any]) -> int:
    parts = attrs.get("indices_or_sections") if op == "split" else None
    return len(parts) + 1 if isinstance(parts, tuple) else parts if isinstance(parts, int) else GIVE_TUPLE.get(op, 0)


def _results(call: _Call) -> list[_Value]:
    return call.result.fields or [call.result]


def _node(call: _Call) -> Node:
    inputs, outputs = (tuple(value.name for value in side) for side in (call.operands, _results(call)))
    types = call.types if len(call.types) == len(outputs) else ()
    record = CallRecord(call.groups, bool(call.result.fields), types, tuple(v.declared for v in call.operands))
    return Node(call.op, inputs, outputs, call.attrs, source=record)
