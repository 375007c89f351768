"""`GroupIntervals`: prediction intervals that cover in every overlapping group."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from concilia.consistency.calibrator import GroupCalibrator, GroupModel
from concilia.consistency.means.regression import GroupShifts
from concilia.consistency.quantiles.interior_point import beliefs_on_path
from concilia.consistency.quantiles.regression import Shrunk, shrunk_shifts
from concilia.consistency.quantiles.residuals import Residuals, bare, labels_and_weights, pinball
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.errors import DataWarning
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.settings import check_number
from concilia.inputs.table import bind
from concilia.model.estimator import Step
from concilia.stats.bounds import Bounds
from concilia.stats.quantiles import quantiles
from concilia.stats.ranges import Span

_NARROWEST_PAIR = 0.1  # Of the typical error. A factor could not widen bounds that coincide.
_LEAST_FACTOR = 1e-4  # An error of zero has no logarithm.
# Leaving a row out of the shifts does not undo its say in which groups have one. In simulations
# that cost up to two rows of coverage.
_SPARE_ROWS = 2
_PADDING = 1e-9  # Keeps labels that tie with a bound inside it, whatever the rounding.


class ScaledIntervals(GroupModel, frozen=True):
    """Middle ± reach·factor. A pair's reach is half its width, and at least `least_reach`."""

    coverage: float
    least_reach: float
    log_factors: GroupShifts
    bounded: bool = True  # False if the sample was too small for any finite interval.

    def __post_init__(self) -> None:
        self.log_factors.check(self.inputs.grouping)
        if len(self.inputs.models) not in (1, 2) or not self.least_reach > 0:
            raise ValueError("the intervals have no prediction or pair of bounds to start from")

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("lower", "upper")

    def fill(self, block: Block, out: Floats) -> None:
        middle, reach = _middle_and_reach(self.least_reach, block)
        logs = self.log_factors.apply(np.zeros(block.rows), block)
        reach = reach * np.exp(logs) if self.bounded else math.inf
        np.subtract(middle, reach, out=out[0])
        np.add(middle, reach, out=out[1])
        np.clip(out, self.inputs.bounds.low, self.inputs.bounds.high, out=out)

    def steps(self, row: Block) -> Iterator[Step]:
        middle, reach = (np.ravel(value)[0] for value in _middle_and_reach(self.least_reach, row))
        names = self.inputs.models
        start = f"middle of {' and '.join(names)}" if names[1:] else f"score of {names[0]}"
        for output, sign in zip(self.outputs, (-1, 1), strict=True):
            yield Step(start, middle, output)
            if not self.bounded:
                yield Step("too few fitting rows for a bound", sign * math.inf, output)
                continue
            yield Step(
                "half the width" if names[1:] else "typical error", middle + sign * reach, output
            )
            for step in self.log_factors.steps(0.0, row, self.grouping):
                yield Step(step.description, middle + sign * reach * np.exp(step.value), output)


class GroupIntervals(GroupCalibrator[ScaledIntervals]):
    """Prediction intervals that aim at `coverage` in every group, and reach it over all rows.

    `f` is a point prediction (one column) or a pair of bounds (two). The interval is
    middle ± reach·Π factor of g, over the groups g that a row is in. The reach is half the pair's
    width, or a point prediction's typical error. The factors come from the shrunk quantile
    regression of log(|y − middle| / reach) on the groups. Everyone's factor is then set as in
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

    model_type = ScaledIntervals

    def __init__(
        self, coverage: float = 0.9, *, depth: int = 2, bounds: tuple[float, float] | None = None
    ) -> None:
        self.coverage = coverage
        self.depth = depth
        self.bounds = bounds

    def fit(self, f: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the factors from rows that the model behind `f` was not trained on."""
        coverage = check_number("coverage", self.coverage, 0, 1)
        table = bind(f, y, sample_weight=sample_weight, groups=groups)
        data = check(table, models=(1, 2), target="quantile", bounds=self.bounds, depth=self.depth)
        least_reach = _least_reach(data)
        rows = data.labels.effective_rows
        level = coverage * (rows + 1) / rows
        bounded = level <= 1 + 1e-12
        if bounded:
            logs = _log_factors(data, least_reach, coverage, level)
        else:
            logs = np.zeros(len(data.group_weights))
            warnings.warn(_too_few_rows(data, coverage), DataWarning, stacklevel=2)
        factors = GroupShifts.of(data, logs, Bounds())
        self._model = ScaledIntervals(data.inputs, coverage, least_reach, factors, bounded)
        return self

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and the `factor` on its width."""
        shifts = self.model_.log_factors.table(self.model_.grouping)
        return shifts.select("group", "share", factor=pl.col("shift").exp())


def _least_reach(data: Dataset) -> float:
    """From the typical error: a geometric mean, which an outlier hardly moves."""
    logs, weight = data.blocks.sum(_log_errors)
    error = math.exp(logs / weight) if weight else 1e-9 * data.scale
    return error * (_NARROWEST_PAIR if data.inputs.models[1:] else 1)


def _log_errors(block: Block) -> tuple[float, float]:
    labels = block.labels()
    errors = np.abs(labels - _middle_and_reach(0.0, block)[0])
    wrong = errors > 1e-12 * np.abs(labels)  # The rest is rounding.
    weights = block.weights() * wrong
    return float(np.einsum("i,i", np.log(np.where(wrong, errors, 1)), weights)), weights.sum()


def _log_factors(data: Dataset, least_reach: float, coverage: float, level: float) -> Floats:
    scores = data.blocks.map(partial(_scored, least_reach))
    if scores.resident:
        scores = scores.stored()
    residuals = Residuals.of(replace(data, blocks=scores), coverage)
    fit = shrunk_shifts(residuals)
    left_out = partial(_left_out, fit, _influences(residuals, fit), coverage)
    scores, span = residuals.data.blocks.filter(left_out)
    if np.isfinite(fit.penalty[1:]).any():
        level = min(level + _SPARE_ROWS / data.labels.effective_rows, 1.0)
    (margin,) = quantiles(scores, labels_and_weights, [level], span)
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
    scores, weights = block.labels(), block.weights()
    shifted = scores - block.cells.effects(shifts).take(block.cell)
    return pinball(scores, weights, coverage), pinball(shifted, weights, coverage)


def _left_out(fit: Shrunk, influences: Floats, coverage: float, block: Block) -> tuple[Block, Span]:
    """Each row's score without its own upward pull on its groups' shifts."""
    by_cell = block.cells.effects(np.array([fit.shifts, influences]))
    shift, influence = by_cell.take(block.cell, axis=1)
    scores, weights = block.labels() - shift, block.weights()
    pull = np.maximum(beliefs_on_path(scores, fit.smoothing) - (1 - coverage), 0)
    return bare(block, scores + pull * weights * influence, weights)


def _scored(least_reach: float, block: Block) -> Block:
    middle, reach = _middle_and_reach(least_reach, block)
    logs = np.log(np.maximum(np.abs(block.labels() - middle) / reach, _LEAST_FACTOR))
    return block.replace(raw_scores=[logs], raw_labels=logs)


def _middle_and_reach(least_reach: float, block: Block) -> tuple[Floats, Floats | float]:
    if len(block.raw_scores) == 1:
        return block.score(0), least_reach
    first, second = block.score(0), block.score(1)
    return (first + second) / 2, np.maximum(np.abs(second - first) / 2, least_reach)


def _too_few_rows(data: Dataset, coverage: float) -> str:
    rows = f"{data.rows:,}"
    if data.weighted:
        rows += f", which the weights make worth {data.labels.effective_rows:,.1f}"
    return (
        f"The sample is too small for a coverage of {coverage:g}: that needs at least "
        f"{math.ceil(coverage / (1 - coverage) - 1e-9):,} rows, and it has {rows}. The intervals "
        "are infinite. Fit on more rows, or ask for less coverage."
    )
