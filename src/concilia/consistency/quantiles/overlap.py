"""How much of a change of width in each range of the scores the groups' factors would undo.

Where a group has both higher scores and a wider spread, fitting the ranges and the groups in turn
would take dozens of rounds to tell them apart. With this, a round is a Newton step in both.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from concilia.consistency.quantiles.error_histogram import ScoreRanges
from concilia.engine.block import Block
from concilia.engine.kernels import Floats, add_by
from concilia.inputs.dataset import Dataset
from concilia.solvers.ridge import CellSums, Design, expand

_MOST_UNDONE = 0.95  # A range may be the same rows as a group.


def kept_changes(
    data: Dataset, ranges: ScoreRanges, middles: Callable[[Block], Floats], penalty: Floats
) -> Floats:
    """(ranges, ranges): from changes of log width to what is left once the groups are refitted."""
    design = Design.of(data.grouping, np.isfinite(penalty)[np.newaxis])
    crossed = data.blocks.sum(partial(_weights_by_range, ranges, middles)) * design.free
    crossed = crossed[crossed[:, 0] > 0]
    solve = expand(data, design, _cell_weights, np.zeros(design.free.shape)).solve
    ridge = (np.where(design.free[0], penalty, 0) + 1e-6 * data.group_weights)[np.newaxis]
    responses = np.vstack([solve(ridge, row[np.newaxis], 1e-10) for row in crossed])
    weights = crossed[:, 0]
    # Everyone's factor undoes a change that is common to all ranges, which is of no account.
    undone = crossed @ responses.T / weights[:, np.newaxis] - weights / weights.sum()
    return np.eye(len(weights)) - _MOST_UNDONE * undone


def _weights_by_range(
    ranges: ScoreRanges, middles: Callable[[Block], Floats], block: Block
) -> Floats:
    shape = len(ranges.cuts) + 1, len(block.cells)
    place = np.searchsorted(ranges.cuts, np.clip(middles(block), ranges.ends.low, ranges.ends.high))
    pairs = (place * shape[1] + block.cell).astype(np.int32)
    return block.cells.totals(add_by(pairs, block.weights(), shape[0] * shape[1]).reshape(shape))


def _cell_weights(block: Block, effects: Floats) -> CellSums:
    weights = add_by(block.cell, block.weights(), len(block.cells))[np.newaxis]
    nothing = np.zeros_like(weights)
    return CellSums(0.0, nothing, weights, nothing, nothing)
