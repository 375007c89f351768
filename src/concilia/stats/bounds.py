"""The limits that a label, and so a prediction, cannot pass."""

import math

from msgspec import Struct


class Bounds(Struct, frozen=True):
    """The range of scores and labels. An open end is None, because JSON has no infinity."""

    lower: float | None = None
    upper: float | None = None

    @property
    def low(self) -> float:
        return -math.inf if self.lower is None else self.lower

    @property
    def high(self) -> float:
        return math.inf if self.upper is None else self.upper

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"
