"""Finding data that would stay in a stripped model. No input can stand for it, so `strip` refuses such a model."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from eqsat.edit.learned import looks_like_structure
from eqsat.graph import Constant, Graph, Node
from eqsat.listing.lookup import Index
from eqsat.ops.facts import MAX_CONTENTS
from eqsat.support.errors import printable

MOST_FLOATS = 16  # in a setting
LONGEST_SETTING = 1024  # characters
LONGEST_CODE = 160  # characters in base 64 or 16; a checksum has fewer

_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?+"
_NUMBERS = re.compile(rf"(?<![\w.])(?:{_NUMBER}[fL]?+[\s,;|\"'()\[\]{{}}]*+){{2,}}+")
_CODE = re.compile(r"(?:[A-Za-z0-9+/]{40,}+\s*+)++|[\w+/-]++|(?:\\x[0-9a-f]{2}[^\\]{0,8}+)++", re.ASCII)
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a\udc80-\udcff]")


def leaks(graph: Graph) -> Iterator[tuple[str, Sequence[str]]]:
    """Each place that may hold learned numbers, with the names by which the user can keep it."""
    index = Index(graph)
    for part in graph.walk():
        for name, value in {**part.constants, **part.defaults}.items():
            if value.dtype.kind in "OSU" and _is_no_setting(value.array().ravel().tolist()):
                yield printable(f"the strings of '{name}'"), [name]
        for node in part.nodes:
            for key in (key for key, value in node.attrs.items() if _is_learned_attribute(node, value)):
                names = [name for name in (node.name, *node.outputs) if name]
                yield f"the attribute {printable(key)} of {index.title(node)}", names
    for name, place, content in graph.format.attachments(graph):
        if _holds_data(content):
            yield printable(place), [name]


def _is_learned_attribute(node: Node, value: Any) -> bool:
    if isinstance(value, Constant):
        return value.size > 1
    has_floats = isinstance(value, tuple) and any(isinstance(item, float) for item in value)
    return (has_floats and node.op.startswith("ai.onnx.ml::")) or _is_no_setting(value)


def _is_no_setting(value: Any) -> bool:
    """What an operator reads is no prose, so a long string is data whatever it looks like."""
    is_long = any(isinstance(leaf, str | bytes) and len(leaf) > LONGEST_SETTING for leaf in _leaves(value))
    return is_long or _holds_data(value)


def _holds_data(value: Any) -> bool:
    if isinstance(value, Constant):
        if value.dtype.kind in "OSU":
            return _is_no_setting(value.array().ravel().tolist())
        return bool(value.shape and value.size) and not looks_like_structure(value)
    if isinstance(value, str | bytes):
        return _encodes_data(_text(value))
    if isinstance(value, dict):
        return any(map(_holds_data, value.values()))
    if not isinstance(value, list | tuple):
        return False
    leaves = list(_leaves(value))
    if all(isinstance(leaf, str | bytes) for leaf in leaves):
        return _encodes_data(" ".join(map(_text, leaves)))
    if all(isinstance(leaf, int | float) for leaf in leaves):
        return _are_many(leaves)
    return any(map(_holds_data, value))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def _are_many(numbers: Sequence[float]) -> bool:
    """Whole numbers that only rise are positions or labels."""
    if any(isinstance(number, float) for number in numbers):
        return len(numbers) > MOST_FLOATS
    return len(numbers) > MAX_CONTENTS and sorted(numbers) != list(numbers)


def _encodes_data(text: str) -> bool:
    """Whether the text is raw bytes, or has a long list of numbers or a long stretch of an encoding such as base 64."""
    if len(text) <= MOST_FLOATS:
        return False
    if _BINARY.search(text) or any(len(code) > LONGEST_CODE and len(set(code)) > 8 for code in _CODE.findall(text)):
        return True
    runs = (re.findall(_NUMBER, run) for run in _NUMBERS.findall(text))
    return any(_are_many([int(n) if re.fullmatch(r"[-+]?\d{1,20}", n) else float(n) for n in run]) for run in runs)
