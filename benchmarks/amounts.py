"""Counts and amounts, held out: `Consensus` and `GroupMeanCalibrator` beside glum.

    python -m benchmarks.amounts DATA CACHE

A third of each table trains a Poisson regression, boosted trees and a forest, twice over. The rest
is split in half at random, five times for each; a person's rows stay together.
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import mean_poisson_deviance

import concilia as cc
from benchmarks.rare_events import SPLITS, TRAININGS, features
from benchmarks.timing import seconds, show

# The labels, the columns that are no features, and the group columns of a tariff.
TABLES = {
    "motor": (
        ["claims", "amount"],
        ["postcode"],
        ["coverage", "fuel", "sex", "age", "bonus_malus", "postcode"],
    ),
    "rand_health": (["visits", "spending"], ["person"], ["site", "female", "age", "coinsurance"]),
}
PENALTIES = np.logspace(1, -5, 13)  # glum's alpha, in units of the mean rate.


def members():
    from lightgbm import LGBMRegressor
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import PoissonRegressor

    boosting = {
        "n_estimators": 80,
        "num_leaves": 8,
        "min_child_samples": 100,
        "learning_rate": 0.05,
    }
    return [
        PoissonRegressor(alpha=1e-3, solver="newton-cholesky"),
        LGBMRegressor(objective="poisson", verbose=-1, n_jobs=1, **boosting),
        RandomForestRegressor(40, min_samples_leaf=50, max_features=0.3, random_state=0),
    ]


def parts(frame, shares, seed):
    """Masks of the rows, with each person in one part."""
    people = frame["person"].rank("dense") - 1 if "person" in frame else np.arange(len(frame))
    draws = np.random.default_rng(seed).random(len(frame))[np.asarray(people)]
    return [np.digitize(draws, np.cumsum(shares)) == part for part in range(len(shares))]


def scored(frame, X, label, seed, path):
    train, rest = parts(frame, [1 / 3, 2 / 3], seed)
    if not path.exists():
        exposure = frame["exposure"].to_numpy()[train]
        rates = frame[label].to_numpy()[train] / exposure
        fitted = [m.fit(X[train], rates / rates.mean(), exposure) for m in members()]
        np.save(path, rates.mean() * np.column_stack([model.predict(X[rest]) for model in fitted]))
    return np.load(path), frame.filter(rest)


def deviance(rows, label, predictions):
    rates, floor = rows[label] / rows["exposure"], 1e-6 * predictions.mean()
    return mean_poisson_deviance(rates, predictions.clip(floor), sample_weight=rows["exposure"])


def glum(X, rows, label, offset=None, alpha=0.0):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="poisson", alpha=alpha, l1_ratio=0)
    return model.fit(X, rows[label] / rows["exposure"], rows["exposure"].to_numpy(), offset)


def blends(P, rows, label, fit, test):
    old, new = rows.filter(fit), rows.filter(test)
    ours = cc.Consensus().fit(P[fit], old[label], exposure=old["exposure"]).predict(P[test])
    best = np.argmin([deviance(old, label, scores) for scores in P[fit].T])
    logs = np.log(P.clip(1e-3 * P.mean()))
    found = {
        "ours": ours,
        "mean": P[test].mean(axis=1),
        "best input": P[test, best],
        "glum stack": glum(logs[fit], old, label).predict(logs[test]),
    }
    losses = {name: deviance(new, label, predictions) for name, predictions in found.items()}
    return losses | {"lowest": ours.min()}


def tariff(rows, columns):
    """The group columns as text, with numbers in ranges, so that both methods get the same."""
    numeric = [name for name in columns if rows[name].n_unique() > 12 and name != "postcode"]
    cut = rows.with_columns(pl.col(numeric).qcut(4, allow_duplicates=True))
    return cut.select(pl.col(columns).cast(pl.String))


def imbalance(rows, label, groups, predictions):
    """The root mean square over the levels of actual / expected − 1, weighted by the expected."""
    totals = groups.with_columns(actual=rows[label], expected=rows["exposure"] * predictions)
    levels = pl.concat(
        totals.group_by(name).agg(pl.sum("actual", "expected")).drop(name)
        for name in groups.columns
    )
    actual, expected = levels.to_numpy().T
    return 100 * np.sqrt(np.average((actual / expected - 1) ** 2, weights=expected))


def balances(rows, label, groups, fit, test, timed):
    """From a flat rate that is a fifth too low, which leaves the whole tariff to be found."""
    old, new, frame = rows.filter(fit), rows.filter(test), groups.to_pandas().astype("category")
    flat = np.full(len(rows), 0.8 * old[label].sum() / old["exposure"].sum())

    def ours(solver):
        model = cc.GroupMeanCalibrator(solver, depth=1)
        return model.fit(flat[fit], old[label], groups=groups.filter(fit), exposure=old["exposure"])

    def theirs(penalty):
        return glum(frame[fit], old, label, np.log(flat[fit]), penalty * flat[0])

    def on_new_rows(model):
        return model.predict(frame[test], offset=np.log(flat[test]))

    # glum's penalty is picked with the held-out rows in hand, which no user can do.
    penalty = min(PENALTIES, key=lambda one: deviance(new, label, on_new_rows(theirs(one))))
    found = {"ours": ours("shrunk").predict(flat[test], groups.filter(test))}
    found |= {"glum": on_new_rows(theirs(penalty)), "flat": flat[test]}
    result = {f"deviance, {name}": deviance(new, label, p) for name, p in found.items()}
    result |= {
        f"imbalance, {n}": imbalance(new, label, groups.filter(test), p) for n, p in found.items()
    }
    exact = ours("exact").predict(flat[fit], groups.filter(fit))
    result["exact, in the fit"] = imbalance(old, label, groups.filter(fit), exact)
    if timed:
        result["ms"] = 1000 * (took := seconds(lambda: ours("shrunk")))
        result["times as fast"] = (rival := seconds(lambda: theirs(penalty))) / took
        result["exact"] = rival / seconds(lambda: ours("exact"))
    return result


def main(data, cache):
    warnings.simplefilter("ignore")
    Path(cache).mkdir(parents=True, exist_ok=True)
    blended, balanced = [], []
    for name, (labels, others, columns) in TABLES.items():
        frame = pl.read_parquet(Path(data) / f"{name}.parquet")
        X = features(frame.drop(*labels, *others, "exposure"))
        for label, training in product(labels, range(TRAININGS)):
            P, rows = scored(frame, X, label, training, Path(cache) / f"{label}-{training}.npy")
            for split in range(SPLITS):
                halves = parts(rows, [0.5, 0.5], [training, split])
                blended.append({"label": label} | blends(P, rows, label, *halves))
        for label, split in product(labels, range(SPLITS)):
            halves = parts(frame, [0.5, 0.5], split)
            found = balances(frame, label, tariff(frame, columns), *halves, timed=not split)
            balanced.append({"label": label} | found)
    means = pl.DataFrame(blended).group_by("label", maintain_order=True)
    means = means.agg(pl.exclude("lowest").mean(), pl.min("lowest"))
    table = means.with_columns(
        **{
            rival: 100 * (pl.col("ours") / pl.col(rival) - 1)
            for rival in ("mean", "best input", "glum stack")
        }
    )
    show(
        "Deviance of Consensus over each rival's, %, and its lowest prediction",
        table.drop("ours").to_dicts(),
    )
    means = pl.DataFrame(balanced).group_by("label", maintain_order=True).mean()
    change = (pl.col("deviance, ours", "deviance, glum") / pl.col("deviance, flat") - 1) * 100
    show(
        "A tariff: change in deviance, and imbalance, %",
        means.with_columns(change).drop("deviance, flat").to_dicts(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
