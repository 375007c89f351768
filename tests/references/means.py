"""Mean consistency, written plainly with one indicator column for each group."""

from itertools import combinations

import numpy as np


def indicators(groups, depth=2):
    """A (rows, groups) boolean matrix: everyone, each level, and their intersections."""
    columns = [np.asarray(column) for column in groups.values()]
    found = [np.ones(len(columns[0]), bool)]
    for order in range(1, depth + 1):
        for term in combinations(columns, order):
            found += [
                np.all(
                    [column == level for column, level in zip(term, levels, strict=True)], axis=0
                )
                for levels in sorted(set(zip(*term, strict=True)))
            ]
    return np.transpose(found)


def mean_errors(predictions, labels, members, weights):
    """Each group's share of the weight and its mean of label minus prediction, if it has weight."""
    totals = weights @ members
    errors = (weights * (labels - predictions)) @ members / np.where(totals > 0, totals, 1)
    return totals / weights.sum(), errors


def least_squares(scores, labels, members, weights):
    from scipy.linalg import lstsq

    roots = np.sqrt(weights)
    shifts = lstsq(members * roots[:, np.newaxis], (labels - scores) * roots, cond=1e-10)[0]
    return scores + members @ shifts


def patch_worst_group(scores, labels, members, weights, tolerance, bounds=(0, 1)):
    """The patched scores, and the shift of each round."""
    shifts = []
    while True:
        shares, errors = mean_errors(scores, labels, members, weights)
        worst = np.argmax(shares * errors**2)
        if shares[worst] * errors[worst] ** 2 <= tolerance:
            return scores, shifts
        scores = np.clip(scores + errors[worst] * members[:, worst], *bounds)
        shifts.append(errors[worst])
