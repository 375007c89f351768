"""The sampling noise of a weighted sum. Every test, interval and shrinkage takes it from here."""

from typing import NamedTuple, TypeVar

import numpy as np

from concilia.engine.kernels import Floats

Sum = TypeVar("Sum", float, Floats)

_UNSEEN_ROWS = 6.0


def effective_rows(weight: Sum, squared_weight: Sum) -> Sum:
    """Kish's effective sample size, from Σw and Σw²."""
    return weight / squared_weight * weight


def centred_squares(mean: Floats, ww: Floats, wwx: Floats, wwxx: Floats) -> Floats:
    """Σ w²·(x − mean)², the sandwich variance of Σ w·x, from Σw², Σw²x and Σw²x²."""
    squares = wwxx - 2 * mean * wwx + mean**2 * ww
    return np.where(squares > 1e-11 * mean**2 * ww, squares, 0)  # The rest is rounding.


def noise_of_sum(observed: Sum, expected: Sum) -> Sum:
    """The variance of Σ w·residual, from Σ (w·residual)² and from what the family expects of that.

    Each alone is at times far too low: the observed in a group that happens to hold no rare event,
    the expected in one that holds an outlier or is noisier than the rest.
    """
    return np.maximum(observed, expected)


class Dispersion(NamedTuple):
    """Sums over all rows that say by what factor the labels vary more than their family's do."""

    squares: float  # Σ (w·residual)².
    fourth_powers: float  # Zero for bounded labels, which can hide no tail.
    expected: float  # An estimate of `squares` at a dispersion of one.

    @property
    def seen(self) -> float:
        return self.squares / self.expected if self.expected else 1.0

    @property
    def factor(self) -> float:
        """Raised when few rows make up the squares: such a sample has often missed larger ones."""
        if not (self.expected and self.fourth_powers):
            return self.seen
        return self.seen * (1 + _UNSEEN_ROWS / effective_rows(self.squares, self.fourth_powers))

    def factors(self, sums: Floats, shifts: int, right_tailed: bool) -> Floats:
        """One for each of the `sums` of residuals, whose row `shifts` holds the plain ones.

        Large amounts that the sample has missed cannot explain scores that look too low.
        """
        factors = np.full(sums.shape, self.factor)
        if right_tailed:
            factors[shifts, sums[shifts] > 0] = self.seen
        return factors
