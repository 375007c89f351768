"""How much prior variance each group's coefficients need, judged from the scores of a fit.

Every rule is a continuous function of sums, so neither row order nor partitioning matters.
"""

import math
from typing import NamedTuple

import numpy as np

from concilia.engine.kernels import Floats, Ints
from concilia.groups.grouping import Grouping

# The variances tried for a term, in units of the sampling variance of its best-measured group.
_GRID = np.append(0.0, np.logspace(-1, 7, 25))
_BORROWED = 0.3

# What the first correction must show: a term's gain in log-likelihood, or a lone group's z².
_FIRST_THRESHOLD, _THRESHOLD_GROWTH, _FIRST_OUTLIER = 1.1, 1.3, 5.5


class Evidence(NamedTuple):
    """By feature and group: minus the gradient, its derivative and its sampling variance."""

    score: Floats
    curvature: Floats
    noise: Floats

    def dispersion(self, rows: float) -> Floats:
        """Noise for each unit of curvature. One average row more keeps empty groups defined."""
        noise = self.noise + self.noise[:, :1] / rows
        return ratio(noise, self.curvature + self.curvature[:, :1] / rows)


def shows_an_error(grouping: Grouping, evidence: Evidence) -> bool:
    """One test of the claim that the scores are true, which then fails about one time in thirty."""
    squared_z, precision = _standardised(evidence)
    edges, _, rivals = _terms(grouping, evidence)
    thresholds = _FIRST_THRESHOLD + _THRESHOLD_GROWTH * np.log(rivals)
    any_term = _variances_of_terms(squared_z, precision, edges, thresholds).any()
    return bool(any_term or squared_z.max() > 2 * math.log(squared_z.size) + _FIRST_OUTLIER)


def unexplained_variances(grouping: Grouping, evidence: Evidence, strictness: float) -> Floats:
    """The variance that the scores call for: that of the term, plus that of a lone outlier.

    The evidence is on the groups up to some order, which come first.
    """
    squared_z, precision = _standardised(evidence)
    edges, orders, rivals = _terms(grouping, evidence)
    # However low the strictness, very many rivals must not let through more than a few by chance.
    thresholds = np.maximum(strictness * (0.5 + np.log(rivals)), np.log(rivals) - 2.5)
    by_term = _variances_of_terms(squared_z, precision, edges, thresholds)
    # Where many columns shift the labels, the rest probably do too, if only a little.
    if (columns := np.sort(by_term[0, orders == 1])).size:
        upper_quartile = np.interp(0.75 * (len(columns) - 1), np.arange(len(columns)), columns)
        by_term[0, orders <= 1] += _BORROWED * upper_quartile
    shared = by_term.repeat(np.diff(edges), axis=1)
    # Among n standard normal values, hardly any has a square above 2·log(n) + 4.
    chance = (2 * math.log(squared_z.size) + 4) * (1 + shared * precision)
    return shared + ratio(np.maximum(squared_z - chance, 0), precision)


def _standardised(evidence: Evidence) -> tuple[Floats, Floats]:
    """Each coefficient's z², and one over its sampling variance."""
    score, curvature, noise = evidence
    return ratio(score**2, noise), ratio(curvature**2, noise)


def _terms(grouping: Grouping, evidence: Evidence) -> tuple[Ints, Ints, Ints]:
    """Where each term's groups begin, its order, and by feature the number of its rivals.

    A term competes with all that are as plain or plainer, in order and in feature.
    """
    features, groups = evidence.score.shape
    terms = grouping.term_of_group[:groups]
    edges = terms.searchsorted(np.arange(terms[-1] + 2))
    orders = grouping.order_of_group[edges[:-1]]
    return edges, orders, np.outer(np.arange(1, features + 1), orders.searchsorted(orders, "right"))


def _variances_of_terms(
    squared_z: Floats, precision: Floats, edges: Ints, thresholds: Floats
) -> Floats:
    """By feature and term. A term's groups share no rows, so under a variance v their z-scores
    are independent normals of variance 1 + v·precision.
    """
    finest = np.maximum.reduceat(precision, edges[:-1], axis=1)
    extra = ratio(precision, finest.repeat(np.diff(edges), axis=1))[..., np.newaxis] * _GRID
    doubled = squared_z[..., np.newaxis] * extra / (1 + extra) - np.log(1 + extra)
    gains = np.add.reduceat(doubled, edges[:-1], axis=1) / 2  # In log-likelihood.
    variances = _least_plausible(gains.reshape(-1, len(_GRID)), thresholds.ravel())
    return ratio(variances.reshape(finest.shape), finest)


def _least_plausible(gains: Floats, thresholds: Floats) -> Floats:
    """For each row of gains: zero, unless the best variance gains more than the threshold.

    Then it is the least variance that falls short of the best by hurdle²/gain, which moves from
    zero to the maximum likelihood as the gain grows.
    """
    variances, best = np.zeros(len(gains)), gains.max(axis=1)
    passed = np.flatnonzero(best > thresholds)
    enough = best[passed] - thresholds[passed] ** 2 / best[passed]
    point = 1 + (gains[passed, 1:] >= enough[:, np.newaxis]).argmax(axis=1)
    reached, before = gains[passed, point], gains[passed, point - 1]
    back = (reached - enough) / (reached - before)
    variances[passed] = _GRID[point] - back * (_GRID[point] - _GRID[point - 1])
    return variances


def ratio(above: Floats | float, below: Floats) -> Floats:
    """The quotient, and zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
