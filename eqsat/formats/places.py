"""Where a node came from in the user's code, by what PyTorch and its exporters record."""

import re
from collections.abc import Mapping
from typing import Any


def line_in(trace: str) -> str:
    """The innermost frame of a stack trace outside PyTorch itself, as "file.py:12"."""
    frames = re.findall(r'File "([^"\n]*)", line (\d+)', trace)
    paths = [(re.split(r"[/\\]", path), number) for path, number in frames]
    return next((f"{path[-1]}:{number}" for path, number in reversed(paths) if "torch" not in path[:-1]), "")


def module_in_scopes(scopes: str) -> str:
    """The newer exporter lists the modules around a node, and then the node: "['', 'net', 'net.head', 'linear_3']"."""
    return "".join(re.findall(r"'([^']*)'", scopes)[-2:-1])


def module_in_name(name: str) -> str:
    """The TorchScript exporter calls a node "/net/layer/layer.2/Conv", and repeats the name of a list of layers."""
    parts = name.split("/")[1:-1] if name.startswith("/") else []
    return ".".join(part for part, after in zip(parts, [*parts[1:], ""]) if not after.startswith(f"{part}."))


def module_in_meta(meta: Mapping[str, Any]) -> str:
    """The innermost module around a node of an exported program."""
    return next((path for path, _ in reversed(meta.get("nn_module_stack", {}).values())), "")
