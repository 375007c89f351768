"""Quantile consistency by patching the worst group, again and again."""

from functools import partial
from typing import NamedTuple

import numpy as np

from concilia.consistency.quantiles.residuals import (
    Residuals,
    Sides,
    is_due_to_store,
    pinball,
    residuals_and_weights,
    residuals_of,
    residuals_only,
    with_residuals,
)
from concilia.engine.block import Block
from concilia.errors import InputError
from concilia.model.steps.shifts import Shift
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span
from concilia.stats.ties import TIE, first_largest

_MOST_ROUNDS = 5_000


class Patched(NamedTuple):
    shifts: tuple[Shift, ...]
    coverages: tuple[float, ...]  # Of each round's group, before its patch.
    losses: tuple[float, ...]  # The mean pinball loss after each round.


def patch_quantiles(residuals: Residuals, tolerance: float) -> Patched:
    """While some group has share·(coverage − q)² above `tolerance`, patch the worst one.

    Departure: with tied labels no shift may give a coverage of exactly q, and the loop would never
    end. So a tie counts as covered or not, whichever brings the group closer to q.
    """
    data, quantile, unit = residuals.data, residuals.quantile, residuals.unit
    shares = data.group_shares
    blocks = data.blocks.map(partial(_shifted, 0, -residuals.centre / unit))
    shifts: list[Shift] = []
    coverages: list[float] = []
    losses: list[float] = []
    while len(shifts) <= _MOST_ROUNDS:
        if is_due_to_store(blocks, len(shifts)):
            blocks = blocks.stored()
        sides, loss = blocks.sum(partial(_sides_and_loss, quantile))
        losses.append(float(loss * unit / data.weight))
        errors = sides.excess((1 - quantile) * data.group_weights) / data.group_weights
        violations = shares * errors**2
        if violations.max() <= tolerance * (1 + TIE):
            return Patched(tuple(shifts), tuple(coverages), tuple(losses[1:]))
        worst = first_largest(violations)
        members, span = blocks.filter(partial(_members, worst))
        (amount,) = quantiles(members, residuals_and_weights, [quantile], span).tolist()
        blocks = blocks.map(partial(_shifted, worst, amount))
        shifts.append(Shift(worst, float(shares[worst]), amount * unit))
        coverages.append(quantile - float(errors[worst]))
    raise InputError(
        f"{_MOST_ROUNDS:,} rounds left a violation of {violations.max():.2g}, above tolerance = "
        f'{tolerance:g}. Raise the tolerance, or use `solver="exact"`.'
    )


def _sides_and_loss(quantile: float, block: Block) -> tuple[Sides, float]:
    return Sides.of(block), pinball(residuals_of(block), block.weights(), quantile)


def _members(group: int, block: Block) -> tuple[Block, Span]:
    rows = np.flatnonzero(block.cells.contains(group).take(block.cell))
    return residuals_only(block, residuals_of(block).take(rows), block.weights().take(rows))


def _shifted(group: int, amount: float, block: Block) -> Block:
    amounts = amount * block.cells.contains(group)
    return with_residuals(block, residuals_of(block) - amounts.take(block.cell))
