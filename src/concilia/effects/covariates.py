"""Covariates of any type as one matrix of numbers that any scikit-learn model can take.

A confounder that is lost here would bias every effect, so one that cannot be kept is refused.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from concilia.engine.block import Piece
from concilia.engine.kernels import Floats, floats
from concilia.errors import InputError
from concilia.groups.factors import factorize, identity
from concilia.inputs.columns import Columns, piece_of
from concilia.inputs.labels import is_numeric

_FEW_LEVELS, _MOST_LEVELS = 30, 500
_ENOUGH = 0.9  # Of the rows, that a column's reading must account for.


def encode(covariates: Columns, rows: int) -> Floats:
    """Numbers and dates standardised, with an indicator for nulls; the rest as indicators."""
    features = [
        feature
        for name, vector in zip(covariates.names, covariates.vectors, strict=True)
        for feature in _features(name, piece_of(vector, 0, rows))
    ]
    if not features:
        raise InputError("No covariate varies, so they cannot account for confounding.")
    return np.array(features, dtype=np.float64).T


def _features(name: str, piece: Piece) -> Iterator[np.ndarray]:
    if isinstance(piece, np.ndarray) and piece.dtype.kind in "mM":
        piece = np.where(np.isnat(piece), np.nan, piece.view(np.int64))
    elif isinstance(piece, pl.Series) and piece.dtype.is_temporal():
        piece = piece.to_physical()
    if is_numeric(piece):
        return _standardised(name, floats(piece))
    factor = factorize(piece)
    if isinstance(factor.values, np.ndarray):
        return _standardised(name, factor.values[factor.codes])
    words, level_of = np.unique([identity(v) or "" for v in factor.values], return_inverse=True)
    levels = level_of[factor.codes]
    if len(words) > _FEW_LEVELS:
        for values in _as_quantities(pl.Series(words)):
            if np.mean((np.isfinite(values) | (words == ""))[levels]) >= _ENOUGH:
                return _standardised(name, values[levels])
    return _indicators(name, levels)


def _as_quantities(words: pl.Series) -> Iterator[Floats]:
    """Text as numbers, and as dates, with NaN for a word such as "?"."""
    yield floats(words.cast(pl.Float64, strict=False))
    with suppress(pl.exceptions.ComputeError):  # No word looks like a date.
        dates = words.replace("", None).str.to_uppercase().str.to_datetime(strict=False)
        yield floats(dates.to_physical())


def _standardised(name: str, values: Floats) -> Iterator[np.ndarray]:
    if np.isinf(values).any():
        raise InputError(f"The covariate {name!r} holds infinity. Make it a number or null.")
    missing = np.isnan(values)
    known = values[~missing] if missing.any() else values
    if len(known) and (spread := known.std()):
        yield np.where(missing, 0, (values - known.mean()) / spread)
    if 0 < len(known) < len(values):
        yield missing


def _indicators(name: str, levels: np.ndarray) -> Iterator[np.ndarray]:
    counts = np.bincount(levels)
    common = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, np.sum(counts > 1))]
    if len(counts) > _FEW_LEVELS and counts[common].sum() < _ENOUGH * len(levels):
        raise InputError(
            f"The covariate {name!r} has {len(counts):,} levels, too many or too rare to adjust "
            "for. Merge them, turn them into numbers, or leave out an id."
        )
    return (levels == level for level in common if len(counts) > 1)
