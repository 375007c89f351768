"""CateReconciler against known effects, beside the mean, Algorithm 2 and econml's RScorer.

python -m benchmarks.effects DATA [--seeds 9]
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from econml._cate_estimator import LinearCateEstimator
from econml.score import RScorer
from sklearn.ensemble import HistGradientBoostingClassifier as BoostedClassifier
from sklearn.ensemble import HistGradientBoostingRegressor as Boosted
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV

import concilia as cc
from benchmarks.timing import seconds, show
from tests.samples import sigmoid

SETS = "adult", "acs_income", "compas"
NOT_FEATURES = (
    "y0",
    "y1",
    "propensity",
    "treatment",
    "outcome",
    "weight_lighter_g",
    "weight_heavier_g",
)
BOOSTING = {"max_depth": 3, "max_iter": 60, "early_stopping": False, "random_state": 0}


class Fitted(LinearCateEstimator):
    """A function of the covariates, in the form that RScorer takes."""

    def __init__(self, estimate):
        self.estimate = estimate

    def fit(self):
        raise NotImplementedError

    def const_marginal_effect(self, X):
        return self.estimate(X)


def matrix(frame):
    """Standardised numbers, and indicators of each text column's six commonest levels."""
    columns = []
    for column in frame:
        if column.dtype.is_numeric():
            columns.append(((column - column.mean()) / (column.std() or 1)).fill_null(0))
        else:
            counts = (
                column.drop_nulls().value_counts(name="n").sort("n", column.name, descending=True)
            )
            columns += [column.eq_missing(level) for level in counts[:6, 0]]
    return np.column_stack(columns).astype(float)


def simulate(X, random, confounded, shape):
    def direction():
        values = X @ (random.normal(size=X.shape[1]) * (random.random(X.shape[1]) < 0.4))
        return np.clip((values - values.mean()) / values.std(), -3, 3)

    u, v, w = direction(), direction(), direction()
    effect = {
        "smooth": 0.3 + 0.4 * v,
        "step": np.where(v > 0, 0.6, -0.3) * (w > -0.5),
        "faint": 0.1 * v,
    }[shape]
    treatment = random.random(len(X)) < sigmoid(confounded * u)
    return treatment, u + 0.5 * np.abs(w) + treatment * effect + random.normal(size=len(X)), effect


def learners(X, treatment, y):
    """A linear and a boosted T-learner, and a forest S-learner, as functions of the covariates."""

    def t_learner(model):
        control, treated = (model().fit(X[arm], y[arm]) for arm in (~treatment, treatment))
        return lambda X: treated.predict(X) - control.predict(X)

    forest = RandomForestRegressor(30, min_samples_leaf=20, max_features=0.5, random_state=0)
    forest.fit(np.c_[X, treatment], y)
    return {
        "linear": t_learner(lambda: RidgeCV(np.logspace(-1, 4, 6))),
        "boosted": t_learner(lambda: Boosted(**BOOSTING)),
        "forest": lambda X: np.subtract(*(forest.predict(np.c_[X, [t] * len(X)]) for t in (1, 0))),
    }


def r_scorer(X, treatment, y, models, outcome_model=None, propensity_model=None):
    scorer = RScorer(
        model_y=outcome_model or Boosted(**BOOSTING),
        model_t=propensity_model or BoostedClassifier(**BOOSTING),
        discrete_treatment=True,
        random_state=0,
    )
    return scorer.fit(y, treatment.astype(int), X=X).ensemble(models)[0]


def errors_of_methods(X, treatment, y, effect, parts, pairs, **nuisance):
    """For each pair of learners, each method's mean squared error on the test rows."""
    train, fit, test = parts
    fitted = learners(X[train], treatment[train], y[train])
    P, new = ({name: f(X[rows]) for name, f in fitted.items()} for rows in (fit, test))
    for pair in pairs:
        data = {name: P[name] for name in pair}, y[fit], treatment[fit]
        estimates = {"mean": np.mean([new[name] for name in pair], axis=0)}
        for method in ("consensus", "pairwise", "difference_in_means"):
            try:
                model = cc.CateReconciler(method).fit(*data, X[fit], **nuisance)
                estimates[method] = model.predict(new)
            except cc.InputError:
                estimates[method] = np.nan
        ensemble = r_scorer(X[fit], treatment[fit], y[fit], [Fitted(fitted[n]) for n in pair])
        estimates["RScorer"] = ensemble.const_marginal_effect(X[test]).ravel()
        better = min(np.mean((new[name] - effect[test]) ** 2) for name in pair)
        errors = {name: np.mean((values - effect[test]) ** 2) for name, values in estimates.items()}
        yield {"better input": better} | errors


def simulations(data, seeds):
    pairs = [("linear", "boosted"), ("boosted", "forest"), ("linear", "forest")]
    runs = []
    for name, confounded, shape, seed in product(
        SETS, (0, 1), ("smooth", "step", "faint"), range(seeds)
    ):
        random = np.random.default_rng([seed, SETS.index(name)])
        frame = pl.read_parquet(data / f"{name}.parquet")[:, :-1].sample(
            6000, shuffle=True, seed=seed
        )
        X = matrix(frame)
        study, parts = (
            simulate(X, random, confounded, shape),
            np.split(np.arange(6000), [2000, 5000]),
        )
        setting = {"data": name, "confounded": bool(confounded), "effect": shape}
        runs += [setting | row for row in errors_of_methods(X, *study, parts, [pairs[seed % 3]])]
    runs = pl.DataFrame(runs).fill_nan(None)
    means = runs.group_by("data", "confounded", "effect", maintain_order=True).mean()
    ratios = pl.col("mean", "consensus", "pairwise", "difference_in_means", "RScorer") / pl.col(
        "better input"
    )
    show(
        "Error against the true effect, relative to the better input's",
        means.with_columns(ratios).to_dicts(),
    )
    overall = runs.drop("data", "effect").group_by("confounded", maintain_order=True).mean()
    show("Mean squared error over all settings", overall.to_dicts())
    print(f"Algorithm 2 refused {runs['difference_in_means'].null_count()} of {len(runs)} runs.")


def twins(data, seeds):
    frame = pl.read_parquet(data / "twins.parquet")
    X, effect = matrix(frame.drop(NOT_FEATURES)), (frame["y1"] - frame["y0"]).to_numpy()
    treatment, y, known = (
        frame["treatment"].to_numpy() == 1,
        *frame["outcome", "propensity"].to_numpy().T,
    )
    runs = []
    for seed in range(seeds):
        parts = np.split(np.random.default_rng(seed).permutation(len(X)), [4800, 9600])
        pairs, floor = (
            [("linear", "boosted", "forest")],
            np.mean((effect[parts[2]] - effect.mean()) ** 2),
        )
        (row,) = errors_of_methods(
            X, treatment, y, effect, parts, pairs, propensity=known[parts[1]]
        )
        runs.append({name: error - floor for name, error in row.items()} | {"floor": floor})
    title = "Twins: error beyond the floor, which is that of the true average effect"
    show(title, pl.DataFrame(runs).fill_nan(None).mean().to_dicts())


def speed(data):
    rows = []
    every = matrix(pl.read_parquet(data / "adult.parquet")[:, :-1])
    nuisances = {
        "boosted": (Boosted(**BOOSTING), BoostedClassifier(**BOOSTING)),
        "linear": (RidgeCV(), LogisticRegression()),
    }
    for size, (name, (outcome, propensity)) in product((3000, 40_000, 300_000), nuisances.items()):
        random = np.random.default_rng(0)
        X = every[random.integers(len(every), size=size)]
        treatment, y, effect = simulate(X, random, 1, "smooth")
        P = effect[:, np.newaxis] + 0.2 * random.normal(size=(size, 3))
        ours = cc.CateReconciler(outcome_model=outcome, propensity_model=propensity)
        # Computed beforehand, so that neither side is timed predicting.
        given = [Fitted(lambda X, estimates=estimates: estimates) for estimates in P.T]
        time.sleep(0.2)  # Idle threads of the other side spin for a while.
        fast = seconds(lambda: ours.fit(P, y, treatment, X))
        slow = seconds(lambda: r_scorer(X, treatment, y, given, outcome, propensity))
        rows.append(
            {
                "rows": size,
                "nuisance models": name,
                "concilia s": fast,
                "RScorer s": slow,
                "ratio": slow / fast,
            }
        )
    show("CateReconciler against RScorer.ensemble, two folds each", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=9)
    parser.add_argument("--only", choices=["simulations", "twins", "speed"])
    options = parser.parse_args()
    if options.only in (None, "simulations"):
        simulations(options.data, options.seeds)
    if options.only in (None, "twins"):
        twins(options.data, options.seeds)
    if options.only in (None, "speed"):
        speed(options.data)
