"""What the check has found."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from eqsat.ops.format import Feeds


@dataclass(frozen=True)
class Verification:
    status: Literal["verified", "not verified", "failed"]
    detail: str
    runtime: str | None = None
    runs: int = 0
    error: float | None = None
    tolerance: float | None = None
    feeds: Feeds | None = field(default=None, repr=False, compare=False)  # on which it failed

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class Miscompiled(Verification):
    """The failure of a result that is right as it is written, and that the runtime's own optimizer gets wrong."""


@dataclass
class Fault(Exception):
    """A value that differs from the original's by more than rounding explains."""

    what: str  # the start of a sentence, which the size of the error ends
    error: float
    tolerance: float
    feeds: Feeds

    def __str__(self) -> str:
        if self.error == math.inf:
            return f"{self.what} in a shape, an integer or a NaN"
        return f"{self.what} by {self.error:.1e} (tolerance {self.tolerance:g})"
