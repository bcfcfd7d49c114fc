"""An equality-saturation optimizer for neural-network graphs. Each name here is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eqsat.api import Result as Result
    from eqsat.api import optimize as optimize
    from eqsat.engine.saturate import Budget as Budget
    from eqsat.errors import EqsatError as EqsatError
    from eqsat.formats import load as load
    from eqsat.graph import Graph as Graph
    from eqsat.report import Report as Report
    from eqsat.report import VerificationError as VerificationError

_HOMES = {
    "Budget": "eqsat.engine.saturate",
    "EqsatError": "eqsat.errors",
    "Graph": "eqsat.graph",
    "Report": "eqsat.report",
    "Result": "eqsat.api",
    "VerificationError": "eqsat.report",
    "load": "eqsat.formats",
    "optimize": "eqsat.api",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eqsat' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
