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
from concilia.groups.grouping import Grouping
from concilia.inputs.dataset import Dataset
from concilia.solvers.newton import minimise
from concilia.solvers.priors import Evidence, ratio, shows_an_error, unexplained_variances
from concilia.solvers.ridge import Design, Loss, expand, pair, with_terms
from concilia.stats.noise import Dispersion, noise_of_sum

_MOST_CANDIDATES = 400  # Terms times features in one search, unless that leaves under two features.
_LAST_SEARCHES = 3
_OUTGROWN = 4.0  # A shift whose square is this many times its prior variance.
_NEGLIGIBLE_GAIN = 0.25  # In squared standard errors.


def fit_shrunk(
    data: Dataset,
    loss: Loss,
    features: int = 1,
    *,
    strictness: float = 1.0,
    minimised: Loss | None = None,
) -> Floats:
    """The (features, groups) coefficients that minimise the loss under priors from the data.

    All are zero unless the labels show that the scores are wrong somewhere. Once they do,
    `strictness` scales the evidence that a further term needs. Features come in order of
    plainness, and should be close to orthogonal. To respect constraints, give the loss with its
    penalties as `minimised`: they are no evidence.
    """
    grouping, rows = data.grouping, data.labels.effective_rows
    variances, dispersion, zeros = np.zeros((3, features, len(grouping.names)))
    fit = _Fit(data, Design.of(grouping, variances > 0), zeros)
    at_the_start = fit.evidence(
        loss, _features_tried(grouping, features, grouping.depth), grouping.depth
    )
    if not shows_an_error(grouping, at_the_start):
        return zeros
    for order in range(grouping.depth + 1):
        count, groups = _features_tried(grouping, features, order), _groups_up_to(grouping, order)
        wanted = None
        # Shifts go first, since an error of level passes for one of shape.
        searches = [1, count, *[count] * (_LAST_SEARCHES if order == grouping.depth else 0)]
        for admitted in searches:
            if wanted is None:
                if variances.any() or count > len(at_the_start.score):
                    evidence = fit.evidence(loss, count, order)
                else:
                    evidence = Evidence(*(sums[:count, :groups] for sums in at_the_start))
                # A perfect fit measures no noise, and then the last measure stands.
                measured = evidence.dispersion(rows)
                np.copyto(dispersion[:count, :groups], measured, where=measured > 0)
                wanted = unexplained_variances(grouping, evidence, strictness)
                # Scores understate an error far down a logarithmic link, so a large shift of
                # everyone has to show its own size.
                if (level := fit.coefficients[0, 0] ** 2) > _OUTGROWN * variances[0, 0]:
                    wanted[0, 0] += level
            if wanted[:admitted].any():
                variances[:admitted, :groups] += wanted[:admitted]
                fit, wanted = fit.under(minimised or loss, variances, dispersion), None
    return fit.coefficients


def _groups_up_to(grouping: Grouping, order: int) -> int:
    return int(np.count_nonzero(grouping.order_of_group <= order))


def _features_tried(grouping: Grouping, features: int, order: int) -> int:
    terms = 1 + int(grouping.term_of_group[_groups_up_to(grouping, order) - 1])
    return min(features, max(2, _MOST_CANDIDATES // terms))


@dataclass(frozen=True)
class _Fit:
    data: Dataset
    design: Design
    coefficients: Floats

    def under(self, loss: Loss, variances: Floats, dispersion: Floats) -> "_Fit":
        """The fit under new priors, until what is left to gain is lost in the noise."""
        penalty = ratio(dispersion, variances)
        design = Design.of(self.data.grouping, penalty > 0)
        expand_at = partial(expand, self.data, design, loss)
        negligible = _NEGLIGIBLE_GAIN * dispersion[0, 0]
        return _Fit(self.data, design, minimise(expand_at, self.coefficients, penalty, negligible))

    def evidence(self, loss: Loss, features: int, order: int) -> Evidence:
        """On the first `features` of the groups up to an order."""
        layout, groups = self.data.grouping.layout, _groups_up_to(self.data.grouping, order)
        layout = with_terms(layout, np.count_nonzero(layout.strides, axis=1) <= order)
        add = partial(_add_by_group, self.design, loss, self.coefficients, layout, features)
        sums, dispersion = self.data.blocks.sum(add)
        assert dispersion is not None
        score, curvature, observed, expected = sums[:, :groups].reshape(4, features, groups)
        factors = dispersion.factors(score, shifts=0, right_tailed=self.data.family.right_tailed)
        return Evidence(score, curvature, noise_of_sum(observed, factors * expected))


def _add_by_group(
    design: Design, loss: Loss, coefficients: Floats, layout: Layout, features: int, block: Block
) -> tuple[Floats, Dispersion | None]:
    used = design.effects(block, coefficients)
    effects = np.zeros((max(features, len(used)), len(block.cells)))
    effects[: len(used)] = used
    sums, each = loss(block, effects), np.arange(features)
    diagonal = sums.curvature[pair(each, each)]
    series = sums.score, diagonal, sums.observed_noise, sums.expected_noise
    by_cell = np.concatenate([one[:features] for one in series])
    return block.cells.with_layout(layout).totals(by_cell), sums.dispersion
