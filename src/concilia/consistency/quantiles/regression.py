"""The two one-shot quantile solvers: when to free a group's shift, and when to stop."""

import warnings
from typing import NamedTuple

import numpy as np

from concilia.consistency.quantiles.interior_point import LAST_SMOOTHING, Path
from concilia.consistency.quantiles.residuals import Residuals
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import DataWarning, InputError
from concilia.inputs.dataset import Dataset
from concilia.solvers.priors import Evidence, ratio, unexplained_variances
from concilia.solvers.ridge import Design

_MOST_EXACT_GROUPS = 4_000  # About 20 seconds. The time grows with the cube of their number.
_MOST_EXACT_STEPS = 250
_MOST_SHRUNK_STEPS = 100
_STRICTNESS = 0.5  # Half that for means: a missed group costs more here than a needless shift.
_PLAINLY_WRONG = 2.0  # In standard errors.
_LAST_SEARCHES = 3
_RESUMED_SMOOTHING = 1e-4
_STEPS_BETWEEN_SEARCHES = 8
_UNSETTLED = (
    "The fit stopped before every group's coverage had settled: the weights or the residuals are "
    "very uneven. Check it on held-out rows with `audit`."
)


class Shrunk(NamedTuple):
    """By group, in standard units."""

    shifts: Floats
    penalty: Floats  # The weight of rows that the prior is worth; infinite without a shift.
    smoothing: float  # Where on the path the fit stopped.


def exact_shifts(residuals: Residuals) -> Floats:
    """Shifts of least pinball loss, which meet the definition in every group of these rows."""
    weights = residuals.data.group_weights
    if len(weights) > _MOST_EXACT_GROUPS:
        raise InputError(
            f"The exact solver takes up to {_MOST_EXACT_GROUPS:,} groups, and these columns make "
            f'{len(weights):,}. Use `solver="shrunk"` or "iterative", or a lower `depth`.'
        )
    design = Design.of(residuals.data.grouping, weights[np.newaxis] > 0)
    path = Path(residuals)
    while path.steps < _MOST_EXACT_STEPS:
        path.step(design, np.zeros(len(weights)), exact=True)
        worst = np.abs(path.excess() / weights).max()
        optimal = path.smoothing <= 10 * LAST_SMOOTHING and (path.unmet() <= 1e-4 * weights).all()
        if optimal and worst <= 1e-9:
            return path.shifts
    raise InputError(
        f"The exact solver was left {worst:.2g} from the quantile in some group: the weights or "
        'the residuals are too uneven. Use `solver="shrunk"` or "iterative".'
    )


def shrunk_shifts(residuals: Residuals) -> Shrunk:
    """Shifts under normal priors, which start with no variance and widen as the rows demand.

    The path is followed only until the groups' coverage is that of the optimum, within a part of
    its sampling error: a few steps, unless labels tie with their predictions.
    """
    data, quantile = residuals.data, residuals.quantile
    squared_weights = data.blocks.sum(_squared_weights) if data.weighted else data.group_weights
    noise = quantile * (1 - quantile) * squared_weights
    close_enough = np.sqrt(noise * (1 + 2 * np.log(len(noise)))) / 5
    close_enough += 2 * squared_weights / data.group_weights

    path = Path(residuals)
    variances, penalty = np.zeros((2, len(noise)))
    depth = data.grouping.depth
    for order in [*range(1, depth + 1)] + [depth] * _LAST_SEARCHES:
        path.count_all()
        more = _wanted_variances(residuals, path, noise, order)
        if more.any():
            variances += more
            penalty = ratio(noise / data.group_weights, variances)
            path.smoothing = max(path.smoothing, _RESUMED_SMOOTHING)
            _settle(path, data, penalty, 2 * close_enough, _STEPS_BETWEEN_SEARCHES)
        elif order == depth:
            break
    if not _is_settled(path, penalty, close_enough):
        _settle(path, data, penalty, close_enough, _MOST_SHRUNK_STEPS)
    if not _is_settled(path, penalty, 2 * close_enough):
        warnings.warn(_UNSETTLED, DataWarning, stacklevel=6)
    return Shrunk(path.shifts, np.where(_is_free(penalty), penalty, np.inf), path.smoothing)


def _wanted_variances(residuals: Residuals, path: Path, noise: Floats, order: int) -> Floats:
    """For the groups up to an order. Everyone needs none: that shift is free from the start."""
    grouping, weights = residuals.data.grouping, residuals.data.group_weights
    groups = np.count_nonzero(grouping.order_of_group <= order)
    score = weights * _as_if_normal(path.excess() / weights, residuals.quantile)
    # In standard units the density is one, so a group's curvature is its weight.
    evidence = Evidence(*np.array([score, weights, noise])[:, np.newaxis, :groups])
    # An error of coverage is bounded, however far off a group is. So if a shift has left its
    # group plainly wrong, the shift itself sets the scale of the next.
    variances = path.shifts**2 * np.maximum(ratio(score**2, noise) - _PLAINLY_WRONG**2, 0)
    variances[:groups] += unexplained_variances(grouping, evidence, _STRICTNESS)[0]
    variances[0] = 0
    return variances


def _as_if_normal(excess: Floats, quantile: float) -> Floats:
    """The size of the error that is as unlikely for a normal mean as `excess` is for a binomial.

    Without this, a group of two rows that both miss the 0.9 quantile would be 4.2 errors off.
    """
    shares = np.clip([quantile - excess, 1 - quantile + excess], 1e-300, 1)
    divergence = (shares * np.log(shares / [[quantile], [1 - quantile]])).sum(axis=0)
    return np.sqrt(2 * quantile * (1 - quantile) * np.abs(divergence))


def _settle(path: Path, data: Dataset, penalty: Floats, close_enough: Floats, steps: int) -> None:
    design = Design.of(data.grouping, _is_free(penalty)[np.newaxis])
    for _ in range(steps):
        path.step(design, penalty, exact=False)
        if _is_settled(path, penalty, close_enough):
            return


def _is_settled(path: Path, penalty: Floats, close_enough: Floats) -> bool:
    return bool((np.abs(path.excess(penalty)) <= close_enough)[_is_free(penalty)].all())


def _is_free(penalty: Floats) -> np.ndarray:
    return np.append(True, penalty[1:] > 0)


def _squared_weights(block: Block) -> Floats:
    return block.sum_by_group(block.weights() ** 2)
