"""Doubly robust scores: noisy labels whose mean on any group is that group's true effect."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from concilia.data.block import Block
from concilia.data.estimates import Estimate, estimates
from concilia.data.histogram import Span
from concilia.data.kernels import Floats
from concilia.data.table import Table
from concilia.effects.trial import outcomes_of, treated_share
from concilia.errors import InputError

_BINS = 20
_MOST_TRIMMED = 0.5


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
    overlap = _overlap(table, share, kept)
    if overlap.trimmed_share > _MOST_TRIMMED or not all(overlap.effective_rows):
        raise InputError(
            f"There is no overlap: {overlap.trimmed_share:.0%} of the rows have a propensity "
            f"outside [{kept[0]:.3g}, {kept[1]:.3g}], so the two arms cannot be compared. "
            "Leave out covariates that reveal the treatment, or keep to rows that could get either."
        )
    scored = table.with_roles(
        partial(_scored, kept),
        weight=table.roles.weight or "weight",
        extras={"treatment": "treatment", "outcome": "outcome"},
    )
    outcomes = outcomes_of(table)
    span = outcomes.label_span
    binary = outcomes.labels.whole and span.low >= 0 and span.high <= 1
    (average,) = estimates(scored.blocks, lambda block: block.labels()[np.newaxis])
    return EffectScores(scored, overlap, average, 1.0 if binary else outcomes.scale)


def _inverse_chances(kept: tuple[float, float], block: Block) -> Floats:
    """One over the chance of the treatment that each row got; zero for a trimmed row."""
    propensity = block.extra("propensity")
    chance = np.where(block.extra("treatment") == 1, propensity, 1 - propensity)
    is_kept = (propensity > kept[0]) & (propensity < kept[1])
    return np.divide(1, chance, out=np.zeros(block.rows), where=is_kept)


def _scored(kept: tuple[float, float], block: Block) -> Block:
    treatment, outcome = block.extra("treatment"), block.labels()
    mu0, mu1, inverse = block.extra("mu0"), block.extra("mu1"), _inverse_chances(kept, block)
    return block.replace(
        raw_labels=mu1 - mu0 + inverse * np.where(treatment == 1, outcome - mu1, mu0 - outcome),
        raw_weights=block.weights() * (inverse > 0),
        raw_extras={"treatment": treatment, "outcome": outcome},
    )


def _overlap(table: Table, share: float, kept: tuple[float, float]) -> Overlap:
    def look(block: Block) -> Any:
        propensity, weights = block.extra("propensity"), block.weights()
        arm, inverse = block.extra("treatment").astype(np.intp), _inverse_chances(kept, block)
        place = arm * _BINS + np.clip(propensity * _BINS, 0, _BINS - 1).astype(np.intp)
        by_arm = [np.bincount(arm, (weights * inverse) ** power, 2) for power in (0, 1, 2)]
        trimmed = np.array([np.count_nonzero(inverse == 0), weights[inverse == 0].sum()])
        histogram = np.bincount(place, weights, 2 * _BINS).reshape(2, _BINS)
        return Span.of(propensity), np.array(by_arm), trimmed, histogram

    span, (rows, total, squares), trimmed, histogram = table.blocks.sum(look)
    effective = (total / np.where(squares, squares, 1) * total).tolist()
    controls, treated = (histogram / histogram.sum(axis=1, keepdims=True)).tolist()
    return Overlap(
        treated_share=share,
        propensity_range=(span.low, span.high),
        kept_range=kept,
        trimmed_rows=int(trimmed[0]),
        trimmed_share=float(trimmed[1] / histogram.sum()),
        rows=(int(rows[0]), int(rows[1])),
        effective_rows=(effective[0], effective[1]),
        histogram=(tuple(controls), tuple(treated)),
    )
