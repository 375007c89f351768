"""What each kind of audit works out, before it becomes a table."""

from typing import NamedTuple

import numpy as np

from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.measure.error_sums import ErrorSums


class Findings(NamedTuple):
    """One value for each group, or for each score range of each group."""

    sums: ErrorSums
    predicted: Floats
    observed: Floats
    error: Floats
    low: Floats
    high: Floats

    @property
    def least_error(self) -> Floats:
        """The distance from zero to the interval."""
        return np.maximum(self.low, -self.high).clip(0)


def rounding(data: Dataset) -> float:
    """A difference in the label's units that is no more than rounding."""
    return 1e-9 * data.scale + 1e-14 * max(-data.label_span.low, data.label_span.high)
