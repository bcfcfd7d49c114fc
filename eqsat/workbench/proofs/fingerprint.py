"""A digest of what a proof rests on: the rule, all the code and data that it names, and the prover.

Code counts by its syntax tree, so comments, docstrings, annotations, layout and the version of Python do not matter.
Other packages and the methods of terms are left out.
"""

import ast
import hashlib
import inspect
import sysconfig
import tokenize
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from eqsat.graph.constants import Constant
from eqsat.ops import Op, Term, draws, formulas
from eqsat.ops.reference import vocabulary
from eqsat.rules import Rule

Parts = tuple[str, list[Any]]  # the text of an object itself, and the objects that it refers to
# Fields that no proof reads.
UNREAD = {Rule: {"family", "says", "stage", "needs", "on_demand", "keeps_gradients"}, Op: {"doc", "flops"}}
UNREAD_SYNTAX = {"annotation", "returns", "kind", "type_comment"}
# The classes of these packages count by name, and their registries and caches not at all: those change at run time.
CORE = ("eqsat.graph", "eqsat.ops", "eqsat.support")
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class _NoSource(Exception):
    pass


def fingerprint(rule: Rule) -> str | None:
    """None if a function of the rule has no source file."""
    core = set(vocabulary())  # a law also takes in each operator that a user or a format declares later
    operators = [op for op in rule.instances() if op in core]
    try:
        return _digest(_prover(), *_texts([rule, operators]))
    except _NoSource:
        return None


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


@cache
def _prover() -> str:
    here = Path(__file__).parent
    paths = [path for folder in (here, here.with_name("rule_check")) for path in sorted(folder.glob("*.py"))]
    paths += map(Path, map(inspect.getfile, (draws, formulas)))  # whole, as their classes would count by name alone
    # Of all operators: a rule does not name those that `a ** b` or `x[1:]` give, or that are drawn for its variables.
    models = [(op.name, op.kinds, op.counts, op.draw, op.formula, op.float_formula) for op in vocabulary()]
    return _digest(*(_syntax(_module(str(path))) for path in paths), *_texts(models))


@cache
def _operator(op: Op) -> str:
    """Computed once, since most rules reach most operators."""
    return _digest(*_texts(op))


def _texts(root: Any) -> Iterator[str]:
    """Of each object that can be reached. One that comes again is known by its number."""
    numbers: dict[int, tuple[int, Any]] = {}
    pending = [root]
    while pending:
        if id(item := pending.pop()) in numbers:
            yield f"#{numbers[id(item)][0]}"
            continue
        text, children = (_operator(item), []) if type(item) is Op and type(root) is not Op else _parts(item)
        if children and not isinstance(item, tuple | Set):  # whether equal tuples are one object is Python's choice
            numbers[id(item)] = len(numbers), item
        yield f"{text}/{len(children)}"
        pending += children


def _parts(item: Any) -> Parts:
    kind = type(item).__name__
    match item:
        case Enum():
            return f"{kind}.{item.name}", []
        case None | str() | bytes() | int() | float() | np.dtype() | range() | slice():
            return str(item) if isinstance(item, np.generic | np.dtype) else repr(item), []
        case np.ndarray() | np.generic():
            return f"{item.dtype}{item.shape}", [item.tolist()]
        case Constant():
            return "constant", [item.array()]
        case Term():
            return kind, [item.op, item.attrs, item.args]
        case tuple() | list():
            return kind, list(item)
        case Set():
            return "set", sorted(x.name if type(x) is Op else _digest(*_texts(x)) for x in item)
        case WeakKeyDictionary():  # a cache, which proving fills
            return kind, []
        case Mapping():
            return "mapping", list(item.items())
        case partial():
            return kind, [item.func, item.args, item.keywords]
        case MethodType():
            return kind, [item.__func__, item.__self__]
        case FunctionType() if _is_own(item):
            return _function(item)
        case type() if _is_own(item) and not item.__module__.startswith(CORE):
            return _class(item)
        case type() | ModuleType():
            return item.__name__, []
        case _ if is_dataclass(item):
            unread = {name for owner, names in UNREAD.items() if isinstance(item, owner) for name in names}
            values = [(field.name, getattr(item, field.name)) for field in fields(item) if field.name not in unread]
            return kind, [type(item), *values]
        case _ if _is_own(type(item)):
            return kind, [type(item), dict(getattr(item, "__dict__", {}))]
        case _ if _is_own(wrapped := inspect.unwrap(item)):  # as by functools.cache
            return "wrapped", [wrapped]
    return getattr(item, "__name__", None) or (kind if " at 0x" in repr(item) else repr(item)), []


def _is_own(item: Any) -> bool:
    """Whether this function, class or module is eqsat's or the user's."""
    if not isinstance(item, FunctionType | type | ModuleType):
        return False
    scope = item.__globals__ if isinstance(item, FunctionType) else getattr(inspect.getmodule(item), "__dict__", None)
    if scope is None or scope.get("__name__", "").partition(".")[0] == "eqsat":
        return True
    return not scope["__file__"].startswith(INSTALLED) if "__file__" in scope else not scope.get("__spec__")


def _function(function: FunctionType) -> Parts:
    code, cells = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # the cell is empty
            cells[name] = cell.cell_contents
    scope = {name: function.__globals__[name] for name in _names(code) if name in function.__globals__}
    if function.__module__ and function.__module__.startswith(CORE):
        scope = {name: value for name, value in scope.items() if not isinstance(value, Mapping | list)}
    node = _definition(code)
    return _syntax(node), [*_named(node, scope | cells), function.__defaults__, function.__kwdefaults__]


def _class(owner: type) -> Parts:
    """Its plain data and its methods, without those that a dataclass or a named tuple generates."""
    members = (getattr(item, "fget", None) or getattr(item, "func", None) or item for item in vars(owner).values())
    functions = [f for member in members if _is_own(f := inspect.unwrap(member)) and isinstance(f, FunctionType)]
    written = [f for f in functions if f.__code__.co_filename == f.__globals__.get("__file__")]
    data = [(name, x) for name, x in vars(owner).items() if name[0] != "_" and isinstance(x, int | float | str | tuple)]
    return owner.__name__, [*written, *data, *filter(_is_own, owner.__bases__)]


@cache
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _named(node: ast.AST, scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The objects that the code names, with those that it takes from our own modules, as `dims.span`."""
    for path in _paths(node):
        if path[0] in scope:
            item = scope[path[0]]
            for name in path[1:]:
                item = getattr(item, name, None) if isinstance(item, ModuleType) and _is_own(item) else item
            yield path[0], item


@cache
def _paths(node: ast.AST) -> list[tuple[str, ...]]:
    def path(part: ast.AST) -> tuple[str, ...]:
        if isinstance(part, ast.Attribute) and (start := path(part.value)):
            return (*start, part.attr)
        return (part.id,) if isinstance(part, ast.Name) else ()

    return sorted({path(part) for part in ast.walk(node)} - {()})


@cache
def _module(filename: str) -> ast.Module:
    try:
        with tokenize.open(filename) as file:
            return ast.parse(file.read())
    except (OSError, SyntaxError):
        raise _NoSource from None


@cache
def _definitions(filename: str) -> dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]:
    """By name and first line, the outer ones first."""
    found: dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]] = {}
    for node in ast.walk(_module(filename)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found


def _definition(code: CodeType) -> ast.AST:
    """Of several lambdas on one line, it is the innermost whose body holds an instruction of the code."""
    if not (nodes := _definitions(code.co_filename).get((code.co_name, code.co_firstlineno))):
        raise _NoSource
    for node in reversed(nodes):
        if len(nodes) == 1 or (isinstance(node, ast.Lambda) and _is_source_of(node, code)):
            return node
    raise _NoSource


def _is_source_of(node: ast.Lambda, code: CodeType) -> bool:
    first, last = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    if starts := [(line, start) for line, _, start, end in code.co_positions() if end]:
        return any(first <= start < last for start in starts)
    # Python 3.12 keeps no position for a body that is a constant.
    again = next(x for x in compile(ast.Expression(node), "", "eval").co_consts if isinstance(x, CodeType))
    return (again.co_code, repr(again.co_consts), again.co_varnames) == (
        code.co_code,
        repr(code.co_consts),
        code.co_varnames,
    )


@cache
def _syntax(node: ast.AST) -> str:
    """As `ast.dump`, without the empty fields that each version of Python adds."""

    def text(item: Any) -> str:
        if isinstance(item, list):
            return f"[{','.join(text(part) for part in item if not _is_docstring(part))}]"
        if not isinstance(item, ast.AST):
            return repr(item)
        own = (field for field in ast.iter_fields(item) if field[0] not in UNREAD_SYNTAX and field[1] not in (None, []))
        return f"{type(item).__name__}({','.join(f'{name}={text(value)}' for name, value in own)})"

    return text(node)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
