"""The limits that a label, and so a prediction, cannot pass."""

import math

from msgspec import Struct


class Bounds(Struct, frozen=True):
    """A range of values. An open end is None, because JSON has no infinity."""

    lower: float | None = None
    upper: float | None = None

    @classmethod
    def between(cls, low: float, high: float) -> "Bounds":
        return cls(*(float(end) if math.isfinite(end) else None for end in (low, high)))

    @property
    def low(self) -> float:
        return -math.inf if self.lower is None else self.lower

    @property
    def high(self) -> float:
        return math.inf if self.upper is None else self.upper

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"
