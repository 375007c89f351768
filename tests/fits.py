"""One fit of each kind of estimator, on the same columns, for the tests that concern them all."""

import numpy as np

import concilia as cc
from tests.samples import attributes, predictions

MODELS, GROUPS = ["m0", "m1", "m2"], ["sex", "region", "age"]


GROUPED = {"groups": GROUPS}
RATES = {"groups": GROUPS, "exposure": "years"}


def columns(rows=3000, seed=0):
    P, y = predictions(rows, models=3, seed=seed)
    groups, random = attributes(rows, seed), np.random.default_rng([seed, 2])
    south = groups["region"] == "south"
    treatment = random.random(rows) < 0.5
    more = {
        "y": np.where(south & (random.random(rows) < 0.4), 1, y),
        "days": 3 * P["m0"] + (1 + south) * random.normal(size=rows),
        "treatment": treatment.astype(int),
        "gain": treatment * (P["m1"] + south) + 0.3 * random.normal(size=rows),
        "w": random.uniform(0.5, 2, rows),
    }
    years = random.uniform(0.1, 2, rows)
    more |= {"years": years, "claims": random.poisson(years * P["m0"] ** 1.5 * (2 + 2 * south))}
    return P | groups | more | {"logit": 10 * P["m0"] - 3}


def effects(method, **more):
    given = {"treatment": "treatment", "propensity": 0.5, **more}
    return cc.CateReconciler(method), MODELS, "gain", given


# The estimator, its model columns, its label, and the other arguments of its fit.
FITS = {
    "pair": (cc.Reconciler(), MODELS[:2], "y", {}),
    "sequential": (cc.Reconciler(order="best_first"), MODELS, "y", {}),
    "set": (cc.ClassReconciler(), MODELS, "y", {}),
    "consensus": (cc.Consensus(), MODELS, "y", GROUPED),
    "means": (cc.GroupMeanCalibrator(), ["m0"], "y", GROUPED),
    "means_iterative": (cc.GroupMeanCalibrator("iterative", 1e-4), ["m0"], "y", GROUPED),
    "multicalibration": (cc.Multicalibrator(), ["m0"], "y", GROUPED),
    "consensus_rates": (cc.Consensus(), MODELS, "claims", RATES),
    "consensus_numbers": (cc.Consensus(), MODELS, "days", GROUPED),
    "means_rates": (cc.GroupMeanCalibrator("iterative", 1e-3), ["m0"], "claims", RATES),
    "multicalibration_rates": (cc.Multicalibrator(), ["m0"], "claims", RATES),
    "multicalibration_raw": (cc.Multicalibrator(family="binomial"), ["logit"], "y", GROUPED),
    "quantile": (cc.GroupQuantileCalibrator(), ["m0"], "days", GROUPED),
    "intervals": (cc.GroupIntervals(), ["m0"], "days", GROUPED),
    "effects": effects("consensus", groups=GROUPS),
    "effects_pairwise": effects("pairwise", groups=GROUPS),
    "effects_differences": effects("difference_in_means"),
}


def fit(name, frame):
    """`frame` is anything that `frame[list of names]` or `frame.select` takes columns from."""
    estimator, models, label, more = FITS[name]
    used = [
        *models,
        label,
        "w",
        *more.get("groups", ()),
        *(more[role] for role in ("treatment", "exposure") if role in more),
    ]
    picked = frame.select(used) if hasattr(frame, "select") else frame[used]
    return type(estimator)(**estimator.get_params()).fit(picked, label, sample_weight="w", **more)
