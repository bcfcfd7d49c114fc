"""Opening and writing files so that a failure is one clear message and leaves nothing half written."""

import filecmp
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from eqsat.support.errors import EqsatError, printable
from eqsat.support.scratch import temporary

PathLike = str | os.PathLike[str]
_opened: ContextVar[list[Path]] = ContextVar("opened")


def failure(path: PathLike, cause: str) -> EqsatError:
    error = EqsatError(f"{printable(str(path))}: {cause}")
    error.is_located = True
    return error


def open_input(path: Path) -> IO[bytes]:
    try:
        if not stat.S_ISREG(mode := path.stat().st_mode):
            raise failure(path, "is a directory" if stat.S_ISDIR(mode) else "is not a regular file")
        if (opened := _opened.get(None)) is not None:
            opened.append(path)
        return path.open("rb")
    except (OSError, ValueError) as error:
        raise failure(path, f"cannot be read: {_cause(error)}") from error


@contextmanager
def noting_inputs() -> Iterator[list[Path]]:
    """The files that are opened for reading meanwhile."""
    token = _opened.set([])
    try:
        yield _opened.get()
    finally:
        _opened.reset(token)


def check_writable(path: Path) -> None:
    """Fails now, rather than after the work."""
    with _reported(path):
        if path.is_dir():
            raise failure(path, "cannot be written: it is a directory")
        if not _is_device(path):
            with scratch_beside(path):
                pass


@contextmanager
def scratch_beside(path: Path) -> Iterator[tuple[IO[bytes], Path]]:
    """A new file in the folder of `path`, which is removed unless it has been renamed."""
    scratch = path.parent / f".eqsat-{secrets.token_hex(6)}.tmp"
    with _reported(path), temporary(scratch), scratch.open("xb") as file:
        yield file, scratch


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with in_temporary_space(), temporary(Path(tempfile.gettempdir(), f"eqsat-{secrets.token_hex(8)}")) as folder:
        folder.mkdir(0o700)
        yield folder


@contextmanager
def in_temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EqsatError(f"a temporary file cannot be written: {_cause(error)}; TMPDIR sets the folder") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete."""
    if _is_device(path):
        with _reported(path), path.open("wb") as device:
            yield device
        return
    with scratch_beside(path) as (file, scratch):
        yield file
        file.close()
        with suppress(FileNotFoundError):
            scratch.chmod(stat.S_IMODE(path.stat().st_mode))
        scratch.replace(path)  # a link is replaced and its target left alone: in a model cache, others share it


def entry_of(path: Path) -> Path:
    """Equal for paths that are one entry of a folder. A link is an entry of its own, which `replacing` replaces."""
    return path.parent.resolve() / path.name


def is_free_for(path: Path, new: Path) -> bool:
    """Whether a file that the user has not named may go here: nothing is there, or a file with the bytes of `new`."""
    return not os.path.lexists(path) or (path.is_file() and filecmp.cmp(path, new, shallow=False))


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(path, f"cannot be written: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()


def named(model: object, message: str) -> str:
    """The message, after the model's path if it has one."""
    return str(failure(model, message)) if isinstance(model, str | os.PathLike) else message


@contextmanager
def about(model: object) -> Iterator[None]:
    """Puts the model's path before an error's message, unless that names a file already."""
    try:
        yield
    except EqsatError as error:
        if not error.is_located and isinstance(model, str | os.PathLike):
            error.args, error.is_located = (named(model, str(error)),), True
        raise
