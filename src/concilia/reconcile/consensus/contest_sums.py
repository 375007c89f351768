"""The two kinds of pass in the contest, as the sums that they take of one block."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, floats, kernel, summing_kernel
from concilia.model.steps import Blend, Patches
from concilia.model.steps.base import predictions
from concilia.model.steps.patches import Challenge
from concilia.reconcile.consensus.products import products
from concilia.stats.families import Family, Terms
from concilia.stats.noise import Dispersion
from concilia.stats.ranges import Ranges

_CHUNK = 512  # Rows that stay in the first-level cache while every size of gap is tried.


class PatchedBlend(NamedTuple):
    """Steps for blocks whose scores are on the link's scale already, and so have no link."""

    family: Family
    blend: Blend
    patches: Patches

    def positions(self, block: Block) -> Floats:
        return predictions(
            [self.blend, self.patches] if self.patches.patches else [self.blend], block
        )


class ChallengeSums(NamedTuple):
    # (rivals, regions, 4). For each gap x, the sums of x·residual, x²·curvature, and x² times the
    # observed and the expected noise. The rivals are the models, the mean and the shift. The
    # regions are the groups, then above and below each of the rival's sizes of gap.
    by_challenge: Floats
    loss: float
    clipped_loss: float
    dispersion: Dispersion


class GapSums(NamedTuple):
    loss: float
    scores: Floats  # Σ gap·residual.
    products: Floats  # Σ gap·gap·curvature.
    moved: Floats  # The weight of the rows on which each gap is more than rounding.
    ranges: Ranges


def challenge_sums(fit: PatchedBlend, sizes: Floats, block: Block) -> ChallengeSums:
    scores = block.scores()
    block = block.replace(raw_scores=scores)
    blended = predictions([fit.blend], block)
    terms = fit.family.terms(fit.positions(block) if fit.patches.patches else blended, block)
    mean, _ = fit.patches.rival_and_origin(block, blended, "mean")
    ones, zeros = fit.patches.rival_and_origin(block, blended, "shift")
    sets = [
        (scores[: len(sizes) - 2], blended, sizes[:-2]),
        (mean[np.newaxis], blended, sizes[-2:-1]),
        (ones[np.newaxis], zeros, sizes[-1:]),
    ]
    by_challenge = np.concatenate([_region_sums(block, terms, *rivals) for rivals in sets])
    return ChallengeSums(by_challenge, terms.loss, terms.clipped_loss, terms.dispersion)


def gap_sums(
    fit: PatchedBlend,
    challenges: Sequence[Challenge],
    amounts: Floats,
    rounding: float,
    block: Block,
) -> GapSums:
    """Around the blend with these `amounts` of the challenges' gaps, whatever patches `fit` has."""
    block = block.replace(raw_scores=block.scores())
    blended, gaps = predictions([fit.blend], block), np.empty((len(challenges), block.rows))
    for challenge, gap in zip(challenges, gaps, strict=True):
        fit.patches.write_gap(block, blended, challenge, gap)
    gaps = floats(gaps)
    moves = predictions([Blend(weights=tuple(amounts.tolist()))], block.replace(raw_scores=gaps))
    terms, zeros = fit.family.terms(blended + moves, block), np.zeros(block.rows)
    scores, moved = np.transpose(
        [
            _score_and_weight(
                gap, terms.residuals, block.weights(), 0.0 if c.rival == "shift" else rounding
            )
            for gap, c in zip(gaps, challenges, strict=True)
        ]
    )
    pairs = products(gaps, zeros, zeros, terms.curvatures).pairs[:-2, :-2]
    return GapSums(terms.loss, scores, pairs, moved, Ranges.of([gaps.T]))


def _region_sums(
    block: Block, terms: Terms, rivals: Floats, origin: Floats, sizes: Floats
) -> Floats:
    columns = rivals, origin, terms.residuals, terms.curvatures, block.sampling_weights()
    by_gap = np.zeros((len(rivals), 2 * sizes.shape[1], 4))
    _add_by_gap(*columns, floats(sizes), by_gap)
    if block.cells.layout.groups == 1:  # The first size is zero, so its two sides make up everyone.
        return np.hstack([by_gap[:, :1] + by_gap[:, 1:2], by_gap])
    by_cell = np.zeros((len(rivals), len(block.cells), 4))
    _add_by_cell(*columns, block.cell, by_cell)
    by_group = [block.cells.totals(sums.T).T for sums in by_cell]
    return np.hstack([by_group, by_gap])


@summing_kernel
def _add_by_gap(
    rivals: Floats,
    origin: Floats,
    residuals: Floats,
    curvatures: Floats,
    sampling_weights: Floats,
    sizes: Floats,
    sums: Floats,
) -> None:
    for first in range(0, len(origin), _CHUNK):
        start, stop = np.uint64(first), np.uint64(min(first + _CHUNK, len(origin)))
        for rival in range(len(rivals)):
            for place in range(sizes.shape[1]):
                size = sizes[rival, place]
                if size == np.inf:
                    continue
                score_up = curvature_up = observed_up = expected_up = 0.0
                score_down = curvature_down = observed_down = expected_down = 0.0
                for row in range(start, stop):
                    gap = rivals[rival, row] - origin[row]
                    up, down = gap - size, gap + size
                    up, down = up if up > 0 else 0.0, down if down < 0 else 0.0
                    gain_up, gain_down = up * residuals[row], down * residuals[row]
                    bend_up, bend_down = up * up * curvatures[row], down * down * curvatures[row]
                    score_up += gain_up
                    score_down += gain_down
                    curvature_up += bend_up
                    curvature_down += bend_down
                    observed_up += gain_up * gain_up
                    observed_down += gain_down * gain_down
                    expected_up += bend_up * sampling_weights[row]
                    expected_down += bend_down * sampling_weights[row]
                above = score_up, curvature_up, observed_up, expected_up
                below = score_down, curvature_down, observed_down, expected_down
                for term in range(4):
                    sums[rival, 2 * place, term] += above[term]
                    sums[rival, 2 * place + 1, term] += below[term]


@kernel
def _add_by_cell(
    rivals: Floats,
    origin: Floats,
    residuals: Floats,
    curvatures: Floats,
    sampling_weights: Floats,
    cell: Index,
    sums: Floats,
) -> None:
    for rival in range(len(rivals)):
        scores, own = rivals[rival], sums[rival]
        for row in range(len(scores)):
            gap, place = scores[row] - origin[row], np.uint32(cell[row])
            score, curvature = gap * residuals[row], gap * gap * curvatures[row]
            own[place, 0] += score
            own[place, 1] += curvature
            own[place, 2] += score * score
            own[place, 3] += curvature * sampling_weights[row]


@summing_kernel
def _score_and_weight(
    gap: Floats, residuals: Floats, weights: Floats, least: float
) -> tuple[float, float]:
    score = weight = 0.0
    for row in range(len(gap)):
        score += gap[row] * residuals[row]
        weight += weights[row] * (abs(gap[row]) > least)
    return score, weight
