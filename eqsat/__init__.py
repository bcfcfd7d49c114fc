"""An equality-saturation optimizer for neural-network graphs. Each name here is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eqsat.api import optimize as optimize
    from eqsat.checking import check as check
    from eqsat.comparison.side_by_side import compare as compare
    from eqsat.comparison.sweeps import leave_one_out as leave_one_out
    from eqsat.comparison.sweeps import sweep as sweep
    from eqsat.engine.saturate import Budget as Budget
    from eqsat.equivalence import equivalent as equivalent
    from eqsat.errors import EqsatError as EqsatError
    from eqsat.formats import load as load
    from eqsat.graph import Graph as Graph
    from eqsat.ops.declared import operator as operator
    from eqsat.report import Report as Report
    from eqsat.report import VerificationError as VerificationError
    from eqsat.result import Result as Result
    from eqsat.rewrites import LIBRARY as LIBRARY
    from eqsat.sketch import graph_of as graph_of
    from eqsat.sketch import tensor as tensor
    from eqsat.stages import EGraph as EGraph
    from eqsat.stages import lower as lower
    from eqsat.table import Table as Table

_HOMES = {
    "Budget": "eqsat.engine.saturate",
    "EGraph": "eqsat.stages",
    "EqsatError": "eqsat.errors",
    "Graph": "eqsat.graph",
    "LIBRARY": "eqsat.rewrites",
    "Report": "eqsat.report",
    "Result": "eqsat.result",
    "Table": "eqsat.table",
    "VerificationError": "eqsat.report",
    "check": "eqsat.checking",
    "compare": "eqsat.comparison.side_by_side",
    "equivalent": "eqsat.equivalence",
    "graph_of": "eqsat.sketch",
    "leave_one_out": "eqsat.comparison.sweeps",
    "load": "eqsat.formats",
    "lower": "eqsat.stages",
    "operator": "eqsat.ops.declared",
    "optimize": "eqsat.api",
    "sweep": "eqsat.comparison.sweeps",
    "tensor": "eqsat.sketch",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("demo", "draw", "ops", "rules"):
        return importlib.import_module(f"eqsat.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'eqsat' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
