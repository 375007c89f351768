"""Simulated studies with known effects."""

from dataclasses import dataclass

import numpy as np

from tests.samples import sigmoid


@dataclass
class Study:
    X: np.ndarray
    propensity: np.ndarray
    treatment: np.ndarray
    y: np.ndarray
    mu0: np.ndarray
    effect: np.ndarray
    P: dict

    @property
    def known(self):
        """The arguments of a fit that is given every true nuisance value."""
        nuisances = {"propensity": self.propensity, "mu0": self.mu0, "mu1": self.mu0 + self.effect}
        return {"P": self.P, "y": self.y, "treatment": self.treatment, **nuisances}

    def error(self, estimate):
        return np.mean((estimate - self.effect) ** 2)


def study(rows, seed=0, confounding=1.0, shift=0.0):
    """The first covariate drives the treatment and the outcome, and one estimator falls for it."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    propensity, mu0, effect = sigmoid(confounding * X[:, 0]), 2 * X[:, 0], shift + 0.5 * X[:, 1]
    treatment = random.random(rows) < propensity
    y = mu0 + treatment * effect + random.normal(size=rows)
    P = {"a": effect + 0.3 * X[:, 2], "b": effect + 0.3 * X[:, 0] + 0.3 * X[:, 3]}
    return Study(X, propensity, treatment, y, mu0, effect, P)
