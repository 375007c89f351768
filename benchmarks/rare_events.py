"""Held-out log loss of `Consensus` on plain, class-weighted and rare binary labels.

    python -m benchmarks.rare_events DATA CACHE

A third of each table trains the models, twice over. The rest is split in half at random, five times
for each. A rate is reached by dropping events; the test half keeps them all, each with the weight
that it would have had, which gives the same expected loss with less noise.
"""

import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import concilia as cc
from benchmarks.rivals import greedy_selection, log_loss, log_pool, logit_stack
from benchmarks.timing import show

# The label, and the columns that give it away.
TABLES = {
    "adult": ("income_over_50k", []),
    "acs_income": ("income_over_50k", []),
    "acs_mobility": ("same_house", []),
    "acs_travel": ("commute_over_20_min", []),
    "compas": ("two_year_recid", []),
    "german": ("bad_credit", []),
    "hillstrom": ("visit", ["conversion", "spend"]),
    "motor": ("claims", ["amount"]),
}
RATES = None, 0.01, 0.003, 0.001
FEWEST_EVENTS = 10  # Expected in each third.
TRAININGS, SPLITS = 2, 5
RIVALS = {"greedy": greedy_selection, "log pool": log_pool, "logit stack": logit_stack}


def features(frame):
    """Standardised numbers, and indicators of the text columns' levels."""
    X = frame.to_dummies(pl.selectors.string()).cast(pl.Float64).fill_null(0).to_numpy()
    X = X[:, (X != 0).sum(axis=0) >= 0.01 * len(X)]
    return (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)


def members(weighted):
    from lightgbm import LGBMClassifier
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import GaussianNB
    from sklearn.tree import DecisionTreeClassifier

    shared = {"class_weight": "balanced" if weighted else None, "random_state": 0}
    return [
        LogisticRegression(C=0.1, max_iter=300, **shared),
        RandomForestClassifier(50, min_samples_leaf=5, **shared),
        LGBMClassifier(n_estimators=60, num_leaves=8, reg_lambda=5, verbose=-1, n_jobs=1, **shared),
        DecisionTreeClassifier(max_depth=6, min_samples_leaf=20, **shared),
        GaussianNB(priors=[0.5, 0.5] if weighted else None),
    ]


def kept_share(y, rate):
    """Of the events, so that the rest have the rate."""
    return 1.0 if rate is None else rate / (1 - rate) * (1 - y.mean()) / y.mean()


def thinned(rows, y, share, random):
    return rows[(y[rows] == 0) | (random.random(len(rows)) < share)]


def scored(X, y, share, weighted, seed, path):
    """The models' predictions and the labels, on the rows that did not train them."""
    random = np.random.default_rng(seed)
    train, rest = np.split(random.permutation(len(y)), [len(y) // 3])
    if not path.exists():
        train = thinned(train, y, share, random)
        fitted = [model.fit(X[train], y[train]) for model in members(weighted)]
        np.save(path, np.column_stack([model.predict_proba(X[rest])[:, 1] for model in fitted]))
    return np.load(path), y[rest]


def one_split(P, y, share, seed):
    random = np.random.default_rng(seed)
    fit, test = np.array_split(random.permutation(len(y)), 2)
    fit, weights = thinned(fit, y, share, random), np.where(y[test], share, 1.0)
    ours = cc.Consensus().fit(P[fit], y[fit]).predict(P[test])
    found = {name: rival(P[fit], y[fit])(P[test]) for name, rival in RIVALS.items()}
    losses = {name: log_loss(p, y[test], weights) for name, p in (found | {"ours": ours}).items()}
    return losses | {"mean over rate": np.average(ours, weights=weights) / y[fit].mean()}


def runs(data, cache):
    for name, (label, leaks) in TABLES.items():
        frame = pl.read_parquet(data / f"{name}.parquet")
        X, y = features(frame.drop(label, *leaks)), (frame[label] > 0).to_numpy().astype(int)
        for rate, weighted, training in product(RATES, (False, True), range(TRAININGS)):
            if (share := kept_share(y, rate)) * y.sum() < 3 * FEWEST_EVENTS:
                continue
            path = cache / f"{name}-{rate}-{weighted}-{training}.npy"
            P, labels = scored(X, y, share, weighted, training, path)
            case = {"table": name, "rate": str(rate or "as it is"), "class weights": weighted}
            for split in range(SPLITS):
                yield case | one_split(P, labels, share, [training, split])


def main(data, cache):
    warnings.simplefilter("ignore")
    Path(cache).mkdir(parents=True, exist_ok=True)
    cases = pl.DataFrame(runs(Path(data), Path(cache)))
    cases = cases.group_by("table", "rate", "class weights", maintain_order=True).mean()
    behind = {name: 100 * (pl.col("ours") / pl.col(name) - 1) for name in RIVALS}
    cases = cases.with_columns(**behind).with_columns(best=pl.max_horizontal(*RIVALS)).drop("ours")
    show("Log loss of Consensus over each rival's, %", cases.to_dicts())
    summary = [pl.len(), pl.mean(*RIVALS, "mean over rate"), pl.max("best").alias("worst case")]
    parts = cases.group_by(plain=pl.col("rate") == "as it is", weighted="class weights").agg(
        summary
    )
    show(
        "Averages", [*parts.sort("plain", "weighted").to_dicts(), *cases.select(summary).to_dicts()]
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
