"""Held-out accuracy of the mean calibrator and the multicalibrator, beside MCGrad.

Usage: python -m benchmarks.calibration_accuracy DATA_FOLDER [SPLITS]
"""

import itertools
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import concilia as cc
from benchmarks.timing import show

# The label is each file's last column.
GROUP_COLUMNS = {
    "adult": ["sex", "race", "marital_status", "age"],
    "acs_income": ["sex", "race", "marital_status", "age"],
    "acs_mobility": ["sex", "race", "disability", "nativity", "citizenship"],
    "acs_travel": ["sex", "race", "disability", "citizenship", "state"],
    "compas": ["sex", "race", "age_cat"],
}
FITTING_ROWS = (1_000, 3_000, 10_000, 20_000)
FEWEST_TEST_ROWS = 1_500


def scored_tables(folder, name):
    """For each kind of model: the rows it was not trained on, with its score as "p"."""
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    frame = pl.read_parquet(Path(folder) / f"{name}.parquet").sample(
        fraction=1, shuffle=True, seed=0
    )
    label, groups, trained = frame.columns[-1], GROUP_COLUMNS[name], len(frame) // 4
    features = frame.drop(label).with_columns(pl.col(pl.String).rank("dense")).fill_null(-1)
    blind = features.drop(*groups, "relationship", "age", strict=False)
    rest = frame[trained:].select(*map(as_text, groups), y=label)
    boosted = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    forest = RandomForestClassifier(random_state=0)
    kinds = {
        "blind": (boosted, blind),
        "boosted": (boosted, features),
        "forest": (forest, features),
    }
    for kind, (model, columns) in kinds.items():
        model.fit(columns[:trained].to_numpy(), frame[label][:trained].to_numpy())
        yield kind, rest.with_columns(p=model.predict_proba(columns[trained:].to_numpy())[:, 1])


def as_text(column):
    """Ages become quartiles here, so that every method gets the very same columns."""
    values = pl.col(column).qcut(4) if column == "age" else pl.col(column)
    return values.cast(pl.String).fill_null("missing")


def by_concilia(kind, fitting, test):
    model = kind().fit(fitting["p"], fitting["y"], groups=fitting.drop("p", "y"))
    return model.predict(test["p"], groups=test.drop("p", "y"))


def by_mcgrad(fitting, test):
    from mcgrad.methods import MCGrad

    columns = {"categorical_feature_column_names": fitting.drop("p", "y").columns}
    model = MCGrad().fit(fitting.to_pandas(), "p", "y", **columns)
    return model.predict(test.to_pandas(), "p", **columns)


METHODS = {
    "input": lambda fitting, test: test["p"].to_numpy(),
    "GroupMeanCalibrator": lambda *split: by_concilia(cc.GroupMeanCalibrator, *split),
    "Multicalibrator": lambda *split: by_concilia(cc.Multicalibrator, *split),
    "MCGrad": by_mcgrad,
}


def errors(test, predictions):
    """The Brier score, and MCGrad's multicalibration error in percent of the event rate."""
    from mcgrad.metrics import MulticalibrationError

    error = MulticalibrationError(
        test.with_columns(p=predictions).to_pandas(),
        "y",
        "p",
        categorical_segment_columns=test.drop("p", "y").columns,
    )
    brier = np.mean((predictions - test["y"].to_numpy()) ** 2)
    return {"brier": brier, "mce": float(error.mce_relative), "sigmas": float(error.mce_sigma)}


def splits(table, repeats):
    for rows, seed in itertools.product(FITTING_ROWS, range(repeats)):
        if rows + FEWEST_TEST_ROWS <= len(table):
            shuffled = table.sample(fraction=1, shuffle=True, seed=seed)
            yield rows, shuffled[:rows], shuffled[rows : rows + 15_000]


def report(runs):
    """Averages over the splits, with each Brier score as its change from the input's."""
    case = ["data", "model", "rows"]
    means = runs.group_by(*case, "method", maintain_order=True).mean()
    before = pl.col("brier").filter(pl.col("method") == "input").first().over(case)
    means = means.with_columns(change=100 * (pl.col("brier") / before - 1))
    for title, value in [
        ("Change in Brier score, %", "change"),
        ("MCGrad's error, % of the event rate", "mce"),
        ("MCGrad's error, standard errors", "sigmas"),
    ]:
        wide = means.pivot("method", index=case, values=value).drop("data")
        parts = wide.group_by("model", "rows", maintain_order=True).mean().to_dicts()
        overall = wide.drop("model", "rows").mean().row(0, named=True)
        show(title, [*parts, {"model": "all", **overall}])
    worst = means.sort("change").group_by("method", maintain_order=True).last()
    show("The worst case of each method", worst.select("method", *case, "change").to_dicts())


def main(folder, repeats=3):
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # Small samples miss some levels.
    runs = [
        {"data": name, "model": kind, "rows": rows, "method": method}
        | errors(test, predict(fitting, test))
        for name in GROUP_COLUMNS
        for kind, table in scored_tables(folder, name)
        for rows, fitting, test in splits(table, int(repeats))
        for method, predict in METHODS.items()
    ]
    report(pl.DataFrame(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
