"""The two passes of a round of the contest, as the sums that they take of one block."""

import numpy as np

from concilia.engine.block import Block
from concilia.engine.cells import Index
from concilia.engine.kernels import Floats, floats, kernel, summing_kernel
from concilia.model.steps.patches import Challenge
from concilia.reconcile.consensus.blend_sums import products
from concilia.reconcile.consensus.patched_blend import PatchedBlend

_CHUNK = 1024  # Rows that stay in the first-level cache while every size of gap is tried.


def challenge_sums(
    fit: PatchedBlend, sizes: Floats, binary: bool, scale: float, block: Block
) -> tuple[Floats, Floats]:
    """For each gap x, Σ w·x·r, Σ w·x² and Σ (w·x)²·v; and for all rows, Σ w·error² and Σ (w·r)².

    r is the residual, and v estimates a label's variance, in units of the `scale` squared. It is
    r², so that a few wild rows are no evidence. For `binary` labels it is the mean of that and of
    p(1 − p), so that a fit's own error on a small group does not pass for noise.

    The first result has the shape (rivals, regions, 3). The rivals are the models, the mean and
    the shift. The regions are the groups, then above and below each of the rival's `sizes` of gap.
    """
    scores, labels, weights = block.scores(), block.labels(), block.weights()
    block = block.replace(raw_scores=scores)
    blended, patched, clipped = fit.values(block)
    by_row = np.empty((2, block.rows))
    totals = np.array(_row_terms(patched, clipped, labels, weights, binary, 1 / scale, *by_row))
    mean, _ = fit.patches.rival_and_origin(block, blended, "mean")
    ones, zeros = fit.patches.rival_and_origin(block, blended, "shift")
    sets = [
        (scores, blended, sizes[:-2]),
        (mean[np.newaxis], blended, sizes[-2:-1]),
        (ones[np.newaxis], zeros, sizes[-1:]),
    ]
    return np.concatenate([_region_sums(block, by_row, *rivals) for rivals in sets]), totals


def gap_products(
    fit: PatchedBlend, challenges: list[Challenge], rounding: float, block: Block
) -> tuple[Floats, Floats]:
    """The products of some gaps and the blend's residual, and the weight that each gap moves."""
    block = block.replace(raw_scores=block.scores())
    blended, weights = fit.values(block)[0], block.weights()
    gaps = floats(fit.gaps(block, blended, challenges))
    sums = products(gaps, np.zeros(block.rows), block.labels() - blended, weights).pairs
    least = [0.0 if c.rival == "shift" else float(rounding) for c in challenges]
    return sums, np.array([_moved_weight(weights, *each) for each in zip(gaps, least, strict=True)])


def _region_sums(
    block: Block, by_row: Floats, rivals: Floats, origin: Floats, sizes: Floats
) -> Floats:
    columns = rivals, origin, by_row[0], by_row[1], block.weights()
    by_gap = np.zeros((len(rivals), 2 * sizes.shape[1], 3))
    _add_by_gap(*columns, floats(sizes), by_gap)
    if block.cells.layout.groups == 1:  # The first size is zero, so its two sides make up everyone.
        return np.hstack([by_gap[:, :1] + by_gap[:, 1:2], by_gap])
    by_cell = np.zeros((len(rivals), len(block.cells), 3))
    _add_by_cell(*columns, block.cell, by_cell)
    by_group = [block.cells.totals(sums.T).T for sums in by_cell]
    return np.hstack([by_group, by_gap])


@summing_kernel
def _row_terms(
    patched: Floats,
    clipped: Floats,
    labels: Floats,
    weights: Floats,
    binary: bool,
    unit: float,
    pulls: Floats,
    variances: Floats,
) -> tuple[float, float]:
    loss = squared_pulls = 0.0
    for row in range(len(labels)):
        weight, score = weights[row], clipped[row]
        pulls[row] = pull = weight * (labels[row] - patched[row])
        observed, expected = (pull * unit) ** 2, weight * weight * score * (1 - score)
        variances[row] = (observed + expected) / 2 if binary else observed
        loss += weight * (labels[row] - score) ** 2
        squared_pulls += pull * pull
    return loss, squared_pulls


@summing_kernel
def _add_by_gap(
    rivals: Floats,
    origin: Floats,
    pulls: Floats,
    variances: Floats,
    weights: Floats,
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
                score_up = curvature_up = noise_up = score_down = curvature_down = noise_down = 0.0
                for row in range(start, stop):
                    gap = rivals[rival, row] - origin[row]
                    up, down = gap - size, gap + size
                    up, down = up if up > 0 else 0.0, down if down < 0 else 0.0
                    up_squared, down_squared = up * up, down * down
                    score_up += up * pulls[row]
                    score_down += down * pulls[row]
                    curvature_up += up_squared * weights[row]
                    curvature_down += down_squared * weights[row]
                    noise_up += up_squared * variances[row]
                    noise_down += down_squared * variances[row]
                totals = score_up, curvature_up, noise_up, score_down, curvature_down, noise_down
                for term in range(6):
                    sums[rival, 2 * place + term // 3, term % 3] += totals[term]


@kernel
def _add_by_cell(
    rivals: Floats,
    origin: Floats,
    pulls: Floats,
    variances: Floats,
    weights: Floats,
    cell: Index,
    sums: Floats,
) -> None:
    for rival in range(len(rivals)):
        scores, own = rivals[rival], sums[rival]
        for row in range(len(scores)):
            gap, place = scores[row] - origin[row], np.uint32(cell[row])
            own[place, 0] += gap * pulls[row]
            own[place, 1] += gap * gap * weights[row]
            own[place, 2] += gap * gap * variances[row]


@summing_kernel
def _moved_weight(weights: Floats, gap: Floats, least: float) -> float:
    """The weight of the rows on which a gap is more than rounding."""
    total = 0.0
    for row in range(len(gap)):
        total += weights[row] * (abs(gap[row]) > least)
    return total
