"""Running the input and the result side by side."""

from eqsat.verify.check import Verification, verify

__all__ = ["Verification", "verify"]
