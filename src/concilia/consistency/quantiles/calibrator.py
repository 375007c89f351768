"""`GroupQuantileCalibrator`: predictions that are the same quantile in every overlapping group."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from concilia.consistency.calibrator import GroupCalibrator, GroupModel
from concilia.consistency.means.regression import GroupShifts
from concilia.consistency.quantiles.iterative import patch_quantiles
from concilia.consistency.quantiles.regression import exact_shifts, shrunk_shifts
from concilia.consistency.quantiles.residuals import Residuals
from concilia.engine.block import Block
from concilia.engine.kernels import Floats, kernel
from concilia.inputs.dataset import check
from concilia.inputs.settings import check_choice, check_number
from concilia.inputs.table import bind
from concilia.model.estimator import Step
from concilia.stats.bounds import Bounds

_DIGITS = 8  # Of a round number, counted from the largest shift.


class ShiftedQuantiles(GroupModel, frozen=True):
    quantile: float
    correction: GroupShifts
    # Score plus shift can miss the label that it should equal by a last digit, and with it all
    # the rows that tie there. So a prediction within a hair of a round number becomes it.
    decimals: int
    coverages: tuple[float, ...] = ()  # Of the iterative solver: each round's group, before it.
    losses: tuple[float, ...] = ()  # The mean pinball loss after each round.

    def __post_init__(self) -> None:
        self.correction.check(self.inputs.grouping)
        rounds = len(self.correction.shifts) * self.correction.in_turn
        if not len(self.coverages) == len(self.losses) == rounds:
            raise ValueError("the transcript does not match the rounds")

    def fill(self, block: Block, out: Floats) -> None:
        shifted = self._rounded(self.correction.apply(block.score(0), block))
        # Once, at the end: no label lies beyond the bounds, so every group's quantile still holds.
        np.clip(shifted, self.inputs.bounds.low, self.inputs.bounds.high, out=out[0])

    def steps(self, row: Block) -> Iterator[Step]:
        yield Step(f"score of {self.inputs.models[0]}", row.score(0)[0])
        for step in self.correction.steps(row.score(0)[0], row, self.grouping):
            yield Step(step.description, self._rounded(np.array([step.value]))[0])

    def _rounded(self, values: Floats) -> Floats:
        _round(values, 10.0 ** min(max(self.decimals, 0), 308))
        return values


class GroupQuantileCalibrator(GroupCalibrator[ShiftedQuantiles]):
    """Shift a model's scores so that they are the q-quantile of the label in every group at once.

    The prediction is p = f + Σ shift of g, over the groups g that a row is in; f may be a point
    prediction or a quantile. The aim is quantile consistency (Jung et al., *Batch Multivalid
    Conformal Prediction*, 2023): μ(g)·(P[y ≤ p | g] − q)² ≤ α for every g, where μ is the group's
    share of the weight. With tied labels it is P[y < p | g] ≤ q ≤ P[y ≤ p | g].

    Parameters
    ----------
    quantile : q, in (0, 1).
    solver : "shrunk" shrinks each shift by its evidence, and is the best on new rows. "exact"
        leaves no error on the fitting rows, and so fits their noise too. "iterative" patches the
        worst group until the fitting rows are within `tolerance`, and keeps a `transcript_`.
    tolerance : α, for the iterative solver.
    depth : how many group columns an intersection may combine.
    bounds : (low, high), the label's range, to clip the predictions to.

    >>> f, y, groups = [10] * 6, [9, 11, 12, 5, 15, 30], {"sex": ["F", "F", "F", "M", "M", "M"]}
    >>> model = GroupQuantileCalibrator(0.5, solver="exact").fit(f, y, groups=groups)
    >>> model.predict([10, 10], groups={"sex": ["F", "M"]}).tolist()
    [11.0, 15.0]
    """

    model_type = ShiftedQuantiles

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

    def fit(self, f: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the shifts from one model's scores `f`, the labels `y` and the group columns."""
        quantile = check_number("quantile", self.quantile, 0, 1)
        solver = check_choice("solver", self.solver, ("shrunk", "exact", "iterative"))
        tolerance = check_number("tolerance", self.tolerance, 0)
        table = bind(f, y, sample_weight=sample_weight, groups=groups)
        data = check(table, models=(1, 1), target="quantile", bounds=self.bounds, depth=self.depth)
        residuals = Residuals.of(replace(data, blocks=data.blocks.map(_less_score)), quantile)
        transcript: list[tuple[float, ...]] = []
        if solver == "iterative":
            shifts, *transcript = patch_quantiles(residuals, tolerance)
            correction = GroupShifts(shifts, Bounds(), in_turn=True)
        else:
            exact = solver == "exact"
            amounts = exact_shifts(residuals) if exact else shrunk_shifts(residuals).shifts
            correction = GroupShifts.of(data, residuals.restore(amounts), Bounds())
        largest = max([residuals.unit, *(abs(shift.amount) for shift in correction.shifts)])
        decimals = _DIGITS - math.ceil(math.log10(largest) + 1e-6)
        self._model = ShiftedQuantiles(data.inputs, quantile, correction, decimals, *transcript)
        return self

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and its `shift`, weightiest first."""
        return self.model_.correction.table(self.model_.grouping)

    @property
    def transcript_(self) -> pl.DataFrame:
        """The iterative solver's rounds: coverage and violation before each, pinball loss after.

        The other solvers take no rounds, so their transcript has no rows.
        """
        model = self.model_
        return (
            model.correction.rounds(model.grouping)
            .with_columns(coverage=pl.Series(model.coverages, dtype=pl.Float64))
            .with_columns(
                violation=pl.col("share") * (pl.col("coverage") - model.quantile) ** 2,
                pinball=pl.Series(model.losses, dtype=pl.Float64),
            )
        )


def _less_score(block: Block) -> Block:
    return block.replace(raw_labels=block.labels() - block.score(0))


@kernel
def _round(values: Floats, power_of_ten: float) -> None:
    for row in range(len(values)):
        scaled = values[row] * power_of_ten
        if abs(scaled - np.rint(scaled)) < 1e-3 and abs(scaled) < 2.0**52:
            values[row] = np.rint(scaled) / power_of_ten
