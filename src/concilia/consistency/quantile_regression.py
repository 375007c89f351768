"""The two one-shot quantile solvers: when to free a group's shift, and when to stop."""

from typing import NamedTuple

import numpy as np

from concilia.consistency.quantile_path import FIRST_SMOOTHING, LAST_SMOOTHING, Path
from concilia.consistency.quantile_residuals import Residuals
from concilia.consistency.ridge import Design
from concilia.consistency.shrinkage import Evidence, _unexplained_variances
from concilia.data.block import Block
from concilia.data.dataset import Dataset
from concilia.data.kernels import Floats, add_by
from concilia.errors import InputError

_MOST_EXACT_STEPS = 250
_MOST_SHRUNK_STEPS = 60
_LAST_LOOKS = 2
_STEPS_BETWEEN_LOOKS = 4


class Shrunk(NamedTuple):
    """By group, in standard units."""

    shifts: Floats
    penalty: Floats  # The weight of rows that the prior is worth; infinite without a shift.
    smoothing: float  # Where on the path the fit stopped.


def exact_shifts(residuals: Residuals) -> Floats:
    """Shifts of least pinball loss, which meet the definition in every group of these rows."""
    weights = residuals.data.group_weights
    design = Design.of(residuals.data.grouping, weights[np.newaxis] > 0)
    path = Path(residuals)
    while path.steps < _MOST_EXACT_STEPS:
        path.step(design, np.zeros(len(weights)), outright=True)
        worst = np.abs(path.excess() / weights).max()
        if path.smoothing <= 100 * LAST_SMOOTHING and worst <= 1e-9:
            return path.shifts
    raise InputError(
        f"The exact solver was left {worst:.2g} from the quantile in some group: the weights or "
        'the residuals are too uneven. Use solver="shrunk" or "iterative".'
    )


def shrunk_shifts(residuals: Residuals) -> Shrunk:
    """Shifts under normal priors, which start with no variance and widen as the rows demand.

    The path is followed only until the groups' coverage is that of the optimum, within a part of
    its sampling error: a few steps, unless labels tie with their predictions.
    """
    data, quantile = residuals.data, residuals.quantile
    orders = data.grouping.order_of_group
    squared_weights = data.blocks.sum(_squared_weights) if data.weighted else data.group_weights
    noise = quantile * (1 - quantile) * squared_weights
    close_enough = np.sqrt(noise * (1 + 2 * np.log(len(noise)))) / 5
    close_enough += 2 * squared_weights / data.group_weights

    path = Path(residuals)
    variances, penalty = np.zeros((2, len(noise)))
    depth = data.grouping.depth
    for order in [*range(1, depth + 1)] + [depth] * _LAST_LOOKS:
        more = _wanted_variances(data, path.excess(), noise, orders <= order)
        if more.any():
            variances += more
            penalty = noise / data.group_weights / np.where(variances > 0, variances, np.inf)
            path.smoothing = max(path.smoothing, FIRST_SMOOTHING / 16)
            _settle(path, data, penalty, close_enough, _STEPS_BETWEEN_LOOKS)
    if variances.any() and not _is_settled(path, penalty, close_enough):
        _settle(path, data, penalty, close_enough, _MOST_SHRUNK_STEPS)
    return Shrunk(path.shifts, np.where(_is_free(penalty), penalty, np.inf), path.smoothing)


def _wanted_variances(data: Dataset, excess: Floats, noise: Floats, judged: np.ndarray) -> Floats:
    # In standard units the density is one, so a group's curvature is its weight.
    evidence = np.array([excess, data.group_weights, noise])[:, np.newaxis] * judged
    variances = _unexplained_variances(data.grouping, Evidence(*evidence))[0]
    variances[0] = 0  # Everyone's shift is free from the start.
    return variances


def _settle(path: Path, data: Dataset, penalty: Floats, close_enough: Floats, steps: int) -> None:
    design = Design.of(data.grouping, _is_free(penalty)[np.newaxis])
    for _ in range(steps):
        path.step(design, penalty, outright=False)
        if _is_settled(path, penalty, close_enough):
            return


def _is_settled(path: Path, penalty: Floats, close_enough: Floats) -> bool:
    return bool((np.abs(path.excess(penalty)) <= close_enough)[_is_free(penalty)].all())


def _is_free(penalty: Floats) -> np.ndarray:
    return np.append(True, penalty[1:] > 0)


def _squared_weights(block: Block) -> Floats:
    return block.cells.totals(add_by(block.cell, block.weights() ** 2, len(block.cells)))
