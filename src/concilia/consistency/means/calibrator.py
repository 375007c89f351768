"""`GroupMeanCalibrator`: predictions whose mean is right on every overlapping group."""

from collections.abc import Iterator
from typing import Any, Self

import polars as pl

from concilia.consistency.calibrator import GroupCalibrator, GroupModel
from concilia.consistency.means.iterative import patch_means
from concilia.consistency.means.regression import (
    GroupShifts,
    exact_correction,
    shrunk_correction,
)
from concilia.engine.block import Block
from concilia.engine.kernels import Floats
from concilia.inputs.dataset import check
from concilia.inputs.settings import check_choice, check_number
from concilia.inputs.table import bind
from concilia.model.estimator import Step

_TOLERANCE = 1e-5  # In units of the scale squared.


class ShiftedMeans(GroupModel, frozen=True):
    correction: GroupShifts
    briers: tuple[float, ...] = ()  # Of the iterative solver: before it, and after each round.

    def __post_init__(self) -> None:
        self.correction.check(self.inputs.grouping)
        if len(self.briers) != (len(self.correction.shifts) + 1) * self.correction.in_turn:
            raise ValueError("the Brier scores do not match the rounds")

    def fill(self, block: Block, out: Floats) -> None:
        out[0] = self.correction.apply(block.score(0), block)

    def steps(self, row: Block) -> Iterator[Step]:
        yield Step(f"score of {self.inputs.models[0]}", row.score(0)[0])
        yield from self.correction.steps(row.score(0)[0], row, self.grouping)


class GroupMeanCalibrator(GroupCalibrator[ShiftedMeans]):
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

    model_type = ShiftedMeans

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

    def fit(self, f: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the shifts from one model's scores `f`, the labels `y` and the group columns."""
        solver = check_choice("solver", self.solver, ("shrunk", "exact", "iterative"))
        tolerance = None if self.tolerance is None else check_number("tolerance", self.tolerance, 0)
        table = bind(f, y, sample_weight=sample_weight, groups=groups)
        data = check(
            table, models=(1, 1), bounds=self.bounds, pos_label=self.pos_label, depth=self.depth
        )
        if solver == "iterative":
            patched = patch_means(data, tolerance or _TOLERANCE * data.scale**2)
            self._model = ShiftedMeans(data.inputs, *patched)
        else:
            solve = exact_correction if solver == "exact" else shrunk_correction
            self._model = ShiftedMeans(data.inputs, solve(data))
        return self

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and its `shift`, weightiest first."""
        return self.model_.correction.table(self.model_.grouping)

    @property
    def transcript_(self) -> pl.DataFrame:
        """The iterative solver's rounds, with the violation before each and the Brier score after.

        The other solvers take no rounds, so their transcript has no rows.
        """
        model = self.model_
        return model.correction.rounds(model.grouping).with_columns(
            violation=pl.col("share") * pl.col("shift") ** 2,
            brier=pl.Series(model.briers[1:], dtype=pl.Float64),
        )
