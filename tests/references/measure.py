"""Multiplicity and group errors in plain NumPy."""

from itertools import combinations

import numpy as np
from scipy.special import entr


def group_masks(columns):
    """Everyone, each level and each intersection of two, by name."""
    levels = [
        {f"{name} = {level}": values == level for level in np.unique(values)}
        for name, values in columns.items()
    ]
    masks = {"everyone": np.ones(len(next(iter(columns.values()))), bool)}
    for of_one in levels:
        masks |= of_one
    for first, second in combinations(levels, 2):
        masks |= {f"{a} and {b}": first[a] & second[b] for a in first for b in second}
    return {name: mask for name, mask in masks.items() if mask.any()}


def capacity(low, high):
    at_low, at_high = entr(low) + entr(1 - low), entr(high) + entr(1 - high)
    apart = high - low > 1e-8
    slope = (at_high - at_low) / np.where(apart, high - low, 1)
    return np.where(apart, np.exp(low * slope - at_low) * (1 + np.exp(-slope)), 1)


def multiplicity(P, weights=None, epsilon=0.2, threshold=0.5, baseline=0):
    def mean(values):
        return np.average(values, weights=weights)

    scores = np.ascontiguousarray(P.T)
    low, high, variance = scores.min(axis=0), scores.max(axis=0), scores.var(axis=0)
    distances, disagreements = [], []
    for first, second in combinations(scores, 2):
        gap = np.abs(first - second)
        distances.append(mean(gap))
        disagreements.append(mean(gap > epsilon * (1 + 1e-6)))
    flips = (scores > threshold) != (scores[baseline] > threshold)
    return {
        "ambiguity": mean(high - low),
        "discrepancy": max(distances),
        "variance": mean(variance),
        "disagreement": np.mean(disagreements),
        "max_disagreement": max(disagreements),
        "capacity": mean(capacity(low, high)),
        "decision_ambiguity": mean(flips.any(axis=0)),
        "decision_discrepancy": max(map(mean, flips)),
    }
