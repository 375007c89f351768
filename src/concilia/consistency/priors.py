"""How much prior variance each group's coefficients need, judged from the scores of a fit.

Every rule is a continuous function of sums, so neither row order nor partitioning matters.
"""

import math
from typing import NamedTuple

import numpy as np

from concilia.data.groups import Grouping
from concilia.data.kernels import Floats, Ints, kernel

# The variances tried for a term, in units of the sampling variance of its best-measured group.
_GRID = np.append(0.0, np.logspace(-1, 7, 25))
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
    edges = terms.searchsorted(np.arange(terms[-1] + 2))
    orders = grouping.order_of_group[edges[:-1]]
    # A term competes with all that are as plain or plainer, in order and in feature.
    rivals = np.arange(1, len(score) + 1)[:, np.newaxis] * orders.searchsorted(orders, "right")
    # However small the caution, very many rivals must not let through more than a few by chance.
    hurdles = np.maximum(caution * (0.5 + np.log(rivals)), np.log(rivals) - 2.5)
    by_term = _variances_of_terms(squared_z, precision, edges, hurdles, _GRID)
    # Where many columns shift the labels, the rest probably do too, if only a little.
    if (columns := np.sort(by_term[0, orders == 1])).size:
        upper_quartile = np.interp(0.75 * (len(columns) - 1), np.arange(len(columns)), columns)
        by_term[0, orders <= 1] += _BORROWED * upper_quartile
    shared = by_term[:, terms]
    # Among n standard normal values, hardly any has a square above 2·log(n) + 4.
    chance = (2 * math.log(squared_z.size) + 4) * (1 + shared * precision)
    return shared + ratio(np.maximum(squared_z - chance, 0), precision)


@kernel
def _variances_of_terms(
    squared_z: Floats, precision: Floats, edges: Ints, hurdles: Floats, grid: Floats
) -> Floats:
    variances, gains = np.zeros(hurdles.shape), np.empty(len(grid))
    for feature in range(len(hurdles)):
        for term in range(len(edges) - 1):
            groups = slice(edges[term], edges[term + 1])
            finest = _gains(squared_z[feature, groups], precision[feature, groups], grid, gains)
            if finest > 0:
                variances[feature, term] = (
                    _least_plausible(grid, gains, hurdles[feature, term]) / finest
                )
    return variances


@kernel
def _gains(squared_z: Floats, precision: Floats, grid: Floats, gains: Floats) -> float:
    """Write what each variance of the grid gains in log-likelihood; return the top precision.

    A term's groups share no rows, so under a variance v their z-scores are independent normals
    of variance 1 + v·precision.
    """
    finest = 0.0
    for group in range(len(precision)):
        finest = max(finest, precision[group])
    for point in range(len(grid)):
        gains[point] = 0.0
        for group in range(len(precision)):
            extra = grid[point] * precision[group] / finest
            gains[point] += (squared_z[group] * extra / (1 + extra) - math.log(1 + extra)) / 2
    return finest


@kernel
def _least_plausible(grid: Floats, gains: Floats, hurdle: float) -> float:
    """Zero, unless the best variance gains more than the hurdle.

    Then it is the least variance that falls short of the best by hurdle²/gain, which moves from
    zero to the maximum likelihood as the gain grows.
    """
    best = hurdle
    for point in range(len(grid)):
        best = max(best, gains[point])
    enough = best - hurdle**2 / best
    for point in range(1, len(grid)):
        if best > hurdle and gains[point] >= enough:
            back = (gains[point] - enough) / (gains[point] - gains[point - 1])
            return grid[point] - back * (grid[point] - grid[point - 1])
    return 0.0


def ratio(above: Floats | float, below: Floats) -> Floats:
    """The quotient, and zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
