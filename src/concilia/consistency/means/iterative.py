"""Mean consistency by patching the worst group, again and again."""

from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import InputError
from concilia.inputs.dataset import Dataset
from concilia.model.steps import (
    ShiftsInTurn,
)
from concilia.model.steps.base import with_predictions
from concilia.model.steps.shifts import Shift
from concilia.stats.ties import TIE, first_largest

MOST_ROUNDS = 20_000
_ROUNDS_BETWEEN_COPIES = 12


class Patched(NamedTuple):
    step: ShiftsInTurn
    briers: tuple[float, ...]  # Before the first round and after each.


def patch_means(data: Dataset, tolerance: float) -> Patched:
    """While some group has share·(mean error)² above `tolerance`, shift the worst by its error.

    Each round lowers the Brier score by at least that violation, and clipping only helps.
    """
    blocks, bounds = data.blocks, data.inputs.bounds
    shares = data.group_shares
    shifts: list[Shift] = []
    briers: list[float] = []
    stored = 0  # How many of the shifts `blocks` already holds.
    while len(shifts) <= MOST_ROUNDS:
        pending = ShiftsInTurn(source=0, shifts=tuple(shifts[stored:]), bounds=bounds)
        patched = blocks.map(partial(with_predictions, [pending]))
        if len(pending.shifts) < _ROUNDS_BETWEEN_COPIES:
            residuals, loss = patched.sum(_errors)
        else:
            blocks, (residuals, loss) = patched.filter(lambda block: (block, _errors(block)))
            stored = len(shifts)
        briers.append(loss / data.weight)
        errors = residuals / data.group_weights
        violations = shares * errors**2
        if violations.max() <= tolerance * (1 + TIE):
            return Patched(
                ShiftsInTurn(source=0, shifts=tuple(shifts), bounds=bounds), tuple(briers)
            )
        worst = first_largest(violations)
        shifts.append(Shift(worst, float(shares[worst]), float(errors[worst])))
    raise InputError(
        f"{MOST_ROUNDS:,} rounds left a violation of {violations.max():.2g}, above tolerance = "
        f'{tolerance:g}. Raise the tolerance, or use `solver="exact"`.'
    )


def _errors(block: Block) -> tuple[Floats, float]:
    errors = block.labels() - block.score(0)
    weighted = errors * block.weights()
    return block.sum_by_group(weighted), float(np.einsum("i,i", weighted, errors))
