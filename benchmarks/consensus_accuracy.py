"""Held-out Brier scores of `Consensus` and its rivals on the paper's seven prediction tasks.

    python -m benchmarks.consensus_accuracy DATA CACHE --training-rows 10000

Every method is fitted on the validation rows and scored on the test rows. A gain is the
percentage by which it lowers a rival's Brier score, averaged over runs.
"""

import warnings

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression, RidgeCV

import concilia as cc
from benchmarks.timing import show
from experiments import models

FEW_ROWS = 200
# The column whose second largest level is the minority, where it is not race.
MINORITY = {
    "german": pl.col("personal_status_sex"),
    "communities": pl.col("race_pct_black") > 0.25,
}


def brier(predictions, labels):
    return float(np.mean((predictions - labels) ** 2))


def gain(ours, rival):
    return 100 * (1 - pl.col(ours) / pl.col(rival))


def scores(P, y, P_new, y_new):
    """The held-out Brier scores of Consensus and of the input that is best on the fitting rows."""
    best = np.argmin([brier(column, y) for column in P.T])
    consensus = cc.Consensus(bounds=(0, 1)).fit(P, y).predict(P_new)
    return {"best": brier(P_new[:, best], y_new), "consensus": brier(consensus, y_new)}


def arrays(found):
    return (
        *(found.validation.to_numpy(), found.validation_labels),
        *(found.test.to_numpy(), found.test_labels),
    )


def hindsight(P, y):
    """The test labels' own mean in each cell of an 8 × 8 grid, which flatters any method."""
    edges = np.quantile(P, np.arange(1, 8) / 8, axis=0)
    bins = [
        np.searchsorted(e, f) + np.searchsorted(e, f, "right")
        for e, f in zip(edges.T, P.T, strict=True)
    ]
    cells = pl.DataFrame({"first": bins[0], "second": bins[1], "y": y})
    return cells.select(pl.col("y").mean().over("first", "second"))["y"].to_numpy()


def pair_runs(split, cache, kinds):
    for pair in models.pairs(split, cache, kinds):
        P, y, P_new, y_new = arrays(pair)
        survivor = cc.Reconciler(models.ALPHA, models.EPSILON, bounds=(0, 1)).fit(P, y)
        yield scores(P, y, P_new, y_new) | {
            "survivor": brier(survivor.predict(P_new), y_new),
            "hindsight": brier(hindsight(P_new, y_new), y_new),
        }


def set_runs(split, cache):
    P, y, P_new, y_new = arrays(models.model_set(split, cache))
    if split.is_regression:
        stacked = RidgeCV().fit(P, y).predict(P_new)
    else:
        stacked = LogisticRegression().fit(P, y).predict_proba(P_new)[:, 1]
    yield scores(P, y, P_new, y_new) | {"stack": brier(stacked, y_new)}


def few_row_runs(split, cache):
    P, y, P_new, y_new = arrays(models.model_set(split, cache))
    random, every = np.random.default_rng(split.seed), np.vstack([P, P_new])
    good = every[:, [np.argmin([brier(column, y) for column in P.T])]]
    inputs = {
        "the model set": every,
        "the set, twice, and constants": np.hstack([every, every, 0 * good, 0 * good + 0.5]),
        "one model and 5 of noise": np.hstack([random.random((len(every), 5)), good]),
        "one model and 50 of noise": np.hstack([random.random((len(every), 50)), good]),
    }
    for name, columns in inputs.items():
        for _ in range(5):
            rows = random.choice(len(y), FEW_ROWS, replace=False)
            yield {"inputs": name} | scores(columns[rows], y[rows], columns[len(y) :], y_new)


def minority_runs(split, cache):
    """The best model on the minority and noise elsewhere, against the reverse."""
    P, y, P_new, y_new = arrays(models.model_set(split, cache))
    good = np.vstack([P, P_new])[:, np.argmin([brier(column, y) for column in P.T])]
    people = pl.concat([split.validation, split.test])
    groups = people.select(MINORITY.get(split.task, pl.col("race")), *split.groups[1:])
    levels = groups.to_series()
    minority = (levels == levels.value_counts().sort("count", levels.name)[-2, 0]).to_numpy()
    noise = np.random.default_rng(split.seed).random(len(good))
    pair, old, new = (
        np.where([minority, ~minority], good, noise).T,
        slice(len(y)),
        slice(len(y), None),
    )
    model = cc.Consensus(bounds=(0, 1)).fit(pair[old], y, groups[old])
    found = model.predict(pair[new], groups[new])
    yield {
        f"{name} {part}": brier(predictions[rows], y_new[rows])
        for name, predictions in [("consensus", found), ("best", good[new])]
        for part, rows in [("minority", minority[new]), ("others", ~minority[new])]
    }


def summarise(title, runs, by, **columns):
    runs = pl.concat([runs, runs.with_columns(pl.lit("all").alias(by))])
    show(title, runs.group_by(by, maintain_order=True).agg(runs=pl.len(), **columns).to_dicts())


def main():
    options = models.arguments(__doc__.splitlines()[0]).parse_args()
    warnings.simplefilter("ignore", cc.DataWarning)  # Of rare levels that only test rows have.
    studies = {
        "default": lambda split, cache: pair_runs(split, cache, models.PAIR_KINDS),
        "smoothed": lambda split, cache: pair_runs(split, cache, models.SMOOTHED_KINDS),
        "sets": set_runs,
        "few": few_row_runs,
        "minority": minority_runs,
    }
    found = {name: [] for name in studies}
    for split in models.splits(options):
        for name, study in studies.items():
            found[name] += [{"task": split.task} | run for run in study(split, options.cache)]
    runs = {name: pl.DataFrame(rows) for name, rows in found.items()}

    ours, theirs = gain("consensus", "best"), gain("survivor", "best")
    for kind in ("default", "smoothed"):
        summarise(
            f"Pairs of {kind} models: gain over the better input, and runs that lose to it, %",
            runs[kind],
            "task",
            survivor=theirs.mean(),
            consensus=ours.mean(),
            ratio=ours.mean() / theirs.mean(),
            hindsight=gain("hindsight", "best").mean(),
            survivor_loses=100 * (theirs < -1e-9).mean(),
            consensus_loses=100 * (ours < -1e-9).mean(),
        )
    over_stack = gain("consensus", "stack")
    summarise(
        "Model sets: gain of Consensus, %, with standard errors",
        runs["sets"],
        "task",
        over_best=ours.mean(),
        best_error=ours.std() / pl.len().sqrt(),
        over_stack=over_stack.mean(),
        stack_error=over_stack.std() / pl.len().sqrt(),
    )
    by_task = runs["few"].group_by("inputs", "task", maintain_order=True).agg(gain=ours.mean())
    show(
        f"{FEW_ROWS} fitting rows: gain over the best input, %",
        by_task.pivot("task", index="inputs").to_dicts(),
    )
    parts = {p: gain(f"consensus {p}", f"best {p}").mean() for p in ("minority", "others")}
    summarise("A minority: gain over the better model, %", runs["minority"], "task", **parts)


if __name__ == "__main__":
    main()
