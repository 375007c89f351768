"""A weighted mean and variance, in a form that adds up across blocks."""

from dataclasses import dataclass

import numpy as np

from concilia.engine.kernels import Floats, floats, summing_kernel
from concilia.stats.noise import effective_rows


@dataclass(frozen=True)
class Moments:
    """A weighted mean and variance, merged across blocks without cancellation."""

    weight: float = 0.0
    squared_weight: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    whole: bool = True  # Whether every value is a whole number.

    @classmethod
    def of(cls, values: Floats, weights: Floats | None) -> "Moments":
        if not len(values):
            return cls()
        # A row without weight may hold anything, so it makes a poor origin.
        origin = float(values[0 if weights is None or weights[0] else weights.argmax()])
        weight, squared_weight, first, second, fractions = _powers(floats(values), weights, origin)
        if weight == 0:
            return cls(whole=fractions == 0)
        mean = first / weight
        variance = max(0.0, second / weight - mean * mean)
        return cls(weight, squared_weight, origin + mean, variance, fractions == 0)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        step = other.mean - self.mean
        return Moments(
            weight,
            self.squared_weight + other.squared_weight,
            self.mean + share * step,
            (1 - share) * self.variance + share * (other.variance + (1 - share) * step * step),
            self.whole and other.whole,
        )

    @property
    def scale(self) -> float:
        """Two standard deviations; for a constant, something that still follows the unit."""
        return 2 * self.variance**0.5 or abs(self.mean) or 1.0

    @property
    def effective_rows(self) -> float:
        return effective_rows(self.weight, self.squared_weight)


@summing_kernel
def _powers(values: Floats, weights: Floats | None, origin: float) -> tuple[float, ...]:
    weight = squared_weight = first = second = fractions = 0.0
    for row in range(len(values)):
        offset, own = values[row] - origin, 1.0 if weights is None else weights[row]
        weight += own
        squared_weight += own * own
        first += own * offset
        second += own * offset * offset
        fractions += values[row] - np.floor(values[row])
    return weight, squared_weight, first, second, fractions
