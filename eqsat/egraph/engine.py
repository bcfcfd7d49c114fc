"""Running egglog's commands: in this process, or in a helper process where this one was forked.

egglog 13 starts a pool of threads on first use. A forked child inherits the pool without its threads, and would wait
for them for ever. The helper loads this file alone, so its top imports nothing of eqsat.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

BINDINGS = "egglog.bindings"

_inherited = False  # whether egglog was loaded before this process was forked


def _after_fork() -> None:
    global _inherited
    _inherited = BINDINGS in sys.modules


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
    def __init__(self) -> None:
        from eqsat.support.processes import Helper

        self._helper = Helper.reserved(Local, "egglog")

    def run(self, commands: Sequence[str]) -> dict[str, int]:
        return dict(self._helper.call("run", commands))

    def close(self) -> None:
        self._helper.release()


def new_engine() -> Local | Remote:
    """An empty egglog e-graph."""
    return Remote() if _inherited else Local()
