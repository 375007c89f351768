"""Labels: words or a chosen positive class as 0 and 1, and which labels are refused."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from concilia.engine.block import Piece
from concilia.errors import InputError, listing
from concilia.groups.factors import factorize, identity, plain

_BINARY = {"1": 1.0, "yes": 1.0, "true": 1.0, "0": 0.0, "no": 0.0, "false": 0.0}
_BINARY |= {"1.0": 1.0, "0.0": 0.0}
_MOST_SHOWN = 8

ONLY_TWO_KINDS = "Only binary and real-valued labels are handled"
NAME_THE_POSITIVE = "Say which is the positive one with `pos_label`"


def is_numeric(piece: Piece) -> bool:
    if isinstance(piece, pl.Series):
        return piece.dtype.is_numeric() or piece.dtype in (pl.Boolean, pl.Null)
    return piece.dtype.kind in "biuf"


def decode(piece: Piece, pos_label: Any = None) -> tuple[Piece, list[str]]:
    """The labels as numbers, with NaN for null, and some of the classes if they were classes."""
    if pos_label is None and is_numeric(piece):
        return piece, []
    factor = factorize(piece)
    if pos_label is None and isinstance(factor.values, np.ndarray):
        return factor.values[factor.codes], []
    classes = [identity(value) for value in factor.listed()]
    if pos_label is None:
        numbers = [np.nan if name is None else _BINARY.get(name, 0.0) for name in classes]
    else:
        numbers = [np.nan if name is None else _is_positive(name, pos_label) for name in classes]
    found = sorted({name for name in classes if name is not None})
    return np.array(numbers, np.float32)[factor.codes], found[: _MOST_SHOWN + 1]


def check_classes(name: str, found: Collection[str], pos_label: Any) -> None:
    classes = sorted(set(found))
    shown = listing(classes[:_MOST_SHOWN]) + (", ..." if classes[_MOST_SHOWN:] else "")
    if len({_BINARY.get(value, value) for value in classes}) > 2:
        raise InputError(f"{name!r} has more than two classes ({shown}). {ONLY_TWO_KINDS}.")
    if pos_label is None and not _BINARY.keys() >= set(classes):
        raise InputError(f"{name!r} holds {shown}, not 0/1 or yes/no. {NAME_THE_POSITIVE}.")
    # Rows with no positive among them are told from a typing error only by binary spellings.
    binary = _BINARY.keys() >= {*classes, identity(plain(pos_label))}
    if (
        pos_label is not None
        and classes
        and not binary
        and not any(_is_positive(c, pos_label) for c in classes)
    ):
        raise InputError(f"The positive label {pos_label!r} is not in {name!r}, which has {shown}.")


def _is_positive(name: str, pos_label: Any) -> bool:
    positive = identity(plain(pos_label)) or ""
    return _BINARY.get(name, name) == _BINARY.get(positive, positive)
