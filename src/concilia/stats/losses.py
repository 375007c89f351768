"""Each row's loss, under the rules whose least mean is at the true mean, quantile or interval."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from concilia.engine.kernels import Floats
from concilia.stats.bounds import Bounds

_LEAST_SCORE = 1e-15


class Loss(NamedTuple):
    name: str
    column: str  # Its name in a table.
    of_rows: Callable[[Floats, Floats], Floats]  # From (columns, rows) scores, and labels.
    mostly_noise: bool = False  # If so, a change in percent would mislead.


def squared_loss(bounds: Bounds) -> Loss:
    return BRIER_SCORE if bounds == Bounds(0, 1) else SQUARED_ERROR


def pinball_loss(quantile: float) -> Loss:
    return Loss("pinball loss", "loss", lambda scores, y: pinball_losses(y - scores, quantile))


def interval_score(coverage: float) -> Loss:
    return Loss(
        "interval score", "loss", lambda ends, y: interval_scores(ends[0], ends[1], y, coverage)
    )


def squared_errors(scores: Floats, labels: Floats) -> Floats:
    errors = scores - labels
    return np.square(errors, out=errors)


def log_losses(probabilities: Floats, labels: Floats) -> Floats:
    """Scores count as at least `_LEAST_SCORE` from 0 and 1, so that a mean is finite."""
    inside = np.clip(probabilities, _LEAST_SCORE, 1 - _LEAST_SCORE)
    return -labels * np.log(inside) - (1 - labels) * np.log1p(-inside)


def poisson_deviances(means: Floats, labels: Floats) -> Floats:
    """A score counts as at least `_LEAST_SCORE` of its label, so that a mean is finite."""
    means = np.maximum(means, _LEAST_SCORE * labels)
    ratios = np.divide(labels, means, out=np.ones_like(means), where=labels > 0)
    return 2 * (labels * np.log(ratios) - labels + means)


def pinball_losses(residuals: Floats, quantile: float) -> Floats:
    """For residuals of label minus prediction."""
    return np.maximum(quantile * residuals, (quantile - 1) * residuals)


def interval_scores(lower: Floats, upper: Floats, labels: Floats, coverage: float) -> Floats:
    """The width, plus a penalty for each miss (Gneiting and Raftery, 2007)."""
    miss = np.maximum(lower - labels, 0) + np.maximum(labels - upper, 0)
    return upper - lower + 2 / (1 - coverage) * miss


BRIER_SCORE = Loss("Brier score", "brier", squared_errors)
SQUARED_ERROR = Loss("mean squared error", "loss", squared_errors)
LOG_LOSS = Loss("log loss", "log_loss", log_losses)
POISSON_DEVIANCE = Loss("Poisson deviance", "deviance", poisson_deviances)
