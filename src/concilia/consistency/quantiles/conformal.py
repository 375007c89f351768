"""The groups' factors on an interval's width, and everyone's by conformal prediction."""

from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from concilia.consistency.quantiles.interior_point import duals_on_path
from concilia.consistency.quantiles.regression import Shrunk, shrunk_shifts
from concilia.consistency.quantiles.residuals import (
    Residuals,
    pinball,
    residuals_and_weights,
    residuals_of,
    residuals_only,
    with_residuals,
)
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import Dataset
from concilia.model.steps import Interval
from concilia.model.steps.shifts import as_shifts
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

_LEAST_FACTOR = 1e-4  # An error of zero has no logarithm.
# Leaving a row out of the shifts does not undo its say in which groups have one. In simulations
# that cost up to two rows of coverage.
_SPARE_ROWS_OF_GROUPS = 2
_PADDING = 1e-9  # Keeps labels that tie with a bound inside it, whatever the rounding.


class GroupFactors(NamedTuple):
    """The shrunk quantile regression of log(|y − centre| / half-width) on the groups."""

    interval: Interval  # Without the factors.
    residuals: Residuals
    fit: Shrunk

    @classmethod
    def of(cls, data: Dataset, interval: Interval, coverage: float) -> "GroupFactors":
        scores = data.blocks.map(partial(_scored, interval))
        if scores.resident:
            scores = scores.stored()
        residuals = Residuals.of(data, scores, coverage)
        return cls(interval, residuals, shrunk_shifts(residuals))

    @property
    def corrects_groups(self) -> bool:
        return bool(np.isfinite(self.fit.penalty[1:]).any())

    def relative(self) -> Interval:
        """With the factors of all groups but everyone."""
        return self._with_logs(np.append(0.0, self.fit.shifts[1:] * self.residuals.unit))

    def conformal(self, spare_rows: float = 0.0) -> Interval:
        """With everyone's factor at the rank of split conformal prediction, plus `spare_rows`."""
        _, residuals, fit = self
        data, coverage = residuals.data, residuals.quantile
        left_out = partial(_left_out, fit, _influences(residuals, fit), coverage)
        scores, span = data.blocks.filter(left_out)
        spare_rows += _SPARE_ROWS_OF_GROUPS if self.corrects_groups else 0
        level = min(coverage + (coverage + spare_rows) / data.labels.effective_rows, 1.0)
        (margin,) = quantiles(scores, residuals_and_weights, [level], span)
        logs = residuals.restore(fit.shifts)
        logs[0] += margin * residuals.unit + _PADDING
        return self._with_logs(logs)

    def _with_logs(self, logs: Floats) -> Interval:
        factors = as_shifts(logs, self.residuals.data.group_shares)
        return structs.replace(self.interval, log_factors=factors)


def _influences(residuals: Residuals, fit: Shrunk) -> Floats:
    """How far a unit of one row's pull moves each group's shift.

    Each group is taken by itself. Overlapping groups share the move between them, so the sum
    errs on the wide side. Everyone's shift moves all scores alike, which the margin undoes.
    """
    data = residuals.data
    before, after = data.blocks.sum(partial(_losses, fit.shifts, residuals.quantile))
    density = before / after if after else 1.0  # The scores crowd together as the loss falls.
    others = np.maximum(data.group_weights - data.weight / data.labels.effective_rows, 0)
    outside = 1 - data.group_weights / data.weight
    return np.append(0.0, outside[1:] / (density * others + fit.penalty)[1:])


def _losses(shifts: Floats, coverage: float, block: Block) -> tuple[float, float]:
    scores, weights = residuals_of(block), block.weights()
    shifted = scores - block.cells.effects(shifts).take(block.cell)
    return pinball(scores, weights, coverage), pinball(shifted, weights, coverage)


def _left_out(fit: Shrunk, influences: Floats, coverage: float, block: Block) -> tuple[Block, Span]:
    """Each row's score without its own upward pull on its groups' shifts."""
    by_cell = block.cells.effects(np.array([fit.shifts, influences]))
    shift, influence = by_cell.take(block.cell, axis=1)
    scores, weights = residuals_of(block) - shift, block.weights()
    pull = np.maximum(duals_on_path(scores, fit.smoothing) - (1 - coverage), 0)
    return residuals_only(block, scores + pull * weights * influence, weights)


def _scored(interval: Interval, block: Block) -> Block:
    centre, half_width = interval.centre_and_half_width(block)
    logs = np.log(np.maximum(np.abs(block.labels() - centre) / half_width, _LEAST_FACTOR))
    return with_residuals(block.replace(raw_scores=[logs]), logs)
