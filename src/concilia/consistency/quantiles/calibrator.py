"""`GroupQuantileCalibrator`: predictions that are the same quantile in every overlapping group."""

import math

import polars as pl
from msgspec import Struct

from concilia.consistency.calibrator import GroupCalibrator
from concilia.consistency.quantiles.iterative import patch_quantiles
from concilia.consistency.quantiles.labels import check_enough_rows
from concilia.consistency.quantiles.regression import exact_shifts, shrunk_shifts
from concilia.consistency.quantiles.residuals import Residuals, with_residuals
from concilia.consistency.tables import shift_rounds, shift_table
from concilia.engine.block import Block
from concilia.inputs.dataset import check
from concilia.inputs.settings import check_choice, check_number
from concilia.inputs.table import Table
from concilia.model.fitted import Model
from concilia.model.steps import (
    Shifts,
    ShiftsInTurn,
    Snap,
)
from concilia.model.steps.limits import clip_to
from concilia.model.steps.shifts import as_shifts
from concilia.stats.bounds import Bounds

_DIGITS = 8  # Of a round number, counted from the largest shift.
_IF_TOO_FEW_ROWS = (
    "The result rests on the most extreme row, and new labels will pass it too often. Fit on more "
    "rows, or ask for a quantile nearer to 0.5."
)


class QuantileRecord(Struct, frozen=True):
    quantile: float
    coverages: tuple[float, ...] = ()  # Of the iterative solver: each round's group, before it.
    losses: tuple[float, ...] = ()  # The mean pinball loss after each round.


class GroupQuantileCalibrator(GroupCalibrator[QuantileRecord]):
    """Shift a model's scores so that they are the q-quantile of the label in every group at once.

    The prediction is p = f + Σ shift of g, over the groups g that a row is in; f may be a point
    prediction or a quantile. The aim is quantile consistency (Jung et al., *Batch Multivalid
    Conformal Prediction*, 2023): μ(g)·(P[y ≤ p | g] − q)² ≤ α for every g, where μ is the group's
    share of the weight. With tied labels it is P[y < p | g] ≤ q ≤ P[y ≤ p | g].

    With fewer than q / (1 − q) rows, or (1 − q) / q, the fit gives a `DataWarning`.

    Parameters
    ----------
    quantile : q, in (0, 1).
    solver : "shrunk" shrinks each shift by its evidence, and is the best on new rows. "exact"
        leaves no error on the fitting rows, and so fits their noise too. "iterative" patches the
        worst group until the fitting rows are within `tolerance`, and keeps a `transcript_`.
    tolerance : α, for the iterative solver.
    depth : how many group columns an intersection may combine.
    bounds : (low, high), the label's range, to clip the predictions to. Scores may lie outside it.
        By default, a fit without a negative label gives no negative prediction.

    >>> f, y, groups = [10] * 6, [9, 11, 12, 5, 15, 30], {"sex": ["F", "F", "F", "M", "M", "M"]}
    >>> model = GroupQuantileCalibrator(0.5, solver="exact").fit(f, y, groups=groups)
    >>> model.predict([10, 10], groups={"sex": ["F", "M"]}).tolist()
    [11.0, 15.0]
    """

    record_type = QuantileRecord

    def __init__(
        self,
        quantile: float = 0.9,
        solver: str = "shrunk",
        tolerance: float = 1e-5,
        *,
        depth: int = 2,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        self.quantile = quantile
        self.solver = solver
        self.tolerance = tolerance
        self.depth = depth
        self.bounds = bounds

    def _fit_model(self, table: Table) -> Model[QuantileRecord]:
        quantile = check_number("quantile", self.quantile, 0, 1)
        solver = check_choice("solver", self.solver, ("shrunk", "exact", "iterative"))
        tolerance = check_number("tolerance", self.tolerance, 0)
        data = check(table, models=(1, 1), target="quantile", bounds=self.bounds, depth=self.depth)
        what = f"the {quantile:g} quantile"
        check_enough_rows(data, max(quantile, 1 - quantile), what, _IF_TOO_FEW_ROWS)
        residuals = Residuals.of(data, data.blocks.map(_less_score), quantile)
        step: Shifts | ShiftsInTurn
        if solver == "iterative":
            shifts, coverages, losses = patch_quantiles(residuals, tolerance)
            step = ShiftsInTurn(source=0, shifts=shifts, bounds=Bounds())
            record = QuantileRecord(quantile, coverages, losses)
        else:
            exact = solver == "exact"
            amounts = exact_shifts(residuals) if exact else shrunk_shifts(residuals).shifts
            step = Shifts(source=0, shifts=as_shifts(residuals.restore(amounts), data.group_shares))
            record = QuantileRecord(quantile)
        largest = max([residuals.unit, *(abs(shift.amount) for shift in step.shifts)])
        snap = Snap(decimals=_DIGITS - math.ceil(math.log10(largest) + 1e-6))
        # No label lies beyond the bounds, so one clip at the end keeps every group's quantile.
        return Model(data.inputs, (step, snap, *clip_to(data.inputs.bounds)), record)

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and its `shift`, weightiest first."""
        return shift_table(self.model_)

    @property
    def transcript_(self) -> pl.DataFrame:
        """The iterative solver's rounds: coverage and violation before each, pinball loss after.

        The other solvers take no rounds, so their transcript has no rows.
        """
        record = self.model_.record
        return (
            shift_rounds(self.model_)
            .with_columns(coverage=pl.Series(record.coverages, dtype=pl.Float64))
            .with_columns(
                violation=pl.col("share") * (pl.col("coverage") - record.quantile) ** 2,
                pinball=pl.Series(record.losses, dtype=pl.Float64),
            )
        )


def _less_score(block: Block) -> Block:
    return with_residuals(block, block.labels() - block.score(0))
