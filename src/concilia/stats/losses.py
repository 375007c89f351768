"""Each row's loss, under the rules whose least mean is at the true mean, quantile or interval."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from concilia.engine.kernels import Floats
from concilia.stats.bounds import Bounds


class Loss(NamedTuple):
    name: str
    column: str  # Its name in a table.
    of_rows: Callable[[Floats, Floats], Floats]  # From (columns, rows) scores, and labels.
    mostly_noise: bool = False  # If so, a change in percent would mislead.


def squared_loss(bounds: Bounds) -> Loss:
    if bounds == Bounds(0, 1):
        return Loss("Brier score", "brier", squared_errors)
    return Loss("mean squared error", "loss", squared_errors)


def pinball_loss(quantile: float) -> Loss:
    return Loss("pinball loss", "loss", lambda scores, y: pinball_losses(y - scores, quantile))


def interval_score(coverage: float) -> Loss:
    return Loss(
        "interval score", "loss", lambda ends, y: interval_scores(ends[0], ends[1], y, coverage)
    )


def squared_errors(scores: Floats, labels: Floats) -> Floats:
    errors = scores - labels
    return np.square(errors, out=errors)


def pinball_losses(residuals: Floats, quantile: float) -> Floats:
    """For residuals of label minus prediction."""
    return np.maximum(quantile * residuals, (quantile - 1) * residuals)


def interval_scores(lower: Floats, upper: Floats, labels: Floats, coverage: float) -> Floats:
    """The width, plus a penalty for each miss (Gneiting and Raftery, 2007)."""
    miss = np.maximum(lower - labels, 0) + np.maximum(labels - upper, 0)
    return upper - lower + 2 / (1 - coverage) * miss
