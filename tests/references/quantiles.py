"""Quantile consistency in the plainest way, and a task whose spread differs by group."""

from itertools import combinations

import numpy as np


def uneven_spread(rows, seed=0, levels=(2, 3, 5), ratio=3.0):
    """Unbiased predictions f, labels y and text columns.

    From its first level to its last, each of the first three columns multiplies the spread by
    `ratio`. Later levels are rarer.
    """
    random = np.random.default_rng(seed)
    groups, spread = {}, np.ones(rows)
    for column, count in enumerate(levels):
        odds = np.linspace(2, 1, count)
        level = random.choice(count, rows, p=odds / odds.sum())
        groups[f"c{column}"] = np.array([f"level {number}" for number in range(count)])[level]
        spread *= ratio ** (level / (count - 1)) if column < 3 else 1
    f = random.normal(50, 10, rows)
    return f, f + spread * random.normal(size=rows), groups


def amounts(kind, rows, seed=0):
    """True means f and labels y, whose errors are skewed and, but for "delays", grow with f."""
    random = np.random.default_rng(seed)
    f = random.lognormal(3, 0.8, rows)
    if kind == "wages":
        return f, f * random.lognormal(-0.18, 0.6, rows)
    if kind == "spending":
        return f, f * (random.random(rows) < 0.7) * random.exponential(1 / 0.7, rows)
    return f - 30, f - 40 + random.exponential(10, rows)


def by_fifth(f, values):
    """The mean of the values in each fifth of the predictions."""
    return np.array([part.mean() for part in np.array_split(values[np.argsort(f)], 5)])


def indicators(groups, depth=2):
    """A (rows, groups) matrix: everyone, each level, and each intersection that has rows."""
    codes = [np.unique(np.asarray(groups[name]), return_inverse=True)[1] for name in groups]
    columns = [np.ones((len(codes[0]), 1))]
    for order in range(1, depth + 1):
        for term in combinations(codes, order):
            key = np.ravel_multi_index(term, [code.max() + 1 for code in term])
            columns.append(key[:, np.newaxis] == np.unique(key))
    return np.hstack(columns)


def pinball(residuals, quantile, weights):
    return np.average(np.maximum(quantile * residuals, (quantile - 1) * residuals), weights=weights)


def least_pinball(residuals, members, quantile, weights):
    """The least mean loss of any shifts, from the dual of the linear program."""
    from scipy.optimize import linprog

    limits = np.column_stack([(quantile - 1) * weights, quantile * weights])
    best = linprog(-residuals, A_eq=members.T, b_eq=np.zeros(members.shape[1]), bounds=limits)
    return -best.fun / weights.sum()


def coverage_errors(residuals, members, quantile, weights, slack=1e-9):
    """For each group that has weight: how far q is from [P(y < p), P(y ≤ p)]."""
    members = members[:, weights @ members > 0]
    below = (weights * (residuals < -slack)) @ members / (weights @ members)
    not_above = (weights * (residuals <= slack)) @ members / (weights @ members)
    return np.clip(quantile, below, not_above) - quantile


def patched(f, y, members, quantile, tolerance):
    """The iterative algorithm, with equal weights."""
    f, weights = f.copy(), np.ones(len(f))
    while True:
        violations = members.mean(axis=0) * coverage_errors(y - f, members, quantile, weights) ** 2
        if violations.max() <= tolerance:
            return f
        rows = members[:, np.argmax(violations >= violations.max() * (1 - 1e-9))] > 0
        f[rows] += np.sort((y - f)[rows])[int(np.ceil(quantile * rows.sum() - 1e-9)) - 1]


def conformal_radius(errors, coverage):
    """Split conformal prediction, which knows of no groups."""
    rank = int(np.ceil((len(errors) + 1) * coverage - 1e-9))
    return np.sort(np.abs(errors))[rank - 1]
