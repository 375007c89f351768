"""What a fitted model remembers of its input, to read new rows in the same way."""

import math

from msgspec import Struct

from concilia.data.groups import Grouping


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


class Inputs(Struct, frozen=True):
    models: tuple[str, ...]
    named: bool
    bounds: Bounds
    grouping: Grouping | None = None
    attributes_named: bool = False
    of_a_mean: bool = True  # False for bounds and effects, whose columns may well sum to one.

    @property
    def attributes(self) -> tuple[str, ...]:
        return tuple(a.name for a in self.grouping.attributes) if self.grouping else ()
