"""Running egglog's commands: in this process, or in a helper process where this one was forked.

egglog 13 starts a pool of threads on first use. A forked child inherits the pool without its threads, and would wait
for them for ever. This file is also the helper's program, and so imports nothing of eqsat.
"""

import importlib.machinery
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

BINDINGS = "egglog.bindings"

_inherited = False  # whether egglog was loaded before this process was forked
_idle: list[subprocess.Popen[str]] = []  # helpers; each ends when this process closes its input


def _after_fork() -> None:
    global _inherited
    _inherited = BINDINGS in sys.modules
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _bindings() -> Any:
    """egglog's extension module, without the package around it, which takes half a second to import."""
    if BINDINGS in sys.modules:
        return sys.modules[BINDINGS]
    package = importlib.util.find_spec("egglog")
    spec = package and importlib.machinery.PathFinder.find_spec(BINDINGS, package.submodule_search_locations)
    if not spec or not spec.loader:
        return importlib.import_module(BINDINGS)
    module = sys.modules[BINDINGS] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Local:
    def __init__(self) -> None:
        self._egglog = _bindings().EGraph()

    def run(self, commands: Sequence[str]) -> dict[str, int]:
        """If the last command runs a schedule, returns how many matches each rule has had, by its name."""
        outputs = []
        for command in commands:  # one at a time: egglog 13 needs memory in the square of a text's length
            outputs = self._egglog.run_program(*self._egglog.parse_program(command))
        reports = (output.report for output in outputs if isinstance(output, _bindings().RunScheduleOutput))
        return {name: count for report in reports for name, count in report.num_matches_per_rule.items()}

    def close(self) -> None:
        """egglog must be dropped on the thread that made it, and a traceback could carry it to another."""
        del self._egglog


class Remote:
    """Speaks in lines of JSON. Commands are answered by an error's text or the counts; null drops the e-graph."""

    def __init__(self) -> None:
        try:
            self._helper = _idle.pop()
        except IndexError:
            program = [sys.executable, "-P", __file__, json.dumps([*map(str, sys.path)])]
            self._helper = subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._owes_answer = False

    def run(self, commands: Sequence[str] | None) -> dict[str, int]:
        assert self._helper.stdin and self._helper.stdout
        self._owes_answer = True
        with suppress(BrokenPipeError):
            print(json.dumps(commands), file=self._helper.stdin, flush=True)
        if not (answer := self._helper.stdout.readline()):
            raise RuntimeError(f"egglog's process ended with the status {self._helper.wait()}")
        self._owes_answer = False
        if isinstance(counts := json.loads(answer), str):
            raise RuntimeError(counts)
        return dict(counts)

    def close(self) -> None:
        if self._owes_answer:  # it has died, or we were interrupted
            self._helper.kill()
            self._helper.communicate()
        else:
            self.run(None)
            _idle.append(self._helper)


def new_engine() -> Local | Remote:
    """An empty egglog e-graph."""
    return Remote() if _inherited else Local()


def _serve() -> None:
    engine = Local()
    for line in sys.stdin:
        answer: dict[str, int] | str = {}
        try:
            if (commands := json.loads(line)) is None:
                engine = Local()
            else:
                answer = engine.run(commands)
        except BaseException as failure:  # a panic is no Exception
            answer = f"{type(failure).__name__}: {failure}"
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    sys.path[:] = json.loads(sys.argv[1])
    with suppress(KeyboardInterrupt):
        _serve()
