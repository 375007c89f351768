"""Mean consistency by patching the worst group, again and again."""

from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.consistency.means.regression import GroupShifts, Shift
from concilia.engine.block import Block
from concilia.engine.kernels import Floats, add_by
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.stats.ties import TIE

MOST_ROUNDS = 20_000
_ROUNDS_BETWEEN_COPIES = 12


class Patched(NamedTuple):
    correction: GroupShifts
    briers: tuple[float, ...]  # Before the first round and after each.


def patch_means(data: Dataset, tolerance: float) -> Patched:
    """While some group has share·(mean error)² above `tolerance`, shift the worst by its error.

    Each round lowers the Brier score by at least that violation, and clipping only helps.
    """
    blocks, bounds = data.blocks, data.inputs.bounds
    shares = data.group_weights / data.weight
    shifts: list[Shift] = []
    briers: list[float] = []
    stored = 0  # How many of the shifts `blocks` already holds.
    while len(shifts) <= MOST_ROUNDS:
        pending = GroupShifts(tuple(shifts[stored:]), bounds, in_turn=True)
        patched = blocks.map(partial(_corrected, pending))
        if len(pending.shifts) < _ROUNDS_BETWEEN_COPIES:
            residuals, loss = patched.sum(_errors)
        else:
            blocks, (residuals, loss) = patched.filter(lambda block: (block, _errors(block)))
            stored = len(shifts)
        briers.append(loss / data.weight)
        errors = residuals / data.group_weights
        violations = shares * errors**2
        if violations.max() <= tolerance * (1 + TIE):
            return Patched(GroupShifts(tuple(shifts), bounds, in_turn=True), tuple(briers))
        worst = int(np.argmax(violations >= violations.max() * (1 - TIE)))
        shifts.append(Shift(worst, float(shares[worst]), float(errors[worst])))
    raise InputError(
        f"{MOST_ROUNDS:,} rounds left a violation of {violations.max():.2g}, above tolerance = "
        f'{tolerance:g}. Raise the tolerance, or use `solver="exact"`.'
    )


def _corrected(correction: GroupShifts, block: Block) -> Block:
    return block.replace(raw_scores=[correction.apply(block.score(0), block)])


def _errors(block: Block) -> tuple[Floats, float]:
    errors = block.labels() - block.score(0)
    weighted = errors * block.weights()
    by_cell = add_by(block.cell, weighted, len(block.cells))
    return block.cells.totals(by_cell), float(np.einsum("i,i", weighted, errors))
