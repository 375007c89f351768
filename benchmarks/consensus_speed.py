"""`Consensus` beside a `LogisticRegression` stack: python -m benchmarks.consensus_speed"""

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import concilia as cc
from benchmarks.timing import peak_megabytes, seconds, show

SIZES = [(1_000, 10), (100_000, 10), (1_000_000, 2), (1_000_000, 10), (1_000_000, 200)]


def simulate(rows, models, flawed=False):
    """Models that see the true log-odds with noise.

    If `flawed` they share most of it, except one that is right or else wild, which earns patches.
    """
    random = np.random.default_rng(0)
    truth = random.normal(size=rows)
    y = (random.random(rows) < 1 / (1 + np.exp(-truth))).astype(np.int64)
    P = np.empty((rows, models))
    seen = truth + random.normal(size=rows) if flawed else truth
    for model, noise in enumerate(np.linspace(0.4, 0.8, models)):
        P[:, model] = 1 / (1 + np.exp(-seen - noise * random.normal(size=rows)))
    if flawed:
        wild = random.random(rows) < 0.2
        P[:, 0] = np.where(wild, random.choice([0.001, 0.999], rows), 1 / (1 + np.exp(-truth)))
    return P, y


def race(layout, P, y):
    ours, stack = cc.Consensus(), LogisticRegression()
    fit, rival = seconds(lambda: ours.fit(P, y)), seconds(lambda: stack.fit(P, y))
    return {
        "rows": len(y),
        "models": P.shape[1],
        "input": layout,
        "patches": len(ours.patches_),
        "fit, s": fit,
        "stack, s": rival,
        "times as fast": rival / fit,
        "fit, MB": peak_megabytes(lambda: ours.fit(P, y)),
        "predict, s": seconds(lambda: ours.predict(P)),
        "stack predict, s": seconds(lambda: stack.predict_proba(P)),
    }


def main():
    results = [race("array", *simulate(rows, models)) for rows, models in SIZES]
    P, y = simulate(1_000_000, 10)
    results.append(race("polars frame", pl.DataFrame(P), y))
    results.append(race("array, flawed models", *simulate(1_000_000, 10, flawed=True)))
    show("Consensus and a logistic stack", results)


if __name__ == "__main__":
    main()
