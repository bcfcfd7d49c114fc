"""The safety net under every search."""

import math
import time


class Clock:
    """A time limit that remembers whether it stopped anyone."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds
        self.ran_out = False

    def remaining(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def expired(self) -> bool:
        """Ask only when there is more to do: a yes is reported as a timeout."""
        self.ran_out = self.ran_out or time.monotonic() >= self._deadline
        return self.ran_out
