"""Estimators of treatment effects (appendix C.2.1), with their estimates cached on disk.

Each is trained on a trial's training rows, and gives a value for every row of the trial.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from experiments.store import stored_array
from experiments.trials import Trial

LEARNERS = ("s_learner", "t_learner", "x_learner", "r_learner", "causal_tree")
_OUTCOME_MODELS = {
    "boosted": HistGradientBoostingRegressor(
        max_iter=50, max_depth=4, max_bins=63, early_stopping=False, random_state=42
    ),
    "linear": Ridge(),
}


@dataclass(frozen=True)
class Estimators:
    trial: Trial
    cache: Path

    def effects(self, learner: str, half: int | None = None) -> np.ndarray:
        """One of causalml's `LEARNERS`, trained on all the training rows or on half 1 or 2."""
        rows = np.flatnonzero(self.trial.part("train"))
        name = learner
        if half:
            # Twins lie half the training rows apart, and belong in the same half.
            people = len(rows) // 2 if self.trial.study == "twins" else len(rows)
            rows, name = rows[rows % people % 2 == half - 1], f"{learner}.rows.{half}"
        return self._stored(name, _causalml_effects, learner, rows, self.propensity())

    def leaves(self) -> np.ndarray:
        """Each row's subgroup, numbered from 0: its leaf in a deep causal tree."""
        return np.unique(self._stored("leaves", _leaves), return_inverse=True)[1]

    def outcomes(self, kind: str = "boosted", half: int | None = None) -> np.ndarray:
        """A T-learner's μ0 and μ1, "boosted" or "linear", on all covariates or on half 1 or 2."""
        name = f"{kind}.features.{half}" if half else kind
        return self._stored(name, _outcomes, kind, half)

    def propensity(self) -> np.ndarray:
        if "propensity" in self.trial.rows.columns:
            return self.trial.rows["propensity"].to_numpy()
        return self._stored("propensity", _propensity)

    def evidence(self) -> pl.DataFrame:
        """What `CateReconciler.fit` needs to know of each row, under the names of its arguments."""
        mu0, mu1 = self.outcomes()
        observed = self.trial.rows.select("treatment", y="outcome")
        return observed.with_columns(propensity=self.propensity(), mu0=mu0, mu1=mu1)

    def scores(self) -> np.ndarray:
        """Doubly robust scores, whose mean on held-out rows estimates their average effect."""
        treated, y, propensity, mu0, mu1 = self.evidence().to_numpy().T
        surprise = np.where(treated, (y - mu1) / propensity, (mu0 - y) / (1 - propensity))
        return mu1 - mu0 + surprise

    def _stored(self, name: str, compute, *arguments) -> np.ndarray:
        trial = self.trial
        folder = self.cache / trial.study / f"seed-{trial.seed}-rows-{trial.part('train').sum()}"
        return stored_array(folder / f"{name}.npy", partial(compute, trial, *arguments))


def _training(trial: Trial, rows: np.ndarray) -> dict[str, np.ndarray]:
    outcome = trial.outcome[rows].astype(float)
    return {"X": trial.covariates[rows], "treatment": trial.treatment[rows], "y": outcome}


def _causalml_effects(
    trial: Trial, learner: str, rows: np.ndarray, propensity: np.ndarray
) -> np.ndarray:
    from causalml.inference import meta, tree
    from xgboost import XGBRegressor

    X = trial.covariates
    if learner == "causal_tree":
        model = tree.CausalTreeRegressor(random_state=42)
        model.fit(**_training(trial, rows))
        return model.predict(X)
    model = {
        "s_learner": meta.BaseSRegressor,
        "t_learner": meta.BaseTRegressor,
        "x_learner": meta.BaseXRegressor,
        "r_learner": partial(meta.BaseRLearner, n_fold=3, random_state=42, cv_n_jobs=1),
    }[learner](XGBRegressor(n_jobs=1))  # With default settings, as in the authors' code.
    model.fit(**_training(trial, rows), p=propensity[rows])
    return model.predict(X, p=propensity).ravel()


def _leaves(trial: Trial) -> np.ndarray:
    from causalml.inference.tree import CausalTreeRegressor

    tree = CausalTreeRegressor(
        min_samples_leaf=25, min_group_samples=5, honesty=False, random_state=42
    )
    tree.fit(**_training(trial, trial.part("train")))
    return tree.apply(trial.covariates)


def _outcomes(trial: Trial, kind: str, half: int | None) -> np.ndarray:
    X = trial.covariates
    if half:
        X = X[:, np.random.default_rng(trial.seed).permutation(X.shape[1])[half - 1 :: 2]]
    arms = [trial.part("train") & (trial.treatment == arm) for arm in (0, 1)]
    model = clone(_OUTCOME_MODELS[kind])
    return np.array([model.fit(X[arm], trial.outcome[arm]).predict(X) for arm in arms], float)


def _propensity(trial: Trial) -> np.ndarray:
    X, rows = trial.covariates, trial.part("train")
    model = LogisticRegression().fit(X[rows], trial.treatment[rows])
    return model.predict_proba(X)[:, 1].astype(float)
