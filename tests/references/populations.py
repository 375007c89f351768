"""Simulated people whose true model is known, for the audit's error rates."""

import numpy as np


def attributes(rng, rows, groups):
    """Columns with unequal levels that make up to 50 or 500 groups."""
    levels = {1: (), 50: (2, 4, 5), 500: (2, 3, 6, 7, 8, 8)}[groups]
    shares = [1 / np.arange(2, count + 2) for count in levels]
    columns = {
        f"x{place}": rng.choice(len(share), rows, p=share / share.sum())
        for place, share in enumerate(shares)
    }
    return columns or None


def events(rate):
    """Binary labels whose chances vary by person around a mean rate."""

    def draw(rng, rows):
        chance = rng.beta(2, 2 / rate - 2, rows)
        return chance, rng.random(rows) < chance

    return draw


def near_certain(rng, rows):
    chance = rng.choice([0.002, 0.998], rows)
    return chance, rng.random(rows) < chance


def log_normal(spread):
    """Labels with σ = 1 around a location that varies by person with the given spread."""

    def draw(rng, rows):
        location = spread * rng.standard_normal(rows)
        return np.exp(location + 0.5), rng.lognormal(location)

    return draw


def normal(rng, rows):
    mean = rng.standard_normal(rows)
    return mean, rng.normal(mean)


def claims(rng, rows):
    """Nothing for 98% of people, and a log-normal amount for the rest."""
    amounts = rng.lognormal(size=rows) * (rng.random(rows) < 0.02)
    return np.full(rows, 0.02 * np.exp(0.5)), amounts


def quantile_99(rng, rows):
    location = rng.standard_normal(rows)
    return np.exp(location + 2.3263478740408408), rng.lognormal(location)


def interval_90(rng, rows):
    mean, labels = normal(rng, rows)
    return mean[:, None] + [-1.6448536269514722, 1.6448536269514722], labels


# Each with the arguments of its audit.
TRUE_MODELS = {
    "events, 50%": (events(0.5), {}),
    "events, 5%": (events(0.05), {}),
    "events, 0.2%": (events(0.002), {}),
    "scores of 0.002 and 0.998": (near_certain, {}),
    "normal": (normal, {}),
    "log-normal": (log_normal(0), {}),
    "log-normal, varying scale": (log_normal(1), {}),
    "claims, 98% zero": (claims, {}),
    "quantile 0.99": (quantile_99, {"quantile": 0.99}),
    "coverage 0.9": (interval_90, {"coverage": 0.9}),
    "calibration, 50%": (events(0.5), {"calibration": True}),
    "calibration, 0.2%": (events(0.002), {"calibration": True}),
    "calibration, log-normal": (log_normal(1), {"calibration": True}),
}

WEIGHTS = {
    "none": lambda rng, rows: None,
    "1 to 10": lambda rng, rows: 10 ** rng.random(rows),
    "5% at 10": lambda rng, rows: np.where(rng.random(rows) < 0.05, 10.0, 1.0),
}

PLANTED = "x0 = 1 and x1 = 1"


def planted(rng, groups, bias=0.1, rows=20_000, size=700):
    """Scores, labels and attributes, the scores being off by `bias` on `size` rows, PLANTED."""
    columns = attributes(rng, rows, groups)
    inside = (columns["x0"] == 1) & (columns["x1"] == 1)
    columns["x0"][np.flatnonzero(inside)[size:]] = 0
    inside = (columns["x0"] == 1) & (columns["x1"] == 1)
    assert inside.sum() == size
    chance = rng.uniform(0.1, 0.9, rows)
    return chance + bias * inside, rng.random(rows) < chance, columns
