"""Covariates of any type as one matrix of numbers that any scikit-learn model can take."""

from collections.abc import Iterator

import numpy as np

from concilia.data.columns import Columns, piece_of
from concilia.data.factors import factorize, identity
from concilia.data.kernels import Floats
from concilia.errors import InputError

_MOST_LEVELS = 100  # Of a text column. Rarer levels share the value zero in every indicator.


def encode(covariates: Columns, rows: int) -> Floats:
    """Numbers standardised, with the mean and an indicator for nulls; the rest as indicators."""
    features = [
        feature
        for name, vector in zip(covariates.names, covariates.vectors, strict=True)
        for feature in _features(name, piece_of(vector, 0, rows))
    ]
    if not features:
        raise InputError("No covariate varies, so they cannot account for confounding.")
    return np.array(features, dtype=np.float64).T


def _features(name: str, piece: object) -> Iterator[np.ndarray]:
    factor = factorize(piece)
    if len(factor.values) == 1:
        return
    if isinstance(factor.values, np.ndarray):
        values = factor.values[factor.codes]
        if np.isinf(values).any():
            raise InputError(f"The covariate {name!r} holds infinity. Make it a number or null.")
        missing = np.isnan(values)
        known = values[~missing]
        if len(known) and known.std():
            yield np.where(missing, 0, (values - known.mean()) / known.std())
        if missing.any():
            yield missing
        return
    _, level_of_value = np.unique([identity(v) or "" for v in factor.values], return_inverse=True)
    levels = level_of_value[factor.codes]
    counts = np.bincount(levels)
    for level in np.argsort(-counts, kind="stable")[:_MOST_LEVELS]:
        if counts[level] > 1:
            yield levels == level
