"""Patches of the blend: what they do to a row, and the sums by which challenges are judged."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from concilia.data.block import Block
from concilia.data.cells import Index
from concilia.data.inputs import Bounds
from concilia.data.kernels import Floats, floats, kernel, summing_kernel
from concilia.reconcile.blend_sums import Blend

# A model, by its place; the mean label, which tests the blend's calibration; or a plain shift.
Rival = int | Literal["mean", "shift"]

_CHUNK = 1024  # Rows that stay in the first-level cache while every size of gap is tried.


class Challenge(Struct, frozen=True):
    """A rival's gap to the blend within a group: all of it, or the part beyond a size."""

    rival: Rival
    group: int = 0
    side: Literal[-1, 0, 1] = 0  # Only where the rival is below (−1) or above (1), or everywhere.
    beyond: float = 0.0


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

    def apply(self, block: Block) -> Floats:
        patched = self.unclipped(block, self.blended(block))
        return np.clip(patched, self.bounds.low, self.bounds.high, out=patched)

    def blended(self, block: Block) -> Floats:
        return self.blend.apply(block, self.bounds)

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
            amounts = np.where(block.cells.contains(challenge.group), amount, 0.0)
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


def challenge_sums(fit: PatchedBlend, sizes: Floats, block: Block) -> tuple[Floats, float]:
    """Σ w·x·r, Σ w·x² and Σ (w·x·r)² for each gap x, with r the residual; and Σ w·error².

    The first has the shape (rivals, regions, 3). The rivals are the models, the mean and the
    shift. The regions are the groups, then above and below each of the rival's `sizes` of gap.
    """
    scores, labels, weights = block.scores(), block.labels(), block.weights()
    block = block.replace(raw_scores=scores)
    blended = fit.blended(block)
    patched = fit.unclipped(block, blended) if fit.patches else blended
    limits = float(fit.bounds.low), float(fit.bounds.high)
    pulls, loss = _pulls_and_loss(floats(patched), labels, weights, *limits)
    mean, _ = fit.rival_and_origin(block, blended, "mean")
    ones, zeros = fit.rival_and_origin(block, blended, "shift")
    sets = [
        (scores, blended, sizes[:-2]),
        (mean[np.newaxis], blended, sizes[-2:-1]),
        (ones[np.newaxis], zeros, sizes[-1:]),
    ]
    return np.concatenate([_region_sums(block, pulls, *rivals) for rivals in sets]), loss


def _region_sums(
    block: Block, pulls: Floats, rivals: Floats, origin: Floats, sizes: Floats
) -> Floats:
    columns = rivals, origin, pulls, block.weights()
    by_gap = _sums_by_gap(*columns, floats(sizes))
    if block.cell is None:  # The first size is zero, so its two sides make up everyone.
        return np.hstack([by_gap[:, :1] + by_gap[:, 1:2], by_gap])
    by_cell = _sums_by_cell(*columns, block.cell, len(block.cells))
    by_group = [block.cells.totals(sums.T).T for sums in by_cell]
    return np.hstack([by_group, by_gap])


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


@summing_kernel
def _pulls_and_loss(
    patched: Floats, labels: Floats, weights: Floats, low: float, high: float
) -> tuple[Floats, float]:
    pulls, loss = np.empty(len(labels)), 0.0
    for row in range(len(labels)):
        pulls[row] = weights[row] * (labels[row] - patched[row])
        clipped = patched[row] if patched[row] > low else low
        loss += weights[row] * (labels[row] - (clipped if clipped < high else high)) ** 2
    return pulls, loss


@kernel
def _sums_by_gap(
    rivals: Floats, origin: Floats, pulls: Floats, weights: Floats, sizes: Floats
) -> Floats:
    sums = np.zeros((len(rivals), 2 * sizes.shape[1], 3))
    for start in range(0, len(origin), _CHUNK):
        rows = slice(start, start + _CHUNK)
        shared = origin[rows], pulls[rows], weights[rows]
        for rival in range(len(rivals)):
            for place, size in enumerate(sizes[rival]):
                if size < np.inf:
                    _add_sides(rivals[rival, rows], *shared, size, sums[rival, 2 * place :])
    return sums


@summing_kernel
def _add_sides(
    rival: Floats, origin: Floats, pulls: Floats, weights: Floats, size: float, sums: Floats
) -> None:
    score_up = curvature_up = noise_up = score_down = curvature_down = noise_down = 0.0
    for row in range(len(rival)):
        gap = rival[row] - origin[row]
        up, down = gap - size, gap + size
        up, down = up if up > 0 else 0.0, down if down < 0 else 0.0
        pull_up, pull_down = up * pulls[row], down * pulls[row]
        score_up += pull_up
        score_down += pull_down
        curvature_up += up * up * weights[row]
        curvature_down += down * down * weights[row]
        noise_up += pull_up * pull_up
        noise_down += pull_down * pull_down
    totals = score_up, curvature_up, noise_up, score_down, curvature_down, noise_down
    for place, total in enumerate(totals):
        sums[place // 3, place % 3] += total


@kernel
def _sums_by_cell(
    rivals: Floats, origin: Floats, pulls: Floats, weights: Floats, cell: Index, cells: int
) -> Floats:
    sums = np.zeros((len(rivals), cells, 3))
    for rival in range(len(rivals)):
        scores, own = rivals[rival], sums[rival]
        for row in range(len(scores)):
            gap, place = scores[row] - origin[row], np.uint32(cell[row])
            own[place, 0] += gap * pulls[row]
            own[place, 1] += gap * gap * weights[row]
            own[place, 2] += (gap * pulls[row]) ** 2
    return sums


@summing_kernel
def moved_weights(gaps: Floats, weights: Floats, least: Floats) -> Floats:
    """For each row of `gaps`, the weight of the rows on which it is more than rounding."""
    sums = np.zeros(len(gaps))
    for challenge in range(len(gaps)):
        gap, total = gaps[challenge], 0.0
        for row in range(len(gap)):
            total += weights[row] * (abs(gap[row]) > least[challenge])
        sums[challenge] = total
    return sums
