"""Studies of a treatment, split 60/20/20 like the prediction tasks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from experiments.tasks import GROUPS

_TWIN_GROUPS = ["mother_race", "child_sex", "mother_age_group", "mother_married"]

# Each study's file and group columns.
STUDIES = {
    "twins": ("twins", _TWIN_GROUPS),
    "twins_confounded": ("twins", _TWIN_GROUPS),
    "national_study": ("nslm", []),
    "adult_simulated": ("adult", GROUPS["adult"]),
}

_NOT_COVARIATES = [
    *("part", "treatment", "outcome", "effect", "propensity", "y0", "y1", "fnlwgt"),
    *("weight_lighter_g", "weight_heavier_g", "income_over_50k"),
]


@dataclass(frozen=True)
class Trial:
    """`rows` has the covariates, treatment and outcome and, if known, effect and propensity.

    Its `part` is "train", "validation" or "test", in that order.
    """

    study: str
    seed: int
    rows: pl.DataFrame

    def part(self, name: str) -> np.ndarray:
        return (self.rows["part"] == name).to_numpy()

    @property
    def groups(self) -> list[str]:
        return STUDIES[self.study][1]

    @property
    def treatment(self) -> np.ndarray:
        return self.rows["treatment"].to_numpy()

    @property
    def outcome(self) -> np.ndarray:
        return self.rows["outcome"].to_numpy()

    @cached_property
    def covariates(self) -> np.ndarray:
        """Standardised, with text as the rank of its level: the learners are mostly trees."""
        columns = self.rows.drop(_NOT_COVARIATES, strict=False)
        numbers = columns.with_columns(pl.col(pl.String).rank("dense")).select(_standard(pl.all()))
        return numbers.fill_nan(0).fill_null(0).to_numpy().astype(np.float32)


def load_trial(data: Path, study: str, seed: int, most_training_rows: int | None = None) -> Trial:
    frame = pl.read_parquet(Path(data) / f"{STUDIES[study][0]}.parquet")
    random = np.random.default_rng(seed)
    order = random.permutation(len(frame))
    if study == "adult_simulated":
        frame = _simulate(frame, random)
    elif "y0" in frame.columns:
        frame = frame.with_columns(effect=pl.col("y1") - pl.col("y0"))
    train, validation, test = np.split(order, [len(order) * 3 // 5, len(order) * 4 // 5])
    parts = {"train": train[:most_training_rows], "validation": validation, "test": test}
    rows = [frame[index].with_columns(part=pl.lit(name)) for name, index in parts.items()]
    return Trial(study, seed, pl.concat(map(_both_twins, rows) if study == "twins" else rows))


def _both_twins(pairs: pl.DataFrame) -> pl.DataFrame:
    """The paper's layout, a perfect trial. It follows the split, which so keeps pairs together."""
    return pl.concat(
        pairs.with_columns(treatment=arm, outcome=f"y{arm}", propensity=0.5) for arm in (0, 1)
    )


def _simulate(people: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    """Real people, with an effect and a confounded treatment drawn anew for each repeat."""
    traits = people.select(
        _standard(pl.col("age", "education_num", "hours_per_week")),
        _standard(pl.col("sex") == "Female"),
        _standard(pl.col("race") == "White"),
        _standard(pl.col("marital_status") == "Never-married"),
    ).to_numpy()
    risk, first, second = (traits @ random.normal(size=(traits.shape[1], 3)) / 6**0.5).T
    effect = 0.2 + 0.3 * first + 0.4 * (second > 0)
    propensity = expit(risk).clip(0.1, 0.9)
    treatment = random.binomial(1, propensity)
    outcome = risk + treatment * effect + random.normal(size=len(people))
    return people.with_columns(
        effect=effect, propensity=propensity, treatment=treatment, outcome=outcome
    )


def _standard(column: pl.Expr) -> pl.Expr:
    number = column.cast(pl.Float64)
    return (number - number.mean()) / number.std()
