"""Intervals for a group's mean error that hold far out in the tails of skewed errors.

With 500 groups each end may fail once in 20,000 runs. The normal interval fails many times as
often there, because a sample that lacks the rare large errors also understates their variance.
"""

import numpy as np

from concilia.engine.kernels import Floats
from concilia.measure.error_sums import ErrorSums

# With fewer effective rows, real-valued labels say nothing about their own spread.
_FEWEST_FOR_A_SPREAD = 5 * (1 - 1e-9)

# A sample of n rows is taken to hide a skewness of up to this over √n.
_HIDDEN_SKEWNESS = 15.0


def binary_interval(sums: ErrorSums, tail: float) -> tuple[Floats, Floats]:
    """For labels of 0 and 1; each end fails with a chance of at most about `tail`.

    Clopper and Pearson's interval for the label's rate is tight for rare events and small groups.
    The gamma interval of the errors is tighter where the scores explain much of the labels.
    """
    from scipy.special import betaincinv, ndtri

    rate, rows, variance = sums.observed.clip(0, 1), sums.effective_rows, sums.variance
    # Fewer trials where the sandwich variance exceeds the binomial one (Korn and Graubard, 1998).
    trials = rows * np.minimum(1, (rate * (1 - rate) + 0.1 / rows) / (variance + 0.1 / rows))

    def shortfall(share: Floats) -> Floats:
        events = np.maximum(share * trials, 1e-9)
        return np.maximum(share - betaincinv(events, (1 - share) * trials + 1, tail), 0)

    # |1 − 2p|, the jump of a label with variance p(1 − p), but never less than half a step.
    jump = np.sqrt(np.maximum(1 - 4 * variance, 0.25))
    margin = _gamma_margin(variance / rows, jump * sums.step, -ndtri(tail))
    return (
        sums.error - np.minimum(margin, shortfall(1 - rate)),
        sums.error + np.minimum(margin, shortfall(rate)),
    )


def real_interval(sums: ErrorSums, everyone: ErrorSums, tail: float) -> tuple[Floats, Floats]:
    """For real-valued labels. A group may have missed the large errors that `everyone` shows."""
    from scipy.special import stdtrit

    rows = sums.effective_rows
    freedom = np.maximum(rows, _FEWEST_FOR_A_SPREAD) - 1
    critical = -stdtrit(freedom, tail)
    # One more row of ordinary spread, since a few labels may be equal by chance.
    variance = (sums.variance + everyone.variance / rows) / freedom
    spread = np.sqrt(np.maximum(sums.variance, everyone.variance))
    skewness = everyone.jump / (np.sqrt(everyone.variance) or 1.0)
    # Skewness that rests on m rows is about √(n/m), and the fewer they are the more is missing.
    skewness *= 1 + 2 * abs(skewness) / np.sqrt(everyone.effective_rows)
    hidden = _HIDDEN_SKEWNESS / np.sqrt(everyone.effective_rows) * spread

    def margin(side: int) -> Floats:
        jump = np.maximum(side * sums.jump, side * skewness * spread).clip(0) + hidden
        found = _gamma_margin(variance, jump * sums.step, critical)
        return np.where(rows < _FEWEST_FOR_A_SPREAD, np.inf, found)

    return sums.error - margin(-1), sums.error + margin(1)


def _gamma_margin(variance: Floats, jump: Floats, critical: Floats) -> Floats:
    """How far a mean may lie beyond its estimate, on the side to which it moves in rare jumps.

    This is the exact Poisson limit, for variance / jump² events of that size and one more unseen
    (Fay and Feuer, 1997), in its Cornish-Fisher form. Without jumps it is the normal margin.
    """
    return critical * np.sqrt(variance + jump**2) + jump * (1 + critical**2 / 3)
