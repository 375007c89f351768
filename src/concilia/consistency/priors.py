"""How much prior variance each group's coefficients need, judged from the scores of a fit.

Every rule is a continuous function of sums, so neither row order nor partitioning matters.
"""

from typing import NamedTuple

import numpy as np

from concilia.data.groups import Grouping
from concilia.data.kernels import Floats, Ints

# The variances tried for a term, in units of the sampling variance of its best-measured group.
_GRID = np.append(0.0, np.logspace(-1, 7, 25))
_GRID_STEPS = np.diff(_GRID)
_BORROWED = 0.3


class Evidence(NamedTuple):
    """By feature and group: minus the gradient, its derivative and its sampling variance."""

    score: Floats
    curvature: Floats
    noise: Floats

    def dispersion(self, rows: float) -> Floats:
        """Noise for each unit of curvature. One average row more keeps empty groups defined."""
        noise = self.noise + self.noise[:, :1] / rows
        return ratio(noise, self.curvature + self.curvature[:, :1] / rows)


def unexplained_variances(grouping: Grouping, evidence: Evidence, caution: float) -> Floats:
    """The variance that the scores call for: that of the term, plus that of a lone outlier.

    The evidence is on the groups up to some order, which come first.
    """
    score, curvature, noise = evidence
    squared_z, precision = ratio(score**2, noise), ratio(curvature**2, noise)
    terms = grouping.term_of_group[: score.shape[1]]
    starts = np.searchsorted(terms, np.arange(terms[-1] + 1))
    orders = grouping.order_of_group[starts]
    # A term competes with all that are as plain or plainer, in order and in feature.
    rivals = np.outer(np.arange(1, len(score) + 1), np.searchsorted(orders, orders, side="right"))
    hurdles = caution * (0.5 + np.log(rivals))
    by_term = _least_plausible_variances(squared_z, precision, terms, starts, hurdles)
    # Where many columns shift the labels, the rest probably do too, if only a little.
    if (columns := np.sort(by_term[0, orders == 1])).size:
        upper_quartile = np.interp(0.75 * (len(columns) - 1), np.arange(len(columns)), columns)
        by_term[0, orders <= 1] += _BORROWED * upper_quartile
    shared = by_term[:, terms]
    # Among n standard normal values, hardly any has a square above 2·log(n) + 4.
    chance = (2 * np.log(squared_z.size) + 4) * (1 + shared * precision)
    return shared + ratio(np.maximum(squared_z - chance, 0), precision)


def _least_plausible_variances(
    squared_z: Floats, precision: Floats, terms: Ints, starts: Ints, hurdles: Floats
) -> Floats:
    """For each feature and term: zero, unless some variance gains the hurdle in log-likelihood.

    A term's groups share no rows, so under a variance v their z-scores are independent normals
    of variance 1 + v·precision. Past the hurdle this takes the least v that falls short of the
    best by hurdle²/gain, which moves from zero to the maximum likelihood as the gain grows.
    """
    unit = ratio(1.0, np.maximum.reduceat(precision, starts, axis=1))
    spread = 1 + (unit[:, terms] * precision)[..., np.newaxis] * _GRID
    deviance = np.log(spread) + squared_z[..., np.newaxis] / spread
    likelihood = np.maximum.accumulate(np.add.reduceat(deviance, starts, axis=1) / -2, axis=2)
    best, gain = likelihood[..., -1], likelihood[..., -1] - likelihood[..., 0]
    margin = likelihood - (best - hurdles**2 / np.maximum(gain, hurdles))[..., np.newaxis]
    # The point at which the rising margin crosses zero, as a sum over the steps of the grid.
    below, above = np.minimum(margin[..., :-1], 0), np.maximum(margin[..., 1:], 0)
    return unit * np.sum(ratio(-below, above - below) * _GRID_STEPS, axis=2)


def ratio(above: Floats | float, below: Floats) -> Floats:
    """The quotient, and zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
