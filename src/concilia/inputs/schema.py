"""What a fitted model remembers of its input, to read new rows in the same way."""

from msgspec import Struct

from concilia.groups.grouping import Grouping
from concilia.stats.bounds import Bounds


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
