"""Section 5: is the average effect still right in a population with another make-up?"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import concilia as cc
from experiments.effects import ALPHA, EPSILON
from experiments.estimators import Estimators
from experiments.figures import boxes, save_panels
from experiments.tables import grouped, paired_test, save_table
from experiments.trials import Trial

STUDIES = ("adult_simulated", "twins_confounded")
POPULATIONS = 50
METHODS = (
    *("inputs", "corrected inputs", "corrected, then Reconcile"),
    *("Reconcile", "Reconcile with groups", "Consensus", "Consensus with groups"),
)


def candidates(estimators: Estimators) -> Iterator[tuple[str, np.ndarray]]:
    """Pairs of T-learners. One that sees half the covariates misses some confounders."""
    origins = {
        "model types": [("boosted", None), ("linear", None)],
        "features": [("boosted", 1), ("boosted", 2)],
    }
    for origin, learners in origins.items():
        outcomes = (estimators.outcomes(*learner) for learner in learners)
        yield origin, np.column_stack([mu1 - mu0 for mu0, mu1 in outcomes])


def run(trial: Trial, cache: Path) -> Iterator[dict]:
    estimators, test = Estimators(trial, cache), trial.part("test")
    people, random = trial.rows.filter(test), np.random.default_rng(trial.seed)
    populations = np.array([_tilt(people[trial.groups], random) for _ in range(POPULATIONS)])
    for origin, pair in candidates(estimators):
        errors = {
            name: populations @ (effects.T - people["effect"].to_numpy()).T
            for name, effects in zip(METHODS, _answers(estimators, pair), strict=True)
        }
        yield {"origin": origin} | {name: np.abs(error).mean() for name, error in errors.items()}


def _answers(estimators: Estimators, pair: np.ndarray) -> Iterator[np.ndarray]:
    """Each of the `METHODS` on the test rows."""
    trial = estimators.trial
    validation, test = trial.part("validation"), trial.part("test")
    groups = trial.rows[trial.groups]
    known, new = groups.filter(validation), groups.filter(test)
    yield pair[test]

    # The paper's order: make each estimator right on every group, and then reconcile them.
    scores = estimators.scores()[validation]
    calibrators = [
        cc.GroupMeanCalibrator().fit(f[validation], scores, groups=known) for f in pair.T
    ]
    corrected = np.column_stack(
        [model.predict(f, groups=groups) for model, f in zip(calibrators, pair.T, strict=True)]
    )
    yield corrected[test]
    yield cc.Reconciler(ALPHA, EPSILON).fit(corrected[validation], scores).predict(corrected[test])

    evidence = estimators.evidence().filter(validation).to_dict()
    for method in ("pairwise", "consensus"):
        model = cc.CateReconciler(method, alpha=ALPHA, epsilon=EPSILON)
        yield model.fit(pair[validation], **evidence).predict(pair[test])
        yield model.fit(pair[validation], **evidence, groups=known).predict(pair[test], groups=new)


def _tilt(groups: pl.DataFrame, random: np.random.Generator) -> np.ndarray:
    """A population's weights: each level, or fifth of a number's range, gets a lognormal factor."""
    logs = np.zeros(len(groups))
    for column in groups:
        levels = (
            column.rank("min") * 5 // (len(column) + 1) if column.dtype.is_numeric() else column
        )
        codes = levels.rank("dense").fill_null(0).to_numpy()
        logs += random.normal(size=codes.max() + 1)[codes]
    return np.exp(logs) / np.exp(logs).sum()


def report(runs: pl.DataFrame, out: Path) -> None:
    keys = ["task", "origin"]
    save_table(grouped(runs, keys, pl.col(METHODS).mean()), out, "shift")
    comparisons = [
        ("Reconcile with groups", "Reconcile"),
        ("Consensus with groups", "Consensus"),
        ("corrected, then Reconcile", "corrected inputs"),
    ]
    tests = [
        {"task": task, "origin": origin, "method": method, "minus": other}
        | paired_test(part[method] - part[other])
        for (task, origin), part in runs.partition_by(keys, as_dict=True).items()
        for method, other in comparisons
    ]
    save_table(pl.DataFrame(tests), out, "shift_paired_tests")
    title = "The average effect in a reweighted population"
    axis = f"Absolute error, the mean of {POPULATIONS} populations"
    save_panels(out, "shift", title, axis, runs, boxes(METHODS), height=2.2)
