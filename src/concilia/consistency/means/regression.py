"""Mean consistency in one shot, by regression on the groups: shrunk, or exact."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, kernel
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.model.steps import Shifts
from concilia.model.steps.shifts import as_shifts, shift_by_cell
from concilia.solvers.newton import descend
from concilia.solvers.ridge import CellSums, Design, expand
from concilia.solvers.shrinkage import fit_shrunk
from concilia.stats.families import Family, Terms
from concilia.stats.links import to_link

_MOST_EXACT_STEPS = 1_000


def at_positions(data: Dataset, positions: Callable[[Block], Floats]) -> Dataset:
    """The data with, in place of scores, the `positions` on the link's scale that are to shift."""
    blocks = data.blocks.map(partial(_with_positions, positions))
    return replace(data, blocks=blocks.stored())


def on_the_link(data: Dataset) -> Dataset:
    """`at_positions` of the data's one model."""
    link = data.family.link
    if link == "identity":  # Nothing is worked out, so nothing is worth storing.
        return replace(data, blocks=data.blocks.map(partial(_with_positions, _first_score)))
    return at_positions(data, lambda block: to_link(link, block.score(0)))


def shrunk_shifts(data: Dataset) -> Shifts:
    """For data `at_positions`: the shifts that the labels support, each shrunk by its evidence."""
    return _as_step(data, fit_shrunk(data, partial(_shifted_sums, data.family))[0])


def exact_shifts(data: Dataset) -> Shifts:
    """For data `at_positions`: the shifts that leave no mean error in any group, after clipping."""
    family, weights = data.family, data.group_weights[np.newaxis]
    design = Design.of(data.grouping, weights > 0)
    expand_at = partial(expand, data, design, partial(_shifted_sums, family))
    ends = [*data.score_ranges.low, *data.score_ranges.high, *vars(data.label_span).values()]
    resolution = 1e-11 + 1e-15 * np.abs(ends).max() / family.scale
    # On a logarithmic link, a group without events has no more curvature than error.
    least_ridge = 1e-8 if family.link == "identity" else 1e-12
    amounts = np.zeros(weights.shape)
    here = expand_at(amounts)
    for _ in range(_MOST_EXACT_STEPS):
        worst = np.abs(here.score / weights).max()
        if worst <= resolution:
            return _as_step(data, amounts[0])
        # Collinear groups and clipped rows make the Hessian singular. A ridge that fades with the
        # error keeps the steps bounded, and the convergence fast (Levenberg and Marquardt).
        ridge = np.clip(worst / 10, least_ridge, 0.1) * weights
        # Every step is solved to the same absolute accuracy, so that none adds rounding of note.
        step = here.solve(ridge, here.score, min(1e-10 / worst, 1e-3))
        amounts, here = descend(expand_at, amounts, here, step)
    raise InputError(
        f"The exact solver was left with a mean error of {worst * family.scale:.2g} in some group: "
        'the weights or the groups are too uneven. Use `solver="shrunk"` or "iterative".'
    )


def shifted_terms(family: Family, shifts: Floats, block: Block) -> Terms:
    """For a block `at_positions`, with each cell's shift on the link's scale."""
    shifted = np.empty(block.rows)
    shift_by_cell("identity", block.extra("position"), block.cell, shifts, shifted)
    return family.terms(shifted, block)


def _as_step(data: Dataset, amounts: Floats) -> Shifts:
    shifts = as_shifts(amounts * data.family.unit, data.group_shares)
    return Shifts(link=data.family.link, shifts=shifts)


def _first_score(block: Block) -> Floats:
    return block.score(0)


def _with_positions(positions: Callable[[Block], Floats], block: Block) -> Block:
    return block.replace(
        raw_scores=(), raw_extras=block.raw_extras | {"position": positions(block)}
    )


def _shifted_sums(family: Family, block: Block, effects: Floats) -> CellSums:
    terms = shifted_terms(family, effects[0] * family.unit, block)
    sums = np.zeros((len(block.cells), 4))
    _add_terms(terms.residuals, terms.curvatures, block.sampling_weights(), block.cell, sums)
    score, curvature, observed, expected = sums.T[:, np.newaxis]
    return CellSums(terms.loss, score, curvature, observed, expected, terms.dispersion)


@kernel
def _add_terms(
    residuals: Floats, curvatures: Floats, sampling_weights: Floats, cell: Index, sums: Floats
) -> None:
    """The four sums by cell, in the order of `CellSums`."""
    for row in range(len(residuals)):
        place = np.uint32(cell[row])
        sums[place, 0] += residuals[row]
        sums[place, 1] += curvatures[row]
        sums[place, 2] += residuals[row] * residuals[row]
        sums[place, 3] += curvatures[row] * sampling_weights[row]
