"""The paper's pairs (section 4.1) and model sets (appendix C.2), with predictions cached on disk.

    python -m experiments.models DATA CACHE --seeds 10 --training-rows 10000

fills the cache. Otherwise a model is trained when its predictions are first asked for.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
from sklearn import ensemble, linear_model, naive_bayes, neighbors, tree
from sklearn.base import clone

import concilia as cc
from experiments.store import stored_array
from experiments.tasks import TASKS, Split, load_split

ALPHA, EPSILON = 0.05, 0.2
COMPARABLE = 0.05  # The most by which the scores of equally good models differ.
PAIR_KINDS = ("tree", "neighbours", "linear")  # With default settings, as in the authors' code.
SMOOTHED_KINDS = ("tree_pruned", "neighbours_30", "linear")  # The same, set not to overfit.

CLASSIFIERS = {
    "forest": ensemble.RandomForestClassifier(100),
    "forest_depth_10": ensemble.RandomForestClassifier(200, max_depth=10),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=100),
    "boosting_slow": ensemble.GradientBoostingClassifier(n_estimators=200, learning_rate=0.05),
    "neighbours": neighbors.KNeighborsClassifier(algorithm="brute"),
    "neighbours_3": neighbors.KNeighborsClassifier(3, algorithm="brute"),
    "tree": tree.DecisionTreeClassifier(),
    "tree_depth_10": tree.DecisionTreeClassifier(max_depth=10),
    "linear": linear_model.LogisticRegression(max_iter=1000),
    "ridge": linear_model.RidgeClassifier(),
    "adaboost": ensemble.AdaBoostClassifier(),
    "naive_bayes": naive_bayes.GaussianNB(),
}
REGRESSORS = {
    "forest": ensemble.RandomForestRegressor(100),
    "forest_depth_10": ensemble.RandomForestRegressor(200, max_depth=10),
    "boosting": ensemble.GradientBoostingRegressor(n_estimators=100),
    "boosting_slow": ensemble.GradientBoostingRegressor(n_estimators=200, learning_rate=0.05),
    "neighbours": neighbors.KNeighborsRegressor(algorithm="brute"),
    "neighbours_3": neighbors.KNeighborsRegressor(3, algorithm="brute"),
    "tree": tree.DecisionTreeRegressor(),
    "tree_depth_10": tree.DecisionTreeRegressor(max_depth=10),
    "linear": linear_model.LinearRegression(),
    "adaboost": ensemble.AdaBoostRegressor(),
}
_SMOOTHED = {
    "tree_pruned": ("tree", {"max_depth": 8, "min_samples_leaf": 20}),
    "neighbours_30": ("neighbours", {"n_neighbors": 30}),
}


@dataclass(frozen=True)
class Predictions:
    """Some models' predictions, one column each. Those of every task lie in [0, 1]."""

    split: Split
    origin: str  # "model types", "training rows" or "features" for a pair, else "model set".
    validation: pl.DataFrame
    test: pl.DataFrame

    @property
    def validation_labels(self) -> np.ndarray:
        return self.split.validation[self.split.label].to_numpy()

    @property
    def test_labels(self) -> np.ndarray:
        return self.split.test[self.split.label].to_numpy()


def pairs(split: Split, cache: Path, kinds=PAIR_KINDS) -> Iterator[Predictions]:
    """Of nine candidates, those that are comparable and yet disagree on the validation rows."""
    candidates = [("model types", names) for names in combinations(kinds, 2)]
    for origin, part in [("training rows", "rows"), ("features", "features")]:
        candidates += [(origin, (f"{k}.{part}.1", f"{k}.{part}.2")) for k in kinds]
    for origin, names in candidates:
        pair = _predictions(split, cache, origin, names)
        scores = pair.validation.to_numpy().T
        first, second = np.square(scores - pair.validation_labels).mean(axis=1)
        if abs(first - second) <= COMPARABLE and disagreement(pair.validation) >= ALPHA:
            yield pair


def disagreement(pair, epsilon: float = EPSILON, weights: np.ndarray | None = None) -> float:
    """The share of rows on which two models are more than `epsilon` apart."""
    return cc.multiplicity(pair, epsilon=epsilon, sample_weight=weights).disagreement.mean


def model_set(split: Split, cache: Path, tolerance: float = COMPARABLE) -> Predictions:
    """The models within `tolerance` of the best accuracy, or for regression mean squared error.

    This is the meta-rule of the authors' code: the paper's range of accuracy, 0.65 to 0.70, is
    empty for most tasks. It is judged on the validation rows, not by cross-validation, and the
    best two models are always kept.
    """
    names = REGRESSORS if split.is_regression else CLASSIFIERS
    every = _predictions(split, cache, "model set", names)
    scores = every.validation.to_numpy().T
    answers = scores if split.is_regression else scores > 0.5
    losses = np.square(answers - every.validation_labels).mean(axis=1)
    best, second = np.sort(losses)[:2]
    kept = cc.select_models(
        every.validation,
        every.validation_labels,
        score="brier" if split.is_regression else "accuracy",
        within=max(tolerance, second - best),
    )
    return Predictions(split, every.origin, every.validation[kept], every.test[kept])


def _predictions(split: Split, cache: Path, origin: str, names) -> Predictions:
    folder = Path(cache) / split.task / f"seed-{split.seed}-rows-{len(split.train)}"
    scores = pl.DataFrame(
        {n: stored_array(folder / f"{n}.npy", partial(_train_and_predict, split, n)) for n in names}
    )
    cut = len(split.validation)
    return Predictions(split, origin, scores[:cut], scores[cut:])


def _train_and_predict(split: Split, name: str) -> np.ndarray:
    """`name` is a model, or MODEL.rows.HALF or MODEL.features.HALF, with HALF 1 or 2."""
    kind, *part = name.split(".")
    rows, features = np.arange(len(split.train)), list(split.features.values())
    if part:
        half = slice(int(part[1]) - 1, None, 2)
        if part[0] == "rows":
            rows = rows[half]
        else:
            order = np.random.default_rng(split.seed).permutation(len(features))
            features = [features[index] for index in order[half]]
    kind, settings = _SMOOTHED.get(kind, (kind, {}))
    model = clone((REGRESSORS if split.is_regression else CLASSIFIERS)[kind]).set_params(**settings)
    if "random_state" in model.get_params():
        model.set_params(random_state=42)
    X = np.hstack(features)
    model.fit(X[rows], split.train[split.label].to_numpy()[rows])
    return _scores(model, X[len(split.train) :]).astype(np.float64).clip(0, 1)


def _scores(model, X: np.ndarray) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1]
    if hasattr(model, "decision_function"):  # A ridge classifier regresses on labels of ±1.
        return (model.decision_function(X) + 1) / 2
    return model.predict(X)


def arguments(description: str) -> argparse.ArgumentParser:
    """The command line of every script that runs on these models."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of the tasks' Parquet files")
    parser.add_argument("cache", type=Path, help="a folder for the models' predictions")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, default=10, help="the number of splits")
    parser.add_argument("--training-rows", type=int, help="train on at most this many rows")
    return parser


def splits(options: argparse.Namespace) -> Iterator[Split]:
    for seed in range(options.seeds):
        for task in options.tasks:
            yield load_split(options.data, task, seed, options.training_rows)


if __name__ == "__main__":
    options = arguments("Train every model and cache its predictions.").parse_args()
    for split in splits(options):
        found = [*pairs(split, options.cache), *pairs(split, options.cache, SMOOTHED_KINDS)]
        chosen = model_set(split, options.cache)
        sizes = f"{len(found)} pairs, a set of {chosen.test.width} models"
        print(f"{split.task}, seed {split.seed}: {sizes}", flush=True)
