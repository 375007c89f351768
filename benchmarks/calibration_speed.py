"""Time to fit and predict from raw string columns, beside MCGrad and scikit-learn.

Usage: python -m benchmarks.calibration_speed
"""

import logging
import warnings
from functools import partial

import numpy as np
import pandas as pd

import concilia as cc
from benchmarks.timing import peak_megabytes, seconds, show

USUAL = (2, 5, 7, 4)  # The levels of each column: 138 groups.


def people(rows, levels):
    """A model that misses every column's effect and one interaction, and is overconfident."""
    random = np.random.default_rng(0)
    codes = [random.integers(count, size=rows) for count in levels]
    log_odds = random.normal(-1, 1.5, rows)
    truth = 0.8 * log_odds + random.normal(0, 0.2, levels[:2])[codes[0], codes[1]]
    frame = {}
    for number, (count, code) in enumerate(zip(levels, codes, strict=True)):
        truth += random.normal(0, 0.6 / len(levels) ** 0.5, count)[code]
        frame[f"column {number}"] = np.array([f"level {i}" for i in range(count)])[code]
    labels = (random.logistic(size=rows) < truth).astype(int)
    return 1 / (1 + np.exp(-log_odds)), labels, pd.DataFrame(frame)


def by_concilia(model, scores, labels, groups):
    """Like each peer below: fit, and return a function that predicts the same rows."""
    return partial(model.fit(scores, labels, groups=groups).predict, scores, groups=groups)


def by_mcgrad(scores, labels, groups):
    from mcgrad.methods import MCGrad

    frame = groups.assign(p=scores, y=labels)
    columns = {"categorical_feature_column_names": list(groups)}
    return partial(MCGrad().fit(frame, "p", "y", **columns).predict, frame, "p", **columns)


def by_scikit_learn(scores, labels, groups):
    """Logistic regression on the log-odds and each level's indicator, with no intersections."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    def features(encode):
        log_odds = np.log(scores / (1 - scores))[:, np.newaxis]
        return sparse.hstack([log_odds, encode(groups)], format="csr")

    encoder = OneHotEncoder()
    model = LogisticRegression().fit(features(encoder.fit_transform), labels)
    return lambda: model.predict_proba(features(encoder.transform))


def fit_and_predict_seconds(fit):
    predictors = []
    return seconds(lambda: predictors.append(fit())), seconds(predictors[-1])


def race(model, peer, rows, levels):
    data = people(rows, levels)
    fit = partial(by_concilia, model, *data)
    ours = fit_and_predict_seconds(fit)
    result = {"rows": f"{rows:,}", "columns": len(levels), "groups": len(model.groups_)}
    result |= {"fit, s": ours[0], "predict, s": ours[1], "peak MB": peak_megabytes(fit)}
    if peer is not None:
        theirs = fit_and_predict_seconds(partial(peer, *data))
        result |= {"peer's fit, s": theirs[0], "times as fast": theirs[0] / ours[0]}
        result |= {"with predict": sum(theirs) / sum(ours)}
    return result


def main():
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    usual = [(rows, USUAL) for rows in (3_000, 100_000, 1_000_000)]
    wide = [(rows, levels) for levels in ((70, 70), (3,) * 20) for rows in (100_000, 1_000_000)]
    multicalibrator = [
        # MCGrad would take minutes on a million wide rows.
        race(cc.Multicalibrator(), by_mcgrad if case in usual or case[0] < 1e6 else None, *case)
        for case in usual + wide
    ]
    show("Multicalibrator and MCGrad", multicalibrator)
    means = [race(cc.GroupMeanCalibrator(), by_scikit_learn, *case) for case in usual + wide]
    show("GroupMeanCalibrator and scikit-learn", means)
    solvers = [
        {"solver": solver} | race(cc.GroupMeanCalibrator(solver), None, *case)
        for solver in ("exact", "iterative")
        for case in (usual[-1], wide[1], wide[2])
    ]
    show("The other solvers", solvers)


if __name__ == "__main__":
    main()
