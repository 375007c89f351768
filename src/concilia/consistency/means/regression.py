"""Mean consistency in one shot, by regression on the groups: shrunk, or exact."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, kernel
from concilia.engine.passes import Blocks
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.inputs.table import PREDICTION
from concilia.model.steps import AnyStep, KeepInside, Shifts
from concilia.model.steps.base import Source, with_predictions
from concilia.model.steps.limits import clip_to
from concilia.model.steps.shifts import as_shifts
from concilia.solvers.ridge import CellSums, Design, descend, expand
from concilia.solvers.shrinkage import fit_shrunk
from concilia.stats.bounds import Bounds

_MOST_EXACT_STEPS = 1_000
_KEPT_DISTANCE = 0.02


def shrunk_correction(data: Dataset, source: Source = 0) -> tuple[AnyStep, ...]:
    """Shifts of the data's one model, each shrunk by its evidence, as steps that read `source`."""
    amounts = fit_shrunk(data, _loss_of(data), known_noise=data.probabilities)[0]
    shifts = as_shifts(amounts * data.scale, data.group_shares)
    if not data.probabilities:
        return Shifts(source=source, shifts=shifts), *clip_to(data.inputs.bounds)
    # No sample can show that a probability is exactly 0 or 1, so a shift stops short of that.
    return (
        Shifts(source=source, shifts=shifts, into="unlimited"),
        KeepInside(source="unlimited", reference=source, share=_KEPT_DISTANCE),
    )


def correct_after(steps: Sequence[AnyStep], data: Dataset) -> tuple[tuple[AnyStep, ...], Blocks]:
    """The shrunk correction of what some steps predict, and blocks with that as their one model."""
    scored = data.blocks.map(partial(with_predictions, steps)).stored()
    return shrunk_correction(replace(data, blocks=scored), PREDICTION), scored


def exact_correction(data: Dataset) -> tuple[AnyStep, ...]:
    """The shifts that leave no mean error in any group of the fitting rows, after clipping."""
    weights = data.group_weights[np.newaxis]
    expand_at = partial(expand, data, Design.of(data.grouping, weights > 0), _loss_of(data))
    ends = [*data.score_ranges.low, *data.score_ranges.high, *vars(data.label_span).values()]
    resolution = 1e-11 + 1e-15 * np.abs(ends).max() / data.scale
    amounts = np.zeros(weights.shape)
    here = expand_at(amounts)
    for _ in range(_MOST_EXACT_STEPS):
        worst = np.abs(here.score / weights).max()
        if worst <= resolution:
            shifts = as_shifts(amounts[0] * data.scale, data.group_shares)
            return Shifts(source=0, shifts=shifts), *clip_to(data.inputs.bounds)
        # Collinear groups and clipped rows make the Hessian singular. A ridge that fades with the
        # error keeps the steps bounded, and the convergence fast (Levenberg and Marquardt).
        ridge = np.clip(worst / 10, 1e-8, 0.1) * weights
        # Every step is solved to the same absolute accuracy, so that none adds rounding of note.
        step = here.solve(ridge, here.score, min(1e-10 / worst, 1e-3))
        amounts, here = descend(expand_at, amounts, here, step)
    raise InputError(
        f"The exact solver was left with a mean error of {worst * data.scale:.2g} in some group: "
        'the weights or the groups are too uneven. Use `solver="shrunk"` or "iterative".'
    )


def _loss_of(data: Dataset) -> partial[CellSums]:
    return partial(_clipped_squares, data.inputs.bounds, data.scale, data.probabilities)


def _clipped_squares(
    bounds: Bounds, scale: float, binary: bool, block: Block, effects: Floats
) -> CellSums:
    """With z the shifted score and c = clip(z), the loss (y − c)²/2 + (c − y)·(z − c).

    Departure: least squares followed by clipping leaves groups biased. This loss is convex and
    its gradient is c − y, so at its minimum the clipped scores are unbiased on every group.
    Effects and errors are in units of `scale`.
    """
    columns = block.score(0), block.labels(), block.weights(), block.cell
    limits = float(bounds.low), float(bounds.high), float(scale)
    sums = np.zeros((len(block.cells), 4))
    loss = _add_errors(*columns, effects[0] * scale, *limits, binary, sums)
    return CellSums(loss, *sums.T[:, np.newaxis])


@kernel
def _add_errors(
    scores: Floats,
    labels: Floats,
    weights: Floats,
    cell: Index,
    shifts: Floats,
    low: float,
    high: float,
    scale: float,
    binary: bool,
    sums: Floats,
) -> float:
    loss, unit = 0.0, 1 / scale
    for row in range(len(scores)):
        place, weight = np.uint32(cell[row]), weights[row]
        shifted = scores[row] + shifts[place]
        clipped = min(max(shifted, low), high)
        error = (labels[row] - clipped) * unit
        loss += weight * error * (error / 2 - (shifted - clipped) * unit)
        sums[place, 0] += weight * error
        sums[place, 1] += weight * (shifted == clipped)
        sums[place, 2] += (weight * error) ** 2
        sums[place, 3] += weight**2 * (clipped * (1 - clipped) if binary else 1.0)
    return loss
