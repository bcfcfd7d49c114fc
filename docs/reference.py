"""Prints docs/reference.md from the commands, the public names and their docstrings."""

import importlib
import inspect
from dataclasses import MISSING, fields, is_dataclass
from functools import cached_property

import click

from eqsat import cli

MODULES = ("eqsat", "eqsat.rules", "eqsat.edit", "eqsat.show", "eqsat.draw", "eqsat.extract", "eqsat.targets")
PREAMBLE = """# Reference

`python docs/reference.py` writes this page from the code. `eqsat.ops` is in [operators.md](operators.md).
The names that need a framework are under [PyTorch](formats/torch.md) and [PyTensor](formats/pytensor.md)."""


def default(value):
    is_plain = value is None or isinstance(value, bool | int | float | str) or value == ()
    return repr(value) if is_plain else "..."


def signature(function):
    parts, marks = [], {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        given = "" if each.default is each.empty else f"={default(each.default)}"
        parts += [marks.get(each.kind, "") + each.name + given] * (each.name not in ("self", "cls"))
    return f"({', '.join(parts)})"


def summary(item):
    """The first paragraph of its own docstring, unless Python has made that up."""
    text = inspect.cleandoc(item.__doc__ or "").split("\n\n")[0].replace("\n", " ")
    return "" if text.startswith(f"{getattr(item, '__name__', '')}(") else text


def members(owner):
    if is_dataclass(owner):
        for field in (field for field in fields(owner) if not field.name.startswith("_")):
            yield f"- `{field.name}{'' if field.default is MISSING else f'={default(field.default)}'}`"
    for name, item in vars(owner).items():
        item = item.func if (is_lazy := isinstance(item, cached_property)) else getattr(item, "__func__", item)
        if not name.startswith("_") and (isinstance(item, property) or inspect.isfunction(item)):
            call = "" if is_lazy or isinstance(item, property) else signature(item)
            yield f"- `{name}{call}` {summary(item)}".rstrip()


def entry(module, name):
    item = getattr(module, name)
    if inspect.isfunction(item):
        return f"### {name}\n\n`{name}{signature(item)}`\n\n{inspect.getdoc(item) or ''}"
    if inspect.isclass(item):
        return "\n\n".join(filter(None, [f"### {name}", summary(item), "\n".join(members(item))]))
    return (
        f"### {name}\n\nA value of the type `{type(item).__name__}`."
        if type(item).__module__.startswith("eqsat")
        else None
    )


def commands():
    root = click.Context(cli.eqsat, info_name="eqsat", terminal_width=130)
    for name in cli.COMMANDS:
        context = click.Context(cli.eqsat.get_command(root, name), root, name)
        yield f"### eqsat {name}\n\n```text\n{context.get_help()}\n```"


def page():
    yield from (PREAMBLE, "## Commands", *commands())
    for module in map(importlib.import_module, MODULES):
        yield f"## {module.__name__}"
        entries = {name: entry(module, name) for name in sorted(module.__all__, key=str.lower)}
        yield from (text.rstrip() for text in entries.values() if text)
        if others := [f"`{name}`" for name, text in entries.items() if not text]:
            yield f"Constants, and names of types: {', '.join(others)}."


if __name__ == "__main__":
    print("\n\n".join(page()))
