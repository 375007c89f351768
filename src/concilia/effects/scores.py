"""Doubly robust scores: noisy labels whose mean on any group is that group's true effect."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec import Struct

from concilia.effects.trial import treated_share
from concilia.engine.block import Block
from concilia.engine.kernels import Floats, kernel
from concilia.errors import InputError
from concilia.inputs.table import Table
from concilia.stats.estimates import Estimate, estimates
from concilia.stats.losses import Loss, squared_errors
from concilia.stats.moments import Moments
from concilia.stats.noise import effective_rows
from concilia.stats.ranges import Span

_BINS = 20
_MOST_TRIMMED = 0.5

DOUBLY_ROBUST_LOSS = Loss("doubly robust loss", "loss", squared_errors, mostly_noise=True)


class Overlap(Struct, frozen=True):
    """How alike the treated and the controls are. Pairs are (controls, treated)."""

    treated_share: float
    propensity_range: tuple[float, float]
    kept_range: tuple[float, float]  # Rows with a propensity outside it are trimmed.
    trimmed_rows: int
    trimmed_share: float
    rows: tuple[int, int]
    effective_rows: tuple[float, float]  # Kish's, of the inverse-propensity weights after trimming.
    histogram: tuple[tuple[float, ...], tuple[float, ...]]  # Shares, over equal bins of [0, 1].


@dataclass(frozen=True)
class EffectScores:
    table: Table  # Its labels are the scores, and trimmed rows weigh nothing.
    overlap: Overlap
    average_effect: Estimate
    scale: float  # Of the outcome.


def effect_scores(table: Table, trim: float) -> EffectScores:
    """ψ = μ1 − μ0 + T(y − μ1)/e − (1 − T)(y − μ0)/(1 − e), and the overlap."""
    share = treated_share(table)
    # Relative to each arm's share, so that a trial that treats one in a hundred loses no row.
    kept = 2 * trim * share, 1 - 2 * trim * (1 - share)
    blocks, (by_arm, propensities, outcomes, span) = table.blocks.filter(partial(_scored, kept))
    overlap = _overlap(by_arm, share, propensities, kept)
    if overlap.trimmed_share > _MOST_TRIMMED or not all(overlap.effective_rows):
        raise InputError(
            f"There is no overlap: {overlap.trimmed_share:.0%} of the rows have a propensity "
            f"outside [{kept[0]:.3g}, {kept[1]:.3g}], so the two arms cannot be compared. "
            "Leave out covariates that reveal the treatment, or keep to rows that could get either."
        )
    extras = {"treatment": "treatment", "outcome": "outcome"}
    roles = replace(table.roles, weight=table.roles.weight or "weight", extras=extras)
    (average,) = estimates(blocks, lambda block: block.labels()[np.newaxis])
    binary = outcomes.whole and span.low >= 0 and span.high <= 1
    return EffectScores(Table(roles, blocks), overlap, average, 1.0 if binary else outcomes.scale)


def _scored(
    kept: tuple[float, float], block: Block
) -> tuple[Block, tuple[Floats, Span, Moments, Span]]:
    outcome, weights = block.labels(), block.weights()
    treatment, propensity, mu0, mu1 = map(block.extra, ("treatment", "propensity", "mu0", "mu1"))
    out, by_arm = np.empty((2, block.rows)), np.zeros((2, 5 + _BINS))
    _score_rows(outcome, weights, treatment, propensity, mu0, mu1, kept, out, by_arm)
    extras = {"treatment": block.raw_extras["treatment"], "outcome": block.raw_labels}
    scored = block.replace(raw_labels=out[0], raw_weights=out[1], raw_extras=extras)
    return scored, (by_arm, Span.of(propensity), Moments.of(outcome, weights), Span.of(outcome))


def _overlap(by_arm: Floats, share: float, span: Span, kept: tuple[float, float]) -> Overlap:
    (rows, total, squares, trimmed_rows, trimmed), histogram = by_arm[:, :5].T, by_arm[:, 5:]
    effective = effective_rows(total, np.where(squares, squares, 1)).tolist()
    controls, treated = (histogram / histogram.sum(axis=1, keepdims=True)).tolist()
    return Overlap(
        treated_share=share,
        propensity_range=(span.low, span.high),
        kept_range=kept,
        trimmed_rows=int(trimmed_rows.sum()),
        trimmed_share=float(trimmed.sum() / histogram.sum()),
        rows=(int(rows[0]), int(rows[1])),
        effective_rows=(effective[0], effective[1]),
        histogram=(tuple(controls), tuple(treated)),
    )


@kernel
def _score_rows(
    outcome: Floats,
    weights: Floats,
    treatment: Floats,
    propensity: Floats,
    mu0: Floats,
    mu1: Floats,
    kept: tuple[float, float],
    out: Floats,
    by_arm: Floats,
) -> None:
    """Write each row's score and weight, and add it to its arm's sums, as `_overlap` reads them."""
    for row in range(len(outcome)):
        treated, chance, weight = treatment[row], propensity[row], weights[row]
        is_kept = kept[0] < chance < kept[1]
        inverse = 1 / (treated * chance + (1 - treated) * (1 - chance)) if is_kept else 0.0
        surprise = treated * (outcome[row] - mu1[row]) - (1 - treated) * (outcome[row] - mu0[row])
        out[0, row], out[1, row] = mu1[row] - mu0[row] + inverse * surprise, weight * is_kept
        arm = np.uint32(treated)
        by_arm[arm, 0] += 1
        by_arm[arm, 1] += weight * inverse
        by_arm[arm, 2] += (weight * inverse) ** 2
        by_arm[arm, 3] += not is_kept
        by_arm[arm, 4] += weight * (not is_kept)
        by_arm[arm, 5 + int(min(max(chance * _BINS, 0.0), _BINS - 1.0))] += weight
