"""Cells of any type as text.

A column whose cells differ in type, as in a sheet or in JSON, holds Python objects.
"""

import json
from typing import Any

import msgspec
import polars as pl

from concilia.errors import InputError


def unnamed(cells: pl.Series) -> pl.Series:
    """For any work on a user's column, since polars takes a name like ^x$ or * for a pattern."""
    return cells.alias("")


def to_text(cells: pl.Series) -> pl.Series:
    """Lists and records become JSON, and bytes hexadecimal."""
    cells, dtype = unnamed(cells), cells.dtype
    if dtype == pl.Object:
        return pl.Series([spell_cell(cell) for cell in cells], dtype=pl.String)
    if isinstance(dtype, pl.BaseExtension):
        return _extension_to_text(cells, dtype)
    if dtype.is_nested():
        record = pl.DataFrame({"": cells}).to_struct().struct.json_encode()
        text = record.str.strip_prefix('{"":').str.strip_suffix("}")
        return text.set(cells.is_null(), None)
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    if dtype == pl.Time:
        return cells.dt.to_string("%H:%M:%S%.f")
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        cells = cells.dt.convert_time_zone("UTC")  # polars cannot print a zone such as +05:30.
    return cells.dt.to_string() if dtype == pl.Duration else cells.cast(pl.String)


def spell_cell(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return None if cell != cell else repr(cell).removesuffix(".0")
    return msgspec.json.encode(cell).decode().strip('"')


def tidy_text(cells: pl.Series) -> pl.Series:
    """Text without outer spaces, with each accent spelled one way, and null if empty."""
    if cells.dtype.is_float():  # One null turns a column of whole codes into floats.
        return unnamed(cells).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = to_text(cells)
    seen = text.unique().drop_nulls()
    tidy = seen.str.strip_chars().str.normalize("NFC").replace("", None)
    changed = seen.ne_missing(tidy)
    return text.replace(seen.filter(changed), tidy.filter(changed)) if changed.any() else text


def _extension_to_text(cells: pl.Series, dtype: pl.BaseExtension) -> pl.Series:
    """Periods and intervals as pandas prints them, and other types as they are stored."""
    stored = cells.ext.storage()
    if dtype.ext_name() not in ("pandas.period", "pandas.interval"):
        return to_text(stored)
    try:
        import pandas as pd
    except ImportError:
        raise InputError(
            f"A column has the type {dtype.ext_name()}. Install pandas, or store it as text."
        ) from None
    details = json.loads(dtype.ext_metadata() or "")

    def spell(value: Any) -> str:
        if "freq" in details:
            return str(pd.Period(ordinal=value, freq=details["freq"]))
        return str(pd.Interval(**value, closed=details["closed"]))

    seen = stored.drop_nulls().unique()
    spelled = pl.Series([spell(value) for value in seen], dtype=pl.String)
    return stored.replace_strict(seen, spelled, default=None, return_dtype=pl.String)
