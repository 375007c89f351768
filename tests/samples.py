"""Seeded inputs that several test files and the benchmarks share."""

import numpy as np


def predictions(rows, models=2, seed=0, noise=0.75):
    """Equally good, noisy probabilities as {name: vector}, and their binary labels."""
    random = np.random.default_rng(seed)
    logit = random.normal(size=rows)
    P = {f"m{j}": sigmoid(logit + noise * random.normal(size=rows)) for j in range(models)}
    return P, (random.random(rows) < sigmoid(logit)).astype(float)


def attributes(rows, seed=0):
    random = np.random.default_rng([seed, 1])
    return {
        "sex": random.choice(["F", "M"], rows),
        "region": random.choice(["north", "south", "east", "west"], rows),
        "age": random.integers(18, 80, rows),
    }


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))
