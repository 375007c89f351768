"""`GroupIntervals`: prediction intervals that cover in every overlapping group."""

import math
import warnings
from functools import partial

import numpy as np
import polars as pl
from msgspec import Struct

from concilia.consistency.calibrator import GroupCalibrator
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
from concilia.consistency.tables import by_group
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import DataWarning
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.settings import check_number
from concilia.inputs.table import Table
from concilia.model.fitted import Model
from concilia.model.steps import (
    Interval,
)
from concilia.model.steps.interval import ENDS, middle_and_half_width
from concilia.model.steps.limits import clip_to
from concilia.model.steps.shifts import as_shifts
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

_NARROWEST_PAIR = 0.1  # Of the typical error. A factor could not widen bounds that coincide.
_LEAST_FACTOR = 1e-4  # An error of zero has no logarithm.
# Leaving a row out of the shifts does not undo its say in which groups have one. In simulations
# that cost up to two rows of coverage.
_SPARE_ROWS = 2
_PADDING = 1e-9  # Keeps labels that tie with a bound inside it, whatever the rounding.


class IntervalRecord(Struct, frozen=True):
    coverage: float


class GroupIntervals(GroupCalibrator[IntervalRecord]):
    """Prediction intervals that aim at `coverage` in every group, and reach it over all rows.

    `f` is a point prediction (one column) or a pair of bounds (two). The interval is
    middle ± half-width·Π factor of g, over the groups g that a row is in. That is half the pair's
    width, or a point prediction's typical error. The factors come from the shrunk quantile
    regression of log(|y − middle| / half-width) on the groups. Everyone's factor is then set as in
    split conformal prediction (Lei et al., 2018), at the ⌈(n + 1)·coverage⌉-th smallest score, but
    with each row scored as if it had been left out of the fit.

    With fewer than coverage / (1 − coverage) rows no finite interval can make that promise: the
    fit gives a `DataWarning`, and the intervals are infinite.

    Parameters
    ----------
    coverage : the share of labels that the intervals should hold, in (0, 1).
    depth : how many group columns an intersection may combine.
    bounds : (low, high), the label's range, to clip the intervals to.

    >>> model = GroupIntervals(coverage=0.8).fit([0] * 9, [1, -2, 3, -4, 5, -6, 7, -8, 9])
    >>> model.predict([100]).round(6).tolist()
    [[92.0, 108.0]]
    """

    record_type = IntervalRecord

    def __init__(
        self, coverage: float = 0.9, *, depth: int = 2, bounds: tuple[float, float] | None = None
    ) -> None:
        self.coverage = coverage
        self.depth = depth
        self.bounds = bounds

    def _fit_model(self, table: Table) -> Model[IntervalRecord]:
        coverage = check_number("coverage", self.coverage, 0, 1)
        data = check(table, models=(1, 2), target="quantile", bounds=self.bounds, depth=self.depth)
        least_half_width = _least_half_width(data)
        rows = data.labels.effective_rows
        level = coverage * (rows + 1) / rows
        finite = level <= 1 + 1e-12
        if finite:
            logs = _log_factors(data, least_half_width, coverage, level)
        else:
            logs = np.zeros(len(data.group_weights))
            warnings.warn(_too_few_rows(data, coverage), DataWarning, stacklevel=5)
        factors = as_shifts(logs, data.group_shares)
        interval = Interval(least_half_width=least_half_width, log_factors=factors, finite=finite)
        clips = (clip for end in ENDS for clip in clip_to(data.inputs.bounds, end))
        return Model(data.inputs, (interval, *clips), IntervalRecord(coverage), ENDS)

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and the `factor` on its width."""
        (interval,) = self.model_.steps_of(Interval)
        shifts = by_group(interval.log_factors, self.model_.inputs.grouping)
        return shifts.select("group", "share", factor=pl.col("shift").exp())


def _least_half_width(data: Dataset) -> float:
    """From the typical error: a geometric mean, which an outlier hardly moves."""
    logs, weight = data.blocks.sum(_log_errors)
    error = math.exp(logs / weight) if weight else 1e-9 * data.scale
    return error * (_NARROWEST_PAIR if data.inputs.models[1:] else 1)


def _log_errors(block: Block) -> tuple[float, float]:
    labels = block.labels()
    errors = np.abs(labels - middle_and_half_width(0.0, block)[0])
    wrong = errors > 1e-12 * np.abs(labels)  # The rest is rounding.
    weights = block.weights() * wrong
    return float(np.einsum("i,i", np.log(np.where(wrong, errors, 1)), weights)), weights.sum()


def _log_factors(data: Dataset, least_half_width: float, coverage: float, level: float) -> Floats:
    scores = data.blocks.map(partial(_scored, least_half_width))
    if scores.resident:
        scores = scores.stored()
    residuals = Residuals.of(data, scores, coverage)
    fit = shrunk_shifts(residuals)
    left_out = partial(_left_out, fit, _influences(residuals, fit), coverage)
    scores, span = residuals.data.blocks.filter(left_out)
    if np.isfinite(fit.penalty[1:]).any():
        level = min(level + _SPARE_ROWS / data.labels.effective_rows, 1.0)
    (margin,) = quantiles(scores, residuals_and_weights, [level], span)
    logs = residuals.restore(fit.shifts)
    logs[0] += margin * residuals.unit + _PADDING
    return logs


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


def _scored(least_half_width: float, block: Block) -> Block:
    middle, half_width = middle_and_half_width(least_half_width, block)
    logs = np.log(np.maximum(np.abs(block.labels() - middle) / half_width, _LEAST_FACTOR))
    return with_residuals(block.replace(raw_scores=[logs]), logs)


def _too_few_rows(data: Dataset, coverage: float) -> str:
    rows = f"{data.rows:,}"
    if data.weighted:
        rows += f", which the weights make worth {data.labels.effective_rows:,.1f}"
    return (
        f"The sample is too small for a coverage of {coverage:g}: that needs at least "
        f"{math.ceil(coverage / (1 - coverage) - 1e-9):,} rows, and it has {rows}. The intervals "
        "are infinite. Fit on more rows, or ask for less coverage."
    )
