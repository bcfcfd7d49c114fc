"""The uses that `uses.py` finds. They stand apart because it imports `origins.py`, which reads them too."""

from enum import Flag, auto


class Use(Flag):
    """What the graph goes on to do with a float value."""

    NONE = 0
    JUMPS = auto()  # its last bit can decide a floor, a cast or a comparison
    MAY_JUMP = auto()  # the same for a step that it reaches through sums or products, or for an unknown operator
    DECIDES = auto()  # it reaches either of those in any way, also behind learned weights
    TESTED = auto()  # a NaN in it can lead to a number, by an IsNaN, a comparison or a maximum
    SCORE = auto()  # it enters a softmax or a maximum element by element
    MASK = auto()  # it is added to a score, so it may well be -inf or the lowest float
