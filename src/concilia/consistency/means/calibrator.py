"""`GroupMeanCalibrator`: predictions whose mean is right on every overlapping group."""

from dataclasses import replace
from typing import Any

import polars as pl
from msgspec import Struct, structs

from concilia.consistency.calibrator import MeanCalibrator
from concilia.consistency.means.iterative import patch_means
from concilia.consistency.means.regression import exact_shifts, on_the_link, shrunk_shifts
from concilia.consistency.tables import shift_rounds, shift_table
from concilia.inputs.dataset import check
from concilia.inputs.settings import check_choice, check_number
from concilia.inputs.table import Table
from concilia.model.fitted import Model
from concilia.model.steps.limits import clip_to
from concilia.solvers.scores import as_probabilities, off_the_ends
from concilia.stats.families import Gaussian

_TOLERANCE = 1e-5  # In units of the scale squared.


class MeansRecord(Struct, frozen=True):
    briers: tuple[float, ...] = ()  # Of the iterative solver: before it, and after each round.
    violations: tuple[float, ...] = ()  # Of each round's group, before its patch.


class GroupMeanCalibrator(MeanCalibrator[MeansRecord]):
    """Shift a model's scores so that their mean is right on every group at once.

    Each group that a row is in shifts it on the family's scale: the log-odds of a probability, the
    logarithm of a count or an amount (so a shift is a factor), and otherwise the score itself. The
    aim is group conditional mean consistency (Behzad et al., 2025, Definition A.1):
    μ(g)·(E[f − y | g])² ≤ α for every g, where μ is the group's share of the weight. The exact and
    iterative solvers follow that paper for probabilities too, and add to the score itself.

    Parameters
    ----------
    solver : "shrunk" shrinks each shift by its evidence, and is the best on new rows. "exact"
        leaves no error on the fitting rows, and so fits their noise too. "iterative" patches the
        worst group until the fitting rows are within `tolerance`, and keeps a `transcript_`.
    tolerance : α, for the iterative solver, in the label's units squared. By default 1e-5 for
        probabilities, and 1e-5 of the squared width of `bounds`, or of four variances, otherwise.
    depth : how many group columns an intersection may combine.
    family : "binomial", "poisson" or "gaussian". By default it is chosen from the data.
    bounds : (low, high), the label's range, to clip the predictions to.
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
        family: str = "auto",
        bounds: tuple[float, float] | None = None,
        pos_label: Any = None,
    ) -> None:
        self.solver = solver
        self.tolerance = tolerance
        self.depth = depth
        self.family = family
        self.bounds = bounds
        self.pos_label = pos_label

    def _fit_model(self, table: Table) -> Model[MeansRecord]:
        solver = check_choice("solver", self.solver, ("shrunk", "exact", "iterative"))
        tolerance = None if self.tolerance is None else check_number("tolerance", self.tolerance, 0)
        data = check(
            table,
            models=(1, 1),
            family=self.family,
            bounds=self.bounds,
            pos_label=self.pos_label,
            depth=self.depth,
            raw_scores=True,
            as_printed=solver != "shrunk",
        )
        if solver != "shrunk" and data.probabilities:  # As printed: shifts add, and are clipped.
            first, data = as_probabilities(data)
            data = replace(data, family=Gaussian(data.inputs.bounds, data.scale))
        else:
            first, data = off_the_ends(as_probabilities(data), keep_order=False)
        if solver == "iterative":
            step, briers, violations = patch_means(data, tolerance or _TOLERANCE * data.scale**2)
            return Model(data.inputs, (*first, step), MeansRecord(briers, violations))
        solve = exact_shifts if solver == "exact" else shrunk_shifts
        shifts = structs.replace(solve(on_the_link(data)), source=0)
        return Model(data.inputs, (*first, shifts, *clip_to(data.family.clip)), MeansRecord())

    @property
    def corrections_(self) -> pl.DataFrame:
        """Each corrected `group`, its `share` of the weight and its `shift`, weightiest first.

        For counts and amounts it has a `factor` in place of the shift.
        """
        return shift_table(self.model_)

    @property
    def transcript_(self) -> pl.DataFrame:
        """The iterative solver's rounds, with the violation before each and the Brier score after.

        The other solvers take no rounds, so their transcript has no rows.
        """
        return shift_rounds(self.model_).with_columns(
            violation=pl.Series(self.model_.record.violations, dtype=pl.Float64),
            brier=pl.Series(self.model_.record.briers[1:], dtype=pl.Float64),
        )
