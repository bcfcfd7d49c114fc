"""Errors that a user can act on."""

import difflib
from collections.abc import Collection, Iterable


class EqsatError(Exception):
    """Bad input or an impossible request. The message is one line that names the file and the cause."""

    is_located = False  # whether the message names the file that it is about


def brief(error: BaseException, limit: int = 300) -> str:
    """Another library's message, as one printable line."""
    return printable(" ".join(str(error).split())[:limit]) or type(error).__name__


def printable(text: str) -> str:
    """Text from a model, with control characters escaped so that it cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def check_names(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, 3) or list(known)[:5]
            hint = f"; the nearest: {', '.join(near)}" if near else ""
            raise EqsatError(printable(f"no {what} is named '{name}'{hint}"))
