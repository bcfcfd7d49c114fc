"""Removing scratch files however the process ends, since they may hold a copy of the weights."""

import atexit
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A closed terminal, Ctrl-\, `kill` and a batch system's limit on CPU time. Each ends a process without unwinding it.
ENDINGS = [getattr(signal, name) for name in ("SIGHUP", "SIGQUIT", "SIGTERM", "SIGXCPU") if hasattr(signal, name)]

_paths: set[Path] = set()


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Whatever is made at `path` is removed afterwards, or when a signal ends the process."""
    _paths.add(path)
    try:
        _swap_handlers(signal.SIG_DFL, _end)
        yield path
    finally:
        _remove(path)
        _paths.discard(path)
        if not _paths:
            _swap_handlers(_end, signal.SIG_DFL)


def remove_all() -> None:
    for path in list(_paths):
        _remove(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _swap_handlers(old: "signal._HANDLER", new: "signal._HANDLER") -> None:
    """A signal that the program handles itself, or that `nohup` has switched off, stays as it is."""
    for number in ENDINGS:
        if signal.getsignal(number) is old:
            with suppress(ValueError):  # only the main thread may set a handler
                signal.signal(number, new)


def _end(number: int, frame: object) -> None:
    remove_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


atexit.register(remove_all)  # an exception may have cut a removal short
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_paths.clear)
