"""`GroupMeanCalibrator`: predictions whose mean is right on every overlapping group."""

from typing import Any

import polars as pl
from msgspec import Struct

from concilia.consistency.calibrator import GroupCalibrator
from concilia.consistency.means.iterative import patch_means
from concilia.consistency.means.regression import (
    exact_correction,
    shrunk_correction,
)
from concilia.consistency.tables import shift_rounds, shift_table
from concilia.inputs.dataset import check
from concilia.inputs.settings import check_choice, check_number
from concilia.inputs.table import Table
from concilia.model.fitted import Model

_TOLERANCE = 1e-5  # In units of the scale squared.


class MeansRecord(Struct, frozen=True):
    briers: tuple[float, ...] = ()  # Of the iterative solver: before it, and after each round.


class GroupMeanCalibrator(GroupCalibrator[MeansRecord]):
    """Shift a model's scores so that their mean is right on every group at once.

    The prediction is clip(f + Σ shift of g), over the groups g that a row is in. The aim is group
    conditional mean consistency (Behzad et al., 2025, Definition A.1): μ(g)·(E[f − y | g])² ≤ α for
    every g, where μ is the group's share of the weight. Labels may be binary or real-valued.

    Parameters
    ----------
    solver : "shrunk" shrinks each shift by its evidence, and is the best on new rows. "exact"
        leaves no error on the fitting rows, and so fits their noise too. "iterative" patches the
        worst group until the fitting rows are within `tolerance`, and keeps a `transcript_`.
    tolerance : α, for the iterative solver, in the label's units squared. By default 1e-5 for
        probabilities, and 1e-5 of the squared width of `bounds`, or of four variances, otherwise.
    depth : how many group columns an intersection may combine.
    bounds : (low, high) to clip real-valued scores to.
    pos_label : the positive class, if the labels are not 0/1, booleans or yes/no.

    >>> f, y, groups = [0.5, 0.5, 0.6, 0.4], [1, 1, 1, 0], {"sex": ["F", "F", "M", "M"]}
    >>> model = GroupMeanCalibrator(solver="exact").fit(f, y, groups=groups)
    >>> model.predict(f, groups=groups).round(6).tolist()
    [1.0, 1.0, 0.6, 0.4]
    """

    record_type = MeansRecord

    def __init__(
        self,
        solver: str = "shrunk",
        tolerance: float | None = None,
        *,
        depth: int = 2,
        bounds: tuple[float, float] | None = None,
        pos_label: Any = None,
    ) -> None:
        self.solver = solver
        self.tolerance = tolerance
        self.depth = depth
        self.bounds = bounds
        self.pos_label = pos_label

    def _fit_model(self, table: Table) -> Model[MeansRecord]:
        solver = check_choice("solver", self.solver, ("shrunk", "exact", "iterative"))
        tolerance = None if self.tolerance is None else check_number("tolerance", self.tolerance, 0)
        data = check(
            table, models=(1, 1), bounds=self.bounds, pos_label=self.pos_label, depth=self.depth
        )
        if solver == "iterative":
            step, briers = patch_means(data, tolerance or _TOLERANCE * data.scale**2)
            return Model(data.inputs, (step,), MeansRecord(briers))
        steps = exact_correction(data) if solver == "exact" else shrunk_correction(data)
        return Model(data.inputs, steps, MeansRecord())

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and its `shift`, weightiest first."""
        return shift_table(self.model_)

    @property
    def transcript_(self) -> pl.DataFrame:
        """The iterative solver's rounds, with the violation before each and the Brier score after.

        The other solvers take no rounds, so their transcript has no rows.
        """
        return shift_rounds(self.model_).with_columns(
            violation=pl.col("share") * pl.col("shift") ** 2,
            brier=pl.Series(self.model_.record.briers[1:], dtype=pl.Float64),
        )
