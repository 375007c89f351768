"""What the four calibrators share: one model's scores `f`, corrected by group."""

from typing import Any, Self

import polars as pl

from concilia.inputs.arguments import refusing_weights_as_groups
from concilia.inputs.table import bind
from concilia.model.estimator import Estimator, fit_table
from concilia.model.fitted import Record


class GroupCalibrator(Estimator[Record]):
    @refusing_weights_as_groups
    def fit(self, f: Any, y: Any = None, groups: Any = None, *, sample_weight: Any = None) -> Self:
        """Learn from the scores `f` and labels `y` of rows that the model was not trained on."""
        return fit_table(self, bind(f, y, sample_weight=sample_weight, groups=groups))

    def predict(self, f: Any, groups: Any = None) -> Any:
        """Correct new scores: an array, or a lazy result for a LazyFrame or Dask input."""
        return super().predict(f, groups)

    def explain(self, f: Any, groups: Any = None, *, row: int = 0) -> pl.DataFrame:
        """Each step from one row's score to its prediction. The changes add up to it."""
        return super().explain(f, groups, row=row)

    @property
    def groups_(self) -> tuple[str, ...]:
        """The names of all the groups, corrected or not."""
        return self.model_.inputs.grouping.names

    @property
    def corrections_(self) -> pl.DataFrame:
        raise NotImplementedError


class MeanCalibrator(GroupCalibrator[Record]):
    """The two whose scores estimate the label's mean, and so have a family."""

    @refusing_weights_as_groups
    def fit(
        self,
        f: Any,
        y: Any = None,
        groups: Any = None,
        *,
        sample_weight: Any = None,
        exposure: Any = None,
    ) -> Self:
        """Learn from the scores `f` and labels `y` of rows that the model was not trained on.

        With an `exposure`, `y` is a total over it, and scores and predictions are rates.
        """
        table = bind(f, y, sample_weight=sample_weight, exposure=exposure, groups=groups)
        return fit_table(self, table)
