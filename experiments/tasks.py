"""The paper's seven prediction tasks, read from a folder of Parquet files and split 60/20/20."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

# Each task is the file NAME.parquet, whose last column is the label; these are its group columns.
GROUPS = {
    "adult": ["race", "sex", "marital_status", "age"],
    "compas": ["race", "sex", "age_cat"],
    "communities": ["race_pct_black", "race_pct_white"],
    "german": ["personal_status_sex", "age", "foreign_worker"],
    "acs_income": ["race", "sex", "marital_status", "age"],
    "acs_mobility": ["race", "sex", "disability", "nativity"],
    "acs_travel": ["race", "sex", "disability", "citizenship"],
}
TASKS = tuple(GROUPS)

# A sampling weight and another model's output.
_NOT_FEATURES = ["fnlwgt", "decile_score"]
_MOST_LEVELS = 20


@dataclass(frozen=True)
class Split:
    """Models learn from `train`, are reconciled on `validation` and are judged on `test`."""

    task: str
    seed: int
    train: pl.DataFrame
    validation: pl.DataFrame
    test: pl.DataFrame

    @property
    def label(self) -> str:
        return self.train.columns[-1]

    @property
    def is_regression(self) -> bool:
        return self.train[self.label].dtype.is_float()

    @property
    def groups(self) -> list[str]:
        return GROUPS[self.task]

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        """Each feature as a matrix of the training, then the validation, then the test rows."""
        rows = pl.concat([self.train, self.validation, self.test])
        columns = rows.drop(self.label, *_NOT_FEATURES, strict=False)
        return {column.name: _encode(column, len(self.train)) for column in columns}


def load_split(data: Path, task: str, seed: int, most_training_rows: int | None = None) -> Split:
    """One random split. A cap on the training rows leaves the other two parts as they are."""
    frame = pl.read_parquet(Path(data) / f"{task}.parquet")
    order = np.random.default_rng(seed).permutation(len(frame))
    train, validation, test = np.split(order, [len(order) * 3 // 5, len(order) * 4 // 5])
    return Split(task, seed, frame[train[:most_training_rows]], frame[validation], frame[test])


def _encode(column: pl.Series, training_rows: int) -> np.ndarray:
    """Numbers standardised, with the mean for a null; text as indicators of its common levels."""
    known = column.head(training_rows)
    if column.dtype.is_numeric():
        standard = (column - known.mean()) / (known.std() or 1.0)
        return standard.fill_null(0.0).to_numpy()[:, np.newaxis].astype(np.float32)
    counts = known.drop_nulls().value_counts(name="rows")
    levels = counts.sort("rows", column.name, descending=True)[:_MOST_LEVELS, 0]
    return np.column_stack([column.eq_missing(level) for level in levels]).astype(np.float32)
