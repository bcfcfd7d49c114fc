"""The time limit of an extraction. Searches normally end by their budget of work, long before it."""

import math
import time


class Clock:
    """A deadline. `ran_out` records whether it has cut a search short."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds
        self.ran_out = False

    def remaining(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def time_limit(self) -> float | None:
        """What is left, as an extractor takes it."""
        return None if self._deadline == math.inf else self.remaining()

    def expired(self) -> bool:
        """Call this only while work remains, since a True here marks the solution as timed out."""
        self.ran_out = self.ran_out or time.monotonic() >= self._deadline
        return self.ran_out
