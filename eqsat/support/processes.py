"""Child processes: starting and ending one, calling an object in one, and a pool of workers.

A child is a plain subprocess: multiprocessing and loky let no daemonic pool worker have a child, and a fork would
inherit the threads of egglog. This file is also a helper's program, and imports nothing of eqsat so as to start
quickly.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

IDLE_SECONDS = 5  # for which a helper waits for its next object, since starting one takes up to a third of a second

_idle: dict[type, list[Helper]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class Crash(RuntimeError):
    """A helper's process has ended."""


class Child:
    """A Python process that ends with this object at the latest. As a `group`, so does whatever it has started."""

    def __init__(self, *arguments: str, group: bool = False, **streams: Any) -> None:
        self.owner = os.getpid()
        self.process = subprocess.Popen([sys.executable, *arguments], start_new_session=group, **streams)
        self.end = weakref.finalize(self, _end, self.process, self.owner, group)

    def ending(self) -> str:
        code = self.process.returncode
        return f"ended by a signal: {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


def _end(process: subprocess.Popen[bytes], owner: int, group: bool) -> None:
    """A forked process only lets go of its copies of the pipes."""
    if os.getpid() == owner:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL) if group and hasattr(os, "killpg") else process.kill()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
    process.wait()


class Helper(Child):
    """Holds one object of class `kind`, whose file it loads alone. Messages call it `name`."""

    def __init__(self, kind: type, name: str) -> None:
        self.kind, self.name, pipe = kind, name, subprocess.PIPE
        program = "-P", __file__, str(sys.modules[kind.__module__].__file__), kind.__name__
        super().__init__(*program, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    @classmethod
    def reserved(cls, kind: type, name: str) -> Helper:
        """With a new object, in an idle process if there is one."""
        with suppress(IndexError):
            while True:
                with suppress(Crash, MemoryError):  # it may have ended meanwhile
                    (helper := _idle[kind].pop()).call("reserve", sys.path)
                    return helper
        (helper := cls(kind, name)).call("reserve", sys.path)
        return helper

    def release(self) -> None:
        """Drops the object. The process stays for the next one."""
        with suppress(Crash, MemoryError):
            self.call("release")
            _idle[self.kind].append(self)

    def call(self, method: str, *arguments: Any) -> Any:
        if os.getpid() != self.owner:
            raise Crash("this session belongs to the parent process")
        requests, replies = self.process.stdin, self.process.stdout
        if not (requests and replies and self.end.alive):
            raise self._death()
        try:
            pickle.dump((method, arguments), requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            error, result = pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.process.wait()
            self.end()
            raise self._death() from None
        except BaseException:  # such as Ctrl-C: a reply that comes later would be taken for the next one's
            self.end()
            raise
        if error:
            raise error
        return result

    def _death(self) -> Exception:
        if -self.process.returncode == getattr(signal, "SIGKILL", None):  # as when the system runs out of memory
            return MemoryError()
        return Crash(f"{self.name} crashed ({self.ending()})")


@contextmanager
def pool(tasks: int, workers: int | None = None) -> Iterator[Executor]:
    """By default with a worker for each core. Leaving it ends them, whatever they are doing."""
    import multiprocessing

    if multiprocessing.current_process().daemon:  # a pool's worker, which may not start workers of its own
        with ThreadPoolExecutor(1) as thread:
            yield thread
        return
    import loky  # unlike the standard library's workers, its do not run the user's script again

    executor = loky.ProcessPoolExecutor(max(min(tasks, workers or loky.cpu_count()), 1))
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


def _serve(file: str, kind: str) -> None:
    """A request is a method's name with its arguments. A reply is an exception or None, and a result."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the replies
    spec = importlib.util.spec_from_file_location("served", file)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    served, farewell = None, None
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        reply: tuple[Exception | None, Any] = None, None
        try:
            if method == "release":
                served, farewell = None, threading.Timer(IDLE_SECONDS, os._exit, [0])
                farewell.start()
            elif method == "reserve":
                if farewell:
                    farewell.cancel()
                    farewell.join()  # if it is ending the process already, it does so before the reply
                sys.path[:] = arguments[0]
                served = getattr(module, kind)()
            else:
                reply = None, getattr(served, method)(*arguments)
        except (TimeoutError, MemoryError) as error:
            reply = error, None
        except BaseException as error:  # a panic is no Exception, and the caller could not unpickle a library's own
            reply = RuntimeError(str(error) or type(error).__name__), None
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del reply, arguments


if __name__ == "__main__":
    try:
        _serve(*sys.argv[1:])
    finally:  # eqsat has closed the pipe
        os._exit(0)
