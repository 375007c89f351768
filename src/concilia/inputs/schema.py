"""What a fitted model remembers of its input, to read new rows in the same way."""

from typing import Literal

from msgspec import Struct

from concilia.groups.grouping import EVERYONE, Grouping
from concilia.stats.bounds import Bounds
from concilia.stats.families import FamilyName

# What the scores estimate: the label's mean, one of its quantiles, or a difference of two means.
Target = Literal["mean", "quantile", "difference"]


class Inputs(Struct, frozen=True):
    models: tuple[str, ...]
    models_named: bool  # Whether the caller chose the names.
    bounds: Bounds  # Of the labels and the predictions.
    score_bounds: Bounds  # New scores outside these are refused.
    family: FamilyName = "gaussian"
    target: Target = "mean"
    grouping: Grouping = EVERYONE
    attributes_named: bool = False

    @property
    def attributes(self) -> tuple[str, ...]:
        return tuple(attribute.name for attribute in self.grouping.attributes)
