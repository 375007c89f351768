"""Empirical Bayes over groups: give a coefficient as much freedom as the data show it to need.

Each coefficient has a normal prior around zero, at first with no variance. From everyone down to
the finest intersections, the scores of the current fit are searched for more spread than their
noise explains; the priors widen by that much, and everything is fitted again. Every decision is a
continuous function of sums, so neither row order nor partitioning matters.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.consistency.ridge import Design, Loss, descend, expand, pair, with_terms
from concilia.data.block import Block
from concilia.data.cells import Cells, Layout
from concilia.data.dataset import Dataset
from concilia.data.groups import Grouping
from concilia.data.kernels import Floats

# The variances tried for a term, in units of the sampling variance of its best-measured group.
_GRID = np.append(0.0, np.logspace(-1, 7, 25))
_FEATURES_OF_INTERSECTIONS = 4
_LAST_LOOKS = 3
_MOST_NEWTON_STEPS = 50
_NEGLIGIBLE_GAIN = 0.1  # As a chi-square statistic.
HURDLE = [0.5, 0.5, 4.0]


class Evidence(NamedTuple):
    """By feature and group: minus the gradient, its derivative and its sampling variance."""

    score: Floats
    curvature: Floats
    noise: Floats

    def dispersion(self, rows: float) -> Floats:
        """Noise for each unit of curvature. One average row more keeps empty groups defined."""
        noise = self.noise + self.noise[:, :1] / rows
        return _ratio(noise, self.curvature + self.curvature[:, :1] / rows)


def fit_shrunk(data: Dataset, loss: Loss, features: int = 1, *, known_noise: bool) -> Floats:
    """The (features, groups) coefficients that minimise the loss under priors from the data.

    Features come in order of plainness, and should be close to orthogonal. Without `known_noise`
    the loss's expected noise is known only up to a factor, which is taken from all the rows.
    """
    grouping = data.grouping
    variances = np.zeros((features, len(grouping.names)))
    coefficients, dispersion = np.zeros((2, *variances.shape))
    design = Design.of(grouping, variances > 0)
    for order in range(grouping.depth + 1):
        count = features if order < 2 else min(features, _FEATURES_OF_INTERSECTIONS)
        # Shifts go first, since an error of level passes for one of shape.
        looks = sorted({1, count}) + [count] * _LAST_LOOKS * (order == grouping.depth)
        wanted = None
        for admitted in looks:
            if wanted is None:
                evidence = _gather(data, design, loss, coefficients, order, count, known_noise)
                dispersion[:count] = evidence.dispersion(data.labels.effective_rows)
                wanted = _unexplained_variances(grouping, evidence)
            if wanted[:admitted].any():
                variances[:admitted] += wanted[:admitted]
                design = Design.of(grouping, (variances > 0) & (dispersion > 0))
                penalty = _ratio(dispersion, variances)
                coefficients = _minimise(
                    data, design, loss, coefficients, penalty, dispersion[0, 0]
                )
                wanted = None
    return coefficients


def _minimise(
    data: Dataset, design: Design, loss: Loss, start: Floats, penalty: Floats, dispersion: float
) -> Floats:
    """Damped Newton steps, until what is left to gain is far below the noise."""
    expand_at = partial(expand, data, design, loss)
    coefficients, here = start, expand_at(start)
    for _ in range(_MOST_NEWTON_STEPS):
        downhill = here.score - penalty * coefficients
        step = here.solve(penalty, downhill, 1e-10)
        if np.sum(step * downhill) <= _NEGLIGIBLE_GAIN * dispersion:
            return coefficients + step
        coefficients, here = descend(expand_at, coefficients, here, step, penalty)
    return coefficients


def _gather(
    data: Dataset,
    design: Design,
    loss: Loss,
    coefficients: Floats,
    order: int,
    features: int,
    known_noise: bool,
) -> Evidence:
    """The evidence on the first `features` of the groups up to an order; zero for the others."""
    layout = data.grouping.layout
    layout = with_terms(layout, np.count_nonzero(layout.strides, axis=1) <= order)
    sums = data.blocks.sum(partial(_add_by_group, design, loss, coefficients, layout, features))
    score, curvature, observed, expected = sums.reshape(4, features, -1)
    if not known_noise:
        expected = expected * _ratio(observed[0, :1], expected[0, :1])
    # Each alone is at times far too low: the observed noise in a group that happens to hold no
    # rare event, the expected in a group that holds an outlier or is noisier than the rest.
    return Evidence(score, curvature, np.maximum(observed, expected))


def _add_by_group(
    design: Design, loss: Loss, coefficients: Floats, layout: Layout, features: int, block: Block
) -> Floats:
    used = design.effects(block, coefficients)
    effects = np.zeros((max(features, len(used)), len(block.cells)))
    effects[: len(used)] = used
    sums, each = loss(block, effects), np.arange(features)
    diagonal = sums.curvature[pair(each, each)]
    series = sums.score, diagonal, sums.observed_noise, sums.expected_noise
    return Cells(block.cells.codes, layout).totals(np.concatenate([s[:features] for s in series]))


def _unexplained_variances(grouping: Grouping, evidence: Evidence) -> Floats:
    """The prior variance that the scores call for: a term's own, plus that of a lone outlier."""
    score, curvature, noise = evidence
    squared_z, precision = _ratio(score**2, noise), _ratio(curvature**2, noise)
    # Groups come in order of term, and those past the order in question have no evidence.
    groups = 1 + np.flatnonzero(precision.any(axis=0)).max(initial=0)
    squared_z, precision = squared_z[:, :groups], precision[:, :groups]
    shared = _variances_of_terms(grouping.term_of_group[:groups], squared_z, precision)
    # Among n standard normal values, hardly any has a square above 2·log(n) + 4.
    chance = (2 * np.log(squared_z.size) + HURDLE[2]) * (1 + shared * precision)
    variances = np.zeros(score.shape)
    variances[:, :groups] = shared + _ratio(np.maximum(squared_z - chance, 0), precision)
    return variances


def _variances_of_terms(terms: np.ndarray, squared_z: Floats, precision: Floats) -> Floats:
    """For each feature and group, the least variance that is plausible for its term.

    A term's groups share no rows, so under a variance v their z-scores are independent normals
    of variance 1 + v·precision. Maximum likelihood would find some variance in every other term
    that has none; this takes the least whose likelihood is within a hurdle of the maximum.
    """
    starts = np.flatnonzero(np.diff(terms, prepend=-1))
    unit = _ratio(np.ones(1), np.maximum.reduceat(precision, starts, axis=1))
    spread = 1 + (unit[:, terms] * precision)[..., np.newaxis] * _GRID
    deviance = np.log(spread) + squared_z[..., np.newaxis] / spread
    likelihood = -np.add.reduceat(deviance, starts, axis=1) / 2
    hurdle = HURDLE[0] + HURDLE[1] * np.log(unit.size)
    margin = np.maximum.accumulate(likelihood, axis=2)
    margin -= margin[..., -1:] - hurdle
    # The point at which the rising margin crosses zero, as a sum over the steps of the grid.
    below, above = np.minimum(margin[..., :-1], 0), np.maximum(margin[..., 1:], 0)
    least = np.sum(_ratio(-below, above - below) * np.diff(_GRID), axis=2)
    return (unit * least)[:, terms]


def _ratio(above: Floats, below: Floats) -> Floats:
    """The quotient, and zero where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
