"""Patches of the blend, and what they do to a row."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, floats, kernel
from concilia.reconcile.consensus.blend_sums import Blend
from concilia.stats.bounds import Bounds

# A model, by its place; the mean label, which tests the blend's calibration; or a plain shift.
Rival = int | Literal["mean", "shift"]


class Challenge(Struct, frozen=True):
    """A rival's gap to the blend within a group: all of it, or the part beyond a size."""

    rival: Rival
    group: int = 0
    side: Literal[-1, 0, 1] = 0  # Only where the rival is below (−1) or above (1), or everywhere.
    beyond: float = 0.0
    outside: bool = False  # On everyone who is not in the group.


class Patch(Struct, frozen=True):
    challenge: Challenge
    amount: float  # The fraction of the gap that is closed; for a shift, the shift.
    share: float  # Of the weight of the fitting rows, that it moves.
    z: float


class PatchedBlend(Struct, frozen=True):
    """clip(blend + Σ amount·gap). Gaps are measured from the blend, so patches have no order."""

    blend: Blend
    bounds: Bounds
    mean_label: float
    patches: tuple[Patch, ...] = ()
    # Clipping alone would give probabilities of exactly 0 and 1, with ties and an infinite log
    # loss. So each clip keeps this share of the distance to them that the step before it had.
    doubt: float = 0.0

    def apply(self, block: Block) -> Floats:
        blended = self.blended(block)
        return self.clip(self.unclipped(block, blended), blended) if self.patches else blended

    def blended(self, block: Block) -> Floats:
        total, weight = self.blend.weighted_sum(block), sum(self.blend.weights)
        average = total / weight if weight else total + self.blend.intercept
        total += self.blend.intercept
        return self.clip(total, average)

    def clip(self, values: Floats, before: Floats) -> Floats:
        limits = float(self.bounds.low), float(self.bounds.high), float(self.doubt)
        clipped = np.empty(len(values))
        _clip(floats(values), floats(before), *limits, clipped)
        return floats(clipped)

    def unclipped(self, block: Block, blended: Floats) -> Floats:
        total = blended.copy()
        for patch in self.patches:
            self.add_gap(block, blended, patch.challenge, patch.amount, total)
        return total

    def gaps(self, block: Block, blended: Floats, challenges: Sequence[Challenge]) -> Floats:
        gaps = np.zeros((len(challenges), block.rows))
        for challenge, gap in zip(challenges, gaps, strict=True):
            self.add_gap(block, blended, challenge, 1.0, gap)
        return gaps

    def add_gap(
        self, block: Block, blended: Floats, challenge: Challenge, amount: float, total: Floats
    ) -> None:
        rival, origin = self.rival_and_origin(block, blended, challenge.rival)
        if challenge.group:
            amounts = amount * floats(block.cells.contains(challenge.group) != challenge.outside)
            _add_gap_by_cell(rival, origin, block.cell, amounts, total)
        else:
            low = -np.inf if challenge.side > 0 else -challenge.beyond
            high = np.inf if challenge.side < 0 else challenge.beyond
            _add_gap_outside(rival, origin, low, high, amount, total)

    def rival_and_origin(
        self, block: Block, blended: Floats, rival: Rival
    ) -> tuple[Floats, Floats]:
        """Two vectors whose difference is the rival's gap. That of a shift is one."""
        if isinstance(rival, int):
            return block.score(rival), blended
        if rival == "mean":
            return floats(np.full(block.rows, self.mean_label)), blended
        return floats(np.ones(block.rows)), floats(np.zeros(block.rows))


@kernel
def _clip(
    values: Floats, before: Floats, low: float, high: float, doubt: float, out: Floats
) -> None:
    for row in range(len(values)):
        floor = doubt * before[row] if doubt else low
        ceiling = 1 - doubt * (1 - before[row]) if doubt else high
        raised = values[row] if values[row] > floor else floor
        lowered = raised if raised < ceiling else ceiling
        out[row] = lowered if lowered < high else high  # An average may round to above one.


@kernel
def _add_gap_outside(
    rival: Floats, origin: Floats, low: float, high: float, amount: float, total: Floats
) -> None:
    for row in range(len(total)):
        gap = rival[row] - origin[row]
        within = gap if gap > low else low
        total[row] += amount * (gap - (within if within < high else high))


@kernel
def _add_gap_by_cell(
    rival: Floats, origin: Floats, cell: Index, amounts: Floats, total: Floats
) -> None:
    for row in range(len(total)):
        total[row] += amounts[np.uint32(cell[row])] * (rival[row] - origin[row])
