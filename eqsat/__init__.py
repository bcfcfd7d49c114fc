"""An equality-saturation optimizer for neural-network graphs. Each name here is imported on first use."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eqsat.api.optimizer import optimize as optimize
    from eqsat.api.report import Report as Report
    from eqsat.api.report import VerificationError as VerificationError
    from eqsat.api.result import Result as Result
    from eqsat.api.stepwise import EGraph as EGraph
    from eqsat.api.stepwise import lower as lower
    from eqsat.egraph.saturate import Budget as Budget
    from eqsat.formats import load as load
    from eqsat.formats.sketch import graph_of as graph_of
    from eqsat.formats.sketch import tensor as tensor
    from eqsat.graph import Graph as Graph
    from eqsat.library import LIBRARY as LIBRARY
    from eqsat.ops.declared import operator as operator
    from eqsat.support.errors import EqsatError as EqsatError
    from eqsat.support.table import Table as Table
    from eqsat.workbench.discovery import discover as discover
    from eqsat.workbench.equivalence import equivalent as equivalent
    from eqsat.workbench.proofs import prove as prove
    from eqsat.workbench.rule_check import check as check
    from eqsat.workbench.side_by_side import compare as compare
    from eqsat.workbench.sweeps import leave_one_out as leave_one_out
    from eqsat.workbench.sweeps import sweep as sweep

_HOMES = {
    "Budget": "eqsat.egraph.saturate",
    "EGraph": "eqsat.api.stepwise",
    "EqsatError": "eqsat.support.errors",
    "Graph": "eqsat.graph",
    "LIBRARY": "eqsat.library",
    "Report": "eqsat.api.report",
    "Result": "eqsat.api.result",
    "Table": "eqsat.support.table",
    "VerificationError": "eqsat.api.report",
    "check": "eqsat.workbench.rule_check",
    "compare": "eqsat.workbench.side_by_side",
    "discover": "eqsat.workbench.discovery",
    "equivalent": "eqsat.workbench.equivalence",
    "graph_of": "eqsat.formats.sketch",
    "leave_one_out": "eqsat.workbench.sweeps",
    "load": "eqsat.formats",
    "lower": "eqsat.api.stepwise",
    "operator": "eqsat.ops.declared",
    "optimize": "eqsat.api.optimizer",
    "prove": "eqsat.workbench.proofs",
    "sweep": "eqsat.workbench.sweeps",
    "tensor": "eqsat.formats.sketch",
}
__all__ = sorted(_HOMES)

# An install puts the rule library inside this package. In a checkout it lies beside it.
if not Path(__file__).with_name("rewrites").is_dir():
    __path__.append(str(Path(__file__).parents[1]))


def __getattr__(name: str) -> Any:
    if name in ("demo", "draw", "ops", "rules"):
        return importlib.import_module(f"eqsat.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'eqsat' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
