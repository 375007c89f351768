"""Mean consistency by patching the worst group, again and again."""

import math
from functools import partial
from typing import Literal, NamedTuple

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
_LEAST_FACTOR = 0.01  # Of one round, so that a group without events stays above zero.


class Patched(NamedTuple):
    step: ShiftsInTurn
    briers: tuple[float, ...]  # Before the first round and after each.
    violations: tuple[float, ...]  # Of each round's group, before its patch.


def patch_means(data: Dataset, tolerance: float) -> Patched:
    """While some group has share·(mean error)² above `tolerance`, shift the worst by its error.

    Each round lowers the Brier score by at least that violation, and clipping only helps. For
    counts and amounts the group is multiplied by its actual over its expected total instead, which
    lowers the deviance.
    """
    link: Literal["identity", "log"] = "log" if data.family.link == "log" else "identity"
    blocks, bounds = data.blocks, data.inputs.bounds
    shares = data.group_shares
    shifts: list[Shift] = []
    briers: list[float] = []
    violations_before: list[float] = []
    stored = 0  # How many of the shifts `blocks` already holds.
    while len(shifts) <= MOST_ROUNDS:
        pending = ShiftsInTurn(source=0, link=link, shifts=tuple(shifts[stored:]), bounds=bounds)
        patched = blocks.map(partial(with_predictions, [pending]))
        if len(pending.shifts) < _ROUNDS_BETWEEN_COPIES:
            residuals, expected, loss = patched.sum(_errors)
        else:
            blocks, (residuals, expected, loss) = patched.filter(
                lambda block: (block, _errors(block))
            )
            stored = len(shifts)
        briers.append(loss / data.weight)
        errors = residuals / data.group_weights
        violations = shares * errors**2
        if violations.max() <= tolerance * (1 + TIE):
            return Patched(
                ShiftsInTurn(source=0, link=link, shifts=tuple(shifts), bounds=bounds),
                tuple(briers),
                tuple(violations_before),
            )
        worst = first_largest(violations)
        amount = float(errors[worst])
        if link == "log":
            amount = math.log(max(1 + residuals[worst] / expected[worst], _LEAST_FACTOR))
        shifts.append(Shift(worst, float(shares[worst]), amount))
        violations_before.append(float(violations[worst]))
    raise InputError(
        f"{MOST_ROUNDS:,} rounds left a violation of {violations.max():.2g}, above tolerance = "
        f'{tolerance:g}. Raise the tolerance, or use `solver="exact"`.'
    )


def _errors(block: Block) -> tuple[Floats, Floats, float]:
    """Each group's weighted errors and scores, and the weighted sum of squared errors."""
    errors = block.labels() - block.score(0)
    weighted = errors * block.weights()
    expected = block.sum_by_group(block.score(0) * block.weights())
    return block.sum_by_group(weighted), expected, float(np.einsum("i,i", weighted, errors))
