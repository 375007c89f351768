"""Rows of each family whose true means are known, and what a fit costs against that truth."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

import concilia as cc

NEW_ROWS = 5_000


class Rows(NamedTuple):
    truth: np.ndarray
    y: np.ndarray
    exposure: Any
    groups: dict


def uneven_groups(random, rows):
    shares = {"age": [0.25] * 4, "sex": [0.85, 0.15], "zone": [0.15, 0.2, 0.2, 0.38, 0.06, 0.01]}
    return {name: random.choice(len(share), rows, p=share) for name, share in shares.items()}


def events(rate):
    def draw(random, rows):
        truth = expit(logit(rate) + random.normal(-0.5 * (1 - 2 * rate), 1, rows))
        return truth, random.random(rows) < truth, None

    return draw


def counts(rate, exposed):
    def draw(random, rows):
        truth = rate * random.lognormal(-0.5, 1, rows)
        exposure = random.uniform(0.05, 2, rows) if exposed else None
        return truth, random.poisson(truth * (exposure if exposed else 1)), exposure

    return draw


def claim_amounts(rate, exposed):
    """A few claims, each log-normal with σ = 1.3 and a mean of 1,000."""

    def draw(random, rows):
        truth, claims, exposure = counts(rate, exposed)(random, rows)
        sizes = 1000 * random.lognormal(-0.845, 1.3, claims.sum())
        return 1000 * truth, np.bincount(np.arange(rows).repeat(claims), sizes, rows), exposure

    return draw


def wages(random, rows):
    """Noise in proportion to the mean, which is more than the Poisson family expects."""
    truth = random.lognormal(8, 0.8, rows)
    return truth, truth * random.lognormal(-0.18, 0.6, rows), None


def fractions(random, rows):
    truth = random.beta(2, 4, rows)
    return truth, random.beta(20 * truth, 20 * (1 - truth)), None


def differences(random, rows):
    truth = random.normal(size=rows)
    return truth, truth + random.standard_t(4, rows), None


# Each with its family and the number of rows to fit on.
OUTCOMES = {
    "events, 30%": (events(0.3), "binomial", 2_000),
    "events, 1%": (events(0.01), "binomial", 20_000),
    "events, 0.1%": (events(0.001), "binomial", 30_000),
    "fractions": (fractions, "binomial", 2_000),
    "counts, 2 a row": (counts(2, False), "poisson", 2_000),
    "counts, 1%, exposure": (counts(0.01, True), "poisson", 20_000),
    "counts, 0.1%, exposure": (counts(0.001, True), "poisson", 30_000),
    "amounts, 3%": (claim_amounts(0.03, False), "poisson", 10_000),
    "amounts, 0.1%, exposure": (claim_amounts(0.001, True), "poisson", 30_000),
    "wages": (wages, "poisson", 3_000),
    "heavy-tailed numbers": (differences, "gaussian", 3_000),
}


def sample(name, random, rows=None):
    draw, _, usual = OUTCOMES[name]
    return Rows(*draw(random, rows or usual), uneven_groups(random, rows or usual))


def expected_loss(family, predictions, new):
    """Log loss, deviance or squared error on new rows, with less of their labels' noise."""
    truth, weights = new.truth, np.ones(len(new.y)) if new.exposure is None else new.exposure
    if family == "binomial":
        return -np.mean(truth * np.log(predictions) + (1 - truth) * np.log1p(-predictions))
    if family == "gaussian":
        return np.mean((predictions - truth) ** 2 + (new.y - truth) ** 2)
    rates = new.y / weights
    floor = rates * np.log(np.where(rates > 0, rates / truth, 1)) - rates + truth
    excess = truth * np.log(truth / predictions) - truth + predictions
    return 2 * np.average(floor + excess, weights=weights)


def near_copies(random, truth, family):
    """Two models up to three tenths either side of the truth, which is their average."""
    size = truth.std() if family == "gaussian" else truth * (1 - truth * (family == "binomial"))
    gap = size * random.uniform(-0.3, 0.3, len(truth))
    return np.column_stack([truth + gap, truth - gap])


def effect_on_a_true_model(name, kind, grouped, random):
    """Whether some new row moves by 5%, and the share by which the loss on new rows rises.

    The 5% is of the row's own value or, in the Gaussian family, of the labels' standard deviation.
    """
    family, old = OUTCOMES[name][1], sample(name, random)
    new = sample(name, random, max(NEW_ROWS, len(old.y)))
    scores = [
        near_copies(random, rows.truth, family) if kind is cc.Consensus else rows.truth
        for rows in (old, new)
    ]
    groups = [rows.groups if grouped else None for rows in (old, new)]
    model = kind().fit(scores[0], old.y, groups=groups[0], exposure=old.exposure)
    predictions = model.predict(scores[1], groups[1])
    size = old.y.std() if family == "gaussian" else new.truth
    moved = (np.abs(predictions - new.truth) > 0.05 * size).any()
    return moved, expected_loss(family, predictions, new) / expected_loss(
        family, new.truth, new
    ) - 1
