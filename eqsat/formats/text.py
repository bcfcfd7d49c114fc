"""Model files that are text, as editors and other systems save them."""

from __future__ import annotations

import codecs
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eqsat.formats.pastes import model_in
from eqsat.support.errors import EqsatError, printable
from eqsat.support.files import failure, open_input

MAX_DEPTH = 64  # of brackets inside brackets


def encoding_of(data: bytes) -> str:
    """Windows PowerShell redirects into UTF-16."""
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def as_utf8(head: bytes) -> bytes:
    """The start of a file without a byte-order mark, and in UTF-8 if it is in UTF-16."""
    return (
        head.decode("utf-16", "ignore").encode()
        if encoding_of(head) == "utf-16"
        else head.removeprefix(codecs.BOM_UTF8)
    )


def normalized(content: str) -> str:
    """Without what editors and web pages add: line ends other than "\\n", no-break spaces and code fences."""
    content = content.removesuffix("\x1a")  # DOS marks the end of a file
    if "\xa0" in content:  # one in a string is meant
        content = re.sub(r'("(?:[^"\\\n]|\\.)*+"?)|\xa0', lambda found: found[1] or " ", content)
    content = content.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(r"(?m)^([ >]*)```[\w-]*[ \t]*$", r"\1", content) if "```" in content else content


def quoted(name: object) -> str:
    """Something from a file, fit for a one-line message."""
    text = str(name)
    return f"'{printable(text if len(text) <= 60 else text[:57] + '...')}'"


@dataclass(frozen=True)
class Text:
    """A file's characters, with "\\n" for every kind of line end. Of a paste, only the model is left."""

    name: str
    content: str

    @classmethod
    def read(cls, path: Path) -> Text:
        with open_input(path) as file:
            return cls.decode(str(path), file.read())

    @classmethod
    def decode(cls, name: str, data: bytes) -> Text:
        try:
            content = data.decode(encoding_of(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise cls(name, "").at_line(line, f"it is not {error.encoding.upper()} text; save it as UTF-8") from error
        return cls(name, model_in(normalized(content)))

    def at_line(self, line: int, cause: str) -> EqsatError:
        return failure(self.name, f"line {line}: {cause}")

    def error(self, offset: int, cause: str) -> EqsatError:
        return self.at_line(self.content.count("\n", 0, offset) + 1, cause)

    def json(self, start: int = 0, end: int | None = None) -> Any:
        part = self.content[start:end]
        try:
            table = json.loads(part)
            if half := re.search(r"\\u[dD][89a-fA-F]", part):
                json.dumps(table, ensure_ascii=False).encode()
            return table
        except UnicodeEncodeError as error:
            raise self.error(start + (half.start() if half else 0), "a \\u escape is half a character") from error
        except json.JSONDecodeError as error:
            raise self.error(start + error.pos, f"invalid JSON: {error.msg.lower().removesuffix(' at')}") from error
        except (RecursionError, ValueError) as error:
            raise self.error(start, "the JSON is nested too deeply, or has an overlong number") from error
