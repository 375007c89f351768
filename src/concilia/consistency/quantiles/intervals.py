"""`GroupIntervals`: prediction intervals that cover in every overlapping group."""

import math

import numpy as np
import polars as pl
from msgspec import Struct, structs

from concilia.consistency.calibrator import GroupCalibrator
from concilia.consistency.quantiles.interval_fit import fit_interval, middles
from concilia.consistency.quantiles.labels import (
    check_enough_rows,
    negative_share_to_leave_out,
)
from concilia.consistency.tables import by_group
from concilia.engine.block import Block
from concilia.inputs.dataset import Dataset, check
from concilia.inputs.settings import check_number
from concilia.inputs.table import Table
from concilia.model.fitted import Model
from concilia.model.steps import Interval
from concilia.model.steps.interval import ENDS
from concilia.model.steps.limits import clip_to
from concilia.stats.bounds import Bounds

_NARROWEST_PAIR = 0.1  # Of the typical error. A factor could not widen bounds that coincide.
_IF_TOO_FEW_ROWS = "The intervals are infinite. Fit on more rows, or ask for less coverage."


class IntervalRecord(Struct, frozen=True):
    coverage: float


class GroupIntervals(GroupCalibrator[IntervalRecord]):
    """Prediction intervals that aim at `coverage` in every group, and reach it over all rows.

    `f` is a point prediction (one column) or a pair of bounds (two, in either order). The interval
    is centre ± half-width·Π factor of g, over the groups g that a row is in. The centre starts at
    the prediction or the pair's middle, and the half-width at the typical error or half the pair's
    width. Where the misses show that errors are skewed, or grow with the prediction, both follow
    the prediction along joined lines. The factors come from the shrunk quantile regression of
    log(|y − centre| / half-width) on the groups. Everyone's factor is then set as in split
    conformal prediction (Lei et al., 2018), at the ⌈(n + 1)·coverage⌉-th smallest score, with an
    allowance for whatever else was fitted on the same rows.

    With fewer than coverage / (1 − coverage) rows no finite interval can make that promise: the
    fit gives a `DataWarning`, and the intervals are infinite.

    Parameters
    ----------
    coverage : the share of labels that the intervals should hold, in (0, 1).
    depth : how many group columns an intersection may combine.
    bounds : (low, high), the label's range, to clip the intervals to. Scores may lie outside it.
        By default, a fit without a negative label gives no negative end.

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

    def _fit_model(self, table: Table, *, shaped: bool = True) -> Model[IntervalRecord]:
        coverage = check_number("coverage", self.coverage, 0, 1)
        data = check(table, models=(1, 2), target="quantile", bounds=self.bounds, depth=self.depth)
        bounds = data.inputs.bounds
        interval = Interval(least_half_width=_least_half_width(data))
        if check_enough_rows(data, coverage, f"a coverage of {coverage:g}", _IF_TOO_FEW_ROWS):
            left_out = negative_share_to_leave_out(data, coverage) if self.bounds is None else 0
            bounds = Bounds(0.0) if left_out else bounds
            interval = fit_interval(data, interval, coverage + left_out, bounds.low, shaped)
        else:
            interval = structs.replace(interval, finite=False)
        clips = (clip for end in ENDS for clip in clip_to(bounds, end))
        return Model(data.inputs, (interval, *clips), IntervalRecord(coverage), ENDS)

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and the `factor` on its width."""
        (interval,) = self.model_.steps_of(Interval)
        shifts = by_group(interval.log_factors, self.model_.inputs.grouping)
        return shifts.select("group", "share", factor=pl.col("shift").exp())

    @property
    def shape_(self) -> pl.DataFrame:
        """The `offset` of the centre and the `half_width` at each `score`, before the factors.

        For a pair of bounds the score is their middle, and the unit is half their width. It has no
        rows if the intervals are symmetric and their width does not follow the score.
        """
        (interval,) = self.model_.steps_of(Interval)
        unit = interval.least_half_width if len(self.models_) == 1 else 1
        rows = [(knot.middle, knot.offset * unit, knot.factor * unit) for knot in interval.knots]
        schema = {"score": float, "offset": float, "half_width": float}
        return pl.DataFrame(rows, schema, orient="row")


def one_width_for_all(estimator: GroupIntervals, table: Table) -> Model[IntervalRecord]:
    """Plain split conformal prediction with the estimator's settings, to compare it with."""
    return estimator._fit_model(table.without_groups(), shaped=False)


def _least_half_width(data: Dataset) -> float:
    """From the typical error: a geometric mean, which an outlier hardly moves."""
    logs, weight = data.blocks.sum(_log_errors)
    error = math.exp(logs / weight) if weight else 1e-9 * data.scale
    return error * (_NARROWEST_PAIR if data.inputs.models[1:] else 1)


def _log_errors(block: Block) -> tuple[float, float]:
    labels = block.labels()
    errors = np.abs(labels - middles(block))
    wrong = errors > 1e-12 * np.abs(labels)  # The rest is rounding.
    weights = block.weights() * wrong
    return float(np.einsum("i,i", np.log(np.where(wrong, errors, 1)), weights)), weights.sum()
