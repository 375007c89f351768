"""Empirical Bayes over groups: give a coefficient as much freedom as the data show it to need.

Each coefficient has a normal prior around zero, at first with no variance. From everyone down to
the finest intersections, the scores of the current fit are searched for more spread than their
noise explains; the priors widen by that much, and everything is fitted again. Coefficients that
never get a variance stay at exactly zero, which keeps the fit fast and its table short.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Layout
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.solvers.priors import Evidence, ratio, unexplained_variances
from concilia.solvers.ridge import Design, Loss, descend, expand, pair, with_terms
from concilia.stats.noise import noise_of_sum

_MOST_CANDIDATES = 400  # Terms times features in one look, unless that leaves under two features.
_LAST_SEARCHES = 3
_MOST_NEWTON_STEPS = 30
_NEGLIGIBLE_GAIN = 0.5  # In units of one row's loss.


def fit_shrunk(
    data: Dataset,
    loss: Loss,
    features: int = 1,
    *,
    known_noise: bool,
    strictness: float = 1.0,
    minimised: Loss | None = None,
) -> Floats:
    """The (features, groups) coefficients that minimise the loss under priors from the data.

    Features come in order of plainness, and should be close to orthogonal. Without `known_noise`
    the loss's expected noise is known only up to a factor, which is taken from all the rows.
    `strictness` scales the evidence that a term needs before it may move at all. To respect
    constraints, give the loss with its penalties as `minimised`: they are no evidence.
    """
    grouping = data.grouping
    variances, dispersion, zeros = np.zeros((3, features, len(grouping.names)))
    fit = _Fit(data, Design.of(grouping, variances > 0), zeros)
    for order in range(grouping.depth + 1):
        groups = int(np.count_nonzero(grouping.order_of_group <= order))
        terms = 1 + int(grouping.term_of_group[groups - 1])
        count = min(features, max(2, _MOST_CANDIDATES // terms))
        wanted = None
        # Shifts go first, since an error of level passes for one of shape.
        for admitted in [1, count] + [count] * _LAST_SEARCHES * (order == grouping.depth):
            if wanted is None:
                evidence = fit.evidence(loss, count, order, groups, known_noise)
                # A perfect fit measures no noise, and then the last measure stands.
                measured = evidence.dispersion(data.labels.effective_rows)
                np.copyto(dispersion[:count, :groups], measured, where=measured > 0)
                wanted = unexplained_variances(grouping, evidence, strictness)
            if wanted[:admitted].any():
                variances[:admitted, :groups] += wanted[:admitted]
                fit, wanted = fit.under(minimised or loss, variances, dispersion), None
    return fit.coefficients


@dataclass(frozen=True)
class _Fit:
    data: Dataset
    design: Design
    coefficients: Floats

    def under(self, loss: Loss, variances: Floats, dispersion: Floats) -> "_Fit":
        """Damped Newton steps under new priors, until what is left to gain is lost in the noise."""
        penalty = ratio(dispersion, variances)
        design = Design.of(self.data.grouping, penalty > 0)
        rows = self.data.labels.effective_rows
        expand_at = partial(expand, self.data, design, loss)
        coefficients, here = self.coefficients, expand_at(self.coefficients)
        for _ in range(_MOST_NEWTON_STEPS):
            downhill = here.score - penalty * coefficients
            step = here.solve(penalty, downhill, 1e-10)
            objective = here.loss + (penalty * coefficients**2).sum() / 2
            if (step * downhill).sum() <= _NEGLIGIBLE_GAIN * objective / rows:
                coefficients = coefficients + step
                break
            coefficients, there = descend(expand_at, coefficients, here, step, penalty)
            if there is here:
                break
            here = there
        return _Fit(self.data, design, coefficients)

    def evidence(
        self, loss: Loss, features: int, order: int, groups: int, known_noise: bool
    ) -> Evidence:
        """On the first `features` of the first `groups`, which are those up to an order."""
        layout = self.data.grouping.layout
        layout = with_terms(layout, np.count_nonzero(layout.strides, axis=1) <= order)
        add = partial(_add_by_group, self.design, loss, self.coefficients, layout, features)
        sums = self.data.blocks.sum(add)[:, :groups]
        score, curvature, observed, expected = sums.reshape(4, features, groups)
        if not known_noise:
            expected = expected * ratio(observed[0, :1], expected[0, :1])
        return Evidence(score, curvature, noise_of_sum(observed, expected))


def _add_by_group(
    design: Design, loss: Loss, coefficients: Floats, layout: Layout, features: int, block: Block
) -> Floats:
    used = design.effects(block, coefficients)
    effects = np.zeros((max(features, len(used)), len(block.cells)))
    effects[: len(used)] = used
    sums, each = loss(block, effects), np.arange(features)
    diagonal = sums.curvature[pair(each, each)]
    series = sums.score, diagonal, sums.observed_noise, sums.expected_noise
    return block.cells.with_layout(layout).totals(np.concatenate([s[:features] for s in series]))
