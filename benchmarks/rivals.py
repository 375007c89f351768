"""The usual ways from several models to one. Each fits on (P, y) and returns its `predict`."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression


def log_loss(p, y, weights=None):
    p = np.clip(p, 1e-15, 1 - 1e-15)
    return -np.average(y * np.log(p) + (1 - y) * np.log1p(-p), axis=-1, weights=weights)


def greedy_selection(P, y, rounds=50):
    """Caruana's: add the model that helps the average most, again and again; keep the best set."""
    counts, total, stages = np.zeros(P.shape[1]), np.zeros(len(y)), []
    for size in range(1, rounds + 1):
        losses = log_loss((total + P.T) / size, y)
        counts[best := losses.argmin()] += 1
        total += P[:, best]
        stages.append((losses[best], counts / size))
    weights = min(stages, key=lambda stage: stage[0])[1]
    return lambda P: P @ weights


def log_pool(P, y):
    """Log-odds with weights of at least zero, and an intercept, by maximum likelihood."""

    def design(P):
        return np.column_stack([logit(P.clip(1e-6, 1 - 1e-6)), np.ones(len(P))])

    def loss_and_gradient(weights):
        odds = X @ weights
        return np.sum(np.logaddexp(0, odds) - y * odds), X.T @ (expit(odds) - y)

    X, models = design(P), P.shape[1]
    start, limits = np.append(np.full(models, 1 / models), 0), [(0, None)] * models + [(None, None)]
    weights = minimize(loss_and_gradient, start, jac=True, bounds=limits).x
    return lambda P: expit(design(P) @ weights)


def logit_stack(P, y):
    def design(P):
        return logit(P.clip(1e-4, 1 - 1e-4))

    stack = LogisticRegression(max_iter=1000).fit(design(P), y)
    return lambda P: stack.predict_proba(design(P))[:, 1]
