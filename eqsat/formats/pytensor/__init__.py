"""PyTensor's own graphs, and a rewriter for its compilation modes. docs/formats/pytensor.md is the manual."""

from eqsat.formats.pytensor.read import from_pytensor
from eqsat.formats.pytensor.rewriter import Rewriter, mode

__all__ = ["Rewriter", "from_pytensor", "mode"]
