"""Held-out Brier scores of the ways from several models to one answer."""

import numpy as np

import concilia as cc
from experiments.models import ALPHA, EPSILON, Predictions

# The paper's. The bounds put the one real-valued label on the scale of a probability.
SETTINGS = {"alpha": ALPHA, "epsilon": EPSILON, "bounds": (0, 1)}


def brier(scores, labels: np.ndarray, weights: np.ndarray | None = None):
    """The mean squared error of one model, or of each column."""
    return np.average(np.square(np.asarray(scores).T - labels), axis=-1, weights=weights)


def held_out(method, models: Predictions) -> float:
    """Fit on the validation rows, and score on the test rows."""
    method.fit(models.validation, models.validation_labels)
    return brier(method.predict(models.test), models.test_labels)


def sequential(models: Predictions, order: str = "random", seed: int | None = None) -> float:
    seed = models.split.seed if seed is None else seed
    return held_out(cc.Reconciler(order=order, random_state=seed, **SETTINGS), models)


def consensus(models: Predictions) -> float:
    return held_out(cc.Consensus(bounds=(0, 1)), models)


def baseline(models: Predictions, method: str) -> float | None:
    """A real-valued label has no mode."""
    if method == "mode" and models.split.is_regression:
        return None
    answers = cc.aggregate(models.test, method, random_state=models.split.seed)
    return brier(answers, models.test_labels)
