"""Cross-fitted nuisance models: each row's values come from models that never saw it."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from threadpoolctl import ThreadpoolController

from concilia.engine.kernels import Floats
from concilia.engine.threads import in_parallel
from concilia.errors import InputError

_FEWEST_ROWS_OF_AN_ARM_IN_A_FOLD = 6
_BOOSTING = {"max_depth": 4, "max_iter": 300, "early_stopping": True, "validation_fraction": 0.2}
_THREAD_POOLS = ThreadpoolController()


@dataclass(frozen=True)
class Target:
    """Something to predict, the rows to learn it from, and the candidate models."""

    values: Floats
    rows: NDArray[np.bool_]
    models: list[Any]


def propensity_models(given: Any) -> list[Any]:
    if given is not None:
        return [_checked("propensity_model", given)]
    return [LogisticRegression(max_iter=500), HistGradientBoostingClassifier(**_BOOSTING)]


def outcome_models(given: Any) -> list[Any]:
    if given is not None:
        return [_checked("outcome_model", given)]
    return [RidgeCV(np.logspace(-1, 5, 13)), HistGradientBoostingRegressor(**_BOOSTING)]


def assign_folds(arms: list[NDArray[np.bool_]], folds: int, seed: int) -> NDArray[np.intp]:
    """Each row's fold, with each arm spread evenly."""
    fold, random = np.zeros(len(arms[0]), np.intp), np.random.default_rng(seed)
    for arm in arms:
        if (count := int(arm.sum())) < (fewest := _FEWEST_ROWS_OF_AN_ARM_IN_A_FOLD * folds):
            raise InputError(
                f"An arm has only {count} rows, and cross-fitting in {folds} folds needs {fewest}. "
                "Give a known propensity and no covariates."
            )
        fold[arm] = random.permutation(count) % folds
    return fold


def cross_fit(
    features: Floats, targets: dict[str, Target], fold: NDArray[np.intp], seed: int
) -> dict[str, Floats]:
    """Out-of-fold predictions of each target for every row, with all the fits run side by side."""
    held_out = [fold == number for number in range(fold.max() + 1)]
    jobs = [
        (name, candidate, rows)
        for name, target in targets.items()
        for candidate, rows in product(range(len(target.models)), held_out)
    ]
    predictions = {name: np.empty((len(t.models), len(fold))) for name, t in targets.items()}

    def run(job: tuple[str, int, NDArray[np.bool_]]) -> Floats:
        name, candidate, rows = job
        target = targets[name]
        seen = target.rows & ~rows
        # One thread for each fit is faster than sharing each, and the same on every machine.
        with _THREAD_POOLS.limit(limits=1, user_api="openmp"):
            model = _seeded(target.models[candidate], seed).fit(features[seen], target.values[seen])
            if hasattr(model, "predict_proba"):
                return model.predict_proba(features[rows]) @ model.classes_
            return model.predict(features[rows])

    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        for (name, candidate, rows), values in zip(jobs, in_parallel(run, jobs), strict=True):
            predictions[name][candidate, rows] = values
    return {name: _mix(predictions[name], target) for name, target in targets.items()}


def _checked(name: str, model: Any) -> Any:
    estimator = hasattr(model, "get_params") and hasattr(model, "fit")
    if not estimator or (is_classifier(model) and not hasattr(model, "predict_proba")):
        raise InputError(f"{name} must be a regressor, or a classifier with predict_proba.")
    return model


def _seeded(model: Any, seed: int) -> Any:
    unset = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    return clone(model).set_params(**dict.fromkeys(unset, seed))


def _mix(candidates: Floats, target: Target) -> Floats:
    """The best mix of the candidates and a constant, which wins in a randomised trial."""
    if len(candidates) == 1:
        return candidates[0]
    values = target.values[target.rows]
    mean, spread = values.mean(), values.std() or 1.0
    weights, _ = nnls((candidates[:, target.rows] - mean).T / spread, (values - mean) / spread)
    return mean + weights @ (candidates - mean) / max(1.0, weights.sum())
